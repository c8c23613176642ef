/* Linked into a table suite in place of hk_table_create, this puts its tables on a server. TEST_DOOR is tcp or socket;
 * with TEST_PERSISTS the server keeps a log.
 */
#include "served.h"

#include <stdio.h>
#include <unistd.h>

static served server;
static hk_client *client;
static pid_t owner;

static void stop(void) {
    hk_client_close(client);
    if (getpid() == owner) served_end(&server);
}

hk_status __wrap_hk_table_create(const hk_table_options *options, hk_table **table) {
    static unsigned made;
    if (!client) {
        const char *door = getenv("TEST_DOOR");
        server.persists = getenv("TEST_PERSISTS") != NULL;
        served_start(&server);
        assert_ok(hk_client_open(door && !strcmp(door, "tcp") ? server.tcp : server.socket, NULL, &client));
        owner = getpid();
        assert_int_equal(atexit(stop), 0);
    }
    /* No test has this many open at once. */
    char name[16];
    (void)snprintf(name, sizeof name, "%u", made++ % 16);
    HK_TRY(hk_client_drop_table(client, name, true));
    return hk_client_create_table(client, name, options, false, table);
}

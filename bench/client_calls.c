/* Times calls on a server's tables, or with no address on its own. client_calls.py runs it.
 * Usage: client_calls SECONDS_A_CASE GLOB [ADDRESS] */
#include "bench/table_calls.h"
#include "hotkeel/client.h"

#include <stdio.h>
#include <stdlib.h>

static hk_status make(void *client, const char *name, const hk_table_options *options, hk_table **table) {
    return client ? hk_client_create_table(client, name, options, false, table) : hk_table_create(options, table);
}

int main(int count, char **arguments) {
    if (count < 3) return (void)fputs("usage: client_calls SECONDS_A_CASE GLOB [ADDRESS]\n", stderr), 2;
    hk_client *client = NULL;
    hk_status status = count > 3 ? hk_client_open(arguments[3], NULL, &client) : HK_OK;
    if (status == HK_OK)
        status =
            hk_sweep_table_calls(&(hk_table_sweep){make, client, arguments[2], .seconds = strtod(arguments[1], NULL)});
    if (status != HK_OK) (void)fprintf(stderr, "client_calls: %s\n", hk_last_error());
    hk_client_close(client);
    return status != HK_OK;
}

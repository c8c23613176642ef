/* On a server's Unix socket, keyed reads go through a ring and not through the server's thread; they follow a name from
 * table to table, survive fork and a restart, and fail if the server does. */
#include "client/client.h"
#include "client/served.h"
#include "house.h"
#include "resident/guest.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static served server;
static hk_client *client;
static uint64_t seed;

static hk_client *connect_to(const char *address, size_t timeout_ms) {
    hk_client *made;
    assert_ok(hk_client_open(address, &(hk_client_options){sizeof(hk_client_options), NULL, timeout_ms}, &made));
    return made;
}

static int start(void **state) {
    server = (served){.persists = true};
    served_start(&server);
    client = connect_to(server.socket, 0);
    return 0;
}

static int stop(void **state) {
    hk_client_close(client);
    served_end(&server);
    return 0;
}

static void create(stock *goods, const char *name) {
    goods->options.size = sizeof goods->options;
    assert_ok(hk_client_create_table(client, name, &goods->options, false, &goods->table));
    assert_ok(stock_put(goods, 0, goods->universe));
}

static hk_status check(const stock *goods, size_t n, hk_lookup lookup) {
    return stock_check(goods, stock_read_table, goods->table, n, lookup, test_random(&seed) & EVERY_MANNER, &seed);
}

typedef struct {
    const char *words[4];
    char type, text[8192];
} conversation;

static hk_status converse(hk_client_link *link, void *context) {
    conversation *talk = context;
    hk_span words[HK_COUNT(talk->words)];
    size_t count = 0;
    hk_reply_line line;
    for (; count < HK_COUNT(words) && talk->words[count]; count++) words[count] = hk_span_of(talk->words[count]);
    HK_TRY(hk_link_send(link, words, count, NULL, 0));
    HK_TRY(hk_link_read_line(link, &line));
    talk->type = line.type;
    return line.type == '$' ? hk_link_read_bulk(link, talk->text, hk_min(line.number, sizeof talk->text - 1)) : HK_OK;
}

static size_t counted(const char *name) {
    conversation talk = {.words = {"INFO"}};
    assert_ok(hk_client_exchange(client, false, converse, &talk));
    const char *line = strstr(talk.text, name);
    assert_non_null(line);
    return strtoull(line + strlen(name) + 1, NULL, 10);
}

static void await_rings(size_t count) {
    for (int ms = 0; counted("ring_clients") != count; ms++, nap_ms(1)) assert_true(ms < 20000);
}

static void keyed_reads_pass_the_servers_thread_by(void **state) {
    stock kinds[] = {
        {{.dtype = HK_INT64}, .universe = 30000},
        {{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .universe = 3000, .longest = 5000, .longest_key = 200},
        {{.key = HK_KEY_PAIR, .dtype = HK_FLOAT32, .dim = 5, .index = HK_INDEX_ORDERED}, .universe = 3000},
    };
    for (size_t k = 0; k < HK_COUNT(kinds); k++) {
        create(&kinds[k], (char[]){(char)('a' + k), 0});
        assert_ok(check(&kinds[k], 1, HK_GET));
    }
    size_t before = counted("total_commands_processed");
    for (size_t n = 1; n <= HK_TWIN_KEYS; n *= 3)
        for (size_t k = 0; k < HK_COUNT(kinds); k++)
            for (hk_lookup lookup = HK_GET; lookup <= (kinds[k].options.index ? HK_ABOVE : HK_GET); lookup++)
                assert_ok(check(&kinds[k], n, lookup));
    assert_int_equal(counted("total_commands_processed"), before + 1);
    assert_int_equal(counted("ring_clients"), 1);
    assert_ok(check(&kinds[0], HK_TWIN_KEYS + 1, HK_GET));
    bool on_cpu = strcmp(hk_table_describe(kinds[0].table)->device, "cpu") == 0;
    assert_int_equal(counted("total_commands_processed"), before + 3 + on_cpu);
    assert_status(check(&kinds[0], 1, HK_FLOOR), HK_EINVAL);
    for (size_t k = 0; k < HK_COUNT(kinds); k++) hk_table_close(kinds[k].table);
}

static void what_no_ring_carries_takes_the_socket(void **state) {
    stock kinds[] = {{{.dtype = HK_FLOAT32, .dim = 37000}, .universe = 10},
                     {{.key = HK_KEY_BYTES, .dtype = HK_INT32}, .universe = 3000, .longest_key = 290},
                     {{.dtype = HK_BYTES}, .universe = 100, .longest = 400000}};
    for (size_t k = 0; k < HK_COUNT(kinds); k++) {
        create(&kinds[k], (char[]){(char)('a' + k), 0});
        for (int round = 0; round < 4; round++) assert_ok(check(&kinds[k], k ? 200 : 3, HK_GET));
        hk_table_close(kinds[k].table);
    }
}

static void a_handle_follows_its_name(void **state) {
    stock first = {{.dtype = HK_INT64}, .universe = 300}, other = {{.dtype = HK_UINT64}, .universe = 300};
    stock again = {{.dtype = HK_INT64}, .universe = 300};
    create(&first, "t");
    assert_ok(check(&first, 100, HK_GET));
    assert_ok(hk_client_drop_table(client, "t", false));
    assert_status(check(&first, 100, HK_GET), HK_EINVAL);
    create(&other, "t");
    assert_ok(check(&other, 100, HK_GET));
    assert_status(check(&first, 100, HK_GET), HK_EINVAL);
    assert_ok(hk_client_drop_table(client, "t", false));
    create(&again, "t");
    for (int round = 0; round < 3; round++) assert_ok(check(&first, 100, HK_GET));
    assert_status(check(&other, 100, HK_GET), HK_EINVAL);
    hk_table_close(first.table);
    hk_table_close(other.table);
    hk_table_close(again.table);
}

static void more_tables_than_grants_are_read(void **state) {
    enum { TABLES = HK_MAX_GRANTS + 5 };
    static hk_table *tables[TABLES];
    served_kill(&server);
    server.persists = false;
    served_start(&server);
    for (int64_t i = 0; i < TABLES; i++) {
        char name[] = {(char)('a' + i / 20), (char)('a' + i % 20), 0};
        hk_table_options options = {.size = sizeof options, .dtype = HK_INT64};
        assert_ok(hk_client_create_table(client, name, &options, false, &tables[i]));
        assert_ok(hk_table_put(tables[i], &(int64_t){7}, 1, &i, HK_HOST));
    }
    for (int64_t i = 0, row; i < TABLES + 20; i++) {
        assert_ok(hk_table_get(tables[i % TABLES], &(int64_t){7}, 1, &row, NULL, NULL, HK_HOST));
        assert_int_equal(row, i % TABLES);
    }
    for (size_t i = 0; i < TABLES; i++) hk_table_close(tables[i]);
}

static void each_child_gets_a_ring_that_ends_with_it(void **state) {
    stock goods = {{.dtype = HK_INT64}, .universe = 3000};
    pid_t children[4];
    create(&goods, "t");
    assert_ok(check(&goods, 1000, HK_GET));
    for (size_t i = 0; i < HK_COUNT(children); i++) {
        if ((children[i] = fork())) continue;
        for (uint64_t end = hk_now_ns() + 30000000000; hk_now_ns() < end && check(&goods, 1000, HK_GET) == HK_OK;)
            continue;
        _exit(1);
    }
    await_rings(1 + HK_COUNT(children));
    for (size_t i = 0; i < HK_COUNT(children); i++) {
        for (int round = 0; round < 20; round++) assert_ok(check(&goods, 1000, HK_GET));
        kill(children[i], SIGKILL);
        assert_int_equal(visitor_join(children[i]), 128 + SIGKILL);
    }
    await_rings(1);
    assert_ok(check(&goods, 1000, HK_GET));
    hk_table_close(goods.table);
}

static void a_stopped_or_dead_server_is_an_error_and_a_new_one_is_found(void **state) {
    stock goods = {{.dtype = HK_INT64}, .universe = 3000}, impatient = goods;
    int status;
    create(&goods, "t");
    hk_client *hasty = connect_to(server.socket, 0);
    assert_ok(hk_client_open_table(hasty, "t", &impatient.table));
    hasty->endpoint.timeout_ms = 100; /* for the ring alone */
    while ((status = (int)check(&impatient, 1000, HK_GET)) == HK_ETIMEOUT) continue;
    assert_ok((hk_status)status);
    assert_ok(check(&goods, 1000, HK_GET));
    kill(server.pid, SIGSTOP);
    assert_int_equal(waitpid(server.pid, &status, WUNTRACED), server.pid);
    while ((status = (int)check(&impatient, 1000, HK_GET)) == HK_OK) continue; /* A GPU finishes its leases. */
    assert_status((hk_status)status, HK_ETIMEOUT);
    served_kill(&server);
    assert_status(check(&goods, 1000, HK_GET), HK_EIO);
    served_start(&server);
    assert_ok(check(&goods, 1000, HK_GET));
    served_kill(&server);
    served_start(&server);
    assert_ok(check(&goods, 1000, HK_GET));
    assert_int_equal(counted("ring_clients"), 1);
    hk_table_close(goods.table);
    hk_table_close(impatient.table);
    hk_client_close(hasty);
}

static void wrong_ring_commands_are_refused(void **state) {
    static const conversation script[] = {
        {{"HK.RING", "OWNER"}, .type = '-'},
        {{"HK.RING", "GRANT", "t", "0"}, .type = '-'},
        {{"HK.RING", "OPEN", "0"}, .type = '-'},
        {{"HK.RING", "OPEN", "1"}, .type = '+'},
        {{"HK.RING", "OPEN", "1"}, .type = '-'},
        {{"HK.RING", "GRANT", "none", "0"}, .type = '-'},
        {{"HK.RING", "GRANT", "t", "-1"}, .type = '-'},
        {{"HK.RING", "GRANT", "t", "4294967296"}, .type = '-'},
        {{"HK.RING", "GRANT", "t", "255"}, .type = ':'},
    };
    stock goods = {{.dtype = HK_INT64}, .universe = 30};
    create(&goods, "t");
    hk_client *afar = connect_to(server.tcp, 0);
    for (size_t i = 0; i < HK_COUNT(script); i++) {
        conversation talk = script[i];
        assert_ok(hk_client_exchange(client, false, converse, &talk));
        assert_int_equal(talk.type, script[i].type);
        assert_ok(hk_client_exchange(afar, false, converse, &talk));
        assert_int_equal(talk.type, '-');
    }
    assert_ok(check(&goods, 10, HK_GET)); /* The server now refuses this connection a ring, so it takes the socket. */
    hk_client_close(afar);
    hk_table_close(goods.table);
}

#define WITH_SERVER(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_SERVER(keyed_reads_pass_the_servers_thread_by),
        WITH_SERVER(what_no_ring_carries_takes_the_socket),
        WITH_SERVER(a_handle_follows_its_name),
        WITH_SERVER(more_tables_than_grants_are_read),
        WITH_SERVER(each_child_gets_a_ring_that_ends_with_it),
        WITH_SERVER(a_stopped_or_dead_server_is_an_error_and_a_new_one_is_found),
        WITH_SERVER(wrong_ring_commands_are_refused),
    };
    test_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

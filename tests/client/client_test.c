/* The client against a real server: names, large calls, threads, fork, and a server that stalls, dies or restarts. */
#include "served.h"
#include "wire/wire.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_refused(call, status, words)                                                           \
    do {                                                                                              \
        assert_status(call, status);                                                                  \
        if (!strstr(hk_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", hk_last_error(), words); \
    } while (0)

static served server = {.persists = true, .password = "open sesame"};

static hk_client *connect_to(const char *address, size_t timeout_ms) {
    hk_client *client;
    assert_ok(
        hk_client_open(address, &(hk_client_options){sizeof(hk_client_options), server.password, timeout_ms}, &client));
    return client;
}

/* A new table of int64 rows, which keeps its client open. */
static hk_table *fresh(const char *address, size_t timeout_ms, size_t dim) {
    hk_client *client = connect_to(address, timeout_ms);
    hk_table *table;
    assert_ok(hk_client_drop_table(client, "t", true));
    assert_ok(hk_client_create_table(
        client, "t", &(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .dim = dim}, false, &table));
    hk_client_close(client);
    return table;
}

static hk_status put(hk_table *table, int64_t key, int64_t row) { return hk_table_put(table, &key, 1, &row, HK_HOST); }

static int64_t get(hk_table *table, int64_t key) {
    int64_t row;
    return hk_table_get(table, &key, 1, &row, NULL, &(int64_t){-1}, HK_HOST) == HK_OK ? row : -2;
}

static void tables_go_by_name(void **state) {
    hk_client *client = connect_to(server.tcp, 0);
    hk_table *made, *opened;
    hk_key_column key_columns[] = {{"origin", HK_COLUMN_TEXT}, {"", HK_COLUMN_TIME}};
    hk_table_options options = {
        sizeof options, HK_KEY_PAIR,  HK_FLOAT64, 2, "auto", (const char *[]){"te\r\nmp", "wind"},
        key_columns,    .dense = true};
    assert_refused(hk_client_open_table(client, "../w", &opened), HK_EINVAL, "no table");
    assert_ok(hk_client_create_table(client, "../w", &options, false, &made));
    assert_refused(hk_client_create_table(client, "../w", &options, false, &opened), HK_EINVAL, "exists");
    assert_ok(hk_client_create_table(client, "../w", &options, true, &opened));
    const hk_table_options *kept = hk_table_describe(opened);
    assert_true(kept->key == HK_KEY_PAIR && kept->dim == 2 && kept->dense &&
                kept->key_columns[1].kind == HK_COLUMN_TIME);
    assert_string_equal(kept->columns[0], "te\r\nmp");
    assert_int_equal(hk_table_device(opened), HK_CPU);
    hk_table_close(opened);
    options.dtype = HK_INT64;
    assert_refused(hk_client_create_table(client, "../w", &options, true, &opened), HK_EINVAL,
                   "dtype is float64, not int64");
    assert_refused(hk_client_create_table(client, "", NULL, false, &opened), HK_EINVAL, "name");

    char text[4];
    size_t n = 0;
    hk_bytes names = {text, (int64_t[2]){0}, 0};
    assert_status(hk_client_list_tables(client, &names, &n), HK_ESPACE);
    assert_true(n == 1 && names.size == 4);
    assert_ok(hk_client_list_tables(client, &names, &n));
    assert_memory_equal(text, "../w", 4);

    assert_ok(hk_client_drop_table(client, "../w", false));
    assert_refused(hk_client_drop_table(client, "../w", false), HK_EINVAL, "no table");
    assert_refused(hk_table_sync(made), HK_EINVAL, "no table");
    assert_ok(hk_client_create_table(client, "../w", &options, false, &opened));
    assert_refused(hk_table_put(made, (int64_t[2]){0}, 1, (double[2]){0}, HK_HOST), HK_EINVAL, "replaced");
    hk_client_close(client);
    hk_table_close(made);
    hk_table_close(opened);
}

static void bad_addresses_and_passwords_are_refused(void **state) {
    static const char *const addresses[] = {"", ":1", "a:", "a:0", "a:65536", "a:1x", "[::1", "[::1]x", "redis://a:1"};
    hk_client *client;
    for (size_t i = 0; i < HK_COUNT(addresses); i++)
        assert_refused(hk_client_open(addresses[i], NULL, &client), HK_EINVAL, "address");
    assert_refused(hk_client_open(server.folder, NULL, &client), HK_EIO, "cannot connect");
    assert_status(hk_client_open(server.tcp, NULL, &client), HK_EIO);
    assert_int_equal(errno, EACCES);
    assert_status(
        hk_client_open(server.tcp, &(hk_client_options){sizeof(hk_client_options), .password = "guess"}, &client),
        HK_EIO);
    assert_true(errno == EACCES && !client && !strstr(hk_last_error(), "guess"));
}

static void results_of_many_pages_arrive_whole(void **state) {
    enum { DIM = 64, N = 5 * HK_PAGE_BYTES / 2 / (DIM * 8) };
    hk_table *table = fresh(server.socket, 0, DIM);
    int64_t *keys = calloc(N, 8), *rows = calloc(N, DIM * 8);
    uint8_t *found = calloc(N, 1);
    for (int64_t i = 0; i < N; i++) keys[i] = i, rows[i * DIM] = rows[i * DIM + DIM - 1] = 3 * i;
    assert_ok(hk_table_put(table, keys, N, rows, HK_HOST));
    size_t n = N - 1;
    assert_status(hk_table_items(table, keys, rows, &n, HK_HOST), HK_ESPACE);
    assert_ok(hk_table_items(table, keys, memset(rows, 1, N * DIM * 8), &n, HK_HOST));
    assert_int_equal(n, N);
    for (int round = 0; round < 2; round++) {
        int64_t sum = 0;
        for (size_t i = 0; i < N; sum += keys[i++])
            assert_true(rows[i * DIM] == 3 * keys[i] && rows[i * DIM + 1] == 0 &&
                        rows[i * DIM + DIM - 1] == 3 * keys[i]);
        assert_int_equal(sum, (int64_t)N * (N - 1) / 2);
        assert_ok(hk_table_get(table, keys, N, memset(rows, 1, N * DIM * 8), found, NULL, HK_HOST));
        assert_null(memchr(found, 0, N));
    }
    /* A small result in a large buffer. */
    assert_ok(hk_table_delete(table, keys + 1, N - 1, NULL, HK_HOST));
    assert_ok(hk_table_items(table, keys, rows, &n, HK_HOST));
    assert_true(n == 1 && rows[0] == 3 * keys[0]);
    /* Nothing of this is read. */
    assert_refused(hk_table_put(table, keys, HK_MAX_SENT_BYTES / (DIM * 8) + 1, rows, HK_HOST), HK_ELIMIT, "split");
    hk_table_close(table);
    free(keys), free(rows), free(found);
}

enum { THREADS = 6, ROUNDS = 30 };

/* Gives NULL if every reply was its own. */
static void *count_up(void *table) {
    int64_t own = gettid();
    for (int64_t round = 1; round <= ROUNDS; round++)
        if (hk_table_add(table, (int64_t[]){0, own}, 2, (int64_t[]){1, own}, HK_HOST) != HK_OK ||
            get(table, own) != round * own)
            return table;
    return NULL;
}

static void threads_and_children_share_a_table(void **state) {
    for (int door = 0; door < 2; door++) {
        hk_table *table = fresh(door ? server.tcp : server.socket, 0, 0);
        pthread_t threads[THREADS];
        assert_int_equal(get(table, 0), -1);
        for (size_t i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, count_up, table), 0);
        for (size_t i = 0; i < THREADS; i++) {
            void *failed;
            pthread_join(threads[i], &failed);
            assert_null(failed);
        }
        pid_t child = fork();
        if (!child) _exit(count_up(table) != NULL);
        int status;
        assert_null(count_up(table));
        assert_true(waitpid(child, &status, 0) == child && status == 0);
        assert_int_equal(get(table, 0), (THREADS + 2) * ROUNDS);
        hk_table_close(table);
    }
}

static void ignore(int signal) {}

static void a_stalled_server_times_out_even_under_signals(void **state) {
    hk_table *table = fresh(server.tcp, 0, 0), *hasty;
    hk_client *client = connect_to(server.tcp, 300);
    assert_ok(hk_client_open_table(client, "t", &hasty));
    assert_ok(put(table, 1, 10));
    kill(server.pid, SIGSTOP);
    waitpid(server.pid, NULL, WUNTRACED);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    assert_refused(put(hasty, 2, 20), HK_ETIMEOUT, "outcome of the write is unknown");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_true(get(hasty, 1) == -2 && !strstr(hk_last_error(), "unknown"));
    kill(server.pid, SIGCONT);
    assert_int_equal(get(table, 1), 10);
    assert_int_equal(get(hasty, 1), 10); /* and not the late reply to the put */
    hk_table_close(table);
    hk_table_close(hasty);
    hk_client_close(client);
}

static void a_dead_server_is_an_error_and_a_new_one_is_found(void **state) {
    for (int door = 0; door < 2; door++) {
        hk_table *table = fresh(door ? server.tcp : server.socket, HK_NO_TIMEOUT, 0);
        for (int64_t round = 1; round <= 3; round++) {
            assert_ok(put(table, round, 10 * round));
            served_kill(&server);
            if (round == 3) {
                assert_int_equal(get(table, 1), -2);
                assert_refused(put(table, 1, 0), HK_EIO, "cannot connect");
            }
            served_start(&server);
            if (round == 2) assert_ok(put(table, 0, 0));
            assert_int_equal(get(table, round), 10 * round);
        }
        hk_table_close(table);
    }
}

int main(void) {
    test_start();
    served_start(&server);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tables_go_by_name),
        cmocka_unit_test(bad_addresses_and_passwords_are_refused),
        cmocka_unit_test(results_of_many_pages_arrive_whole),
        cmocka_unit_test(threads_and_children_share_a_table),
        cmocka_unit_test(a_stalled_server_times_out_even_under_signals),
        cmocka_unit_test(a_dead_server_is_an_error_and_a_new_one_is_found),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    served_end(&server);
    return failures;
}

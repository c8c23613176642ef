/* A server and its client in one process, with each of their allocations, file calls and socket calls failing in turn.
 * A write that was answered is kept, one that was refused is not, a restart finds the same, and nothing leaks. */
#include "faults.h"
#include "server/hosted.h"
#include "store/sample.h"
#include "table/arrays.h"

#include "hotkeel/client.h"
#include <event2/event.h>
#include <stdio.h>

enum { N = 100, ROUNDS = 2 };

typedef enum { REFUSED, DONE, UNKNOWN } outcome;

/* Each round counts once in a key, and once in each row of a table. */
typedef struct {
    int64_t least, most;
} tally;

static void count(tally *t, outcome what) {
    t->least += what == DONE;
    t->most += what != REFUSED;
}

static void expect_within(tally *t, int64_t value, const char *what) {
    if (value < t->least || value > t->most)
        fail_msg("%s, %s is %ld, not %ld to %ld", faults_describe(), what, value, t->least, t->most);
}

static const char *say(const char *requests) { return hosted_talk(hk_span_of(requests)); }

static bool lost_only_its_reply(const char *error) { return strstr(error, "the command ran"); }

static outcome outcome_of(hk_status status) {
    if (status == HK_OK || lost_only_its_reply(hk_last_error())) return DONE;
    if (status != HK_ENOMEM && status != HK_EIO)
        fail_msg("%s, the status is %d: %s", faults_describe(), status, hk_last_error());
    return strstr(hk_last_error(), "is unknown") ? UNKNOWN : REFUSED;
}

static hk_client *connect_plainly(void) {
    hk_client *client;
    assert_ok(hk_client_open(HOSTED_SOCKET, NULL, &client));
    return client;
}

static const hk_table_options options = {sizeof options, .dtype = HK_INT64, .index = HK_INDEX_ORDERED};
static const hk_table_options cache = {sizeof cache, .dtype = HK_INT64, .capacity = N, .evict = HK_EVICT_LRU};
static int64_t keys[N], ones[N];

static void expect_tallies(tally *key, tally *row) {
    const char *reply = say("GET count\r\n");
    assert_int_equal(*reply, '$');
    expect_within(key, strtol(strchr(reply, '\n') + 1, NULL, 10), "the key");
    hk_client *client = connect_plainly();
    hk_table *table;
    int64_t rows[N];
    assert_ok(hk_client_open_table(client, "t", &table));
    assert_ok(hk_table_get(table, keys, N, rows, NULL, NULL, HK_HOST));
    for (size_t i = 0; i < N; i++) assert_int_equal(rows[i], rows[0]);
    expect_within(row, rows[0], "the row");
    hk_table_close(table);
    hk_client_close(client);
}

static void restart(void) {
    assert_ok(hosted_stop());
    if (hosted_start(true) != HK_OK) fail_msg("%s, the next start says: %s", faults_describe(), hk_last_error());
}

static void write_and_compact(void *table_options) {
    tally key = {0}, row = {0};
    hk_table *table;
    assert_ok(hosted_start(true));
    hk_client *client = connect_plainly();
    assert_ok(hk_client_create_table(client, "t", table_options, false, &table));
    hk_write_options insert = {sizeof insert, .insert = true};
    assert_ok(hk_table_put(table, (int64_t[]){-1, -2}, 2, ones, HK_HOST));
    faults_watch();
    for (int round = 0; round < ROUNDS; round++) {
        const char *reply = say("INCR count\r\n");
        count(&key, *reply == ':' || lost_only_its_reply(reply) ? DONE : *reply == '-' ? REFUSED : UNKNOWN);
        count(&row, outcome_of(hk_table_add_with(table, keys, N, ones, &insert, HK_HOST)));
        if (round == 0) say("SAVE\r\n");
    }
    faults_unwatch();
    hk_table_close(table);
    hk_client_close(client);
    expect_tallies(&key, &row);
    restart();
    expect_tallies(&key, &row);
    assert_ok(hosted_stop());
    hosted_remove_files();
}

static void writes_and_checkpoints(void **state) {
    assert_true(faults_each(write_and_compact, (void *)&options) > 0);
    assert_true(faults_each(write_and_compact, (void *)&cache) > 0);
}

static void start_watched(void) {
    faults_watch();
    hk_status status = hosted_start(true);
    faults_unwatch();
    if (outcome_of(status) == REFUSED && hosted_start(true) != HK_OK)
        fail_msg("%s, the next start says: %s", faults_describe(), hk_last_error());
}

static void start_afresh(void *unused) {
    start_watched();
    assert_string_equal(say("INCR count\r\n"), ":1\r\n");
    assert_ok(hosted_stop());
    hosted_remove_files();
}

static void start_again(void *unused) {
    start_watched();
    expect_tallies(&(tally){ROUNDS, ROUNDS}, &(tally){ROUNDS, ROUNDS});
    assert_ok(hosted_stop());
}

static void starts(void **state) {
    assert_true(faults_each(start_afresh, NULL) > 0);
    hk_table *table;
    assert_ok(hosted_start(true));
    hk_client *client = connect_plainly();
    assert_ok(hk_client_create_table(client, "t", &cache, false, &table));
    assert_ok(hk_table_put(table, (int64_t[]){-1, -2}, 2, ones, HK_HOST));
    for (int round = 0; round < ROUNDS; round++) {
        assert_int_equal(*say(round ? "INCR count\r\n" : "INCR count\r\nSET other 1 EX 1000\r\n"), ':');
        assert_ok(hk_table_add_with(table, keys, N, ones, &(hk_write_options){sizeof(hk_write_options), .insert = true},
                                    HK_HOST));
        if (round == 0) assert_string_equal(say("SAVE\r\n"), "+OK\r\n");
    }
    hk_table_close(table);
    hk_client_close(client);
    assert_ok(hosted_stop());
    assert_true(faults_each(start_again, NULL) > 0);
    hosted_remove_files();
}

static size_t failures;

/* Either end may be the one that fails. A server that refuses a call may then hang up under the next. */
static bool needs_repeating(hk_status status) {
    faults_unwatch();
    if (status == HK_OK) return false;
    outcome_of(status);
    if (++failures > 2) fail_msg("%s, calls keep failing: %s", faults_describe(), hk_last_error());
    faults_relent();
    return true;
}

#define until_done(call) \
    do faults_watch();   \
    while (needs_repeating(call))

static void use_the_client(void *unused) {
    hk_client *client;
    hk_table *table, *again;
    int64_t got[N], offsets[2];
    char name;
    hk_client_options patient = {sizeof patient, .timeout_ms = 60000};
    failures = 0;
    assert_ok(hosted_start(false));
    until_done(hk_client_open(HOSTED_SOCKET, &patient, &client));
    until_done(hk_client_create_table(client, "t", &options, true, &table));
    until_done(hk_client_open_table(client, "t", &again));
    until_done(hk_client_list_tables(client, &(hk_bytes){&name, offsets, 1}, &(size_t){1}));
    assert_int_equal(name, 't');
    until_done(hk_table_put(table, keys, N, keys, HK_HOST));
    until_done(hk_table_get(again, keys, N, memset(got, 0, sizeof got), NULL, NULL, HK_HOST));
    assert_memory_equal(got, keys, sizeof got);
    until_done(hk_table_items(again, NULL, memset(got, 0, sizeof got), &(size_t){N}, HK_HOST));
    assert_memory_equal(got, keys, sizeof got);
    until_done(hk_table_save(again, "copy.hk"));
    until_done(hk_client_drop_table(client, "t", true));
    assert_string_equal(say("HK.LIST\r\n"), "*0\r\n");
    hk_table_close(table);
    hk_table_close(again);
    hk_client_close(client);
    assert_ok(hosted_stop());
}

static void clients(void **state) { assert_true(faults_each(use_the_client, NULL) > 0); }

/* A transaction is whole or absent, whatever else goes on around it. */
static void use_strings(void *unused) {
    assert_ok(hosted_start(false));
    faults_watch();
    say("HELLO 3 SETNAME me\r\nWATCH w\r\nMULTI\r\nMSET a 1 b 1\r\nSET c 1 EX 1000\r\nEXEC\r\n");
    say("KEYS *\r\nSCAN 0\r\nINFO\r\nCLIENT LIST\r\nCOMMAND DOCS get\r\nCONFIG GET *\r\nINCRBYFLOAT f 1.5\r\n");
    faults_unwatch();
    const char *reply = say("EXISTS a b c\r\n");
    if (strcmp(reply, ":0\r\n") != 0 && strcmp(reply, ":3\r\n") != 0) fail_msg("%s: %s", faults_describe(), reply);
    assert_ok(hosted_stop());
}

static void string_commands(void **state) { assert_true(faults_each(use_strings, NULL) > 0); }

static void ignore(int severity, const char *message) {}

int main(void) {
    test_start();
    event_set_mem_functions(malloc, realloc, free);
    event_set_log_callback(ignore);
    for (int i = 0; i < N; i++) keys[i] = i, ones[i] = 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starts),
        cmocka_unit_test(writes_and_checkpoints),
        cmocka_unit_test(clients),
        cmocka_unit_test(string_commands),
    };
    return cmocka_run_group_tests(tests, enter_empty_folder, remove_folder);
}

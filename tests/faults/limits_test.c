/* Each stated limit, under a cap on memory. Past it the refusal names the limit and comes before any array is touched;
 * at it the call works, in memory that is in proportion. TEST_HUGE adds the cases that need gigabytes. */
#include "resident/owner.h"
#include "server/server.h"

#include "faults.h"
#include "server/hosted.h"
#include "store/sample.h"
#include "table/arrays.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define MIB ((size_t)1 << 20)
#define OPTIONS(...) (&(hk_table_options){sizeof(hk_table_options), __VA_ARGS__})

/* Any access to it ends the program. */
static char *forbidden;

/* Makes the statements with `cap` bytes to use, and sees that they are given back. */
#define within(cap) for (bool once_ = (ledger_open(cap), true); once_; ledger_close(), once_ = false)

static hk_table *open_on_cpu(hk_table_options *options) {
    hk_table *table;
    options->device = "cpu";
    assert_ok(hk_table_create(options, &table));
    return table;
}

static void batches_past_a_limit_are_not_touched(void **state) {
    size_t n = HK_MAX_BATCH + 1;
    void *x = forbidden;
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++) {
        hk_table *table;
        assert_ok(hk_table_create(OPTIONS(.index = index), &table));
        within(MIB) {
            assert_status(hk_table_get(table, x, n, x, x, NULL, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_contains(table, x, n, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_put(table, x, n, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_add(table, x, n, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_delete(table, x, n, x, HK_HOST), HK_ELIMIT);
            hk_write_options keep = {sizeof keep, .keep_existing = true};
            assert_status(hk_table_put_with(table, x, n, x, &keep, HK_HOST), HK_ELIMIT);
            hk_pool_options bag = {sizeof bag, .bags = 1};
            assert_status(hk_table_pool(table, x, n, x, x, &bag, HK_HOST), HK_ELIMIT);
            hk_bytes texts = {x, x, 1};
            assert_status(hk_table_name_entities(table, &texts, n, x), HK_ELIMIT);
            assert_status(hk_table_reserve(table, HK_MAX_KEYS + 1), HK_ELIMIT);
            assert_status(hk_table_reserve(table, HK_MAX_KEYS), HK_ENOMEM);
            if (index == HK_INDEX_HASH) continue;
            assert_status(hk_table_put(table, x, HK_MAX_ORDERED_WRITE + 1, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_add(table, x, HK_MAX_ORDERED_WRITE + 1, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_delete(table, x, HK_MAX_ORDERED_WRITE + 1, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_put_with(table, x, HK_MAX_ORDERED_WRITE + 1, x, &keep, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_floor(table, x, n, false, x, x, x, NULL, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_aggregate(table, x, x, n, HK_OP_SUM, x, HK_HOST), HK_ELIMIT);
            assert_status(hk_table_regroup(table, x, n, x, NULL, HK_HOST), HK_ELIMIT);
        }
        hk_table_close(table);
    }
    within(MIB) {
        assert_status(hk_scan(x, HK_UINT8, HK_MAX_SCAN + 1, x, NULL, HK_HOST), HK_ELIMIT);
        assert_status(hk_reduce(x, HK_UINT8, HK_MAX_SCAN + 1, &n, NULL, HK_HOST), HK_ELIMIT);
        assert_status(hk_topk(x, HK_UINT8, 1, HK_MAX_TOPK + 1, 1, &n, NULL, NULL, HK_HOST), HK_ELIMIT);
    }
}

static void a_string_past_the_limit_is_not_touched(void **state) {
    size_t length = HK_MAX_STRING_BYTES + 1;
    hk_bytes text = {forbidden, (int64_t[]){0, (int64_t)length}, length}, word = {"a", (int64_t[]){0, 1}, 1};
    hk_table *table;
    assert_ok(hk_table_create(OPTIONS(HK_KEY_BYTES, .dtype = HK_BYTES), &table));
    within(MIB) {
        assert_refused(hk_table_put(table, &text, 1, &word, HK_HOST), HK_ELIMIT, "4 GiB");
        assert_refused(hk_table_put(table, &word, 1, &text, HK_HOST), HK_ELIMIT, "4 GiB");
        assert_refused(hk_table_get(table, &text, 1, NULL, &(uint8_t){0}, NULL, HK_HOST), HK_ELIMIT, "4 GiB");
        assert_refused(hk_table_name_entities(table, &text, 1, &(int64_t){0}), HK_ELIMIT, "4 GiB");
    }
    hk_table_close(table);
}

/* A bound is not a reservation, and neither is a k, a limit or a capacity of the outputs. */
static void the_largest_bounds_cost_nothing(void **state) {
    hk_table_options *all[] = {
        OPTIONS(.capacity = HK_MAX_KEYS),
        OPTIONS(.capacity = HK_MAX_KEYS, .index = HK_INDEX_ORDERED),
        OPTIONS(.capacity = HK_MAX_KEYS, .evict = HK_EVICT_LRU, .gpu_bytes = SIZE_MAX),
    };
    for (size_t i = 0; i < HK_COUNT(all); i++) within(4 * MIB) {
            int64_t keys[] = {1, 2}, got[2];
            size_t n = SIZE_MAX;
            hk_table *table = open_on_cpu(all[i]);
            assert_ok(hk_table_put(table, keys, 2, (float[]){1, 2}, HK_HOST));
            assert_ok(hk_table_topk(table, SIZE_MAX, got, NULL, &n, NULL, HK_HOST));
            assert_ok(hk_table_items(table, got, NULL, &(size_t){SIZE_MAX}, HK_HOST));
            if (all[i]->index)
                assert_ok(hk_table_range(table, keys, keys + 1, 1, HK_NO_LIMIT, got, NULL, NULL, &(size_t){SIZE_MAX},
                                         HK_HOST));
            assert_ok(hk_table_save(table, "t.hk"));
            hk_table_close(table);
            assert_ok(hk_table_load("t.hk", "cpu", &table));
            assert_int_equal(table_stats(table).keys, n);
            hk_table_close(table);
        }
}

/* Stores one row, which is then read back from a snapshot. */
static void store_and_reload(hk_table_options *options, const void *row, void *copy) {
    hk_table *table = open_on_cpu(options);
    assert_ok(hk_table_put(table, &(int64_t){1}, 1, row, HK_HOST));
    assert_ok(hk_table_save(table, "t.hk"));
    hk_table_close(table);
    assert_ok(hk_table_load("t.hk", "cpu", &table));
    assert_ok(hk_table_get(table, &(int64_t){1}, 1, copy, NULL, NULL, HK_HOST));
    hk_table_close(table);
}

static void the_longest_rows_fit(void **state) {
    size_t bytes = test_is_huge() ? HK_MAX_STRING_BYTES : HK_MAX_ROW_BYTES;
    uint8_t *row = allocate(bytes, 1), *copy = allocate(bytes, 1);
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++) {
        row[HK_MAX_ROW_BYTES - 1] = row[bytes - 1] = 1 + index;
        within(6 * HK_MAX_ROW_BYTES)
            store_and_reload(OPTIONS(.dtype = HK_UINT8, HK_MAX_ROW_BYTES, .index = index), row, copy);
        assert_int_equal(copy[HK_MAX_ROW_BYTES - 1], 1 + index);
        copy[bytes - 1] = 0;
        within(6 * bytes) store_and_reload(OPTIONS(.dtype = HK_BYTES, .index = index),
                                           &(hk_bytes){row, (int64_t[]){0, (int64_t)bytes}, bytes},
                                           &(hk_bytes){copy, (int64_t[2]){0}, bytes});
        assert_int_equal(copy[bytes - 1], 1 + index);
    }
    free(row);
    free(copy);
}

static void many_long_names_fit(void **state) {
    enum { COLUMNS = 100000, SHORT = 8 };
    static char longest[HK_MAX_NAME_BYTES + 2], names[COLUMNS][SHORT];
    static const char *columns[COLUMNS];
    static uint8_t row[COLUMNS];
    for (size_t i = 0; i < COLUMNS; i++) columns[i] = names[i], (void)snprintf(names[i], SHORT, "%zu", i);
    columns[0] = memset(longest, 'n', HK_MAX_NAME_BYTES);
    hk_table_options *options = OPTIONS(.dtype = HK_UINT8, COLUMNS, .columns = columns);
    within(16 * MIB) store_and_reload(options, row, row);
    longest[HK_MAX_NAME_BYTES] = 'n';
    within(MIB) assert_refused(hk_table_create(options, &(hk_table *){0}), HK_ELIMIT, "4096");
}

/* Beside its input and output, a call needs little, or no more than a few words for each key. */
static void large_calls_take_memory_in_proportion(void **state) {
    size_t n = scaled(1000003, 100003), bytes = n * sizeof(int64_t);
    int64_t *keys = count_from(0, n), *out = allocate(n, sizeof *out);
    within(MIB) assert_ok(hk_scan(keys, HK_INT64, n, out, NULL, HK_HOST));
    within(4 * MIB) assert_ok(hk_topk(keys, HK_INT64, 1, n, 100, out, NULL, NULL, HK_HOST));
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++) within(16 * bytes + 8 * MIB) {
            hk_table *table = open_on_cpu(OPTIONS(.dtype = HK_INT64, .index = index));
            assert_ok(hk_table_put(table, keys, n, keys, HK_HOST));
            assert_ok(hk_table_delete(table, keys, n, NULL, HK_HOST));
            hk_table_close(table);
        }
    free(keys);
    free(out);
}

static void an_owner_has_1024_guests(void **state) {
    if (on_gpu()) skip();
    size_t each = hk_guest_ring_bytes(), bytes = (HK_MAX_GUESTS + 1) * each;
    char *rings = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    within(8 * MIB) {
        hk_owner *owner;
        uint32_t asleep = 0;
        assert_ok(hk_owner_open(HK_CPU, &asleep, &owner));
        for (size_t i = 0; i <= HK_MAX_GUESTS; i++)
            assert_status(hk_owner_attach(owner, (hk_guest_ring *)(rings + i * each), &(unsigned){0}),
                          i < HK_MAX_GUESTS ? HK_OK : HK_ELIMIT);
        hk_owner_close(owner);
    }
    munmap(rings, bytes);
}

/* ---- The server ---- */

/* Sends `head`, `count` times `each`, which may have a %zu for its number, and `tail`. */
static const char *say_many(const char *head, const char *each, size_t count, const char *tail) {
    hk_buffer text = {0};
    char piece[64];
    assert_ok(hk_buffer_append(&text, head, strlen(head)));
    for (size_t i = 0; i < count; i++)
        assert_ok(hk_buffer_append(&text, piece, (size_t)snprintf(piece, sizeof piece, each, i)));
    assert_ok(hk_buffer_append(&text, tail, strlen(tail)));
    const char *reply = hosted_talk((hk_span){(uint8_t *)text.data, text.size});
    hk_buffer_free(&text);
    return reply;
}

#define assert_begins(text, start) assert_memory_equal(text, start, strlen(start))

static void a_server_keeps_its_limits(void **state) {
    enum { PATTERN = 4096, WATCHED = 1 << 20 };
    if (on_gpu()) skip();
    within(512 * MIB) {
        assert_ok(hosted_start(false));
        assert_begins(say_many("EXISTS ", "k", HK_MAX_LINE_BYTES - 9, "\r\n"), ":0");
        assert_begins(say_many("EXISTS ", "k", HK_MAX_LINE_BYTES - 8, "\r\n"), "-ERR Protocol error: too big");
        assert_begins(say_many("SET ", "a", 60000, " 1\r\n"), "+OK");
        assert_begins(say_many("KEYS ", "*a", PATTERN / 2 - 1, "*b\r\n"), "*0");
        assert_begins(say_many("KEYS ", "*a", PATTERN / 2, "b\r\n"), "-LIMIT");
        assert_begins(say_many("CLIENT SETNAME ", "n", HK_MAX_PEER_NAME_BYTES, "\r\n"), "+OK");
        assert_begins(say_many("CLIENT SETNAME ", "n", HK_MAX_PEER_NAME_BYTES + 1, "\r\n"), "-LIMIT");
        assert_begins(say_many("HK.CREATE ", "t", HK_MAX_TABLE_NAME_BYTES + 1, "\r\n"), "-ERR");
        assert_begins(say_many("HK.CREATE ", "t", HK_MAX_TABLE_NAME_BYTES, " DEVICE cpu\r\n"), "*");
        say_many("", "HK.CREATE %zu\r\n", HK_MAX_TABLES - 2, "");
        assert_begins(say_many("HK.CREATE last\r\n", "", 0, ""), "*");
        assert_begins(say_many("HK.CREATE more\r\n", "", 0, ""), "-LIMIT");
        if (test_is_huge()) {
            assert_begins(say_many("*1048577\r\n$5\r\nWATCH\r\n", "$7\r\n%07zu\r\n", WATCHED, ""), "+OK");
            assert_begins(say_many("*1048578\r\n$5\r\nWATCH\r\n", "$7\r\n%07zu\r\n", WATCHED + 1, ""), "-LIMIT");
            assert_begins(say_many("*4194304\r\n$6\r\nEXISTS\r\n", "$1\r\nk\r\n", HK_MAX_ARGS - 1, ""), ":0");
        }
        assert_ok(hosted_stop());
    }
}

int main(void) {
    enum { PROCESSOR_SECONDS = 300 }; /* Time that grew with the square of a size would pass this. */
    test_start();
    setrlimit(RLIMIT_CPU, &(struct rlimit){PROCESSOR_SECONDS, PROCESSOR_SECONDS});
    forbidden = mmap(NULL, 2 * HK_MAX_STRING_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_past_a_limit_are_not_touched),
        cmocka_unit_test(a_string_past_the_limit_is_not_touched),
        cmocka_unit_test(the_largest_bounds_cost_nothing),
        cmocka_unit_test(the_longest_rows_fit),
        cmocka_unit_test(many_long_names_fit),
        cmocka_unit_test(large_calls_take_memory_in_proportion),
        cmocka_unit_test(an_owner_has_1024_guests),
        cmocka_unit_test(a_server_keeps_its_limits),
    };
    return cmocka_run_group_tests(tests, enter_empty_folder, remove_folder);
}

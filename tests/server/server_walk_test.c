/* Reading an index in place: at every size and load, through stretching and packing, a peek finds what was put, and
 * ranges that cover all hashes meet each key once. */
#include "server/keyspace.h"
#include "support/support.h"

enum { KEYS = 400000, BATCH = 5000 };

static uint8_t meetings[KEYS];

static hk_status meet(void *context, const hk_peek *entry) {
    const uint64_t *range = context;
    uint32_t number;
    memcpy(&number, entry->key.data, sizeof number);
    assert_true(entry->hash >= range[0] && entry->hash <= range[1] && entry->row.length == number % 40);
    meetings[number]++;
    return HK_OK;
}

static bool is_kept(uint32_t number) { return number % 7; }

static void check(hk_table *table, uint32_t count, uint64_t *seed) {
    memset(meetings, 0, count);
    for (uint64_t range[2] = {0, 0}; range[1] != UINT64_MAX; range[0] = range[1] + 1) {
        range[1] = hk_size_add(range[0], test_random(seed) >> (4 + test_random(seed) % 20));
        assert_ok(hk_hash_walk(&table->hash, range[0], range[1], meet, range));
    }
    for (uint32_t number = 0; number < count; number++) assert_int_equal(meetings[number], is_kept(number));
    uint32_t numbers[333];
    hk_peek keys[HK_COUNT(numbers)];
    for (size_t i = 0; i < HK_COUNT(keys); i++) {
        numbers[i] = (uint32_t)(test_random(seed) % (2 * (uint64_t)count));
        keys[i].key = (hk_span){(uint8_t *)&numbers[i], sizeof *numbers};
    }
    hk_hash_peek(&table->hash, keys, HK_COUNT(keys));
    for (size_t i = 0; i < HK_COUNT(keys); i++) {
        assert_int_equal(keys[i].row.data != NULL, numbers[i] < count && is_kept(numbers[i]));
        for (size_t k = 0; k < keys[i].row.length; k++) assert_int_equal(keys[i].row.data[k], (uint8_t)numbers[i]);
    }
}

static void every_key_is_met_once(void **state) {
    hk_table *table;
    hk_strings keys = {0}, rows = {0}, unwanted = {0};
    uint64_t seed = 1;
    assert_ok(hk_keyspace_new_table(&table));
    for (uint32_t count = 0; count < KEYS;) {
        for (uint32_t end = (uint32_t)hk_min(count + hk_min(count / 4 + 1, BATCH), KEYS); count < end; count++) {
            uint8_t row[40];
            assert_ok(hk_strings_add(&keys, &count, sizeof count));
            assert_ok(hk_strings_add(&rows, memset(row, (uint8_t)count, sizeof row), count % 40));
            if (!is_kept(count)) assert_ok(hk_strings_add(&unwanted, &count, sizeof count));
        }
        hk_batch batch = {.keys = hk_strings_view(&keys), .rows = hk_strings_view(&rows), .n = keys.count};
        hk_bytes deleted = hk_strings_view(&unwanted);
        hk_hash_stretch(&table->hash, table->queue, &batch);
        assert_ok(hk_table_put(table, &batch.keys, batch.n, &batch.rows, HK_HOST));
        assert_ok(hk_table_delete(table, &deleted, unwanted.count, NULL, HK_HOST));
        if (count < 50000 || test_random(&seed) % 8 == 0 || count == KEYS) check(table, count, &seed);
        hk_strings_clear(&keys), hk_strings_clear(&rows), hk_strings_clear(&unwanted);
    }
    assert_true(hk_slot_count(&table->hash.table.layout) * sizeof(hk_slot) <= 23 * table->hash.state->counts.keys);
    hk_strings_free(&keys), hk_strings_free(&rows), hk_strings_free(&unwanted);
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_key_is_met_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

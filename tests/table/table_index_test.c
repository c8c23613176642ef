/* What a caller cannot bring about or see, so these tests look inside: keys with one hash, sweeps, rebuilds. */
#include "table/table.h"

#include "crew.h"
#include "model.h"

#include <stdio.h>
#include <unistd.h>

enum { RESERVED = 50000, STEADY_KEYS = 5000, CHURN_KEYS = 5000 };

/* A model whose keys all have the same hash, which takes knowing the table's seed. */
static model *open_colliding(hk_key_type key, hk_dtype dtype, size_t universe) {
    model *m = model_open((model_config){key, dtype, .universe = universe, .longest = 100});
    uint64_t seed = m->table->hash.table.seed, *words = allocate(universe, 16);
    free(m->keys.data);
    m->keys.data = (uint8_t *)words;
    for (size_t id = 0; id < universe; id++) {
        words[2 * id] = seed * HK_GOLDEN + 1;
        words[2 * id + 1] = id;
        m->keys.offsets[id + 1] = (int64_t)(16 * (id + 1));
        assert_int_equal(hk_string_hash(seed, (hk_span){m->keys.data + 16 * id, 16}),
                         hk_string_hash(seed, (hk_span){m->keys.data, 16}));
    }
    return m;
}

static void keys_with_one_hash_stay_apart(void **state) {
    static const model_config kinds[] = {
        {HK_KEY_PAIR, .dtype = HK_FLOAT32}, {HK_KEY_BYTES, .dtype = HK_FLOAT16}, {HK_KEY_BYTES, .dtype = HK_BYTES}};
    static model_call *const writes[] = {model_put, model_add, model_delete};
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model *m = open_colliding(kinds[kind].key, kinds[kind].dtype, 24);
        for (size_t step = 0; step < scaled(24, 6); step++) {
            unsigned flags = step % 2 ? ALL_DEVICE : 0;
            model_draw(m, step % 4 < 2 ? 20 : 1500, step % 5, 20);
            writes[step % HK_COUNT(writes)](m, flags);
            if (step == 4) force_growth(m->table);
            model_compare(m, step % 4 ? flags : ALL_DEVICE);
        }
        model_close(m);
    }
}

static void running_out_of_probes_is_an_error(void **state) {
    enum { N = HK_MAX_PROBES * HK_BUCKET_SLOTS + 1 };
    if (test_is_light()) skip();
    model *m = open_colliding(HK_KEY_PAIR, HK_UINT8, N);
    uint8_t rows[N] = {0};
    hk_status status = hk_table_put(m->table, m->keys.data, N, rows, HK_HOST);
    assert_status(status == HK_OK ? hk_table_sync(m->table) : status, HK_ELIMIT);
    assert_ok(hk_table_delete(m->table, m->keys.data, N, NULL, HK_HOST));
    model_close(m);
}

static void texts_with_one_id_are_refused(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    int64_t ids[2], taken = hk_entity_id("JFK", 3), three[] = {0, 3, 6};
    uint8_t found;
    assert_ok(hk_table_name_entities(table, &(hk_bytes){"EWR", three, 3}, 1, ids));
    assert_ok(hk_table_put(hk_table_entities(table), &taken, 1, &(hk_bytes){"SFO", three, 3}, HK_HOST));
    assert_status(hk_table_name_entities(table, &(hk_bytes){"LGAJFK", three, 6}, 2, ids), HK_EINVAL);
    assert_non_null(strstr(hk_last_error(), "SFO"));
    assert_ok(hk_table_entity_names(table, &(int64_t){hk_entity_id("LGA", 3)}, 1, NULL, &found));
    assert_false(found);
    hk_table_close(table);
}

/* A miss goes on to another bucket for each of these that it meets. */
static size_t count_overflow_bits(hk_table *table) {
    assert_ok(hk_table_sync(table));
    const hk_hash_layout *layout = &table->hash.table.layout;
    size_t count = hk_slot_count(layout), bits = 0;
    uint64_t(*slots)[2] = allocate(count, sizeof(hk_slot));
    test_download(slots, layout->slots, count * sizeof(hk_slot));
    for (size_t i = 0; i < count; i++) bits += (slots[i][0] & hk_overflow_bit(layout)) != 0;
    free(slots);
    return bits;
}

static void read_steady_keys(worker *self) {
    int64_t first = -STEADY_KEYS + (int64_t)(self->round * 50 % STEADY_KEYS);
    expect_counted(self->shared, self->index ? -STEADY_KEYS : first, self->index ? STEADY_KEYS : 50, 1);
}

/* The steady keys come last into a crowded table, so that many are found only through overflow bits. */
static void sweeps_keep_misses_short_and_lose_no_key(void **state) {
    hk_table *table;
    assert_ok(hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .dense = true}, &table));
    assert_ok(hk_table_reserve(table, RESERVED));
    put_counted(table, 0, RESERVED - STEADY_KEYS, 0);
    put_counted(table, -STEADY_KEYS, STEADY_KEYS, 1);
    size_t fresh = count_overflow_bits(table), rebuilds = table_stats(table).rebuilds;
    crew team = {0};
    crew_start(&team, 2, read_steady_keys, table, UNTIL_STOPPED);
    int64_t oldest = 0;
    for (size_t round = 0; round < scaled(100, 12); round++, oldest += CHURN_KEYS) {
        int64_t *keys = count_from(oldest, CHURN_KEYS);
        for (size_t at = 0, n = round % 2 ? CHURN_KEYS : 500; at < CHURN_KEYS; at += n)
            assert_ok(hk_table_delete(table, keys + at, n, NULL, HK_HOST));
        put_counted(table, oldest + RESERVED - STEADY_KEYS, CHURN_KEYS, 0);
        free(keys);
    }
    crew_finish(&team);
    expect_counted(table, oldest, RESERVED - STEADY_KEYS, 0);
    assert_int_equal(table_stats(table).keys, RESERVED);
    assert_int_equal(table_stats(table).rebuilds, rebuilds);
    assert_in_range(count_overflow_bits(table), fresh / 2, 3 * fresh);
    hk_table_close(table);
}

/* A full, dense table has many keys far from home, and so across the borders of the threads' parts. */
static void threads_that_fill_a_layout_lose_no_key(void **state) {
    static const size_t growths[] = {11, 27, 400}; /* in tenths */
    hk_set_thread_count(5);
    for (size_t i = 0; i < HK_COUNT(growths); i++) {
        hk_table *table;
        assert_ok(
            hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .dense = true}, &table));
        assert_ok(hk_table_reserve(table, 3000000 / growths[i]));
        size_t keys = table_stats(table).capacity;
        put_counted(table, 0, keys, 1);
        assert_ok(hk_table_reserve(table, keys * growths[i] / 10));
        assert_int_equal(table_stats(table).rebuilds, 2);
        expect_counted(table, 0, keys, 1);
        hk_table_close(table);
    }
    hk_set_thread_count(0);
}

static size_t resident_bytes(void) {
    char text[99] = {0}, *second;
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(text, sizeof text, file) && fclose(file) == 0 && strtoul(text, &second, 10));
    return strtoul(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void reserved_slots_take_no_host_memory_until_keys_come(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    put_counted(table, 0, 2, 1);
    size_t before = resident_bytes();
    assert_ok(hk_table_reserve(table, 30000000));
    put_counted(table, 2, 2, 1);
    assert_true(resident_bytes() < before + (200 << 20));
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_with_one_hash_stay_apart),
        cmocka_unit_test(running_out_of_probes_is_an_error),
        cmocka_unit_test(texts_with_one_id_are_refused),
        cmocka_unit_test(sweeps_keep_misses_short_and_lose_no_key),
        cmocka_unit_test(threads_that_fill_a_layout_lose_no_key),
        cmocka_unit_test(reserved_slots_take_no_host_memory_until_keys_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

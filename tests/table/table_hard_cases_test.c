/* Duplicates, churn and unlucky keys: the inputs on which tables go wrong. */
#include "model.h"

static const model_config kinds[] = {
    {HK_KEY_INT64, .dtype = HK_INT64},          {HK_KEY_UINT64, HK_FLOAT16, 3, .dense = true},
    {HK_KEY_FLOAT64, HK_FLOAT32, .dim = 6},     {HK_KEY_PAIR, .dtype = HK_FLOAT64},
    {HK_KEY_BYTES, HK_BFLOAT16, .longest = 40}, {HK_KEY_BYTES, HK_BYTES, .longest = 100},
};

static bool has_strings(const model *m) { return m->config.key == HK_KEY_BYTES || m->config.dtype == HK_BYTES; }

static void for_each_kind(size_t universe, void (*test)(model *m)) {
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model_config config = kinds[kind];
        config.universe = universe;
        model *m = model_open(config);
        test(m);
        model_close(m);
    }
}

/* Writes the batch in each way, and after each compares the keys that it draws from. */
static void write_duplicates(model *m, size_t n, size_t range, unsigned flags) {
    static model_call *const writes[] = {model_add, model_put, model_add, model_delete, model_put};
    for (size_t i = 0; i < HK_COUNT(writes); i++) {
        model_draw(m, n, 0, range);
        writes[i](m, flags);
        model_run(m, range, 0);
        model_get(m, flags);
    }
}

static void one_key_a_million_times(void **state) {
    model *m = model_open((model_config){HK_KEY_INT64, HK_FLOAT32, .universe = 1});
    write_duplicates(m, scaled(1000000, 5000), 1, ALL_DEVICE);
    model_close(m);
}

static void repeat_keys_across_tiles(model *m) {
    write_duplicates(m, 1000, 3, 0);
    write_duplicates(m, scaled(20000, 2500), 2, ALL_DEVICE);
    write_duplicates(m, scaled(20000, 2500), m->config.universe, m->config.key % 2 ? ALL_DEVICE : 0);
}

static void duplicates_across_tiles(void **state) { for_each_kind(1500, repeat_keys_across_tiles); }

static void repeated_keys_do_not_inflate_a_table(void **state) {
    size_t distinct = scaled(60000, 5000);
    model *m = model_open((model_config){HK_KEY_INT64, HK_INT32, 3, .universe = distinct});
    model_draw(m, 16 * distinct, 0, distinct);
    model_add(m, ALL_DEVICE);
    assert_in_range(table_stats(m->table).capacity, m->stored, 4 * distinct);
    model_close(m);
}

static void repeated_keys_do_not_inflate_the_heap(void **state) {
    enum { ROW_BYTES = 1000 };
    size_t n = scaled(60000, 500);
    hk_table *table = table_open(HK_KEY_INT64, HK_BYTES, 0);
    int64_t *keys = allocate(n, sizeof *keys), ends[2];
    hk_bytes rows = {allocate(n, ROW_BYTES), count_from(0, n + 1), n * ROW_BYTES};
    for (size_t i = 0; i <= n; i++) rows.offsets[i] *= ROW_BYTES;
    memset((char *)rows.data + rows.size - ROW_BYTES, 'z', ROW_BYTES);
    assert_ok(hk_table_put(table, keys, n, &rows, HK_HOST));
    assert_in_range(table_stats(table).memory_bytes, ROW_BYTES, 4 << 20);
    char row[ROW_BYTES];
    assert_ok(hk_table_get(table, keys, 1, &(hk_bytes){row, ends, sizeof row}, NULL, NULL, HK_HOST));
    assert_memory_equal(row, (char *)rows.data + rows.size - ROW_BYTES, ROW_BYTES);
    free(keys);
    free(rows.data);
    free(rows.offsets);
    hk_table_close(table);
}

/* Keys that were last written long ago must still yield to a new write, and recent ones to one of a single key. */
static void write_for_many_tiles(model *m) {
    for (size_t round = 0; round < scaled(150, 4); round++) {
        model_draw(m, round % 3 ? 1 + round % 5 : 1025, 0, round % 50 == 49 ? m->config.universe : 10);
        (round % 7 == 0 ? model_delete : round % 5 ? model_put : model_add)(m, round % 4 ? ALL_DEVICE : 0);
        model_run(m, m->config.universe, 0);
        model_get(m, round % 2 ? ALL_DEVICE : 0);
    }
}

static void stamps_wrap_between_calls(void **state) { for_each_kind(40, write_for_many_tiles); }

static void stamps_wrap_inside_a_call(void **state) {
    model *m = model_open((model_config){HK_KEY_INT64, HK_INT32, .universe = 40});
    write_duplicates(m, 40, 40, 0);
    model_draw(m, scaled(600000, 3000), 0, 40);
    model_delete(m, ALL_DEVICE);
    write_duplicates(m, scaled(300000, 3000), 40, ALL_DEVICE);
    model_close(m);
}

/* A window of keys slides on, with overwrites of keys that may lie beyond the holes that deletes leave. */
static void churn(model *m) {
    size_t batch = m->config.universe / 40, window = 4 * batch, rounds = scaled(72, 6);
    hk_table_stats settled = {0};
    model_run(m, window, 0);
    model_put(m, 0);
    for (size_t round = 0; round < rounds; round++) {
        size_t oldest = round % 36 * batch;
        unsigned flags = round % 3 ? ALL_DEVICE : 0;
        model_run(m, round % 36 == 35 ? window : batch, oldest);
        model_delete(m, flags);
        model_run(m, m->n, round % 36 == 35 ? 0 : oldest + window);
        model_put(m, flags);
        model_draw(m, batch, round % 36 == 35 ? 0 : oldest + batch, window);
        model_put(m, flags);
        if (round == rounds / 2) settled = table_stats(m->table);
    }
    hk_table_stats last = table_stats(m->table);
    assert_int_equal(last.keys, window);
    if (test_is_light()) return;
    assert_int_equal(last.capacity, settled.capacity);
    assert_in_range(last.memory_bytes, 0, settled.memory_bytes + has_strings(m) * settled.memory_bytes / 2);
}

static void churn_leaves_no_trace(void **state) { for_each_kind(40000, churn); }

static void fill_to_capacity(model *m) {
    assert_ok(hk_table_reserve(m->table, 2000));
    hk_table_stats before = table_stats(m->table);
    size_t capacity = before.capacity;
    assert_in_range(capacity, 2000, m->config.universe);
    for (size_t round = 0; round < 2; round++) {
        model_run(m, capacity, round * (m->config.universe - capacity));
        model_put(m, round ? ALL_DEVICE : 0);
        model_put(m, round ? 0 : ALL_DEVICE);
        if (!round) model_delete(m, 0);
    }
    assert_int_equal(table_stats(m->table).capacity, capacity);
    if (!has_strings(m)) assert_int_equal(table_stats(m->table).rebuilds, before.rebuilds);
}

static void a_table_holds_its_whole_capacity(void **state) { for_each_kind(60000, fill_to_capacity); }

static void bytes_rows_reuse_their_space(void **state) {
    model *m = model_open((model_config){HK_KEY_INT64, HK_BYTES, .universe = 500, .longest = 20000});
    for (size_t round = 0; round < scaled(60, 4); round++) {
        model_run(m, 500, 0);
        model_put(m, round % 2 ? ALL_DEVICE : 0);
        hk_table_stats stats = table_stats(m->table);
        assert_in_range(stats.memory_bytes, stats.string_bytes, 8 * stats.string_bytes + (4 << 20));
    }
    model_close(m);
}

/* Under one hash, the first items of a table all fall in one corner of another. */
static void each_table_has_its_own_hash(void **state) {
    need_hash_index();
    size_t n = scaled(200000, 4000), part = n / 100;
    hk_table *tables[] = {table_open(HK_KEY_INT64, HK_INT64, 0), table_open(HK_KEY_INT64, HK_INT64, 0)};
    int64_t *keys = allocate(n, sizeof *keys), *copied = allocate(n, sizeof *copied);
    put_counted(tables[0], 0, n, 0);
    assert_ok(hk_table_items(tables[0], keys, NULL, &n, HK_HOST));
    for (size_t at = 0; at < n; at += part) assert_ok(hk_table_put(tables[1], keys + at, part, keys + at, HK_HOST));
    expect_counted(tables[1], 0, n, 0);
    assert_in_range(table_stats(tables[1]).memory_bytes, 0, 3 * table_stats(tables[0]).memory_bytes);

    assert_ok(hk_table_items(tables[1], copied, NULL, &n, HK_HOST));
    size_t *position = allocate(n, sizeof *position), close = 0;
    for (size_t i = 0; i < n; i++) position[keys[i]] = i;
    for (size_t i = 1; i < n; i++) close += position[copied[i]] - position[copied[i - 1]] + part < 2 * part;
    assert_in_range(close, 0, n / 10);
    hk_table_close(tables[0]);
    hk_table_close(tables[1]);
    free(position);
    free(keys);
    free(copied);
}

/* NaN payloads and negative zeros are stored as they are. */
static void put_keeps_every_bit(void **state) {
    enum { N = 1 << 16 };
    hk_table *table = table_open(HK_KEY_INT64, HK_FLOAT16, 0);
    int64_t *keys = count_from(0, N);
    uint16_t *rows = allocate(N, sizeof *rows), *got = allocate(N, sizeof *got);
    for (size_t i = 0; i < N; i++) rows[i] = (uint16_t)i;
    assert_ok(hk_table_put(table, keys, N, rows, HK_HOST));
    assert_ok(hk_table_get(table, keys, N, got, NULL, NULL, HK_HOST));
    assert_memory_equal(got, rows, N * sizeof *got);
    hk_table_close(table);
    free(keys);
    free(rows);
    free(got);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_key_a_million_times),
        cmocka_unit_test(duplicates_across_tiles),
        cmocka_unit_test(stamps_wrap_between_calls),
        cmocka_unit_test(stamps_wrap_inside_a_call),
        cmocka_unit_test(churn_leaves_no_trace),
        cmocka_unit_test(a_table_holds_its_whole_capacity),
        cmocka_unit_test(bytes_rows_reuse_their_space),
        cmocka_unit_test(each_table_has_its_own_hash),
        cmocka_unit_test(put_keeps_every_bit),
        cmocka_unit_test(repeated_keys_do_not_inflate_the_heap),
        cmocka_unit_test(repeated_keys_do_not_inflate_a_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Bad input to the queries of ordered tables: a clear error, and a table that goes on working. */
#include "table/arrays.h"

#include <math.h>

enum { FLOOR, CEIL, RANK, REGROUP, COUNT, RANGE, AGGREGATE, RUNNING, QUERIES, ROOM = 16 };

/* `out` has ROOM words. Queries of one key take `lo`. */
static hk_status ask(int query, hk_table *table, const void *lo, const void *hi, size_t n, int64_t *out,
                     hk_stream stream) {
    size_t total = ROOM / 2;
    int64_t *offsets = out + ROOM / 2;
    switch (query) {
    case FLOOR: return hk_table_floor(table, lo, n, false, NULL, out, NULL, NULL, stream);
    case CEIL: return hk_table_ceil(table, lo, n, true, out, NULL, NULL, NULL, stream);
    case RANK: return hk_table_rank(table, lo, n, out, stream);
    case REGROUP: return hk_table_regroup(table, lo, n, out, NULL, stream);
    case COUNT: return hk_table_count(table, lo, hi, n, out, stream);
    case RANGE: return hk_table_range(table, lo, hi, n, HK_NO_LIMIT, NULL, out, offsets, &total, stream);
    case AGGREGATE: return hk_table_aggregate(table, lo, hi, n, HK_OP_SUM, out, stream);
    default: return hk_table_running(table, lo, hi, n, HK_OP_SUM, NULL, out, offsets, &total, stream);
    }
}

static void a_hash_table_refuses_them(void **state) {
    hk_table *table;
    int64_t key = 1, out[ROOM];
    assert_ok(hk_table_create(NULL, &table));
    for (int query = 0; query < QUERIES; query++)
        assert_refused(ask(query, table, &key, &key, 1, out, HK_HOST), HK_EINVAL, "ordered");
    assert_refused(hk_table_set_regrouping(table, HK_REGROUP_ON), HK_EINVAL, "ordered");
    hk_table_topk_options options = {sizeof options, .hi = &key};
    assert_refused(hk_table_topk(table, 1, out, NULL, &(size_t){1}, &options, HK_HOST), HK_EINVAL, "ordered");
    hk_table_close(table);
}

static void bad_arguments_are_refused(void **state) {
    hk_table *table = ordered_open(HK_KEY_INT64, HK_INT64, 0);
    int64_t keys[2] = {0}, out[ROOM + 1];
    assert_int_equal(hk_table_describe(table)->index, HK_INDEX_ORDERED);
    put_counted(table, 0, 3, 10);
    for (int query = 0; query < QUERIES; query++) {
        assert_refused(ask(query, NULL, keys, keys, 1, out, HK_HOST), HK_EINVAL, "NULL");
        assert_refused(ask(query, table, NULL, keys, 1, out, HK_HOST), HK_EINVAL, "NULL");
        if (query >= COUNT) assert_refused(ask(query, table, keys, NULL, 1, out, test_queue.stream), HK_EINVAL, "NULL");
        assert_refused(ask(query, table, (char *)keys + 4, keys, 1, out, HK_HOST), HK_EINVAL, "align");
        assert_refused(ask(query, table, keys, keys, 1, (void *)((char *)out + 4), HK_HOST), HK_EINVAL, "align");
        assert_status(ask(query, table, keys, keys, HK_MAX_BATCH + 1, out, HK_HOST), HK_ELIMIT);
        assert_ok(ask(query, table, NULL, NULL, 0, out, HK_HOST));
    }
    assert_status(hk_table_range(table, keys, keys, 1, 1, out, NULL, out + 1, NULL, HK_HOST), HK_EINVAL);
    assert_status(hk_table_regroup(table, keys, 1, out, &(hk_regroup_plan){0}, HK_HOST), HK_EINVAL);
    assert_status(hk_table_set_regrouping(table, HK_REGROUP_OFF + 1), HK_EINVAL);
    assert_status(hk_table_set_regrouping(NULL, HK_REGROUP_ON), HK_EINVAL);
    static const hk_op refused[] = {HK_OP_PROD, HK_OP_AND, HK_OP_OR, HK_OP_XOR, HK_OP_COUNT + 1};
    for (size_t i = 0; i < HK_COUNT(refused); i++) {
        assert_status(hk_table_aggregate(table, keys, keys, 1, refused[i], out, HK_HOST), HK_EINVAL);
        assert_status(hk_table_running(table, keys, keys, 1, refused[i], NULL, out, out + 1, &(size_t){1}, HK_HOST),
                      HK_EINVAL);
        assert_status(hk_aggregate_dtype(HK_INT64, refused[i], &(hk_dtype){0}), HK_EINVAL);
    }
    expect_counted(table, 0, 3, 10);
    hk_table_close(table);
}

static void unwanted_outputs_may_be_null(void **state) {
    hk_table *table = ordered_open(HK_KEY_INT64, HK_INT64, 0);
    int64_t lo = 1, hi = 5, out[2];
    size_t total = 0;
    put_counted(table, 0, 3, 10);
    assert_ok(hk_table_floor(table, &lo, 1, false, NULL, NULL, NULL, NULL, HK_HOST));
    assert_ok(hk_table_rank(table, &lo, 1, NULL, HK_HOST));
    assert_ok(hk_table_count(table, &lo, &hi, 1, NULL, HK_HOST));
    assert_ok(hk_table_aggregate(table, &lo, &hi, 1, HK_OP_SUM, NULL, HK_HOST));
    assert_ok(hk_table_regroup(table, &lo, 1, NULL, NULL, HK_HOST));
    assert_ok(hk_table_running(table, &lo, &hi, 1, HK_OP_SUM, NULL, NULL, NULL, &total, HK_HOST));
    assert_int_equal(total, 2);
    assert_ok(hk_table_running(table, &lo, &hi, 1, HK_OP_SUM, NULL, out, NULL, &total, HK_HOST));
    assert_true(out[0] == 11 && out[1] == 23);
    assert_ok(hk_table_running(table, &lo, &hi, 1, HK_OP_SUM, out, NULL, NULL, &total, HK_HOST));
    assert_true(out[0] == 1 && out[1] == 2);
    hk_table_close(table);
}

static void a_nan_is_no_key_and_no_end(void **state) {
    hk_table *table = ordered_open(HK_KEY_FLOAT64, HK_INT64, 0);
    hk_stream stream = test_queue.stream;
    put_counted(table, 0, 3, 10);
    for (place where = ON_HOST; where <= ON_DEVICE; where++) {
        array good = array_make(where, (double[]){0, 0}, 16, 0, stream);
        array bad = array_make(where, (double[]){0, -NAN}, 16, 0, stream);
        array out = array_make(where, NULL, ROOM * sizeof(int64_t), 0, stream);
        for (int query = 0; query < QUERIES; query++) {
            expect_bad_input(table, ask(query, table, bad.data, good.data, 2, out.data, stream), where, "NaN");
            if (query >= COUNT)
                expect_bad_input(table, ask(query, table, good.data, bad.data, 2, out.data, stream), where, "NaN");
            assert_ok(ask(query, table, good.data, good.data, 2, out.data, stream));
        }
        array_free(&good);
        array_free(&bad);
        free(array_take(&out));
    }
    hk_table_topk_options options = {sizeof options, .lo = &(double){NAN}};
    assert_refused(hk_table_topk(table, 1, NULL, NULL, &(size_t){1}, &options, HK_HOST), HK_EINVAL, "NaN");
    hk_table_close(table);
}

static void bad_offsets_change_nothing(void **state) {
    hk_table *table = ordered_open(HK_KEY_INT64, HK_BYTES, 0);
    static const int64_t wrong[][3] = {{1, 2, 4}, {0, 5, 4}, {0, -1, 4}, {0, 2, 3}, {0, INT64_MAX, 4}};
    hk_stream stream = test_queue.stream;
    for (size_t i = 0; i < 2 * HK_COUNT(wrong); i++) {
        place where = i % 2;
        array keys = array_make(where, (int64_t[]){1, 2}, 16, 0, stream),
              text = array_make(where, "abcd", 4, 0, stream);
        array offsets = array_make(where, wrong[i / 2], sizeof wrong[0], 0, stream);
        hk_bytes rows = {text.data, offsets.data, text.bytes};
        expect_bad_input(table, hk_table_put(table, keys.data, 2, &rows, stream), where, "offsets");
        assert_int_equal(table_stats(table).keys, 0);
        array_free(&keys);
        array_free(&text);
        array_free(&offsets);
    }
    hk_table_close(table);
}

/* Every range is the whole table. The answer to each call comes from the counts, with no row touched. */
static void a_result_too_large_is_an_error(void **state) {
    if (test_is_light()) skip();
    enum { DIM = 1 << 8, KEYS = 1 << 13, RANGES = 1 << 20 };
    hk_table *table = ordered_open(HK_KEY_INT64, HK_UINT8, DIM);
    int64_t *keys = count_from(0, KEYS), *lo = allocate(RANGES, 8), *hi = count_from(KEYS, RANGES);
    uint8_t *rows = allocate(KEYS, DIM);
    assert_ok(hk_table_put(table, keys, KEYS, rows, HK_HOST));
    size_t total = KEYS;
    assert_status(hk_table_range(table, lo, hi, RANGES / 8, HK_NO_LIMIT, keys, rows, NULL, &total, HK_HOST), HK_ESPACE);
    assert_int_equal(total, (size_t)KEYS * RANGES / 8);
    total = SIZE_MAX;
    assert_status(hk_table_range(table, lo, hi, RANGES, HK_NO_LIMIT, keys, rows, NULL, &total, HK_HOST), HK_ELIMIT);
    hk_table_close(table);
    free(keys);
    free(lo);
    free(hi);
    free(rows);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hash_table_refuses_them),    cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(unwanted_outputs_may_be_null), cmocka_unit_test(a_nan_is_no_key_and_no_end),
        cmocka_unit_test(bad_offsets_change_nothing),   cmocka_unit_test(a_result_too_large_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The orders of writes on which trees go wrong, and the ranges on which their queries do. */
#include "table/model.h"

#include <math.h>

static const model_config kinds[] = {
    {HK_KEY_INT64, .dtype = HK_INT64},
    {HK_KEY_PAIR, HK_FLOAT32, .dim = 3},
    {HK_KEY_FLOAT64, HK_BYTES, .longest = 40},
};

static void for_each_kind(size_t universe, void (*test)(model *m)) {
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model_config config = kinds[kind];
        config.universe = kind ? universe / 2 : universe;
        config.ordered = config.summable = true;
        model *m = model_open(config);
        test(m);
        model_close(m);
    }
}

static unsigned either_place(const model *m) { return m->step % 3 ? ALL_DEVICE : 0; }

/* Asks every query about the n ids from `first`. */
static void query_stretch(model *m, size_t n, size_t first, size_t span) {
    m->span = span;
    model_run(m, n, first);
    for (size_t i = 0; i < MODEL_QUERIES; i++) model_queries[i](m, either_place(m));
}

static void write_stretch(model *m, model_call *write, size_t n, size_t first) {
    model_run(m, n, first);
    write(m, either_place(m));
}

static void query_both_ends(model *m) {
    query_stretch(m, 100, 0, 50);
    query_stretch(m, 100, m->config.universe - 100, 50);
}

static void empty_at_first_and_again(model *m) {
    for (size_t n = 1; n < m->config.universe; n *= 30) {
        query_stretch(m, m->config.universe, 0, 5);
        write_stretch(m, model_delete, n, 0);
        write_stretch(m, model_put, n, (m->config.universe - n) / 2);
        query_stretch(m, m->config.universe, 0, 5);
        write_stretch(m, model_delete, m->config.universe, 0);
    }
    model_compare(m, 0);
}

static void an_empty_table(void **state) { for_each_kind(4000, empty_at_first_and_again); }

/* In batches that start at one key and grow. */
static void sweep(model *m, model_call *write, bool ascending) {
    size_t universe = m->config.universe;
    for (size_t done = 0, step = 0, n; done < universe; done += n, step++) {
        n = hk_min(1 + (step > scaled(70, 10) ? done / 5 : 0), universe - done);
        model_run(m, n, ascending ? done : universe - done - n);
        for (size_t i = 0; !ascending && i < n; i++) m->ids[i] = (uint32_t)(universe - done - 1 - i);
        write(m, either_place(m));
        if (step % 40 == 39) query_both_ends(m);
    }
    model_compare(m, 0);
}

static void sweep_both_ways(model *m) {
    for (int way = 0; way < 4; way++) sweep(m, way % 2 ? model_delete : model_put, way == 0 || way == 1);
}

static void ascending_and_descending(void **state) { for_each_kind(scaled(20000, 2000), sweep_both_ways); }

/* The table has keys at both ends, and each batch falls between two neighbours. */
static void fill_one_gap(model *m) {
    size_t universe = m->config.universe, edge = universe / 20, lo = edge, hi = universe - edge;
    write_stretch(m, model_put, edge, 0);
    write_stretch(m, model_put, edge, hi);
    for (size_t n = 1; lo + n < hi; n = 3 * n + 1) {
        write_stretch(m, n % 2 ? model_put : model_add, n, n % 2 ? lo : hi - n);
        n % 2 ? (lo += n) : (hi -= n);
        query_stretch(m, 100, lo - 50, 100);
    }
    write_stretch(m, model_delete, universe - 2 * edge, edge);
    model_draw(m, universe, edge, universe - 2 * edge);
    model_put(m, ALL_DEVICE);
}

static void a_batch_lands_in_one_leaf(void **state) { for_each_kind(scaled(200000, 10000), fill_one_gap); }

/* Long batches of few keys, of which some just fit the leaf and some just split it, at each place in that leaf. */
static void repeat_keys_in_one_gap(model *m) {
    enum { GAP = 500, EDGE = 12, BATCH = 3000 };
    for (size_t keys = 1, turn = 0; keys < GAP; keys += keys / scaled(3, 1) + 1, turn++) {
        size_t before = turn % (EDGE + 1);
        write_stretch(m, model_put, before, 0);
        write_stretch(m, model_put, EDGE - before, EDGE + GAP);
        model_draw(m, BATCH, EDGE, keys);
        (turn % 2 ? model_put : model_add)(m, either_place(m));
        model_compare(m, 0);
        write_stretch(m, model_delete, m->config.universe, 0);
    }
}

static void duplicates_land_in_one_leaf(void **state) { for_each_kind(1200, repeat_keys_in_one_gap); }

static void flood(model *m) {
    size_t universe = m->config.universe;
    for (size_t stored = 1; stored < universe; stored *= 40) {
        model_draw(m, stored, 0, universe);
        model_put(m, 0);
        model_draw(m, universe, 0, universe);
        model_put(m, either_place(m));
        query_both_ends(m);
        write_stretch(m, model_delete, universe, 0);
    }
}

static void a_batch_is_far_larger_than_the_table(void **state) { for_each_kind(scaled(100000, 10000), flood); }

/* No batch would fit if its keys were new. In the last round one is. */
static void overwrite(model *m) {
    size_t universe = m->config.universe;
    write_stretch(m, model_put, universe - 1, 1);
    uint64_t rebuilds = table_stats(m->table).rebuilds;
    for (size_t round = 0; round < 6; round++) {
        model_draw(m, round % 3 ? universe : 3 * universe, 1, round == 3 ? 9 : universe - 1);
        if (round == 5) m->ids[m->n / 2] = 0;
        (round % 2 ? model_add : model_put)(m, either_place(m));
    }
    if (m->config.dtype == HK_INT64) assert_int_equal(table_stats(m->table).rebuilds, rebuilds);
}

static void overwrites_need_no_room(void **state) { for_each_kind(scaled(150000, 20000), overwrite); }

/* Holes of a few keys, of a leaf, and of whole subtrees. */
static void cut_holes(model *m) {
    size_t universe = m->config.universe, first = 100;
    write_stretch(m, model_put, universe, 0);
    for (size_t n = 3; first + n + 100 < universe; first += n + 1, n *= 3) {
        write_stretch(m, model_delete, n, first);
        query_stretch(m, n + 40, first - 20, 10);
    }
    write_stretch(m, model_delete, universe - 2, 1);
    query_stretch(m, universe, 0, 1);
}

static void queries_cross_emptied_leaves(void **state) { for_each_kind(scaled(40000, 4000), cut_holes); }

static void thin_out(model *m) {
    size_t universe = m->config.universe;
    write_stretch(m, model_put, universe, 0);
    for (size_t stride = 1; stride < universe; stride *= 2) {
        model_run(m, (universe + stride - 1) / (2 * stride), 0);
        for (size_t i = 0; i < m->n; i++) m->ids[i] = (uint32_t)((2 * i + 1) * stride);
        model_delete(m, either_place(m));
        query_stretch(m, 200, universe / 2, 3 * stride);
    }
    assert_int_equal(m->stored, 1);
}

static void every_other_key_goes_until_one_is_left(void **state) { for_each_kind(scaled(20000, 2000), thin_out); }

/* Each round fills a new stretch of keys, then deletes all but one in a hundred: those must not pin their leaves. */
static void deletes_give_space_back(void **state) {
    enum { ROUNDS = 24, KEPT = 100 };
    size_t n = scaled(20000, 2000), settled = 0;
    model *m = model_open((model_config){HK_KEY_INT64, HK_INT64, .universe = ROUNDS * n, .ordered = true});
    for (size_t round = 0; round < ROUNDS; round++) {
        write_stretch(m, model_put, n, round * n);
        for (size_t i = 0; i < n; i++) m->ids[i] += i % KEPT == 0;
        model_delete(m, either_place(m));
        if (round == 2) settled = table_stats(m->table).memory_bytes;
    }
    assert_in_range(table_stats(m->table).memory_bytes, 0, 2 * settled);
    model_close(m);
}

/* Thinning leaves as many sparse nodes as it can, and the next stretch then needs new ones. */
static void no_order_of_writes_outgrows_the_reserve(void **state) {
    enum { ROUNDS = 12 };
    size_t reserve = scaled(30000, 3000);
    for (size_t kept = 2; kept <= 5; kept++) {
        model *m = model_open((model_config){HK_KEY_INT64, HK_INT64, .universe = 5 * reserve, .ordered = true});
        assert_ok(hk_table_reserve(m->table, reserve));
        uint64_t rebuilds = table_stats(m->table).rebuilds;
        for (size_t round = 0, first = 0; round < ROUNDS; round++) {
            size_t n = reserve - m->stored, removed = 0;
            write_stretch(m, model_put, n, first);
            for (size_t i = 0; i < n; i++)
                if (i % kept) m->ids[removed++] = m->ids[i];
            m->n = removed;
            model_delete(m, either_place(m));
            assert_int_equal(table_stats(m->table).rebuilds, rebuilds);
            first += n;
        }
        model_close(m);
    }
}

/* Each leaf gets many more items than it has room for, but few new keys. */
static void duplicates_do_not_outgrow_the_reserve(void **state) {
    size_t reserve = scaled(40000, 20000);
    model *m = model_open((model_config){HK_KEY_INT64, HK_INT64, .universe = reserve, .ordered = true});
    assert_ok(hk_table_reserve(m->table, reserve));
    uint64_t rebuilds = table_stats(m->table).rebuilds;
    for (size_t n = 2 * reserve; n <= 8 * reserve; n *= 4) {
        model_draw(m, n, 0, reserve);
        model_put(m, ALL_DEVICE);
    }
    assert_int_equal(table_stats(m->table).rebuilds, rebuilds);
    model_close(m);
}

static void query_nearly_everything(model *m) {
    static model_call *const calls[] = {model_range,   model_count,     model_topk,
                                        model_running, model_aggregate, model_aggregate};
    size_t universe = m->config.universe;
    write_stretch(m, model_put, universe, 0);
    m->span = universe;
    for (size_t i = 0; i < 2 * HK_COUNT(calls); i++) {
        model_draw(m, i % 2 ? 1 : 500, universe - 10, 10);
        m->ids[0] = 3;
        calls[i / 2](m, either_place(m));
    }
}

static void one_range_holds_nearly_all_rows(void **state) {
    for_each_kind(scaled(300000, 20000), query_nearly_everything);
}

static void a_table_takes_few_bytes_a_key(void **state) {
    if (test_is_light()) skip();
    enum { N = 1 << 21, PARTS = 32 };
    uint64_t *keys = allocate(N, sizeof *keys), random = 1;
    for (size_t i = 0; i < N; i++) keys[i] = test_random(&random);
    for (size_t part = N; part >= N / PARTS; part /= PARTS) {
        hk_table *table = ordered_open(HK_KEY_INT64, HK_INT64, 0);
        for (size_t at = 0; at < N; at += part) assert_ok(hk_table_put(table, keys + at, part, keys + at, HK_HOST));
        assert_in_range(table_stats(table).memory_bytes, (size_t)16 * N, (size_t)(part == N ? 26 : 36) * N);
        hk_table_close(table);
    }
    free(keys);
}

static void as_of_stays_inside_the_entity(void **state) {
    hk_table *table = ordered_open(HK_KEY_PAIR, HK_INT64, 0);
    int64_t stored[][2] = {{-1, INT64_MAX}, {0, 10}, {0, 20}, {2, INT64_MIN}}, rows[] = {1, 2, 3, 4}, fill = -7;
    int64_t asked[][2] = {{0, 9}, {0, 10}, {0, 19}, {0, INT64_MAX}, {1, 0}, {2, INT64_MIN}, {-1, INT64_MAX}};
    static const int64_t right[2][2][HK_COUNT(asked)] = {
        {{-7, 2, 2, 3, -7, 4, 1}, {-7, -7, 2, 3, -7, -7, -7}},
        {{2, 2, 3, -7, -7, 4, 1}, {2, 3, 3, -7, -7, -7, -7}},
    };
    assert_ok(hk_table_put(table, stored, HK_COUNT(stored), rows, HK_HOST));
    for (int above = 0; above < 2; above++)
        for (int strict = 0; strict < 2; strict++) {
            int64_t got[HK_COUNT(asked)], nearest[HK_COUNT(asked)][2];
            assert_ok((above ? hk_table_ceil : hk_table_floor)(table, asked, HK_COUNT(asked), strict, nearest, got,
                                                               NULL, &fill, HK_HOST));
            assert_memory_equal(got, right[above][strict], sizeof got);
            for (size_t i = 0; i < HK_COUNT(asked); i++)
                assert_memory_equal(nearest[i], got[i] == fill ? asked[i] : stored[got[i] - 1], sizeof nearest[i]);
        }
    hk_table_close(table);
}

/* The rows are `apart` keys from each other, with zeros between them. */
static void try_sum(hk_dtype dtype, const int64_t rows[3], size_t apart, hk_status aggregate, hk_status running) {
    hk_table *table = ordered_open(HK_KEY_INT64, dtype, 0);
    size_t n = 2 * apart + 1;
    int64_t *keys = count_from(0, n), *numbers = allocate(n, sizeof *numbers), sum, offsets[2];
    double mean;
    for (size_t i = 0; i < 3; i++) numbers[i * apart] = rows[i];
    assert_ok(hk_table_put(table, keys, n, numbers, HK_HOST));
    assert_status(hk_table_aggregate(table, keys, &keys[n - 1], 1, HK_OP_SUM, &sum, HK_HOST), aggregate);
    if (aggregate == HK_OK) assert_int_equal(sum, (uint64_t)rows[0] + (uint64_t)rows[1] + (uint64_t)rows[2]);
    assert_status(hk_table_running(table, keys, &keys[n - 1], 1, HK_OP_SUM, NULL, numbers, offsets, &n, HK_HOST),
                  running);
    if (running != HK_OK) assert_non_null(strstr(hk_last_error(), "sum"));
    assert_ok(hk_table_aggregate(table, keys, &keys[2 * apart], 1, HK_OP_MEAN, &mean, HK_HOST));
    assert_ok(hk_table_aggregate(table, keys, keys, 1, HK_OP_SUM, &sum, HK_HOST));
    assert_int_equal(sum, rows[0]);
    hk_table_close(table);
    free(keys);
    free(numbers);
}

static void sums_never_overflow_silently(void **state) {
    for (size_t apart = 1; apart <= scaled(40000, 200); apart *= 200) {
        try_sum(HK_INT64, (int64_t[]){INT64_MAX - 1, 0, 1}, apart, HK_OK, HK_OK);
        try_sum(HK_INT64, (int64_t[]){INT64_MAX, 0, 1}, apart, HK_ELIMIT, HK_ELIMIT);
        try_sum(HK_INT64, (int64_t[]){INT64_MIN, -1, 0}, apart, HK_ELIMIT, HK_ELIMIT);
        try_sum(HK_INT64, (int64_t[]){INT64_MAX, INT64_MAX, 2}, apart, HK_ELIMIT, HK_ELIMIT);
        try_sum(HK_INT64, (int64_t[]){INT64_MAX, 5, -9}, apart, HK_OK, HK_ELIMIT);
        try_sum(HK_INT64, (int64_t[]){INT64_MIN, INT64_MAX, INT64_MAX}, apart, HK_OK, HK_OK);
        try_sum(HK_UINT64, (int64_t[]){INT64_MAX, INT64_MAX, 1}, apart, HK_OK, HK_OK);
        try_sum(HK_UINT64, (int64_t[]){-1, 0, 1}, apart, HK_ELIMIT, HK_ELIMIT);
    }
}

/* Huge numbers, infinities and NaNs stay inside their own ranges, however those lie across the tiles. */
static void ranges_of_floats_do_not_disturb_each_other(void **state) {
    static const double leaders[] = {1e300, 1, INFINITY, 1, NAN, -INFINITY, 1, -1e300, 1};
    enum { RANGES = HK_COUNT(leaders) };
    for (size_t span = 1; span <= scaled(10000, 100); span *= 10) {
        hk_table *table = ordered_open(HK_KEY_INT64, HK_FLOAT64, 0);
        size_t n = RANGES * span;
        int64_t *keys = count_from(0, n), lo[RANGES], hi[RANGES];
        double *rows = allocate(n, sizeof *rows), *running = allocate(n, sizeof *running), sums[RANGES];
        for (size_t i = 0; i < n; i++) rows[i] = i % span ? 0x1p-10 : leaders[i / span];
        for (size_t i = 0; i < RANGES; i++) hi[i] = (lo[i] = (int64_t)(i * span)) + (int64_t)span - 1;
        assert_ok(hk_table_put(table, keys, n, rows, HK_HOST));
        assert_ok(hk_table_aggregate(table, lo, hi, RANGES, HK_OP_SUM, sums, HK_HOST));
        assert_ok(hk_table_running(table, lo, hi, RANGES, HK_OP_SUM, NULL, running, NULL, &n, HK_HOST));
        for (size_t i = 0; i < n; i++) {
            double leader = leaders[i / span], right = (isnan(leader) ? 0 : leader) + (double)(i % span) * 0x1p-10;
            assert_true(running[i] == right && ((i + 1) % span || sums[i / span] == right));
        }
        hk_table_close(table);
        free(keys);
        free(rows);
        free(running);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_table),
        cmocka_unit_test(ascending_and_descending),
        cmocka_unit_test(a_batch_lands_in_one_leaf),
        cmocka_unit_test(duplicates_land_in_one_leaf),
        cmocka_unit_test(a_batch_is_far_larger_than_the_table),
        cmocka_unit_test(overwrites_need_no_room),
        cmocka_unit_test(queries_cross_emptied_leaves),
        cmocka_unit_test(every_other_key_goes_until_one_is_left),
        cmocka_unit_test(deletes_give_space_back),
        cmocka_unit_test(no_order_of_writes_outgrows_the_reserve),
        cmocka_unit_test(duplicates_do_not_outgrow_the_reserve),
        cmocka_unit_test(one_range_holds_nearly_all_rows),
        cmocka_unit_test(a_table_takes_few_bytes_a_key),
        cmocka_unit_test(as_of_stays_inside_the_entity),
        cmocka_unit_test(sums_never_overflow_silently),
        cmocka_unit_test(ranges_of_floats_do_not_disturb_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Random writes and queries on every kind of ordered table agree with a sorted array, and keep the tree's invariants.
 */
#include "table/model.h"

static model *open_ordered(model_config config) {
    config.ordered = true;
    return model_open(config);
}

/* Keys from everywhere, from one stretch, or all those of a stretch. */
static void draw_batch(model *m, size_t most) {
    size_t universe = m->config.universe, n = model_draw_size(m, most), range = model_draw_size(m, universe);
    uint64_t random = test_random(&m->random);
    size_t first = (random >> 8) % (universe - range + 1);
    switch (random % 4) {
    case 0: return model_draw(m, n, first, range);
    case 1: return model_run(m, hk_min(n, range), first);
    default: return model_draw(m, n, 0, universe);
    }
}

static void play(model_config config, size_t steps) {
    static model_call *const writes[] = {model_put, model_put, model_put, model_add, model_delete, model_delete};
    model *m = open_ordered(config);
    size_t query = m->random % MODEL_QUERIES, most_rows = 30000 / hk_max(config.dim, 1);
    for (size_t step = 0; step < scaled(steps, 4); step++) {
        assert_ok(hk_table_set_regrouping(m->table, (hk_regrouping)(test_random(&m->random) % 3)));
        draw_batch(m, config.universe);
        writes[step ? test_random(&m->random) % HK_COUNT(writes) : 0](m, model_draw_flags(m));
        model_get(m, model_draw_flags(m));
        for (int round = 0; round < 3; round++) {
            draw_batch(m, hk_min(2 * config.universe, most_rows));
            m->span = model_draw_size(m, 1 + most_rows / m->n) - 1;
            model_queries[query++ % MODEL_QUERIES](m, model_draw_flags(m));
        }
    }
    model_close(m);
}

static void every_key_type_and_dtype(void **state) {
    for (hk_key_type key = HK_KEY_INT64; key <= HK_KEY_PAIR; key++)
        for (hk_dtype dtype = HK_UINT8; dtype <= HK_BYTES; dtype++) {
            size_t dim = dtype == HK_BYTES ? 0 : (key + dtype) % 4;
            if (test_is_light() && (key + dtype) % 3) continue;
            play((model_config){key, dtype, dim, .universe = 3000, .longest = 200, .summable = key != dtype % 4}, 24);
        }
}

static void wide_rows(void **state) {
    play((model_config){HK_KEY_INT64, HK_FLOAT32, 64, .universe = 1500, .summable = true}, 24);
    play((model_config){HK_KEY_PAIR, HK_BFLOAT16, 1023, .universe = 100}, 12);
    play((model_config){HK_KEY_FLOAT64, HK_UINT8, 33, .universe = 2000}, 24);
    play((model_config){HK_KEY_UINT64, HK_INT64, 9, .universe = 2000, .summable = true}, 24);
    play((model_config){HK_KEY_PAIR, HK_BYTES, .universe = 300, .longest = scaled(20000, 2000)}, 12);
}

static void long_histories(void **state) {
    play((model_config){HK_KEY_INT64, HK_INT64, .universe = scaled(60000, 10000), .summable = true}, 120);
    play((model_config){HK_KEY_PAIR, HK_FLOAT64, .universe = scaled(30000, 5000)}, 120);
    play((model_config){HK_KEY_FLOAT64, HK_FLOAT16, 3, .universe = 7}, 120);
    play((model_config){HK_KEY_PAIR, HK_UINT64, .universe = 200}, 120);
}

static void every_way_to_give_arrays(void **state) {
    static const model_config configs[] = {
        {HK_KEY_INT64, HK_FLOAT32, 2, .universe = 300, .summable = true},
        {HK_KEY_PAIR, HK_INT32, 5, .universe = 300},
        {HK_KEY_FLOAT64, HK_BYTES, .universe = 300, .longest = 100},
    };
    for (size_t c = 0; c < HK_COUNT(configs); c++) {
        model *m = open_ordered(configs[c]);
        model_draw(m, 200, 0, configs[c].universe);
        model_put(m, 0);
        m->span = 9;
        for (unsigned flags = 0; flags <= ALL_FLAGS; flags += scaled(3, 37))
            for (size_t i = 0; i < MODEL_QUERIES; i++) {
                model_draw(m, flags % 11 ? 70 : 0, 0, configs[c].universe);
                model_queries[i](m, flags);
            }
        model_close(m);
    }
}

/* Enough queries for several tiles of a regrouped lookup, spread out, repeated, crowded together and sorted. */
static void regrouping_changes_no_result(void **state) {
    static model_call *const lookups[] = {model_get, model_floor, model_ceil, model_rank, model_count, model_range};
    static const model_config configs[] = {{HK_KEY_INT64, .dtype = HK_INT64}, {HK_KEY_PAIR, HK_FLOAT32, .dim = 3}};
    size_t universe = scaled(200000, 20000), n = scaled(70001, 9001);
    for (size_t c = 0; c < HK_COUNT(configs); c++) {
        model_config config = configs[c];
        config.universe = universe;
        model *m = open_ordered(config);
        model_draw(m, universe, 0, universe);
        model_put(m, ALL_DEVICE);
        m->span = 3;
        for (size_t shape = 0; shape < 4; shape++)
            for (size_t i = 0; i < HK_COUNT(lookups); i++) {
                assert_ok(hk_table_set_regrouping(m->table, (shape + i + c) % 4 ? HK_REGROUP_ON : HK_REGROUP_OFF));
                model_draw(m, n, shape ? universe / 2 : 0, shape ? 1 + (shape - 1) * 500 : universe);
                if (shape == 3) model_run(m, n, universe - n);
                lookups[i](m, (i + shape) % 3 ? ALL_DEVICE | WITH_FILL : MISALIGNED);
            }
        model_close(m);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_type_and_dtype),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(long_histories),
        cmocka_unit_test(every_way_to_give_arrays),
        cmocka_unit_test(regrouping_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

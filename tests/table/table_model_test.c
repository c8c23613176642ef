/* Random calls on every kind of table, with arrays given in every way, agree with the reference. */
#include "model.h"

static void play(model_config config, size_t steps) {
    static model_call *const calls[] = {model_put,    model_put, model_put, model_add,      model_add,  model_delete,
                                        model_delete, model_get, model_get, model_contains, model_items};
    model *m = model_open(config);
    for (size_t step = 0; step < scaled(steps, 4); step++) {
        size_t n = model_draw_size(m, config.universe),
               range = step % 3 ? config.universe : model_draw_size(m, config.universe);
        model_draw(m, n, 0, range);
        calls[step ? test_random(&m->random) % HK_COUNT(calls) : 0](m, model_draw_flags(m));
        model_get(m, model_draw_flags(m) & ~(NO_ROWS | NO_MASK));
    }
    model_close(m);
}

static void every_key_type_and_dtype(void **state) {
    for (hk_key_type key = HK_KEY_INT64; key <= HK_KEY_BYTES; key++)
        for (hk_dtype dtype = HK_UINT8; dtype <= HK_BYTES; dtype++) {
            size_t dim = dtype == HK_BYTES ? 0 : (key + dtype) % 4;
            if (test_is_light() && (key + dtype) % 3) continue;
            play((model_config){key, dtype, dim, (key + dtype) % 3 == 0, .universe = 3000, .longest = 200}, 20);
        }
}

static void every_row_width(void **state) {
    static const size_t widths[] = {1,  2,  3,  4,  5,  7,  8,  9,   12,  15,  16,
                                    17, 24, 32, 33, 48, 63, 64, 100, 256, 257, 1000};
    for (size_t i = 0; i < HK_COUNT(widths); i += scaled(1, 3))
        play((model_config){i % 3 ? HK_KEY_INT64 : i % 5, HK_UINT8, widths[i], i % 2,
                            .universe = widths[i] > 99 ? 1200 : 2500, .longest = 50},
             16);
}

static void wide_rows(void **state) {
    play((model_config){HK_KEY_INT64, HK_FLOAT32, 64, .universe = 2500}, 24);
    play((model_config){HK_KEY_PAIR, HK_BFLOAT16, 1023, .universe = 100}, 16);
    play((model_config){HK_KEY_BYTES, HK_FLOAT64, 512, .universe = 200, .longest = 50}, 16);
    play((model_config){HK_KEY_UINT64, HK_UINT8, 40001, .universe = scaled(30, 6)}, 16);
    play((model_config){HK_KEY_INT64, HK_INT64, 9000, .universe = scaled(40, 6)}, 16);
}

static void long_strings(void **state) {
    play((model_config){HK_KEY_BYTES, HK_BYTES, .universe = 300, .longest = scaled(100000, 5000)}, 30);
    play((model_config){HK_KEY_INT64, HK_BYTES, .universe = 40, .longest = scaled(3000000, 70000)}, 20);
    play((model_config){HK_KEY_BYTES, HK_INT32, 2, .universe = 100, .longest = scaled(300000, 5000)}, 20);
}

static void long_histories(void **state) {
    play((model_config){HK_KEY_INT64, HK_INT64, .universe = 20000}, 200);
    play((model_config){HK_KEY_INT64, HK_FLOAT32, 8, true, .universe = 5000}, 120);
    play((model_config){HK_KEY_BYTES, HK_BYTES, .universe = 5000, .longest = 300}, 120);
    play((model_config){HK_KEY_FLOAT64, HK_FLOAT16, 3, .universe = 7}, 120);
}

static void every_way_to_give_arrays(void **state) {
    static const model_config configs[] = {
        {HK_KEY_INT64, HK_FLOAT32, 2, .universe = 300},
        {HK_KEY_PAIR, HK_FLOAT32, 8, .universe = 300},
        {HK_KEY_BYTES, HK_BYTES, .universe = 300, .longest = 100},
    };
    static model_call *const calls[] = {model_put, model_get, model_delete, model_contains, model_add, model_items};
    for (size_t c = 0; c < HK_COUNT(configs); c++) {
        model *m = model_open(configs[c]);
        for (unsigned flags = 0; flags <= ALL_FLAGS; flags += scaled(3, 37))
            for (size_t i = 0; i < HK_COUNT(calls); i++) {
                model_draw(m, flags % 11 ? 70 : 0, 0, configs[c].universe);
                calls[i](m, flags);
            }
        model_close(m);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_key_type_and_dtype),
        cmocka_unit_test(every_row_width),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(long_strings),
        cmocka_unit_test(long_histories),
        cmocka_unit_test(every_way_to_give_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Batches on each side of every size at which a call changes its path: packets, tiles, launches, pipelined chunks. */
#include "model.h"

static const model_config kinds[] = {
    {HK_KEY_INT64, .dtype = HK_INT64},
    {HK_KEY_PAIR, HK_FLOAT32, .dim = 5},
    {HK_KEY_BYTES, HK_BYTES, .longest = 60},
};

static model *open_kind(size_t kind, size_t universe) {
    model_config config = kinds[kind];
    config.universe = universe;
    return model_open(config);
}

static void call_each(model *m, size_t n, unsigned flags) {
    static model_call *const writes[] = {model_put, model_delete, model_add};
    for (size_t i = 0; i < HK_COUNT(writes); i++) {
        model_draw(m, n, 0, m->config.universe);
        writes[i](m, flags);
        if (writes[i] == model_delete) model_draw(m, n, 0, m->config.universe);
        model_get(m, flags | (i % 2 ? WITH_FILL : 0));
    }
}

static void every_small_size(void **state) {
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model *m = open_kind(kind, 600);
        for (size_t n = 0; n <= (kind ? 70 : 260); n += scaled(1, 31)) call_each(m, n, 0);
        model_close(m);
    }
}

static void around_powers_of_two(void **state) {
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model *m = open_kind(kind, scaled(30000, 3000));
        for (size_t power = scaled(32, 1024); power <= scaled(kind ? 4096 : 32768, 1024); power *= 2)
            for (size_t n = power - 1; n <= power + 1; n++) {
                call_each(m, n, 0);
                call_each(m, n, ALL_DEVICE);
            }
        model_close(m);
    }
}

static void reads_of_any_size(void **state) {
    model *m = open_kind(0, 4000);
    model_draw(m, 4000, 0, 4000);
    model_put(m, 0);
    for (size_t n = 200; n < 9000; n += scaled(29, 1999)) {
        model_draw(m, n, 0, 4000);
        (n % 4 ? model_get : model_contains)(m, 0);
    }
    model_close(m);
}

static void large_host_batches(void **state) {
    static const size_t sizes[] = {(1 << 20) + 77, 300001, 150001};
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        size_t n = scaled(sizes[kind], 10001);
        model *m = open_kind(kind, n / 4);
        call_each(m, n, kind == 1 ? MISALIGNED : 0);
        model_get(m, DEVICE_ROWS | DEVICE_MASK);
        model_get(m, DEVICE_KEYS | NO_MASK);
        model_close(m);
    }
}

static void large_batches_of_wide_rows(void **state) {
    model *m = model_open((model_config){HK_KEY_INT64, HK_INT64, 1001, .universe = scaled(1500, 40)});
    call_each(m, m->config.universe + 1, 0);
    model_close(m);
}

/* Deletes and exact adds go in slices of 2^22 keys; a key's duplicates lie in several. */
static void duplicates_across_slices(void **state) {
    model *m = open_kind(0, 300000);
    model_draw(m, scaled((4 << 20) + 100077, 5000), 0, m->config.universe);
    model_add(m, ALL_DEVICE);
    model_compare(m, 0);
    model_draw(m, scaled((4 << 20) + 100077, 5000), 1000, m->config.universe - 1000);
    model_delete(m, ALL_DEVICE);
    model_close(m);
}

/* Bit i of `pinned` pins the keys, the rows or the mask. */
static void call_with_pinned_arrays(hk_table *table, size_t n, unsigned pinned) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    int64_t *arrays[3], fill = -1;
    for (unsigned i = 0; i < 3; i++)
        assert_ok(pinned >> i & 1 ? runtime->alloc_mapped(n * 8, &arrays[i]) : hk_malloc(n, 8, &arrays[i]));
    int64_t *keys = arrays[0], *rows = arrays[1];
    uint8_t *mask = (uint8_t *)arrays[2];
    for (size_t i = 0; i < n; i++) rows[i] = (keys[i] = (int64_t)i) + pinned;
    assert_ok(hk_table_put(table, keys, n, rows, HK_HOST));
    assert_ok(hk_table_delete(table, keys, n / 2, mask, HK_HOST));
    for (size_t i = 0; i < n / 2; i++) assert_int_equal(mask[i], 1);
    memset(rows, POISON, n * 8);
    assert_ok(hk_table_get(table, keys, n, rows, mask, &fill, HK_HOST));
    for (size_t i = 0; i < n; i++)
        if (mask[i] != (i >= n / 2) || rows[i] != (mask[i] ? keys[i] + pinned : fill))
            fail_msg("key %zu of %zu, with pinned arrays %u", i, n, pinned);
    for (unsigned i = 0; i < 3; i++) pinned >> i & 1 ? runtime->free_mapped(arrays[i], n * 8) : free(arrays[i]);
}

static void pinned_arrays_in_any_mix(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    for (unsigned pinned = 0; pinned < 8; pinned++) {
        call_with_pinned_arrays(table, 6001, pinned);
        call_with_pinned_arrays(table, scaled(600001, 20001), pinned);
    }
    hk_table_close(table);
}

static void growth_from_nothing(void **state) {
    for (size_t kind = 0; kind < HK_COUNT(kinds); kind++) {
        model *m = open_kind(kind, scaled(100000, 5000));
        for (size_t stored = 0, n = 1; stored + n <= m->config.universe; stored += n, n += 1 + n / 4) {
            model_run(m, n, stored);
            (n % 3 ? model_put : model_add)(m, n % 2 ? ALL_DEVICE : 0);
        }
        assert_true(table_stats(m->table).rebuilds < 40);
        model_close(m);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_small_size),           cmocka_unit_test(around_powers_of_two),
        cmocka_unit_test(reads_of_any_size),          cmocka_unit_test(large_host_batches),
        cmocka_unit_test(large_batches_of_wide_rows), cmocka_unit_test(growth_from_nothing),
        cmocka_unit_test(duplicates_across_slices),   cmocka_unit_test(pinned_arrays_in_any_mix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The largest rows, memory that really runs out, and with TEST_HUGE more than 2^32 keys in a call. */
#include "arrays.h"

enum { PERIOD = 1 << 20, TAIL = 5000, MAX_HOARDS = 256 };
static const size_t HUGE_N = ((size_t)1 << 32) + TAIL;

static void the_largest_row_fits(void **state) {
    size_t dim = scaled(HK_MAX_ROW_BYTES, 1 << 17) / sizeof(int64_t);
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, dim);
    int64_t keys[] = {5, 6}, *rows = count_from(0, 2 * dim);
    assert_ok(hk_table_put(table, keys, 1, rows, HK_HOST));
    assert_ok(hk_table_add(table, keys + 1, 1, rows + dim, HK_HOST));
    assert_in_range(table_stats(table).memory_bytes, 2 * dim * 8, 32 * HK_MAX_ROW_BYTES);
    for (place where = ON_HOST; where <= ON_DEVICE; where++) {
        array got = array_make(where, NULL, 2 * dim * 8, 0, test_queue.stream);
        assert_ok(hk_table_get(table, keys, 2, got.data, NULL, NULL, test_queue.stream));
        expect_array_counts_from(&got, 0);
    }
    assert_status(hk_table_reserve(table, HK_MAX_KEYS), HK_ENOMEM);
    assert_ok(hk_table_delete(table, keys, 1, NULL, HK_HOST));
    assert_int_equal(table_stats(table).keys, 1);
    hk_table_close(table);
    free(rows);
}

/* Far longer than a get expects a string to be, into a buffer that is larger still. */
static void a_very_long_bytes_row_fits(void **state) {
    size_t n = scaled(3 * PERIOD, TAIL), bytes = n * sizeof(int64_t);
    hk_table *table = table_open(HK_KEY_INT64, HK_BYTES, 0);
    int64_t key = 5, *text = count_from(0, n);
    assert_ok(hk_table_put(table, &key, 1, &(hk_bytes){text, (int64_t[]){0, (int64_t)bytes}, bytes}, HK_HOST));
    for (place where = ON_HOST; where <= ON_DEVICE; where++) {
        array data = array_make(where, NULL, 2 * bytes, 0, test_queue.stream);
        array offsets = array_make(where, NULL, 2 * sizeof key, 0, test_queue.stream);
        hk_bytes rows = {data.data, offsets.data, data.bytes};
        assert_ok(hk_table_get(table, &key, 1, &rows, NULL, NULL, test_queue.stream));
        void *got = array_take(&data);
        assert_true(rows.size == bytes && memcmp(got, text, bytes) == 0);
        array_free(&offsets);
        free(got);
    }
    hk_table_close(table);
    free(text);
}

static void a_full_gpu_is_an_error(void **state) {
    if (!on_gpu() || !test_is_huge()) skip();
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    size_t n = (size_t)8 * PERIOD, hoards = 0;
    int64_t *keys = count_from(0, n);
    void *hoard[MAX_HOARDS];
    put_counted(table, 0, TAIL, 1);
    expect_counted(table, 0, 1, 1);
    expect_counted(table, 0, TAIL, 1);
    for (size_t bytes = test_gpu.free_bytes() / 4; bytes >= (size_t)32 * PERIOD && hoards < MAX_HOARDS;)
        if (runtime->alloc(bytes, &hoard[hoards]) == HK_OK)
            hoards++;
        else
            bytes /= 2;
    assert_status(hk_table_put(table, keys, n, keys, HK_HOST), HK_ENOMEM);
    assert_status(hk_table_reserve(table, n), HK_ENOMEM);
    expect_counted(table, 0, 1, 1);
    while (hoards) runtime->free(hoard[--hoards], 0);
    assert_int_equal(table_stats(table).keys, TAIL);
    expect_counted(table, 0, TAIL, 1);
    put_counted(table, 0, n, 2);
    expect_counted(table, 0, n, 2);
    hk_table_close(table);
    free(keys);
}

/* The keys 0 to PERIOD - 1 over and over, and then, past 2^32, TAIL others. */
static int64_t *huge_keys(void) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    int64_t *keys = test_upload(NULL, HUGE_N * 8), *seed = count_from(0, PERIOD + TAIL);
    assert_ok(runtime->copy(test_queue, keys, seed, PERIOD * sizeof *seed));
    assert_ok(runtime->copy(test_queue, keys + HUGE_N - TAIL, seed + PERIOD, TAIL * sizeof *seed));
    for (size_t n = PERIOD; n < HUGE_N - TAIL; n *= 2) assert_ok(runtime->copy(test_queue, keys + n, keys, n * 8));
    stream_finish(test_queue.stream);
    free(seed);
    return keys;
}

static void expect_bytes(const uint8_t *bytes, size_t first, uint8_t expected) {
    uint8_t got[TAIL];
    test_download(got, bytes + first, TAIL);
    for (size_t i = 0; i < TAIL; i++)
        if (got[i] != expected) fail_msg("byte %zu is %d, not %d", first + i, got[i], expected);
}

/* Checks an output at the first mention of some repeated keys, at the last, and in the tail. */
static void expect_output(const uint8_t *bytes, uint8_t first, uint8_t last, uint8_t tail) {
    expect_bytes(bytes, 0, first);
    expect_bytes(bytes, HUGE_N - TAIL - PERIOD, last);
    expect_bytes(bytes, HUGE_N - TAIL, tail);
}

static void more_than_2_to_the_32_keys_in_a_call(void **state) {
    if (!test_is_huge()) skip();
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    hk_stream stream = test_queue.stream;
    hk_table *table = table_open(HK_KEY_INT64, HK_UINT8, 0);
    int64_t *keys = huge_keys();
    uint8_t *rows = test_upload(NULL, HUGE_N), *mask = test_upload(NULL, HUGE_N);
    assert_ok(hk_table_put(table, keys, PERIOD, rows, stream));
    assert_ok(hk_table_get(table, keys, HUGE_N, rows, mask, &(uint8_t){9}, stream));
    expect_output(rows, POISON, POISON, 9);
    expect_output(mask, 1, 1, 0);

    assert_ok(runtime->fill(test_queue, rows + HUGE_N - TAIL - PERIOD, 3, PERIOD));
    assert_ok(hk_table_put(table, keys, HUGE_N, rows, stream));
    assert_int_equal(table_stats(table).keys, PERIOD + TAIL);
    assert_ok(hk_table_get(table, keys, HUGE_N, mask, NULL, NULL, stream));
    expect_output(mask, 3, 3, 9);

    assert_ok(hk_table_delete(table, keys, HUGE_N, mask, stream));
    expect_output(mask, 1, 0, 1);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
    test_release(keys);
    test_release(rows);
    test_release(mask);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_row_fits),
        cmocka_unit_test(a_very_long_bytes_row_fits),
        cmocka_unit_test(a_full_gpu_is_an_error),
        cmocka_unit_test(more_than_2_to_the_32_keys_in_a_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

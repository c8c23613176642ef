/* Top-k's rules on worked examples, its errors, and inputs of more than 2^32 elements. */
#include "reference.h"

#define OPTIONS(...) (&(hk_topk_options){.size = sizeof(hk_topk_options), __VA_ARGS__})

static void expect_indices(const float *row, size_t length, size_t k, bool smallest, const int64_t *expected) {
    void *in = test_upload(row, length * sizeof *row), *values = test_upload(NULL, k * sizeof *row);
    int64_t *indices = test_upload(NULL, k * sizeof *indices), got[8];
    float got_values[8];
    assert_ok(hk_topk(in, HK_FLOAT32, 1, length, k, values, indices, OPTIONS(.smallest = smallest), test_queue.stream));
    test_download(got, indices, k * sizeof *got);
    test_download(got_values, values, k * sizeof *got_values);
    assert_memory_equal(got, expected, k * sizeof *got);
    for (size_t i = 0; i < k; i++) assert_int_equal(hk_float_bits(got_values[i]), hk_float_bits(row[expected[i]]));
    test_release(in);
    test_release(values);
    test_release(indices);
}

static void ties_go_to_the_lower_index(void **unused) {
    for (size_t k = 0; k <= 6; k++) {
        expect_indices((float[]){3, 2, 3, 2, 1, 1}, 6, k, false, (int64_t[]){0, 2, 1, 3, 4, 5});
        expect_indices((float[]){3, 2, 3, 2, 1, 1}, 6, k, true, (int64_t[]){4, 5, 1, 3, 0, 2});
    }
    expect_indices((float[]){0.5f, -INFINITY, -INFINITY, -INFINITY, -INFINITY}, 5, 3, false, (int64_t[]){0, 1, 2});
}

static void nan_is_largest_and_zeros_are_equal(void **unused) {
    expect_indices((float[]){0.5f, NAN, NAN, NAN, NAN}, 5, 3, false, (int64_t[]){1, 2, 3});
    const float row[] = {-0.0f, INFINITY, -NAN, 0.0f, hk_bits_float(0x7f800001), -0.0f, -0x1p-149f};
    expect_indices(row, 7, 7, false, (int64_t[]){2, 4, 1, 0, 3, 5, 6});
    expect_indices(row, 7, 7, true, (int64_t[]){6, 0, 3, 5, 1, 2, 4});
}

static void lengths_are_clamped_and_short_rows_padded(void **unused) {
    const int64_t lengths[] = {0, -1, INT64_MIN, 2, 5, 6, INT64_MAX};
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype++)
        for (int smallest = 0; smallest < 2; smallest++)
            trial_run(&(trial){dtype, HK_COUNT(lengths), 5, 4 + 3 * smallest, .pattern = SPECIALS,
                               .options = {.smallest = smallest, .lengths = lengths}});
    trial_run(&(trial){HK_FLOAT32, 3, 0, 2, .options.offsets = (int64_t[]){0, 0, 0, 0}});
}

static void empty_calls_do_nothing(void **unused) {
    assert_ok(hk_topk(NULL, HK_FLOAT32, 0, 5, 2, NULL, NULL, NULL, test_queue.stream));
    assert_ok(hk_topk(NULL, HK_FLOAT32, 3, 0, 0, NULL, NULL, NULL, test_queue.stream));
    assert_ok(hk_topk(NULL, HK_FLOAT32, 0, 0, 2, NULL, NULL, OPTIONS(.offsets = (int64_t[]){0}), test_queue.stream));
}

static void expect_refusal(hk_status status, hk_status expected, const char *cause) {
    assert_int_equal(status, expected);
    if (!strstr(hk_last_error(), cause)) fail_msg("\"%s\" does not say \"%s\"", hk_last_error(), cause);
}

static void wrong_arguments_name_their_cause(void **unused) {
    float x[8] = {0}, out[4];
    int64_t bounds[] = {0, 4};
    size_t bytes;
    expect_refusal(hk_topk(x, HK_FLOAT32, 1, 3, 4, out, NULL, NULL, HK_HOST), HK_EINVAL, "only 3 elements");
    expect_refusal(hk_topk(x, HK_BYTES, 1, 4, 1, out, NULL, NULL, HK_HOST), HK_EINVAL, "not bytes");
    expect_refusal(hk_topk(x, 99, 1, 4, 1, out, NULL, NULL, HK_HOST), HK_EINVAL, "unknown dtype");
    expect_refusal(hk_topk(NULL, HK_FLOAT32, 1, 4, 1, out, NULL, NULL, HK_HOST), HK_EINVAL, "NULL");
    expect_refusal(hk_topk(x, HK_FLOAT32, 1, 4, 1, x + 3, NULL, NULL, HK_HOST), HK_EINVAL, "overlap");
    expect_refusal(hk_topk((char *)x + 1, HK_FLOAT32, 1, 4, 1, out, NULL, NULL, HK_HOST), HK_EINVAL, "aligned");
    expect_refusal(hk_topk(x, HK_FLOAT32, 2, 4, 1, out, NULL, OPTIONS(.stride = 3), HK_HOST), HK_EINVAL, "stride");
    expect_refusal(hk_topk(x, HK_FLOAT32, 1, 4, 1, out, NULL, OPTIONS(.lengths = bounds, .offsets = bounds), HK_HOST),
                   HK_EINVAL, "not both");
    expect_refusal(hk_topk(x, HK_FLOAT32, 1, 4, 1, out, NULL, OPTIONS(.offsets = bounds, .stride = 4), HK_HOST),
                   HK_EINVAL, "no stride");
    expect_refusal(hk_topk(x, HK_FLOAT32, SIZE_MAX / 2, 4, 1, out, NULL, NULL, HK_HOST), HK_ELIMIT, "2^40");
    expect_refusal(hk_topk(x, HK_FLOAT32, 1, 4, SIZE_MAX, out, NULL, OPTIONS(.lengths = bounds), HK_HOST), HK_ELIMIT,
                   "2^40");
    expect_refusal(hk_topk_scratch_bytes(HK_CPU, HK_FLOAT32, 1, 3, 4, NULL, &bytes), HK_EINVAL, "only 3 elements");
}

static void wrong_offsets_are_an_error(void **unused) {
    enum { N = 700000, K = 200 };
    const int64_t cases[][4] = {{1, 2, 3, N},  {0, 2, 3, N - 1}, {0, 2, 3, N + 1},    {0, N, 3, N},
                                {0, -5, 3, N}, {0, 2 * N, 3, N}, {0, 5, INT64_MAX, N}};
    void *in = test_upload(NULL, N * sizeof(float));
    int64_t *indices = test_upload(NULL, sizeof *indices * 3 * K);
    for (size_t i = 0; i < HK_COUNT(cases); i++) {
        void *offsets = test_upload(cases[i], sizeof cases[i]);
        hk_stream stream = test_queue.stream;
        expect_refusal(hk_topk(in, HK_FLOAT32, 3, N, K, NULL, indices, OPTIONS(.offsets = cases[i]), stream), HK_EINVAL,
                       "offsets");
        hk_status status = hk_topk(in, HK_FLOAT32, 3, N, K, NULL, indices, OPTIONS(.offsets = offsets), stream);
        expect_refusal(test_queue.device == HK_CPU ? status : hk_sync(test_queue.device, stream), HK_EINVAL, "offsets");
        assert_ok(hk_sync(test_queue.device, stream));
        test_release(offsets);
    }
    test_release(in);
    test_release(indices);
}

/* Zeros, with 1, 2 and 3 as bits on both sides of index 2^32. */
static void expect_huge(hk_dtype dtype) {
    enum { K = 200, ROW = 4096 };
    const size_t edge = (size_t)1 << 32, n = edge + ROW, width = hk_dtype_bytes(dtype),
                 places[] = {n - 1, edge, edge - 1};
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    char *in;
    assert_ok(runtime->alloc(n * width, &in));
    for (size_t i = 0; i < 3; i++)
        assert_ok(runtime->copy(test_queue, in + places[i] * width, &(uint64_t){3 - i}, width));
    int64_t *indices = test_upload(NULL, n / ROW * sizeof *indices), got[K];

    for (hk_topk_guess guess = HK_GUESS_FAIRLY; guess <= HK_GUESS_NEVER; guess++) {
        assert_ok(
            hk_topk_by((hk_topk_method){.guess = guess}, in, dtype, 1, n, K, NULL, indices, NULL, test_queue.stream));
        test_download(got, indices, sizeof got);
        for (size_t i = 0; i < K; i++) assert_int_equal(got[i], i < 3 ? places[i] : i - 3);
    }
    assert_ok(hk_topk(in, dtype, n / ROW, ROW, 1, NULL, indices, NULL, test_queue.stream));
    test_download(got, indices + n / ROW - 3, 3 * sizeof *got);
    assert_memory_equal(got, ((int64_t[]){0, ROW - 1, ROW - 1}), 3 * sizeof *got);

    const int64_t offsets[] = {0, (int64_t)edge + 1, (int64_t)n};
    assert_ok(hk_topk(in, dtype, 2, n, 2, NULL, indices, OPTIONS(.offsets = offsets), test_queue.stream));
    test_download(got, indices, 4 * sizeof *got);
    assert_memory_equal(got, ((int64_t[]){edge, edge - 1, ROW - 2, 0}), 4 * sizeof *got);
    test_release(indices);
    runtime->free(in, n * width);
}

static void more_than_2_to_the_32_elements(void **unused) {
    if (!test_is_huge()) skip();
    expect_huge(HK_UINT8);
    expect_huge(HK_BFLOAT16);
    expect_huge(HK_FLOAT32);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ties_go_to_the_lower_index),
        cmocka_unit_test(nan_is_largest_and_zeros_are_equal),
        cmocka_unit_test(lengths_are_clamped_and_short_rows_padded),
        cmocka_unit_test(empty_calls_do_nothing),
        cmocka_unit_test(wrong_arguments_name_their_cause),
        cmocka_unit_test(wrong_offsets_are_an_error),
        cmocka_unit_test(more_than_2_to_the_32_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

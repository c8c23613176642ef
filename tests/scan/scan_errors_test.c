/* Wrong arguments and wrong offsets are errors that name their cause, and touch nothing outside `out`. */
#include "reference.h"

#include <pthread.h>

#define OPTIONS(...) (&(hk_scan_options){.size = sizeof(hk_scan_options), __VA_ARGS__})

static void expect_refusal(hk_status status, const char *cause) {
    assert_int_equal(status, HK_EINVAL);
    if (!strstr(hk_last_error(), cause)) fail_msg("\"%s\" does not say \"%s\"", hk_last_error(), cause);
}

static void wrong_arguments(void **unused) {
    hk_stream stream = test_queue.stream;
    char *in = test_upload(NULL, 256), *out = test_upload(NULL, 256);
    expect_refusal(hk_scan(NULL, HK_INT32, 8, out, NULL, stream), "in is NULL");
    expect_refusal(hk_scan(in, HK_INT32, 8, NULL, NULL, stream), "out is NULL");
    expect_refusal(hk_scan(in + 1, HK_INT32, 8, out, NULL, stream), "aligned");
    expect_refusal(hk_scan(in, HK_INT32, 8, in + 4, NULL, stream), "overlaps");
    expect_refusal(hk_scan(in, HK_BOOL, 8, in, NULL, stream), "overlaps");
    expect_refusal(hk_reduce(in, HK_INT32, 8, in, NULL, stream), "overlaps");
    expect_refusal(hk_scan(in, HK_INT64, 8, out, OPTIONS(.offsets = out, .segments = 1), stream), "overlaps");
    expect_refusal(hk_scan(in, HK_BYTES, 8, out, NULL, stream), "numbers");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.op = (hk_op)99), stream), "operator");
    expect_refusal(hk_scan(in, HK_FLOAT32, 8, out, OPTIONS(.op = HK_OP_XOR), stream), "xor");
    expect_refusal(hk_scan(in, HK_FLOAT32, 8, out, OPTIONS(.op = HK_OP_MEAN), stream), "mean");
    expect_refusal(hk_reduce(in, HK_INT32, 8, out, OPTIONS(.op = HK_OP_MEAN, .out_dtype = HK_INT64), stream), "mean");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.out_dtype = HK_FLOAT32), stream), "wider");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.out_dtype = HK_UINT64), stream), "wider");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.length = 3), stream), "divide");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.length = 4, .offsets = in), stream), "only one");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, OPTIONS(.segments = 2), stream), "no offsets");
    expect_refusal(hk_reduce(in, HK_INT32, 8, out, OPTIONS(.reverse = true), stream), "reverse");
    expect_refusal(hk_reduce(in, HK_INT32, 8, out, OPTIONS(.heads = (uint8_t *)in), stream), "heads");
    expect_refusal(hk_scan(in, HK_INT32, 8, out, &(hk_scan_options){0}, stream), "size");
    assert_status(hk_scan(in, HK_INT32, 8, out, OPTIONS(.dim = SIZE_MAX / 4), stream), HK_ELIMIT);
    assert_status(hk_scan(in, HK_INT32, 8, out, OPTIONS(.offsets = in, .segments = SIZE_MAX), stream), HK_ELIMIT);
    assert_ok(hk_scan(NULL, HK_INT32, 0, NULL, NULL, stream));
    test_release(in);
    test_release(out);
}

static void default_dtypes(void **unused) {
    static const struct {
        hk_dtype in;
        hk_op op;
        hk_dtype out;
    } rows[] = {{HK_UINT8, HK_OP_SUM, HK_UINT8},
                {HK_BOOL, HK_OP_MAX, HK_INT64},
                {HK_INT32, HK_OP_MEAN, HK_FLOAT64},
                {HK_BOOL, HK_OP_MEAN, HK_FLOAT64},
                {HK_FLOAT16, HK_OP_MEAN, HK_FLOAT16}};
    for (size_t i = 0; i < HK_COUNT(rows); i++) {
        hk_dtype out;
        assert_ok(hk_scan_out_dtype(rows[i].in, OPTIONS(.op = rows[i].op), &out));
        assert_int_equal(out, rows[i].out);
    }
}

/* The error comes at once on the CPU, and from hk_sync on a GPU; either way only once. */
static void expect_fault(hk_status status, const char *cause) {
    if (test_queue.device != HK_CPU) {
        assert_ok(status);
        status = hk_sync(test_queue.device, test_queue.stream);
    }
    expect_refusal(status, cause);
    assert_ok(hk_sync(test_queue.device, test_queue.stream));
}

static void wrong_offsets(void **unused) {
    enum { N = 50000, SEGMENTS = 5000, GUARD = 4096 };
    static int64_t offsets[SEGMENTS + 1];
    static int32_t narrow[SEGMENTS + 1], results[N * 2 + 2 * GUARD];
    int32_t *in = test_upload(NULL, N * 2 * sizeof *in);
    uint64_t state = 1;
    for (unsigned round = 0; round < scaled(192, 48); round++) {
        uint64_t r = test_random(&state);
        size_t at = round % 8 == 0 ? 0 : round % 8 == 1 ? SEGMENTS : test_random(&state) % SEGMENTS;
        for (size_t i = 0; i <= SEGMENTS; i++)
            offsets[i] = round % 8 == 2 ? (int64_t)(test_random(&state) % N) : (int64_t)i * (N / SEGMENTS);
        const int64_t wrong[] = {offsets[at] - 11, offsets[at] + 11, -1, N + 1, INT64_MIN + 12345678, INT64_MAX};
        offsets[at] = wrong[round / 8 % HK_COUNT(wrong)];
        for (size_t i = 0; i <= SEGMENTS; i++) narrow[i] = (int32_t)offsets[i];
        bool reduce = r & 1, int32_offsets = r >> 1 & 1;
        size_t dim = 1 + (r >> 2 & 1), written = (reduce ? SEGMENTS : N) * dim;
        void *marks = int32_offsets ? test_upload(narrow, sizeof narrow) : test_upload(offsets, sizeof offsets);
        int32_t *out = test_upload(NULL, sizeof results);
        const hk_scan_options *options = OPTIONS(.dim = dim, .offsets = marks, .segments = SEGMENTS,
                                                 .int32_offsets = int32_offsets, .reverse = !reduce && r >> 3 & 1);
        expect_fault((reduce ? hk_reduce : hk_scan)(in, HK_INT32, N, out + GUARD, options, test_queue.stream),
                     "offsets");
        test_download(results, out, sizeof results);
        for (size_t i = 0; i < HK_COUNT(results); i++)
            if (results[i] != (int32_t)0xa5a5a5a5) assert_true(test_queue.device != HK_CPU && i - GUARD < written);
        test_release(out);
        test_release(marks);
    }
    test_release(in);
}

static void other_calls_that_wait_leave_the_error(void **unused) {
    if (test_queue.device == HK_CPU) skip();
    int64_t *offsets = test_upload((int64_t[]){0, 4}, 16), *in = test_upload(NULL, 64), *out = test_upload(NULL, 64);
    hk_table *table;
    assert_ok(hk_table_create(NULL, &table));
    hk_status status = hk_scan(in, HK_INT64, 8, out, OPTIONS(.offsets = offsets, .segments = 1), test_queue.stream);
    assert_ok(hk_scan(in, HK_INT64, 8, out, OPTIONS(.offsets = (int64_t[]){0, 8}, .segments = 1), test_queue.stream));
    assert_ok(hk_table_sync(table));
    expect_fault(status, "offsets");
    hk_table_close(table);
    test_release(offsets);
    test_release(in);
    test_release(out);
}

static void *sync_twice(void *statuses) {
    for (int i = 0; i < 2; i++) ((hk_status *)statuses)[i] = hk_sync(test_queue.device, test_queue.stream);
    return NULL;
}

static void the_caller_hears_what_another_thread_has_heard(void **unused) {
    if (test_queue.device == HK_CPU) skip();
    int64_t *offsets = test_upload((int64_t[]){0, 4}, 16), *in = test_upload(NULL, 64);
    hk_status status = hk_scan(in, HK_INT64, 8, in, OPTIONS(.offsets = offsets, .segments = 1), test_queue.stream);
    hk_status heard[2];
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, sync_twice, heard), 0);
    pthread_join(other, NULL);
    assert_true(heard[0] == HK_EINVAL && heard[1] == HK_OK);
    expect_fault(status, "offsets");
    test_release(offsets);
    test_release(in);
}

static void *scan_by_wrong_offsets(void *unused) {
    int64_t *offsets = test_upload((int64_t[]){0, 4}, 16), *in = test_upload(NULL, 64);
    (void)hk_scan(in, HK_INT64, 8, in, OPTIONS(.offsets = offsets, .segments = 1), test_queue.stream);
    test_release(offsets);
    test_release(in);
    return NULL;
}

static void a_reported_fault_ends_with_its_thread(void **unused) {
    enum { MORE_THREADS_THAN_FAULT_WORDS = 1100 };
    if (test_queue.device == HK_CPU) skip();
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, scan_by_wrong_offsets, NULL), 0);
    pthread_join(other, NULL);
    expect_fault(HK_OK, "offsets");
    for (int i = 0; i < MORE_THREADS_THAN_FAULT_WORDS; i++) {
        hk_status heard[2];
        assert_int_equal(pthread_create(&other, NULL, sync_twice, heard), 0);
        pthread_join(other, NULL);
        assert_int_equal(heard[0], HK_OK);
    }
}

/* A GPU's tiles skip long runs of empty segments, but someone must check them. */
static void a_wrong_offset_among_empty_segments(void **unused) {
    enum { SEGMENTS = 100000 };
    static int64_t offsets[SEGMENTS + 1] = {[SEGMENTS / 2] = 3, [SEGMENTS] = 5};
    void *marks = test_upload(offsets, sizeof offsets), *in = test_upload(NULL, 5), *out = test_upload(NULL, SEGMENTS);
    const hk_scan_options *options = OPTIONS(.offsets = marks, .segments = SEGMENTS);
    expect_fault(hk_scan(in, HK_UINT8, 5, out, options, test_queue.stream), "offsets");
    expect_fault(hk_reduce(in, HK_UINT8, 5, out, options, test_queue.stream), "offsets");
    test_release(marks);
    test_release(in);
    test_release(out);
}

static void offsets_that_miss_the_input(void **unused) {
    int64_t *offsets = test_upload((int64_t[]){0, 4}, 16), *in = test_upload(NULL, 64), *out = test_upload(NULL, 64);
    for (size_t dim = 1; dim <= 2; dim++) {
        expect_fault(hk_scan(in, HK_INT64, 4, out, OPTIONS(.dim = dim, .offsets = offsets), test_queue.stream),
                     "offsets");
        expect_fault(
            hk_scan(NULL, HK_INT64, 0, NULL, OPTIONS(.dim = dim, .offsets = offsets, .segments = 1), test_queue.stream),
            "offsets");
    }
    test_release(offsets);
    test_release(in);
    test_release(out);
}

static void host_offsets_name_the_wrong_entry(void **unused) {
    int64_t offsets[] = {0, 3, 2, 4}, *in = test_upload(NULL, 32);
    expect_refusal(hk_scan(in, HK_INT64, 4, in, OPTIONS(.offsets = offsets, .segments = 3), test_queue.stream),
                   "offsets[2] is 2");
    test_release(in);
}

static void heads_that_mark_another_count(void **unused) {
    uint8_t *heads = test_upload((uint8_t[]){0, 1, 0, 1}, 4);
    int64_t *in = test_upload(NULL, 32), *out = test_upload(NULL, 32);
    for (size_t segments = 2; segments <= 4; segments += 2)
        expect_fault(hk_reduce(in, HK_INT64, 4, out, OPTIONS(.heads = heads, .segments = segments), test_queue.stream),
                     test_queue.device == HK_CPU ? "mark 3 segments" : "offsets");
    expect_refusal(
        hk_reduce(in, HK_INT64, 4, out, OPTIONS(.heads = (uint8_t[]){0, 1, 0, 1}, .segments = 2), test_queue.stream),
        "mark 3 segments");
    test_release(heads);
    test_release(in);
    test_release(out);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_arguments),
        cmocka_unit_test(default_dtypes),
        cmocka_unit_test(wrong_offsets),
        cmocka_unit_test(a_wrong_offset_among_empty_segments),
        cmocka_unit_test(other_calls_that_wait_leave_the_error),
        cmocka_unit_test(the_caller_hears_what_another_thread_has_heard),
        cmocka_unit_test(a_reported_fault_ends_with_its_thread),
        cmocka_unit_test(offsets_that_miss_the_input),
        cmocka_unit_test(host_offsets_name_the_wrong_entry),
        cmocka_unit_test(heads_that_mark_another_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

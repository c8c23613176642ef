/* Float sums are reproducible, never step down on input that is not negative, and stay close to the exact sum. */
#include "device/threads.h"
#include "reference.h"

#include <math.h>
#include <stdio.h>

static double uniform(uint64_t *state) { return (double)(test_random(state) >> 11) * 0x1p-53; }

/* Mostly numbers far below the running sum's last place, so that rounding decides every step. */
static double awkward(uint64_t *state) {
    uint64_t kind = test_random(state) % 64;
    return kind < 24 ? 0 : ldexp(uniform(state), kind < 28 ? -4 : -(int)kind);
}

/* Scans a host array on the device, `shift` elements from an aligned address. Free the result. */
static void *scanned(const void *in, hk_dtype dtype, size_t n, size_t shift, const hk_scan_options *options) {
    size_t bytes = n * hk_max(options->dim, 1) * hk_dtype_bytes(dtype), lead = shift * hk_dtype_bytes(dtype);
    char *array = test_upload(NULL, lead + bytes), *out = malloc(bytes);
    assert_ok(hk_runtime_of(test_queue.device)->copy(test_queue, array + lead, in, bytes));
    assert_ok(hk_scan(array + lead, dtype, n, array + lead, options, test_queue.stream));
    test_download(out, array + lead, bytes);
    test_release(array);
    return out;
}

static void same_bits_on_every_run(void **unused) {
    size_t n = scaled(1200000, 300000);
    uint64_t state = 1;
    double *in = malloc(n * sizeof *in);
    for (size_t shape = 0; shape < 4; shape++) {
        hk_dtype dtype = shape % 2 ? HK_FLOAT64 : HK_FLOAT32;
        hk_scan_options options = {.size = sizeof options, .dim = shape < 2 ? 1 : 3};
        for (size_t i = 0; i < n; i++) set_real(dtype, in, i, uniform(&state) - 0.4);
        void *first = scanned(in, dtype, n / options.dim, 0, &options);
        for (size_t run = 1; run < scaled(shape ? 8 : 100, 2); run++) {
            hk_set_thread_count(1 + run % 4);
            void *again = scanned(in, dtype, n / options.dim, run % 3, &options);
            assert_int_equal(memcmp(first, again, n * hk_dtype_bytes(dtype)), 0);
            free(again);
        }
        free(first);
    }
    hk_set_thread_count(0);
    free(in);
}

/* Odd segments hold negative numbers, which must not disturb their neighbours. */
static void check_rising(hk_dtype dtype, size_t n, size_t length, hk_scan_options options) {
    uint64_t state = n + length;
    size_t dim = options.dim, each = hk_dtype_bytes(dtype);
    int64_t *offsets = length ? random_offsets(state, n, length, true, &options.segments) : calloc(2, sizeof *offsets);
    if (!length) offsets[options.segments = 1] = (int64_t)n;
    char *in = malloc(n * dim * each);
    for (size_t s = 0; s < options.segments; s++)
        for (size_t i = (size_t)offsets[s] * dim; i < (size_t)offsets[s + 1] * dim; i++)
            set_real(dtype, in, i, s % 2 ? -uniform(&state) : awkward(&state));
    size_t segments = options.segments;
    options.offsets = length ? offsets : NULL;
    options.segments = length ? segments : 0;
    char *out = scanned(in, dtype, n, 0, &options);
    for (size_t s = 0; s < segments; s += 2)
        for (size_t i = (size_t)(offsets[s] + 1) * dim; i < (size_t)offsets[s + 1] * dim; i++) {
            size_t earlier = options.reverse ? i : i - dim, later = options.reverse ? i - dim : i;
            double step = get_real(dtype, out, later) - get_real(dtype, out, earlier);
            double added = get_real(dtype, in, options.exclusive ? earlier : later);
            if (!(added == 0 ? step == 0 : step >= 0))
                fail_msg("%s: adding %g at %zu moved the sum by %g", hk_dtype_name(dtype), added, later, step);
        }
    free(out);
    free(in);
    free(offsets);
}

static void sums_never_decrease(void **unused) {
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT64; dtype++)
        for (unsigned variant = 0; variant < 8; variant += scaled(1, 3)) {
            hk_scan_options options = {.size = sizeof options,
                                       .dim = variant < 6 ? 1 : 2,
                                       .exclusive = variant % 2,
                                       .reverse = variant % 3 == 1};
            check_rising(dtype, dtype >= HK_FLOAT32 ? 400000 : 70000, variant % 4 < 2 ? 0 : 10000, options);
        }
    for (size_t n = 1000; n < 4000; n += 500)
        check_rising(HK_FLOAT32, n, 0, (hk_scan_options){.size = sizeof(hk_scan_options), .dim = 1});
    size_t n = test_is_huge() ? 140000000 : scaled(9000000, 1000);
    check_rising(HK_FLOAT64, n, 0, (hk_scan_options){.size = sizeof(hk_scan_options), .dim = 1});
}

/* Prints the figures that docs/scan.md gives. */
static void sums_stay_accurate(void **unused) {
    static const double bounds[] = {
        [HK_FLOAT16] = 0x1p-11 * 1.01, [HK_BFLOAT16] = 0x1p-8 * 1.01, [HK_FLOAT32] = 2e-6, [HK_FLOAT64] = 1e-14};
    size_t n = test_is_huge() ? 1 << 24 : 1 << 19;
    double *in = malloc(n * sizeof *in);
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT64; dtype++) {
        uint64_t state = 2;
        for (size_t i = 0; i < n; i++) set_real(dtype, in, i, uniform(&state) / 256);
        void *out = scanned(in, dtype, n, 0, &(hk_scan_options){.size = sizeof(hk_scan_options)});
        long double exact = 0;
        double worst = 0;
        for (size_t i = 0; i < n; i++) {
            exact += get_real(dtype, in, i);
            double error = (double)fabsl(get_real(dtype, out, i) / exact - 1);
            if (!(error <= worst)) worst = error;
        }
        printf("%s, %zu numbers: largest relative error %.2g\n", hk_dtype_name(dtype), n, worst);
        assert_true(worst < bounds[dtype]);
        free(out);
    }
    free(in);
}

static void infinity_and_nan_stay_in_their_segment(void **unused) {
    enum { ROW = 10007, N = 4 * ROW };
    static float in[N];
    for (size_t i = 0; i < N; i++) in[i] = i == 5 ? NAN : i == 2 * ROW + 5 ? INFINITY : 1;
    for (hk_op op = HK_OP_SUM; op <= HK_OP_MAX; op++) {
        float *out =
            scanned(in, HK_FLOAT32, N, 0, &(hk_scan_options){.size = sizeof(hk_scan_options), .op = op, .length = ROW});
        for (size_t i = 0; i < N; i++) {
            size_t segment = i / ROW, at = i % ROW;
            float plain = op == HK_OP_SUM ? (float)(at + 1) : 1;
            if (segment == 0 && at >= 5)
                assert_true(isnan(out[i]));
            else
                assert_true(out[i] == (segment == 2 && at >= 5 && op != HK_OP_MIN ? INFINITY : plain));
        }
        free(out);
    }
}

static void a_zero_factor_outlasts_any_overflow(void **unused) {
    enum { N = 100000 };
    static double in[N];
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT64; dtype++)
        for (size_t shape = 0; shape < 3; shape++) {
            size_t dim = shape == 2 ? 2 : 1;
            hk_scan_options options = {
                .size = sizeof options, .op = HK_OP_PROD, .dim = dim, .length = shape == 1 ? N / 2 : 0};
            for (size_t i = 0; i < N; i++) set_real(dtype, in, i, i == N - 1 ? NAN : i % (N / 2) < dim ? 0 : 60000);
            void *out = scanned(in, dtype, N / dim, 0, &options);
            for (size_t i = 0; i < N - 1; i++) assert_true(get_real(dtype, out, i) == 0);
            assert_true(isnan(get_real(dtype, out, N - 1)));
            free(out);
        }
}

/* Of one column or several, in segments short and long, of one length or by offsets. */
static void a_mean_does_not_overflow(void **unused) {
    enum { N = 60000, MOST_SEGMENTS = N / 5 };
    static const double largest[] = {[HK_FLOAT16] = 65504, [HK_BFLOAT16] = 0x1.fep127, [HK_FLOAT32] = 0x1.fffffep127};
    static float in[N], means[MOST_SEGMENTS];
    static int64_t offsets[MOST_SEGMENTS + 1];
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT32; dtype++)
        for (unsigned variant = 0; variant < 16; variant++) {
            const size_t dim = variant & 1 ? 3 : 1, rows = N / dim, length = variant & 2 ? rows / 2 : 5;
            const double value = variant % 3 ? largest[dtype] : -largest[dtype];
            hk_scan_options options = {
                .size = sizeof options, .op = HK_OP_MEAN, .dim = dim, .out_dtype = variant & 4 ? HK_FLOAT32 : dtype};
            for (size_t i = 0; i < N; i++) set_real(dtype, in, i, value);
            for (size_t i = 0; i <= rows / length; i++) offsets[i] = (int64_t)(i * length);
            options.length = variant & 8 ? 0 : length;
            options.offsets = variant & 8 ? offsets : NULL;
            options.segments = variant & 8 ? rows / length : 0;
            void *array = test_upload(in, sizeof in), *out = test_upload(NULL, sizeof means);
            assert_ok(hk_reduce(array, dtype, rows, out, &options, test_queue.stream));
            test_download(means, out, sizeof means);
            for (size_t i = 0; i < N / length; i++)
                if (get_real(options.out_dtype, means, i) != value)
                    fail_msg("%s, variant %u: %g", hk_dtype_name(dtype), variant,
                             get_real(options.out_dtype, means, i));
            test_release(array);
            test_release(out);
        }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(same_bits_on_every_run),
        cmocka_unit_test(sums_never_decrease),
        cmocka_unit_test(sums_stay_accurate),
        cmocka_unit_test(infinity_and_nan_stay_in_their_segment),
        cmocka_unit_test(a_zero_factor_outlasts_any_overflow),
        cmocka_unit_test(a_mean_does_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

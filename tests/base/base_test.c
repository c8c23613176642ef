/* Proves the 16-bit float conversions against arithmetic, the mixer's inverse, and the thread pool. */
#include "base/dtype.h"
#include "base/mix.h"
#include "device/threads.h"
#include "support/support.h"

#include <math.h>
#include <stdatomic.h>

static double value_of(unsigned bits, int fraction_bits, int bias) {
    int exponent = (int)(bits >> fraction_bits), fraction = (int)(bits & ((1u << fraction_bits) - 1));
    return ldexp(exponent ? fraction + (1 << fraction_bits) : fraction,
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

static unsigned rounded(hk_dtype dtype, double value) {
    uint16_t bits;
    hk_store_wide(dtype, &bits, 0, hk_double_bits(value));
    return bits;
}

static void check_every_value(hk_dtype dtype, int fraction_bits, int bias, unsigned infinity) {
    for (unsigned bits = 0; bits < infinity; bits++) {
        double value = value_of(bits, fraction_bits, bias),
               middle = (value + value_of(bits + 1, fraction_bits, bias)) / 2;
        assert_true(hk_bits_double(hk_load_wide(dtype, &(uint16_t){(uint16_t)bits}, 0)) == value);
        assert_int_equal(rounded(dtype, -value), bits | 0x8000);
        assert_int_equal(rounded(dtype, nextafter(middle, 0)), bits);
        assert_int_equal(rounded(dtype, middle), bits + (bits & 1));
        assert_int_equal(rounded(dtype, -nextafter(middle, INFINITY)), (bits + 1) | 0x8000);
    }
    assert_int_equal(rounded(dtype, 1e300), infinity);
    assert_true(isinf(hk_bits_double(hk_load_wide(dtype, &(uint16_t){(uint16_t)infinity}, 0))));
    assert_true(isnan(hk_bits_double(hk_load_wide(dtype, &(uint16_t){(uint16_t)rounded(dtype, NAN)}, 0))));
}

static void short_floats_round_once_to_nearest(void **state) {
    check_every_value(HK_FLOAT16, 10, 15, 0x7c00);
    check_every_value(HK_BFLOAT16, 7, 127, 0x7f80);
}

static void unmix_undoes_mix(void **state) {
    for (uint64_t seed = 0, i = 0; i < 1000; i++) {
        uint64_t x = test_random(&seed);
        assert_int_equal(hk_unmix(hk_mix(x)), x);
    }
}

static void count_run(void *runs, size_t i) { ((atomic_int *)runs)[i]++; }

static void every_task_runs_once(void **state) {
    hk_set_thread_count(5);
    for (size_t count = 0; count < 200; count++) {
        atomic_int runs[200];
        memset(runs, 0, sizeof runs);
        hk_parallel(count, count_run, runs);
        for (size_t i = 0; i < 200; i++) assert_int_equal(runs[i], i < count);
    }
}

static void wrong_device_names_are_refused(void **state) {
    int device;
    assert_status(hk_device_find("gpu", &device), HK_EINVAL);
    assert_status(hk_device_find("cuda:", &device), HK_EINVAL);
    assert_status(hk_device_find("cuda:999", &device), HK_EDEVICE);
    assert_non_null(strstr(hk_last_error(), "cuda:999 is not available: "));
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_floats_round_once_to_nearest),
        cmocka_unit_test(unmix_undoes_mix),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(wrong_device_names_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The combiners on a GPU, for accumulators of type uint32_t, uint64_t, float and double. */
#ifndef HK_SCAN_COMBINE_CUH
#define HK_SCAN_COMBINE_CUH

#include "device/cuda.cuh"
#include "scan/job.h"

template <typename A> constexpr bool is_real = (A)0.5 != 0;

/* Rounding can make a parallel sum of floats step down where two differently grouped sums meet. So prefixes are never
 * added to each other first. Each level of the hierarchy has a prefix that is exactly the last result of the part
 * before, and an element takes them one at a time, innermost first:
 *
 *     result = outer + (middle + (inner + local))
 *
 * Each step is monotonic, and a part starts from just the value on which the one before ended. The other combiners
 * merge their prefixes into one. */
template <typename A, hk_combiner C> constexpr bool is_nested = is_real<A> &&C == HK_COMBINE_ADD;

template <typename A> HK_DEVICE A from_wide(uint64_t wide) { return is_real<A> ? (A)hk_bits_double(wide) : (A)wide; }
template <typename A> HK_DEVICE uint64_t to_wide(A value) {
    return is_real<A> ? hk_double_bits((double)value) : (uint64_t)value;
}

template <typename A, hk_combiner C> HK_DEVICE A identity() { return from_wide<A>(hk_identity(C, is_real<A>)); }

template <typename A> HK_DEVICE A minimum(A a, A b) { return a < b || a != a ? a : b; }
HK_DEVICE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* Zero absorbs infinity: the factors after a zero may overflow among themselves before they meet it. */
template <typename A> HK_DEVICE A product(A a, A b) {
    A result = a * b;
    return is_real<A> && result != result && a == a && b == b ? 0 : result;
}

template <hk_combiner C, typename A> HK_DEVICE A combine(A a, A b) {
    if constexpr (C == HK_COMBINE_ADD) return a + b;
    if constexpr (C == HK_COMBINE_MUL) return product(a, b);
    if constexpr (C == HK_COMBINE_MIN) return minimum(a, b);
    if constexpr (C == HK_COMBINE_AND) return a & b;
    if constexpr (C == HK_COMBINE_XOR) return a ^ b;
}

/* Returns function<types..., the job's combiner> arguments, where A is the accumulator among the types. */
#define RETURN_FOR_COMBINER(job, A, function, arguments, ...)                                          \
    if constexpr (!is_real<A>) {                                                                       \
        if ((job)->combiner == HK_COMBINE_AND) return function<__VA_ARGS__, HK_COMBINE_AND> arguments; \
        if ((job)->combiner == HK_COMBINE_XOR) return function<__VA_ARGS__, HK_COMBINE_XOR> arguments; \
    }                                                                                                  \
    if ((job)->combiner == HK_COMBINE_MUL) return function<__VA_ARGS__, HK_COMBINE_MUL> arguments;     \
    if ((job)->combiner == HK_COMBINE_MIN) return function<__VA_ARGS__, HK_COMBINE_MIN> arguments;     \
    return function<__VA_ARGS__, HK_COMBINE_ADD> arguments

/* A job of one column. */
HK_EXTERN hk_status hk_scan_tiles(const hk_scan_job *job, hk_queue queue);

#endif

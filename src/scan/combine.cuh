/* The combiners on a GPU, for accumulators of type uint32_t, uint64_t, float and double. */
#ifndef HK_SCAN_COMBINE_CUH
#define HK_SCAN_COMBINE_CUH

#include "device/cuda.cuh"
#include "scan/job.h"
#include "scan/tree.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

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

/* The sum of such numbers may pass float32's range, though their mean cannot. So a mean is accumulated in float64. */
template <typename T> constexpr bool has_wide_mean = std::is_same_v<T, float> || std::is_same_v<T, __nv_bfloat16>;

template <typename To, typename From> HK_DEVICE To convert(From value) {
    if constexpr (sizeof(From) == 2 || sizeof(To) == 2)
        return (To)(float)value;
    else
        return (To)value;
}

template <typename A> HK_DEVICE A from_wide(uint64_t wide) { return is_real<A> ? (A)hk_bits_double(wide) : (A)wide; }
template <typename A> HK_DEVICE uint64_t to_wide(A value) {
    return is_real<A> ? hk_double_bits((double)value) : (uint64_t)value;
}

template <typename A, hk_combiner C> HK_DEVICE A identity() { return from_wide<A>(hk_identity(C, is_real<A>)); }

template <typename A> HK_DEVICE A minimum(A a, A b) { return HK_MINIMUM(a, b); }
HK_DEVICE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

template <hk_combiner C, typename A> HK_DEVICE A combine(A a, A b) {
    if constexpr (C == HK_COMBINE_ADD) return a + b;
    if constexpr (C == HK_COMBINE_MUL) return HK_PRODUCT(a, b);
    if constexpr (C == HK_COMBINE_MIN) return minimum(a, b);
    if constexpr (C == HK_COMBINE_AND) return a & b;
    if constexpr (C == HK_COMBINE_XOR) return a ^ b;
}

template <hk_combiner C> constexpr bool has_flips = C == HK_COMBINE_MIN || C == HK_COMBINE_AND;

/* Between a number and the combiner's form of it, either way. */
template <hk_combiner C, typename A> HK_DEVICE A flipped(A value, uint64_t flip) {
    if constexpr (!has_flips<C>)
        return value;
    else if constexpr (is_real<A>)
        return flip ? -value : value;
    else
        return value ^ (A)flip;
}

/* What a reduction gives for the total of a segment of so many rows. */
template <hk_combiner C, typename A> HK_DEVICE A result_of(A total, uint64_t flip, bool mean, size_t rows) {
    if constexpr (is_real<A> && C == HK_COMBINE_ADD)
        if (mean) return total / (A)rows;
    return flipped<C>(total, flip);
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

/* Returns function<the type of the job's output, its accumulator> arguments. */
#define RETURN_FOR_DTYPE(job, function, arguments)                     \
    switch ((job)->out_dtype) {                                        \
    case HK_UINT8: return function<uint8_t, uint32_t> arguments;       \
    case HK_INT32:                                                     \
    case HK_UINT32: return function<uint32_t, uint32_t> arguments;     \
    case HK_FLOAT16: return function<__half, float> arguments;         \
    case HK_BFLOAT16: return function<__nv_bfloat16, float> arguments; \
    case HK_FLOAT32: return function<float, float> arguments;          \
    case HK_FLOAT64: return function<double, double> arguments;        \
    default: return function<uint64_t, uint64_t> arguments;            \
    }

/* tiles.cu: one column. */
hk_status hk_scan_tiles(const hk_scan_job *job, hk_queue queue);

/* How a reduction's first kernel tells the later ones that it has left them some segments: it raises the word to the
 * tag. Another call on the stream may raise it further, which only costs time. */
typedef struct {
    size_t longest_short; /* rows */
    unsigned long long *word, tag;
} long_segments;

HK_DEVICE void report_long(const long_segments &longs) {
    if (*(volatile unsigned long long *)longs.word < longs.tag) atomicMax(longs.word, longs.tag);
}

/* dense.cu: a thread for each few columns, if the job suits it. Of segments by offsets it reduces only short ones. */
bool hk_scan_suits_dense(const hk_scan_job *job);
size_t hk_scan_longest_dense(const hk_scan_job *job);
hk_status hk_scan_dense(const hk_scan_job *job, long_segments longs, hk_queue queue);

/* columns.cu: several columns. With `only_long`, hk_scan_dense has come first. */
enum { HK_STRIP_ROWS = 64 };
hk_status hk_scan_columns(const hk_scan_job *job, long_segments longs, bool only_long, hk_queue queue);

#endif

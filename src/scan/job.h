/* A checked call of hk_scan or hk_reduce, and the logic that both back ends share. */
#ifndef HK_SCAN_JOB_H
#define HK_SCAN_JOB_H

#include "base/dtype.h"
#include "device/arguments.h"
#include "scan/strides.h"

/* ---- Segments ---- */

/* With neither offsets nor heads, every segment has `length` rows. */
typedef struct {
    size_t rows, count, length;
    const void *offsets, *heads; /* Heads are bytes. */
    bool int32_offsets;
} hk_segments;

HK_HD const uint8_t *hk_heads(const hk_segments *segments) { return (const uint8_t *)segments->heads; }

/* A negative offset becomes a huge one, so that one comparison refuses it. */
HK_HD size_t hk_stored_offset(const hk_segments *segments, size_t i) {
    return (size_t)hk_bound_at(segments->offsets, segments->int32_offsets, i);
}

/* Offset i, from 0 to count, of segments that are not given by heads. */
HK_HD size_t hk_offset(const hk_segments *segments, size_t i) {
    return segments->offsets ? hk_stored_offset(segments, i) : hk_min(i * segments->length, segments->rows);
}

HK_HD size_t hk_segment_rows(const hk_segments *segments, size_t i) {
    return hk_offset(segments, i + 1) - hk_offset(segments, i);
}

/* With every offset in order as well, this makes the offsets right. */
HK_HD bool hk_offsets_span_input(const hk_segments *segments) {
    return hk_stored_offset(segments, 0) == 0 && hk_stored_offset(segments, segments->count) == segments->rows;
}

/* The next three number rows and segments in the order of the scan: from the end, if it runs in reverse. */
HK_HD size_t hk_segment_end(const hk_segments *segments, bool reverse, size_t i) {
    return reverse ? segments->rows - hk_offset(segments, segments->count - 1 - i) : hk_offset(segments, i + 1);
}

/* The segment that holds `row`, known to be `low` or later. Below count even if the offsets are wrong. */
HK_HD size_t hk_segment_at(const hk_segments *segments, bool reverse, size_t row, size_t low) {
    size_t high = segments->count - 1;
    if (low >= high) return high;
    if (hk_segment_end(segments, reverse, low) > row) return low;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (hk_segment_end(segments, reverse, middle) > row)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Whether, by the heads, a segment ends just before row `end`, which is above 0. */
HK_HD bool hk_heads_cut_at(const hk_segments *segments, bool reverse, size_t end) {
    return end == segments->rows || hk_heads(segments)[reverse ? segments->rows - end : end];
}

/* ---- Operators ---- */

/* What the loops are built for. The other operators are these with some bits flipped on the way in and out: see
 * hk_flip_for. The minimum of integers is unsigned. */
typedef enum { HK_COMBINE_ADD, HK_COMBINE_MUL, HK_COMBINE_MIN, HK_COMBINE_AND, HK_COMBINE_XOR } hk_combiner;

HK_HD uint64_t hk_dtype_mask(size_t bytes) { return UINT64_MAX >> (64 - 8 * bytes); }

/* The bits to flip in a number of `dtype` that is held in `bytes` bytes. */
HK_HD uint64_t hk_flip_for(hk_op op, hk_dtype dtype, size_t bytes) {
    uint64_t all = hk_dtype_mask(bytes), sign = all ^ all >> 1;
    if (hk_dtype_is_float(dtype)) return op == HK_OP_MAX ? sign : 0;
    uint64_t bias = dtype == HK_INT32 || dtype == HK_INT64 ? sign : 0;
    return op == HK_OP_MIN ? bias : op == HK_OP_MAX ? all ^ bias : op == HK_OP_OR ? all : 0;
}

/* As a wide word: a uint64, or the bits of a double. */
HK_HD uint64_t hk_identity(hk_combiner combiner, bool real) {
    if (combiner == HK_COMBINE_MUL) return real ? hk_double_bits(1) : 1;
    if (combiner == HK_COMBINE_MIN) return real ? hk_double_bits(__builtin_huge_val()) : UINT64_MAX;
    return combiner == HK_COMBINE_AND ? UINT64_MAX : 0;
}

/* Of two numbers of one type. The minimum carries a NaN on. In a product zero absorbs infinity, since the factors after
 * a zero may overflow among themselves before they meet it. */
#define HK_MINIMUM(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define HK_PRODUCT(a, b) ((a) * (b) != (a) * (b) && (a) == (a) && (b) == (b) ? 0 : (a) * (b))

/* How elements become the wide words that a combiner takes. */
typedef struct {
    bool real;
    uint64_t flip, mask;
} hk_encoding;

HK_HD uint64_t hk_load_encoded(hk_encoding encoding, hk_dtype dtype, const void *array, size_t i) {
    uint64_t wide = hk_load_wide(dtype, array, i);
    if (encoding.real && !hk_dtype_is_float(dtype))
        wide = hk_double_bits(dtype == HK_UINT64 ? (double)wide : (double)(int64_t)wide);
    return (wide ^ encoding.flip) & encoding.mask;
}

HK_HD void hk_store_decoded(hk_encoding encoding, hk_dtype dtype, void *array, size_t i, uint64_t wide) {
    hk_store_wide(dtype, array, i, wide ^ encoding.flip);
}

HK_HD uint64_t hk_mean_of(uint64_t sum, size_t count) { return hk_double_bits(hk_bits_double(sum) / (double)count); }

/* ---- Jobs ---- */

typedef struct {
    const void *in;
    void *out;
    hk_dtype in_dtype, out_dtype; /* Bool has become uint8. */
    size_t in_bytes, out_bytes;   /* of one number */
    size_t dim;                   /* at least 1 */
    hk_strides strides;           /* of the input */
    hk_segments segments;
    hk_op op;
    hk_combiner combiner;
    hk_encoding encoding;
    bool reduce, exclusive, reverse;
    bool general_path; /* Take no short cut for long or short segments, so that the benchmark can show their worth. */
} hk_scan_job;

/* What an empty segment reduces to, encoded. */
HK_HD uint64_t hk_empty_result(const hk_scan_job *job) {
    return job->op == HK_OP_MEAN ? hk_double_bits(__builtin_nan("")) : hk_identity(job->combiner, job->encoding.real);
}

/* The two halves of hk_scan and hk_reduce. */
HK_EXTERN hk_status hk_scan_plan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                                 bool reduce, hk_scan_job *job);
HK_EXTERN hk_status hk_scan_run(const hk_scan_job *job, hk_stream stream);

/* Whether a device can read this input where it lies, though it is not contiguous. */
HK_HD bool hk_scan_takes_strides(int device, hk_dtype dtype, hk_dtype out_dtype, size_t dim) {
    return dtype == out_dtype && (device == HK_CPU || dim == 1);
}

/* hk_scan or hk_reduce of such an input, or of a contiguous one. Only the latter is checked against `out`. */
HK_EXTERN hk_status hk_scan_strided(const void *in, hk_strides strides, hk_dtype dtype, size_t n, void *out,
                                    const hk_scan_options *options, bool reduce, hk_stream stream);

typedef struct {
    /* Every array is on the queue's device. Offsets in host memory have been checked; a reduction has no heads. */
    hk_status (*run)(const hk_scan_job *job, hk_queue queue);
    /* Writes count + 1 offsets. On a GPU, a count that the heads do not bear out gives wrong offsets. */
    hk_status (*offsets_from_heads)(const hk_segments *segments, int64_t *offsets, hk_queue queue);
} hk_scan_backend;

HK_EXTERN const hk_scan_backend hk_scan_cpu, hk_scan_cuda;

#endif

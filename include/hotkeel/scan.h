/* Scans and reductions of arrays, whole or in segments. Include <hotkeel.h>.
 *
 *     float x[] = {1, 2, 3, 4, 5}, running[5], totals[3];
 *     int64_t offsets[] = {0, 2, 2, 5};
 *     hk_scan_options options = {.size = sizeof options, .offsets = offsets, .segments = 3};
 *     hk_scan(x, HK_FLOAT32, 5, running, &options, HK_HOST);     gives 1 3 3 7 12
 *     hk_reduce(x, HK_FLOAT32, 5, totals, &options, HK_HOST);    gives 3 0 12
 *
 * Where. A call runs on the device that holds `in`, and `out` must be there too. On the CPU it has finished when it
 * returns. On a GPU it is queued on the stream, never waits, and can be captured in a CUDA graph; its scratch memory
 * comes from a stream-ordered pool. One exception: offsets or heads in host memory are copied to the GPU, and such a
 * call waits, and cannot be captured. Any thread may call.
 *
 * Wrong offsets in host memory are HK_EINVAL, and nothing is written. On a GPU they leave `out` unspecified, cause no
 * access out of bounds, and are reported by the next hk_sync of that device.
 *
 * Numbers. Integers wrap. 16-bit floats accumulate in at least float32. Min and max carry a NaN on. Float results have
 * the same bits on every run on one device, whatever the arrays' addresses or the number of threads. In a running sum
 * an element that is not negative never lowers the result, and a zero leaves it exactly as it was. In a product,
 * zero times infinity is zero, so that an overflow cannot turn a product with a zero in it into NaN. */
#ifndef HOTKEEL_SCAN_H
#define HOTKEEL_SCAN_H

#include "base.h"

/* The identity, in brackets, is what an empty segment reduces to, and what an exclusive scan starts from. */
typedef enum {
    HK_OP_SUM = 0, /* [0] */
    HK_OP_PROD,    /* [1] */
    HK_OP_MIN,     /* [infinity, or the largest integer] */
    HK_OP_MAX,     /* [-infinity, or the smallest integer] */
    HK_OP_AND,     /* [all bits set] Integers only, like the next two. */
    HK_OP_OR,      /* [0] */
    HK_OP_XOR,     /* [0] */
    HK_OP_MEAN,    /* [NaN] Not for hk_scan. */
    HK_OP_COUNT,   /* [0] For a table's ranges only: the numbers that are not NaN. */
} hk_op;

/* "sum", "prod", "min", "max", "and", "or", "xor", "mean" or "count"; NULL for a value that is no operator. */
HK_API const char *hk_op_name(hk_op op);

#define HK_MAX_SCAN ((size_t)1 << 40) /* numbers in the input or the output of one call */

typedef struct {
    size_t size; /* sizeof(hk_scan_options) */
    hk_op op;
    /* Of the output, and of the arithmetic: the input's dtype or a wider one, which holds all its values (float64
     * counts as wider than any integer). Default: the input's, but int64 for bool and float64 for a mean of those or
     * of integers. */
    hk_dtype out_dtype;
    /* Above 1, the input is n rows of dim numbers, segments are runs of rows, and each column is worked by itself. */
    size_t dim;

    /* Set at most one of the next three. With none, the input is one segment. */
    size_t length;        /* Segments of this one length, which divides n: the last axis of a dense array. */
    const void *offsets;  /* segments + 1 of them, from 0 to n, never falling. Segment i starts at offsets[i]. */
    const uint8_t *heads; /* n flags, not 0 at a segment's first element, also with `reverse`. heads[0] is ignored. */
    size_t segments;      /* With offsets; and for hk_reduce with heads, where another count is like wrong offsets. */
    bool int32_offsets;   /* Instead of int64. */

    bool exclusive; /* hk_scan only: leave each element out of its own result. */
    bool reverse;   /* hk_scan only: run from each segment's end to its start. */
} hk_scan_options;

/* Writes the running result at each of the n elements of `in` to `out`, starting anew in each segment. `dtype` is a
 * number's, or HK_BOOL. `out` may be `in` if their elements have one size; any other overlap is HK_EINVAL. NULL options
 * give the inclusive sum of the whole array. HK_ELIMIT: past HK_MAX_SCAN. */
HK_API hk_status hk_scan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                         hk_stream stream);

/* Writes one result (with dim, one row) for each segment to `out`, which must not overlap `in`. */
HK_API hk_status hk_reduce(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                           hk_stream stream);

/* The dtype that those calls write for this input; HK_EINVAL if they would refuse the dtypes or the operator. */
HK_API hk_status hk_scan_out_dtype(hk_dtype dtype, const hk_scan_options *options, hk_dtype *out_dtype);

#endif

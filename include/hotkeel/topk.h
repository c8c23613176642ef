/* Exact top-k of arrays and of tables. Include <hotkeel.h>.
 *
 *     float x[] = {3, 2, 3, 2, 1, 1}, best[4];
 *     int64_t where[4];
 *     hk_topk(x, HK_FLOAT32, 1, 6, 2, best, where, NULL, HK_HOST);    one row:  gives 3 3 at 0 2
 *     hk_topk(x, HK_FLOAT32, 2, 3, 2, best, where, NULL, HK_HOST);    two rows: gives 3 3, 2 1 at 0 2, 0 1
 *
 * Order. Ties go to the lower index. Every NaN, of either sign, is larger than infinity, and -0 equals +0. So a row's
 * result is the first k of a stable sort, on every device. Values keep the bits that they had in the input.
 *
 * Where. A call runs on the device that holds `in`; the outputs and `scratch` must be there too. On the CPU it has
 * finished when it returns. On a GPU it is queued on the stream, never waits, and can be captured in a CUDA graph,
 * which reads lengths or offsets anew at each replay. One exception: lengths or offsets in host memory are copied to
 * the GPU, and such a call waits, and cannot be captured. Any thread may call.
 *
 * Wrong offsets in host memory are HK_EINVAL, and nothing is written. On a GPU they leave the outputs unspecified,
 * cause no access out of bounds, and are reported by the next hk_sync of that device. */
#ifndef HOTKEEL_TOPK_H
#define HOTKEEL_TOPK_H

#include "base.h"

/* Numbers in the input or the output of one call. A GPU also takes at most 2^31 for each of its multiprocessors. */
#define HK_MAX_TOPK ((size_t)1 << 40)

typedef struct {
    size_t size;   /* sizeof(hk_topk_options) */
    bool smallest; /* Instead of the largest. */
    bool unsorted; /* The same elements in any order, which may differ from run to run. Padding still comes last. */
    size_t stride; /* Elements from the start of a row to the next: `length`, the default, or more. */

    /* Ragged rows: set at most one. A row shorter than k is padded with index -1 and the worst value there is, an
     * infinity or the integer limit. */
    const void *lengths; /* One for each row: how much of its start counts. Clamped to between 0 and `length`. */
    const void *offsets; /* rows + 1 of them, from 0 to `length`, never falling. Row i starts at offsets[i]. */
    bool int32_bounds;   /* Lengths or offsets are int32 instead of int64. */

    /* GPU memory, aligned to 16 bytes, for this call alone until it has run. Default: from a stream-ordered pool. */
    void *scratch;
    size_t scratch_bytes;
} hk_topk_options;

/* Finds the best k of each of `rows` rows of `length` numbers; with offsets, `length` counts the whole input. Writes
 * rows * k values, and their indices within the row. Either output may be NULL; neither may overlap an input. NULL
 * options give the largest, sorted.
 * HK_EINVAL: k is past the length of rows that are not ragged. HK_ESPACE: `scratch` is too small. HK_ELIMIT: past
 * HK_MAX_TOPK. */
HK_API hk_status hk_topk(const void *in, hk_dtype dtype, size_t rows, size_t length, size_t k, void *values,
                         int64_t *indices, const hk_topk_options *options, hk_stream stream);

/* The scratch that such a call needs on `device`, whatever its data; often 0. Of lengths and offsets it only matters
 * which is set. The CPU takes its working memory from the heap, and always answers 0. */
HK_API hk_status hk_topk_scratch_bytes(int device, hk_dtype dtype, size_t rows, size_t length, size_t k,
                                       const hk_topk_options *options, size_t *bytes);

typedef struct {
    size_t size;   /* sizeof(hk_table_topk_options) */
    size_t column; /* Which number of a row to go by. */
    bool smallest;
    const void *lo, *hi; /* Ordered tables: NULL, or one key in host memory, past which no row counts. */
} hk_table_topk_options;

/* Copies out a table's best k keys and rows as of one moment, best first. Rows with NaN in the column are skipped, so
 * there may be fewer. Ties go to the lower key: pairs order by entity, then time, and bytes keys as memcmp does, a
 * prefix first. Waits, and cannot be captured. Keyed reads go on meanwhile.
 * *n is the capacity of the outputs on entry, for which k is always enough, and the number of results on return.
 * HK_ESPACE: *n or an hk_bytes was too small; each now says what it needs, and no array was written.
 * HK_EINVAL: the table has bytes rows, or no such column. */
HK_API hk_status hk_table_topk(hk_table *table, size_t k, void *keys, void *rows, size_t *n,
                               const hk_table_topk_options *options, hk_stream stream);

#endif

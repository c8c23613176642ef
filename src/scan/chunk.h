/* The CPU's inner loops. They take a chunk of rows in the output's dtype, so that each combiner is built for each
 * dtype, not for every pair. They move whole vectors: past a chunk's last number they read, and a scan writes, up to
 * HK_CHUNK_SLACK bytes. Where the arrays do not allow that, a chunk passes through buffers that fit in the L1 cache. */
#ifndef HK_SCAN_CHUNK_H
#define HK_SCAN_CHUNK_H

#include "device/isa.h"
#include "scan/job.h"

enum {
    HK_CHUNK_BYTES = 16 << 10,    /* of held numbers */
    HK_CHUNK_ROW_BYTES = 4 << 10, /* the same */
    HK_CHUNK_ENDS = 2048,
    HK_CHUNK_SLACK = 64,
    HK_CHUNK_LONGEST_SHORT = 4,
};

/* Totals are held in the output's dtype, flipped for the combiner. Floats are held as float32 or float64: the wider for
 * sums of float32, and for products and means, of which a part may overflow though the whole does not. */
HK_HD size_t hk_held_bytes(hk_combiner combiner, hk_dtype dtype, bool mean) {
    if (dtype == HK_BFLOAT16 && mean) return 8;
    if (dtype == HK_FLOAT16 || dtype == HK_BFLOAT16) return combiner == HK_COMBINE_MUL ? 8 : 4;
    if (dtype == HK_FLOAT32) return combiner == HK_COMBINE_MIN ? 4 : 8;
    return dtype == HK_UINT8 ? 1 : dtype == HK_INT32 || dtype == HK_UINT32 ? 4 : 8;
}

/* A held number for each column. */
typedef struct {
    alignas(64) char bytes[HK_CHUNK_ROW_BYTES + HK_CHUNK_SLACK];
} hk_chunk_row;

typedef struct {
    const char *in;
    char *out;                /* A scan's results; or a reduction's held totals, a row for each end. */
    size_t in_step, out_step; /* Numbers from a row to the next. */
    size_t rows, columns, end_count;
    size_t short_length; /* Unless it is 0, the chunk is whole segments of this length, and lists no ends. */
    uint32_t ends[HK_CHUNK_ENDS + 1]; /* The rows before which segments end, in order. */
    hk_chunk_row running;             /* The total since the last end. In and out. */
    hk_chunk_row carry;               /* A scan combines this with each result, last; or moves it into `running`. */
} hk_chunk;

/* The loops of one combiner and dtype. */
typedef struct {
    void (*scan)(const hk_scan_job *job, hk_chunk *chunk);
    void (*reduce)(const hk_scan_job *job, hk_chunk *chunk);
    void (*clear)(hk_chunk_row *row, size_t columns);
    /* row = carry combined with row. */
    void (*add_carry)(const hk_chunk_row *carry, hk_chunk_row *row, size_t columns);
    /* Turns `count` held totals into results. It writes no more than those. */
    void (*finish)(const hk_scan_job *job, const char *totals, size_t count, char *out);
} hk_operation_loops;

typedef struct {
    const hk_operation_loops *(*for_job)(const hk_scan_job *job);
    size_t vector_bytes;
    /* From the input's dtype to the output's. */
    void (*convert)(const hk_scan_job *job, const char *in, size_t count, char *out);
    /* Copies rows of `size` bytes; the steps from one to the next are in bytes too. */
    void (*copy_rows)(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, size_t rows, size_t size);
    /* Between arrays and wide words. */
    void (*widen)(hk_encoding encoding, hk_dtype dtype, const void *in, size_t count, uint64_t *words);
    void (*narrow)(hk_encoding encoding, hk_dtype dtype, void *out, size_t count, const uint64_t *words);
} hk_chunk_loops;

HK_ISA_DECLARE(const hk_chunk_loops, hk_chunk_loops);

#endif

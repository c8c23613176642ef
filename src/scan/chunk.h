/* The CPU's inner loops. They work on a chunk of rows that has been widened to 64-bit words and fits in the L1 cache,
 * so that each combiner is built for two types, not for every pair of dtypes. */
#ifndef HK_SCAN_CHUNK_H
#define HK_SCAN_CHUNK_H

#include "device/isa.h"
#include "scan/job.h"

enum {
    HK_CHUNK_WORDS = 1024,
    HK_CHUNK_COLUMNS = 256,
    HK_CHUNK_SLACK = 8, /* The loops read and write whole vectors, so every array of words has this many to spare. */
};

/* One word for each column. */
typedef struct {
    uint64_t words[HK_CHUNK_COLUMNS + HK_CHUNK_SLACK];
} hk_chunk_row;

typedef struct {
    alignas(64) uint64_t values[HK_CHUNK_WORDS + HK_CHUNK_SLACK];
    alignas(64) uint64_t results[HK_CHUNK_WORDS + HK_CHUNK_SLACK]; /* A row for each row, or for each end. */
    hk_chunk_row running;                                          /* The total since the last end. In and out. */
    hk_chunk_row carry;                /* A scan combines this with each result, as the last step. */
    uint16_t ends[HK_CHUNK_WORDS + 1]; /* The rows before which segments end, in order. */
    size_t rows, columns, end_count;
} hk_chunk;

/* Whether the loops can take the job's numbers where they lie, in their own width. */
static inline bool hk_job_is_direct(const hk_scan_job *job) {
    bool plain_integers = !job->encoding.real && job->in_dtype == job->out_dtype && job->dim == 1;
    return plain_integers && (job->reduce || (!job->reverse && job->in_bytes >= 4));
}

typedef struct {
    /* Between `words` and a block of the job's input or output, given by its first element. */
    void (*widen)(const hk_scan_job *job, size_t first, size_t rows, size_t columns, uint64_t *words);
    void (*narrow)(const hk_scan_job *job, size_t first, size_t rows, size_t columns, const uint64_t *words);
    void (*reverse)(uint64_t *words, size_t rows, size_t columns);
    /* Turns values into results. */
    void (*work)(const hk_scan_job *job, hk_chunk *chunk);
    /* Widens and works with no copy, on any number of rows of a direct job. A scan has no ends, and narrows too. */
    void (*work_directly)(const hk_scan_job *job, hk_chunk *chunk, size_t first, bool write);
    /* running = carry combined with running. */
    void (*add_carry)(const hk_scan_job *job, hk_chunk *chunk);
    /* Whether no offset from `first` to `last` is above the next. */
    bool (*offsets_rise)(const hk_segments *segments, size_t first, size_t last);
} hk_chunk_loops;

HK_ISA_DECLARE(const hk_chunk_loops, hk_chunk_loops);

#endif

/* A checked top-k call, and the back ends that run it. */
#ifndef HK_TOPK_TOPK_H
#define HK_TOPK_TOPK_H

#include "device/arguments.h"
#include "topk/order.h"
#include <math.h>

/* Who works on a row. Left alone, that follows from its length. */
typedef enum {
    HK_TOPK_BY_LENGTH,
    HK_TOPK_BLOCKS, /* A GPU's block or cluster, even for short rows; one CPU thread, even for long ones. */
    HK_TOPK_TEAMS,  /* A team of blocks or threads, wherever a row has its share of them. */
} hk_topk_path;

/* A threshold guessed from a sample spares most inputs all passes but one. */
typedef enum { HK_GUESS_FAIRLY, HK_GUESS_NEVER, HK_GUESS_TOO_HIGH, HK_GUESS_TOO_LOW } hk_topk_guess;

/* Lets tests force each path, and benchmarks show what each part is worth. No choice changes the result. */
typedef struct {
    hk_topk_path path;
    hk_topk_guess guess;
    bool unscaled; /* GPU: take digits from the top of the key, not from the range that the keys fill. */
} hk_topk_method;

/* hk_topk by a chosen method. */
HK_EXTERN hk_status hk_topk_by(hk_topk_method method, const void *in, hk_dtype dtype, size_t rows, size_t length,
                               size_t k, void *values, int64_t *indices, const hk_topk_options *options,
                               hk_stream stream);

typedef struct {
    const void *in, *lengths, *offsets;
    void *values;
    int64_t *indices;
    size_t rows, length, stride, k; /* None is 0, except the length of ragged rows. */
    size_t width;                   /* Bytes in an element. */
    hk_order order;
    uint64_t padding;
    hk_topk_method method;
    bool int32_bounds, sorted;
} hk_topk_job;

typedef struct {
    hk_status (*scratch_bytes)(int device, const hk_topk_job *job, size_t *bytes);
    /* Scratch that needs no allocating and no freeing, if there is some for this job; or NULL. Only for jobs that need
     * some. */
    void *(*kept_scratch)(hk_queue queue, const hk_topk_job *job, size_t bytes);
    hk_status (*run)(hk_queue queue, const hk_topk_job *job, void *scratch);
} hk_topk_backend;

HK_EXTERN const hk_topk_backend hk_topk_cpu, hk_topk_cuda;

HK_HD bool hk_topk_is_ragged(const hk_topk_job *job) { return job->lengths || job->offsets; }

/* The most elements that the rows can hold together. */
HK_HD size_t hk_topk_total(const hk_topk_job *job) { return job->offsets ? job->length : job->rows * job->length; }

/* Where a row lies in the input. A row with wrong offsets is empty. */
typedef struct {
    size_t first, length;
    bool wrong;
} hk_topk_span;

HK_HD hk_topk_span hk_topk_span_of(const hk_topk_job *job, size_t row) {
    hk_topk_span span = {row * job->stride, job->length, false};
    if (job->lengths) {
        int64_t length = hk_bound_at(job->lengths, job->int32_bounds, row);
        span.length = length < 0 ? 0 : hk_min((size_t)length, job->length);
    } else if (job->offsets) {
        size_t first = (size_t)hk_bound_at(job->offsets, job->int32_bounds, row);
        size_t end = (size_t)hk_bound_at(job->offsets, job->int32_bounds, row + 1);
        span.wrong = first > end || end > job->length || (row == 0 && first != 0) ||
                     (row + 1 == job->rows && end != job->length);
        span.first = span.wrong ? 0 : first;
        span.length = span.wrong ? 0 : end - first;
    }
    return span;
}

/* Which of `samples` random elements to take as the threshold, counting from the best as 1, if `expected` of them
 * should be among the best k. Whatever the data, fewer than k elements pass it about once in 50,000 rows. */
HK_HD size_t hk_topk_guess_rank(hk_topk_guess guess, float expected, size_t samples) {
    if (guess == HK_GUESS_TOO_HIGH) return 1;
    if (guess == HK_GUESS_TOO_LOW) return samples;
    return (size_t)(expected + 4 * sqrtf(expected) + 4.5f);
}

#endif

/* A pooled lookup, as a back end gets it. Every array is in the memory of the table's device. */
#ifndef HK_TABLE_POOL_H
#define HK_TABLE_POOL_H

#include "device/arguments.h"
#include "device/isa.h"
#include "hash/hash.h"

typedef struct {
    /* A hash index is searched as the rows are combined. With no state, a get has already filled in the batch. */
    hk_hash_state *state;
    hk_shape shape;
    uint64_t seed;
    hk_batch batch;
    hk_op op;
    size_t bags;
    const void *offsets, *weights;
    bool int32_offsets, has_padding;
    uint64_t padding;
    void *pooled;
    uint32_t *fault;
} hk_pool_job;

/* With no index, and nowhere to report a fault. */
HK_EXTERN hk_pool_job hk_pool_job_of(const hk_shape *shape, hk_batch batch, const hk_pool_options *options,
                                     void *pooled);

/* Where a bag starts, or with the number of bags, where the last ends. A negative offset is huge. */
HK_HD size_t hk_bag_start(const hk_pool_job *job, size_t bag) {
    if (!job->offsets) return bag * (job->batch.n / hk_max(job->bags, 1));
    return (size_t)hk_bound_at(job->offsets, job->int32_offsets, bag);
}

HK_HD bool hk_bag_is_valid(const hk_pool_job *job, size_t bag, size_t start, size_t end) {
    return start <= end && end <= job->batch.n && (bag > 0 || start == 0) &&
           (bag + 1 < job->bags || end == job->batch.n);
}

/* So that a long bag is shared out, the keys are also cut into stretches of one length. One that lies inside a bag,
 * short of its last key, is combined beforehand, and the bag takes the result in its place. This many such follow key
 * `first`, which starts a stretch, in a bag that ends at `end`. */
HK_HD size_t hk_inner_stretches(size_t first, size_t end, size_t stretch) {
    return end > first ? (end - first - 1) / stretch : 0;
}

HK_HD bool hk_is_padding(const hk_pool_job *job, size_t i) {
    return job->has_padding && ((const uint64_t *)job->batch.keys.data)[i] == job->padding;
}

/* For a job with no state: the row that key i got, or NULL. */
HK_HD const uint8_t *hk_fetched_row(const hk_pool_job *job, size_t i) {
    bool found = job->batch.mask[i] && !hk_is_padding(job, i);
    return found ? (const uint8_t *)job->batch.rows.data + i * job->shape.row_bytes : NULL;
}

/* The larger, or either if it is NaN. */
#define HK_POOL_MAX(sum, x) ((x) > (sum) || (x) != (x) ? (x) : (sum))

typedef hk_status hk_pool_call(hk_queue queue, const hk_pool_job *job);
#ifndef __CUDACC__
HK_ISA_DECLARE(hk_pool_call, hk_pool_on_cpu);
#endif

typedef struct {
    hk_pool_call *run;                 /* There is at least one bag. */
    hk_status (*load)(hk_dtype dtype); /* Or NULL. As for hk_hash_backend. */
} hk_pool_backend;
HK_EXTERN const hk_pool_backend hk_pool_cpu, hk_pool_cuda;

#endif

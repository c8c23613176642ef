/* Pooled lookups on the CPU. A task takes whole bags, and combines each one's rows in order. */
#include "hash/backends.h"
#include "table/pool.h"

#include <stdlib.h>

#ifdef __F16C__
#include <immintrin.h>
#endif

enum { TASK_KEYS = 4096, TASK_BYTES = 1 << 20, AHEAD_BYTES = 4096, MOST_PREFETCHED = 512, MOST_AHEAD = 24 };

typedef struct {
    const hk_pool_job *job;
    size_t bags_a_task;
    uint64_t out_of_memory;
} plan;

/* A task's place in its bags. */
typedef struct {
    const hk_pool_job *job;
    size_t bag, end, last_bag; /* `end` is that of the bag */
    size_t found;
    void *sums;     /* float, or double for float64 rows */
    float *widened; /* a 16-bit row */
} cursor;

#define COMBINE(name, Sum)                                                                                           \
    HK_HD void name(Sum *restrict sums, const Sum *restrict row, Sum weight, size_t numbers, hk_op op, bool first) { \
        if (first)                                                                                                   \
            for (size_t c = 0; c < numbers; c++) sums[c] = row[c] * weight;                                          \
        else if (op == HK_OP_MAX)                                                                                    \
            for (size_t c = 0; c < numbers; c++) sums[c] = HK_POOL_MAX(sums[c], row[c] * weight);                    \
        else                                                                                                         \
            for (size_t c = 0; c < numbers; c++) sums[c] += row[c] * weight;                                         \
    }
COMBINE(combine_floats, float)
COMBINE(combine_doubles, double)

HK_HD const float *widen(hk_dtype dtype, const uint8_t *row, size_t numbers, float *widened) {
    const uint16_t *bits = (const uint16_t *)row;
    size_t c = 0;
    if (dtype == HK_FLOAT32) return (const float *)row;
    if (dtype == HK_BFLOAT16)
        for (; c < numbers; c++) widened[c] = hk_bfloat16_to_float(bits[c]);
#ifdef __F16C__
    for (; c + 8 <= numbers; c += 8)
        _mm256_storeu_ps(widened + c, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(bits + c))));
#endif
    for (; c < numbers; c++) widened[c] = hk_float16_to_float(bits[c]);
    return widened;
}

HK_HD void combine(cursor *at, const uint8_t *row, size_t i) {
    const hk_pool_job *job = at->job;
    size_t numbers = job->shape.numbers;
    if (job->shape.dtype == HK_FLOAT64)
        combine_doubles(at->sums, (const double *)row, job->weights ? ((const double *)job->weights)[i] : 1, numbers,
                        job->op, !at->found);
    else
        combine_floats(at->sums, widen(job->shape.dtype, row, numbers, at->widened),
                       job->weights ? ((const float *)job->weights)[i] : 1, numbers, job->op, !at->found);
    at->found++;
}

static void store_floats(hk_dtype dtype, const float *sums, size_t numbers, void *out) {
    uint16_t *bits = out;
    size_t c = 0;
    if (dtype == HK_FLOAT32) {
        memcpy(out, sums, numbers * sizeof *sums);
        return;
    }
    if (dtype == HK_BFLOAT16)
        for (; c < numbers; c++) bits[c] = hk_float_to_bfloat16(sums[c]);
#ifdef __F16C__
    for (; c + 8 <= numbers; c += 8)
        _mm_storeu_si128((__m128i *)(bits + c), _mm256_cvtps_ph(_mm256_loadu_ps(sums + c), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; c < numbers; c++) bits[c] = hk_float_to_float16(sums[c]);
}

static void store_bag(const cursor *at) {
    const hk_pool_job *job = at->job;
    size_t numbers = job->shape.numbers, divided = job->op == HK_OP_MEAN && at->found > 1 ? numbers : 0;
    uint8_t *out = (uint8_t *)job->pooled + at->bag * job->shape.row_bytes;
    if (!at->found) {
        memset(out, 0, job->shape.row_bytes);
    } else if (job->shape.dtype == HK_FLOAT64) {
        for (size_t c = 0; c < divided; c++) ((double *)at->sums)[c] /= (double)at->found;
        memcpy(out, at->sums, job->shape.row_bytes);
    } else {
        for (size_t c = 0; c < divided; c++) ((float *)at->sums)[c] /= (float)at->found;
        store_floats(job->shape.dtype, at->sums, numbers, out);
    }
}

/* Stores every bag that ends before key i. */
HK_HD void advance(cursor *at, size_t i) {
    while (at->bag <= at->last_bag && at->end <= i) {
        store_bag(at);
        at->found = 0;
        if (++at->bag <= at->last_bag) at->end = hk_bag_start(at->job, at->bag + 1);
    }
}

HK_HD void prefetch_row(const uint8_t *row, size_t bytes) {
    if (!row) return;
    for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes - 1);
}

static void pool_tile(cursor *at, size_t first, size_t count) {
    const hk_pool_job *job = at->job;
    const uint8_t *rows[HK_LOCATED_KEYS];
    uint64_t pass = job->state ? hk_gate_enter(&job->state->gate, HK_READER) : 0;
    if (job->state) HK_ISA_NAME(hk_hash_cpu_locate)
    (job->state, &job->batch, first, count, job->has_padding ? &job->padding : NULL, rows);
    else for (size_t k = 0; k < count; k++) rows[k] = hk_fetched_row(job, first + k);
    size_t bytes = hk_min(job->shape.row_bytes, MOST_PREFETCHED), ahead = hk_min(AHEAD_BYTES / bytes, MOST_AHEAD);
    for (size_t k = 0; k < hk_min(ahead, count); k++) prefetch_row(rows[k], bytes);
    for (size_t k = 0; k < count; k++) {
        if (k + ahead < count) prefetch_row(rows[k + ahead], bytes);
        advance(at, first + k);
        if (rows[k]) combine(at, rows[k], first + k);
    }
    if (job->state) hk_gate_leave(&job->state->gate, HK_READER, pass);
    for (size_t k = 0; job->batch.mask && k < count; k++) job->batch.mask[first + k] = rows[k] != NULL;
}

static void pool_task(void *context, size_t task) {
    plan *work = context;
    const hk_pool_job *job = work->job;
    size_t bag = task * work->bags_a_task, last_bag = hk_min(bag + work->bags_a_task, job->bags) - 1;
    cursor at = {job, bag, hk_bag_start(job, bag + 1), last_bag, 0, malloc(job->shape.numbers * sizeof(double)), NULL};
    if (!at.sums) {
        hk_atomic_store(&work->out_of_memory, 1);
        return;
    }
    at.widened = (float *)at.sums + job->shape.numbers;
    size_t end = hk_bag_start(job, last_bag + 1);
    for (size_t first = hk_bag_start(job, bag); first < end; first += HK_LOCATED_KEYS)
        pool_tile(&at, first, hk_min(HK_LOCATED_KEYS, end - first));
    advance(&at, end);
    free(at.sums);
}

hk_status HK_ISA_NAME(hk_pool_on_cpu)(hk_queue queue, const hk_pool_job *job) {
    (void)queue;
    size_t keys = hk_min(TASK_KEYS, TASK_BYTES / job->shape.row_bytes);
    plan work = {job, hk_max(keys / hk_max(job->batch.n / job->bags, 1), 1), 0};
    hk_parallel(hk_ceil_div(job->bags, work.bags_a_task), pool_task, &work);
    return work.out_of_memory ? hk_fail(HK_ENOMEM, "out of host memory for the sums of a bag") : HK_OK;
}

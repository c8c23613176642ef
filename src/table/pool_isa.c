/* Pooled lookups on the CPU. A task takes whole bags, and combines each one's rows and inner stretches in order. */
#include "hash/backends.h"
#include "rows/cpu.h"
#include "table/pool.h"

#include <stdlib.h>

enum { TASK_KEYS = 4096, FEWEST_TASK_KEYS = 512, TASK_BYTES = 1 << 20 };
enum { AHEAD_BYTES = 4096, MOST_PREFETCHED = 512, MOST_AHEAD = 24 };

typedef struct {
    size_t found;
    double sums[]; /* as a cursor's */
} stretch_result;

typedef struct {
    const hk_pool_job *job;
    size_t bags_a_task;
    uint8_t *stretches; /* NULL if none is inside a bag */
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

HK_HD void combine(cursor *at, const uint8_t *row, size_t i) {
    const hk_pool_job *job = at->job;
    size_t numbers = job->shape.numbers;
    if (job->shape.dtype == HK_FLOAT64)
        combine_doubles(at->sums, (const double *)row, job->weights ? ((const double *)job->weights)[i] : 1, numbers,
                        job->op, !at->found);
    else
        combine_floats(at->sums, hk_widen_floats(job->shape.dtype, row, numbers, at->widened),
                       job->weights ? ((const float *)job->weights)[i] : 1, numbers, job->op, !at->found);
    at->found++;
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
        hk_narrow_floats(job->shape.dtype, at->sums, numbers, out);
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

static void pool_keys(cursor *at, size_t first, size_t end) {
    for (; first < end; first += HK_LOCATED_KEYS) pool_tile(at, first, hk_min(HK_LOCATED_KEYS, end - first));
}

/* The last bag that starts at or before key i. */
static size_t bag_of(const hk_pool_job *job, size_t i) {
    size_t bag = 0;
    for (size_t left = job->bags; left > 1; left -= left / 2)
        if (hk_bag_start(job, bag + left / 2) <= i) bag += left / 2;
    return bag;
}

static bool is_inner(const hk_pool_job *job, size_t stretch) {
    size_t first = stretch * TASK_KEYS;
    return hk_inner_stretches(first, hk_bag_start(job, bag_of(job, first) + 1), TASK_KEYS);
}

/* A 16-bit row is widened beside its sums. */
static size_t sums_bytes(const hk_pool_job *job) { return job->shape.numbers * sizeof(double); }
static size_t result_bytes(const hk_pool_job *job) { return hk_round_up(sizeof(stretch_result) + sums_bytes(job), 64); }

static stretch_result *result_of(const plan *work, size_t stretch) {
    return (stretch_result *)(work->stretches + stretch * result_bytes(work->job));
}

static void stretch_task(void *context, size_t stretch) {
    const plan *work = context;
    if (!is_inner(work->job, stretch)) return;
    stretch_result *result = result_of(work, stretch);
    cursor at = {work->job, 0, SIZE_MAX, 0, 0, result->sums, (float *)result->sums + work->job->shape.numbers};
    pool_keys(&at, stretch * TASK_KEYS, (stretch + 1) * TASK_KEYS);
    result->found = at.found;
}

static void take_stretch(cursor *at, const stretch_result *result) {
    const hk_pool_job *job = at->job;
    if (!result->found) return;
    if (job->shape.dtype == HK_FLOAT64)
        combine_doubles(at->sums, result->sums, 1, job->shape.numbers, job->op, !at->found);
    else
        combine_floats(at->sums, (const float *)result->sums, 1, job->shape.numbers, job->op, !at->found);
    at->found += result->found;
}

static void pool_task(void *context, size_t task) {
    plan *work = context;
    const hk_pool_job *job = work->job;
    size_t bag = task * work->bags_a_task, last_bag = hk_min(bag + work->bags_a_task, job->bags) - 1;
    cursor at = {job, bag, hk_bag_start(job, bag + 1), last_bag, 0, malloc(sums_bytes(job)), NULL};
    if (!at.sums) {
        hk_atomic_store(&work->out_of_memory, 1);
        return;
    }
    at.widened = (float *)at.sums + job->shape.numbers;
    size_t first = hk_bag_start(job, bag), end = hk_bag_start(job, last_bag + 1);
    for (size_t edge = hk_round_up(first, TASK_KEYS); work->stretches && edge < end; edge += TASK_KEYS) {
        pool_keys(&at, first, edge);
        advance(&at, first = edge);
        if (!hk_inner_stretches(edge, at.end, TASK_KEYS)) continue;
        take_stretch(&at, result_of(work, edge / TASK_KEYS));
        first += TASK_KEYS;
    }
    pool_keys(&at, first, end);
    advance(&at, end);
    free(at.sums);
}

hk_status HK_ISA_NAME(hk_pool_on_cpu)(hk_queue queue, const hk_pool_job *job) {
    (void)queue;
    size_t keys = hk_min(hk_max(job->batch.n / hk_thread_count(), FEWEST_TASK_KEYS), TASK_KEYS);
    size_t stretches = job->batch.n / TASK_KEYS;
    keys = hk_min(keys, TASK_BYTES / job->shape.row_bytes);
    plan work = {job, hk_max(keys / hk_max(job->batch.n / job->bags, 1), 1), NULL, 0};
    for (size_t stretch = 0; stretch < stretches && !work.stretches; stretch++)
        if (is_inner(job, stretch)) HK_TRY(hk_malloc(stretches, result_bytes(job), &work.stretches));
    if (work.stretches) hk_parallel(stretches, stretch_task, &work);
    hk_parallel(hk_ceil_div(job->bags, work.bags_a_task), pool_task, &work);
    free(work.stretches);
    return work.out_of_memory ? hk_fail(HK_ENOMEM, "out of host memory for the sums of a bag") : HK_OK;
}

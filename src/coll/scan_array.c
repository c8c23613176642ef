/* A scan of an array that is spread across the PEs. Each scans its own part, the parts' totals go to everybody, and
 * each combines those before its own with its results. A total is taken from the part's last result, and totals are
 * combined in order, in double: so the next part starts from just the value on which this one ended. */
#include "coll/collectives.h"
#include "coll/engine.h"
#include "coll/staging.h"
#include "coll/transport.h"
#include "scan/carry.h"

#include <stdlib.h>

typedef struct {
    hk_scan_job job;
    hk_mark mark;
} spread_scan;

typedef struct {
    const hk_scan_job *job;
    hk_scan_job local; /* Writes float32 to scratch if the results are 16-bit floats, so that they are rounded once. */
    hk_queue queue;
    uint64_t *totals; /* A row for each PE, and one to spare. */
} progress;

/* Combines the last row, in the scan's order, of a part's input or results into `total`. */
static hk_status add_last_row(const progress *scan, const char *array, hk_dtype dtype, uint64_t *total) {
    const hk_scan_job *job = scan->job;
    const hk_runtime *runtime = hk_runtime_of(scan->queue.device);
    size_t row_bytes = job->dim * hk_dtype_bytes(dtype), last = job->reverse ? 0 : job->segments.rows - 1;
    void *row = scan->totals + (size_t)hk_world.size * job->dim;
    HK_TRY(runtime->copy(scan->queue, row, array + last * row_bytes, row_bytes));
    HK_TRY(runtime->stream_wait(scan->queue.stream));
    for (size_t i = 0; i < job->dim; i++)
        total[i] =
            hk_combine_encoded(job->combiner, job->encoding, total[i], hk_load_encoded(job->encoding, dtype, row, i));
    return HK_OK;
}

static hk_status scan_own_part(progress *scan) {
    const hk_scan_job *job = scan->job;
    HK_TRY(hk_malloc((size_t)hk_world.size + 1, job->dim * sizeof(uint64_t), &scan->totals));
    uint64_t *total = scan->totals + (size_t)hk_world.rank * job->dim;
    for (size_t i = 0; i < job->dim; i++) total[i] = hk_empty_result(job);
    if (!job->segments.rows) return HK_OK;
    if (job->out_bytes == 2) {
        scan->local.out_dtype = HK_FLOAT32;
        scan->local.out_bytes = sizeof(float);
        HK_TRY(hk_runtime_of(scan->queue.device)
                   ->alloc_scratch(scan->queue, job->segments.rows * job->dim * sizeof(float), &scan->local.out));
    }
    if (job->exclusive) HK_TRY(add_last_row(scan, job->in, job->in_dtype, total));
    HK_TRY(hk_scan_run(&scan->local, scan->queue.stream));
    return add_last_row(scan, scan->local.out, scan->local.out_dtype, total);
}

/* It fails if the PEs are not in the same scan, whose totals would mean nothing to each other. */
static hk_status share_totals(const progress *scan) {
    const hk_scan_job *job = scan->job;
    hk_collective_call call = {.kind = HK_COLL_ALLGATHER,
                               .dtype = job->out_dtype,
                               .op = job->op,
                               .variant = (uint8_t)(job->exclusive << 1 | job->reverse),
                               .bytes = job->dim * sizeof(uint64_t),
                               .in = (char *)(scan->totals + (size_t)hk_world.rank * job->dim),
                               .out = (char *)scan->totals};
    return hk_collective_start(&call, HK_HOST, NULL);
}

static hk_status add_earlier_parts(const progress *scan) {
    const hk_scan_job *job = scan->job;
    const hk_runtime *runtime = hk_runtime_of(scan->queue.device);
    int first = job->reverse ? hk_world.size - 1 : 0, step = job->reverse ? -1 : 1;
    if (!job->segments.rows || (hk_world.rank == first && scan->local.out == job->out)) return HK_OK;
    uint64_t *carry = scan->totals + (size_t)hk_world.size * job->dim, *placed;
    for (size_t i = 0; i < job->dim; i++) {
        carry[i] = hk_empty_result(job);
        for (int pe = first; pe != hk_world.rank; pe += step)
            carry[i] =
                hk_combine_encoded(job->combiner, job->encoding, carry[i], scan->totals[(size_t)pe * job->dim + i]);
    }
    hk_scan_job last_step = *job;
    last_step.in = scan->local.out;
    last_step.in_dtype = scan->local.out_dtype;
    last_step.in_bytes = scan->local.out_bytes;
    HK_TRY(runtime->alloc_scratch(scan->queue, job->dim * sizeof *carry, &placed));
    hk_status status = runtime->copy(scan->queue, placed, carry, job->dim * sizeof *carry);
    if (status == HK_OK) status = HK_BACKEND(scan->queue.device, hk_carry)->apply(&last_step, placed, scan->queue);
    runtime->free_scratch(scan->queue, placed);
    return status == HK_OK ? runtime->stream_wait(scan->queue.stream) : status;
}

static hk_status run(void *context) {
    spread_scan *call = context;
    progress scan = {.job = &call->job, .local = call->job};
    hk_scope scope;
    hk_status status = hk_device_enter(call->mark.device, &scope);
    if (status != HK_OK) return hk_cluster_agree(status);
    status = hk_mark_follow(&call->mark, &scan.queue);
    status = hk_cluster_agree(status == HK_OK ? scan_own_part(&scan) : status);
    if (status == HK_OK && scan.totals) {
        status = share_totals(&scan);
        if (status == HK_OK) status = add_earlier_parts(&scan);
    }
    if (scan.local.out != call->job.out) hk_runtime_of(scan.queue.device)->free_scratch(scan.queue, scan.local.out);
    free(scan.totals);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_cluster_scan_array(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                                hk_stream stream, hk_request **request) {
    if (request) *request = NULL;
    HK_TRY(hk_check_in_job());
    hk_scan_options ours;
    HK_TRY(hk_copy_options(&ours, sizeof ours, options));
    if (ours.length || ours.offsets || ours.heads)
        return hk_fail(HK_EINVAL, "an array across PEs is scanned whole; expected no length, offsets or heads");
    spread_scan call;
    HK_TRY(hk_scan_plan(in, dtype, n, out, &ours, false, &call.job));
    int device = n ? hk_locate(in, stream) : HK_CPU;
    if (n && hk_locate(out, stream) != device) return hk_fail(HK_EINVAL, "the input and out are on different devices");
    HK_TRY(hk_mark_set(&call.mark, device, stream));
    hk_status status = hk_engine_start_task(run, &call, sizeof call, request);
    if (request && status != HK_OK) hk_mark_drop(&call.mark);
    return status;
}

/* The public calls: checking arguments, and finding the device and the scratch. */
#include "topk/topk.h"

enum { SCRATCH_ALIGNMENT = 16 };

static bool is_empty(const hk_topk_job *job) { return job->rows == 0 || job->k == 0; }

/* Elements from the start of the first row to the end of the last. */
static size_t extent(const hk_topk_job *job) {
    if (job->offsets) return job->length;
    return job->rows && job->length ? hk_size_add(hk_size_mul(job->rows - 1, job->stride), job->length) : 0;
}

static size_t bounds_bytes(const hk_topk_job *job) {
    return hk_topk_is_ragged(job) ? (job->rows + (job->offsets != NULL)) * (job->int32_bounds ? 4 : 8) : 0;
}

/* Fills in all of the job that does not depend on where the arrays are. */
static hk_status describe(hk_dtype dtype, size_t rows, size_t length, size_t k, const hk_topk_options *options,
                          hk_topk_job *job) {
    if (!hk_dtype_is_number(dtype))
        return hk_fail(HK_EINVAL, "top-k needs numbers, not %s",
                       hk_dtype_name(dtype) ? hk_dtype_name(dtype) : "an unknown dtype");
    *job = (hk_topk_job){.lengths = options->lengths,
                         .offsets = options->offsets,
                         .rows = rows,
                         .length = length,
                         .stride = options->stride ? options->stride : length,
                         .k = k,
                         .width = hk_dtype_bytes(dtype),
                         .order = hk_order_of(dtype, options->smallest),
                         .int32_bounds = options->int32_bounds,
                         .sorted = !options->unsorted};
    job->padding = hk_order_worst(job->order);
    if (job->offsets && job->lengths) return hk_fail(HK_EINVAL, "give lengths or offsets, not both");
    if (job->offsets && options->stride) return hk_fail(HK_EINVAL, "rows that are given by offsets have no stride");
    if (job->offsets && rows == 0 && length != 0) return hk_fault_status(HK_FAULT_OFFSETS);
    if (job->stride < length)
        return hk_fail(HK_EINVAL, "the stride, %zu, is less than the length of a row, %zu", job->stride, length);
    if (k > length && !hk_topk_is_ragged(job))
        return hk_fail(HK_EINVAL, "k is %zu, but a row has only %zu elements", k, length);
    if (extent(job) > HK_MAX_TOPK || rows > HK_MAX_TOPK || hk_size_mul(rows, k) > HK_MAX_TOPK)
        return hk_fail(HK_ELIMIT, "top-k takes and gives at most 2^40 numbers in a call");
    return HK_OK;
}

static const char *bounds_name(const hk_topk_job *job) { return job->lengths ? "lengths" : "offsets"; }

/* Checks the arrays against each other, and finds their device. Only the bounds may be on the host instead. */
static hk_status check_arrays(const hk_topk_job *job, const hk_topk_options *options, hk_stream stream, int *device,
                              bool *bounds_on_host) {
    enum { IN, BOUNDS, VALUES, INDICES, SCRATCH, ARRAYS };
    const size_t results = job->rows * job->k;
    const hk_argument arrays[ARRAYS] = {
        {"the input", job->in, extent(job) * job->width, job->width},
        {bounds_name(job), job->lengths ? job->lengths : job->offsets, bounds_bytes(job), job->int32_bounds ? 4 : 8},
        {"values", job->values, job->values ? results * job->width : 0, job->width},
        {"indices", job->indices, job->indices ? results * sizeof(int64_t) : 0, sizeof(int64_t)},
        {"scratch", options->scratch, options->scratch ? options->scratch_bytes : 0, SCRATCH_ALIGNMENT},
    };
    const char *placed = NULL;
    for (size_t i = 0; i < ARRAYS; i++) {
        if (!arrays[i].bytes) continue;
        HK_TRY(hk_check_argument(arrays[i]));
        for (size_t j = 0; j < i && i >= VALUES; j++) HK_TRY(hk_check_apart(arrays[j], arrays[i]));
        int here = hk_locate(arrays[i].start, stream);
        if (i == BOUNDS && (*bounds_on_host = here == HK_CPU)) continue;
        if (placed && here != *device)
            return hk_fail(HK_EINVAL, "%s and %s are on different devices", placed, arrays[i].name);
        placed = arrays[i].name;
        *device = here;
    }
    return HK_OK;
}

typedef struct {
    const hk_topk_job *job;
    const hk_topk_options *options;
} call;

static hk_status run_with_scratch(const void *context, hk_queue queue) {
    const hk_topk_job *job = ((const call *)context)->job;
    const hk_topk_options *options = ((const call *)context)->options;
    const hk_topk_backend *backend = HK_BACKEND(queue.device, hk_topk);
    size_t bytes;
    HK_TRY(backend->scratch_bytes(queue.device, job, &bytes));
    if (options->scratch && options->scratch_bytes < bytes)
        return hk_fail(HK_ESPACE, "this top-k needs %zu bytes of scratch, not %zu", bytes, options->scratch_bytes);
    if (options->scratch || bytes == 0) return backend->run(queue, job, options->scratch);
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    void *scratch = backend->kept_scratch(queue, job, bytes);
    if (scratch) return backend->run(queue, job, scratch);
    HK_TRY(runtime->alloc_scratch(queue, bytes, &scratch));
    hk_status status = backend->run(queue, job, scratch);
    runtime->free_scratch(queue, scratch);
    return status;
}

hk_status hk_topk_by(hk_topk_method method, const void *in, hk_dtype dtype, size_t rows, size_t length, size_t k,
                     void *values, int64_t *indices, const hk_topk_options *theirs, hk_stream stream) {
    hk_topk_options options;
    hk_topk_job job;
    HK_TRY(hk_copy_options(&options, sizeof options, theirs));
    HK_TRY(describe(dtype, rows, length, k, &options, &job));
    job.in = in;
    job.values = values;
    job.indices = indices;
    job.method = method;
    hk_queue queue = {HK_CPU, stream};
    bool bounds_on_host = false;
    HK_TRY(check_arrays(&job, &options, stream, &queue.device, &bounds_on_host));
    if (bounds_on_host && job.offsets) HK_TRY(hk_check_host_offsets(job.offsets, job.int32_bounds, rows, length));
    if (is_empty(&job) || (!values && !indices)) return HK_OK;

    hk_scope scope;
    HK_TRY(hk_device_enter(queue.device, &scope));
    const call whole = {&job, &options};
    hk_status status = bounds_on_host && queue.device != HK_CPU
                           ? hk_run_with_upload(queue, bounds_name(&job), job.lengths ? &job.lengths : &job.offsets,
                                                bounds_bytes(&job), run_with_scratch, &whole)
                           : run_with_scratch(&whole, queue);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_topk(const void *in, hk_dtype dtype, size_t rows, size_t length, size_t k, void *values, int64_t *indices,
                  const hk_topk_options *options, hk_stream stream) {
    return hk_topk_by((hk_topk_method){0}, in, dtype, rows, length, k, values, indices, options, stream);
}

hk_status hk_topk_scratch_bytes(int device, hk_dtype dtype, size_t rows, size_t length, size_t k,
                                const hk_topk_options *theirs, size_t *bytes) {
    if (!bytes) return hk_fail(HK_EINVAL, "bytes is NULL");
    hk_topk_options options;
    hk_topk_job job;
    hk_scope scope;
    HK_TRY(hk_copy_options(&options, sizeof options, theirs));
    HK_TRY(describe(dtype, rows, length, k, &options, &job));
    HK_TRY(hk_device_enter(device, &scope));
    *bytes = 0;
    hk_status status = is_empty(&job) ? HK_OK : HK_BACKEND(device, hk_topk)->scratch_bytes(device, &job, bytes);
    hk_device_leave(&scope);
    return status;
}

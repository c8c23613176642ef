/* hk_scan and hk_reduce: checks the arguments, and hands the job to the device that holds them. */
#include "scan/job.h"

#include "device/stall.h"

static const struct {
    const char *name;
    hk_combiner combiner;
    bool integers_only;
} ops[] = {
    [HK_OP_SUM] = {"sum", HK_COMBINE_ADD, false},     [HK_OP_PROD] = {"prod", HK_COMBINE_MUL, false},
    [HK_OP_MIN] = {"min", HK_COMBINE_MIN, false},     [HK_OP_MAX] = {"max", HK_COMBINE_MIN, false},
    [HK_OP_AND] = {"and", HK_COMBINE_AND, true},      [HK_OP_OR] = {"or", HK_COMBINE_AND, true},
    [HK_OP_XOR] = {"xor", HK_COMBINE_XOR, true},      [HK_OP_MEAN] = {"mean", HK_COMBINE_ADD, false},
    [HK_OP_COUNT] = {"count", HK_COMBINE_ADD, false},
};

const char *hk_op_name(hk_op op) { return (size_t)op < HK_COUNT(ops) ? ops[op].name : NULL; }

static bool holds(hk_dtype wide, hk_dtype narrow) {
    if (wide == narrow || wide == HK_FLOAT64 || narrow == HK_BOOL || narrow == HK_UINT8) return true;
    if (wide == HK_FLOAT32) return narrow == HK_FLOAT16 || narrow == HK_BFLOAT16;
    return (wide == HK_INT64 && narrow == HK_INT32) || ((wide == HK_INT64 || wide == HK_UINT64) && narrow == HK_UINT32);
}

static hk_status choose_out_dtype(hk_dtype dtype, const hk_scan_options *options, hk_dtype *chosen) {
    hk_dtype out = options->out_dtype;
    bool mean = options->op == HK_OP_MEAN;
    if (!hk_op_name(options->op)) return hk_fail(HK_EINVAL, "%d is no operator", options->op);
    if (options->op == HK_OP_COUNT) return hk_fail(HK_EINVAL, "only a table's ranges take the operator \"count\"");
    if (!hk_dtype_is_number(dtype) && dtype != HK_BOOL) return hk_fail(HK_EINVAL, "the input must be numbers or bool");
    if (out == HK_DTYPE_DEFAULT)
        out = mean && !hk_dtype_is_float(dtype) ? HK_FLOAT64 : dtype == HK_BOOL ? HK_INT64 : dtype;
    if (!hk_dtype_is_number(out)) return hk_fail(HK_EINVAL, "the output must be numbers");
    if (!holds(out, dtype))
        return hk_fail(HK_EINVAL, "%s cannot hold every %s; ask for a wider dtype", hk_dtype_name(out),
                       hk_dtype_name(dtype));
    if (hk_dtype_is_float(out) ? ops[options->op].integers_only : mean)
        return hk_fail(HK_EINVAL, "\"%s\" cannot give %s", hk_op_name(options->op), hk_dtype_name(out));
    *chosen = out;
    return HK_OK;
}

hk_status hk_scan_out_dtype(hk_dtype dtype, const hk_scan_options *options, hk_dtype *out_dtype) {
    hk_scan_options ours;
    if (!out_dtype) return hk_fail(HK_EINVAL, "out_dtype is NULL");
    HK_TRY(hk_copy_options(&ours, sizeof ours, options));
    return choose_out_dtype(dtype, &ours, out_dtype);
}

static hk_status plan_segments(size_t n, const hk_scan_options *options, bool reduce, hk_segments *segments) {
    *segments = (hk_segments){n, options->segments, 0, options->offsets, options->heads, options->int32_offsets};
    if ((options->length != 0) + (options->offsets != NULL) + (options->heads != NULL) > 1)
        return hk_fail(HK_EINVAL, "give only one of length, offsets and heads");
    if (options->heads && !reduce) segments->count = 0;
    if (options->heads && reduce && (segments->count > n || (n && !segments->count)))
        return hk_fail(HK_EINVAL, "%zu heads cannot mark %zu segments", n, segments->count);
    if (options->offsets || options->heads) return HK_OK;
    if (options->segments) return hk_fail(HK_EINVAL, "segments is set, but there are no offsets or heads");
    if (options->length && n % options->length)
        return hk_fail(HK_EINVAL, "length %zu does not divide the input's %zu", options->length, n);
    segments->length = options->length ? options->length : hk_max(n, 1);
    segments->count = options->length ? n / options->length : 1;
    return HK_OK;
}

static size_t in_size(const hk_scan_job *job) { return job->segments.rows * job->dim * job->in_bytes; }

static size_t out_size(const hk_scan_job *job) {
    return (job->reduce ? job->segments.count : job->segments.rows) * job->dim * job->out_bytes;
}

static size_t offset_bytes(const hk_segments *segments) { return segments->int32_offsets ? 4 : 8; }

/* The offsets or the heads. */
static const void *marks_of(const hk_segments *segments) {
    return segments->offsets ? segments->offsets : segments->rows ? segments->heads : NULL;
}

static size_t marks_size(const hk_segments *segments) {
    return segments->offsets ? (segments->count + 1) * offset_bytes(segments) : segments->heads ? segments->rows : 0;
}

static hk_status check_array(const char *name, const void *array, size_t size, size_t alignment) {
    if (size && !array) return hk_fail(HK_EINVAL, "%s is NULL", name);
    if (size && (uintptr_t)array % alignment) return hk_fail(HK_EINVAL, "%s is not aligned to its elements", name);
    return HK_OK;
}

static bool overlaps_out(const hk_scan_job *job, const void *array, size_t size) {
    uintptr_t start = (uintptr_t)array, out = (uintptr_t)job->out;
    return size && out_size(job) && start < out + out_size(job) && out < start + size;
}

static hk_status check_arrays(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    if (hk_size_mul(hk_max(segments->rows, segments->count), job->dim) > HK_MAX_SCAN)
        return hk_fail(HK_ELIMIT, "one call takes at most 2^40 numbers");
    HK_TRY(check_array("in", job->in, in_size(job), job->in_bytes));
    HK_TRY(check_array("out", job->out, out_size(job), job->out_bytes));
    if (segments->offsets) HK_TRY(check_array("offsets", segments->offsets, 1, offset_bytes(segments)));
    bool in_place = !job->reduce && job->in == job->out && job->in_bytes == job->out_bytes;
    if (!in_place && overlaps_out(job, job->in, in_size(job))) return hk_fail(HK_EINVAL, "out overlaps the input");
    if (overlaps_out(job, marks_of(segments), marks_size(segments)))
        return hk_fail(HK_EINVAL, "out overlaps the offsets or heads");
    return HK_OK;
}

hk_status hk_scan_plan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options, bool reduce,
                       hk_scan_job *job) {
    hk_scan_options ours;
    hk_dtype out_dtype;
    HK_TRY(hk_copy_options(&ours, sizeof ours, options));
    HK_TRY(choose_out_dtype(dtype, &ours, &out_dtype));
    if (reduce && (ours.exclusive || ours.reverse))
        return hk_fail(HK_EINVAL, "a reduction cannot be exclusive or reverse");
    if (!reduce && ours.op == HK_OP_MEAN) return hk_fail(HK_EINVAL, "a scan cannot take the mean");
    bool real = hk_dtype_is_float(out_dtype);
    size_t out_bytes = hk_dtype_bytes(out_dtype), held_bytes = real ? sizeof(double) : out_bytes;
    *job = (hk_scan_job){
        .in = in,
        .out = out,
        .in_dtype = dtype == HK_BOOL ? HK_UINT8 : dtype,
        .out_dtype = out_dtype,
        .in_bytes = hk_dtype_bytes(dtype),
        .out_bytes = out_bytes,
        .dim = hk_max(ours.dim, 1),
        .op = ours.op,
        .combiner = ops[ours.op].combiner,
        .encoding = {real, hk_flip_for(ours.op, out_dtype, held_bytes), hk_dtype_mask(held_bytes)},
        .reduce = reduce,
        .exclusive = ours.exclusive,
        .reverse = ours.reverse,
    };
    HK_TRY(plan_segments(n, &ours, reduce, &job->segments));
    return check_arrays(job);
}

static hk_status run_on_device(const hk_scan_job *job, hk_queue queue) {
    const hk_scan_backend *backend = HK_BACKEND(queue.device, hk_scan);
    if (!job->reduce || !job->segments.heads) return backend->run(job, queue);
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    int64_t *offsets;
    HK_TRY(runtime->alloc_scratch(queue, (job->segments.count + 1) * sizeof *offsets, &offsets));
    hk_scan_job by_offsets = *job;
    by_offsets.segments = (hk_segments){.rows = job->segments.rows, .count = job->segments.count, .offsets = offsets};
    hk_status status = backend->offsets_from_heads(&job->segments, offsets, queue);
    if (status == HK_OK) status = backend->run(&by_offsets, queue);
    runtime->free_scratch(queue, offsets);
    return status;
}

static hk_status run_with_host_marks(const hk_scan_job *job, hk_queue queue) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (runtime->stream_is_capturing(queue.stream))
        return hk_fail(HK_EINVAL, "a call with offsets or heads in host memory cannot be captured in a graph");
    void *marks;
    HK_TRY(runtime->alloc_scratch(queue, marks_size(&job->segments), &marks));
    hk_scan_job uploaded = *job;
    if (job->segments.offsets)
        uploaded.segments.offsets = marks;
    else
        uploaded.segments.heads = marks;
    hk_status status = runtime->copy(queue, marks, marks_of(&job->segments), marks_size(&job->segments));
    if (status == HK_OK) status = run_on_device(&uploaded, queue);
    runtime->free_scratch(queue, marks);
    if (status == HK_OK) status = runtime->stream_wait(queue.stream);
    return status == HK_OK ? hk_stall_take(queue.device) : status;
}

hk_status hk_scan_run(const hk_scan_job *job, hk_stream stream) {
    const void *marks = marks_of(&job->segments), *in = in_size(job) ? job->in : NULL;
    const void *out = out_size(job) ? job->out : NULL, *first = in ? in : out ? out : marks;
    hk_queue queue = {hk_locate(first, stream), stream};
    int marks_device = marks ? hk_locate(marks, stream) : queue.device;
    if (out && out != first && hk_locate(out, stream) != queue.device)
        return hk_fail(HK_EINVAL, "the input and out are on different devices");
    if (marks_device != queue.device && marks_device != HK_CPU)
        return hk_fail(HK_EINVAL, "the offsets or heads are on a GPU that does not hold the input");
    if (job->segments.offsets && marks_device == HK_CPU) HK_TRY(hk_check_host_offsets(&job->segments));
    if (job->reduce && job->segments.heads && marks_device == HK_CPU) HK_TRY(hk_check_host_heads(&job->segments));
    if (!first) return HK_OK;
    hk_scope scope;
    HK_TRY(hk_device_enter(queue.device, &scope));
    hk_status status = marks_device == queue.device ? run_on_device(job, queue) : run_with_host_marks(job, queue);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_scan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                  hk_stream stream) {
    hk_scan_job job;
    HK_TRY(hk_scan_plan(in, dtype, n, out, options, false, &job));
    return hk_scan_run(&job, stream);
}

hk_status hk_reduce(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                    hk_stream stream) {
    hk_scan_job job;
    HK_TRY(hk_scan_plan(in, dtype, n, out, options, true, &job));
    return hk_scan_run(&job, stream);
}

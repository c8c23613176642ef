/* hk_scan and hk_reduce: checks the arguments, and hands the job to the device that holds them. */
#include "scan/job.h"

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

static const char *marks_name(const hk_segments *segments) { return segments->offsets ? "offsets" : "heads"; }

static hk_status check_arrays(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    if (hk_size_mul(hk_max(segments->rows, segments->count), job->dim) > HK_MAX_SCAN)
        return hk_fail(HK_ELIMIT, "one call takes at most 2^40 numbers");
    hk_argument in = {"in", job->in, in_size(job), job->in_bytes},
                out = {"out", job->out, out_size(job), job->out_bytes};
    hk_argument marks = {marks_name(segments), marks_of(segments), marks_size(segments),
                         segments->offsets ? offset_bytes(segments) : 1};
    HK_TRY(hk_check_argument(in));
    HK_TRY(hk_check_argument(out));
    HK_TRY(hk_check_argument(marks));
    bool in_place = !job->reduce && job->in == job->out && job->in_bytes == job->out_bytes;
    if (!in_place && !job->strides.run) HK_TRY(hk_check_apart(in, out));
    return hk_check_apart(marks, out);
}

static hk_status check_host_marks(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    if (segments->offsets)
        return hk_check_host_offsets(segments->offsets, segments->int32_offsets, segments->count, segments->rows);
    if (!job->reduce || !segments->heads) return HK_OK;
    size_t found = segments->rows != 0;
    for (size_t row = 1; row < segments->rows; row++) found += hk_heads(segments)[row] != 0;
    if (found == segments->count) return HK_OK;
    return hk_fail(HK_EINVAL, "the heads mark %zu segments, not %zu", found, segments->count);
}

static hk_status plan(const void *in, hk_strides strides, hk_dtype dtype, size_t n, void *out,
                      const hk_scan_options *options, bool reduce, hk_scan_job *job) {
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
        .strides = strides,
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

hk_status hk_scan_plan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options, bool reduce,
                       hk_scan_job *job) {
    return plan(in, (hk_strides){0}, dtype, n, out, options, reduce, job);
}

static bool is_copy(const hk_scan_job *job) {
    return job->segments.length == 1 && job->segments.rows && job->in_dtype == job->out_dtype && !job->exclusive &&
           !job->strides.run;
}

static hk_status run_on_device(const void *context, hk_queue queue) {
    const hk_scan_job *job = context;
    const hk_scan_backend *backend = HK_BACKEND(queue.device, hk_scan);
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (is_copy(job)) return job->in == job->out ? HK_OK : runtime->copy(queue, job->out, job->in, in_size(job));
    if (!job->reduce || !job->segments.heads) return backend->run(job, queue);
    int64_t *offsets;
    HK_TRY(runtime->alloc_scratch(queue, (job->segments.count + 1) * sizeof *offsets, &offsets));
    hk_scan_job by_offsets = *job;
    by_offsets.segments = (hk_segments){.rows = job->segments.rows, .count = job->segments.count, .offsets = offsets};
    hk_status status = backend->offsets_from_heads(&job->segments, offsets, queue);
    if (status == HK_OK) status = backend->run(&by_offsets, queue);
    runtime->free_scratch(queue, offsets);
    return status;
}

static hk_status run_with_host_marks(hk_scan_job job, hk_queue queue) {
    hk_segments *segments = &job.segments;
    return hk_run_with_upload(queue, marks_name(segments), segments->offsets ? &segments->offsets : &segments->heads,
                              marks_size(segments), run_on_device, &job);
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
    if (marks_device == HK_CPU) HK_TRY(check_host_marks(job));
    if (!first) return HK_OK;
    hk_scope scope;
    HK_TRY(hk_device_enter(queue.device, &scope));
    hk_status status = marks_device == queue.device ? run_on_device(job, queue) : run_with_host_marks(*job, queue);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_scan_strided(const void *in, hk_strides strides, hk_dtype dtype, size_t n, void *out,
                          const hk_scan_options *options, bool reduce, hk_stream stream) {
    hk_scan_job job;
    HK_TRY(plan(in, strides, dtype, n, out, options, reduce, &job));
    return hk_scan_run(&job, stream);
}

hk_status hk_scan(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                  hk_stream stream) {
    return hk_scan_strided(in, (hk_strides){0}, dtype, n, out, options, false, stream);
}

hk_status hk_reduce(const void *in, hk_dtype dtype, size_t n, void *out, const hk_scan_options *options,
                    hk_stream stream) {
    return hk_scan_strided(in, (hk_strides){0}, dtype, n, out, options, true, stream);
}

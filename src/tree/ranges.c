/* The order of the steps in ranges.h, and their scratch memory. */
#include "tree/tree.h"

/* Pieces get longer so that their words take no more than this, besides a piece for each range. */
enum { MOST_PIECE_CELLS = 1 << 22 };

hk_status hk_aggregate_dtype(hk_dtype dtype, hk_op op, hk_dtype *out_dtype) {
    if (!out_dtype) return hk_fail(HK_EINVAL, "out_dtype is NULL");
    if (!hk_dtype_is_number(dtype)) return hk_fail(HK_EINVAL, "only rows of numbers can be aggregated");
    bool is_signed = dtype == HK_INT32 || dtype == HK_INT64;
    switch (op) {
    case HK_OP_SUM: *out_dtype = hk_dtype_is_float(dtype) ? HK_FLOAT64 : is_signed ? HK_INT64 : HK_UINT64; break;
    case HK_OP_MIN:
    case HK_OP_MAX: *out_dtype = dtype; break;
    case HK_OP_MEAN: *out_dtype = HK_FLOAT64; break;
    case HK_OP_COUNT: *out_dtype = HK_INT64; break;
    default: return hk_fail(HK_EINVAL, "the operator of a range must be sum, min, max, mean or count");
    }
    return HK_OK;
}

static hk_ranges ranges_of(const hk_tree_index *index, const void *lo, const void *hi, size_t n, size_t limit) {
    return (hk_ranges){.state = index->state,
                       .report = index->report,
                       .key = index->key,
                       .rows = index->rows,
                       .lo = lo,
                       .hi = hi,
                       .n = n,
                       .limit = limit};
}

hk_status hk_tree_count(const hk_tree_index *index, hk_queue queue, const void *lo, const void *hi, size_t n,
                        int64_t *counts) {
    hk_ranges ranges = ranges_of(index, lo, hi, n, HK_NO_LIMIT);
    ranges.counts = counts;
    return index->backend->find_ranges(queue, &ranges);
}

static hk_status alloc_ranges(hk_queue queue, hk_ranges *ranges, int64_t *offsets) {
    size_t bytes = ranges->n * sizeof(hk_cursor) + (offsets ? 0 : (ranges->n + 1) * sizeof *offsets);
    HK_TRY(hk_runtime_of(queue.device)->alloc_scratch(queue, bytes, &ranges->starts));
    ranges->offsets = offsets ? offsets : (int64_t *)(ranges->starts + ranges->n);
    ranges->counts = ranges->offsets + 1;
    return HK_OK;
}

void hk_ranges_free(hk_queue queue, const hk_ranges *ranges) {
    hk_runtime_of(queue.device)->free_scratch(queue, ranges->starts);
}

/* Turns the n counts after offsets[0] into offsets, and waits for the last. */
static hk_status add_up(hk_queue queue, hk_tree_report *report, int64_t *offsets, size_t n, size_t *total) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (n > 1) HK_TRY(hk_scan(offsets + 1, HK_INT64, n, offsets + 1, NULL, queue.stream));
    HK_TRY(runtime->copy(queue, &report->total, offsets + n, sizeof report->total));
    HK_TRY(runtime->stream_wait(queue.stream));
    *total = report->total;
    return HK_OK;
}

hk_status hk_ranges_find(const hk_tree_index *index, hk_queue queue, const void *lo, const void *hi, size_t n,
                         size_t limit, int64_t *offsets, hk_ranges *ranges) {
    *ranges = ranges_of(index, lo, hi, n, limit);
    if (hk_size_mul(n, hk_min(limit, hk_tree_usage_bound(index).keys)) > INT64_MAX)
        return hk_fail(HK_ELIMIT, "%zu ranges of this table could hold more than 2^63 rows", n);
    HK_TRY(alloc_ranges(queue, ranges, offsets));
    HK_TRY(n ? index->backend->find_ranges(queue, ranges)
             : hk_runtime_of(queue.device)->fill(queue, ranges->offsets, 0, sizeof *offsets));
    return add_up(queue, index->report, ranges->offsets, n, &ranges->total);
}

hk_status hk_tree_copy_out(const hk_tree_index *index, hk_queue queue, size_t rank, size_t n, hk_batch *out) {
    size_t capacity = out->n;
    out->n = n;
    if (n > capacity) return HK_ESPACE;
    hk_ranges ranges = ranges_of(index, NULL, NULL, 1, rank);
    ranges.total = n;
    HK_TRY(alloc_ranges(queue, &ranges, NULL));
    hk_status status = index->backend->steps->range_from_rank(queue, &ranges, 1);
    if (status == HK_OK) status = index->backend->copy_ranges(queue, &ranges, out);
    hk_ranges_free(queue, &ranges);
    return status;
}

hk_status hk_ranges_row_bytes(const hk_tree_index *index, hk_queue queue, const hk_ranges *ranges, size_t *bytes) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_fold_job job = {.ranges = *ranges, .piece_entries = index->backend->piece_entries};
    HK_TRY(runtime->alloc_scratch(queue, sizeof *job.firsts, &job.firsts));
    hk_status status = runtime->fill(queue, job.firsts, 0, sizeof *job.firsts);
    if (status == HK_OK)
        status = index->backend->steps->measure_rows(queue, &job, hk_ceil_div(ranges->total, job.piece_entries));
    if (status == HK_OK) status = runtime->copy(queue, bytes, job.firsts, sizeof *bytes);
    runtime->free_scratch(queue, job.firsts);
    return status == HK_OK ? runtime->stream_wait(queue.stream) : status;
}

static uint64_t identity_of(hk_dtype dtype, hk_op op) {
    if (op != HK_OP_MIN && op != HK_OP_MAX) return 0;
    if (hk_dtype_is_float(dtype)) return hk_double_bits(op == HK_OP_MIN ? __builtin_inf() : -__builtin_inf());
    bool is_signed = dtype == HK_INT32 || dtype == HK_INT64;
    uint64_t greatest = UINT64_MAX >> (64 - 8 * hk_dtype_bytes(dtype) + is_signed);
    return op == HK_OP_MIN ? greatest : is_signed ? ~greatest : 0;
}

hk_status hk_fold_prepare(hk_fold_job *job) {
    hk_dtype dtype = job->ranges.rows.dtype;
    HK_TRY(hk_aggregate_dtype(dtype, job->op, &job->out_dtype));
    job->kind = job->op == HK_OP_MIN || job->op == HK_OP_MAX ? HK_FOLD_EXTREME
                : hk_dtype_is_float(dtype)                   ? HK_FOLD_FLOATS
                                                             : HK_FOLD_INTEGERS;
    job->number_bytes = (unsigned)hk_dtype_bytes(dtype);
    job->identity = identity_of(dtype, job->op);
    return HK_OK;
}

/* Joins the pieces of each range: into totals, or if `totals` is NULL into what comes before each piece, in place. */
static hk_status join_pieces(hk_queue queue, const hk_fold_job *job, uint64_t *words, bool firsts, uint64_t *totals) {
    hk_dtype dtype = job->ranges.rows.dtype;
    bool extreme = firsts && job->kind == HK_FOLD_EXTREME;
    hk_dtype wide = firsts && hk_dtype_is_float(dtype) ? HK_FLOAT64 : dtype == HK_UINT64 ? HK_UINT64 : HK_INT64;
    hk_scan_options options = {.size = sizeof options,
                               .op = extreme ? job->op : HK_OP_SUM,
                               .dim = job->ranges.rows.numbers,
                               .offsets = job->piece_offsets,
                               .segments = job->ranges.n,
                               .exclusive = !totals};
    return totals ? hk_reduce(words, wide, job->pieces, totals, &options, queue.stream)
                  : hk_scan(words, wide, job->pieces, words, &options, queue.stream);
}

static hk_status fold_cut_ranges(const hk_tree_backend *backend, hk_queue queue, hk_fold_job *job, bool running) {
    size_t cells = job->pieces * job->ranges.rows.numbers, range_cells = job->ranges.n * job->ranges.rows.numbers;
    uint64_t *totals = job->seconds + cells;
    HK_TRY(backend->fold(queue, job, false));
    HK_TRY(join_pieces(queue, job, job->firsts, true, running ? NULL : totals));
    HK_TRY(join_pieces(queue, job, job->seconds, false, running ? NULL : totals + range_cells));
    if (running) return backend->fold(queue, job, true);
    job->firsts = totals;
    job->seconds = totals + range_cells;
    return backend->steps->conclude_range(queue, job, range_cells);
}

static hk_status fold_pieces(const hk_tree_backend *backend, hk_queue queue, hk_fold_job *job, bool running) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    size_t n = job->ranges.n, columns = job->ranges.rows.numbers;
    if (job->ranges.total > job->piece_entries) {
        HK_TRY(backend->steps->count_pieces(queue, job, n));
        HK_TRY(add_up(queue, job->ranges.report, job->piece_offsets, n, &job->pieces));
    }
    if (job->pieces == n) return backend->fold(queue, job, running);
    uint64_t *words;
    HK_TRY(runtime->alloc_scratch(queue, hk_size_mul(job->pieces + (running ? 0 : n), 2 * columns * sizeof *words),
                                  &words));
    job->firsts = words;
    job->seconds = words + job->pieces * columns;
    hk_status status = fold_cut_ranges(backend, queue, job, running);
    runtime->free_scratch(queue, words);
    return status;
}

hk_status hk_ranges_fold(const hk_tree_index *index, hk_queue queue, const hk_ranges *ranges, hk_op op, bool running,
                         void *values) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_fold_job job = {.ranges = *ranges, .op = op, .values = values, .pieces = ranges->n};
    HK_TRY(hk_fold_prepare(&job));
    if (!ranges->n) return HK_OK;
    job.piece_entries =
        hk_max(index->backend->fold_entries(ranges), ranges->total / hk_max(MOST_PIECE_CELLS / index->rows.numbers, 1));
    HK_TRY(runtime->alloc_scratch(queue, (ranges->n + 1) * sizeof *job.piece_offsets, &job.piece_offsets));
    index->report->overflow = 0;
    hk_status status = fold_pieces(index->backend, queue, &job, running);
    runtime->free_scratch(queue, job.piece_offsets);
    if (status == HK_OK) status = runtime->stream_wait(queue.stream);
    if (status != HK_OK || !index->report->overflow) return status;
    return hk_fail(HK_ELIMIT, "a sum overflows %s", hk_dtype_name(job.out_dtype));
}

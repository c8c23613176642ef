/* The queries of an ordered table that need it still: they hold the write lock, and take a turn among its writes. */
#include "table/call.h"
#include "tree/tree.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    hk_call call; /* Its keys are the queries, or the ranges' low ends. */
    hk_call out;  /* the keys and rows that it gives */
    hk_transfer transfer;
    hk_extra hi, numbers, values;
    size_t value_bytes, limit, *total;
    hk_op op;
    hk_tree_paths *paths;
} query;

hk_status hk_table_need_order(const hk_table *table, const char *call) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (table->options.index == HK_INDEX_ORDERED) return HK_OK;
    return hk_fail(HK_EINVAL, "%s needs an ordered index, and the table has a hash index", call);
}

static hk_status parse_keys(query *q, const char *call, hk_table *table, const void *keys, size_t n, hk_stream stream) {
    *q = (query){.limit = HK_NO_LIMIT};
    HK_TRY(hk_table_need_order(table, call));
    return hk_call_parse(&q->call, table, keys, NULL, NULL, n, HK_KEYS, stream);
}

static hk_status parse_ranges(query *q, const char *call, hk_table *table, const void *lo, const void *hi, size_t n,
                              hk_stream stream) {
    if (n && (!lo || !hi)) return hk_fail(HK_EINVAL, "%s is NULL", lo ? "hi" : "lo");
    HK_TRY(parse_keys(q, call, table, lo, n, stream));
    HK_TRY(hk_call_add(&q->call, &q->hi, "hi", n ? hi : NULL, sizeof(uint64_t)));
    return q->hi.on_host ? hk_batch_check(&table->shape, &(hk_batch){.keys.data = q->hi.given, .n = n}, true, false)
                         : HK_OK;
}

/* What a query needs to know before it returns, beside whatever goes to host arrays. */
typedef enum { NEEDS_NOTHING, NEEDS_SIZES } query_need;

typedef hk_status query_body(query *q, const hk_tree_index *tree, hk_queue queue);

static hk_status run_locked(query *q, query_body *body, query_need need) {
    hk_call *call = &q->call;
    hk_table *table = call->table;
    HK_TRY(hk_call_refuse_capture(call));
    call->on_gpu |= q->out.on_gpu ? HK_OTHERS : 0;
    call->on_host |= q->out.on_host || !call->on_gpu ? HK_OTHERS : 0;
    if (call->on_host || need == NEEDS_SIZES) HK_TRY(hk_table_settle(table));
    /* A range of fixed-size rows on the GPU waits for its size, but not for its end. */
    bool waits = call->on_host || (need == NEEDS_SIZES && (q->values.given || q->out.batch.rows.offsets));
    if (table->queue.device == HK_CPU) call->on_host = q->out.on_host = 0, call->stream = HK_HOST;
    if (!waits) HK_TRY(hk_table_follow_writes(table, call->stream));
    hk_status status = hk_transfer_begin(&q->transfer, call, HK_KEYS, 0);
    if (status == HK_OK) status = hk_transfer_add(&q->transfer, &q->hi, call->batch.n * table->shape.key_bytes, true);
    if (status == HK_OK) status = body(q, &table->tree, q->transfer.queue);
    if (status == HK_OK) status = hk_transfer_download_extra(&q->transfer, &q->numbers);
    if (status == HK_OK) status = hk_transfer_download_extra(&q->transfer, &q->values);
    status = hk_transfer_end(&q->transfer, waits, status);
    HK_TRY(waits ? hk_table_take_fault(table) : hk_table_note_write(table, call->stream));
    return status;
}

static hk_status run(query *q, query_body *body, query_need need) {
    hk_scope scope;
    HK_TRY(hk_table_lock(q->call.table, &scope));
    return hk_table_unlock(q->call.table, &scope, run_locked(q, body, need));
}

/* ---- Rank and count ---- */

static hk_status rank_or_count(query *q, const hk_tree_index *tree, hk_queue queue) {
    hk_batch batch = q->transfer.batch;
    HK_TRY(hk_transfer_add(&q->transfer, &q->numbers, batch.n * sizeof(int64_t), false));
    if (q->hi.given) return hk_tree_count(tree, queue, batch.keys.data, q->hi.there, batch.n, q->numbers.there);
    batch.lookup = HK_RANK;
    batch.rows.data = q->numbers.there;
    return hk_tree_read(tree, queue, &batch);
}

static hk_status give_numbers(query *q, const char *name, int64_t *numbers) {
    HK_TRY(hk_call_add(&q->call, &q->numbers, name, numbers, sizeof *numbers));
    return numbers && q->call.batch.n ? run(q, rank_or_count, NEEDS_NOTHING) : hk_call_refuse_capture(&q->call);
}

hk_status hk_table_rank(hk_table *table, const void *keys, size_t n, int64_t *ranks, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_RANK, n, keys, .numbers = ranks}, stream);
    query q;
    HK_TRY(parse_keys(&q, "rank", table, keys, n, stream));
    return give_numbers(&q, "ranks", ranks);
}

hk_status hk_table_count(hk_table *table, const void *lo, const void *hi, size_t n, int64_t *counts, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_COUNT, n, lo, hi, .numbers = counts}, stream);
    query q;
    HK_TRY(parse_ranges(&q, "count", table, lo, hi, n, stream));
    return give_numbers(&q, "counts", counts);
}

/* ---- Range, aggregate and running ---- */

static hk_status copy_entries(query *q, const hk_tree_index *tree, hk_queue queue, const hk_ranges *ranges) {
    hk_batch there;
    q->out.batch.n = ranges->total;
    HK_TRY(hk_transfer_add_outputs(&q->transfer, &q->out, &there));
    hk_status status = tree->backend->copy_ranges(queue, ranges, &there);
    if (status == HK_OK) status = hk_transfer_download_outputs(&q->transfer, &q->out, &there);
    q->out.batch.rows.size = there.rows.size;
    return status;
}

static hk_status use_ranges(query *q, const hk_tree_index *tree, hk_queue queue, const hk_ranges *ranges) {
    bool copies = hk_column_is_used(&q->out.batch.keys) || hk_column_is_used(&q->out.batch.rows);
    size_t columns = tree->rows.numbers;
    if (q->total) {
        size_t capacity = *q->total;
        *q->total = ranges->total;
        if (!copies && !q->values.given) return HK_OK;
        if (hk_size_mul(ranges->total, columns) > HK_MAX_SCAN)
            return hk_fail(HK_ELIMIT, "the ranges hold %zu rows, past a call's limit of %zu numbers", ranges->total,
                           HK_MAX_SCAN);
        if (ranges->total > capacity) {
            if (q->out.batch.rows.offsets) HK_TRY(hk_ranges_row_bytes(tree, queue, ranges, &q->out.batch.rows.size));
            return hk_fail(HK_ESPACE, "there is room for %zu rows, and the ranges hold %zu", capacity, ranges->total);
        }
    }
    if (copies) HK_TRY(copy_entries(q, tree, queue, ranges));
    if (!q->values.given) return HK_OK;
    size_t rows = q->total ? ranges->total : ranges->n;
    HK_TRY(hk_transfer_add(&q->transfer, &q->values, hk_size_mul(rows, columns * q->value_bytes), false));
    return hk_ranges_fold(tree, queue, ranges, q->op, q->total, q->values.there);
}

static hk_status answer_ranges(query *q, const hk_tree_index *tree, hk_queue queue) {
    const hk_batch *lo = &q->transfer.batch;
    hk_ranges ranges;
    HK_TRY(hk_transfer_add(&q->transfer, &q->numbers, (lo->n + 1) * sizeof(int64_t), false));
    hk_status status =
        hk_ranges_find(tree, queue, lo->keys.data, q->hi.there, lo->n, q->limit, q->numbers.there, &ranges);
    if (status == HK_OK) status = hk_table_take_fault(q->call.table);
    if (status == HK_OK) status = use_ranges(q, tree, queue, &ranges);
    hk_ranges_free(queue, &ranges);
    return status;
}

static hk_status parse_values(query *q, hk_op op, void *values) {
    hk_dtype dtype;
    HK_TRY(hk_aggregate_dtype(q->call.table->options.dtype, q->op = op, &dtype));
    q->value_bytes = hk_dtype_bytes(dtype);
    return hk_call_add(&q->call, &q->values, "values", values, q->value_bytes);
}

static hk_status give_entries(query *q, void *keys, void *rows, int64_t *offsets, size_t *total) {
    if (!(q->total = total)) return hk_fail(HK_EINVAL, "total is NULL");
    HK_TRY(hk_call_add(&q->call, &q->numbers, "offsets", offsets, sizeof *offsets));
    HK_TRY(hk_call_parse(&q->out, q->call.table, keys, rows, NULL, 0, 0, q->call.stream));
    hk_status status = run(q, answer_ranges, NEEDS_SIZES);
    return hk_call_report_size("rows", rows, &q->out.batch.rows, status);
}

hk_status hk_table_range(hk_table *table, const void *lo, const void *hi, size_t n, size_t limit, void *keys,
                         void *rows, int64_t *offsets, size_t *total, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table,
                                 (hk_table_request){HK_DO_RANGE, n, lo, hi, .count = limit, .out_keys = keys,
                                                    .out_rows = rows, .numbers = offsets, .total = total},
                                 stream);
    query q;
    HK_TRY(parse_ranges(&q, "range", table, lo, hi, n, stream));
    q.limit = limit;
    return give_entries(&q, keys, rows, offsets, total);
}

hk_status hk_table_aggregate(hk_table *table, const void *lo, const void *hi, size_t n, hk_op op, void *values,
                             hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(
            table, (hk_table_request){HK_DO_AGGREGATE, n, lo, hi, .choice = op, .out_rows = values}, stream);
    query q;
    HK_TRY(parse_ranges(&q, "aggregate", table, lo, hi, n, stream));
    HK_TRY(parse_values(&q, op, values));
    return n && values ? run(&q, answer_ranges, NEEDS_SIZES) : hk_call_refuse_capture(&q.call);
}

hk_status hk_table_running(hk_table *table, const void *lo, const void *hi, size_t n, hk_op op, void *keys,
                           void *values, int64_t *offsets, size_t *total, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table,
                                 (hk_table_request){HK_DO_RUNNING, n, lo, hi, .choice = op, .out_keys = keys,
                                                    .out_rows = values, .numbers = offsets, .total = total},
                                 stream);
    query q;
    HK_TRY(parse_ranges(&q, "running", table, lo, hi, n, stream));
    HK_TRY(parse_values(&q, op, values));
    return give_entries(&q, keys, NULL, offsets, total);
}

hk_status hk_table_places_between(hk_table *table, const void *lo, const void *hi, size_t *first, size_t *count) {
    const hk_tree_index *tree = &table->tree;
    uint64_t ends[2][2], *there;
    for (int end = 0; end < 2; end++) {
        const void *given = end ? hi : lo;
        hk_tree_key_store(tree->words, tree->key, ends[end], 0,
                          end ? hk_greatest_key(&tree->arrays) : (hk_tree_key){0});
        if (tree->key == HK_KEY_FLOAT64) ends[end][0] = hk_double_bits(end ? INFINITY : -INFINITY);
        if (given) memcpy(ends[end], given, table->shape.key_bytes);
        HK_TRY(hk_fault_status(hk_word_key_fault(&table->shape, ends[end][0])));
    }
    HK_TRY(table->runtime->alloc_scratch(table->queue, sizeof ends, &there));
    hk_ranges range = {0};
    hk_cursor start = {0};
    hk_status status = table->runtime->copy(table->queue, there, ends, sizeof ends);
    if (status == HK_OK) status = hk_ranges_find(tree, table->queue, there, there + 2, 1, HK_NO_LIMIT, NULL, &range);
    if (status == HK_OK) status = table->runtime->copy(table->queue, &start, range.starts, sizeof start);
    if (status == HK_OK) status = table->runtime->stream_wait(table->queue.stream);
    hk_ranges_free(table->queue, &range);
    table->runtime->free_scratch(table->queue, there);
    *first = start.rank;
    *count = range.total;
    return status;
}

/* ---- Paths for regrouping, and checks ---- */

static hk_status trace(query *q, const hk_tree_index *tree, hk_queue queue) {
    hk_tree_state state;
    size_t keys, n = q->call.batch.n;
    HK_TRY(hk_tree_fetch_state(tree, queue, &state, &keys));
    q->paths->levels = 2 * (size_t)state.tree.height;
    HK_TRY(hk_malloc(n, q->paths->levels * sizeof(uint64_t), &q->paths->nodes));
    q->values = (hk_extra){q->paths->nodes, q->paths->nodes, .on_host = true};
    HK_TRY(hk_transfer_add(&q->transfer, &q->values, n * q->paths->levels * sizeof(uint64_t), false));
    hk_trace_job job = {tree->state, tree->report, tree->key, q->transfer.batch.keys.data, q->values.there};
    return n ? tree->backend->steps->trace_path(queue, &job, n) : HK_OK;
}

hk_status hk_table_paths(hk_table *table, const void *keys, size_t n, hk_stream stream, hk_tree_paths *paths) {
    query q;
    *paths = (hk_tree_paths){0};
    HK_TRY(parse_keys(&q, "regroup", table, keys, n, stream));
    q.paths = paths;
    q.call.on_host |= HK_OTHERS;
    hk_status status = run(&q, trace, NEEDS_SIZES);
    if (status != HK_OK) free(paths->nodes);
    return status;
}

hk_status hk_table_check(hk_table *table) {
    hk_scope scope;
    HK_TRY(hk_table_need_order(table, "a check"));
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle(table);
    return hk_table_unlock(table, &scope, status == HK_OK ? hk_tree_check(&table->tree, table->queue) : status);
}

/* The whole table as of one moment. Holding the write lock keeps it still, and keyed reads never take that. */
#include "table/call.h"

#include <stdlib.h>

enum { CHUNK_BYTES = 16 << 20 };

/* Copies a range of places to the call's arrays. call->batch has their capacities, and then what they hold or need. */
static hk_status copy_out(hk_call *call, size_t first, size_t places) {
    const hk_table *table = call->table;
    if (table->queue.device == HK_CPU) return table->index->copy_out(table, table->queue, first, places, &call->batch);
    hk_transfer transfer;
    hk_status status = hk_transfer_begin(&transfer, call, 0, call->batch.n);
    if (status == HK_OK) status = table->index->copy_out(table, transfer.queue, first, places, &transfer.batch);
    if (status == HK_OK) status = hk_transfer_download(&transfer, HK_KEYS | HK_ROWS);
    call->batch.n = transfer.batch.n;
    call->batch.keys.size = transfer.batch.keys.size;
    call->batch.rows.size = transfer.batch.rows.size;
    return hk_transfer_end(&transfer, true, status);
}

static void free_column(hk_bytes *column) {
    free(column->data);
    free(column->offsets);
    column->data = column->offsets = NULL;
}

/* So that a second try succeeds, though chunks differ or others write meanwhile. */
static size_t with_margin(size_t needed, size_t each) {
    enum { FEW_ITEMS = 64, FEW_BYTES = 1 << 20 };
    return hk_size_add(needed, needed / 8 + hk_min(FEW_ITEMS, FEW_BYTES / hk_max(each, 1)));
}

static hk_status alloc_column(hk_bytes *column, size_t each, size_t n, size_t string_bytes) {
    free_column(column);
    if (each) return hk_malloc(n, each, &column->data);
    column->size = hk_max(column->size, with_margin(string_bytes, 1));
    HK_TRY(hk_malloc(hk_size_add(n, 1), sizeof *column->offsets, &column->offsets));
    return hk_malloc(column->size, 1, &column->data);
}

/* Gives the host arrays of `buffers` room for at least `needed`. */
static hk_status enlarge(hk_call *buffers, const hk_batch *needed) {
    const hk_shape *shape = &buffers->table->shape;
    hk_batch *batch = &buffers->batch;
    batch->n = hk_max(batch->n, with_margin(needed->n, shape->row_bytes));
    HK_TRY(alloc_column(&batch->keys, shape->key_bytes, batch->n, needed->keys.size));
    return alloc_column(&batch->rows, shape->row_bytes, batch->n, needed->rows.size);
}

static void free_buffers(hk_call *buffers) {
    free_column(&buffers->batch.keys);
    free_column(&buffers->batch.rows);
}

/* Keys lie evenly over the places, so equal ranges of them make chunks of about equal size. Returns their length. */
static size_t plan_chunks(const hk_shape *shape, const hk_index_size *size, hk_batch *typical) {
    size_t bytes = size->keys * (shape->key_bytes + shape->row_bytes + 8) + size->key_bytes + size->row_bytes;
    size_t chunks = bytes / CHUNK_BYTES + 1;
    *typical = (hk_batch){
        .n = size->keys / chunks, .keys.size = size->key_bytes / chunks, .rows.size = size->row_bytes / chunks};
    return hk_ceil_div(size->places, chunks);
}

/* A column as the public calls take it. */
static void *as_argument(const hk_bytes *column) { return column->offsets ? (void *)column : column->data; }

static hk_status show(hk_table_visitor *visit, void *context, const hk_batch *chunk) {
    return chunk->n ? visit(context, as_argument(&chunk->keys), as_argument(&chunk->rows), chunk->n) : HK_OK;
}

static hk_status visit_chunks(hk_table *table, const hk_index_size *size, hk_table_visitor *visit, void *context) {
    hk_call buffers = {.table = table, .stream = HK_HOST, .on_host = HK_KEYS | HK_ROWS};
    hk_batch typical;
    size_t step = plan_chunks(&table->shape, size, &typical);
    hk_status status = enlarge(&buffers, &typical);
    for (size_t first = 0; first < size->places && size->keys && status == HK_OK;) {
        hk_call chunk = buffers;
        status = copy_out(&chunk, first, hk_min(step, size->places - first));
        if (status == HK_ESPACE) {
            status = enlarge(&buffers, &chunk.batch);
            continue;
        }
        if (status == HK_OK) status = show(visit, context, &chunk.batch);
        first += step;
    }
    free_buffers(&buffers);
    return status;
}

/* A table elsewhere stands still for one call only, so it comes as one chunk. */
static hk_status visit_whole(hk_table *table, hk_table_visitor *visit, void *context) {
    hk_call buffers = {.table = table};
    hk_batch all = {0};
    hk_status status = HK_ESPACE;
    while (status == HK_ESPACE && (status = enlarge(&buffers, &all)) == HK_OK) {
        all = buffers.batch;
        status = hk_table_items(table, as_argument(&all.keys), as_argument(&all.rows), &all.n, HK_HOST);
    }
    if (status == HK_OK) status = show(visit, context, &all);
    free_buffers(&buffers);
    return status;
}

hk_status hk_table_visit(hk_table *table, hk_table_visitor *visit, void *context) {
    if (hk_table_is_elsewhere(table)) return visit_whole(table, visit, context);
    hk_scope scope;
    hk_index_size size;
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_settle_and_measure(table, &size);
    if (status == HK_OK) status = visit_chunks(table, &size, visit, context);
    return hk_table_unlock(table, &scope, status);
}

/* What is left of an output after `held` items, but no more than `string_bytes` of it. */
static hk_bytes rest_of(const hk_bytes *column, size_t each, size_t held, size_t string_bytes) {
    if (!column->offsets) return (hk_bytes){.data = column->data ? (uint8_t *)column->data + held * each : NULL};
    size_t start = (size_t)column->offsets[held];
    return (hk_bytes){(uint8_t *)column->data + start, column->offsets + held,
                      hk_min(column->size - start, with_margin(string_bytes, 1))};
}

/* Makes the offsets of a chunk of n count from the start of the whole output. */
static void join_chunk(const hk_bytes *column, const hk_bytes *chunk, size_t n) {
    for (size_t i = 0; chunk->offsets && i <= n; i++)
        chunk->offsets[i] += (uint8_t *)chunk->data - (uint8_t *)column->data;
}

/* To host arrays that have room, in chunks, since a full GPU has none for a second copy of its table. */
static hk_status download_items(const hk_call *call, const hk_index_size *size) {
    const hk_shape *shape = &call->table->shape;
    const hk_batch *all = &call->batch;
    hk_batch expected;
    size_t step = plan_chunks(shape, size, &expected);
    if (all->keys.offsets) all->keys.offsets[0] = 0;
    if (all->rows.offsets) all->rows.offsets[0] = 0;
    if (all->keys.data) hk_parallel_touch(all->keys.data, all->n * shape->key_bytes + all->keys.size);
    if (all->rows.data) hk_parallel_touch(all->rows.data, all->n * shape->row_bytes + all->rows.size);
    for (size_t first = 0, held = 0; held < all->n && first < size->places;) {
        hk_call part = *call;
        hk_batch *chunk = &part.batch;
        chunk->n = hk_min(all->n - held, with_margin(expected.n, shape->row_bytes));
        chunk->keys = rest_of(&all->keys, shape->key_bytes, held, expected.keys.size);
        chunk->rows = rest_of(&all->rows, shape->row_bytes, held, expected.rows.size);
        hk_status status = copy_out(&part, first, hk_min(step, size->places - first));
        if (status == HK_ESPACE) {
            expected.n = hk_max(expected.n, chunk->n);
            expected.keys.size = hk_max(expected.keys.size, chunk->keys.size);
            expected.rows.size = hk_max(expected.rows.size, chunk->rows.size);
            continue;
        }
        HK_TRY(status);
        join_chunk(&all->keys, &chunk->keys, chunk->n);
        join_chunk(&all->rows, &chunk->rows, chunk->n);
        held += chunk->n;
        first += step;
    }
    return HK_OK;
}

static hk_status copy_items(hk_call *call) {
    hk_table *table = call->table;
    hk_batch *batch = &call->batch, room = *batch;
    hk_index_size size;
    HK_TRY(hk_call_refuse_capture(call));
    HK_TRY(hk_table_settle_and_measure(table, &size));
    batch->n = size.keys;
    batch->keys.size = batch->keys.offsets ? size.key_bytes : 0;
    batch->rows.size = batch->rows.offsets ? size.row_bytes : 0;
    if (!call->on_host && !call->on_gpu) return HK_OK;
    if (batch->n > room.n)
        return hk_fail(HK_ESPACE, "there is room for %zu keys, and the table has %zu", room.n, batch->n);
    if (batch->keys.size > room.keys.size || batch->rows.size > room.rows.size) return HK_ESPACE;
    if (table->queue.device == HK_CPU || call->on_gpu) return copy_out(call, 0, size.places);
    return download_items(call, &size);
}

hk_status hk_table_items(hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream) {
    hk_call call;
    hk_scope scope;
    if (!n) return hk_fail(HK_EINVAL, "n is NULL");
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_ITEMS, .out_keys = keys, .out_rows = rows, .total = n},
                                 stream);
    HK_TRY(hk_call_parse(&call, table, keys, rows, NULL, keys || rows ? *n : 0, 0, stream));
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_unlock(table, &scope, copy_items(&call));
    if (status == HK_OK || status == HK_ESPACE) *n = call.batch.n;
    status = hk_call_report_size("keys", keys, &call.batch.keys, status);
    return hk_call_report_size("rows", rows, &call.batch.rows, status);
}

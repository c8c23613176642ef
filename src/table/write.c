/* put, add and delete. Whatever can fail is done before the first row changes. */
#include "table/call.h"

/* A put of host rows needs no more GPU memory than this for them, however many there are. */
enum { ROW_SLICE_BYTES = 64 << 20 };

static hk_status write_cpu_table(const hk_call *call, hk_write_op op) {
    hk_table *table = call->table;
    bool needs_room = !table->index->has_room(table, op, &call->batch);
    if (needs_room) HK_TRY(table->index->make_room(table, table->queue, &call->batch));
    HK_TRY(table->index->write(table, table->queue, op, &call->batch, true));
    if (needs_room) HK_TRY(table->index->trim(table, table->queue));
    return hk_table_take_fault(table);
}

/* Strings cannot be sliced, an add must see all duplicates at once, and keys on the GPU are checked as a whole. */
static size_t rows_a_slice(const hk_call *call, hk_write_op op) {
    const hk_shape *shape = &call->table->shape;
    bool can_slice = op == HK_PUT && !call->on_gpu && shape->storage != HK_HEAP;
    return can_slice ? hk_min(ROW_SLICE_BYTES / shape->row_bytes, call->batch.n) : call->batch.n;
}

static hk_status put_in_slices(hk_transfer *transfer, size_t step) {
    hk_table *table = transfer->call->table;
    const hk_shape *shape = &table->shape;
    for (size_t first = 0; first < transfer->batch.n; first += step) {
        hk_batch slice = hk_batch_slice(shape, &transfer->batch, first, hk_min(step, transfer->batch.n - first));
        const uint8_t *rows = (const uint8_t *)transfer->call->batch.rows.data + first * shape->row_bytes;
        slice.rows.data = transfer->batch.rows.data;
        HK_TRY(hk_stage_upload(transfer->stage, transfer->queue, slice.rows.data, rows, slice.n * shape->row_bytes));
        HK_TRY(table->index->write(table, transfer->queue, HK_PUT, &slice, true));
    }
    return HK_OK;
}

static hk_status launch(hk_transfer *transfer, hk_write_op op, size_t step) {
    const hk_call *call = transfer->call;
    hk_table *table = call->table;
    bool needs_room = !table->index->has_room(table, op, &transfer->batch);
    if (needs_room) {
        HK_TRY(hk_table_settle(table));
        HK_TRY(table->index->make_room(table, transfer->queue, &transfer->batch));
    }
    if (step < call->batch.n) return put_in_slices(transfer, step);
    if (!call->on_host) HK_TRY(hk_table_follow_writes(table, call->stream));
    hk_status status = table->index->write(table, transfer->queue, op, &transfer->batch, !(call->on_gpu & ~HK_MASK));
    /* A write that failed may still have queued a sweep, which the next must follow. */
    if (!call->on_host) HK_TRY(hk_table_note_write(table, call->stream));
    if (status == HK_OK && needs_room) status = table->index->trim(table, transfer->queue);
    return status != HK_OK ? status : hk_transfer_download(transfer, HK_MASK);
}

static bool suits_resident_kernel(const hk_call *call, hk_write_op op) {
    const hk_table *table = call->table;
    return !call->on_gpu && table->options.index == HK_INDEX_HASH && hk_hash_has_room(&table->hash, op, &call->batch) &&
           !hk_hash_needs_sweep(&table->hash);
}

static hk_status write_gpu_table(const hk_call *call, hk_write_op op) {
    hk_table *table = call->table;
    HK_TRY(hk_call_refuse_capture(call));
    if (call->on_host) HK_TRY(hk_table_settle(table));
    if (suits_resident_kernel(call, op)) {
        bool served;
        hk_status status = hk_resident_write(table->resident, &table->hash, op, &call->batch, &served);
        if (served) hk_table_seat(table)->resident_calls++;
        if (served) return status;
    }
    hk_transfer transfer;
    size_t step = rows_a_slice(call, op);
    hk_status status = hk_transfer_begin(&transfer, call, step < call->batch.n ? HK_KEYS : HK_KEYS | HK_ROWS, step);
    if (status == HK_OK) status = launch(&transfer, op, step);
    HK_TRY(hk_transfer_end(&transfer, call->on_host, status));
    return call->on_host && call->on_gpu ? hk_fault_take(table->write_fault) : HK_OK;
}

static hk_status write_batch(hk_table *table, hk_write_op op, const void *keys, size_t n, const void *rows,
                             uint8_t *removed, hk_stream stream) {
    hk_call call;
    hk_scope scope;
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (op == HK_ADD && table->options.dtype == HK_BYTES) return hk_fail(HK_EINVAL, "bytes rows cannot be added");
    HK_TRY(hk_call_parse(&call, table, keys, rows, removed, n, op == HK_DELETE ? HK_KEYS : HK_KEYS | HK_ROWS, stream));
    if (!n) return hk_call_refuse_capture(&call);
    HK_TRY(hk_table_lock(table, &scope));
    return hk_table_unlock(table, &scope,
                           table->queue.device == HK_CPU ? write_cpu_table(&call, op) : write_gpu_table(&call, op));
}

hk_status hk_table_put(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream) {
    return write_batch(table, HK_PUT, keys, n, rows, NULL, stream);
}

hk_status hk_table_add(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream) {
    return write_batch(table, HK_ADD, keys, n, rows, NULL, stream);
}

hk_status hk_table_delete(hk_table *table, const void *keys, size_t n, uint8_t *removed, hk_stream stream) {
    return write_batch(table, HK_DELETE, keys, n, NULL, removed, stream);
}

/* get, contains, floor and ceil. On a GPU, host batches go to the resident kernel if they are small, and else through
 * pinned memory.
 */
#include "table/mapped.h"

enum { LIKELY_STRING_BYTES = 16 << 20, LIKELY_BYTES_A_STRING = 256 };

static hk_status read_through_stand_ins(hk_call *call, bool waits) {
    hk_table *table = call->table;
    hk_transfer transfer;
    hk_status status = hk_transfer_begin(&transfer, call, HK_KEYS, call->batch.n);
    if (status == HK_OK) status = table->index->read(table, transfer.queue, &transfer.batch);
    if (status == HK_OK) status = hk_transfer_download(&transfer, HK_ROWS | HK_MASK | HK_NEAREST);
    call->batch.rows.size = transfer.batch.rows.size;
    return hk_transfer_end(&transfer, waits, status);
}

static hk_status read_by_launch(hk_call *call, unsigned pinned, bool waits) {
    if (hk_can_read_mapped(call)) return hk_read_mapped(call, pinned);
    /* Bytes rows take scratch memory for their whole capacity, and a reused buffer may be far larger than the answer.
     */
    size_t capacity = call->batch.rows.size, *size = &call->batch.rows.size;
    *size = hk_min(capacity, LIKELY_STRING_BYTES + call->batch.n * LIKELY_BYTES_A_STRING);
    hk_status status;
    do status = read_through_stand_ins(call, waits);
    while (status == HK_ESPACE && *size <= capacity);
    if (waits && call->on_gpu && (status == HK_OK || status == HK_ESPACE)) HK_TRY(hk_table_take_fault(call->table));
    return status;
}

static hk_status read_gpu_table(hk_call *call) {
    hk_table *table = call->table;
    bool waits = call->on_host & ~HK_KEYS || !call->on_gpu || call->batch.rows.offsets;
    HK_TRY(hk_call_begin_read(call, waits));
    hk_status status = HK_OK;
    bool served = false;
    /* With nothing to copy, a launch overtakes the ring sooner. */
    unsigned pinned = hk_pinned_arrays(call);
    /* The ring would count a cache's hits even in a read of strings that has to be made again. */
    bool may_repeat = table->shape.evict && call->batch.rows.offsets;
    if (!may_repeat && !call->on_gpu && call->batch.n && call->on_host & ~pinned & ~HK_MASK)
        status = hk_resident_read(table->resident, &table->readable, &call->batch, &served);
    if (served) {
        hk_table_seat(table)->resident_calls++;
        return status;
    }
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    status = call->batch.n ? read_by_launch(call, pinned, waits) : hk_call_give_nothing(call);
    hk_device_leave(&scope);
    return status;
}

hk_status hk_table_look_up(hk_table *table, hk_batch *batch) {
    HK_TRY(hk_batch_check(&table->shape, batch, true, false));
    return table->index->read(table, table->queue, batch);
}

static hk_status read_table(hk_call *call, void *rows, const void *fill) {
    hk_table *table = call->table;
    call->batch.fill = hk_fill_word(table->options.dtype, fill);
    hk_status status =
        table->queue.device == HK_CPU ? table->index->read(table, table->queue, &call->batch) : read_gpu_table(call);
    return hk_call_report_size("rows", rows, &call->batch.rows, status);
}

hk_status hk_table_get(hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found, const void *fill,
                       hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(
            table, (hk_table_request){HK_DO_GET, n, keys, .fill = fill, .out_rows = rows, .mask = found}, stream);
    hk_call call;
    HK_TRY(hk_call_parse(&call, table, keys, rows, found, n, HK_KEYS, stream));
    return read_table(&call, rows, fill);
}

static hk_status read_nearest(hk_table *table, hk_lookup lookup, const void *keys, size_t n, void *nearest, void *rows,
                              uint8_t *found, const void *fill, hk_stream stream) {
    hk_call call;
    HK_TRY(hk_table_need_order(table, lookup < HK_CEIL ? "floor" : "ceil"));
    HK_TRY(hk_call_parse(&call, table, keys, rows, found, n, HK_KEYS, stream));
    HK_TRY(hk_call_ask(&call, lookup, nearest));
    return read_table(&call, rows, fill);
}

hk_status hk_table_floor(hk_table *table, const void *keys, size_t n, bool strict, void *nearest, void *rows,
                         uint8_t *found, const void *fill, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table,
                                 (hk_table_request){HK_DO_FLOOR, n, keys, .fill = fill, .strict = strict,
                                                    .out_keys = nearest, .out_rows = rows, .mask = found},
                                 stream);
    return read_nearest(table, strict ? HK_BELOW : HK_FLOOR, keys, n, nearest, rows, found, fill, stream);
}

hk_status hk_table_ceil(hk_table *table, const void *keys, size_t n, bool strict, void *nearest, void *rows,
                        uint8_t *found, const void *fill, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table,
                                 (hk_table_request){HK_DO_CEIL, n, keys, .fill = fill, .strict = strict,
                                                    .out_keys = nearest, .out_rows = rows, .mask = found},
                                 stream);
    return read_nearest(table, strict ? HK_ABOVE : HK_CEIL, keys, n, nearest, rows, found, fill, stream);
}

hk_status hk_table_contains(hk_table *table, const void *keys, size_t n, uint8_t *found, hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_CONTAINS, n, keys, .mask = found}, stream);
    return hk_table_get(table, keys, n, NULL, found, NULL, stream);
}

/* Stand-ins on the GPU for a call's host arrays. */
#include "table/call.h"

/* `array` is the address of a host pointer, which becomes its stand-in. */
static hk_status stand_in(hk_transfer *transfer, void *array, size_t bytes, bool upload) {
    hk_queue queue = transfer->stage->queue;
    void *host, **made = &transfer->stand_ins[transfer->count];
    memcpy(&host, array, sizeof host);
    HK_TRY(hk_runtime_of(queue.device)->alloc_scratch(queue, bytes, made));
    transfer->count++;
    memcpy(array, made, sizeof *made);
    return upload ? hk_stage_upload(transfer->stage, queue, *made, host, bytes) : HK_OK;
}

static hk_status column_stand_in(hk_transfer *transfer, hk_bytes *column, size_t each, size_t n, bool upload) {
    if (!each) HK_TRY(stand_in(transfer, &column->offsets, (n + 1) * sizeof *column->offsets, upload));
    return stand_in(transfer, &column->data, each ? hk_size_mul(n, each) : column->size, upload);
}

/* Uploading on our own stream frees the host arrays without waiting for whatever is ahead on the caller's. */
static hk_status hand_over(const hk_transfer *transfer) {
    return transfer->call->on_gpu ? transfer->call->table->runtime->stream_wait(transfer->stage->queue.stream) : HK_OK;
}

static hk_status batch_stand_ins(hk_transfer *transfer, unsigned on_host, hk_batch *batch, unsigned inputs,
                                 size_t rows) {
    const hk_shape *shape = &transfer->call->table->shape;
    if (on_host & HK_KEYS)
        HK_TRY(column_stand_in(transfer, &batch->keys, shape->key_bytes, batch->n, inputs & HK_KEYS));
    if (on_host & HK_ROWS) HK_TRY(column_stand_in(transfer, &batch->rows, shape->row_bytes, rows, inputs & HK_ROWS));
    if (on_host & HK_NEAREST) HK_TRY(stand_in(transfer, &batch->nearest, batch->n * shape->key_bytes, false));
    if (on_host & HK_MASK) HK_TRY(stand_in(transfer, &batch->mask, batch->n, false));
    return hand_over(transfer);
}

hk_status hk_transfer_begin(hk_transfer *transfer, const hk_call *call, unsigned inputs, size_t rows) {
    *transfer = (hk_transfer){.call = call, .queue = {call->table->queue.device, call->stream}, .batch = call->batch};
    if (!call->on_host) return HK_OK;
    HK_TRY(hk_stage_take(transfer->queue.device, &transfer->stage));
    if (!call->on_gpu) transfer->queue = transfer->stage->queue;
    return batch_stand_ins(transfer, call->on_host, &transfer->batch, inputs, rows);
}

hk_status hk_transfer_add(hk_transfer *transfer, hk_extra *array, size_t bytes, bool upload) {
    array->bytes = bytes;
    if (!array->on_host || transfer->queue.device == HK_CPU) return HK_OK;
    HK_TRY(stand_in(transfer, &array->there, bytes, upload));
    return hand_over(transfer);
}

hk_status hk_transfer_download_extra(hk_transfer *transfer, const hk_extra *array) {
    if (array->there == array->given) return HK_OK;
    return hk_stage_download(transfer->stage, transfer->queue, array->given, array->there, array->bytes);
}

hk_status hk_transfer_add_outputs(hk_transfer *transfer, const hk_call *outputs, hk_batch *there) {
    *there = outputs->batch;
    return outputs->on_host ? batch_stand_ins(transfer, outputs->on_host, there, 0, there->n) : HK_OK;
}

static hk_status download_column(hk_transfer *transfer, const hk_bytes *host, const hk_bytes *filled, size_t each,
                                 size_t n) {
    if (!each)
        HK_TRY(hk_stage_download(transfer->stage, transfer->queue, host->offsets, filled->offsets,
                                 (n + 1) * sizeof(int64_t)));
    return hk_stage_download(transfer->stage, transfer->queue, host->data, filled->data,
                             each ? n * each : filled->size);
}

static hk_status download(hk_transfer *transfer, const hk_batch *host, const hk_batch *filled, unsigned outputs) {
    const hk_shape *shape = &transfer->call->table->shape;
    if (outputs & HK_KEYS) HK_TRY(download_column(transfer, &host->keys, &filled->keys, shape->key_bytes, filled->n));
    if (outputs & HK_ROWS) HK_TRY(download_column(transfer, &host->rows, &filled->rows, shape->row_bytes, filled->n));
    if (outputs & HK_NEAREST)
        HK_TRY(hk_stage_download(transfer->stage, transfer->queue, host->nearest, filled->nearest,
                                 filled->n * shape->key_bytes));
    return outputs & HK_MASK ? hk_stage_download(transfer->stage, transfer->queue, host->mask, filled->mask, filled->n)
                             : HK_OK;
}

hk_status hk_transfer_download(hk_transfer *transfer, unsigned outputs) {
    return download(transfer, &transfer->call->batch, &transfer->batch, outputs & transfer->call->on_host);
}

hk_status hk_transfer_download_outputs(hk_transfer *transfer, const hk_call *outputs, const hk_batch *there) {
    return download(transfer, &outputs->batch, there, outputs->on_host);
}

hk_status hk_transfer_end(hk_transfer *transfer, bool wait, hk_status status) {
    const hk_runtime *runtime = transfer->call->table->runtime;
    if (transfer->call->on_host && !transfer->stage) return status;
    if (status != HK_OK && transfer->stage) runtime->stream_wait(transfer->stage->queue.stream);
    for (size_t i = 0; i < transfer->count; i++) runtime->free_scratch(transfer->queue, transfer->stand_ins[i]);
    hk_status waited = wait ? runtime->stream_wait(transfer->queue.stream) : HK_OK;
    hk_stage_give(transfer->stage);
    return waited != HK_OK ? waited : status;
}

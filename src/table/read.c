/* get and contains. On a GPU, host batches go to the resident kernel if they are small, and else through pinned memory.
 */
#include "table/call.h"

enum { CHUNKS_TO_OVERLAP = 4, SMALLEST_CHUNK_BYTES = 256 << 10, ARRAY_ALIGNMENT = 256 };
enum { LIKELY_STRING_BYTES = 16 << 20, LIKELY_BYTES_A_STRING = 256 };

static size_t mapped_bytes_a_key(const hk_call *call) {
    const hk_shape *shape = &call->table->index.table.shape;
    return shape->key_bytes + (call->on_host & HK_ROWS ? shape->row_bytes : 0) + 1;
}

static size_t mapped_keys_a_half(const hk_call *call) {
    bool has_strings = call->batch.keys.offsets || call->batch.rows.offsets;
    return call->on_gpu || has_strings ? 0 : (HK_STAGE_HALF_BYTES - 2 * ARRAY_ALIGNMENT) / mapped_bytes_a_key(call);
}

/* Where a chunk's arrays lie in half of a stage. */
static hk_batch mapped_chunk(const hk_shape *shape, const hk_batch *chunk, uint8_t *half) {
    hk_batch mapped = *chunk;
    uint8_t *rows = half + hk_round_up(chunk->n * shape->key_bytes, ARRAY_ALIGNMENT);
    mapped.keys.data = half;
    if (chunk->rows.data) mapped.rows.data = rows;
    if (chunk->mask)
        mapped.mask = rows + (chunk->rows.data ? hk_round_up(chunk->n * shape->row_bytes, ARRAY_ALIGNMENT) : 0);
    return mapped;
}

/* The kernel reads its keys and writes its rows over PCIe, while the CPU copies the chunks before and after. */
static hk_status pipeline(const hk_call *call, hk_stage *stage) {
    const hk_table *table = call->table;
    const hk_shape *shape = &table->index.table.shape;
    size_t n = call->batch.n,
           step = hk_max(hk_ceil_div(n, CHUNKS_TO_OVERLAP), SMALLEST_CHUNK_BYTES / mapped_bytes_a_key(call));
    step = hk_min(step, mapped_keys_a_half(call));
    hk_batch chunks[2], mapped[2];
    for (size_t i = 0, count = hk_ceil_div(n, step); i <= count; i++) {
        size_t half = i % 2, other = half ^ 1;
        if (i < count) {
            chunks[half] = hk_batch_slice(shape, &call->batch, i * step, hk_min(step, n - i * step));
            mapped[half] = mapped_chunk(shape, &chunks[half], stage->halves[half]);
            hk_parallel_copy(mapped[half].keys.data, chunks[half].keys.data, chunks[half].n * shape->key_bytes);
            HK_TRY(table->index.backend->read(&table->index, stage->queue, &mapped[half]));
            HK_TRY(table->runtime->event_record(stage->used[half], stage->queue.stream));
        }
        if (i == 0) continue;
        HK_TRY(table->runtime->event_wait(stage->used[other]));
        if (chunks[other].rows.data)
            hk_parallel_copy(chunks[other].rows.data, mapped[other].rows.data, chunks[other].n * shape->row_bytes);
        if (chunks[other].mask) hk_parallel_copy(chunks[other].mask, mapped[other].mask, chunks[other].n);
    }
    return HK_OK;
}

static hk_status read_through_mapped_memory(const hk_call *call) {
    hk_stage *stage;
    HK_TRY(hk_stage_take(call->table->queue.device, &stage));
    hk_status status = pipeline(call, stage);
    if (status != HK_OK) call->table->runtime->stream_wait(stage->queue.stream);
    hk_stage_give(stage);
    return status;
}

static hk_status read_through_stand_ins(hk_call *call, bool waits) {
    hk_table *table = call->table;
    hk_transfer transfer;
    hk_status status = hk_transfer_begin(&transfer, call, HK_KEYS, call->batch.n);
    if (status == HK_OK) status = table->index.backend->read(&table->index, transfer.queue, &transfer.batch);
    if (status == HK_OK) status = hk_transfer_download(&transfer, HK_ROWS | HK_MASK);
    call->batch.rows.size = transfer.batch.rows.size;
    return hk_transfer_end(&transfer, waits, status);
}

static hk_status read_by_launch(hk_call *call, bool waits) {
    if (mapped_keys_a_half(call)) return read_through_mapped_memory(call);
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

/* No keys give one offset, and no strings. */
static hk_status read_nothing(hk_call *call) {
    hk_queue queue = {call->on_gpu & HK_ROWS ? call->table->queue.device : HK_CPU, call->stream};
    call->batch.rows.size = 0;
    if (!call->batch.rows.offsets) return HK_OK;
    return hk_runtime_of(queue.device)->fill(queue, call->batch.rows.offsets, 0, sizeof(int64_t));
}

static hk_status read_gpu_table(hk_call *call) {
    hk_table *table = call->table;
    bool waits = call->on_host & ~HK_KEYS || !call->on_gpu || call->batch.rows.offsets;
    if (waits || call->on_host) {
        HK_TRY(hk_call_refuse_capture(call));
        if (call->on_host) HK_TRY(hk_table_await_own_writes(table, waits ? HK_HOST : call->stream));
        if (waits) HK_TRY(hk_table_take_fault(table));
    }
    hk_status status = HK_OK;
    bool served = false;
    if (!call->on_gpu && call->batch.n)
        status = hk_resident_read(table->resident, &table->index, &call->batch, &served);
    if (served) {
        hk_table_seat(table)->resident_calls++;
        return status;
    }
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    status = call->batch.n ? read_by_launch(call, waits) : read_nothing(call);
    hk_device_leave(&scope);
    return status;
}

static uint64_t fill_word(hk_dtype dtype, const void *fill) {
    size_t bytes = hk_dtype_bytes(dtype);
    uint64_t word = fill && bytes ? hk_load_word(fill, bytes) : 0;
    for (; word && bytes < sizeof word; bytes *= 2) word |= word << 8 * bytes;
    return word;
}

hk_status hk_table_get(hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found, const void *fill,
                       hk_stream stream) {
    hk_call call;
    HK_TRY(hk_call_parse(&call, table, keys, rows, found, n, HK_KEYS, stream));
    call.batch.fill = fill_word(table->options.dtype, fill);
    hk_status status = table->queue.device == HK_CPU
                           ? table->index.backend->read(&table->index, table->queue, &call.batch)
                           : read_gpu_table(&call);
    return hk_call_report_size("rows", rows, &call.batch.rows, status);
}

hk_status hk_table_contains(hk_table *table, const void *keys, size_t n, uint8_t *found, hk_stream stream) {
    return hk_table_get(table, keys, n, NULL, found, NULL, stream);
}

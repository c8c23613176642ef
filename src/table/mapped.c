#include "table/mapped.h"

enum { CHUNKS_TO_OVERLAP = 4, SMALLEST_CHUNK_BYTES = 256 << 10, WORTH_ASKING_BYTES = 80 << 10 };
enum { ARRAY_ALIGNMENT = 256, USABLE_HALF_BYTES = HK_STAGE_HALF_BYTES - 3 * ARRAY_ALIGNMENT };

/* In those of the call's arrays that are in the set. */
static size_t bytes_a_key(const hk_call *call, unsigned arrays) {
    const hk_shape *shape = &call->table->shape;
    arrays &= call->on_host;
    return (arrays & HK_KEYS ? shape->key_bytes : 0) + (arrays & HK_ROWS ? shape->row_bytes : 0) +
           (arrays & HK_MASK ? 1 : 0) + (arrays & HK_NEAREST ? shape->key_bytes : 0);
}

bool hk_can_read_mapped(const hk_call *call) {
    return !call->on_gpu && !call->batch.keys.offsets && !call->batch.rows.offsets &&
           bytes_a_key(call, ~0u) <= USABLE_HALF_BYTES;
}

unsigned hk_pinned_arrays(const hk_call *call) {
    const hk_batch *batch = &call->batch;
    if (batch->n * bytes_a_key(call, ~0u) < WORTH_ASKING_BYTES || !hk_can_read_mapped(call)) return 0;
    hk_scope scope;
    if (hk_device_enter(call->table->queue.device, &scope) != HK_OK) return 0;
    const void *arrays[] = {batch->keys.data, batch->rows.data, batch->mask, batch->nearest};
    unsigned pinned = 0;
    for (unsigned i = 0; i < HK_COUNT(arrays); i++)
        if (arrays[i] && call->table->runtime->is_mapped(arrays[i], batch->n * bytes_a_key(call, 1u << i)))
            pinned |= 1u << i;
    hk_device_leave(&scope);
    return pinned;
}

/* A chunk with its `staged` arrays moved to half of a stage. */
static hk_batch place_in_half(const hk_call *call, hk_batch chunk, unsigned staged, uint8_t *half) {
    void *arrays[] = {&chunk.keys.data, &chunk.rows.data, &chunk.mask, &chunk.nearest};
    for (unsigned i = 0; i < HK_COUNT(arrays); i++) {
        if (staged >> i & 1) memcpy(arrays[i], &half, sizeof half);
        half += hk_round_up(chunk.n * bytes_a_key(call, staged & 1u << i), ARRAY_ALIGNMENT);
    }
    return chunk;
}

/* An output is often new, and threads that fill a small chunk of it together would fault on the same huge pages. */
static void touch_output(const hk_call *call, void *output, unsigned array) {
    enum { SURELY_WORTH_BYTES = 16 << 20 };
    const hk_batch *batch = &call->batch;
    uintptr_t start = (uintptr_t)output, keys = (uintptr_t)batch->keys.data;
    size_t bytes = batch->n * bytes_a_key(call, array);
    bool holds_keys = keys < start + bytes && start < keys + batch->n * bytes_a_key(call, HK_KEYS);
    if (bytes >= SURELY_WORTH_BYTES && !holds_keys) hk_parallel_touch(output, bytes);
}

/* While the kernel works on one chunk, the CPU copies the chunks before and after. */
static hk_status pipeline(const hk_call *call, unsigned staged, hk_stage *stage) {
    const hk_table *table = call->table;
    const hk_shape *shape = &table->shape;
    size_t n = call->batch.n, each = bytes_a_key(call, staged);
    size_t step = !each ? n
                        : hk_min(hk_max(hk_ceil_div(n, CHUNKS_TO_OVERLAP), SMALLEST_CHUNK_BYTES / each),
                                 USABLE_HALF_BYTES / each);
    hk_batch chunks[2], mapped[2];
    touch_output(call, call->batch.rows.data, staged & HK_ROWS);
    touch_output(call, call->batch.nearest, staged & HK_NEAREST);
    for (size_t i = 0, count = hk_ceil_div(n, step); i <= count; i++) {
        size_t half = i % 2, other = half ^ 1;
        if (i < count) {
            chunks[half] = hk_batch_slice(shape, &call->batch, i * step, hk_min(step, n - i * step));
            mapped[half] = place_in_half(call, chunks[half], staged, stage->halves[half]);
            hk_parallel_copy(mapped[half].keys.data, chunks[half].keys.data,
                             chunks[half].n * bytes_a_key(call, staged & HK_KEYS));
            HK_TRY(table->index->read(table, stage->queue, &mapped[half]));
            if (i + 1 < count) HK_TRY(table->runtime->event_record(stage->used[half], stage->queue.stream));
        }
        if (i == 0) continue;
        HK_TRY(i < count ? table->runtime->event_wait(stage->used[other])
                         : table->runtime->stream_wait(stage->queue.stream));
        hk_parallel_copy(chunks[other].rows.data, mapped[other].rows.data,
                         chunks[other].n * bytes_a_key(call, staged & HK_ROWS));
        hk_parallel_copy(chunks[other].mask, mapped[other].mask, chunks[other].n * bytes_a_key(call, staged & HK_MASK));
        hk_parallel_copy(chunks[other].nearest, mapped[other].nearest,
                         chunks[other].n * bytes_a_key(call, staged & HK_NEAREST));
    }
    return HK_OK;
}

hk_status hk_read_mapped(const hk_call *call, unsigned pinned) {
    hk_stage *stage;
    HK_TRY(hk_stage_take(call->table->queue.device, &stage));
    hk_status status = pipeline(call, call->on_host & ~pinned, stage);
    if (status != HK_OK) call->table->runtime->stream_wait(stage->queue.stream);
    hk_stage_give(stage);
    return status;
}

static hk_status launch_put(hk_table *table, hk_batch *batch, bool *launched) {
    HK_TRY(hk_table_settle(table));
    if (!(*launched = table->options.index == HK_INDEX_HASH && table->index->has_room(table, HK_PUT, batch)))
        return HK_OK;
    hk_status status = table->index->write(table, table->queue, HK_PUT, batch, true);
    HK_TRY(table->runtime->stream_wait(table->queue.stream));
    return status == HK_OK ? hk_fault_take(table->write_fault) : status;
}

hk_status hk_put_mapped(hk_table *table, hk_batch *batch, bool *launched) {
    hk_scope scope;
    HK_TRY(hk_table_lock(table, &scope));
    return hk_table_unlock(table, &scope, launch_put(table, batch, launched));
}

#include "rows/batch.h"

#include "base/shape.h"

static uint16_t clock_shift(const hk_table_options *options) {
    enum { LFU_UNITS = 16, FEWEST_LFU_EVICTIONS = 64 };
    size_t unit = options->evict == HK_EVICT_LRU ? hk_max(options->capacity / HK_EXACT_CAPACITY, 1)
                                                 : hk_max(options->capacity / LFU_UNITS, FEWEST_LFU_EVICTIONS);
    return (uint16_t)(63 - __builtin_clzll(unit));
}

hk_shape hk_shape_of(const hk_table_options *options) {
    hk_key_type key = options->key;
    hk_shape shape = {.key = key,
                      .dtype = options->dtype,
                      .numbers = (uint32_t)hk_column_count(options),
                      .key_bytes = (uint32_t)hk_key_bytes(options),
                      .row_bytes = (uint32_t)hk_row_bytes(options),
                      .evict = (uint16_t)options->evict,
                      .clock_shift = options->evict ? clock_shift(options) : 0};
    if (!shape.key_bytes || !shape.row_bytes) {
        shape.storage = HK_HEAP;
    } else if (key == HK_KEY_PAIR || shape.row_bytes > 8 || shape.evict) {
        shape.storage = HK_RECORDS;
        shape.record_bytes = (key == HK_KEY_PAIR ? 16 : 0) + (uint32_t)hk_round_up(shape.row_bytes, 16);
    }
    return shape;
}

hk_status hk_batch_check(const hk_shape *shape, const hk_batch *batch, bool with_keys, bool with_rows) {
    if (!hk_batch_needs_check(shape, with_keys, with_rows)) return HK_OK;
    for (size_t i = 0; i < batch->n; i++) {
        hk_status status = hk_fault_status(hk_batch_fault(shape, batch, with_keys, with_rows, i));
        if (status != HK_OK) return hk_fail(status, "%s (item %zu)", hk_last_error(), i);
    }
    return HK_OK;
}

hk_batch hk_batch_slice(const hk_shape *shape, const hk_batch *batch, size_t first, size_t n) {
    hk_batch slice = *batch;
    slice.n = n;
    if (slice.keys.data) slice.keys.data = (uint8_t *)slice.keys.data + first * shape->key_bytes;
    if (slice.rows.data) slice.rows.data = (uint8_t *)slice.rows.data + first * shape->row_bytes;
    if (slice.nearest) slice.nearest = (uint8_t *)slice.nearest + first * shape->key_bytes;
    if (slice.mask) slice.mask += first;
    return slice;
}

hk_status hk_column_empty(hk_queue queue, hk_bytes *column) {
    column->size = 0;
    return column->offsets ? hk_runtime_of(queue.device)->fill(queue, column->offsets, 0, sizeof(int64_t)) : HK_OK;
}

hk_status hk_column_sum_lengths(hk_queue queue, hk_bytes *column, size_t n) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (!column->offsets) return HK_OK;
    HK_TRY(hk_column_empty(queue, column));
    HK_TRY(hk_scan(column->offsets + 1, HK_INT64, n, column->offsets + 1, NULL, queue.stream));
    HK_TRY(runtime->copy(queue, &column->size, column->offsets + n, sizeof column->size));
    return runtime->stream_wait(queue.stream);
}

hk_status hk_fail_past_capacity(size_t keys, size_t capacity) {
    if (keys > HK_MAX_KEYS)
        return hk_fail(HK_ELIMIT, "%zu keys are more than a table's limit of %zu", keys, HK_MAX_KEYS);
    return hk_fail(HK_ELIMIT, "%zu keys would pass the table's capacity of %zu, and it does not evict", keys, capacity);
}

void hk_row_fill(uint8_t *row, size_t bytes, uint64_t fill) {
    size_t done = 0;
    for (; done + 8 <= bytes; done += 8) memcpy(row + done, &fill, 8);
    hk_store_word(row + done, bytes - done, fill);
}

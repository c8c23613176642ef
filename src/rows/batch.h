/* The shape of a table's keys and rows, and a batch of them as a caller gives it. */
#ifndef HK_ROWS_BATCH_H
#define HK_ROWS_BATCH_H

#include "base/dtype.h"
#include "device/device.h"

/* Where a row is kept. store.h has the layouts. */
typedef enum {
    HK_INLINE,  /* in the index: a one-word key, and a row of up to 8 bytes */
    HK_RECORDS, /* in an array: any other fixed-size key and row */
    HK_HEAP,    /* in a heap: a bytes key or a bytes row */
} hk_storage;

typedef struct {
    hk_storage storage;
    hk_key_type key;
    hk_dtype dtype;
    uint32_t numbers;              /* in a row */
    uint32_t key_bytes, row_bytes; /* 0 for strings */
    uint32_t record_bytes;         /* 0 unless the storage is HK_RECORDS */
    uint16_t evict;                /* an hk_eviction. A table that evicts is never HK_INLINE. */
    uint16_t clock_shift;          /* its scores' unit of time, as a power of two */
} hk_shape;

/* Up to this capacity, eviction follows its policy exactly. */
enum { HK_EXACT_CAPACITY = 2048 };

HK_EXTERN hk_shape hk_shape_of(const hk_table_options *options);

/* HK_INSERT is a put of absent keys only: the first duplicate wins, and the mask says which were stored.
 * HK_UPDATE is an add to stored keys only, for a table that evicts. */
typedef enum { HK_PUT, HK_ADD, HK_DELETE, HK_INSERT, HK_UPDATE } hk_write_op;

/* Whether an add must gather a key's duplicates before it stores. Integers and float64 lose nothing one at a time. */
HK_HD bool hk_add_rounds(hk_dtype dtype) { return hk_dtype_is_float(dtype) && dtype != HK_FLOAT64; }

/* What a read finds for each key. HK_BELOW and HK_ABOVE are the strict floor and ceil. All but the first need order. */
typedef enum { HK_GET, HK_FLOOR, HK_BELOW, HK_CEIL, HK_ABOVE, HK_RANK } hk_lookup;

/* What a read means to a table that evicts. */
typedef enum {
    HK_USE_WITH_ROWS, /* as the last, if the batch has rows; else as the next */
    HK_USE_NONE,
    HK_USE_UNCOUNTED, /* The keys were used. This and the last are for keys whose faults an earlier step reports. */
    HK_USE_COUNTED,   /* The same, and they are hits or misses. */
} hk_use;

/* A column of fixed-size keys or rows has data alone. A column that the call does not use is all zero. */
typedef struct hk_batch {
    hk_bytes keys, rows;
    size_t n;
    uint8_t *mask; /* found, removed or stored */
    uint64_t fill; /* for the rows of misses: one number, repeated over the word */
    hk_lookup lookup;
    void *nearest; /* NULL, or for the keys that floor and ceil find */
    /* NULL, or for the keys that a write evicts and their rows.
     * Its n and sizes are capacities, and become what it holds or needs. */
    struct hk_batch *evicted;
    hk_use use;
    bool masked; /* A write takes only the items that the mask names. */
} hk_batch;

HK_HD bool hk_column_is_used(const hk_bytes *column) { return column->data || column->offsets; }

HK_HD bool hk_batch_notes_uses(const hk_shape *shape, const hk_batch *batch) {
    return shape->evict &&
           (batch->use == HK_USE_WITH_ROWS ? hk_column_is_used(&batch->rows) : batch->use != HK_USE_NONE);
}

typedef struct {
    uint8_t *data;
    size_t length;
} hk_span;

/* Item i of a column of n, whose items have `each` bytes, or are strings if that is 0. A bad item is empty. */
HK_HD hk_fault hk_column_item(const hk_bytes *column, size_t each, size_t n, size_t i, hk_span *item) {
    item->data = (uint8_t *)column->data + i * each;
    item->length = each;
    if (each) return HK_FAULT_NONE;
    uint64_t start = column->offsets[i], end = column->offsets[i + 1];
    if (start > end || end > column->size || (i == 0 && start != 0) || (i == n - 1 && end != column->size))
        return HK_FAULT_OFFSETS;
    if (end - start > HK_MAX_STRING_BYTES) return HK_FAULT_LONG_STRING;
    item->data += start;
    item->length = end - start;
    return HK_FAULT_NONE;
}

HK_HD hk_fault hk_word_key_fault(const hk_shape *shape, uint64_t word) {
    return shape->key == HK_KEY_FLOAT64 && word << 1 > 0x7ffull << 53 ? HK_FAULT_NAN_KEY : HK_FAULT_NONE;
}

HK_HD hk_fault hk_batch_key(const hk_shape *shape, const hk_batch *batch, size_t i, hk_span *key) {
    hk_fault fault = hk_column_item(&batch->keys, shape->storage == HK_INLINE ? 8 : shape->key_bytes, batch->n, i, key);
    return shape->key == HK_KEY_FLOAT64 ? hk_word_key_fault(shape, *(const uint64_t *)key->data) : fault;
}

/* Row i of a batch that has been checked. */
HK_HD hk_span hk_batch_row(const hk_shape *shape, const hk_batch *batch, size_t i) {
    hk_span row;
    hk_column_item(&batch->rows, shape->row_bytes, batch->n, i, &row);
    return row;
}

/* Whether the keys or rows can be wrong at all, and what is wrong with those of item i. */
HK_HD bool hk_batch_needs_check(const hk_shape *shape, bool with_keys, bool with_rows) {
    return (with_keys && (shape->key == HK_KEY_FLOAT64 || !shape->key_bytes)) || (with_rows && !shape->row_bytes);
}

HK_HD hk_fault hk_batch_fault(const hk_shape *shape, const hk_batch *batch, bool with_keys, bool with_rows, size_t i) {
    hk_span item;
    hk_fault fault = with_keys ? hk_batch_key(shape, batch, i, &item) : HK_FAULT_NONE;
    return fault || !with_rows ? fault : hk_column_item(&batch->rows, shape->row_bytes, batch->n, i, &item);
}

/* Checks input in host memory. */
HK_EXTERN hk_status hk_batch_check(const hk_shape *shape, const hk_batch *batch, bool with_keys, bool with_rows);

/* Items `first` to `first + n` of a batch. A column of strings can only be taken whole. */
HK_EXTERN hk_batch hk_batch_slice(const hk_shape *shape, const hk_batch *batch, size_t first, size_t n);

/* Makes an output on the queue's device hold no strings: one offset, if it has offsets. */
HK_EXTERN hk_status hk_column_empty(hk_queue queue, hk_bytes *column);

/* Turns the lengths of n strings, in a column's offsets after the first, into offsets. Waits, and sets its size. */
HK_EXTERN hk_status hk_column_sum_lengths(hk_queue queue, hk_bytes *column, size_t n);

/* The error for `keys` in a table of less capacity, or for more than any table holds. */
HK_EXTERN hk_status hk_fail_past_capacity(size_t keys, size_t capacity);

/* Writes a fill word over a row in host memory. */
HK_EXTERN void hk_row_fill(uint8_t *row, size_t bytes, uint64_t fill);

/* Up to 8 bytes, at any alignment, as a little-endian word. Nothing past them is read. */
HK_HD uint64_t hk_load_word(const uint8_t *data, size_t length) {
    uint64_t word = 0;
#ifdef __CUDA_ARCH__
    if (length >= 8 && (uintptr_t)data % 8 == 0) return *(const uint64_t *)data;
    if (length == 4 && (uintptr_t)data % 4 == 0) return *(const uint32_t *)data;
#else
    if (length >= 8) return memcpy(&word, data, 8), word;
    if (length == 4) return memcpy(&word, data, 4), word;
#endif
    for (unsigned i = 0; i < 8 && i < length; i++) word |= (uint64_t)data[i] << 8 * i;
    return word;
}

HK_HD void hk_store_word(uint8_t *data, size_t length, uint64_t word) {
#ifdef __CUDA_ARCH__
    if (length == 8 && (uintptr_t)data % 8 == 0) return (void)__stcs((uint64_t *)data, word);
    if (length == 4 && (uintptr_t)data % 4 == 0) return (void)__stcs((uint32_t *)data, (uint32_t)word);
#else
    if (length == 8 || length == 4) {
        length == 8 ? memcpy(data, &word, 8) : memcpy(data, &word, 4);
        return;
    }
#endif
    for (unsigned i = 0; i < length; i++) data[i] = (uint8_t)(word >> 8 * i);
}

#endif

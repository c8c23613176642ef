/* Keys and rows that do not fit in an index. The index keeps one word for each, its payload: the entry's byte offset.
 *
 *  record      | key, if a pair | row, padded to 16 |                      reused through a stack of spare records
 *  heap entry  | key length | row length | key, padded to 8 | row, padded to 8 |     reused when the heap is packed
 *
 * One-word keys are not kept here, since the index can give them back. */
#ifndef HK_ROWS_STORE_H
#define HK_ROWS_STORE_H

#include "rows/batch.h"

typedef struct {
    uint8_t *entries;
    /* Positions from the table's size upwards hold the free records, so the size is also the stack pointer. Each is
     * XORed with its position's own offset, which makes zeroed memory a stack of every record in order. */
    uint64_t *spare;
    /* NULL, or pinned host memory that holds the entries from offset `split` on. A heap is never split in two. */
    uint8_t *spilled;
    uint64_t split;
} hk_store;

typedef struct {
    hk_span key, row;
} hk_entry;

enum { HK_HEAP_HEADER_BYTES = 8 };

/* A table that evicts keeps a key's score in the rest of its payload. */
enum { HK_OFFSET_BITS = 40 };
static_assert(HK_MAX_CACHE_BYTES == (size_t)1 << HK_OFFSET_BITS, "every entry of such a table has an offset");

HK_HD uint64_t hk_payload_offset(const hk_shape *shape, uint64_t payload) {
    return shape->evict ? payload & (HK_MAX_CACHE_BYTES - 1) : payload;
}

/* The payload of an entry that has moved to `offset`. */
HK_HD uint64_t hk_payload_moved(const hk_shape *shape, uint64_t payload, uint64_t offset) {
    return payload - hk_payload_offset(shape, payload) + offset;
}

HK_HD uint8_t *hk_store_at(const hk_shape *shape, const hk_store *store, uint64_t payload) {
    uint64_t offset = hk_payload_offset(shape, payload);
    return store->spilled && offset >= store->split ? store->spilled + (offset - store->split)
                                                    : store->entries + offset;
}

HK_HD size_t hk_pad_to_word(size_t bytes) { return (bytes + 7) & ~(size_t)7; }

HK_HD bool hk_store_keeps_key(const hk_shape *shape) {
    return shape->storage != HK_INLINE && (shape->key == HK_KEY_PAIR || shape->key == HK_KEY_BYTES);
}

/* For HK_RECORDS and HK_HEAP. */
HK_HD hk_entry hk_store_entry(const hk_shape *shape, const hk_store *store, uint64_t payload) {
    hk_entry entry = {{hk_store_at(shape, store, payload), hk_store_keeps_key(shape) ? 16u : 0u},
                      {NULL, shape->row_bytes}};
    if (shape->storage == HK_HEAP) {
        uint64_t lengths = *(const uint64_t *)entry.key.data;
        entry.key.data += HK_HEAP_HEADER_BYTES;
        entry.key.length = (uint32_t)lengths;
        entry.row.length = lengths >> 32;
    }
    entry.row.data = entry.key.data + hk_pad_to_word(entry.key.length);
    return entry;
}

/* Writes all of an entry but its row, and returns where that goes. */
HK_HD uint8_t *hk_store_begin_entry(const hk_shape *shape, const hk_store *store, uint64_t payload, hk_span key,
                                    size_t row_length) {
    uint64_t *words = (uint64_t *)hk_store_at(shape, store, payload);
    if (shape->storage == HK_HEAP) *words++ = key.length | (uint64_t)row_length << 32;
    for (size_t at = 0; at < key.length; at += 8) *words++ = hk_load_word(key.data + at, key.length - at);
    return (uint8_t *)words;
}

/* Gives a heap entry a row length that fits where its row was. */
HK_HD void hk_heap_resize_row(const hk_shape *shape, const hk_store *store, uint64_t payload, size_t row_length) {
    ((uint32_t *)hk_store_at(shape, store, payload))[1] = (uint32_t)row_length;
}

HK_HD size_t hk_heap_entry_bytes(size_t key_length, size_t row_length) {
    return HK_HEAP_HEADER_BYTES + hk_pad_to_word(key_length) + hk_pad_to_word(row_length);
}

/* The most heap that n entries take, given the total length of their strings. */
HK_HD size_t hk_heap_bound(const hk_shape *shape, size_t n, size_t string_bytes) {
    if (shape->storage != HK_HEAP) return 0;
    size_t key = shape->key_bytes ? (hk_store_keeps_key(shape) ? 16 : 0) : 7;
    size_t row = shape->row_bytes ? hk_pad_to_word(shape->row_bytes) : 7;
    return hk_size_add(hk_size_mul(n, HK_HEAP_HEADER_BYTES + key + row), string_bytes);
}

HK_HD uint64_t hk_record_take(const hk_shape *shape, const hk_store *store, uint64_t position) {
    return store->spare[position] ^ position * shape->record_bytes;
}

HK_HD void hk_record_give(const hk_shape *shape, const hk_store *store, uint64_t position, uint64_t payload) {
    store->spare[position] = hk_payload_offset(shape, payload) ^ position * shape->record_bytes;
}

#endif

/* The steps of a write to one key, and of upkeep on one slot. The back ends decide only who takes them, and when. */
#ifndef HK_HASH_CHANGE_H
#define HK_HASH_CHANGE_H

#include "hash/seek.h"

/* A table's totals; also a thread's changes to them, modulo 2^64. */
typedef struct {
    uint64_t keys;
    uint64_t heap_used;            /* with what deletes and overwrites left behind */
    uint64_t key_bytes, row_bytes; /* in strings */
    uint64_t stale_marks;          /* overflow bits that deleted keys may have left set; never decreases */
} hk_hash_counts;

/* Adds a CPU thread's changes, of which heap_used is never one. */
static inline void hk_hash_counts_add(hk_hash_counts *counts, const hk_hash_counts *change) {
    if (change->keys) hk_atomic_add(&counts->keys, change->keys);
    if (change->key_bytes) hk_atomic_add(&counts->key_bytes, change->key_bytes);
    if (change->row_bytes) hk_atomic_add(&counts->row_bytes, change->row_bytes);
    if (change->stale_marks) hk_atomic_add(&counts->stale_marks, change->stale_marks);
}

/* The word that claims or keeps a vacant or stored spot for `hash`. */
HK_HD uint64_t hk_spot_word(const hk_hash_layout *layout, const hk_spot *spot, uint64_t hash, uint32_t stamp) {
    return hk_identity(layout, hash, spot->probe) | (spot->word & hk_overflow_bit(layout)) | stamp;
}

/* False if the word has changed since the search. */
HK_HD bool hk_spot_claim(const hk_hash_layout *layout, const hk_spot *spot, uint64_t hash, uint32_t stamp) {
    return hk_atomic_cas(&spot->slot->word, spot->word, hk_spot_word(layout, spot, hash, stamp)) == spot->word;
}

HK_HD bool hk_spot_lock(const hk_hash_layout *layout, const hk_spot *spot, uint64_t hash) {
    return hk_spot_claim(layout, spot, hash, hk_stamp_mask(layout));
}

/* Not a store, because others may set the overflow bit meanwhile. */
HK_HD void hk_slot_unlock(const hk_hash_layout *layout, hk_slot *slot, uint32_t stamp) {
    hk_atomic_xor_release(&slot->word, hk_stamp_mask(layout) ^ stamp);
}

/* The count whose claims are room in the store, and how much of it a row for this spot needs. */
HK_HD uint64_t *hk_room_count(const hk_shape *shape, hk_hash_counts *counts) {
    return shape->storage == HK_HEAP ? &counts->heap_used : &counts->keys;
}

HK_HD uint64_t hk_spot_room(const hk_hash *table, const hk_spot *spot, hk_key key, size_t row_length) {
    if (table->shape.storage != HK_HEAP) return table->shape.storage == HK_RECORDS && spot->outcome == HK_VACANT;
    bool fits = spot->outcome == HK_STORED && row_length <= hk_pad_to_word(hk_spot_row(table, spot).length);
    return fits ? 0 : hk_heap_entry_bytes(key.string.length, row_length);
}

/* Readies a spot that this thread owns for a row, and returns where the row goes. `room` was claimed at `start`. */
HK_HD uint8_t *hk_spot_prepare(const hk_hash *table, const hk_spot *spot, hk_key key, size_t row_length, uint64_t room,
                               uint64_t start, hk_hash_counts *change) {
    const hk_shape *shape = &table->shape;
    const hk_store *store = &table->layout.store;
    bool is_new = spot->outcome == HK_VACANT;
    if (is_new && shape->storage != HK_RECORDS) change->keys++;
    if (shape->storage == HK_HEAP) {
        if (is_new && !shape->key_bytes) change->key_bytes += key.string.length;
        if (!shape->row_bytes) change->row_bytes += row_length - (is_new ? 0 : hk_spot_row(table, spot).length);
        if (!shape->row_bytes && !room) hk_heap_resize_row(shape, store, spot->payload, row_length);
    }
    if (!room) return hk_spot_row(table, spot).data;
    uint64_t payload = shape->storage == HK_HEAP ? start : hk_record_take(shape, store, start);
    if (shape->storage == HK_HEAP && !is_new) payload = hk_payload_moved(shape, spot->payload, payload);
    hk_atomic_store(&spot->slot->payload, payload);
    return hk_store_begin_entry(shape, store, payload, key.string, row_length);
}

/* Empties a stored spot; false if another thread did first. The caller gives a record back, which counts its key. */
HK_HD bool hk_spot_remove(const hk_hash *table, const hk_spot *spot, hk_hash_counts *change) {
    const hk_shape *shape = &table->shape;
    const hk_hash_layout *layout = &table->layout;
    if (!hk_word_is_used(layout, hk_atomic_fetch_and(&spot->slot->word, hk_overflow_bit(layout)))) return false;
    change->stale_marks += spot->probe;
    if (shape->storage != HK_RECORDS) change->keys--;
    if (shape->storage == HK_INLINE) hk_atomic_store(&spot->slot->payload, 0); /* as a vacant spot is taken to be */
    if (shape->storage == HK_HEAP) {
        hk_entry entry = hk_store_entry(shape, &layout->store, spot->payload);
        if (!shape->key_bytes) change->key_bytes -= entry.key.length;
        if (!shape->row_bytes) change->row_bytes -= entry.row.length;
    }
    return true;
}

/* Puts a used slot of an old layout into a new one, which no reader can see yet. On a GPU the whole warp calls. */
HK_HD void hk_hash_place(const hk_hash *table, bool used, uint64_t hash, uint64_t payload) {
    hk_key key = {hash, {NULL, 0}};
    while (hk_any(used)) {
        hk_spot spot = hk_hash_seek(table, used, key, HK_TO_PLACE);
        bool placed = spot.outcome == HK_VACANT && hk_spot_claim(&table->layout, &spot, hash, 0);
        if (placed) hk_atomic_store(&spot.slot->payload, payload);
        used = spot.outcome == HK_VACANT && !placed;
    }
}

/* A sweep makes these passes over all slots, in order. It works out which overflow bits are still needed in the lowest
 * bit of the stamps, so that readers can go on between passes and during them. The first pass alone resets stamps. */
typedef enum { HK_CLEAR_STAMPS, HK_MARK_NEEDED, HK_KEEP_NEEDED, HK_SWEEP_PASSES } hk_sweep_pass;

HK_HD void hk_sweep_slot(const hk_hash_layout *layout, size_t slot, hk_sweep_pass pass) {
    uint64_t *at = &layout->slots[slot].word, word = hk_atomic_load(at),
             swept = word & ~(uint64_t)hk_stamp_mask(layout);
    if (pass == HK_MARK_NEEDED) {
        if (!hk_word_is_used(layout, word) || hk_word_probe(layout, word) == 0) return;
        uint64_t hash = hk_slot_hash(layout, slot, word);
        for (uint32_t probe = 0; probe < hk_word_probe(layout, word); probe++)
            hk_atomic_or(&hk_bucket(layout, hash, probe)[hash % HK_BUCKET_SLOTS].word, 1);
        return;
    }
    if (pass == HK_KEEP_NEEDED && !(word & 1)) swept &= ~(uint64_t)hk_overflow_bit(layout);
    if (swept != word) hk_atomic_store(at, swept);
}

#endif

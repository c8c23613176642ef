/* What a pass over all slots sees of each, while no writer runs. */
#ifndef HK_HASH_SLOTS_H
#define HK_HASH_SLOTS_H

#include "hash/seek.h"

/* Readers may be writing its score. */
HK_HD hk_slot hk_slot_at(const hk_hash *table, size_t number) {
    const hk_slot *slot = table->layout.slots + number;
#ifndef __CUDA_ARCH__
    if (table->shape.evict) {
        hk_slot seen = {slot->word, hk_atomic_load(&slot->payload)};
        return seen;
    }
#endif
    return *slot;
}

/* The one-word key in used slot `number`. */
HK_HD uint64_t hk_slot_word_key(const hk_hash *table, size_t number, hk_slot slot) {
    return hk_word_key_of_hash(table->seed, hk_slot_hash(&table->layout, number, slot.word));
}

/* Any key. A one-word key is put in *word. */
HK_HD hk_span hk_slot_key(const hk_hash *table, size_t number, hk_slot slot, uint64_t *word) {
    if (hk_store_keeps_key(&table->shape)) return hk_store_entry(&table->shape, &table->layout.store, slot.payload).key;
    *word = hk_slot_word_key(table, number, slot);
    hk_span key = {(uint8_t *)word, sizeof *word};
    return key;
}

#endif

/* The search for a key, which every operation on either back end begins with. */
#ifndef HK_HASH_SEEK_H
#define HK_HASH_SEEK_H

#include "hash/glance.h"
#include "hash/key.h"

typedef enum {
    HK_ABSENT, /* when inserting: and out of probes */
    HK_STORED,
    HK_VACANT,
    HK_LOCKED, /* a writer has a slot that may be this key's */
} hk_outcome;

typedef struct {
    hk_outcome outcome;
    uint32_t probe;
    hk_slot *slot;
    uint64_t word, payload; /* as they were seen */
} hk_spot;

HK_HD bool hk_word_is_locked(const hk_hash_layout *layout, uint64_t word) {
    return (word & hk_stamp_mask(layout)) == hk_stamp_mask(layout);
}

typedef struct {
    hk_key key;
    bool seeking;
    uint32_t probe, ruled_out;
    hk_spot spot; /* the result, once it is no longer seeking */
} hk_search;

/* A lane with no key is not `seeking`, and gets HK_ABSENT. */
HK_HD hk_search hk_search_for(bool seeking, hk_key key) {
    hk_search search = {key, seeking, 0, 0, {HK_ABSENT, 0, NULL, 0, 0}};
    return search;
}

HK_HD void hk_search_check_match(const hk_hash *table, hk_search *search, hk_slot *bucket, const hk_glance *glance,
                                 hk_purpose purpose) {
    uint32_t j = hk_lowest_bit(glance->sets);
    bool locked = (purpose == HK_TO_INSERT || purpose == HK_TO_PEEK) && hk_word_is_locked(&table->layout, glance->word);
    if (!locked && hk_store_keeps_key(&table->shape)) {
        if (purpose == HK_TO_INSERT) hk_gpu_acquire_fence(); /* of hk_slot_unlock, before which the entry was written */
        if (!hk_same_string(search->key.string,
                            hk_store_entry(&table->shape, &table->layout.store, glance->payload).key)) {
            search->ruled_out |= 1u << j;
            return;
        }
    }
    hk_spot match = {locked ? HK_LOCKED : HK_STORED, search->probe, bucket + j, glance->word, glance->payload};
    search->spot = match;
    search->seeking = false;
}

/* Looks at one bucket. On a GPU the whole warp calls.
 * Inserts only ever fill slots, and all choose the first empty one: so two that bring the same key choose the same
 * slot, or the second sees the first's. */
HK_HD void hk_search_step(const hk_hash *table, hk_search *search, hk_purpose purpose) {
    const hk_hash_layout *layout = &table->layout;
    uint64_t hash = search->key.hash, identity = search->seeking ? hk_identity(layout, hash, search->probe) : 0;
    uint32_t number = hk_bucket_number(layout, hash, search->probe), mark = hash % HK_BUCKET_SLOTS;
    hk_glance glance = hk_glance_at(table, number, identity, search->ruled_out, purpose);
    hk_slot *bucket = layout->slots + (size_t)number * HK_BUCKET_SLOTS;
    if (!search->seeking) return;
    if (hk_glance_set(&glance, HK_MATCHES) && purpose != HK_TO_PLACE) {
        hk_search_check_match(table, search, bucket, &glance, purpose);
        return;
    }
    uint32_t overflows = hk_glance_set(&glance, HK_OVERFLOWS), empties = hk_glance_set(&glance, HK_EMPTIES);
    if (hk_is_inserting(purpose) && empties && search->spot.outcome == HK_ABSENT) {
        uint32_t j = hk_lowest_bit(empties);
        hk_spot vacancy = {HK_VACANT, search->probe, bucket + j,
                           (uint64_t)(overflows >> j & 1) * hk_overflow_bit(layout), 0};
        search->spot = vacancy;
    }
    bool overflowed = overflows >> mark & 1, needs_slot = hk_is_inserting(purpose) && search->spot.outcome == HK_ABSENT;
    if (needs_slot && !overflowed) hk_atomic_or(&bucket[mark].word, hk_overflow_bit(layout));
    search->seeking = (needs_slot || (overflowed && purpose != HK_TO_PLACE)) && ++search->probe < HK_MAX_PROBES;
    search->ruled_out = 0;
}

/* A whole search. On a GPU the whole warp calls. */
HK_HD hk_spot hk_hash_seek(const hk_hash *table, bool seeking, hk_key key, hk_purpose purpose) {
    hk_search search = hk_search_for(seeking, key);
    while (hk_any(search.seeking)) hk_search_step(table, &search, purpose);
    return search.spot;
}

/* The row of a stored key. An inline one is the slot's payload. */
HK_HD hk_span hk_spot_row(const hk_hash *table, const hk_spot *spot) {
    if (table->shape.storage != HK_INLINE)
        return hk_store_entry(&table->shape, &table->layout.store, spot->payload).row;
    hk_span in_slot = {(uint8_t *)&spot->slot->payload, table->shape.row_bytes};
    return in_slot;
}

#endif

/* The search for a key, which every operation on either back end begins with. */
#ifndef HK_HASH_SEEK_H
#define HK_HASH_SEEK_H

#include "device/atomics.h"
#include "hash/key.h"

#ifndef HK_READ_HINT
#define HK_READ_HINT ""
#endif

typedef enum {
    HK_TO_READ,   /* no writer is running */
    HK_TO_DELETE, /* beside other deletes */
    HK_TO_INSERT, /* beside other inserts: an absent key gets the first empty slot on its way */
    HK_TO_PLACE,  /* the same for a key known to be absent */
} hk_purpose;

typedef enum {
    HK_ABSENT, /* when inserting: and out of probes */
    HK_STORED,
    HK_VACANT,
    HK_LOCKED, /* another writer has a slot that may be this key's */
} hk_outcome;

typedef struct {
    hk_outcome outcome;
    uint32_t probe;
    hk_slot *slot;
    hk_slot seen;
} hk_spot;

HK_HD hk_slot hk_slot_load(const hk_slot *slot, hk_purpose purpose) {
    hk_slot value;
#ifdef __CUDA_ARCH__
    if (purpose == HK_TO_READ)
        asm volatile("ld.global" HK_READ_HINT ".v2.u64 {%0, %1}, [%2];"
                     : "=l"(value.word), "=l"(value.payload)
                     : "l"(slot)
                     : "memory");
    else
        asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(value.word), "=l"(value.payload)
                     : "l"(slot)
                     : "memory");
#else
    if (purpose == HK_TO_READ) return *slot;
    value.word = hk_atomic_load(&slot->word);
    value.payload = hk_atomic_load(&slot->payload);
#endif
    return value;
}

/* What one bucket holds: each set has a bit for each slot. */
typedef struct {
    uint32_t matches, empties, overflows;
    hk_slot match; /* the first */
} hk_glance;

HK_HD hk_glance hk_glance_at(const hk_hash_layout *layout, const hk_slot *bucket, uint64_t identity, uint32_t ruled_out,
                             hk_purpose purpose) {
    hk_slot slots[HK_BUCKET_SLOTS];
    /* Both 32-byte sectors are asked for before either is asked for again. */
    for (int j = 0; j < HK_BUCKET_SLOTS; j++)
        slots[j % 2 * 2 + j / 2] = hk_slot_load(bucket + j % 2 * 2 + j / 2, purpose);
    hk_glance glance = {0, 0, 0, {0, 0}};
    for (int j = HK_BUCKET_SLOTS - 1; j >= 0; j--) {
        uint64_t held = slots[j].word & hk_identity_mask(layout);
        bool matches = held == identity && !(ruled_out >> j & 1) && purpose != HK_TO_PLACE;
        if (matches) glance.match = slots[j];
        glance.matches |= (uint32_t)matches << j;
        glance.empties |= (uint32_t)(held == 0) << j;
        glance.overflows |= (uint32_t)((slots[j].word & hk_overflow_bit(layout)) != 0) << j;
    }
    return glance;
}

HK_HD uint32_t hk_lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return (uint32_t)__builtin_ctz(bits);
#endif
}

HK_HD bool hk_word_is_locked(const hk_hash_layout *layout, uint64_t word) {
    return (word & hk_stamp_mask(layout)) == hk_stamp_mask(layout);
}

/* Inserts only ever fill slots, and all choose the first empty one: so two that bring the same key choose the same
 * slot, or the second sees the first's. */
HK_HD hk_spot hk_hash_seek(const hk_hash *table, hk_key key, hk_purpose purpose) {
    const hk_hash_layout *layout = &table->layout;
    bool inserting = purpose == HK_TO_INSERT || purpose == HK_TO_PLACE;
    uint32_t mark = key.hash % HK_BUCKET_SLOTS;
    hk_spot spot = {HK_ABSENT, 0, NULL, {0, 0}};
    for (uint32_t probe = 0, ruled_out = 0; probe < HK_MAX_PROBES;) {
        hk_slot *bucket = hk_bucket(layout, key.hash, probe);
        hk_glance glance = hk_glance_at(layout, bucket, hk_identity(layout, key.hash, probe), ruled_out, purpose);
        if (glance.matches) {
            uint32_t j = hk_lowest_bit(glance.matches);
            hk_spot match = {HK_STORED, probe, bucket + j, glance.match};
            if (inserting && hk_word_is_locked(layout, glance.match.word)) match.outcome = HK_LOCKED;
            if (match.outcome == HK_LOCKED || !hk_store_keeps_key(&table->shape)) return match;
            if (inserting) hk_gpu_acquire_fence(); /* of hk_slot_unlock, before which the entry was written */
            if (hk_same_string(key.string, hk_store_entry(&table->shape, &layout->store, glance.match.payload).key))
                return match;
            ruled_out |= 1u << j;
            continue;
        }
        if (inserting && glance.empties && !spot.slot) {
            uint32_t j = hk_lowest_bit(glance.empties);
            hk_spot vacancy = {
                HK_VACANT, probe, bucket + j, {glance.overflows >> j & 1 ? hk_overflow_bit(layout) : 0, 0}};
            spot = vacancy;
        }
        if (!(glance.overflows >> mark & 1)) {
            if (!inserting || spot.slot) break;
            hk_atomic_or(&bucket[mark].word, hk_overflow_bit(layout));
        } else if (purpose == HK_TO_PLACE && spot.slot) {
            break;
        }
        probe++;
        ruled_out = 0;
    }
    return spot;
}

/* The row of a stored key. An inline one is the slot's payload. */
HK_HD hk_span hk_spot_row(const hk_hash *table, const hk_spot *spot) {
    hk_span in_slot = {(uint8_t *)&spot->slot->payload, table->shape.row_bytes};
    if (table->shape.storage == HK_INLINE) return in_slot;
    return hk_store_entry(&table->shape, &table->layout.store, spot->seen.payload).row;
}

#endif

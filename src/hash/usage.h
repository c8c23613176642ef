/* How an evicting table knows which keys are in use. A key's score shares its slot's payload with its entry's offset,
 * so a lookup that records a use touches no memory that it had not already read.
 *
 *            63       54           40        0
 *  LRU       |   time of last use  |  offset |     Time counts the keys used, in units of about capacity / 2,048.
 *  LFU       | uses |  time of last |  offset |     Time counts evictions, in units of about capacity / 16.
 *
 * Times wrap. That takes thousands of turnovers, after which a key still idle has a random age, most likely a great
 * one. Readers write scores, inside the gate, and may lose each other's updates. */
#ifndef HK_HASH_USAGE_H
#define HK_HASH_USAGE_H

#include "hash/seek.h"

typedef struct {
    uint64_t clock, hits, misses, evictions;
} hk_usage;

enum {
    HK_SCORE_MASK = (1 << (64 - HK_OFFSET_BITS)) - 1,
    /* A use this close to the last is not recorded, or every reader of a hot key would write to its slot. */
    HK_LRU_SLACK = 8,
    /* Readers go on while keys are ranked, so a time may be ahead of the ranking's by up to this. */
    HK_LRU_LEAD = 1 << 20,
    HK_LFU_TIME_BITS = 14,
    HK_LFU_TIME_MASK = (1 << HK_LFU_TIME_BITS) - 1,
    HK_LFU_MOST_USES = HK_SCORE_MASK >> HK_LFU_TIME_BITS,
    HK_LFU_EPOCH_BITS = 8, /* Uses halve each time that these bits of the time carry. */
};

HK_HD uint32_t hk_usage_now(const hk_shape *shape, const hk_usage *usage) {
    return (uint32_t)(hk_atomic_load(shape->evict == HK_EVICT_LRU ? &usage->clock : &usage->evictions) >>
                      shape->clock_shift);
}

/* The time at which a tile of keys is used. One thread asks for the tile. */
HK_HD uint32_t hk_usage_tick(const hk_shape *shape, hk_usage *usage, size_t keys) {
    if (shape->evict != HK_EVICT_LRU) return hk_usage_now(shape, usage);
    uint64_t step = shape->clock_shift ? keys : 1;
    return (uint32_t)((hk_atomic_fetch_add(&usage->clock, step) + step) >> shape->clock_shift);
}

HK_HD void hk_usage_count(hk_usage *usage, size_t keys, size_t hits) {
    if (hits) hk_atomic_add(&usage->hits, hits);
    if (keys > hits) hk_atomic_add(&usage->misses, keys - hits);
}

HK_HD uint32_t hk_lfu_uses(uint32_t score, uint32_t now) {
    enum { LAST_EPOCH = HK_LFU_TIME_MASK >> HK_LFU_EPOCH_BITS };
    uint32_t epochs = ((now >> HK_LFU_EPOCH_BITS) - (score >> HK_LFU_EPOCH_BITS)) & LAST_EPOCH;
    return score >> HK_LFU_TIME_BITS >> (epochs == LAST_EPOCH ? 0 : hk_min(epochs, 31)); /* the last: `now` is behind */
}

/* Records a use of a stored key, whose slot held `payload`. */
HK_HD void hk_note_use(const hk_shape *shape, hk_slot *slot, uint64_t payload, uint32_t now) {
    uint32_t score = (uint32_t)(payload >> HK_OFFSET_BITS), slack = 0, next = now;
    if (shape->evict == HK_EVICT_LFU)
        next = (uint32_t)hk_min(hk_lfu_uses(score, now) + 1, HK_LFU_MOST_USES) << HK_LFU_TIME_BITS |
               (now & HK_LFU_TIME_MASK);
    else if (shape->clock_shift)
        slack = HK_LRU_SLACK;
    if (((next - score + slack) & HK_SCORE_MASK) <= 2 * slack) return;
    uint64_t scored = hk_payload_offset(shape, payload) | (uint64_t)next << HK_OFFSET_BITS;
#ifdef __CUDA_ARCH__
    /* A GPU's reader leaves the gate without waiting for this, so it must not undo what a writer does next. */
    hk_atomic_cas(&slot->payload, payload, scored);
#else
    hk_atomic_store(&slot->payload, scored);
#endif
}

/* Up to HK_SCORE_MASK. The stalest key leaves first. */
HK_HD uint32_t hk_staleness(const hk_shape *shape, uint64_t payload, uint32_t now) {
    uint32_t score = (uint32_t)(payload >> HK_OFFSET_BITS), age = (now - score) & HK_SCORE_MASK;
    if (shape->evict == HK_EVICT_LRU) return age > HK_SCORE_MASK - HK_LRU_LEAD ? 0 : age;
    return (HK_LFU_MOST_USES - hk_lfu_uses(score, now)) << HK_LFU_TIME_BITS | (age & HK_LFU_TIME_MASK);
}

#endif

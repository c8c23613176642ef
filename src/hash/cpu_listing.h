/* The used slots of a range, for a CPU thread's pass over them while no writer runs. */
#ifndef HK_HASH_CPU_LISTING_H
#define HK_HASH_CPU_LISTING_H

#include "hash/slots.h"
#include "rows/cpu.h"

enum { HK_LISTED_SLOTS = 16384 };

typedef struct {
    size_t first, count;
    uint16_t used[HK_LISTED_SLOTS + HK_BUCKET_SLOTS]; /* from `first` */
} hk_listing;

/* Which slots are used is a coin toss, so they are listed without a branch, a bucket at a time. */
static inline void hk_list_used(hk_hash_layout layout, size_t end, hk_listing *slots) {
    enum { BUCKETS_AHEAD = 64 };
    static const uint16_t members[1 << HK_BUCKET_SLOTS][HK_BUCKET_SLOTS] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t sizes[1 << HK_BUCKET_SLOTS] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    const size_t first = slots->first;
    size_t count = 0, i = first;
    for (; i < end && i % HK_BUCKET_SLOTS; i++)
        if (hk_word_is_used(&layout, layout.slots[i].word)) slots->used[count++] = (uint16_t)(i - first);
    for (; i + HK_BUCKET_SLOTS <= end; i += HK_BUCKET_SLOTS) {
        __builtin_prefetch(layout.slots + hk_min(i + (size_t)BUCKETS_AHEAD * HK_BUCKET_SLOTS, end), 0, 2);
        unsigned set = hk_bucket_matches(&layout, layout.slots + i, 0) ^ HK_EVERY_SLOT;
        uint64_t four = hk_load_word((const uint8_t *)members[set], sizeof four) + (i - first) * 0x0001000100010001;
        memcpy(slots->used + count, &four, sizeof four);
        count += sizes[set];
    }
    for (; i < end; i++)
        if (hk_word_is_used(&layout, layout.slots[i].word)) slots->used[count++] = (uint16_t)(i - first);
    slots->count = count;
}

HK_HD hk_entry hk_listed_entry(const hk_hash *table, const hk_listing *slots, size_t k) {
    enum { AHEAD = 32 };
    if (k + AHEAD < slots->count)
        hk_prefetch_entry(&table->shape, &table->layout.store,
                          hk_slot_at(table, slots->first + slots->used[k + AHEAD]).payload);
    return hk_store_entry(&table->shape, &table->layout.store,
                          hk_slot_at(table, slots->first + slots->used[k]).payload);
}

/* In two passes, of which the second vectorises. */
HK_HD void hk_listed_hashes(hk_hash_layout layout, const hk_listing *slots, uint64_t *restrict hashes) {
    const size_t first = slots->first, count = slots->count;
    for (size_t k = 0; k < count; k++) hashes[k] = layout.slots[first + slots->used[k]].word;
    for (size_t k = 0; k < count; k++) hashes[k] = hk_slot_hash(&layout, first + slots->used[k], hashes[k]);
}

#endif

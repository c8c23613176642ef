/* Filling a new layout from a range of the old one's slots, on the CPU. Both are in the order of the hashes, so this
 * reads and writes almost in order. */
#include "hash/backends.h"
#include "hash/cpu_listing.h"

enum { RUN_SLOTS = 1024 };

typedef struct {
    size_t first, end;
} bucket_range;

/* In `next`, the first home of the hashes that are at home in an old bucket or after it. */
static size_t home_in(const hk_hash_layout *next, const hk_hash_layout *old, size_t bucket) {
    return bucket * next->buckets / old->buckets;
}

/* In `next`, past all that keys from before an old slot can reach. A key may lie one bucket before its home. */
static size_t reach_in(const hk_hash_layout *next, const hk_hash_layout *old, size_t slot) {
    return hk_min(home_in(next, old, slot / HK_BUCKET_SLOTS + 2) + 1 + HK_PROBE_REACH, next->buckets);
}

/* The buckets of `next` that only keys from these old slots can reach. Later slots have keys from a reach before. */
static bucket_range own_buckets(const hk_hash_layout *next, const hk_hash_layout *old, size_t first, size_t end) {
    size_t later_homes = hk_max(end / HK_BUCKET_SLOTS, HK_PROBE_REACH) - HK_PROBE_REACH;
    return (bucket_range){reach_in(next, old, first), home_in(next, old, later_homes) & ~(size_t)1};
}

/* Copies the listed entries to the end of the new heap. */
static void pack_entries(const hk_hash_index *index, const hk_hash *next, const hk_listing *slots, uint64_t *payloads) {
    const hk_hash *old = &index->table;
    size_t starts[RUN_SLOTS + 1];
    starts[0] = 0;
    for (size_t k = 0; k < slots->count; k++) {
        hk_entry entry = hk_listed_entry(old, slots, k);
        starts[k + 1] = starts[k] + hk_heap_entry_bytes(entry.key.length, entry.row.length);
    }
    uint64_t first = hk_atomic_fetch_add(&index->state->counts.heap_used, starts[slots->count]);
    for (size_t k = 0; k < slots->count; k++) {
        hk_copy_short(next->layout.store.entries + first + starts[k],
                      hk_store_at(&old->shape, &old->layout.store, payloads[k]), starts[k + 1] - starts[k]);
        payloads[k] = hk_payload_moved(&old->shape, payloads[k], first + starts[k]);
    }
}

/* Most keys find room at home, where this thread alone writes. Neighbours share buckets, and loading a bucket just
 * after a store to it stalls, so the keys take turns from far apart. */
static void place_run(const hk_hash *next, bucket_range own, const uint64_t *hashes, const uint64_t *payloads,
                      size_t count) {
    enum { STRIDE = 16 };
    const hk_hash_layout layout = next->layout;
    uint16_t late[RUN_SLOTS];
    size_t lates = 0;
    for (size_t k = 0, touched = SIZE_MAX; k < count; k++) {
        size_t page = hk_home(&layout, hashes[k]) / HK_HUGE_PAGE_BUCKETS;
        if (page != touched) hk_touch_home(&layout, hashes[k]);
        touched = page;
        __builtin_prefetch(hk_bucket(&layout, hashes[k], 0), 1, 2);
    }
    for (size_t start = 0; start < STRIDE; start++)
        for (size_t k = start; k < count; k += STRIDE) {
            size_t home = hk_home(&layout, hashes[k]);
            hk_slot *bucket = layout.slots + home * HK_BUCKET_SLOTS;
            uint32_t empties = home >= own.first && home < own.end ? hk_bucket_matches(&layout, bucket, 0) : 0;
            if (!empties) {
                late[lates++] = (uint16_t)k;
                continue;
            }
            hk_slot *slot = bucket + hk_lowest_bit(empties);
            hk_atomic_store(&slot->word, hk_atomic_load(&slot->word) | hk_identity(&layout, hashes[k], 0));
            slot->payload = payloads[k];
        }
    for (size_t i = 0; i < lates; i++) hk_hash_place(next, true, hashes[late[i]], payloads[late[i]]);
}

void HK_ISA_NAME(hk_hash_cpu_place)(const hk_hash_index *index, const hk_hash *next, size_t first, size_t end,
                                    bool alone, bool packs) {
    const hk_hash *old = &index->table;
    bucket_range own = alone ? (bucket_range){0, SIZE_MAX} : own_buckets(&next->layout, &old->layout, first, end);
    hk_listing slots;
    uint64_t hashes[RUN_SLOTS], payloads[RUN_SLOTS];
    for (slots.first = first; slots.first < end; slots.first += RUN_SLOTS) {
        hk_list_used(old->layout, hk_min(slots.first + RUN_SLOTS, end), &slots);
        hk_listed_hashes(old->layout, &slots, hashes);
        for (size_t k = 0; k < slots.count; k++) payloads[k] = hk_slot_at(old, slots.first + slots.used[k]).payload;
        if (packs) pack_entries(index, next, &slots, payloads);
        place_run(next, own, hashes, payloads, slots.count);
    }
}

/* The hash index's memory: slots, buckets, and the order in which a key visits them.
 *
 *  bucket   | slot | slot | slot | slot |   64 bytes: one DRAM access finds a key, and an inline row with it.
 *  slot     | word | payload |              The payload is the row, or its entry in the store.
 *  word     | low bits of the hash | probe + 1 | overflow | stamp |
 *            \_________ identity _____________/
 *
 * A key's home bucket implies the top log2(buckets) bits of its hash, so the word can drop them and no key need be
 * reserved. The bits set free hold:
 *  - probe: which bucket of the key's sequence this is. An empty slot has 0 in place of probe + 1.
 *  - overflow: some key whose hash ends in this slot's number found the bucket full and went on. A search stops at the
 *    first clear bit, so deleting needs no tombstone. The bit belongs to the bucket, not to the slot's key.
 *  - stamp: the tile that last wrote the slot, by which the later of two duplicates wins. All ones is a lock. */
#ifndef HK_HASH_LAYOUT_H
#define HK_HASH_LAYOUT_H

#include "base/mix.h"
#include "rows/store.h"

typedef struct {
    alignas(16) uint64_t word;
    uint64_t payload;
} hk_slot;

/* Even at the highest load a bucket is full only about half the time, so no key runs out of probes. */
enum { HK_BUCKET_SLOTS = 4, HK_PROBE_BITS = 6, HK_MAX_PROBES = (1 << HK_PROBE_BITS) - 1 };
static_assert(HK_BUCKET_SLOTS * sizeof(hk_slot) == 64, "a bucket is one DRAM access");

/* A key lies fewer buckets than this after its home, so the keys of a range of hashes can be listed. */
enum { HK_PROBE_REACH = 1024 };

/* What growth replaces. */
typedef struct {
    hk_slot *slots;
    hk_store store;
    uint64_t bucket_width; /* 2^64 / buckets */
    uint32_t buckets;      /* even */
    uint32_t implied_bits; /* floor(log2(buckets)), at least HK_PROBE_BITS + 2 */
} hk_hash_layout;

typedef struct {
    hk_shape shape;
    uint64_t seed;
    hk_hash_layout layout;
} hk_hash;

HK_HD size_t hk_slot_count(const hk_hash_layout *layout) { return (size_t)layout->buckets * HK_BUCKET_SLOTS; }

HK_HD uint32_t hk_probe_shift(const hk_hash_layout *layout) { return layout->implied_bits - HK_PROBE_BITS; }
HK_HD uint32_t hk_overflow_bit(const hk_hash_layout *layout) { return 1u << (hk_probe_shift(layout) - 1); }
HK_HD uint32_t hk_stamp_mask(const hk_hash_layout *layout) { return hk_overflow_bit(layout) - 1; }
HK_HD uint64_t hk_identity_mask(const hk_hash_layout *layout) { return ~0ull << hk_probe_shift(layout); }

HK_HD uint64_t hk_identity(const hk_hash_layout *layout, uint64_t hash, uint32_t probe) {
    return hash << layout->implied_bits | (probe + 1) << hk_probe_shift(layout);
}

HK_HD bool hk_word_is_used(const hk_hash_layout *layout, uint64_t word) { return word & hk_identity_mask(layout); }
HK_HD uint32_t hk_word_probe(const hk_hash_layout *layout, uint64_t word) {
    return ((uint32_t)word >> hk_probe_shift(layout) & HK_MAX_PROBES) - 1;
}

/* hk_home from products of 32 bits, which vectorise. */
HK_HD uint64_t hk_home_by_halves(const hk_hash_layout *layout, uint64_t hash) {
    return ((hash >> 32) * layout->buckets + ((hash & UINT32_MAX) * layout->buckets >> 32)) >> 32;
}

HK_HD uint32_t hk_home(const hk_hash_layout *layout, uint64_t hash) {
    return (uint32_t)hk_mul_high(hash, layout->buckets);
}

/* The second bucket is the other half of the home's 128-byte line. Later ones are at random distances from home,
 * which, unlike a fixed step, cannot fall into a short cycle. They depend only on bits that the word keeps. */
HK_HD uint32_t hk_probe_distance(const hk_hash_layout *layout, uint64_t hash, uint32_t probe) {
    uint32_t x = ((uint32_t)hash ^ probe * (uint32_t)HK_GOLDEN) * 0x85ebca6bu;
    uint32_t reach = layout->buckets < HK_PROBE_REACH ? layout->buckets : (uint32_t)HK_PROBE_REACH;
    return (uint32_t)((uint64_t)((x ^ x >> 15) * 0xc2b2ae35u) * reach >> 32);
}

HK_HD uint32_t hk_bucket_number(const hk_hash_layout *layout, uint64_t hash, uint32_t probe) {
    uint32_t home = hk_home(layout, hash);
    if (probe < 2) return home ^ probe;
    uint32_t distance = hk_probe_distance(layout, hash, probe), to_end = layout->buckets - home;
    return distance < to_end ? home + distance : distance - to_end;
}

HK_HD hk_slot *hk_bucket(const hk_hash_layout *layout, uint64_t hash, uint32_t probe) {
    return layout->slots + (size_t)hk_bucket_number(layout, hash, probe) * HK_BUCKET_SLOTS;
}

/* The whole hash of the key in used slot number `slot`. */
HK_HD uint64_t hk_slot_hash(const hk_hash_layout *layout, size_t slot, uint64_t word) {
    uint64_t low = word >> layout->implied_bits, low_mask = ~0ull >> layout->implied_bits;
    uint32_t probe = hk_word_probe(layout, word), home = (uint32_t)(slot / HK_BUCKET_SLOTS) ^ (probe == 1);
    if (probe > 1) {
        uint32_t distance = hk_probe_distance(layout, low, probe);
        home = home >= distance ? home - distance : home + (layout->buckets - distance);
    }
    /* `start` falls short of the home's first hash by less than the low bits span. */
    uint64_t start = home * layout->bucket_width, hash = start + ((low - start) & low_mask);
    return hk_home_by_halves(layout, hash) == home ? hash : hash + low_mask + 1;
}

#endif

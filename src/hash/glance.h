/* A look at one bucket: the one step of a search that each back end takes in its own way. */
#ifndef HK_HASH_GLANCE_H
#define HK_HASH_GLANCE_H

#include "device/atomics.h"
#include "hash/layout.h"

#ifdef __CUDA_ARCH__
#include "device/wide.cuh"
#elif defined(__AVX2__)
#include <immintrin.h>
#endif

typedef enum {
    HK_TO_READ,   /* no writer is running */
    HK_TO_PEEK,   /* inline rows, beside any writer */
    HK_TO_DELETE, /* beside other deletes */
    HK_TO_INSERT, /* beside other inserts: an absent key gets the first empty slot on its way */
    HK_TO_PLACE,  /* the same for a key known to be absent */
} hk_purpose;

HK_HD bool hk_is_inserting(hk_purpose purpose) { return purpose == HK_TO_INSERT || purpose == HK_TO_PLACE; }

/* What a bucket holds, as three sets with a bit for each slot. Only inserts are told of empties. */
enum { HK_MATCHES = 0, HK_EMPTIES = HK_BUCKET_SLOTS, HK_OVERFLOWS = 2 * HK_BUCKET_SLOTS };
enum { HK_EVERY_SLOT = (1 << HK_BUCKET_SLOTS) - 1 };

typedef struct {
    uint32_t sets;
    uint64_t word, payload; /* of the first match, if there is one */
} hk_glance;

HK_HD uint32_t hk_glance_set(const hk_glance *glance, int set) { return glance->sets >> set & HK_EVERY_SLOT; }

HK_HD uint32_t hk_lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __ffs(bits) - 1;
#else
    return (uint32_t)__builtin_ctz(bits);
#endif
}

/* A word's part of the sets, as if it were in slot 0. */
HK_HD uint32_t hk_word_sets(const hk_hash_layout *layout, uint64_t word, uint64_t identity, bool ruled_out,
                            hk_purpose purpose) {
    uint64_t held = word & hk_identity_mask(layout);
    return (uint32_t)((held == identity) & !ruled_out) << HK_MATCHES |
           (uint32_t)(hk_is_inserting(purpose) && held == 0) << HK_EMPTIES |
           (uint32_t)((word & hk_overflow_bit(layout)) != 0) << HK_OVERFLOWS;
}

#ifdef __CUDA_ARCH__

/* Whether any lane of the warp says so; the whole warp must ask. On the CPU a thread asks only itself. */
HK_HD bool hk_any(bool mine) { return __any_sync(0xffffffffu, mine); }

/* Beside writers, word and payload must come in one atomic load, and not from the L1 cache. */
HK_DEVICE hk_slot hk_slot_load(const hk_hash_layout *layout, uint32_t bucket, unsigned j, hk_purpose purpose) {
    const hk_slot *slot = layout->slots + (size_t)bucket * HK_BUCKET_SLOTS + j;
    if (purpose != HK_TO_READ) return hk_atomic_load_wide(slot);
    hk_slot value;
    asm volatile("ld.global.v2.u64 {%0, %1}, [%2];" : "=l"(value.word), "=l"(value.payload) : "l"(slot) : "memory");
    return value;
}

/* Over slots that are spread evenly through their bucket, as if from slot 0. */
template <int COUNT>
HK_DEVICE hk_glance hk_glance_over(const hk_hash_layout *layout, const hk_slot (&slots)[COUNT], uint64_t identity,
                                   uint32_t ruled_out, hk_purpose purpose) {
    hk_glance glance = {0, slots[COUNT - 1].word, slots[COUNT - 1].payload};
#pragma unroll
    for (int k = COUNT - 1; k >= 0; k--) {
        int j = k * HK_BUCKET_SLOTS / COUNT;
        uint32_t sets = hk_word_sets(layout, slots[k].word, identity, ruled_out >> j & 1, purpose);
        glance.sets |= sets << j;
        if (sets >> HK_MATCHES & 1) glance.word = slots[k].word, glance.payload = slots[k].payload;
    }
    return glance;
}

template <typename T> HK_DEVICE T hk_from_neighbour(T value) { return __shfl_xor_sync(0xffffffffu, value, 1); }

/* Neighbouring lanes read both their buckets together, a sector at a time, which halves the requests to the caches.
 * A peek goes alone, since it is after latency, and a lone warp pays for every instruction.
 * A lane with nothing to look for passes identity 0. */
HK_HD hk_glance hk_glance_at(const hk_hash *table, uint32_t bucket, uint64_t identity, uint32_t ruled_out,
                             hk_purpose purpose) {
    const hk_hash_layout *layout = &table->layout;
    if (purpose == HK_TO_PEEK) {
        hk_slot slots[HK_BUCKET_SLOTS] = {};
        for (int j = 0; j < HK_BUCKET_SLOTS; j++)
            if (identity) slots[j] = hk_slot_load(layout, bucket, j, purpose);
        return hk_glance_over(layout, slots, identity, 0, purpose);
    }
    bool odd = threadIdx.x & 1, keeps_key = hk_store_keeps_key(&table->shape);
    uint32_t their_bucket = hk_from_neighbour(bucket), their_ruled_out = keeps_key ? hk_from_neighbour(ruled_out) : 0;
    uint64_t their_identity = hk_from_neighbour(identity);
    hk_slot of_even[2] = {}, of_odd[2] = {};
    for (int k = 0; k < 2; k++)
        if (odd ? their_identity : identity)
            of_even[k] = hk_slot_load(layout, odd ? their_bucket : bucket, odd + 2 * k, purpose);
    for (int k = 0; k < 2; k++)
        if (odd ? identity : their_identity)
            of_odd[k] = hk_slot_load(layout, odd ? bucket : their_bucket, odd + 2 * k, purpose);
    hk_glance even_half = hk_glance_over(layout, of_even, odd ? their_identity : identity,
                                         keeps_key ? (odd ? their_ruled_out >> 1 : ruled_out) : 0, purpose);
    hk_glance odd_half = hk_glance_over(layout, of_odd, odd ? identity : their_identity,
                                        keeps_key ? (odd ? ruled_out >> 1 : their_ruled_out) : 0, purpose);

    hk_glance mine = odd ? odd_half : even_half, theirs = odd ? even_half : odd_half;
    uint32_t sets = mine.sets << odd | hk_from_neighbour(theirs.sets << odd);
    uint32_t low_bits = purpose == HK_TO_INSERT ? hk_from_neighbour((uint32_t)theirs.word) : 0;
    uint64_t payload = hk_from_neighbour(theirs.payload);
    bool first_is_mine = keeps_key ? (hk_lowest_bit(sets) & 1) == odd : hk_glance_set(&mine, HK_MATCHES);
    return {sets, first_is_mine ? mine.word : identity | low_bits, first_is_mine ? mine.payload : payload};
}

#else

HK_HD bool hk_any(bool mine) { return mine; }

/* The compiler's own version takes twice the time of the vectors. They load each word whole, but TSan cannot know. */
HK_HD uint32_t hk_bucket_sets(const hk_hash_layout *layout, const hk_slot *bucket, uint64_t identity,
                              hk_purpose purpose) {
    uint32_t sets = 0;
#if defined(__AVX2__) && !defined(__SANITIZE_THREAD__)
    __m256i words =
        _mm256_permute4x64_epi64(_mm256_unpacklo_epi64(((__m256i *)bucket)[0], ((__m256i *)bucket)[1]), 0xd8);
    __m256i held = words & (long long)hk_identity_mask(layout);
    sets |= (uint32_t)_mm256_movemask_pd((__m256d)(held == (long long)identity)) << HK_MATCHES;
    sets |= (uint32_t)_mm256_movemask_pd((__m256d)((words & hk_overflow_bit(layout)) > 0)) << HK_OVERFLOWS;
    if (hk_is_inserting(purpose)) sets |= (uint32_t)_mm256_movemask_pd((__m256d)(held == 0)) << HK_EMPTIES;
#else
    for (int j = 0; j < HK_BUCKET_SLOTS; j++)
        sets |= hk_word_sets(layout, hk_atomic_load(&bucket[j].word), identity, false, purpose) << j;
#endif
    return sets;
}

HK_HD uint32_t hk_bucket_matches(const hk_hash_layout *layout, const hk_slot *bucket, uint64_t identity) {
    return hk_bucket_sets(layout, bucket, identity, HK_TO_READ) >> HK_MATCHES & HK_EVERY_SLOT;
}

/* With no branch on what it finds. A matching slot is this thread's alone, so it can be read again. */
HK_HD hk_glance hk_glance_at(const hk_hash *table, uint32_t bucket, uint64_t identity, uint32_t ruled_out,
                             hk_purpose purpose) {
    const hk_slot *slots = table->layout.slots + (size_t)bucket * HK_BUCKET_SLOTS;
    hk_glance glance = {hk_bucket_sets(&table->layout, slots, identity, purpose) & ~(ruled_out << HK_MATCHES), 0, 0};
    const hk_slot *match = &slots[hk_lowest_bit(glance.sets | 1 << (HK_BUCKET_SLOTS - 1))];
    glance.word = hk_atomic_load(&match->word);
    glance.payload = hk_atomic_load(&match->payload);
    return glance;
}

#endif
#endif

/* Growth by degrees, for an index that hk_hash_stretch takes and that must not pause for long. Shortly before it is
 * full, a larger layout over the same heap is filled a few slots at a time. Only the finished one is ever read. */
#ifndef HK_HASH_GROWTH_H
#define HK_HASH_GROWTH_H

#include "hash/hash.h"

/* Starts as zero. */
typedef struct {
    hk_hash_index next; /* Only its slots and sizes count. */
    size_t moved;       /* The index's slots before this one are in it. */
} hk_hash_growth;

/* Before a write of so many keys: begins or goes on, at a pace that ends in time. True if there is more to do.
 * Without memory it does nothing, and the index grows all at once when it must. */
HK_EXTERN bool hk_hash_growth_advance(hk_hash_growth *growth, hk_hash_index *index, size_t keys);

/* Must follow every put or delete of the index, with its keys. */
HK_EXTERN void hk_hash_growth_follow(hk_hash_growth *growth, const hk_hash_index *index, const hk_bytes *keys,
                                     size_t n);

HK_EXTERN void hk_hash_growth_drop(hk_hash_growth *growth);

/* From hash.c: makes `next` a copy of the index with empty slots for its next size; and has the index take them. */
HK_EXTERN hk_status hk_hash_alloc_successor(const hk_hash_index *index, hk_hash_index *next);
HK_EXTERN void hk_hash_adopt_successor(hk_hash_index *index, hk_hash_index *next);

#endif

/* Writing to an index that hk_hash_poke takes, without long pauses. It grows, packs its heap and sweeps its overflow
 * bits by degrees, and each write does a share of that in proportion to its own size.
 *
 *   heap:  | packed entries | free | entries not yet looked at, and new ones | free |
 *                         packed  scanned                                heap_used
 *
 * Packing slides the live entries down, so it needs no second heap. An entry is live if its key's slot points to it. */
#ifndef HK_HASH_UPKEEP_H
#define HK_HASH_UPKEEP_H

#include "hash/growth.h"

/* Starts as zero, and stays with one index. */
typedef struct {
    hk_hash_growth growth;
    uint64_t packed, scanned; /* Both are 0 between packings. */
    size_t next_bucket;       /* to be swept */
} hk_hash_upkeep;

/* Makes room to poke a batch, whose rows are not read. Once it is poked, hk_hash_growth_follow must have its keys. */
HK_EXTERN hk_status hk_hash_upkeep_before_put(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue,
                                              const hk_batch *batch);
HK_EXTERN void hk_hash_upkeep_delete(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue, const hk_bytes *keys,
                                     size_t n);

/* Works for a few hundred microseconds, and gives back memory. True if there is more to do. */
HK_EXTERN bool hk_hash_upkeep_in_idle_time(hk_hash_upkeep *upkeep, hk_hash_index *index);

#endif

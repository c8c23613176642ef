/* A block's lookup of one key for each thread, as get and pool make it. */
#ifndef HK_HASH_READER_CUH
#define HK_HASH_READER_CUH

#include "device/block.cuh"
#include "hash/hash.h"

struct hk_block_key {
    bool wanted;
    hk_span given;
    uint64_t word;
};

/* Call before entering the gate, so that the keys travel while it answers. A bad key is not wanted. */
HK_DEVICE hk_block_key hk_block_key_fetch(const hk_shape *shape, const hk_batch *batch, bool mine, size_t i,
                                          uint32_t *fault) {
    hk_block_key key = {};
    hk_fault found = mine ? hk_batch_key(shape, batch, i, &key.given) : HK_FAULT_NONE;
    if (found && batch->use < HK_USE_UNCOUNTED) *fault = found;
    key.wanted = mine && !found;
    if (mine && hk_store_keeps_key(shape)) hk_prefetch(key.given.data);
    if (mine && !hk_store_keeps_key(shape)) key.word = __ldcs((const uint64_t *)key.given.data);
    return key;
}

/* Inside the gate. `table` has a shape and a seed, and gets the current layout. */
HK_DEVICE hk_spot hk_block_seek(const hk_hash_state *state, hk_hash *table, const hk_block_key *key) {
    table->layout = state->table.layout;
    return hk_hash_seek(table, key->wanted,
                        hk_store_keeps_key(&table->shape) ? hk_key_of(&table->shape, table->seed, key->given)
                                                          : hk_word_key(&table->shape, table->seed, key->word),
                        HK_TO_READ);
}

/* For an evicting table: before the gate, into shared memory. Thread 0 has the gate to wait for. */
HK_DEVICE void hk_block_tick(hk_hash_state *state, const hk_shape *shape, unsigned keys, uint32_t *now) {
    if (threadIdx.x == HK_WARP) *now = hk_usage_tick(shape, &state->usage, keys);
}

/* For an evicting table, inside the gate. `counted` is how many keys count as hits or misses: all, or none. */
HK_DEVICE void hk_block_note_uses(hk_hash_state *state, const hk_shape *shape, const hk_spot *spot, uint32_t now,
                                  unsigned counted) {
    if (spot->outcome == HK_STORED) hk_note_use(shape, spot->slot, spot->payload, now);
    unsigned hits = __syncthreads_count(spot->outcome == HK_STORED);
    if (threadIdx.x == HK_WARP && counted) hk_usage_count(&state->usage, counted, hits);
}

/* All of that for a warp that reads alone. */
HK_DEVICE void hk_warp_note_uses(hk_hash_state *state, const hk_shape *shape, const hk_spot *spot, unsigned keys) {
    unsigned hits = __popc(__ballot_sync(HK_ALL_LANES, spot->outcome == HK_STORED));
    if (hk_lane() == 0) hk_usage_count(&state->usage, keys, hits);
    uint32_t now = __shfl_sync(HK_ALL_LANES, hk_lane() == 0 ? hk_usage_tick(shape, &state->usage, keys) : 0, 0);
    if (spot->outcome == HK_STORED) hk_note_use(shape, spot->slot, spot->payload, now);
    __threadfence(); /* The caller's next write, on any stream, finds these keys used. */
}

#endif

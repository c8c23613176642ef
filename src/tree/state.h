/* What a tree keeps on its device besides its nodes, and what it tells the host. */
#ifndef HK_TREE_STATE_H
#define HK_TREE_STATE_H

#include "device/for_host.h"
#include "device/gate.h"
#include "tree/layout.h"

/* Nodes from `fresh` up have never been used. Freed ones queue in a ring, so that a write can free nodes at one end,
 * while readers may still be in them, and take those of earlier writes at the other. */
typedef struct {
    uint32_t *ring;
    uint32_t capacity, fresh, first_free, free;
} hk_node_pool;

/* The i-th node that the running write takes. */
HK_HD uint32_t hk_node_take(const hk_node_pool *pool, uint64_t i) {
    if (i >= pool->free) return pool->fresh + (uint32_t)(i - pool->free);
    return pool->ring[(pool->first_free + (uint32_t)i) % pool->capacity];
}

HK_HD void hk_node_give(const hk_node_pool *pool, uint64_t i, uint32_t node) {
    pool->ring[(pool->first_free + pool->free + (uint32_t)i) % pool->capacity] = node;
}

HK_HD void hk_node_pool_settle(hk_node_pool *pool, uint64_t taken, uint64_t given) {
    uint32_t reused = (uint32_t)hk_min(taken, pool->free);
    pool->first_free = (pool->first_free + reused) % pool->capacity;
    pool->free += (uint32_t)given - reused;
    pool->fresh += (uint32_t)taken - reused;
}

/* For the resident kernels, which are told nothing but the state's address. */
typedef struct {
    hk_shape table, rows;
} hk_tree_shapes;

enum { HK_SUBTREES = 256 };

/* For regroup.h: a complete binary search tree, with the children of i at 2i and 2i + 1. The top levels are then
 * neighbours, in the CPU's cache and in the GPU's banks. Splitters that are stale or out of order cost only speed. */
typedef struct {
    uint64_t high[HK_SUBTREES], low[HK_SUBTREES];
} hk_splitters;

/* In the device's memory, at one address for life: kernels and captured graphs find the tree through it. */
typedef struct { // NOLINT(clang-analyzer-optin.performance.Padding): it keeps writers off the readers' line
    hk_gate gate;
    hk_tree tree; /* changed by a writer inside the gate */
    alignas(128) hk_node_pool pool;
    uint64_t keys;      /* before the running write, which changes the root's count as it goes */
    uint64_t shortfall; /* the entries that nodes lack to have HK_SPARSE_KEYS each */
    uint64_t heap_used, row_bytes;
    uint64_t rejected; /* the serial of the latest write whose input was bad */
    hk_tree_shapes shapes;
    alignas(128) hk_splitters splitters; /* On a GPU, those of the last read that took a sample. Atomic words. */
} hk_tree_state;

/* `weight` is keys plus shortfall. No delete raises it, so it bounds the nodes in use whatever is queued. */
typedef struct {
    uint64_t keys, weight, nodes, heap_bytes;
} hk_tree_usage;

/* In mapped memory. The host adds up the most that each write can take, and each finished write leaves here how far
 * that overstated the truth. So the host bounds the usage without waiting; an old word only loosens the bound. */
typedef struct {
    hk_tree_usage unused;
    uint32_t read_fault, write_fault, overflow;
    uint64_t total; /* of ranges, on its way to the host */
    /* How many more large reads need no sample: ungrouped or grouped as the last one said, or with regrouping on. */
    uint64_t plain_reads, grouped_reads, forced_reads;
} hk_tree_report;

HK_HD void hk_tree_publish(hk_tree_report *report, hk_tree_usage demand, const hk_tree_state *state) {
    hk_atomic_store_for_host(&report->unused.keys, demand.keys - state->keys);
    hk_atomic_store_for_host(&report->unused.weight, demand.weight - state->keys - hk_atomic_load(&state->shortfall));
    hk_atomic_store_for_host(&report->unused.nodes, demand.nodes - (state->pool.fresh - state->pool.free));
    hk_atomic_store_for_host(&report->unused.heap_bytes, demand.heap_bytes - hk_atomic_load(&state->heap_used));
}

/* A copy of the descriptor, whose key width is a constant if `words` is. */
HK_HD hk_tree hk_tree_of(const hk_tree_state *state, unsigned words) {
    hk_tree tree = state->tree;
    tree.words = words;
    return tree;
}

#endif

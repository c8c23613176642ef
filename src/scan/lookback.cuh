/* How a tile learns the total of the tiles before it, within one kernel and in a fixed order.
 *
 * Totals form a tree with 32 children to a node. A tile publishes its own total, and the last tile under a node that
 * node's. A tile's carry is one prefix for each level: its ancestor's elder siblings, folded from left to right. No
 * total depends on a carry, so no chain of waits is longer than the tree is deep.
 *
 * A tile waits only for tiles of lower number, which the GPU has started earlier. */
#ifndef HK_SCAN_LOOKBACK_CUH
#define HK_SCAN_LOOKBACK_CUH

#include "scan/combine.cuh"

enum { LEVELS = 4, MOST_POLLS = 1 << 25 }; /* The top level has any number of nodes. The polls take some 10 s. */

/*  0             8                    16   Written once and read whole, relaxed at device scope: it refers to no
 *  | total, wide | call's tag | closed |   other memory. The tag is random, so scratch needs no clearing first. */
typedef struct {
    alignas(16) uint64_t total;
    uint64_t tag;
} tree_node;

typedef struct {
    tree_node *levels[LEVELS];
    uint64_t tag; /* Even, and not 0. */
} total_tree;

/* The total of a stretch since its last head; it is closed if it has one. */
template <typename A> struct partial {
    A total;
    bool closed;
};

template <hk_combiner C, typename A> HK_DEVICE partial<A> append(partial<A> left, partial<A> right) {
    return {right.closed ? right.total : combine<C>(left.total, right.total), left.closed || right.closed};
}

HK_DEVICE void store_node(tree_node *node, uint64_t total, uint64_t tag) {
    asm volatile("{.reg .b128 n; mov.b128 n, {%1, %2}; st.relaxed.gpu.global.b128 [%0], n;}" ::"l"(node), "l"(total),
                 "l"(tag));
}

HK_DEVICE tree_node load_node(const tree_node *node) {
    tree_node seen;
    asm volatile("{.reg .b128 n; ld.relaxed.gpu.global.b128 n, [%2]; mov.b128 {%0, %1}, n;}"
                 : "=l"(seen.total), "=l"(seen.tag)
                 : "l"(node));
    return seen;
}

/* By a whole warp: the tile's prefix at one level. It waits for no node to the left of a closed one. */
template <typename A, hk_combiner C>
HK_DEVICE partial<A> fold_siblings(const total_tree &tree, unsigned level, uint32_t *fault) {
    unsigned lane = threadIdx.x % 32, own = blockIdx.x >> 5 * level;
    partial<A> prefix = {identity<A, C>(), false};
    for (unsigned first = level == LEVELS - 1 ? 0 : own & ~31u; first < own; first += 32) {
        tree_node node = {hk_identity(C, is_real<A>), first + lane < own ? 0 : tree.tag};
        unsigned closed, from;
        for (unsigned polls = 0;; polls++) {
            if ((node.tag & ~1ull) != tree.tag) node = load_node(tree.levels[level] + first + lane);
            closed = __ballot_sync(HK_ALL_LANES, node.tag == tree.tag + 1);
            from = 31 - __clz(closed | 1);
            if (!(__ballot_sync(HK_ALL_LANES, (node.tag & ~1ull) != tree.tag) >> from)) break;
            if (polls == MOST_POLLS) {
                *fault = HK_FAULT_STALLED;
                break;
            }
#if POLL_SLEEP
            __nanosleep(POLL_SLEEP);
#endif
        }
        if (closed) prefix = {identity<A, C>(), true};
        A total = lane >= from ? from_wide<A>(node.total) : identity<A, C>();
#pragma unroll
        for (int i = 0; i < 32; i++) prefix.total = combine<C>(prefix.total, __shfl_sync(HK_ALL_LANES, total, i));
    }
    return prefix;
}

/* By a whole warp: publishes the tile's total, and that of each node under which it is the last tile. */
template <hk_combiner C, typename A> HK_DEVICE void publish(const total_tree &tree, partial<A> own, uint32_t *fault) {
#pragma unroll 1
    for (unsigned level = 0, node = blockIdx.x;; level++, node /= 32) {
        if (threadIdx.x % 32 == 0) store_node(tree.levels[level] + node, to_wide(own.total), tree.tag + own.closed);
        if (level == LEVELS - 1 || node % 32 != 31) return;
        if (!own.closed) own = append<C>(fold_siblings<A, C>(tree, level, fault), own);
    }
}

#endif

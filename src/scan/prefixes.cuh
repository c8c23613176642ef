/* How a row learns the total of everything before it in its segment, within one kernel and in a fixed order.
 *
 * Rows are scanned across the warp, then warps across the block. The tiles' totals form a tree with 32 children to a
 * node: a tile publishes its own total, and the last tile under a node that node's. A tile's carry is one prefix for
 * each level, its ancestor's elder siblings folded from left to right. No total depends on a carry, so no chain of
 * waits is longer than the tree is deep. A tile waits only for tiles of lower number, which the GPU starts earlier. */
#ifndef HK_SCAN_PREFIXES_CUH
#define HK_SCAN_PREFIXES_CUH

#include "scan/tile.cuh"

enum {
    WARP_STEPS = 5,
    LEVELS = 4, /* The top one has any number of nodes. */
    TILE_PREFIXES = WARP_STEPS + 1,
    PREFIXES = TILE_PREFIXES + LEVELS,
    MOST_POLLS = 1 << 25, /* Some ten seconds. */
};

/*  0             8                    16   Written once and read whole, relaxed at device scope: it refers to no
 *  | total, wide | call's tag + closed |   other memory. The tag is random, so scratch needs no clearing first. */
typedef struct {
    alignas(16) uint64_t total;
    uint64_t tag;
} tree_node;
static_assert(sizeof(tree_node) == 16, "a node is one access");

typedef struct {
    tree_node *levels[LEVELS]; /* NULL if no segment crosses from tile to tile. */
    uint64_t tag;              /* Even, and not 0. */
    uint32_t *fault;
} total_tree;

/* The total of a stretch since the last cut between segments; it is closed if it has one. */
template <typename A> struct partial {
    A total;
    bool closed;
};

template <hk_combiner C, typename A> HK_DEVICE partial<A> append(partial<A> left, partial<A> right) {
    return {right.closed ? right.total : combine<C>(left.total, right.total), left.closed || right.closed};
}

/* Appends the totals of the first COUNT lanes to `prefix`, one by one. */
template <hk_combiner C, int COUNT, typename A>
HK_DEVICE partial<A> fold_lanes(partial<A> prefix, A total, unsigned closed_lanes) {
    if (closed_lanes) prefix = {identity<A, C>(), true};
    if (closed_lanes >> lane_index() > 1) total = identity<A, C>();
#pragma unroll
    for (int i = 0; i < COUNT; i++) prefix.total = combine<C>(prefix.total, __shfl_sync(HK_ALL_LANES, total, i));
    return prefix;
}

/* ---- Among tiles ---- */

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
template <typename A, hk_combiner C> HK_DEVICE partial<A> fold_siblings(const total_tree &tree, unsigned level) {
    unsigned own = blockIdx.x >> 5 * level;
    partial<A> prefix = {identity<A, C>(), false};
#pragma unroll 1
    for (unsigned first = level == LEVELS - 1 ? 0 : own & ~31u; first < own; first += 32) {
        const tree_node *sibling = tree.levels[level] + first + lane_index();
        tree_node node = {hk_identity(C, is_real<A>), first + lane_index() < own ? 0 : tree.tag};
        unsigned closed, missing, polls = 0;
#pragma unroll 1
        do {
            if ((node.tag ^ tree.tag) > 1) node = load_node(sibling);
            closed = __ballot_sync(HK_ALL_LANES, (node.tag ^ tree.tag) == 1);
            missing = __ballot_sync(HK_ALL_LANES, (node.tag ^ tree.tag) > 1);
        } while (missing > closed && ++polls < MOST_POLLS);
        if (polls == MOST_POLLS) *tree.fault = HK_FAULT_STALLED;
        prefix = fold_lanes<C, 32>(prefix, from_wide<A>(node.total), closed);
    }
    return prefix;
}

/* By a whole warp: publishes the tile's total, and that of each node under which it is the last tile. */
template <hk_combiner C, typename A> HK_DEVICE void publish(const total_tree &tree, partial<A> own) {
#pragma unroll 1
    for (unsigned level = 0, node = blockIdx.x;; level++, node /= 32) {
        if (lane_index() == 0) store_node(tree.levels[level] + node, to_wide(own.total), tree.tag + own.closed);
        if (level == LEVELS - 1 || node % 32 != 31) return;
        if (__all_sync(HK_ALL_LANES, !own.closed)) own = append<C>(fold_siblings<A, C>(tree, level), own);
    }
}

/* ---- Within a tile ---- */

/* Sklansky's scan of the rows' totals, which leaves a prefix for each step. */
template <hk_combiner C, typename A> HK_DEVICE A scan_warp(partial<A> row, unsigned closed_lanes, A *prefixes) {
    int lane = lane_index(), last_closed = 31 - __clz(closed_lanes & ((1u << lane) - 1));
#pragma unroll
    for (int step = 0; step < WARP_STEPS; step++) {
        int half = 1 << step, source = (lane & -2 * half) + half - 1;
        A lower = __shfl_sync(HK_ALL_LANES, row.total, source);
        prefixes[step] = source < lane && last_closed <= source ? lower : identity<A, C>();
        if (!row.closed) row.total = combine<C>(prefixes[step], row.total);
    }
    return row.total;
}

template <hk_combiner C, typename A> HK_DEVICE partial<A> fold_warps(const partial<A> *totals, unsigned count) {
    partial<A> none = {identity<A, C>(), false}, own = lane_index() < count ? totals[lane_index()] : none;
    return fold_lanes<C, WARPS>(none, own.total, __ballot_sync(HK_ALL_LANES, own.closed));
}

/* By the whole block: the prefixes of the thread's row, innermost first. They reach into earlier tiles only if some
 * thread wants the carry. */
template <hk_combiner C, typename A>
HK_DEVICE void find_prefixes(const total_tree &tree, partial<A> row, bool wants_carry, A *prefixes) {
    __shared__ partial<A> warp_totals[WARPS], carries[LEVELS];
    const unsigned warp = warp_index(), closed_lanes = __ballot_sync(HK_ALL_LANES, row.closed);
    A total = scan_warp<C>(row, closed_lanes, prefixes);
    if (lane_index() == 31) warp_totals[warp] = {total, closed_lanes != 0};
    const bool looks_back = __syncthreads_or(wants_carry) && tree.levels[0];
    if (tree.levels[0] && warp == WARPS - 1) publish<C>(tree, fold_warps<C>(warp_totals, WARPS));
    if (looks_back && warp < LEVELS) {
        partial<A> carry = fold_siblings<A, C>(tree, warp);
        if (lane_index() == 0) carries[warp] = carry;
    }
    partial<A> before = fold_warps<C>(warp_totals, warp);
    bool open = !(closed_lanes & ((1u << lane_index()) - 1));
    prefixes[WARP_STEPS] = open ? before.total : identity<A, C>();
    open &= looks_back && !before.closed;
    if (looks_back) __syncthreads();
#pragma unroll
    for (int level = 0; level < LEVELS; level++) {
        prefixes[TILE_PREFIXES + level] = open ? carries[level].total : identity<A, C>();
        open = open && !carries[level].closed;
    }
}

template <hk_combiner C, int COUNT = PREFIXES, typename A> HK_DEVICE A apply_prefixes(const A *prefixes, A local) {
#pragma unroll
    for (int p = 0; p < COUNT; p++) local = combine<C>(prefixes[p], local);
    return local;
}

#endif

/* How a row learns the total of everything before it in its segment, within one kernel and in a fixed order.
 *
 * Rows are scanned across the warp, then warps across the block. The tiles' totals form a tree: a tile publishes its
 * own total, and the last tile under a node that node's. A tile's carry is one prefix for each level, its ancestor's
 * elder siblings folded from left to right. No total depends on a carry, so no chain of waits is longer than the tree
 * is deep. A tile waits only for tiles of lower number, which the GPU starts earlier.
 *
 * A warp folds a window of 32 nodes. Tiles come in groups of several windows, which every tile of the group folds for
 * itself: that spares the most recent totals a second trip through memory. */
#ifndef HK_SCAN_PREFIXES_CUH
#define HK_SCAN_PREFIXES_CUH

#include "device/wide.cuh"
#include "scan/tile.cuh"
#include "scan/tree.cuh"

enum {
    WARP_STEPS = 5,
    WINDOWS = GROUP_TILES / 32,
    PREFIXES = WARP_STEPS + 2 + LEVELS,
    MOST_POLLS = 1 << 25, /* Some ten seconds. */
};
static_assert(WINDOWS + LEVELS <= WARPS, "a warp for each window and each upper level, and one to publish");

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
    if (closed_lanes >> hk_lane() > 1) total = identity<A, C>();
#pragma unroll
    for (int i = 0; i < COUNT; i++) prefix.total = combine<C>(prefix.total, __shfl_sync(HK_ALL_LANES, total, i));
    return prefix;
}

/* ---- Among tiles ---- */

/* Fetches the nodes that this tile and one of the next wave will use. A poll that went to DRAM would stall every
 * later tile for as long as a tile's load takes. */
HK_DEVICE void warm_tree(const total_tree &tree) {
    enum { WAVE = 1024 };
    unsigned level = threadIdx.x % LEVELS, tile = blockIdx.x + threadIdx.x / LEVELS * WAVE;
    if (tree.levels[0] && threadIdx.x < 2 * LEVELS && tile < gridDim.x)
        hk_prefetch(tree.levels[level] + ancestor(tile, level));
}

/* By a whole warp: the total of a level's nodes from `first` up to `end`. It waits for no node to the left of a closed
 * one in the same window, and for none at all once another warp says that the answer is `needless`. */
template <typename A, hk_combiner C>
HK_DEVICE partial<A> fold_nodes(const total_tree &tree, unsigned level, unsigned first, unsigned end,
                                unsigned *needless = NULL) {
    partial<A> prefix = {identity<A, C>(), false};
#pragma unroll 1
    for (; first < end; first += 32) {
        const tree_node *sibling = tree.levels[level] + first + hk_lane();
        tree_node node = {hk_identity(C, is_real<A>), first + hk_lane() < end ? 0 : tree.tag};
        unsigned closed, missing, polls = 0;
#pragma unroll 1
        do {
            if ((node.tag ^ tree.tag) > 1) node = hk_atomic_load_wide(sibling);
            closed = __ballot_sync(HK_ALL_LANES, (node.tag ^ tree.tag) == 1);
            missing = __ballot_sync(HK_ALL_LANES, (node.tag ^ tree.tag) > 1);
        } while (missing > closed && !(needless && __any_sync(HK_ALL_LANES, hk_lane() == 0 && atomicOr(needless, 0))) &&
                 ++polls < MOST_POLLS);
        if (polls == MOST_POLLS) *tree.fault = HK_FAULT_STALLED;
        prefix = fold_lanes<C, 32>(prefix, from_wide<A>(node.total), closed);
    }
    return prefix;
}

/* Folds one of the group's windows as far as this tile, or past those the elder siblings at an upper level. */
template <typename A, hk_combiner C>
HK_DEVICE partial<A> fold_part(const total_tree &tree, unsigned part, unsigned *needless = NULL) {
    unsigned level = part < WINDOWS ? 0 : part - WINDOWS + 1, own = ancestor(blockIdx.x, level);
    unsigned first = level == 0 ? own - own % GROUP_TILES + 32 * part : level == LEVELS - 1 ? 0 : own - own % 32;
    return fold_nodes<A, C>(tree, level, first, level ? own : min(own, first + 32), needless);
}

template <hk_combiner C, typename A> HK_DEVICE partial<A> fold_windows(const partial<A> *parts, unsigned count) {
    partial<A> prefix = {identity<A, C>(), false};
#pragma unroll
    for (unsigned i = 0; i + 1 < WINDOWS; i++)
        if (i < count) prefix = append<C>(prefix, parts[i]);
    return prefix;
}

template <typename A> HK_DEVICE void publish(const total_tree &tree, unsigned level, partial<A> own) {
    if (hk_lane() == 0)
        hk_atomic_store_wide(tree.levels[level] + ancestor(blockIdx.x, level),
                             {to_wide(own.total), tree.tag + own.closed});
}

/* By a whole warp of a group's last tile: publishes the total of each node under which it is the last. */
template <hk_combiner C, typename A>
HK_DEVICE void publish_ancestors(const total_tree &tree, const partial<A> *parts, partial<A> own) {
    own = append<C>(fold_windows<C>(parts, WINDOWS - 1), append<C>(parts[WINDOWS - 1], own));
#pragma unroll 1
    for (unsigned level = 1;; level++) {
        publish(tree, level, own);
        if (level == LEVELS - 1 || ancestor(blockIdx.x, level) % 32 != 31) return;
        if (__all_sync(HK_ALL_LANES, !own.closed)) own = append<C>(fold_part<A, C>(tree, WINDOWS + level - 1), own);
    }
}

/* ---- Within a tile ---- */

/* Sklansky's scan of the rows' totals, which leaves a prefix for each step. */
template <hk_combiner C, typename A> HK_DEVICE A scan_warp(partial<A> row, unsigned closed_lanes, A *prefixes) {
    int lane = hk_lane(), last_closed = 31 - __clz(closed_lanes & ((1u << lane) - 1));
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
    partial<A> none = {identity<A, C>(), false}, own = hk_lane() < count ? totals[hk_lane()] : none;
    return fold_lanes<C, WARPS>(none, own.total, __ballot_sync(HK_ALL_LANES, own.closed));
}

/* By the whole block: the prefixes of the thread's row, innermost first. They reach into earlier tiles only if some
 * thread wants the carry. */
template <hk_combiner C, typename A>
HK_DEVICE void find_prefixes(const total_tree &tree, partial<A> row, bool wants_carry, A *prefixes) {
    __shared__ partial<A> warp_totals[WARPS], parts[WINDOWS + LEVELS - 1];
    /* Set by the warp of the tile's own window if that is closed, and polled by the others. It is only a hint. */
    __shared__ unsigned settled;
    if (threadIdx.x == 0) settled = 0;
    const unsigned window = blockIdx.x % GROUP_TILES / 32;
    const unsigned warp = warp_index(), closed_lanes = __ballot_sync(HK_ALL_LANES, row.closed);
    A total = scan_warp<C>(row, closed_lanes, prefixes);
    if (hk_lane() == 31) warp_totals[warp] = {total, closed_lanes != 0};
    const bool looks_back = __syncthreads_or(wants_carry) && tree.levels[0];
    const bool ends_group = tree.levels[0] && blockIdx.x % GROUP_TILES == GROUP_TILES - 1;
    /* Barrier 1 hands the windows to the publishing warp, which must not wait for the upper levels. */
    if (tree.levels[0] && warp == WARPS - 1) {
        partial<A> own = fold_warps<C>(warp_totals, WARPS);
        publish(tree, 0, own);
        if (ends_group) {
            asm volatile("bar.sync 1, %0;" ::"n"(32 * (WINDOWS + 1)) : "memory");
            publish_ancestors<C>(tree, parts, own);
        }
    } else if (looks_back ? warp < WINDOWS + LEVELS - 1 : ends_group && warp < WINDOWS) {
        partial<A> part = fold_part<A, C>(tree, warp, &settled);
        if (hk_lane() == 0 && warp == window && part.closed) atomicOr(&settled, 1);
        if (hk_lane() == 0) parts[warp] = part;
        __syncwarp();
        if (ends_group && warp < WINDOWS) asm volatile("bar.arrive 1, %0;" ::"n"(32 * (WINDOWS + 1)) : "memory");
    }
    partial<A> before = fold_warps<C>(warp_totals, warp);
    bool open = !(closed_lanes & ((1u << hk_lane()) - 1));
    prefixes[WARP_STEPS] = open ? before.total : identity<A, C>();
    open &= !before.closed;
#pragma unroll
    for (int p = WARP_STEPS + 1; p < PREFIXES; p++) prefixes[p] = identity<A, C>();
    if (!looks_back) return;
    __syncthreads();
#pragma unroll
    for (int i = 0; i <= LEVELS; i++) {
        partial<A> carry = i == 0 ? parts[window] : i == 1 ? fold_windows<C>(parts, window) : parts[WINDOWS + i - 2];
        if (open) prefixes[WARP_STEPS + 1 + i] = carry.total;
        open &= !carry.closed;
    }
}

template <hk_combiner C, int COUNT = PREFIXES, typename A> HK_DEVICE A apply_prefixes(const A *prefixes, A local) {
#pragma unroll
    for (int p = 0; p < COUNT; p++) local = combine<C>(prefixes[p], local);
    return local;
}

#endif

/* A block makes a tile of one level's edits, and lists the results for the level above.
 * The counts in the inner nodes are right already (cuda_probe.cu), so most nodes that keep their place have no result.
 */
#ifndef HK_TREE_EDIT_CUH
#define HK_TREE_EDIT_CUH

#include "device/chain.cuh"
#include "tree/build.h"

enum { HK_BLOCK_WARPS = HK_BLOCK / HK_WARP };

/* hk_group_of for a warp's neighbouring edits, of which any may wait or be past the last. One trip to memory finds the
 * ends of all but long groups. */
HK_DEVICE hk_group hk_warp_group_of(const hk_edit *list, uint32_t edits, uint32_t i) {
    auto node_at = [&](uint32_t at) { return at < edits ? list[at].node : UINT32_MAX; };
    uint32_t node = node_at(i), behind = node_at(i - HK_WARP), ahead = node_at(i + HK_WARP), base = i - hk_lane();
    unsigned heads = __ballot_sync(HK_ALL_LANES, node != __shfl_up_sync(HK_ALL_LANES, node, 1));
    unsigned back = __popc(__ballot_sync(HK_ALL_LANES, behind == __shfl_sync(HK_ALL_LANES, node, 0)));
    unsigned forth = __popc(__ballot_sync(HK_ALL_LANES, ahead == __shfl_sync(HK_ALL_LANES, node, HK_WARP - 1)));
    if (i >= edits || list[i].waits) return {};
    unsigned through_me = (2u << hk_lane()) - 1, earlier = heads & through_me, later = heads & ~through_me;
    uint32_t first = earlier          ? base + HK_WARP - 1 - __clz(earlier)
                     : back < HK_WARP ? base - back
                                      : i + 1 - hk_edits_alike(list, i, -1, i + 1);
    uint32_t end = later             ? base + __ffs(later) - 1
                   : forth < HK_WARP ? base + HK_WARP + forth
                                     : i + hk_edits_alike(list, i, 1, edits - i);
    return hk_group_between(list, first, end);
}

/* A node to build. An edit has at most two. */
struct hk_order {
    hk_group group;
    uint32_t nth, target;
};
enum { HK_MOST_ORDERS = 2 * HK_BLOCK };

union hk_piece {
    hk_order order;
    hk_built_node built; /* of an inner node */
};

/* What an edit needs, or those before it in the tile, or all: one word, so that one scan sums them. */
union hk_needs {
    uint64_t word;
    struct {
        uint64_t orders : 12, results : 12, taken : 12, given : 12;
        int64_t shift : 16;
    };
};

/* A tile's own, kept out of the registers that building needs. */
struct hk_tile_notes {
    hk_needs all;
    uint64_t first_taken, first_given, pass;
    uint16_t firsts[HK_BLOCK][2]; /* each edit's first order, and first result */
    int16_t shifts[HK_BLOCK];
    struct {
        uint8_t results : 2, orders : 2, ends_group : 1;
    } own[HK_BLOCK];
};

struct hk_leaf_shop {
    static const bool of_leaves = true;
    hk_tile_notes notes;
    hk_piece pieces[HK_MOST_ORDERS];
};

struct hk_inner_shop {
    static const bool of_leaves = false;
    hk_tile_notes notes;
    hk_piece pieces[HK_MOST_ORDERS];
    hk_workbench benches[HK_BLOCK_WARPS];
};

/* `count` edits from `first`, of the `edits` in `from`. */
struct hk_edit_tile {
    hk_edits from, to;
    unsigned level, count;
    uint32_t edits, first;
    bool prefetches;
    bool probing; /* `to` is then the list of the leaves' level, where the results wait. */
    /* The tile's place in a chain. Without one a block does all tiles in order, and *links is their running sum. */
    bool chained;
    uint64_t *links;
    size_t number;
    uint64_t *listed; /* or NULL; gets the length of `to`, up to this tile's end */
};

HK_DEVICE void hk_build_pieces(const hk_tree *tree, const hk_tree_write *job, const hk_edit_tile *tile,
                               hk_leaf_shop *shop, unsigned count) {
    for (unsigned k = threadIdx.x / HK_LINE_KEYS; k < count; k += HK_BLOCK / HK_LINE_KEYS) {
        hk_order order = shop->pieces[k].order;
        hk_build_leaf(tree, job->state, &tile->from, &order.group, order.nth, order.target);
    }
}

/* From the last warp down, since in a short tile the first has a search to make. */
HK_DEVICE void hk_build_pieces(const hk_tree *tree, const hk_tree_write *job, const hk_edit_tile *tile,
                               hk_inner_shop *shop, unsigned count) {
    for (unsigned warp = threadIdx.x / HK_WARP, k = HK_BLOCK_WARPS - 1 - warp; k < count; k += HK_BLOCK_WARPS) {
        hk_order order = shop->pieces[k].order;
        hk_built_node built =
            hk_build_inner(tree, job, tile->level, &order.group, order.nth, order.target, &shop->benches[warp]);
        if (hk_lane() == 0) shop->pieces[k].built = built;
    }
}

/* A parent must hear of a new or freed child, and in a delete of one that may be sparse. */
HK_DEVICE bool hk_parent_must_hear(const hk_tree_write *job, unsigned level, const hk_group *group, bool stays) {
    return !stays || (job->op == HK_DELETE && (level || group->total < HK_SPARSE_KEYS));
}

enum { HK_RESULT_BITS = 30 };
static_assert(HK_MAX_NODES < (size_t)1 << HK_RESULT_BITS, "a level's results and its shift share a link");

HK_DEVICE uint64_t hk_tile_link(const hk_edit_tile *tile, hk_needs all) {
    return (tile->probing ? 0 : (uint64_t)all.shift << HK_RESULT_BITS) + all.results;
}

/* Whether a tile with no results has nothing to learn from those before it. Some look back all the same, so that the
 * others' way back is short. */
HK_DEVICE bool hk_tile_may_only_offer(const hk_edit_tile *tile) {
    return tile->chained && !tile->listed && tile->number % HK_WARP;
}

/* Claims the tile's nodes and lists its orders, and enters the gate if there are any. */
HK_DEVICE void hk_order_pieces(const hk_tree *tree, const hk_tree_write *job, const hk_edit_tile *tile,
                               hk_piece *pieces, hk_tile_notes *notes) {
    const uint32_t i = tile->first + threadIdx.x;
    hk_group group = {};
    hk_edit own = {};
    if (threadIdx.x < tile->count) own = tile->from.list[i];
    if (threadIdx.x - hk_lane() < tile->count) group = hk_warp_group_of(tile->from.list, tile->edits, i);
    uint32_t from = 0, to = 0;
    if (threadIdx.x < tile->count && !own.waits)
        from = hk_results_before(&group, i), to = hk_results_before(&group, i + 1);
    const bool stays = hk_group_stays(&group, own.node), waits = own.waits;
    hk_needs needs = {}, before, all;
    needs.taken = group.pieces && !stays ? to - from : 0;
    const bool leads = from == 0 && to > 0;
    needs.given = leads && !stays && own.node != HK_EMPTY_NODE;
    needs.orders = group.pieces ? to - from : 0;
    needs.results = waits ? 1 : hk_parent_must_hear(job, tile->level, &group, stays) ? to - from : 0;
    needs.shift = (int16_t)(waits ? hk_edit_shift(&own) : hk_results_shift(&group, from, to));
    if (leads && group.pieces && tile->prefetches)
        for (unsigned line = stays && !tile->level ? own.pos / HK_LINE_KEYS : 0; line * HK_LINE_KEYS < own.size; line++)
            for (unsigned at = 0; at < hk_line_words(tree); at += HK_LINE_KEYS)
                hk_prefetch(hk_line(tree, own.node, line) + at);
    if (leads && !group.pieces) hk_note_shortfall(job->state, own.size, 0);

    before.word = hk_block_sum_before(needs.word, &all.word);
    if (tile->chained) hk_chain_offer(tile->links, tile->number, hk_tile_link(tile, all));
    notes->firsts[threadIdx.x][0] = before.orders, notes->firsts[threadIdx.x][1] = before.results;
    notes->shifts[threadIdx.x] = before.shift;
    notes->own[threadIdx.x] = {(uint8_t)needs.results, (uint8_t)needs.orders, to == group.pieces};
    if (threadIdx.x == 0) notes->all = all;
    if (threadIdx.x == 0 && all.orders) notes->pass = hk_gate_enter(&job->state->gate, HK_WRITER);
    if (threadIdx.x == HK_WARP && all.taken) notes->first_taken = hk_atomic_fetch_add(&job->tally->taken, all.taken);
    if (threadIdx.x == 2 * HK_WARP && all.given)
        notes->first_given = hk_atomic_fetch_add(&job->tally->given, all.given);
    __syncthreads();
    const hk_node_pool *pool = &job->state->pool;
    if (needs.given) hk_node_give(pool, notes->first_given + before.given, own.node);
    for (uint32_t k = 0; k < needs.orders; k++)
        pieces[before.orders + k].order = {
            group, from + k, stays ? own.node : hk_node_take(pool, notes->first_taken + before.taken + k)};
    __syncthreads();
}

template <typename Shop>
HK_DEVICE void hk_make_edits(const hk_tree *tree, const hk_tree_write *job, const hk_edit_tile *tile, Shop *shop) {
    hk_tile_notes *notes = &shop->notes;
    hk_order_pieces(tree, job, tile, shop->pieces, notes);
    const uint32_t i = tile->first + threadIdx.x;
    hk_tree_spot parent = {};
    if (!Shop::of_leaves && notes->own[threadIdx.x].results) parent = hk_parent_of(tree, &tile->from, tile->level, i);
    hk_build_pieces(tree, job, tile, shop, notes->all.orders);
    __syncthreads();
    if (threadIdx.x == 0 && notes->all.orders) hk_gate_leave(&job->state->gate, HK_WRITER, notes->pass);
    if (!notes->all.results && hk_tile_may_only_offer(tile)) return;

    const uint64_t link = hk_tile_link(tile, notes->all);
    const uint64_t base = tile->chained ? hk_chain_sum_before(tile->links, tile->number, link) : *tile->links;
    if (!tile->chained) *tile->links = base + link;
    const uint64_t listed = tile->probing ? base : base % (1u << HK_RESULT_BITS);
    if (tile->listed && threadIdx.x == 0) *tile->listed = listed + notes->all.results;
    const auto own = notes->own[threadIdx.x];
    for (unsigned k = 0; k < own.results; k++) {
        hk_edit result = tile->from.list[i];
        hk_tree_key key = hk_edit_key(tree, &tile->from, i);
        if (result.waits) {
            result.waits = false;
        } else {
            const hk_piece *piece = &shop->pieces[notes->firsts[threadIdx.x][0] + k];
            hk_built_node built = {};
            if (own.orders) built = Shop::of_leaves ? hk_built_leaf(tree, piece->order.target) : piece->built;
            if (Shop::of_leaves) parent = hk_parent_of(tree, &tile->from, 0, i);
            result = hk_result_edit(tree, &tile->from, i, own.orders, &built, own.ends_group && k + 1 == own.orders,
                                    &parent, &key);
            result.waits = tile->probing;
        }
        size_t at = listed + notes->firsts[threadIdx.x][1] + k;
        uint32_t shift = (uint32_t)(base >> HK_RESULT_BITS) + notes->shifts[threadIdx.x] + k;
        hk_edit_store(tree, &tile->to, at, result, key.low, tile->probing ? hk_leaf_shift(job, at) : shift);
    }
}

#endif

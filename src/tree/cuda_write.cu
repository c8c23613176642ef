/* A write on the GPU: one kernel probes the sorted keys, one edits each level that has many nodes, and a last one of a
 * single block edits the rest and finishes. The host knows only bounds; the numbers of edits stay on the device. */
#include "device/chain.cuh"
#include "device/relay.cuh"
#include "rows/copy.cuh"
#include "tree/backends.h"
#include "tree/build.h"
#include "tree/seek.cuh"

enum {
    WARPS = HK_BLOCK / HK_WARP,
    SHORTEST_TILE = WARPS - 1,
    MOST_PROBE_ROUNDS = 8,
    BLOCKS_A_MULTIPROCESSOR = 4,
    RESULT_BITS = 30
};
static_assert(HK_MAX_NODES < (size_t)1 << RESULT_BITS, "a level's results and its shift share a word");

/* The threads of a block add the rows of its winners, a number each. */
HK_DEVICE void add_rows(const hk_tree *tree, const hk_tree_write *job, hk_moves *moves, size_t first, unsigned count,
                        uint8_t *row, bool stored) {
    moves->to[threadIdx.x] = row;
    moves->length[threadIdx.x] = stored;
    __syncthreads();
    for (size_t cell = threadIdx.x; cell < (size_t)count * job->rows.numbers; cell += HK_BLOCK) {
        unsigned nth = (uint32_t)cell / job->rows.numbers, column = (uint32_t)cell % job->rows.numbers;
        if (moves->to[nth]) hk_add_duplicates(tree, job, first + nth, column, moves->to[nth], moves->length[nth]);
    }
}

/* Stores the rows of a block's winners, for `count` sorted keys from `first`. */
HK_DEVICE void apply_with_store(const hk_tree *tree, const hk_tree_write *job, size_t first, unsigned count, bool wins,
                                const hk_tree_spot *spot, unsigned leaf_size, size_t nth) {
    __shared__ hk_moves moves;
    size_t i = first + threadIdx.x;
    uint64_t heap_offset = 0;
    if (job->rows.storage == HK_HEAP) {
        hk_heap_change change = wins ? hk_write_heap_change(tree, job, i, spot) : hk_heap_change{};
        heap_offset = hk_block_claim(&job->state->heap_used, change.claim);
        hk_warp_count(&job->state->row_bytes, change.growth);
    }
    uint64_t pass = hk_block_enter(&job->state->gate, HK_WRITER);
    uint8_t *row = wins ? hk_write_apply(tree, job, i, spot, leaf_size, nth, heap_offset) : NULL;
    hk_span given = row ? hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]) : hk_span{};
    if (job->op == HK_ADD)
        add_rows(tree, job, &moves, first, count, row, spot->equal);
    else if (job->op != HK_DELETE && job->rows.storage == HK_HEAP)
        hk_move_strings(&moves, count, row, given.data, (uint32_t)given.length);
    else if (job->op != HK_DELETE)
        hk_move_rows(&moves, count, row, given.data, job->rows.row_bytes,
                     hk_move_unit(&job->rows, job->batch.rows.data), 0, true);
    hk_block_leave(&job->state->gate, HK_WRITER, pass);
}

/* A search's result, kept until its edit's number is known. */
struct probed {
    uint32_t node, parent;
    uint8_t child, pos, size;
    bool equal : 1, wins : 1;
};

/* A tile waits for all before it, so with many keys it takes several rounds of them at once. An inline row changes by
 * one store, which needs no gate. */
template <unsigned WORDS, bool STORE>
static __global__ void __launch_bounds__(HK_BLOCK, 4)
    probe_kernel(const __grid_constant__ hk_tree_write job, unsigned tile, uint64_t *links) {
    enum { ROUNDS = STORE ? 1 : MOST_PROBE_ROUNDS };
    __shared__ probed results[ROUNDS][HK_BLOCK];
    __shared__ uint32_t edits_before[HK_BLOCK]; /* for each warp of each round */
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    size_t first = (size_t)blockIdx.x * tile;
    unsigned count = (unsigned)hk_min(tile, job.batch.n - first), warp = threadIdx.x / HK_WARP;
    bool voided = job.state->rejected == job.serial;
    for (unsigned at = threadIdx.x, round = 0; at - hk_lane() < count; at += HK_BLOCK, round++) {
        size_t i = first + min(at, count - 1);
        if (at + HK_BLOCK < count) hk_prefetch(&job.sorted.highs[i + HK_BLOCK]);
        uint32_t item = job.sorted.items[i];
        bool wins = at < count && !voided && hk_write_is_winner(&tree, &job, i);
        hk_tree_spot spot = hk_warp_seek(&tree, hk_sorted_key(&tree, &job.sorted, i), HK_LEAF_KEYS);
        if (!STORE && tile <= HK_BLOCK && wins && job.batch.rows.data && !job.trial)
            hk_prefetch((const uint8_t *)job.batch.rows.data + (size_t)item * job.rows.row_bytes);
        results[round][threadIdx.x] = {
            spot.node,  spot.parent, (uint8_t)spot.child, (uint8_t)spot.pos, (uint8_t)hk_node_size(&tree, spot.node),
            spot.equal, wins};
        bool edits = wins && hk_write_edits_leaf(&job, spot.equal);
        if (at < count && job.batch.mask && !job.trial) job.batch.mask[item] = edits;
        unsigned editors = __ballot_sync(HK_ALL_LANES, edits);
        if (hk_lane() == 0) edits_before[round * WARPS + warp] = __popc(editors);
    }
    __syncthreads();
    uint64_t total;
    edits_before[threadIdx.x] =
        (uint32_t)hk_block_sum_before(threadIdx.x * HK_WARP < count ? edits_before[threadIdx.x] : 0, &total);
    hk_chain_offer(links, blockIdx.x, total);
    __syncthreads();
    uint64_t before = hk_chain_sum_before(links, blockIdx.x, total);
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) job.tally->edits[0] = before + total;

    for (unsigned round = 0; round < ROUNDS && round * HK_BLOCK < count; round++) {
        unsigned at = round * HK_BLOCK + threadIdx.x;
        probed own = at < count ? results[round][threadIdx.x] : probed{};
        hk_tree_spot spot = {own.node, own.pos, own.parent, own.child, 0, own.equal};
        unsigned editors = __ballot_sync(HK_ALL_LANES, own.wins && hk_write_edits_leaf(&job, own.equal));
        size_t nth = before + edits_before[round * WARPS + warp] + __popc(editors & ((1u << hk_lane()) - 1));
        if (STORE)
            apply_with_store(&tree, &job, first, count, own.wins, &spot, own.size, nth);
        else if (own.wins)
            hk_write_apply(&tree, &job, first + at, &spot, own.size, nth, 0);
    }
}

/* As if each lane did fetch_add(counter, amount), with at most one atomic. */
HK_DEVICE uint64_t warp_claim(uint64_t *counter, unsigned amount) {
    if (!__any_sync(HK_ALL_LANES, amount)) return 0;
    unsigned through = hk_warp_running_sum(amount);
    uint64_t base = hk_lane() == HK_WARP - 1 ? hk_atomic_fetch_add(counter, through) : 0;
    return __shfl_sync(HK_ALL_LANES, base, HK_WARP - 1) + through - amount;
}

/* An inner node for a warp to build. */
struct order {
    hk_group group;
    uint32_t nth, target;
};

/* An edit has at most two pieces. */
enum { MOST_PIECES = 2 * HK_BLOCK };

struct leaf_shop {
    static const bool of_leaves = true;
    hk_leaf_plan plans[MOST_PIECES];
};

struct inner_shop {
    static const bool of_leaves = false;
    hk_workbench benches[WARPS];
    union {
        order wanted;
        hk_built_node built;
    } pieces[MOST_PIECES];
};

HK_DEVICE void plan_piece(const hk_tree *tree, const hk_tree_write *job, leaf_shop *shop, unsigned slot, order wanted,
                          hk_built_node *built) {
    shop->plans[slot].target = HK_EMPTY_NODE;
    if (wanted.group.pieces)
        shop->plans[slot] = hk_plan_leaf(tree, job, &wanted.group, wanted.nth, wanted.target, built);
}

HK_DEVICE void plan_piece(const hk_tree *, const hk_tree_write *, inner_shop *shop, unsigned slot, order wanted,
                          hk_built_node *) {
    shop->pieces[slot].wanted = wanted;
}

HK_DEVICE void build_pieces(const hk_tree *tree, const hk_tree_write *job, leaf_shop *shop, unsigned, unsigned count) {
    for (unsigned k = threadIdx.x / HK_LINE_KEYS; k < count; k += HK_BLOCK / HK_LINE_KEYS) {
        hk_leaf_plan plan = shop->plans[k];
        if (plan.target != HK_EMPTY_NODE) hk_build_leaf(tree, &job->edits[0], &plan);
    }
}

/* From the last warp down, since in a short tile the first has a search to make. */
HK_DEVICE void build_pieces(const hk_tree *tree, const hk_tree_write *job, inner_shop *shop, unsigned level,
                            unsigned count) {
    for (unsigned warp = threadIdx.x / HK_WARP, k = WARPS - 1 - warp; k < count; k += WARPS) {
        order wanted = shop->pieces[k].wanted;
        if (!wanted.group.pieces) continue;
        hk_built_node built =
            hk_build_inner(tree, job, level, &wanted.group, wanted.nth, wanted.target, &shop->benches[warp]);
        if (hk_lane() == 0) shop->pieces[k].built = built;
    }
}

HK_DEVICE void collect_piece(const leaf_shop *, unsigned, hk_built_node *) {}
HK_DEVICE void collect_piece(const inner_shop *shop, unsigned slot, hk_built_node *built) {
    *built = shop->pieces[slot].built;
}

/* Edits from `first`, so many. Without `links` the block does all tiles in order, and *carried is their running sum. */
template <typename Shop>
HK_DEVICE void edit_tile(const hk_tree *tree, const hk_tree_write *job, Shop *shop, unsigned level, uint32_t edits,
                         uint32_t first, unsigned count, uint64_t *links, size_t tile, uint64_t *carried) {
    const hk_edit *list = job->edits[level % 2].list;
    uint32_t i = first + threadIdx.x, from = 0, to = 0;
    hk_group group = {};
    hk_edit own = {};
    if (threadIdx.x < count) {
        own = list[i];
        group = hk_group_of(list, edits, i);
        from = hk_results_before(&group, i);
        to = hk_results_before(&group, i + 1);
    }
    bool stays = hk_group_stays(&group, own.node), leads = from == 0 && to > 0;
    /* The leaves of long tiles would push each other out of the cache before they were read. */
    if (leads && group.pieces && !job->trial && (level || count <= HK_WARP))
        for (unsigned line = stays && !level ? own.pos / HK_LINE_KEYS : 0; line * HK_LINE_KEYS < own.size; line++)
            for (unsigned at = 0; at < hk_line_words(tree); at += HK_LINE_KEYS)
                hk_prefetch(hk_line(tree, own.node, line) + at);
    uint64_t taken = warp_claim(&job->tally->taken, group.pieces && !stays ? to - from : 0);
    if (job->trial) return;
    bool retires = leads && !stays && own.node != HK_EMPTY_NODE;
    uint64_t given = warp_claim(&job->tally->given, retires);
    if (retires) hk_node_give(&job->state->pool, given, own.node);
    if (leads && !group.pieces) hk_note_shortfall(job->state, own.size, 0);

    uint64_t total;
    uint64_t before =
        hk_block_sum_before((uint64_t)hk_results_shift(&group, from, to) << RESULT_BITS | (to - from), &total);
    if (links) hk_chain_offer(links, tile, total);
    const uint32_t results_mask = (1u << RESULT_BITS) - 1, slot = before & results_mask;
    hk_built_node built[2] = {};
#pragma unroll
    for (uint32_t k = 0; k < 2; k++) {
        if (k >= to - from) break;
        uint32_t target = stays || !group.pieces ? own.node : hk_node_take(&job->state->pool, taken + k);
        plan_piece(tree, job, shop, slot + k, {group, from + k, target}, &built[k]);
    }
    /* An inner node's count is known once it is built. A leaf's is known now, which frees registers for building. */
    hk_tree_spot parent = {};
    uint64_t pass = Shop::of_leaves ? 0 : hk_block_enter(&job->state->gate, HK_WRITER);
    if (to > from) parent = hk_parent_of(tree, job, level, i);
    if (!Shop::of_leaves) {
        build_pieces(tree, job, shop, level, total & results_mask);
        hk_block_leave(&job->state->gate, HK_WRITER, pass);
    }

    uint64_t base = links ? hk_chain_sum_before(links, tile, total) : *carried;
    *carried = base + total;
    if (first + count == edits && threadIdx.x == 0) job->tally->edits[level + 1] = *carried & results_mask;
    before += base;
#pragma unroll
    for (uint32_t k = 0; k < 2; k++) {
        if (k >= to - from) break;
        collect_piece(shop, slot + k, &built[k]);
        hk_pass_up(tree, job, level, &group, from + k, &built[k], &parent, (before & results_mask) + k,
                   (uint32_t)(before >> RESULT_BITS) + k);
    }
    if (!Shop::of_leaves) return;
    pass = hk_block_enter(&job->state->gate, HK_WRITER);
    build_pieces(tree, job, shop, level, total & results_mask);
    hk_block_leave(&job->state->gate, HK_WRITER, pass);
}

/* links[0] deals out the tiles. Few edits make short tiles, so that each warp has about one piece to build. */
template <unsigned WORDS, typename Shop>
static __global__ void __launch_bounds__(HK_BLOCK, WORDS == 1 && Shop::of_leaves ? BLOCKS_A_MULTIPROCESSOR : 3)
    level_kernel(const __grid_constant__ hk_tree_write job, unsigned level, uint64_t *links) {
    __shared__ Shop shop;
    __shared__ size_t ticket;
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    uint32_t edits = hk_level_edits(&tree, &job, level);
    uint32_t each = min(max(edits / gridDim.x + 1, SHORTEST_TILE), HK_BLOCK);
    for (;;) {
        if (threadIdx.x == 0) ticket = hk_atomic_fetch_add(links, 1);
        __syncthreads();
        size_t tile = ticket, first = tile * each;
        if (first >= edits) return;
        uint64_t carried;
        edit_tile(&tree, &job, &shop, level, edits, (uint32_t)first, (unsigned)hk_min(each, edits - first), links + 1,
                  tile, &carried);
        if ((size_t)each * gridDim.x >= edits) return;
        __syncthreads();
    }
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK)
    finish_kernel(const __grid_constant__ hk_tree_write job, unsigned level) {
    __shared__ union {
        leaf_shop leaves;
        inner_shop inner;
    } shop;
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    for (uint32_t edits; (edits = hk_level_edits(&tree, &job, level)); level++) {
        uint64_t carried = 0;
        for (uint32_t first = 0; first < edits; first += HK_BLOCK) {
            unsigned count = min(edits - first, HK_BLOCK);
            if (level)
                edit_tile(&tree, &job, &shop.inner, level, edits, first, count, NULL, 0, &carried);
            else
                edit_tile(&tree, &job, &shop.leaves, level, edits, first, count, NULL, 0, &carried);
            __syncthreads();
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) hk_write_finish(&job);
}

static const struct {
    void (*probe[2])(hk_tree_write, unsigned, uint64_t *);
    void (*level[2])(hk_tree_write, unsigned, uint64_t *);
    void (*finish)(hk_tree_write, unsigned);
} kernels_by_words[] = {
    {{probe_kernel<1, false>, probe_kernel<1, true>},
     {level_kernel<1, leaf_shop>, level_kernel<1, inner_shop>},
     finish_kernel<1>},
    {{probe_kernel<2, false>, probe_kernel<2, true>},
     {level_kernel<2, leaf_shop>, level_kernel<2, inner_shop>},
     finish_kernel<2>},
};

hk_status hk_tree_cuda_load_writes(void) {
    for (const auto &kernels : kernels_by_words) {
        for (auto probe : kernels.probe) HK_TRY(hk_cuda_load(probe));
        for (auto level : kernels.level) HK_TRY(hk_cuda_load(level));
        HK_TRY(hk_cuda_load(kernels.finish));
    }
    return HK_OK;
}

/* The levels, from the leaves up, that are likely to have more nodes to build than one block soon could. */
static unsigned wide_levels(const hk_tree_index *index, const hk_tree_write *job) {
    enum { FEW_NODES = 2 * WARPS };
    size_t n = job->batch.n, nodes = (hk_tree_usage_bound(index).keys + n) / HK_SPLIT_KEYS;
    unsigned levels = 0;
    for (; n > FEW_NODES && nodes > FEW_NODES; nodes /= HK_SPLIT_KEYS) levels++;
    return job->trial ? 1 : levels;
}

hk_status hk_tree_cuda_write(const hk_tree_index *index, hk_queue queue, hk_tree_write *job, hk_write_tally *tally) {
    enum { TYPICAL_STRING_BYTES = 256, SPREAD_KEYS = 4096 };
    const hk_runtime *runtime = &hk_runtime_cuda;
    size_t n = job->batch.n, row_bytes = job->op == HK_DELETE ? 0 : job->rows.row_bytes ?: TYPICAL_STRING_BYTES;
    bool in_store = job->rows.storage != HK_INLINE && !job->trial;
    size_t most = n < SPREAD_KEYS ? HK_WARP : in_store ? HK_BLOCK : MOST_PROBE_ROUNDS * HK_BLOCK;
    unsigned tile = hk_keys_a_block(queue, n, in_store ? row_bytes : 0, most), levels = wide_levels(index, job);
    size_t probe_tiles = hk_ceil_div(n, tile), most_edits = hk_max(n, job->most_upper_edits);
    size_t most_blocks = (size_t)hk_cuda_limits_of(queue.device)->multiprocessors * BLOCKS_A_MULTIPROCESSOR;
    unsigned blocks = (unsigned)hk_min(hk_ceil_div(n, SHORTEST_TILE) + 1, most_blocks);
    size_t level_links = 2 + hk_max(blocks, most_edits / HK_BLOCK);
    size_t bytes = sizeof *job->tally + (probe_tiles + levels * level_links) * sizeof(uint64_t);
    HK_TRY(runtime->alloc_scratch(queue, bytes, &job->tally));
    uint64_t *links = (uint64_t *)(job->tally + 1);
    const auto &kernels = kernels_by_words[index->words - 1];
    hk_status status = runtime->fill(queue, job->tally, 0, bytes);
    if (status == HK_OK) status = hk_relay(kernels.probe[in_store], probe_tiles, HK_BLOCK, queue, *job, tile, links);
    for (unsigned level = 0; level < levels && status == HK_OK; level++)
        status = hk_relay(kernels.level[level > 0], blocks, HK_BLOCK, queue, *job, level,
                          links + probe_tiles + level * level_links);
    if (status == HK_OK && !job->trial) status = hk_relay(kernels.finish, 1, HK_BLOCK, queue, *job, levels);
    if (status == HK_OK && job->trial) status = runtime->copy(queue, tally, job->tally, sizeof *tally);
    runtime->free_scratch(queue, job->tally);
    return status == HK_OK && job->trial ? runtime->stream_wait(queue.stream) : status;
}

/* A write on the GPU: one kernel probes the sorted keys, one edits each level that has many nodes, and a last one of a
 * single block edits the rest and finishes. The host knows only bounds; the numbers of edits stay on the device. */
#include "device/chain.cuh"
#include "rows/copy.cuh"
#include "tree/backends.h"
#include "tree/build.h"

enum { WARPS = HK_BLOCK / HK_WARP, BLOCKS_A_MULTIPROCESSOR = 4, RESULT_BITS = 30 };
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

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, 4)
    probe_kernel(const __grid_constant__ hk_tree_write job, unsigned tile, uint64_t *links) {
    __shared__ hk_moves moves;
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    size_t first = (size_t)blockIdx.x * tile, i = first + threadIdx.x;
    unsigned count = (unsigned)hk_min(tile, job.batch.n - first);
    bool mine = threadIdx.x < count;
    bool wins = mine && job.state->rejected != job.serial && hk_write_is_winner(&tree, &job, i);
    uint32_t item = mine ? job.sorted.items[i] : 0;
    if (wins && job.rows.storage == HK_INLINE && job.batch.rows.data && !job.trial)
        hk_prefetch((const uint8_t *)job.batch.rows.data + (size_t)item * job.rows.row_bytes);
    hk_tree_spot spot = {};
    if (wins) spot = hk_tree_seek(&tree, hk_sorted_key(&tree, &job.sorted, i), 0, 1);
    bool edits = wins && hk_write_edits_leaf(&job, spot.equal);

    uint64_t total, nth = hk_block_sum_before(edits, &total);
    hk_chain_offer(links, blockIdx.x, total);
    if (mine && job.batch.mask && !job.trial) job.batch.mask[item] = edits;
    uint64_t before = hk_chain_sum_before(links, blockIdx.x, total), heap_offset = 0;
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) job.tally->edits[0] = before + total;
    if (job.rows.storage == HK_HEAP && !job.trial) {
        hk_heap_change change = wins ? hk_write_heap_change(&tree, &job, i, &spot) : hk_heap_change{};
        heap_offset = hk_block_claim(&job.state->heap_used, change.claim);
        hk_warp_count(&job.state->row_bytes, change.growth);
    }
    /* An inline row changes by one store, which needs no gate. */
    bool stores_rows = job.rows.storage != HK_INLINE && job.op != HK_DELETE && !job.trial;
    uint64_t pass = stores_rows ? hk_block_enter(&job.state->gate, HK_WRITER) : 0;
    uint8_t *row = wins ? hk_write_apply(&tree, &job, i, &spot, before + nth, heap_offset) : NULL;
    if (!stores_rows) return;
    hk_span given = row ? hk_batch_row(&job.rows, &job.batch, item) : hk_span{};
    if (job.op == HK_ADD)
        add_rows(&tree, &job, &moves, first, count, row, spot.equal);
    else if (job.rows.storage == HK_HEAP)
        hk_move_strings(&moves, count, row, given.data, (uint32_t)given.length);
    else
        hk_move_rows(&moves, count, row, given.data, job.rows.row_bytes, hk_move_unit(&job.rows, job.batch.rows.data),
                     0, true);
    hk_block_leave(&job.state->gate, HK_WRITER, pass);
}

/* As if each lane did fetch_add(counter, amount), with at most one atomic. */
HK_DEVICE uint64_t warp_claim(uint64_t *counter, unsigned amount) {
    if (!__any_sync(HK_ALL_LANES, amount)) return 0;
    unsigned through = hk_warp_running_sum(amount);
    uint64_t base = hk_lane() == HK_WARP - 1 ? hk_atomic_fetch_add(counter, through) : 0;
    return __shfl_sync(HK_ALL_LANES, base, HK_WARP - 1) + through - amount;
}

/* A piece for a warp to build; an edit has at most two. */
struct order {
    hk_group group;
    uint32_t nth, target;
};

struct workshop {
    hk_workbench benches[WARPS];
    union {
        order wanted;
        hk_built_node built;
    } pieces[2 * HK_BLOCK];
};

/* Edits from `first`, so many. Without `links` the block does all tiles in order, and *carried is their running sum. */
HK_DEVICE void edit_tile(const hk_tree *tree, const hk_tree_write *job, workshop *shop, unsigned level, uint32_t edits,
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
    if (leads && group.pieces && !job->trial)
        for (unsigned line = stays && !level ? own.pos / HK_LINE_KEYS : 0; line * HK_LINE_KEYS < own.size; line++)
            for (unsigned at = 0; at < hk_line_words(tree); at += HK_LINE_KEYS)
                hk_prefetch(hk_line(tree, own.node, line) + at);
    uint64_t taken = warp_claim(&job->tally->taken, group.pieces && !stays ? to - from : 0);
    if (job->trial) return;
    uint64_t pass = threadIdx.x == 0 ? hk_gate_enter(&job->state->gate, HK_WRITER) : 0;
    bool retires = leads && !stays && own.node != HK_EMPTY_NODE;
    uint64_t given = warp_claim(&job->tally->given, retires);
    if (retires) hk_node_give(&job->state->pool, given, own.node);
    if (leads && !group.pieces) hk_note_shortfall(job->state, own.size, 0);

    uint64_t total;
    uint64_t before =
        hk_block_sum_before((uint64_t)hk_results_shift(&group, from, to) << RESULT_BITS | (to - from), &total);
    if (links) hk_chain_offer(links, tile, total);
    const uint32_t results_mask = (1u << RESULT_BITS) - 1, slot = before & results_mask;
    for (uint32_t k = 0; k < to - from; k++)
        shop->pieces[slot + k].wanted = {
            group, from + k, stays || !group.pieces ? own.node : hk_node_take(&job->state->pool, taken + k)};
    __syncthreads();
    for (uint32_t k = threadIdx.x / HK_WARP; k < (total & results_mask); k += WARPS) {
        order wanted = shop->pieces[k].wanted;
        if (!wanted.group.pieces) continue;
        hk_built_node piece = hk_build_piece(tree, job, level, &wanted.group, wanted.nth, wanted.target,
                                             &shop->benches[threadIdx.x / HK_WARP]);
        if (hk_lane() == 0) shop->pieces[k].built = piece;
    }
    hk_block_leave(&job->state->gate, HK_WRITER, pass);

    uint64_t base = links ? hk_chain_sum_before(links, tile, total) : *carried;
    *carried = base + total;
    if (first + count == edits && threadIdx.x == 0) job->tally->edits[level + 1] = *carried & results_mask;
    before += base;
    for (uint32_t k = 0; k < to - from; k++)
        hk_pass_up(tree, job, level, &group, from + k, &shop->pieces[slot + k].built, (before & results_mask) + k,
                   (uint32_t)(before >> RESULT_BITS) + k);
}

/* links[0] deals out the tiles. Few edits make short tiles, so that each warp has about one piece to build. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, BLOCKS_A_MULTIPROCESSOR)
    level_kernel(const __grid_constant__ hk_tree_write job, unsigned level, uint64_t *links) {
    __shared__ workshop shop;
    __shared__ size_t ticket;
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    uint32_t edits = hk_level_edits(&tree, &job, level);
    uint32_t each = min(max(edits / gridDim.x + 1, WARPS), HK_BLOCK);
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
    __shared__ workshop shop;
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    for (uint32_t edits; (edits = hk_level_edits(&tree, &job, level)); level++) {
        uint64_t carried = 0;
        for (uint32_t first = 0; first < edits; first += HK_BLOCK) {
            edit_tile(&tree, &job, &shop, level, edits, first, min(edits - first, HK_BLOCK), NULL, 0, &carried);
            __syncthreads();
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) hk_write_finish(&job);
}

hk_status hk_tree_cuda_load_writes(void) {
    HK_TRY(hk_cuda_load(probe_kernel<1>));
    HK_TRY(hk_cuda_load(probe_kernel<2>));
    HK_TRY(hk_cuda_load(level_kernel<1>));
    HK_TRY(hk_cuda_load(level_kernel<2>));
    HK_TRY(hk_cuda_load(finish_kernel<1>));
    return hk_cuda_load(finish_kernel<2>);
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
    enum { TYPICAL_STRING_BYTES = 256 };
    const hk_runtime *runtime = &hk_runtime_cuda;
    size_t n = job->batch.n, row_bytes = job->op == HK_DELETE ? 0 : job->rows.row_bytes ?: TYPICAL_STRING_BYTES;
    unsigned tile = hk_keys_a_block(queue, n, row_bytes, HK_BLOCK), levels = wide_levels(index, job);
    size_t probe_tiles = hk_ceil_div(n, tile), most_edits = hk_max(n, job->most_upper_edits);
    size_t most_blocks = (size_t)hk_cuda_limits_of(queue.device)->multiprocessors * BLOCKS_A_MULTIPROCESSOR;
    unsigned blocks = (unsigned)hk_min(hk_ceil_div(n, WARPS) + 1, most_blocks);
    size_t level_links = 2 + hk_max(blocks, most_edits / HK_BLOCK);
    size_t bytes = sizeof *job->tally + (probe_tiles + levels * level_links) * sizeof(uint64_t);
    HK_TRY(runtime->alloc_scratch(queue, bytes, &job->tally));
    uint64_t *links = (uint64_t *)(job->tally + 1);
    cudaStream_t stream = hk_cuda_stream(queue);
    bool pairs = index->words == 2;
    hk_status status = runtime->fill(queue, job->tally, 0, bytes);
    if (status == HK_OK) {
        (pairs ? probe_kernel<2> : probe_kernel<1>)<<<(unsigned)probe_tiles, HK_BLOCK, 0, stream>>>(*job, tile, links);
        for (unsigned level = 0; level < levels; level++)
            (pairs ? level_kernel<2> : level_kernel<1>)<<<blocks, HK_BLOCK, 0, stream>>>(
                *job, level, links + probe_tiles + level * level_links);
        if (!job->trial) (pairs ? finish_kernel<2> : finish_kernel<1>)<<<1, HK_BLOCK, 0, stream>>>(*job, levels);
        status = hk_cuda_launched();
    }
    if (status == HK_OK && job->trial) status = runtime->copy(queue, tally, job->tally, sizeof *tally);
    runtime->free_scratch(queue, job->tally);
    return status == HK_OK && job->trial ? runtime->stream_wait(queue.stream) : status;
}

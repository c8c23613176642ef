/* The first kernel of a write on the GPU. A block looks up a tile of the sorted keys, changes the rows of stored ones,
 * corrects the counts above the leaves, and edits the leaves while what its searches read is in the cache. It leaves to
 * the next kernel only a leaf that it shares with another tile. */
#include "device/relay.cuh"
#include "rows/add.cuh"
#include "tree/backends.h"
#include "tree/edit.cuh"
#include "tree/seek.cuh"

/* Thread 0 searches for the key before the tile, and one more thread for that after it. Another block may be rewriting
 * their leaves, of which only the numbers are used. */
enum { NEIGHBOURS = 2 };

struct probe_plan {
    unsigned tile;
    bool prefetches_rows, prefetches_leaves;
    uint64_t *links;
};

/* The threads of a block add the rows of its winners, a number each. */
HK_DEVICE void add_rows(const hk_tree *tree, const hk_tree_write *job, hk_moves *moves, size_t first, unsigned count,
                        uint8_t *row, bool stored) {
    size_t i = first + threadIdx.x;
    moves->to[threadIdx.x] = row;
    moves->from[threadIdx.x] = row ? hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]).data : NULL;
    moves->length[threadIdx.x] =
        row ? (uint32_t)(hk_duplicates_end(tree, job, i) - i) << 1 | (stored ? 0 : HK_NEW_ROW) : 0;
    __syncthreads();
    hk_block_add_rows(
        moves, count, &job->rows, [&](unsigned t) { return moves->from[t]; },
        [&](hk_cell at, hk_dtype dtype, uint64_t sum) {
            size_t winner = first + at.row;
            hk_sum_duplicates(job, dtype, winner + 1, winner + (moves->length[at.row] >> 1), at.column, 1, &sum);
            hk_store_wide(dtype, moves->to[at.row], at.column, sum);
        });
}

/* Stores the rows of the winners among `count` threads, whose sorted keys start at `first`. Returns the payload. */
HK_DEVICE uint64_t apply_with_store(const hk_tree *tree, const hk_tree_write *job, size_t first, unsigned count,
                                    bool wins, const hk_tree_spot *spot) {
    __shared__ hk_moves moves;
    size_t i = first + threadIdx.x;
    uint64_t heap_offset = 0, payload = 0, nth = 0;
    if (job->rows.storage == HK_HEAP) {
        hk_heap_change change = wins ? hk_write_heap_change(tree, job, i, spot) : hk_heap_change{};
        heap_offset = hk_block_claim(&job->state->heap_used, change.claim);
        hk_warp_count(&job->state->row_bytes, change.growth);
    } else {
        nth = hk_block_claim(&job->tally->keys, wins && hk_write_edits_leaf(job, spot->equal));
    }
    uint64_t pass = hk_block_enter(&job->state->gate, HK_WRITER);
    uint8_t *row = wins ? hk_write_apply(tree, job, i, spot, nth, heap_offset, &payload) : NULL;
    hk_span given = row ? hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]) : hk_span{};
    if (job->op == HK_ADD)
        add_rows(tree, job, &moves, first, count, row, spot->equal);
    else if (job->op != HK_DELETE && job->rows.storage == HK_HEAP)
        hk_move_strings(&moves, count, row, given.data, (uint32_t)given.length);
    else if (job->op != HK_DELETE)
        hk_move_rows(&moves, count, row, given.data, job->rows.row_bytes,
                     hk_move_unit(&job->rows, job->batch.rows.data), 0, true);
    hk_block_leave(&job->state->gate, HK_WRITER, pass);
    return payload;
}

/* A warp adds to an inner node the keys that threads `first` to `end` insert or delete under it, at entries `pos`.
 * Other tiles may be adding too, and no keyed read depends on the bits that change. */
HK_DEVICE void recount_node(const hk_tree *tree, const hk_tree_write *job, uint32_t node, unsigned size,
                            const uint8_t *pos, const uint16_t *edits_before, unsigned first, unsigned end) {
    auto gain = [&](unsigned past) {
        return (uint64_t)(int32_t)hk_leaf_shift(job, edits_before[past] - edits_before[first]);
    };
    if (!gain(end)) return;
    for (unsigned entry = pos[first] + 1 + hk_lane(); entry < size; entry += HK_WARP) {
        unsigned low = first + 1, high = end;
        while (low < high) {
            unsigned middle = (low + high) / 2;
            if (pos[middle] < entry)
                low = middle + 1;
            else
                high = middle;
        }
        hk_atomic_add(hk_node_payload(tree, node, entry), hk_link(0, gain(low)));
    }
    if (hk_lane() == 0) hk_atomic_add(&hk_guide(tree, node)[HK_GUIDE_HEADER], hk_node_header(0, gain(end)));
}

/* Each warp takes the nodes that one of its threads is the first to pass. Upper levels go to different warps. */
HK_DEVICE void recount(const hk_tree *tree, const hk_tree_write *job, const hk_paths *paths,
                       const uint16_t *edits_before, unsigned searches) {
    for (unsigned level = 1; level < tree->height; level++) {
        const uint32_t *nodes = paths->node[level - 1];
        unsigned own = (threadIdx.x + (level - 1) * HK_WARP) % HK_BLOCK;
        bool leads = own < searches && (own == 0 || nodes[own] != nodes[own - 1]);
        unsigned size = leads ? hk_node_size(tree, nodes[own]) : 0;
        for (unsigned leaders = __ballot_sync(HK_ALL_LANES, leads); leaders; leaders &= leaders - 1) {
            unsigned leader = __ffs(leaders) - 1, first = own - hk_lane() + leader, end = first;
            for (unsigned same = HK_WARP; same == HK_WARP; end += same)
                same = __popc(
                    __ballot_sync(HK_ALL_LANES, end + hk_lane() < searches && nodes[end + hk_lane()] == nodes[first]));
            recount_node(tree, job, nodes[first], __shfl_sync(HK_ALL_LANES, size, leader), paths->pos[level - 1],
                         edits_before, first, end);
        }
    }
}

/* In a trial, adds up the leaves that a tile's edits take, in entries, of which each piece stands for HK_SPLIT_KEYS.
 * A shared leaf is taken to split: its edits count one each, and it brings `begun` in the tile where it begins. */
HK_DEVICE void bound_leaves(const hk_tree_write *job, const hk_edit *list, uint32_t edits, uint32_t begun) {
    hk_group group = {};
    if (threadIdx.x - hk_lane() < edits) group = hk_warp_group_of(list, edits, threadIdx.x);
    uint32_t entries = begun, total;
    if (threadIdx.x < edits && list[threadIdx.x].waits)
        entries++;
    else if (threadIdx.x < edits && threadIdx.x == group.first && !hk_group_stays(&group, list[threadIdx.x].node))
        entries += group.pieces * HK_SPLIT_KEYS;
    hk_block_sum_before(entries, &total);
    if (threadIdx.x == 0 && edits) hk_atomic_add(&job->tally->keys, edits);
    if (threadIdx.x == 0 && total) hk_atomic_add(&job->tally->taken, total);
}

/* An inline row changes by one store, which needs no gate. */
template <unsigned WORDS, bool STORE>
static __global__ void __launch_bounds__(HK_BLOCK, WORDS == 1 ? 4 : 3)
    probe_kernel(const __grid_constant__ hk_tree_write job, const probe_plan plan) {
    __shared__ union {
        hk_paths paths;
        hk_leaf_shop shop;
    } shared;
    __shared__ hk_edit list[HK_BLOCK];
    __shared__ uint64_t lows[WORDS == 2 ? HK_BLOCK : 1];
    __shared__ uint32_t shared_leaves[NEIGHBOURS];
    __shared__ uint16_t edits_before[HK_BLOCK + 1];
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    const size_t first = (size_t)blockIdx.x * plan.tile, i = first - 1 + threadIdx.x;
    const unsigned count = (unsigned)hk_min(plan.tile, job.batch.n - first), searches = count + NEIGHBOURS;
    const bool mine = threadIdx.x - 1 < count;
    bool wins = false;
    hk_tree_key key = {};
    hk_tree_spot spot = {};
    unsigned leaf_size = 0;
    if (threadIdx.x - hk_lane() < searches) {
        size_t near = hk_min(hk_max(first + min(threadIdx.x, searches - 1), 1), job.batch.n) - 1;
        key = hk_sorted_key(&tree, &job.sorted, near);
        uint32_t item = job.sorted.items[near];
        wins = mine && job.state->rejected != job.serial && hk_write_is_winner(&tree, &job, i);
        if (!STORE && wins && plan.prefetches_rows)
            hk_prefetch((const uint8_t *)job.batch.rows.data + (size_t)item * job.rows.row_bytes);
        spot = hk_warp_seek(&tree, key, HK_LEAF_PAYLOAD, &shared.paths);
        leaf_size = hk_node_size(&tree, spot.node);
        if (mine && job.batch.mask && !job.trial) job.batch.mask[item] = wins && hk_write_edits_leaf(&job, spot.equal);
        if (mine && job.trial && spot.equal)
            ((uint64_t *)job.findings)[i] = (uint64_t)spot.node * HK_NODE_KEYS + spot.pos;
        if (!mine && threadIdx.x < searches) shared_leaves[threadIdx.x != 0] = i == near ? spot.node : UINT32_MAX;
    }
    uint64_t payload = 0;
    if (STORE)
        payload = apply_with_store(&tree, &job, first - 1, count + 1, wins, &spot);
    else if (wins)
        hk_write_apply(&tree, &job, i, &spot, 0, 0, &payload);

    const bool edits_leaf = wins && hk_write_edits_leaf(&job, spot.equal);
    uint32_t edits, nth = hk_block_sum_before((uint32_t)edits_leaf, &edits);
    const hk_edit_tile tile = {.from = {list, lows},
                               .to = job.edits[0],
                               .level = 0,
                               .count = edits,
                               .edits = edits,
                               .first = 0,
                               .prefetches = plan.prefetches_leaves,
                               .probing = true,
                               .chained = true,
                               .links = plan.links,
                               .number = blockIdx.x,
                               .listed = blockIdx.x == gridDim.x - 1 ? &job.tally->edits[0] : NULL};
    if (!edits && !job.trial && hk_tile_may_only_offer(&tile)) return hk_chain_offer(tile.links, tile.number, 0);
    if (threadIdx.x == 0) edits_before[0] = 0;
    edits_before[threadIdx.x + 1] = (uint16_t)(nth + edits_leaf);
    if (edits_leaf) {
        hk_edit edit = hk_leaf_edit(&spot, leaf_size, key, payload);
        edit.waits = spot.node == shared_leaves[0] || spot.node == shared_leaves[1];
        hk_edit_store(&tree, &tile.from, nth, edit, key.low, hk_leaf_shift(&job, nth));
    }
    __syncthreads();
    if (job.trial) {
        bool begins = threadIdx.x == count && spot.node == shared_leaves[1] && spot.node != shared_leaves[0];
        return bound_leaves(&job, list, edits, begins ? leaf_size + HK_SPLIT_KEYS - 1 : 0);
    }
    if (edits) recount(&tree, &job, &shared.paths, edits_before, searches);
    hk_make_edits(&tree, &job, &tile, &shared.shop);
}

/* In place of the probe, where a trial found every key. */
template <unsigned WORDS, bool STORE>
static __global__ void __launch_bounds__(HK_BLOCK, STORE ? 4 : 6)
    overwrite_kernel(const __grid_constant__ hk_tree_write job, const probe_plan plan) {
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    const size_t first = (size_t)blockIdx.x * plan.tile, i = first + threadIdx.x;
    const unsigned count = (unsigned)hk_min(plan.tile, job.batch.n - first);
    const bool mine = threadIdx.x < count;
    const bool live = mine && job.state->rejected != job.serial; /* A rejected batch has no findings. */
    const uint64_t place = live ? ((const uint64_t *)job.findings)[i] : 0;
    const bool wins = live && hk_write_is_winner(&tree, &job, i);
    hk_tree_spot spot = {(uint32_t)(place / HK_NODE_KEYS), (uint32_t)(place % HK_NODE_KEYS)};
    spot.equal = true;
    if (mine && job.batch.mask) job.batch.mask[i] = 0;
    uint64_t payload;
    if (STORE)
        apply_with_store(&tree, &job, first, count, wins, &spot);
    else if (wins)
        hk_write_apply(&tree, &job, i, &spot, 0, 0, &payload);
}

/* By the words in a key, and whether rows are copied to the store. */
static void (*const kernels[][2][2])(hk_tree_write, probe_plan) = {
    {{probe_kernel<1, false>, probe_kernel<1, true>}, {probe_kernel<2, false>, probe_kernel<2, true>}},
    {{overwrite_kernel<1, false>, overwrite_kernel<1, true>}, {overwrite_kernel<2, false>, overwrite_kernel<2, true>}},
};

hk_status hk_tree_cuda_load_probes(void) {
    for (const auto &by_words : kernels)
        for (const auto &by_storage : by_words)
            for (auto kernel : by_storage) HK_TRY(hk_cuda_load(kernel));
    return HK_OK;
}

static bool copies_rows(const hk_tree_write *job) { return job->rows.storage != HK_INLINE && !job->trial; }

unsigned hk_tree_cuda_probe_tile(hk_queue queue, const hk_tree_write *job) {
    enum { SPREAD_KEYS = 4096 };
    size_t n = job->batch.n, row_bytes = job->op == HK_DELETE ? 0 : job->rows.row_bytes ?: HK_TYPICAL_STRING_BYTES;
    unsigned keys = hk_keys_a_block(queue, n, copies_rows(job) ? row_bytes : 0, n < SPREAD_KEYS ? HK_WARP : HK_BLOCK);
    return keys < HK_WARP ? keys : keys - NEIGHBOURS;
}

hk_status hk_tree_cuda_probe(const hk_tree_index *index, hk_queue queue, const hk_tree_write *job, uint64_t *links) {
    /* The leaves of a larger batch would push each other out of the cache before they were read. */
    enum { MOST_PREFETCHED = 1 << 15 };
    size_t n = job->batch.n;
    /* A prefetch brings a whole line, of which the rows of a large batch would waste most. */
    bool rows_are_few = n < index->backend->cargo_from;
    probe_plan plan = {hk_tree_cuda_probe_tile(queue, job), job->batch.rows.data && !job->trial && rows_are_few,
                       n <= MOST_PREFETCHED, links};
    return hk_relay(kernels[job->only_overwrites][index->words - 1][copies_rows(job)], hk_ceil_div(n, plan.tile),
                    HK_BLOCK, 0, queue, *job, plan);
}

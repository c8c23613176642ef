/* A write on the GPU. After the probe, one kernel edits each level that may have many nodes to build, and a last one of
 * a single block edits the rest and finishes. The host knows only bounds; the numbers of edits stay on the device. */
#include "device/relay.cuh"
#include "tree/backends.h"
#include "tree/edit.cuh"

enum { SHORTEST_TILE = HK_BLOCK_WARPS - 1 };

static constexpr unsigned blocks_a_multiprocessor(unsigned words, bool of_leaves) {
    return words == 1 && of_leaves ? 4 : 3;
}

HK_DEVICE hk_edit_tile tile_of(const hk_tree_write *job, unsigned level, uint32_t edits, uint32_t first,
                               unsigned most) {
    unsigned count = min(edits - first, most);
    hk_edit_tile tile = {job->edits[level % 2], job->edits[(level + 1) % 2], level, count, edits, first};
    /* The leaves of long tiles would push each other out of the cache before they were read. */
    tile.prefetches = level || count <= HK_WARP;
    tile.listed = first + count == edits ? &job->tally->edits[level + 1] : NULL;
    return tile;
}

/* links[0] deals out the tiles. Few edits make short tiles, so that each warp has about one piece to build. */
template <unsigned WORDS, typename Shop>
static __global__ void __launch_bounds__(HK_BLOCK, blocks_a_multiprocessor(WORDS, Shop::of_leaves))
    level_kernel(const __grid_constant__ hk_tree_write job, unsigned level, uint64_t *links) {
    __shared__ Shop shop;
    __shared__ size_t ticket;
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    uint32_t edits = hk_level_edits(&tree, &job, level);
    uint32_t each = min(max(edits / gridDim.x + 1, Shop::of_leaves ? HK_WARP : SHORTEST_TILE), HK_BLOCK);
    if (blockIdx.x * each >= edits) return;
    for (;;) {
        if (threadIdx.x == 0) ticket = hk_atomic_fetch_add(links, 1);
        __syncthreads();
        if (ticket * each >= edits) return;
        hk_edit_tile tile = tile_of(&job, level, edits, (uint32_t)(ticket * each), each);
        tile.chained = true, tile.links = links + 1, tile.number = ticket;
        hk_make_edits(&tree, &job, &tile, &shop);
        if ((size_t)each * gridDim.x >= edits) return;
        __syncthreads();
    }
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK)
    finish_kernel(const __grid_constant__ hk_tree_write job, unsigned level) {
    __shared__ union {
        hk_leaf_shop leaves;
        hk_inner_shop inner;
    } shop;
    hk_take_baton();
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    for (uint32_t edits; (edits = hk_level_edits(&tree, &job, level)); level++) {
        uint64_t sum = 0;
        for (uint32_t first = 0; first < edits; first += HK_BLOCK) {
            hk_edit_tile tile = tile_of(&job, level, edits, first, HK_BLOCK);
            tile.links = &sum;
            if (level)
                hk_make_edits(&tree, &job, &tile, &shop.inner);
            else
                hk_make_edits(&tree, &job, &tile, &shop.leaves);
            __syncthreads();
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) hk_write_finish(&job);
}

/* Unlike a fill, it keeps the relay going. */
static __global__ void __launch_bounds__(HK_BLOCK) clear_kernel(uint64_t *words, size_t count) {
    hk_take_baton();
    size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    if (i < count) words[i] = 0;
}

static const struct {
    void (*level[2])(hk_tree_write, unsigned, uint64_t *);
    void (*finish)(hk_tree_write, unsigned);
} kernels_by_words[] = {
    {{level_kernel<1, hk_leaf_shop>, level_kernel<1, hk_inner_shop>}, finish_kernel<1>},
    {{level_kernel<2, hk_leaf_shop>, level_kernel<2, hk_inner_shop>}, finish_kernel<2>},
};

hk_status hk_tree_cuda_load_writes(void) {
    for (const auto &kernels : kernels_by_words) {
        for (auto level : kernels.level) HK_TRY(hk_cuda_load(level));
        HK_TRY(hk_cuda_load(kernels.finish));
    }
    HK_TRY(hk_cuda_load(clear_kernel));
    return hk_tree_cuda_load_probes();
}

/* The nodes of a level that a write is likely to build: one in so many of the level below splits or empties. */
static size_t likely_nodes(size_t n, unsigned level) {
    while (level--) n /= HK_SPARSE_KEYS;
    return n;
}

/* The levels, from the leaves up, that are likely to have more nodes to build than one block soon could. */
static unsigned wide_levels(const hk_tree_index *index, const hk_tree_write *job) {
    enum { FEW_NODES = 2 * HK_BLOCK_WARPS };
    size_t n = job->batch.n, nodes = (hk_tree_usage_bound(index).keys + n) / HK_SPLIT_KEYS;
    unsigned levels = 0;
    for (; likely_nodes(n, levels) > FEW_NODES && nodes > FEW_NODES; nodes /= HK_SPLIT_KEYS) levels++;
    return job->trial || job->only_overwrites ? 0 : levels;
}

hk_status hk_tree_cuda_write(const hk_tree_index *index, hk_queue queue, hk_tree_write *job, hk_write_tally *tally) {
    const hk_runtime *runtime = &hk_runtime_cuda;
    size_t n = job->batch.n, probe_tiles = hk_ceil_div(n, hk_tree_cuda_probe_tile(queue, job));
    size_t multiprocessors = hk_cuda_limits_of(queue.device)->multiprocessors;
    size_t level_links = 2 + hk_max(multiprocessors * blocks_a_multiprocessor(1, true), job->most_edits / HK_BLOCK);
    unsigned levels = wide_levels(index, job);
    size_t words = sizeof *job->tally / sizeof(uint64_t) + probe_tiles + levels * level_links;
    HK_TRY(runtime->alloc_scratch(queue, words * sizeof(uint64_t), &job->tally));
    uint64_t *links = (uint64_t *)(job->tally + 1);
    const auto &kernels = kernels_by_words[index->words - 1];
    hk_status status =
        hk_relay(clear_kernel, hk_ceil_div(words, HK_BLOCK), HK_BLOCK, 0, queue, (uint64_t *)job->tally, words);
    if (status == HK_OK) status = hk_tree_cuda_probe(index, queue, job, links);
    for (unsigned level = 0; level < levels && status == HK_OK; level++) {
        size_t blocks =
            hk_min(hk_ceil_div(n, SHORTEST_TILE) + 1, multiprocessors * blocks_a_multiprocessor(index->words, !level));
        status = hk_relay(kernels.level[level > 0], blocks, HK_BLOCK, 0, queue, *job, level,
                          links + probe_tiles + level * level_links);
    }
    if (status == HK_OK && !job->trial) status = hk_relay(kernels.finish, 1, HK_BLOCK, 0, queue, *job, levels);
    if (status == HK_OK && job->trial) status = runtime->copy(queue, tally, job->tally, sizeof *tally);
    runtime->free_scratch(queue, job->tally);
    if (status != HK_OK || !job->trial) return status;
    HK_TRY(runtime->stream_wait(queue.stream));
    tally->taken = hk_min(tally->taken / HK_SPLIT_KEYS, 2 * tally->keys); /* See bound_leaves. */
    return HK_OK;
}

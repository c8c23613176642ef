#include "tree/cuda_regroup.cuh"

#include "device/chain.cuh"

enum { TILE = HK_GROUPING_TILE, ITEMS = TILE / HK_BLOCK };
static_assert((int)HK_SUBTREES == HK_BLOCK, "a thread for each bucket");

struct job {
    hk_tree_state *state;
    hk_tree_report *report;
    hk_key_type type;
    unsigned words, row_bytes;
    hk_batch batch;
    hk_grouping grouping;
};

/* Block 0 chooses the splitters, and block 1 takes the sample. */
static __global__ void __launch_bounds__(HK_SAMPLES) plan_kernel(const __grid_constant__ job job, unsigned worthwhile) {
    __shared__ uint32_t leaves[HK_SAMPLE_CELLS];
    for (unsigned cell = threadIdx.x; cell < HK_SAMPLE_CELLS; cell += HK_SAMPLES) leaves[cell] = HK_EMPTY_NODE;
    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    const hk_tree tree = job.state->tree;
    if (blockIdx.x == 0) {
        if (threadIdx.x && threadIdx.x < HK_SUBTREES)
            hk_choose_splitter(&tree, &job.grouping.plan->splitters, threadIdx.x);
    } else {
        size_t i = hk_sampled_query(job.batch.n, threadIdx.x);
        hk_tree_spot spot =
            hk_tree_seek(&tree, hk_tree_key_at(tree.words, job.type, job.batch.keys.data, i), 0, HK_AT_ONCE);
        bool apart = __shfl_xor_sync(HK_ALL_LANES, spot.parent, 1) != spot.parent;
        uint32_t seen = HK_EMPTY_NODE;
        for (unsigned probe = 0;
             (seen = atomicCAS(&leaves[hk_sample_cell(spot.node, probe)], HK_EMPTY_NODE, spot.node));)
            if (seen == spot.node || ++probe == HK_SAMPLE_CELLS) break;
        unsigned scattered = __syncthreads_count(apart && !seen);
        if (threadIdx.x == 0) job.grouping.plan->pays = scattered >= worthwhile;
        if (threadIdx.x == 0 && scattered < worthwhile) job.report->plain_reads = HK_READS_A_SAMPLE;
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

HK_DEVICE size_t tile_item(unsigned k) { return (size_t)blockIdx.x * TILE + threadIdx.x + (size_t)k * HK_BLOCK; }

/* How many of this thread's tile_items are among n. */
HK_DEVICE unsigned items_among(size_t n) {
    return tile_item(0) < n ? (unsigned)hk_min((n - tile_item(0) - 1) / HK_BLOCK + 1, ITEMS) : 0;
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, WORDS == 1 ? 4 : 2) group_kernel(const __grid_constant__ job job) {
    __shared__ union {
        hk_splitters splitters;
        uint64_t words[TILE];
    } shared;
    __shared__ uint16_t origins[TILE];
    __shared__ uint32_t counts[HK_SUBTREES];
    const hk_grouping *grouping = &job.grouping;
    if (!grouping->plan->pays) { /* The scan of the cells runs all the same. */
        grouping->cell_starts[(size_t)blockIdx.x * HK_BLOCK + threadIdx.x + 1] = 0;
        if (blockIdx.x == 0 && threadIdx.x == 0) grouping->cell_starts[0] = 0;
        return;
    }
    unsigned mine = items_among(job.batch.n), splitter = max(threadIdx.x, 1u);
    uint64_t keys[ITEMS][WORDS] = {};
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        for (unsigned word = 0; word < WORDS; word++)
            if (k < mine) keys[k][word] = __ldcs((const uint64_t *)job.batch.keys.data + tile_item(k) * WORDS + word);
    shared.splitters.high[threadIdx.x] = grouping->plan->splitters.high[splitter];
    shared.splitters.low[threadIdx.x] = grouping->plan->splitters.low[splitter];
    counts[threadIdx.x] = 0;
    __syncthreads();
    uint32_t slots[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) {
        slots[k] = hk_bucket_of(&shared.splitters, WORDS, hk_tree_key_at(WORDS, job.type, keys[k], 0));
        if (k < mine) slots[k] += atomicAdd(&counts[slots[k]], 1) * HK_SUBTREES;
    }
    __syncthreads();
    uint64_t total;
    size_t cell = (size_t)threadIdx.x * gridDim.x + blockIdx.x;
    grouping->cell_starts[cell + 1] = counts[threadIdx.x];
    if (cell == 0) grouping->cell_starts[0] = 0;
    counts[threadIdx.x] = (uint32_t)hk_block_sum_before(counts[threadIdx.x], &total);
    grouping->cell_slots[cell] = blockIdx.x * TILE + counts[threadIdx.x];
#pragma unroll
    for (unsigned word = 0; word < WORDS; word++) {
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++) {
            if (k >= mine) continue;
            unsigned slot = counts[slots[k] % HK_SUBTREES] + slots[k] / HK_SUBTREES;
            shared.words[slot] = keys[k][word];
            if (word == 0) origins[slot] = (uint16_t)(k * HK_BLOCK + threadIdx.x);
        }
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++) {
            if (k >= mine) continue;
            grouping->keys[tile_item(k) * WORDS + word] = shared.words[k * HK_BLOCK + threadIdx.x];
            if (word == 0) grouping->origins[tile_item(k)] = origins[k * HK_BLOCK + threadIdx.x];
        }
    }
}

/* A thread for each cell. The last query's cell also closes the list. */
static __global__ void __launch_bounds__(HK_BLOCK) signpost_kernel(hk_grouping grouping, uint32_t n) {
    if (!grouping.plan->pays) return;
    uint32_t cell = blockIdx.x * HK_BLOCK + threadIdx.x;
    uint32_t start = grouping.cell_starts[cell], end = grouping.cell_starts[cell + 1];
    for (uint32_t warp = (start + HK_WARP - 1) / HK_WARP; warp * HK_WARP < end; warp++)
        grouping.warp_cells[warp] = cell;
    if (start < end && end == n) grouping.warp_cells[(n - 1) / HK_WARP + 1] = cell;
}

/* Brings back one word of each answer. */
template <typename Word>
HK_DEVICE void put_back(unsigned mine, const uint16_t *origins, uint64_t *cells, const Word *by_slot, unsigned stride,
                        uint8_t *out, unsigned out_stride, unsigned bytes) {
    Word words[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) words[k] = k < mine ? __ldcs(&by_slot[tile_item(k) * stride]) : 0;
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        if (k < mine) ((Word *)cells)[origins[k]] = words[k];
    __syncthreads();
#pragma unroll 4
    for (unsigned k = 0; k < ITEMS; k++)
        if (k < mine)
            hk_store_word(out + tile_item(k) * out_stride * bytes, bytes, ((Word *)cells)[k * HK_BLOCK + threadIdx.x]);
}

static __global__ void __launch_bounds__(HK_BLOCK, 3) ungroup_kernel(const __grid_constant__ job job) {
    __shared__ uint64_t cells[TILE];
    const hk_grouping *grouping = &job.grouping;
    if (!grouping->plan->pays) return;
    unsigned mine = items_among(job.batch.n);
    uint16_t origins[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) origins[k] = k < mine ? __ldcs(&grouping->origins[tile_item(k)]) : 0;
    if (grouping->rows)
        put_back(mine, origins, cells, grouping->rows, job.words, (uint8_t *)job.batch.rows.data, 1, job.row_bytes);
    if (grouping->mask) put_back(mine, origins, cells, grouping->mask, 1, job.batch.mask, 1, 1);
    for (unsigned word = 0; grouping->nearest && word < job.words; word++)
        put_back(mine, origins, cells, grouping->nearest + word, job.words, (uint8_t *)job.batch.nearest + word * 8,
                 job.words, 8);
}

static job job_of(const hk_tree_index *index, const hk_batch *batch, const hk_grouping *grouping) {
    unsigned row_bytes = batch->lookup == HK_RANK ? sizeof(int64_t) : index->rows.row_bytes;
    return {index->state, index->report, index->key, index->words, row_bytes, *batch, *grouping};
}

/* A scan's kernels have no names here to load them by, so it scans: one tile, then several. */
hk_status hk_grouping_load(hk_queue queue) {
    enum { SEVERAL_TILES = 1 << 16 };
    HK_TRY(hk_cuda_load(plan_kernel));
    HK_TRY(hk_cuda_load(group_kernel<1>));
    HK_TRY(hk_cuda_load(group_kernel<2>));
    HK_TRY(hk_cuda_load(signpost_kernel));
    HK_TRY(hk_cuda_load(ungroup_kernel));
    uint32_t *counts;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, SEVERAL_TILES * sizeof *counts, &counts));
    hk_status status = hk_runtime_cuda.fill(queue, counts, 0, SEVERAL_TILES * sizeof *counts);
    if (status == HK_OK) status = hk_scan(counts, HK_UINT32, HK_SUBTREES, counts, NULL, queue.stream);
    if (status == HK_OK) status = hk_scan(counts, HK_UINT32, SEVERAL_TILES, counts, NULL, queue.stream);
    hk_runtime_cuda.free_scratch(queue, counts);
    return status;
}

/* Lays the arrays out from `base`, and returns their bytes. */
static size_t lay_out(hk_grouping *grouping, uintptr_t base, const hk_batch *batch, size_t key_bytes,
                      bool answers_by_slot) {
    uintptr_t next = base;
    auto take = [&](size_t bytes) { return bytes ? (next += hk_round_up(bytes, 256)) - hk_round_up(bytes, 256) : 0; };
    size_t n = batch->n, cells = hk_ceil_div(n, TILE) * HK_SUBTREES, answers = answers_by_slot ? n : 0;
    grouping->plan = (hk_grouping_plan *)take(sizeof *grouping->plan);
    grouping->cell_starts = (uint32_t *)take((cells + 1) * sizeof(uint32_t));
    grouping->cell_slots = (uint32_t *)take(cells * sizeof(uint32_t));
    grouping->warp_cells = (uint32_t *)take((n / HK_WARP + 2) * sizeof(uint32_t));
    grouping->origins = (uint16_t *)take(n * sizeof(uint16_t));
    grouping->keys = (uint64_t *)take(n * key_bytes);
    grouping->rows = batch->rows.data && answers ? grouping->keys : NULL;
    grouping->nearest = (uint64_t *)take(batch->nearest ? answers * key_bytes : 0);
    grouping->mask = (uint8_t *)take(batch->mask ? answers : 0);
    return next - base;
}

hk_status hk_grouping_begin(const hk_tree_index *index, hk_queue queue, const hk_batch *batch, double worthwhile,
                            bool answers_by_slot, hk_grouping *grouping) {
    size_t key_bytes = index->words * sizeof(uint64_t);
    void *scratch;
    size_t bytes = lay_out(grouping, 0, batch, key_bytes, answers_by_slot);
    *grouping = {};
    if (hk_runtime_cuda.alloc_scratch(queue, bytes, &scratch) != HK_OK) return HK_OK;
    lay_out(grouping, (uintptr_t)scratch, batch, key_bytes, answers_by_slot);
    job job = job_of(index, batch, grouping);
    unsigned tiles = (unsigned)hk_ceil_div(batch->n, TILE);
    cudaStream_t stream = hk_cuda_stream(queue);
    plan_kernel<<<2, HK_SAMPLES, 0, stream>>>(job, (unsigned)(worthwhile * HK_SAMPLES));
    (index->words == 2 ? group_kernel<2> : group_kernel<1>)<<<tiles, HK_BLOCK, 0, stream>>>(job);
    HK_TRY(hk_cuda_launched());
    HK_TRY(hk_scan(grouping->cell_starts, HK_UINT32, (size_t)tiles * HK_SUBTREES + 1, grouping->cell_starts, NULL,
                   queue.stream));
    signpost_kernel<<<tiles, HK_BLOCK, 0, stream>>>(*grouping, (uint32_t)batch->n);
    return hk_cuda_launched();
}

hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status) {
    if (status == HK_OK && (grouping->rows || grouping->nearest || grouping->mask)) {
        ungroup_kernel<<<(unsigned)hk_ceil_div(batch->n, TILE), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(
            job_of(index, batch, grouping));
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, grouping->plan);
    return status;
}

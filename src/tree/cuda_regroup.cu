#include "tree/cuda_regroup.cuh"

#include "device/chain.cuh"

enum { ITEMS = 16, TILE = ITEMS * HK_BLOCK };
static_assert((int)HK_SUBTREES == HK_BLOCK, "a thread for each bucket");

struct job {
    hk_tree_state *state;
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
        if (threadIdx.x < HK_SUBTREES) hk_choose_splitter(&tree, &job.grouping.plan->splitters, threadIdx.x);
    } else {
        size_t i = hk_sampled_query(job.batch.n, threadIdx.x);
        hk_tree_spot spot = hk_tree_seek(&tree, hk_tree_key_at(tree.words, job.type, job.batch.keys.data, i), 0, 1);
        bool apart = __shfl_xor_sync(HK_ALL_LANES, spot.parent, 1) != spot.parent;
        uint32_t seen = HK_EMPTY_NODE;
        for (unsigned probe = 0;
             (seen = atomicCAS(&leaves[hk_sample_cell(spot.node, probe)], HK_EMPTY_NODE, spot.node));)
            if (seen == spot.node || ++probe == HK_SAMPLE_CELLS) break;
        unsigned scattered = __syncthreads_count(apart && !seen);
        if (threadIdx.x == 0) job.grouping.plan->pays = scattered >= worthwhile;
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

HK_DEVICE size_t tile_item(unsigned k) { return (size_t)blockIdx.x * TILE + k * HK_BLOCK + threadIdx.x; }

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK) count_kernel(const __grid_constant__ job job) {
    __shared__ hk_splitters splitters;
    __shared__ uint32_t counts[HK_SUBTREES];
    if (!job.grouping.plan->pays) return;
    splitters.high[threadIdx.x] = job.grouping.plan->splitters.high[threadIdx.x];
    splitters.low[threadIdx.x] = job.grouping.plan->splitters.low[threadIdx.x];
    counts[threadIdx.x] = 0;
    __syncthreads();
    uint32_t tags[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) {
        hk_tree_key key = hk_tree_key_at(WORDS, job.type, job.batch.keys.data, hk_min(tile_item(k), job.batch.n - 1));
        tags[k] = hk_bucket_of(&splitters, WORDS, key);
    }
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        if (tile_item(k) < job.batch.n) tags[k] += atomicAdd(&counts[tags[k]], 1) * HK_SUBTREES;
    __syncthreads();
    uint64_t total;
    job.grouping.starts[1 + (size_t)threadIdx.x * gridDim.x + blockIdx.x] = counts[threadIdx.x];
    if (threadIdx.x == 0 && blockIdx.x == 0) job.grouping.starts[0] = 0;
    counts[threadIdx.x] = (uint32_t)hk_block_sum_before(counts[threadIdx.x], &total);
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        if (tile_item(k) < job.batch.n)
            job.grouping.slots[tile_item(k)] = (uint16_t)(counts[tags[k] % HK_SUBTREES] + tags[k] / HK_SUBTREES);
}

/* A tile sorted by bucket passes through shared memory, so that both sides of the move are coalesced. */
struct shuffle {
    uint16_t slots[ITEMS];  /* of the thread's queries */
    uint32_t places[ITEMS]; /* in grouped order, of the slots with the numbers of the thread's queries */
    unsigned count;         /* of those */
};

HK_DEVICE shuffle plan_shuffle(const job &job) {
    __shared__ uint32_t firsts[HK_SUBTREES], shifts[HK_SUBTREES];
    shuffle own;
    own.count = (unsigned)hk_min((job.batch.n - hk_min(job.batch.n, tile_item(0)) + HK_BLOCK - 1) / HK_BLOCK, ITEMS);
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) own.slots[k] = k < own.count ? __ldcs(&job.grouping.slots[tile_item(k)]) : 0;
    const uint32_t *start = &job.grouping.starts[(size_t)threadIdx.x * gridDim.x + blockIdx.x];
    uint64_t total;
    firsts[threadIdx.x] = (uint32_t)hk_block_sum_before(start[1] - start[0], &total);
    shifts[threadIdx.x] = start[0] - firsts[threadIdx.x];
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) {
        unsigned slot = k * HK_BLOCK + threadIdx.x, bucket = 0;
        for (unsigned step = HK_SUBTREES / 2; step; step /= 2) bucket += firsts[bucket + step] <= slot ? step : 0;
        own.places[k] = slot + shifts[bucket];
    }
    return own;
}

static __global__ void __launch_bounds__(HK_BLOCK, 4) group_kernel(const __grid_constant__ job job) {
    __shared__ uint64_t cells[TILE];
    if (!job.grouping.plan->pays) return;
    shuffle own = plan_shuffle(job);
    for (unsigned word = 0; word < job.words + (job.grouping.origins != NULL); word++) {
        const uint64_t *keys = (const uint64_t *)job.batch.keys.data + word;
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++)
            if (k < own.count) cells[own.slots[k]] = word < job.words ? keys[tile_item(k) * job.words] : tile_item(k);
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++) {
            uint64_t cell = cells[k * HK_BLOCK + threadIdx.x];
            if (k < own.count && word < job.words) job.grouping.keys[(size_t)own.places[k] * job.words + word] = cell;
            if (k < own.count && word == job.words) job.grouping.origins[own.places[k]] = (uint32_t)cell;
        }
    }
}

/* Brings back the words, `stride` apart, of one grouped array. */
template <typename Word>
HK_DEVICE void put_back(const shuffle *own, uint64_t *cells, const Word *grouped, unsigned stride, uint8_t *out,
                        unsigned bytes) {
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        if (k < own->count) ((Word *)cells)[k * HK_BLOCK + threadIdx.x] = grouped[(size_t)own->places[k] * stride];
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        if (k < own->count) hk_store_word(out + tile_item(k) * stride * bytes, bytes, ((Word *)cells)[own->slots[k]]);
}

static __global__ void __launch_bounds__(HK_BLOCK, 4) ungroup_kernel(const __grid_constant__ job job) {
    __shared__ uint64_t cells[TILE];
    if (!job.grouping.plan->pays) return;
    shuffle own = plan_shuffle(job);
    if (job.batch.rows.data) put_back(&own, cells, job.grouping.rows, 1, (uint8_t *)job.batch.rows.data, job.row_bytes);
    if (job.batch.mask) put_back(&own, cells, job.grouping.mask, 1, job.batch.mask, 1);
    for (unsigned word = 0; job.batch.nearest && word < job.words; word++)
        put_back(&own, cells, job.grouping.nearest + word, job.words, (uint8_t *)job.batch.nearest + word * 8, 8);
}

static job job_of(const hk_tree_index *index, const hk_batch *batch, const hk_grouping *grouping) {
    unsigned row_bytes = batch->lookup == HK_RANK ? sizeof(int64_t) : index->rows.row_bytes;
    return {index->state, index->key, index->words, row_bytes, *batch, *grouping};
}

/* A scan's kernels have no names here to load them by, so it scans: one tile, then several. */
hk_status hk_grouping_load(hk_queue queue) {
    enum { SEVERAL_TILES = 1 << 16 };
    HK_TRY(hk_cuda_load(plan_kernel));
    HK_TRY(hk_cuda_load(count_kernel<1>));
    HK_TRY(hk_cuda_load(count_kernel<2>));
    HK_TRY(hk_cuda_load(group_kernel));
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
                      bool with_origins) {
    uintptr_t next = base;
    auto take = [&](size_t bytes) { return bytes ? (next += hk_round_up(bytes, 256)) - hk_round_up(bytes, 256) : 0; };
    size_t n = batch->n, answers = with_origins ? 0 : n;
    grouping->plan = (hk_grouping_plan *)take(sizeof *grouping->plan);
    grouping->starts = (uint32_t *)take((hk_ceil_div(n, TILE) * HK_SUBTREES + 1) * sizeof(uint32_t));
    grouping->slots = (uint16_t *)take(n * sizeof(uint16_t));
    grouping->keys = (uint64_t *)take(n * key_bytes);
    grouping->origins = (uint32_t *)take(with_origins ? n * sizeof(uint32_t) : 0);
    grouping->rows = (uint64_t *)take(batch->rows.data ? answers * sizeof(uint64_t) : 0);
    grouping->nearest = (uint64_t *)take(batch->nearest ? answers * key_bytes : 0);
    grouping->mask = (uint8_t *)take(batch->mask ? answers : 0);
    return next - base;
}

hk_status hk_grouping_begin(const hk_tree_index *index, hk_queue queue, const hk_batch *batch, double worthwhile,
                            bool with_origins, hk_grouping *grouping) {
    size_t key_bytes = index->words * sizeof(uint64_t);
    void *scratch;
    size_t bytes = lay_out(grouping, 0, batch, key_bytes, with_origins);
    *grouping = {};
    if (hk_runtime_cuda.alloc_scratch(queue, bytes, &scratch) != HK_OK) return HK_OK;
    lay_out(grouping, (uintptr_t)scratch, batch, key_bytes, with_origins);
    job job = job_of(index, batch, grouping);
    unsigned tiles = (unsigned)hk_ceil_div(batch->n, TILE);
    cudaStream_t stream = hk_cuda_stream(queue);
    plan_kernel<<<2, HK_SAMPLES, 0, stream>>>(job, (unsigned)(worthwhile * HK_SAMPLES));
    (index->words == 2 ? count_kernel<2> : count_kernel<1>)<<<tiles, HK_BLOCK, 0, stream>>>(job);
    HK_TRY(hk_cuda_launched());
    HK_TRY(hk_scan(grouping->starts, HK_UINT32, (size_t)tiles * HK_SUBTREES + 1, grouping->starts, NULL, queue.stream));
    group_kernel<<<tiles, HK_BLOCK, 0, stream>>>(job);
    return hk_cuda_launched();
}

hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status) {
    if (status == HK_OK && grouping->plan && !grouping->origins) {
        ungroup_kernel<<<(unsigned)hk_ceil_div(batch->n, TILE), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(
            job_of(index, batch, grouping));
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, grouping->plan);
    return status;
}

#include "tree/cuda_regroup.cuh"

#include "device/chain.cuh"

enum { TILE = HK_GROUPING_TILE, THREADS = 512, ITEMS = TILE / THREADS };

struct job {
    hk_tree_state *state;
    uint64_t *reads_by_verdict[2]; /* that the sample stands for */
    hk_key_type type;
    unsigned words, row_bytes;
    hk_batch batch;
    hk_grouping grouping;
};

/* Block 0 chooses the splitters, and block 1 takes the sample. */
static __global__ void __launch_bounds__(HK_SAMPLES) plan_kernel(const __grid_constant__ job job, unsigned worthwhile) {
    __shared__ uint64_t leaves[HK_SAMPLE_CELLS];
    for (unsigned cell = threadIdx.x; cell < HK_SAMPLE_CELLS; cell += HK_SAMPLES) leaves[cell] = HK_EMPTY_NODE;
    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    const hk_tree tree = job.state->tree;
    if (blockIdx.x == 0) {
        if (threadIdx.x && threadIdx.x < HK_SUBTREES) hk_choose_splitter(&tree, &job.state->splitters, threadIdx.x);
    } else {
        hk_tree_spot spot = hk_seek_sample(&tree, job.type, &job.batch, threadIdx.x);
        uint32_t neighbours_parent = __shfl_xor_sync(HK_ALL_LANES, spot.parent, 1);
        unsigned scattered = __syncthreads_count(hk_sample_is_scattered(leaves, &spot, neighbours_parent));
        if (threadIdx.x == 0) {
            *job.grouping.pays = scattered >= worthwhile;
            hk_atomic_store_for_host(job.reads_by_verdict[scattered >= worthwhile], HK_READS_A_SAMPLE);
        }
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

HK_DEVICE size_t tile_item(unsigned k) { return (size_t)blockIdx.x * TILE + threadIdx.x + (size_t)k * THREADS; }

/* How many of this thread's tile_items are among n. */
HK_DEVICE unsigned items_among(size_t n) {
    return tile_item(0) < n ? (unsigned)hk_min((n - tile_item(0) - 1) / THREADS + 1, ITEMS) : 0;
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(THREADS, WORDS == 1 ? 3 : 2) group_kernel(const __grid_constant__ job job) {
    __shared__ union {
        hk_splitters splitters;
        uint64_t words[TILE];
    } shared;
    __shared__ uint16_t origins[TILE];
    __shared__ uint32_t counts[THREADS];
    const hk_grouping *grouping = &job.grouping;
    if (!hk_is_grouped(grouping)) return;
    unsigned mine = items_among(job.batch.n);
    uint64_t keys[ITEMS][WORDS] = {};
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++)
        for (unsigned word = 0; word < WORDS; word++)
            if (k < mine) keys[k][word] = __ldcs((const uint64_t *)job.batch.keys.data + tile_item(k) * WORDS + word);
    if (threadIdx.x < HK_SUBTREES) {
        shared.splitters.high[threadIdx.x] = hk_atomic_load(&job.state->splitters.high[threadIdx.x]);
        if (WORDS == 2) shared.splitters.low[threadIdx.x] = hk_atomic_load(&job.state->splitters.low[threadIdx.x]);
    }
    counts[threadIdx.x] = 0;
    __syncthreads();
    uint32_t slots[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) {
        slots[k] = hk_bucket_of(&shared.splitters, WORDS, hk_tree_key_at(WORDS, job.type, keys[k], 0));
        if (k < mine) slots[k] += atomicAdd(&counts[slots[k]], 1) * HK_SUBTREES;
    }
    __syncthreads();
    uint32_t total;
    counts[threadIdx.x] = hk_block_sum_before<THREADS>(counts[threadIdx.x], &total);
#pragma unroll
    for (unsigned word = 0; word < WORDS; word++) {
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++) {
            if (k >= mine) continue;
            unsigned slot = counts[slots[k] % HK_SUBTREES] + slots[k] / HK_SUBTREES;
            shared.words[slot] = keys[k][word];
            if (word == 0) origins[slot] = (uint16_t)(k * THREADS + threadIdx.x);
        }
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < ITEMS; k++) {
            if (k >= mine) continue;
            grouping->keys[tile_item(k) * WORDS + word] = shared.words[k * THREADS + threadIdx.x];
            if (word == 0) grouping->origins[tile_item(k)] = origins[k * THREADS + threadIdx.x];
        }
    }
}

/* Brings back one word of each answer. */
template <typename Word>
HK_DEVICE void put_back(unsigned mine, const uint16_t *origins, uint64_t *cells, const Word *by_slot, unsigned stride,
                        uint8_t *out, unsigned bytes) {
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
            hk_store_word(out + tile_item(k) * stride * bytes, bytes, ((Word *)cells)[k * THREADS + threadIdx.x]);
}

static __global__ void __launch_bounds__(THREADS, 3) ungroup_kernel(const __grid_constant__ job job) {
    __shared__ uint64_t cells[TILE];
    const hk_grouping *grouping = &job.grouping;
    if (!hk_is_grouped(grouping)) return;
    unsigned mine = items_among(job.batch.n);
    uint16_t origins[ITEMS];
#pragma unroll
    for (unsigned k = 0; k < ITEMS; k++) origins[k] = k < mine ? __ldcs(&grouping->origins[tile_item(k)]) : 0;
    if (grouping->rows)
        put_back(mine, origins, cells, grouping->rows, 1, (uint8_t *)job.batch.rows.data, job.row_bytes);
    if (grouping->mask) put_back(mine, origins, cells, grouping->mask, 1, job.batch.mask, 1);
    for (unsigned word = 0; grouping->nearest && word < job.words; word++)
        put_back(mine, origins, cells, grouping->nearest + word, job.words, (uint8_t *)job.batch.nearest + word * 8, 8);
}

hk_status hk_grouping_load(void) {
    HK_TRY(hk_cuda_load(plan_kernel));
    HK_TRY(hk_cuda_load(group_kernel<1>));
    HK_TRY(hk_cuda_load(group_kernel<2>));
    return hk_cuda_load(ungroup_kernel);
}

static job job_of(const hk_tree_index *index, const hk_batch *batch, const hk_grouping *grouping) {
    unsigned row_bytes = batch->lookup == HK_RANK ? sizeof(int64_t) : index->rows.row_bytes;
    return {index->state, {}, index->key, index->words, row_bytes, *batch, *grouping};
}

/* Lays the arrays out from `base`, and returns their bytes. */
static size_t lay_out(hk_grouping *grouping, uintptr_t base, const hk_batch *batch, size_t key_bytes,
                      bool answers_by_slot) {
    uintptr_t next = base;
    auto take = [&](size_t bytes) { return bytes ? (next += hk_round_up(bytes, 256)) - hk_round_up(bytes, 256) : 0; };
    size_t n = batch->n, answers = answers_by_slot ? n : 0;
    grouping->keys = (uint64_t *)take(n * key_bytes);
    grouping->pays = (bool *)take(sizeof *grouping->pays);
    grouping->whole_tiles = (uint32_t)(n / TILE);
    grouping->origins = (uint16_t *)take(n * sizeof(uint16_t));
    if (batch->rows.data && answers)
        grouping->rows = key_bytes == sizeof(uint64_t) ? grouping->keys : (uint64_t *)take(n * sizeof(uint64_t));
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
    uint64_t *grouped_reads = worthwhile ? &index->report->grouped_reads : &index->report->forced_reads;
    /* A graph outlives any sample. */
    if (!hk_runtime_cuda.stream_is_capturing(queue.stream) && hk_use_up(grouped_reads)) grouping->pays = NULL;
    job job = job_of(index, batch, grouping);
    job.reads_by_verdict[false] = &index->report->plain_reads, job.reads_by_verdict[true] = grouped_reads;
    unsigned tiles = (unsigned)hk_ceil_div(batch->n, TILE);
    cudaStream_t stream = hk_cuda_stream(queue);
    if (grouping->pays) plan_kernel<<<2, HK_SAMPLES, 0, stream>>>(job, (unsigned)(worthwhile * HK_SAMPLES));
    (index->words == 2 ? group_kernel<2> : group_kernel<1>)<<<tiles, THREADS, 0, stream>>>(job);
    return hk_cuda_launched();
}

hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status) {
    if (status == HK_OK && (grouping->rows || grouping->nearest || grouping->mask)) {
        ungroup_kernel<<<(unsigned)hk_ceil_div(batch->n, TILE), THREADS, 0, hk_cuda_stream(queue)>>>(
            job_of(index, batch, grouping));
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, grouping->keys);
    return status;
}

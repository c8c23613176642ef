/* Keyed reads by a launch. These kernels may be replayed from a graph long after the tree has moved, so they are given
 * only what never changes, and read the descriptor inside the gate. */
#include "rows/pile.cuh"
#include "tree/backends.h"
#include "tree/cuda_regroup.cuh"
#include "tree/seek.cuh"

struct read_job {
    hk_tree_state *state;
    hk_key_type type;
    hk_shape rows;
    hk_batch batch;
    hk_grouping grouping;
    uint32_t *fault;
    unsigned tile, rounds, wave;
    hk_pile pile;
};

static constexpr unsigned blocks_a_multiprocessor(unsigned words) { return words == 1 ? 5 : 4; }

/* When the tree alone has the answer. The blocks that run together, a wave, take turns along the queries, so that all
 * are in the same few subtrees at one time. The kind HK_FLOOR stands for all that find a nearest key. */
template <unsigned WORDS, hk_lookup KIND>
static __global__ void __launch_bounds__(HK_BLOCK, blocks_a_multiprocessor(WORDS))
    read_tree_kernel(const __grid_constant__ read_job job) {
    bool grouped = hk_is_grouped(&job.grouping);
    const uint64_t *keys = grouped ? job.grouping.keys : (const uint64_t *)job.batch.keys.data;
    size_t first = ((size_t)(blockIdx.x / job.wave) * job.wave * job.rounds + blockIdx.x % job.wave) * job.tile;
    if (first >= job.batch.n) return;
    if (!grouped) hk_prefetch(keys + hk_min(first + threadIdx.x, job.batch.n - 1) * WORDS);
    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    size_t i = first + threadIdx.x;
    for (unsigned round = 0; round < job.rounds && i - hk_lane() < job.batch.n; round++, i += job.wave * job.tile) {
        size_t own = hk_min(i, job.batch.n - 1), next = i + job.wave * job.tile;
        if (grouped) own = hk_grouped_slot(&job.grouping, (uint32_t)own);
        hk_tree_key key = hk_tree_key_at(WORDS, job.type, keys, own);
        if (!grouped && next < job.batch.n) hk_prefetch(keys + next * WORDS);
        hk_tree_spot spot = hk_warp_seek(&tree, key, KIND == HK_RANK ? HK_LEAF_KEYS : HK_LEAF_PAYLOAD);
        if (i >= job.batch.n) continue;
        hk_tree_answer answer = hk_tree_answer_at(&tree, KIND == HK_FLOOR ? job.batch.lookup : KIND, key, spot);
        if (WORDS == 1 && hk_tree_key_is_nan(job.type, key)) *job.fault = HK_FAULT_NAN_KEY, answer = {false, key};
        uint64_t row = answer.found ? answer.payload : job.batch.fill;
        if (job.batch.rows.data && grouped) job.grouping.rows[own] = row;
        if (job.batch.rows.data && !grouped)
            hk_store_word((uint8_t *)job.batch.rows.data + own * job.rows.row_bytes, job.rows.row_bytes, row);
        if (job.batch.mask) (grouped ? job.grouping.mask : job.batch.mask)[own] = answer.found;
        if (KIND == HK_FLOOR && job.batch.nearest)
            hk_tree_key_store(WORDS, job.type, grouped ? job.grouping.nearest : job.batch.nearest, own, answer.key);
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

/* When the store has the rows. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, 4) read_store_kernel(const __grid_constant__ read_job job) {
    __shared__ hk_moves moves;
    const hk_batch *batch = &job.batch;
    size_t first = (size_t)blockIdx.x * job.tile, i = first + threadIdx.x;
    unsigned count = (unsigned)hk_min(job.tile, batch->n - first);
    bool mine = threadIdx.x < count, grouped = hk_is_grouped(&job.grouping);
    if (mine && grouped) i = hk_grouped_slot(&job.grouping, (uint32_t)i);
    hk_tree_key key = {};
    if (mine) key = hk_tree_key_at(WORDS, job.type, grouped ? job.grouping.keys : batch->keys.data, i);
    if (mine && grouped) i = hk_slot_origin(&job.grouping, i);
    bool bad = mine && hk_tree_key_is_nan(job.type, key);
    if (bad) *job.fault = HK_FAULT_NAN_KEY;

    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    const hk_tree tree = hk_tree_of(job.state, WORDS);
    hk_tree_answer answer = {false, key};
    if (threadIdx.x - hk_lane() < count) {
        hk_tree_spot spot = hk_warp_seek(&tree, key, HK_LEAF_PAYLOAD);
        if (mine && !bad) answer = hk_tree_answer_at(&tree, batch->lookup, key, spot);
    }
    hk_span row = answer.found ? hk_tree_row(&tree, &job.rows, answer.payload) : hk_span{};
    if (mine && batch->mask) batch->mask[i] = answer.found;
    if (mine && batch->nearest) hk_tree_key_store(WORDS, job.type, batch->nearest, i, answer.key);
    if (batch->rows.offsets) {
        hk_pile_rows(&job.pile, batch, &moves, count, i, row);
    } else {
        hk_move_rows(&moves, count, (uint8_t *)batch->rows.data + i * job.rows.row_bytes, row.data, job.rows.row_bytes,
                     hk_move_unit(&job.rows, batch->rows.data), batch->fill, false);
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

typedef void read_kernel(read_job);
static read_kernel *const tree_kernels[2][3] = {
    {read_tree_kernel<1, HK_GET>, read_tree_kernel<1, HK_FLOOR>, read_tree_kernel<1, HK_RANK>},
    {read_tree_kernel<2, HK_GET>, read_tree_kernel<2, HK_FLOOR>, read_tree_kernel<2, HK_RANK>},
};
static read_kernel *const store_kernels[2] = {read_store_kernel<1>, read_store_kernel<2>};

hk_status hk_tree_cuda_load_reads(void) {
    for (int pairs = 0; pairs < 2; pairs++) {
        for (read_kernel *kernel : tree_kernels[pairs]) HK_TRY(hk_cuda_load(kernel));
        HK_TRY(hk_cuda_load(store_kernels[pairs]));
    }
    return hk_grouping_load();
}

static hk_status launch_on_tree(read_job *job, hk_queue queue, unsigned words) {
    /* Over many rounds blocks drift apart, and out of the subtrees that they should share. */
    size_t most_rounds = job->grouping.keys ? 2 : 8;
    int kind = job->batch.lookup == HK_GET ? 0 : job->batch.lookup == HK_RANK ? 2 : 1;
    size_t multiprocessors = hk_cuda_limits_of(queue.device)->multiprocessors;
    /* A small batch is spread thinly, since a multiprocessor's warps wait for each other's loads. */
    job->tile = (unsigned)hk_min(hk_round_up(hk_ceil_div(job->batch.n, multiprocessors), HK_WARP), HK_BLOCK);
    size_t tiles = hk_ceil_div(job->batch.n, job->tile), resident = multiprocessors * blocks_a_multiprocessor(words);
    size_t waves = hk_ceil_div(tiles, resident * most_rounds);
    job->wave = (unsigned)hk_min(tiles, resident);
    job->rounds = (unsigned)hk_ceil_div(tiles, job->wave * waves);
    tree_kernels[words - 1][kind]<<<(unsigned)(waves * job->wave), job->tile, 0, hk_cuda_stream(queue)>>>(*job);
    return hk_cuda_launched();
}

static hk_status launch_on_store(read_job *job, hk_queue queue, unsigned words) {
    job->tile = hk_keys_a_block(queue, job->batch.n, job->rows.row_bytes ?: HK_TYPICAL_STRING_BYTES, HK_BLOCK);
    store_kernels[words - 1]<<<(unsigned)hk_ceil_div(job->batch.n, job->tile), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(
        *job);
    return hk_cuda_launched();
}

static hk_status launch(const hk_tree_index *index, read_job *job, hk_queue queue, double worthwhile) {
    bool in_store = job->rows.storage != HK_INLINE && hk_column_is_used(&job->batch.rows);
    hk_status status = HK_OK;
    if (worthwhile <= 1 && job->batch.n <= INT32_MAX)
        status = hk_grouping_begin(index, queue, &job->batch, worthwhile, !in_store, &job->grouping);
    if (status == HK_OK) status = (in_store ? launch_on_store : launch_on_tree)(job, queue, index->words);
    return hk_grouping_end(index, queue, &job->batch, &job->grouping, status);
}

hk_status hk_tree_cuda_read(const hk_tree_index *index, hk_queue queue, hk_batch *batch, double worthwhile) {
    read_job job = {index->state, index->key, index->rows, *batch, {}, &index->report->read_fault};
    if (batch->lookup == HK_RANK) job.rows.storage = HK_INLINE, job.rows.row_bytes = sizeof(int64_t);
    hk_status status = hk_pile_begin(queue, batch, &job.pile);
    if (status == HK_OK) status = launch(index, &job, queue, worthwhile);
    return hk_pile_end(queue, batch, &job.pile, status);
}

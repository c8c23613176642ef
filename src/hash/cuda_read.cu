/* Keyed reads by a launch. These kernels may be replayed from a graph long after the table has moved, so they are given
 * only what never changes, and read the layout inside the gate. */
#include "hash/backends.h"
#include "hash/reader.cuh"
#include "rows/pile.cuh"

struct read_job {
    hk_hash_state *state;
    hk_shape shape;
    uint64_t seed;
    hk_batch batch;
    uint32_t *fault;
    unsigned tile;
    bool notes_uses;
    hk_pile pile;
};

enum { WORD_KEYS_A_THREAD = 4 };

/* One-word keys, when the index alone has the answer. */
static __global__ void __launch_bounds__(HK_BLOCK, 5) read_index_kernel(const __grid_constant__ read_job job) {
    __shared__ uint64_t cells[WORD_KEYS_A_THREAD][HK_BLOCK]; /* a thread's hashes, then its rows */
    size_t first = (size_t)blockIdx.x * job.tile + threadIdx.x;
    unsigned count = (unsigned)hk_min(job.tile, job.batch.n - (size_t)blockIdx.x * job.tile);
    unsigned mine = (count + HK_BLOCK - 1 - threadIdx.x) / HK_BLOCK, found = 0;
    uint64_t words[WORD_KEYS_A_THREAD] = {};
#pragma unroll
    for (unsigned k = 0; k < WORD_KEYS_A_THREAD; k++)
        if (k < mine) words[k] = __ldcs((const uint64_t *)job.batch.keys.data + first + k * HK_BLOCK);
    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    hk_hash table = {job.shape, job.seed, job.state->table.layout};
    table.shape.storage = HK_INLINE;
#pragma unroll
    for (unsigned k = 0; k < WORD_KEYS_A_THREAD; k++) {
        if (hk_word_key_fault(&table.shape, words[k])) *job.fault = HK_FAULT_NAN_KEY; /* and none is stored */
        cells[k][threadIdx.x] = hk_word_key(&table.shape, table.seed, words[k]).hash;
    }

    /* A lane moves on to its next key without waiting for the warp's longest search. */
    hk_search search = hk_search_for(mine > 0, {cells[0][threadIdx.x]});
    for (unsigned k = 0; hk_any(k < mine);) {
        hk_search_step(&table, &search, HK_TO_READ);
        if (search.seeking || k == mine) continue;
        bool stored = search.spot.outcome == HK_STORED;
        found |= stored << k;
        cells[k][threadIdx.x] = stored ? search.spot.payload : job.batch.fill;
        if (++k < mine) search = hk_search_for(true, {cells[k][threadIdx.x]});
    }
    for (unsigned k = 0; k < mine; k++) {
        size_t i = first + k * HK_BLOCK, bytes = job.shape.row_bytes;
        if (job.batch.mask) __stcs(job.batch.mask + i, found >> k & 1);
        if (job.batch.rows.data)
            hk_store_word((uint8_t *)job.batch.rows.data + i * bytes, bytes, cells[k][threadIdx.x]);
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

/* Any key, when the store has a part of the answer. */
template <hk_storage STORAGE, bool MAY_EVICT>
static __global__ void __launch_bounds__(HK_BLOCK, 4) read_store_kernel(const __grid_constant__ read_job job) {
    __shared__ hk_moves moves;
    __shared__ uint32_t now;
    const hk_batch *batch = &job.batch;
    size_t first = (size_t)blockIdx.x * job.tile, i = first + threadIdx.x;
    unsigned count = (unsigned)hk_min(job.tile, batch->n - first);
    hk_hash table = {job.shape, job.seed};
    table.shape.storage = STORAGE;
    if (!MAY_EVICT) table.shape.evict = HK_EVICT_NONE;
    bool notes_uses = MAY_EVICT && job.notes_uses;
    bool mine = threadIdx.x < count;
    hk_block_key key = hk_block_key_fetch(&table.shape, batch, mine, i, job.fault);
    if (notes_uses) hk_block_tick(job.state, &table.shape, count, &now);

    uint64_t pass = hk_block_enter(&job.state->gate, HK_READER);
    hk_spot spot = hk_block_seek(job.state, &table, &key);
    if (notes_uses) hk_block_note_uses(job.state, &table.shape, &spot, now, batch->use == HK_USE_UNCOUNTED ? 0 : count);
    hk_span row = spot.outcome == HK_STORED ? hk_spot_row(&table, &spot) : hk_span{};
    if (mine && batch->mask) batch->mask[i] = row.data != NULL;
    if (STORAGE == HK_HEAP && batch->rows.offsets) {
        hk_pile_rows(&job.pile, batch, &moves, count, i, row);
    } else if (batch->rows.data) {
        /* Rows that stayed in the cache would push out the buckets before their scores are written. */
        hk_move_rows(&moves, count, (uint8_t *)batch->rows.data + i * table.shape.row_bytes, row.data,
                     table.shape.row_bytes, hk_move_unit(&table.shape, batch->rows.data), batch->fill, notes_uses);
    }
    hk_block_leave(&job.state->gate, HK_READER, pass);
}

hk_status hk_hash_cuda_load_reads(void) {
    HK_TRY(hk_cuda_load(read_index_kernel));
    HK_TRY(hk_cuda_load((read_store_kernel<HK_RECORDS, false>)));
    HK_TRY(hk_cuda_load((read_store_kernel<HK_RECORDS, true>)));
    return hk_cuda_load((read_store_kernel<HK_HEAP, true>));
}

static hk_status launch(read_job *job, hk_queue queue) {
    const hk_batch *batch = &job->batch;
    size_t row_bytes = batch->rows.offsets ? HK_TYPICAL_STRING_BYTES : batch->rows.data ? job->shape.row_bytes : 0;
    job->notes_uses = hk_batch_notes_uses(&job->shape, batch);
    bool index_alone =
        job->shape.storage == HK_INLINE || (!row_bytes && !job->notes_uses && !hk_store_keeps_key(&job->shape));
    job->tile = hk_keys_a_block(queue, batch->n, row_bytes, index_alone ? WORD_KEYS_A_THREAD * HK_BLOCK : HK_BLOCK);
    void (*kernel)(read_job) = index_alone                     ? read_index_kernel
                               : job->shape.storage == HK_HEAP ? read_store_kernel<HK_HEAP, true>
                               : job->shape.evict              ? read_store_kernel<HK_RECORDS, true>
                                                               : read_store_kernel<HK_RECORDS, false>;
    kernel<<<(unsigned)hk_ceil_div(batch->n, job->tile), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job);
    return hk_cuda_launched();
}

hk_status hk_hash_cuda_read(const hk_hash_index *index, hk_queue queue, hk_batch *batch) {
    read_job job = {index->state, index->table.shape, index->table.seed, *batch, &index->report->read_fault};
    hk_status status = hk_pile_begin(queue, batch, &job.pile);
    if (status == HK_OK) status = launch(&job, queue);
    return hk_pile_end(queue, batch, &job.pile, status);
}

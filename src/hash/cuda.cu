/* The GPU back end's passes over all slots, and its table of functions. */
#include "hash/admission.h"
#include "hash/backends.h"
#include "hash/slots.h"
#include "rows/copy.cuh"
#include "rows/cuda.h"

enum { SWEPT_SLOTS_A_BLOCK = 16 * HK_BLOCK };

static __global__ void __launch_bounds__(HK_BLOCK)
    sweep_kernel(hk_gate *gate, hk_hash_layout layout, hk_sweep_pass pass) {
    size_t first = (size_t)blockIdx.x * SWEPT_SLOTS_A_BLOCK;
    size_t end = hk_min(first + SWEPT_SLOTS_A_BLOCK, hk_slot_count(&layout));
    uint64_t gate_pass = hk_block_enter(gate, HK_WRITER);
    for (size_t slot = first + threadIdx.x; slot < end; slot += HK_BLOCK) hk_sweep_slot(&layout, slot, pass);
    hk_block_leave(gate, HK_WRITER, gate_pass);
}

hk_status hk_hash_cuda_sweep(hk_hash_index *index, hk_queue queue, int passes) {
    unsigned blocks = (unsigned)hk_ceil_div(hk_slot_count(&index->table.layout), SWEPT_SLOTS_A_BLOCK);
    for (int pass = 0; pass < passes; pass++)
        sweep_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(&index->state->gate, index->table.layout,
                                                                     (hk_sweep_pass)pass);
    HK_TRY(hk_cuda_launched());
    index->last_stamp = 0;
    return HK_OK;
}

static hk_status sweep(hk_hash_index *index, hk_queue queue) {
    return hk_hash_cuda_sweep(index, queue, HK_SWEEP_PASSES);
}

static __global__ void __launch_bounds__(HK_BLOCK) rebuild_kernel(hk_hash old, hk_hash next, uint64_t *heap_used) {
    __shared__ hk_moves moves;
    size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    hk_slot slot = i < hk_slot_count(&old.layout) ? old.layout.slots[i] : hk_slot{};
    bool used = hk_word_is_used(&old.layout, slot.word);
    if (old.shape.storage == HK_HEAP) {
        hk_entry entry = used ? hk_store_entry(&old.shape, &old.layout.store, slot.payload) : hk_entry{};
        size_t key_end = hk_heap_entry_bytes(entry.key.length, 0);
        const uint8_t *from = hk_store_at(&old.shape, &old.layout.store, slot.payload);
        uint64_t offset = hk_block_claim(heap_used, used ? hk_heap_entry_bytes(entry.key.length, entry.row.length) : 0);
        slot.payload = hk_payload_moved(&old.shape, slot.payload, offset);
        uint8_t *to = hk_store_at(&old.shape, &next.layout.store, slot.payload);
        /* Key and row move apart, since a move's length has 32 bits. */
        if (used) *(uint64_t *)to = *(const uint64_t *)from;
        hk_move_strings(&moves, HK_BLOCK, used ? to + HK_HEAP_HEADER_BYTES : NULL, entry.key.data,
                        (uint32_t)entry.key.length);
        __syncthreads();
        hk_move_strings(&moves, HK_BLOCK, used ? to + key_end : NULL, entry.row.data, (uint32_t)entry.row.length);
    }
    hk_hash_place(&next, used, used ? hk_slot_hash(&old.layout, i, slot.word) : 0, slot.payload);
}

static __global__ void move_readers_kernel(hk_hash_state *state, hk_hash_layout layout) {
    uint64_t pass = hk_gate_enter(&state->gate, HK_WRITER);
    state->table.layout = layout;
    state->counts.heap_used = state->tally;

    hk_gate_leave(&state->gate, HK_WRITER, pass);
}

static hk_status rebuild(const hk_hash_index *index, hk_queue queue, const hk_hash *next) {
    HK_TRY(hk_runtime_cuda.fill(queue, &index->state->tally, 0, sizeof(uint64_t)));
    unsigned blocks = (unsigned)hk_ceil_div(hk_slot_count(&index->table.layout), HK_BLOCK);
    rebuild_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(index->table, *next, &index->state->tally);
    HK_TRY(hk_cuda_launched());
    move_readers_kernel<<<1, 1, 0, hk_cuda_stream(queue)>>>(index->state, next->layout);
    return hk_cuda_launched();
}

struct copy_job {
    hk_hash table;
    size_t first, slots;
    hk_batch out;
    uint64_t *taken;
    const uint8_t **key_sources, **row_sources; /* of strings, which are gathered afterwards */
};

static __global__ void __launch_bounds__(HK_BLOCK) copy_out_kernel(const __grid_constant__ copy_job job) {
    __shared__ hk_moves moves;
    __shared__ size_t first;
    const hk_shape *shape = &job.table.shape;
    const hk_hash_layout *layout = &job.table.layout;
    size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    hk_slot slot = i < job.slots ? layout->slots[job.first + i] : hk_slot{};
    bool used = hk_word_is_used(layout, slot.word);
    size_t n = hk_block_claim(job.taken, used);
    used &= n < job.out.n;
    hk_entry entry =
        used && shape->storage != HK_INLINE ? hk_store_entry(shape, &layout->store, slot.payload) : hk_entry{};

    uint64_t *keys = (uint64_t *)job.out.keys.data;
    if (used && job.out.keys.offsets) {
        job.out.keys.offsets[n + 1] = (int64_t)entry.key.length;
        job.key_sources[n] = entry.key.data;
    } else if (used && keys && shape->key == HK_KEY_PAIR) {
        for (int half = 0; half < 2; half++) keys[2 * n + half] = ((const uint64_t *)entry.key.data)[half];
    } else if (used && keys) {
        keys[n] = hk_slot_word_key(&job.table, job.first + i, slot);
    }

    if (job.out.rows.offsets) {
        if (used) job.out.rows.offsets[n + 1] = (int64_t)entry.row.length, job.row_sources[n] = entry.row.data;
    } else if (job.out.rows.data && shape->storage == HK_INLINE) {
        if (used) hk_store_word((uint8_t *)job.out.rows.data + n * shape->row_bytes, shape->row_bytes, slot.payload);
    } else if (job.out.rows.data) {
        /* The block's rows go end to end, and its first threads take them on, so that empty slots cost nothing. */
        if (threadIdx.x == 0) first = n;
        unsigned count = __syncthreads_count(used);
        if (used) moves.from[n - first] = entry.row.data;
        __syncthreads();
        hk_move_rows(&moves, count, (uint8_t *)job.out.rows.data + (first + threadIdx.x) * shape->row_bytes,
                     threadIdx.x < count ? moves.from[threadIdx.x] : NULL, shape->row_bytes,
                     hk_move_unit(shape, job.out.rows.data), 0, true);
    }
}

static hk_status copy_and_gather(hk_queue queue, const copy_job *job, hk_batch *out) {
    HK_TRY(hk_runtime_cuda.fill(queue, job->taken, 0, sizeof *job->taken));
    copy_out_kernel<<<(unsigned)hk_ceil_div(job->slots, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job);
    HK_TRY(hk_cuda_launched());
    HK_TRY(hk_runtime_cuda.copy(queue, &out->n, job->taken, sizeof out->n));
    HK_TRY(hk_runtime_cuda.stream_wait(queue.stream));
    if (out->n > job->out.n) return HK_ESPACE;
    if (out->keys.offsets) HK_TRY(hk_strings_gather_on_gpu(queue, job->key_sources, out->n, &out->keys));
    if (out->rows.offsets) HK_TRY(hk_strings_gather_on_gpu(queue, job->row_sources, out->n, &out->rows));
    return HK_OK;
}

static hk_status copy_out(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots, hk_batch *out) {
    copy_job job = {index->table, first, slots, *out, &index->state->tally};
    size_t key_strings = out->keys.offsets ? out->n : 0, strings = key_strings + (out->rows.offsets ? out->n : 0);
    if (strings) HK_TRY(hk_runtime_cuda.alloc_scratch(queue, strings * sizeof(uint8_t *), &job.key_sources));
    job.row_sources = job.key_sources + key_strings;
    hk_status status = copy_and_gather(queue, &job, out);
    hk_runtime_cuda.free_scratch(queue, job.key_sources);
    return status;
}

static hk_status load(void) {
    HK_TRY(hk_hash_cuda_load_reads());
    HK_TRY(hk_hash_cuda_load_writes());
    HK_TRY(hk_admission_cuda_load());
    return hk_cuda_load(sweep_kernel);
}

const hk_hash_backend hk_hash_cuda = {
    .fewest_buckets = 1 << 14, /* leaves 7 bits for stamps */
    .buckets_for_stamps = 1 << 17,
    .load = load,
    .read = hk_hash_cuda_read,
    .write = hk_hash_cuda_write,
    .count_absent = hk_hash_cuda_count_absent,
    .sweep = sweep,
    .rebuild = rebuild,
    .copy_out = copy_out,
};

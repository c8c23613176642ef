/* The GPU back end's simple passes, and its table of functions. */
#include "rows/copy.cuh"
#include "rows/cuda.h"
#include "tree/backends.h"

#define GPU_STEP(name, Job)                                                                                       \
    static __global__ void __launch_bounds__(HK_BLOCK) name##_kernel(const __grid_constant__ Job job, size_t n) { \
        size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;                                                   \
        if (i < n) hk_##name(&job, i);                                                                            \
    }                                                                                                             \
    static hk_status name(hk_queue queue, const Job *job, size_t n) {                                             \
        name##_kernel<<<(unsigned)hk_ceil_div(n, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, n);       \
        return hk_cuda_launched();                                                                                \
    }
HK_TREE_STEPS(GPU_STEP)

#define STEP_ADDRESS(name, Job) name,
static const hk_tree_steps steps = {HK_TREE_STEPS(STEP_ADDRESS)};

static __global__ void __launch_bounds__(HK_BLOCK)
    pack_kernel(hk_tree old, hk_tree next, hk_shape rows, size_t keys, uint64_t *heap_used) {
    __shared__ hk_moves moves;
    size_t rank = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    uint64_t *payload = rank < keys ? hk_cursor_payload(&next, hk_tree_select(&next, rank)) : NULL;
    hk_span row = payload ? hk_tree_row(&old, &rows, *payload) : hk_span{};
    uint64_t offset = hk_block_claim(heap_used, payload ? hk_heap_entry_bytes(0, row.length) : 0);
    uint8_t *to = payload ? hk_store_begin_entry(&rows, &next.store, *payload = offset, {}, row.length) : NULL;
    hk_move_strings(&moves, HK_BLOCK, to, row.data, (uint32_t)row.length);
}

static hk_status pack_heap(const hk_tree_index *index, hk_queue queue, const hk_tree *next, size_t keys) {
    pack_kernel<<<(unsigned)hk_ceil_div(keys, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(
        index->arrays, *next, index->rows, keys, &index->state->heap_used);
    return hk_cuda_launched();
}

static hk_status check(const hk_tree_index *index, hk_queue queue, const hk_tree_write *job) {
    hk_shape shape = index->rows;
    shape.key = index->key == HK_KEY_PAIR ? HK_KEY_INT64 : index->key;
    bool with_rows = job->op != HK_DELETE;
    if (!hk_batch_needs_check(&shape, true, with_rows)) return HK_OK;
    return hk_batch_check_on_gpu(queue, &shape, &job->batch, with_rows, job->serial, &index->state->rejected,
                                 &index->report->write_fault);
}

static hk_status load(hk_queue queue) {
    static bool loaded[HK_MAX_GPUS];
    if (__atomic_load_n(&loaded[queue.device], __ATOMIC_RELAXED)) return HK_OK;
    HK_TRY(hk_tree_cuda_load_reads());
    HK_TRY(hk_tree_cuda_load_ranges());
    HK_TRY(hk_tree_cuda_load_writes());
    HK_TRY(hk_tree_cuda_load_sorts(queue));
    HK_TRY(hk_batch_check_load());
    HK_TRY(hk_cuda_load(sum_chunk_kernel));
    __atomic_store_n(&loaded[queue.device], true, __ATOMIC_RELAXED);
    return HK_OK;
}

/* Each half of the L2 cache keeps its own copy of what its multiprocessors read, and passing leaves take half of that.
 */
static hk_tree_costs costs(int gpu) { return {hk_cuda_limits_of(gpu)->l2_bytes / 4, 1.0, 0.4, 250000}; }

const hk_tree_backend hk_tree_cuda = {
    .fewest_nodes = 1024,
    .piece_entries = 32,
    .cargo_from = 1 << 17,
    .finding_bytes = sizeof(uint64_t),
    .tries_without_edits = true,
    .load = load,
    .costs = costs,
    .read = hk_tree_cuda_read,
    .sort = hk_tree_cuda_sort,
    .write = hk_tree_cuda_write,
    .check = check,
    .pack_heap = pack_heap,
    .find_ranges = hk_tree_cuda_find_ranges,
    .copy_ranges = hk_tree_cuda_copy_ranges,
    .fold_entries = hk_tree_cuda_fold_entries,
    .fold = hk_tree_cuda_fold,
    .steps = &steps,
};

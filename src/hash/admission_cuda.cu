/* An admission's steps on a GPU. */
#include "hash/admission.h"
#include "rows/cuda.h"

enum { MOST_BLOCKS = 1 << 20 };

static __global__ void __launch_bounds__(HK_BLOCK, 4)
    step_kernel(const __grid_constant__ hk_admission job, hk_admission_step step, size_t items) {
    hk_hash_counts change = {};
    if (step == HK_STEP_REMOVE) items = hk_max(job.tally->victims, 1);
    for (size_t first = (size_t)blockIdx.x * HK_BLOCK; first < items; first += (size_t)gridDim.x * HK_BLOCK) {
        uint64_t pass = step == HK_STEP_REMOVE ? hk_block_enter(&job.state->gate, HK_WRITER) : 0;
        hk_admission_take(&job, step, first + threadIdx.x < items, first + threadIdx.x, &change);
        if (step == HK_STEP_REMOVE) hk_block_leave(&job.state->gate, HK_WRITER, pass);
    }
    if (step != HK_STEP_CLASSIFY && step != HK_STEP_REMOVE) return;
    hk_hash_counts *totals = hk_admission_totals(&job, step);
    hk_warp_count(&totals->keys, change.keys);
    hk_warp_count(&totals->key_bytes, change.key_bytes);
    hk_warp_count(&totals->row_bytes, change.row_bytes);
    hk_warp_count(&totals->stale_marks, change.stale_marks);
}

/* The longest pass, in few registers. */
static __global__ void __launch_bounds__(HK_BLOCK, 8) rank_kernel(const __grid_constant__ hk_admission job) {
    size_t step = (size_t)gridDim.x * HK_BLOCK;
    for (size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x; i < job.samples; i += step) hk_admission_rank(&job, i);
}

static hk_status run(hk_queue queue, const hk_admission *job, hk_admission_step step, size_t items) {
    unsigned blocks = (unsigned)hk_min(hk_ceil_div(items, HK_BLOCK), MOST_BLOCKS);
    if (step == HK_STEP_RANK)
        rank_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job);
    else
        step_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, step, items);
    return hk_cuda_launched();
}

static hk_status check(hk_queue queue, const hk_admission *job, uint32_t *fault) {
    return hk_batch_check_on_gpu(queue, &job->table.shape, &job->batch, true, 1, &job->tally->rejected, fault);
}

hk_status hk_admission_cuda_load(void) {
    HK_TRY(hk_cuda_load(rank_kernel));
    return hk_cuda_load(step_kernel);
}

const hk_admission_backend hk_admission_cuda = {.team = 16, .check = check, .run = run};

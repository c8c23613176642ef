#include "device/cuda.cuh"
#include "scan/carry.h"

enum { THREADS = 256, BLOCKS_A_MULTIPROCESSOR = 32 };

static __global__ void apply_kernel(const __grid_constant__ hk_scan_job job, const uint64_t *carry, size_t count) {
    size_t step = (size_t)gridDim.x * THREADS;
    for (size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x; i < count; i += step) {
        uint64_t before = carry[job.dim == 1 ? 0 : i % job.dim];
        uint64_t own = hk_load_encoded(job.encoding, job.in_dtype, job.in, i);
        hk_store_decoded(job.encoding, job.out_dtype, job.out, i,
                         hk_combine_encoded(job.combiner, job.encoding, before, own));
    }
}

static hk_status apply(const hk_scan_job *job, const uint64_t *carry, hk_queue queue) {
    size_t count = job->segments.rows * job->dim;
    size_t most = (size_t)hk_cuda_limits_of(queue.device)->multiprocessors * BLOCKS_A_MULTIPROCESSOR;
    unsigned blocks = (unsigned)hk_min(hk_ceil_div(count, THREADS), most);
    if (blocks) apply_kernel<<<blocks, THREADS, 0, hk_cuda_stream(queue)>>>(*job, carry, count);
    return hk_cuda_launched();
}

const hk_carry_backend hk_carry_cuda = {apply};

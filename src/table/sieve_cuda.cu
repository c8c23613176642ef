#include "device/cuda.cuh"
#include "table/sieve.h"

/* A merge searches once for each stretch. */
enum { THREADS = 256, CHUNK_BYTES = 256 << 20, COUNTED_RUN = 256 };

/* A sift needs every thread's load in flight, and few threads go on to the part that wants registers. */
template <hk_sieve_step STEP, unsigned STRETCH>
static __global__ void __launch_bounds__(THREADS, STEP == HK_SIEVE_SIFT ? 8 : 1)
    work_kernel(const __grid_constant__ hk_sieve sieve, size_t items) {
    size_t first = ((size_t)blockIdx.x * THREADS + threadIdx.x) * STRETCH;
    if (first < items) hk_sieve_work(&sieve, STEP, first, STRETCH == 1 ? first + 1 : hk_min(first + STRETCH, items));
}

static hk_status work(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items) {
    static void (*const kernels[])(hk_sieve, size_t) = {work_kernel<HK_SIEVE_SCORE, 1>,
                                                        work_kernel<HK_SIEVE_TIES, 1>,
                                                        work_kernel<HK_SIEVE_SIFT, 1>,
                                                        work_kernel<HK_SIEVE_COUNT, 1>,
                                                        work_kernel<HK_SIEVE_MERGE, HK_SIEVE_STRETCH>,
                                                        work_kernel<HK_SIEVE_MEASURE, 1>,
                                                        work_kernel<HK_SIEVE_PACK, 1>};
    size_t blocks = hk_ceil_div(items, THREADS * (step == HK_SIEVE_MERGE ? HK_SIEVE_STRETCH : 1));
    kernels[step]<<<(unsigned)blocks, THREADS, 0, hk_cuda_stream(queue)>>>(*sieve, items);
    return hk_cuda_launched();
}

const hk_sieve_backend hk_sieve_cuda = {CHUNK_BYTES, COUNTED_RUN, work};

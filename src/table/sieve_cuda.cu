#include "device/cuda.cuh"
#include "table/sieve.h"

enum { THREADS = 256 };

static __global__ void sift_kernel(const __grid_constant__ hk_sieve sieve) {
    size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (i < sieve.chunk.n) hk_sieve_row(&sieve, i);
}

static hk_status sift(hk_queue queue, const hk_sieve *sieve) {
    sift_kernel<<<(unsigned)hk_ceil_div(sieve->chunk.n, THREADS), THREADS, 0, hk_cuda_stream(queue)>>>(*sieve);
    return hk_cuda_launched();
}

const hk_sieve_backend hk_sieve_cuda = {sift};

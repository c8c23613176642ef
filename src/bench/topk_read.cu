/* The floor of top-k on a GPU: a kernel that only reads. */
#include "bench/topk.h"
#include "device/cuda.cuh"

enum { THREADS = 256, LOADS = 4 };

static __global__ void read_kernel(const uint4 *data, size_t count, uint32_t *sink) {
    uint32_t sum = 0;
#pragma unroll
    for (size_t load = 0; load < LOADS; load++) {
        size_t i = ((size_t)blockIdx.x * LOADS + load) * THREADS + threadIdx.x;
        uint4 vector = i < count ? __ldg(data + i) : uint4{};
        sum += vector.x + vector.y + vector.z + vector.w;
    }
    if (sum == 1) *sink = sum;
}

static hk_status read_once(hk_queue queue, const void *data, size_t bytes, void *sink) {
    size_t count = bytes / sizeof(uint4);
    read_kernel<<<(unsigned)hk_ceil_div(count, THREADS * LOADS), THREADS, 0, hk_cuda_stream(queue)>>>(
        (const uint4 *)data, count, (uint32_t *)sink);
    return hk_cuda_launched();
}

const hk_bench_reader hk_bench_reader_cuda = {read_once};

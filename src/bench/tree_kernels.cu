/* The ordered benchmarks' queries on the GPU. */
#include "bench/tree_data.h"
#include "device/cuda.cuh"

enum { BLOCK = 256 };

static __global__ void visit_kernel(hk_probe probe, uint32_t *wrong) {
    size_t i = (size_t)blockIdx.x * BLOCK + threadIdx.x;
    bool bad = i < hk_probe_visits(&probe, wrong) && !hk_probe_visit(&probe, i, wrong);
    if (__syncthreads_or(bad) && threadIdx.x == 0) *wrong = 1;
}

static hk_status visit(hk_queue queue, const hk_probe *probe, uint32_t *wrong) {
    visit_kernel<<<(unsigned)hk_ceil_div(hk_probe_visits(probe, wrong), BLOCK), BLOCK, 0, hk_cuda_stream(queue)>>>(
        *probe, wrong);
    return hk_cuda_launched();
}

const hk_probe_backend hk_probe_backend_cuda = {visit};

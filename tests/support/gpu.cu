/* The CUDA calls that tests make as an application would. */
#include "device/cuda.cuh"

extern "C" {
#include "support/support.h"
}

#define assert_cuda(call) assert_ok(hk_cuda_status(call))

static void capture_begin(hk_stream stream) {
    assert_cuda(cudaStreamBeginCapture((cudaStream_t)stream, cudaStreamCaptureModeGlobal));
}

static void *capture_end(hk_stream stream) {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    assert_cuda(cudaStreamEndCapture((cudaStream_t)stream, &graph));
    assert_cuda(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    return runnable;
}

static void graph_launch(void *graph, hk_stream stream) {
    assert_cuda(cudaGraphLaunch((cudaGraphExec_t)graph, (cudaStream_t)stream));
}

static void graph_destroy(void *graph) { assert_cuda(cudaGraphExecDestroy((cudaGraphExec_t)graph)); }

static __global__ void stall_kernel(uint64_t ns) {
    uint64_t start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}

static void stall(hk_stream stream, unsigned ms) {
    stall_kernel<<<1, 1, 0, (cudaStream_t)stream>>>(ms * 1000000ull);
    assert_ok(hk_cuda_launched());
}

static bool is_idle(hk_stream stream) {
    cudaError_t state = cudaStreamQuery((cudaStream_t)stream);
    if (state != cudaErrorNotReady) assert_cuda(state);
    return state == cudaSuccess;
}

static void device_sync(void) { assert_cuda(cudaDeviceSynchronize()); }

static size_t free_bytes(void) {
    size_t available, total;
    assert_cuda(cudaMemGetInfo(&available, &total));
    return available;
}

static void leave_error(void) { assert_int_equal(cudaSetDevice(-1), cudaErrorInvalidDevice); }

const test_gpu_tools test_gpu = {capture_begin, capture_end, graph_launch, graph_destroy, stall,
                                 is_idle,       device_sync, free_bytes,   leave_error};

/* Kernels that follow each other on a stream, each launched while the one before still runs, which hides the gap
 * between them. Only code built for compute capability 9.0 can wait for its turn; older code is launched as usual. */
#ifndef HK_DEVICE_RELAY_CUH
#define HK_DEVICE_RELAY_CUH

#include "device/cuda.cuh"

/* A relayed kernel's first step: waits for the kernel before and all its writes, then lets the next be launched. */
HK_DEVICE void hk_take_baton(void) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <typename... Parameters, typename... Arguments>
static hk_status hk_relay(void (*kernel)(Parameters...), size_t blocks, unsigned threads, size_t shared_bytes,
                          hk_queue queue, Arguments... arguments) {
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    bool can_wait = hk_cuda_limits_of(queue.device)->built_for >= 90;
    cudaLaunchConfig_t config = {dim3((unsigned)blocks), dim3(threads), shared_bytes,
                                 hk_cuda_stream(queue),  &early,        can_wait};
    return hk_cuda_status(cudaLaunchKernelEx(&config, kernel, arguments...));
}

#endif

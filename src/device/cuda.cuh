/* What every .cu file uses. */
#ifndef HK_DEVICE_CUDA_CUH
#define HK_DEVICE_CUDA_CUH

#include "device/device.h"
#include <cuda_runtime.h>

#define HK_ALL_LANES 0xffffffffu

/* Turns a CUDA error into ours. It also clears the error, so that the next launch is not blamed for it. */
HK_EXTERN hk_status hk_cuda_status(cudaError_t error);

/* Call after a launch. */
static inline hk_status hk_cuda_launched(void) { return hk_cuda_status(cudaGetLastError()); }

/* CUDA loads a kernel at its first use, and may wait for the whole GPU to do so. This does it ahead of time. */
#define hk_cuda_load(kernel) hk_cuda_load_function((const void *)(kernel))
static inline hk_status hk_cuda_load_function(const void *kernel) {
    cudaFuncAttributes unused;
    return hk_cuda_status(cudaFuncGetAttributes(&unused, kernel));
}

static inline cudaStream_t hk_cuda_stream(hk_queue queue) { return (cudaStream_t)queue.stream; }

typedef struct {
    int multiprocessors;
    int architecture;          /* 80, 90, ...: of the chip, which may be running PTX built for an earlier one */
    int built_for;             /* the same, of the code that runs there */
    size_t block_shared_bytes; /* the most that a kernel can opt in to */
    size_t l2_bytes;
} hk_cuda_limits;

/* For a GPU that the thread has entered. */
HK_EXTERN const hk_cuda_limits *hk_cuda_limits_of(int gpu);

#endif

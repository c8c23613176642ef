/* Asking the pool for scratch delays a launch by microseconds, so the first few streams of a GPU keep theirs. A
 * stream's kernels run one after another, and its number is never used again, so no two launches meet in that memory.
 */
#ifndef HK_DEVICE_KEPT_CUH
#define HK_DEVICE_KEPT_CUH

#include "device/cuda.cuh"
#include <pthread.h>

template <size_t STREAMS, size_t BYTES> struct hk_keeper {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct {
        unsigned long long stream;
        void *memory;
    } places[HK_MAX_GPUS][STREAMS] = {};
};

/* On failure, *memory is NULL. */
static inline hk_status hk_alloc_zeroed_scratch(hk_queue queue, size_t bytes, void **memory) {
    *memory = NULL;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, memory));
    hk_status status = hk_runtime_cuda.fill(queue, *memory, 0, bytes);
    if (status == HK_OK) return HK_OK;
    hk_runtime_cuda.free_scratch(queue, *memory);
    *memory = NULL;
    return status;
}

/* The stream's memory for one launch: zero at first, and then as the last launch left it. NULL if it is too small, if
 * other streams have every place, or in a graph, which may run on any stream. */
template <size_t STREAMS, size_t BYTES>
static void *hk_kept_scratch(hk_keeper<STREAMS, BYTES> *keeper, hk_queue queue, size_t bytes) {
    unsigned long long stream;
    if (bytes > BYTES || hk_runtime_cuda.stream_is_capturing(queue.stream) ||
        hk_cuda_status(cudaStreamGetId(hk_cuda_stream(queue), &stream)) != HK_OK)
        return NULL;
    void *memory = NULL;
    pthread_mutex_lock(&keeper->lock);
    for (auto &place : keeper->places[queue.device]) {
        if (!place.memory && hk_alloc_zeroed_scratch(queue, BYTES, &place.memory) == HK_OK) place.stream = stream;
        if (place.stream == stream) memory = place.memory;
        if (memory || !place.memory) break;
    }
    pthread_mutex_unlock(&keeper->lock);
    return memory;
}

#endif

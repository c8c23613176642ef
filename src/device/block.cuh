/* Steps that the threads of a warp, or of a block of HK_BLOCK, take together. All of them must call. */
#ifndef HK_DEVICE_BLOCK_CUH
#define HK_DEVICE_BLOCK_CUH

#include "device/cuda.cuh"
#include "device/gate.h"
#include "device/prefetch.h"

enum { HK_WARP = 32, HK_BLOCK = 256 };

HK_DEVICE unsigned hk_lane(void) { return threadIdx.x % HK_WARP; }

HK_DEVICE uint64_t hk_warp_sum(uint64_t value) {
    for (int distance = 1; distance < HK_WARP; distance *= 2) value += __shfl_xor_sync(HK_ALL_LANES, value, distance);
    return value;
}

HK_DEVICE uint64_t hk_warp_or(uint64_t bits) {
    return (uint64_t)__reduce_or_sync(HK_ALL_LANES, (uint32_t)(bits >> 32)) << 32 |
           __reduce_or_sync(HK_ALL_LANES, (uint32_t)bits);
}

/* The sum over this lane and the lower ones. */
template <typename T> HK_DEVICE T hk_warp_running_sum(T value) {
    for (unsigned distance = 1; distance < HK_WARP; distance *= 2) {
        T lower = __shfl_up_sync(HK_ALL_LANES, value, distance);
        if (hk_lane() >= distance) value += lower;
    }
    return value;
}

/* Adds every lane's amount to a counter, with at most one atomic. */
HK_DEVICE void hk_warp_count(uint64_t *counter, uint64_t amount) {
    if (!__any_sync(HK_ALL_LANES, amount != 0)) return;
    amount = hk_warp_sum(amount);
    if (hk_lane() == 0) hk_atomic_add(counter, amount);
}

/* As if each thread did fetch_add(counter, amount), with one atomic for the block. */
HK_DEVICE uint64_t hk_block_claim(uint64_t *counter, uint64_t amount) {
    enum { WARPS = HK_BLOCK / HK_WARP };
    __shared__ uint64_t starts[WARPS];
    if (!__syncthreads_or(amount != 0)) return 0;
    uint64_t through_me = hk_warp_running_sum(amount);
    if (hk_lane() == HK_WARP - 1) starts[threadIdx.x / HK_WARP] = through_me;
    __syncthreads();
    if (threadIdx.x < HK_WARP) {
        uint64_t total = threadIdx.x < WARPS ? starts[threadIdx.x] : 0, through = hk_warp_running_sum(total);
        uint64_t base = threadIdx.x == WARPS - 1 ? hk_atomic_fetch_add(counter, through) : 0;
        base = __shfl_sync(HK_ALL_LANES, base, WARPS - 1);
        if (threadIdx.x < WARPS) starts[threadIdx.x] = base + through - total;
    }
    __syncthreads();
    return starts[threadIdx.x / HK_WARP] + through_me - amount;
}

/* The pass is valid in thread 0 alone. The barriers extend its acquire and release to the block. */
HK_DEVICE uint64_t hk_block_enter(hk_gate *gate, hk_side side) {
    uint64_t pass = threadIdx.x == 0 ? hk_gate_enter(gate, side) : 0;
    __syncthreads();
    return pass;
}

HK_DEVICE void hk_block_leave(hk_gate *gate, hk_side side, uint64_t pass) {
    __syncthreads();
    if (threadIdx.x == 0) hk_gate_leave(gate, side, pass);
}

#endif

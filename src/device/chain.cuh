/* A running sum over the threads of a grid's tiles, in one pass. Each tile offers its total, and later adds up those of
 * the tiles before it, back to one that already knows its own running sum. Tiles must start in their order. Sums have
 * 62 bits, and `links`, a word for each tile, starts zeroed. Every thread of a block must call, and the
 * chain needs blocks of HK_BLOCK. */
#ifndef HK_DEVICE_CHAIN_CUH
#define HK_DEVICE_CHAIN_CUH

#include "device/block.cuh"

#define HK_CHAIN_SUM (((uint64_t)1 << 62) - 1)
#define HK_CHAIN_OFFERED ((uint64_t)1 << 62)
#define HK_CHAIN_RUNNING ((uint64_t)2 << 62)

/* The sum over the block's earlier threads; *total becomes that over all. A barrier must come between two calls. */
template <unsigned THREADS = HK_BLOCK, typename T> HK_DEVICE T hk_block_sum_before(T value, T *total) {
    enum { WARPS = THREADS / HK_WARP };
    __shared__ T sums[WARPS];
    T through = hk_warp_running_sum(value), before = through - value;
    if (hk_lane() == HK_WARP - 1) sums[threadIdx.x / HK_WARP] = through;
    __syncthreads();
    if constexpr (sizeof(T) == sizeof(uint32_t)) {
        T sum = hk_lane() < WARPS ? sums[hk_lane()] : 0;
        *total = __reduce_add_sync(HK_ALL_LANES, sum);
        return before + __reduce_add_sync(HK_ALL_LANES, hk_lane() < threadIdx.x / HK_WARP ? sum : 0);
    }
    *total = 0;
    for (unsigned warp = 0; warp < WARPS; warp++) {
        before += warp < threadIdx.x / HK_WARP ? sums[warp] : 0;
        *total += sums[warp];
    }
    return before;
}

HK_DEVICE void hk_chain_offer(uint64_t *links, size_t tile, uint64_t total) {
    if (threadIdx.x == 0)
        hk_atomic_store(&links[tile], (total & HK_CHAIN_SUM) | (tile ? HK_CHAIN_OFFERED : HK_CHAIN_RUNNING));
}

/* The sum over the earlier tiles. It waits for them, so call it outside any gate. */
HK_DEVICE uint64_t hk_chain_sum_before(uint64_t *links, size_t tile, uint64_t total) {
    __shared__ uint64_t sums[HK_BLOCK / HK_WARP];
    uint64_t before = 0;
    bool done = tile == 0;
    for (size_t end = tile; !done; end -= HK_BLOCK) {
        uint64_t link = HK_CHAIN_RUNNING;
        for (unsigned steps = 0; threadIdx.x < end && !(link = hk_atomic_load(&links[end - 1 - threadIdx.x]));)
            hk_await_peer(&steps);
        unsigned running = __ballot_sync(HK_ALL_LANES, link >= HK_CHAIN_RUNNING);
        bool counts = !(running & ((1u << hk_lane()) - 1));
        uint64_t sum = hk_warp_sum(counts ? link : 0) & HK_CHAIN_SUM;
        if (hk_lane() == 0) sums[threadIdx.x / HK_WARP] = sum | (running ? HK_CHAIN_RUNNING : 0);
        __syncthreads();
        for (unsigned warp = 0; warp < HK_BLOCK / HK_WARP && !done; warp++) {
            before += sums[warp];
            done = sums[warp] >= HK_CHAIN_RUNNING;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0 && tile) hk_atomic_store(&links[tile], ((before + total) & HK_CHAIN_SUM) | HK_CHAIN_RUNNING);
    return before & HK_CHAIN_SUM;
}

#endif

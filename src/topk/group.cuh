/* Reductions and scans over a group of THREADS threads, which is a warp or a whole block. */
#ifndef HK_TOPK_GROUP_CUH
#define HK_TOPK_GROUP_CUH

#include "device/block.cuh"
#include "topk/entry.cuh"

template <int THREADS> HK_DEVICE unsigned member(void) { return THREADS == 32 ? hk_lane() : threadIdx.x; }

template <int THREADS> HK_DEVICE void group_sync(void) {
    if (THREADS == 32)
        __syncwarp();
    else
        __syncthreads();
}

template <typename T> HK_DEVICE T larger(T a, T b) { return a > b ? a : b; }
template <typename T> HK_DEVICE T smaller(T a, T b) { return a < b ? a : b; }

HK_DEVICE int bit_length(uint64_t x) { return 64 - __clzll((long long)x); }
HK_DEVICE int bit_length(uint128 x) { return x >> 64 ? 64 + bit_length((uint64_t)(x >> 64)) : bit_length((uint64_t)x); }

HK_DEVICE uint64_t from_lane_xor(uint64_t value, int mask) { return __shfl_xor_sync(HK_ALL_LANES, value, mask); }
HK_DEVICE uint128 from_lane_xor(uint128 value, int mask) {
    return (uint128)from_lane_xor((uint64_t)(value >> 64), mask) << 64 | from_lane_xor((uint64_t)value, mask);
}

/* The hardware reduces 32 bits at a time. */
template <typename T> HK_DEVICE T warp_max(T value) {
    T best = 0;
    bool leading = true;
#pragma unroll
    for (int shift = 8 * sizeof(T) - 32; shift >= 0; shift -= 32) {
        uint32_t word = leading ? (uint32_t)(value >> shift) : 0, most = __reduce_max_sync(HK_ALL_LANES, word);
        leading &= word == most;
        best |= (T)most << shift;
    }
    return best;
}

template <typename T> HK_DEVICE T warp_min(T value) { return ~warp_max<T>(~value); }

/* The nth largest of the lanes' different values, or `least`, which no value is below, if there are fewer. */
template <typename T> HK_DEVICE T warp_nth(T value, unsigned n, T least) {
    T best = warp_max(value);
#pragma unroll 4
    for (; n > 1; n--) {
        if (value == best) value = least;
        best = warp_max(value);
    }
    return best;
}

/* Half the instructions: the shuffle itself says whether there is such a lane. */
HK_DEVICE uint32_t hk_warp_running_sum(uint32_t value) {
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2)
        asm volatile("{ .reg .u32 earlier; .reg .pred exists; shfl.sync.up.b32 earlier|exists, %0, %1, 0, -1;"
                     "@exists add.u32 %0, %0, earlier; }"
                     : "+r"(value)
                     : "r"(distance));
    return value;
}

HK_DEVICE uint32_t warp_sum(uint32_t value) { return __reduce_add_sync(HK_ALL_LANES, value); }
template <typename T> HK_DEVICE T warp_sum(T value) { return hk_warp_sum(value); }

/* In what follows, `slots` is shared memory with a place for each warp. Sync the group before using it again. */

/* The sum over the members before this one. */
template <int THREADS, typename T> HK_DEVICE T group_sum_before(T value, T *slots) {
    T running = hk_warp_running_sum(value);
    if (THREADS == 32) return running - value;
    if (hk_lane() == 31) slots[threadIdx.x / 32] = running;
    __syncthreads();
    return running - value + warp_sum(hk_lane() < threadIdx.x / 32 ? slots[hk_lane()] : 0);
}

/* Both ends count. */
template <typename T> struct Range { T low, high; };

template <typename T> HK_DEVICE Range<T> empty_range(void) { return {(T)-1, 0}; }

template <typename T> HK_DEVICE void widen(Range<T> *range, T value) {
    *range = {smaller(range->low, value), larger(range->high, value)};
}

template <int THREADS, typename T> HK_DEVICE Range<T> group_range(Range<T> range, Range<T> *slots) {
    range = {warp_min(range.low), warp_max(range.high)};
    if (THREADS == 32) return range;
    if (hk_lane() == 0) slots[threadIdx.x / 32] = range;
    __syncthreads();
    range = slots[hk_lane() % (THREADS / 32)];
    return {warp_min(range.low), warp_max(range.high)};
}

#endif

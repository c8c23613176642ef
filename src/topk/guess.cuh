/* A threshold from a sample, and the one pass that collects what reaches it. The sample is of entries, at random
 * places, so that neither ties nor the order of the row change how many pass. Callers check the count, and fall back.
 */
#ifndef HK_TOPK_GUESS_CUH
#define HK_TOPK_GUESS_CUH

#include "base/mix.h"
#include "topk/radix.cuh"

/* A block collects into this much shared memory. */
enum { LIST_BYTES = 64 << 10 };

/* Samples are drawn in rounds of one a thread. The groups that share a row take turns, and this many get one. */
template <int THREADS> HK_DEVICE unsigned samplers(uint32_t samples, Share share) {
    return min(share.parts, (samples + THREADS - 1) / THREADS);
}

/* The best of this thread's samples, or 0. */
template <int THREADS, typename F>
HK_DEVICE typename F::Entry draw_samples(const Call &call, const Row<F> &row, uint32_t samples, Share share) {
    typename F::Entry best = 0;
#pragma unroll 2
    for (uint32_t i = share.part * THREADS + threadIdx.x; i < samples; i += share.parts * THREADS) {
        size_t index = hk_mul_high(hk_mix(i + HK_GOLDEN), row.length);
        best =
            larger(best, entry_of<F>(call, key_of(call.order, __ldg(row.values + index)), place_of<F>(call, index), 0));
    }
    return best;
}

/* A threshold that `rank` of the threads' best samples reach, and few more. */
template <int THREADS, typename F>
HK_DEVICE typename F::Entry guess_threshold(const Call &call, Workspace<typename F::Entry, THREADS> *space,
                                            typename F::Entry best, uint32_t samples, uint32_t rank) {
    typedef typename F::Entry Entry;
    constexpr int WARPS = THREADS / 32;
    if (rank <= WARPS / 2 && samples >= THREADS) {
        best = warp_max(best);
        if (lane() == 0) space->ranges[threadIdx.x / 32].high = best;
        __syncthreads();
        return warp_nth<Entry>(lane() < WARPS ? space->ranges[lane()].high : 0, rank, 0);
    }
    Search<Entry, uint32_t> search = {{0, F::BEST}, rank, min(samples, THREADS)};
    if (rank >= search.live) return 0;
    narrow(call, space, Held<Entry>{best}, 3 + rank / 8, &search);
    return search.range.low;
}

/* Collects the entries that reach the threshold, and perhaps some more of its key that follow it without a gap.
 * The lanes of a warp call reserve(n) together, and each gets room for its n entries, or NULL to drop them. */
template <int THREADS, typename F, typename Reserve>
HK_DEVICE void collect(const Call &call, const Row<F> &row, Share share, typename F::Entry threshold, Reserve reserve) {
    typename F::Key key = key_in<F>(threshold);
    int64_t last_tie = (int64_t)index_in<F>(call, threshold);
    visit_tiles<THREADS>(call, row, share, [&](const Tile<F> &tile) {
        bool ties_fail = tile.start > last_tie;
        typename F::Key bar = key + ties_fail;
        unsigned hits = 0;
#pragma unroll
        for (int i = 0; i < Tile<F>::ITEMS; i++)
            if (tile.keys[i] >= bar) hits |= 1u << i;
        hits &= ties_fail && key == F::BEST_KEY ? 0 : tile.present;
        if (!__any_sync(HK_ALL_LANES, hits)) return;
        typename F::Entry *room = reserve((uint32_t)__popc(hits));
        if (!room) return;
        typename F::Index place = place_of<F>(call, first_index(tile));
#pragma unroll
        for (int i = 0; i < Tile<F>::ITEMS; i++)
            if (hits >> i & 1) *room++ = entry_of<F>(call, tile.keys[i], place, distance_to<F>(i));
    });
}

#endif

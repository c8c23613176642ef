/* A threshold from a sample, and the one pass that collects what reaches it. The sample is of entries, at random
 * places, so that neither ties nor the order of the row change how many pass. Callers check the count, and fall back.
 */
#ifndef HK_TOPK_GUESS_CUH
#define HK_TOPK_GUESS_CUH

#include "base/mix.h"
#include "topk/radix.cuh"

/* A block collects into this much shared memory. */
enum { LIST_BYTES = 64 << 10 };
enum { POOLED_THREADS = 8, FEW_HITS = 2 };

template <typename F> HK_DEVICE typename F::Entry draw_sample(const Call &call, const Row<F> &row, uint32_t i) {
    size_t index = hk_mul_high(hk_mix(i + HK_GOLDEN), row.length);
    return entry_of<F>(call, key_of(call.order, __ldg(row.values + index)), place_of<F>(call, index), 0);
}

/* Whether so few samples are to pass that they seldom share a pool of threads. Only each pool's best then matters. */
HK_HD bool is_pooled(uint32_t threads, uint32_t samples, uint32_t rank) {
    return rank <= threads / POOLED_THREADS / 2 && samples >= threads;
}

/* The pools' best entries are few enough to compare in pairs. Gives that of `rank`, but for its lowest bits. */
template <int THREADS, typename Entry>
HK_DEVICE Entry pooled_threshold(Workspace<Entry, THREADS> *space, Entry best, uint32_t rank) {
    constexpr int POOL = POOLED_THREADS, POOLS = THREADS / POOL;
    const unsigned pool = threadIdx.x / POOL, place = threadIdx.x % POOL;
#pragma unroll
    for (int distance = 1; distance < POOL; distance *= 2) best = larger(best, from_lane_xor(best, distance));
    best = best / POOLS * POOLS + pool; /* No two are then equal. */
    if (place == 0) space->few[pool] = best;
    __syncthreads();
    uint32_t minus_ahead = 0;
#pragma unroll
    for (int i = 0; i < POOLS; i += POOL) count_down_if_less(&minus_ahead, best, space->few[i + place]);
#pragma unroll
    for (int distance = 1; distance < POOL; distance *= 2)
        minus_ahead += __shfl_xor_sync(HK_ALL_LANES, minus_ahead, distance);
    if (place == 0 && -minus_ahead == rank - 1) space->ranges[0].low = best;
    __syncthreads();
    return space->ranges[0].low;
}

/* A threshold that `rank` of the threads' best samples reach, and few more. */
template <int THREADS, typename F>
HK_DEVICE typename F::Entry guess_threshold(const Call &call, Workspace<typename F::Entry, THREADS> *space,
                                            typename F::Entry best, uint32_t samples, uint32_t rank) {
    typedef typename F::Entry Entry;
    if (is_pooled(THREADS, samples, rank)) return pooled_threshold(space, best, rank);
    Search<Entry, uint32_t> search = whole_search<F>(rank, min(samples, THREADS));
    if (rank >= search.live) return 0;
    narrow(call, space, Held<Entry>{best}, 3 + rank / 8, true, &search);
    return search.range.low;
}

/* Collects the entries that reach the threshold, and perhaps some more of its key.
 * The lanes of a warp call reserve(n) together, and each gets room for its n entries, or NULL to drop them. */
template <int THREADS, bool STREAMED, typename F, typename Reserve>
HK_DEVICE void collect(const Call &call, const Row<F> &row, Share share, const Tile<F> &first, uint32_t *tickets,
                       typename F::Entry threshold, Reserve reserve) {
    typename F::Key key = key_in<F>(threshold);
    int64_t last_tie = (int64_t)index_in<F>(call, threshold);
    visit_tiles<THREADS, STREAMED>(call, row, share, first, tickets, [&](const Tile<F> &tile) {
        bool ties_fail = tile.start > last_tie;
        unsigned hits = reaching(tile.keys, key + ties_fail) & (ties_fail && key == F::BEST_KEY ? 0 : tile.present);
        unsigned most = __reduce_max_sync(HK_ALL_LANES, __popc(hits));
        if (!most) return;
        typename F::Entry *room = reserve((uint32_t)__popc(hits));
        if (!room) return;
        typename F::Index place = place_of<F>(call, first_index(tile));
        if (!STREAMED && most <= FEW_HITS) {
            /* Reading those few again from the cache is quicker than going through every register. */
            for (; hits; hits &= hits - 1) {
                int distance = distance_to<F>(__ffs(hits) - 1);
                *room++ = entry_of<F>(call, key_of(call.order, __ldg(row.values + first_index(tile) + distance)), place,
                                      distance);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < Tile<F>::ITEMS; i++)
            if (hits >> i & 1) *room++ = entry_of<F>(call, tile.keys[i], place, distance_to<F>(i));
    });
}

#endif

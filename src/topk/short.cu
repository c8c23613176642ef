/* Rows that fit in registers. The best key of each thread gives a threshold that is sure to let k elements pass, and
 * seldom many more. */
#include "topk/launch.cuh"
#include "topk/radix.cuh"

enum { WARP_ROWS = 4, WARP_ITEMS = 8, SMALL_BLOCK = 64, LARGE_BLOCK = 256, BLOCK_ITEM_BYTES = 128, CROWDED = 224 };
enum { TINY_THREADS = 512, LONGEST_TINY = 24 };
static_assert((int)LONGEST_TINY <= RANKED_K, "tiny rows need no sort");

template <typename F, int THREADS> struct Short {
    static constexpr int ITEMS = THREADS == 32 ? WARP_ITEMS : BLOCK_ITEM_BYTES / sizeof(typename F::Entry);
    static constexpr int GROUPS = THREADS == 32 ? WARP_ROWS : 1;
    Workspace<typename F::Entry, THREADS> space;
    alignas(16) typename F::Entry list[THREADS * ITEMS];
    typename F::Key bars[THREADS / 32];
    uint32_t count;
};

/* Each warp finds a key that its share of k lanes reach, so k threads reach the least of these. */
template <typename F, int THREADS>
HK_DEVICE typename F::Key sure_threshold(Short<F, THREADS> *shared, typename F::Key best, uint32_t take) {
    constexpr int WARPS = THREADS / 32;
    typename F::Key bar = take <= THREADS ? warp_nth(best, (take + WARPS - 1) / WARPS, warp_min(best)) : 0;
    if (THREADS == 32) return bar;
    if (hk_lane() == 0) shared->bars[threadIdx.x / 32] = bar;
    if (threadIdx.x == 0) shared->count = 0;
    __syncthreads();
    return warp_min(shared->bars[hk_lane() % WARPS]);
}

template <typename F, int THREADS>
HK_DEVICE void select_short(const Call &call, const Row<F> &row, Short<F, THREADS> *shared) {
    typedef typename F::Key Key;
    constexpr int ITEMS = Short<F, THREADS>::ITEMS;
    const uint32_t me = member<THREADS>(), length = (uint32_t)row.length, take = (uint32_t)row.take;
    const typename F::Bits *mine = computed_once(row.values + me);
    typename F::Bits bits[ITEMS];
    Key keys[ITEMS], best = 0;
    unsigned held = (length + THREADS - 1 - me) / THREADS;
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
        bits[i] = i < held ? __ldg(mine + i * THREADS) : (typename F::Bits)call.last_in_order;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) best = larger(best, keys[i] = key_of(call.order, bits[i]));

    unsigned hits = reaching(keys, sure_threshold(shared, best, take)) & ((1u << held) - 1);
    uint32_t through_me = hk_warp_running_sum((uint32_t)__popc(hits)),
             count = __shfl_sync(HK_ALL_LANES, through_me, 31);
    uint32_t start =
        THREADS == 32 ? 0 : __shfl_sync(HK_ALL_LANES, hk_lane() == 0 ? atomicAdd(&shared->count, count) : 0, 0);
    typename F::Index place = place_of<F>(call, me);
    if (count <= CROWDED) {
        typename F::Entry *room = shared_once(shared->list + start + through_me - __popc(hits));
#pragma unroll
        for (int i = 0; i < ITEMS; i++)
            if (hits >> i & 1) *room++ = entry_of<F>(call, keys[i], place, i * THREADS);
    } else {
        /* Lane by lane, so many would all fall into the same banks. */
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            unsigned lanes = __ballot_sync(HK_ALL_LANES, hits >> i & 1);
            if (hits >> i & 1)
                shared->list[start + __popc(lanes & ((1u << hk_lane()) - 1))] =
                    entry_of<F>(call, keys[i], place, i * THREADS);
            start += __popc(lanes);
        }
    }
    group_sync<THREADS>();

    NearList<typename F::Entry> list = {shared->list, THREADS == 32 ? count : shared->count};
    if (list.count <= shared->space.FEW)
        emit_ranked<THREADS>(call, row, list, take);
    else
        select(call, row, &shared->space, list, take, true, whole_search<F>(take, list.count));
}

/* Finding a ragged row takes as many instructions as a fifth of the work on it, so dense rows have their own kernel. */
template <typename F, int THREADS, bool RAGGED>
static __global__ void __launch_bounds__(THREADS *Short<F, THREADS>::GROUPS,
                                         1280 / (THREADS * Short<F, THREADS>::GROUPS))
    short_kernel(const __grid_constant__ Call call) {
    constexpr int GROUPS = Short<F, THREADS>::GROUPS;
    __shared__ Short<F, THREADS> shared[GROUPS];
    /* The shuffle tells the compiler that a warp stays together. */
    unsigned group = GROUPS == 1 ? 0 : __shfl_sync(HK_ALL_LANES, threadIdx.x / THREADS, 0);
    size_t number = (size_t)blockIdx.x * GROUPS + group;
    if constexpr (!RAGGED) {
        const typename F::Bits *values = (const typename F::Bits *)call.in + number * call.stride;
        if (number < call.rows)
            select_short(call, Row<F>{values, call.length, call.k, number * call.k}, shared_once(&shared[group]));
    } else {
        for (size_t step = (size_t)gridDim.x * GROUPS;
             (number = next_row(call, number, step, call.longest)) < call.rows; number += step) {
            Row<F> row = row_at<F>(call, number);
            pad(call, row, member<THREADS>(), THREADS);
            if (row.take) select_short(call, row, shared_once(&shared[group]));
            group_sync<THREADS>();
        }
    }
}

/* Dense rows so short that a warp each would be mostly idle. A thread counts the elements that beat its own. */
template <typename F> static __global__ void tiny_kernel(const __grid_constant__ Call call, unsigned block_rows) {
    __shared__ typename F::Key keys[TINY_THREADS];
    const unsigned length = (unsigned)call.length, place = threadIdx.x % length;
    const size_t number = (size_t)blockIdx.x * block_rows + threadIdx.x / length;
    const typename F::Bits *values = (const typename F::Bits *)call.in + number * call.stride;
    const typename F::Bits bits = number < call.rows ? values[place] : 0;
    const typename F::Key key = keys[threadIdx.x] = key_of(call.order, bits), *others = keys + threadIdx.x - place;
    __syncthreads();
    unsigned rank = 0;
#pragma unroll 4
    for (unsigned i = 0; i < length; i++) rank += i < place ? others[i] >= key : others[i] > key;
    if (number >= call.rows || rank >= call.k) return;
    if (call.indices) call.indices[number * call.k + rank] = place;
    if (call.values) ((typename F::Bits *)call.values)[number * call.k + rank] = bits;
}

/* Launches for the rows that this size of group can hold, if there may be any, and takes them off the call. */
template <typename F, int THREADS> static hk_status launch(hk_queue queue, Call *rest) {
    constexpr size_t GROUPS = Short<F, THREADS>::GROUPS, LONGEST = THREADS * Short<F, THREADS>::ITEMS;
    Call call = *rest;
    call.longest = hk_min(call.longest, LONGEST);
    if (call.shortest > call.longest) return HK_OK;
    rest->shortest = call.longest + 1;
    size_t most = (size_t)MOST_BLOCKS * hk_cuda_limits_of(queue.device)->multiprocessors;
    size_t blocks = hk_ceil_div(call.rows, GROUPS);
    if (hk_topk_is_ragged(&call) || blocks > INT32_MAX)
        short_kernel<F, THREADS, true>
            <<<(unsigned)hk_min(blocks, most), THREADS * GROUPS, 0, hk_cuda_stream(queue)>>>(call);
    else
        short_kernel<F, THREADS, false><<<(unsigned)blocks, THREADS * GROUPS, 0, hk_cuda_stream(queue)>>>(call);
    return hk_cuda_launched();
}

size_t hk_topk_longest_short(const Call &call) {
    return with_format(call,
                       [](auto format) { return (size_t)LARGE_BLOCK * Short<decltype(format), LARGE_BLOCK>::ITEMS; });
}

hk_status hk_topk_launch_short(hk_queue queue, Call call) {
    return with_format(call, [&](auto format) {
        typedef decltype(format) F;
        size_t block_rows = TINY_THREADS / hk_max(call.length, 1);
        if (!hk_topk_is_ragged(&call) && call.length <= LONGEST_TINY && call.rows / block_rows < INT32_MAX) {
            tiny_kernel<F><<<(unsigned)hk_ceil_div(call.rows, block_rows), (unsigned)(block_rows * call.length), 0,
                             hk_cuda_stream(queue)>>>(call, (unsigned)block_rows);
            return hk_cuda_launched();
        }
        HK_TRY((launch<F, 32>(queue, &call)));
        HK_TRY((launch<F, SMALL_BLOCK>(queue, &call)));
        return launch<F, LARGE_BLOCK>(queue, &call);
    });
}

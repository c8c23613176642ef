/* Rows for one block, or for a cluster of them if rows are few. One launch, and no scratch: what passes the guess stays
 * in shared memory, and the first block of the cluster selects from it. Failing that, it selects from the row itself.
 */
#include "topk/guess.cuh"
#include "topk/launch.cuh"
#include <cooperative_groups.h>

enum {
    THREADS = 512,

    LARGEST_CLUSTER = 16,
    PULLS = 4,
    HELD_POOL = 4,
    LARGEST_HELD_K = 96,
    MOST_LONE_SAMPLES = 20000,
    WIDEST_SPACING = 128,
    NARROWEST_SPACING = 16
};

template <typename F> struct Medium {
    static constexpr uint32_t CAPACITY = LIST_BYTES / sizeof(typename F::Entry);
    Workspace<typename F::Entry, THREADS> space;
    alignas(16) typename F::Entry list[CAPACITY], samples[THREADS];
    uint32_t count; /* Past CAPACITY, the list is of no use. */
};

struct Sampling {
    uint32_t spacing_bits; /* The logarithm of the elements for each sample. */
    uint32_t rank;         /* 0 for no guess. */
    bool alone;            /* Each block draws them all, if that is quicker than sharing. */
    bool held;             /* First try held_guess. */
};

/* After this, each block can read what the others wrote to their own shared memory. A fence for just that takes a tenth
 * of the time of the general one. */
HK_DEVICE void cluster_sync(Share share) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
    if (share.parts > 1) {
        asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;"
                     "barrier.cluster.wait; fence.acquire.sync_restrict::shared::cluster.cluster;" ::
                         : "memory");
        return;
    }
#elif __CUDA_ARCH__ >= 900
    if (share.parts > 1) return cooperative_groups::this_cluster().sync();
#endif
    __syncthreads();
}

template <typename T> HK_DEVICE T *in_block(T *shared, unsigned part) {
#if __CUDA_ARCH__ >= 900
    return cooperative_groups::this_cluster().map_shared_rank(shared, part);
#else
    return shared;
#endif
}

template <typename F>
HK_DEVICE typename F::Entry cluster_guess(const Call &call, const Row<F> &row, Medium<F> *shared, Sampling sampling,
                                          Share share) {
    uint32_t samples = (uint32_t)row.length >> sampling.spacing_bits;
    if (sampling.alone) share = {0, 1};
    typename F::Entry best = 0;
#pragma unroll 2
    for (uint32_t i = share.part * THREADS + threadIdx.x; i < samples; i += share.parts * THREADS)
        best = larger(best, draw_sample(call, row, i));
    if (threadIdx.x == 0) shared->count = 0;
    if (share.parts > 1) shared->samples[threadIdx.x] = best;
    cluster_sync(share);
#pragma unroll 4
    for (unsigned part = 0; share.parts > 1 && part < share.parts && part * THREADS < samples; part++)
        best = larger(best, in_block(shared, part)->samples[threadIdx.x]);
    return guess_threshold<THREADS, F>(call, &shared->space, best, samples, sampling.rank);
}

/* The best entry of each small pool of threads, over all the blocks' first tiles, gives a threshold that k are sure to
 * reach. Where those tiles are most of the row, that is closer than a sample's, and needs no loads of its own. */
template <typename F>
HK_DEVICE typename F::Entry held_guess(const Call &call, const Row<F> &row, Medium<F> *shared, const Tile<F> &tile,
                                       Share share) {
    typename F::Key key = 0;
#pragma unroll
    for (int i = 0; i < Tile<F>::ITEMS; i++) key = larger(key, key_of(call.order, (typename F::Bits)tile.keys[i]));
    bool whole = tile.present == (1u << Tile<F>::ITEMS) - 1;
    typename F::Entry best = whole ? entry_of<F>(call, key, place_of<F>(call, larger<int64_t>(tile.start, 0)), 0) : 0;
    best = pool_max<HELD_POOL>(best);
    if (threadIdx.x % HELD_POOL == 0) shared->samples[threadIdx.x / HELD_POOL] = best;
    if (threadIdx.x == 0) shared->count = 0;
    cluster_sync(share);
#pragma unroll
    for (unsigned first = 0; first < LARGEST_CLUSTER; first += HELD_POOL)
        if (unsigned part = first + threadIdx.x % HELD_POOL; part < share.parts && share.parts > 1)
            best = larger(best, in_block(shared, part)->samples[threadIdx.x / HELD_POOL]);
    return pooled_threshold<HELD_POOL>(&shared->space, best, (uint32_t)row.take);
}

/* Returns how many entries the blocks have. The first block also appends the others' lists to its own. */
template <typename F> HK_DEVICE uint32_t pull_lists(Medium<F> *shared, Share share) {
    typedef typename F::Entry Entry;
    if (share.parts == 1) return shared->count;
    uint32_t count = lane() < share.parts ? in_block(shared, lane())->count : 0;
    uint32_t end = warp_running_sum(count), total = __shfl_sync(HK_ALL_LANES, end, 31);
    unsigned part_bits = 32 - __clz(share.parts - 2), warp = threadIdx.x / 32, warps = THREADS / 32 >> part_bits;
    unsigned part = 1 + (warp & ((1 << part_bits) - 1));
    if (share.part > 0 || part >= share.parts || total > shared->CAPACITY) return total;
    Entry *to = shared->list + __shfl_sync(HK_ALL_LANES, end - count, part);
    const Entry *from = in_block(shared, part)->list;
    count = __shfl_sync(HK_ALL_LANES, count, part);
    for (uint32_t first = (warp >> part_bits) * 32 + lane(); first < count; first += PULLS * warps * 32) {
        Entry entries[PULLS];
#pragma unroll
        for (unsigned i = 0; i < PULLS; i++) entries[i] = from[min(first + i * warps * 32, count - 1)];
#pragma unroll
        for (unsigned i = 0; i < PULLS; i++)
            if (first + i * warps * 32 < count) to[first + i * warps * 32] = entries[i];
    }
    return total;
}

template <typename F>
HK_DEVICE void select_medium(const Call &call, const Row<F> &row, Medium<F> *shared, Sampling sampling, Share share) {
    typedef typename F::Entry Entry;
    uint32_t count = 0, take = (uint32_t)row.take;
    Entry threshold = 0;
    for (bool held = sampling.held; sampling.rank; held = false) {
        Tile<F> first = first_tile<false>(row, share);
        threshold =
            held ? held_guess(call, row, shared, first, share) : cluster_guess(call, row, shared, sampling, share);
        collect<THREADS, false>(call, row, share, first, NULL, threshold, [&](uint32_t wanted) {
            uint32_t end = warp_running_sum(wanted);
            end += __shfl_sync(HK_ALL_LANES, lane() == 31 ? atomicAdd(&shared->count, end) : 0, 31);
            return end <= shared->CAPACITY ? shared->list + end - wanted : NULL;
        });
        cluster_sync(share);
        count = pull_lists(shared, share);
        if (!held || count <= shared->CAPACITY) break;
        cluster_sync(share);
    }
    if (share.part > 0) return;
    __syncthreads();
    NearList<Entry> list = {shared->list, count};
    if (count >= take && count <= shared->space.FEW) return emit_ranked<THREADS>(call, row, list, take);
    if (count >= take && count <= shared->CAPACITY) {
        threshold &= ~(Entry)F::INDEX_MASK; /* Its ties pass a tile at a time. */
        Search<Entry, uint32_t> search = {{threshold, F::BEST}, take, count};
        bool loose = run_pass(&shared->space, list, WideningScale<Entry, THREADS>{threshold}, &search);
        return select(call, row, &shared->space, list, take, loose, search);
    }
    select(call, row, &shared->space, WholeRow<F>{call, row, {0, 1}}, take, true, whole_search<F>(take, row.length));
}

/* Two blocks on a multiprocessor hide each other's pauses, but one has the registers that it needs. */
template <typename F, int BLOCKS_AT_ONCE>
static __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    medium_kernel(const __grid_constant__ Call call, Sampling sampling, const size_t *first_long) {
    extern __shared__ uint4 memory[];
    Share share = {blockIdx.x, gridDim.x};
    size_t step = gridDim.y, longest = first_long ? *first_long - 1 : call.longest;
    for (size_t number = blockIdx.y; (number = next_row(call, number, step, longest)) < call.rows; number += step) {
        Row<F> row = row_at<F>(call, number);
        pad(call, row, share.part * THREADS + threadIdx.x, share.parts * THREADS);
        if (row.take) select_medium(call, row, shared_once((Medium<F> *)memory), sampling, share);
        cluster_sync(share); /* A block's memory ends with it. */
    }
}

/* The sparsest sample whose candidates can be trusted to fit the list. */
template <typename F> static Sampling plan_sampling(const Call &call) {
    if (call.method.guess == HK_GUESS_NEVER) return {0, 0};
    size_t spacing = WIDEST_SPACING;
    while (spacing > NARROWEST_SPACING && call.length / spacing < THREADS) spacing /= 2;
    for (; spacing >= NARROWEST_SPACING; spacing /= 2) {
        float expected = (float)call.k / (float)spacing, rank = hk_topk_guess_rank(HK_GUESS_FAIRLY, expected, 0);
        /* Only the best of several samples counts, so more samples than `rank` pass. */
        float counted =
            is_pooled(THREADS, THREADS, (uint32_t)fminf(rank, THREADS)) ? THREADS / POOLED_THREADS : THREADS;
        float passing = rank < counted ? -counted * logf(1 - rank / counted) : INFINITY;
        if ((passing + 4 * sqrtf(passing)) * (float)spacing <= Medium<F>::CAPACITY - Tile<F>::SIZE)
            return {(uint32_t)__builtin_ctzl(spacing),
                    (uint32_t)hk_topk_guess_rank(call.method.guess, expected, THREADS - 1)};
    }
    return {0, 0};
}

/* For each size of cluster, how many a GPU runs at once: fewer than its blocks suggest, as each needs neighbours. */
struct Clusters {
    int at_once[LARGEST_CLUSTER + 1];
    bool known; /* Stored last, with release. Threads that race all store the same. */
};

static void set_cluster(cudaLaunchConfig_t *config, unsigned size) {
    config->attrs->val.clusterDim = {size, 1, 1};
    config->numAttrs = size > 1;
    config->gridDim.x = size;
}

/* Also lets the kernel have its shared memory. */
template <typename F, int BLOCKS_AT_ONCE>
static hk_status count_clusters(cudaLaunchConfig_t *config, Clusters *clusters) {
    auto kernel = medium_kernel<F, BLOCKS_AT_ONCE>;
    cudaFuncAttributes built;
    HK_TRY(
        hk_cuda_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Medium<F>))));
    HK_TRY(hk_cuda_status(cudaFuncGetAttributes(&built, kernel)));
    if (built.ptxVersion >= 90) {
        HK_TRY(hk_cuda_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));
        for (unsigned size = 2; size <= LARGEST_CLUSTER; size++) {
            int count = 0;
            set_cluster(config, size);
            if (cudaOccupancyMaxActiveClusters(&count, kernel, config) != cudaSuccess) cudaGetLastError();
            __atomic_store_n(&clusters->at_once[size], count, __ATOMIC_RELAXED);
        }
    }
    __atomic_store_n(&clusters->known, true, __ATOMIC_RELEASE);
    return HK_OK;
}

template <typename F, int BLOCKS_AT_ONCE>
static hk_status launch(hk_queue queue, const Call &call, const size_t *first_long) {
    static Clusters of_gpus[HK_MAX_GPUS];
    Clusters *clusters = &of_gpus[queue.device];
    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    cudaLaunchConfig_t config = {1, THREADS, sizeof(Medium<F>), hk_cuda_stream(queue), &attribute};
    if (!__atomic_load_n(&clusters->known, __ATOMIC_ACQUIRE))
        HK_TRY((count_clusters<F, BLOCKS_AT_ONCE>(&config, clusters)));
    Sampling sampling = plan_sampling<F>(call);
    size_t size =
        sampling.rank ? hk_min(hk_ceil_div(hk_max(call.length, 1), THREADS * Tile<F>::ITEMS), LARGEST_CLUSTER) : 1;
    while (size > 1 && (size_t)__atomic_load_n(&clusters->at_once[size], __ATOMIC_RELAXED) < call.rows) size--;
    sampling.alone = call.rows * size * (call.length >> sampling.spacing_bits) <= MOST_LONE_SAMPLES;
    sampling.held = call.method.guess == HK_GUESS_FAIRLY && call.k <= LARGEST_HELD_K &&
                    call.length <= 2 * size * THREADS * Tile<F>::ITEMS;
    set_cluster(&config, (unsigned)size);
    config.gridDim.y =
        (unsigned)hk_min(call.rows, hk_min(MOST_BLOCKS * hk_cuda_limits_of(queue.device)->multiprocessors, UINT16_MAX));
    return hk_cuda_status(cudaLaunchKernelEx(&config, medium_kernel<F, BLOCKS_AT_ONCE>, call, sampling, first_long));
}

bool hk_topk_medium_can_guess(const Call &call) {
    return with_format(call, [&](auto format) { return plan_sampling<decltype(format)>(call).rank != 0; });
}

hk_status hk_topk_launch_medium(hk_queue queue, const Call &call, const size_t *first_long) {
    bool few = call.rows <= (size_t)hk_cuda_limits_of(queue.device)->multiprocessors;
    return with_format(call, [&](auto format) {
        return (few ? launch<decltype(format), 1> : launch<decltype(format), 2>)(queue, call, first_long);
    });
}

/* Rows for one block, or for a cluster of them if rows are few. One launch, and no scratch: what passes the guess stays
 * in shared memory, where the cluster's first block selects from it. Failing that, it selects from the row itself. */
#include "topk/guess.cuh"
#include "topk/launch.cuh"
#include <cooperative_groups.h>

/* Earlier releases of CUDA lack the fences. */
#define HAS_CLUSTERS (__CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080)

enum { THREADS = 512, LARGEST_CLUSTER = 16 };
enum { WIDEST_SPACING = 128, NARROWEST_SPACING = 16, MOST_LONE_SAMPLES = 20000 };

template <typename F> struct Medium {
    static constexpr uint32_t CAPACITY = LIST_BYTES / sizeof(typename F::Entry);
    Workspace<typename F::Entry, THREADS> space;
    alignas(16) typename F::Entry list[CAPACITY], samples[THREADS];
    uint32_t count;    /* Past CAPACITY, the list is of no use. */
    uint32_t start;    /* Of this list in that of the first block. */
    uint64_t arrivals; /* A barrier in the first block, for the others and their bytes. */
};

struct Sampling {
    uint32_t spacing_bits; /* The logarithm of the elements for each sample. */
    uint32_t rank;         /* 0 for no guess. */
    bool alone;            /* Each block draws them all, if that is quicker than sharing. */
};

/* After both halves of this barrier, each block can use what the others had in their own shared memory on arrival. A
 * fence for just that takes a tenth of the time of the general one. */
HK_DEVICE void cluster_arrive(Share share) {
#if HAS_CLUSTERS
    if (share.parts > 1)
        asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

HK_DEVICE void cluster_wait(Share share) {
#if HAS_CLUSTERS
    if (share.parts > 1)
        asm volatile("barrier.cluster.wait; fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
#endif
}

template <typename T> HK_DEVICE T *in_block(T *shared, unsigned part) {
#if HAS_CLUSTERS
    return cooperative_groups::this_cluster().map_shared_rank(shared, part);
#else
    return shared;
#endif
}

template <typename F> HK_DEVICE uint32_t sample_count(const Row<F> &row, Sampling sampling) {
    return (uint32_t)row.length >> sampling.spacing_bits;
}

/* The best of this thread's samples, or 0. */
template <typename F>
HK_DEVICE typename F::Entry draw_samples(const Call &call, const Row<F> &row, Sampling sampling, Share share) {
    typename F::Entry best = 0;
#pragma unroll 2
    for (uint32_t i = share.part * THREADS + threadIdx.x; i < sample_count(row, sampling); i += share.parts * THREADS)
        best = larger(best, draw_sample(call, row, i));
    return best;
}

/* The best of that thread's in every block. */
template <typename F>
HK_DEVICE typename F::Entry share_samples(const Row<F> &row, Medium<F> *shared, Sampling sampling, Share share,
                                          typename F::Entry best) {
    shared->samples[threadIdx.x] = best;
    cluster_arrive(share);
    cluster_wait(share);
#pragma unroll 4
    for (unsigned part = 0; part < share.parts && part * THREADS < sample_count(row, sampling); part++)
        best = larger(best, in_block(shared, part)->samples[threadIdx.x]);
    return best;
}

#if HAS_CLUSTERS
/* The address, in the cluster's first block, of what this block has at `shared`. */
HK_DEVICE uint32_t in_first_block(const void *shared) {
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(address) : "r"((uint32_t)__cvta_generic_to_shared(shared)));
    return address;
}

/* Appends this block's list to that of the first. Stores that count themselves into a barrier need no fence. */
template <typename F> HK_DEVICE void send_list(Medium<F> *shared) {
    constexpr uint32_t WORDS = sizeof(typename F::Entry) / 8;
    uint32_t count = shared->count, arrivals = in_first_block(&shared->arrivals);
    if (threadIdx.x == 0) {
        shared->start = atomicAdd(&in_block(shared, 0)->count, count);
        uint32_t bytes = shared->start + count <= shared->CAPACITY ? count * WORDS * 8 : 0;
        asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cluster.b64 _, [%0], %1;"
                     :
                     : "r"(arrivals), "r"(bytes)
                     : "memory");
    }
    __syncthreads();
    if (shared->start + count > shared->CAPACITY) return;
    uint32_t to = in_first_block(shared->list + shared->start);
    for (uint32_t i = threadIdx.x; i < count * WORDS; i += THREADS)
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];"
                     :
                     : "r"(to + 8 * i), "l"(((const uint64_t *)shared->list)[i]), "r"(arrivals)
                     : "memory");
}

template <typename F> HK_DEVICE void await_lists(Medium<F> *shared) {
    for (uint32_t done = 0, polls = 0; !done;) {
        asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%1], 0; "
                     "selp.u32 %0, 1, 0, done; }"
                     : "=r"(done)
                     : "r"((uint32_t)__cvta_generic_to_shared(&shared->arrivals))
                     : "memory");
        if (++polls == LONGEST_WAIT) __trap();
    }
}
#endif

/* A cluster gets only one row, so its barrier has only one phase. */
template <typename F> HK_DEVICE void open_list(Medium<F> *shared, Share share) {
    if (threadIdx.x == 0) shared->count = 0;
#if HAS_CLUSTERS
    if (share.parts > 1 && threadIdx.x == 0)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"
                     :
                     : "r"((uint32_t)__cvta_generic_to_shared(&shared->arrivals)), "r"(share.parts - 1)
                     : "memory");
#endif
}

/* Leaves every block's entries in the first block's list. `arrived`: the cluster's barrier is yet to be waited for. */
template <typename F> HK_DEVICE void join_lists(Medium<F> *shared, Share share, bool arrived) {
    if (arrived) cluster_wait(share);
    __syncthreads();
#if HAS_CLUSTERS
    if (share.parts > 1) share.part > 0 ? send_list(shared) : await_lists(shared);
#endif
}

template <typename F>
HK_DEVICE void select_medium(const Call &call, const Row<F> &row, Medium<F> *shared, Sampling sampling, Share share) {
    typedef typename F::Entry Entry;
    uint32_t count = 0, take = (uint32_t)row.take;
    Entry threshold = 0;
    if (sampling.rank) {
        open_list(shared, share);
        if (sampling.alone) cluster_arrive(share);
        Entry best = draw_samples(call, row, sampling, sampling.alone ? Share{0, 1} : share);
        Tile<F> first = first_tile<false>(row, share);
        if (!sampling.alone) best = share_samples(row, shared, sampling, share, best);
        __syncthreads();
        threshold = guess_threshold<THREADS, F>(call, &shared->space, best, sample_count(row, sampling), sampling.rank);
        collect<THREADS, false>(call, row, share, first, NULL, threshold, [&](uint32_t wanted) {
            uint32_t end = hk_warp_running_sum(wanted);
            end += __shfl_sync(HK_ALL_LANES, hk_lane() == 31 ? atomicAdd(&shared->count, end) : 0, 31);
            return end <= shared->CAPACITY ? shared->list + end - wanted : NULL;
        });
        join_lists(shared, share, sampling.alone);
        cluster_arrive(share); /* A block's memory ends with it, so each waits for this before it leaves. */
        count = shared->count;
    }
    NearList<Entry> list = {shared->list, count};
    if (share.part == 0 && count >= take && count <= shared->CAPACITY) {
        threshold &= ~(Entry)F::INDEX_MASK; /* Its ties pass a tile at a time. */
        Search<Entry, uint32_t> search = {{threshold, F::BEST}, take, count};
        bool loose = run_pass(&shared->space, list, WideningScale<Entry, THREADS>{threshold}, &search);
        select(call, row, &shared->space, list, take, loose, search);
    } else if (share.part == 0) {
        select(call, row, &shared->space, WholeRow<F>{call, row, {0, 1}}, take, true,
               whole_search<F>(take, row.length));
    }
    cluster_wait(share);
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
        __syncthreads();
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
    if (built.ptxVersion >= 90 && CUDART_VERSION >= 12080) {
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
    sampling.alone = size == 1 || call.rows * size * (call.length >> sampling.spacing_bits) <= MOST_LONE_SAMPLES;
    set_cluster(&config, (unsigned)size);
    config.gridDim.y =
        (unsigned)hk_min(call.rows, hk_min(MOST_BLOCKS * hk_cuda_limits_of(queue.device)->multiprocessors, UINT16_MAX));
    return hk_cuda_status(cudaLaunchKernelEx(&config, medium_kernel<F, BLOCKS_AT_ONCE>, call, sampling, first_long));
}

bool hk_topk_medium_can_guess(const Call &call) {
    return with_format(call, [&](auto format) { return plan_sampling<decltype(format)>(call).rank != 0; });
}

hk_status hk_topk_launch_medium(hk_queue queue, Call call, const size_t *first_long) {
    call.ranked |= call.k <= RANKED_K / 2; /* So few are written sooner in one step, in order, than in two. */
    bool few = call.rows <= (size_t)hk_cuda_limits_of(queue.device)->multiprocessors;
    return with_format(call, [&](auto format) {
        return (few ? launch<decltype(format), 1> : launch<decltype(format), 2>)(queue, call, first_long);
    });
}

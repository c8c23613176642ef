/* Rows for one block, or for a cluster of them if rows are few. One launch, and no scratch: what passes the guess stays
 * in shared memory, and the first block of the cluster selects from it. Failing that, it selects from the row itself.
 */
#include "topk/guess.cuh"
#include "topk/launch.cuh"
#include <cooperative_groups.h>

enum { THREADS = 512, BLOCKS_AT_ONCE = 2, LARGEST_CLUSTER = 16, WIDEST_SPACING = 128, NARROWEST_SPACING = 16 };

template <typename F> struct Medium {
    static constexpr uint32_t CAPACITY = LIST_BYTES / sizeof(typename F::Entry);
    Workspace<typename F::Entry, THREADS> space;
    typename F::Entry list[CAPACITY], samples[THREADS];
    uint32_t count; /* Past CAPACITY, the list is of no use. */
};

struct Sampling {
    uint32_t spacing; /* Elements for each sample; 0 for no guess. */
    uint32_t rank;
};

HK_DEVICE void cluster_sync(Share share) {
#if __CUDA_ARCH__ >= 900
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
    uint32_t samples = (uint32_t)row.length / sampling.spacing;
    typename F::Entry best = draw_samples<THREADS>(call, row, samples, share);
    shared->samples[threadIdx.x] = best;
    if (threadIdx.x == 0) shared->count = 0;
    cluster_sync(share);
    if (share.parts > 1)
#pragma unroll 4
        for (unsigned part = 0; part < samplers<THREADS>(samples, share); part++)
            best = larger(best, in_block(shared, part)->samples[threadIdx.x]);
    return guess_threshold<THREADS, F>(call, &shared->space, best, samples, sampling.rank);
}

/* Appends this block's list to that of the first. */
template <typename F> HK_DEVICE void hand_over(Medium<F> *shared) {
    __shared__ uint32_t start;
    Medium<F> *first = in_block(shared, 0);
    __syncthreads();
    uint32_t count = shared->count;
    if (threadIdx.x == 0) start = atomicAdd(&first->count, count);
    __syncthreads();
    if (start + count <= shared->CAPACITY)
        for (uint32_t i = threadIdx.x; i < count; i += THREADS) first->list[start + i] = shared->list[i];
}

template <typename F>
HK_DEVICE void select_medium(const Call &call, const Row<F> &row, Medium<F> *shared, Sampling sampling, Share share) {
    typedef typename F::Entry Entry;
    uint32_t count = 0, take = (uint32_t)row.take;
    if (sampling.spacing) {
        collect<THREADS>(call, row, share, cluster_guess(call, row, shared, sampling, share), [&](uint32_t wanted) {
            uint32_t end = warp_running_sum(wanted);
            end += __shfl_sync(HK_ALL_LANES, lane() == 31 ? atomicAdd(&shared->count, end) : 0, 31);
            return end <= shared->CAPACITY ? shared->list + end - wanted : NULL;
        });
        if (share.part > 0) hand_over(shared);
        cluster_sync(share);
        count = shared->count;
    }
    if (share.part > 0) return;
    if (count >= take && count <= shared->CAPACITY)
        select(call, row, &shared->space, NearList<Entry>{shared->list, count}, count, take);
    else
        select(call, row, &shared->space, WholeRow<F>{call, row, {0, 1}}, (uint32_t)row.length, take);
}

template <typename F>
static __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    medium_kernel(const __grid_constant__ Call call, Sampling sampling, unsigned cluster, const size_t *first_long) {
    extern __shared__ uint4 memory[];
    Share share = {blockIdx.x % cluster, cluster};
    size_t step = gridDim.x / cluster, longest = first_long ? *first_long - 1 : call.longest;
    for (size_t number = blockIdx.x / cluster; (number = next_row(call, number, step, longest)) < call.rows;
         number += step) {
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
        /* A thread keeps only its best sample, so more samples than `rank` pass. */
        float passing = rank < THREADS ? -THREADS * logf(1 - rank / THREADS) : INFINITY;
        if ((passing + 4 * sqrtf(passing)) * (float)spacing <= Medium<F>::CAPACITY - Tile<F>::SIZE)
            return {(uint32_t)spacing, (uint32_t)hk_topk_guess_rank(call.method.guess, expected, THREADS - 1)};
    }
    return {0, 0};
}

/* Lets the kernel have its shared memory, once for each GPU, and finds the largest cluster that it can run in. */
template <typename F> static hk_status prepare(int gpu, const cudaLaunchConfig_t *config, int *largest_cluster) {
    static int known[HK_MAX_GPUS];
    if ((*largest_cluster = __atomic_load_n(&known[gpu], __ATOMIC_ACQUIRE))) return HK_OK;
    auto kernel = medium_kernel<F>;
    cudaFuncAttributes built;
    HK_TRY(
        hk_cuda_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Medium<F>))));
    HK_TRY(hk_cuda_status(cudaFuncGetAttributes(&built, kernel)));
    if (built.ptxVersion >= 90) {
        HK_TRY(hk_cuda_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));
        HK_TRY(hk_cuda_status(cudaOccupancyMaxPotentialClusterSize(largest_cluster, kernel, config)));
    }
    *largest_cluster = max(1, min(*largest_cluster, LARGEST_CLUSTER));
    __atomic_store_n(&known[gpu], *largest_cluster, __ATOMIC_RELEASE);
    return HK_OK;
}

template <typename F> static hk_status launch(hk_queue queue, const Call &call, const size_t *first_long) {
    cudaLaunchConfig_t config = {LARGEST_CLUSTER, THREADS, sizeof(Medium<F>), hk_cuda_stream(queue)};
    int largest;
    HK_TRY(prepare<F>(queue.device, &config, &largest));
    Sampling sampling = plan_sampling<F>(call);
    size_t processors = hk_cuda_limits_of(queue.device)->multiprocessors;
    size_t most = hk_min(BLOCKS_AT_ONCE * processors / call.rows, call.length / (THREADS * Tile<F>::ITEMS));
    unsigned cluster = 1;
    while (sampling.spacing && 2 * cluster <= hk_min(most, largest)) cluster *= 2;

    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {cluster, 1, 1};
    config.attrs = &attribute;
    config.numAttrs = cluster > 1;
    config.gridDim = (unsigned)hk_min(call.rows, MOST_BLOCKS * processors) * cluster;
    return hk_cuda_status(cudaLaunchKernelEx(&config, medium_kernel<F>, call, sampling, cluster, first_long));
}

bool hk_topk_medium_can_guess(const Call &call) {
    return with_format(call, [&](auto format) { return plan_sampling<decltype(format)>(call).spacing != 0; });
}

hk_status hk_topk_launch_medium(hk_queue queue, const Call &call, const size_t *first_long) {
    return with_format(call, [&](auto format) { return launch<decltype(format)>(queue, call, first_long); });
}

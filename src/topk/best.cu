/* The best element of each row, which needs no threshold and no list. */
#include "topk/launch.cuh"
#include "topk/source.cuh"

enum {
    SHORTEST = 257 /* Shorter rows fit a warp's registers. */,
    LONGEST_FOR_WARP = 2048,
    LONGEST_FOR_BLOCK = 16384,
    BLOCK = 256
};

template <typename F, int THREADS> static __global__ void best_kernel(const __grid_constant__ Call call) {
    typedef typename F::Entry Entry;
    __shared__ Range<Entry> slots[THREADS / 32];
    const Row<F> row = row_at<F>(call, blockIdx.x);
    Entry best = 0;
    visit<THREADS>(WholeRow<F>{call, row, {0, 1}}, [&](Entry entry) { best = larger(best, entry); });
    best = group_range<THREADS>(Range<Entry>{0, best}, slots).high;
    if (threadIdx.x == 0) write_result(call, row, 0, best);
}

/* Longer rows must be many, and alike, to fill the GPU. */
bool hk_topk_suits_best(const hk_cuda_limits *gpu, const Call &call) {
    bool fills = call.rows >= 2 * (size_t)gpu->multiprocessors && !hk_topk_is_ragged(&call);
    return call.k == 1 && call.method.path == HK_TOPK_BY_LENGTH && call.rows <= INT32_MAX && !call.offsets &&
           call.length >= SHORTEST && (call.length <= LONGEST_FOR_BLOCK || fills);
}

hk_status hk_topk_launch_best(hk_queue queue, const Call &call) {
    return with_format(call, [&](auto format) {
        typedef decltype(format) F;
        if (call.length <= LONGEST_FOR_WARP)
            best_kernel<F, 32><<<(unsigned)call.rows, 32, 0, hk_cuda_stream(queue)>>>(call);
        else
            best_kernel<F, BLOCK><<<(unsigned)call.rows, BLOCK, 0, hk_cuda_stream(queue)>>>(call);
        return hk_cuda_launched();
    });
}

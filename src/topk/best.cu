/* The best element of each row, which needs no threshold and no list. */
#include "device/kept.cuh"
#include "topk/launch.cuh"
#include "topk/source.cuh"

enum {
    SHORTEST = 257 /* Shorter rows fit a warp's registers. */,
    LONGEST_FOR_WARP = 2048,
    LONGEST_FOR_BLOCK = 16384,
    BLOCK = 256,
    WIDE_BLOCK = 512, /* for few rows */
    MOST_PARTS = 512, /* of all rows together */
};

static_assert(MOST_PARTS <= WIDE_BLOCK, "a thread reads each part's best");

/* Where the blocks of a row meet. Each stores its best, then counts itself with release; the last one acquires them,
 * and its count takes the counter back to 0. */
struct Meeting {
    uint128 bests[MOST_PARTS];
    unsigned arrived[MOST_PARTS];
};

static hk_keeper<16, sizeof(Meeting)> meetings;

/* True in the last of a row's blocks to arrive, whose threads then each hold one block's best, or 0. */
template <typename Entry> HK_DEVICE bool meet(Meeting *meeting, Entry *best) {
    Entry *bests = (Entry *)meeting->bests + blockIdx.x * gridDim.y;
    bool last = false;
    if (threadIdx.x == 0) {
        bests[blockIdx.y] = *best;
        __threadfence();
        last = atomicInc(meeting->arrived + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
        __threadfence();
    }
    if (!__syncthreads_or(last)) return false;
    *best = threadIdx.x < gridDim.y ? bests[threadIdx.x] : 0;
    return true;
}

template <typename F, int THREADS>
static __global__ void __launch_bounds__(THREADS, THREADS == WIDE_BLOCK ? 2 : 0)
    best_kernel(const __grid_constant__ Call call, Meeting *meeting) {
    typedef typename F::Entry Entry;
    __shared__ Range<Entry> slots[THREADS / 32];
    const Row<F> row = row_at<F>(call, blockIdx.x);
    const Share share = THREADS == WIDE_BLOCK ? Share{blockIdx.y, gridDim.y} : Share{0, 1};
    Entry best = 0;
    visit<THREADS>(WholeRow<F>{call, row, share}, [&](Entry entry) { best = larger(best, entry); });
    best = group_range<THREADS>(Range<Entry>{0, best}, slots).high;
    if (share.parts > 1) {
        if (!meet(meeting, &best)) return;
        best = group_range<THREADS>(Range<Entry>{0, best}, slots).high;
    }
    if (threadIdx.x == 0) write_result(call, row, 0, best);
}

bool hk_topk_try_best(hk_queue queue, const Call &call, hk_status *status) {
    if (call.k != 1 || call.method.path != HK_TOPK_BY_LENGTH || call.rows > INT32_MAX || call.offsets ||
        call.length < SHORTEST)
        return false;
    const size_t slots = hk_min(2 * (size_t)hk_cuda_limits_of(queue.device)->multiprocessors, MOST_PARTS);
    const bool few = call.rows <= slots / 4;
    size_t parts = 1;
    Meeting *meeting = NULL;
    if (call.length > LONGEST_FOR_BLOCK) { /* Such rows must be alike, and either fill the GPU or be shared. */
        if (few && !call.lengths) meeting = (Meeting *)hk_kept_scratch(&meetings, queue, sizeof *meeting);
        if (!meeting && (call.lengths || call.rows < slots)) return false;
        if (meeting) parts = hk_min(slots / call.rows, hk_ceil_div(2 * call.length, LONGEST_FOR_BLOCK));
    }
    *status = with_format(call, [&](auto format) {
        typedef decltype(format) F;
        const dim3 grid((unsigned)call.rows, (unsigned)parts);
        if (call.length <= LONGEST_FOR_WARP)
            best_kernel<F, 32><<<grid, 32, 0, hk_cuda_stream(queue)>>>(call, meeting);
        else if (few)
            best_kernel<F, WIDE_BLOCK><<<grid, WIDE_BLOCK, 0, hk_cuda_stream(queue)>>>(call, meeting);
        else
            best_kernel<F, BLOCK><<<grid, BLOCK, 0, hk_cuda_stream(queue)>>>(call, meeting);
        return hk_cuda_launched();
    });
    return true;
}

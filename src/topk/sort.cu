/* Puts each row's k entries in order: a bitonic sort of runs in shared memory, then merges. The last step writes the
 * outputs. */
#include "topk/group.cuh"
#include "topk/launch.cuh"

enum { RUN = 2048, MERGE_THREADS = 256, MERGE_ITEMS = 8 };

template <typename F>
HK_DEVICE void put(const Call &call, const Row<F> &row, typename F::Entry *to, size_t slot, typename F::Entry entry) {
    if (to)
        to[row.first_slot + slot] = entry;
    else
        write_result(call, row, slot, entry);
}

/* A thread compares one pair, so a run is twice the block. */
template <typename F>
static __global__ void __launch_bounds__(RUN / 2)
    sort_runs_kernel(const __grid_constant__ Call call, typename F::Entry *to) {
    typedef typename F::Entry Entry;
    extern __shared__ uint4 memory[];
    Entry *run = (Entry *)memory;
    const unsigned size = 2 * blockDim.x;
    const size_t runs = hk_ceil_div(call.k, RUN);
    for (size_t task = blockIdx.x; task < call.rows * runs; task += gridDim.x) {
        Row<F> row = row_at<F>(call, task / runs);
        size_t first = task % runs * RUN;
        for (unsigned i = threadIdx.x; i < size; i += blockDim.x)
            run[i] = first + i < call.k ? ((const Entry *)call.unsorted)[row.first_slot + first + i] : 0;
        __syncthreads();
        for (unsigned width = 2; width <= size; width *= 2)
            for (unsigned distance = width / 2; distance > 0; distance /= 2) {
                /* Within a distance of 32, a warp keeps to its own 64 entries. */
                if (distance >= 32) __syncthreads();
                unsigned i = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
                Entry a = run[i], b = run[i + distance];
                if ((a < b) == ((i & width) == 0)) run[i] = b, run[i + distance] = a;
                __syncwarp();
            }
        __syncthreads();
        for (unsigned i = threadIdx.x; i < size && first + i < call.k; i += blockDim.x)
            put(call, row, to, first + i, run[i]);
        __syncthreads();
    }
}

/* Merges neighbouring runs. Each thread searches for where its outputs start in the two. */
template <typename F>
static __global__ void __launch_bounds__(MERGE_THREADS)
    merge_kernel(const __grid_constant__ Call call, const typename F::Entry *from, typename F::Entry *to, size_t run) {
    typedef typename F::Entry Entry;
    const size_t pieces = hk_ceil_div(call.k, MERGE_ITEMS), step = (size_t)gridDim.x * MERGE_THREADS;
    for (size_t task = (size_t)blockIdx.x * MERGE_THREADS + threadIdx.x; task < call.rows * pieces; task += step) {
        Row<F> row = row_at<F>(call, task / pieces);
        size_t slot = task % pieces * MERGE_ITEMS, before = slot & (2 * run - 1), first = slot - before;
        size_t a_count = hk_min(run, call.k - first), b_count = hk_min(run, call.k - first - a_count);
        const Entry *a = from + row.first_slot + first, *b = a + a_count;
        size_t i = before > b_count ? before - b_count : 0;
        for (size_t end = hk_min(before, a_count); i < end;) {
            size_t middle = (i + end) / 2;
            if (a[middle] >= b[before - 1 - middle])
                i = middle + 1;
            else
                end = middle;
        }
        for (size_t j = before - i, end = hk_min(slot + MERGE_ITEMS, call.k); slot < end; slot++) {
            Entry x = i < a_count ? a[i] : 0, y = j < b_count ? b[j] : 0;
            (x >= y ? i : j)++;
            put(call, row, to, slot, larger(x, y));
        }
    }
}

template <typename F> static hk_status launch(hk_queue queue, const Call &call) {
    typedef typename F::Entry Entry;
    size_t most = (size_t)MOST_BLOCKS * hk_cuda_limits_of(queue.device)->multiprocessors;
    unsigned size = RUN;
    while (size / 2 >= call.k) size /= 2;
    Entry *from = (Entry *)call.unsorted, *to = from + call.rows * call.k;
    unsigned blocks = (unsigned)hk_min(call.rows * hk_ceil_div(call.k, RUN), most);
    sort_runs_kernel<F>
        <<<blocks, size / 2, size * sizeof(Entry), hk_cuda_stream(queue)>>>(call, call.k > RUN ? from : NULL);
    blocks = (unsigned)hk_min(hk_ceil_div(call.rows * hk_ceil_div(call.k, MERGE_ITEMS), MERGE_THREADS), most);
    for (size_t run = RUN; run < call.k; run *= 2) {
        merge_kernel<F>
            <<<blocks, MERGE_THREADS, 0, hk_cuda_stream(queue)>>>(call, from, call.k > 2 * run ? to : NULL, run);
        Entry *merged = to;
        to = from;
        from = merged;
    }
    return hk_cuda_launched();
}

size_t hk_topk_sort_scratch_bytes(const Call &call) {
    size_t each = with_format(call, [](auto format) { return sizeof(typename decltype(format)::Entry); });
    return (call.k > 2 * RUN ? 2 : 1) * call.rows * call.k * each;
}

hk_status hk_topk_launch_sort(hk_queue queue, const Call &call) {
    return with_format(call, [&](auto format) { return launch<decltype(format)>(queue, call); });
}

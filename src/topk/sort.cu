/* Puts each row's k entries in order, by merging: runs within shared memory, then pairs of runs. The last step writes
 * the outputs. Millions of entries take fewer passes by CUB's radix sort. */
#include "device/radix_sort.cuh"
#include "topk/group.cuh"
#include "topk/launch.cuh"

enum { ITEMS = 8, THREADS = 256, RUN = ITEMS * THREADS, FEWEST_BY_RADIX = 1 << 21 };

/* A gap after each thread's entries keeps the threads on different banks. */
HK_HD unsigned spaced(unsigned i) { return i + i / ITEMS; }

/* Merges tile[first, middle) with tile[middle, end), and gives ITEMS of the outputs, after the first `before`. */
template <typename Entry>
HK_DEVICE void merge(const Entry *tile, unsigned first, unsigned middle, unsigned end, unsigned before,
                     Entry (&out)[ITEMS]) {
    unsigned sum = first + middle + before, i = max(first, sum - min(sum, end));
    for (unsigned past = min(first + before, middle); i < past;) {
        unsigned probe = (i + past) / 2;
        if (tile[spaced(probe)] >= tile[spaced(sum - 1 - probe)])
            i = probe + 1;
        else
            past = probe;
    }
    unsigned j = sum - i;
    Entry a = i < middle ? tile[spaced(i)] : 0, b = j < end ? tile[spaced(j)] : 0;
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        bool from_a = a >= b;
        out[item] = from_a ? a : b;
        unsigned next = from_a ? ++i : ++j;
        Entry entry = next < (from_a ? middle : end) ? tile[spaced(next)] : 0;
        a = from_a ? entry : a;
        b = from_a ? b : entry;
    }
}

template <typename Entry> HK_DEVICE void replace(Entry *tile, const Entry (&mine)[ITEMS]) {
    __syncthreads();
#pragma unroll
    for (int item = 0; item < ITEMS; item++) tile[spaced(threadIdx.x * ITEMS) + item] = mine[item];
    __syncthreads();
}

/* Stores the tile from slot `first` on: in `to`, or else in the outputs. */
template <typename F>
HK_DEVICE void store(const Call &call, const Row<F> &row, const typename F::Entry *tile, size_t first,
                     typename F::Entry *to) {
    unsigned count = (unsigned)hk_min(RUN, call.k - first);
#pragma unroll 2
    for (unsigned i = threadIdx.x; i < count; i += blockDim.x)
        if (to)
            to[row.first_slot + first + i] = tile[spaced(i)];
        else
            write_result(call, row, first + i, tile[spaced(i)]);
    __syncthreads();
}

template <typename F>
static __global__ void __launch_bounds__(THREADS)
    sort_runs_kernel(const __grid_constant__ Call call, typename F::Entry *to) {
    typedef typename F::Entry Entry;
    extern __shared__ uint4 memory[];
    Entry *tile = shared_once((Entry *)memory), mine[ITEMS];
    const size_t runs = hk_ceil_div(call.k, RUN);
    for (size_t task = blockIdx.x; task < call.rows * runs; task += gridDim.x) {
        Row<F> row = row_at<F>(call, task / runs);
        size_t first = task % runs * RUN;
#pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            size_t slot = first + item * blockDim.x + threadIdx.x;
            mine[item] = slot < call.k ? ((const Entry *)call.unsorted)[row.first_slot + slot] : 0;
        }
#pragma unroll
        for (int round = 0; round < ITEMS; round++)
#pragma unroll
            for (int item = round % 2; item + 1 < ITEMS; item += 2) {
                Entry a = mine[item], b = mine[item + 1];
                mine[item] = a > b ? a : b;
                mine[item + 1] = a > b ? b : a;
            }
        replace(tile, mine);
#pragma unroll 1
        for (unsigned run = ITEMS; run < ITEMS * blockDim.x; run *= 2) {
            unsigned before = threadIdx.x * ITEMS & (2 * run - 1), start = threadIdx.x * ITEMS - before;
            merge(tile, start, start + run, start + 2 * run, before, mine);
            replace(tile, mine);
        }
        store(call, row, tile, first, to);
    }
}

/* How many of a merge's first `before` outputs come from a. A warp probes 32 places at a time. */
template <typename Entry>
HK_DEVICE size_t split(const Entry *a, size_t a_count, const Entry *b, size_t b_count, size_t before) {
    size_t low = before - hk_min(before, b_count), high = hk_min(before, a_count);
    while (low < high) {
        size_t step = hk_ceil_div(high - low, 32), probe = low + (hk_lane() + 1) * step - 1;
        low += step * __popc(__ballot_sync(HK_ALL_LANES, probe < high && a[probe] >= b[before - 1 - probe]));
        high = hk_min(high, low + step - 1);
    }
    return low;
}

/* Merges neighbouring runs. A block makes RUN outputs, from the stretches of the two that hold them. */
template <typename F>
static __global__ void __launch_bounds__(THREADS)
    merge_kernel(const __grid_constant__ Call call, const typename F::Entry *from, typename F::Entry *to, size_t run) {
    typedef typename F::Entry Entry;
    extern __shared__ uint4 memory[];
    __shared__ size_t splits[2];
    Entry *tile = shared_once((Entry *)memory), mine[ITEMS];
    const size_t tiles = hk_ceil_div(call.k, RUN);
    for (size_t task = blockIdx.x; task < call.rows * tiles; task += gridDim.x) {
        Row<F> row = row_at<F>(call, task / tiles);
        size_t first = task % tiles * RUN, before = first & (2 * run - 1), start = first - before;
        size_t a_count = hk_min(run, call.k - start), b_count = hk_min(run, call.k - start - a_count);
        unsigned count = (unsigned)hk_min(RUN, call.k - first), warp = threadIdx.x / 32;
        const Entry *a = from + row.first_slot + start, *b = a + a_count;
        if (warp < 2) {
            size_t taken = split(a, a_count, b, b_count, before + warp * count);
            if (hk_lane() == 0) splits[warp] = taken;
        }
        __syncthreads();
        unsigned middle = (unsigned)(splits[1] - splits[0]);
        a += splits[0];
        b += before - splits[0];
#pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            unsigned i = item * THREADS + threadIdx.x;
            mine[item] = i < count ? *(i < middle ? a + i : b + (i - middle)) : 0;
        }
#pragma unroll
        for (int item = 0; item < ITEMS; item++) tile[spaced(item * THREADS + threadIdx.x)] = mine[item];
        __syncthreads();
        merge(tile, 0, middle, RUN, threadIdx.x * ITEMS, mine);
        replace(tile, mine);
        store(call, row, tile, first, to);
    }
}

template <typename F> static hk_status launch(hk_queue queue, const Call &call) {
    typedef typename F::Entry Entry;
    size_t most = (size_t)MOST_BLOCKS * hk_cuda_limits_of(queue.device)->multiprocessors;
    unsigned blocks = (unsigned)hk_min(call.rows * hk_ceil_div(call.k, RUN), most), size = RUN;
    while (size / 2 >= call.k) size /= 2;
    size_t bytes = spaced(size) * sizeof(Entry);
    cudaStream_t stream = hk_cuda_stream(queue);
    Entry *from = (Entry *)call.unsorted, *to = from + call.rows * call.k;
    sort_runs_kernel<F><<<blocks, size / ITEMS, bytes, stream>>>(call, call.k > RUN ? from : NULL);
    for (size_t run = RUN; run < call.k; run *= 2) {
        merge_kernel<F><<<blocks, THREADS, bytes, stream>>>(call, from, call.k > 2 * run ? to : NULL, run);
        Entry *merged = to;
        to = from;
        from = merged;
    }
    return hk_cuda_launched();
}

template <typename F>
static __global__ void results_kernel(const __grid_constant__ Call call, size_t number, const uint64_t *entries) {
    size_t slot = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (slot < call.k) write_result(call, row_at<F>(call, number), slot, entries[slot]);
}

template <typename F> static bool goes_by_radix(const Call &call) {
    return sizeof(typename F::Entry) == sizeof(uint64_t) && call.k >= FEWEST_BY_RADIX && call.k <= INT32_MAX;
}

/* Without `work`, only says how much of it is needed. */
template <typename F>
static cudaError_t radix_sort(const Call &call, void *work, size_t *bytes, cub::DoubleBuffer<uint64_t> *entries,
                              cudaStream_t stream) {
    return cub::DeviceRadixSort::SortKeysDescending(work, *bytes, *entries, (int)call.k, call.index_shift,
                                                    F::INDEX_BITS + 8 * (int)sizeof(typename F::Bits), stream);
}

template <typename F> static size_t radix_work_bytes(const Call &call) {
    cub::DoubleBuffer<uint64_t> none;
    size_t bytes = 0;
    return hk_cuda_status(radix_sort<F>(call, NULL, &bytes, &none, 0)) == HK_OK ? bytes : 0;
}

/* The scratch holds every row's entries, room for one row more, and CUB's work. */
template <typename F> static hk_status launch_by_radix(hk_queue queue, const Call &call) {
    cudaStream_t stream = hk_cuda_stream(queue);
    uint64_t *all = (uint64_t *)call.unsorted, *spare = all + call.rows * call.k;
    size_t bytes = radix_work_bytes<F>(call);
    for (size_t number = 0; number < call.rows; number++) {
        cub::DoubleBuffer<uint64_t> entries(all + number * call.k, spare);
        HK_TRY(hk_cuda_status(radix_sort<F>(call, spare + call.k, &bytes, &entries, stream)));
        results_kernel<F>
            <<<(unsigned)hk_ceil_div(call.k, THREADS), THREADS, 0, stream>>>(call, number, entries.Current());
    }
    return hk_cuda_launched();
}

size_t hk_topk_sort_scratch_bytes(const Call &call) {
    return with_format(call, [&](auto format) {
        typedef decltype(format) F;
        size_t row_bytes = call.k * sizeof(typename F::Entry);
        if (goes_by_radix<F>(call)) return (call.rows + 1) * row_bytes + radix_work_bytes<F>(call);
        return (call.k > 2 * RUN ? 2 : 1) * call.rows * row_bytes;
    });
}

hk_status hk_topk_launch_sort(hk_queue queue, const Call &call) {
    return with_format(call, [&](auto format) {
        typedef decltype(format) F;
        return (goes_by_radix<F>(call) ? launch_by_radix<F> : launch<F>)(queue, call);
    });
}

/* A stable sort of a write's keys on the GPU. A radix sort's eight passes take 100 microseconds however few the keys,
 * so it is kept for large batches. A small batch is sorted by counting, for each key, those that go before it. A
 * middling one is first dealt into buckets between the keys of a sorted random sample, and counted within each. */
#include "base/mix.h"
#include "device/block.cuh"
#include "tree/backends.h"

/* CUB includes <iostream>, whose static constructor would make C programs link the C++ library. */
#define _GLIBCXX_IOSTREAM 1
#include <ostream>

#include <cub/device/device_radix_sort.cuh>

enum { MOST_COUNTED = 4096, MOST_DEALT = 1 << 19, KEYS_A_SAMPLE = 16, SAMPLES_A_BUCKET = 3 };

/* With its place in the batch, no key ties with another: so buckets are even whatever the keys. */
template <unsigned WORDS> struct alignas(WORDS == 1 ? 16 : 8) placed_key {
    uint64_t words[WORDS];
    uint32_t item, bucket;
};

struct sort_job {
    hk_key_type type;
    const void *keys;
    uint32_t n, stride; /* Key i is one at random of the i-th `stride` of the batch. */
    uint64_t seed;
    hk_sorted sorted;
};

HK_DEVICE uint32_t item_of(const sort_job *job, uint32_t i) {
    return job->stride == 1 ? i : i * job->stride + ((uint32_t)(hk_mix(job->seed + i) >> 32) & (job->stride - 1));
}

HK_DEVICE bool goes_before(hk_tree_key a, uint32_t a_item, hk_tree_key b, uint32_t b_item) {
    return hk_key_below(a, b) | (hk_keys_equal(a, b) & (a_item < b_item));
}

template <unsigned WORDS>
HK_DEVICE void set_sorted(const hk_sorted *sorted, uint32_t at, hk_tree_key key, uint32_t item) {
    sorted->highs[at] = key.high;
    if (WORDS == 2) sorted->lows[at] = key.low;
    sorted->items[at] = item;
}

/* A block counts for as many keys as it has warps; each thread compares its share of the batch with all of them. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK) count_kernel(const __grid_constant__ sort_job job) {
    enum { OWN = HK_BLOCK / HK_WARP };
    __shared__ uint32_t counts[OWN];
    if (threadIdx.x < OWN) counts[threadIdx.x] = 0;
    uint32_t first = blockIdx.x * OWN, before[OWN] = {};
    hk_tree_key own[OWN];
#pragma unroll
    for (unsigned k = 0; k < OWN; k++)
        own[k] = hk_tree_key_at(WORDS, job.type, job.keys, item_of(&job, min(first + k, job.n - 1)));
#pragma unroll 4
    for (uint32_t j = threadIdx.x; j < job.n; j += HK_BLOCK) {
        hk_tree_key other = hk_tree_key_at(WORDS, job.type, job.keys, item_of(&job, j));
#pragma unroll
        for (unsigned k = 0; k < OWN; k++) before[k] += goes_before(other, j, own[k], first + k);
    }
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < OWN; k++) {
        uint32_t sum = __reduce_add_sync(HK_ALL_LANES, before[k]);
        if (hk_lane() == 0) atomicAdd(&counts[k], sum);
    }
    __syncthreads();
#pragma unroll
    for (unsigned k = 0; k < OWN; k++)
        if (threadIdx.x == k && first + k < job.n)
            set_sorted<WORDS>(&job.sorted, counts[k], own[k], item_of(&job, first + k));
}

struct deal_job {
    sort_job all;
    hk_sorted sample;
    uint32_t buckets;
    uint32_t *starts; /* buckets + 1 */
    uint2 *places;    /* each key's bucket, and its place there */
    void *dealt;
};

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK) choose_kernel(const __grid_constant__ deal_job job) {
    uint32_t i = blockIdx.x * HK_BLOCK + threadIdx.x, low = 0, high = job.buckets - 1;
    if (i >= job.all.n) return;
    uint32_t item = item_of(&job.all, i);
    hk_tree_key key = hk_tree_key_at(WORDS, job.all.type, job.all.keys, item);
    while (low < high) {
        uint32_t middle = (low + high) / 2, at = (middle + 1) * SAMPLES_A_BUCKET;
        hk_tree_key splitter = {job.sample.highs[at], WORDS == 2 ? job.sample.lows[at] : 0};
        if (hk_keys_equal(splitter, key) ? job.sample.items[at] < item : hk_key_below(splitter, key))
            low = middle + 1;
        else
            high = middle;
    }
    job.places[i] = {low, atomicAdd(&job.starts[low + 1], 1)};
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK) deal_kernel(const __grid_constant__ deal_job job) {
    uint32_t i = blockIdx.x * HK_BLOCK + threadIdx.x;
    if (i >= job.all.n) return;
    uint2 place = job.places[i];
    placed_key<WORDS> dealt = {{}, item_of(&job.all, i), place.x};
    hk_tree_key key = hk_tree_key_at(WORDS, job.all.type, job.all.keys, dealt.item);
    dealt.words[WORDS - 1] = key.low;
    dealt.words[0] = key.high;
    ((placed_key<WORDS> *)job.dealt)[job.starts[place.x] + place.y] = dealt;
}

template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK) count_in_bucket_kernel(const __grid_constant__ deal_job job) {
    uint32_t i = blockIdx.x * HK_BLOCK + threadIdx.x;
    if (i >= job.all.n) return;
    const placed_key<WORDS> *dealt = (const placed_key<WORDS> *)job.dealt, own = dealt[i];
    hk_tree_key key = {own.words[0], WORDS == 2 ? own.words[WORDS - 1] : 0};
    uint32_t at = job.starts[own.bucket], end = job.starts[own.bucket + 1];
#pragma unroll 8
    for (uint32_t j = at; j < end; j++) {
        placed_key<WORDS> other = dealt[j];
        at += goes_before({other.words[0], WORDS == 2 ? other.words[WORDS - 1] : 0}, other.item, key, own.item);
    }
    set_sorted<WORDS>(&job.all.sorted, at, key, own.item);
}

template <unsigned WORDS> static hk_status sort_by_counting(hk_queue queue, const sort_job *all) {
    cudaStream_t stream = hk_cuda_stream(queue);
    if (all->n <= MOST_COUNTED) {
        count_kernel<WORDS><<<(unsigned)hk_ceil_div(all->n, HK_BLOCK / HK_WARP), HK_BLOCK, 0, stream>>>(*all);
        return hk_cuda_launched();
    }
    size_t n = all->n, samples = n / KEYS_A_SAMPLE;
    deal_job job = {*all, {}, (uint32_t)(samples / SAMPLES_A_BUCKET)};
    size_t bytes = n * (sizeof(placed_key<WORDS>) + sizeof(uint2)) + samples * (WORDS * 8 + 4) + (job.buckets + 1) * 4;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, &job.dealt));
    job.places = (uint2 *)((placed_key<WORDS> *)job.dealt + n);
    job.sample.highs = (uint64_t *)(job.places + n);
    job.sample.lows = job.sample.highs + samples;
    job.sample.items = (uint32_t *)(job.sample.highs + samples * WORDS);
    job.starts = job.sample.items + samples;
    sort_job sample = {all->type,         all->keys, (uint32_t)samples, all->stride * KEYS_A_SAMPLE,
                       hk_mix(all->seed), job.sample};
    unsigned blocks = (unsigned)hk_ceil_div(n, HK_BLOCK);
    hk_status status = hk_runtime_cuda.fill(queue, job.starts, 0, (job.buckets + 1) * sizeof *job.starts);
    if (status == HK_OK) status = sort_by_counting<WORDS>(queue, &sample);
    if (status == HK_OK) {
        choose_kernel<WORDS><<<blocks, HK_BLOCK, 0, stream>>>(job);
        status = hk_scan(job.starts, HK_UINT32, job.buckets + 1, job.starts, NULL, queue.stream);
    }
    if (status == HK_OK) {
        deal_kernel<WORDS><<<blocks, HK_BLOCK, 0, stream>>>(job);
        count_in_bucket_kernel<WORDS><<<blocks, HK_BLOCK, 0, stream>>>(job);
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, job.dealt);
    return status;
}

/* Takes one word of each key, in the order of `items`, which it first sets to the batch's if `fresh`. */
static __global__ void __launch_bounds__(HK_BLOCK)
    word_kernel(hk_key_type type, const uint64_t *keys, size_t n, bool fresh, uint32_t *items, uint64_t *words) {
    size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    if (i >= n) return;
    if (fresh) items[i] = (uint32_t)i;
    words[i] = hk_ordered_word(type, keys[(fresh ? i : items[i]) * (type == HK_KEY_PAIR ? 2 : 1)]);
}

static void take_word(hk_queue queue, hk_key_type type, const uint64_t *keys, size_t n, bool fresh, uint32_t *items,
                      uint64_t *words) {
    word_kernel<<<(unsigned)hk_ceil_div(n, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(type, keys, n, fresh, items,
                                                                                            words);
}

/* Sorts the words and their items where they are. */
static hk_status radix_sort(hk_queue queue, uint64_t *words, uint32_t *items, size_t n) {
    cub::DoubleBuffer<uint64_t> both_words(words, NULL);
    cub::DoubleBuffer<uint32_t> both_items(items, NULL);
    size_t work_bytes = 0, spare_bytes = hk_round_up(n * (sizeof *words + sizeof *items), 256);
    uint8_t *scratch = NULL;
    auto sort = [&](void *work) {
        return hk_cuda_status(cub::DeviceRadixSort::SortPairs(work, work_bytes, both_words, both_items, (int)n, 0, 64,
                                                              hk_cuda_stream(queue)));
    };
    HK_TRY(sort(NULL));
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, spare_bytes + work_bytes, &scratch));
    both_words.d_buffers[1] = (uint64_t *)scratch;
    both_items.d_buffers[1] = (uint32_t *)(scratch + n * sizeof *words);
    hk_status status = sort(scratch + spare_bytes);
    if (status == HK_OK && both_words.selector) status = hk_runtime_cuda.copy(queue, words, scratch, n * sizeof *words);
    if (status == HK_OK && both_items.selector)
        status = hk_runtime_cuda.copy(queue, items, both_items.Current(), n * sizeof *items);
    hk_runtime_cuda.free_scratch(queue, scratch);
    return status;
}

hk_status hk_tree_cuda_sort(hk_queue queue, hk_key_type type, const void *given, size_t n, const hk_sorted *sorted) {
    const uint64_t *keys = (const uint64_t *)given;
    bool pairs = type == HK_KEY_PAIR;
    if (n <= MOST_DEALT) {
        sort_job job = {type, keys, (uint32_t)n, 1, hk_now_ns(), *sorted};
        return pairs ? sort_by_counting<2>(queue, &job) : sort_by_counting<1>(queue, &job);
    }
    if (pairs) {
        take_word(queue, type, keys + 1, n, true, sorted->items, sorted->highs);
        HK_TRY(radix_sort(queue, sorted->highs, sorted->items, n));
    }
    take_word(queue, type, keys, n, !pairs, sorted->items, sorted->highs);
    HK_TRY(radix_sort(queue, sorted->highs, sorted->items, n));
    if (pairs) take_word(queue, type, keys + 1, n, false, sorted->items, sorted->lows);
    return hk_cuda_launched();
}

template <unsigned WORDS> static hk_status load_counting(void) {
    HK_TRY(hk_cuda_load(count_kernel<WORDS>));
    HK_TRY(hk_cuda_load(choose_kernel<WORDS>));
    HK_TRY(hk_cuda_load(deal_kernel<WORDS>));
    return hk_cuda_load(count_in_bucket_kernel<WORDS>);
}

/* CUB's kernels have no names to load them by, so it sorts. */
hk_status hk_tree_cuda_load_sorts(hk_queue queue) {
    enum { SEVERAL_TILES = 1 << 15 };
    HK_TRY(load_counting<1>());
    HK_TRY(load_counting<2>());
    HK_TRY(hk_cuda_load(word_kernel));
    uint64_t *words;
    size_t bytes = SEVERAL_TILES * (sizeof(uint64_t) + sizeof(uint32_t));
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, &words));
    hk_status status = hk_runtime_cuda.fill(queue, words, 0, bytes);
    if (status == HK_OK) status = radix_sort(queue, words, (uint32_t *)(words + SEVERAL_TILES), SEVERAL_TILES);
    hk_runtime_cuda.free_scratch(queue, words);
    return status;
}

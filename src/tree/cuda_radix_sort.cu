/* The sort of a batch that is too large for cuda_sort.cu. If the write waits anyway, a first look at the keys
 * spares it the bits that they all share, or the whole sort if they are in order. */
#include "device/block.cuh"
#include "device/kept.cuh"
#include "device/radix_sort.cuh"
#include "tree/backends.h"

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

/* For each word of the keys, the bits in which any differ; and whether any is out of order. */
struct survey {
    uint64_t differing[2], disordered;
};

static __global__ void __launch_bounds__(HK_BLOCK)
    survey_kernel(hk_key_type type, const void *keys, size_t n, survey *all) {
    const unsigned words = type == HK_KEY_PAIR ? 2 : 1;
    survey own = {};
#pragma unroll 4
    for (size_t i = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x + 1; i < n; i += (size_t)gridDim.x * HK_BLOCK) {
        hk_tree_key key = hk_tree_key_at(words, type, keys, i), before = hk_tree_key_at(words, type, keys, i - 1);
        own.differing[0] |= key.high ^ before.high;
        own.differing[1] |= key.low ^ before.low;
        own.disordered |= hk_key_below(key, before);
    }
    auto add = [](uint64_t *to, uint64_t bits) {
        if ((bits = hk_warp_or(bits)) && hk_lane() == 0) hk_atomic_or(to, bits);
    };
    add(&all->differing[0], own.differing[0]);
    add(&all->differing[1], own.differing[1]);
    add(&all->disordered, own.disordered);
}

static hk_status take_survey(hk_queue queue, hk_key_type type, const void *keys, size_t n, survey *result) {
    enum { BLOCKS_A_MULTIPROCESSOR = 8 };
    void *there;
    HK_TRY(hk_alloc_zeroed_scratch(queue, sizeof *result, &there));
    unsigned blocks = hk_cuda_limits_of(queue.device)->multiprocessors * BLOCKS_A_MULTIPROCESSOR;
    survey_kernel<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(type, keys, n, (survey *)there);
    hk_status status = hk_cuda_launched();
    if (status == HK_OK) status = hk_runtime_cuda.copy(queue, result, there, sizeof *result);
    hk_runtime_cuda.free_scratch(queue, there);
    return status == HK_OK ? hk_runtime_cuda.stream_wait(queue.stream) : status;
}

/* Sorts the words and their items where they are, by the span of the `differing` bits. */
static hk_status radix_sort(hk_queue queue, uint64_t *words, uint32_t *items, size_t n, uint64_t differing) {
    if (!differing) return HK_OK;
    cub::DoubleBuffer<uint64_t> both_words(words, NULL);
    cub::DoubleBuffer<uint32_t> both_items(items, NULL);
    size_t work_bytes = 0, spare_bytes = hk_round_up(n * (sizeof *words + sizeof *items), 256);
    uint8_t *scratch = NULL;
    auto sort = [&](void *work) {
        return hk_cuda_status(cub::DeviceRadixSort::SortPairs(work, work_bytes, both_words, both_items, (int)n,
                                                              __builtin_ctzll(differing),
                                                              64 - __builtin_clzll(differing), hk_cuda_stream(queue)));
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

hk_status hk_tree_cuda_radix_sort(hk_queue queue, hk_key_type type, const void *given, size_t n,
                                  const hk_sorted *sorted) {
    const uint64_t *keys = (const uint64_t *)given;
    bool pairs = type == HK_KEY_PAIR;
    survey seen = {{UINT64_MAX, pairs ? UINT64_MAX : 0}, true};
    if (sorted->may_wait) HK_TRY(take_survey(queue, type, keys, n, &seen));
    if (!seen.disordered) seen = {};
    if (seen.differing[1]) {
        take_word(queue, type, keys + 1, n, true, sorted->items, sorted->highs);
        HK_TRY(radix_sort(queue, sorted->highs, sorted->items, n, seen.differing[1]));
    }
    take_word(queue, type, keys, n, !seen.differing[1], sorted->items, sorted->highs);
    HK_TRY(radix_sort(queue, sorted->highs, sorted->items, n, seen.differing[0]));
    if (pairs) take_word(queue, type, keys + 1, n, false, sorted->items, sorted->lows);
    return hk_cuda_launched();
}

/* CUB's kernels have no names to load them by, so it sorts. */
hk_status hk_tree_cuda_load_radix_sort(hk_queue queue) {
    enum { SEVERAL_TILES = 1 << 15 };
    HK_TRY(hk_cuda_load(word_kernel));
    uint64_t *words;
    size_t bytes = SEVERAL_TILES * (sizeof(uint64_t) + sizeof(uint32_t));
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, &words));
    hk_status status = hk_runtime_cuda.fill(queue, words, 0, bytes);
    if (status == HK_OK)
        status = radix_sort(queue, words, (uint32_t *)(words + SEVERAL_TILES), SEVERAL_TILES, UINT64_MAX);
    hk_runtime_cuda.free_scratch(queue, words);
    return status;
}

/* Times a sorted array under Thrust and CUB on the tree/ cases, and prints rows of bench/results/peers-tree.csv.
 *
 *     nvcc -O3 -std=c++17 --extended-lambda -arch=sm_90 -Iinclude -Isrc bench/tree_thrust.cu -o tree_thrust
 *
 * Every buffer is ready beforehand. A put merges into a second array, and does not look for duplicates. */
#include "base/mix.h"

#include <cub/device/device_merge.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <thrust/binary_search.h>
#include <thrust/count.h>
#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

constexpr size_t K = 1 << 10, M = 1 << 20, KEYS = 64 * M, MOST = 16 * M, SCRATCH_BYTES = 512 * M;
static const auto policy = thrust::cuda::par_nosync;
static const thrust::counting_iterator<size_t> indices(0);

template <typename T> static T *allocate(size_t n) {
    T *array;
    if (cudaMalloc(&array, n * sizeof(T)) == cudaSuccess) return array;
    fprintf(stderr, "cudaMalloc failed: %s\n", cudaGetErrorString(cudaGetLastError()));
    exit(1);
}

static __host__ __device__ uint64_t row_of(uint64_t key) { return key * 3 + 1; }

template <typename Step> static void for_each_index(size_t n, Step step) {
    thrust::for_each_n(policy, indices, n, step);
}

/* The median of warm calls, after `is_wrong` has passed each of `answers` indices. */
template <typename Call, typename Check>
static void report(const std::string &name, const char *library, Call call, size_t answers, Check is_wrong) {
    cudaEvent_t start, end;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    call();
    if (thrust::count_if(thrust::device, indices, indices + answers, is_wrong)) {
        fprintf(stderr, "%s: %s gave a wrong answer\n", name.c_str(), library);
        exit(1);
    }
    std::vector<float> times;
    for (float total = 0; times.size() < 5 || (times.size() < 100 && total < 10); total += times.back()) {
        cudaEventRecord(start);
        call();
        cudaEventRecord(end);
        cudaEventSynchronize(end);
        cudaEventElapsedTime(&times.emplace_back(), start, end);
    }
    std::sort(times.begin(), times.end());
    printf("tree/%s,%s,%.1f\n", name.c_str(), library, times[times.size() / 2] * 1e3);
}

struct arrays {
    uint64_t *keys = allocate<uint64_t>(KEYS), *rows = allocate<uint64_t>(KEYS);
    uint64_t *queries = allocate<uint64_t>(MOST), *others = allocate<uint64_t>(MOST),
             *sorted = allocate<uint64_t>(MOST);
    uint64_t *out = allocate<uint64_t>(8 * MOST), *merged = allocate<uint64_t>(KEYS + MOST);
    uint32_t *firsts = allocate<uint32_t>(MOST), *ends = allocate<uint32_t>(MOST + 1),
             *places = allocate<uint32_t>(MOST + 1);
    uint8_t *found = allocate<uint8_t>(MOST), *scratch = allocate<uint8_t>(SCRATCH_BYTES);
};

static __device__ size_t rank_of(size_t i, size_t span) { return hk_mul_high(hk_random_at(7, i), KEYS - span); }

/* Searches for `queries`, which are a.queries in the order of `places`, or with NULL as they are. */
static void search(arrays a, const uint64_t *queries, const uint32_t *places, size_t n) {
    thrust::lower_bound(policy, a.keys, a.keys + KEYS, queries, queries + n, a.firsts);
    for_each_index(n, [=] __device__(size_t i) {
        size_t rank = a.firsts[i], place = places ? places[i] : i;
        bool found = rank < KEYS && a.keys[rank] == queries[i];
        a.out[place] = found ? a.rows[rank] : 0;
        a.found[place] = found;
    });
}

static void time_gets(arrays a, const char *size, size_t n) {
    for_each_index(n, [=] __device__(size_t i) {
        a.queries[i] = a.keys[rank_of(i, 0)];
        a.ends[i] = (uint32_t)i;
    });
    auto is_wrong = [=] __device__(size_t i) { return !a.found[i] || a.out[i] != row_of(a.queries[i]); };
    std::string name = std::string("get-") + size;
    report(
        name, "Thrust lower_bound", [&] { search(a, a.queries, nullptr, n); }, n, is_wrong);
    for (int bits : {8, 16}) {
        auto sort_and_search = [&] {
            size_t bytes = SCRATCH_BYTES;
            cub::DeviceRadixSort::SortPairs(a.scratch, bytes, a.queries, a.sorted, a.ends, a.places, (int)n, 64 - bits,
                                            64);
            search(a, a.sorted, a.places, n);
        };
        cudaMemset(a.found, 0, n);
        report(name, bits == 8 ? "Thrust after sorting 8 bits" : "Thrust after sorting 16 bits", sort_and_search, n,
               is_wrong);
    }
}

static void time_puts(arrays a, const char *size, size_t n) {
    uint64_t *sorted_rows = a.out + KEYS + MOST;
    for_each_index(n, [=] __device__(size_t i) { a.others[i] = row_of(a.queries[i] = hk_random_at(0, KEYS + i)); });
    auto sort_and_merge = [&] {
        size_t bytes = SCRATCH_BYTES;
        cub::DeviceRadixSort::SortPairs(a.scratch, bytes, a.queries, a.sorted, a.others, sorted_rows, (int)n);
        cub::DeviceMerge::MergePairs(a.scratch, bytes, a.keys, a.rows, (int)KEYS, a.sorted, sorted_rows, (int)n,
                                     a.merged, a.out);
    };
    report(std::string("put-") + size, "CUB sort and merge", sort_and_merge, KEYS + n, [=] __device__(size_t i) {
        return a.out[i] != row_of(a.merged[i]) || (i && a.merged[i - 1] >= a.merged[i]);
    });
}

/* The copy gives each range as many threads as suit its known length. */
static void time_ranges(arrays a, const char *size, size_t n, size_t span) {
    size_t lanes = span < 32 ? 8 : 32;
    for_each_index(n, [=] __device__(size_t i) {
        a.queries[i] = a.keys[rank_of(i, span)];
        a.others[i] = a.keys[rank_of(i, span) + span - 1];
    });
    auto search_and_copy = [&] {
        size_t bytes = SCRATCH_BYTES;
        thrust::lower_bound(policy, a.keys, a.keys + KEYS, a.queries, a.queries + n, a.firsts);
        thrust::upper_bound(policy, a.keys, a.keys + KEYS, a.others, a.others + n, a.ends);
        for_each_index(n, [=] __device__(size_t i) { a.ends[i] -= a.firsts[i]; });
        cub::DeviceScan::ExclusiveSum(a.scratch, bytes, a.ends, a.places, (int)n + 1);
        int shift = __builtin_ctzll(lanes);
        for_each_index(n * lanes, [=] __device__(size_t thread) {
            size_t i = thread >> shift;
            for (size_t k = thread & (lanes - 1); k < a.ends[i]; k += lanes)
                a.out[a.places[i] + k] = a.rows[a.firsts[i] + k];
        });
    };
    report("range" + std::to_string(span) + "-" + size, "Thrust then copy", search_and_copy, n * span,
           [=] __device__(size_t at) { return a.out[at] != a.rows[rank_of(at / span, span) + at % span]; });
}

int main() {
    arrays a;
    for_each_index(KEYS, [=] __device__(size_t i) { a.keys[i] = hk_random_at(0, i); });
    thrust::sort(thrust::device, a.keys, a.keys + KEYS);
    for_each_index(KEYS, [=] __device__(size_t i) { a.rows[i] = row_of(a.keys[i]); });
    const std::pair<const char *, size_t> sizes[] = {{"1K", 1000}, {"64K", 64 * K}, {"1M", M}, {"16M", MOST}};
    for (auto [size, n] : sizes) time_gets(a, size, n);
    for (auto [size, n] : sizes) time_puts(a, size, n);
    time_ranges(a, "1M", M, 8);
    time_ranges(a, "16M", MOST, 8);
    time_ranges(a, "1M", M, 100);
}

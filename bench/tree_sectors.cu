/* Looks up the same queries as given, sorted and as hk_table_regroup orders them, with regrouping off, and prints the
 * accesses that the cost model predicts for each. bench/tree-sectors puts the profiler's counts beside them. */
#include "bench/tables_data.h"

#include <cuda_profiler_api.h>

#include <algorithm>
#include <cstdio>
#include <vector>

constexpr size_t KEYS = 1 << 26, QUERIES = 1 << 20, BLOCK = 256;

static void require(bool right) {
    if (right) return;
    fprintf(stderr, "failed: %s; %s\n", hk_last_error(), cudaGetErrorString(cudaGetLastError()));
    exit(1);
}

static __global__ void draw_keys(int64_t *keys) {
    size_t i = (size_t)blockIdx.x * BLOCK + threadIdx.x;
    keys[i] = (int64_t)hk_random_at(0, i);
}

static __global__ void draw_queries(hk_sample sample, const int64_t *sorted, int64_t *queries) {
    size_t i = (size_t)blockIdx.x * BLOCK + threadIdx.x;
    queries[i] = sorted[hk_sample_id(&sample, i)];
}

/* `room` is on the GPU, for the queries and their rows. */
static void look_up(hk_table *table, const char *draw, const char *order, const std::vector<int64_t> &queries,
                    int64_t *room) {
    hk_regroup_plan plan = {sizeof plan};
    std::vector<int64_t> rows(QUERIES);
    require(hk_table_regroup(table, queries.data(), QUERIES, nullptr, &plan, HK_HOST) == HK_OK);
    cudaMemcpy(room, queries.data(), QUERIES * sizeof *room, cudaMemcpyHostToDevice);
    cudaProfilerStart();
    require(hk_table_get(table, room, QUERIES, room + QUERIES, nullptr, nullptr, nullptr) == HK_OK);
    cudaMemcpy(rows.data(), room + QUERIES, QUERIES * sizeof *room, cudaMemcpyDeviceToHost);
    cudaProfilerStop();
    require(rows == queries);
    printf("%s,%s,%lu,%lu\n", draw, order, plan.accesses_before, plan.lower_bound);
}

int main() {
    hk_table_options options = {.size = sizeof options, .dtype = HK_INT64, .device = "cuda", .index = HK_INDEX_ORDERED};
    hk_table *table;
    int64_t *keys, *room;
    size_t stored = KEYS;
    require(!cudaMalloc(&keys, KEYS * sizeof *keys) && !cudaMalloc(&room, 2 * QUERIES * sizeof *room));
    draw_keys<<<KEYS / BLOCK, BLOCK>>>(keys);
    require(!hk_table_create(&options, &table) && !hk_table_set_regrouping(table, HK_REGROUP_OFF) &&
            !hk_table_put(table, keys, KEYS, keys, nullptr) && !hk_table_items(table, keys, nullptr, &stored, nullptr));
    const std::pair<const char *, hk_draw> draws[] = {{"uniform", HK_DRAW_UNIFORM},
                                                      {"zipf", HK_DRAW_ZIPF},
                                                      {"clustered", HK_DRAW_CLUSTERED},
                                                      {"sorted", HK_DRAW_SORTED}};
    for (auto [name, draw] : draws) {
        std::vector<int64_t> queries(QUERIES), assigned(QUERIES);
        draw_queries<<<QUERIES / BLOCK, BLOCK>>>(hk_sample{.n = QUERIES, .draw = draw, .range = KEYS}, keys, room);
        cudaMemcpy(queries.data(), room, QUERIES * sizeof *room, cudaMemcpyDeviceToHost);
        require(hk_table_regroup(table, queries.data(), QUERIES, assigned.data(), nullptr, HK_HOST) == HK_OK);
        for (int64_t &place : assigned) place = queries[place];
        look_up(table, name, "given", queries, room);
        std::sort(queries.begin(), queries.end());
        look_up(table, name, "sorted", queries, room);
        look_up(table, name, "assigned", assigned, room);
    }
    hk_table_close(table);
}

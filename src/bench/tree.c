/* The ordered suite. Cases on one shape of table stand together, those that change it last, so that it is built once.
 */
#include "bench/tree.h"

enum { K = 1 << 10, M = 1 << 20 };

#define ORDERED .row_words = 1, .index = HK_INDEX_ORDERED

/* One case for each way to draw queries. */
#define EACH_DRAW(prefix, suffix, ...)                                                                 \
    {prefix "uniform" suffix, __VA_ARGS__}, {prefix "zipf" suffix, __VA_ARGS__, .draw = HK_DRAW_ZIPF}, \
        {prefix "clustered" suffix, __VA_ARGS__, .draw = HK_DRAW_CLUSTERED}, {                         \
        prefix "sorted" suffix, __VA_ARGS__, .draw = HK_DRAW_SORTED                                    \
    }

static const hk_table_shape loaded = {.keys = 64 * M, ORDERED, .puts = 1};
static const hk_table_shape roomy = {.keys = 64 * M, ORDERED, .puts = 1, .spare = 16 * M};
static const hk_table_shape grown = {.keys = 64 * M, ORDERED, .puts = 64, .spare = 16 * M};
static const hk_table_shape pairs = {
    .keys = 64 * M, ORDERED, .puts = 1, .spare = 16 * M, .key = HK_KEY_PAIR, .entities = 64 * K};
static const hk_table_shape hashed = {.keys = 64 * M, .row_words = 1};

static const hk_table_case gpu_cases[] = {
    {"tree/get-1K", hk_time_tree_gets, &loaded, .n = 1000},
    {"tree/get-64K", hk_time_tree_gets, &loaded, .n = 64 * K},
    {"tree/get-1M", hk_time_tree_gets, &loaded, .n = M},
    {"tree/get-16M", hk_time_tree_gets, &loaded, .n = 16 * M},
    {"tree/cold-get-64K", hk_time_tree_gets, &loaded, .n = 64 * K, .fresh = true},
    {"tree/floor-1M", hk_time_floors, &loaded, .n = M},
    {"tree/floor-16M", hk_time_floors, &loaded, .n = 16 * M},
    {"tree/rank-1M", hk_time_ranks, &loaded, .n = M},
    {"tree/rank-16M", hk_time_ranks, &loaded, .n = 16 * M},
    {"tree/count-1M", hk_time_counts, &loaded, .n = M, .span = M},
    {"tree/range8-1M", hk_time_ranges, &loaded, .n = M, .span = 8},
    {"tree/range8-16M", hk_time_ranges, &loaded, .n = 16 * M, .span = 8},
    {"tree/range100-1M", hk_time_ranges, &loaded, .n = M, .span = 100},
    {"tree/range63M-1", hk_time_ranges, &loaded, .n = 1, .span = 63 * M},
    {"tree/aggregate8-1M", hk_time_aggregates, &loaded, .n = M, .span = 8},
    {"tree/aggregate100-1M", hk_time_aggregates, &loaded, .n = M, .span = 100},
    {"tree/aggregate63M-1", hk_time_aggregates, &loaded, .n = 1, .span = 63 * M},
    {"tree/running100-1M", hk_time_running, &loaded, .n = M, .span = 100},
    {"tree/running8-1M", hk_time_running, &loaded, .n = M, .span = 8},
    {"tree/running16K-4K", hk_time_running, &loaded, .n = 4 * K, .span = 16 * (size_t)K},
    {"tree/host-get-1", hk_time_host_gets, &loaded, .n = 1},
    {"tree/host-get-32", hk_time_host_gets, &loaded, .n = 32},
    {"tree/host-get-1000", hk_time_host_gets, &loaded, .n = 1000},
    EACH_DRAW("tree/regroup-", "-256K", hk_time_regrouping, &loaded, .n = 256 * K),
    {"tree/regroup-uniform-512K", hk_time_regrouping, &loaded, .n = 512 * K},
    EACH_DRAW("tree/regroup-", "-1M", hk_time_regrouping, &loaded, .n = M),
    EACH_DRAW("tree/regroup-", "-4M", hk_time_regrouping, &loaded, .n = 4 * M),
    EACH_DRAW("tree/regroup-", "-16M", hk_time_regrouping, &loaded, .n = 16 * M),
    EACH_DRAW("tree/assign-", "-1M", hk_time_assignment, &loaded, .n = M),
    {"tree/topk-10", hk_time_best_rows, &loaded, .n = 10},
    {"tree/topk-1M", hk_time_best_rows, &loaded, .n = M},
    {"tree/topk-rising-10", hk_time_best_rows, &loaded, .n = 10, .draw = HK_DRAW_SORTED},
    {"tree/topk-rising-1M", hk_time_best_rows, &loaded, .n = M, .draw = HK_DRAW_SORTED},
    {"tree/delete-1M", hk_time_deletes, &loaded, .n = M},
    {"tree/delete-16M", hk_time_deletes, &loaded, .n = 16 * M},
    {"tree/load-64M", hk_time_load, &loaded, .n = 64 * M},
    {"tree/grow-64M", hk_time_growth, &loaded, .n = M},
    {"tree/put-1K", hk_time_new_keys, &roomy, .n = 1000},
    {"tree/put-64K", hk_time_new_keys, &roomy, .n = 64 * K},
    {"tree/put-1M", hk_time_new_keys, &roomy, .n = M},
    {"tree/put-16M", hk_time_new_keys, &roomy, .n = 16 * M},
    {"tree/overwrite-1M", hk_time_overwrites, &roomy, .n = M},
    {"tree/add-1M", hk_time_adds, &roomy, .n = M},
    {"tree/grown-get-1M", hk_time_tree_gets, &grown, .n = M},
    {"tree/grown-get-16M", hk_time_tree_gets, &grown, .n = 16 * M},
    {"tree/grown-put-1M", hk_time_new_keys, &grown, .n = M},
    {"tree/pair-get-1M", hk_time_tree_gets, &pairs, .n = M},
    {"tree/pair-get-16M", hk_time_tree_gets, &pairs, .n = 16 * M},
    {"tree/pair-floor-1M", hk_time_floors, &pairs, .n = M},
    {"tree/pair-floor-16M", hk_time_floors, &pairs, .n = 16 * M},
    {"tree/pair-range8-1M", hk_time_ranges, &pairs, .n = M, .span = 8},
    {"tree/pair-put-1M", hk_time_new_keys, &pairs, .n = M},
    {"tree/topk-hash-10", hk_time_best_rows, &hashed, .n = 10},
    {"tree/topk-hash-1M", hk_time_best_rows, &hashed, .n = M},
};

static const hk_table_shape cpu_loaded = {.keys = 16 * M, ORDERED, .puts = 1};
static const hk_table_shape cpu_roomy = {.keys = 16 * M, ORDERED, .puts = 1, .spare = 4 * M};
static const hk_table_shape cpu_pairs = {.keys = 16 * M, ORDERED, .puts = 1, .key = HK_KEY_PAIR, .entities = 16 * K};
static const hk_table_shape cpu_hashed = {.keys = 16 * M, .row_words = 1};

static const hk_table_case cpu_cases[] = {
    {"tree/cpu-get-1", hk_time_tree_gets, &cpu_loaded, .n = 1, .fresh = true},
    {"tree/cpu-get-1000", hk_time_tree_gets, &cpu_loaded, .n = 1000, .fresh = true},
    {"tree/cpu-get-1M-threads-1", hk_time_tree_gets, &cpu_loaded, .n = M, .fresh = true, .threads = 1},
    {"tree/cpu-get-1M", hk_time_tree_gets, &cpu_loaded, .n = M, .fresh = true},
    {"tree/cpu-floor-1M", hk_time_floors, &cpu_loaded, .n = M, .fresh = true},
    {"tree/cpu-rank-1M", hk_time_ranks, &cpu_loaded, .n = M, .fresh = true},
    {"tree/cpu-range8-1M", hk_time_ranges, &cpu_loaded, .n = M, .span = 8},
    {"tree/cpu-aggregate8-1M", hk_time_aggregates, &cpu_loaded, .n = M, .span = 8},
    {"tree/cpu-aggregate15M-1", hk_time_aggregates, &cpu_loaded, .n = 1, .span = 15 * M},
    {"tree/cpu-range100-256K", hk_time_ranges, &cpu_loaded, .n = 256 * K, .span = 100},
    {"tree/cpu-aggregate100-256K", hk_time_aggregates, &cpu_loaded, .n = 256 * K, .span = 100},
    {"tree/cpu-running100-256K", hk_time_running, &cpu_loaded, .n = 256 * K, .span = 100},
    EACH_DRAW("tree/cpu-regroup-", "-64K", hk_time_regrouping, &cpu_loaded, .n = 64 * K),
    EACH_DRAW("tree/cpu-regroup-", "-4M", hk_time_regrouping, &cpu_loaded, .n = 4 * M),
    EACH_DRAW("tree/cpu-assign-", "-1M", hk_time_assignment, &cpu_loaded, .n = M),
    {"tree/cpu-topk-10", hk_time_best_rows, &cpu_loaded, .n = 10},
    {"tree/cpu-topk-1M", hk_time_best_rows, &cpu_loaded, .n = M},
    {"tree/cpu-topk-rising-10", hk_time_best_rows, &cpu_loaded, .n = 10, .draw = HK_DRAW_SORTED},
    {"tree/cpu-topk-rising-1M", hk_time_best_rows, &cpu_loaded, .n = M, .draw = HK_DRAW_SORTED},
    {"tree/cpu-delete-1M", hk_time_deletes, &cpu_loaded, .n = M},
    {"tree/cpu-load-16M", hk_time_load, &cpu_loaded, .n = 16 * M},
    {"tree/cpu-grow-16M", hk_time_growth, &cpu_loaded, .n = 256 * K},
    {"tree/cpu-put-1", hk_time_new_keys, &cpu_roomy, .n = 1},
    {"tree/cpu-put-1K", hk_time_new_keys, &cpu_roomy, .n = 1000},
    {"tree/cpu-put-1M", hk_time_new_keys, &cpu_roomy, .n = M},
    {"tree/cpu-pair-get-1M", hk_time_tree_gets, &cpu_pairs, .n = M, .fresh = true},
    {"tree/cpu-pair-floor-1M", hk_time_floors, &cpu_pairs, .n = M, .fresh = true},
    {"tree/cpu-topk-hash-10", hk_time_best_rows, &cpu_hashed, .n = 10},
    {"tree/cpu-topk-hash-1M", hk_time_best_rows, &cpu_hashed, .n = M},
};

hk_status hk_bench_tree(hk_bench *bench) {
    if (bench->queue.device == HK_CPU) return hk_rig_run(bench, cpu_cases, HK_COUNT(cpu_cases));
    return hk_rig_run(bench, gpu_cases, HK_COUNT(gpu_cases));
}

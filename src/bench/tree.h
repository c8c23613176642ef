/* The methods of the ordered benchmarks, which run on the table suite's rig. */
#ifndef HK_BENCH_TREE_H
#define HK_BENCH_TREE_H

#include "bench/tables.h"

/* tree_reads.c */
hk_table_method hk_time_tree_gets, hk_time_floors, hk_time_ranks, hk_time_counts, hk_time_ranges, hk_time_aggregates,
    hk_time_running, hk_time_regrouping, hk_time_assignment;
/* tree_writes.c */
hk_table_method hk_time_load, hk_time_growth, hk_time_new_keys;
/* tree_topk.c */
hk_table_method hk_time_best_rows;

#endif

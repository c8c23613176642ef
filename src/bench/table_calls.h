/* Times every table call, on tables of odd shapes and in batches of odd sizes, wherever the tables are. */
#ifndef HK_BENCH_TABLE_CALLS_H
#define HK_BENCH_TABLE_CALLS_H

#include "bench/bench.h"

typedef struct {
    hk_status (*make)(void *context, const char *name, const hk_table_options *options, hk_table **table);
    void *context;
    const char *pattern; /* a glob of case names */
    double seconds;      /* for each */
    bool only_makes;     /* for a PE that serves */
    hk_bench *bench;     /* If there is one, it picks the cases and reports them. */
} hk_table_sweep;

/* Prints a line for each case: its name, its median in microseconds, and a digest of its results. */
HK_EXTERN hk_status hk_sweep_table_calls(const hk_table_sweep *sweep);

#endif

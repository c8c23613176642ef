/* Times every table call, on tables of odd shapes and in batches of odd sizes, wherever the tables are. */
#ifndef HK_BENCH_TABLE_CALLS_H
#define HK_BENCH_TABLE_CALLS_H

#include "hotkeel.h"

typedef hk_status table_maker(void *context, const char *name, const hk_table_options *options, hk_table **table);

typedef struct {
    table_maker *make;
    void *context;
    const char *pattern; /* a glob of case names */
    double seconds;      /* for each */
    bool only_makes;     /* for a PE that serves */
} table_sweep;

/* Prints a line for each case: its name, its median in microseconds, and a digest of its results. */
hk_status sweep_table_calls(const table_sweep *sweep);

#endif

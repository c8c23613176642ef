/* The harness of `hotkeel bench`. A suite checks each case's answer, times it, and reports it beside its floor. */
#ifndef HK_BENCH_BENCH_H
#define HK_BENCH_BENCH_H

#include "device/device.h"
#include <stdio.h>

typedef struct {
    hk_queue queue; /* The device, already entered, and a stream on it. */
    const hk_runtime *runtime;
    const char *pattern;
    FILE *csv;
    size_t reported;
    hk_event start, end;
} hk_bench;

typedef struct {
    double median_us, p99_us;
} hk_timing;

typedef struct {
    const char *name;
    hk_timing timing;
    double floor_us;      /* Only moving the bytes; 0 if there is no such figure. */
    const char *baseline; /* The plain way to do the job, or NULL. */
    double baseline_us;
    const char *note; /* Or NULL. */
} hk_bench_result;

typedef hk_status hk_bench_step(void *context);
typedef hk_status hk_bench_suite(hk_bench *bench);

/* Runs `suites` on the device named. `pattern` is NULL, or prefixes or globs of case names, separated by commas.
 * Results go to standard output, and to `csv_path` unless it is NULL. */
HK_EXTERN hk_status hk_bench_run(hk_bench_suite *const *suites, size_t count, const char *device, const char *pattern,
                                 const char *csv_path);

HK_EXTERN bool hk_bench_wants(const hk_bench *bench, const char *name);

/* Times `call` between two events on the bench's stream, after a warm-up. `prepare`, or NULL, runs untimed before each.
 */
HK_EXTERN hk_status hk_bench_time(hk_bench *bench, hk_bench_step *prepare, hk_bench_step *call, void *context,
                                  size_t repeats, hk_timing *timing);

/* The same by the wall clock, for calls that have finished when they return. */
HK_EXTERN hk_status hk_bench_time_host(hk_bench_step *prepare, hk_bench_step *call, void *context, size_t repeats,
                                       hk_timing *timing);

/* Sorts `samples_us`. */
HK_EXTERN hk_timing hk_bench_summarise(double *samples_us, size_t count);

HK_EXTERN void hk_bench_report(hk_bench *bench, const hk_bench_result *result);

HK_EXTERN hk_bench_suite hk_bench_tables, hk_bench_tree, hk_bench_scan, hk_bench_topk, hk_bench_table_calls;

#endif

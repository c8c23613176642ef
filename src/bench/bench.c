#include "bench/bench.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

bool hk_bench_wants(const hk_bench *bench, const char *name) {
    if (!bench->pattern) return true;
    for (const char *part = bench->pattern;; part++) {
        char glob[256];
        size_t length = strcspn(part, ",");
        (void)snprintf(glob, sizeof glob, "%.*s*", (int)length, part);
        if (fnmatch(glob, name, 0) == 0) return true;
        part += length;
        if (!*part) return false;
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

hk_timing hk_bench_summarise(double *samples_us, size_t count) {
    qsort(samples_us, count, sizeof *samples_us, ascending);
    return (hk_timing){samples_us[count / 2], samples_us[count * 99 / 100]};
}

/* By events if there is a bench, else by the wall clock. */
static hk_status time_once(hk_bench *bench, hk_bench_step *call, void *context, double *us) {
    if (!bench) {
        uint64_t start = hk_now_ns();
        HK_TRY(call(context));
        *us = (double)(hk_now_ns() - start) / 1e3;
        return HK_OK;
    }
    HK_TRY(bench->runtime->event_record(bench->start, bench->queue.stream));
    HK_TRY(call(context));
    HK_TRY(bench->runtime->event_record(bench->end, bench->queue.stream));
    HK_TRY(bench->runtime->event_wait(bench->end));
    return bench->runtime->event_elapsed_us(bench->start, bench->end, us);
}

hk_status hk_bench_time(hk_bench *bench, hk_bench_step *prepare, hk_bench_step *call, void *context, size_t repeats,
                        hk_timing *timing) {
    size_t warm_up = 1 + repeats / 8;
    double *samples;
    HK_TRY(hk_malloc(warm_up + repeats, sizeof *samples, &samples));
    hk_status status = HK_OK;
    for (size_t i = 0; i < warm_up + repeats && status == HK_OK; i++) {
        if (prepare) status = prepare(context);
        if (status == HK_OK) status = time_once(bench, call, context, &samples[i]);
    }
    if (status == HK_OK) *timing = hk_bench_summarise(samples + warm_up, repeats);
    free(samples);
    return status;
}

hk_status hk_bench_time_host(hk_bench_step *prepare, hk_bench_step *call, void *context, size_t repeats,
                             hk_timing *timing) {
    return hk_bench_time(NULL, prepare, call, context, repeats, timing);
}

void hk_bench_report(hk_bench *bench, const hk_bench_result *result) {
    char floor[32] = "", baseline[32] = "";
    if (result->floor_us > 0) (void)snprintf(floor, sizeof floor, "%.2f", result->floor_us);
    if (result->baseline) (void)snprintf(baseline, sizeof baseline, "%.2f", result->baseline_us);
    const char *against = result->baseline ? result->baseline : "", *note = result->note ? result->note : "";
    if (!bench->reported++) printf("%-36s %10s %10s %10s %11s\n", "microseconds", "median", "p99", "floor", "baseline");
    printf("%-36s %10.2f %10.2f %10s %11s  %s%s%s\n", result->name, result->timing.median_us, result->timing.p99_us,
           floor, baseline, against, *against && *note ? "; " : "", note);
    (void)fflush(stdout);
    if (bench->csv)
        (void)fprintf(bench->csv, "%s,%.2f,%.2f,%s,\"%s\",%s,\"%s\"\n", result->name, result->timing.median_us,
                      result->timing.p99_us, floor, against, baseline, note);
}

static hk_status run_suites(hk_bench *bench, hk_bench_suite *const *suites, size_t count) {
    hk_device_info info;
    HK_TRY(hk_device_describe(bench->queue.device, &info));
    HK_TRY(bench->runtime->stream_create(&bench->queue.stream));
    HK_TRY(bench->runtime->event_create(true, &bench->start));
    HK_TRY(bench->runtime->event_create(true, &bench->end));
    printf("hotkeel %s on %s\n", HK_VERSION, info.name);
    if (bench->csv) (void)fputs("case,median_us,p99_us,floor_us,baseline,baseline_us,note\n", bench->csv);
    for (size_t i = 0; i < count; i++) HK_TRY(suites[i](bench));
    if (bench->reported) return HK_OK;
    return hk_fail(HK_EINVAL, "no case on this device matches \"%s\"", bench->pattern ? bench->pattern : "*");
}

hk_status hk_bench_run(hk_bench_suite *const *suites, size_t count, const char *device, const char *pattern,
                       const char *csv_path) {
    hk_bench bench = {.pattern = pattern};
    hk_scope scope;
    HK_TRY(hk_device_find(device, &bench.queue.device));
    HK_TRY(hk_device_enter(bench.queue.device, &scope));
    bench.runtime = hk_runtime_of(bench.queue.device);
    bool writable = !csv_path || (bench.csv = fopen(csv_path, "w"));
    hk_status status = writable ? run_suites(&bench, suites, count) : HK_OK;
    if (bench.csv && fclose(bench.csv) != 0) writable = false;
    if (!writable) status = hk_fail(HK_EIO, "cannot write %s: %s", csv_path, strerror(errno));
    bench.runtime->event_destroy(bench.start);
    bench.runtime->event_destroy(bench.end);
    bench.runtime->stream_destroy(bench.queue.stream);
    hk_device_leave(&scope);
    return status;
}

/* Scans and reductions, each beside a copy of as many bytes as it moves. */
#include "base/mix.h"
#include "bench/bench.h"
#include "device/threads.h"
#include "scan/job.h"

#include <math.h>
#include <stdlib.h>

#define K ((size_t)1 << 10)
#define M ((size_t)1 << 20)

/* The input repeats after PERIOD numbers, so the host need not hold it all. */
enum { PERIOD = 1000003, CHECKED_ROWS = 1 << 19, WINDOW = 1 << 20, MOST_DIM = 64 };

typedef enum { ROWS, OFFSETS, HEADS } segment_form;

typedef struct {
    size_t rows, dim;
    size_t length; /* 0 draws lengths from a power law: one in k is longer than k. */
    segment_form form;
    hk_dtype dtype, out_dtype;
    hk_op op;
    bool reduce, reverse;
    bool against_general_path;
    bool one_thread;
    bool swept; /* Timed as its caller sees it, on an idle stream. */
} scan_case;

typedef struct {
    hk_bench *bench;
    size_t array_bytes;
    char *in, *out, *marks; /* On the device. */
    char *period, *window;
    size_t *offsets;
    scan_case now;
    hk_scan_options options;
    hk_dtype out_dtype;
    size_t segments, moved_bytes;
    size_t window_first, window_end; /* The results that `window` holds. */
    char note[48];
} workspace;

/* ---- Inputs ---- */

static hk_status transfer(const workspace *work, void *to, const void *from, size_t bytes) {
    return work->bench->runtime->copy(work->bench->queue, to, from, bytes);
}

static hk_status make_input(workspace *work) {
    const scan_case *now = &work->now;
    size_t each = hk_dtype_bytes(now->dtype), bytes = now->rows * now->dim * each;
    for (size_t i = 0; i < hk_min(PERIOD, now->rows * now->dim); i++) {
        uint64_t bits = hk_random_at(1, i);
        double real = now->op == HK_OP_PROD ? (bits % 2 ? 1 : -1) : (double)(bits >> 11) * 0x1p-53;
        if (now->dtype == HK_FLOAT16 && now->op == HK_OP_SUM) real /= 64;
        if (hk_dtype_is_float(now->dtype)) bits = hk_double_bits(real);
        if (now->dtype == HK_BOOL)
            work->period[i] = (char)(bits % 2);
        else
            hk_store_wide(now->dtype, work->period, i,
                          now->op == HK_OP_PROD && !hk_dtype_is_float(now->dtype) ? bits | 1 : bits);
    }
    HK_TRY(transfer(work, work->in, work->period, hk_min(PERIOD * each, bytes)));
    for (size_t done = PERIOD * each; done < bytes; done *= 2)
        HK_TRY(transfer(work, work->in + done, work->in, hk_min(done, bytes - done)));
    return HK_OK;
}

static hk_status upload_heads(workspace *work) {
    uint8_t *heads;
    HK_TRY(hk_malloc(work->now.rows, 1, &heads));
    memset(heads, 0, work->now.rows);
    for (size_t s = 0; s < work->segments; s++) heads[work->offsets[s]] = 1;
    hk_status status = transfer(work, work->marks, heads, work->now.rows);
    free(heads);
    return status;
}

static hk_status make_segments(workspace *work) {
    const scan_case *now = &work->now;
    size_t count = 0, marks_bytes = 0;
    for (size_t end = 0; end < now->rows;) {
        size_t length = now->length ? now->length : ((size_t)1 << 40) / (65536 + (hk_random_at(2, count) >> 24));
        work->offsets[++count] = end = hk_min(end + hk_max(length, 1), now->rows);
    }
    work->segments = count;
    work->options = (hk_scan_options){.size = sizeof work->options,
                                      .op = now->op,
                                      .out_dtype = now->out_dtype,
                                      .dim = now->dim,
                                      .reverse = now->reverse};
    if (now->form == ROWS) {
        work->options.length = count > 1 ? now->length : 0;
    } else if (now->form == HEADS) {
        work->options.heads = (const uint8_t *)work->marks;
        marks_bytes = now->rows;
        HK_TRY(upload_heads(work));
    } else {
        work->options.offsets = work->marks;
        work->options.segments = count;
        marks_bytes = (count + 1) * sizeof(int64_t);
        HK_TRY(transfer(work, work->marks, work->offsets, marks_bytes));
    }
    HK_TRY(hk_scan_out_dtype(now->dtype, &work->options, &work->out_dtype));
    size_t out_bytes = (now->reduce ? count : now->rows) * hk_dtype_bytes(work->out_dtype);
    work->moved_bytes = (now->rows * hk_dtype_bytes(now->dtype) + out_bytes) * now->dim + marks_bytes;
    return HK_OK;
}

/* ---- Checking ---- */

static uint64_t plain_step(hk_op op, hk_dtype dtype, uint64_t a, uint64_t b) {
    double x = hk_bits_double(a), y = hk_bits_double(b);
    bool real = hk_dtype_is_float(dtype), less = real ? x < y : dtype == HK_UINT64 ? a < b : (int64_t)a < (int64_t)b;
    switch (op) {
    case HK_OP_PROD: return real ? hk_double_bits(x * y) : a * b;
    case HK_OP_MIN: return less ? a : b;
    case HK_OP_MAX: return less ? b : a;
    case HK_OP_AND: return a & b;
    case HK_OP_OR: return a | b;
    case HK_OP_XOR: return a ^ b;
    default: return hk_add_wide(dtype, a, b);
    }
}

static hk_status check_result(workspace *work, size_t i, uint64_t wanted) {
    size_t each = hk_dtype_bytes(work->out_dtype);
    if (i < work->window_first || i >= work->window_end) {
        size_t results = (work->now.reduce ? work->segments : work->now.rows) * work->now.dim;
        work->window_first = i - i % WINDOW;
        work->window_end = hk_min(work->window_first + WINDOW, results);
        HK_TRY(transfer(work, work->window, work->out + work->window_first * each,
                        (work->window_end - work->window_first) * each));
    }
    uint64_t got = hk_load_wide(work->out_dtype, work->window, i - work->window_first);
    double slack = fabs(hk_bits_double(wanted)) * (each == 2 ? 1e-2 : 2e-6) + 1e-7;
    bool right = hk_dtype_is_float(work->out_dtype) ? fabs(hk_bits_double(got) - hk_bits_double(wanted)) <= slack
                                                    : !((got ^ wanted) & hk_dtype_mask(each));
    return right ? HK_OK : hk_fail(HK_EDEVICE, "result %zu is wrong", i);
}

static hk_status check_segment(workspace *work, size_t segment) {
    const scan_case *now = &work->now;
    hk_dtype dtype = now->dtype == HK_BOOL ? HK_UINT8 : now->dtype;
    size_t first = work->offsets[segment], rows = work->offsets[segment + 1] - first;
    uint64_t totals[MOST_DIM] = {0};
    for (size_t k = 0; k < rows; k++)
        for (size_t column = 0; column < now->dim; column++) {
            size_t i = (first + (now->reverse ? rows - 1 - k : k)) * now->dim + column;
            uint64_t item = hk_load_wide(dtype, work->period, i % PERIOD);
            totals[column] = k ? plain_step(now->op, dtype, totals[column], item) : item;
            if (!now->reduce) HK_TRY(check_result(work, i, totals[column]));
        }
    for (size_t column = 0; now->reduce && column < now->dim; column++)
        HK_TRY(check_result(work, segment * now->dim + column,
                            now->op == HK_OP_MEAN ? hk_mean_of(totals[column], rows) : totals[column]));
    return HK_OK;
}

/* Checks the whole of every segment that comes near either end. */
static hk_status check(workspace *work) {
    size_t near = CHECKED_ROWS / work->now.dim;
    HK_TRY(hk_sync(work->bench->queue.device, work->bench->queue.stream));
    work->window_end = 0;
    for (size_t s = 0; s < work->segments; s++)
        if (work->offsets[s] < near || work->offsets[s + 1] + near > work->now.rows) HK_TRY(check_segment(work, s));
    return HK_OK;
}

/* ---- Timing ---- */

static hk_status call(void *context) {
    const workspace *work = context;
    return (work->now.reduce ? hk_reduce : hk_scan)(work->in, work->now.dtype, work->now.rows, work->out,
                                                    &work->options, work->bench->queue.stream);
}

static hk_status call_general_path(void *context) {
    const workspace *work = context;
    hk_scan_job job;
    HK_TRY(hk_scan_plan(work->in, work->now.dtype, work->now.rows, work->out, &work->options, work->now.reduce, &job));
    job.general_path = true;
    return hk_scan_run(&job, work->bench->queue.stream);
}

static hk_status copy(void *context) {
    const workspace *work = context;
    return transfer(work, work->out, work->in, work->moved_bytes / 2);
}

/* Keeps a GPU busy while the next call is issued, so that the events time the device alone, not the host's launch.
 * It also empties the L2 cache. */
static hk_status occupy(void *context) {
    const workspace *work = context;
    if (work->bench->queue.device == HK_CPU || work->now.swept) return HK_OK;
    return work->bench->runtime->fill(work->bench->queue, work->marks + work->array_bytes - 64 * M, 0, 64 * M);
}

static hk_status check_and_time(workspace *work, hk_bench_step *step, size_t repeats, hk_timing *timing) {
    HK_TRY(
        work->bench->runtime->fill(work->bench->queue, work->out, 0xff, hk_min(work->moved_bytes, work->array_bytes)));
    HK_TRY(step(work));
    HK_TRY(check(work));
    return hk_bench_time(work->bench, occupy, step, work, repeats, timing);
}

/* What a caller sees who waits for each result: the launch too, and a cache that the last call left warm. */
static hk_status note_idle_time(workspace *work, size_t repeats, hk_bench_result *result) {
    hk_timing idle;
    HK_TRY(hk_bench_time(work->bench, NULL, call, work, repeats, &idle));
    (void)snprintf(work->note, sizeof work->note, "%.1f on an idle stream", idle.median_us);
    result->note = work->note;
    return HK_OK;
}

static hk_status measure(workspace *work, hk_bench_result *result) {
    HK_TRY(make_input(work));
    HK_TRY(make_segments(work));
    size_t repeats = work->moved_bytes > (work->now.swept ? M : 32 * M) ? 25 : 301;
    hk_timing floor, general;
    HK_TRY(check_and_time(work, call, repeats, &result->timing));
    HK_TRY(hk_bench_time(work->bench, occupy, copy, work, repeats, &floor));
    result->floor_us = floor.median_us;
    if (work->bench->queue.device != HK_CPU && !work->now.swept) HK_TRY(note_idle_time(work, repeats, result));
    if (!work->now.against_general_path) return HK_OK;
    HK_TRY(check_and_time(work, call_general_path, repeats, &general));
    result->baseline = "one path for all segments";
    result->baseline_us = general.median_us;
    return HK_OK;
}

/* Only on first use, so that a run of other suites pays nothing. */
static hk_status allocate(workspace *work) {
    char **arrays[] = {&work->in, &work->out, &work->marks};
    for (size_t i = 0; i < HK_COUNT(arrays); i++) HK_TRY(work->bench->runtime->alloc(work->array_bytes, arrays[i]));
    HK_TRY(hk_runtime_cpu.alloc(work->array_bytes, &work->offsets));
    HK_TRY(hk_malloc(PERIOD, sizeof(uint64_t), &work->period));
    return hk_malloc(WINDOW, sizeof(uint64_t), &work->window);
}

static hk_status run_case(workspace *work, const char *kind, const char *size, scan_case now) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s/%s-%s", now.swept ? "sweep" : "scan", kind, size);
    if (!hk_bench_wants(work->bench, name)) return HK_OK;
    if (!work->window) HK_TRY(allocate(work));
    now.dim = hk_max(now.dim, 1);
    if (!now.dtype) now.dtype = HK_FLOAT32;
    work->now = now;
    hk_bench_result result = {.name = name, .note = now.one_thread ? "one thread" : NULL};
    hk_set_thread_count(now.one_thread);
    hk_status status = measure(work, &result);
    hk_set_thread_count(0);
    if (status != HK_OK) return hk_fail(status, "%s: %s", name, hk_last_error());
    hk_bench_report(work->bench, &result);
    return HK_OK;
}

/* ---- Cases ---- */

static hk_status sweep_lengths(workspace *work, const char *kind, scan_case now) {
    for (now.length = 1; now.length <= now.rows; now.length *= now.length < 4 ? 2 : 4) {
        char size[24];
        (void)snprintf(size, sizeof size, "%zu", now.length);
        HK_TRY(run_case(work, kind, size, now));
    }
    return HK_OK;
}

/* `bytes` of input. A mean is swept over floats only, since that of integers is a float64 sum. */
static hk_status sweep_types(workspace *work, const char *kind, size_t bytes, scan_case now) {
    for (now.dtype = HK_UINT8; now.dtype <= HK_FLOAT64; now.dtype++)
        for (now.op = HK_OP_SUM; now.op <= (now.reduce ? HK_OP_MEAN : HK_OP_XOR); now.op++) {
            if (now.op > HK_OP_MAX && hk_dtype_is_float(now.dtype) != (now.op == HK_OP_MEAN)) continue;
            char types[32];
            (void)snprintf(types, sizeof types, "%s-%s", hk_dtype_name(now.dtype), hk_op_name(now.op));
            now.rows = bytes / hk_dtype_bytes(now.dtype);
            HK_TRY(run_case(work, kind, types, now));
        }
    return HK_OK;
}

typedef struct {
    const char *kind, *size;
    scan_case now;
} named_case;

static hk_status run_gpu_cases(workspace *work) {
    static const named_case cases[] = {
        {"flat", "4K", {.rows = 4 * K, .length = 4 * K}},
        {"flat", "1M", {.rows = M, .length = M}},
        {"flat", "16M", {.rows = 16 * M, .length = 16 * M}},
        {"flat", "256M", {.rows = 256 * M, .length = 256 * M}},
        {"rows", "4096x65536", {.rows = 256 * M, .length = 64 * K}},
        {"rows", "64x4M", {.rows = 256 * M, .length = 4 * M}},
        {"rows", "4Mx64", {.rows = 256 * M, .length = 64}},
        {"segments", "4", {.rows = 64 * M, .length = 4, .form = OFFSETS}},
        {"segments", "32", {.rows = 64 * M, .length = 32, .form = OFFSETS}},
        {"segments", "1024", {.rows = 64 * M, .length = K, .form = OFFSETS}},
        {"segments", "1M", {.rows = 64 * M, .length = M, .form = OFFSETS}},
        {"segments", "skewed", {.rows = 64 * M, .form = OFFSETS}},
        {"form", "heads", {.rows = 64 * M, .form = HEADS}},
        {"form", "reverse", {.rows = 64 * M, .form = OFFSETS, .reverse = true}},
        {"form", "bool", {.rows = 64 * M, .length = M, .dtype = HK_BOOL}},
        {"form", "float16-to-float32", {.rows = 64 * M, .length = M, .dtype = HK_FLOAT16, .out_dtype = HK_FLOAT32}},
        {"paths", "long", {.rows = 64 * M, .length = M, .against_general_path = true}},
        {"paths", "short", {.rows = 64 * M, .length = 64, .against_general_path = true}},
        {"paths", "long-uint8", {.rows = 256 * M, .length = M, .dtype = HK_UINT8, .against_general_path = true}},
        {"paths", "long-reduce", {.rows = 64 * M, .length = M, .reduce = true, .against_general_path = true}},
        {"columns", "2-by-1M", {.rows = 32 * M, .dim = 2, .length = M, .form = OFFSETS}},
        {"columns", "64-by-20", {.rows = M, .dim = 64, .length = 20, .form = OFFSETS}},
        {"columns", "64-by-64K", {.rows = M, .dim = 64, .length = 64 * K, .form = OFFSETS}},
        {"columns", "2-by-100-reduce", {.rows = 32 * M, .dim = 2, .length = 100, .form = OFFSETS, .reduce = true}},
        {"columns", "64-by-20-reduce", {.rows = M, .dim = 64, .length = 20, .form = OFFSETS, .reduce = true}},
        {"columns", "64-by-64K-reduce", {.rows = M, .dim = 64, .length = 64 * K, .form = OFFSETS, .reduce = true}},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++) HK_TRY(run_case(work, cases[i].kind, cases[i].size, cases[i].now));
    HK_TRY(sweep_lengths(work, "length", (scan_case){.rows = 64 * M, .form = OFFSETS}));
    HK_TRY(sweep_lengths(work, "reduce-length", (scan_case){.rows = 64 * M, .form = OFFSETS, .reduce = true}));
    HK_TRY(sweep_types(work, "type", 256 * M, (scan_case){.length = 1000, .form = OFFSETS}));
    return sweep_types(work, "reduce-type", 256 * M, (scan_case){.length = 1000, .form = OFFSETS, .reduce = true});
}

static hk_status run_cpu_cases(workspace *work) {
    static const named_case cases[] = {
        {"cpu-flat", "16M", {.rows = 16 * M, .length = 16 * M}},
        {"cpu-segments", "skewed", {.rows = 16 * M, .form = OFFSETS}},
        {"cpu-columns", "64-by-20-reduce", {.rows = M / 4, .dim = 64, .length = 20, .form = OFFSETS, .reduce = true}},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++) HK_TRY(run_case(work, cases[i].kind, cases[i].size, cases[i].now));
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype++)
        HK_TRY(run_case(work, "cpu-cached", hk_dtype_name(dtype),
                        (scan_case){.rows = 32 * K, .length = 32 * K, .dtype = dtype, .one_thread = true}));
    return sweep_lengths(work, "cpu-reduce-length",
                         (scan_case){.rows = M, .form = OFFSETS, .reduce = true, .one_thread = true});
}

/* Segments x their length x the width of an element. */
static hk_status sweep_shapes(workspace *work, scan_case now) {
    static const size_t shapes[][3] = {{1, 1, 1},      {1, 1009, 1},   {1, 1000003, 1}, /* for every dtype */
                                       {1, 7, 1},      {1, 30011, 1},  {1, 10000019, 1}, {3, 7, 1},
                                       {100003, 7, 1}, {3001, 333, 1}, {1, 100003, 3},   {1009, 11, 37}};
    for (size_t i = 0; i < (now.dtype == HK_FLOAT32 ? HK_COUNT(shapes) : 3); i++) {
        char size[48];
        const size_t *shape = shapes[i];
        (void)snprintf(size, sizeof size, "%s-%zux%zux%zu", hk_dtype_name(now.dtype), shape[0], shape[1], shape[2]);
        now.rows = shape[0] * shape[1], now.length = shape[1], now.dim = shape[2];
        HK_TRY(run_case(work, now.reduce ? "reduce" : "scan", size, now));
    }
    return HK_OK;
}

hk_status hk_bench_scan(hk_bench *bench) {
    bool on_cpu = bench->queue.device == HK_CPU;
    workspace work = {.bench = bench, .array_bytes = (on_cpu ? 128 : 1024) * M};
    hk_status status = on_cpu ? run_cpu_cases(&work) : run_gpu_cases(&work);
    for (int reduce = 0; reduce < 2; reduce++)
        for (hk_dtype dtype = HK_UINT8; status == HK_OK && dtype <= HK_FLOAT64; dtype++)
            status = sweep_shapes(&work, (scan_case){.dtype = dtype, .reduce = reduce, .swept = true});
    bench->runtime->free(work.in, work.array_bytes);
    bench->runtime->free(work.out, work.array_bytes);
    bench->runtime->free(work.marks, work.array_bytes);
    hk_runtime_cpu.free(work.offsets, work.array_bytes);
    free(work.period);
    free(work.window);
    return status;
}

/* The topk/ cases: every shape on every input, sorted or not, and what adaptive scaling is worth. */
#include "bench/topk.h"
#include "base/dtype.h"
#include "base/mix.h"
#include "bench/bench.h"
#include "topk/topk.h"

#include <errno.h>
#include <stdlib.h>

enum { M = 1 << 20, LOGIT_ROWS = 64, GPU_REPEATS = 40, BRIEF_REPEATS = 400, CPU_REPEATS = 9, LARGEST_ON_CPU = 64 * M };

typedef struct {
    const char *name;
    size_t rows, length, k;
} shape;

static const shape shapes[] = {
    {"1M-k2048", 1, M, 2048},
    {"16M-k2048", 1, 16 * M, 2048},
    {"16M-k65536", 1, 16 * M, 65536},
    {"16M-k1M", 1, 16 * M, M},
    {"16M-k8M", 1, 16 * M, 8 * M},
    {"256M-k32", 1, 256 * M, 32},
    {"256M-k2048", 1, 256 * M, 2048},
    {"256M-k1M", 1, 256 * M, M},
    {"1x131072-k50", 1, 131072, 50},
    {"64x131072-k50", 64, 131072, 50},
    {"64x131072-k2048", 64, 131072, 2048},
    {"16x4M-k2048", 16, 4 * M, 2048},
    {"1024x32768-k256", 1024, 32768, 256},
    {"4096x4096-k64", 4096, 4096, 64},
    {"65536x256-k8", 65536, 256, 8},
};

typedef struct {
    void *host, *device;
    size_t bytes;
} mirrored;

typedef struct {
    hk_bench *bench;
    mirrored data, values, indices;
    hk_dtype dtype;
    shape shape;
    hk_topk_method method;
    bool sorted;
    hk_bench_input filled_with; /* What `data` holds, so that cases can share it. */
    shape filled_as;
} suite;

static void release(const suite *s, mirrored *memory) {
    if (memory->device != memory->host) s->bench->runtime->free(memory->device, memory->bytes);
    hk_runtime_cpu.free(memory->host, memory->bytes);
    *memory = (mirrored){0};
}

static hk_status reserve(const suite *s, mirrored *memory, size_t bytes) {
    if (bytes <= memory->bytes) return HK_OK;
    release(s, memory);
    memory->bytes = bytes;
    HK_TRY(hk_runtime_cpu.alloc(bytes, &memory->host));
    memory->device = memory->host;
    return s->bench->queue.device == HK_CPU ? HK_OK : s->bench->runtime->alloc(bytes, &memory->device);
}

static hk_status transfer(const suite *s, void *to, const void *from, size_t bytes) {
    if (to != from) HK_TRY(s->bench->runtime->copy(s->bench->queue, to, from, bytes));
    return s->bench->runtime->stream_wait(s->bench->queue.stream);
}

static size_t data_bytes(const suite *s) { return s->shape.rows * s->shape.length * hk_dtype_bytes(s->dtype); }

static hk_status generate(suite *s, hk_bench_input input) {
    s->dtype = HK_FLOAT32;
    if (s->filled_with == input && s->filled_as.rows == s->shape.rows && s->filled_as.length == s->shape.length)
        return HK_OK;
    HK_TRY(reserve(s, &s->data, data_bytes(s)));
    hk_bench_input_fill(input, s->data.host, s->shape.rows, s->shape.length);
    s->filled_with = input;
    s->filled_as = s->shape;
    return transfer(s, s->data.device, s->data.host, data_bytes(s));
}

static hk_status select_once(void *context) {
    const suite *s = context;
    hk_topk_options options = {.size = sizeof options, .unsorted = !s->sorted};
    return hk_topk_by(s->method, s->data.device, s->dtype, s->shape.rows, s->shape.length, s->shape.k, s->values.device,
                      s->indices.device, &options, s->bench->queue.stream);
}

static hk_status read_once(void *context) {
    const suite *s = context;
    hk_queue queue = s->bench->queue;
    return HK_BACKEND(queue.device, hk_bench_reader)->read(queue, s->data.device, data_bytes(s), s->indices.device);
}

static hk_status time_step(suite *s, hk_bench_step *step, hk_timing *timing) {
    size_t repeats = s->bench->queue.device == HK_CPU ? CPU_REPEATS
                     : data_bytes(s) <= 32 * M        ? BRIEF_REPEATS
                                                      : GPU_REPEATS;
    return hk_bench_time(s->bench, NULL, step, s, repeats, timing);
}

static hk_status check_and_time(suite *s, const char *name, hk_timing *timing) {
    size_t slots = s->shape.rows * s->shape.k, value_bytes = slots * hk_dtype_bytes(s->dtype);
    HK_TRY(reserve(s, &s->values, value_bytes));
    HK_TRY(reserve(s, &s->indices, slots * sizeof(int64_t)));
    HK_TRY(s->bench->runtime->fill(s->bench->queue, s->indices.device, 0xff, slots * sizeof(int64_t)));
    HK_TRY(select_once(s));
    HK_TRY(transfer(s, s->values.host, s->values.device, value_bytes));
    HK_TRY(transfer(s, s->indices.host, s->indices.device, slots * sizeof(int64_t)));
    hk_bench_answer answer = {s->data.host,  s->values.host,  s->indices.host, s->dtype,
                              s->shape.rows, s->shape.length, s->shape.k,      s->sorted};
    bool right;
    HK_TRY(hk_bench_answer_check(&answer, &right));
    return right ? time_step(s, select_once, timing) : hk_fail(HK_EDEVICE, "%s gave a wrong answer", name);
}

static hk_status measure(suite *s, hk_bench_result result) {
    hk_timing floor;
    HK_TRY(check_and_time(s, result.name, &result.timing));
    HK_TRY(time_step(s, read_once, &floor));
    result.floor_us = floor.median_us;
    hk_bench_report(s->bench, &result);
    return HK_OK;
}

/* Without a guess, since a good one leaves radix select little to do. */
static hk_status measure_scaling(suite *s, const char *name) {
    hk_timing unscaled;
    s->method = (hk_topk_method){.guess = HK_GUESS_NEVER, .unscaled = true};
    HK_TRY(check_and_time(s, name, &unscaled));
    s->method.unscaled = false;
    return measure(s, (hk_bench_result){.name = name, .baseline = "unscaled", .baseline_us = unscaled.median_us});
}

typedef enum { PLAIN, SORTED, RADIX_ONLY, VARIANTS } variant;

static bool exists(const suite *s, variant kind, hk_bench_input input) {
    bool on_cpu = s->bench->queue.device == HK_CPU;
    if (on_cpu && s->shape.rows * s->shape.length > LARGEST_ON_CPU) return false;
    if (kind == RADIX_ONLY) return !on_cpu && input <= HK_INPUT_PACKED && s->shape.length > M && s->shape.k == 2048;
    return kind == PLAIN || input <= HK_INPUT_PACKED;
}

static hk_status run_case(suite *s, variant kind, hk_bench_input input) {
    static const char *const prefixes[VARIANTS] = {"", "sorted-", "radix-"};
    char name[64];
    (void)snprintf(name, sizeof name, "topk/%s%s%s", prefixes[kind], hk_bench_input_prefix(input), s->shape.name);
    if (!exists(s, kind, input) || !hk_bench_wants(s->bench, name)) return HK_OK;
    s->sorted = kind == SORTED;
    s->method = (hk_topk_method){0};
    HK_TRY(generate(s, input));
    return kind == RADIX_ONLY ? measure_scaling(s, name) : measure(s, (hk_bench_result){.name = name});
}

static hk_status load_logits(suite *s, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return hk_fail(HK_EIO, "cannot read %s: %s", path, strerror(errno));
    long bytes = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    s->dtype = HK_BFLOAT16;
    s->filled_as = (shape){0};
    s->shape = (shape){.rows = LOGIT_ROWS, .length = hk_max(bytes > 0 ? (size_t)bytes : 0, 1) / (2 * LOGIT_ROWS)};
    hk_status status = reserve(s, &s->data, data_bytes(s));
    if (status == HK_OK && (!s->shape.length || data_bytes(s) != (size_t)bytes || fseek(file, 0, SEEK_SET) != 0 ||
                            fread(s->data.host, data_bytes(s), 1, file) != 1))
        status = hk_fail(HK_EFORMAT, "%s is not %d rows of bfloat16", path, LOGIT_ROWS);
    (void)fclose(file);
    return status == HK_OK ? transfer(s, s->data.device, s->data.host, data_bytes(s)) : status;
}

/* A language model's output, from the file that bench/topk_logits.py writes. */
static hk_status run_logits(suite *s, const char *path) {
    static const size_t sizes[][2] = {{1, 50}, {LOGIT_ROWS, 50}, {LOGIT_ROWS, 2048}};
    HK_TRY(load_logits(s, path));
    s->method = (hk_topk_method){0};
    for (size_t i = 0; i < 2 * HK_COUNT(sizes); i++) {
        char name[64];
        s->shape.rows = sizes[i / 2][0];
        s->shape.k = sizes[i / 2][1];
        s->sorted = i % 2;
        (void)snprintf(name, sizeof name, "topk/%slogits-%zux%zu-k%zu", s->sorted ? "sorted-" : "", s->shape.rows,
                       s->shape.length, s->shape.k);
        if (hk_bench_wants(s->bench, name)) HK_TRY(measure(s, (hk_bench_result){.name = name, .note = "bfloat16"}));
    }
    return HK_OK;
}

static hk_status run_swept_case(suite *s) {
    char name[64];
    (void)snprintf(name, sizeof name, "sweep/topk-%s-%zux%zu-k%zu", hk_dtype_name(s->dtype), s->shape.rows,
                   s->shape.length, s->shape.k);
    if (!hk_bench_wants(s->bench, name)) return HK_OK;
    HK_TRY(reserve(s, &s->data, data_bytes(s)));
    for (size_t i = 0; i < s->shape.rows * s->shape.length; i++) {
        uint64_t number = hk_random_at(1, i) >> 11;
        hk_store_wide(s->dtype, s->data.host, i,
                      hk_dtype_is_float(s->dtype) ? hk_double_bits((double)number * 0x1p-53) : number);
    }
    HK_TRY(transfer(s, s->data.device, s->data.host, data_bytes(s)));
    return measure(s, (hk_bench_result){.name = name});
}

static hk_status run_sweep(suite *s) {
    static const size_t sizes[][3] = {{1, 1, 1},           {1, 1009, 5},   {1, 1000003, 101}, /* for every dtype */
                                      {1, 7, 3},           {1, 30011, 37}, {1, 30011, 15013},
                                      {1, 10000019, 1009}, {100003, 7, 3}, {3001, 333, 17}};
    s->filled_as = (shape){0};
    s->method = (hk_topk_method){0};
    s->sorted = true;
    for (s->dtype = HK_UINT8; s->dtype <= HK_FLOAT64; s->dtype++)
        for (size_t i = 0; i < (s->dtype == HK_FLOAT32 ? HK_COUNT(sizes) : 3); i++) {
            s->shape = (shape){NULL, sizes[i][0], sizes[i][1], sizes[i][2]};
            HK_TRY(run_swept_case(s));
        }
    return HK_OK;
}

static hk_status run_cases(suite *s) {
    for (hk_bench_input input = 0; input < HK_INPUTS; input++)
        for (size_t i = 0; i < HK_COUNT(shapes); i++)
            for (variant kind = 0; kind < VARIANTS; kind++) {
                s->shape = shapes[i];
                HK_TRY(run_case(s, kind, input));
            }
    HK_TRY(run_sweep(s));
    const char *logits = getenv("HOTKEEL_BENCH_LOGITS");
    return logits ? run_logits(s, logits) : HK_OK;
}

hk_status hk_bench_topk(hk_bench *bench) {
    suite s = {.bench = bench};
    hk_status status = run_cases(&s);
    release(&s, &s.data);
    release(&s, &s.values);
    release(&s, &s.indices);
    return status;
}

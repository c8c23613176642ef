/* Cases from host arrays to a GPU table and back, by the wall clock. Every call has other keys. */
#include "bench/tables.h"

enum { ECHO_WORDS = 2048, TIMED_KEYS = 1 << 22, FEWEST_REPEATS = 5, MOST_REPEATS = 4000 };
static const uint64_t ECHO_PATIENCE_NS = 2000000000;

static size_t repeats_for(const hk_rig *rig) {
    return hk_min(hk_max(TIMED_KEYS / rig->current->n, FEWEST_REPEATS), MOST_REPEATS);
}

static size_t bytes_between(const void *begin, const void *end) { return (const char *)end - (const char *)begin; }

/* The baselines start from pinned memory, and make one copy each way. */
static hk_status copy_launch_copy(void *context) {
    const hk_rig_batch *pinned = context;
    const hk_sample *host = &pinned->sample;
    hk_rig_batch *device = &pinned->rig->batch;
    const hk_runtime *runtime = pinned->rig->bench->runtime;
    HK_TRY(runtime->copy(device->queue, device->sample.keys, host->keys, bytes_between(host->keys, host->rows)));
    HK_TRY(hk_rig_get(device));
    HK_TRY(runtime->copy(device->queue, host->rows, device->sample.rows, bytes_between(host->rows, host->offsets)));
    return runtime->stream_wait(device->queue.stream);
}

static hk_status copy_launch(void *context) {
    const hk_rig_batch *pinned = context;
    const hk_sample *host = &pinned->sample;
    hk_rig_batch *device = &pinned->rig->batch;
    const hk_runtime *runtime = pinned->rig->bench->runtime;
    HK_TRY(runtime->copy(device->queue, device->sample.keys, host->keys, bytes_between(host->keys, host->found)));
    HK_TRY(hk_rig_put(device));
    return runtime->stream_wait(device->queue.stream);
}

static hk_status launch_on_mapped_memory(void *pinned) {
    const hk_bench *bench = ((hk_rig_batch *)pinned)->rig->bench;
    HK_TRY(hk_rig_gather(pinned));
    return bench->runtime->stream_wait(bench->queue.stream);
}

/* Each word of a row is asked for by a copy of its key. */
typedef struct {
    hk_rig_batch *batch;
    size_t words, lines;
    uint64_t *requests, *replies, number;
} echo_ring;

static void echo_send(echo_ring *ring, uint64_t tag) {
    const hk_sample *sample = &ring->batch->sample;
    size_t count = ring->words, shift = (size_t)__builtin_ctzll(sample->row_words);
    for (size_t line = 0, i = 0; line < ring->lines; line++) {
        uint64_t *words = ring->requests + line * HK_ECHO_LINE_WORDS;
        for (size_t k = 0; k < HK_ECHO_LINE_KEYS && i < count; k++) words[k] = sample->keys[i++ >> shift];
        __atomic_store_n(&words[HK_ECHO_LINE_KEYS], tag, __ATOMIC_RELEASE);
    }
}

static hk_status echo_next_keys(void *ring) { return hk_rig_next_keys(((echo_ring *)ring)->batch); }

static hk_status echo_round_trip(void *context) {
    echo_ring *ring = context;
    const hk_sample *sample = &ring->batch->sample;
    echo_send(ring, ++ring->number);
    uint64_t deadline = hk_now_ns() + ECHO_PATIENCE_NS;
    for (size_t line = 0, i = 0; line < ring->lines; line++) {
        const uint64_t *words = ring->replies + line * HK_ECHO_LINE_WORDS;
        for (uint16_t spins = 1; __atomic_load_n(&words[HK_ECHO_LINE_KEYS], __ATOMIC_ACQUIRE) != ring->number; spins++)
            if (!spins && hk_now_ns() > deadline) return hk_fail(HK_ETIMEOUT, "the floor's kernel did not answer");
        for (size_t k = 0; k < HK_ECHO_LINE_KEYS && i < ring->words; k++) sample->rows[i++] = words[k];
    }
    return HK_OK;
}

static hk_status time_echo(hk_rig_batch *batch, hk_timing *timing) {
    hk_rig *rig = batch->rig;
    const hk_bench *bench = rig->bench;
    echo_ring ring = {.batch = batch, .words = batch->sample.n * batch->sample.row_words};
    ring.lines = hk_ceil_div(ring.words, HK_ECHO_LINE_KEYS);
    size_t words = hk_round_up(ring.lines * HK_ECHO_LINE_WORDS, 512), bytes = 2 * words * sizeof(uint64_t);
    HK_TRY(bench->runtime->alloc_mapped(bytes, &ring.requests));
    ring.replies = ring.requests + words;
    hk_status status = rig->backend->echo(bench->queue, ring.requests, ring.replies, ring.lines, rig->records);
    if (status == HK_OK) status = hk_bench_time_host(echo_next_keys, echo_round_trip, &ring, repeats_for(rig), timing);
    echo_send(&ring, HK_ECHO_STOP);
    bench->runtime->free_mapped(ring.requests, bytes);
    return status;
}

/* The faster of a bare resident kernel and a bare launch, neither of which copies from the caller's memory. */
static hk_status time_floor(hk_rig_batch *pinned) {
    hk_rig *rig = pinned->rig;
    hk_timing launch, echo = {.median_us = INFINITY};
    HK_TRY(hk_rig_need_records(rig));
    HK_TRY(hk_bench_time_host(hk_rig_next_keys, launch_on_mapped_memory, pinned, repeats_for(rig), &launch));
    if (pinned->sample.n * pinned->sample.row_words <= ECHO_WORDS) HK_TRY(time_echo(pinned, &echo));
    rig->result.floor_us = fmin(launch.median_us, echo.median_us);
    return HK_OK;
}

typedef struct {
    hk_bench_step *prepare, *call, *baseline;
    hk_status (*check)(hk_rig_batch *batch, hk_bench_step *call);
    const char *baseline_name;
} host_method;

static hk_status check_get(hk_rig_batch *batch, hk_bench_step *get) {
    HK_TRY(hk_rig_next_keys(batch));
    HK_TRY(get(batch));
    return hk_rig_check(batch, HK_ROWS_PLAIN);
}

/* Leaves the table as it was. */
static hk_status check_put(hk_rig_batch *batch, hk_bench_step *put) {
    static const hk_rows_kind kinds[] = {HK_ROWS_NUMBERED, HK_ROWS_PLAIN};
    batch->sample.seed++;
    for (size_t i = 0; i < HK_COUNT(kinds); i++) {
        HK_TRY(hk_rig_generate(batch, kinds[i]));
        HK_TRY(put(batch));
        HK_TRY(hk_rig_look_up_and_check(batch, kinds[i]));
    }
    return HK_OK;
}

static hk_status time_with_baseline(hk_rig_batch *host, hk_rig_batch *pinned, const host_method *method) {
    hk_rig *rig = host->rig;
    hk_table_stats before, after;
    hk_timing baseline;
    HK_TRY(method->check(host, method->call));
    HK_TRY(hk_rig_measure(rig, &before));
    HK_TRY(hk_bench_time_host(method->prepare, method->call, host, repeats_for(rig), &rig->result.timing));
    HK_TRY(hk_rig_measure(rig, &after));
    (void)snprintf(rig->note, sizeof rig->note, after.resident_calls > before.resident_calls ? "resident" : "launched");
    pinned->sample.seed = host->sample.seed;
    HK_TRY(method->check(pinned, method->baseline));
    HK_TRY(hk_bench_time_host(method->prepare, method->baseline, pinned, repeats_for(rig), &baseline));
    rig->result.baseline = method->baseline_name;
    rig->result.baseline_us = baseline.median_us;
    return time_floor(pinned);
}

static hk_status time_method(hk_rig *rig, const host_method *method) {
    hk_rig_batch host, pinned = {0};
    HK_TRY(hk_rig_need_table(rig));
    hk_status status = hk_rig_open_batch(rig, rig->current->pinned ? HK_PINNED : HK_ON_HOST, rig->current->n, &host);
    if (status == HK_OK) status = hk_rig_open_batch(rig, HK_PINNED, rig->current->n, &pinned);
    if (status == HK_OK) status = time_with_baseline(&host, &pinned, method);
    hk_rig_close_batch(&host);
    hk_rig_close_batch(&pinned);
    return status;
}

hk_status hk_time_host_gets(hk_rig *rig) {
    return time_method(
        rig, &(host_method){hk_rig_next_keys, hk_rig_get, copy_launch_copy, check_get, "pinned copy-launch-copy"});
}

hk_status hk_time_host_puts(hk_rig *rig) {
    return time_method(rig, &(host_method){hk_rig_next_rows, hk_rig_put, copy_launch, check_put, "pinned copy-launch"});
}

static hk_status idle(void *batch) {
    hk_rig_idle();
    return hk_rig_next_keys(batch);
}

static hk_status check_and_idle(void *batch) {
    HK_TRY(check_get(batch, hk_rig_get));
    return idle(batch);
}

/* The floor is a bare launch after the same pause, since waking the GPU takes some hosts longer than others. */
hk_status hk_time_first_get(hk_rig *rig) {
    hk_rig_batch host, pinned = {0};
    hk_timing launch = {0};
    HK_TRY(hk_rig_need_table(rig));
    hk_status status = hk_rig_open_batch(rig, HK_ON_HOST, rig->current->n, &host);
    if (status == HK_OK)
        status = hk_bench_time_host(check_and_idle, hk_rig_get, &host, FEWEST_REPEATS, &rig->result.timing);
    if (status == HK_OK) status = hk_rig_check(&host, HK_ROWS_PLAIN);
    if (status == HK_OK) status = hk_rig_need_records(rig);
    if (status == HK_OK) status = hk_rig_open_batch(rig, HK_PINNED, rig->current->n, &pinned);
    if (status == HK_OK) status = hk_bench_time_host(idle, launch_on_mapped_memory, &pinned, FEWEST_REPEATS, &launch);
    rig->result.floor_us = launch.median_us;
    hk_rig_close_batch(&host);
    hk_rig_close_batch(&pinned);
    return status;
}

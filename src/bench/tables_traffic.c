/* Cases in which several things happen at once: clients, a writer, a compute kernel. Every answer is checked. */
#include "bench/tables.h"
#include "device/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { MAX_CLIENTS = 16, SAMPLES = 10000, WARM_UP_CALLS = 200, COMPUTE_REPEATS = 40, HOST_WRITER_KEYS = 1024 };

/* A thread that repeats one call until it is told to stop, and keeps the times of some after a warm-up. */
typedef struct {
    alignas(128) hk_rig_batch batch;
    bool writes, started;
    pthread_t thread;
    atomic_bool stop, failed;
    atomic_size_t calls;
    double *samples_us;
    hk_status status;
    char error[256];
} client;

static hk_status client_call(client *self) {
    hk_rig_batch *batch = &self->batch;
    size_t sample = atomic_load(&self->calls) - WARM_UP_CALLS;
    if (self->writes) {
        HK_TRY(hk_rig_next_rows(batch));
        return hk_rig_put(batch);
    }
    HK_TRY(hk_rig_next_keys(batch));
    uint64_t start = hk_now_ns();
    HK_TRY(hk_rig_get(batch));
    if (self->samples_us && sample < SAMPLES) self->samples_us[sample] = (double)(hk_now_ns() - start) / 1e3;
    return hk_rig_check(batch, HK_ROWS_PLAIN);
}

static void *client_run(void *context) {
    client *self = context;
    hk_scope scope;
    self->status = hk_device_enter(self->batch.queue.device, &scope);
    if (self->status == HK_OK) {
        while (!atomic_load(&self->stop) && (self->status = client_call(self)) == HK_OK)
            atomic_fetch_add(&self->calls, 1);
        hk_device_leave(&scope);
    }
    (void)snprintf(self->error, sizeof self->error, "%s", hk_last_error());
    atomic_store(&self->failed, self->status != HK_OK);
    return NULL;
}

static void client_await(client *self, size_t calls) {
    for (unsigned steps = 0; self->started && atomic_load(&self->calls) < calls && !atomic_load(&self->failed);)
        hk_back_off(&steps);
}

/* Stop it also after a failure. */
static hk_status client_start(client *self, hk_rig *rig, hk_rig_place place, size_t n) {
    HK_TRY(hk_rig_open_batch(rig, place, n, &self->batch));
    self->batch.sample.seed = hk_mix((uintptr_t)self + hk_now_ns());
    self->started = hk_thread_start(&self->thread, client_run, self);
    return self->started ? HK_OK : hk_fail(HK_ENOMEM, "cannot start a thread");
}

/* Gives `status`, or if that is no error, the client's. */
static hk_status client_stop(client *self, hk_status status) {
    atomic_store(&self->stop, true);
    if (self->started) pthread_join(self->thread, NULL);
    hk_rig_close_batch(&self->batch);
    return status != HK_OK || self->status == HK_OK ? status : hk_fail(self->status, "%s", self->error);
}

static size_t total_calls(client *clients, size_t count) {
    size_t calls = 0;
    for (size_t i = 0; i < count; i++) calls += atomic_load(&clients[i].calls);
    return calls;
}

/* Readers, and beside them the case's writer if it has one. */
hk_status hk_time_clients(hk_rig *rig) {
    const hk_table_case *current = rig->current;
    client readers[MAX_CLIENTS] = {0}, writer = {.writes = true};
    size_t count = hk_max(current->threads, 1), written = current->writer_keys;
    double *samples_us;
    HK_TRY(hk_rig_need_table(rig));
    HK_TRY(hk_malloc(count * SAMPLES, sizeof *samples_us, &samples_us));
    hk_status status = HK_OK;
    if (written) status = client_start(&writer, rig, written > HOST_WRITER_KEYS ? HK_ON_DEVICE : HK_ON_HOST, written);
    client_await(&writer, 2);
    for (size_t i = 0; i < count && status == HK_OK; i++) {
        readers[i].samples_us = samples_us + i * SAMPLES;
        status = client_start(&readers[i], rig, HK_ON_HOST, current->n);
    }
    for (size_t i = 0; i < count; i++) client_await(&readers[i], WARM_UP_CALLS);
    uint64_t start = hk_now_ns();
    size_t reads = total_calls(readers, count), writes = total_calls(&writer, 1);
    for (size_t i = 0; i < count; i++) client_await(&readers[i], WARM_UP_CALLS + SAMPLES);
    double us = (double)(hk_now_ns() - start) / 1e3;
    if (written)
        (void)snprintf(rig->note, sizeof rig->note, "%.1f M keys written a second",
                       (double)((total_calls(&writer, 1) - writes) * written) / us);
    else
        (void)snprintf(rig->note, sizeof rig->note, "%.2f M calls a second",
                       (double)(total_calls(readers, count) - reads) / us);
    for (size_t i = 0; i < count; i++) status = client_stop(&readers[i], status);
    status = client_stop(&writer, status);
    if (status == HK_OK) rig->result.timing = hk_bench_summarise(samples_us, count * SAMPLES);
    free(samples_us);
    return status;
}

hk_status hk_rig_compute(void *context) {
    hk_rig *rig = context;
    return rig->backend->compute(rig->bench->queue, rig->current->persistent, (float *)rig->batch.sample.rows);
}

hk_status hk_time_compute_under_gets(hk_rig *rig) {
    client reader = {0};
    hk_timing alone;
    HK_TRY(hk_rig_need_table(rig));
    hk_rig_idle();
    HK_TRY(hk_bench_time_host(NULL, hk_rig_compute, rig, COMPUTE_REPEATS, &alone));
    hk_status status = client_start(&reader, rig, HK_ON_HOST, rig->current->n);
    client_await(&reader, WARM_UP_CALLS);
    uint64_t start = hk_now_ns();
    if (status == HK_OK) status = hk_bench_time_host(NULL, hk_rig_compute, rig, COMPUTE_REPEATS, &rig->result.timing);
    double us_a_get = (double)(hk_now_ns() - start) / 1e3 / (double)(total_calls(&reader, 1) + 1 - WARM_UP_CALLS);
    rig->result.baseline = "the kernel alone";
    rig->result.baseline_us = alone.median_us;
    (void)snprintf(rig->note, sizeof rig->note, "%+.1f%%, with a get every %.1f us",
                   100 * (rig->result.timing.median_us / alone.median_us - 1), us_a_get);
    return client_stop(&reader, status);
}

/* Cases in which other processes read the table through rings of their own. Each checks its answers before and after.
 */
#include "bench/tables.h"
#include "resident/guest.h"
#include "resident/owner.h"
#include "resident/sealed.h"
#include "table/table.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CLIENTS = 8, MOST_SAMPLES = 8000, TIMED_KEYS = 1 << 24, OCCASIONAL_SAMPLES = 300, COMPUTE_REPEATS = 40 };
enum { WARM_UP_US = 20000 };
static const uint64_t PATIENCE_NS = 10000000000;

typedef enum { WARMING_UP, TIMING, STOPPING } phase;

/* In shared memory, followed by the rings. */
typedef struct {
    uint32_t asleep;
    _Atomic phase now;
    struct {
        alignas(128) atomic_size_t calls; /* while timing */
        atomic_bool ready;
        char error[128];
    } clients[MOST_CLIENTS];
    double samples_us[MOST_CLIENTS * MOST_SAMPLES];
} board;

typedef struct {
    hk_rig *rig;
    board *shared;
    size_t bytes, clients, forked, samples;
    hk_owner *owner;
    int descriptor;
    pid_t pids[MOST_CLIENTS];
} party;

static hk_guest_ring *ring_of(const party *self, size_t i) {
    return (hk_guest_ring *)((char *)self->shared + hk_round_up(sizeof(board), 1 << 16) + i * hk_guest_ring_bytes());
}

static hk_status draw_and_get(hk_guest *guest, hk_rig_batch *batch, double *us) {
    const hk_sample *sample = &batch->sample;
    HK_TRY(hk_rig_next_keys(batch));
    uint64_t start = hk_now_ns();
    hk_batch keys = {.keys.data = sample->keys, .rows.data = sample->rows, .n = sample->n, .mask = sample->found};
    HK_TRY(hk_guest_read(guest, 0, &batch->rig->table->shape, &keys));
    *us = (double)(hk_now_ns() - start) / 1e3;
    return HK_OK;
}

/* In the child, which has no CUDA. */
static hk_status be_client(party *self, size_t i) {
    static hk_guest guest;
    static uint32_t wrong;
    HK_TRY(hk_sealed_map(self->descriptor, self->bytes, true, &self->shared));
    board *shared = self->shared;
    hk_rig_batch batch;
    double us;
    self->rig->wrong = &wrong;
    hk_set_thread_count(1);
    hk_guest_open(&guest, ring_of(self, i), &(hk_guest_link){.asleep = &shared->asleep, .timeout_ns = PATIENCE_NS});
    HK_TRY(hk_rig_open_batch(self->rig, HK_ON_HOST, self->rig->current->n, &batch));
    batch.sample.seed = hk_mix(hk_now_ns() + i);
    HK_TRY(draw_and_get(&guest, &batch, &us));
    HK_TRY(hk_rig_check(&batch, HK_ROWS_PLAIN));
    shared->clients[i].ready = true;
    for (size_t calls = 0; shared->now != STOPPING;) {
        for (uint64_t end = hk_now_ns() + self->rig->current->gap_us * 1000ull; hk_now_ns() < end;) continue;
        HK_TRY(draw_and_get(&guest, &batch, &us));
        if (shared->now != TIMING) continue;
        if (calls < self->samples) shared->samples_us[i * self->samples + calls] = us;
        atomic_store_explicit(&shared->clients[i].calls, ++calls, memory_order_release);
    }
    return hk_rig_check(&batch, HK_ROWS_PLAIN);
}

static hk_status fork_client(party *self) {
    size_t i = self->forked;
    if ((self->pids[i] = fork()) < 0) return hk_fail(HK_ENOMEM, "cannot start a process");
    self->forked++;
    if (self->pids[i]) return HK_OK;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    hk_status status = be_client(self, i);
    (void)snprintf(self->shared->clients[i].error, sizeof self->shared->clients[i].error, "%s", hk_last_error());
    _exit((int)status);
}

static bool has_ended(pid_t pid) {
    siginfo_t ended = {0};
    return waitid(P_PID, (id_t)pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid;
}

static void await_calls(const party *self, size_t calls) {
    for (size_t i = 0; i < self->forked; i++)
        while ((!self->shared->clients[i].ready || self->shared->clients[i].calls < calls) && !has_ended(self->pids[i]))
            usleep(500);
}

/* Stop it also after a failure. */
static hk_status party_start(party *self, hk_rig *rig) {
    const hk_table_case *current = rig->current;
    size_t clients = hk_max(current->threads, 1), rings = clients + current->idle_guests;
    size_t samples = current->gap_us ? OCCASIONAL_SAMPLES : hk_min(TIMED_KEYS / current->n, MOST_SAMPLES);
    *self = (party){rig, .bytes = hk_round_up(sizeof(board), 1 << 16) + rings * hk_guest_ring_bytes(), clients,
                    .samples = samples};
    HK_TRY(hk_rig_need_table(rig));
    HK_TRY(hk_sealed_create(self->bytes, true, &self->shared, &self->descriptor));
    HK_TRY(hk_owner_open(rig->bench->queue.device, &self->shared->asleep, &self->owner));
    for (size_t i = 0; i < rings; i++) {
        unsigned guest;
        HK_TRY(hk_owner_attach(self->owner, ring_of(self, i), &guest));
        HK_TRY(hk_owner_grant(self->owner, guest, 0, &rig->table->readable));
    }
    while (self->forked < clients) HK_TRY(fork_client(self));
    await_calls(self, 0);
    usleep(WARM_UP_US);
    self->shared->now = TIMING;
    return HK_OK;
}

/* Gives `status`, or if that is no error, a client's. */
static hk_status party_stop(party *self, hk_status status) {
    if (self->shared) self->shared->now = STOPPING;
    for (size_t i = 0; self->shared && i < self->forked; i++) {
        int ending = -1;
        if ((waitpid(self->pids[i], &ending, 0) < 0 || ending) && status == HK_OK)
            status = hk_fail(HK_EDEVICE, "a guest failed: %s", self->shared->clients[i].error);
    }
    hk_owner_close(self->owner);
    if (self->shared) close(self->descriptor);
    hk_sealed_unmap(self->shared, self->bytes);
    return status;
}

static double keys_a_us_since(const party *self, uint64_t start_ns) {
    size_t calls = 0;
    for (size_t i = 0; i < self->clients; i++) calls += self->shared->clients[i].calls;
    return (double)(calls * self->rig->current->n) * 1e3 / (double)(hk_now_ns() - start_ns);
}

hk_status hk_time_guests(hk_rig *rig) {
    party guests;
    hk_status status = party_start(&guests, rig);
    if (status != HK_OK) return party_stop(&guests, status);
    uint64_t start = hk_now_ns();
    await_calls(&guests, guests.samples);
    (void)snprintf(rig->note, sizeof rig->note, "%.4g M keys a second", keys_a_us_since(&guests, start));
    rig->result.timing = hk_bench_summarise(guests.shared->samples_us, guests.clients * guests.samples);
    return party_stop(&guests, HK_OK);
}

hk_status hk_time_compute_under_guests(hk_rig *rig) {
    party guests;
    hk_timing alone;
    HK_TRY(hk_rig_need_table(rig));
    hk_rig_idle();
    HK_TRY(hk_bench_time_host(NULL, hk_rig_compute, rig, COMPUTE_REPEATS, &alone));
    hk_status status = party_start(&guests, rig);
    uint64_t start = hk_now_ns();
    if (status == HK_OK) status = hk_bench_time_host(NULL, hk_rig_compute, rig, COMPUTE_REPEATS, &rig->result.timing);
    if (status != HK_OK) return party_stop(&guests, status);
    rig->result.baseline = "the kernel alone";
    rig->result.baseline_us = alone.median_us;
    (void)snprintf(rig->note, sizeof rig->note, "%+.1f%%, with %.4g M keys a second",
                   100 * (rig->result.timing.median_us / alone.median_us - 1), keys_a_us_since(&guests, start));
    return party_stop(&guests, HK_OK);
}

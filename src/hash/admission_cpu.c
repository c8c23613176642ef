/* An admission's steps on the CPU. */
#include "hash/admission.h"

enum { TASK_ITEMS = 8192, GATED_ITEMS = 512, AHEAD = 16 };

typedef struct {
    const hk_admission *job;
    hk_admission_step step;
    size_t items;
} pass;

HK_HD void prefetch(const hk_admission *job, hk_admission_step step, size_t i) {
    const hk_hash_layout *layout = &job->table.layout;
    if (step == HK_STEP_CLASSIFY) {
        uint64_t hash = hk_key_at(&job->table, &job->batch, i).hash;
        __builtin_prefetch(hk_bucket(layout, hash, 0));
        __builtin_prefetch(hk_election_cell(&job->election, hash), 1);
    } else if (step == HK_STEP_RANK && i % HK_BUCKET_SLOTS == 0) {
        __builtin_prefetch(layout->slots + hk_min(hk_sampled_slot(job, i), hk_slot_count(layout)));
    } else if (step == HK_STEP_REMOVE && i < job->tally->victims) {
        __builtin_prefetch(layout->slots + hk_sampled_slot(job, (size_t)job->best[i]), 1);
    }
}

HK_HD void take_items(const pass *work, hk_admission_step step, size_t first, size_t end, hk_hash_counts *change) {
    size_t ahead = step == HK_STEP_RANK ? AHEAD * HK_BUCKET_SLOTS : AHEAD;
    for (size_t i = first; i < end; i++) {
        if (i + ahead < work->items) prefetch(work->job, step, i + ahead);
        hk_admission_take(work->job, step, true, i, change);
    }
}

static void run_task(void *context, size_t task) {
    const pass *work = context;
    hk_gate *gate = &work->job->state->gate;
    size_t first = task * TASK_ITEMS, end = hk_min(work->items, first + TASK_ITEMS);
    hk_hash_counts change = {0};
    if (work->step == HK_STEP_RANK) { /* a constant step gives the longest pass a loop of its own */
        take_items(work, HK_STEP_RANK, first, end, &change);
        return;
    }
    for (; first < end; first += GATED_ITEMS) {
        uint64_t gate_pass = work->step == HK_STEP_REMOVE ? hk_gate_enter(gate, HK_WRITER) : 0;
        take_items(work, work->step, first, hk_min(end, first + GATED_ITEMS), &change);
        if (work->step == HK_STEP_REMOVE) hk_gate_leave(gate, HK_WRITER, gate_pass);
    }
    hk_hash_counts_add(hk_admission_totals(work->job, work->step), &change);
}

static hk_status run(hk_queue queue, const hk_admission *job, hk_admission_step step, size_t items) {
    (void)queue;
    hk_parallel(hk_ceil_div(items, TASK_ITEMS), run_task, &(pass){job, step, items});
    return HK_OK;
}

const hk_admission_backend hk_admission_cpu = {.team = 1, .run = run};

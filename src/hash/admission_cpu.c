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
    } else if (step == HK_STEP_REMOVE && i < job->tally->victims) {
        __builtin_prefetch(layout->slots + hk_sampled_slot(job, (size_t)job->best[i]), 1);
    }
}

HK_HD void take_items(const pass *work, hk_admission_step step, size_t first, size_t end, hk_hash_counts *change) {
    for (size_t i = first; i < end; i++) {
        if (i + AHEAD < work->items) prefetch(work->job, step, i + AHEAD);
        hk_admission_take(work->job, step, true, i, change);
    }
}

/* The longest step goes a line at a time. Whether a slot is used is a coin toss, so no branch depends on that. */
static void rank_lines(const hk_admission job, size_t first, size_t end) {
    enum { SAMPLES_AHEAD = AHEAD * HK_LINE_SLOTS };
    const hk_hash_layout *layout = &job.table.layout;
    const uint32_t now = (uint32_t)job.tally->now;
    for (size_t sample = first, fetched = first; sample < end; sample += HK_LINE_SLOTS) {
        for (; fetched < hk_min(sample + SAMPLES_AHEAD, end); fetched += HK_LINE_SLOTS) {
            const hk_slot *line =
                layout->slots + hk_min(hk_sampled_slot(&job, fetched), hk_slot_count(layout) - HK_LINE_SLOTS);
            __builtin_prefetch(line, 0, 2);
            __builtin_prefetch(line + HK_BUCKET_SLOTS, 0, 2);
        }
        size_t slot = hk_sampled_slot(&job, sample);
        memset(job.ranks + sample, 0, HK_LINE_SLOTS * sizeof *job.ranks);
        for (size_t j = 0; slot < hk_slot_count(layout) && j < HK_LINE_SLOTS; j++)
            job.ranks[sample + j] =
                hk_slot_rank(&job, slot + j, now) & -(uint32_t)hk_word_is_used(layout, layout->slots[slot + j].word);
    }
}

static void run_task(void *context, size_t task) {
    const pass *work = context;
    hk_gate *gate = &work->job->state->gate;
    size_t first = task * TASK_ITEMS, end = hk_min(work->items, first + TASK_ITEMS);
    hk_hash_counts change = {0};
    if (work->step == HK_STEP_RANK) return rank_lines(*work->job, first, end);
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

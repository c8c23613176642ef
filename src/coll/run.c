#include "coll/run.h"
#include "base/mix.h"
#include "coll/board.h"
#include "coll/transport.h"

#include <stdatomic.h>

enum { KIND_BITS = 4, LONG_COPY_BYTES = 32 << 10 };

static const char *const names[] = {
    [HK_COLL_BARRIER] = "a barrier",
    [HK_COLL_BROADCAST] = "a broadcast",
    [HK_COLL_GATHER] = "a gather",
    [HK_COLL_SCATTER] = "a scatter",
    [HK_COLL_ALLGATHER] = "an allgather",
    [HK_COLL_ALLGATHERV] = "an allgatherv",
    [HK_COLL_ALLTOALL] = "an alltoall",
    [HK_COLL_REDUCE] = "a reduce",
    [HK_COLL_ALLREDUCE] = "an allreduce",
    [HK_COLL_ALLTOALLV] = "an alltoallv",
    [HK_COLL_SCAN] = "a scan",
    [HK_COLL_EXSCAN] = "an exscan",
    [HK_COLL_LEAVE] = "its exit from the job",
};

static struct {
    hk_schedule *schedule;
    hk_collective kind;
    uint32_t signature;
    uint64_t calls;
    size_t next; /* The first step that has not finished. */
} run;

/* Why collectives have stopped, in the one word that a signal carries. The PEs are the same unless they disagree. */
typedef union {
    struct {
        uint16_t pe, other_pe;
        uint8_t kind, other_kind, status;
    };
    uint64_t word;
} cause;

static hk_status explain(uint64_t word) {
    cause why = {.word = word};
    if (why.pe == why.other_pe)
        return hk_fail((hk_status)why.status, "collectives have stopped: PE %d failed in %s", why.pe, names[why.kind]);
    if (why.kind != why.other_kind)
        return hk_fail(HK_EINVAL, "collectives have stopped: PE %d was in %s while PE %d was in %s", why.pe,
                       names[why.kind], why.other_pe, names[why.other_kind]);
    return hk_fail(HK_EINVAL, "collectives have stopped: PEs %d and %d disagree on the size, root, dtype or op of %s",
                   why.pe, why.other_pe, names[why.kind]);
}

static uint64_t stop_everybody(hk_status status, int other_pe, hk_collective other_kind) {
    cause why = {{(uint16_t)hk_world.rank, (uint16_t)other_pe, run.kind, other_kind, status}};
    hk_channels_break(run.calls, why.word);
    return why.word;
}

static hk_status mismatch(int pe, uint32_t theirs) {
    return explain(stop_everybody(HK_EINVAL, pe, theirs % (1 << KIND_BITS)));
}

static hk_status fail_midway(hk_status status) {
    stop_everybody(status, hk_world.rank, run.kind);
    hk_schedule_release();
    return status;
}

hk_status hk_run_abandon(hk_collective kind, hk_status status) {
    run.calls++;
    run.kind = kind;
    return fail_midway(status);
}

hk_status hk_run_begin(const hk_collective_call *call) {
    uint64_t broken = hk_channels_broken(++run.calls);
    if (broken) return explain(broken);
    uint64_t agreed = run.calls << 40 | (uint64_t)call->root << 24 | call->variant << 16 | call->dtype << 8 | call->op;
    run.signature = (uint32_t)(hk_random_at(agreed, call->bytes) << KIND_BITS | call->kind);
    run.kind = call->kind;
    run.next = 0;
    hk_status status = hk_schedule_plan(call, &run.schedule);
    return status == HK_OK ? HK_OK : fail_midway(status);
}

static void fill(char *to, size_t bytes, const char *element, size_t each) {
    memcpy(to, element, each);
    for (size_t filled = each; filled < bytes; filled *= 2) memcpy(to + filled, to, hk_min(filled, bytes - filled));
}

static void work_locally(hk_step *step) {
    step->done = true;
    if (!step->bytes) return;
    hk_dtype dtype = run.schedule->dtype;
    if (step->action == HK_STEP_WIDEN)
        HK_ISA_PICK(hk_folds)->widen((float *)step->to, (const uint16_t *)step->from, step->bytes / 2, dtype);
    else if (step->action == HK_STEP_NARROW)
        HK_ISA_PICK(hk_folds)->narrow((uint16_t *)step->to, (const float *)step->from, step->bytes / 2, dtype);
    else if (step->action == HK_STEP_FILL)
        fill(step->to, step->bytes, step->from, (size_t)step->peer);
    else if (step->left)
        run.schedule->fold(step->to, step->left, step->from, step->bytes);
    else if (step->to != step->from)
        memcpy(step->to, step->from, step->bytes);
}

/* Tries each step of the current round once. */
static hk_status try_round(bool *moved) {
    hk_step *steps = run.schedule->steps;
    for (hk_step *step = steps + run.next;; step++) {
        if (!step->done && !(step->chained && !step[-1].done)) {
            hk_passage outcome = HK_MOVED;
            uint32_t theirs = 0;
            /* Before a long copy, so that peers that slept can work meanwhile. */
            if (step->action != HK_STEP_SEND && step->bytes >= LONG_COPY_BYTES) hk_channels_ring();
            if (step->action == HK_STEP_SEND)
                outcome = hk_channel_send(step, run.signature);
            else if (step->action == HK_STEP_RECEIVE)
                outcome = hk_channel_receive(step, run.schedule->fold, run.signature, &theirs);
            else if (step->action == HK_STEP_MEET)
                outcome = hk_board_meet(step, run.signature, &theirs);
            else
                work_locally(step);
            if (outcome == HK_MISMATCHED) return mismatch(step->peer, theirs);
            if (outcome == HK_UNREADABLE)
                return fail_midway(hk_fail(HK_EINVAL, "PE %d's buffer is shorter than it says", step->peer));
            *moved |= outcome == HK_MOVED;
        }
        if (step->ends_round) break;
    }
    while (run.next < run.schedule->count && steps[run.next].done) run.next++;
    return HK_OK;
}

/* A PE that has gone to a meeting sends nothing more, so if its message has not come by then, it is in another call. */
static hk_status check_for_deserters(void) {
    for (const hk_step *step = run.schedule->steps + run.next;; step++) {
        uint32_t theirs;
        if (step->action == HK_STEP_RECEIVE && !step->done && hk_board_peek(step->peer, &theirs) &&
            !hk_channel_peek(step->peer, &(uint32_t){0}))
            return mismatch(step->peer, theirs);
        if (step->ends_round) return HK_OK;
    }
}

/* A PE that gives up has its buffers back, lent or not. So it tells all first, and nobody who has heard succeeds. */
static hk_status give_up_if_broken(void) {
    atomic_thread_fence(memory_order_acquire);
    uint64_t broken = hk_channels_broken(run.calls);
    if (!broken) return HK_OK;
    hk_channels_break(run.calls, broken);
    return explain(broken);
}

hk_status hk_run_advance(bool wait, bool *finished) {
    hk_status status = HK_OK;
    for (hk_idle idle = {0}; status == HK_OK && run.next < run.schedule->count;) {
        bool moved = false;
        uint64_t broken =
            hk_channels_broken(run.calls); /* Read first: what a peer sent before it stopped still counts. */
        status = try_round(&moved);
        hk_channels_ring();
        if (moved || status != HK_OK) {
            idle = (hk_idle){0};
            continue;
        }
        status = broken ? give_up_if_broken() : !wait || idle.ticket ? check_for_deserters() : HK_OK;
        if (!wait) break;
        if (status == HK_OK) hk_idle_step(&idle, hk_channels_alarm());
    }
    if (status == HK_OK && run.next == run.schedule->count) status = give_up_if_broken();
    *finished = status != HK_OK || run.next == run.schedule->count;
    if (*finished) hk_schedule_release();
    return status;
}

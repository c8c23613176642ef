/* The CPU back end's passes over all slots, and its table of functions. */
#include "hash/backends.h"

enum { TASK_SLOTS = 16384, GATED_SLOTS = 2048 };

typedef struct {
    const hk_hash_index *index;
    hk_sweep_pass pass;
} sweep_job;

static void sweep_task(void *context, size_t task) {
    const sweep_job *work = context;
    hk_hash_layout layout = work->index->table.layout;
    for (size_t slot = task * TASK_SLOTS, end = hk_min(slot + TASK_SLOTS, hk_slot_count(&layout)); slot < end;) {
        uint64_t pass = hk_gate_enter(&work->index->state->gate, HK_WRITER);
        for (size_t stop = hk_min(end, slot + GATED_SLOTS); slot < stop; slot++)
            hk_sweep_slot(&layout, slot, work->pass);
        hk_gate_leave(&work->index->state->gate, HK_WRITER, pass);
    }
}

static hk_status sweep(hk_hash_index *index, hk_queue queue) {
    (void)queue;
    /* The CPU writes no stamps, so there are none to clear. */
    for (sweep_job work = {index, HK_MARK_NEEDED}; work.pass < HK_SWEEP_PASSES; work.pass++)
        hk_parallel(hk_ceil_div(hk_slot_count(&index->table.layout), TASK_SLOTS), sweep_task, &work);
    return HK_OK;
}

typedef struct {
    const hk_hash_index *index;
    const hk_hash *next;
    size_t parts;
    bool packs;
} rebuild_job;

static void rebuild_part(void *context, size_t part) {
    const rebuild_job *work = context;
    size_t slots = hk_slot_count(&work->index->table.layout);
    hk_hash_place_call *place = HK_ISA_PICK(hk_hash_cpu_place);
    place(work->index, work->next, slots * part / work->parts, slots * (part + 1) / work->parts, work->parts == 1,
          work->packs);
}

static hk_status rebuild(const hk_hash_index *index, hk_queue queue, const hk_hash *next) {
    (void)queue;
    enum { PART_BUCKETS = 32 * HK_PROBE_REACH, PARTS_A_THREAD = 4 };
    hk_hash_state *state = index->state;
    const hk_hash *old = &index->table;
    size_t parts = hk_min(next->layout.buckets / PART_BUCKETS + 1, (hk_thread_count() - 1) * PARTS_A_THREAD + 1);
    bool packs = old->shape.storage == HK_HEAP && old->layout.store.entries != next->layout.store.entries;
    if (packs) state->counts.heap_used = 0;
    hk_parallel(parts, rebuild_part, &(rebuild_job){index, next, parts, packs});
    uint64_t pass = hk_gate_enter(&state->gate, HK_WRITER);
    state->table.layout = next->layout;
    hk_gate_leave(&state->gate, HK_WRITER, pass);
    return HK_OK;
}

static hk_status copy_out(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots, hk_batch *out) {
    return HK_ISA_PICK(hk_hash_cpu_copy_out)(index, queue, first, slots, out);
}

static hk_status read_keys(const hk_hash_index *index, hk_queue queue, hk_batch *batch) {
    return HK_ISA_PICK(hk_hash_cpu_read)(index, queue, batch);
}

static hk_status write_keys(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked,
                            const hk_admission *admission) {
    return HK_ISA_PICK(hk_hash_cpu_write)(index, queue, op, batch, checked, admission);
}

static hk_status count_absent(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                              const hk_election *election, size_t *absent) {
    return HK_ISA_PICK(hk_hash_cpu_count_absent)(index, queue, batch, election, absent);
}

const hk_hash_backend hk_hash_cpu = {
    .fewest_buckets = 1 << (HK_PROBE_BITS + 2),
    .read = read_keys,
    .write = write_keys,
    .count_absent = count_absent,
    .sweep = sweep,
    .rebuild = rebuild,
    .copy_out = copy_out,
};

/* The CPU back end's passes over all slots, and its table of functions. */
#include "rows/cpu.h"
#include "hash/backends.h"
#include "hash/slots.h"

enum { TASK_SLOTS = 16384, GATED_SLOTS = 2048, AHEAD_SLOTS = 32 };

typedef struct {
    const hk_hash_index *index;
    hk_sweep_pass pass;
    const hk_hash *next;
} job;

static void for_all_slots(job *work, hk_task *task) {
    hk_parallel(hk_ceil_div(hk_slot_count(&work->index->table.layout), TASK_SLOTS), task, work);
}

static size_t task_end(const hk_hash_layout *layout, size_t task) {
    return hk_min(hk_slot_count(layout), (task + 1) * TASK_SLOTS);
}

static void sweep_task(void *context, size_t task) {
    const job *work = context;
    hk_hash_layout layout = work->index->table.layout;
    for (size_t slot = task * TASK_SLOTS, end = task_end(&layout, task); slot < end;) {
        uint64_t pass = hk_gate_enter(&work->index->state->gate, HK_WRITER);
        for (size_t stop = hk_min(end, slot + GATED_SLOTS); slot < stop; slot++)
            hk_sweep_slot(&layout, slot, work->pass);
        hk_gate_leave(&work->index->state->gate, HK_WRITER, pass);
    }
}

static hk_status sweep(hk_hash_index *index, hk_queue queue) {
    (void)queue;
    /* The CPU writes no stamps, so there are none to clear. */
    for (job work = {.index = index, .pass = HK_MARK_NEEDED}; work.pass < HK_SWEEP_PASSES; work.pass++)
        for_all_slots(&work, sweep_task);
    return HK_OK;
}

HK_HD void prefetch_entry(const hk_hash *table, size_t slot, size_t end) {
    if (table->shape.storage != HK_INLINE && slot < end &&
        hk_word_is_used(&table->layout, table->layout.slots[slot].word))
        hk_prefetch_entry(&table->shape, &table->layout.store, hk_slot_at(table, slot).payload);
}

/* The bytes of a slot's heap entry; 0 if it has none. */
static size_t heap_bytes_of(const hk_hash *table, hk_slot slot) {
    if (table->shape.storage != HK_HEAP || !hk_word_is_used(&table->layout, slot.word)) return 0;
    hk_entry entry = hk_store_entry(&table->shape, &table->layout.store, slot.payload);
    return hk_heap_entry_bytes(entry.key.length, entry.row.length);
}

static bool packs_heap(const hk_hash *old, const hk_hash *next) {
    return old->shape.storage == HK_HEAP && old->layout.store.entries != next->layout.store.entries;
}

static void rebuild_task(void *context, size_t task) {
    const job *work = context;
    hk_hash old = work->index->table, next = *work->next;
    size_t end = task_end(&old.layout, task), heap_bytes = 0;
    bool packs = packs_heap(&old, &next);
    for (size_t i = task * TASK_SLOTS; packs && i < end; i++) {
        prefetch_entry(&old, i + AHEAD_SLOTS, end);
        heap_bytes += heap_bytes_of(&old, hk_slot_at(&old, i));
    }
    uint64_t packed = hk_atomic_fetch_add(&work->index->state->counts.heap_used, heap_bytes);
    for (size_t i = task * TASK_SLOTS; i < end; i++) {
        hk_slot slot = hk_slot_at(&old, i);
        if (!hk_word_is_used(&old.layout, slot.word)) continue;
        size_t bytes = packs ? heap_bytes_of(&old, slot) : 0;
        if (bytes)
            memcpy(next.layout.store.entries + packed, hk_store_at(&old.shape, &old.layout.store, slot.payload), bytes);
        hk_hash_place(&next, true, hk_slot_hash(&old.layout, i, slot.word),
                      bytes ? hk_payload_moved(&old.shape, slot.payload, packed) : slot.payload);
        packed += bytes;
    }
}

static hk_status rebuild(const hk_hash_index *index, hk_queue queue, const hk_hash *next) {
    (void)queue;
    hk_hash_state *state = index->state;
    if (packs_heap(&index->table, next)) state->counts.heap_used = 0;
    for_all_slots(&(job){.index = index, .next = next}, rebuild_task);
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

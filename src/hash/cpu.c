/* The CPU back end's passes over all slots, and its table of functions. */
#include "rows/cpu.h"
#include "device/turns.h"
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

/* How far a copy has got. */
typedef struct {
    size_t n, key_bytes, row_bytes;
} extent;

/* Each task measures its slots, then takes its turn to claim room for them, so that the order is that of the slots.
 * It passes `claimed` on by releasing `turn`. */
typedef struct {
    const hk_hash *table;
    size_t first, end;
    const hk_batch *out;
    uint64_t turn;
    extent claimed;
} copy_job;

static extent claim_in_turn(copy_job *work, size_t task, extent own) {
    hk_turn_await(&work->turn, task);
    extent start = work->claimed;
    work->claimed = (extent){start.n + own.n, start.key_bytes + own.key_bytes, start.row_bytes + own.row_bytes};
    hk_turn_pass(&work->turn);
    return start;
}

/* Makes `item` number n of a column. A string starts at *used, and is only measured if it does not fit. */
HK_HD void append(hk_bytes column, size_t n, size_t *used, hk_span item) {
    size_t start = column.offsets ? *used : n * item.length;
    if (column.offsets) column.offsets[n + 1] = (int64_t)(*used += item.length);
    if (column.data && *used <= column.size) hk_copy_short((uint8_t *)column.data + start, item.data, item.length);
}

HK_HD void copy_slots(copy_job *work, size_t task, hk_storage storage) {
    hk_hash table = *work->table;
    table.shape.storage = storage;
    const hk_bytes keys = work->out->keys, rows = work->out->rows;
    size_t first = work->first + task * TASK_SLOTS, slots = hk_min(TASK_SLOTS, work->end - first);
    /* Which slots are used is a coin toss, so they are listed without a branch. */
    uint16_t used[TASK_SLOTS];
    extent own = {0};
    for (size_t i = 0; i < slots; i++) {
        used[own.n] = (uint16_t)i;
        own.n += hk_word_is_used(&table.layout, table.layout.slots[first + i].word);
    }
    for (size_t k = 0; storage == HK_HEAP && k < own.n; k++) {
        if (k + AHEAD_SLOTS < own.n) prefetch_entry(&table, first + used[k + AHEAD_SLOTS], work->end);
        hk_entry entry = hk_store_entry(&table.shape, &table.layout.store, hk_slot_at(&table, first + used[k]).payload);
        own.key_bytes += keys.offsets ? entry.key.length : 0;
        own.row_bytes += rows.offsets ? entry.row.length : 0;
    }
    extent at = claim_in_turn(work, task, own);
    for (size_t k = 0, count = at.n + own.n <= work->out->n ? own.n : 0; k < count; k++, at.n++) {
        if (storage != HK_INLINE && k + AHEAD_SLOTS < count)
            prefetch_entry(&table, first + used[k + AHEAD_SLOTS], work->end);
        hk_slot slot = hk_slot_at(&table, first + used[k]);
        hk_spot spot = {.slot = table.layout.slots + first + used[k], .payload = slot.payload};
        uint64_t word;
        hk_span key = hk_slot_key(&table, first + used[k], slot, &word);
        if (hk_store_keeps_key(&table.shape))
            append(keys, at.n, &at.key_bytes, key);
        else if (keys.data)
            ((uint64_t *)keys.data)[at.n] = word;
        append(rows, at.n, &at.row_bytes, hk_spot_row(&table, &spot));
    }
}

static void copy_task(void *context, size_t task) {
    copy_job *work = context;
    if (work->table->shape.storage == HK_INLINE)
        copy_slots(work, task, HK_INLINE);
    else
        copy_slots(work, task, work->table->shape.storage == HK_HEAP ? HK_HEAP : HK_RECORDS);
}

static hk_status copy_out(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots, hk_batch *out) {
    (void)queue;
    const hk_shape *shape = &index->table.shape;
    copy_job work = {&index->table, first, first + slots, out, 0, {0}};
    if (out->keys.offsets) out->keys.offsets[0] = 0;
    if (out->rows.offsets) out->rows.offsets[0] = 0;
    if (slots == hk_slot_count(&index->table.layout) && index->state->counts.keys <= out->n) {
        if (out->keys.data) hk_parallel_touch(out->keys.data, index->state->counts.keys * shape->key_bytes);
        if (out->rows.data) hk_parallel_touch(out->rows.data, index->state->counts.keys * shape->row_bytes);
    }
    hk_parallel(hk_ceil_div(slots, TASK_SLOTS), copy_task, &work);
    extent all = work.claimed;
    bool fits = all.n <= out->n && all.key_bytes <= out->keys.size && all.row_bytes <= out->rows.size;
    out->n = all.n;
    out->keys.size = all.key_bytes;
    out->rows.size = all.row_bytes;
    return fits ? HK_OK : HK_ESPACE;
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

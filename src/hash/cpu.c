/* The CPU back end's passes over all slots, and its table of functions. */
#include "hash/backends.h"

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

/* Readers may be writing its score. */
HK_HD hk_slot slot_at(const hk_hash_layout *layout, size_t slot) {
    return (hk_slot){layout->slots[slot].word, hk_atomic_load(&layout->slots[slot].payload)};
}

static void prefetch_entry(const hk_hash *table, size_t slot, size_t end) {
    if (table->shape.storage != HK_INLINE && slot < end &&
        hk_word_is_used(&table->layout, table->layout.slots[slot].word))
        __builtin_prefetch(hk_store_at(&table->shape, &table->layout.store, slot_at(&table->layout, slot).payload));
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
        heap_bytes += heap_bytes_of(&old, slot_at(&old.layout, i));
    }
    uint64_t packed = hk_atomic_fetch_add(&work->index->state->counts.heap_used, heap_bytes);
    for (size_t i = task * TASK_SLOTS; i < end; i++) {
        hk_slot slot = slot_at(&old.layout, i);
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

/* Appends item n to a column if it fits, and counts a string's bytes either way. */
static void append(hk_bytes *column, size_t n, bool has_place, size_t *used, hk_span item) {
    size_t start = column->offsets ? *used : n * item.length;
    if (column->offsets) *used += item.length;
    if (column->offsets && has_place) column->offsets[n + 1] = (int64_t)*used;
    if (!has_place || !column->data || !item.data || *used > column->size) return;
    if (item.length == sizeof(uint64_t)) /* a fixed size needs no call */
        memcpy((uint8_t *)column->data + start, item.data, sizeof(uint64_t));
    else
        memcpy((uint8_t *)column->data + start, item.data, item.length);
}

static hk_status copy_out(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots, hk_batch *out) {
    (void)queue;
    hk_hash table = index->table;
    size_t n = 0, key_bytes = 0, row_bytes = 0;
    if (out->keys.offsets) out->keys.offsets[0] = 0;
    if (out->rows.offsets) out->rows.offsets[0] = 0;
    for (size_t start = first; start < first + slots; start += GATED_SLOTS) {
        /* Which slots are used is a coin toss, so they are listed without a branch. */
        uint16_t used[GATED_SLOTS];
        size_t count = 0;
        for (size_t i = 0; i < hk_min(GATED_SLOTS, first + slots - start); i++) {
            used[count] = (uint16_t)i;
            count += hk_word_is_used(&table.layout, table.layout.slots[start + i].word);
        }
        for (size_t k = 0; k < count; k++, n++) {
            if (k + AHEAD_SLOTS / 2 < count) prefetch_entry(&table, start + used[k + AHEAD_SLOTS / 2], first + slots);
            hk_slot slot = slot_at(&table.layout, start + used[k]);
            uint64_t word_key =
                hk_word_key_of_hash(table.seed, hk_slot_hash(&table.layout, start + used[k], slot.word));
            hk_entry entry = {.row = {(uint8_t *)&slot.payload, table.shape.row_bytes}};
            if (table.shape.storage != HK_INLINE)
                entry = hk_store_entry(&table.shape, &table.layout.store, slot.payload);
            if (!hk_store_keeps_key(&table.shape)) entry.key = (hk_span){(uint8_t *)&word_key, sizeof word_key};
            append(&out->keys, n, n < out->n, &key_bytes, entry.key);
            append(&out->rows, n, n < out->n, &row_bytes, entry.row);
        }
    }
    bool fits = n <= out->n && key_bytes <= out->keys.size && row_bytes <= out->rows.size;
    out->n = n;
    out->keys.size = key_bytes;
    out->rows.size = row_bytes;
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

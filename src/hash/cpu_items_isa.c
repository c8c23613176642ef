/* Copying a range of slots out, on the CPU. */
#include "device/turns.h"
#include "hash/backends.h"
#include "hash/cpu_listing.h"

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

static void give_word_keys(const hk_hash *table, const hk_listing *slots, uint64_t *restrict keys) {
    const uint64_t seed = table->seed;
    hk_listed_hashes(table->layout, slots, keys);
    for (size_t k = 0, count = slots->count; k < count; k++) keys[k] = hk_word_key_of_hash(seed, keys[k]);
}

HK_HD void give_payloads(const hk_slot *first, const hk_listing *slots, size_t bytes, uint8_t *restrict rows) {
    const size_t count = slots->count;
    for (size_t k = 0; k < count; k++) hk_give_word(rows + k * bytes, bytes, first[slots->used[k]].payload);
}

static void give_inline_rows(const hk_hash *table, const hk_listing *slots, uint8_t *rows) {
    const hk_slot *first = table->layout.slots + slots->first;
    HK_WITH_WORD_BYTES(table->shape.row_bytes, bytes, give_payloads(first, slots, bytes, rows));
}

HK_HD void give_entries(hk_hash table, hk_storage storage, const hk_listing *slots, const hk_batch *out, extent at) {
    table.shape.storage = storage;
    const hk_bytes keys = out->keys, rows = out->rows;
    for (size_t k = 0, count = slots->count; k < count; k++, at.n++) {
        hk_entry entry = hk_listed_entry(&table, slots, k);
        if (hk_store_keeps_key(&table.shape)) append(keys, at.n, &at.key_bytes, entry.key);
        append(rows, at.n, &at.row_bytes, entry.row);
    }
}

static void copy_task(void *context, size_t task) {
    copy_job *work = context;
    const hk_hash *table = work->table;
    const hk_batch *out = work->out;
    hk_listing slots;
    slots.first = work->first + task * HK_LISTED_SLOTS;
    hk_list_used(table->layout, hk_min(slots.first + HK_LISTED_SLOTS, work->end), &slots);
    extent own = {.n = slots.count};
    for (size_t k = 0; (out->keys.offsets || out->rows.offsets) && k < slots.count; k++) {
        hk_entry entry = hk_listed_entry(table, &slots, k);
        own.key_bytes += out->keys.offsets ? entry.key.length : 0;
        own.row_bytes += out->rows.offsets ? entry.row.length : 0;
    }
    extent at = claim_in_turn(work, task, own);
    if (at.n + own.n > out->n) return;
    if (!hk_store_keeps_key(&table->shape) && out->keys.data)
        give_word_keys(table, &slots, (uint64_t *)out->keys.data + at.n);
    if (table->shape.storage == HK_HEAP)
        give_entries(*table, HK_HEAP, &slots, out, at);
    else if (table->shape.storage == HK_RECORDS)
        give_entries(*table, HK_RECORDS, &slots, out, at);
    else if (out->rows.data)
        give_inline_rows(table, &slots, (uint8_t *)out->rows.data + at.n * table->shape.row_bytes);
}

hk_status HK_ISA_NAME(hk_hash_cpu_copy_out)(const hk_hash_index *index, hk_queue queue, size_t first, size_t slots,
                                            hk_batch *out) {
    (void)queue;
    const hk_shape *shape = &index->table.shape;
    copy_job work = {&index->table, first, first + slots, out, 0, {0}};
    if (out->keys.offsets) out->keys.offsets[0] = 0;
    if (out->rows.offsets) out->rows.offsets[0] = 0;
    if (slots == hk_slot_count(&index->table.layout) && index->state->counts.keys <= out->n) {
        if (out->keys.data) hk_parallel_touch(out->keys.data, index->state->counts.keys * shape->key_bytes);
        if (out->rows.data) hk_parallel_touch(out->rows.data, index->state->counts.keys * shape->row_bytes);
    }
    hk_parallel(hk_ceil_div(slots, HK_LISTED_SLOTS), copy_task, &work);
    extent all = work.claimed;
    bool fits = all.n <= out->n && all.key_bytes <= out->keys.size && all.row_bytes <= out->rows.size;
    out->n = all.n;
    out->keys.size = all.key_bytes;
    out->rows.size = all.row_bytes;
    return fits ? HK_OK : HK_ESPACE;
}

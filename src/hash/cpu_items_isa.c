/* Copying a range of slots out, on the CPU. */
#include "device/turns.h"
#include "hash/backends.h"
#include "hash/slots.h"
#include "rows/cpu.h"

enum { TASK_SLOTS = 16384, AHEAD = 32 };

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

/* The used slots of one task. */
typedef struct {
    size_t first, count;
    uint16_t used[TASK_SLOTS + HK_BUCKET_SLOTS]; /* from `first` */
} listing;

/* Which slots are used is a coin toss, so they are listed without a branch, a bucket at a time. */
static void list_used(hk_hash_layout layout, size_t end, listing *slots) {
    enum { BUCKETS_AHEAD = 64 };
    static const uint16_t members[1 << HK_BUCKET_SLOTS][HK_BUCKET_SLOTS] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t sizes[1 << HK_BUCKET_SLOTS] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    const size_t first = slots->first;
    size_t count = 0, i = first;
    for (; i < end && i % HK_BUCKET_SLOTS; i++)
        if (hk_word_is_used(&layout, layout.slots[i].word)) slots->used[count++] = (uint16_t)(i - first);
    for (; i + HK_BUCKET_SLOTS <= end; i += HK_BUCKET_SLOTS) {
        __builtin_prefetch(layout.slots + hk_min(i + (size_t)BUCKETS_AHEAD * HK_BUCKET_SLOTS, end), 0, 2);
        unsigned set = hk_bucket_matches(&layout, layout.slots + i, 0) ^ HK_EVERY_SLOT;
        uint64_t four = hk_load_word((const uint8_t *)members[set], sizeof four) + (i - first) * 0x0001000100010001;
        memcpy(slots->used + count, &four, sizeof four);
        count += sizes[set];
    }
    for (; i < end; i++)
        if (hk_word_is_used(&layout, layout.slots[i].word)) slots->used[count++] = (uint16_t)(i - first);
    slots->count = count;
}

HK_HD hk_entry entry_at(const hk_hash *table, const listing *slots, size_t k) {
    if (k + AHEAD < slots->count)
        hk_prefetch_entry(&table->shape, &table->layout.store,
                          hk_slot_at(table, slots->first + slots->used[k + AHEAD]).payload);
    return hk_store_entry(&table->shape, &table->layout.store,
                          hk_slot_at(table, slots->first + slots->used[k]).payload);
}

/* In two passes, of which the second vectorises. */
static void give_word_keys(const hk_hash *table, const listing *slots, uint64_t *restrict keys) {
    const hk_hash_layout layout = table->layout;
    const size_t first = slots->first, count = slots->count;
    const uint64_t seed = table->seed;
    for (size_t k = 0; k < count; k++) keys[k] = layout.slots[first + slots->used[k]].word;
    for (size_t k = 0; k < count; k++)
        keys[k] = hk_word_key_of_hash(seed, hk_slot_hash(&layout, first + slots->used[k], keys[k]));
}

HK_HD void give_payloads(const hk_slot *first, const listing *slots, size_t bytes, uint8_t *restrict rows) {
    const size_t count = slots->count;
    for (size_t k = 0; k < count; k++) hk_give_word(rows + k * bytes, bytes, first[slots->used[k]].payload);
}

static void give_inline_rows(const hk_hash *table, const listing *slots, uint8_t *rows) {
    const hk_slot *first = table->layout.slots + slots->first;
    HK_WITH_WORD_BYTES(table->shape.row_bytes, bytes, give_payloads(first, slots, bytes, rows));
}

HK_HD void give_entries(hk_hash table, hk_storage storage, const listing *slots, const hk_batch *out, extent at) {
    table.shape.storage = storage;
    const hk_bytes keys = out->keys, rows = out->rows;
    for (size_t k = 0, count = slots->count; k < count; k++, at.n++) {
        hk_entry entry = entry_at(&table, slots, k);
        if (hk_store_keeps_key(&table.shape)) append(keys, at.n, &at.key_bytes, entry.key);
        append(rows, at.n, &at.row_bytes, entry.row);
    }
}

static void copy_task(void *context, size_t task) {
    copy_job *work = context;
    const hk_hash *table = work->table;
    const hk_batch *out = work->out;
    listing slots;
    slots.first = work->first + task * TASK_SLOTS;
    list_used(table->layout, hk_min(slots.first + TASK_SLOTS, work->end), &slots);
    extent own = {.n = slots.count};
    for (size_t k = 0; (out->keys.offsets || out->rows.offsets) && k < slots.count; k++) {
        hk_entry entry = entry_at(table, &slots, k);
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
    hk_parallel(hk_ceil_div(slots, TASK_SLOTS), copy_task, &work);
    extent all = work.claimed;
    bool fits = all.n <= out->n && all.key_bytes <= out->keys.size && all.row_bytes <= out->rows.size;
    out->n = all.n;
    out->keys.size = all.key_bytes;
    out->rows.size = all.row_bytes;
    return fits ? HK_OK : HK_ESPACE;
}

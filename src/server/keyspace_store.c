/* The keyspace's way to the disk and back. */
#include "server/keyspace.h"

#include "device/threads.h"
#include "rows/strings.h"
#include "server/resp.h"
#include "store/save.h"

/* What a record of the log begins with. The offsets of the four arrays follow, then their bytes. */
typedef struct {
    uint32_t flushes, retimings;
    uint64_t puts, deletes;
} change_head;

typedef struct {
    change_head head;
    hk_bytes keys, rows, deletes, retimings;
    hk_loans loans; /* of the rows */
} change;

static change change_of(const hk_draft *draft) {
    return (change){{draft->flushes, (uint32_t)draft->retimings.count, draft->rows.count, draft->deletes.count},
                    hk_strings_view(&draft->keys[HK_DRAFT_PUT]),
                    hk_strings_view(&draft->rows),
                    hk_strings_view(&draft->deletes),
                    hk_strings_view(&draft->retimings),
                    draft->loans};
}

static size_t offset_bytes(uint64_t strings) { return strings ? (strings + 1) * sizeof(int64_t) : 0; }

hk_status hk_keyspace_log(const hk_keyspace *keyspace, hk_log *log) {
    const hk_draft *draft = &keyspace->draft;
    change all = change_of(draft);
    hk_span before[] = {{(uint8_t *)&all.head, sizeof all.head},
                        {(uint8_t *)all.keys.offsets, offset_bytes(all.head.puts)},
                        {(uint8_t *)all.rows.offsets, offset_bytes(all.head.puts)},
                        {(uint8_t *)all.deletes.offsets, offset_bytes(all.head.deletes)},
                        {(uint8_t *)all.retimings.offsets, offset_bytes(all.head.retimings)},
                        {all.keys.data, all.keys.size}};
    hk_span after[] = {{all.deletes.data, all.deletes.size}, {all.retimings.data, all.retimings.size}}, *parts;
    HK_TRY(hk_malloc(HK_COUNT(before) + 2 * draft->loans.count + 1 + HK_COUNT(after), sizeof *parts, &parts));
    hk_span *end = mempcpy(parts, before, sizeof before);
    for (size_t at = 0; at < all.rows.size; at += end++->length)
        *end = hk_loans_piece(&draft->loans, &draft->rows.data, at, all.rows.size);
    end = mempcpy(end, after, sizeof after);
    hk_status status = hk_log_append(log, HK_RECORD_KEYS, parts, (size_t)(end - parts));
    free(parts);
    return status;
}

static bool are_strings(const hk_bytes *strings, size_t n, int64_t shortest) {
    const int64_t *offsets = strings->offsets;
    bool sound = !n || !offsets[0];
    for (size_t i = 0; sound && i < n; i++)
        sound = offsets[i + 1] >= offsets[i] && offsets[i + 1] - offsets[i] >= shortest &&
                offsets[i + 1] - offsets[i] <= HK_MAX_REQUEST_BYTES;
    return sound;
}

static bool parse_change(hk_span record, change *all) {
    if (record.length < sizeof all->head) return false;
    memcpy(&all->head, record.data, sizeof all->head);
    hk_bytes *arrays[] = {&all->keys, &all->rows, &all->deletes, &all->retimings};
    uint64_t counts[] = {all->head.puts, all->head.puts, all->head.deletes, all->head.retimings};
    size_t at = sizeof all->head;
    for (size_t i = 0; i < HK_COUNT(arrays); i++) {
        if (counts[i] > record.length || offset_bytes(counts[i]) > record.length - at) return false;
        arrays[i]->offsets = (int64_t *)(record.data + at);
        arrays[i]->size = counts[i] ? (size_t)arrays[i]->offsets[counts[i]] : 0;
        at += offset_bytes(counts[i]);
    }
    for (size_t i = 0; i < HK_COUNT(arrays); i++) {
        if (arrays[i]->size > record.length - at) return false;
        arrays[i]->data = record.data + at;
        if (!are_strings(arrays[i], counts[i], arrays[i] == &all->retimings ? sizeof(int64_t) : 0)) return false;
        at += arrays[i]->size;
    }
    return at == record.length && all->head.flushes <= 1;
}

/* In a replay over a later snapshot the row may be gone, or be another; a later record then settles the key. */
static void retime(hk_table *table, const hk_bytes *retimings, size_t n) {
    enum { DEADLINE = sizeof(int64_t) };
    hk_peek keys[64];
    for (size_t first = 0; first < n; first += HK_COUNT(keys)) {
        const int64_t *offsets = retimings->offsets + first;
        size_t count = hk_min(HK_COUNT(keys), n - first);
        for (size_t i = 0; i < count; i++)
            keys[i].key = (hk_span){(uint8_t *)retimings->data + offsets[i] + DEADLINE,
                                    (size_t)(offsets[i + 1] - offsets[i]) - DEADLINE};
        hk_hash_peek(&table->hash, keys, count);
        for (const hk_peek *key = keys; key < keys + count; key++) {
            size_t length = hk_row_value(key->row).bytes.length;
            if (length < key->row.length) memcpy(key->row.data + length, key->key.data - DEADLINE, DEADLINE);
        }
    }
}

static void copy_loan(void *loans, size_t i) {
    const hk_loan *loan = (hk_loan *)loans + i;
    if (loan->destination) hk_parallel_copy(loan->destination, loan->string.data, loan->string.length);
}

/* Long values go straight from where they were lent to their rows, side by side. */
static void put(hk_hash_index *index, const change *all) {
    hk_loans loans = all->loans;
    hk_peek items[64];
    for (size_t first = 0, placed = 0; first < all->head.puts; first += HK_COUNT(items)) {
        const int64_t *starts = all->rows.offsets + first;
        size_t count = hk_min(HK_COUNT(items), all->head.puts - first), lent[HK_COUNT(items)], lents = 0;
        for (size_t i = 0; i < count; i++) {
            items[i] = (hk_peek){hk_string_at(&all->keys, first + i), 0, hk_string_at(&all->rows, first + i)};
            if (placed + lents == loans.count || loans.list[placed + lents].at >= (size_t)starts[i + 1]) continue;
            items[lent[lents++] = i].row.data = NULL;
        }
        hk_hash_poke(index, items, count);
        for (size_t k = 0; k < lents; k++) {
            const hk_peek *item = &items[lent[k]];
            hk_loan *loan = &loans.list[placed++];
            if (loan->is_superseded) continue;
            loan->destination = item->row.data;
            memcpy(item->row.data + loan->string.length, (uint8_t *)all->rows.data + loan->at + loan->string.length,
                   HK_TRAILER_BYTES);
        }
    }
    hk_parallel(loans.count, copy_loan, loans.list);
}

/* Only making room can fail, and then nothing has changed. */
static hk_status write_change(hk_table *table, hk_hash_upkeep *upkeep, const change *all) {
    hk_batch puts = {.keys = all->keys, .rows = all->rows, .n = all->head.puts};
    if (puts.n) HK_TRY(hk_hash_upkeep_before_put(upkeep, &table->hash, table->queue, &puts));
    put(&table->hash, all);
    hk_hash_growth_follow(&upkeep->growth, &table->hash, &puts.keys, puts.n);
    if (all->head.deletes) hk_hash_upkeep_delete(upkeep, &table->hash, table->queue, &all->deletes, all->head.deletes);
    retime(table, &all->retimings, all->head.retimings);
    return HK_OK;
}

static hk_status apply(hk_keyspace *keyspace, const change *all) {
    hk_table *old = keyspace->table, *table = old;
    if (all->head.flushes) HK_TRY(hk_keyspace_new_table(&table));
    pthread_mutex_lock(&keyspace->lock);
    /* An empty table has nothing under way, and one write starts nothing that must go on. */
    hk_status status = write_change(table, all->head.flushes ? &(hk_hash_upkeep){0} : &keyspace->upkeep, all);
    if (status == HK_OK && all->head.flushes) {
        hk_hash_growth_drop(&keyspace->upkeep.growth);
        keyspace->upkeep = (hk_hash_upkeep){0};
        keyspace->table = table;
        keyspace->flushes++;
    }
    if (status == HK_OK) keyspace->file = 0;
    pthread_mutex_unlock(&keyspace->lock);
    if (all->head.flushes) hk_table_close(status == HK_OK ? old : table);
    return status;
}

hk_status hk_keyspace_apply(hk_keyspace *keyspace) {
    change all = change_of(&keyspace->draft);
    HK_TRY(apply(keyspace, &all));
    keyspace->expiring += (size_t)keyspace->draft_expiring;
    if (all.head.flushes) hk_keyspace_recount(keyspace); /* The new table has new hashes. */
    return HK_OK;
}

void hk_keyspace_drop_draft(hk_keyspace *keyspace) {
    hk_draft_clear(&keyspace->draft);
    keyspace->draft_keys = keyspace->draft_expiring = 0;
}

hk_status hk_keyspace_replay(hk_keyspace *keyspace, hk_span record) {
    change all = {0};
    return parse_change(record, &all) ? apply(keyspace, &all) : hk_fail(HK_EFORMAT, "its parts do not add up");
}

typedef struct {
    hk_keyspace *keyspace;
    const atomic_bool *cancelled;
    hk_strings keys, rows;
} copier;

static hk_status copy_entry(void *context, const hk_peek *entry) {
    copier *copy = context;
    HK_TRY(hk_strings_add(&copy->keys, entry->key.data, entry->key.length));
    return hk_strings_add(&copy->rows, entry->row.data, entry->row.length);
}

/* Of a range of hashes that holds about a megabyte, so that a write never waits long for the lock. */
static uint64_t chunk_width(const hk_keyspace *keyspace) {
    enum { CHUNK_BYTES = 1 << 20, BYTES_AN_ENTRY = 64 };
    const hk_hash_counts *counts = &keyspace->table->hash.state->counts;
    return UINT64_MAX / ((counts->keys * BYTES_AN_ENTRY + counts->key_bytes + counts->row_bytes) / CHUNK_BYTES + 1);
}

static hk_status give_chunks(void *source, hk_table_visitor *visit, void *context) {
    copier *copy = source;
    hk_keyspace *keyspace = copy->keyspace;
    uint64_t flushes = 0;
    for (uint64_t first = 0, last = 0; last != UINT64_MAX; first = last + 1) {
        if (*copy->cancelled) return hk_fail(HK_EIO, "the server is stopping");
        hk_strings_clear(&copy->keys);
        hk_strings_clear(&copy->rows);
        pthread_mutex_lock(&keyspace->lock);
        if (!first) flushes = keyspace->flushes;
        /* The log has the flush, so nothing more is needed; and under new hashes a key could come twice. */
        bool flushed = keyspace->flushes != flushes;
        last = flushed ? UINT64_MAX : hk_size_add(first, chunk_width(keyspace));
        hk_status status = flushed ? HK_OK : hk_hash_walk(&keyspace->table->hash, first, last, copy_entry, copy);
        pthread_mutex_unlock(&keyspace->lock);
        HK_TRY(status);
        hk_bytes keys = hk_strings_view(&copy->keys), rows = hk_strings_view(&copy->rows);
        if (copy->keys.count) HK_TRY(visit(context, &keys, &rows, copy->keys.count));
    }
    return HK_OK;
}

hk_status hk_keyspace_save(hk_keyspace *keyspace, const char *path, const atomic_bool *cancelled) {
    hk_table *model; /* The table itself may be replaced meanwhile. */
    HK_TRY(hk_keyspace_new_table(&model));
    copier copy = {.keyspace = keyspace, .cancelled = cancelled};
    hk_status status = hk_save_items(model, give_chunks, &copy, path);
    hk_strings_free(&copy.keys);
    hk_strings_free(&copy.rows);
    hk_table_close(model);
    return status;
}

/* Keyed reads on the CPU. They are bound by cache misses, so a tile goes through in passes, each of which prefetches
 * well ahead and has no branch that depends on what it finds. */
#include "hash/backends.h"
#include "rows/cpu.h"

enum { TILE = HK_LOCATED_KEYS, AHEAD = 96, TASK_KEYS = 4 * TILE, FEW_KEYS = 3, PAIR_BYTES = 16 };

typedef struct {
    size_t first, count;
    uint64_t hashes[TILE], payloads[TILE];
    uint8_t found[TILE];
    bool wants_slots;
    hk_slot *slots[TILE]; /* of the keys found, if wanted */
} tile;

/* Into the second cache, which keeps more misses in flight than the first. */
HK_HD void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

/* Looks in one bucket for the key at `i` of the tile. True if the search must go on. */
HK_HD bool try_bucket(const hk_hash_layout *layout, tile *keys, size_t i, uint32_t probe, uint64_t fill,
                      bool wants_slots) {
    uint64_t hash = keys->hashes[i];
    hk_slot *bucket = hk_bucket(layout, hash, probe);
    uint32_t matches = hk_bucket_matches(layout, bucket, hk_identity(layout, hash, probe));
    hk_slot *slot = bucket + hk_lowest_bit(matches | 1 << (HK_BUCKET_SLOTS - 1));
    uint64_t payload = wants_slots ? hk_atomic_load(&slot->payload) : slot->payload, missed = -(uint64_t)!matches;
    if (wants_slots) keys->slots[i] = slot;
    keys->payloads[i] = payload ^ ((payload ^ fill) & missed);
    keys->found[i] = matches != 0;
    return (bucket[hash % HK_BUCKET_SLOTS].word & hk_overflow_bit(layout) & missed) != 0;
}

/* Finds each hash's first match. */
HK_HD void match_hashes(hk_hash_layout layout, tile *keys, uint64_t fill, bool wants_slots) {
    uint16_t pending[TILE];
    size_t count = keys->count, left = 0;
    for (size_t i = 0; i < hk_min(AHEAD, count); i++) prefetch(hk_bucket(&layout, keys->hashes[i], 0));
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) prefetch(hk_bucket(&layout, keys->hashes[i + AHEAD], 0));
        pending[left] = (uint16_t)i;
        left += try_bucket(&layout, keys, i, 0, fill, wants_slots);
    }
    for (uint32_t probe = 1; left && probe < HK_MAX_PROBES; probe++) {
        count = left;
        left = 0;
        for (size_t k = 0; k < count; k++) prefetch(hk_bucket(&layout, keys->hashes[pending[k]], probe));
        for (size_t k = 0; k < count; k++) {
            pending[left] = pending[k];
            left += try_bucket(&layout, keys, pending[k], probe, fill, wants_slots);
        }
    }
}

static void seek_one(const hk_hash *table, const hk_batch *batch, tile *keys, size_t i, uint64_t fill) {
    hk_key key = {keys->hashes[i], hk_key_string_at(&table->shape, batch, keys->first + i)};
    hk_spot spot = hk_hash_seek(table, true, key, HK_TO_READ);
    keys->found[i] = spot.outcome == HK_STORED;
    keys->payloads[i] = keys->found[i] ? spot.payload : fill;
    keys->slots[i] = spot.slot;
}

HK_HD void prefetch_entry(const hk_hash *table, const tile *keys, size_t i) {
    if (i < keys->count) hk_prefetch_entry(&table->shape, &table->layout.store, keys->payloads[i]);
}

HK_HD hk_span pair_at(const void *pairs, size_t i) { return (hk_span){(uint8_t *)pairs + i * PAIR_BYTES, PAIR_BYTES}; }

/* Fills in a tile's payloads and found. A miss's payload is the fill word if rows are inline, else 0.
 * True if that went by hashes which do not stand for their keys, so that each match is still to be confirmed. */
static bool match_tile(const hk_hash *table, const hk_batch *batch, tile *keys) {
    uint64_t fill = table->shape.storage == HK_INLINE ? batch->fill : 0, seed = table->seed;
    const void *pairs = batch->keys.data;
    if (table->shape.key == HK_KEY_PAIR)
        for (size_t i = 0, first = keys->first, count = keys->count; i < count; i++)
            keys->hashes[i] = hk_string_hash(seed, pair_at(pairs, first + i));
    else
        hk_hash_keys(table, batch, keys->first, keys->count, keys->hashes);
    if (keys->count <= FEW_KEYS) {
        for (size_t i = 0; i < keys->count; i++) seek_one(table, batch, keys, i, fill);
        return false;
    }
    if (keys->wants_slots)
        match_hashes(table->layout, keys, fill, true);
    else
        match_hashes(table->layout, keys, fill, false);
    return hk_store_keeps_key(&table->shape);
}

static void find_tile(const hk_hash *table, const hk_batch *batch, tile *keys) {
    if (!match_tile(table, batch, keys)) return;
    for (size_t i = 0; i < AHEAD / 2; i++) prefetch_entry(table, keys, i);
    for (size_t i = 0; i < keys->count; i++) {
        prefetch_entry(table, keys, i + AHEAD / 2);
        if (!keys->found[i]) continue;
        hk_span stored = hk_store_entry(&table->shape, &table->layout.store, keys->payloads[i]).key;
        if (!hk_same_string(stored, hk_key_string_at(&table->shape, batch, keys->first + i)))
            seek_one(table, batch, keys, i, 0);
    }
}

/* For a table that evicts. `counted` is how many of the keys count as hits or misses: all that were wanted, or none. */
static void note_uses(hk_hash_state *state, const tile *keys, size_t counted) {
    hk_shape shape = state->table.shape;
    uint32_t now = hk_usage_tick(&shape, &state->usage, keys->count);
    size_t hits = 0;
    for (size_t i = 0; i < keys->count; i++) {
        if (!keys->found[i]) continue;
        hk_note_use(&shape, keys->slots[i], keys->payloads[i], now);
        hits++;
    }
    if (counted) hk_usage_count(&state->usage, counted, hits);
}

void HK_ISA_NAME(hk_hash_cpu_locate)(hk_hash_state *state, const hk_batch *batch, size_t first, size_t count,
                                     const uint64_t *padding, const uint8_t **rows) {
    const hk_hash *table = &state->table;
    tile keys;
    keys.first = first, keys.count = count, keys.wants_slots = true;
    find_tile(table, batch, &keys);
    size_t wanted = count;
    for (size_t i = 0; i < count; i++) {
        if (padding && ((const uint64_t *)batch->keys.data)[first + i] == *padding) keys.found[i] = false, wanted--;
        hk_spot spot = {.slot = keys.slots[i], .payload = keys.payloads[i]};
        rows[i] = keys.found[i] ? hk_spot_row(table, &spot).data : NULL;
    }
    if (table->shape.evict) note_uses(state, &keys, wanted);
}

static void give_inline_rows(const tile *keys, uint8_t *restrict to, size_t row_bytes) {
    size_t count = keys->count;
    HK_WITH_WORD_BYTES(row_bytes, bytes,
                       for (size_t i = 0; i < count; i++) hk_give_word(to + i * bytes, bytes, keys->payloads[i]));
}

static void give_stored_rows(const hk_hash *table, const hk_batch *batch, const tile *keys) {
    size_t bytes = table->shape.row_bytes, ahead = bytes > 128 ? AHEAD / 6 : AHEAD / 2;
    for (size_t i = 0; i < ahead; i++) prefetch_entry(table, keys, i);
    for (size_t i = 0, item = keys->first; i < keys->count; i++, item++) {
        prefetch_entry(table, keys, i + ahead);
        hk_span row = {NULL, 0};
        if (keys->found[i]) row = hk_store_entry(&table->shape, &table->layout.store, keys->payloads[i]).row;
        hk_give_row(&batch->rows, bytes, item, row, batch->fill);
    }
}

/* Finds a tile's records and gives their rows. Pairs are confirmed in the same pass, under the same misses. */
static void read_records(const hk_hash *table, const hk_batch *batch, tile *keys) {
    bool confirms = match_tile(table, batch, keys);
    const hk_hash own = *table; /* which the rows cannot overlap, so that it stays in registers */
    size_t bytes = own.shape.row_bytes, ahead = bytes > 128 ? AHEAD / 6 : AHEAD / 2;
    size_t row_start = own.shape.key == HK_KEY_PAIR ? PAIR_BYTES : 0;
    const uint8_t *pairs = (const uint8_t *)batch->keys.data + keys->first * row_start;
    uint8_t *to = (uint8_t *)batch->rows.data + keys->first * bytes;
    for (size_t i = 0; i < ahead; i++) prefetch_entry(&own, keys, i);
    for (size_t i = 0, count = keys->count; i < count; i++, to += bytes) {
        prefetch_entry(&own, keys, i + ahead);
        const uint8_t *record = hk_store_at(&own.shape, &own.layout.store, keys->payloads[i]);
        if (confirms && keys->found[i] && !hk_same_string(pair_at(record, 0), pair_at(pairs, i))) {
            seek_one(table, batch, keys, i, 0);
            record = hk_store_at(&own.shape, &own.layout.store, keys->payloads[i]);
        }
        if (keys->found[i])
            hk_copy_short(to, record + row_start, bytes);
        else
            hk_row_fill(to, bytes, batch->fill);
    }
}

typedef struct {
    hk_hash_state *state;
    const hk_batch *batch;
    const hk_election *election;
    uint64_t absent;
} job;

static void read_task(void *context, size_t task) {
    const hk_batch *batch = ((job *)context)->batch;
    hk_hash_state *state = ((job *)context)->state;
    const hk_hash *table = &state->table;
    size_t step = hk_keys_a_task(&table->shape, batch, TASK_KEYS), end = hk_min(batch->n, (task + 1) * step);
    bool with_rows = hk_column_is_used(&batch->rows), in_slots = table->shape.storage == HK_INLINE;
    tile keys;
    keys.wants_slots = table->shape.evict;
    for (keys.first = task * step; keys.first < end; keys.first += TILE) {
        keys.count = hk_min(TILE, end - keys.first);
        uint64_t pass = hk_gate_enter(&state->gate, HK_READER);
        (with_rows && table->shape.storage == HK_RECORDS ? read_records : find_tile)(table, batch, &keys);
        if (hk_batch_notes_uses(&table->shape, batch))
            note_uses(state, &keys, batch->use == HK_USE_UNCOUNTED ? 0 : keys.count);
        if (with_rows && table->shape.storage == HK_HEAP) give_stored_rows(table, batch, &keys);
        hk_gate_leave(&state->gate, HK_READER, pass);
        size_t bytes = table->shape.row_bytes;
        if (with_rows && in_slots) give_inline_rows(&keys, (uint8_t *)batch->rows.data + keys.first * bytes, bytes);
        if (batch->mask) memcpy(batch->mask + keys.first, keys.found, keys.count);
    }
}

hk_status HK_ISA_NAME(hk_hash_cpu_read)(const hk_hash_index *index, hk_queue queue, hk_batch *batch) {
    (void)queue;
    job work = {.state = index->state, .batch = batch};
    size_t tasks = hk_ceil_div(batch->n, hk_keys_a_task(&index->table.shape, batch, TASK_KEYS)),
           capacity = batch->rows.size;
    if (!batch->rows.offsets) {
        hk_parallel(tasks, read_task, &work);
        return HK_OK;
    }
    batch->rows.offsets[0] = 0;
    for (size_t task = 0; task < tasks; task++) read_task(&work, task);
    batch->rows.size = (size_t)batch->rows.offsets[batch->n];
    return batch->rows.size > capacity ? HK_ESPACE : HK_OK;
}

enum { COUNT_TASK_KEYS = 64 * TILE };

static void count_task(void *context, size_t task) {
    job *work = context;
    const hk_hash *table = &work->state->table;
    const hk_batch *batch = work->batch;
    size_t absent = 0, end = hk_min(batch->n, (task + 1) * COUNT_TASK_KEYS);
    bool set_is_full = false;
    tile keys;
    keys.wants_slots = table->shape.evict;
    for (keys.first = task * COUNT_TASK_KEYS; keys.first < end; keys.first += TILE) {
        keys.count = hk_min(TILE, end - keys.first);
        if (work->state->counts.keys) {
            find_tile(table, batch, &keys);
        } else if (set_is_full) {
            absent += keys.count;
            continue;
        } else {
            hk_hash_keys(table, batch, keys.first, keys.count, keys.hashes);
            memset(keys.found, 0, keys.count);
        }
        for (size_t i = 0, item = keys.first; i < keys.count; i++, item++) {
            size_t winner = item;
            if (!set_is_full && i + AHEAD < keys.count && !keys.found[i + AHEAD])
                prefetch(hk_election_cell(work->election, keys.hashes[i + AHEAD]));
            if (!set_is_full && !keys.found[i]) {
                hk_key key = {keys.hashes[i], hk_key_string_at(&table->shape, batch, item)};
                winner = hk_elect(work->election, table, batch, key, item);
                set_is_full = winner == HK_NO_WINNER;
            }
            absent += !keys.found[i] && (winner == item || set_is_full);
        }
    }
    hk_atomic_add(&work->absent, absent);
}

hk_status HK_ISA_NAME(hk_hash_cpu_count_absent)(const hk_hash_index *index, hk_queue queue, const hk_batch *batch,
                                                const hk_election *election, size_t *absent) {
    (void)queue;
    job work = {index->state, batch, election, 0};
    hk_parallel(hk_ceil_div(batch->n, COUNT_TASK_KEYS), count_task, &work);
    *absent = work.absent;
    return HK_OK;
}

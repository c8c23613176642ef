/* Writes on the CPU. Each thread takes the keys of one range of hashes, in the batch's order: so duplicates meet in one
 * thread and need no stamps, and threads contend only for empty slots. */
#include "hash/admission.h"
#include "hash/backends.h"

enum { TILE = 512, AHEAD = 32, KEYS_A_THREAD = 8192, MOST_THREADS = 16, SUM_NUMBERS = 128 };

typedef struct {
    hk_hash_index *index;
    hk_write_op op;
    const hk_batch *batch;
    size_t parts;
    /* For an add that must round once, else NULL: lists that lead from each elected item
     * through its duplicates. A link is the next item plus one, or 0 at the end, with FOLLOWER set in all but the
     * first. */
    uint64_t *links;
    hk_election election;
} job;

#define FOLLOWER (1ull << 63)

typedef struct {
    size_t count;
    size_t items[TILE];
    uint64_t hashes[TILE];
} tile;

/* Takes the part's next keys, from item `next` on. Returns where to go on. */
HK_HD size_t take_tile(const job *work, const hk_hash *table, size_t part, size_t next, tile *keys) {
    enum { RUN = 64 };
    size_t count = 0, parts = work->parts, n = work->batch->n;
    const uint8_t *admitted = work->batch->masked ? work->batch->mask : NULL;
    while (next < n && count + RUN <= TILE) {
        uint64_t hashes[RUN];
        size_t run = hk_min(RUN, n - next);
        hk_hash_keys(table, work->batch, next, run, hashes);
        for (size_t i = 0; i < run; i++, next++) {
            if (admitted && !admitted[next]) continue;
            keys->items[count] = next;
            keys->hashes[count] = hashes[i];
            count += (hashes[i] >> 32) * parts >> 32 == part;
        }
    }
    keys->count = count;
    return next;
}

HK_HD hk_key key_in(const job *work, const hk_hash *table, const tile *keys, size_t k) {
    return (hk_key){keys->hashes[k], hk_key_string_at(&table->shape, work->batch, keys->items[k])};
}

static void link_duplicates(const job *work, const hk_hash *table, const tile *keys) {
    for (size_t k = 0; k < keys->count; k++) __builtin_prefetch(hk_election_cell(&work->election, keys->hashes[k]));
    for (size_t k = 0; k < keys->count; k++) {
        size_t item = keys->items[k];
        size_t first = hk_elect(&work->election, table, work->batch, key_in(work, table, keys, k), item);
        if (first == item) continue;
        work->links[item] = work->links[first] | FOLLOWER;
        work->links[first] = item + 1;
    }
}

HK_HD void add_numbers(const job *work, hk_dtype dtype, size_t numbers, uint8_t *row, bool is_new, size_t item) {
    uint64_t sums[SUM_NUMBERS];
    for (size_t first = 0; first < numbers; first += SUM_NUMBERS) {
        size_t count = hk_min(SUM_NUMBERS, numbers - first);
        for (size_t c = 0; c < count; c++) sums[c] = is_new ? 0 : hk_load_wide(dtype, row, first + c);
        for (size_t after = item + 1; after; after = work->links ? work->links[after - 1] & ~FOLLOWER : 0)
            for (size_t c = 0, start = (after - 1) * numbers + first; c < count; c++)
                sums[c] = hk_add_wide(dtype, sums[c], hk_load_wide(dtype, work->batch->rows.data, start + c));
        for (size_t c = 0; c < count; c++) hk_store_wide(dtype, row, first + c, sums[c]);
    }
}

static void add_row(const job *work, const hk_shape *shape, uint8_t *row, bool is_new, size_t item) {
    if (shape->dtype == HK_FLOAT32) /* a constant dtype lets the commonest case vectorise */
        add_numbers(work, HK_FLOAT32, shape->numbers, row, is_new, item);
    else
        add_numbers(work, shape->dtype, shape->numbers, row, is_new, item);
}

/* A key's turn, from the search to the row. */
typedef struct {
    hk_spot spot;
    size_t k;
    uint64_t room;
} turn;

HK_HD void write_row(const job *work, const hk_hash *table, const tile *keys, const turn *mine, uint64_t start,
                     hk_hash_counts *change) {
    size_t item = keys->items[mine->k];
    hk_span row = hk_batch_row(&table->shape, work->batch, item);
    hk_key key = key_in(work, table, keys, mine->k);
    uint8_t *to = hk_spot_prepare(table, &mine->spot, key, row.length, mine->room, start, change);
    bool is_new = mine->spot.outcome == HK_VACANT;
    if (table->shape.storage == HK_INLINE) {
        /* Other threads read the payloads of this bucket as they search it. */
        uint64_t payload = work->op == HK_PUT ? hk_load_word(row.data, row.length) : mine->spot.payload;
        if (work->op == HK_ADD) add_row(work, &table->shape, (uint8_t *)&payload, is_new, item);
        hk_atomic_store(&mine->spot.slot->payload, payload);
    } else if (work->op == HK_ADD) {
        add_row(work, &table->shape, to, is_new, item);
    } else if (row.length) {
        memcpy(to, row.data, row.length);
    }
}

/* Keys whose rows are in the store wait here, locked if they need room, while their entries are prefetched. */
typedef struct {
    size_t count;
    uint64_t room;
    turn turns[TILE / 8];
} waiting;

static void serve_waiting(const job *work, const hk_hash *table, const tile *keys, waiting *line,
                          hk_hash_counts *change) {
    uint64_t *counter = hk_room_count(&table->shape, &work->index->state->counts);
    uint64_t start = line->room ? hk_atomic_fetch_add(counter, line->room) : 0;
    for (size_t w = 0; w < line->count; start += line->turns[w++].room)
        write_row(work, table, keys, &line->turns[w], start, change);
    for (size_t w = 0; w < line->count; w++)
        if (line->turns[w].room) hk_slot_unlock(&table->layout, line->turns[w].spot.slot, 0);
    line->count = line->room = 0;
}

HK_HD void prefetch_home(const hk_hash *table, const tile *keys, size_t k) {
    if (k < keys->count) __builtin_prefetch(hk_bucket(&table->layout, keys->hashes[k], 0), 1);
}

/* Halfway to a key's turn its home has arrived, and tells whether the search is likely to go on. */
HK_HD void prefetch_ahead(const hk_hash *table, const tile *keys, size_t k) {
    prefetch_home(table, keys, k + AHEAD);
    if (k + AHEAD / 2 >= keys->count) return;
    uint64_t hash = keys->hashes[k + AHEAD / 2];
    uint64_t last = hk_atomic_load(&hk_bucket(&table->layout, hash, 0)[HK_BUCKET_SLOTS - 1].word);
    __builtin_prefetch(hk_bucket(&table->layout, hash, last != 0), 1);
}

HK_HD void store_tile(const job *work, const hk_hash *table, const tile *keys, hk_hash_counts *change) {
    const hk_hash_layout *layout = &table->layout;
    waiting line;
    line.count = line.room = 0;
    for (size_t k = 0; k < keys->count; k++) {
        prefetch_ahead(table, keys, k);
        if (work->links && work->links[keys->items[k]] & FOLLOWER) continue;
        hk_key key = key_in(work, table, keys, k);
        size_t length = hk_batch_row(&table->shape, work->batch, keys->items[k]).length;
        turn mine = {.k = k};
        for (bool owned = false; !owned;) {
            mine.spot = hk_hash_seek(table, true, key, HK_TO_INSERT);
            if (mine.spot.outcome == HK_ABSENT) break;
            if (mine.spot.outcome == HK_LOCKED) { /* by an earlier duplicate, which is in the line */
                serve_waiting(work, table, keys, &line, change);
                continue;
            }
            mine.room = hk_spot_room(table, &mine.spot, key, length);
            owned = mine.room ? hk_spot_lock(layout, &mine.spot, key.hash)
                              : mine.spot.outcome == HK_STORED || hk_spot_claim(layout, &mine.spot, key.hash, 0);
        }
        if (mine.spot.outcome == HK_ABSENT) {
            __atomic_store_n(&work->index->report->write_fault, HK_FAULT_NO_SLOT, __ATOMIC_RELAXED);
        } else if (table->shape.storage == HK_INLINE || (table->shape.storage == HK_HEAP && !mine.room)) {
            write_row(work, table, keys, &mine, 0, change); /* at once: a duplicate must see a string's new length */
        } else {
            if (!mine.room) __builtin_prefetch(hk_store_at(&table->shape, &layout->store, mine.spot.payload), 1);
            line.room += mine.room;
            line.turns[line.count++] = mine;
            if (line.count == HK_COUNT(line.turns)) serve_waiting(work, table, keys, &line, change);
        }
    }
    if (line.count) serve_waiting(work, table, keys, &line, change);
}

HK_HD void delete_tile(const job *work, const hk_hash *table, const tile *keys, hk_hash_counts *change) {
    uint64_t freed[TILE];
    size_t count = 0;
    for (size_t k = 0; k < keys->count; k++) {
        prefetch_ahead(table, keys, k);
        hk_spot spot = hk_hash_seek(table, true, key_in(work, table, keys, k), HK_TO_DELETE);
        bool removed = spot.outcome == HK_STORED && hk_spot_remove(table, &spot, change);
        if (work->batch->mask) work->batch->mask[keys->items[k]] = removed;
        if (removed) freed[count++] = spot.payload;
    }
    if (table->shape.storage != HK_RECORDS) return;
    uint64_t top = hk_atomic_fetch_add(&work->index->state->counts.keys, -count);
    for (size_t f = 0; f < count; f++) hk_record_give(&table->shape, &table->layout.store, --top, freed[f]);
}

HK_HD void write_part_stored_as(const job *work, size_t part, hk_storage storage) {
    hk_hash_state *state = work->index->state;
    hk_hash table = work->index->table;
    table.shape.storage = storage;
    hk_hash_counts change = {0};
    tile keys;
    for (size_t next = 0; work->links && next < work->batch->n;) {
        next = take_tile(work, &table, part, next, &keys);
        link_duplicates(work, &table, &keys);
    }
    for (size_t next = 0; next < work->batch->n;) {
        next = take_tile(work, &table, part, next, &keys);
        for (size_t k = 0; k < AHEAD; k++) prefetch_home(&table, &keys, k);
        uint64_t pass = hk_gate_enter(&state->gate, HK_WRITER);
        if (work->op == HK_DELETE)
            delete_tile(work, &table, &keys, &change);
        else
            store_tile(work, &table, &keys, &change);
        hk_gate_leave(&state->gate, HK_WRITER, pass);
    }
    hk_hash_counts_add(&state->counts, &change);
}

static void write_part(void *context, size_t part) {
    const job *work = context;
    if (work->index->table.shape.storage == HK_INLINE)
        write_part_stored_as(work, part, HK_INLINE);
    else
        write_part_stored_as(work, part, work->index->table.shape.storage == HK_HEAP ? HK_HEAP : HK_RECORDS);
}

hk_status HK_ISA_NAME(hk_hash_cpu_write)(hk_hash_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                         bool checked, const hk_admission *admission) {
    (void)checked;
    const hk_shape *shape = &index->table.shape;
    size_t weight = batch->n + (batch->n * shape->row_bytes + batch->rows.size) / 64;
    job work = {
        .index = index, .op = op == HK_INSERT ? HK_PUT : op, .batch = batch, .election = hk_full_election(batch->n)};
    work.parts = hk_max(hk_min(hk_min(hk_thread_count(), MOST_THREADS), weight / KEYS_A_THREAD), 1);

    bool rounds = op == HK_ADD && batch->n > 1 && hk_add_rounds(shape->dtype);
    size_t scratch_bytes = (work.election.cells + batch->n) * sizeof(uint64_t);
    if (rounds) HK_TRY(hk_runtime_cpu.alloc(scratch_bytes, &work.election.set));
    if (rounds) work.links = work.election.set + work.election.cells;
    hk_status status = hk_admission_evict(admission, queue);
    if (status == HK_OK) hk_parallel(work.parts, write_part, &work);
    if (rounds) hk_runtime_cpu.free(work.election.set, scratch_bytes);
    hk_hash_publish(index->report, index->demand, &index->state->counts);
    return status;
}

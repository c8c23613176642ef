/* Writes on the CPU. Each thread takes the keys of one range of hashes, in the batch's order: so duplicates meet in one
 * thread and need no stamps, and threads contend only for empty slots. */
#include "hash/admission.h"
#include "hash/backends.h"
#include "rows/cpu.h"

#include <stdlib.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { TILE = 1024, AHEAD = 48, KEYS_A_THREAD = 4096, MOST_THREADS = 64, KEYS_SURELY_ON_A_PAGE = 8 };
enum { RUN = 64, NAMED_KEYS_A_TASK = 64 * RUN, NOBODY = UINT8_MAX };

typedef struct {
    hk_hash_index *index;
    hk_write_op op;
    const hk_batch *batch;
    size_t parts;
    size_t touches;  /* So many of each part's keys may be the first on their pages. */
    uint8_t *owners; /* The part that takes each item, up to a whole RUN. NULL if one part takes them all. */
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
    const hk_slot *own_first, *own_end; /* the slots that no other part's keys can reach */
} tile;

static void name_owners(void *context, size_t task) {
    const job *work = context;
    const hk_batch *batch = work->batch;
    uint32_t parts = (uint32_t)work->parts;
    for (size_t first = task * NAMED_KEYS_A_TASK; first < hk_min((task + 1) * NAMED_KEYS_A_TASK, batch->n);
         first += RUN) {
        uint64_t hashes[RUN];
        uint8_t *owners = work->owners + first;
        size_t run = hk_min(RUN, batch->n - first);
        hk_hash_keys(&work->index->table, batch, first, run, hashes);
        for (size_t i = 0; i < run; i++) owners[i] = (uint8_t)((hashes[i] >> 32) * parts >> 32);
        for (size_t i = 0; batch->masked && i < run; i++) owners[i] = batch->mask[first + i] ? owners[i] : NOBODY;
        memset(owners + run, NOBODY, RUN - run);
    }
}

/* A bit for each of RUN owners that is `part`. */
HK_HD uint64_t owned_by(const uint8_t *owners, size_t part) {
    uint64_t bits = 0;
#ifdef __SSE2__
    for (int i = 0; i < RUN; i += sizeof(__m128i)) {
        __m128i equal = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)(owners + i)), _mm_set1_epi8((char)part));
        bits |= (uint64_t)(uint32_t)_mm_movemask_epi8(equal) << i;
    }
#else
    for (int i = 0; i < RUN; i++) bits |= (uint64_t)(owners[i] == part) << i;
#endif
    return bits;
}

/* Takes the part's next keys, from item `next` on. Returns where to go on. */
static size_t take_tile(const job *work, const hk_hash *table, size_t part, size_t next, tile *keys) {
    const hk_batch *batch = work->batch;
    size_t count = 0;
    if (!work->owners) {
        keys->count = count = hk_min(TILE, batch->n - next);
        for (size_t k = 0; k < count; k++) keys->items[k] = next + k;
        hk_hash_keys(table, batch, next, count, keys->hashes);
        return next + count;
    }
    for (; next < batch->n && count + RUN <= TILE; next += RUN)
        for (uint64_t mine = owned_by(work->owners + next, part); mine; mine &= mine - 1) {
            size_t item = keys->items[count++] = next + (size_t)__builtin_ctzll(mine);
            __builtin_prefetch((const uint8_t *)batch->keys.data + item * table->shape.key_bytes, 0, 2);
        }
    for (size_t k = 0; k < count; k++) hk_hash_keys(table, batch, keys->items[k], 1, &keys->hashes[k]);
    keys->count = count;
    return next;
}

/* Of a run of one key, a put needs only the last item. A one-word key's hash stands for it. */
static void drop_overwritten(tile *keys) {
    size_t repeats = 0, kept = 0, count = keys->count;
    for (size_t k = 1; k < count; k++) repeats += keys->hashes[k - 1] == keys->hashes[k];
    if (!repeats) return;
    for (size_t k = 0; k < count; k++) {
        keys->items[kept] = keys->items[k];
        keys->hashes[kept] = keys->hashes[k];
        kept += k + 1 == count || keys->hashes[k] != keys->hashes[k + 1];
    }
    keys->count = kept;
}

/* An add's followers go with their first item. */
static void drop_followers(const uint64_t *links, tile *keys) {
    size_t kept = 0;
    for (size_t k = 0, count = keys->count; k < count; k++) {
        size_t item = keys->items[kept] = keys->items[k];
        keys->hashes[kept] = keys->hashes[k];
        kept += !(links[item] & FOLLOWER);
    }
    keys->count = kept;
}

static void find_own_slots(const hk_hash_layout *layout, size_t part, size_t parts, tile *keys) {
    enum { MARGIN = 4 }; /* for rounding, and for the bucket beside a home */
    size_t first = layout->buckets * part / parts, end = layout->buckets * (part + 1) / parts;
    if (parts > 1) end -= hk_min(end, MARGIN), first = hk_min(first + HK_PROBE_REACH + MARGIN, end);
    keys->own_first = layout->slots + first * HK_BUCKET_SLOTS;
    keys->own_end = layout->slots + end * HK_BUCKET_SLOTS;
}

/* Where no other thread can come between, a change needs no atomic instruction, nor its wait. */
HK_HD bool is_own(const tile *keys, const hk_slot *slot) { return slot >= keys->own_first && slot < keys->own_end; }

HK_HD void unlock(const hk_hash_layout *layout, const tile *keys, hk_slot *slot) {
    if (!is_own(keys, slot)) return hk_slot_unlock(layout, slot, 0);
    hk_atomic_store(&slot->word, slot->word ^ hk_stamp_mask(layout));
}

HK_HD bool claim(const hk_hash_layout *layout, const tile *keys, const hk_spot *spot, uint64_t hash, uint32_t stamp) {
    if (!is_own(keys, spot->slot)) return hk_spot_claim(layout, spot, hash, stamp);
    hk_atomic_store(&spot->slot->word, hk_spot_word(layout, spot, hash, stamp));
    return true;
}

HK_HD hk_key key_in(const job *work, const hk_hash *table, const tile *keys, size_t k) {
    return (hk_key){keys->hashes[k], hk_key_string_at(&table->shape, work->batch, keys->items[k])};
}

static void clear_election(void *context, size_t part) {
    const job *work = context;
    size_t words = work->election.cells + work->batch->n, first = words * part / work->parts;
    memset(work->election.set + first, 0, (words * (part + 1) / work->parts - first) * sizeof(uint64_t));
}

static void link_duplicates(const job *work, const hk_hash *table, const tile *keys) {
    const hk_election election = work->election;
    uint64_t *links = work->links;
    bool by_hash = !hk_store_keeps_key(&table->shape);
    for (size_t k = 0; k < hk_min(AHEAD, keys->count); k++)
        __builtin_prefetch(hk_election_cell(&election, keys->hashes[k]));
    for (size_t k = 0, first = 0, count = keys->count; k < count; k++) {
        size_t item = keys->items[k];
        if (k + AHEAD < count) __builtin_prefetch(hk_election_cell(&election, keys->hashes[k + AHEAD]));
        if (!(by_hash && k && keys->hashes[k] == keys->hashes[k - 1]))
            first = hk_elect(&election, table, work->batch, key_in(work, table, keys, k), item);
        if (first == item) continue;
        links[item] = links[first] | FOLLOWER;
        links[first] = item + 1;
    }
}

/* A place is an item plus one. */
static inline size_t next_duplicate(const void *links, size_t *place) {
    size_t item = *place - 1;
    *place = links ? ((const uint64_t *)links)[item] & ~FOLLOWER : 0;
    return item;
}

static void add_row(const job *work, void *row, size_t item) {
    hk_add_rows(&work->index->table.shape, row, work->batch->rows.data,
                (hk_duplicates){next_duplicate, work->links, item + 1, 0});
}

static uint64_t add_to_word(const job *work, uint64_t word, size_t item) {
    return hk_add_rows_to_word(&work->index->table.shape, word, work->batch->rows.data,
                               (hk_duplicates){next_duplicate, work->links, item + 1, 0});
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
    if (table->shape.storage == HK_INLINE) {
        /* Other threads read the payloads of this bucket as they search it. A vacant spot's is 0. */
        uint64_t payload =
            work->op == HK_PUT ? hk_load_word(row.data, row.length) : add_to_word(work, mine->spot.payload, item);
        hk_atomic_store(&mine->spot.slot->payload, payload);
    } else if (work->op == HK_ADD) {
        if (mine->spot.outcome == HK_VACANT) memset(to, 0, row.length);
        add_row(work, to, item);
    } else {
        hk_copy_short(to, row.data, row.length);
    }
}

/* Keys whose rows are in the store wait here, locked if they need room, while their entries are prefetched. */
typedef struct {
    size_t count;
    uint64_t room;
    turn turns[64];
} waiting;

static void serve_waiting(const job *work, const hk_hash *table, const tile *keys, waiting *line,
                          hk_hash_counts *change) {
    uint64_t *counter = hk_room_count(&table->shape, &work->index->state->counts);
    uint64_t start = line->room ? hk_atomic_fetch_add(counter, line->room) : 0;
    for (size_t w = 0; w < line->count; start += line->turns[w++].room)
        write_row(work, table, keys, &line->turns[w], start, change);
    for (size_t w = 0; w < line->count; w++)
        if (line->turns[w].room) unlock(&table->layout, keys, line->turns[w].spot.slot);
    line->count = line->room = 0;
}

HK_HD void store_key(const job *work, const hk_hash *table, const tile *keys, size_t k, hk_spot spot, waiting *line,
                     hk_hash_counts *change) {
    const hk_hash_layout *layout = &table->layout;
    hk_key key = key_in(work, table, keys, k);
    size_t length = hk_batch_row(&table->shape, work->batch, keys->items[k]).length;
    turn mine = {spot, k, 0};
    for (;; mine.spot = hk_hash_seek(table, true, key, HK_TO_INSERT)) {
        if (mine.spot.outcome == HK_ABSENT)
            return __atomic_store_n(&work->index->report->write_fault, HK_FAULT_NO_SLOT, __ATOMIC_RELAXED);
        if (table->shape.storage != HK_INLINE && mine.spot.outcome == HK_LOCKED) { /* by a duplicate in the line */
            serve_waiting(work, &work->index->table, keys, line, change);
            continue;
        }
        mine.room = hk_spot_room(table, &mine.spot, key, length);
        if (mine.spot.outcome == HK_STORED && !mine.room) break;
        if (claim(layout, keys, &mine.spot, key.hash, mine.room ? hk_stamp_mask(layout) : 0)) break;
    }
    /* At once, since a duplicate must see a string's new length. */
    if (table->shape.storage == HK_INLINE || (table->shape.storage == HK_HEAP && !mine.room))
        return write_row(work, table, keys, &mine, 0, change);
    if (!mine.room) hk_prefetch_entry(&table->shape, &layout->store, mine.spot.payload);
    line->room += mine.room;
    line->turns[line->count++] = mine;
    if (line->count == HK_COUNT(line->turns)) serve_waiting(work, &work->index->table, keys, line, change);
}

/* What a tile leaves to do at its end. */
typedef struct {
    waiting line;
    size_t freed_count;
    uint64_t freed[TILE];
    uint8_t removed[TILE];
} pending;

HK_HD void finish_key(const job *work, const hk_hash *table, const tile *keys, size_t k, hk_spot spot,
                      hk_purpose purpose, pending *rest, hk_hash_counts *change) {
    if (purpose == HK_TO_INSERT) return store_key(work, table, keys, k, spot, &rest->line, change);
    rest->removed[k] = spot.outcome == HK_STORED && hk_spot_remove(table, &spot, change);
    if (table->shape.storage == HK_RECORDS && rest->removed[k]) rest->freed[rest->freed_count++] = spot.payload;
}

HK_HD void prefetch_bucket(const hk_hash *table, uint64_t hash, uint32_t probe) {
    __builtin_prefetch(hk_bucket(&table->layout, hash, probe), 0, 2);
}

/* Whether a key has a match at home whose string is yet to be fetched. */
HK_HD bool prefetch_string(const hk_hash *table, uint64_t hash) {
    if (!hk_store_keeps_key(&table->shape)) return false;
    hk_glance glance =
        hk_glance_at(table, hk_home(&table->layout, hash), hk_identity(&table->layout, hash, 0), 0, HK_TO_DELETE);
    if (!hk_glance_set(&glance, HK_MATCHES)) return false;
    hk_prefetch_entry(&table->shape, &table->layout.store, glance.payload);
    return true;
}

/* Most keys need their home bucket alone. The others wait for more to be prefetched; and whatever makes one wait does
 * the same to its later duplicates, so their order holds. */
HK_HD void write_tile(const job *work, const hk_hash *table, const tile *keys, hk_purpose purpose,
                      hk_hash_counts *change) {
    enum { LATE_KEYS = 32 };
    size_t late[LATE_KEYS], count = keys->count;
    const uint8_t *rows = work->owners && purpose == HK_TO_INSERT ? work->batch->rows.data : NULL;
    pending rest;
    rest.line.count = rest.line.room = rest.freed_count = 0;
    for (size_t k = 0; k < hk_min(AHEAD, count); k++) prefetch_bucket(table, keys->hashes[k], 0);
    for (size_t k = 0; k < count;) {
        size_t lates = 0;
        for (; k < count && lates < LATE_KEYS; k++) {
            if (k + AHEAD < count) prefetch_bucket(table, keys->hashes[k + AHEAD], 0);
            if (k + AHEAD < count && rows)
                __builtin_prefetch(rows + keys->items[k + AHEAD] * table->shape.row_bytes, 0, 2);
            hk_search search = hk_search_for(true, key_in(work, table, keys, k));
            if (prefetch_string(table, keys->hashes[k])) {
                late[lates++] = k;
                continue;
            }
            hk_search_step(table, &search, purpose);
            if (!search.seeking) {
                finish_key(work, table, keys, k, search.spot, purpose, &rest, change);
                continue;
            }
            for (uint32_t probe = 1; probe <= 2; probe++) prefetch_bucket(table, keys->hashes[k], probe);
            late[lates++] = k;
        }
        for (size_t j = 0; j < lates; j++) {
            hk_spot spot = hk_hash_seek(table, true, key_in(work, table, keys, late[j]), purpose);
            finish_key(work, table, keys, late[j], spot, purpose, &rest, change);
        }
    }
    if (rest.line.count) serve_waiting(work, &work->index->table, keys, &rest.line, change);
    for (size_t k = 0; purpose == HK_TO_DELETE && work->batch->mask && k < count; k++)
        work->batch->mask[keys->items[k]] = rest.removed[k];
    if (!rest.freed_count) return;
    uint64_t top = hk_atomic_fetch_add(&work->index->state->counts.keys, -rest.freed_count);
    for (size_t f = 0; f < rest.freed_count; f++)
        hk_record_give(&table->shape, &table->layout.store, --top, rest.freed[f]);
}

HK_HD void write_part_stored_as(const job *work, size_t part, hk_storage storage) {
    hk_hash_state *state = work->index->state;
    hk_hash table = work->index->table;
    table.shape.storage = storage;
    hk_hash_counts change = {0};
    tile keys;
    find_own_slots(&table.layout, part, work->parts, &keys);
    for (size_t next = 0; work->links && next < work->batch->n;) {
        next = take_tile(work, &work->index->table, part, next, &keys);
        link_duplicates(work, &work->index->table, &keys);
    }
    for (size_t next = 0, touches = work->touches; next < work->batch->n;) {
        next = take_tile(work, &work->index->table, part, next, &keys);
        if (work->op == HK_PUT && !hk_store_keeps_key(&table.shape)) drop_overwritten(&keys);
        if (work->links) drop_followers(work->links, &keys);
        uint64_t pass = hk_gate_enter(&state->gate, HK_WRITER);
        for (size_t k = 0; touches && k < keys.count; k++, touches--) hk_touch_home(&table.layout, keys.hashes[k]);
        if (work->op == HK_DELETE)
            write_tile(work, &table, &keys, HK_TO_DELETE, &change);
        else
            write_tile(work, &table, &keys, HK_TO_INSERT, &change);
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
    if (rounds) {
        HK_TRY(hk_runtime_cpu.alloc_scratch(queue, (work.election.cells + batch->n) * sizeof(uint64_t),
                                            &work.election.set));
        work.links = work.election.set + work.election.cells;
        hk_parallel(work.parts, clear_election, &work);
    }
    hk_status status = HK_OK;
    if (work.parts > 1 || batch->masked) status = hk_malloc(hk_round_up(batch->n, RUN), 1, &work.owners);
    if (status == HK_OK) status = hk_admission_evict(admission, queue);
    if (status == HK_OK && work.owners) hk_parallel(hk_ceil_div(batch->n, NAMED_KEYS_A_TASK), name_owners, &work);
    size_t keys = index->state->counts.keys;
    size_t keys_on_all_pages = (size_t)index->table.layout.buckets / HK_HUGE_PAGE_BUCKETS * KEYS_SURELY_ON_A_PAGE;
    if (op != HK_DELETE && keys < keys_on_all_pages) work.touches = keys_on_all_pages / work.parts + 1;
    if (status == HK_OK && op != HK_DELETE && work.parts > 1)
        hk_touch_fresh_records(shape, &index->table.layout.store, keys, hk_min(batch->n, index->capacity - keys));
    if (status == HK_OK) hk_parallel(work.parts, write_part, &work);
    free(work.owners);
    hk_runtime_cpu.free_scratch(queue, work.election.set);
    hk_hash_publish(index->report, index->demand, &index->state->counts);
    return status;
}

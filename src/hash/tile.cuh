/* A block's write of one tile of a batch. Launched kernels and the resident kernel both come here.
 *
 * A tile first reduces its own duplicates to one chosen item each. Between tiles, a put lets the later tile's stamp
 * win; a delete or most adds have held an election beforehand, and only its winners act. */
#ifndef HK_HASH_TILE_CUH
#define HK_HASH_TILE_CUH

#include "hash/hash.h"
#include "rows/add.cuh"

enum { HK_TILE = 1024 };

/* An election leaves a link for each chosen item. A loser's is HK_FOLLOWER and the winner's number. A winner's is 0 if
 * it had no rival; else for an add, one more than the number of its row of sums; for a delete, the batch's length less
 * its earliest rival's number. */
#define HK_FOLLOWER (1ull << 63)

struct hk_write_job {
    hk_hash table;
    hk_batch batch;
    hk_write_op op;
    hk_hash_state *state;
    uint32_t *fault;
    uint64_t *links; /* NULL with no election */
    uint64_t *sums;  /* of the losers' rows, as by hk_add_wide */
};

/* In shared memory. Items are numbered within the tile. */
struct hk_tile {
    uint64_t hashes[HK_TILE];
    union {
        uint32_t set[2 * HK_TILE];
        struct { /* Lists from each chosen item through its duplicates: an item plus one, or 0 at the end. */
            uint32_t heads[HK_TILE], next[HK_TILE];
        } lists;
    };
    uint16_t chosen[HK_TILE];
    hk_moves moves;
};

struct hk_tile_range {
    size_t first;
    unsigned count;
};

HK_DEVICE hk_key hk_tile_key(const hk_tile *tile, const hk_hash *table, const hk_batch *batch, hk_tile_range range,
                             unsigned i) {
    return {tile->hashes[i], hk_key_string_at(&table->shape, batch, range.first + i)};
}

/* Fills in hashes and chosen: for each item, the last or the first with its key. */
HK_DEVICE void hk_tile_choose(hk_tile *tile, const hk_hash *table, const hk_batch *batch, hk_tile_range range,
                              bool last) {
    enum { CELLS = 2 * HK_TILE };
#pragma unroll
    for (unsigned i = threadIdx.x; i < HK_TILE; i += HK_BLOCK) {
        if (i < range.count && hk_store_keeps_key(&table->shape))
            tile->hashes[i] = hk_key_at(table, batch, range.first + i).hash;
        else if (i < range.count)
            tile->hashes[i] =
                hk_word_key(&table->shape, table->seed, __ldcs((const uint64_t *)batch->keys.data + range.first + i))
                    .hash;
        tile->set[i] = tile->set[i + HK_TILE] = 0;
    }
    __syncthreads();
    /* A cell holds the best rank, which is never 0. The best go first, so that most duplicates need no atomic. */
    for (unsigned k = threadIdx.x; k < range.count; k += HK_BLOCK) {
        unsigned rank = range.count - k, i = last ? rank - 1 : k;
        hk_key key = hk_tile_key(tile, table, batch, range, i);
        unsigned cell = key.hash % CELLS;
        for (;; cell = (cell + 1) % CELLS) {
            unsigned held = *(volatile uint32_t *)&tile->set[cell];
            if (!held && !(held = atomicCAS(&tile->set[cell], 0, rank))) break;
            hk_key theirs = hk_tile_key(tile, table, batch, range, last ? held - 1 : range.count - held);
            if (theirs.hash != key.hash || !hk_same_string(theirs.string, key.string)) continue;
            if (held < rank) atomicMax(&tile->set[cell], rank);
            break;
        }
        tile->chosen[i] = (uint16_t)cell;
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK) {
        unsigned rank = tile->set[tile->chosen[i]];
        tile->chosen[i] = (uint16_t)(last ? rank - 1 : range.count - rank);
    }
    __syncthreads();
}

HK_DEVICE bool hk_tile_is_chosen(const hk_tile *tile, hk_tile_range range, unsigned i) {
    return i < range.count && tile->chosen[i] == i;
}

HK_DEVICE void hk_tile_list_duplicates(hk_tile *tile, hk_tile_range range) {
    for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK) tile->lists.heads[i] = 0;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < range.count; i += HK_BLOCK)
        if (tile->chosen[i] != i) tile->lists.next[i] = atomicExch(&tile->lists.heads[tile->chosen[i]], i + 1);
    __syncthreads();
}

/* Adds to `sum` one column of the rows of chosen item i's duplicates. */
HK_DEVICE uint64_t hk_tile_sum_duplicates(const hk_tile *tile, const hk_write_job *job, hk_dtype dtype,
                                          hk_tile_range range, unsigned i, unsigned column, uint64_t sum) {
    for (unsigned after = tile->lists.heads[i]; after; after = tile->lists.next[after - 1]) {
        size_t cell = (range.first + after - 1) * job->table.shape.numbers + column;
        sum = hk_add_wide(dtype, sum, hk_load_wide(dtype, job->batch.rows.data, cell));
    }
    return sum;
}

/* The same, with the item's own row. */
HK_DEVICE uint64_t hk_tile_sum(const hk_tile *tile, const hk_write_job *job, hk_tile_range range, unsigned i,
                               unsigned column, uint64_t sum) {
    const hk_shape *shape = &job->table.shape;
    uint64_t own = hk_load_wide(shape->dtype, job->batch.rows.data, (range.first + i) * shape->numbers + column);
    return hk_tile_sum_duplicates(tile, job, shape->dtype, range, i, column, hk_add_wide(shape->dtype, sum, own));
}

HK_DEVICE void hk_atomic_add_wide(hk_dtype dtype, uint64_t *to, uint64_t sum) {
    if (hk_dtype_is_float(dtype))
        atomicAdd((double *)to, hk_bits_double(sum));
    else
        hk_atomic_add(to, sum);
}

/* Thread t names chosen item `round` + t, whose rows the block sums and adds to `row`, if that is not NULL, with
 * `rivals`; or else into `rivals`, if that is not NULL. A barrier must come before the tile's moves are used again. */
HK_DEVICE void hk_tile_add(hk_tile *tile, const hk_write_job *job, hk_tile_range range, unsigned round, uint8_t *row,
                           bool is_new, uint64_t *rivals) {
    hk_moves *moves = &tile->moves;
    moves->to[threadIdx.x] = row;
    moves->from[threadIdx.x] = (const uint8_t *)rivals;
    moves->length[threadIdx.x] = is_new ? HK_NEW_ROW : 0;
    __syncthreads();
    const hk_shape *shape = &job->table.shape;
    const uint8_t *rows = (const uint8_t *)job->batch.rows.data + (range.first + round) * shape->row_bytes;
    hk_block_add_rows(
        moves, min(range.count - round, HK_BLOCK), shape,
        [&](unsigned t) { return rows + (size_t)t * shape->row_bytes; },
        [&](hk_cell at, hk_dtype dtype, uint64_t sum) {
            uint8_t *to = moves->to[at.row];
            uint64_t *shared = (uint64_t *)moves->from[at.row];
            if (to && shared) sum = hk_add_wide(dtype, sum, shared[at.column]);
            sum = hk_tile_sum_duplicates(tile, job, dtype, range, round + at.row, at.column, sum);
            if (to)
                hk_store_wide(dtype, to, at.column, sum);
            else
                hk_atomic_add_wide(dtype, shared + at.column, sum);
        });
}

HK_DEVICE uint64_t *hk_sums_of(const hk_write_job *job, uint64_t winners_link) {
    return winners_link ? job->sums + (winners_link - 1) * job->table.shape.numbers : NULL;
}

/* Whether a pending key should try to take its spot now. It stops pending if a later tile of the batch has written it.
 * Stamp 0 is for a batch with nothing to order. */
HK_DEVICE bool hk_spot_is_wanted(const hk_write_job *job, const hk_spot *spot, uint32_t stamp, bool *pending) {
    if (!*pending || spot->outcome == HK_LOCKED) return false;
    if (spot->outcome == HK_ABSENT) *job->fault = HK_FAULT_NO_SLOT;
    return *pending =
               spot->outcome != HK_ABSENT && !(stamp && (spot->word & hk_stamp_mask(&job->table.layout)) > stamp);
}

/* Writes word and payload together; false if the slot has changed since the search. */
HK_DEVICE bool hk_spot_swap(const hk_hash_layout *layout, const hk_spot *spot, uint64_t hash, uint32_t stamp,
                            uint64_t payload) {
#if __CUDA_ARCH__ >= 900
    hk_slot seen = {spot->word, spot->payload}, next = {hk_spot_word(layout, spot, hash, stamp), payload};
    hk_slot held = atomicCAS(spot->slot, seen, next);
    return held.word == spot->word && held.payload == spot->payload;
#else
    if (!hk_spot_lock(layout, spot, hash)) return false;
    hk_gpu_acquire_fence();
    hk_atomic_store(&spot->slot->payload, payload);
    hk_slot_unlock(layout, spot->slot, stamp);
    return true;
#endif
}

/* Whether the GPU can add to a row by itself, so that duplicates in different tiles need no election. */
HK_HD bool hk_add_is_atomic(const hk_shape *shape) {
    return shape->storage == HK_INLINE && shape->numbers == 1 && shape->row_bytes >= 4 && !hk_add_rounds(shape->dtype);
}

/* An inline row plus the rows of chosen item i, of its duplicates and of its rivals. */
HK_DEVICE uint64_t hk_tile_inline_sum(const hk_tile *tile, const hk_write_job *job, hk_tile_range range, unsigned i,
                                      uint64_t row) {
    hk_dtype dtype = job->table.shape.dtype;
    unsigned numbers = job->table.shape.numbers, bits = 8 * job->table.shape.row_bytes / numbers;
    const uint64_t *rivals = job->links ? hk_sums_of(job, job->links[range.first + i]) : NULL;
    uint64_t sums = 0;
    for (unsigned c = 0; c < numbers; c++) {
        uint64_t old = row >> c * bits, sum = hk_load_wide(dtype, &old, 0), rounded = 0;
        if (rivals) sum = hk_add_wide(dtype, sum, rivals[c]);
        hk_store_wide(dtype, &rounded, 0, hk_tile_sum(tile, job, range, i, c, sum));
        sums |= rounded << c * bits;
    }
    return sums;
}

/* False if the slot has changed since the search. */
HK_DEVICE bool hk_tile_add_inline(const hk_tile *tile, const hk_write_job *job, hk_tile_range range, unsigned i,
                                  const hk_spot *spot) {
    const hk_shape *shape = &job->table.shape;
    bool atomic = hk_add_is_atomic(shape) && spot->outcome == HK_STORED;
    uint64_t sum = hk_tile_inline_sum(tile, job, range, i, atomic ? 0 : spot->payload);
    if (!atomic) return hk_spot_swap(&job->table.layout, spot, tile->hashes[i], 0, sum);
    if (shape->dtype == HK_FLOAT64)
        atomicAdd((double *)&spot->slot->payload, hk_bits_double(sum));
    else if (shape->row_bytes == sizeof(uint32_t))
        atomicAdd((uint32_t *)&spot->slot->payload, (uint32_t)sum);
    else
        hk_atomic_add(&spot->slot->payload, sum);
    return true;
}

HK_DEVICE void hk_tile_store_inline(hk_tile *tile, const hk_write_job *job, const hk_hash *table, hk_write_op op,
                                    hk_tile_range range, uint32_t stamp, hk_hash_counts *change) {
    uint64_t *payloads = (uint64_t *)tile->set;
#pragma unroll
    for (unsigned i = threadIdx.x; i < HK_TILE; i += HK_BLOCK) {
        if (!hk_tile_is_chosen(tile, range, i)) continue;
        size_t bytes = table->shape.row_bytes;
        const uint8_t *row = (const uint8_t *)job->batch.rows.data + (range.first + i) * bytes;
        if (op == HK_PUT) payloads[i] = hk_load_word(row, bytes);
        if (op == HK_ADD) hk_prefetch(row);
        if (op == HK_ADD && job->links && job->links[range.first + i] & HK_FOLLOWER) tile->chosen[i] = HK_TILE;
    }
    uint64_t pass = hk_block_enter(&job->state->gate, HK_WRITER);
    /* A lane moves on to its next key without waiting for the warp's longest search. */
    hk_search search = hk_search_for(false, {});
    for (unsigned i = threadIdx.x, steps = 0;; hk_await_peer(&steps)) {
        if (!search.seeking) {
            while (i < range.count && tile->chosen[i] != i) i += HK_BLOCK;
            search = hk_search_for(i < range.count, {tile->hashes[i % HK_TILE]});
        }
        bool pending = search.seeking;
        if (!hk_any(pending)) break;
        hk_search_step(table, &search, HK_TO_INSERT);
        if (search.seeking || !pending) continue;
        if (hk_spot_is_wanted(job, &search.spot, stamp, &pending)) {
            pending = op == HK_PUT ? !hk_spot_swap(&table->layout, &search.spot, search.key.hash, stamp, payloads[i])
                                   : !hk_tile_add_inline(tile, job, range, i, &search.spot);
            change->keys += !pending && search.spot.outcome == HK_VACANT;
        }
        if (!pending) i += HK_BLOCK;
    }
    hk_block_leave(&job->state->gate, HK_WRITER, pass);
}

/* Puts or adds the chosen among HK_BLOCK items. Each attempt locks what slots it can, writes their rows and unlocks
 * them, so that nobody waits for a lock while holding one. */
HK_DEVICE void hk_tile_store_round(hk_tile *tile, const hk_write_job *job, const hk_hash *table, hk_write_op op,
                                   hk_tile_range range, unsigned round, uint32_t stamp, hk_hash_counts *change) {
    const hk_shape *shape = &table->shape;
    unsigned i = round + threadIdx.x, count = min(range.count - round, HK_BLOCK), steps = 0;
    bool pending = hk_tile_is_chosen(tile, range, i);
    uint64_t link = pending && op == HK_ADD && job->links ? job->links[range.first + i] : 0;
    pending &= !(link & HK_FOLLOWER);
    hk_key key = pending ? hk_tile_key(tile, table, &job->batch, range, i) : hk_key{};
    hk_span row = pending ? hk_batch_row(shape, &job->batch, range.first + i) : hk_span{};
    do {
        hk_spot spot = hk_hash_seek(table, pending, key, HK_TO_INSERT);
        bool locks = op != HK_ADD || spot.outcome != HK_STORED; /* An add has one writer for each key. */
        bool owned =
            hk_spot_is_wanted(job, &spot, stamp, &pending) && (!locks || hk_spot_lock(&table->layout, &spot, key.hash));
        pending &= !owned;
        if (owned && spot.outcome == HK_STORED && stamp) hk_gpu_acquire_fence(); /* of another tile's unlock */
        uint64_t room = owned ? hk_spot_room(table, &spot, key, row.length) : 0;
        uint64_t start = hk_block_claim(hk_room_count(shape, &job->state->counts), room);
        uint8_t *to = owned ? hk_spot_prepare(table, &spot, key, row.length, room, start, change) : NULL;
        if (op == HK_ADD)
            hk_tile_add(tile, job, range, round, to, spot.outcome == HK_VACANT, owned ? hk_sums_of(job, link) : NULL);
        else if (shape->storage == HK_HEAP && !shape->row_bytes)
            hk_move_strings(&tile->moves, count, to, row.data, (uint32_t)row.length);
        else
            hk_move_rows(&tile->moves, count, to, row.data, shape->row_bytes, hk_move_unit(shape, job->batch.rows.data),
                         0, true);
        __syncthreads();
        if (owned && locks) hk_slot_unlock(&table->layout, spot.slot, stamp);
        hk_await_peer(&steps);
    } while (__syncthreads_or(pending));
}

HK_DEVICE void hk_tile_delete_round(hk_tile *tile, const hk_write_job *job, const hk_hash *table, hk_tile_range range,
                                    unsigned round, hk_hash_counts *change) {
    unsigned i = round + threadIdx.x;
    size_t item = range.first + i;
    bool chosen = hk_tile_is_chosen(tile, range, i);
    uint64_t link = chosen && job->links ? job->links[item] : 0;
    hk_key key = chosen ? hk_tile_key(tile, table, &job->batch, range, i) : hk_key{};
    hk_spot spot = hk_hash_seek(table, chosen && !(link & HK_FOLLOWER), key, HK_TO_DELETE);
    bool removed = spot.outcome == HK_STORED && hk_spot_remove(table, &spot, change);
    if (job->links && removed) job->batch.mask[hk_min(item, job->batch.n - link)] = 1; /* the rest is already 0 */
    if (!job->links && job->batch.mask && i < range.count) job->batch.mask[item] = removed;
    if (table->shape.storage != HK_RECORDS) return;
    uint64_t top = hk_block_claim(&job->state->counts.keys, 0 - (uint64_t)removed);
    if (removed) hk_record_give(&table->shape, &table->layout.store, top - 1, spot.payload);
}

/* A barrier must come before the counts are read, or the tile is used again. */
template <hk_storage STORAGE>
HK_DEVICE void hk_tile_write(hk_tile *tile, const hk_write_job *job, hk_write_op op, hk_tile_range range,
                             uint32_t stamp, bool alone) {
    hk_hash table = job->table;
    table.shape.storage = STORAGE;
    hk_hash_counts change = {}, *counts = &job->state->counts;
    hk_tile_choose(tile, &table, &job->batch, range, op == HK_PUT && job->op != HK_INSERT);
    /* A block that is alone has nothing else to hide the latency with. */
    for (unsigned i = threadIdx.x; alone && i < range.count; i += HK_BLOCK)
        for (uint32_t probe = 0; probe < 2; probe++) hk_prefetch(hk_bucket(&table.layout, tile->hashes[i], probe));
    if (op == HK_ADD) hk_tile_list_duplicates(tile, range);
    /* From here on, each thread looks only at its own items' choices. */
    for (unsigned i = threadIdx.x; job->batch.masked && i < range.count; i += HK_BLOCK)
        if (!job->batch.mask[range.first + i]) tile->chosen[i] = HK_TILE;
    if (STORAGE == HK_INLINE && op == HK_PUT) {
        hk_tile_store_inline(tile, job, &table, HK_PUT, range, stamp, &change);
    } else if (STORAGE == HK_INLINE && op == HK_ADD) {
        hk_tile_store_inline(tile, job, &table, HK_ADD, range, 0, &change);
    } else {
        /* Wide rows take long, so readers get a turn after each round. */
        for (unsigned round = 0; round < range.count; round += HK_BLOCK) {
            uint64_t pass = hk_block_enter(&job->state->gate, HK_WRITER);
            if (STORAGE == HK_INLINE || op == HK_DELETE)
                hk_tile_delete_round(tile, job, &table, range, round, &change);
            else
                hk_tile_store_round(tile, job, &table, op, range, round, stamp, &change);
            hk_block_leave(&job->state->gate, HK_WRITER, pass);
        }
    }
    if (STORAGE != HK_RECORDS) hk_warp_count(&counts->keys, change.keys);
    if (STORAGE == HK_HEAP) hk_warp_count(&counts->key_bytes, change.key_bytes);
    if (STORAGE == HK_HEAP) hk_warp_count(&counts->row_bytes, change.row_bytes);
    if (op == HK_DELETE) hk_warp_count(&counts->stale_marks, change.stale_marks);
}

#endif

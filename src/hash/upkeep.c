#include "hash/upkeep.h"

#include "hash/peek.h"
#include "rows/heap.h"

/* Packing begins when the heap is a third larger than what is live. At this many bytes for each one written, it ends
 * before the heap is larger by much more than half. */
enum { WASTED_SHARE = 3, PACKING_PACE = 8, TILE = 32 };

/* The index would sweep everything at once at one stale mark for 16 slots. This goes round in as many. */
enum { WINDOW_BUCKETS = 8 * HK_PROBE_REACH, MARKS_A_WINDOW = WINDOW_BUCKETS * HK_BUCKET_SLOTS / 16 };

static hk_slot *slot_pointing_to(const hk_hash_layout *layout, uint64_t hash, uint64_t payload) {
    for (uint32_t probe = 0; probe < HK_MAX_PROBES; probe++) {
        hk_slot *bucket = hk_bucket(layout, hash, probe);
        for (uint32_t same = hk_bucket_matches(layout, bucket, hk_identity(layout, hash, probe)); same;
             same &= same - 1)
            if (bucket[hk_lowest_bit(same)].payload == payload) return bucket + hk_lowest_bit(same);
        if (!(bucket[hash % HK_BUCKET_SLOTS].word & hk_overflow_bit(layout))) break;
    }
    return NULL;
}

static void pack_tile(hk_hash_upkeep *upkeep, const hk_hash *table, uint64_t stop) {
    const hk_hash_layout *layout = &table->layout, *successor = &upkeep->growth.next.table.layout;
    uint64_t hashes[TILE], starts[TILE + 1] = {upkeep->scanned};
    size_t count = 0;
    for (; count < TILE && starts[count] < stop; count++) {
        hk_entry entry = hk_store_entry(&table->shape, &layout->store, starts[count]);
        starts[count + 1] = starts[count] + hk_heap_entry_bytes(entry.key.length, entry.row.length);
        hashes[count] = hk_string_hash(table->seed, entry.key);
        for (uint32_t probe = 0; probe < 2; probe++) __builtin_prefetch(hk_bucket(layout, hashes[count], probe), 0, 2);
    }
    for (size_t i = 0; i < count; i++) {
        hk_slot *slot = slot_pointing_to(layout, hashes[i], starts[i]);
        if (!slot) continue;
        if (upkeep->packed != starts[i]) {
            memmove(layout->store.entries + upkeep->packed, layout->store.entries + starts[i],
                    starts[i + 1] - starts[i]);
            slot->payload = upkeep->packed;
            if (successor->slots && (slot = slot_pointing_to(successor, hashes[i], starts[i])))
                slot->payload = upkeep->packed;
        }
        upkeep->packed += starts[i + 1] - starts[i];
    }
    upkeep->scanned = starts[count];
}

/* Goes through so many more bytes, if packing is due. True if it is then still under way. */
static bool pack(hk_hash_upkeep *upkeep, hk_hash_index *index, size_t bytes) {
    hk_hash_counts *counts = &index->state->counts;
    size_t live = hk_heap_bound(&index->table.shape, counts->keys, counts->key_bytes + counts->row_bytes);
    if (!upkeep->scanned && counts->heap_used <= live + live / WASTED_SHARE) return false;
    for (uint64_t stop = hk_min(upkeep->scanned + bytes, counts->heap_used); upkeep->scanned < stop;)
        pack_tile(upkeep, &index->table, stop);
    if (upkeep->scanned < counts->heap_used) return true;
    counts->heap_used = upkeep->packed;
    upkeep->packed = upkeep->scanned = 0;
    index->writes++;
    hk_hash_publish(index->report, index->demand, counts);
    return false;
}

/* Unmapping takes time for each page, so it too goes in steps. True if it took one. */
static bool shrink_heap(hk_hash_index *index) {
    enum { HUGE_PAGE = 2 << 20, STEP = 8 * HUGE_PAGE };
    size_t mapped = hk_round_up(index->heap_bytes, HUGE_PAGE);
    if (mapped <= 2 * hk_roomy_heap(index->state->counts.heap_used, 0) + STEP) return false;
    hk_store *store = &index->table.layout.store;
    store->split = index->heap_bytes = mapped - STEP;
    hk_runtime_cpu.free(store->entries + index->heap_bytes, STEP);
    index->state->table.layout.store = *store;
    return true;
}

static size_t wrapped(size_t number, size_t count) { return number < count ? number : number - count; }

/* Only keys within reach of a bucket can have passed through it. */
static void sweep_window(const hk_hash_layout *layout, size_t first) {
    uint8_t needed[WINDOW_BUCKETS] = {0};
    size_t buckets = layout->buckets, slots = hk_slot_count(layout);
    size_t start = wrapped(first + buckets - HK_PROBE_REACH, buckets) * HK_BUCKET_SLOTS;
    for (size_t i = 0; i < (size_t)(WINDOW_BUCKETS + 2 * HK_PROBE_REACH) * HK_BUCKET_SLOTS; i++) {
        size_t slot = wrapped(start + i, slots);
        uint64_t word = layout->slots[slot].word;
        int32_t passed = (int32_t)hk_word_probe(layout, word); /* -1 if the slot is empty */
        uint64_t hash = passed > 0 ? hk_slot_hash(layout, slot, word) : 0;
        for (int32_t probe = 0; probe < passed; probe++) {
            size_t at = wrapped(hk_bucket_number(layout, hash, (uint32_t)probe) + buckets - first, buckets);
            if (at < WINDOW_BUCKETS) needed[at] |= 1 << hash % HK_BUCKET_SLOTS;
        }
    }
    uint64_t overflow = hk_overflow_bit(layout);
    for (size_t at = 0; at < WINDOW_BUCKETS; at++) {
        hk_slot *bucket = layout->slots + wrapped(first + at, buckets) * HK_BUCKET_SLOTS;
        for (size_t j = 0; j < HK_BUCKET_SLOTS; j++) bucket[j].word &= ~((~needed[at] >> j & 1) * overflow);
    }
}

void hk_hash_upkeep_delete(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue, const hk_bytes *keys,
                           size_t n) {
    const hk_hash_layout *layout = &index->table.layout;
    hk_hash_pluck(index, keys, n);
    hk_hash_growth_follow(&upkeep->growth, index, keys, n);
    uint64_t marks = index->state->counts.stale_marks;
    if (layout->buckets >= 2 * WINDOW_BUCKETS) {
        for (; marks - index->swept_marks >= MARKS_A_WINDOW; index->swept_marks += MARKS_A_WINDOW) {
            sweep_window(layout, upkeep->next_bucket);
            upkeep->next_bucket = wrapped(upkeep->next_bucket + WINDOW_BUCKETS, layout->buckets);
        }
    } else if (hk_hash_needs_sweep(index)) {
        index->swept_marks = marks;
        (void)index->backend->sweep(index, queue); /* The CPU's cannot fail. */
    }
}

hk_status hk_hash_upkeep_before_put(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue,
                                    const hk_batch *batch) {
    hk_hash_growth_advance(&upkeep->growth, index, batch->n);
    pack(upkeep, index,
         PACKING_PACE * hk_heap_bound(&index->table.shape, batch->n, batch->keys.size + batch->rows.size));
    hk_hash_stretch(index, queue, batch);
    uint64_t rebuilds = index->rebuilds;
    if (!hk_hash_has_room(index, HK_PUT, batch)) HK_TRY(hk_hash_make_room(index, queue, batch));
    if (index->rebuilds != rebuilds) upkeep->packed = upkeep->scanned = 0; /* That has packed a new heap. */
    hk_hash_expect(index, HK_PUT, batch);
    return HK_OK;
}

bool hk_hash_upkeep_in_idle_time(hk_hash_upkeep *upkeep, hk_hash_index *index) {
    enum { KEYS_A_SLICE = 500, BYTES_A_SLICE = 256 << 10 };
    return hk_hash_growth_advance(&upkeep->growth, index, KEYS_A_SLICE) || pack(upkeep, index, BYTES_A_SLICE) ||
           shrink_heap(index);
}

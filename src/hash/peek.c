#include "hash/peek.h"

#include "rows/cpu.h"
#include "rows/strings.h"

enum { TILE = 64 };

/* Enough for a short key and row. The second-level cache can have more misses in flight than the first. */
static void prefetch_entry(const hk_hash_layout *layout, uint64_t payload) {
    const uint8_t *entry = layout->store.entries + payload;
    __builtin_prefetch(entry, 0, 2);
    __builtin_prefetch(entry + 64, 0, 2);
    __builtin_prefetch(entry + 87, 0, 2);
}

/* Finds the first slot that has each key's hash. In passes, each of which prefetches for the next. */
HK_HD void match_tile(const hk_hash *table, hk_peek *keys, size_t n, const hk_slot **matches) {
    const hk_hash_layout *layout = &table->layout;
    uint8_t pending[TILE];
    for (size_t i = 0; i < n; i++) {
        keys[i].hash = hk_string_hash(table->seed, keys[i].key);
        __builtin_prefetch(hk_bucket(layout, keys[i].hash, 0));
        pending[i] = (uint8_t)i;
    }
    for (size_t left = n, probe = 0; left; probe++) {
        size_t count = left;
        left = 0;
        for (size_t k = 0; k < count; k++) {
            size_t i = pending[k];
            uint64_t hash = keys[i].hash;
            const hk_slot *bucket = hk_bucket(layout, hash, probe);
            uint32_t same = hk_bucket_matches(layout, bucket, hk_identity(layout, hash, probe));
            matches[i] = same ? bucket + hk_lowest_bit(same) : NULL;
            if (matches[i]) {
                prefetch_entry(layout, matches[i]->payload);
            } else if (bucket[hash % HK_BUCKET_SLOTS].word & hk_overflow_bit(layout) && probe + 1 < HK_MAX_PROBES) {
                __builtin_prefetch(hk_bucket(layout, hash, probe + 1));
                pending[left++] = (uint8_t)i;
            }
        }
    }
}

static void peek_tile(const hk_hash *table, hk_peek *keys, size_t n) {
    const hk_hash_layout *layout = &table->layout;
    const hk_slot *matches[TILE];
    match_tile(table, keys, n, matches);
    for (size_t i = 0; i < n; i++) {
        keys[i].row = (hk_span){NULL, 0};
        if (!matches[i]) continue;
        hk_entry entry = hk_store_entry(&table->shape, &layout->store, matches[i]->payload);
        if (hk_same_string(entry.key, keys[i].key)) {
            keys[i].row = entry.row;
            continue;
        }
        hk_spot spot = hk_hash_seek(table, true, (hk_key){keys[i].hash, keys[i].key}, HK_TO_READ);
        if (spot.outcome == HK_STORED) keys[i].row = hk_spot_row(table, &spot);
    }
}

void hk_hash_peek(const hk_hash_index *index, hk_peek *keys, size_t n) {
    hk_hash table = index->table;
    for (size_t first = 0; first < n; first += TILE) peek_tile(&table, keys + first, hk_min(TILE, n - first));
}

HK_HD void poke(const hk_hash *table, hk_peek *item, hk_hash_counts *counts) {
    hk_key key = {item->hash, item->key};
    hk_span row = item->row;
    hk_spot spot = hk_hash_seek(table, true, key, HK_TO_INSERT);
    assert(spot.outcome == HK_STORED || spot.outcome == HK_VACANT);
    size_t room = hk_spot_room(table, &spot, key, row.length);
    size_t spare = room ? 0 : hk_pad_to_word(hk_spot_row(table, &spot).length) - hk_pad_to_word(row.length);
    if (spot.outcome == HK_VACANT) spot.slot->word = hk_spot_word(&table->layout, &spot, key.hash, 0);
    uint8_t *to = item->row.data = hk_spot_prepare(table, &spot, key, row.length, room, counts->heap_used, counts);
    counts->heap_used += room;
    if (row.data) hk_copy_short(to, row.data, row.length);
    if (!spare) return;
    uint64_t end = (uint64_t)(to - table->layout.store.entries) + hk_pad_to_word(row.length);
    hk_store_begin_entry(&table->shape, &table->layout.store, end, (hk_span){0}, spare - HK_HEAP_HEADER_BYTES);
}

void hk_hash_poke(hk_hash_index *index, hk_peek *items, size_t n) {
    hk_hash table = index->table;
    hk_hash_counts counts = index->state->counts;
    /* They are so already. Said here, they leave the compiler one case. */
    table.shape = (hk_shape){.key = HK_KEY_BYTES, .dtype = HK_BYTES, .storage = HK_HEAP};
    table.layout.store.spilled = NULL;
    for (size_t i = 0; i < n; i++) {
        const hk_slot *matches[TILE];
        if (i % TILE == 0) match_tile(&table, items + i, hk_min(TILE, n - i), matches);
        poke(&table, items + i, &counts);
    }
    index->state->counts = counts;
    hk_hash_publish(index->report, index->demand, &counts);
}

void hk_hash_pluck(hk_hash_index *index, const hk_bytes *keys, size_t n) {
    hk_hash table = index->table;
    for (size_t first = 0; first < n; first += TILE) {
        hk_peek items[TILE];
        const hk_slot *matches[TILE];
        size_t count = hk_min(TILE, n - first);
        for (size_t i = 0; i < count; i++) items[i].key = hk_string_at(keys, first + i);
        match_tile(&table, items, count, matches);
        for (size_t i = 0; i < count; i++) {
            hk_spot spot = hk_hash_seek(&table, true, (hk_key){items[i].hash, items[i].key}, HK_TO_DELETE);
            if (spot.outcome == HK_STORED) hk_spot_remove(&table, &spot, &index->state->counts);
        }
    }
    index->writes++;
    hk_hash_publish(index->report, index->demand, &index->state->counts);
}

typedef struct {
    size_t count;
    uint64_t hashes[TILE], payloads[TILE];
} finds;

static hk_status visit_finds(const hk_hash *table, finds *found, hk_entry_visitor *visit, void *context) {
    for (size_t i = 0; i < found->count; i++) {
        hk_entry entry = hk_store_entry(&table->shape, &table->layout.store, found->payloads[i]);
        HK_TRY(visit(context, &(hk_peek){entry.key, found->hashes[i], entry.row}));
    }
    found->count = 0;
    return HK_OK;
}

/* Whether a key of these homes may have gone on past its second bucket. */
static bool some_went_far(const hk_hash_layout *layout, const hk_slot *pairs, size_t slots) {
    for (const hk_slot *pair = pairs; pair < pairs + slots; pair += (size_t)2 * HK_BUCKET_SLOTS)
        for (size_t j = 0; j < HK_BUCKET_SLOTS; j++)
            if (pair[j].word & pair[j + HK_BUCKET_SLOTS].word & hk_overflow_bit(layout)) return true;
    return false;
}

/* Lists those of `count` slots that hold a key at its probe number `least` or later. That is a coin toss, so it has no
 * branch. */
static size_t sift(const hk_hash_layout *layout, const hk_slot *slots, size_t count, uint32_t least, uint8_t *listed) {
    enum { AHEAD = 256 };
    uint32_t mask = (uint32_t)HK_MAX_PROBES << hk_probe_shift(layout), bar = least << hk_probe_shift(layout);
    size_t n = 0;
    for (size_t i = 0; i < count; i += HK_BUCKET_SLOTS) {
        __builtin_prefetch(slots + i + AHEAD, 0, 2);
        for (size_t j = i; j < i + HK_BUCKET_SLOTS; j++) {
            listed[n] = (uint8_t)j;
            n += ((uint32_t)slots[j].word & mask) > bar;
        }
    }
    return n;
}

hk_status hk_hash_walk(const hk_hash_index *index, uint64_t first, uint64_t last, hk_entry_visitor *visit,
                       void *context) {
    hk_hash table = index->table;
    const hk_hash_layout *layout = &table.layout;
    size_t start = (size_t)(hk_home(layout, first) & ~1u) * HK_BUCKET_SLOTS, slots = hk_slot_count(layout);
    size_t near = ((size_t)(hk_home(layout, last) | 1) + 1) * HK_BUCKET_SLOTS - start, reach = near;
    if (some_went_far(layout, layout->slots + start, near))
        reach = hk_min(near + (size_t)HK_PROBE_REACH * HK_BUCKET_SLOTS, slots);
    finds found;
    found.count = 0;
    for (size_t done = 0, run; done < reach; done += run) {
        uint8_t listed[256];
        size_t at = (start + done) % slots;
        run = hk_min(hk_min((done < near ? near : reach) - done, slots - at), sizeof listed);
        /* Past the homes, only a key beyond its second probe can be of the range. */
        for (size_t k = 0, count = sift(layout, layout->slots + at, run, done < near ? 0 : 2, listed); k < count; k++) {
            const hk_slot *slot = layout->slots + at + listed[k];
            uint64_t hash = hk_slot_hash(layout, at + listed[k], slot->word);
            if (hash - first > last - first) continue;
            found.hashes[found.count] = hash;
            prefetch_entry(layout, found.payloads[found.count++] = slot->payload);
            if (found.count == TILE) HK_TRY(visit_finds(&table, &found, visit, context));
        }
    }
    return visit_finds(&table, &found, visit, context);
}

#include "hash/peek.h"

enum { TILE = 64 };

/* Enough for a short key and row. The second-level cache can have more misses in flight than the first. */
static void prefetch_entry(const hk_hash_layout *layout, uint64_t payload) {
    const uint8_t *entry = layout->store.entries + payload;
    __builtin_prefetch(entry, 0, 2);
    __builtin_prefetch(entry + 64, 0, 2);
    __builtin_prefetch(entry + 87, 0, 2);
}

/* In passes, each of which prefetches for the next. */
static void peek_tile(const hk_hash *table, hk_peek *keys, size_t n) {
    const hk_hash_layout *layout = &table->layout;
    const hk_slot *matches[TILE];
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

hk_status hk_hash_walk(const hk_hash_index *index, uint64_t first, uint64_t last, hk_entry_visitor *visit,
                       void *context) {
    hk_hash table = index->table;
    const hk_hash_layout *layout = &table.layout;
    size_t start = hk_home(layout, first) & ~1u, homes = (hk_home(layout, last) | 1) + 1 - start;
    size_t slots = hk_slot_count(layout), near = homes * HK_BUCKET_SLOTS;
    size_t reach = hk_min(near + (size_t)HK_PROBE_REACH * HK_BUCKET_SLOTS, slots);
    finds found;
    found.count = 0;
    for (size_t i = 0, slot = start * HK_BUCKET_SLOTS; i < reach; i++, slot = slot + 1 < slots ? slot + 1 : 0) {
        uint64_t word = layout->slots[slot].word;
        /* Past the homes, only a key beyond its second probe can be of the range. An empty slot's probe is -1. */
        if ((int32_t)hk_word_probe(layout, word) < (i < near ? 0 : 2)) continue;
        uint64_t hash = hk_slot_hash(layout, slot, word);
        if (hash - first > last - first) continue;
        found.hashes[found.count] = hash;
        prefetch_entry(layout, found.payloads[found.count++] = layout->slots[slot].payload);
        if (found.count == TILE) HK_TRY(visit_finds(&table, &found, visit, context));
    }
    return visit_finds(&table, &found, visit, context);
}

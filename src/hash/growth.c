#include "hash/growth.h"

#include "hash/backends.h"
#include "rows/strings.h"

enum {
    SMALL_TABLE = 1 << 16,
    LAST_SHARE = 32, /* It begins with this share of the capacity left. */
    SLOTS_A_KEY = LAST_SHARE * 3 / 2,
};

static bool is_under_way(const hk_hash_growth *growth) { return growth->next.table.layout.slots; }

void hk_hash_growth_drop(hk_hash_growth *growth) {
    const hk_hash_layout *layout = &growth->next.table.layout;
    hk_runtime_cpu.free(layout->slots, hk_slot_count(layout) * sizeof(hk_slot));
    *growth = (hk_hash_growth){0};
}

/* A rebuild has moved every slot. */
static bool is_still_under_way(hk_hash_growth *growth, const hk_hash_index *index) {
    if (is_under_way(growth) && growth->next.rebuilds != index->rebuilds) hk_hash_growth_drop(growth);
    return is_under_way(growth);
}

bool hk_hash_growth_advance(hk_hash_growth *growth, hk_hash_index *index, size_t keys) {
    const hk_hash_layout *old = &index->table.layout;
    bool is_due = index->capacity > SMALL_TABLE && index->capacity < index->limit / 2 &&
                  index->state->counts.keys > index->capacity - index->capacity / LAST_SHARE;
    if (!is_still_under_way(growth, index) && (!is_due || hk_hash_alloc_successor(index, &growth->next) != HK_OK))
        return false;
    size_t end = hk_min(growth->moved + keys * SLOTS_A_KEY, hk_slot_count(old));
    HK_ISA_PICK(hk_hash_cpu_place)(index, &growth->next.table, growth->moved, end, true, false);
    if ((growth->moved = end) < hk_slot_count(old)) return true;
    hk_hash_adopt_successor(index, &growth->next);
    *growth = (hk_hash_growth){0};
    return false;
}

/* The next slot with that hash on its way, from number *at on, or NULL. Keys with one hash need not be told apart. */
static hk_slot *next_with_hash(const hk_hash_layout *layout, uint64_t hash, uint32_t *at) {
    while (*at < HK_MAX_PROBES * HK_BUCKET_SLOTS) {
        uint32_t probe = *at / HK_BUCKET_SLOTS, j = (*at)++ % HK_BUCKET_SLOTS;
        hk_slot *bucket = hk_bucket(layout, hash, probe);
        if (j == HK_BUCKET_SLOTS - 1 && !(bucket[hash % HK_BUCKET_SLOTS].word & hk_overflow_bit(layout)))
            *at = UINT32_MAX;
        if ((bucket[j].word & hk_identity_mask(layout)) == hk_identity(layout, hash, probe)) return bucket + j;
    }
    return NULL;
}

static void follow_hash(hk_hash_growth *growth, const hk_hash_layout *old, uint64_t hash) {
    const hk_hash_layout *next = &growth->next.table.layout;
    hk_slot *slot;
    for (uint32_t at = 0; (slot = next_with_hash(next, hash, &at));) slot->word &= hk_overflow_bit(next);
    for (uint32_t at = 0; (slot = next_with_hash(old, hash, &at));)
        if (slot < old->slots + growth->moved) hk_hash_place(&growth->next.table, true, hash, slot->payload);
}

/* The probes of the last homes go on at the start. */
static bool may_have_moved(const hk_hash_growth *growth, const hk_hash_layout *old, uint64_t hash) {
    size_t home = hk_home(old, hash);
    return (home & ~(size_t)1) * HK_BUCKET_SLOTS < growth->moved || home + HK_PROBE_REACH >= old->buckets;
}

void hk_hash_growth_follow(hk_hash_growth *growth, const hk_hash_index *index, const hk_bytes *keys, size_t n) {
    const hk_hash_layout *old = &index->table.layout;
    if (!is_still_under_way(growth, index)) return;
    for (size_t i = 0; i < n;) {
        uint64_t hashes[32];
        size_t count = 0;
        for (; i < n && count < HK_COUNT(hashes); i++) {
            uint64_t hash = hk_string_hash(index->table.seed, hk_string_at(keys, i));
            if (may_have_moved(growth, old, hash))
                __builtin_prefetch(hk_bucket(&growth->next.table.layout, hashes[count++] = hash, 0));
        }
        for (size_t k = 0; k < count; k++) follow_hash(growth, old, hashes[k]);
    }
}

/* The duplicates in a batch elect one of themselves, through a zeroed set in scratch memory. */
#ifndef HK_HASH_ELECTION_H
#define HK_HASH_ELECTION_H

#include "device/atomics.h"
#include "hash/key.h"

typedef struct {
    uint64_t *set; /* A cell holds some bits of a hash above an item's number plus one. */
    size_t cells;
    size_t patience; /* cells that a key tries */
} hk_election;

/* For an exact result. */
HK_HD hk_election hk_full_election(size_t n) {
    hk_election election = {NULL, 2 * n, SIZE_MAX};
    return election;
}

/* For counting distinct keys in less memory: exact if they are few, and else too many, by a bounded factor. */
HK_HD hk_election hk_quick_election(size_t n) {
    hk_election election = {NULL, hk_max(n / 4, hk_min(2 * n, 1 << 16)), 32};
    return election;
}

#define HK_NO_WINNER SIZE_MAX

HK_HD uint64_t *hk_election_cell(const hk_election *election, uint64_t hash) {
    return election->set + hk_mul_high(hash, election->cells);
}

/* Returns the winner among the items with `key`, which is item i's; HK_NO_WINNER if patience runs out. */
HK_HD size_t hk_elect(const hk_election *election, const hk_hash *table, const hk_batch *batch, hk_key key, size_t i) {
    enum { ITEM_BITS = 40 };
    uint64_t mine = key.hash << ITEM_BITS | (i + 1), *cell = hk_election_cell(election, key.hash);
    for (size_t tried = 0; tried < election->patience; tried++, cell++) {
        if (cell == election->set + election->cells) cell = election->set;
        uint64_t held = hk_atomic_load(cell);
        if (!held && !(held = hk_atomic_cas(cell, 0, mine))) return i;
        if ((held ^ mine) >> ITEM_BITS) continue;
        size_t other = (held & ((1ull << ITEM_BITS) - 1)) - 1;
        hk_key theirs = hk_key_at(table, batch, other);
        if (theirs.hash == key.hash && hk_same_string(theirs.string, key.string)) return other;
    }
    return HK_NO_WINNER;
}

#endif

#include "cli/wanted.h"

#include "base/mix.h"
#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/text.h"
#include <xxhash.h>

/* The filter is sparse while that leaves it in the cache. */
enum { KEYS_A_WORD = 3, SPARSE_WORDS_A_KEY = 4, FEWEST_WORDS = 1 << 11, CACHED_WORDS = 1 << 15 };

/* A weak hash will do: it only lets in more items than are needed. */
HK_HD uint64_t hash_of(hk_key_type type, const void *keys, size_t i) {
    if (type == HK_KEY_BYTES) return XXH3_64bits(hk_text_at(keys, i).data, hk_text_at(keys, i).size);
    hk_tree_key key = hk_ordered_key(type, keys, i);
    return hk_fold(key.high + hk_fold(key.low, HK_GOLDEN), HK_GOLDEN);
}

/* A key has three bits in one word, which is one cache miss. */
HK_HD uint64_t bits_of(uint64_t hash) { return 1ull << hash % 64 | 1ull << hash / 64 % 64 | 1ull << hash / 4096 % 64; }

static int compare_keys(const void *left, const void *right) {
    const hk_tree_key *a = left, *b = right;
    return hk_key_below(*b, *a) - hk_key_below(*a, *b);
}

hk_status hk_want_keys(hk_wanted *wanted, const void *keys, size_t n) {
    hk_key_type type = wanted->options->key;
    wanted->count = n;
    if (wanted->by_order) {
        HK_TRY(hk_buffer_resize(&wanted->memory, n * sizeof(hk_tree_key)));
        for (size_t i = 0; i < n; i++) ((hk_tree_key *)wanted->memory.data)[i] = hk_ordered_key(type, keys, i);
        qsort(wanted->memory.data, n, sizeof(hk_tree_key), compare_keys);
        return HK_OK;
    }
    size_t words = hk_max(hk_min(n * SPARSE_WORDS_A_KEY, CACHED_WORDS), hk_max(n / KEYS_A_WORD, FEWEST_WORDS));
    HK_TRY(hk_buffer_resize(&wanted->memory, words * sizeof(uint64_t)));
    uint64_t *filter = memset(wanted->memory.data, 0, wanted->memory.size);
    for (size_t i = 0; i < n; i++) {
        uint64_t hash = hash_of(type, keys, i);
        filter[hk_mul_high(hash, words)] |= bits_of(hash);
    }
    return HK_OK;
}

/* The first wanted key that is not below `key`, or one above all others. */
static hk_tree_key next_wanted(const hk_wanted *wanted, hk_tree_key key) {
    const hk_tree_key *keys = (const hk_tree_key *)wanted->memory.data;
    size_t first = 0;
    for (size_t end = wanted->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (hk_key_below(keys[middle], key))
            first = middle + 1;
        else
            end = middle;
    }
    return first < wanted->count ? keys[first] : HK_HIGHEST_KEY;
}

/* In a run of ascending keys that no wanted key falls into, only the first and the last can be anybody's neighbours.
 * That holds whatever the file's order, and leaves few if it is sorted. */
HK_HD void mark_neighbours(const hk_wanted *wanted, hk_key_type type, const void *keys, size_t n, uint8_t *keep) {
    for (size_t i = 0; i < n; i++) {
        hk_tree_key last = hk_ordered_key(type, keys, i), limit = next_wanted(wanted, last);
        keep[i] = 1;
        for (; i + 1 < n; i++) {
            hk_tree_key key = hk_ordered_key(type, keys, i + 1);
            if (!hk_key_below(last, key) || !hk_key_below(key, limit)) break;
            last = key;
        }
        keep[i] = 1;
    }
}

HK_HD void mark(const hk_wanted *wanted, hk_key_type type, const void *keys, size_t n, uint8_t *keep) {
    if (type != HK_KEY_BYTES && wanted->by_order) return mark_neighbours(wanted, type, keys, n, keep);
    const uint64_t *filter = (const uint64_t *)wanted->memory.data;
    size_t words = wanted->memory.size / sizeof *filter;
    uint64_t hashes[128];
    for (size_t first = 0; first < n; first += HK_COUNT(hashes)) {
        size_t count = hk_min(HK_COUNT(hashes), n - first);
        for (size_t i = 0; i < count; i++) {
            hashes[i] = hash_of(type, keys, first + i);
            __builtin_prefetch(filter + hk_mul_high(hashes[i], words), 0, 2);
        }
        for (size_t i = 0; i < count; i++)
            keep[first + i] = !(bits_of(hashes[i]) & ~filter[hk_mul_high(hashes[i], words)]);
    }
}

/* The usual types get loops of their own. */
void hk_mark_wanted(const hk_wanted *wanted, const void *keys, size_t n, uint8_t *keep) {
    switch (wanted->options->key) {
    case HK_KEY_INT64: return mark(wanted, HK_KEY_INT64, keys, n, keep);
    case HK_KEY_PAIR: return mark(wanted, HK_KEY_PAIR, keys, n, keep);
    default: return mark(wanted, wanted->options->key, keys, n, keep);
    }
}

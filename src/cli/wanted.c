#include "cli/wanted.h"

#include "base/mix.h"
#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/text.h"
#include <xxhash.h>

/* The filter is sparse while that leaves it in the cache. */
enum { BITS_A_KEY = 256, FEWEST_BITS_A_KEY = 32, FEWEST_BITS = 1 << 17, CACHED_BITS = 1 << 23 };

/* A weak hash will do: it only lets in more items than are needed. */
HK_HD size_t bit_of(hk_key_type type, const void *keys, size_t i, size_t bits) {
    if (type == HK_KEY_BYTES) return hk_mul_high(XXH3_64bits(hk_text_at(keys, i).data, hk_text_at(keys, i).size), bits);
    hk_tree_key key = hk_ordered_key(type, keys, i);
    return hk_mul_high((key.high + hk_fold(key.low, HK_GOLDEN)) * HK_GOLDEN, bits);
}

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
    size_t bits = hk_max(hk_min(n * BITS_A_KEY, CACHED_BITS), hk_max(n * FEWEST_BITS_A_KEY, FEWEST_BITS));
    HK_TRY(hk_buffer_resize(&wanted->memory, bits / 8));
    uint8_t *filter = memset(wanted->memory.data, 0, bits / 8);
    for (size_t i = 0; i < n; i++) {
        size_t bit = bit_of(type, keys, i, bits);
        filter[bit / 8] |= 1 << bit % 8;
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
    const uint8_t *filter = (const uint8_t *)wanted->memory.data;
    for (size_t i = 0, bits = wanted->memory.size * 8; i < n; i++) {
        size_t bit = bit_of(type, keys, i, bits);
        keep[i] = filter[bit / 8] >> bit % 8 & 1;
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

#include "cli/ordered.h"

#include "base/shape.h"
#include "cli/keys.h"

hk_status hk_require_order(const hk_table_options *options, const char *path) {
    if (options->key == HK_KEY_BYTES || (options->key != HK_KEY_PAIR && hk_key_kind(options, 0) == HK_COLUMN_TEXT))
        return hk_fail(HK_EINVAL, "%s has text keys, which have no order; this needs numbers, times or pairs", path);
    if (options->index == HK_INDEX_ORDERED) return HK_OK;
    return hk_fail(HK_EINVAL, "%s has a hash index, which keeps no order; make it with load --index ordered", path);
}

static hk_status parse_end(const hk_table_options *options, const char *text, bool upper_end, uint64_t *words) {
    if (!text) return HK_OK;
    hk_keys keys = {.options = options};
    hk_status status = hk_keys_add(&keys, hk_text_of(text), upper_end);
    if (status == HK_OK) memcpy(words, hk_keys_array(&keys), hk_key_bytes(options));
    hk_keys_free(&keys);
    return status;
}

hk_status hk_parse_range(const hk_table_options *options, const char *path, const char *lo, const char *hi,
                         hk_key_range *range) {
    *range = (hk_key_range){.type = options->key, .last = HK_HIGHEST_KEY};
    if (!lo && !hi) return HK_OK;
    HK_TRY(hk_require_order(options, path));
    HK_TRY(parse_end(options, lo, false, range->lo));
    HK_TRY(parse_end(options, hi, true, range->hi));
    if (lo) range->first = hk_ordered_key(options->key, range->lo, 0);
    if (hi) range->last = hk_ordered_key(options->key, range->hi, 0);
    /* Such entities lie in the order of their hashes, so what falls between two of them is an accident. */
    if (hk_key_kind(options, 0) == HK_COLUMN_TEXT && (!lo || !hi || range->lo[0] != range->hi[0]))
        return hk_fail(HK_EINVAL, "a range needs two ends with the same %.60s, since text has no order",
                       options->key_columns->name);
    return HK_OK;
}

HK_HD void mark_range(const hk_key_range *range, hk_key_type type, const void *keys, size_t n, uint8_t *inside) {
    for (size_t i = 0; i < n; i++) {
        hk_tree_key key = hk_ordered_key(type, keys, i);
        inside[i] = type == HK_KEY_PAIR ? !hk_key_below(key, range->first) && !hk_key_below(range->last, key)
                                        : key.high >= range->first.high && key.high <= range->last.high;
    }
}

void hk_mark_range(const hk_key_range *range, const void *keys, size_t n, uint8_t *inside) {
    const hk_key_range own = *range;
    if (hk_keys_equal(own.first, (hk_tree_key){0}) && hk_keys_equal(own.last, HK_HIGHEST_KEY)) {
        memset(inside, 1, n); /* The keys may be text. */
        return;
    }
    if (own.type == HK_KEY_INT64)
        mark_range(&own, HK_KEY_INT64, keys, n, inside);
    else
        mark_range(&own, own.type, keys, n, inside);
}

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
    HK_TRY(hk_require_order(options, path));
    HK_TRY(parse_end(options, lo, false, range->lo));
    HK_TRY(parse_end(options, hi, true, range->hi));
    /* Such entities lie in the order of their hashes, so what falls between two of them is an accident. */
    if (hk_key_kind(options, 0) == HK_COLUMN_TEXT && (!lo || !hi || range->lo[0] != range->hi[0]))
        return hk_fail(HK_EINVAL, "a range needs two ends with the same %.60s, since text has no order",
                       options->key_columns->name);
    return HK_OK;
}

hk_status hk_parse_op(const hk_table_options *options, const char *option, const char *name, hk_op *op,
                      hk_dtype *dtype) {
    static const hk_op ops[] = {HK_OP_SUM, HK_OP_MIN, HK_OP_MAX, HK_OP_MEAN, HK_OP_COUNT};
    for (size_t i = 0; i < HK_COUNT(ops); i++) {
        if (strcmp(name, hk_op_name(ops[i])) != 0) continue;
        *op = ops[i];
        *dtype = HK_INT64;
        if (options->dtype != HK_BYTES) return hk_aggregate_dtype(options->dtype, *op, dtype);
        return *op == HK_OP_COUNT ? HK_OK
                                  : hk_fail(HK_EINVAL, "%s needs numbers, and the table's values are text", name);
    }
    return hk_fail(HK_EINVAL, "--%s is \"%.60s\"; expected sum, min, max, mean or count", option, name);
}

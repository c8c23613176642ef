/* Checks a table's options, and copies the names that they point to. */
#include "table/table.h"

#include "base/shape.h"

static hk_status check_shape(const hk_table_options *options) {
    if (!hk_key_type_name(options->key)) return hk_fail(HK_EINVAL, "key is %d, which is no key type", options->key);
    if (!hk_dtype_is_number(options->dtype) && options->dtype != HK_BYTES)
        return hk_fail(HK_EINVAL, "dtype is %d, which no row can have", options->dtype);
    if ((unsigned)options->index > HK_INDEX_ORDERED)
        return hk_fail(HK_EINVAL, "index is %d, which is no kind of index", options->index);
    if (options->index == HK_INDEX_ORDERED && options->key == HK_KEY_BYTES)
        return hk_fail(HK_EINVAL, "bytes keys cannot have an ordered index");
    if (options->dtype == HK_BYTES && options->dim) return hk_fail(HK_EINVAL, "bytes rows have no dim");
    if (hk_size_mul(options->dim, hk_dtype_bytes(options->dtype)) > HK_MAX_ROW_BYTES)
        return hk_fail(HK_ELIMIT, "dim is %zu, but a row has at most %zu bytes", options->dim, HK_MAX_ROW_BYTES);
    return HK_OK;
}

static hk_status check_bounds(const hk_table_options *options) {
    if (!hk_eviction_name(options->evict)) return hk_fail(HK_EINVAL, "evict is %d, which is no policy", options->evict);
    if (options->capacity > HK_MAX_KEYS)
        return hk_fail(HK_ELIMIT, "capacity is %zu, but a table has at most %zu keys", options->capacity, HK_MAX_KEYS);
    if (options->evict && !options->capacity) return hk_fail(HK_EINVAL, "evict needs a capacity");
    if (options->index != HK_INDEX_HASH && (options->evict || options->gpu_bytes))
        return hk_fail(HK_EINVAL, "%s needs a hash index", options->evict ? "evict" : "gpu_bytes");
    if (options->evict && options->capacity * hk_shape_of(options).record_bytes > HK_MAX_CACHE_BYTES)
        return hk_fail(HK_ELIMIT, "a table that evicts has at most %zu bytes of rows", HK_MAX_CACHE_BYTES);
    return HK_OK;
}

static hk_status check_kind(hk_key_type key, size_t column, hk_column_kind kind) {
    bool holds_int64 = key == HK_KEY_INT64 || key == HK_KEY_PAIR;
    bool fits = kind == HK_COLUMN_PLAIN || (kind == HK_COLUMN_TIME && holds_int64) ||
                (kind == HK_COLUMN_TEXT && column == 0 && (holds_int64 || key == HK_KEY_BYTES));
    const char *name = kind == HK_COLUMN_TIME ? "time" : kind == HK_COLUMN_TEXT ? "text" : "that kind";
    return fits ? HK_OK
                : hk_fail(HK_EINVAL, "column %zu of a %s key cannot be %s", column, hk_key_type_name(key), name);
}

static hk_status check_name(const char *name) {
    if (!name) return hk_fail(HK_EINVAL, "a column's name is NULL");
    return strnlen(name, HK_MAX_NAME_BYTES + 1) <= HK_MAX_NAME_BYTES
               ? HK_OK
               : hk_fail(HK_ELIMIT, "a column's name is longer than %zu bytes", HK_MAX_NAME_BYTES);
}

static const char *copy_name(const char *name, char **free_space) {
    char *copy = *free_space;
    *free_space = stpcpy(copy, name) + 1;
    return copy;
}

hk_status hk_table_check_options(hk_table_options *options) {
    if (options->dtype == HK_DTYPE_DEFAULT) options->dtype = HK_FLOAT32;
    HK_TRY(check_shape(options));
    HK_TRY(check_bounds(options));
    for (size_t i = 0; options->key_columns && i < hk_key_column_count(options); i++) {
        HK_TRY(check_kind(options->key, i, options->key_columns[i].kind));
        HK_TRY(check_name(options->key_columns[i].name));
    }
    for (size_t i = 0; options->columns && i < hk_column_count(options); i++) HK_TRY(check_name(options->columns[i]));
    return HK_OK;
}

hk_status hk_table_keep_options(hk_table *table, const hk_table_options *given) {
    hk_table_options *options = &table->options;
    HK_TRY(hk_copy_options(options, sizeof *options, given));
    HK_TRY(hk_table_check_options(options));

    size_t key_count = options->key_columns ? hk_key_column_count(options) : 0;
    size_t count = options->columns ? hk_column_count(options) : 0;
    size_t bytes = key_count * sizeof(hk_key_column) + count * sizeof(char *);
    for (size_t i = 0; i < key_count; i++) bytes += strlen(options->key_columns[i].name) + 1;
    for (size_t i = 0; i < count; i++) bytes += strlen(options->columns[i]) + 1;
    HK_TRY(hk_malloc(bytes, 1, &table->names));

    hk_key_column *key_columns = table->names;
    const char **columns = (const char **)(key_columns + key_count);
    char *free_space = (char *)(columns + count);
    for (size_t i = 0; i < key_count; i++)
        key_columns[i] =
            (hk_key_column){copy_name(options->key_columns[i].name, &free_space), options->key_columns[i].kind};
    for (size_t i = 0; i < count; i++) columns[i] = copy_name(options->columns[i], &free_space);
    if (key_count) options->key_columns = key_columns;
    if (count) options->columns = columns;
    return HK_OK;
}

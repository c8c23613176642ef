/* What a table's options say about its keys and rows. */
#ifndef HK_BASE_SHAPE_H
#define HK_BASE_SHAPE_H

#include "base/base.h"

static inline size_t hk_key_column_count(const hk_table_options *options) {
    return options->key == HK_KEY_PAIR ? 2 : 1;
}
static inline size_t hk_column_count(const hk_table_options *options) { return hk_max(options->dim, 1); }

/* These two give 0 for strings. */
static inline size_t hk_key_bytes(const hk_table_options *options) {
    return options->key == HK_KEY_BYTES ? 0 : hk_key_column_count(options) * sizeof(uint64_t);
}
static inline size_t hk_row_bytes(const hk_table_options *options) {
    return hk_column_count(options) * hk_dtype_bytes(options->dtype);
}

static inline const char *hk_index_name(hk_index_kind index) { return index == HK_INDEX_ORDERED ? "ordered" : "hash"; }

static inline hk_column_kind hk_key_kind(const hk_table_options *options, size_t column) {
    bool described = options->key_columns && column < hk_key_column_count(options);
    return described ? options->key_columns[column].kind : HK_COLUMN_PLAIN;
}

#endif

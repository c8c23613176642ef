/* What the commands on ordered tables read from their arguments. */
#ifndef HK_CLI_ORDERED_H
#define HK_CLI_ORDERED_H

#include "tree/layout.h"

/* Refuses, with the remedy, a table whose keys have no order. `path` is for the message. */
hk_status hk_require_order(const hk_table_options *options, const char *path);

/* Key i of an array, in a form that compares as the keys do. */
static inline hk_tree_key hk_ordered_key(hk_key_type type, const void *keys, size_t i) {
    return hk_tree_key_at(type == HK_KEY_PAIR ? 2 : 1, type, keys, i);
}

#define HK_HIGHEST_KEY ((hk_tree_key){UINT64_MAX, UINT64_MAX})

typedef struct {
    hk_key_type type;
    uint64_t lo[2], hi[2];   /* Each is one key, as a table's calls take it. */
    hk_tree_key first, last; /* The same; an end that is not given lets every key in. */
} hk_key_range;

/* If either end is not NULL, also calls hk_require_order. */
hk_status hk_parse_range(const hk_table_options *options, const char *path, const char *lo, const char *hi,
                         hk_key_range *range);

/* Sets inside[i] to whether key i is in the range. */
void hk_mark_range(const hk_key_range *range, const void *keys, size_t n, uint8_t *inside);

#define HK_RANGE_HELP \
    "Both ends count, and a date alone as HI means the end of that day. A pair is written JFK,2013-07-04."

#endif

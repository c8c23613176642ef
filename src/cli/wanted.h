/* Picks the items of a snapshot that can answer some keys, and few others. */
#ifndef HK_CLI_WANTED_H
#define HK_CLI_WANTED_H

#include "base/buffer.h"

/* Set the first two, leave the rest zero, and free `memory` at the end. */
typedef struct {
    const hk_table_options *options;
    bool by_order; /* A key's neighbours answer it too. */
    size_t count;
    hk_buffer memory; /* The keys in order, or else a Bloom filter of them. */
} hk_wanted;

hk_status hk_want_keys(hk_wanted *wanted, const void *keys, size_t n);

/* Sets keep[i], which is 0, to 1 for those items. */
void hk_mark_wanted(const hk_wanted *wanted, const void *keys, size_t n, uint8_t *keep);

#endif

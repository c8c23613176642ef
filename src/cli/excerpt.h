/* Opens a TABLE for one query. Building an index takes many times as long as reading the file, so only the items that
 * can bear on the answer go into the table. The whole file is still checked. */
#ifndef HK_CLI_EXCERPT_H
#define HK_CLI_EXCERPT_H

#include "cli/command.h"
#include "store/load.h"

/* Without `choose`, no item is kept. */
typedef struct {
    /* Comes first, with the options of the table, which last as long as that. */
    hk_status (*prepare)(void *context, const hk_table_options *options);
    /* Sees each batch of the file, and sets keep[i], which is 0, to 1 for each item that the table should have. */
    hk_status (*choose)(void *context, const void *keys, const void *rows, size_t n, uint8_t *keep);
    void *context;
} hk_sieve;

/* `size` is that of the whole snapshot, and may be NULL. Also after a failure, close *table. */
hk_status hk_load_excerpt(const hk_invocation *call, const hk_sieve *sieve, hk_table **table, hk_snapshot_size *size);

/* Where a query's table goes: the CPU, unless --device or HOTKEEL_DEVICE names a GPU. Starting CUDA takes longer than a
 * GPU saves a command, whose keys and answers are text. */
const char *hk_query_device(const hk_invocation *call);

#endif

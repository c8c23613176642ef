/* Opens a TABLE for one query. Building an index takes many times as long as reading the file, so only the items that
 * can bear on the answer go into the table. The whole file is still checked. */
#ifndef HK_CLI_EXCERPT_H
#define HK_CLI_EXCERPT_H

#include "cli/command.h"
#include "store/load.h"

/* The table gets the items that are marked 1 at the end. Each step may be NULL. */
typedef struct {
    /* Comes first, with the options of the table, which last as long as that. */
    hk_status (*prepare)(void *context, const hk_table_options *options);
    /* These are as the `mark` and `take` of an hk_snapshot_visitor. */
    void (*mark)(void *context, const hk_snapshot_batch *batch);
    hk_status (*review)(void *context, const hk_snapshot_batch *batch);
    void *context;
    size_t likely_items; /* or 0 */
} hk_sieve;

/* `size` is that of the whole snapshot, and may be NULL. Also after a failure, close *table. */
hk_status hk_load_excerpt(const hk_invocation *call, const hk_sieve *sieve, hk_table **table, hk_snapshot_size *size);

/* Where a query's table goes: the CPU, unless --device or HOTKEEL_DEVICE names a GPU. Starting CUDA takes longer than a
 * GPU saves a command, whose keys and answers are text. */
const char *hk_query_device(const hk_invocation *call);

#endif

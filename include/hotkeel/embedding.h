/* Embedding serving: pooled lookups, and the writes of a cache. Include <hotkeel.h>.
 *
 *     int64_t ids[] = {7, -1, 7}, offsets[] = {0, 2, 3};
 *     hk_pool_options bags = {.size = sizeof bags, .op = HK_OP_MEAN, .offsets = offsets, .bags = 2};
 *     hk_table_pool(table, ids, 3, pooled, NULL, &bags, HK_HOST);     one row for each bag
 *
 * Bounded tables. A table never holds more keys than its `capacity` option. Without `evict`, a write that would pass it
 * is HK_ELIMIT. With `evict`, as many keys leave as must, and hk_table_put_with and hk_table_add_with can return them.
 *  - Get, pool, put and add count as a use of their keys. Contains, items, topk and save do not.
 *  - Up to a capacity of 2,048 the keys that leave are exactly the least used. Above it they are the least used of a
 *    random sample 16 times their number or more. The keys of one call count as used at the same time.
 *  - A write never evicts a key that it names. If it names more keys than the capacity, some new ones are not admitted.
 *  - Add skips a key that is not stored, whose row may have been evicted, unless told to insert. */
#ifndef HOTKEEL_EMBEDDING_H
#define HOTKEEL_EMBEDDING_H

#include "scan.h"

typedef enum {
    HK_EVICT_NONE = 0,
    HK_EVICT_LRU, /* The least recently used keys leave. */
    HK_EVICT_LFU, /* The least often used. Counts stop at 1,023, and halve as the table turns over. */
} hk_eviction;

/* "none", "lru" or "lfu"; NULL for a value that is no policy. */
HK_API const char *hk_eviction_name(hk_eviction evict);

#define HK_MAX_CACHE_BYTES ((size_t)1 << 40) /* in the rows and strings of a table that evicts */

typedef struct {
    size_t size;        /* sizeof(hk_write_options) */
    bool keep_existing; /* Put only: a stored key keeps its row, and of a batch's equal keys the first wins. */
    bool insert;        /* Add only: start a missing key from zero on an evicting table too. */
    /* n flags. stored[i] becomes 0 if item i was skipped or not admitted, or with keep_existing did not win; else 1. */
    uint8_t *stored;
    /* With `evicted`, the call waits, and gives in any order each key that left or was not admitted, once, with the row
     * that it had or would have had. *evicted is the capacity of the two arrays in keys on entry, of which n is always
     * enough, and their length on return. HK_ESPACE: *evicted or an hk_bytes was too small; each now says what it
     * needs, and the table is unchanged. With both arrays NULL any capacity will do. */
    size_t *evicted;
    void *evicted_keys, *evicted_rows;
} hk_write_options;

/* hk_table_put and hk_table_add with options, which may be NULL. They work on any table. */
HK_API hk_status hk_table_put_with(hk_table *table, const void *keys, size_t n, const void *rows,
                                   const hk_write_options *options, hk_stream stream);
HK_API hk_status hk_table_add_with(hk_table *table, const void *keys, size_t n, const void *rows,
                                   const hk_write_options *options, hk_stream stream);

typedef struct {
    size_t size; /* sizeof(hk_pool_options) */
    hk_op op;    /* HK_OP_SUM, HK_OP_MEAN or HK_OP_MAX */
    size_t bags;
    const void *offsets;    /* bags + 1, from 0 to n, never falling. NULL: the bags have one length, n / bags. */
    bool int32_offsets;     /* Instead of int64. */
    const void *weights;    /* NULL, or n factors for the rows: float32, or float64 for float64 rows. */
    const int64_t *padding; /* NULL, or in host memory an int64 or uint64 key to treat as missing. */
} hk_pool_options;

/* Looks up n keys and combines each bag's rows into one row of `pooled`, in the table's dtype, which must be a float.
 * Missing keys are skipped, a mean divides by the keys found, and a bag with none gives zeros. 16-bit rows accumulate
 * in float32. Max carries a NaN on. Results have the same bits on every run on one device. `found` is as for
 * hk_table_get. This is a keyed read: on GPU arrays it is queued, and can be captured in a CUDA graph. Wrong offsets in
 * host memory are HK_EINVAL. On a GPU they leave the outputs unspecified, and are reported by the table's next call
 * that waits. */
HK_API hk_status hk_table_pool(hk_table *table, const void *keys, size_t n, void *pooled, uint8_t *found,
                               const hk_pool_options *options, hk_stream stream);

#endif

/* What a table asks of its index, whichever kind that is. Batches are in the memory of the table's device.
 * Reads may come from any thread at any time. The rest runs under the write lock, on the entered device. */
#ifndef HK_TABLE_INDEX_H
#define HK_TABLE_INDEX_H

#include "rows/batch.h"

typedef struct {
    size_t keys, key_bytes, row_bytes; /* stored; the bytes are those of strings */
    size_t places;                     /* that copy_out counts in: slots, or ranks */
    size_t capacity, memory_bytes;
    uint64_t rebuilds;
    uint64_t hits, misses, evictions;
    size_t host_bytes;
} hk_index_size;

typedef struct {
    /* Also points the table to the index's gate and faults. Destroy accepts what a failed create left. */
    hk_status (*create)(hk_table *table);
    void (*destroy)(hk_table *table);

    /* get, or contains if the batch has no rows. Bytes rows wait, set rows.size, and may give HK_ESPACE. */
    hk_status (*read)(const hk_table *table, hk_queue queue, hk_batch *batch);

    /* Whether a write surely fits. Never waits. */
    bool (*has_room)(const hk_table *table, hk_write_op op, const hk_batch *batch);
    /* Queues a write. One that may not fit needs every earlier one to have finished, and waits while it makes room.
     * `checked`: the input is known to be good. */
    hk_status (*write)(hk_table *table, hk_queue queue, hk_write_op op, const hk_batch *batch, bool checked);
    /* After a write that needed room, on its queue: gives back what it turned out not to need. Waits. */
    hk_status (*trim)(hk_table *table, hk_queue queue);

    /* The rest need every earlier write to have finished, and wait. */
    hk_status (*reserve)(hk_table *table, size_t keys);
    /* Makes room for a snapshot's items: `keys` in all, of which the `coming` ones have so many bytes of strings. */
    hk_status (*expect_load)(hk_table *table, size_t keys, size_t coming, size_t string_bytes);
    hk_status (*measure)(hk_table *table, hk_index_size *size);
    /* Copies out what a run of places holds. out->n and the sizes of strings are capacities, and become what is needed;
     * HK_ESPACE if one was too small, when the others may still be. */
    hk_status (*copy_out)(const hk_table *table, hk_queue queue, size_t first, size_t places, hk_batch *out);
} hk_index_methods;

HK_EXTERN const hk_index_methods hk_hashed_index, hk_ordered_index;

#endif

/* A keyed read, and what a ring knows of the table that answers it. */
#ifndef HK_RESIDENT_LOOKUP_H
#define HK_RESIDENT_LOOKUP_H

#include "resident/packet.h"

/* Checked keys and their outputs, all in host memory. With no rows it is `contains`. Bytes rows are as for
 * hk_table_get: batch.rows.size goes from the capacity to the need, which with HK_ESPACE is more. */
typedef struct {
    hk_batch batch;
    hk_ask ask;
    void *nearest; /* NULL for HK_ASK_EQUAL, or if it is not wanted */
} hk_lookup;

typedef struct {
    hk_shape shape;
    int device;
    uint64_t target; /* see hk_target */
    hk_table *table;
    hk_status (*read)(hk_table *table, hk_lookup *lookup); /* on the calling thread */
} hk_readable;

/* Whether a ring is the quickest way for this lookup. A larger one works, but a GPU does it sooner by a launch. */
HK_EXTERN bool hk_lookup_is_small(const hk_shape *shape, const hk_lookup *lookup);

#endif

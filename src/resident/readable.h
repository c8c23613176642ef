/* What a ring knows of a table. */
#ifndef HK_RESIDENT_READABLE_H
#define HK_RESIDENT_READABLE_H

#include "resident/packet.h"

/* A ring reads batches in host memory, whose keys have passed hk_batch_check, by any hk_lookup but HK_RANK. With bytes
 * rows, rows.size goes from the capacity to the need; if that is more the status is HK_ESPACE, with no message. */
typedef struct {
    hk_shape shape;
    int device;
    uint64_t target; /* see hk_target */
    hk_table *table;
    hk_status (*read)(hk_table *table, hk_batch *batch); /* for a CPU table; it checks the keys itself */
} hk_readable;

/* Whether a ring is the quickest way for this read. A larger one works, but a GPU does it sooner by a launch. */
HK_EXTERN bool hk_read_is_small(const hk_shape *shape, const hk_batch *batch);

#endif

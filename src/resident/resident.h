/* Small calls on host arrays, served by a kernel that is already running. One serves all the tables of a GPU. */
#ifndef HK_RESIDENT_RESIDENT_H
#define HK_RESIDENT_RESIDENT_H

#include "hash/hash.h"
#include "resident/readable.h"

typedef struct hk_resident hk_resident;

/* Call on the entered GPU. The service lasts as long as the process, and uses no GPU or CPU time while idle. */
HK_EXTERN hk_status hk_resident_acquire(int gpu, hk_resident **service);
/* When the last table has let go, no further lease begins. */
HK_EXTERN void hk_resident_release(hk_resident *service);

/* On the entered GPU, before any write. A write that timed out may still be in the ring, with a lease waiting for room;
 * this waits for that lease. Otherwise it returns at once. */
HK_EXTERN hk_status hk_resident_drain(hk_resident *service);

/* Checked batches in host memory; no need to enter the GPU. *served is false if the batch is better launched, or cannot
 * be carried. A write must have room, and the table's earlier writes must have finished. */
HK_EXTERN hk_status hk_resident_read(hk_resident *service, const hk_readable *table, hk_batch *batch, bool *served);
HK_EXTERN hk_status hk_resident_write(hk_resident *service, hk_hash_index *index, hk_write_op op, const hk_batch *batch,
                                      bool *served);

#endif

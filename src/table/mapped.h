/* Calls from the host whose kernels read and write pinned memory, over PCIe. */
#ifndef HK_TABLE_MAPPED_H
#define HK_TABLE_MAPPED_H

#include "table/call.h"

HK_EXTERN bool hk_can_read_mapped(const hk_call *call);

/* Those of a call's arrays that the caller has pinned, if the call is large enough for that to matter. */
HK_EXTERN unsigned hk_pinned_arrays(const hk_call *call);

/* On the entered GPU. The arrays that are not `pinned` pass through a stage. */
HK_EXTERN hk_status hk_read_mapped(const hk_call *call, unsigned pinned);

/* A checked put of pinned, fixed-size keys and rows, which a GPU table that does not evict reads where they lie.
 * *launched is false, and nothing has changed, if that takes growth or the table is ordered. */
HK_EXTERN hk_status hk_put_mapped(hk_table *table, hk_batch *batch, bool *launched);

#endif

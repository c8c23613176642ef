/* A read from host to host whose kernel takes its keys and leaves its rows in pinned memory, over PCIe. */
#ifndef HK_TABLE_MAPPED_H
#define HK_TABLE_MAPPED_H

#include "table/call.h"

HK_EXTERN bool hk_can_read_mapped(const hk_call *call);

/* Those of a call's arrays that the caller has pinned, if the call is large enough for that to matter. */
HK_EXTERN unsigned hk_pinned_arrays(const hk_call *call);

/* On the entered GPU. The arrays that are not `pinned` pass through a stage. */
HK_EXTERN hk_status hk_read_mapped(const hk_call *call, unsigned pinned);

#endif

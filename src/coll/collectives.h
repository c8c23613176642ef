/* Any public collective, for callers that know what the bytes mean and want the PEs held to that. */
#ifndef HK_COLL_COLLECTIVES_H
#define HK_COLL_COLLECTIVES_H

#include "coll/schedule.h"
#include "hotkeel_cluster.h"

/* Works out in_bytes and out_bytes, checks the call, and starts it. A broadcast's `in` is its `out`. */
HK_EXTERN hk_status hk_collective_start(hk_collective_call *call, hk_stream stream, hk_request **request);

#endif

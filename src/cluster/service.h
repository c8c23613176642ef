/* The shards that this PE holds, and the thread that answers other PEs' calls on them. It sleeps while there are none.
 * A table has the same number on every PE. Its shards last until every PE has closed its handle. */
#ifndef HK_CLUSTER_SERVICE_H
#define HK_CLUSTER_SERVICE_H

#include "cluster/rings.h"
#include "table/request.h"

enum { HK_MAX_SHARDED_TABLES = HK_MAX_GRANTS };

/* Sets a flag for each number that this PE still uses. */
HK_EXTERN void hk_service_list_numbers(uint8_t used[HK_MAX_SHARDED_TABLES]);

/* Takes a number for a new handle, and a shard too, unless that is NULL. Release it even after a failure. */
HK_EXTERN hk_status hk_service_hold(unsigned number, hk_table *shard, hk_door *door);
/* This PE's handle is closed. `alone`: no other PE has one. */
HK_EXTERN void hk_service_release(unsigned number, bool alone);

/* Makes a call on this PE's own shard, on the caller's thread. */
HK_EXTERN hk_status hk_service_run(unsigned number, const hk_table_request *request);

/* At the end of the job. */
HK_EXTERN void hk_service_stop(void);

#endif

/* The queue of collectives, which run one at a time, in order, on a caller's thread or on the progress thread. */
#ifndef HK_COLL_ENGINE_H
#define HK_COLL_ENGINE_H

#include "coll/schedule.h"
#include "hotkeel_cluster.h"

/* Queues a checked call. `request` is as in the public calls. */
HK_EXTERN hk_status hk_engine_start(const hk_collective_call *call, hk_stream stream, hk_request **request);

/* Queues work that is made of several collectives and of local steps between them, as one request. `task` runs once,
 * in its turn, unless this call fails to queue it: on the progress thread, or on a thread that waits for it. The
 * collectives that it calls run at once. Its status, message and errno become the request's.
 * With a request the task gets a copy of `context`, and has not started if this fails. Without, it always runs. */
typedef hk_status hk_engine_task(void *context);
HK_EXTERN hk_status hk_engine_start_task(hk_engine_task *task, void *context, size_t context_bytes,
                                         hk_request **request);

/* HK_EINVAL outside a job. */
HK_EXTERN hk_status hk_check_in_job(void);

/* Has `hook` called when this PE leaves the job: after every PE has begun to, and before the heap goes. It may not call
 * collectives. The latest runs first. HK_ELIMIT: there are more than 8. */
HK_EXTERN hk_status hk_at_job_end(void (*hook)(void));

/* Exit handlers run latest first. After this, a PE that exits leaves its job before any that exist by now, such as
 * CUDA's, so that its GPU still works for the requests in flight and for the other PEs. False: no memory. */
HK_EXTERN bool hk_leave_first_at_exit(void);

/* For job.c. */
HK_EXTERN hk_status hk_engine_open(void);
HK_EXTERN void hk_engine_close(void);

#endif

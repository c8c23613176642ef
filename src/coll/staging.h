/* GPU buffers take part in a collective through pinned memory, which the GPU's copy engines fill and drain. */
#ifndef HK_COLL_STAGING_H
#define HK_COLL_STAGING_H

#include "coll/schedule.h"
#include "device/device.h"

/* The place of some work in a caller's stream. */
typedef struct {
    int device; /* HK_CPU: the work has no GPU buffer. */
    hk_event event;
} hk_mark;

/* On the caller's thread. HK_EINVAL: the stream is being captured. */
HK_EXTERN hk_status hk_mark_set(hk_mark *mark, int device, hk_stream stream);
HK_EXTERN void hk_mark_drop(hk_mark *mark);

/* On the engine's thread, with the device entered: a stream that has been made to follow the mark, which is dropped. */
HK_EXTERN hk_status hk_mark_follow(hk_mark *mark, hk_queue *queue);

/* On the engine's thread: runs the whole collective, whose input or output or both are on the mark's GPU. */
HK_EXTERN hk_status hk_run_staged(const hk_collective_call *call, hk_mark *mark, bool gpu_in, bool gpu_out);

HK_EXTERN void hk_staging_close(void);

#endif

/* A stage carries one host call to a GPU and back: a stream, and pinned memory in two halves, so that the CPU fills or
 * drains one while the GPU works on the other. Stages are shared by all tables, and last as long as the process. */
#ifndef HK_DEVICE_STAGE_H
#define HK_DEVICE_STAGE_H

#include "device/device.h"

enum { HK_STAGE_HALF_BYTES = 4 << 20 };

typedef struct {
    hk_queue queue;
    uint8_t *halves[2];
    hk_event used[2]; /* Recorded after the GPU's latest use of each half. */
    size_t uploads;
    bool taken;
} hk_stage;

/* Call on the entered GPU. Give a stage back only when the GPU has finished with its halves; NULL is fine. */
HK_EXTERN hk_status hk_stage_take(int gpu, hk_stage **stage);
HK_EXTERN void hk_stage_give(hk_stage *stage);

/* Pipelined copies on `queue`. An upload has read `host` only when the queue has run; a download has finished. */
HK_EXTERN hk_status hk_stage_upload(hk_stage *stage, hk_queue queue, void *to, const void *host, size_t bytes);
HK_EXTERN hk_status hk_stage_download(hk_stage *stage, hk_queue queue, void *host, const void *from, size_t bytes);

#endif

/* What the array functions do alike with their arguments. */
#ifndef HK_DEVICE_ARGUMENTS_H
#define HK_DEVICE_ARGUMENTS_H

#include "device/device.h"

typedef struct {
    const char *name;
    const void *start;
    size_t bytes, alignment;
} hk_argument;

/* An array of no bytes passes both. */
HK_EXTERN hk_status hk_check_argument(hk_argument array);
HK_EXTERN hk_status hk_check_apart(hk_argument first, hk_argument second);

/* Entry i of offsets or lengths. */
HK_HD int64_t hk_bound_at(const void *bounds, bool int32, size_t i) {
    return int32 ? ((const int32_t *)bounds)[i] : ((const int64_t *)bounds)[i];
}

/* That count + 1 offsets in host memory rise from 0 to `length`. HK_EINVAL names the first wrong one. */
HK_EXTERN hk_status hk_check_host_offsets(const void *offsets, bool int32, size_t count, size_t length);

/* Points *array, which is in host memory, at a copy on the queue's GPU, calls run(context, queue), and waits. */
HK_EXTERN hk_status hk_run_with_upload(hk_queue queue, const char *name, const void **array, size_t bytes,
                                       hk_status (*run)(const void *context, hk_queue queue), const void *context);

#endif

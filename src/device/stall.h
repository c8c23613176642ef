/* A thread's array functions share its fault word. Wrong offsets there are the user's, and are left for hk_sync. */
#ifndef HK_DEVICE_STALL_H
#define HK_DEVICE_STALL_H

#include "device/device.h"

/* For a call that has waited for array functions whose input it vouches for. */
static inline hk_status hk_stall_take(int device) {
    uint32_t *word = hk_device_fault_word(device);
    return __atomic_load_n(word, __ATOMIC_RELAXED) == HK_FAULT_STALLED ? hk_fault_take(word) : HK_OK;
}

#endif

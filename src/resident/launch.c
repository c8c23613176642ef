#include "resident/launch.h"

#include <stdatomic.h>

void hk_note_occupied(int gpu, hk_resident_kernel kernel, unsigned blocks) {
    static atomic_uint used[HK_MAX_GPUS][2];
    used[gpu][kernel] = blocks;
    hk_device_set_occupied(gpu, used[gpu][HK_OWN_KERNEL] + used[gpu][HK_GUEST_KERNEL]);
}

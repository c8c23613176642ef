/* What the launches of the two resident kernels share. */
#ifndef HK_RESIDENT_LAUNCH_H
#define HK_RESIDENT_LAUNCH_H

#include "device/device.h"

/* Leases are renewed until this long after the last request. */
enum { HK_QUIET_NS = 100000000 };

#ifdef HK_WITH_CUDA
#define HK_ON_GPU(call) (call)
#else
#define HK_ON_GPU(call) HK_EDEVICE
#endif

typedef enum { HK_OWN_KERNEL, HK_GUEST_KERNEL } hk_resident_kernel;

/* Keeps hk_device_occupied at the sum of both kernels' blocks. */
HK_EXTERN void hk_note_occupied(int gpu, hk_resident_kernel kernel, unsigned blocks);

#endif

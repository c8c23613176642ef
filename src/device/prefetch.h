/* Asks for a line of memory ahead of its use, on both back ends. A GPU brings it to its L2 cache. */
#ifndef HK_DEVICE_PREFETCH_H
#define HK_DEVICE_PREFETCH_H

#include "base/base.h"

HK_HD void hk_prefetch(const void *address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#else
    __builtin_prefetch(address);
#endif
}

#endif

/* A GPU's store to mapped memory that the host reads without waiting. The scope of atomics.h leaves the host out. */
#ifndef HK_DEVICE_FOR_HOST_H
#define HK_DEVICE_FOR_HOST_H

#include "device/atomics.h"

HK_ATOMIC_UPDATE(hk_atomic_store_for_host, "st.relaxed.sys.u64", __atomic_store_n, __ATOMIC_RELAXED)

#endif

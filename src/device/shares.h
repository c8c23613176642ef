/* Tasks that wait for no other, shared out so that a thread's cache serves it again in the next call. */
#ifndef HK_DEVICE_SHARES_H
#define HK_DEVICE_SHARES_H

#include "device/threads.h"

/* hk_parallel, in any order. Each thread starts with the same stretch of the tasks in every call, and then helps with
 * the others' stretches. */
HK_EXTERN void hk_parallel_shares(size_t count, hk_task *task, void *context);

#endif

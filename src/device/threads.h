/* The CPU's worker threads, and how a thread waits for another. */
#ifndef HK_DEVICE_THREADS_H
#define HK_DEVICE_THREADS_H

#include "base/base.h"
#include <pthread.h>

enum { HK_MAX_THREADS = 256 };

/* HOTKEEL_THREADS, or the size of the affinity mask. The caller counts as one. */
HK_EXTERN size_t hk_thread_count(void);
/* Changes that count for later calls, for benchmarks and tests. 0 restores the default. */
HK_EXTERN void hk_set_thread_count(size_t count);

/* Runs task(context, i) for each i below `count`, and returns when all have. Tasks start in order, so one may wait for
 * an earlier one, never for a later one: while the workers are busy with another call, the caller runs them all. */
typedef void hk_task(void *context, size_t i);
HK_EXTERN void hk_parallel(size_t count, hk_task *task, void *context);

/* memcpy, on several threads if it is large. */
HK_EXTERN void hk_parallel_copy(void *to, const void *from, size_t bytes);

/* Takes the page faults of memory that threads are about to fill side by side. It spoils what the memory holds. */
HK_EXTERN void hk_parallel_touch(void *memory, size_t bytes);

/* Starts a thread that takes no signals, which are the application's. */
HK_EXTERN bool hk_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

static inline void hk_pause(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* One step of a wait: it spins at first, later yields, and at last sleeps. Start *steps at 0. */
HK_EXTERN void hk_back_off(unsigned *steps);

#endif

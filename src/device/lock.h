/* A lock whose holder cannot take it again ahead of a waiter, as a busy writer can with a plain mutex, for ever.
 * The first in line polls the flag, so handing over costs no system call; the others sleep on the turnstile. */
#ifndef HK_DEVICE_LOCK_H
#define HK_DEVICE_LOCK_H

#include "device/threads.h"

typedef struct {
    pthread_mutex_t turnstile;
    bool held;
} hk_lock;

static inline void hk_lock_init(hk_lock *lock) { *lock = (hk_lock){PTHREAD_MUTEX_INITIALIZER, false}; }

static inline void hk_lock_take(hk_lock *lock) {
    pthread_mutex_lock(&lock->turnstile);
    for (unsigned steps = 0; __atomic_load_n(&lock->held, __ATOMIC_ACQUIRE);) hk_back_off(&steps);
    __atomic_store_n(&lock->held, true, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock->turnstile);
}

static inline void hk_lock_give(hk_lock *lock) { __atomic_store_n(&lock->held, false, __ATOMIC_RELEASE); }

#endif

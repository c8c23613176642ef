/* Sleeping on a word that several processes map. */
#ifndef HK_RESIDENT_FUTEX_H
#define HK_RESIDENT_FUTEX_H

#include <limits.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline void hk_futex_wake(const uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0); }

/* Sleeps if the word holds `value`, for a second at most. */
static inline void hk_futex_wait(const uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT, value, &(struct timespec){.tv_sec = 1}, NULL, 0);
}

#endif

/* Sleeping on a word that several processes map. These keep errno. */
#ifndef HK_DEVICE_FUTEX_H
#define HK_DEVICE_FUTEX_H

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static inline void hk_futex(const uint32_t *word, int operation, uint32_t value, uint64_t timeout_ns) {
    struct timespec timeout = {(time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000)};
    int cause = errno;
    syscall(SYS_futex, word, operation, value, timeout_ns ? &timeout : NULL, NULL, 0);
    errno = cause;
}

static inline void hk_futex_wake(const uint32_t *word) { hk_futex(word, FUTEX_WAKE, INT_MAX, 0); }

/* Sleeps if the word holds `value`. A timeout of 0 is none. */
static inline void hk_futex_wait(const uint32_t *word, uint32_t value, uint64_t timeout_ns) {
    hk_futex(word, FUTEX_WAIT, value, timeout_ns);
}

#endif

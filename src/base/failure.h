/* An error that is kept for later or for another thread, since hk_last_error and errno last only until the next call.
 */
#ifndef HK_BASE_FAILURE_H
#define HK_BASE_FAILURE_H

#include "base/base.h"

#include <errno.h>
#include <stdio.h>

typedef struct {
    hk_status status;
    int cause;
    char message[512];
} hk_failure;

/* Keeps `status`, and unless it is HK_OK this thread's message and errno. Passes it on. */
static inline hk_status hk_failure_keep(hk_failure *failure, hk_status status) {
    if ((failure->status = status) == HK_OK) return HK_OK;
    failure->cause = errno;
    (void)snprintf(failure->message, sizeof failure->message, "%s", hk_last_error());
    return status;
}

/* Makes it this thread's again, and gives its status. */
static inline hk_status hk_failure_raise(const hk_failure *failure) {
    if (failure->status == HK_OK) return HK_OK;
    errno = failure->cause;
    return hk_fail(failure->status, "%s", failure->message);
}

#endif

#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static _Thread_local char last_error[512];

const char *hk_last_error(void) { return last_error; }

void hk_set_error(const char *format, ...) {
    int cause = errno;
    char text[sizeof last_error];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
    errno = cause;
}

hk_status hk_copy_options(void *ours, size_t our_size, const void *theirs) {
    enum { LARGEST_OPTIONS = 4096 };
    memset(ours, 0, our_size);
    if (theirs) {
        size_t size = *(const size_t *)theirs;
        if (size < sizeof size || size > LARGEST_OPTIONS)
            return hk_fail(HK_EINVAL, "options.size is %zu; set it to the size of the struct", size);
        for (size_t i = our_size; i < size; i++)
            if (((const char *)theirs)[i]) return hk_fail(HK_EINVAL, "an option is newer than hotkeel " HK_VERSION);
        memcpy(ours, theirs, hk_min(size, our_size));
    }
    *(size_t *)ours = our_size;
    return HK_OK;
}

hk_status hk_malloc(size_t count, size_t each, void *out) {
    size_t bytes = hk_size_mul(count, each);
    void *memory = bytes <= PTRDIFF_MAX ? malloc(hk_max(bytes, 1)) : NULL;
    memcpy(out, &memory, sizeof memory);
    return memory ? HK_OK : hk_fail(HK_ENOMEM, "out of host memory: %zu bytes wanted", bytes);
}

uint64_t hk_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Working memory is kept from call to call, which saves its page faults, unless one call has made it large. */
#ifndef HK_CLUSTER_MEMORY_H
#define HK_CLUSTER_MEMORY_H

#include "base/buffer.h"

enum { HK_KEPT_BYTES = 4 << 20 };

/* Empties a buffer. A large one shrinks to `least` bytes, which is not 0. */
static inline void hk_buffer_trim(hk_buffer *buffer, size_t least) {
    char *smaller = buffer->capacity > HK_KEPT_BYTES ? realloc(buffer->data, least) : NULL;
    if (smaller) *buffer = (hk_buffer){smaller, 0, least};
    buffer->size = 0;
}

#endif

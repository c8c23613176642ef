/* Host bytes that grow. Start from {0}, and free `data` at the end. */
#ifndef HK_BASE_BUFFER_H
#define HK_BASE_BUFFER_H

#include "base/base.h"
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    char *data;
    size_t size, capacity;
} hk_buffer;

/* Filling a large buffer costs more in page faults than in copying, unless it gets huge pages. */
static inline void hk_buffer_advise(const hk_buffer *buffer) {
    enum { LARGE = 8 << 20 };
    if (buffer->capacity < LARGE) return;
    size_t lead = (uintptr_t)buffer->data % (size_t)sysconf(_SC_PAGESIZE);
    madvise(buffer->data - lead, lead + malloc_usable_size(buffer->data),
            MADV_HUGEPAGE); /* all of malloc's mapping, or it splits */
}

/* Makes room for `extra` bytes after the first `size`. On success `data` is never NULL. */
static inline hk_status hk_buffer_room(hk_buffer *buffer, size_t extra) {
    if (buffer->data && extra <= buffer->capacity - buffer->size) return HK_OK;
    size_t capacity = hk_max(hk_size_add(buffer->size, extra), 2 * buffer->capacity + 64);
    char *data = capacity <= PTRDIFF_MAX ? realloc(buffer->data, capacity) : NULL;
    if (!data) return hk_fail(HK_ENOMEM, "out of host memory: %zu bytes wanted", capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    hk_buffer_advise(buffer);
    return HK_OK;
}

/* Makes the buffer `size` bytes long, keeping those that it had. */
static inline hk_status hk_buffer_resize(hk_buffer *buffer, size_t size) {
    HK_TRY(hk_buffer_room(buffer, size - hk_min(size, buffer->size)));
    buffer->size = size;
    return HK_OK;
}

static inline hk_status hk_buffer_append(hk_buffer *buffer, const void *bytes, size_t count) {
    HK_TRY(hk_buffer_room(buffer, count));
    if (count) memcpy(buffer->data + buffer->size, bytes, count);
    buffer->size += count;
    return HK_OK;
}

static inline void hk_buffer_free(hk_buffer *buffer) {
    free(buffer->data);
    *buffer = (hk_buffer){0};
}

/* Strings in the form of hk_bytes, added one at a time. */
typedef struct {
    hk_buffer data, offsets;
    size_t count;
} hk_strings;

static inline hk_status hk_strings_add(hk_strings *strings, const void *bytes, size_t length) {
    if (!strings->offsets.size) HK_TRY(hk_buffer_append(&strings->offsets, &(int64_t){0}, sizeof(int64_t)));
    HK_TRY(hk_buffer_append(&strings->data, bytes, length));
    HK_TRY(hk_buffer_append(&strings->offsets, &(int64_t){(int64_t)strings->data.size}, sizeof(int64_t)));
    strings->count++;
    return HK_OK;
}

static inline hk_bytes hk_strings_view(const hk_strings *strings) {
    return (hk_bytes){strings->data.data, (int64_t *)strings->offsets.data, strings->data.size};
}

static inline void hk_strings_clear(hk_strings *strings) {
    strings->data.size = strings->offsets.size = strings->count = 0;
}

static inline void hk_strings_free(hk_strings *strings) {
    hk_buffer_free(&strings->data);
    hk_buffer_free(&strings->offsets);
    strings->count = 0;
}

#endif

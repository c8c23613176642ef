/* The CPU as a device: everything happens at once, so streams are nothing and an event is a time. */
#include "device/device.h"
#include "device/isa.h"
#include "device/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256, HUGE_PAGE = 2 << 20, FRESHLY_MAPPED = 4 << 20 };

static hk_status describe(int device, hk_device_info *info) {
    (void)device;
    (void)snprintf(info->name, sizeof info->name, "CPU (%s)", hk_isa_name(hk_isa_best()));
    info->memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    info->processors = (int)hk_thread_count();
    return HK_OK;
}

static int locate(const void *array, hk_stream stream) {
    (void)array;
    (void)stream;
    return HK_CPU;
}

static hk_status give(void *memory, size_t bytes, void *out) {
    memcpy(out, &memory, sizeof memory);
    return memory ? HK_OK : hk_fail(HK_ENOMEM, "out of host memory: %zu bytes wanted", bytes);
}

static void *aligned(size_t bytes) {
    return bytes < PTRDIFF_MAX / 2 ? aligned_alloc(ALIGNMENT, hk_round_up(hk_max(bytes, 1), ALIGNMENT)) : NULL;
}

/* Random access to a large table is bound by TLB misses unless it sits on huge pages, which need this alignment. */
static void *map_huge(size_t bytes) {
    if (bytes >= PTRDIFF_MAX / 2) return NULL;
    bytes = hk_round_up(bytes, HUGE_PAGE);
    char *mapping = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
    if (lead) munmap(mapping, lead);
    munmap(mapping + lead + bytes, HUGE_PAGE - lead);
    madvise(mapping + lead, bytes, MADV_HUGEPAGE);
    return mapping + lead;
}

static hk_status alloc(size_t bytes, void *out) {
    if (bytes >= HUGE_PAGE) return give(map_huge(bytes), bytes, out);
    void *memory = aligned(bytes);
    return give(memory ? memset(memory, 0, bytes) : NULL, bytes, out);
}

static void release(void *memory, size_t bytes) {
    if (bytes < HUGE_PAGE)
        free(memory);
    else if (memory)
        munmap(memory, hk_round_up(bytes, HUGE_PAGE));
}

bool hk_host_extend(void *memory, size_t bytes, size_t more_bytes) {
    void *old, *place = bytes >= HUGE_PAGE ? map_huge(more_bytes) : NULL;
    memcpy(&old, memory, sizeof old);
    /* A call that fails may have unmapped the place, which is then no longer ours to unmap. */
    if (!place || mremap(old, hk_round_up(bytes, HUGE_PAGE), hk_round_up(more_bytes, HUGE_PAGE),
                         MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED)
        return false;
    memcpy(memory, &place, sizeof place);
    return true;
}

static bool is_mapped(const void *array, size_t bytes) {
    (void)array, (void)bytes;
    return true;
}

static hk_status alloc_scratch(hk_queue queue, size_t bytes, void *out) {
    (void)queue;
    char *memory = aligned(bytes);
    /* malloc often maps so large a block anew, and its page faults would cost more than the work done in it. */
    if (memory && bytes >= FRESHLY_MAPPED) {
        size_t lead = -(uintptr_t)memory % HUGE_PAGE;
        madvise(memory + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
    return give(memory, bytes, out);
}

static void free_scratch(hk_queue queue, void *memory) {
    (void)queue;
    free(memory);
}

static hk_status copy(hk_queue queue, void *to, const void *from, size_t bytes) {
    (void)queue;
    hk_parallel_copy(to, from, bytes);
    return HK_OK;
}

static hk_status fill(hk_queue queue, void *to, int byte, size_t bytes) {
    (void)queue;
    if (bytes) memset(to, byte, bytes);
    return HK_OK;
}

static hk_status stream_create(hk_stream *stream) {
    *stream = HK_HOST;
    return HK_OK;
}

static void stream_destroy(hk_stream stream) { (void)stream; }

static hk_status already_done(void *stream_or_event) {
    (void)stream_or_event;
    return HK_OK;
}

static hk_status stream_follow(hk_stream stream, hk_event event) {
    (void)stream;
    return already_done(event);
}

static bool stream_is_capturing(hk_stream stream) {
    (void)stream;
    return false;
}

static hk_status event_create(bool timed, hk_event *event) {
    (void)timed;
    return hk_malloc(1, sizeof(uint64_t), event);
}

static hk_status event_record(hk_event event, hk_stream stream) {
    (void)stream;
    *(uint64_t *)event = hk_now_ns();
    return HK_OK;
}

static hk_status event_elapsed_us(hk_event start, hk_event end, double *us) {
    *us = (double)(*(uint64_t *)end - *(uint64_t *)start) / 1e3;
    return HK_OK;
}

const hk_runtime hk_runtime_cpu = {
    .describe = describe,
    .locate = locate,
    .alloc = alloc,
    .free = release,
    .alloc_mapped = alloc,
    .free_mapped = release,
    .alloc_spill = alloc,
    .free_spill = release,
    .is_mapped = is_mapped,
    .alloc_scratch = alloc_scratch,
    .free_scratch = free_scratch,
    .copy = copy,
    .fill = fill,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_wait = already_done,
    .stream_error = already_done,
    .stream_follow = stream_follow,
    .stream_is_capturing = stream_is_capturing,
    .event_create = event_create,
    .event_destroy = free,
    .event_record = event_record,
    .event_wait = already_done,
    .event_elapsed_us = event_elapsed_us,
};

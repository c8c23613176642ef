#include "device/arguments.h"
#include "device/threads.h"

#include <inttypes.h>
#include <stdatomic.h>

hk_status hk_check_argument(hk_argument array) {
    if (array.bytes && !array.start) return hk_fail(HK_EINVAL, "%s is NULL", array.name);
    if (array.bytes && (uintptr_t)array.start % array.alignment)
        return hk_fail(HK_EINVAL, "%s must be aligned to %zu bytes", array.name, array.alignment);
    return HK_OK;
}

hk_status hk_check_apart(hk_argument first, hk_argument second) {
    uintptr_t x = (uintptr_t)first.start, y = (uintptr_t)second.start;
    bool overlap = first.bytes && second.bytes && x < y + second.bytes && y < x + first.bytes;
    return overlap ? hk_fail(HK_EINVAL, "%s overlaps %s", second.name, first.name) : HK_OK;
}

enum { CHECKED_TOGETHER = 1 << 16 };

typedef struct {
    const void *offsets;
    bool int32;
    size_t count;
    atomic_bool falls;
} offsets_check;

/* Signs rather than comparisons, which not every instruction set has for vectors. */
static void check_part(void *context, size_t part) {
    offsets_check *check = context;
    const offsets_check given = {check->offsets, check->int32, check->count, false};
    size_t first = part * CHECKED_TOGETHER, end = hk_min(first + CHECKED_TOGETHER, given.count);
    uint64_t signs = 0;
    for (size_t i = first; i < end; i++) {
        uint64_t next = (uint64_t)hk_bound_at(given.offsets, given.int32, i + 1);
        signs |= next | (next - (uint64_t)hk_bound_at(given.offsets, given.int32, i));
    }
    if (signs >> 63) check->falls = true;
}

hk_status hk_check_host_offsets(const void *offsets, bool int32, size_t count, size_t length) {
    offsets_check check = {offsets, int32, count, false};
    hk_parallel(hk_ceil_div(count, CHECKED_TOGETHER), check_part, &check);
    if (!check.falls && hk_bound_at(offsets, int32, 0) == 0 && (size_t)hk_bound_at(offsets, int32, count) == length)
        return HK_OK;
    if (!count && length)
        return hk_fail(HK_EINVAL, "offsets has one entry, so no segment holds the %zu elements", length);
    size_t wrong = 0;
    for (size_t least = 0, most = 0; wrong < count; wrong++, most = length) {
        size_t offset = (size_t)hk_bound_at(offsets, int32, wrong);
        if (offset < least || offset > most) break;
        least = offset;
    }
    return hk_fail(HK_EINVAL, "offsets must rise from 0 to the input's length, %zu, but offsets[%zu] is %" PRId64,
                   length, wrong, hk_bound_at(offsets, int32, wrong));
}

hk_status hk_run_with_upload(hk_queue queue, const char *name, const void **array, size_t bytes,
                             hk_status (*run)(const void *context, hk_queue queue), const void *context) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (runtime->stream_is_capturing(queue.stream))
        return hk_fail(HK_EINVAL, "a call with %s in host memory cannot be captured in a graph", name);
    void *copy;
    HK_TRY(runtime->alloc_scratch(queue, bytes, &copy));
    hk_status status = runtime->copy(queue, copy, *array, bytes);
    *array = copy;
    if (status == HK_OK) status = run(context, queue);
    runtime->free_scratch(queue, copy);
    if (status == HK_OK) status = runtime->stream_wait(queue.stream);
    return status == HK_OK ? hk_stall_take(queue.device) : status;
}

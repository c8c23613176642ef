#include "coll/staging.h"
#include "coll/engine.h"
#include "coll/run.h"

#include <stdatomic.h>

/* Pinning is slow, and unpinning waits for the whole GPU, so a buffer up to this size is kept. */
static const size_t KEPT_BYTES = (size_t)256 << 20;

static hk_stream streams[HK_MAX_GPUS];
static struct {
    char *memory;
    size_t bytes;
    int device;
} pinned;

hk_status hk_mark_set(hk_mark *mark, int device, hk_stream stream) {
    *mark = (hk_mark){device, NULL};
    if (device == HK_CPU) return HK_OK;
    const hk_runtime *runtime = hk_runtime_of(device);
    hk_scope scope;
    HK_TRY(hk_device_enter(device, &scope));
    hk_status status = runtime->stream_is_capturing(stream)
                           ? hk_fail(HK_EINVAL, "a collective cannot be captured in a CUDA graph")
                           : runtime->event_create(false, &mark->event);
    if (status == HK_OK) status = runtime->event_record(mark->event, stream);
    hk_device_leave(&scope);
    static atomic_bool leaves_before_cuda;
    if (!leaves_before_cuda) leaves_before_cuda = hk_leave_first_at_exit();
    if (status != HK_OK) hk_mark_drop(mark);
    return status;
}

void hk_mark_drop(hk_mark *mark) {
    hk_scope scope;
    if (!mark->event || hk_device_enter(mark->device, &scope) != HK_OK) return;
    hk_runtime_of(mark->device)->event_destroy(mark->event);
    hk_device_leave(&scope);
    mark->event = NULL;
}

hk_status hk_mark_follow(hk_mark *mark, hk_queue *queue) {
    *queue = (hk_queue){mark->device, HK_HOST};
    if (mark->device == HK_CPU) return HK_OK;
    const hk_runtime *runtime = hk_runtime_of(mark->device);
    hk_status status = streams[mark->device] ? HK_OK : runtime->stream_create(&streams[mark->device]);
    queue->stream = streams[mark->device];
    if (status == HK_OK) status = runtime->stream_follow(queue->stream, mark->event);
    hk_mark_drop(mark);
    return status;
}

void hk_staging_close(void) {
    hk_scope scope;
    if (pinned.memory && hk_device_enter(pinned.device, &scope) == HK_OK) {
        hk_runtime_of(pinned.device)->free_mapped(pinned.memory, pinned.bytes);
        hk_device_leave(&scope);
    }
    pinned.memory = NULL;
    pinned.bytes = 0;
}

static hk_status pin(int device, size_t bytes) {
    if (bytes <= pinned.bytes) return HK_OK;
    bytes = hk_max(bytes, hk_min(2 * pinned.bytes, KEPT_BYTES));
    hk_staging_close();
    HK_TRY(hk_runtime_of(device)->alloc_mapped(bytes, &pinned.memory));
    pinned.bytes = bytes;
    pinned.device = device;
    return HK_OK;
}

static hk_status copy_and_wait(hk_queue queue, void *to, const void *from, size_t bytes) {
    HK_TRY(hk_runtime_of(queue.device)->copy(queue, to, from, bytes));
    return hk_runtime_of(queue.device)->stream_wait(queue.stream);
}

static hk_status run_entered(const hk_collective_call *call, hk_mark *mark, bool gpu_in, bool gpu_out) {
    size_t in_bytes = gpu_in ? call->in_bytes : 0, out_start = hk_round_up(in_bytes, 256);
    hk_collective_call staged = *call;
    hk_queue queue;
    hk_status status = hk_mark_follow(mark, &queue);
    if (status == HK_OK) status = pin(queue.device, out_start + (gpu_out ? call->out_bytes : 0));
    if (status == HK_OK && gpu_in) status = copy_and_wait(queue, pinned.memory, call->in, in_bytes);
    if (status != HK_OK) return hk_run_abandon(call->kind, status);
    if (gpu_in) staged.in = pinned.memory;
    if (gpu_out) staged.out = pinned.memory + out_start;
    HK_TRY(hk_run_begin(&staged));
    HK_TRY(hk_run_advance(true, &(bool){0}));
    return gpu_out ? copy_and_wait(queue, call->out, staged.out, call->out_bytes) : HK_OK;
}

hk_status hk_run_staged(const hk_collective_call *call, hk_mark *mark, bool gpu_in, bool gpu_out) {
    hk_scope scope;
    hk_status status = hk_device_enter(mark->device, &scope);
    if (status != HK_OK) return hk_run_abandon(call->kind, status);
    status = run_entered(call, mark, gpu_in, gpu_out);
    hk_device_leave(&scope);
    if (pinned.bytes > KEPT_BYTES) hk_staging_close();
    return status;
}

#include "device/stage.h"

#include "device/threads.h"

enum { STAGES_A_GPU = 32, SMALL_COPY_BYTES = 64 << 10 };

static hk_stage stages[HK_MAX_GPUS][STAGES_A_GPU];

/* Resumes where an earlier attempt failed. */
static hk_status equip(hk_stage *stage, int gpu) {
    const hk_runtime *runtime = hk_runtime_of(gpu);
    stage->queue.device = gpu;
    if (!stage->queue.stream) HK_TRY(runtime->stream_create(&stage->queue.stream));
    for (int half = 0; half < 2; half++) {
        if (!stage->used[half]) HK_TRY(runtime->event_create(false, &stage->used[half]));
        if (!stage->halves[half]) HK_TRY(runtime->alloc_mapped(HK_STAGE_HALF_BYTES, &stage->halves[half]));
    }
    return HK_OK;
}

hk_status hk_stage_take(int gpu, hk_stage **stage) {
    size_t i = 0;
    for (unsigned steps = 0; __atomic_exchange_n(&stages[gpu][i].taken, true, __ATOMIC_ACQUIRE);)
        if ((i = (i + 1) % STAGES_A_GPU) == 0) hk_back_off(&steps);
    hk_status status = equip(&stages[gpu][i], gpu);
    if (status != HK_OK) hk_stage_give(&stages[gpu][i]);
    *stage = status == HK_OK ? &stages[gpu][i] : NULL;
    return status;
}

void hk_stage_give(hk_stage *stage) {
    if (stage) __atomic_store_n(&stage->taken, false, __ATOMIC_RELEASE);
}

hk_status hk_stage_upload(hk_stage *stage, hk_queue queue, void *to, const void *host, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    /* The driver has its own buffer for small copies. */
    if (bytes <= SMALL_COPY_BYTES || runtime->is_mapped(host, bytes)) return runtime->copy(queue, to, host, bytes);
    for (size_t done = 0; done < bytes; done += HK_STAGE_HALF_BYTES) {
        size_t piece = hk_min(bytes - done, HK_STAGE_HALF_BYTES), half = stage->uploads++ % 2;
        HK_TRY(runtime->event_wait(stage->used[half]));
        hk_parallel_copy(stage->halves[half], (const char *)host + done, piece);
        HK_TRY(runtime->copy(queue, (char *)to + done, stage->halves[half], piece));
        HK_TRY(runtime->event_record(stage->used[half], queue.stream));
    }
    return HK_OK;
}

hk_status hk_stage_download(hk_stage *stage, hk_queue queue, void *host, const void *from, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    if (bytes > SMALL_COPY_BYTES && runtime->is_mapped(host, bytes)) {
        HK_TRY(runtime->copy(queue, host, from, bytes));
        return runtime->stream_wait(queue.stream);
    }
    size_t pieces = hk_ceil_div(bytes, HK_STAGE_HALF_BYTES);
    for (size_t piece = 0; piece <= pieces; piece++) {
        size_t first = piece * HK_STAGE_HALF_BYTES, half = piece % 2;
        if (piece < pieces) {
            size_t length = hk_min(bytes - first, HK_STAGE_HALF_BYTES);
            HK_TRY(runtime->copy(queue, stage->halves[half], (const char *)from + first, length));
            HK_TRY(runtime->event_record(stage->used[half], queue.stream));
        }
        if (piece == 0) continue;
        first -= HK_STAGE_HALF_BYTES;
        HK_TRY(runtime->event_wait(stage->used[half ^ 1]));
        hk_parallel_copy((char *)host + first, stage->halves[half ^ 1], hk_min(bytes - first, HK_STAGE_HALF_BYTES));
    }
    return HK_OK;
}

#include "cli/tasks.h"

#include "base/failure.h"
#include "cli/text.h"
#include "device/device.h"
#include <stdatomic.h>

typedef struct {
    hk_worker_task *task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
    hk_failure failure; /* It belongs to whoever sets `failed`. */
} crew;

static void work(void *context, size_t worker) {
    crew *all = context;
    for (size_t i; !all->failed && (i = all->next++) < all->count;) {
        hk_status status = all->task(all->context, i, worker);
        if (status != HK_OK && !atomic_exchange(&all->failed, true)) hk_failure_keep(&all->failure, status);
    }
}

hk_status hk_on_threads(size_t threads, size_t count, hk_worker_task *task, void *context) {
    crew all = {.task = task, .context = context, .count = count};
    hk_parallel(hk_min(hk_min(count, threads), hk_thread_count()), work, &all);
    return hk_failure_raise(&all.failure);
}

hk_status hk_in_parallel(size_t count, hk_worker_task *task, void *context) {
    return hk_on_threads(HK_MAX_THREADS, count, task, context);
}

struct hk_slab {
    struct hk_slab *older;
    size_t bytes;
    char lead[HK_TEXT_MARGIN];
};

hk_status hk_arena_take(hk_arena *arena, size_t count, size_t each, void *out) {
    enum { WORD = sizeof(uint64_t), FIRST_SLAB = 16 << 10, LARGEST_SLAB = 32 << 20, GROWTH = 16 };
    size_t bytes = hk_size_add(hk_size_mul(count, each), WORD - 1) / WORD * WORD;
    if (!arena->slab || bytes > arena->slab->bytes - HK_TEXT_MARGIN - arena->used) {
        struct hk_slab *slab;
        size_t usual = arena->slab ? hk_min(GROWTH * arena->slab->bytes, LARGEST_SLAB) : FIRST_SLAB;
        size_t slab_bytes = hk_max(hk_size_add(bytes, sizeof *slab + HK_TEXT_MARGIN), usual);
        HK_TRY(hk_runtime_cpu.alloc(slab_bytes, &slab));
        *slab = (struct hk_slab){.older = arena->slab, .bytes = slab_bytes};
        *arena = (hk_arena){slab, sizeof *slab};
    }
    memcpy(out, &(char *){(char *)arena->slab + arena->used}, sizeof(char *));
    arena->used += bytes;
    return HK_OK;
}

void hk_arena_free(hk_arena *arena) {
    while (arena->slab) {
        struct hk_slab *slab = arena->slab;
        arena->slab = slab->older;
        hk_runtime_cpu.free(slab, slab->bytes);
    }
}

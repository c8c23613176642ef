#include "device/shares.h"

#include <stdatomic.h>

typedef struct {
    hk_task *task;
    void *context;
    size_t count;
    struct {
        alignas(64) atomic_size_t next;
        size_t end;
    } shares[HK_MAX_THREADS];
} sharing;

/* Threads are numbered as they first come. Two with one share only cost each other some of the cache's help. */
static size_t thread_number(void) {
    static atomic_size_t numbered;
    static _Thread_local size_t own;
    return own ? own : (own = ++numbered);
}

static void work_shares(void *context, size_t seat) {
    (void)seat;
    sharing *work = context;
    for (size_t turn = 0, home = thread_number(); turn < work->count; turn++) {
        size_t share = (home + turn) % work->count, end = work->shares[share].end, i;
        atomic_size_t *next = &work->shares[share].next;
        while (atomic_load_explicit(next, memory_order_relaxed) < end &&
               (i = atomic_fetch_add_explicit(next, 1, memory_order_relaxed)) < end)
            work->task(work->context, i);
    }
}

void hk_parallel_shares(size_t count, hk_task *task, void *context) {
    const size_t threads = hk_thread_count();
    if (threads == 1 || count <= threads) {
        hk_parallel(count, task, context);
        return;
    }
    sharing work; /* Too large to zero. */
    work.task = task;
    work.context = context;
    work.count = threads;
    for (size_t share = 0; share < threads; share++) {
        atomic_init(&work.shares[share].next, count * share / threads);
        work.shares[share].end = count * (share + 1) / threads;
    }
    hk_parallel(threads, work_shares, &work);
}

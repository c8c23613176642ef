/* Work on every thread, and memory for what it makes. */
#ifndef HK_CLI_TASKS_H
#define HK_CLI_TASKS_H

#include "device/threads.h"

/* Runs task(context, i, worker) for each i below `count`, until one fails. Tasks that run at once have different
 * workers, below hk_thread_count(). */
typedef hk_status hk_worker_task(void *context, size_t i, size_t worker);
hk_status hk_in_parallel(size_t count, hk_worker_task *task, void *context);

/* The same, on at most so many threads. */
hk_status hk_on_threads(size_t threads, size_t count, hk_worker_task *task, void *context);

/* Memory that is freed all at once, for one thread at a time. Start from {0}. Unlike malloc's small blocks it lies on
 * huge pages, without which filling a gigabyte costs more in page faults than in parsing. */
typedef struct {
    struct hk_slab *slab;
    size_t used;
} hk_arena;

/* Zeroed, and with HK_TEXT_MARGIN bytes on either side that may be read. `out` is the address of a pointer. */
hk_status hk_arena_take(hk_arena *arena, size_t count, size_t each, void *out);
void hk_arena_free(hk_arena *arena);

#endif

#include "device/threads.h"
#include "table/sieve.h"

typedef struct {
    const hk_sieve *sieve;
    hk_sieve_step step;
    size_t items;
} step_job;

/* The two steps that read every place get a loop for each common kind of table, by being told what they could look up.
 */
HK_HD void read_places(hk_sieve sieve, hk_sieve_step step, size_t first, size_t end) {
    if (step == HK_SIEVE_SCORE)
        hk_sieve_work(&sieve, HK_SIEVE_SCORE, first, end);
    else
        hk_sieve_work(&sieve, HK_SIEVE_SIFT, first, end);
}

HK_HD void read_either_index(hk_sieve sieve, hk_sieve_step step, size_t first, size_t end) {
    if (sieve.payloads) return read_places(sieve, step, first, end);
    sieve.payloads = NULL;
    read_places(sieve, step, first, end);
}

HK_HD void read_numbers(hk_sieve sieve, size_t width, hk_sieve_step step, size_t first, size_t end) {
    hk_shape *shape = &sieve.source.shape;
    sieve.width = width;
    sieve.source.layout.store.spilled = NULL;
    if (shape->storage == HK_HEAP || shape->evict) return read_places(sieve, step, first, end);
    shape->evict = HK_EVICT_NONE;
    if (shape->storage == HK_INLINE) return read_either_index(sieve, step, first, end);
    shape->storage = HK_RECORDS;
    read_either_index(sieve, step, first, end);
}

static void work_stretch(void *context, size_t task) {
    const step_job *job = context;
    hk_sieve sieve = *job->sieve;
    hk_sieve_step step = job->step;
    size_t first = task * HK_SIEVE_STRETCH, end = hk_min(first + HK_SIEVE_STRETCH, job->items);
    if (step != HK_SIEVE_SCORE && step != HK_SIEVE_SIFT) return hk_sieve_work(&sieve, step, first, end);
    switch (sieve.width) {
    case 8: return read_numbers(sieve, 8, step, first, end);
    case 4: return read_numbers(sieve, 4, step, first, end);
    case 2: return read_numbers(sieve, 2, step, first, end);
    default: return read_numbers(sieve, 1, step, first, end);
    }
}

hk_status HK_ISA_NAME(hk_sieve_on_cpu)(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items) {
    (void)queue;
    hk_parallel(hk_ceil_div(items, HK_SIEVE_STRETCH), work_stretch, &(step_job){sieve, step, items});
    return HK_OK;
}

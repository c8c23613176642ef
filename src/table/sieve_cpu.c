#include "device/threads.h"
#include "table/sieve.h"

enum { STRETCH = 4096, CHUNK_BYTES = 24 << 20 };

typedef struct {
    const hk_sieve *sieve;
    hk_sieve_step step;
    size_t items;
} step_job;

HK_HD void work_with_width(size_t width, const step_job *job, size_t task) {
    hk_sieve local = *job->sieve;
    local.width = width;
    hk_sieve_work(&local, job->step, task * STRETCH, hk_min((task + 1) * STRETCH, job->items));
}

static void work_stretch(void *context, size_t task) {
    const step_job *job = context;
    switch (job->sieve->width) {
    case 8: return work_with_width(8, job, task);
    case 4: return work_with_width(4, job, task);
    default: return work_with_width(job->sieve->width, job, task);
    }
}

static hk_status work(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items) {
    (void)queue;
    hk_parallel(hk_ceil_div(items, STRETCH), work_stretch, &(step_job){sieve, step, items});
    return HK_OK;
}

const hk_sieve_backend hk_sieve_cpu = {CHUNK_BYTES, work};

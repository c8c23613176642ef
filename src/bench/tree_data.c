/* The ordered benchmarks' queries on the CPU. */
#include "bench/tree_data.h"
#include "device/threads.h"

enum { TASK_QUERIES = 1 << 14 };

typedef struct {
    const hk_probe *probe;
    uint32_t *wrong;
} job;

static void visit_part(void *context, size_t task) {
    const job *work = context;
    for (size_t i = task * TASK_QUERIES;
         i < hk_min((task + 1) * TASK_QUERIES, hk_probe_visits(work->probe, work->wrong)); i++)
        if (!hk_probe_visit(work->probe, i, work->wrong)) __atomic_store_n(work->wrong, 1, __ATOMIC_RELAXED);
}

static hk_status visit(hk_queue queue, const hk_probe *probe, uint32_t *wrong) {
    (void)queue;
    hk_parallel(hk_ceil_div(hk_probe_visits(probe, wrong), TASK_QUERIES), visit_part, &(job){probe, wrong});
    return HK_OK;
}

const hk_probe_backend hk_probe_backend_cpu = {visit};

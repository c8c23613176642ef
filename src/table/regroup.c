/* hk_table_regroup: the tree gives each query's path, and the host solves the assignment. */
#include "table/table.h"
#include "tree/assign.h"

#include <stdlib.h>

static hk_status upload(const hk_table *table, int64_t *order, const int64_t *solved, size_t n, hk_stream stream) {
    hk_scope scope;
    HK_TRY(hk_device_enter(table->queue.device, &scope));
    hk_status status = table->runtime->copy((hk_queue){table->queue.device, stream}, order, solved, n * sizeof *order);
    if (status == HK_OK) status = table->runtime->stream_wait(stream);
    hk_device_leave(&scope);
    return status;
}

static hk_status solve(const hk_table *table, const hk_assignment *problem, int64_t *order, hk_regroup_plan *plan,
                       hk_stream stream) {
    int device = hk_locate(order, stream);
    if (order && device == HK_CPU) return hk_assign(problem, order, plan);
    if (order && device != table->queue.device)
        return hk_fail(HK_EINVAL, "order is on cuda:%d, but the table is on %s", device, table->device_name);
    int64_t *solved;
    HK_TRY(hk_malloc(problem->n, sizeof *solved, &solved));
    hk_status status = hk_assign(problem, solved, plan);
    if (status == HK_OK && order) status = upload(table, order, solved, problem->n, stream);
    free(solved);
    return status;
}

hk_status hk_table_regroup(hk_table *table, const void *keys, size_t n, int64_t *order, hk_regroup_plan *plan,
                           hk_stream stream) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate_facts(table, (hk_table_request){HK_DO_REGROUP, n, keys, .numbers = order}, plan,
                                       sizeof *plan, stream);
    if (plan && plan->size < sizeof plan->size) return hk_fail(HK_EINVAL, "plan.size is not set to that of the struct");
    if ((uintptr_t)order % sizeof *order) return hk_fail(HK_EINVAL, "order is not aligned to %zu bytes", sizeof *order);
    hk_tree_paths paths;
    HK_TRY(hk_table_paths(table, keys, n, stream, &paths));
    hk_regroup_plan whole = {.size = plan ? plan->size : 0};
    hk_status status =
        solve(table, &(hk_assignment){paths.nodes, n, paths.levels, HK_GROUP_QUERIES}, order, &whole, stream);
    if (status == HK_OK && plan) memcpy(plan, &whole, hk_min(plan->size, sizeof whole));
    free(paths.nodes);
    return status;
}

/* Regrouping. For hk_table_regroup the tree gives each query's path, and the host solves the assignment. */
#include "table/call.h"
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

static hk_status solve(const hk_table *table, const hk_assignment *problem, const hk_extra *order,
                       hk_regroup_plan *plan, hk_stream stream) {
    if (order->on_host) return hk_assign(problem, order->given, plan);
    int64_t *solved;
    HK_TRY(hk_malloc(problem->n, sizeof *solved, &solved));
    hk_status status = hk_assign(problem, solved, plan);
    if (status == HK_OK && order->given) status = upload(table, order->given, solved, problem->n, stream);
    free(solved);
    return status;
}

hk_status hk_table_regroup(hk_table *table, const void *keys, size_t n, int64_t *order, hk_regroup_plan *plan,
                           hk_stream stream) {
    if (plan && plan->size < sizeof plan->size) return hk_fail(HK_EINVAL, "plan.size is not set to that of the struct");
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate_facts(table, (hk_table_request){HK_DO_REGROUP, n, keys, .numbers = order}, plan,
                                       sizeof *plan, stream);
    HK_TRY(hk_table_need_order(table, "regroup"));
    hk_extra ordered;
    HK_TRY(hk_call_add(&(hk_call){.table = table, .stream = stream}, &ordered, "order", order, sizeof *order));
    hk_tree_paths paths;
    HK_TRY(hk_table_paths(table, keys, n, stream, &paths));
    hk_regroup_plan whole = {.size = plan ? plan->size : 0};
    hk_status status =
        solve(table, &(hk_assignment){paths.nodes, n, paths.levels, HK_GROUP_QUERIES}, &ordered, &whole, stream);
    if (status == HK_OK && plan) memcpy(plan, &whole, hk_min(plan->size, sizeof whole));
    free(paths.nodes);
    return status;
}

hk_status hk_table_set_regrouping(hk_table *table, hk_regrouping regrouping) {
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table, (hk_table_request){HK_DO_SET_REGROUPING, .choice = regrouping}, HK_HOST);
    HK_TRY(hk_table_need_order(table, "regrouping"));
    if ((unsigned)regrouping > HK_REGROUP_OFF) return hk_fail(HK_EINVAL, "%d is no setting of regrouping", regrouping);
    hk_atomic_store(&table->tree.regrouping, regrouping);
    return HK_OK;
}

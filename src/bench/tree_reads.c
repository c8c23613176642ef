/* Cases that query an ordered table. */
#include "bench/tree.h"
#include "bench/tree_data.h"

enum { SMALL_WORK = 1 << 16, MEDIUM_WORK = 1 << 20, SMALL_REPEATS = 200, MEDIUM_REPEATS = 15, LARGE_REPEATS = 5 };

/* A probe on the case's batch. Its other arrays lie in one allocation, from its sorted keys on. */
typedef struct {
    hk_rig *rig;
    hk_probe probe;
    size_t bytes;
} query_run;

static hk_status visit(const query_run *s, uint32_t *wrong) {
    const hk_bench *bench = s->rig->bench;
    HK_TRY(HK_BACKEND(bench->queue.device, hk_probe_backend)->visit(bench->queue, &s->probe, wrong));
    HK_TRY(bench->runtime->stream_wait(bench->queue.stream));
    return wrong && __atomic_load_n(wrong, __ATOMIC_RELAXED) ? hk_fail(HK_EDEVICE, "the table gave a wrong answer")
                                                             : HK_OK;
}

static hk_status next_queries(void *context) {
    query_run *s = context;
    s->probe.sample.seed++;
    return visit(s, NULL);
}

static hk_status ask(void *context) {
    const query_run *s = context;
    const hk_probe *p = &s->probe;
    hk_table *table = s->rig->table;
    hk_stream stream = s->rig->bench->queue.stream;
    size_t n = p->sample.n, total = n * p->span;
    void *keys = p->sample.keys, *out = p->sample.rows;
    switch (p->kind) {
    case HK_PROBE_FLOOR: return hk_table_floor(table, keys, n, false, p->others, out, p->sample.found, NULL, stream);
    case HK_PROBE_RANK: return hk_table_rank(table, keys, n, out, stream);
    case HK_PROBE_COUNT: return hk_table_count(table, keys, p->others, n, out, stream);
    case HK_PROBE_RANGE:
        return hk_table_range(table, keys, p->others, n, HK_NO_LIMIT, NULL, p->values, p->offsets, &total, stream);
    case HK_PROBE_AGGREGATE: return hk_table_aggregate(table, keys, p->others, n, HK_OP_SUM, out, stream);
    case HK_PROBE_RUNNING:
        return hk_table_running(table, keys, p->others, n, HK_OP_SUM, NULL, p->values, p->offsets, &total, stream);
    default: return hk_table_get(table, keys, n, out, p->sample.found, NULL, stream);
    }
}

static hk_status copy_table(const query_run *s) {
    query_run items = *s;
    hk_probe *p = &items.probe;
    hk_stream stream = s->rig->bench->queue.stream;
    size_t keys = s->rig->current->shape->keys;
    p->kind = HK_PROBE_ITEMS;
    p->sample.n = p->sample.range = keys;
    HK_TRY(hk_table_items(s->rig->table, p->sorted_keys, p->sums, &(size_t){keys}, stream));
    HK_TRY(visit(&items, s->rig->wrong));
    return hk_scan(p->sums, HK_UINT64, keys + 1, p->sums,
                   &(hk_scan_options){sizeof(hk_scan_options), .exclusive = true}, stream);
}

static hk_status run_queries(hk_rig *rig, hk_probe_kind kind, hk_status (*measure)(query_run *s)) {
    const hk_runtime *runtime = rig->bench->runtime;
    query_run s = {.rig = rig, .probe = {kind, rig->batch.sample, .span = rig->current->span}};
    hk_probe *p = &s.probe;
    size_t keys = rig->current->shape->keys, n = p->sample.n, words = hk_sample_key_words(&p->sample);
    size_t others_at = keys * words, values_at = hk_round_up(others_at + n * words, 2);
    size_t sums_at = values_at + (hk_probe_copies_rows(p) ? n * p->span : 0), offsets_at = sums_at + keys + 2;
    s.bytes = (offsets_at + n + 1) * sizeof(uint64_t);
    HK_TRY(hk_rig_need_table(rig));
    HK_TRY(runtime->alloc(s.bytes, &p->sorted_keys));
    p->others = p->sorted_keys + others_at;
    p->values = p->sorted_keys + values_at;
    p->sums = p->sorted_keys + sums_at;
    p->offsets = (int64_t *)p->sorted_keys + offsets_at;
    p->sample.range -= p->span;
    hk_status status = copy_table(&s);
    if (status == HK_OK) status = measure(&s);
    runtime->free(p->sorted_keys, s.bytes);
    return status;
}

static hk_status check_and_time(query_run *s, hk_timing *timing) {
    hk_rig *rig = s->rig;
    size_t work = s->probe.sample.n * (s->probe.kind == HK_PROBE_COUNT ? 1 : hk_max(s->probe.span, 1));
    size_t repeats = work <= SMALL_WORK ? SMALL_REPEATS : work <= MEDIUM_WORK ? MEDIUM_REPEATS : LARGE_REPEATS;
    HK_TRY(visit(s, NULL));
    HK_TRY(ask(s));
    HK_TRY(visit(s, rig->wrong));
    HK_TRY(hk_bench_time(rig->bench, rig->current->fresh ? next_queries : NULL, ask, s, repeats, timing));
    return visit(s, rig->wrong);
}

static hk_status time_queries(query_run *s) { return check_and_time(s, &s->rig->result.timing); }

hk_status hk_time_tree_gets(hk_rig *rig) {
    HK_TRY(run_queries(rig, HK_PROBE_GET, time_queries));
    HK_TRY(hk_rig_next_keys(&rig->batch));
    return rig->batch.sample.key == HK_KEY_PAIR
               ? HK_OK
               : hk_rig_raise_floor(rig, rig->current->fresh ? hk_rig_next_keys : NULL, hk_rig_gather);
}

hk_status hk_time_floors(hk_rig *rig) { return run_queries(rig, HK_PROBE_FLOOR, time_queries); }
hk_status hk_time_ranks(hk_rig *rig) { return run_queries(rig, HK_PROBE_RANK, time_queries); }
hk_status hk_time_counts(hk_rig *rig) { return run_queries(rig, HK_PROBE_COUNT, time_queries); }
hk_status hk_time_ranges(hk_rig *rig) { return run_queries(rig, HK_PROBE_RANGE, time_queries); }
hk_status hk_time_aggregates(hk_rig *rig) { return run_queries(rig, HK_PROBE_AGGREGATE, time_queries); }
hk_status hk_time_running(hk_rig *rig) { return run_queries(rig, HK_PROBE_RUNNING, time_queries); }

/* Ends with the default, which later cases expect. */
static hk_status compare_regrouping(query_run *s) {
    static const hk_regrouping settings[] = {HK_REGROUP_OFF, HK_REGROUP_ON, HK_REGROUP_AUTO};
    hk_rig *rig = s->rig;
    hk_timing timings[HK_COUNT(settings)];
    for (size_t i = 0; i < HK_COUNT(settings); i++) {
        HK_TRY(hk_table_set_regrouping(rig->table, settings[i]));
        HK_TRY(check_and_time(s, &timings[settings[i]]));
    }
    double on = timings[HK_REGROUP_ON].median_us, off = timings[HK_REGROUP_OFF].median_us;
    rig->result.timing = timings[HK_REGROUP_AUTO];
    rig->result.baseline = on < off ? "regrouping on" : "regrouping off";
    rig->result.baseline_us = fmin(on, off);
    (void)snprintf(rig->note, sizeof rig->note, "on %.1f, off %.1f", on, off);
    return HK_OK;
}

hk_status hk_time_regrouping(hk_rig *rig) { return run_queries(rig, HK_PROBE_GET, compare_regrouping); }

static hk_status regroup(const query_run *s, const void *keys, hk_regroup_plan *plan) {
    *plan = (hk_regroup_plan){.size = sizeof *plan};
    return hk_table_regroup(s->rig->table, keys, s->probe.sample.n, s->probe.offsets, plan,
                            s->rig->bench->queue.stream);
}

/* The plan for the sorted queries gives the cost of a full sort, and must have the same bound. */
static hk_status compare_assignments(query_run *s) {
    const hk_sample *sample = &s->probe.sample;
    hk_regroup_plan plan, sorted;
    HK_TRY(visit(s, NULL));
    HK_TRY(hk_topk(sample->keys, HK_INT64, 1, sample->n, sample->n, s->probe.others, NULL,
                   &(hk_topk_options){sizeof(hk_topk_options), .smallest = true}, s->rig->bench->queue.stream));
    HK_TRY(regroup(s, s->probe.others, &sorted));
    uint64_t start = hk_now_ns();
    HK_TRY(regroup(s, sample->keys, &plan));
    double us = (double)(hk_now_ns() - start) / 1e3, n = (double)sample->n;
    if (plan.lower_bound != sorted.lower_bound || plan.accesses_after < plan.lower_bound ||
        plan.accesses_after > hk_min(plan.accesses_before, sorted.accesses_before))
        return hk_fail(HK_EDEVICE, "the plan breaks its promises");
    s->rig->result.timing = (hk_timing){us, us};
    (void)snprintf(s->rig->note, sizeof s->rig->note,
                   "accesses a query: given %.4f, sorted %.4f, assigned %.4f, bound %.4f",
                   (double)plan.accesses_before / n, (double)sorted.accesses_before / n,
                   (double)plan.accesses_after / n, (double)plan.lower_bound / n);
    return HK_OK;
}

hk_status hk_time_assignment(hk_rig *rig) { return run_queries(rig, HK_PROBE_GET, compare_assignments); }

/* What each call on a sharded table asks of which owners, and how their answers become one. */
#include "cluster/split.h"

#include "base/shape.h"
#include "device/arguments.h"
#include "table/pool.h"

#include <math.h>

typedef hk_status plan(hk_split *split, const hk_table_request *request);

static hk_status ask(hk_split *split, const hk_table_request *request, hk_routing routing) {
    HK_TRY(hk_split_deal(split, request, routing));
    return hk_split_ask(split);
}

static hk_status by_key(hk_split *split, const hk_table_request *request) {
    HK_TRY(ask(split, request, HK_BY_KEY));
    return hk_join_each(split, request);
}

/* Owners write by themselves, so too little room for what leaves must be found out before any of them does. */
static hk_status check_room_for_evicted(const hk_split *split, const hk_table_request *request) {
    const hk_shape *shape = &split->table->shape;
    if (!shape->evict || !(request->out_keys || request->out_rows)) return HK_OK;
    if ((request->out_keys && !shape->key_bytes) || (request->out_rows && !shape->row_bytes))
        return hk_fail(HK_EINVAL, "a table with several owners cannot give the bytes keys or rows that it evicts");
    size_t room = *request->total;
    if (room >= request->n) return HK_OK;
    *request->total = request->n;
    return hk_fail(HK_ESPACE, "there is room for %zu evicted keys, and %zu may leave", room, request->n);
}

static hk_status write_with(hk_split *split, const hk_table_request *request) {
    HK_TRY(check_room_for_evicted(split, request));
    HK_TRY(hk_buffer_room(&split->picks, request->out_keys || request->out_rows ? request->n * sizeof(hk_source) : 0));
    HK_TRY(by_key(split, request));
    return hk_join_lists(split, request, HK_AS_THEY_COME);
}

static hk_status nearest(hk_split *split, const hk_table_request *request) {
    if (split->options->key == HK_KEY_PAIR) return by_key(split, request);
    hk_table_request asked = *request;
    asked.out_keys = asked.mask = HK_WANTED;
    HK_TRY(ask(split, &asked, HK_TO_ALL));
    return hk_join_nearest(split, request);
}

/* Items, range, and running where no range has two owners. */
static hk_status list(hk_split *split, const hk_table_request *request) {
    bool ordered = split->options->index == HK_INDEX_ORDERED, whole = request->verb == HK_DO_ITEMS;
    hk_table_request asked = *request;
    void *wanted = HK_WANTED;
    if (ordered && asked.out_rows) asked.out_keys = wanted;
    if (!whole) asked.numbers = wanted;
    HK_TRY(ask(split, &asked, whole ? HK_TO_ALL : HK_BY_RANGE));
    return hk_join_lists(split, request, ordered ? HK_IN_KEY_ORDER : HK_AS_THEY_COME);
}

static hk_status list_entities(hk_split *split, const hk_table_request *request) {
    HK_TRY(ask(split, request, HK_TO_ALL));
    return hk_join_lists(split, request, HK_AS_THEY_COME);
}

static hk_status topk(hk_split *split, const hk_table_request *request) {
    hk_table_request asked = hk_topk_for_owners(*request, HK_WANTED);
    HK_TRY(ask(split, &asked, HK_TO_ALL));
    return hk_join_lists(split, request, HK_BEST_FIRST);
}

static hk_status count(hk_split *split, const hk_table_request *request) {
    HK_TRY(ask(split, request, request->verb == HK_DO_RANK ? HK_TO_ALL : HK_BY_RANGE));
    hk_join_counts(split, request);
    return HK_OK;
}

/* Brings the rows of the request's ranges into a table here, and lets that answer. */
static hk_status answer_from_copy(hk_split *split, const hk_table_request *request) {
    void *wanted = HK_WANTED;
    size_t room = request->total ? *request->total : 0;
    hk_table_request rows = {HK_DO_RANGE,          request->n,         request->keys,      request->hi,
                             .count = HK_NO_LIMIT, .out_keys = wanted, .out_rows = wanted, .total = &room};
    HK_TRY(ask(split, &rows, HK_BY_RANGE));
    hk_table_options options = *split->options;
    options.device = "cpu";
    options.capacity = 0;
    hk_table *copy;
    hk_status status = hk_table_create(&options, &copy);
    for (const hk_part *part = split->parts; status == HK_OK && part < split->parts + split->count; part++)
        if (part->state == HK_ANSWERED)
            status = hk_table_put(copy, part->request.out_keys, *part->request.total, part->request.out_rows, HK_HOST);
    if (status == HK_OK) status = hk_table_run(copy, request);
    hk_table_close(copy);
    return status;
}

static bool stays_within_entities(const hk_split *split, const hk_table_request *request) {
    const int64_t *lo = request->keys, *hi = request->hi;
    bool within = split->options->key == HK_KEY_PAIR;
    for (size_t i = 0; within && i < request->n; i++) within = lo[2 * i] == hi[2 * i];
    return within;
}

static hk_status running(hk_split *split, const hk_table_request *request) {
    return (!request->out_rows || stays_within_entities(split, request) ? list : answer_from_copy)(split, request);
}

static hk_status ask_for_sums_and_counts(hk_split *split) {
    size_t cells = 0, columns = hk_column_count(split->options);
    for (size_t i = 0; i < split->count; i++) cells += split->parts[i].request.n * columns;
    HK_TRY(hk_buffer_resize(&split->scratch, hk_size_mul(cells, sizeof(int64_t))));
    int64_t *counts = (int64_t *)split->scratch.data;
    for (hk_part *part = split->parts; part < split->parts + split->count; counts += part++->request.n * columns) {
        part->errand = HK_RUN_AND_COUNT;
        part->request.choice = HK_OP_SUM;
        part->counts = counts;
    }
    return HK_OK;
}

static hk_status aggregate(hk_split *split, const hk_table_request *request) {
    if (!request->out_rows) return HK_OK;
    HK_TRY(hk_split_deal(split, request, HK_BY_RANGE));
    if (split->shared && request->choice == HK_OP_MEAN) HK_TRY(ask_for_sums_and_counts(split));
    hk_status status = hk_split_ask(split);
    /* One owner's sum may overflow where the whole does not, and a mean never does. */
    if (status == HK_ELIMIT && split->shared) return answer_from_copy(split, request);
    HK_TRY(status);
    return split->shared ? hk_join_aggregates(split, request) : hk_join_each(split, request);
}

static hk_status regroup(hk_split *split, const hk_table_request *request) {
    HK_TRY(ask(split, request, HK_BY_KEY));
    hk_join_facts(split, request);
    return hk_join_orders(split, request);
}

static hk_status tell_all(hk_split *split, const hk_table_request *request) {
    HK_TRY(ask(split, request, HK_TO_ALL));
    hk_join_facts(split, request);
    return HK_OK;
}

/* An owner's share of n keys is below its mean and six deviations all but once in a billion. */
static hk_status reserve(hk_split *split, const hk_table_request *request) {
    size_t mean = hk_ceil_div(request->count, split->count), share = mean + 6 * (size_t)ceil(sqrt((double)mean));
    HK_TRY(hk_split_deal(split, request, HK_TO_ALL));
    for (size_t i = 0; i < split->count; i++)
        split->parts[i].request.count = hk_min(share, request->count <= split->options->capacity
                                                          ? hk_min(hk_sharded_capacity(split->table, i), request->count)
                                                          : request->count);
    return hk_split_ask(split);
}

/* The rows come here and are combined in the batch's order, so the result has the bits that a CPU table gives. */
static hk_status pool(hk_split *split, const hk_table_request *request) {
    const hk_shape *shape = &split->table->shape;
    size_t n = request->n, row_bytes = hk_size_mul(n, shape->row_bytes);
    hk_pool_options options = hk_request_bags(request);
    options.padding = NULL; /* The get leaves those keys out. */
    hk_pool_job job = hk_pool_job_of(shape, (hk_batch){.n = n}, &options, request->out_rows);
    if (job.offsets) HK_TRY(hk_check_host_offsets(job.offsets, job.int32_offsets, job.bags, n));
    if (!job.bags) return HK_OK;
    if (!job.pooled) return hk_fail(HK_EINVAL, "pooled is NULL");
    HK_TRY(hk_buffer_resize(&split->scratch, hk_size_add(row_bytes, n)));
    job.batch.rows.data = split->scratch.data;
    job.batch.mask = request->mask ? request->mask : (uint8_t *)split->scratch.data + row_bytes;
    hk_table_request get = {HK_DO_GET,
                            n,
                            request->keys,
                            .padding = request->padding,
                            .out_rows = job.batch.rows.data,
                            .mask = job.batch.mask};
    HK_TRY(ask(split, &get, HK_BY_KEY));
    const hk_table_request *padding = &split->parts[split->count].request;
    if (padding->n) memset(padding->mask, 0, padding->n);
    HK_TRY(hk_join_each(split, &get));
    return hk_pool_cpu.run((hk_queue){HK_CPU, HK_HOST}, &job);
}

static const struct {
    plan *run;
    bool needs_order;
} plans[HK_VERBS] = {
    [HK_DO_GET] = {by_key, false},
    [HK_DO_CONTAINS] = {by_key, false},
    [HK_DO_PUT] = {by_key, false},
    [HK_DO_ADD] = {by_key, false},
    [HK_DO_DELETE] = {by_key, false},
    [HK_DO_PUT_WITH] = {write_with, false},
    [HK_DO_ADD_WITH] = {write_with, false},
    [HK_DO_POOL] = {pool, false},
    [HK_DO_ITEMS] = {list, false},
    [HK_DO_TOPK] = {topk, false},
    [HK_DO_RESERVE] = {reserve, false},
    [HK_DO_SYNC] = {tell_all, false},
    [HK_DO_MEASURE] = {tell_all, false},
    [HK_DO_FLOOR] = {nearest, true},
    [HK_DO_CEIL] = {nearest, true},
    [HK_DO_RANK] = {count, true},
    [HK_DO_COUNT] = {count, true},
    [HK_DO_RANGE] = {list, true},
    [HK_DO_AGGREGATE] = {aggregate, true},
    [HK_DO_RUNNING] = {running, true},
    [HK_DO_REGROUP] = {regroup, true},
    [HK_DO_SET_REGROUPING] = {tell_all, true},
    [HK_DO_NAME_ENTITIES] = {by_key, false},
    [HK_DO_ENTITY_NAMES] = {by_key, false},
    [HK_DO_ENTITIES] = {list_entities, false},
};

static hk_status perform(void *sharded, const hk_table_options *options, const hk_table_request *request) {
    (void)options;
    hk_sharded *table = sharded;
    if (plans[request->verb].needs_order)
        HK_TRY(hk_table_need_order(table->together, hk_operations[request->verb].name));
    if (table->count == 1)
        return hk_exchange(table, &(hk_part){.owner = table->owners[0], .state = HK_DUE, .request = *request}, 1);
    hk_split *split;
    HK_TRY(hk_split_take(table, &split));
    hk_status status = plans[request->verb].run(split, request);
    hk_split_give_back(split);
    return status;
}

/* Pieces stay in the cache, and in the memory that is kept between calls. */
hk_status hk_sharded_perform(void *sharded, const hk_table_options *options, const hk_table_request *request) {
    return hk_perform_in_pieces(perform, sharded, options, request, HK_PAGE_BYTES);
}

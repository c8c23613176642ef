/* The collective calls on a sharded table. Each is one task of the engine: the PEs agree to begin, do their parts, and
 * agree on the outcome. It goes through the table's second handle, which checks it and stages its GPU arrays. */
#include "cluster/split.h"

#include "base/failure.h"
#include "base/mix.h"
#include "base/shape.h"
#include "coll/channel.h"
#include "coll/engine.h"
#include "coll/staging.h"
#include "coll/transport.h"

typedef struct {
    hk_sharded *table;
    hk_table_request request;
    uint64_t fill;
    hk_mark mark;
    bool grows_rows;
    enum { CHECKING, REFUSED, BEGUN } stage;
    hk_failure refusal;
} task;

/* The engine runs one at a time. */
static task *current;

hk_status hk_agree_to_begin(hk_status status, uint64_t fingerprint) {
    uint64_t most[] = {status != HK_OK, fingerprint, ~fingerprint};
    HK_TRY(hk_cluster_allreduce(most, most, HK_COUNT(most), HK_UINT64, HK_OP_MAX, HK_HOST, NULL));
    if (most[0]) return hk_cluster_agree(status);
    if (most[1] == ~most[2]) return HK_OK;
    return hk_fail(HK_EINVAL, "the PEs differ in a collective call: in its kind, its table or its options");
}

static uint64_t fingerprint_of(const hk_sharded *table, const hk_table_request *request) {
    uint64_t words[9] = {table->number, request->verb, request->count, request->column, request->smallest};
    if (request->verb == HK_DO_TOPK && request->keys)
        memcpy(&words[5], request->keys, table->shape.key_bytes), words[4] |= 2;
    if (request->hi) memcpy(&words[7], request->hi, table->shape.key_bytes), words[4] |= 4;
    return (uint64_t)hk_entity_id((const char *)words, sizeof words);
}

static hk_status begin(hk_status status, const hk_table_request *request) {
    status = hk_agree_to_begin(status, status == HK_OK ? fingerprint_of(current->table, request) : 0);
    current->stage = status == HK_OK ? BEGUN : REFUSED;
    return status;
}

/* ---- The calls ---- */

/* Keys stream through the owners' rings, so some are looked up while others travel. */
static hk_status get_all(hk_sharded *table, const hk_table_request *request) {
    HK_TRY(begin(HK_OK, request));
    hk_bytes *rows = request->out_rows;
    hk_status status;
    while ((status = hk_sharded_perform(table, table->options, request)) == HK_ESPACE && current->grows_rows) {
        void *larger = realloc(rows->data, rows->size += rows->size / 8);
        if (!larger) return hk_fail(HK_ENOMEM, "out of host memory: %zu bytes wanted", rows->size);
        rows->data = larger;
    }
    return status;
}

/* An owner stores each PE's batch in its turn, while those of later PEs are still arriving. */
static hk_status put_all(hk_split *split, const hk_table_request *request) {
    HK_TRY(begin(hk_split_deal(split, request, split->count == 1 ? HK_TO_ALL : HK_BY_KEY), request));
    for (hk_part *part = split->parts; part < split->parts + split->count; part++) {
        part->state = HK_DUE;
        part->errand = HK_RUN_IN_TURN;
    }
    return hk_split_ask(split);
}

static hk_status answer_own_part(hk_split *split, hk_message *answer) {
    for (hk_part *part = split->parts; part < split->parts + split->count; part++) {
        if (part->owner.pe != hk_world.rank) continue;
        HK_TRY(hk_exchange(split->table, part, 1));
        hk_wire_results(split->options, &part->request, answer);
    }
    return HK_OK;
}

static hk_status adopt_answer(const hk_split *split, hk_part *part, hk_span block) {
    hk_span spans[HK_MAX_PARTS], *next = spans;
    HK_TRY(hk_wire_unflatten(block, spans, &(size_t){HK_MAX_PARTS}));
    HK_EACH_FIELD(field, &part->request) {
        if (field->role != HK_RESULT) continue;
        next += hk_field_point(&part->request, field, hk_field_layout(split->options, &part->request, field), next,
                               &part->memory->strings[field - hk_operations[HK_DO_TOPK].fields]);
    }
    part->state = HK_ANSWERED;
    return HK_OK;
}

/* Each owner finds its best once, and every PE merges them all. */
static hk_status topk(hk_split *split, const hk_table_request *request) {
    hk_table_request asked = *request;
    asked.out_keys = asked.out_rows = HK_WANTED;
    HK_TRY(begin(hk_split_deal(split, &asked, HK_TO_ALL), request));
    hk_message own = {0};
    hk_status status = answer_own_part(split, &own);
    size_t sizes[HK_MAX_PES], starts[HK_MAX_PES + 1] = {0};
    size_t bytes = own.count ? hk_wire_flat_bytes(own.parts, own.count) : 0;
    HK_TRY(hk_cluster_allgather(&bytes, sizes, sizeof bytes, HK_HOST, NULL));
    for (int pe = 0; pe < hk_world.size; pe++) starts[pe + 1] = starts[pe] + sizes[pe];
    status = hk_cluster_agree(status == HK_OK ? hk_buffer_resize(&split->scratch, starts[hk_world.size]) : status);
    if (status != HK_OK) return current->stage = REFUSED, status;
    uint8_t *all = (uint8_t *)split->scratch.data;
    if (bytes) hk_wire_flatten(own.parts, own.count, all + starts[hk_world.rank]);
    HK_TRY(hk_cluster_allgatherv(all + starts[hk_world.rank], all, sizes, HK_HOST, NULL));
    for (hk_part *part = split->parts; part < split->parts + split->count; part++)
        HK_TRY(adopt_answer(split, part, (hk_span){all + starts[part->owner.pe], sizes[part->owner.pe]}));
    return hk_join_lists(split, request, HK_BEST_FIRST);
}

hk_status hk_sharded_perform_together(void *table, const hk_table_options *options, const hk_table_request *request) {
    (void)options;
    if (request->verb == HK_DO_GET) return get_all(table, request);
    hk_split *split;
    HK_TRY(hk_split_take(table, &split));
    hk_status status = (request->verb == HK_DO_PUT ? put_all : topk)(split, request);
    hk_split_give_back(split);
    return status;
}

/* ---- Tasks ---- */

static hk_status follow_stream_and_call(task *call) {
    HK_TRY(hk_failure_raise(&call->refusal));
    hk_scope scope;
    hk_queue queue;
    HK_TRY(hk_device_enter(call->mark.device, &scope));
    hk_status status = hk_mark_follow(&call->mark, &queue);
    if (call->request.fill) call->request.fill = &call->fill;
    if (status == HK_OK) status = hk_table_delegate(call->table->together, call->request, queue.stream);
    hk_device_leave(&scope);
    return status;
}

static hk_status run(void *context) {
    task *call = current = context;
    hk_status status = follow_stream_and_call(call);
    if (call->stage != REFUSED) status = call->stage == BEGUN ? hk_cluster_agree(status) : hk_agree_to_begin(status, 0);
    if (!call->table) return status;
    hk_failure outcome;
    hk_failure_keep(&outcome, status);
    hk_sharded_release(call->table);
    return hk_failure_raise(&outcome);
}

static hk_status queue_task(task *call, hk_status refusal, hk_request **request) {
    hk_failure_keep(&call->refusal, refusal);
    if (call->table) call->table->references++;
    hk_status status = hk_engine_start_task(run, call, sizeof *call, request);
    if (!request || status == HK_OK) return status;
    hk_mark_drop(&call->mark);
    if (call->table) hk_sharded_release(call->table);
    return status;
}

static int device_of_arrays(const hk_table_options *options, const hk_table_request *request, hk_stream stream) {
    int device = HK_CPU;
    HK_EACH_FIELD(field, request) {
        if (!hk_field_is_array(field) || field->extent == HK_ONE || device != HK_CPU) continue;
        hk_span spans[2];
        hk_field_spans(request, field, hk_field_layout(options, request, field), spans);
        device = hk_locate(spans[0].data, stream);
    }
    return device;
}

static hk_status start(const hk_table *table, task call, hk_status status, hk_stream stream, hk_request **request) {
    if (request) *request = NULL;
    HK_TRY(hk_check_in_job());
    if (status == HK_OK) status = hk_sharded_of(table, &call.table);
    if (status == HK_OK)
        status = hk_mark_set(&call.mark, device_of_arrays(call.table->options, &call.request, stream), stream);
    if (status == HK_OK && call.request.fill)
        memcpy(&call.fill, call.request.fill, hk_dtype_bytes(call.table->options->dtype));
    return queue_task(&call, status, request);
}

hk_status hk_refuse_together(hk_status status, const char *message, hk_request **request) {
    return start(NULL, (task){0}, hk_fail(status, "%s", message), HK_HOST, request);
}

hk_status hk_cluster_table_get_all(hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found,
                                   const void *fill, hk_stream stream, hk_request **request) {
    task call = {.request = {HK_DO_GET, n, keys, .fill = fill, .out_rows = rows, .mask = found}};
    return start(table, call, HK_OK, stream, request);
}

hk_status hk_get_all_strings(hk_table *table, const void *keys, size_t n, hk_bytes *rows, uint8_t *found,
                             hk_stream stream, hk_request **request) {
    task call = {.request = {HK_DO_GET, n, keys, .out_rows = rows, .mask = found}, .grows_rows = true};
    return start(table, call, HK_OK, stream, request);
}

hk_status hk_cluster_table_put_all(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream,
                                   hk_request **request) {
    return start(table, (task){.request = {HK_DO_PUT, n, keys, .rows = rows}}, HK_OK, stream, request);
}

hk_status hk_cluster_table_topk(hk_table *table, size_t k, void *keys, void *rows, size_t *n,
                                const hk_table_topk_options *given, hk_stream stream) {
    hk_table_topk_options options = {0};
    hk_status status = n ? hk_copy_options(&options, sizeof options, given) : hk_fail(HK_EINVAL, "n is NULL");
    if (status == HK_OK && (options.lo || options.hi)) status = hk_table_need_order(table, "top-k in a range");
    task call = {.request = {HK_DO_TOPK, .keys = options.lo, .hi = options.hi, .count = k, .column = options.column,
                             .smallest = options.smallest, .out_keys = keys, .out_rows = rows, .total = n}};
    return start(table, call, status, stream, NULL);
}

/* The HK.* commands that are table calls. src/wire checks and runs them all. */
#include "server/server.h"

enum {
    HELD_SECONDS = 30, /* to fetch held results, and one more for each SLOWEST_RATE bytes */
    SLOWEST_RATE = 8 << 20,
    KEPT_BYTES = 32 << 20,  /* of a job's memory, for the next */
    QUICK_BYTES = 16 << 20, /* With more results, a read that takes the table's lock is long. */
    QUICK_KEYS = 1 << 20,   /* So is one that goes through more keys. */
};

struct hk_held {
    hk_held *next;
    uint64_t peer, due_ns;
    hk_buffer memory;
    hk_message reply;
};

static hk_status find_verb(hk_span name, hk_verb *verb) {
    for (*verb = 0; *verb < HK_VERBS; ++*verb)
        if (hk_wire_is_word(name, hk_operations[*verb].name)) return HK_OK;
    return hk_fail(HK_EINVAL, "there is no table call \"%.*s\"", HK_SHOWN(name));
}

static bool is_hold(const hk_query *request) { return request->command->run == hk_run_hold; }

static hk_status verb_of(const hk_query *request, hk_verb *verb) {
    return find_verb(is_hold(request) ? request->args[2] : hk_span_of(request->command->name + strlen("hk.")), verb);
}

bool hk_query_takes_lock(const hk_query *request) {
    hk_verb verb;
    if (!is_hold(request)) return request->command->flags & HK_CMD_TABLE;
    return verb_of(request, &verb) == HK_OK && !(hk_operations[verb].traits & HK_KEYED) && verb != HK_DO_POOL;
}

hk_status hk_calls_parse(const hk_query *request, hk_job *job, hk_table **table) {
    hk_named_table *named;
    hk_verb verb;
    size_t first = 2 + is_hold(request);
    HK_TRY(verb_of(request, &verb));
    if (is_hold(request) && hk_operations[verb].traits & HK_WRITES)
        return hk_fail(HK_EINVAL, "only the results of a read can be held");
    HK_TRY(hk_catalog_need(&request->server->catalog, request->args[1], &named));
    if (table) *table = named->table;
    return (table ? hk_job_parse : hk_job_check)(job, hk_table_describe(named->table), verb, request->args + first,
                                                 request->count - first);
}

static void drop_held(hk_calls *calls, hk_held **at) {
    hk_held *held = *at;
    *at = held->next;
    calls->held_bytes -= held->memory.size;
    hk_buffer_free(&held->memory);
    free(held);
}

void hk_calls_release(hk_calls *calls, uint64_t peer) {
    for (hk_held **at = &calls->held; *at;)
        if ((*at)->peer == peer || (*at)->due_ns < hk_now_ns())
            drop_held(calls, at);
        else
            at = &(*at)->next;
}

void hk_calls_free(hk_calls *calls) {
    while (calls->held) drop_held(calls, &calls->held);
    hk_job_free(&calls->job);
}

static hk_status hold(const hk_query *request, hk_job *job) {
    hk_calls *calls = &request->server->calls;
    hk_held *held;
    HK_TRY(hk_malloc(1, sizeof *held, &held));
    uint64_t seconds = HELD_SECONDS + job->results.size / SLOWEST_RATE;
    *held = (hk_held){calls->held, request->peer->id, hk_now_ns() + seconds * 1000000000, job->results, job->reply};
    job->results = (hk_buffer){0};
    calls->held = held;
    calls->held_bytes += held->memory.size;
    hk_reply_array(request->reply, held->reply.count);
    for (size_t i = 0; i < held->reply.count; i++)
        hk_reply_integer(request->reply, (int64_t)held->reply.parts[i].length);
    return HK_OK;
}

static size_t result_bytes(const hk_query *request, const hk_job *job) {
    const hk_named_table *named = hk_catalog_find(&request->server->catalog, request->args[1]);
    return hk_job_result_bytes(job, hk_table_describe(named->table));
}

hk_status hk_calls_answer(const hk_query *request, hk_job *job, hk_allowance allowance, hk_status status) {
    if (is_hold(request) && status == HK_OK && result_bytes(request, job) > HK_PAGE_BYTES) return hold(request, job);
    if (is_hold(request) && status == HK_ELIMIT && !allowance.is_alone && result_bytes(request, job) > allowance.bytes)
        return hk_reply_error(request->reply, "BUSY the server is holding large results for other clients");
    if (status == HK_OK) hk_reply_array(request->reply, job->reply.count);
    for (size_t i = 0; status == HK_OK && i < job->reply.count; i++)
        hk_reply_bulk(request->reply, job->reply.parts[i].data, job->reply.parts[i].length);
    if (status == HK_ESPACE) {
        char line[HK_ERROR_BYTES];
        hk_job_error(job, status, line);
        hk_set_error("%s", strchr(line, ' ') + 1);
    }
    if (job->inputs.capacity + job->results.capacity > KEPT_BYTES) hk_job_free(job);
    return status;
}

static hk_allowance room_in(const hk_reply *reply) {
    size_t taken = reply->bytes.size + HK_MAX_PARTS * (size_t)(HK_REPLY_HEAD_BYTES + 2);
    return (hk_allowance){reply->limit - hk_min(taken, reply->limit), false};
}

hk_status hk_check_write(const hk_query *request) { return hk_calls_parse(request, &request->server->calls.job, NULL); }

static hk_status replay(hk_server *server, hk_job *job, hk_table *table) {
    HK_TRY(hk_evictions_repeat(&server->evictions, job, table));
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) job->rooms[i] = SIZE_MAX;
    return hk_job_run(job, table, SIZE_MAX);
}

hk_status hk_run_write(const hk_query *request) {
    hk_server *server = request->server;
    hk_job *job = &server->calls.job;
    hk_table *table;
    HK_TRY(hk_calls_parse(request, job, &table));
    if (server->calls.replaying) return replay(server, job, table);
    hk_allowance room = room_in(request->reply);
    return hk_calls_answer(request, job, room, hk_evictions_run(server, job, table, room.bytes));
}

/* Whether a read is long however few its results are. */
static bool goes_through_many_keys(const hk_table_request *call, hk_table *table) {
    hk_table_stats stats = {.size = sizeof stats};
    if (call->verb == HK_DO_RESERVE) return call->count > QUICK_KEYS;
    return call->verb == HK_DO_TOPK && hk_table_device(table) == HK_CPU && hk_table_measure(table, &stats) == HK_OK &&
           stats.keys > QUICK_KEYS;
}

/* A job finds that its results will not fit before it makes them, so a try with little room is cheap. */
static hk_status run_read(const hk_query *request, hk_allowance allowance) {
    hk_job *job = &request->server->calls.job;
    hk_table *table;
    HK_TRY(hk_calls_parse(request, job, &table));
    bool can_be_long = !request->is_queued && !request->server->long_read.is_wanted;
    if (can_be_long && goes_through_many_keys(&job->request, table)) return hk_long_read_want(request, allowance);
    size_t quick = can_be_long && hk_query_takes_lock(request) ? hk_min(QUICK_BYTES, allowance.bytes) : allowance.bytes;
    hk_status status = hk_job_run(job, table, quick);
    if (status == HK_ELIMIT && (quick < allowance.bytes || allowance.is_alone) && result_bytes(request, job) > quick)
        return hk_long_read_want(request, allowance);
    return hk_calls_answer(request, job, allowance, status);
}

hk_status hk_run_read(const hk_query *request) { return run_read(request, room_in(request->reply)); }

/* All clients share a budget for held results. */
hk_status hk_run_hold(const hk_query *request) {
    hk_server *server = request->server;
    hk_calls_release(&server->calls, request->peer->id);
    size_t budget = server->options.buffer_bytes / 4;
    size_t left = hk_max(budget - hk_min(server->calls.held_bytes, budget), HK_PAGE_BYTES);
    return run_read(request, (hk_allowance){left, !server->calls.held && !server->long_read.is_wanted});
}

hk_status hk_run_fetch(const hk_query *request) {
    const hk_held *held = request->server->calls.held;
    while (held && held->peer != request->peer->id) held = held->next;
    if (!held) return hk_fail(HK_ETIMEOUT, "no results are held for this connection, or it was too slow to fetch them");
    uint64_t part, offset, length;
    HK_TRY(hk_wire_parse_number(request->args[1], "part", &part));
    HK_TRY(hk_wire_parse_number(request->args[2], "offset", &offset));
    HK_TRY(hk_wire_parse_number(request->args[3], "length", &length));
    if (part >= held->reply.count || offset > held->reply.parts[part].length)
        return hk_fail(HK_EINVAL, "the results have no such part or offset");
    hk_span whole = held->reply.parts[part];
    length = hk_min(hk_min(length, whole.length - offset), HK_PAGE_BYTES);
    hk_reply_bulk(request->reply, length ? whole.data + offset : NULL, length);
    return HK_OK;
}

hk_status hk_run_release(const hk_query *request) {
    hk_calls_release(&request->server->calls, request->peer->id);
    return hk_reply_ok(request->reply);
}

/* The HK.* commands that are table calls. src/wire checks and runs them all. */
#include "server/server.h"

enum {
    HELD_SECONDS = 30, /* to fetch held results, and one more for each SLOWEST_RATE bytes */
    SLOWEST_RATE = 8 << 20,
    KEPT_BYTES = 32 << 20, /* of a job's memory, for the next */
};

struct hk_held {
    hk_held *next;
    uint64_t peer, due_ns;
    hk_buffer memory;
    hk_message reply;
};

static hk_status find_verb(hk_span name, hk_verb *verb) {
    for (*verb = 0; *verb < HK_VERBS; ++*verb)
        if (hk_arg_is(name, hk_operations[*verb].name)) return HK_OK;
    return hk_fail(HK_EINVAL, "there is no table call \"%.*s\"", HK_SHOWN(name));
}

/* With no `table` wanted, it only checks. */
static hk_status parse(const hk_request *request, hk_span name, size_t first, hk_table **table) {
    hk_named_table *named;
    hk_verb verb;
    HK_TRY(find_verb(name, &verb));
    HK_TRY(hk_catalog_need(&request->server->catalog, request->args[1], &named));
    if (table) *table = named->table;
    return (table ? hk_job_parse : hk_job_check)(&request->server->calls.job, hk_table_describe(named->table), verb,
                                                 request->args + first, request->count - first);
}

static hk_status parse_command(const hk_request *request, hk_table **table) {
    return parse(request, hk_span_of(request->command->name + strlen("hk.")), 2, table);
}

/* Replies with the job's results, or what they need; and passes any other failure on. */
static hk_status answer(const hk_request *request, hk_status status) {
    hk_job *job = &request->server->calls.job;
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

hk_status hk_check_call(const hk_request *request) { return parse_command(request, NULL); }

static hk_status replay(hk_server *server, hk_job *job, hk_table *table) {
    HK_TRY(hk_evictions_repeat(&server->evictions, job, table));
    for (size_t i = 0; i < HK_MAX_FIELDS; i++) job->rooms[i] = SIZE_MAX;
    return hk_job_run(job, table, SIZE_MAX);
}

hk_status hk_run_call(const hk_request *request) {
    hk_calls *calls = &request->server->calls;
    hk_table *table;
    size_t taken = request->reply->bytes.size + HK_MAX_PARTS * (size_t)(HK_REPLY_HEAD_BYTES + 2);
    hk_status status = parse_command(request, &table);
    if (status == HK_OK && calls->replaying) return replay(request->server, &calls->job, table);
    if (status == HK_OK)
        status = hk_evictions_run(request->server, &calls->job, table,
                                  request->reply->limit - hk_min(taken, request->reply->limit));
    return answer(request, status);
}

/* ---- Large results ---- */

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

static hk_status hold(const hk_request *request) {
    hk_calls *calls = &request->server->calls;
    hk_held *held;
    HK_TRY(hk_malloc(1, sizeof *held, &held));
    uint64_t seconds = HELD_SECONDS + calls->job.results.size / SLOWEST_RATE;
    *held = (hk_held){calls->held, request->peer->id, hk_now_ns() + seconds * 1000000000, calls->job.results,
                      calls->job.reply};
    calls->job.results = (hk_buffer){0};
    calls->held = held;
    calls->held_bytes += held->memory.size;
    hk_reply_array(request->reply, held->reply.count);
    for (size_t i = 0; i < held->reply.count; i++)
        hk_reply_integer(request->reply, (int64_t)held->reply.parts[i].length);
    return HK_OK;
}

hk_status hk_run_hold(const hk_request *request) {
    hk_calls *calls = &request->server->calls;
    hk_table *table;
    hk_table_stats stats = {.size = sizeof stats};
    hk_calls_release(calls, request->peer->id);
    hk_status status = parse(request, request->args[2], 3, &table);
    if (status == HK_OK && hk_operations[calls->job.request.verb].traits & HK_WRITES)
        status = hk_fail(HK_EINVAL, "only the results of a read can be held");
    if (status == HK_OK) status = hk_table_measure(table, &stats);
    if (status != HK_OK) return answer(request, status);

    /* All clients share the budget. One alone may pass it, by enough for any table's items. */
    size_t budget = request->server->options.buffer_bytes / 4;
    size_t alone = budget + 2 * (stats.memory_bytes + stats.host_bytes);
    size_t left = hk_max(budget - hk_min(calls->held_bytes, budget), HK_PAGE_BYTES);
    size_t limit = calls->held ? left : alone;
    status = hk_job_run(&calls->job, table, limit);
    size_t needed = hk_job_result_bytes(&calls->job, hk_table_describe(table));
    if (status == HK_ELIMIT && needed > limit && needed <= alone)
        return hk_reply_error(request->reply, "BUSY the server is holding large results for other clients");
    return status == HK_OK && needed > HK_PAGE_BYTES ? hold(request) : answer(request, status);
}

hk_status hk_run_fetch(const hk_request *request) {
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

hk_status hk_run_release(const hk_request *request) {
    hk_calls_release(&request->server->calls, request->peer->id);
    return hk_reply_ok(request->reply);
}

#include "server/server.h"

hk_status hk_long_read_want(const hk_query *request, hk_allowance allowance) {
    hk_long_read *read = &request->server->long_read;
    size_t count = request->count, list_bytes = count * sizeof(hk_span);
    size_t flat_bytes = hk_wire_flat_bytes(request->args, count);
    HK_TRY(hk_buffer_resize(&read->copies, list_bytes + flat_bytes));
    hk_span *args = (hk_span *)read->copies.data, flat = {(uint8_t *)read->copies.data + list_bytes, flat_bytes};
    hk_wire_flatten(request->args, count, flat.data);
    HK_TRY(hk_wire_unflatten(flat, args, &count));
    read->request = (hk_query){.server = request->server, .command = request->command, .args = args, .count = count};
    read->peer = request->peer->id;
    read->allowance = allowance;
    read->is_wanted = true;
    request->peer->resume_ns = UINT64_MAX;
    return HK_OK;
}

static hk_status run_job(hk_long_read *read) {
    hk_table_stats stats = {.size = sizeof stats};
    if (read->allowance.is_alone) HK_TRY(hk_table_measure(read->table, &stats));
    return hk_job_run(&read->job, read->table, read->allowance.bytes + 2 * (stats.memory_bytes + stats.host_bytes));
}

static void end(hk_server *server, hk_status status) {
    hk_long_read *read = &server->long_read;
    hk_failure_keep(&read->outcome, status);
    read->is_done = true;
    hk_server_wake(server);
}

static void *run(void *context) {
    hk_server *server = context;
    end(server, run_job(&server->long_read));
    return NULL;
}

void hk_long_read_start(hk_server *server) {
    hk_long_read *read = &server->long_read;
    if (!read->is_wanted || read->is_running || read->is_done || server->group.member_count) return;
    hk_status status = hk_calls_parse(&read->request, &read->job, &read->table);
    read->is_running = status == HK_OK && hk_thread_start(&read->thread, run, server);
    if (!read->is_running) end(server, status == HK_OK ? run_job(read) : status);
}

static hk_status answer(const hk_query *request) {
    hk_long_read *read = &request->server->long_read;
    return hk_calls_answer(request, &read->job, read->allowance, hk_failure_raise(&read->outcome));
}

void hk_long_read_finish(hk_server *server) {
    hk_long_read *read = &server->long_read;
    if (!read->is_done) return;
    hk_peers_wake(server); /* Those who waited go before the reader's next request. */
    hk_peer *peer = TAILQ_FIRST(&server->peers);
    while (peer && peer->id != read->peer) peer = TAILQ_NEXT(peer, in_all);
    if (peer) {
        read->request.peer = peer;
        read->request.reply = &peer->reply;
        (void)hk_query_answer(&read->request, answer);
        peer->resume_ns = 0;
        hk_peer_enqueue(peer, &server->ready);
    }
    hk_long_read_close(read);
}

void hk_long_read_close(hk_long_read *read) {
    if (read->is_running) pthread_join(read->thread, NULL);
    hk_job_free(&read->job);
    hk_buffer_free(&read->copies);
    *read = (hk_long_read){0};
}

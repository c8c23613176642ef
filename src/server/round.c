#include "server/server.h"

#include <stdio.h>

enum {
    BATCH_KEYS = 512,      /* Their entries stay in the nearest caches until the requests run. */
    BATCHES_A_ROUND = 256, /* Then sockets are polled, and the group is committed. */
    KEPT_BYTES = 1 << 20,
};

void hk_round_batch_free(hk_round_batch *batch) {
    hk_buffer_free(&batch->keys);
    hk_buffer_free(&batch->parsed.args);
}

static void clear(hk_round_batch *batch) {
    if (batch->keys.capacity + batch->parsed.args.capacity > KEPT_BYTES) hk_round_batch_free(batch);
    batch->count = batch->keys.size = batch->parsed.args.size = batch->parsed.word_bytes = 0;
}

static bool has_room(const hk_round_batch *batch) {
    return batch->count < HK_BATCH_REQUESTS && batch->keys.size < BATCH_KEYS * sizeof(hk_peek) &&
           batch->parsed.args.size < KEPT_BYTES / 4 && hk_resp_has_room(&batch->parsed) &&
           (!batch->count || batch->items[batch->count - 1].outcome == HK_RESP_WHOLE);
}

static inline const hk_span *args_of(const hk_round_batch *batch, const hk_round_item *item) {
    return (const hk_span *)batch->parsed.args.data + item->first_arg;
}

static inline hk_status list_keys(hk_round_batch *batch, const hk_round_item *item) {
    const hk_server_command *command = item->command;
    size_t n = command && hk_command_takes(command, item->count) ? hk_command_key_count(command, item->count) : 0;
    if (!n) return HK_OK;
    HK_TRY(hk_buffer_room(&batch->keys, n * sizeof(hk_peek)));
    hk_peek *keys = (hk_peek *)batch->keys.data + item->first_key;
    const hk_span *args = args_of(batch, item) + command->first_key;
    for (size_t i = 0; i < n; i++) keys[i].key = args[i * (size_t)command->key_step];
    batch->keys.size += n * sizeof(hk_peek);
    return HK_OK;
}

/* A pipeline mostly repeats one command. */
static inline const hk_server_command *command_of(const hk_round_batch *batch, const hk_round_item *item) {
    const hk_span *args = args_of(batch, item);
    const hk_server_command *last = item > batch->items ? item[-1].command : NULL;
    if (last && !(last->flags & (HK_CMD_PARENT | HK_CMD_CHILD)) && hk_same_string(*args, *args_of(batch, item - 1)))
        return last;
    return hk_server_command_find(args, item->count);
}

/* Adds the request that `input` begins with. NULL if it is not all there. */
static inline hk_round_item *take(hk_round_batch *batch, hk_peer *peer, hk_span input, hk_resp_progress *progress) {
    hk_round_item *item = &batch->items[batch->count];
    *item = (hk_round_item){.peer = peer,
                            .first_arg = batch->parsed.args.size / sizeof(hk_span),
                            .first_key = batch->keys.size / sizeof(hk_peek)};
    item->outcome = hk_resp_parse(input, peer->trusted, progress, &batch->parsed, &item->bytes);
    if (item->outcome == HK_RESP_PARTIAL) return NULL;
    batch->count++;
    item->count = batch->parsed.args.size / sizeof(hk_span) - item->first_arg;
    if (item->outcome == HK_RESP_WHOLE && item->count) {
        item->command = command_of(batch, item);
        if (list_keys(batch, item) != HK_OK) item->outcome = HK_RESP_NO_MEMORY;
    }
    if (item->outcome == HK_RESP_BAD) (void)snprintf(batch->problem, sizeof batch->problem, "%s", hk_last_error());
    return item;
}

static void look_up(hk_server *server, hk_round_batch *batch) {
    hk_hash_peek(&server->keyspace.table->hash, (hk_peek *)batch->keys.data, batch->keys.size / sizeof(hk_peek));
}

static inline hk_query request_of(const hk_round_batch *batch, const hk_round_item *item) {
    hk_peer *peer = item->peer;
    const hk_peek *keys = batch->keys.data ? (const hk_peek *)batch->keys.data + item->first_key : NULL;
    return (hk_query){peer->server,         peer,        &peer->reply, item->command,
                      args_of(batch, item), item->count, keys,         batch != peer->server->batches};
}

hk_status hk_query_answer(const hk_query *request, hk_handler *handler) {
    hk_reply *reply = request->reply;
    size_t start = reply->bytes.size;
    bool had_overflowed = reply->overflowed;
    hk_status status = handler(request);
    if (status == HK_OK && !reply->overflowed) return HK_OK;
    if (had_overflowed) return status;
    reply->bytes.size = start;
    hk_loans_cut(&reply->loans, start);
    reply->overflowed = false;
    if (status != HK_OK)
        hk_reply_failure(reply, status, hk_last_error());
    else
        hk_reply_error(reply, "LIMIT the command ran, but its reply is over the limit of %zu bytes, or the memory",
                       reply->limit);
    return status;
}

hk_status hk_query_run(const hk_query *request) {
    hk_status status = hk_query_answer(request, request->command->run);
    request->server->stats.calls[request->command - hk_server_commands]++;
    return status;
}

void hk_round_run_queued(hk_peer *peer, hk_span requests) {
    hk_round_batch *batch = &peer->server->batches[1];
    while (requests.length) {
        for (clear(batch); requests.length && has_room(batch);) {
            const hk_round_item *item = take(batch, peer, requests, &(hk_resp_progress){0});
            if (!item || item->outcome != HK_RESP_WHOLE) { /* out of memory: nothing of it may be kept */
                if (peer->role == HK_KEY_WRITER) peer->server->keyspace.draft.failure = HK_ENOMEM;
                peer->reply.overflowed = true;
                return;
            }
            requests = (hk_span){requests.data + item->bytes, requests.length - item->bytes};
        }
        look_up(peer->server, batch);
        for (size_t i = 0; i < batch->count; i++) {
            hk_query request = request_of(batch, &batch->items[i]);
            hk_query_run(&request);
        }
    }
}

static void describe_unknown(const hk_query *request) {
    enum { SHOWN = 128 };
    char shown[2 * SHOWN + 8] = "";
    for (size_t i = 1, used = 0; i < request->count && used < SHOWN; i++)
        used += (size_t)snprintf(shown + used, sizeof shown - used, "'%.*s' ",
                                 (int)hk_min(request->args[i].length, SHOWN - used), (char *)request->args[i].data);
    hk_set_error("ERR unknown command '%.*s', with args beginning with: %s", HK_SHOWN(request->args[0]), shown);
}

static void describe_unknown_child(const hk_query *request) {
    char parent[32] = "";
    for (size_t i = 0; request->command->name[i]; i++) parent[i] = (char)(request->command->name[i] & ~0x20);
    hk_set_error("ERR unknown subcommand '%.*s'. Try %s HELP.", HK_SHOWN(request->args[1]), parent);
}

/* If the request may not run, hk_last_error is the whole text of the reply. */
static inline bool is_allowed(const hk_query *request) {
    const hk_server_command *command = request->command;
    const hk_peer *peer = request->peer;
    if (!peer->trusted && !(command && command->flags & HK_CMD_NO_AUTH))
        return hk_fail(false, "NOAUTH Authentication required.");
    if (!command) return describe_unknown(request), false;
    if (command->flags & HK_CMD_PARENT && request->count > 1) return describe_unknown_child(request), false;
    if (!hk_command_takes(command, request->count))
        return (void)hk_wrong_arity(command), hk_fail(false, "ERR %s", hk_last_error());
    if (peer->transaction.open && command->flags & HK_CMD_NO_MULTI)
        return hk_fail(false, "ERR Command '%s' not allowed inside a transaction%s", command->name,
                       command->flags & HK_CMD_LOGGED ? "; with redis-py, use pipeline(transaction=False)" : "");
    return true;
}

static void refuse(const hk_query *request) {
    hk_peer *peer = request->peer;
    peer->transaction.spoiled = peer->transaction.open;
    if (!request->command || request->command->run != hk_run_exec)
        return (void)hk_reply_error(request->reply, "%s", hk_last_error());
    hk_reply_error(request->reply, "EXECABORT Transaction discarded because of: %s",
                   hk_last_error() + (peer->trusted ? strlen("ERR ") : 0));
    hk_transaction_end(peer);
}

static void enqueue(const hk_query *request, size_t bytes) {
    hk_peer *peer = request->peer;
    hk_transaction *transaction = &peer->transaction;
    hk_status status = peer->queued.size - transaction->start + bytes > HK_MAX_REQUEST_BYTES
                           ? hk_fail(HK_ELIMIT, "a transaction has at most 1 GiB")
                           : hk_buffer_append(&peer->queued, peer->input.data + peer->consumed, bytes);
    if (status != HK_OK) {
        transaction->spoiled = true;
        return hk_reply_failure(request->reply, status, hk_last_error());
    }
    transaction->count++;
    transaction->writes |= (request->command->flags & HK_CMD_WRITE) != 0;
    transaction->locks_tables |= (request->command->flags & HK_CMD_TABLE) != 0;
    transaction->is_pure &= (request->command->flags & HK_CMD_PURE) != 0;
    hk_reply_literal(request->reply, "+QUEUED\r\n");
}

static bool table_is_frozen(const hk_query *request) {
    const hk_checkpoint *checkpoint = &request->server->checkpoint;
    const hk_long_read *long_read = &request->server->long_read;
    if (request->command->run == hk_run_drop && checkpoint->is_running && checkpoint->count) return true;
    if (!checkpoint->frozen && !long_read->is_wanted) return false;
    if (request->command->run == hk_run_exec) return request->peer->transaction.locks_tables;
    if (!hk_query_takes_lock(request)) return false;
    if (hk_long_read_is_of(long_read, request->args[1])) return true;
    const hk_named_table *named = hk_catalog_find(&request->server->catalog, request->args[1]);
    return named && named->frozen;
}

/* A member of the group goes on only with what keeps its replies in order, and can be taken back. */
static inline bool can_go_on(const hk_peer *peer, const hk_server_command *command) {
    if (peer->role == HK_OUTSIDER) return true;
    if (!command || !hk_group_has_room(peer->server)) return false;
    if (peer->role == HK_TABLE_WRITER) return command->flags & HK_CMD_LOGGED;
    return command->flags & HK_CMD_PURE && (command->run != hk_run_exec || peer->transaction.is_pure);
}

/* These return false if the request must wait, and has done nothing. */
static inline bool run_write(const hk_query *request) {
    hk_peer *peer = request->peer;
    if (peer->refused_bytes) {
        hk_reply_failure(request->reply, peer->server->group.refusal.status, peer->server->group.refusal.message);
        if (request->command->run == hk_run_exec) hk_transaction_end(peer);
        return true;
    }
    if (peer->role == HK_OUTSIDER && !hk_group_join(peer, HK_KEY_WRITER)) return false;
    hk_query_run(request);
    return true;
}

static inline bool run_request(const hk_query *request, size_t bytes) {
    hk_peer *peer = request->peer;
    const hk_server_command *command = request->command;
    if (!is_allowed(request)) {
        if (peer->role == HK_TABLE_WRITER) return false;
        refuse(request);
    } else if (peer->transaction.open && !(command->flags & HK_CMD_NOT_QUEUED)) {
        enqueue(request, bytes);
    } else if (table_is_frozen(request)) {
        return false;
    } else if (command->flags & HK_CMD_LOGGED) {
        return hk_group_add_command(request);
    } else if (command->flags & HK_CMD_WRITE || (command->run == hk_run_exec && peer->transaction.writes)) {
        return run_write(request);
    } else {
        if (peer->role == HK_OUTSIDER) peer->server->group.had_readers = true;
        hk_query_run(request);
    }
    return true;
}

static inline bool run_item(const hk_round_batch *batch, const hk_round_item *item) {
    hk_peer *peer = item->peer;
    if (!can_go_on(peer, item->command)) return false;
    if (item->outcome != HK_RESP_WHOLE) {
        if (item->outcome == HK_RESP_BAD) hk_reply_error(&peer->reply, "ERR %s", batch->problem);
        if (item->outcome == HK_RESP_NO_MEMORY) hk_reply_failure(&peer->reply, HK_ENOMEM, "out of host memory");
        peer->server->stats.protocol_errors++;
        peer->leaving = true;
        return true;
    }
    hk_query request = request_of(batch, item);
    if (item->count && !run_request(&request, item->bytes)) return false;
    peer->answered[peer->role != HK_OUTSIDER] += item->count != 0;
    peer->consumed += item->bytes;
    peer->refused_bytes -= hk_min(peer->refused_bytes, item->bytes);
    return true;
}

static inline bool is_blocked(const hk_peer *peer) {
    return peer->dead || peer->leaving || peer->resume_ns || hk_peer_unsent(peer) > HK_BACKLOG_BYTES;
}

/* Sends the peer where it belongs after a turn. A write's progress or the group's end brings back one in no queue. */
static void end_turn(hk_peer *peer, bool has_more, bool waits) {
    hk_server *server = peer->server;
    if (peer->reply.overflowed) return hk_peer_close(peer);
    if (peer->role != HK_OUTSIDER && !server->options.dir) return; /* Its group ends with this batch. */
    if (peer->ended && !has_more && !peer->resume_ns && peer->role == HK_OUTSIDER) peer->leaving = true;
    bool has_enough = peer->reply.loans.count || hk_peer_unsent(peer) >= HK_SEND_BYTES;
    if (!has_more || waits || is_blocked(peer) || has_enough) hk_peer_flush_soon(peer);
    if (waits || peer->resume_ns)
        hk_peer_enqueue(peer, peer->role == HK_OUTSIDER ? &server->parked : NULL);
    else if (has_more && !is_blocked(peer))
        hk_peer_enqueue(peer, &server->ready);
}

/* Adds the peer's next requests. True if it may have more. */
static bool gather(hk_round_batch *batch, hk_peer *peer) {
    bool writes_wait = !hk_group_has_room(peer->server);
    unsigned group_takes = 0; /* after a write, as in can_go_on */
    for (size_t at = peer->consumed, taken = 0; at < peer->input.size; taken++) {
        if (!has_room(batch) || taken == peer->most_requests) return true;
        hk_span input = {(uint8_t *)peer->input.data + at, peer->input.size - at};
        const hk_round_item *item =
            take(batch, peer, input, at == peer->consumed ? &peer->progress : &(hk_resp_progress){0});
        if (!item) return false;
        at += item->bytes;
        unsigned flags = item->command ? item->command->flags : 0;
        /* What follows may be read under other limits, or is not worth reading yet. */
        if (!peer->trusted || flags & HK_CMD_NO_AUTH || (writes_wait && flags & (HK_CMD_WRITE | HK_CMD_LOGGED)))
            return true;
        if (group_takes & ~flags) return true;
        if (flags & HK_CMD_WRITE) group_takes = HK_CMD_PURE;
        if (flags & HK_CMD_LOGGED && peer->server->options.dir) group_takes = HK_CMD_LOGGED;
    }
    return false;
}

static void run_batch(hk_server *server) {
    hk_round_batch *batch = &server->batches[0];
    struct {
        hk_peer *peer;
        size_t end;
        bool has_more;
    } turns[HK_BATCH_REQUESTS];
    size_t count = 0;
    for (clear(batch); count < HK_COUNT(turns) && has_room(batch) && !TAILQ_EMPTY(&server->ready); count++) {
        hk_peer *peer = turns[count].peer = TAILQ_FIRST(&server->ready);
        hk_peer_enqueue(peer, NULL);
        if (peer->resume_ns && peer->resume_ns <= hk_now_ns()) peer->resume_ns = 0;
        turns[count].has_more = is_blocked(peer) || gather(batch, peer);
        turns[count].end = batch->count;
    }
    hk_keyspace_tick(&server->keyspace);
    look_up(server, batch);
    for (size_t turn = 0, i = 0; turn < count; i = turns[turn++].end) {
        hk_peer *peer = turns[turn].peer;
        bool waits = false;
        size_t first = i;
        while (i < turns[turn].end && !is_blocked(peer) && !(waits = !run_item(batch, &batch->items[i]))) i++;
        peer->most_requests = hk_peer_unsent(peer) > HK_BACKLOG_BYTES ? 2 * (i - first) + 1 : HK_BATCH_REQUESTS;
        end_turn(peer, turns[turn].has_more || i < turns[turn].end, waits);
    }
}

void hk_round_run(hk_server *server) {
    for (size_t i = 0; i < BATCHES_A_ROUND && !TAILQ_EMPTY(&server->ready); i++) {
        run_batch(server);
        if (server->answered.has_loans) hk_peers_flush(server);
        /* With nothing to sync, a small group costs nothing, and finds its keys in the cache. */
        if (!server->options.dir) hk_group_commit(server);
        hk_peers_flush(server);
        hk_peers_reap(server);
    }
}

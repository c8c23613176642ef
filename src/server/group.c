#include "server/server.h"

enum { GROUP_BYTES = 16 << 20, SMALL_GROUP_BYTES = 1 << 20 };

static size_t group_bytes(const hk_server *server) {
    return hk_draft_bytes(&server->keyspace.draft) + server->group.records.size;
}

bool hk_group_has_room(const hk_server *server) {
    return !server->group.flying && group_bytes(server) < GROUP_BYTES &&
           server->group.command_count < HK_GROUP_COMMANDS && server->keyspace.draft.failure == HK_OK;
}

static void enrol(hk_peer *peer, hk_role role) {
    hk_group *group = &peer->server->group;
    peer->role = role;
    hk_loans_settle(&peer->reply.loans, &peer->reply.bytes, peer->sent);
    peer->mark = (hk_peer_mark){peer->consumed, peer->reply.bytes.size, peer->queued.size, peer->transaction};
    TAILQ_INSERT_TAIL(&group->members, peer, in_group);
    group->member_count++;
}

bool hk_group_join(hk_peer *peer, hk_role role) {
    if (!hk_group_has_room(peer->server)) return false;
    enrol(peer, role);
    return true;
}

/* A command's record is the flat form of its arguments. */
static hk_status encode(const hk_query *request, hk_buffer *records) {
    size_t bytes = hk_wire_flat_bytes(request->args, request->count);
    HK_TRY(hk_buffer_room(records, bytes));
    hk_wire_flatten(request->args, request->count, records->data + records->size);
    records->size += bytes;
    return HK_OK;
}

static hk_status decode(hk_span record, hk_buffer *args) {
    size_t count = hk_load_word(record.data, record.length);
    if (count < 2 || count >= record.length / 8) return hk_fail(HK_EFORMAT, "it is no command");
    HK_TRY(hk_buffer_resize(args, count * sizeof(hk_span)));
    return hk_wire_unflatten(record, (hk_span *)args->data, &count);
}

static hk_status run_logged(hk_query request) {
    hk_named_table *named = hk_catalog_find(&request.server->catalog, request.args[1]);
    if (named) named->file = 0;
    request.peer = NULL;
    return hk_query_run(&request);
}

hk_status hk_group_apply_command(hk_server *server, hk_span record, hk_reply *reply) {
    hk_buffer *args = &server->group.args;
    hk_status status = decode(record, args);
    hk_query request = {
        .server = server, .reply = reply, .args = (const hk_span *)args->data, .count = args->size / sizeof(hk_span)};
    if (status == HK_OK) request.command = hk_server_command_find(request.args, request.count);
    if (request.command && request.command->flags & HK_CMD_LOGGED && hk_command_takes(request.command, request.count))
        return run_logged(request);
    if (status == HK_OK) status = hk_fail(HK_EFORMAT, "this release has no write \"%.*s\"", HK_SHOWN(request.args[0]));
    hk_reply_failure(reply, status, hk_last_error());
    return status;
}

bool hk_group_add_command(const hk_query *request) {
    hk_server *server = request->server;
    hk_group *group = &server->group;
    hk_peer *peer = request->peer;
    if (!hk_group_has_room(server)) return false;
    size_t start = group->records.size;
    hk_status status = request->command->check(request);
    if (status == HK_OK && server->options.dir) status = encode(request, &group->records);
    if (status != HK_OK && peer->role != HK_OUTSIDER) return false; /* Its earlier writes may change the verdict. */
    if (status != HK_OK) {
        hk_reply_failure(request->reply, status, hk_last_error());
    } else if (!server->options.dir) {
        (void)run_logged(*request);
    } else {
        group->commands[group->command_count++] = (hk_group_command){peer, start, group->records.size - start, 0};
        if (peer->role == HK_OUTSIDER) enrol(peer, HK_TABLE_WRITER); /* even if that command filled the group */
    }
    return true;
}

static hk_span record_of(const hk_group *group, const hk_group_command *command) {
    return (hk_span){(uint8_t *)group->records.data + command->start, command->bytes};
}

static void take_back(hk_server *server, uint64_t offset) {
    if (server->options.dir && hk_log_cut(&server->directory.log, offset) != HK_OK) server->group.log_is_lost = true;
}

static hk_status log_and_sync(hk_server *server) {
    hk_group *group = &server->group;
    hk_log *log = &server->directory.log;
    if (!hk_draft_is_empty(&server->keyspace.draft)) HK_TRY(hk_keyspace_log(&server->keyspace, log));
    for (size_t i = group->first_command; i < group->end_command; i++) {
        hk_span record = record_of(group, &group->commands[i]);
        group->commands[i].log_offset = log->end;
        HK_TRY(hk_log_append(log, HK_RECORD_COMMAND, &record, 1));
    }
    return hk_log_sync(log);
}

static void write_group(hk_server *server) {
    if (hk_failure_keep(&server->group.outcome, log_and_sync(server)) != HK_OK)
        take_back(server, server->group.log_offset);
}

static void *sync_groups(void *context) {
    hk_server *server = context;
    for (hk_group *group = &server->group;;) {
        while (sem_wait(&group->work) != 0) continue;
        if (group->stops) return NULL;
        write_group(server);
        atomic_store_explicit(&group->has_landed, true, memory_order_release);
        hk_server_wake(server);
    }
}

hk_status hk_group_open(hk_server *server) {
    hk_group *group = &server->group;
    TAILQ_INIT(&group->members);
    if (!server->options.dir) return HK_OK;
    sem_init(&group->work, 0, 0);
    group->has_thread = hk_thread_start(&group->thread, sync_groups, server);
    return group->has_thread ? HK_OK : hk_fail(HK_ENOMEM, "cannot start a thread");
}

void hk_group_close(hk_group *group) {
    if (group->has_thread) {
        group->stops = true;
        sem_post(&group->work);
        pthread_join(group->thread, NULL);
    }
    hk_buffer_free(&group->records);
    hk_buffer_free(&group->args);
}

static void go_back(hk_peer *peer) {
    peer->refused_bytes = peer->consumed - peer->mark.consumed;
    peer->consumed = peer->mark.consumed;
    peer->progress = (hk_resp_progress){0};
    peer->reply.bytes.size = peer->mark.reply_bytes;
    peer->queued.size = peer->mark.queued_bytes;
    peer->transaction = peer->mark.transaction;
    peer->answered[1] = 0;
}

/* `in_doubt`: the failed writes may yet come back, so no answer would be true. */
static void release(hk_server *server, hk_role role, bool in_doubt) {
    hk_group *group = &server->group;
    for (hk_peer *peer = TAILQ_FIRST(&group->members), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, in_group);
        if (peer->role != role) continue;
        TAILQ_REMOVE(&group->members, peer, in_group);
        group->member_count--;
        peer->role = HK_OUTSIDER;
        peer->lends_input = false;
        if (in_doubt || peer->reply.overflowed) hk_peer_close(peer);
        if (role == HK_KEY_WRITER && group->outcome.status != HK_OK && !peer->dead) go_back(peer);
        /* With no sync to wait for, its next turn is about to add to these replies. */
        bool goes_on = !server->options.dir && hk_peer_unread(peer) && hk_peer_unsent(peer) < HK_SEND_BYTES;
        if (!goes_on) hk_peer_flush_soon(peer);
        if (hk_peer_unread(peer) || peer->ended) hk_peer_enqueue(peer, &server->ready);
    }
}

/* Stops after one that fails, and cuts it from the log. Those after it are then logged again, as the next groups:
 * few at first, since they may well fail too. */
static void apply_commands(hk_server *server) {
    hk_group *group = &server->group;
    while (group->first_command < group->end_command) {
        const hk_group_command *command = &group->commands[group->first_command++];
        hk_reply *reply = &command->peer->reply;
        server->evictions.offset = command->log_offset;
        if (group->outcome.status != HK_OK) {
            hk_reply_failure(reply, group->outcome.status, group->outcome.message);
        } else if (hk_group_apply_command(server, record_of(group, command), reply) != HK_OK) {
            group->stride = 1;
            return take_back(server, command->log_offset);
        }
    }
    group->stride *= 2;
}

/* Says when the disk begins or ceases to fail. */
static void report(hk_server *server) {
    hk_group *group = &server->group;
    if (group->outcome.status != HK_OK) {
        group->refusal = group->outcome;
        server->stats.refused_groups++;
    }
    bool is_failing = group->outcome.status == HK_EIO;
    if (is_failing && !group->is_failing) server->options.tell("Refusing writes: %s", group->outcome.message);
    if (!is_failing && group->is_failing) server->options.tell("Taking writes again");
    group->is_failing = is_failing;
}

static void finish(hk_server *server, bool was_logged) {
    hk_group *group = &server->group;
    hk_keyspace *keyspace = &server->keyspace;
    bool has_keys = !hk_draft_is_empty(&keyspace->draft);
    hk_status status = has_keys && group->outcome.status == HK_OK ? hk_keyspace_apply(keyspace) : HK_OK;
    if (status != HK_OK) {
        hk_failure_keep(&group->outcome, status);
        take_back(server, group->log_offset);
    }
    hk_keyspace_drop_draft(keyspace);
    if (has_keys || group->command_count) report(server);
    bool keys_in_doubt = was_logged && group->log_is_lost;
    apply_commands(server);
    if (!group->log_is_lost) hk_evictions_log(server);
    /* From here on, a command that fails at recovery is known to have worked once. */
    if (group->command_count && !group->log_is_lost) hk_log_seal(&server->directory.log);
    release(server, HK_KEY_WRITER, keys_in_doubt);
    if (group->first_command == group->command_count || group->log_is_lost) {
        release(server, HK_TABLE_WRITER, was_logged && group->log_is_lost);
        group->first_command = group->command_count = group->records.size = 0;
        if (group->records.capacity > 2 * (size_t)GROUP_BYTES) hk_buffer_free(&group->records);
    }
    server->stats.syncs += was_logged;
    hk_peers_flush(server);
    hk_peers_wake(server);
}

/* Handing a sync to the thread costs two wake-ups, and pays only if somebody may want to read meanwhile. */
static bool should_fly(const hk_server *server) {
    const hk_group *group = &server->group;
    return server->peer_count > group->member_count &&
           (group->had_readers || group->has_readers || group_bytes(server) > SMALL_GROUP_BYTES);
}

static void set_off(hk_server *server) {
    hk_group *group = &server->group;
    bool needs_log = server->options.dir && (!hk_draft_is_empty(&server->keyspace.draft) || group->command_count);
    hk_status status = hk_draft_finish(&server->keyspace.draft);
    if (needs_log && group->log_is_lost)
        status = hk_fail(HK_EIO, "%s could not be put right after a failure; restart the server",
                         server->directory.log.path);
    group->log_offset = server->directory.log.end;
    group->end_command = group->first_command ? hk_min(group->first_command + group->stride, group->command_count)
                                              : group->command_count;
    if (hk_failure_keep(&group->outcome, status) != HK_OK || !needs_log) return finish(server, false);
    group->flying = should_fly(server);
    if (group->flying) return (void)sem_post(&group->work);
    write_group(server);
    finish(server, true);
}

void hk_group_commit(hk_server *server) {
    hk_group *group = &server->group;
    if (group->flying && atomic_exchange_explicit(&group->has_landed, false, memory_order_acquire)) {
        group->flying = false;
        finish(server, true);
    }
    while (!group->flying && group->member_count) set_off(server);
}

/* The commands about the server as a whole. None takes a path or changes a setting. */
#include "server/server.h"

#include "server/glob.h"
#include "server/text.h"
#include <time.h>

static void reply_number_as_text(hk_reply *reply, uint64_t number) {
    char text[HK_REPLY_HEAD_BYTES];
    hk_reply_bulk(reply, text, (size_t)(hk_spell_decimal(text, number) - text));
}

hk_status hk_run_time(const hk_query *request) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    hk_reply_array(request->reply, 2);
    reply_number_as_text(request->reply, (uint64_t)now.tv_sec);
    reply_number_as_text(request->reply, (uint64_t)now.tv_nsec / 1000);
    return HK_OK;
}

/* The name as the client spelled it; empty if it is not asked for. */
static hk_span as_asked(const hk_query *request, const char *name) {
    for (const hk_span *arg = request->args + 2; arg < request->args + request->count; arg++) {
        if (hk_wire_is_word(*arg, name)) return *arg;
        if (hk_glob_matches(*arg, hk_span_of(name))) return hk_span_of(name);
    }
    return (hk_span){0};
}

hk_status hk_run_config_get(const hk_query *request) {
    const hk_server *server = request->server;
    const struct {
        const char *name, *text; /* With no text, it is the number. */
        size_t number;
    } settings[] = {
        {"appendfsync", "always", 0},
        {"appendonly", server->options.dir ? "yes" : "no", 0},
        {"bind", server->options.bind, 0},
        {"databases", NULL, 1},
        {"maxclients", NULL, server->options.max_clients},
        {"maxmemory", NULL, 0},
        {"maxmemory-clients", NULL, server->options.buffer_bytes},
        {"maxmemory-policy", "noeviction", 0},
        {"port", NULL, (size_t)server->listeners.port},
        {"proto-max-bulk-len", NULL, HK_MAX_ARG_BYTES},
        {"save", "", 0},
        {"timeout", NULL, 0},
        {"unixsocket", server->listeners.socket, 0},
    };
    hk_reply pairs = {.limit = request->reply->limit};
    size_t count = 0;
    for (size_t i = 0; i < HK_COUNT(settings); i++) {
        hk_span name = as_asked(request, settings[i].name);
        if (!name.length) continue;
        count++;
        hk_reply_bulk(&pairs, name.data, name.length);
        if (settings[i].text)
            hk_reply_string(&pairs, settings[i].text);
        else
            reply_number_as_text(&pairs, settings[i].number);
    }
    hk_reply_map(request->reply, count);
    return hk_text_append(&pairs, request->reply);
}

static hk_status want_checkpoint(hk_server *server) {
    if (!server->options.dir) return hk_fail(HK_EINVAL, "this server keeps nothing on the disk");
    server->checkpoint.is_wanted = true;
    return HK_OK;
}

hk_status hk_run_save(const hk_query *request) {
    HK_TRY(want_checkpoint(request->server));
    request->peer->awaited_checkpoint = request->server->checkpoint.started + 1;
    request->peer->resume_ns = UINT64_MAX;
    return HK_OK;
}

hk_status hk_run_bgsave(const hk_query *request) {
    if (request->count > 2 || (request->count == 2 && !hk_wire_is_word(request->args[1], "schedule")))
        return hk_wrong_syntax();
    HK_TRY(want_checkpoint(request->server));
    hk_reply_status(request->reply, "Background saving started");
    return HK_OK;
}

hk_status hk_run_lastsave(const hk_query *request) {
    return hk_reply_integer(request->reply, request->server->checkpoint.saved_at);
}

/* Whatever the options say about saving, every write is on the disk already. */
hk_status hk_run_shutdown(const hk_query *request) {
    for (const hk_span *arg = request->args + 1; arg < request->args + request->count; arg++)
        if (!hk_wire_is_word(*arg, "save") && !hk_wire_is_word(*arg, "nosave") && !hk_wire_is_word(*arg, "now") &&
            !hk_wire_is_word(*arg, "force"))
            return hk_wrong_syntax();
    hk_server_drain(request->server);
    request->peer->leaving = true;
    return HK_OK;
}

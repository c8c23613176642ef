/* The commands about a connection: greetings, the password, and names. */
#include "server/server.h"

#include "server/text.h"
#include <inttypes.h>

hk_status hk_run_ping(const hk_query *request) {
    if (request->count > 2) return hk_wrong_arity(request->command);
    if (request->count == 2) return hk_run_echo(request);
    hk_reply_literal(request->reply, "+PONG\r\n");
    return HK_OK;
}

hk_status hk_run_echo(const hk_query *request) {
    hk_reply_bulk(request->reply, request->args[1].data, request->args[1].length);
    return HK_OK;
}

hk_status hk_run_select(const hk_query *request) {
    int64_t number;
    HK_TRY(hk_arg_integer(request->args[1], &number));
    if (number != (int32_t)number)
        return hk_fail(HK_EINVAL, "value is out of range, value must between %d and %d", INT32_MIN, INT32_MAX);
    return number ? hk_fail(HK_EINVAL, "DB index is out of range") : hk_reply_ok(request->reply);
}

hk_status hk_run_ok(const hk_query *request) { return hk_reply_ok(request->reply); }

hk_status hk_run_quit(const hk_query *request) {
    request->peer->leaving = true;
    return hk_reply_ok(request->reply);
}

hk_status hk_run_reset(const hk_query *request) {
    hk_peer *peer = request->peer;
    hk_transaction_end(peer);
    free(peer->name);
    peer->name = NULL;
    peer->reply.resp3 = false;
    if (peer->trusted) peer->stranger_ns = hk_now_ns();
    peer->trusted = !request->server->options.password;
    hk_reply_status(request->reply, "RESET");
    return HK_OK;
}

/* In a time that depends only on the guess. */
static bool is_password(const char *password, hk_span guess) {
    size_t length = strlen(password);
    volatile uint8_t difference = length != guess.length;
    for (size_t i = 0; i < guess.length; i++) difference |= guess.data[i] ^ (uint8_t)password[i % length];
    return !difference;
}

/* Replies only to a wrong one, after which the connection rests. */
static bool log_in(const hk_query *request, hk_span user, hk_span guess) {
    enum { PENALTY_NS = 100000000 };
    const char *password = request->server->options.password;
    if (hk_same_string(user, hk_span_of("default")) && (!password || is_password(password, guess)))
        return request->peer->trusted = true;
    request->server->stats.wrong_passwords++;
    if (!request->peer->trusted) request->peer->resume_ns = hk_now_ns() + PENALTY_NS;
    hk_reply_error(request->reply, "WRONGPASS invalid username-password pair or user is disabled.");
    return false;
}

hk_status hk_run_auth(const hk_query *request) {
    if (request->count > 3) return hk_wrong_syntax();
    if (request->count == 2 && !request->server->options.password)
        return hk_fail(HK_EINVAL, "AUTH <password> called without any password configured for the default user. Are "
                                  "you sure your configuration is correct?");
    hk_span user = request->count == 3 ? request->args[1] : hk_span_of("default");
    return log_in(request, user, request->args[request->count - 1]) ? hk_reply_ok(request->reply) : HK_OK;
}

/* Names go into the lines of CLIENT LIST. */
static hk_status check_name(hk_span name, const char *what) {
    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] <= ' ' || name.data[i] > '~')
            return hk_fail(HK_EINVAL, "%s cannot contain spaces, newlines or special characters.", what);
    if (name.length <= HK_MAX_PEER_NAME_BYTES) return HK_OK;
    return hk_fail(HK_ELIMIT, "%s cannot be longer than %d bytes", what, HK_MAX_PEER_NAME_BYTES);
}

static hk_status keep_name(hk_span name, const char *what, char **kept) {
    HK_TRY(check_name(name, what));
    char *copy = name.length ? strndup((const char *)name.data, name.length) : NULL;
    if (name.length && !copy) return hk_fail(HK_ENOMEM, "out of host memory");
    free(*kept);
    *kept = copy;
    return HK_OK;
}

static hk_status describe_server(const hk_query *request) {
    hk_reply *reply = request->reply;
    hk_reply_map(reply, 7);
    hk_reply_string(reply, "server");
    hk_reply_string(reply, "redis");
    hk_reply_string(reply, "version");
    hk_reply_string(reply, HK_REDIS_VERSION);
    hk_reply_string(reply, "proto");
    hk_reply_integer(reply, reply->resp3 ? 3 : 2);
    hk_reply_string(reply, "id");
    hk_reply_integer(reply, (int64_t)request->peer->id);
    static const char *const rest[] = {"mode", "standalone", "role", "master", "modules"};
    for (size_t i = 0; i < HK_COUNT(rest); i++) hk_reply_string(reply, rest[i]);
    hk_reply_array(reply, 0);
    return HK_OK;
}

hk_status hk_run_hello(const hk_query *request) {
    hk_peer *peer = request->peer;
    int64_t protocol = peer->reply.resp3 ? 3 : 2;
    if (request->count > 1 && !hk_parse_int64(request->args[1], &protocol))
        return hk_fail(HK_EINVAL, "Protocol version is not an integer or out of range");
    if (protocol != 2 && protocol != 3) return hk_reply_error(request->reply, "NOPROTO unsupported protocol version");
    const hk_span *credentials = NULL, *name = NULL;
    for (size_t i = 2; i < request->count; i++) {
        const hk_span *arg = &request->args[i];
        if (hk_wire_is_word(*arg, "auth") && (i += 2) < request->count)
            credentials = arg + 1;
        else if (hk_wire_is_word(*arg, "setname") && ++i < request->count)
            HK_TRY(check_name(*(name = arg + 1), "Client names"));
        else
            return hk_fail(HK_EINVAL, "Syntax error in HELLO option '%.*s'", HK_SHOWN(*arg));
    }
    if (credentials && !log_in(request, credentials[0], credentials[1])) return HK_OK;
    if (!peer->trusted)
        return hk_reply_error(request->reply,
                              "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO "
                              "<proto> AUTH <user> <pass> option can be used to authenticate the client and select the "
                              "RESP protocol version at the same time");
    if (name) HK_TRY(keep_name(*name, "Client names", &peer->name));
    peer->reply.resp3 = protocol == 3;
    return describe_server(request);
}

hk_status hk_run_client_id(const hk_query *request) {
    return hk_reply_integer(request->reply, (int64_t)request->peer->id);
}

hk_status hk_run_client_getname(const hk_query *request) {
    if (request->peer->name)
        hk_reply_string(request->reply, request->peer->name);
    else
        hk_reply_null(request->reply);
    return HK_OK;
}

hk_status hk_run_client_setname(const hk_query *request) {
    HK_TRY(keep_name(request->args[2], "Client names", &request->peer->name));
    return hk_reply_ok(request->reply);
}

hk_status hk_run_client_setinfo(const hk_query *request) {
    hk_span given = request->args[2];
    bool is_name = hk_wire_is_word(given, "lib-name");
    if (!is_name && !hk_wire_is_word(given, "lib-ver"))
        return hk_fail(HK_EINVAL, "Unrecognized option '%.*s'", HK_SHOWN(given));
    char what[sizeof "lib-name"] = "";
    memcpy(what, given.data, given.length);
    HK_TRY(keep_name(request->args[3], what, is_name ? &request->peer->library : &request->peer->library_version));
    return hk_reply_ok(request->reply);
}

static const char *or_empty(const char *text) { return text ? text : ""; }

static void describe_peer(const hk_peer *peer, hk_reply *text) {
    uint64_t now = hk_now_ns();
    hk_text_print(text,
                  "id=%" PRIu64 " addr=%s fd=%d name=%s age=%" PRIu64 " idle=%" PRIu64
                  " db=0 multi=%d qbuf=%zu omem=%zu tot-mem=%zu user=default resp=%d lib-name=%s lib-ver=%s\n",
                  peer->id, peer->address, peer->fd, or_empty(peer->name), (now - peer->opened_ns) / 1000000000,
                  (now - peer->active_ns) / 1000000000, peer->transaction.open ? (int)peer->transaction.count : -1,
                  hk_peer_unread(peer), hk_peer_unsent(peer), peer->accounted, peer->reply.resp3 ? 3 : 2,
                  or_empty(peer->library), or_empty(peer->library_version));
}

hk_status hk_run_client_info(const hk_query *request) {
    hk_reply text = {.limit = request->reply->limit};
    describe_peer(request->peer, &text);
    return hk_text_send(&text, request->reply);
}

hk_status hk_run_client_list(const hk_query *request) {
    hk_reply text = {.limit = request->reply->limit};
    const hk_peer *peer;
    TAILQ_FOREACH (peer, &request->server->peers, in_all) describe_peer(peer, &text);
    return hk_text_send(&text, request->reply);
}

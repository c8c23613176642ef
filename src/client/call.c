/* A table call over the socket. No reply is long: a keyed read is cut into pieces, and any other large result is held
 * by the server and fetched a page at a time. */
#include "client/client.h"

#include <errno.h>
#include <time.h>

typedef struct {
    const hk_remote *remote;
    const hk_table_options *options;
    const hk_table_request *request;
    hk_message message, reply;
    size_t total; /* the capacity, which a reply overwrites */
    bool holds, crowded_out;
} call;

static size_t bytes_in(const hk_message *message) {
    size_t bytes = 0;
    for (size_t i = 0; i < message->count; i++) bytes = hk_size_add(bytes, message->parts[i].length);
    return bytes;
}

static hk_status fetch_page(hk_client_link *link, size_t part, size_t offset, hk_span page) {
    char text[3][HK_DECIMAL_BYTES];
    const size_t numbers[] = {part, offset, page.length};
    hk_span words[4] = {hk_span_of("HK.FETCH")};
    for (size_t i = 0; i < HK_COUNT(numbers); i++)
        words[i + 1] = (hk_span){(uint8_t *)text[i], hk_wire_print_number(numbers[i], text[i])};
    uint64_t length;
    HK_TRY(hk_link_send(link, words, HK_COUNT(words), NULL, 0));
    HK_TRY(hk_link_expect(link, '$', &length));
    if (length == page.length) return hk_link_read_bulk(link, page.data, length);
    return hk_link_senseless(link, "a page has the wrong length");
}

static hk_status fetch_held(hk_client_link *link, const hk_message *reply) {
    for (size_t i = 0; i < reply->count; i++) {
        hk_span part = reply->parts[i];
        for (size_t at = 0; at < part.length; at += HK_PAGE_BYTES)
            HK_TRY(fetch_page(link, i, at, (hk_span){part.data + at, hk_min(part.length - at, HK_PAGE_BYTES)}));
    }
    HK_TRY(hk_link_send(link, (hk_span[]){hk_span_of("HK.RELEASE")}, 1, NULL, 0));
    return hk_link_expect(link, '+', NULL);
}

/* Each is a string, or if the server holds it, a length. */
static hk_status read_parts(hk_client_link *link, call *c, size_t count) {
    char type = '$';
    if (count != c->reply.count) return hk_link_senseless(link, "it has the wrong number of parts");
    for (size_t i = 0; i < count; i++) {
        hk_reply_line line;
        HK_TRY(hk_link_read_line(link, &line));
        if (i == 0 && c->holds && line.type == ':') type = ':';
        HK_TRY(hk_link_check_line(link, &line, type, NULL, NULL));
        if (hk_wire_receive(&c->reply, i, line.number) != HK_OK) return hk_link_distrust(link);
        if (type == '$') HK_TRY(hk_link_read_bulk(link, c->reply.parts[i].data, line.number));
    }
    if (type == ':') HK_TRY(fetch_held(link, &c->reply));
    return hk_wire_accept(c->options, c->request, &c->reply) == HK_OK ? HK_OK : hk_link_distrust(link);
}

static hk_status exchange(hk_client_link *link, void *context) {
    call *c = context;
    const hk_operation *operation = &hk_operations[c->request->verb];
    if (c->request->total) *c->request->total = c->total;
    hk_wire_results(c->options, c->request, &c->reply);
    c->holds = !(operation->traits & HK_WRITES) && bytes_in(&c->reply) > HK_PAGE_BYTES;

    char command[32] = "HK.";
    stpcpy(command + 3, c->holds ? "HOLD" : operation->name);
    hk_span head[] = {hk_span_of(command), hk_span_of(c->remote->name), hk_span_of(operation->name)};
    HK_TRY(hk_link_send(link, head, 2 + c->holds, c->message.parts, c->message.count));
    hk_reply_line line;
    HK_TRY(hk_link_read_line(link, &line));
    c->crowded_out = line.type == '-' && line.text.length > 5 && !memcmp(line.text.data, "BUSY ", 5);
    HK_TRY(hk_link_check_line(link, &line, '*', c->options, c->request));
    hk_status status = read_parts(link, c, line.number);
    link->broken |= status != HK_OK;
    return status;
}

hk_status hk_remote_call(void *context, const hk_table_options *options, const hk_table_request *request) {
    const hk_remote *remote = context;
    call c;
    c.remote = remote, c.options = options, c.request = request;
    c.total = request->total ? *request->total : 0;
    hk_wire_encode(options, request, &c.message);
    for (size_t i = 0; i < c.message.count; i++)
        if (c.message.parts[i].length > HK_MAX_SENT_BYTES)
            return hk_fail(HK_ELIMIT, "an array has %zu bytes, and a server takes %zu in one call; split the batch",
                           c.message.parts[i].length, HK_MAX_SENT_BYTES);
    enum { MOST_BYTES = 2 * HK_MAX_SENT_BYTES - 4096 }; /* The rest of a request is its framing. */
    if (bytes_in(&c.message) > MOST_BYTES)
        return hk_fail(HK_ELIMIT, "the arrays have %zu bytes, and a server takes %d in one call; split the batch",
                       bytes_in(&c.message), MOST_BYTES);
    /* The server may be holding all that it can for other clients. */
    enum { PAUSE_MS = 20 };
    for (size_t waited_ms = 0;; waited_ms += PAUSE_MS) {
        c.crowded_out = false;
        hk_status status =
            hk_client_exchange(remote->client, hk_operations[request->verb].traits & HK_WRITES, exchange, &c);
        if (!c.crowded_out) return status;
        if (waited_ms >= remote->client->endpoint.timeout_ms)
            return hk_fail(HK_ETIMEOUT, "timed out: %s", hk_last_error());
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
    }
}

/* Creating, opening, listing and dropping a server's tables. */
#include "client/ring.h"
#include "table/table.h"

#include <errno.h>

/* Every call on a server's table comes here, checked, and with its arrays in host memory. */
static hk_status perform(void *context, const hk_table_options *options, const hk_table_request *request) {
    bool served;
    hk_status status = hk_remote_read(context, options, request, &served);
    return served ? status : hk_perform_in_pieces(hk_remote_call, context, options, request, HK_PAGE_BYTES);
}

static void close_remote(void *context) {
    hk_remote *remote = context;
    hk_client_close(remote->client);
    free(remote);
}

static hk_status make_handle(hk_client *client, const char *name, const hk_table_options *options, hk_table **table) {
    hk_remote *remote;
    HK_TRY(hk_malloc(sizeof *remote + strlen(name) + 1, 1, &remote));
    memset(remote, 0, sizeof *remote);
    stpcpy(remote->name, name);
    hk_client_retain(remote->client = client);
    hk_status status = hk_table_create_elsewhere(options, (hk_delegate){perform, close_remote, remote}, table);
    if (status != HK_OK) close_remote(remote);
    return status;
}

/* A command of words, whose reply is a list of them. */
typedef struct {
    hk_span head[3];
    size_t head_count;
    hk_strings words; /* the rest of the command */
    hk_strings reply;
    hk_buffer spans;
} inquiry;

static hk_status inquire(hk_client_link *link, void *context) {
    inquiry *q = context;
    HK_TRY(hk_link_send(link, q->head, q->head_count, (hk_span *)q->spans.data, q->words.count));
    return hk_link_read_strings(link, &q->reply);
}

/* Passes `status` on. */
static hk_status end_inquiry(inquiry *q, hk_status status) {
    hk_strings_free(&q->words);
    hk_strings_free(&q->reply);
    hk_buffer_free(&q->spans);
    return status;
}

/* The reply describes the table. */
static hk_status open_by(inquiry *q, hk_client *client, const char *name, bool writes, hk_table **table) {
    HK_TRY(hk_wire_list_parts(&q->words, &q->spans));
    HK_TRY(hk_client_exchange(client, writes, inquire, q));
    HK_TRY(hk_wire_list_parts(&q->reply, &q->spans));
    hk_table_options options;
    hk_buffer names = {0};
    hk_status status = hk_wire_parse_options((hk_span *)q->spans.data, q->reply.count, &options, &names);
    if (status == HK_OK) status = make_handle(client, name, &options, table);
    hk_buffer_free(&names);
    if (status == HK_OK || status == HK_ENOMEM) return status;
    errno = EPROTO;
    return hk_fail(HK_EIO, "%s describes a table that this release cannot use: %s", client->endpoint.name,
                   hk_last_error());
}

static hk_status check_arguments(const hk_client *client, const char *name, hk_table **table) {
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    *table = NULL;
    return client && name ? HK_OK : hk_fail(HK_EINVAL, "%s is NULL", client ? "name" : "client");
}

hk_status hk_client_create_table(hk_client *client, const char *name, const hk_table_options *options, bool exist_ok,
                                 hk_table **table) {
    HK_TRY(check_arguments(client, name, table));
    hk_table_options wanted;
    HK_TRY(hk_copy_options(&wanted, sizeof wanted, options));
    HK_TRY(hk_table_check_options(&wanted));
    inquiry q = {.head = {hk_span_of("HK.CREATE"), hk_span_of(name), hk_span_of("EXISTOK")},
                 .head_count = 2 + exist_ok};
    hk_status status = hk_wire_encode_options(&wanted, &q.words);
    return end_inquiry(&q, status == HK_OK ? open_by(&q, client, name, true, table) : status);
}

hk_status hk_client_open_table(hk_client *client, const char *name, hk_table **table) {
    HK_TRY(check_arguments(client, name, table));
    inquiry q = {.head = {hk_span_of("HK.DESCRIBE"), hk_span_of(name)}, .head_count = 2};
    return end_inquiry(&q, open_by(&q, client, name, false, table));
}

static hk_status drop(hk_client_link *link, void *context) {
    inquiry *q = context;
    HK_TRY(hk_link_send(link, q->head, q->head_count, NULL, 0));
    return hk_link_expect(link, '+', NULL);
}

hk_status hk_client_drop_table(hk_client *client, const char *name, bool missing_ok) {
    HK_TRY(check_arguments(client, name, &(hk_table *){0}));
    inquiry q = {.head = {hk_span_of("HK.DROP"), hk_span_of(name), hk_span_of("MISSINGOK")},
                 .head_count = 2 + missing_ok};
    return hk_client_exchange(client, true, drop, &q);
}

static hk_status give_names(const hk_strings *found, hk_bytes *names, size_t *n) {
    bool fits = found->count <= *n && found->data.size <= names->size;
    *n = found->count;
    names->size = found->data.size;
    if (!fits) return hk_fail(HK_ESPACE, "there is too little room for %zu names of %zu bytes", *n, names->size);
    names->offsets[0] = 0;
    if (*n) memcpy(names->offsets, found->offsets.data, found->offsets.size);
    if (names->size) memcpy(names->data, found->data.data, names->size);
    return HK_OK;
}

hk_status hk_client_list_tables(hk_client *client, hk_bytes *names, size_t *n) {
    if (!client || !n || !names || !names->offsets || (names->size && !names->data))
        return hk_fail(HK_EINVAL, "client, names or n is NULL");
    inquiry q = {.head = {hk_span_of("HK.LIST")}, .head_count = 1};
    hk_status status = hk_client_exchange(client, false, inquire, &q);
    return end_inquiry(&q, status == HK_OK ? give_names(&q.reply, names, n) : status);
}

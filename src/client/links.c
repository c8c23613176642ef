/* A client's life, and its links: one for each call in progress, kept for the next. */
#include "client/ring.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

enum { DEFAULT_TIMEOUT_MS = 30000, MOST_LINKS_KEPT = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static hk_client *clients;

static void free_links(hk_client_link *link) {
    int cause = errno;
    for (hk_client_link *next; link; link = next) {
        next = link->next;
        if (link->fd >= 0) close(link->fd);
        hk_link_ring_free(link->ring);
        hk_buffer_free(&link->output);
        free(link);
    }
    errno = cause;
}

static void before_fork(void) { pthread_mutex_lock(&lock); }
static void in_parent(void) { pthread_mutex_unlock(&lock); }

/* The sockets are the parent's. A busy link's buffer may have been in the middle of growing, and is left alone. */
static void in_child(void) {
    for (hk_client *client = clients; client; client = client->next) {
        for (hk_client_link *link = client->links; link; link = link->next)
            if (link->busy) link->output = (hk_buffer){0};
        free_links(client->links);
        client->links = NULL;
    }
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

static hk_client_link *take_idle(hk_client *client) {
    pthread_mutex_lock(&lock);
    hk_client_link *link = client->links;
    while (link && link->busy) link = link->next;
    if (link) link->busy = true;
    pthread_mutex_unlock(&lock);
    return link;
}

static hk_status take_new(hk_client *client, hk_client_link **made) {
    HK_TRY(hk_malloc(1, sizeof **made, made));
    hk_client_link *link = memset(*made, 0, offsetof(hk_client_link, input));
    link->endpoint = &client->endpoint;
    link->fd = -1;
    link->busy = true;
    pthread_mutex_lock(&lock);
    link->next = client->links;
    client->links = link;
    pthread_mutex_unlock(&lock);
    return HK_OK;
}

static void give_back(hk_client *client, hk_client_link *link) {
    size_t place = 0;
    pthread_mutex_lock(&lock);
    hk_client_link **at = &client->links;
    for (; *at != link; at = &(*at)->next) place++;
    link->busy = false;
    if (link->broken || link->start != link->end || place >= MOST_LINKS_KEPT) {
        *at = link->next;
        link->next = NULL;
        free_links(link);
    }
    pthread_mutex_unlock(&lock);
}

static hk_status finish(hk_client *client, hk_client_link *link, bool writes, hk_status status) {
    bool in_doubt = writes && link->broken && link->sent;
    give_back(client, link);
    return in_doubt ? hk_fail(status, "%s; the outcome of the write is unknown", hk_last_error()) : status;
}

hk_status hk_client_exchange(hk_client *client, bool writes, hk_exchange *exchange, void *context) {
    hk_client_link *link = take_idle(client);
    /* A write cannot be repeated, so it first looks for a server that has gone away since the last call. */
    if (link && !(link->broken = writes && hk_link_has_ended(link))) {
        hk_status status = exchange(link, context);
        bool was_lost = link->broken && status == HK_EIO && errno != EPROTO;
        if (!was_lost || (writes && link->sent)) return finish(client, link, writes, status);
    }
    if (link) give_back(client, link);
    HK_TRY(take_new(client, &link));
    hk_status status = hk_link_connect(link);
    return finish(client, link, writes, status == HK_OK ? exchange(link, context) : status);
}

static hk_status say_nothing(hk_client_link *link, void *context) {
    (void)link, (void)context;
    return HK_OK;
}

static hk_status set_up(hk_client *client, const char *address, const hk_client_options *theirs) {
    hk_client_options options;
    HK_TRY(hk_copy_options(&options, sizeof options, theirs));
    HK_TRY(hk_endpoint_parse(&client->endpoint, address));
    client->endpoint.timeout_ms = options.timeout_ms ? options.timeout_ms : DEFAULT_TIMEOUT_MS;
    if (options.password) {
        HK_TRY(hk_malloc(strlen(options.password) + 1, 1, &client->endpoint.password));
        stpcpy(client->endpoint.password, options.password);
    }
    return hk_client_exchange(client, false, say_nothing, NULL);
}

hk_status hk_client_open(const char *address, const hk_client_options *options, hk_client **opened) {
    if (opened) *opened = NULL;
    if (!opened || !address) return hk_fail(HK_EINVAL, "%s is NULL", opened ? "address" : "client");
    hk_client *client;
    HK_TRY(hk_malloc(1, sizeof *client, &client));
    pthread_mutex_lock(&lock);
    *client = (hk_client){.references = 1, .next = clients};
    clients = client;
    pthread_mutex_unlock(&lock);
    hk_status status = set_up(client, address, options);
    if (status == HK_OK)
        *opened = client;
    else
        hk_client_close(client);
    return status;
}

void hk_client_retain(hk_client *client) {
    pthread_mutex_lock(&lock);
    client->references++;
    pthread_mutex_unlock(&lock);
}

void hk_client_close(hk_client *client) {
    if (!client) return;
    pthread_mutex_lock(&lock);
    if (--client->references == 0) {
        hk_client **at = &clients;
        while (*at != client) at = &(*at)->next;
        *at = client->next;
        free_links(client->links);
        char *password = client->endpoint.password;
        if (password) explicit_bzero(password, strlen(password));
        free(password);
        free(client);
    }
    pthread_mutex_unlock(&lock);
}

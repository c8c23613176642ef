/* Load for a RESP server on this host, which compares every byte of every reply with what it must be.
 * Usage: server_load PORT COMMAND KEYS WIDTH DEPTH CONNECTIONS THREADS SECONDS
 *
 * A connection sends DEPTH commands of WIDTH random keys, and waits for their replies. With SECONDS 0, each key is
 * named once instead. A key has 16 bytes, or in a typed table the last 8 of them, and its value is all 16 four times.
 * It prints keys a second, then the median, 99th percentile and longest of the round trips in microseconds. */
#include "base/buffer.h"
#include "base/mix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { KEY_BYTES = 16, COPIES = 4, VALUE_BYTES = COPIES * KEY_BYTES, MOST = 256 };

/* Bytes to send or expect, and the places in them of each key and of each value. */
typedef struct {
    hk_buffer bytes, keys, values;
} form;

typedef struct {
    int fd;
    form request, reply;
    char *received;
    size_t sent, got;
    uint64_t started_ns;
} connection;

typedef struct {
    pthread_t thread;
    connection *connections;
    size_t count, done;
    uint64_t seed, draws;
    hk_buffer latencies_ns;
} worker;

static struct {
    const char *command;
    size_t keys, key_bytes, width, depth;
    uint64_t end_ns;
    _Atomic size_t next_key;
} load;

static void check(bool holds, const char *what) {
    if (holds) return;
    (void)fprintf(stderr, "server_load: %s\n", what);
    exit(1);
}

static void add(form *to, const char *format, size_t number) {
    char text[64];
    int length = snprintf(text, sizeof text, format, number);
    check(hk_buffer_append(&to->bytes, text, (size_t)length) == HK_OK, "no memory");
}

/* One bulk string of that many keys or values. */
static void add_blanks(form *to, hk_buffer *places, size_t bytes, size_t count) {
    add(to, "$%zu\r\n", bytes * count);
    for (size_t i = 0; i < count; i++)
        check(hk_buffer_append(places, &to->bytes.size, sizeof(size_t)) == HK_OK &&
                  hk_buffer_resize(&to->bytes, to->bytes.size + bytes) == HK_OK,
              "no memory");
    add(to, "\r\n", 0);
}

static void add_command(form *request, form *reply) {
    bool is_typed = *load.command == 'H', writes = strstr(load.command, "SET") || strstr(load.command, "PUT");
    size_t strings = is_typed ? 1 : load.width, each = load.width / strings;
    add(request, "*%zu\r\n", 1 + is_typed + strings * (1 + writes));
    add(request, "$%zu\r\n", strlen(load.command));
    add(request, load.command, 0);
    add(request, is_typed ? "\r\n$5\r\nitems\r\n" : "\r\n", 0);
    if (writes) add(reply, is_typed ? "*0\r\n" : "+OK\r\n", 0);
    if (!writes && *load.command != 'G') add(reply, "*%zu\r\n", is_typed ? 2 : strings);
    for (size_t i = 0; i < strings; i++) {
        form *with_values = writes ? request : reply;
        add_blanks(request, &request->keys, load.key_bytes, each);
        add_blanks(with_values, &with_values->values, VALUE_BYTES, each);
    }
    if (writes || !is_typed) return;
    add(reply, "$%zu\r\n", each);
    for (size_t i = 0; i < each; i++) add(reply, "\1", 0);
    add(reply, "\r\n", 0);
}

static void connect_to(connection *link, int port) {
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    link->fd = socket(AF_INET, SOCK_STREAM, 0);
    check(link->fd >= 0 && connect(link->fd, (struct sockaddr *)&address, sizeof address) == 0, "cannot connect");
    (void)setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    for (size_t i = 0; i < load.depth; i++) add_command(&link->request, &link->reply);
    check(hk_malloc(link->reply.bytes.size, 1, &link->received) == HK_OK, "no memory");
}

/* False when the run is over. */
static bool begin_round(worker *self, connection *link) {
    size_t count = load.width * load.depth, first = load.end_ns ? 0 : (load.next_key += count) - count;
    if (load.end_ns ? hk_now_ns() > load.end_ns : first >= load.keys) return false;
    form *with_values = link->request.values.size ? &link->request : &link->reply;
    for (size_t i = 0; i < count; i++) {
        size_t number =
            load.end_ns ? hk_mul_high(hk_random_at(self->seed, self->draws++), load.keys) : (first + i) % load.keys;
        char key[KEY_BYTES] = "hotkeel:";
        for (int digit = 0; digit < 8; digit++) key[KEY_BYTES - 1 - digit] = (char)('a' + (number >> 4 * digit & 15));
        memcpy(link->request.bytes.data + ((size_t *)link->request.keys.data)[i], key + KEY_BYTES - load.key_bytes,
               load.key_bytes);
        char *value = with_values->bytes.data + ((size_t *)with_values->values.data)[i];
        for (size_t copy = 0; copy < COPIES; copy++) memcpy(value + copy * KEY_BYTES, key, KEY_BYTES);
    }
    link->sent = link->got = 0;
    link->started_ns = hk_now_ns();
    return true;
}

/* Returns what to wait for, or 0 at the end. */
static short advance(worker *self, connection *link, bool can_read) {
    const hk_buffer *request = &link->request.bytes, *reply = &link->reply.bytes;
    if (can_read) {
        ssize_t got = recv(link->fd, link->received + link->got, reply->size - link->got, MSG_DONTWAIT);
        check(got > 0, "the connection was lost");
        check(memcmp(link->received + link->got, reply->data + link->got, (size_t)got) == 0, "a reply is wrong");
        link->got += (size_t)got;
    }
    if (link->got == reply->size) {
        uint64_t ns = hk_now_ns() - link->started_ns;
        check(hk_buffer_append(&self->latencies_ns, &ns, sizeof ns) == HK_OK, "no memory");
        self->done += load.width * load.depth;
        if (!begin_round(self, link)) return 0;
    }
    if (link->sent < request->size) {
        ssize_t sent = send(link->fd, request->data + link->sent, request->size - link->sent, MSG_DONTWAIT);
        check(sent > 0 || errno == EAGAIN, "the connection was lost");
        link->sent += sent > 0 ? (size_t)sent : 0;
    }
    return link->sent < request->size ? POLLIN | POLLOUT : POLLIN;
}

static void *work(void *context) {
    enum { PATIENCE_MS = 30000 };
    worker *self = context;
    struct pollfd polled[MOST];
    size_t open = 0;
    for (size_t i = 0; i < self->count; i++) {
        bool begun = begin_round(self, &self->connections[i]);
        polled[i] = (struct pollfd){begun ? self->connections[i].fd : -1, POLLOUT, 0};
        open += begun;
    }
    while (open) {
        check(poll(polled, self->count, PATIENCE_MS) > 0, "the server is silent");
        for (size_t i = 0; i < self->count; i++) {
            if (!polled[i].revents) continue;
            polled[i].events = advance(self, &self->connections[i], polled[i].revents & ~POLLOUT);
            if (!polled[i].events) polled[i].fd = -1, open--;
        }
    }
    return NULL;
}

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

int main(int argc, char **argv) {
    static connection connections[MOST];
    static worker workers[MOST];
    check(argc == 9, "usage: server_load PORT COMMAND KEYS WIDTH DEPTH CONNECTIONS THREADS SECONDS");
    load.command = argv[2];
    load.key_bytes = *load.command == 'H' ? sizeof(int64_t) : KEY_BYTES;
    load.keys = strtoul(argv[3], NULL, 10);
    load.width = strtoul(argv[4], NULL, 10);
    load.depth = strtoul(argv[5], NULL, 10);
    size_t count = strtoul(argv[6], NULL, 10), threads = hk_min(strtoul(argv[7], NULL, 10), count), done = 0;
    check(load.keys && load.width && load.depth && threads && count <= MOST, "a number is out of range");
    for (size_t i = 0; i < count; i++) connect_to(&connections[i], (int)strtol(argv[1], NULL, 10));
    uint64_t start_ns = hk_now_ns(), run_ns = (uint64_t)(strtod(argv[8], NULL) * 1e9);
    load.end_ns = run_ns ? start_ns + run_ns : 0;
    for (size_t t = 0; t < threads; t++) {
        size_t first = t * count / threads;
        workers[t] = (worker){
            .connections = connections + first, .count = (t + 1) * count / threads - first, .seed = start_ns + t};
        check(pthread_create(&workers[t].thread, NULL, work, &workers[t]) == 0, "cannot start a thread");
    }
    for (size_t t = 0; t < threads; t++) pthread_join(workers[t].thread, NULL);
    double seconds = (double)(hk_now_ns() - start_ns) / 1e9;
    hk_buffer all = {0};
    for (worker *each = workers; each < workers + threads; done += each++->done)
        check(hk_buffer_append(&all, each->latencies_ns.data, each->latencies_ns.size) == HK_OK, "no memory");
    uint64_t *ns = (uint64_t *)all.data;
    size_t rounds = all.size / sizeof *ns;
    check(rounds, "no round finished");
    qsort(ns, rounds, sizeof *ns, ascending);
    uint64_t median = ns[rounds / 2], tail = ns[rounds * 99 / 100];
    printf("%.0f %.1f %.1f %.0f\n", (double)done / seconds, (double)median / 1e3, (double)tail / 1e3,
           (double)ns[rounds - 1] / 1e3);
    hk_buffer_free(&all);
    return 0;
}

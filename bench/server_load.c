/* Load for a RESP server on this host, which checks every byte of every reply.
 * Usage: server_load PORT REQUEST REPLY KEYS SKEW CONNECTIONS THREADS SECONDS
 *
 * Each connection sends the bytes of the file REQUEST, and waits for those of the file REPLY. In the request, each
 * @@@@@@@@ becomes the digits of a random key below KEYS, and each ######## repeats the last. In the reply, the nth
 * ######## is the nth key, and ? is any byte. A reply that begins with ... is anything but an error, up to the rest.
 * A key is KEYS * u^SKEW, for a uniform u. With SECONDS 0, each is named once instead.
 * It prints round trips a second, then their median, 99th percentile and longest time in microseconds. */
#include "base/buffer.h"
#include "base/mix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { DIGITS = 8, READ_BYTES = 256 << 10, MOST_THREADS = 64 };

typedef struct {
    size_t at, key;
} blank;

typedef struct {
    hk_buffer bytes, blanks;
} form;

typedef struct {
    int fd;
    bool awaits_room;
    char *request, *reply;
    size_t sent, got;
    uint64_t started_ns;
} connection;

typedef struct {
    pthread_t thread;
    connection *connections;
    size_t count;
    int poller;
    uint64_t seed, draws;
    hk_buffer digits, latencies_ns;
    char received[READ_BYTES];
} worker;

static struct {
    form request, reply;
    bool reply_is_open;
    size_t keys, skew, keys_a_round;
    uint64_t end_ns;
    _Atomic size_t next_key;
} load;

static void check(bool holds, const char *what) {
    if (holds) return;
    (void)fprintf(stderr, "server_load: %s\n", what);
    exit(1);
}

static void need(hk_status status) { check(status == HK_OK, "no memory"); }

/* Gives the number of keys. `fresh` is the mark that stands for a new one. */
static size_t read_form(const char *path, const char *fresh, form *to) {
    FILE *file = fopen(path, "rb");
    check(file, "cannot read a form");
    for (size_t got = 1; got; to->bytes.size += got) {
        need(hk_buffer_room(&to->bytes, READ_BYTES));
        got = fread(to->bytes.data + to->bytes.size, 1, READ_BYTES, file);
    }
    (void)fclose(file);
    size_t keys = 0;
    for (size_t at = 0; at + DIGITS <= to->bytes.size; at++) {
        bool is_fresh = !memcmp(to->bytes.data + at, fresh, DIGITS);
        if (!is_fresh && memcmp(to->bytes.data + at, "########", DIGITS) != 0) continue;
        keys += is_fresh;
        need(hk_buffer_append(&to->blanks, &(blank){at, keys - 1}, sizeof(blank)));
        at += DIGITS - 1;
    }
    return keys;
}

static char *copy_of(const form *model) {
    hk_buffer copy = {0};
    need(hk_buffer_append(&copy, model->bytes.data, model->bytes.size));
    return copy.data;
}

static void connect_to(connection *link, int port) {
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    link->fd = socket(AF_INET, SOCK_STREAM, 0);
    check(link->fd >= 0 && connect(link->fd, (struct sockaddr *)&address, sizeof address) == 0, "cannot connect");
    (void)setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->request = copy_of(&load.request);
    link->reply = copy_of(&load.reply);
}

static size_t draw_key(worker *self) {
    uint64_t u = hk_random_at(self->seed, self->draws++), number = load.keys;
    for (size_t power = 0; power < load.skew; power++) number = hk_mul_high(u, number);
    return number;
}

static void fill_blanks(const worker *self, const form *model, char *bytes) {
    const blank *blanks = (const blank *)model->blanks.data;
    for (size_t i = 0; i < model->blanks.size / sizeof *blanks; i++)
        memcpy(bytes + blanks[i].at, self->digits.data + blanks[i].key * DIGITS, DIGITS);
}

static void send_more(worker *self, connection *link) {
    ssize_t sent = send(link->fd, link->request + link->sent, load.request.bytes.size - link->sent, MSG_DONTWAIT);
    check(sent > 0 || errno == EAGAIN, "the connection was lost");
    link->sent += sent > 0 ? (size_t)sent : 0;
    if (link->awaits_room == (link->sent < load.request.bytes.size)) return;
    link->awaits_room = !link->awaits_room;
    epoll_ctl(self->poller, EPOLL_CTL_MOD, link->fd,
              &(struct epoll_event){link->awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN, {.ptr = link}});
}

/* False when the run is over. */
static bool begin_round(worker *self, connection *link) {
    size_t count = load.keys_a_round, first = load.end_ns ? 0 : (load.next_key += count) - count;
    if (load.end_ns ? link->started_ns && hk_now_ns() > load.end_ns : first >= load.keys) return false;
    for (size_t i = 0; i < count; i++) {
        size_t number = load.end_ns ? draw_key(self) : (first + i) % load.keys;
        for (size_t digit = DIGITS; digit--; number /= 10)
            self->digits.data[i * DIGITS + digit] = (char)('0' + number % 10);
    }
    fill_blanks(self, &load.request, link->request);
    fill_blanks(self, &load.reply, link->reply);
    link->sent = link->got = 0;
    link->started_ns = hk_now_ns();
    send_more(self, link);
    return true;
}

static bool fits(const char *got, const char *wanted, size_t bytes) {
    if (!memcmp(got, wanted, bytes)) return true;
    bool differs = false;
    for (size_t i = 0; i < bytes; i++) differs |= got[i] != wanted[i] && wanted[i] != '?';
    return !differs;
}

/* True once the reply is whole. The link's copy of an open reply holds the last bytes received. */
static bool receive_more(worker *self, connection *link) {
    size_t size = load.reply.bytes.size, before = link->got;
    ssize_t result = recv(link->fd, self->received, READ_BYTES, MSG_DONTWAIT);
    check(result > 0, "the connection was lost");
    size_t got = (size_t)result, fresh = hk_min(got, size);
    link->got += got;
    if (!load.reply_is_open) {
        check(link->got <= size && fits(self->received, link->reply + before, got), "a reply is wrong");
        return link->got == size;
    }
    check(before || *self->received != '-', "a reply is an error");
    memmove(link->reply, link->reply + fresh, size - fresh);
    memcpy(link->reply + size - fresh, self->received + got - fresh, fresh);
    return link->got >= size && !memcmp(link->reply + 3, load.reply.bytes.data + 3, size - 3);
}

static void *work(void *context) {
    enum { PATIENCE_MS = 30000, AT_ONCE = 64 };
    worker *self = context;
    size_t open = 0;
    need(hk_buffer_resize(&self->digits, load.keys_a_round * DIGITS));
    self->poller = epoll_create1(0);
    for (connection *link = self->connections; link < self->connections + self->count; link++) {
        check(!epoll_ctl(self->poller, EPOLL_CTL_ADD, link->fd, &(struct epoll_event){EPOLLIN, {.ptr = link}}),
              "cannot poll");
        open += begin_round(self, link);
    }
    while (open) {
        struct epoll_event events[AT_ONCE];
        int count = epoll_wait(self->poller, events, AT_ONCE, PATIENCE_MS);
        check(count > 0, "the server is silent");
        for (const struct epoll_event *event = events; event < events + count; event++) {
            connection *link = event->data.ptr;
            if (event->events & EPOLLOUT) send_more(self, link);
            if (!(event->events & ~EPOLLOUT) || !receive_more(self, link)) continue;
            need(hk_buffer_append(&self->latencies_ns, &(uint64_t){hk_now_ns() - link->started_ns}, sizeof(uint64_t)));
            open -= !begin_round(self, link);
        }
    }
    return NULL;
}

static int ascending(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void report(const worker *workers, size_t threads, double seconds) {
    hk_buffer all = {0};
    for (size_t t = 0; t < threads; t++)
        need(hk_buffer_append(&all, workers[t].latencies_ns.data, workers[t].latencies_ns.size));
    uint64_t *ns = (uint64_t *)all.data;
    size_t rounds = all.size / sizeof *ns;
    check(rounds, "no round finished");
    qsort(ns, rounds, sizeof *ns, ascending);
    uint64_t median = ns[rounds / 2], tail = ns[rounds * 99 / 100];
    printf("%.3f %.1f %.1f %.0f\n", (double)rounds / seconds, (double)median / 1e3, (double)tail / 1e3,
           (double)ns[rounds - 1] / 1e3);
    hk_buffer_free(&all);
}

int main(int argc, char **argv) {
    static worker workers[MOST_THREADS];
    static connection *connections;
    check(argc == 9, "usage: server_load PORT REQUEST REPLY KEYS SKEW CONNECTIONS THREADS SECONDS");
    load.keys_a_round = read_form(argv[2], "@@@@@@@@", &load.request);
    check(read_form(argv[3], "########", &load.reply) <= load.keys_a_round, "the reply has too many keys");
    load.reply_is_open = load.reply.bytes.size > 3 && !memcmp(load.reply.bytes.data, "...", 3);
    load.keys = strtoul(argv[4], NULL, 10);
    load.skew = strtoul(argv[5], NULL, 10);
    size_t count = strtoul(argv[6], NULL, 10), threads = hk_min(strtoul(argv[7], NULL, 10), count);
    check(load.keys && load.skew && threads && threads <= MOST_THREADS, "a number is out of range");
    check((connections = calloc(count, sizeof *connections)), "no memory");
    for (size_t i = 0; i < count; i++) connect_to(&connections[i], (int)strtol(argv[1], NULL, 10));
    uint64_t start_ns = hk_now_ns(), run_ns = (uint64_t)(strtod(argv[8], NULL) * 1e9);
    load.end_ns = run_ns ? start_ns + run_ns : 0;
    for (size_t t = 0; t < threads; t++) {
        size_t first = t * count / threads;
        workers[t].connections = connections + first;
        workers[t].count = (t + 1) * count / threads - first;
        workers[t].seed = start_ns + t;
        check(pthread_create(&workers[t].thread, NULL, work, &workers[t]) == 0, "cannot start a thread");
    }
    for (size_t t = 0; t < threads; t++) pthread_join(workers[t].thread, NULL);
    report(workers, threads, (double)(hk_now_ns() - start_ns) / 1e9);
    return 0;
}

#include "server/server.h"

#include "device/threads.h"
#include <errno.h>
#include <event2/event.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LEAST_READ_BYTES = 4 << 10,
    FIRST_INPUT_BYTES = 16 << 10,
    MOST_READ_BYTES = 256 << 10,
    AHEAD_BYTES = 256 << 10, /* With more unread, reading stops while the server is the one that is behind. */
};

void hk_peer_enqueue(hk_peer *peer, hk_peer_queue *queue) {
    if (peer->dead) return;
    if (peer->queue) TAILQ_REMOVE(peer->queue, peer, in_queue);
    peer->queue = queue;
    if (queue) TAILQ_INSERT_TAIL(queue, peer, in_queue);
}

void hk_peers_wake(hk_server *server) {
    while (!TAILQ_EMPTY(&server->parked)) hk_peer_enqueue(TAILQ_FIRST(&server->parked), &server->ready);
}

static void resume(hk_peer *peer) {
    if (!peer->queue && hk_peer_unsent(peer) <= HK_BACKLOG_BYTES) hk_peer_enqueue(peer, &peer->server->ready);
}

static void account(hk_peer *peer) {
    size_t bytes = peer->dead ? 0 : peer->input.capacity + peer->reply.bytes.capacity + peer->queued.capacity;
    peer->server->buffered_bytes += bytes - peer->accounted;
    peer->accounted = bytes;
}

void hk_peer_close(hk_peer *peer) {
    hk_server *server = peer->server;
    if (peer->dead) return;
    hk_peer_enqueue(peer, &server->dead);
    peer->dead = true;
    TAILQ_REMOVE(&server->peers, peer, in_all);
    server->peer_count--;
    account(peer);
    if (peer->readable) event_free(peer->readable);
    if (peer->writable) event_free(peer->writable);
    close(peer->fd);
    if (peer->passed_fd >= 0) close(peer->passed_fd);
    hk_calls_release(&server->calls, peer->id);
    hk_watch_forget(&server->keyspace.watches, &peer->watcher);
    hk_buffer_free(&peer->reply.bytes);
    hk_loans_free(&peer->reply.loans);
    peer->sent = 0;
}

void hk_peers_reap(hk_server *server) {
    for (hk_peer *peer = TAILQ_FIRST(&server->dead), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, in_queue);
        if (peer->role != HK_OUTSIDER) continue;
        TAILQ_REMOVE(&server->dead, peer, in_queue);
        if (peer->detach) peer->detach(peer->attachment);
        hk_buffer_free(&peer->input);
        hk_buffer_free(&peer->reply.bytes);
        hk_loans_free(&peer->reply.loans);
        hk_buffer_free(&peer->queued);
        free(peer->name);
        free(peer->library);
        free(peer->library_version);
        free(peer);
    }
}

/* Frees the buffers that hold nothing. */
static void trim(hk_peer *peer) {
    if (peer->role != HK_OUTSIDER) return;
    if (!hk_peer_unread(peer)) hk_buffer_free(&peer->input), peer->consumed = 0;
    if (!hk_peer_unsent(peer)) hk_buffer_free(&peer->reply.bytes), peer->sent = 0;
    if (!peer->transaction.open) hk_buffer_free(&peer->queued);
    account(peer);
}

void hk_peer_evict(hk_peer *peer, const char *why) {
    bool is_owed_replies = peer->role != HK_OUTSIDER || peer->resume_ns || hk_peer_unsent(peer);
    if (!is_owed_replies) (void)send(peer->fd, why, strlen(why), MSG_NOSIGNAL);
    peer->server->stats.evicted_clients++;
    hk_peer_close(peer);
}

/* Strangers go first, so that they cannot crowd out a client that has the password. */
static bool is_evicted_before(const hk_peer *a, const hk_peer *b) {
    bool a_is_strange = !a->trusted && a->accounted, b_is_strange = !b->trusted && b->accounted;
    return a_is_strange != b_is_strange ? a_is_strange : a->accounted > b->accounted;
}

static void keep_to_budget(hk_server *server) {
    hk_peer *peer;
    if (server->buffered_bytes <= server->options.buffer_bytes) return;
    TAILQ_FOREACH (peer, &server->peers, in_all) trim(peer);
    while (server->buffered_bytes > server->options.buffer_bytes) {
        hk_peer *largest = TAILQ_FIRST(&server->peers);
        TAILQ_FOREACH (peer, &server->peers, in_all)
            if (is_evicted_before(peer, largest)) largest = peer;
        hk_peer_evict(largest, "-LIMIT the clients' buffers are past the server's --buffer-mb, and this connection's "
                               "are the largest\r\n");
    }
}

static void watch_for(struct event *event, bool *watching, bool wanted) {
    if (wanted != *watching) *watching = wanted ? event_add(event, NULL) == 0 : event_del(event) != 0;
}

/* A client that has not read its replies is still read from, since it may be sending a whole pipeline first. */
static void after_transfer(hk_peer *peer) {
    bool is_ahead = hk_peer_unread(peer) >= AHEAD_BYTES && (peer->queue || peer->role || !peer->trusted);
    watch_for(peer->readable, &peer->reading, !peer->ended && !is_ahead);
    account(peer);
    keep_to_budget(peer->server);
}

/* Moves the rest to the front, if that costs no more than the bytes dropped did. */
static void drop_front(hk_buffer *buffer, size_t *done) {
    if (!*done || *done < buffer->size - *done) return;
    buffer->size -= *done;
    memmove(buffer->data, buffer->data + *done, buffer->size);
    *done = 0;
}

/* A key writer's requests stay where they are, in case they must run again. */
static void drop_finished_requests(hk_peer *peer) {
    if (peer->role == HK_KEY_WRITER) return;
    drop_front(&peer->input, &peer->consumed);
    if (peer->transaction.open) drop_front(&peer->queued, &peer->transaction.start);
}

static hk_status make_input_room(hk_peer *peer) {
    hk_buffer *input = &peer->input;
    drop_finished_requests(peer);
    if (hk_peer_unread(peer) > HK_MAX_REQUEST_BYTES + MOST_READ_BYTES) return HK_ELIMIT;
    return hk_buffer_room(input, input->data ? LEAST_READ_BYTES : FIRST_INPUT_BYTES);
}

/* ---- Sockets side by side ----
 * The kernel's part of a small request takes ten times as long as the server's, so several threads share it. */

enum {
    BYTES_A_CALL = 16 << 10,
    /* take as long as a system call itself */ CALLS_A_THREAD = 4,
    MOST_THREADS = 8,
    MOST_CALLS = 1024
};

typedef struct {
    const hk_peer_list *list;
    void (*transfer)(hk_peer *peer); /* It may touch nothing but that peer. */
    atomic_size_t next;
} shared_work;

static void take_transfers(void *context, size_t thread) {
    (void)thread;
    shared_work *work = context;
    for (size_t i; (i = work->next++) < work->list->count;)
        if (!work->list->peers[i]->dead) work->transfer(work->list->peers[i]);
}

/* `bytes` are about to move. True if the list is then full. */
static bool enlist(hk_peer_list *list, hk_peer *peer, size_t bytes) {
    list->peers[list->count++] = peer;
    list->calls += 1 + bytes / BYTES_A_CALL;
    return list->count == HK_COUNT(list->peers) || list->calls >= MOST_CALLS;
}

static void transfer_all(hk_peer_list *list, void (*transfer)(hk_peer *), void (*conclude)(hk_peer *)) {
    size_t threads = hk_min(hk_min(hk_max(list->calls / CALLS_A_THREAD, 1), list->count), MOST_THREADS);
    hk_parallel(threads, take_transfers, &(shared_work){list, transfer, 0});
    for (size_t i = 0; i < list->count; i++)
        if (!list->peers[i]->dead) conclude(list->peers[i]);
    list->count = list->calls = 0;
    list->has_loans = false;
}

/* ---- Receiving ---- */

static bool prepare_to_read(hk_peer *peer) {
    hk_status status = make_input_room(peer);
    if (status != HK_OK)
        hk_peer_evict(peer, status == HK_ELIMIT ? "-LIMIT a connection has at most 1 GiB unanswered\r\n"
                                                : "-OOM out of host memory\r\n");
    return status == HK_OK;
}

static void read_once(hk_peer *peer) {
    hk_buffer *input = &peer->input;
    size_t room = hk_min(input->capacity - input->size, MOST_READ_BYTES);
    ssize_t got = recv(peer->fd, input->data + input->size, room, 0);
    peer->broken = got < 0 && errno != EAGAIN && errno != EINTR;
    peer->ended |= got == 0;
    if (got > 0) peer->moved += (size_t)got;
    if (got > 0 && !peer->leaving) input->size += (size_t)got;
}

/* A read that fills a small buffer has most likely left more. */
static void after_reading(hk_peer *peer) {
    while (peer->input.size == peer->input.capacity && peer->moved < MOST_READ_BYTES && prepare_to_read(peer))
        read_once(peer);
    peer->server->stats.input_bytes += peer->last_read = peer->moved;
    peer->moved = 0;
    if (peer->broken) hk_peer_close(peer);
    if (peer->dead) return;
    peer->active_ns = hk_now_ns();
    if (!peer->asked_ns) peer->asked_ns = peer->active_ns;
    resume(peer);
    after_transfer(peer);
}

void hk_peers_receive(hk_server *server) {
    hk_peer_list *list = &server->readable;
    for (size_t i = 0; i < list->count; i++)
        if (!list->peers[i]->dead) prepare_to_read(list->peers[i]);
    transfer_all(list, read_once, after_reading);
}

static void on_readable(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    hk_peer *peer = context;
    if (peer->lends_input) return watch_for(peer->readable, &peer->reading, false);
    if (enlist(&peer->server->readable, peer, peer->last_read)) hk_peers_receive(peer->server);
}

static void on_writable(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    hk_peer *peer = context;
    peer->active_ns = hk_now_ns();
    hk_peer_flush(peer);
    resume(peer);
}

void hk_peer_open(hk_server *server, int fd, bool local, const char *address) {
    hk_peer *peer = calloc(1, sizeof *peer);
    if (!peer) return (void)close(fd);
    peer->server = server;
    peer->fd = fd;
    peer->passed_fd = -1;
    peer->most_requests = HK_BATCH_REQUESTS;
    peer->id = ++server->last_peer_id;
    peer->local = local;
    peer->trusted = !server->options.password;
    peer->reply.limit = hk_min(HK_MAX_REPLY_BYTES, server->options.buffer_bytes / 2);
    peer->opened_ns = peer->active_ns = peer->stranger_ns = hk_now_ns();
    (void)snprintf(peer->address, sizeof peer->address, "%s", address);
    TAILQ_INSERT_TAIL(&server->peers, peer, in_all);
    server->peer_count++;
    peer->readable = event_new(server->events, fd, EV_READ | EV_PERSIST, on_readable, peer);
    peer->writable = event_new(server->events, fd, EV_WRITE | EV_PERSIST, on_writable, peer);
    if (peer->readable && peer->writable) watch_for(peer->readable, &peer->reading, true);
    if (!peer->reading) hk_peer_close(peer);
}

hk_status hk_peer_pass_fd(hk_peer *peer, int fd) {
    if (!peer->local || peer->passed_fd >= 0) {
        close(fd);
        return hk_fail(HK_EINVAL, peer->local ? "a descriptor is still on its way" : "this needs the Unix socket");
    }
    peer->passed_fd = fd;
    peer->passed_at = peer->reply.bytes.size;
    return HK_OK;
}

static ssize_t send_with_fd(hk_peer *peer, size_t bytes) {
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec part = {peer->reply.bytes.data + peer->sent, bytes};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = (struct cmsghdr *)control;
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &peer->passed_fd, sizeof(int));
    ssize_t sent = sendmsg(peer->fd, &message, MSG_NOSIGNAL);
    if (sent > 0) close(peer->passed_fd), peer->passed_fd = -1;
    return sent;
}

/* The end of the replies that are not held back. */
static size_t released_end(const hk_peer *peer) {
    return peer->role == HK_KEY_WRITER ? peer->mark.reply_bytes : peer->reply.bytes.size;
}

/* Long values go from where they lie. *bytes becomes how many were offered. */
static ssize_t send_pieces(hk_peer *peer, size_t *bytes) {
    const hk_reply *reply = &peer->reply;
    if (!reply->loans.count) return send(peer->fd, reply->bytes.data + peer->sent, *bytes, MSG_NOSIGNAL);
    struct iovec pieces[128];
    size_t count = 0, at = peer->sent, end = at + *bytes;
    for (; at < end && count < HK_COUNT(pieces); at += pieces[count++].iov_len) {
        hk_span piece = hk_loans_piece(&reply->loans, &reply->bytes, at, end);
        pieces[count] = (struct iovec){piece.data, piece.length};
    }
    *bytes = at - peer->sent;
    return sendmsg(peer->fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count}, MSG_NOSIGNAL);
}

static void send_released(hk_peer *peer) {
    if (peer->passed_fd >= 0) hk_loans_settle(&peer->reply.loans, &peer->reply.bytes, peer->sent);
    for (size_t end = released_end(peer); peer->sent < end;) {
        bool passes = peer->passed_fd >= 0 && peer->passed_at == peer->sent;
        size_t bytes = (peer->passed_fd >= 0 && !passes ? hk_min(peer->passed_at, end) : end) - peer->sent;
        ssize_t sent = passes ? send_with_fd(peer, bytes) : send_pieces(peer, &bytes);
        peer->broken = sent < 0 && errno != EAGAIN && errno != EINTR;
        if (sent < 0) break;
        peer->sent += (size_t)sent;
        peer->moved += (size_t)sent;
        if ((size_t)sent < bytes) break;
    }
    hk_loans_settle(&peer->reply.loans, &peer->reply.bytes, peer->sent);
}

/* Closing with bytes unread resets the connection, which can lose the replies on their way. */
static void hang_up(hk_peer *peer) {
    char unwanted[FIRST_INPUT_BYTES];
    for (size_t total = 0; total < MOST_READ_BYTES && recv(peer->fd, unwanted, sizeof unwanted, 0) > 0;)
        total += sizeof unwanted;
    hk_peer_close(peer);
}

static void after_sending(hk_peer *peer) {
    size_t end = released_end(peer), sent = peer->sent;
    peer->server->stats.output_bytes += peer->moved;
    peer->moved = 0;
    if (peer->broken) return hk_peer_close(peer);
    if (peer->role == HK_OUTSIDER) hk_stats_note_replies(&peer->server->stats, peer);
    if (peer->leaving && peer->role == HK_OUTSIDER && sent == end) return hang_up(peer);
    watch_for(peer->writable, &peer->writing, sent < end);
    if (peer->role != HK_KEY_WRITER) drop_front(&peer->reply.bytes, &peer->sent);
    peer->passed_at -= sent - peer->sent;
    drop_finished_requests(peer);
    after_transfer(peer);
}

void hk_peer_flush(hk_peer *peer) {
    if (peer->dead) return;
    send_released(peer);
    after_sending(peer);
}

void hk_peer_flush_soon(hk_peer *peer) {
    bool has_loans = peer->reply.loans.count, is_heavy = !has_loans && hk_peer_unsent(peer) > HK_BACKLOG_BYTES;
    if (is_heavy || released_end(peer) == peer->sent) return hk_peer_flush(peer);
    peer->server->answered.has_loans |= has_loans;
    if (enlist(&peer->server->answered, peer, hk_peer_unsent(peer))) hk_peers_flush(peer->server);
}

static void after_sending_soon(hk_peer *peer) {
    bool was_behind = hk_peer_unsent(peer) + peer->moved > HK_BACKLOG_BYTES;
    after_sending(peer);
    if (was_behind && (hk_peer_unread(peer) || peer->ended)) resume(peer);
}

void hk_peers_flush(hk_server *server) { transfer_all(&server->answered, send_released, after_sending_soon); }

void hk_peers_tend(hk_server *server) {
    enum { IDLE_NS = 1000000000, MODEST_BYTES = 64 << 20 };
    uint64_t now = hk_now_ns();
    for (hk_peer *peer = TAILQ_FIRST(&server->peers), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, in_all);
        if (!peer->trusted && now - peer->stranger_ns > HK_STRANGER_SECONDS * 1000000000ull)
            hk_peer_close(peer);
        else if (peer->accounted && (now - peer->active_ns > IDLE_NS || peer->accounted > MODEST_BYTES))
            trim(peer);
    }
}

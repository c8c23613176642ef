#include "client/link.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    COPIED_BYTES = 8 << 10, /* A longer part is sent from where it is, and received where it belongs. */
    MOST_PIECES = 2 * HK_MAX_PARTS + 1,
    MOST_STRINGS = 1 << 26, /* in a list: a name and a value for each column of the widest row */
    MOST_STRING_BYTES = 1 << 30,
};

/* Called when a send or a receive has moved nothing. HK_OK means that it may be tried again. */
static hk_status stalled(hk_client_link *link, ssize_t result, uint64_t *since_ns) {
    const hk_endpoint *endpoint = link->endpoint;
    if (result == 0) errno = ECONNRESET;
    if (errno == EINTR) { /* Each signal restarts the socket's own timer. */
        if (!*since_ns) *since_ns = hk_now_ns();
        if ((hk_now_ns() - *since_ns) / 1000000 < endpoint->timeout_ms) return HK_OK;
        errno = EAGAIN;
    }
    link->broken = true;
    if (errno == EAGAIN)
        return hk_fail(HK_ETIMEOUT, "timed out: %s was silent for %zu ms", endpoint->name, endpoint->timeout_ms);
    return hk_fail(HK_EIO, "lost the connection to %s: %s", endpoint->name, strerror(errno));
}

hk_status hk_link_distrust(hk_client_link *link) {
    link->broken = true;
    errno = EPROTO;
    return hk_fail(HK_EIO, "%s: %s", link->endpoint->name, hk_last_error());
}

hk_status hk_link_senseless(hk_client_link *link, const char *what) {
    (void)hk_wire_senseless(what);
    return hk_link_distrust(link);
}

/* ---- Sending ---- */

/* A server that hangs up in the middle of a command may have said why, as its reply. */
static hk_status explain(hk_client_link *link, hk_status status) {
    int cause = errno;
    ssize_t got = status == HK_EIO ? recv(link->fd, link->input, sizeof link->input, MSG_DONTWAIT) : 0;
    const uint8_t *end = got > 0 && *link->input == '-' ? memchr(link->input, '\r', (size_t)got) : NULL;
    errno = cause;
    return end ? hk_wire_read_error(NULL, NULL, (hk_span){link->input + 1, (size_t)(end - link->input) - 1}) : status;
}

static hk_status send_pieces(hk_client_link *link, struct iovec *pieces, size_t count) {
    for (uint64_t since_ns = 0; count;) {
        ssize_t sent = count == 1
                           ? send(link->fd, pieces->iov_base, pieces->iov_len, MSG_NOSIGNAL)
                           : sendmsg(link->fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count}, MSG_NOSIGNAL);
        if (sent <= 0) {
            hk_status status = stalled(link, sent, &since_ns);
            if (status != HK_OK) return explain(link, status);
            continue;
        }
        size_t left = (size_t)sent;
        for (since_ns = 0; count && left >= pieces->iov_len; count--) left -= pieces++->iov_len;
        if (count) *pieces = (struct iovec){(char *)pieces->iov_base + left, pieces->iov_len - left};
    }
    link->sent = true;
    return HK_OK;
}

static char *print_line(char *at, char type, size_t number) {
    *at++ = type;
    at += hk_wire_print_number(number, at);
    return mempcpy(at, "\r\n", 2);
}

hk_status hk_link_send(hk_client_link *link, const hk_span *head, size_t head_count, const hk_span *tail,
                       size_t tail_count) {
    enum { FRAME_BYTES = HK_DECIMAL_BYTES + 5 };
    size_t count = head_count + tail_count, bytes = (count + 1) * FRAME_BYTES;
    size_t most_copied = count <= MOST_PIECES / 2 ? COPIED_BYTES : SIZE_MAX;
    link->sent = false;
    for (size_t i = 0; i < count; i++) {
        size_t length = (i < head_count ? head[i] : tail[i - head_count]).length;
        if (length <= most_copied) bytes += length;
    }
    HK_TRY(hk_buffer_resize(&link->output, bytes));
    struct iovec pieces[MOST_PIECES], *piece = pieces;
    char *start = link->output.data, *at = print_line(start, '*', count);
    for (size_t i = 0; i < count; i++) {
        hk_span part = i < head_count ? head[i] : tail[i - head_count];
        at = print_line(at, '$', part.length);
        if (part.length > most_copied) {
            *piece++ = (struct iovec){start, (size_t)(at - start)};
            *piece++ = (struct iovec){part.data, part.length};
            start = at;
        } else if (part.length) {
            at = mempcpy(at, part.data, part.length);
        }
        at = mempcpy(at, "\r\n", 2);
    }
    *piece++ = (struct iovec){start, (size_t)(at - start)};
    return send_pieces(link, pieces, (size_t)(piece - pieces));
}

/* ---- Receiving ---- */

/* Adds at least one byte to *got. */
static hk_status receive(hk_client_link *link, void *to, size_t most, size_t *got) {
    for (uint64_t since_ns = 0;;) {
        ssize_t received = recv(link->fd, to, most, 0);
        if (received > 0) return *got += (size_t)received, HK_OK;
        HK_TRY(stalled(link, received, &since_ns));
    }
}

static hk_status refill(hk_client_link *link) {
    memmove(link->input, link->input + link->start, link->end -= link->start);
    link->start = 0;
    if (link->end == sizeof link->input) return hk_link_senseless(link, "a line has no end");
    return receive(link, link->input + link->end, sizeof link->input - link->end, &link->end);
}

static hk_status take_line(hk_client_link *link, hk_span *text) {
    uint8_t *end;
    while (!(end = memchr(link->input + link->start, '\n', link->end - link->start))) HK_TRY(refill(link));
    uint8_t *start = link->input + link->start;
    link->start = (size_t)(end + 1 - link->input);
    if (end == start || end[-1] != '\r') return hk_link_senseless(link, "it is not in the Redis protocol");
    *text = (hk_span){start, (size_t)(end - 1 - start)};
    return HK_OK;
}

hk_status hk_link_read_line(hk_client_link *link, hk_reply_line *line) {
    hk_span text;
    HK_TRY(take_line(link, &text));
    if (!text.length) return hk_link_senseless(link, "a line is empty");
    *line = (hk_reply_line){(char)text.data[0], {text.data + 1, text.length - 1}, 0};
    if (line->type == '+' || line->type == '-' || hk_wire_parse_number(line->text, "", &line->number) == HK_OK)
        return HK_OK;
    return hk_link_senseless(link, "it is not in the Redis protocol");
}

hk_status hk_link_check_line(hk_client_link *link, const hk_reply_line *line, char type,
                             const hk_table_options *options, const hk_table_request *request) {
    if (line->type == type) return HK_OK;
    if (line->type != '-') return hk_link_senseless(link, "it has the wrong type");
    hk_status status = hk_wire_read_error(options, request, line->text);
    return status == HK_EFORMAT ? hk_link_distrust(link) : status;
}

hk_status hk_link_expect(hk_client_link *link, char type, uint64_t *number) {
    hk_reply_line line;
    HK_TRY(hk_link_read_line(link, &line));
    if (number) *number = line.number;
    return hk_link_check_line(link, &line, type, NULL, NULL);
}

hk_status hk_link_expect_fd(hk_client_link *link, int *fd) {
    alignas(struct cmsghdr) char control[CMSG_LEN(sizeof *fd)]; /* The system closes any more than one. */
    if (link->start != link->end) return hk_link_senseless(link, "nothing asked for it");
    struct iovec piece = {link->input, sizeof link->input};
    struct msghdr message = {
        .msg_iov = &piece, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t received;
    for (uint64_t since_ns = 0; (received = recvmsg(link->fd, &message, MSG_CMSG_CLOEXEC)) <= 0;)
        HK_TRY(stalled(link, received, &since_ns));
    link->start = 0;
    link->end = (size_t)received;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *fd = -1;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == sizeof control)
        memcpy(fd, CMSG_DATA(rights), sizeof *fd);
    hk_status status = hk_link_expect(link, '+', NULL);
    if (status != HK_OK && *fd >= 0) close(*fd);
    return status != HK_OK || *fd >= 0 ? status : hk_fail(HK_EIO, "no descriptor came from %s", link->endpoint->name);
}

hk_status hk_link_read_bulk(hk_client_link *link, void *to, size_t length) {
    for (size_t got = 0; got < length;) {
        size_t ready = hk_min(link->end - link->start, length - got);
        memcpy((char *)to + got, link->input + link->start, ready);
        link->start += ready;
        got += ready;
        if (got < length)
            HK_TRY(length - got > COPIED_BYTES ? receive(link, (char *)to + got, length - got, &got) : refill(link));
    }
    hk_span rest;
    HK_TRY(take_line(link, &rest));
    return rest.length ? hk_link_senseless(link, "a string is longer than it says") : HK_OK;
}

static hk_status read_string(hk_client_link *link, hk_strings *strings) {
    uint64_t length;
    char text[HK_MAX_NAME_BYTES];
    HK_TRY(hk_link_expect(link, '$', &length));
    if (length > sizeof text || strings->data.size > MOST_STRING_BYTES)
        return hk_link_senseless(link, "a name is too long");
    HK_TRY(hk_link_read_bulk(link, text, length));
    return hk_strings_add(strings, text, length);
}

hk_status hk_link_read_strings(hk_client_link *link, hk_strings *strings) {
    uint64_t count;
    hk_strings_clear(strings);
    HK_TRY(hk_link_expect(link, '*', &count));
    hk_status status = count <= MOST_STRINGS ? HK_OK : hk_link_senseless(link, "a list is too long");
    while (status == HK_OK && strings->count < count) status = read_string(link, strings);
    link->broken |= status != HK_OK;
    return status;
}

/* ---- Opening ---- */

hk_status hk_link_connect(hk_client_link *link) {
    const char *password = link->endpoint->password;
    hk_span greeting[] = {hk_span_of(password ? "AUTH" : "PING"), hk_span_of(password ? password : "")};
    hk_status status = hk_endpoint_connect(link->endpoint, &link->fd);
    if (status == HK_OK) status = hk_link_send(link, greeting, password ? 2 : 1, NULL, 0);
    if (status == HK_OK && (status = hk_link_expect(link, '+', NULL)) != HK_OK && !link->broken)
        status = hk_fail(HK_EIO, "%s refused the connection: %s", link->endpoint->name, hk_last_error());
    link->broken = status != HK_OK;
    link->sent = false;
    return status;
}

bool hk_link_has_ended(const hk_client_link *link) {
    return recv(link->fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) >= 0 || errno != EAGAIN;
}

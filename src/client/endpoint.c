/* Addresses, and the sockets that reach them. */
#include "client/link.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static bool is_path(const char *address) {
    size_t length = strlen(address);
    return strchr(address, '/') || (length > 5 && !strcmp(address + length - 5, ".sock"));
}

/* Made absolute where that fits, since a connection may be made after chdir. */
static hk_status keep_path(hk_endpoint *endpoint, const char *path) {
    size_t room = sizeof endpoint->path, length = strlen(path);
    if (length >= room) return hk_fail(HK_EINVAL, "a socket's path has at most %zu bytes: %.200s", room - 1, path);
    bool joins = *path != '/' && length + 2 < room && getcwd(endpoint->path, room - length - 1);
    stpcpy(joins ? stpcpy(strchr(endpoint->path, 0), "/") : endpoint->path, path);
    return HK_OK;
}

hk_status hk_endpoint_parse(hk_endpoint *endpoint, const char *address) {
    (void)snprintf(endpoint->name, sizeof endpoint->name, "%s", address);
    if (!strstr(address, "://") && is_path(address)) return keep_path(endpoint, address);
    const char *host = address, *end = strchr(address, ':'), *rest;
    if (*address == '[') {
        end = strchr(++host, ']');
        rest = end ? end + 1 : "?";
    } else {
        if (!end || strchr(end + 1, ':')) end = strchr(address, 0); /* Several colons are a bare IPv6 address. */
        rest = end;
    }
    uint64_t port = 6380;
    bool valid = !*rest || (*rest == ':' && hk_wire_parse_number(hk_span_of(rest + 1), "", &port) == HK_OK);
    if (!valid || !port || port > UINT16_MAX || end == host || (size_t)(end - host) >= sizeof endpoint->host ||
        strchr(address, '/'))
        return hk_fail(HK_EINVAL, "address is \"%.200s\"; expected host, host:port or a socket's path", address);
    memcpy(endpoint->host, host, (size_t)(end - host));
    hk_wire_print_number(port, endpoint->port);
    return HK_OK;
}

/* A TCP connection goes on being made after a signal. */
static bool finish_connecting(int fd, size_t timeout_ms) {
    uint64_t start = hk_now_ns();
    int ready = -1, error = 0;
    while (ready <= 0) {
        size_t waited_ms = (hk_now_ns() - start) / 1000000;
        if (waited_ms >= timeout_ms) return errno = EINPROGRESS, false;
        ready = poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, (int)hk_min(timeout_ms - waited_ms, INT_MAX));
        if (ready < 0 && errno != EINTR) return false;
    }
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error}) == 0 && !(errno = error);
}

/* Keepalives find a dead host within a minute, even with no timeout. */
static void tune_tcp(int fd) {
    static const int settings[][3] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                                      {SOL_SOCKET, SO_KEEPALIVE, 1},
                                      {IPPROTO_TCP, TCP_KEEPIDLE, 30},
                                      {IPPROTO_TCP, TCP_KEEPINTVL, 10},
                                      {IPPROTO_TCP, TCP_KEEPCNT, 3}};
    for (size_t i = 0; i < HK_COUNT(settings); i++)
        setsockopt(fd, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
}

static bool try_address(const struct sockaddr *address, socklen_t length, size_t timeout_ms, int *fd) {
    if ((*fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0) return false;
    bool is_tcp = address->sa_family != AF_UNIX;
    struct timeval limit = {(time_t)(timeout_ms / 1000), (suseconds_t)(timeout_ms % 1000 * 1000)};
    bool done = timeout_ms / 1000 > INT_MAX || (setsockopt(*fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 &&
                                                setsockopt(*fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0);
    if (is_tcp) tune_tcp(*fd);
    if (done && connect(*fd, address, length) != 0)
        done = is_tcp && errno == EINTR && finish_connecting(*fd, timeout_ms);
    if (done) return true;
    int cause = errno, failed = *fd;
    *fd = -1;
    close(failed);
    errno = cause;
    return false;
}

static hk_status cannot_connect(const hk_endpoint *endpoint) {
    if (errno == EINPROGRESS || errno == EAGAIN)
        return hk_fail(HK_ETIMEOUT, "cannot connect to %s within %zu ms", endpoint->name, endpoint->timeout_ms);
    return hk_fail(HK_EIO, "cannot connect to %s: %s", endpoint->name, strerror(errno));
}

hk_status hk_endpoint_connect(const hk_endpoint *endpoint, int *fd) {
    if (*endpoint->path) {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        memcpy(local.sun_path, endpoint->path, sizeof local.sun_path);
        bool done = try_address((struct sockaddr *)&local, sizeof local, endpoint->timeout_ms, fd);
        return done ? HK_OK : cannot_connect(endpoint);
    }
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int failure = getaddrinfo(endpoint->host, endpoint->port, &hints, &found);
    if (failure) {
        errno = EHOSTUNREACH;
        return hk_fail(HK_EIO, "cannot find the host %s: %s", endpoint->host, gai_strerror(failure));
    }
    const struct addrinfo *next = found;
    while (next && !try_address(next->ai_addr, next->ai_addrlen, endpoint->timeout_ms, fd)) next = next->ai_next;
    hk_status status = next ? HK_OK : cannot_connect(endpoint);
    int cause = errno;
    freeaddrinfo(found);
    errno = cause;
    return status;
}

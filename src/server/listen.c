#include "server/server.h"

#include <errno.h>
#include <event2/event.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BACKLOG = 4096, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };
static const char full[] = "-ERR max number of clients reached\r\n";

static void set_option(int fd, int level, int name, int value) {
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

static int spell_address(const struct sockaddr *address, socklen_t length, char *text, size_t size) {
    char host[INET6_ADDRSTRLEN] = "?", port[8] = "0";
    (void)getnameinfo(address, length, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    (void)snprintf(text, size, address->sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return (int)strtol(port, NULL, 10);
}

/* The oldest connection that has not given the password makes way, so that strangers cannot keep clients out. */
static bool has_place(hk_server *server) {
    if (server->peer_count < server->options.max_clients) return true;
    hk_peer *peer = server->options.password ? TAILQ_FIRST(&server->peers) : NULL;
    while (peer && peer->trusted) peer = TAILQ_NEXT(peer, in_all);
    if (peer) hk_peer_evict(peer, full);
    return peer;
}

static void admit(hk_server *server, int fd, const struct sockaddr *address, socklen_t length) {
    enum { PROBE_AFTER_SECONDS = 300 };
    if (!has_place(server)) {
        (void)send(fd, full, sizeof full - 1, MSG_NOSIGNAL);
        close(fd);
        server->stats.rejected_connections++;
        return;
    }
    char text[64] = "unix:0";
    if (address->sa_family != AF_UNIX) {
        spell_address(address, length, text, sizeof text);
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
        set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_SECONDS);
    }
    hk_peer_open(server, fd, address->sa_family == AF_UNIX, text);
}

static void on_connections(evutil_socket_t listener, short what, void *context) {
    enum { AT_ONCE = 256 };
    (void)what;
    hk_server *server = context;
    for (int i = 0; i < AT_ONCE; i++) {
        struct sockaddr_storage address = {0};
        socklen_t length = sizeof address;
        int fd = accept4(listener, (struct sockaddr *)&address, &length, SOCKET_FLAGS);
        if (fd >= 0) {
            admit(server, fd, (struct sockaddr *)&address, length);
            continue;
        }
        /* The connection stays in the queue, and would wake the loop at once. */
        server->listeners.paused = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
        for (size_t k = 0; server->listeners.paused && k < server->listeners.count; k++)
            event_del(server->listeners.events[k]);
        return;
    }
}

static hk_status cannot_listen(int fd, const char *where) {
    hk_set_error("cannot listen on %s: %s", where, strerror(errno));
    if (fd >= 0) close(fd);
    return HK_EIO;
}

static hk_status start(hk_server *server, int fd, const char *where) {
    if (listen(fd, BACKLOG) != 0) return cannot_listen(fd, where);
    struct event *event = event_new(server->events, fd, EV_READ | EV_PERSIST, on_connections, server);
    if (!event) return cannot_listen(fd, where);
    server->listeners.events[server->listeners.count++] = event;
    return event_add(event, NULL) == 0 ? HK_OK : cannot_listen(-1, where);
}

static bool is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static hk_status listen_on(hk_server *server, const struct addrinfo *info) {
    hk_listeners *listeners = &server->listeners;
    char where[sizeof listeners->address];
    socklen_t length = info->ai_addrlen;
    ((struct sockaddr_in *)info->ai_addr)->sin_port = htons((uint16_t)listeners->port); /* IPv6 has it there too. */
    spell_address(info->ai_addr, length, where, sizeof where);
    int fd = socket(info->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0) return cannot_listen(fd, where);
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (info->ai_family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    if (bind(fd, info->ai_addr, length) != 0 || getsockname(fd, info->ai_addr, &length) != 0)
        return cannot_listen(fd, where);
    if (!listeners->count)
        listeners->port = spell_address(info->ai_addr, length, listeners->address, sizeof listeners->address);
    return start(server, fd, where);
}

/* A name may also stand for addresses that this host lacks, as localhost does without IPv6, or for one twice. */
static hk_status listen_on_all(hk_server *server, const struct addrinfo *all) {
    for (const struct addrinfo *info = all; info; info = info->ai_next)
        if (!server->options.password && !is_loopback(info->ai_addr))
            return hk_fail(HK_EINVAL,
                           "%s is not a loopback address, so it needs a password: give --password-file, or set "
                           "HOTKEEL_PASSWORD",
                           server->options.bind);
    hk_status status = HK_OK;
    for (const struct addrinfo *info = all; info && server->listeners.count + 1 < HK_MAX_LISTENERS;
         info = info->ai_next) {
        status = listen_on(server, info);
        if (status != HK_OK && errno == EADDRINUSE && !server->listeners.count) break;
    }
    return server->listeners.count ? HK_OK : status;
}

hk_status hk_listen_on_network(hk_server *server) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *all;
    int problem = getaddrinfo(server->options.bind, NULL, &wanted, &all);
    if (problem) return hk_fail(HK_EINVAL, "cannot listen on %s: %s", server->options.bind, gai_strerror(problem));
    server->listeners.port = server->options.port;
    hk_status status = listen_on_all(server, all);
    freeaddrinfo(all);
    return status;
}

static bool is_abandoned(const struct sockaddr_un *address) {
    struct stat file;
    if (lstat(address->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) return false;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    bool refused =
        fd >= 0 && connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED;
    if (fd >= 0) close(fd);
    return refused;
}

hk_status hk_listen_on_socket(hk_server *server, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.sun_path)
        return hk_fail(HK_EINVAL, "cannot listen on \"%s\": a socket's path has 1 to %zu bytes", path,
                       sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    if (is_abandoned(&address)) unlink(path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) != 0) return cannot_listen(fd, path);
    memcpy(server->listeners.socket, address.sun_path, sizeof address.sun_path);
    /* Nobody can connect before listen. */
    return chmod(path, 0600) == 0 ? start(server, fd, path) : cannot_listen(fd, path);
}

void hk_listeners_resume(hk_listeners *listeners) {
    for (size_t i = 0; listeners->paused && i < listeners->count; i++) event_add(listeners->events[i], NULL);
    listeners->paused = false;
}

void hk_listeners_close(hk_listeners *listeners) {
    if (*listeners->socket) unlink(listeners->socket);
    *listeners->socket = 0;
    while (listeners->count) {
        struct event *event = listeners->events[--listeners->count];
        int fd = event_get_fd(event);
        event_free(event);
        close(fd);
    }
}

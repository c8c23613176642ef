#include "hosted.h"

#include "server/server.h"
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static struct {
    pthread_t thread;
    sem_t settled;
    bool has_thread;
    atomic_bool has_ended;
    hk_status status;
    char cause[512];
} host;

__attribute__((format(printf, 1, 2))) static void hear(const char *format, ...) {
    if (strncmp(format, "Serving", strlen("Serving")) == 0) sem_post(&host.settled);
}

static void *serve(void *dir) {
    host.status = hk_serve(&(hk_server_options){"127.0.0.1", 0, HOSTED_SOCKET, dir, .max_clients = 64,
                                                .buffer_bytes = 64 << 20, .tell = hear});
    (void)snprintf(host.cause, sizeof host.cause, "%s", hk_last_error());
    host.has_ended = true;
    sem_post(&host.settled);
    return NULL;
}

static hk_status join(void) {
    pthread_join(host.thread, NULL);
    host.has_thread = false;
    sem_destroy(&host.settled);
    return hk_fail(host.status, "%s", host.cause);
}

hk_status hosted_start(bool persists) {
    if (host.has_thread) (void)hosted_stop(), hosted_remove_files(); /* A test has failed. */
    host.has_ended = false;
    sem_init(&host.settled, false, 0);
    if (pthread_create(&host.thread, NULL, serve, persists ? HOSTED_DIR : NULL) != 0)
        return hk_fail(HK_ENOMEM, "cannot start a thread");
    host.has_thread = true;
    while (sem_wait(&host.settled) != 0) {
    }
    return host.has_ended ? join() : HK_OK;
}

hk_status hosted_stop(void) {
    hosted_talk(hk_span_of("SHUTDOWN NOSAVE\r\n"));
    return join();
}

void hosted_remove_files(void) {
    DIR *folder = opendir(HOSTED_DIR);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder) closedir(folder);
    rmdir(HOSTED_DIR);
}

const char *hosted_talk(hk_span requests) {
    enum { KEPT_BYTES = 64 << 10, PATIENCE_MS = 60000 };
    static char replies[2 * KEPT_BYTES];
    size_t sent = 0, got = 0;
    struct sockaddr_un address = {AF_UNIX, HOSTED_SOCKET};
    struct pollfd link = {socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), POLLIN | POLLOUT, 0};
    for (bool open = link.fd >= 0 && connect(link.fd, (struct sockaddr *)&address, sizeof address) == 0; open;) {
        if (!poll(&link, 1, PATIENCE_MS)) fail_msg("the server is silent");
        if (link.revents & POLLOUT) {
            ssize_t more = send(link.fd, requests.data + sent, requests.length - sent, MSG_NOSIGNAL);
            if (more > 0) sent += (size_t)more;
            if (sent == requests.length || (more < 0 && errno != EAGAIN)) link.events = POLLIN;
            if (link.events == POLLIN) shutdown(link.fd, SHUT_WR);
        }
        ssize_t more = recv(link.fd, replies + got, KEPT_BYTES, 0);
        if (more > 0) got = hk_min(got + (size_t)more, KEPT_BYTES);
        open = more > 0 || (more < 0 && errno == EAGAIN);
    }
    if (link.fd >= 0) close(link.fd);
    replies[got] = 0;
    return replies;
}

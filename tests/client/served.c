#include "served.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int listen_on_loopback(char address[32]) {
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&where, sizeof where), 0);
    assert_int_equal(listen(fd, 8), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&where, &(socklen_t){sizeof where}), 0);
    (void)snprintf(address, 32, "127.0.0.1:%d", ntohs(where.sin_port));
    return fd;
}

static void launch(served *server) {
    char data[64], secret[64];
    (void)snprintf(data, sizeof data, "%s/data", server->folder);
    (void)snprintf(secret, sizeof secret, "%s/password", server->folder);
    const char *arguments[16] = {getenv("HOTKEEL_COMMAND"),    "serve",    "--port",
                                 strchr(server->tcp, ':') + 1, "--socket", server->socket};
    const char **next = arguments + 6;
    assert_non_null(*arguments);
    *next++ = server->persists ? "--dir" : "--no-persist";
    if (server->persists) *next++ = data;
    if (server->password) {
        int fd = open(secret, O_WRONLY | O_CREAT, 0600);
        assert_true(dprintf(fd, "%s\n", server->password) > 0);
        close(fd);
        *next++ = "--password-file";
        *next++ = secret;
    }
    if ((server->pid = fork()) != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    execv(*arguments, (char **)arguments);
    _exit(127);
}

void served_start(served *server) {
    if (!*server->folder) {
        assert_non_null(mkdtemp(strcpy(server->folder, "/tmp/hotkeel-client-XXXXXX")));
        (void)snprintf(server->socket, sizeof server->socket, "%s/socket", server->folder);
        close(listen_on_loopback(server->tcp));
    }
    launch(server);
    hk_client *client;
    hk_client_options options = {.size = sizeof options, .password = server->password};
    for (int tries = 0; hk_client_open(server->socket, &options, &client) != HK_OK; tries++) {
        if (tries == 6000 || waitpid(server->pid, NULL, WNOHANG)) fail_msg("no server started: %s", hk_last_error());
        usleep(5000);
    }
    hk_client_close(client);
}

void served_kill(served *server) {
    if (server->pid <= 0) return;
    kill(server->pid, SIGKILL);
    waitpid(server->pid, NULL, 0);
    server->pid = 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

void served_end(served *server) {
    served_kill(server);
    nftw(server->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

#include "cli/command.h"
#include "cli/tell.h"
#include "cli/text.h"
#include "server/server.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PORT, BIND, SOCKET, DIRECTORY, NO_PERSIST, PASSWORD_FILE, MAX_CLIENTS, BUFFER_MB };
enum { LONGEST_PASSWORD = 1024 };

extern const hk_command hk_command_serve;

/* Leaves *number as it is if the option was not given. */
static hk_status read_number(const hk_invocation *call, int option, int64_t least, int64_t most, int64_t *number) {
    const char *text = call->options[option];
    if (!text || (hk_parse_int64(hk_span_of(text), number) && *number >= least && *number <= most)) return HK_OK;
    return hk_fail(HK_EINVAL, "--%s is a whole number from %lld to %lld, not \"%s\"",
                   hk_command_serve.options[option].name, (long long)least, (long long)most, text);
}

/* One line, without the byte order mark and line ends that editors add. */
static hk_status read_password(const char *path, char *text, size_t size, const char **password) {
    FILE *file = fopen(path, "rbe");
    size_t length = file ? fread(text, 1, size - 1, file) : 0;
    hk_status status = file && !ferror(file) ? HK_OK : hk_fail(HK_EIO, "cannot read %s: %s", path, strerror(errno));
    if (file) (void)fclose(file);
    HK_TRY(status);
    while (length && (text[length - 1] == '\n' || text[length - 1] == '\r')) length--;
    text[length] = 0;
    hk_text line = {text, length};
    hk_text_skip(&line, HK_BYTE_ORDER_MARK);
    *password = line.data;
    if (strlen(text) < length) return hk_fail(HK_EINVAL, "%s has a NUL byte; save it as UTF-8, not UTF-16", path);
    if (strpbrk(text, "\r\n")) return hk_fail(HK_EINVAL, "%s has more than one line", path);
    return HK_OK;
}

static hk_status run(hk_invocation *call) {
    const char *const *given = call->options, *password = getenv("HOTKEEL_PASSWORD");
    int64_t memory_mb = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20;
    int64_t port = 6380, max_clients = 10000, buffer_mb = (int64_t)hk_min(4096, (size_t)memory_mb / 4);
    char text[2 * LONGEST_PASSWORD];
    HK_TRY(read_number(call, PORT, 0, UINT16_MAX, &port));
    HK_TRY(read_number(call, MAX_CLIENTS, 1, 1000000, &max_clients));
    HK_TRY(read_number(call, BUFFER_MB, 8, 1 << 24, &buffer_mb));
    if (given[NO_PERSIST] && given[DIRECTORY])
        return hk_fail(HK_EINVAL, "--no-persist keeps nothing, so it takes no --dir");
    if (given[PASSWORD_FILE]) HK_TRY(read_password(given[PASSWORD_FILE], text, sizeof text, &password));
    if (password && (!*password || strlen(password) > LONGEST_PASSWORD))
        return hk_fail(HK_EINVAL, "the password in %s must have 1 to %d bytes",
                       given[PASSWORD_FILE] ? given[PASSWORD_FILE] : "HOTKEEL_PASSWORD", LONGEST_PASSWORD);
    umask(0077); /* The data is private even in a directory that is not. */
    const char *dir = given[DIRECTORY] ? given[DIRECTORY] : "./hotkeel-data";
    return hk_serve(&(hk_server_options){.bind = given[BIND] ? given[BIND] : "127.0.0.1",
                                         .port = (int)port,
                                         .socket = given[SOCKET],
                                         .dir = given[NO_PERSIST] ? NULL : dir,
                                         .password = password,
                                         .device = call->device,
                                         .seeds = call->operands,
                                         .seed_count = call->operand_count,
                                         .max_clients = (size_t)max_clients,
                                         .buffer_bytes = (size_t)buffer_mb << 20,
                                         .tell = hk_tell});
}

const hk_command hk_command_serve = {
    .name = "serve",
    .operands = "[NAME=TABLE...]",
    .max_operands = SIZE_MAX,
    .summary = "Serve tables, and Redis's string commands",
    .details =
        "Every write is on the disk before it is seen or answered. NAME=TABLE starts a table from a file, unless\n"
        "the directory already has one of that name; the file is only read. SIGTERM or Ctrl-C ends the server.",
    .options =
        {
            [PORT] = {.name = "port", .value = "PORT", .help = "6380 by default; 0 is any free one"},
            [BIND] = {.name = "bind",
                      .value = "ADDRESS",
                      .help = "127.0.0.1 by default; beyond loopback it needs a password"},
            [SOCKET] = {.name = "socket", .value = "PATH", .help = "the Unix socket; DIR/hotkeel.sock by default"},
            [DIRECTORY] = {.name = "dir", .value = "DIR", .help = "where the data is kept; ./hotkeel-data by default"},
            [NO_PERSIST] = {.name = "no-persist", .help = "keep nothing on the disk"},
            [PASSWORD_FILE] = {.name = "password-file",
                               .value = "PATH",
                               .help = "the password; or set HOTKEEL_PASSWORD"},
            [MAX_CLIENTS] = {.name = "max-clients", .value = "N", .help = "10000 by default"},
            [BUFFER_MB] = {.name = "buffer-mb",
                           .value = "N",
                           .help = "MiB for all clients' requests and replies; at most 4096 by default"},
        },
    .run = run,
};

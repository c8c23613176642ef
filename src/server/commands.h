/* The server's commands, which commands.def lists. Dispatch, checks, recovery and COMMAND all read their rows. */
#ifndef HK_SERVER_COMMANDS_H
#define HK_SERVER_COMMANDS_H

#include "hash/peek.h"
#include "server/reply.h"

typedef struct hk_server hk_server;
typedef struct hk_peer hk_peer;
typedef struct hk_server_command hk_server_command;

typedef struct {
    hk_server *server;
    hk_peer *peer; /* NULL while a logged command is applied. */
    hk_reply *reply;
    const hk_server_command *command;
    const hk_span *args; /* The name, then its arguments. They last for the call, and need not be aligned. */
    size_t count;
    const hk_peek *keys; /* What the keyspace's table holds for the command's keys, in order. */
    bool is_queued;      /* It is part of an EXEC, so it must reply at once. */
} hk_query;

/* Runs on the server's one thread, and writes one reply. If it fails, what it wrote is replaced by an error made from
 * the status and hk_last_error. */
typedef hk_status hk_handler(const hk_query *request);

enum {
    HK_CMD_READ = 1,         /* Reads data. */
    HK_CMD_WRITE = 2,        /* Writes keys, through the keyspace's draft. */
    HK_CMD_PURE = 4,         /* Changes only keys and the transaction, so it can run again if its group fails. */
    HK_CMD_TABLE = 8,        /* Takes the write lock of the table that args[1] names: waits while that is saved. */
    HK_CMD_LOGGED = 16,      /* See LOGGED in commands.def. */
    HK_CMD_NO_AUTH = 32,     /* Allowed before the password. */
    HK_CMD_NO_MULTI = 64,    /* Refused in a transaction. */
    HK_CMD_NOT_QUEUED = 128, /* Runs at once in a transaction. */
    HK_CMD_PARENT = 256,     /* Has subcommands. */
    HK_CMD_CHILD = 512,      /* Is one, named "parent|sub". */
};

struct hk_server_command {
    const char *name; /* in lower case */
    hk_handler *run, *check;
    int arity; /* Arguments with the name; -n means n or more. */
    unsigned flags;
    int first_key, last_key, key_step; /* Among args; a last of -1 is the end, and a first of 0 means no keys. */
    const char *usage, *summary;
};

extern const hk_server_command hk_server_commands[];
extern const size_t hk_server_command_count;

/* The row for a request's name and subcommand, in any case. NULL if there is none; the parent's row if only the
 * subcommand is unknown. */
const hk_server_command *hk_server_command_find(const hk_span *args, size_t count);
/* The row with that name, in any case, or NULL. */
const hk_server_command *hk_server_command_named(hk_span name);

static inline bool hk_command_takes(const hk_server_command *command, size_t count) {
    return command->arity < 0 ? count >= (size_t)-command->arity : count == (size_t)command->arity;
}

/* How many keys a request with the right number of arguments names. */
static inline size_t hk_command_key_count(const hk_server_command *command, size_t count) {
    if (!command->first_key) return 0;
    return command->last_key < 0 ? (count - 1 - (size_t)command->first_key) / (size_t)command->key_step + 1 : 1;
}

/* HK_EINVAL unless the argument is an int64 in its shortest form. */
hk_status hk_arg_integer(hk_span arg, int64_t *number);
hk_status hk_wrong_arity(const hk_server_command *command);
hk_status hk_wrong_syntax(void);

/* For "%.*s": as much of an argument as a message shows. */
#define HK_SHOWN(arg) (int)hk_min((arg).length, 128), (const char *)(arg).data

/* Several rows may share a handler. NOLINTBEGIN(readability-redundant-declaration) */
#define COMMAND(name, run, ...) hk_handler run;
#define LOGGED(name, check, run, ...) hk_handler check, run;
#include "server/commands.def"
#undef COMMAND
#undef LOGGED
/* NOLINTEND(readability-redundant-declaration) */

#endif

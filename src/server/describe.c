/* COMMAND and HELP: the table of commands, as clients read it. */
#include "server/commands.h"

#include <stdio.h>

typedef const hk_server_command command;
typedef void describer(hk_reply *reply, command *row);

#define EACH_ROW(row) for (command *row = hk_server_commands; row < hk_server_commands + hk_server_command_count; row++)

/* With a NULL parent: whether the row is no subcommand. */
static bool is_under(command *row, command *parent) {
    if (!parent) return !(row->flags & HK_CMD_CHILD);
    size_t length = strcspn(parent->name, "|");
    return strncmp(row->name, parent->name, length) == 0 && row->name[length] == '|';
}

static size_t count_under(command *parent) {
    size_t count = 0;
    EACH_ROW (row) count += is_under(row, parent);
    return count;
}

static void describe_under(hk_reply *reply, command *parent, describer *describe) {
    EACH_ROW (row)
        if (is_under(row, parent)) describe(reply, row);
}

static void reply_flags(hk_reply *reply, command *row) {
    static const struct {
        unsigned flags;
        const char *name;
    } words[] = {{HK_CMD_WRITE | HK_CMD_LOGGED, "write"},
                 {HK_CMD_READ, "readonly"},
                 {HK_CMD_NO_AUTH, "no_auth"},
                 {HK_CMD_NO_MULTI, "no_multi"}};
    size_t count = 0;
    for (size_t i = 0; i < HK_COUNT(words); i++) count += (row->flags & words[i].flags) != 0;
    hk_reply_set(reply, count);
    for (size_t i = 0; i < HK_COUNT(words); i++)
        if (row->flags & words[i].flags) hk_reply_status(reply, words[i].name);
}

static void reply_info(hk_reply *reply, command *row) {
    enum { FIELDS = 10, EMPTY_FIELDS = 3 }; /* categories, tips and key specifications */
    hk_reply_array(reply, FIELDS);
    hk_reply_string(reply, row->name);
    hk_reply_integer(reply, row->arity);
    reply_flags(reply, row);
    hk_reply_integer(reply, row->first_key);
    hk_reply_integer(reply, row->last_key);
    hk_reply_integer(reply, row->key_step);
    for (int i = 0; i < EMPTY_FIELDS; i++) hk_reply_set(reply, 0);
    hk_reply_array(reply, row->flags & HK_CMD_PARENT ? count_under(row) : 0);
    if (row->flags & HK_CMD_PARENT) describe_under(reply, row, reply_info);
}

static void reply_pair(hk_reply *reply, const char *name, const char *text) {
    hk_reply_string(reply, name);
    hk_reply_string(reply, text);
}

/* The usage goes as one argument, which redis-cli shows as it is. */
static void reply_docs(hk_reply *reply, command *row) {
    bool is_parent = row->flags & HK_CMD_PARENT, has_usage = *row->usage && !is_parent;
    hk_reply_string(reply, row->name);
    hk_reply_map(reply, 3 + (size_t)has_usage + is_parent);
    reply_pair(reply, "summary", row->summary);
    reply_pair(reply, "since", "0.1.0");
    reply_pair(reply, "group", strncmp(row->name, "hk.", 3) == 0 ? "tables" : row->first_key ? "string" : "server");
    if (has_usage) {
        hk_reply_string(reply, "arguments");
        hk_reply_array(reply, 1);
        hk_reply_map(reply, 2);
        reply_pair(reply, "name", row->usage);
        reply_pair(reply, "type", "string");
    }
    if (!is_parent) return;
    hk_reply_string(reply, "subcommands");
    hk_reply_map(reply, count_under(row));
    describe_under(reply, row, reply_docs);
}

hk_status hk_run_command_info(const hk_query *request) {
    hk_reply_array(request->reply, request->count > 2 ? request->count - 2 : count_under(NULL));
    if (request->count <= 2) describe_under(request->reply, NULL, reply_info);
    for (size_t i = 2; i < request->count; i++) {
        command *row = hk_server_command_named(request->args[i]);
        if (row)
            reply_info(request->reply, row);
        else
            hk_reply_null(request->reply);
    }
    return HK_OK;
}

hk_status hk_run_command_docs(const hk_query *request) {
    size_t known = 0;
    for (size_t i = 2; i < request->count; i++) known += hk_server_command_named(request->args[i]) != NULL;
    hk_reply_map(request->reply, request->count > 2 ? known : count_under(NULL));
    if (request->count == 2) describe_under(request->reply, NULL, reply_docs);
    for (size_t i = 2; i < request->count; i++) {
        command *row = hk_server_command_named(request->args[i]);
        if (row) reply_docs(request->reply, row);
    }
    return HK_OK;
}

hk_status hk_run_command_count(const hk_query *request) {
    return hk_reply_integer(request->reply, (int64_t)count_under(NULL));
}

hk_status hk_run_command_list(const hk_query *request) {
    hk_reply_array(request->reply, hk_server_command_count);
    EACH_ROW (row) hk_reply_string(request->reply, row->name);
    return HK_OK;
}

hk_status hk_run_command_getkeys(const hk_query *request) {
    const hk_span *args = request->args + 2;
    size_t count = request->count - 2;
    command *row = hk_server_command_find(args, count);
    if (!row) return hk_fail(HK_EINVAL, "Invalid command specified");
    if (!row->first_key) return hk_fail(HK_EINVAL, "The command has no key arguments");
    if (!hk_command_takes(row, count)) return hk_fail(HK_EINVAL, "Invalid number of arguments specified for command");
    size_t keys = hk_command_key_count(row, count);
    hk_reply_array(request->reply, keys);
    for (const hk_span *key = args + row->first_key; keys--; key += row->key_step)
        hk_reply_bulk(request->reply, key->data, key->length);
    return HK_OK;
}

static void reply_help_line(hk_reply *reply, command *row) {
    char line[256];
    (void)snprintf(line, sizeof line, "%s%s%s: %s", strchr(row->name, '|') + 1, *row->usage ? " " : "", row->usage,
                   row->summary);
    hk_reply_status(reply, line);
}

hk_status hk_run_help(const hk_query *request) {
    hk_reply_array(request->reply, count_under(request->command));
    describe_under(request->reply, request->command, reply_help_line);
    return HK_OK;
}

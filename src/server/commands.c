#include "server/commands.h"

#include "server/info.h"

const hk_server_command hk_server_commands[] = {
#define COMMAND(name, run, ...) {name, run, NULL, __VA_ARGS__},
#define LOGGED(name, check, run, arity, usage, summary) \
    {name, run, check, arity, HK_CMD_LOGGED | HK_CMD_TABLE | HK_CMD_NO_MULTI, 0, 0, 0, usage, summary},
#include "server/commands.def"
};
const size_t hk_server_command_count = HK_COUNT(hk_server_commands);

enum { SLOTS = 4 * HK_MAX_COMMANDS, LONGEST_NAME = 32 };
static_assert(HK_COUNT(hk_server_commands) <= HK_MAX_COMMANDS, "each has a count, and names rarely share a slot");
static const hk_server_command *slots[SLOTS];

static inline size_t slot_of(hk_span name) {
    size_t hash = 0;
    for (size_t i = 0; i < name.length; i++) hash = hash * 33 + (name.data[i] | 0x20);
    return hash % SLOTS;
}

__attribute__((constructor)) static void index_names(void) {
    for (const hk_server_command *row = hk_server_commands; row < hk_server_commands + hk_server_command_count; row++) {
        size_t slot = slot_of((hk_span){(uint8_t *)row->name, strlen(row->name)});
        while (slots[slot]) slot = (slot + 1) % SLOTS;
        slots[slot] = row;
    }
}

const hk_server_command *hk_server_command_named(hk_span name) {
    if (name.length > LONGEST_NAME) return NULL;
    size_t slot = slot_of(name);
    while (slots[slot] && !hk_wire_is_word(name, slots[slot]->name)) slot = (slot + 1) % SLOTS;
    return slots[slot];
}

const hk_server_command *hk_server_command_find(const hk_span *args, size_t count) {
    const hk_server_command *command = hk_server_command_named(args[0]);
    if (!command || command->flags & HK_CMD_CHILD) return NULL;
    if (!(command->flags & HK_CMD_PARENT) || count < 2 || args[1].length > LONGEST_NAME) return command;
    uint8_t name[2 * LONGEST_NAME + 1];
    memcpy(name, args[0].data, args[0].length);
    name[args[0].length] = '|';
    memcpy(name + args[0].length + 1, args[1].data, args[1].length);
    const hk_server_command *child = hk_server_command_named((hk_span){name, args[0].length + 1 + args[1].length});
    return child ? child : command;
}

hk_status hk_arg_integer(hk_span arg, int64_t *number) {
    return hk_parse_int64(arg, number) ? HK_OK : hk_fail(HK_EINVAL, "value is not an integer or out of range");
}

hk_status hk_wrong_arity(const hk_server_command *command) {
    return hk_fail(HK_EINVAL, "wrong number of arguments for '%s' command", command->name);
}

hk_status hk_wrong_syntax(void) { return hk_fail(HK_EINVAL, "syntax error"); }

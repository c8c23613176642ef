/* Runs a command of the hotkeel program inside the test, which links `with_commands`. Its messages are dropped. */
#ifndef HK_TESTS_CLI_INVOKE_H
#define HK_TESTS_CLI_INVOKE_H

#include "cli/command.h"

#define COMMAND(name) extern const hk_command hk_command_##name;
#include "cli/commands.def"
#undef COMMAND

typedef struct {
    const char *name, *value; /* A NULL value leaves the option out. */
} setting;

/* The operands end with NULL, and the settings with a NULL name. */
hk_status invoke(const hk_command *command, char **operands, const setting *settings);

#endif

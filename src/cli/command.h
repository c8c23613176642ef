/* A command of the hotkeel program. Parsing, checking and help all read its hk_command. */
#ifndef HK_CLI_COMMAND_H
#define HK_CLI_COMMAND_H

#include "base/base.h"

enum { HK_MAX_OPTIONS = 12 };

typedef struct {
    const char *name;  /* Without the dashes. */
    const char *value; /* What help calls its value; NULL for a switch. */
    const char *help;
    char letter; /* A short form, or 0. */
    bool required;
} hk_option;

typedef struct {
    char **operands;
    size_t operand_count;
    const char *options[HK_MAX_OPTIONS]; /* In the command's order: the value, "" for a switch, NULL if not given. */
    const char *device;
    bool missed; /* The command sets this if a key was not found, for exit status 1. */
} hk_invocation;

typedef struct {
    const char *name;
    const char *operands; /* As help shows them. */
    size_t min_operands, max_operands;
    const char *summary, *details;
    hk_option options[HK_MAX_OPTIONS];
    hk_status (*run)(hk_invocation *call);
} hk_command;

#endif

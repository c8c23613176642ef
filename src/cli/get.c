#include "cli/query.h"

enum { JSON };

static hk_status look_up(const hk_invocation *call, hk_table *table, const void *keys, size_t n, void *nearest,
                         void *rows, uint8_t *found) {
    (void)call, (void)nearest;
    return hk_table_get(table, keys, n, rows, found, NULL, HK_HOST);
}

static hk_status run(hk_invocation *call) {
    return hk_query_keys(call, &(hk_key_query){.look_up = look_up, .json = call->options[JSON]});
}

const hk_command hk_command_get = {
    .name = "get",
    .operands = "TABLE [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "Look up keys",
    .details = "With no KEY, reads one a line from standard input. A pair is written JFK,2013-07-04T12:30:00Z.\n"
               "A key that is not found prints with empty values, and makes the exit status 1.",
    .options = {[JSON] = HK_JSON_OPTION},
    .run = run,
};

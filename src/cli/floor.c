/* floor, and its mirror image ceil. */
#include "cli/query.h"

enum { STRICT, JSON };

static hk_status find_floor(const hk_invocation *call, hk_table *table, const void *keys, size_t n, void *nearest,
                            void *rows, uint8_t *found) {
    return hk_table_floor(table, keys, n, call->options[STRICT], nearest, rows, found, NULL, HK_HOST);
}

static hk_status find_ceil(const hk_invocation *call, hk_table *table, const void *keys, size_t n, void *nearest,
                           void *rows, uint8_t *found) {
    return hk_table_ceil(table, keys, n, call->options[STRICT], nearest, rows, found, NULL, HK_HOST);
}

static hk_status run_floor(hk_invocation *call) {
    return hk_query_keys(call, &(hk_key_query){.look_up = find_floor, .json = call->options[JSON], .by_order = true});
}

static hk_status run_ceil(hk_invocation *call) {
    return hk_query_keys(call, &(hk_key_query){.look_up = find_ceil, .json = call->options[JSON], .by_order = true});
}

#define OPTIONS \
    { [STRICT] = {.name = "strict", .help = "pass over a key that equals KEY"}, [JSON] = HK_JSON_OPTION }

const hk_command hk_command_floor = {
    .name = "floor",
    .operands = "TABLE [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "Find the last row at or before each key",
    .details = "A pair, written JFK,2013-07-04T12:30:00Z, finds that entity's row as of that time. With no KEY, reads\n"
               "one a line from standard input. A KEY with no such row prints with empty values, and makes the exit\n"
               "status 1.",
    .options = OPTIONS,
    .run = run_floor,
};

const hk_command hk_command_ceil = {
    .name = "ceil",
    .operands = "TABLE [KEY...]",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "Find the first row at or after each key",
    .details = "Otherwise the same as floor.",
    .options = OPTIONS,
    .run = run_ceil,
};

#include "bench/bench.h"
#include "cli/command.h"

enum { CSV };

static hk_status run(hk_invocation *call) {
    static hk_bench_suite *const suites[] = {
#define SUITE(name) hk_bench_##name,
#include "bench/suites.def"
        NULL};
    const char *pattern = call->operand_count ? call->operands[0] : NULL;
    return hk_bench_run(suites, HK_COUNT(suites) - 1, call->device, pattern, call->options[CSV]);
}

const hk_command hk_command_bench = {
    .name = "bench",
    .operands = "[PATTERN]",
    .max_operands = 1,
    .summary = "Measure this machine",
    .details = "Checks each case's answer, then prints its time beside its floor and baseline.\n"
               "PATTERN picks cases: prefixes or globs of their names, separated by commas.",
    .options = {[CSV] = {.name = "csv", .value = "PATH", .help = "also write the results to a CSV file"}},
    .run = run,
};

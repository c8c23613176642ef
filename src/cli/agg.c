#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/query.h"

enum { OP, JSON };

static hk_status print_aggregate(hk_invocation *call, hk_printer *printer) {
    const hk_table_options *options = hk_table_describe(printer->table);
    hk_results results = {.n = 1};
    hk_key_range range;
    hk_op op;
    HK_TRY(hk_parse_range(options, call->operands[0], call->operands[1], call->operands[2], &range));
    HK_TRY(hk_parse_op(options, "op", call->options[OP], &op, &results.dtype));
    int64_t *values;
    HK_TRY(hk_malloc(hk_column_count(options), sizeof *values, &values));
    results.rows = values;
    hk_status status = options->dtype == HK_BYTES
                           ? hk_table_count(printer->table, range.lo, range.hi, 1, values, HK_HOST)
                           : hk_table_aggregate(printer->table, range.lo, range.hi, 1, op, values, HK_HOST);
    printer->values_only = true;
    if (status == HK_OK) status = hk_print(printer, &results);
    free(values);
    return status;
}

static hk_status run(hk_invocation *call) { return hk_query_table(call, call->options[JSON], print_aggregate); }

const hk_command hk_command_agg = {
    .name = "agg",
    .operands = "TABLE LO HI",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "Combine the rows from one key to another",
    .details = HK_RANGE_HELP "\nEach column is combined by itself, without its missing values.",
    .options = {[OP] = {.name = "op", .value = "OP", .help = "sum, min, max, mean or count", .required = true},
                [JSON] = HK_JSON_OPTION},
    .run = run,
};

#include "cli/ordered.h"
#include "cli/query.h"
#include "cli/totals.h"

enum { OP, JSON };

typedef struct {
    const hk_invocation *call;
    hk_key_range range;
    hk_totals totals, lanes[HK_SNAPSHOT_LANES];
} aggregate;

static hk_status prepare(void *context, const hk_table_options *options) {
    aggregate *a = context;
    char *const *operands = a->call->operands;
    HK_TRY(hk_parse_range(options, operands[0], operands[1], operands[2], &a->range));
    for (size_t i = 0; i < HK_SNAPSHOT_LANES; i++)
        HK_TRY(hk_totals_start(&a->lanes[i], options, "op", a->call->options[OP]));
    return hk_totals_start(&a->totals, options, "op", a->call->options[OP]);
}

/* The rows are combined as they pass, and none is kept. Each batch starts afresh, so that a float sum does not depend
 * on the number of threads. */
static void combine(void *context, const hk_snapshot_batch *batch) {
    aggregate *a = context;
    hk_mark_range(&a->range, batch->keys, batch->n, batch->marks);
    hk_totals_clear(&a->lanes[batch->lane]);
    hk_totals_add(&a->lanes[batch->lane], batch->rows, batch->n, batch->marks);
    memset(batch->marks, 0, batch->n);
}

static hk_status join(void *context, const hk_snapshot_batch *batch) {
    aggregate *a = context;
    hk_totals_join(&a->totals, &a->lanes[batch->lane]);
    return HK_OK;
}

static hk_status print(void *context, hk_printer *printer) {
    hk_totals *totals = &((aggregate *)context)->totals;
    HK_TRY(hk_totals_give(totals));
    printer->values_only = true;
    return hk_print(printer, &(hk_results){.n = 1, .rows = totals->values.data, .dtype = totals->job.out_dtype});
}

static hk_status run(hk_invocation *call) {
    aggregate a = {.call = call};
    hk_status status =
        hk_query_table(call, call->options[JSON], &(hk_sieve){prepare, combine, join, .context = &a}, print);
    hk_totals_free(&a.totals);
    for (size_t i = 0; i < HK_SNAPSHOT_LANES; i++) hk_totals_free(&a.lanes[i]);
    return status;
}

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

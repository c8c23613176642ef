#include "cli/totals.h"

#include "base/shape.h"
#include "cli/print.h"
#include "cli/text.h"

static hk_status parse_op(const char *option, const char *name, hk_op *op) {
    static const hk_op ops[] = {HK_OP_SUM, HK_OP_MIN, HK_OP_MAX, HK_OP_MEAN, HK_OP_COUNT};
    for (size_t i = 0; i < HK_COUNT(ops); i++)
        if (strcmp(name, hk_op_name(*op = ops[i])) == 0) return HK_OK;
    return hk_fail(HK_EINVAL, "--%s is \"%.60s\"; expected sum, min, max, mean or count", option, name);
}

hk_status hk_totals_start(hk_totals *totals, const hk_table_options *options, const char *option, const char *name) {
    hk_fold_job *job = &totals->job;
    size_t dim = hk_column_count(options);
    HK_TRY(parse_op(option, name, &job->op));
    if (options->dtype == HK_BYTES && job->op != HK_OP_COUNT)
        return hk_fail(HK_EINVAL, "%s needs numbers, and the table's values are text", name);
    totals->options = options;
    job->ranges.rows.dtype = options->dtype == HK_BYTES ? HK_INT64 : options->dtype;
    job->ranges.report = &totals->report;
    HK_TRY(hk_fold_prepare(job));
    HK_TRY(hk_buffer_resize(&totals->states, dim * sizeof(hk_fold_state)));
    hk_totals_clear(totals);
    return HK_OK;
}

void hk_totals_clear(hk_totals *totals) {
    totals->rows = 0;
    for (size_t i = 0; i < hk_column_count(totals->options); i++)
        ((hk_fold_state *)totals->states.data)[i] = hk_fold_one(&totals->job, totals->job.kind, false, 0);
}

void hk_totals_join(hk_totals *totals, const hk_totals *later) {
    hk_fold_state *states = (hk_fold_state *)totals->states.data;
    totals->rows += later->rows;
    for (size_t i = 0; i < hk_column_count(totals->options); i++)
        states[i] = hk_fold_join(&totals->job, totals->job.kind, states[i], ((hk_fold_state *)later->states.data)[i]);
}

/* `dtype` is the table's. */
HK_HD hk_fold_state add(const hk_fold_job *job, hk_dtype dtype, hk_fold_state state, const void *rows, size_t i) {
    uint64_t number = dtype == HK_BYTES ? 0 : hk_load_wide(dtype, rows, i);
    return hk_fold_join(job, job->kind, state, hk_fold_one(job, job->kind, true, number));
}

HK_HD void add_columns(hk_totals *totals, hk_dtype dtype, hk_fold_kind kind, const void *rows, size_t n,
                       const uint8_t *chosen) {
    hk_fold_job job = totals->job;
    job.kind = kind;
    if (dtype != HK_BYTES) job.ranges.rows.dtype = dtype;
    hk_fold_state *states = (hk_fold_state *)totals->states.data;
    for (size_t column = 0, dim = hk_column_count(totals->options); column < dim; column++) {
        hk_fold_state state = states[column];
        for (size_t row = 0; row < n; row++)
            if (chosen[row]) state = add(&job, dtype, state, rows, row * dim + column);
        states[column] = state;
    }
}

/* Sums of what `load` makes get loops of their own. */
void hk_totals_add(hk_totals *totals, const void *rows, size_t n, const uint8_t *chosen) {
    size_t count = hk_text_count((hk_text){(const char *)chosen, n}, 1);
    hk_dtype dtype = totals->options->dtype;
    hk_fold_kind kind = totals->job.kind;
    totals->rows += count;
    if (!count) return;
    if (dtype == HK_FLOAT64 && kind == HK_FOLD_FLOATS)
        add_columns(totals, HK_FLOAT64, HK_FOLD_FLOATS, rows, n, chosen);
    else if (dtype == HK_INT64 && kind == HK_FOLD_INTEGERS)
        add_columns(totals, HK_INT64, HK_FOLD_INTEGERS, rows, n, chosen);
    else if (kind == HK_FOLD_EXTREME)
        add_columns(totals, dtype, HK_FOLD_EXTREME, rows, n, chosen);
    else
        add_columns(totals, dtype, kind, rows, n, chosen);
}

static hk_status make_room(hk_totals *totals, size_t rows) {
    hk_fold_job *job = &totals->job;
    HK_TRY(hk_buffer_resize(&totals->values, rows * hk_column_count(totals->options) * hk_dtype_bytes(job->out_dtype)));
    job->values = totals->values.data;
    return HK_OK;
}

static inline hk_status give_row(hk_totals *totals, size_t row, const char *what) {
    const hk_fold_job *job = &totals->job;
    for (size_t column = 0, dim = hk_column_count(totals->options); column < dim; column++) {
        hk_fold_give(job, job->kind, ((hk_fold_state *)totals->states.data)[column], totals->rows, row * dim + column);
        char spare[HK_DEFAULT_NAME_BYTES];
        if (totals->report.overflow)
            return hk_fail(HK_ELIMIT, "the %s of %.60s does not fit in %s", what,
                           hk_column_name(totals->options, column, spare), hk_dtype_name(job->out_dtype));
    }
    return HK_OK;
}

hk_status hk_totals_give(hk_totals *totals) {
    HK_TRY(make_room(totals, 1));
    return give_row(totals, 0, "sum");
}

hk_status hk_totals_run(hk_totals *totals, const void *rows, size_t *n) {
    size_t dim = hk_column_count(totals->options), count = *n;
    hk_fold_state *states = (hk_fold_state *)totals->states.data;
    *n = 0;
    HK_TRY(make_room(totals, count));
    for (; *n < count; ++*n) {
        for (size_t i = 0; i < dim; i++)
            states[i] = add(&totals->job, totals->options->dtype, states[i], rows, *n * dim + i);
        totals->rows++;
        HK_TRY(give_row(totals, *n, "running sum"));
    }
    return HK_OK;
}

void hk_totals_free(hk_totals *totals) {
    hk_buffer_free(&totals->states);
    hk_buffer_free(&totals->values);
}

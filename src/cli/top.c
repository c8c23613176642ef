#include "base/dtype.h"
#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/query.h"

#include <math.h>

enum { K, BY, SMALLEST, LO, HI, JSON, LIKELY_KEY_BYTES = 64 };

static hk_status find_column(const hk_table_options *options, const char *name, size_t *column) {
    char spare[HK_DEFAULT_NAME_BYTES];
    size_t count = hk_column_count(options);
    for (*column = 0; *column < count; ++*column)
        if (!name || strcmp(name, hk_column_name(options, *column, spare)) == 0) return HK_OK;
    hk_set_error("the table has no value column \"%.64s\"; it has %.64s", name, hk_column_name(options, 0, spare));
    for (size_t i = 1; i < hk_min(count, 8); i++)
        hk_set_error("%s, %.32s", hk_last_error(), hk_column_name(options, i, spare));
    return hk_fail(HK_EINVAL, "%s%s", hk_last_error(), count > 8 ? " and more" : "");
}

typedef struct {
    const hk_invocation *call;
    const hk_table_options *table;
    size_t k;
    hk_table_topk_options options;
    hk_key_range range;
    /* A score is the column's number as a double, negated for the smallest. Rounding can only make two equal. */
    double bar; /* k rows have scored this or more. */
    hk_buffer contenders, best;
    hk_buffer keys, offsets, rows;
} ranking;

static hk_status prepare(void *context, const hk_table_options *table) {
    ranking *r = context;
    const char *const *given = r->call->options;
    r->table = table;
    if (table->dtype == HK_BYTES) return hk_fail(HK_EINVAL, "top needs numbers, and the table's values are text");
    HK_TRY(find_column(table, given[BY], &r->options.column));
    return hk_parse_range(table, r->call->operands[0], given[LO], given[HI], &r->range);
}

static hk_status raise_bar(ranking *r) {
    size_t count = r->contenders.size / sizeof r->bar;
    if (count / 2 < r->k) return HK_OK;
    HK_TRY(hk_buffer_resize(&r->best, r->k * sizeof r->bar));
    double *best = (double *)r->best.data;
    hk_topk_options options = {.size = sizeof options, .unsorted = true};
    HK_TRY(hk_topk(r->contenders.data, HK_FLOAT64, 1, count, r->k, best, NULL, &options, HK_HOST));
    r->bar = INFINITY;
    for (size_t i = 0; i < r->k; i++) r->bar = fmin(r->bar, best[i]);
    r->contenders.size = 0;
    return hk_buffer_append(&r->contenders, best, r->best.size);
}

static inline double number_at(hk_dtype dtype, const void *rows, size_t i) {
    uint64_t wide = hk_load_wide(dtype, rows, i);
    return hk_dtype_is_float(dtype) ? hk_bits_double(wide) : dtype == HK_UINT64 ? (double)wide : (double)(int64_t)wide;
}

/* Keeps ties too, which the table decides. */
static void unmark_losers(const ranking *r, const hk_snapshot_batch *batch) {
    const size_t dim = hk_column_count(r->table), column = r->options.column, n = batch->n;
    const hk_dtype dtype = r->table->dtype;
    const double sign = r->options.smallest ? -1 : 1, bar = r->bar;
    const void *rows = batch->rows;
    uint8_t *marks = batch->marks;
    for (size_t i = 0; i < n; i++) marks[i] &= sign * number_at(dtype, rows, i * dim + column) >= bar;
}

static void mark(void *context, const hk_snapshot_batch *batch) {
    const ranking *r = context;
    if (!r->k) return;
    hk_mark_range(&r->range, batch->keys, batch->n, batch->marks);
    unmark_losers(r, batch);
}

static hk_status review(void *context, const hk_snapshot_batch *batch) {
    ranking *r = context;
    const size_t dim = hk_column_count(r->table);
    const double sign = r->options.smallest ? -1 : 1, old_bar = r->bar;
    uint8_t *marks = batch->marks, *end = marks + batch->n;
    for (uint8_t *next = marks; (next = memchr(next, 1, (size_t)(end - next))); next++) {
        double score = sign * number_at(r->table->dtype, batch->rows, (size_t)(next - marks) * dim + r->options.column);
        *next = score >= old_bar;
        if (score > old_bar) HK_TRY(hk_buffer_append(&r->contenders, &score, sizeof score));
    }
    if (r->k) HK_TRY(raise_bar(r));
    if (r->bar > old_bar) unmark_losers(r, batch);
    return HK_OK;
}

static hk_status print(void *context, hk_printer *printer) {
    ranking *r = context;
    size_t n = 0, key_bytes = hk_key_bytes(r->table);
    HK_TRY(hk_table_items(printer->table, NULL, NULL, &n, HK_HOST));
    n = hk_min(n, r->k);
    HK_TRY(hk_buffer_resize(&r->offsets, (n + 1) * sizeof(int64_t)));
    HK_TRY(hk_buffer_resize(&r->rows, n * hk_row_bytes(r->table)));
    hk_bytes strings = {.offsets = (int64_t *)r->offsets.data, .size = n * (key_bytes ? key_bytes : LIKELY_KEY_BYTES)};
    for (;;) {
        HK_TRY(hk_buffer_resize(&r->keys, strings.size));
        strings.data = r->keys.data;
        void *keys = key_bytes ? strings.data : &strings;
        hk_status status = hk_table_topk(printer->table, r->k, keys, r->rows.data, &n, &r->options, HK_HOST);
        if (status == HK_OK) return hk_print(printer, &(hk_results){.n = n, .keys = keys, .rows = r->rows.data});
        if (status != HK_ESPACE) return status;
    }
}

static hk_status run(hk_invocation *call) {
    ranking r = {
        .call = call, .options = {.size = sizeof r.options, .smallest = call->options[SMALLEST]}, .bar = -INFINITY};
    HK_TRY(hk_parse_count("-k", call->options[K], &r.k));
    hk_status status =
        hk_query_table(call, call->options[JSON], &(hk_sieve){prepare, mark, review, .context = &r}, print);
    hk_buffer *buffers[] = {&r.contenders, &r.best, &r.keys, &r.offsets, &r.rows};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
    return status;
}

const hk_command hk_command_top = {
    .name = "top",
    .operands = "TABLE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "Print the rows with the largest values",
    .details = "The best comes first, and ties go to the lower key. Rows with no value in the column are skipped.",
    .options = {[K] = {.name = "count", .letter = 'k', .value = "N", .help = "how many rows", .required = true},
                [BY] = {.name = "by", .value = "COL", .help = "the value column to go by; default: the first"},
                [SMALLEST] = {.name = "smallest", .help = "the smallest instead"},
                [LO] = {.name = "lo", .value = "KEY", .help = "skip lower keys; for an ordered table"},
                [HI] = {.name = "hi", .value = "KEY", .help = "skip higher keys; a date alone means its end"},
                [JSON] = HK_JSON_OPTION},
    .run = run,
};

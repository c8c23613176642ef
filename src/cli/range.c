/* Prints a range a page at a time, so that its text costs no memory. */
#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/query.h"
#include "cli/totals.h"

enum { RUNNING, LIMIT, JSON };

typedef struct {
    const hk_invocation *call;
    hk_printer *printer;
    hk_key_range range; /* What is left to print. */
    size_t limit, kept;
    hk_tree_key highest_kept;
    hk_totals running;
    hk_buffer keys, rows, offsets;
    hk_bytes strings;
} pager;

/* Fetches at most *n rows, and fewer if they are long strings, but never cuts them to fewer than two. */
static hk_status fetch(pager *p, size_t *n) {
    const hk_table_options *options = hk_table_describe(p->printer->table);
    size_t most = *n, row_bytes = hk_row_bytes(options);
    HK_TRY(hk_buffer_resize(&p->keys, most * hk_key_bytes(options)));
    HK_TRY(hk_buffer_resize(&p->offsets, (most + 1) * sizeof(int64_t)));
    HK_TRY(hk_buffer_resize(&p->rows, row_bytes ? most * row_bytes : HK_BATCH_ROW_BYTES));
    for (;;) {
        p->strings = (hk_bytes){p->rows.data, (int64_t *)p->offsets.data, p->rows.capacity};
        *n = most;
        hk_status status = hk_table_range(p->printer->table, p->range.lo, p->range.hi, 1, most, p->keys.data,
                                          row_bytes ? (void *)p->rows.data : &p->strings, NULL, n, HK_HOST);
        if (status != HK_ESPACE) return status;
        if (most <= 2) HK_TRY(hk_buffer_resize(&p->rows, p->strings.size));
        most = hk_max(*n / 4, hk_min(most, 2));
    }
}

static hk_status print_page(pager *p, size_t n) {
    bool strings = hk_table_describe(p->printer->table)->dtype == HK_BYTES;
    hk_results results = {.n = n, .keys = p->keys.data, .rows = strings ? (void *)&p->strings : p->rows.data};
    if (!p->call->options[RUNNING]) return hk_print(p->printer, &results);
    hk_status status = hk_totals_run(&p->running, results.rows, &results.n);
    results.rows = p->running.values.data;
    results.dtype = p->running.job.out_dtype;
    HK_TRY(hk_print(p->printer, &results));
    return status;
}

/* A page's last row is kept back to start the next, so no key's successor need be known. */
static hk_status print_pages(void *context, hk_printer *printer) {
    pager *p = context;
    p->printer = printer;
    const hk_table_options *options = hk_table_describe(p->printer->table);
    size_t key_bytes = hk_key_bytes(options);
    size_t page = hk_min(HK_BATCH_KEYS, HK_BATCH_ROW_BYTES / (hk_column_count(options) * sizeof(uint64_t)));
    for (;;) {
        size_t n = hk_min(hk_max(page, 2), hk_size_add(p->limit, 1));
        HK_TRY(fetch(p, &n));
        if (n < 2) return print_page(p, hk_min(n, p->limit));
        HK_TRY(print_page(p, --n));
        memcpy(p->range.lo, p->keys.data + n * key_bytes, key_bytes);
        p->limit -= n;
    }
}

static hk_status prepare(void *context, const hk_table_options *options) {
    pager *p = context;
    const hk_invocation *call = p->call;
    HK_TRY(hk_parse_range(options, call->operands[0], call->operands[1], call->operands[2], &p->range));
    if (call->options[LIMIT]) HK_TRY(hk_parse_count("--limit", call->options[LIMIT], &p->limit));
    return call->options[RUNNING] ? hk_totals_start(&p->running, options, "running", call->options[RUNNING]) : HK_OK;
}

static void mark(void *context, const hk_snapshot_batch *batch) {
    hk_mark_range(&((pager *)context)->range, batch->keys, batch->n, batch->marks);
}

/* Once as many rows as the limit are kept, none above them is needed. */
static hk_status narrow(void *context, const hk_snapshot_batch *batch) {
    pager *p = context;
    const uint8_t *keep = batch->marks;
    if (p->kept == p->limit && memchr(keep, 1, batch->n)) mark(p, batch);
    if (!memchr(keep, 1, batch->n)) return HK_OK;
    for (size_t i = 0; p->limit != HK_NO_LIMIT && p->kept < p->limit && i < batch->n; i++) {
        hk_tree_key key = hk_ordered_key(p->range.type, batch->keys, i);
        if (keep[i] && hk_key_below(p->highest_kept, key)) p->highest_kept = key;
        p->kept += keep[i];
    }
    if (p->kept == p->limit) p->range.last = p->highest_kept;
    return HK_OK;
}

static hk_status run(hk_invocation *call) {
    pager p = {.call = call, .limit = HK_NO_LIMIT};
    hk_status status =
        hk_query_table(call, call->options[JSON], &(hk_sieve){prepare, mark, narrow, .context = &p}, print_pages);
    hk_totals_free(&p.running);
    hk_buffer_free(&p.keys);
    hk_buffer_free(&p.rows);
    hk_buffer_free(&p.offsets);
    return status;
}

const hk_command hk_command_range = {
    .name = "range",
    .operands = "TABLE LO HI",
    .min_operands = 3,
    .max_operands = 3,
    .summary = "Print the rows from one key to another",
    .details = HK_RANGE_HELP,
    .options = {[RUNNING] = {.name = "running", .value = "OP", .help = "print the sum, min, max, mean or count so far"},
                [LIMIT] = {.name = "limit", .value = "N", .help = "stop after this many rows"},
                [JSON] = HK_JSON_OPTION},
    .run = run,
};

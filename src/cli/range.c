/* Prints a range a page at a time, so that its length costs no memory. */
#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/query.h"
#include "cli/running.h"

enum { RUNNING, LIMIT, JSON };

typedef struct {
    hk_printer *printer;
    hk_key_range range; /* What is left to print. */
    size_t limit;
    hk_running running; /* Unused if it has no dtype. */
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
    if (!p->running.dtype) return hk_print(p->printer, &results);
    hk_status status = hk_running_advance(&p->running, results.rows, &results.n);
    results.rows = p->running.values.data;
    results.dtype = p->running.dtype;
    HK_TRY(hk_print(p->printer, &results));
    return status;
}

/* A page's last row is kept back to start the next, so no key's successor need be known. */
static hk_status print_pages(pager *p) {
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

static hk_status print_range(hk_invocation *call, hk_printer *printer) {
    const hk_table_options *options = hk_table_describe(printer->table);
    pager p = {.printer = printer, .limit = HK_NO_LIMIT, .running.options = options};
    HK_TRY(hk_parse_range(options, call->operands[0], call->operands[1], call->operands[2], &p.range));
    if (call->options[LIMIT]) HK_TRY(hk_parse_count("--limit", call->options[LIMIT], &p.limit));
    if (call->options[RUNNING])
        HK_TRY(hk_parse_op(options, "running", call->options[RUNNING], &p.running.op, &p.running.dtype));
    hk_status status = print_pages(&p);
    hk_running_free(&p.running);
    hk_buffer_free(&p.keys);
    hk_buffer_free(&p.rows);
    hk_buffer_free(&p.offsets);
    return status;
}

static hk_status run(hk_invocation *call) { return hk_query_table(call, call->options[JSON], print_range); }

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

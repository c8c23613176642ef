#include "base/shape.h"
#include "cli/ordered.h"
#include "cli/query.h"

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
    hk_buffer keys, offsets, rows;
} outputs;

static hk_status print_top(const hk_invocation *call, hk_printer *printer, size_t k, outputs *out) {
    const hk_table_options *table = hk_table_describe(printer->table);
    hk_table_topk_options options = {.size = sizeof options, .smallest = call->options[SMALLEST]};
    if (table->dtype == HK_BYTES) return hk_fail(HK_EINVAL, "top needs numbers, and the table's values are text");
    HK_TRY(find_column(table, call->options[BY], &options.column));
    const char *lo = call->options[LO], *hi = call->options[HI];
    hk_key_range range;
    if (lo || hi) HK_TRY(hk_parse_range(table, call->operands[0], lo, hi, &range));
    options.lo = lo ? range.lo : NULL;
    options.hi = hi ? range.hi : NULL;
    size_t n = 0, key_bytes = hk_key_bytes(table);
    HK_TRY(hk_table_items(printer->table, NULL, NULL, &n, HK_HOST));
    n = hk_min(n, k);
    HK_TRY(hk_buffer_resize(&out->offsets, (n + 1) * sizeof(int64_t)));
    HK_TRY(hk_buffer_resize(&out->rows, n * hk_row_bytes(table)));
    hk_bytes strings = {.offsets = (int64_t *)out->offsets.data,
                        .size = n * (key_bytes ? key_bytes : LIKELY_KEY_BYTES)};
    for (;;) {
        HK_TRY(hk_buffer_resize(&out->keys, strings.size));
        strings.data = out->keys.data;
        void *keys = key_bytes ? strings.data : &strings;
        hk_status status = hk_table_topk(printer->table, k, keys, out->rows.data, &n, &options, HK_HOST);
        if (status == HK_OK) return hk_print(printer, &(hk_results){.n = n, .keys = keys, .rows = out->rows.data});
        if (status != HK_ESPACE) return status;
    }
}

static hk_status query(hk_invocation *call, hk_printer *printer) {
    size_t k;
    HK_TRY(hk_parse_count("-k", call->options[K], &k));
    outputs out = {0};
    hk_status status = print_top(call, printer, k, &out);
    hk_buffer_free(&out.keys);
    hk_buffer_free(&out.offsets);
    hk_buffer_free(&out.rows);
    return status;
}

static hk_status run(hk_invocation *call) { return hk_query_table(call, call->options[JSON], query); }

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

#include "cli/query.h"

#include "base/shape.h"
#include "cli/number.h"
#include "cli/ordered.h"
#include <errno.h>
#include <unistd.h>

enum { READ_BYTES = 256 << 10 };

typedef struct {
    hk_invocation *call;
    const hk_key_query *kind;
    hk_printer printer;
    hk_keys keys;
    hk_buffer nearest, rows, offsets, found;
    hk_buffer input, texts;
    size_t lines;
} query;

/* Bytes rows take a second try if they do not fit. HK_ESPACE: they are too many bytes for one batch. */
static hk_status look_up(query *q, hk_results *results, hk_bytes *strings) {
    size_t n = results->n, row_bytes = hk_row_bytes(q->keys.options);
    if (n > 1 && n * row_bytes > HK_BATCH_ROW_BYTES) return HK_ESPACE;
    const void *keys = results->keys;
    if (q->kind->by_order) {
        HK_TRY(hk_buffer_resize(&q->nearest, n * hk_key_bytes(q->keys.options)));
        results->keys = q->nearest.data;
    }
    HK_TRY(hk_buffer_resize(&q->found, n));
    HK_TRY(hk_buffer_resize(&q->offsets, (n + 1) * sizeof(int64_t)));
    for (strings->size = n * row_bytes; n == 1 || strings->size <= HK_BATCH_ROW_BYTES;) {
        HK_TRY(hk_buffer_resize(&q->rows, strings->size));
        *strings = (hk_bytes){q->rows.data, (int64_t *)q->offsets.data, q->rows.capacity};
        void *rows = row_bytes ? (void *)q->rows.data : strings;
        results->rows = rows;
        results->found = (uint8_t *)q->found.data;
        hk_status status =
            q->kind->look_up(q->call, q->printer.table, keys, n, q->nearest.data, rows, (uint8_t *)q->found.data);
        if (status != HK_ESPACE) return status;
    }
    return HK_ESPACE;
}

/* Parses keys until one is refused. */
static hk_status parse(query *q, const hk_text *texts, size_t n) {
    hk_keys_clear(&q->keys);
    for (size_t i = 0; i < n; i++) HK_TRY(hk_keys_add(&q->keys, texts[i], false));
    return HK_OK;
}

/* Answers the keys before the first that is refused, and counts them in *done. */
static hk_status answer(query *q, const hk_text *texts, size_t n, size_t *done) {
    size_t batch = HK_BATCH_KEYS;
    for (*done = 0; *done < n;) {
        hk_status parsed = parse(q, texts + *done, hk_min(batch, n - *done));
        if (!q->keys.count) return parsed;
        hk_results results = {.n = q->keys.count, .keys = hk_keys_array(&q->keys), .entities = &q->keys.view};
        hk_bytes strings;
        hk_status status = look_up(q, &results, &strings);
        if (status == HK_ESPACE) {
            batch = hk_ceil_div(results.n, 4);
            continue;
        }
        HK_TRY(status);
        HK_TRY(hk_print(&q->printer, &results));
        if (memchr(q->found.data, 0, results.n)) q->call->missed = true;
        *done += results.n;
    }
    return HK_OK;
}

static hk_status answer_operands(query *q) {
    size_t n = q->call->operand_count - 1;
    HK_TRY(hk_buffer_resize(&q->texts, n * sizeof(hk_text)));
    hk_text *texts = (hk_text *)q->texts.data;
    for (size_t i = 0; i < n; i++) texts[i] = hk_text_of(q->call->operands[i + 1]);
    HK_TRY(parse(q, texts, n)); /* A typing error prints nothing but its message. */
    return answer(q, texts, n, &n);
}

/* `rest` is whole lines. Empty ones are skipped. */
static hk_status answer_lines(query *q, hk_text rest) {
    const char *first = rest.data;
    size_t first_line = q->lines + 1, done;
    if (!q->lines) hk_text_skip(&rest, HK_BYTE_ORDER_MARK);
    for (q->texts.size = 0; rest.size; q->lines++) {
        hk_text line = hk_text_take_line(&rest, '\n');
        while (line.size && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r')) line.size--;
        if (line.size) HK_TRY(hk_buffer_append(&q->texts, &line, sizeof line));
    }
    const hk_text *texts = (const hk_text *)q->texts.data;
    hk_status status = answer(q, texts, q->texts.size / sizeof *texts, &done);
    if (status != HK_EINVAL) return status;
    size_t line = first_line + hk_text_count((hk_text){first, (size_t)(texts[done].data - first)}, '\n');
    return hk_fail(status, "standard input, line %zu: %s", line, hk_last_error());
}

/* Answers whatever each read brings: a large batch from a file, and one line from a program that awaits the reply. */
static hk_status answer_input(query *q) {
    hk_buffer *input = &q->input;
    HK_TRY(hk_print(&q->printer, &(hk_results){0}));
    while (input->size <= HK_MAX_LINE_BYTES) {
        HK_TRY(hk_buffer_room(input, READ_BYTES));
        ssize_t got = read(STDIN_FILENO, input->data + input->size, READ_BYTES);
        if (got < 0) return hk_fail(HK_EIO, "cannot read standard input: %s", strerror(errno));
        if (got == 0) return answer_lines(q, (hk_text){input->data, input->size});
        const char *last = memrchr(input->data + input->size, '\n', (size_t)got);
        input->size += (size_t)got;
        if (!last) continue;
        size_t whole = (size_t)(last + 1 - input->data);
        HK_TRY(answer_lines(q, (hk_text){input->data, whole}));
        input->size -= whole;
        memmove(input->data, last + 1, input->size);
    }
    return hk_fail(HK_ELIMIT, "standard input, line %zu: longer than %d MiB", q->lines + 1, HK_MAX_LINE_BYTES >> 20);
}

static hk_status answer_all(query *q) {
    if (q->kind->by_order) HK_TRY(hk_require_order(q->keys.options, q->call->operands[0]));
    return q->call->operand_count > 1 ? answer_operands(q) : answer_input(q);
}

hk_status hk_query_keys(hk_invocation *call, const hk_key_query *kind) {
    hk_table *table;
    HK_TRY(hk_table_load(call->operands[0], call->device, &table));
    query q = {.call = call,
               .kind = kind,
               .printer = {.table = table, .json = kind->json},
               .keys = {.options = hk_table_describe(table)}};
    hk_status status = answer_all(&q);
    hk_buffer *buffers[] = {&q.nearest, &q.rows, &q.offsets, &q.found, &q.input, &q.texts};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
    hk_keys_free(&q.keys);
    hk_printer_free(&q.printer);
    hk_table_close(table);
    return status;
}

hk_status hk_query_table(hk_invocation *call, bool json, hk_status (*print)(hk_invocation *call, hk_printer *printer)) {
    hk_printer printer = {.json = json};
    HK_TRY(hk_table_load(call->operands[0], call->device, &printer.table));
    hk_status status = print(call, &printer);
    hk_table_close(printer.table);
    hk_printer_free(&printer);
    return status;
}

hk_status hk_parse_count(const char *option, const char *text, size_t *count) {
    hk_number number;
    if (!hk_parse_number(hk_text_of(text), '.', &number) || !(number.traits & HK_NUMBER_UINT64))
        return hk_fail(HK_EINVAL, "%s is \"%.64s\"; expected a whole number, 0 or more", option, text);
    *count = number.whole;
    return HK_OK;
}

#include "cli/query.h"

#include "base/shape.h"
#include "cli/number.h"
#include "cli/ordered.h"
#include "cli/wanted.h"
#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 20 };

typedef struct {
    hk_invocation *call;
    const hk_key_query *kind;
    hk_printer *printer;
    hk_wanted wanted;
    hk_keys keys;
    hk_buffer nearest, rows, offsets, found;
    hk_buffer input, texts;
    size_t lines;
    bool input_has_ended;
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
            q->kind->look_up(q->call, q->printer->table, keys, n, q->nearest.data, rows, (uint8_t *)q->found.data);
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
        HK_TRY(hk_print(q->printer, &results));
        if (memchr(q->found.data, 0, results.n)) q->call->missed = true;
        *done += results.n;
    }
    return HK_OK;
}

static size_t text_count(const query *q) { return q->texts.size / sizeof(hk_text); }

/* `rest` is whole lines. Empty ones are skipped. */
static hk_status list_lines(query *q, hk_text rest) {
    if (!q->lines) hk_text_skip(&rest, HK_BYTE_ORDER_MARK);
    for (q->texts.size = 0; rest.size; q->lines++) {
        hk_text line = hk_text_take_line(&rest, '\n');
        while (line.size && (line.data[line.size - 1] == '\n' || line.data[line.size - 1] == '\r')) line.size--;
        if (line.size) HK_TRY(hk_buffer_append(&q->texts, &line, sizeof line));
    }
    return HK_OK;
}

/* Answers and removes so many bytes of the input. */
static hk_status answer_lines(query *q, size_t bytes) {
    const char *first = q->input.data;
    size_t first_line = q->lines + 1, done;
    HK_TRY(list_lines(q, (hk_text){first, bytes}));
    const hk_text *texts = (const hk_text *)q->texts.data;
    hk_status status = answer(q, texts, text_count(q), &done);
    if (status == HK_EINVAL) {
        size_t line = first_line + hk_text_count((hk_text){first, (size_t)(texts[done].data - first)}, '\n');
        return hk_fail(status, "standard input, line %zu: %s", line, hk_last_error());
    }
    memmove(q->input.data, first + bytes, q->input.size -= bytes);
    return status;
}

static hk_status read_input(query *q) {
    HK_TRY(hk_buffer_room(&q->input, READ_BYTES));
    ssize_t got = read(STDIN_FILENO, q->input.data + q->input.size, READ_BYTES);
    if (got < 0) return hk_fail(HK_EIO, "cannot read standard input: %s", strerror(errno));
    q->input.size += (size_t)got;
    q->input_has_ended = !got;
    return HK_OK;
}

/* Reads what comes within that time of the last, until there are so many bytes. */
static hk_status read_what_is_ready(query *q, int patience_ms, size_t enough) {
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    while (!q->input_has_ended && q->input.size < enough && poll(&input, 1, patience_ms) > 0) HK_TRY(read_input(q));
    return HK_OK;
}

/* Answers whatever has come: a large batch from a file, and one line from a program that awaits the reply. */
static hk_status answer_input(query *q) {
    hk_buffer *input = &q->input;
    HK_TRY(hk_print(q->printer, &(hk_results){0}));
    for (size_t searched = 0; !q->input_has_ended;) {
        const char *last = input->size ? memrchr(input->data + searched, '\n', input->size - searched) : NULL;
        if (last) HK_TRY(answer_lines(q, (size_t)(last + 1 - input->data)));
        if ((searched = input->size) > HK_LONGEST_LINE_BYTES)
            return hk_fail(HK_ELIMIT, "standard input, line %zu: longer than %d MiB", q->lines + 1,
                           HK_LONGEST_LINE_BYTES >> 20);
        HK_TRY(read_input(q));
        HK_TRY(read_what_is_ready(q, 0, READ_BYTES));
    }
    return answer_lines(q, input->size);
}

static bool has_operands(const query *q) { return q->call->operand_count > 1; }

static hk_status answer_all(void *context, hk_printer *printer) {
    query *q = context;
    q->printer = printer;
    hk_status status =
        has_operands(q) ? answer(q, (hk_text *)q->texts.data, text_count(q), &(size_t){0}) : answer_input(q);
    q->printer = NULL;
    return status;
}

static hk_status check_table(query *q, const hk_table_options *options) {
    q->keys.options = q->wanted.options = options;
    return q->kind->by_order ? hk_require_order(options, q->call->operands[0]) : HK_OK;
}

/* A mistyped operand prints nothing but its message. A line of input is refused later, after those before it. */
static hk_status prepare(void *context, const hk_table_options *options) {
    query *q = context;
    HK_TRY(check_table(q, options));
    hk_status status = parse(q, (hk_text *)q->texts.data, text_count(q));
    if (status != HK_OK && (status != HK_EINVAL || has_operands(q))) return status;
    return hk_want_keys(&q->wanted, hk_keys_array(&q->keys), q->keys.count);
}

static void mark(void *context, const hk_snapshot_batch *batch) {
    hk_mark_wanted(&((query *)context)->wanted, batch->keys, batch->n, batch->marks);
}

static hk_status answer_from_whole_table(query *q) {
    hk_printer printer = {.json = q->kind->json};
    HK_TRY(hk_table_load(q->call->operands[0], hk_query_device(q->call), &printer.table));
    hk_status status = check_table(q, hk_table_describe(printer.table));
    if (status == HK_OK) status = answer_all(q, &printer);
    hk_printer_close(&printer);
    return status;
}

/* Past this share of the table's size, picking items out costs more than loading all. */
static size_t most_input_for_excerpt(const query *q) {
    enum { SHARE = 16, SHARE_BY_ORDER = 128 };
    struct stat table;
    size_t bytes = stat(q->call->operands[0], &table) == 0 ? (size_t)table.st_size : 0;
    return hk_max(bytes / (q->kind->by_order ? SHARE_BY_ORDER : SHARE), READ_BYTES);
}

/* An excerpt will do if all keys are known beforehand: they are operands, or a short input that ends promptly. */
static hk_status run_query(query *q) {
    enum { PATIENCE_MS = 2 };
    for (size_t i = 1; i < q->call->operand_count; i++)
        HK_TRY(hk_buffer_append(&q->texts, (hk_text[]){hk_text_of(q->call->operands[i])}, sizeof(hk_text)));
    if (!has_operands(q)) {
        HK_TRY(read_what_is_ready(q, PATIENCE_MS, most_input_for_excerpt(q)));
        if (!q->input_has_ended) return answer_from_whole_table(q);
        HK_TRY(list_lines(q, (hk_text){q->input.data, q->input.size}));
        q->lines = 0;
    }
    hk_sieve sieve = {prepare, mark, .context = q, .likely_items = text_count(q) + text_count(q) / 8};
    return hk_query_table(q->call, q->kind->json, &sieve, answer_all);
}

hk_status hk_query_keys(hk_invocation *call, const hk_key_query *kind) {
    query q = {.call = call, .kind = kind, .wanted.by_order = kind->by_order};
    hk_status status = run_query(&q);
    hk_buffer *buffers[] = {&q.nearest, &q.rows, &q.offsets, &q.found, &q.input, &q.texts, &q.wanted.memory};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
    hk_keys_free(&q.keys);
    return status;
}

hk_status hk_query_table(hk_invocation *call, bool json, const hk_sieve *sieve,
                         hk_status (*print)(void *context, hk_printer *printer)) {
    hk_printer printer = {.json = json};
    hk_status status = hk_load_excerpt(call, sieve, &printer.table, NULL);
    if (status == HK_OK) status = print(sieve->context, &printer);
    hk_printer_close(&printer);
    return status;
}

hk_status hk_parse_count(const char *option, const char *text, size_t *count) {
    hk_number number;
    if (!hk_parse_number(hk_text_of(text), '.', &number) || !(number.traits & HK_NUMBER_UINT64))
        return hk_fail(HK_EINVAL, "%s is \"%.64s\"; expected a whole number, 0 or more", option, text);
    *count = number.whole;
    return HK_OK;
}

#include "cli/print.h"

#include "base/shape.h"
#include "cli/number.h"
#include "cli/record.h"
#include "cli/tasks.h"
#include "cli/tell.h"
#include "cli/timestamp.h"
#include <csv.h>
#include <stdio.h>
#include <unistd.h>

const char *hk_key_column_name(const hk_table_options *options, size_t column) {
    if (options->key_columns) return options->key_columns[column].name;
    return options->key != HK_KEY_PAIR ? "key" : column ? "time" : "entity";
}

const char *hk_column_name(const hk_table_options *options, size_t column, char spare[HK_DEFAULT_NAME_BYTES]) {
    if (options->columns) return options->columns[column];
    if (options->dim <= 1) return "value";
    (void)snprintf(spare, HK_DEFAULT_NAME_BYTES, "value_%zu", column);
    return spare;
}

const char *hk_key_column_type(const hk_table_options *options, size_t column) {
    hk_column_kind kind = hk_key_kind(options, column);
    if (kind != HK_COLUMN_PLAIN) return kind == HK_COLUMN_TIME ? "time" : "text";
    return hk_key_type_name(options->key == HK_KEY_PAIR ? HK_KEY_INT64 : options->key);
}

static inline hk_status put(hk_buffer *out, const char *string) {
    return hk_buffer_append(out, string, strlen(string));
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static bool looks_like_formula(hk_text text) {
    while (text.size && *text.data == ' ') text = hk_text_after(text, 1);
    return text.size && is_one_of(*text.data, "=+-@\t\r");
}

/* Semicolons and tabs count, since some spreadsheets split there, and would run what follows. */
static bool needs_quotes(hk_text text) {
    static const bool special[256] = {[','] = 1, ['"'] = 1, ['\n'] = 1, ['\r'] = 1, [';'] = 1, ['\t'] = 1};
    bool any = hk_text_trim(text).size < text.size;
    for (size_t i = 0; i < text.size; i++) any |= special[(uint8_t)text.data[i]];
    return any;
}

static hk_status put_csv_text(hk_buffer *out, hk_text text) {
    bool guarded = looks_like_formula(text);
    if (guarded) HK_TRY(put(out, "'"));
    if (!needs_quotes(text)) return hk_buffer_append(out, text.data, text.size);
    size_t most = 2 * text.size + 2;
    HK_TRY(hk_buffer_room(out, most));
    char *start = out->data + out->size;
    out->size += csv_write(start, most, text.data, text.size);
    if (guarded) start[-1] = '"', start[0] = '\''; /* The apostrophe belongs inside the quotes. */
    return HK_OK;
}

/* A byte that is not UTF-8 becomes a lone surrogate, as Python's surrogateescape has it, so that none is lost. */
static hk_status put_json_text(hk_buffer *out, hk_text text) {
    HK_TRY(hk_buffer_room(out, 6 * text.size + 3));
    char *at = out->data + out->size;
    *at++ = '"';
    for (size_t i = 0, valid_end = 0; i < text.size; i++) {
        if (i >= valid_end) valid_end = i + hk_utf8_prefix(hk_text_after(text, i));
        uint8_t c = (uint8_t)text.data[i];
        if (i == valid_end || c < ' ') {
            at += c == '\n' ? sprintf(at, "\\n") : sprintf(at, "\\u%04x", c < ' ' ? c : 0xdc00 + c);
        } else {
            if (c == '"' || c == '\\') *at++ = '\\';
            *at++ = (char)c;
        }
    }
    *at++ = '"';
    out->size = (size_t)(at - out->data);
    return HK_OK;
}

/* What one thread writes lines with. */
typedef struct {
    const hk_printer *printer;
    const hk_table_options *options;
    const hk_results *results;
    hk_bytes entities; /* For each result, if the keys have them. */
    size_t key_cells, slice_lines;
    bool json;
    hk_buffer out;
} pen;

static hk_status put_text(pen *p, hk_text text) { return (p->json ? put_json_text : put_csv_text)(&p->out, text); }

static hk_status put_nothing(pen *p) { return p->json ? put(&p->out, "null") : HK_OK; }

static inline hk_status put_number(pen *p, hk_dtype dtype, const void *array, size_t i) {
    hk_buffer *out = &p->out;
    HK_TRY(hk_buffer_room(out, HK_NUMBER_TEXT_BYTES));
    size_t length = hk_format_number(dtype, array, i, out->data + out->size);
    if (!length) return put_nothing(p);
    out->size += length;
    if (!p->json || out->data[out->size - 1] != 'f') return HK_OK;
    out->size -= strlen("inf"); /* JSON has no such word, but its readers round this to infinity. */
    return put(out, "1e999");
}

static hk_status put_time(pen *p, int64_t ns) {
    if (p->json) HK_TRY(put(&p->out, "\""));
    HK_TRY(hk_buffer_room(&p->out, HK_TIME_TEXT_BYTES));
    p->out.size += hk_format_time(ns, p->out.data + p->out.size);
    return p->json ? put(&p->out, "\"") : HK_OK;
}

static inline hk_status start_cell(pen *p, size_t cell) {
    if (!p->json) return cell ? put(&p->out, ",") : HK_OK;
    hk_text label = hk_field(&p->printer->labels, cell);
    return hk_buffer_append(&p->out, label.data, label.size);
}

/* CSV prints the names once; JSON keeps them for every line. */
static hk_status put_header(pen *p, hk_strings *labels) {
    hk_buffer *out = &p->out;
    for (size_t cell = 0, keys = p->key_cells; cell < keys + hk_column_count(p->options); cell++) {
        char spare[HK_DEFAULT_NAME_BYTES];
        const char *name =
            cell < keys ? hk_key_column_name(p->options, cell) : hk_column_name(p->options, cell - keys, spare);
        HK_TRY(put(out, cell ? "," : p->json ? "{" : ""));
        HK_TRY(put_text(p, hk_text_of(name)));
        if (p->json) HK_TRY(put(out, ":"));
        HK_TRY(hk_strings_add(labels, out->data, p->json ? out->size : 0));
        if (p->json) out->size = 0;
    }
    return p->json ? HK_OK : put(out, "\n");
}

static hk_status find_entities(hk_printer *printer, const hk_results *results, hk_bytes *names) {
    size_t n = results->n, stride = hk_key_column_count(hk_table_describe(printer->table));
    HK_TRY(hk_buffer_resize(&printer->ids, n * sizeof(int64_t)));
    HK_TRY(hk_buffer_resize(&printer->offsets, (n + 1) * sizeof(int64_t)));
    HK_TRY(hk_buffer_resize(&printer->named, n));
    int64_t *ids = (int64_t *)printer->ids.data;
    for (size_t i = 0; i < n; i++) ids[i] = ((const int64_t *)results->keys)[i * stride];
    hk_status status = HK_ESPACE;
    for (names->size = 0; status == HK_ESPACE;) {
        HK_TRY(hk_buffer_resize(&printer->names, names->size));
        *names = (hk_bytes){printer->names.data, (int64_t *)printer->offsets.data, printer->names.capacity};
        status = hk_table_entity_names(printer->table, ids, n, names, (uint8_t *)printer->named.data);
    }
    return status;
}

/* An entity whose text is not known prints as its id. */
static hk_status put_key(pen *p, size_t i, size_t column) {
    const hk_table_options *options = p->options;
    const void *keys = p->results->keys;
    if (options->key == HK_KEY_BYTES) return put_text(p, hk_text_at(keys, i));
    if (p->entities.offsets && column == 0 && (p->results->entities || p->printer->named.data[i]))
        return put_text(p, hk_text_at(&p->entities, i));
    size_t word = i * p->key_cells + column;
    if (hk_key_kind(options, column) == HK_COLUMN_TIME) return put_time(p, ((const int64_t *)keys)[word]);
    hk_dtype dtype = options->key == HK_KEY_FLOAT64 ? HK_FLOAT64 : options->key == HK_KEY_UINT64 ? HK_UINT64 : HK_INT64;
    return put_number(p, dtype, keys, word);
}

static hk_status put_line(pen *p, size_t i) {
    const hk_results *results = p->results;
    hk_dtype dtype = results->dtype ? results->dtype : p->options->dtype;
    for (size_t cell = 0, keys = p->key_cells, dim = hk_column_count(p->options); cell < keys + dim; cell++) {
        HK_TRY(start_cell(p, cell));
        if (cell < keys)
            HK_TRY(put_key(p, i, cell));
        else if (results->found && !results->found[i])
            HK_TRY(put_nothing(p));
        else if (dtype == HK_BYTES)
            HK_TRY(put_text(p, hk_text_at(results->rows, i)));
        else
            HK_TRY(put_number(p, dtype, results->rows, i * dim + cell - keys));
    }
    return p->json ? put(&p->out, "}\n") : put(&p->out, "\n");
}

static hk_status put_slice(void *context, size_t slice, size_t worker) {
    (void)worker;
    pen own = *(const pen *)context;
    hk_buffer *text = (hk_buffer *)own.printer->slices.data + slice;
    own.out = *text;
    hk_status status = HK_OK;
    size_t end = hk_min((slice + 1) * own.slice_lines, own.results->n);
    for (size_t i = slice * own.slice_lines; i < end && status == HK_OK; i++) status = put_line(&own, i);
    *text = own.out;
    return status;
}

static void send_text(const hk_printer *printer, hk_buffer *text) {
    if (printer->on_terminal) hk_disarm(text->data, text->size, "\t\n");
    if (text->size) (void)fwrite(text->data, 1, text->size, stdout);
    text->size = 0;
}

static hk_status print_header(hk_printer *printer, pen own) {
    printer->on_terminal = isatty(STDOUT_FILENO);
    hk_status status = put_header(&own, &printer->labels);
    if (status == HK_OK) send_text(printer, &own.out);
    hk_buffer_free(&own.out);
    return status;
}

hk_status hk_print(hk_printer *printer, const hk_results *results) {
    enum { SLICE_CELLS = 4096 };
    const hk_table_options *options = hk_table_describe(printer->table);
    pen p = {.printer = printer,
             .options = options,
             .results = results,
             .key_cells = printer->values_only ? 0 : hk_key_column_count(options),
             .slice_lines = hk_ceil_div(SLICE_CELLS, hk_column_count(options) + 1),
             .json = printer->json};
    if (!printer->labels.count) HK_TRY(print_header(printer, p));
    if (results->n && p.key_cells && options->key != HK_KEY_BYTES && hk_key_kind(options, 0) == HK_COLUMN_TEXT) {
        if (results->entities)
            p.entities = *results->entities;
        else
            HK_TRY(find_entities(printer, results, &p.entities));
    }
    size_t slices = hk_ceil_div(results->n, p.slice_lines);
    while (printer->slices.size < slices * sizeof(hk_buffer))
        HK_TRY(hk_buffer_append(&printer->slices, &(hk_buffer){0}, sizeof(hk_buffer)));
    HK_TRY(hk_in_parallel(slices, put_slice, &p));
    for (size_t i = 0; i < slices; i++) {
        enum { KEPT_BYTES = 1 << 20 };
        hk_buffer *text = (hk_buffer *)printer->slices.data + i;
        send_text(printer, text);
        if (text->capacity > KEPT_BYTES) hk_buffer_free(text);
    }
    return hk_flush_output();
}

void hk_printer_close(hk_printer *printer) {
    for (size_t i = 0; i < printer->slices.size / sizeof(hk_buffer); i++)
        hk_buffer_free((hk_buffer *)printer->slices.data + i);
    hk_buffer *buffers[] = {&printer->slices, &printer->ids, &printer->names, &printer->offsets, &printer->named};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
    hk_strings_free(&printer->labels);
    hk_table_close(printer->table);
}

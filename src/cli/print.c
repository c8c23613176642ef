#include "cli/print.h"

#include "base/shape.h"
#include "cli/number.h"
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

static hk_status put(hk_buffer *out, const char *string) { return hk_buffer_append(out, string, strlen(string)); }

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

static hk_status put_text(hk_printer *printer, hk_text text) {
    return (printer->json ? put_json_text : put_csv_text)(&printer->out, text);
}

static hk_status put_nothing(hk_printer *printer) { return printer->json ? put(&printer->out, "null") : HK_OK; }

static hk_status put_number(hk_printer *printer, hk_dtype dtype, const void *array, size_t i) {
    hk_buffer *out = &printer->out;
    HK_TRY(hk_buffer_room(out, HK_NUMBER_TEXT_BYTES));
    size_t length = hk_format_number(dtype, array, i, out->data + out->size);
    if (!length) return put_nothing(printer);
    out->size += length;
    if (!printer->json || out->data[out->size - 1] != 'f') return HK_OK;
    out->size -= strlen("inf"); /* JSON has no such word, but its readers round this to infinity. */
    return put(out, "1e999");
}

static hk_status start_cell(hk_printer *printer, size_t cell) {
    if (!printer->json) return cell ? put(&printer->out, ",") : HK_OK;
    hk_bytes labels = hk_strings_view(&printer->labels);
    hk_text label = hk_text_at(&labels, cell);
    return hk_buffer_append(&printer->out, label.data, label.size);
}

static size_t key_cells(const hk_printer *printer) {
    return printer->values_only ? 0 : hk_key_column_count(hk_table_describe(printer->table));
}

/* CSV prints the names once; JSON keeps them for every line. */
static hk_status put_header(hk_printer *printer) {
    const hk_table_options *options = hk_table_describe(printer->table);
    hk_buffer *out = &printer->out;
    printer->on_terminal = isatty(STDOUT_FILENO);
    for (size_t cell = 0, keys = key_cells(printer); cell < keys + hk_column_count(options); cell++) {
        char spare[HK_DEFAULT_NAME_BYTES];
        const char *name =
            cell < keys ? hk_key_column_name(options, cell) : hk_column_name(options, cell - keys, spare);
        HK_TRY(put(out, cell ? "," : printer->json ? "{" : ""));
        HK_TRY(put_text(printer, hk_text_of(name)));
        if (printer->json) HK_TRY(put(out, ":"));
        HK_TRY(hk_strings_add(&printer->labels, out->data, printer->json ? out->size : 0));
        if (printer->json) out->size = 0;
    }
    return printer->json ? HK_OK : put(out, "\n");
}

static hk_status find_entities(hk_printer *printer, const hk_results *results, hk_bytes *names) {
    size_t n = results->n, stride = key_cells(printer);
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

/* `entity` is NULL if the key's text is not known, and then its id is printed. */
static hk_status put_key(hk_printer *printer, const void *keys, size_t i, size_t column, const hk_text *entity) {
    const hk_table_options *options = hk_table_describe(printer->table);
    if (options->key == HK_KEY_BYTES) return put_text(printer, hk_text_at(keys, i));
    if (entity && column == 0) return put_text(printer, *entity);
    size_t word = i * hk_key_column_count(options) + column;
    if (hk_key_kind(options, column) == HK_COLUMN_TIME) {
        char text[HK_TIME_TEXT_BYTES];
        return put_text(printer, (hk_text){text, hk_format_time(((const int64_t *)keys)[word], text)});
    }
    hk_dtype dtype = options->key == HK_KEY_FLOAT64 ? HK_FLOAT64 : options->key == HK_KEY_UINT64 ? HK_UINT64 : HK_INT64;
    return put_number(printer, dtype, keys, word);
}

static hk_status put_line(hk_printer *printer, const hk_results *results, size_t i, const hk_text *entity) {
    const hk_table_options *options = hk_table_describe(printer->table);
    hk_dtype dtype = results->dtype ? results->dtype : options->dtype;
    for (size_t cell = 0, keys = key_cells(printer), dim = hk_column_count(options); cell < keys + dim; cell++) {
        HK_TRY(start_cell(printer, cell));
        if (cell < keys)
            HK_TRY(put_key(printer, results->keys, i, cell, entity));
        else if (results->found && !results->found[i])
            HK_TRY(put_nothing(printer));
        else if (dtype == HK_BYTES)
            HK_TRY(put_text(printer, hk_text_at(results->rows, i)));
        else
            HK_TRY(put_number(printer, dtype, results->rows, i * dim + cell - keys));
    }
    return put(&printer->out, printer->json ? "}\n" : "\n");
}

static hk_status send_lines(hk_printer *printer) {
    if (printer->on_terminal) hk_disarm(printer->out.data, printer->out.size, "\t\n");
    if (printer->out.size) (void)fwrite(printer->out.data, 1, printer->out.size, stdout);
    printer->out.size = 0;
    return hk_flush_output();
}

hk_status hk_print(hk_printer *printer, const hk_results *results) {
    enum { SEND_BYTES = 64 << 10 };
    const hk_table_options *options = hk_table_describe(printer->table);
    if (!printer->labels.count) HK_TRY(put_header(printer));
    bool has_entities =
        results->n && key_cells(printer) && options->key != HK_KEY_BYTES && hk_key_kind(options, 0) == HK_COLUMN_TEXT;
    hk_bytes entities = results->entities ? *results->entities : (hk_bytes){0};
    if (has_entities && !results->entities) HK_TRY(find_entities(printer, results, &entities));
    for (size_t i = 0; i < results->n; i++) {
        bool named = has_entities && (results->entities || printer->named.data[i]);
        hk_text entity = named ? hk_text_at(&entities, i) : (hk_text){0};
        HK_TRY(put_line(printer, results, i, named ? &entity : NULL));
        if (printer->out.size >= SEND_BYTES) HK_TRY(send_lines(printer));
    }
    return send_lines(printer);
}

void hk_printer_free(hk_printer *printer) {
    hk_buffer *buffers[] = {&printer->out, &printer->ids, &printer->names, &printer->offsets, &printer->named};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
    hk_strings_free(&printer->labels);
}

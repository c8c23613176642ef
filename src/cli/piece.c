#include "cli/piece.h"

static inline const uint32_t *numbers_in(const hk_buffer *buffer) { return (const uint32_t *)buffer->data; }

/* As the file has them, with the separators between. */
static inline hk_text fields_between(const hk_parser *p, size_t first, size_t end) {
    const uint32_t *starts = numbers_in(&p->fields.starts);
    return (hk_text){p->text + starts[first], starts[end] - 1 - starts[first]};
}

static hk_text field_at(const hk_parser *p, size_t field) { return hk_text_trim(fields_between(p, field, field + 1)); }

/* Notes where a record, which begins with field `first`, is wrong. */
static hk_status blame(hk_parser *p, size_t first, size_t column, hk_status status) {
    p->line = hk_text_count((hk_text){p->text, numbers_in(&p->fields.starts)[first]}, p->sheet->header.line_end);
    p->field = column + 1;
    return status;
}

typedef enum { WELL_QUOTED, STRAY_QUOTE, OPEN_QUOTE } quoting;

static quoting judge_quotes(hk_text field) {
    const char *end = field.data + field.size, *quote = memchr(field.data, '"', field.size);
    if (quote != field.data) return quote ? STRAY_QUOTE : WELL_QUOTED;
    while ((quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)))) {
        if (++quote == end) return WELL_QUOTED;
        if (*quote != '"') return STRAY_QUOTE;
    }
    return OPEN_QUOTE;
}

static hk_status check_quotes(hk_parser *p, size_t first, size_t end) {
    for (size_t field = first; field < end; field++) {
        quoting verdict = judge_quotes(field_at(p, field));
        if (verdict != WELL_QUOTED) return blame(p, first, field - first, hk_quote_failure(verdict == OPEN_QUOTE));
    }
    return HK_OK;
}

static hk_status refuse_long_row(hk_parser *p) {
    size_t last = numbers_in(&p->fields.records)[1] - 1;
    HK_TRY(check_quotes(p, 0, last));
    quoting verdict = judge_quotes(field_at(p, last));
    if (verdict == STRAY_QUOTE) return blame(p, 0, last, hk_quote_failure(false));
    return blame(p, 0, last,
                 hk_fail(HK_ELIMIT, "a row is longer than %d MiB%s", HK_LONGEST_LINE_BYTES >> 20,
                         verdict == OPEN_QUOTE ? ", or a quote is never closed" : ""));
}

/* Even an empty field too many is refused: it may be the last cell, pushed along by a separator in another. */
static hk_status refuse_width(hk_parser *p, size_t first, size_t end) {
    size_t wanted = p->sheet->header.fields;
    hk_text record = fields_between(p, first, end), shown = {record.data, hk_min(record.size, 60)};
    shown.size = hk_utf8_prefix(shown);
    bool may_be_note = end - first == 1 && memchr(record.data, ' ', record.size);
    if (memchr(shown.data, 0, shown.size))
        return blame(p, first, 0,
                     hk_fail(HK_EINVAL, "there are NUL bytes here, as in a file that was not fully written"));
    return blame(p, first, hk_min(end - first, wanted),
                 hk_fail(HK_EINVAL, "the header has %zu fields, and this row %zu: %.*s%s%s", wanted, end - first,
                         HK_SHOW(shown), shown.size < record.size ? "..." : "",
                         may_be_note ? "; if this is a note, remove it" : ""));
}

static bool has_content(const hk_parser *p, size_t first, size_t end) {
    if (hk_text_is(fields_between(p, first, end), "\x1a")) return false; /* The end of a file, to DOS. */
    for (size_t field = first; field < end; field++) {
        hk_text text = field_at(p, field);
        if (text.size > (text.size && *text.data == '"' ? 2 : 0)) return true;
    }
    return false;
}

/* Files that were joined end to end have one each. */
static inline bool is_header(const hk_header *header, hk_text record) {
    if (*record.data == *HK_BYTE_ORDER_MARK) hk_text_skip(&record, HK_BYTE_ORDER_MARK);
    return *record.data == *header->text.data && hk_text_equal(record, header->text);
}

static hk_status choose_rows(hk_parser *p, size_t *count) {
    const hk_header header = p->sheet->header;
    const uint32_t *records = numbers_in(&p->fields.records);
    HK_TRY(hk_buffer_resize(&p->rows, p->fields.record_count * sizeof(uint32_t)));
    uint32_t *row = (uint32_t *)p->rows.data;
    for (size_t i = 0, n = p->fields.record_count; i < n; i++) {
        uint32_t first = records[i], end = records[i + 1];
        hk_text record = fields_between(p, first, end);
        if (!record.size) continue;
        if (is_header(&header, record)) {
            p->repeated_headers++;
            continue;
        }
        if (p->fields.has_odd_quotes) HK_TRY(check_quotes(p, first, end));
        bool may_be_empty = (uint8_t)*record.data <= '"' || *record.data == header.separator;
        if (may_be_empty && !has_content(p, first, end)) continue;
        if (end - first < header.named || end - first > header.fields) return refuse_width(p, first, end);
        *row++ = first;
    }
    *count = (size_t)(row - numbers_in(&p->rows));
    return HK_OK;
}

static hk_status number_lines(hk_parser *p, hk_piece *piece) {
    HK_TRY(hk_arena_take(p->arena, piece->rows, sizeof *piece->lines, &piece->lines));
    for (size_t row = 0, line = 0, counted = 0; row < piece->rows; row++) {
        size_t start = numbers_in(&p->fields.starts)[numbers_in(&p->rows)[row]];
        line += hk_text_count((hk_text){p->text + counted, start - counted}, p->sheet->header.line_end);
        piece->lines[row] = (uint32_t)line;
        counted = start;
    }
    return HK_OK;
}

static hk_text undouble_quotes(hk_text text) {
    char *out = memchr(text.data, '"', text.size);
    if (!out) return text;
    for (const char *in = out, *end = text.data + text.size; in < end; in++) {
        if (__builtin_expect((*out++ = *in) != '"', true)) continue;
        __asm__(""); /* A branch, since each load would otherwise wait for the one before. */
        in++;
    }
    return (hk_text){text.data, (size_t)(out - text.data)};
}

static void list_cells(const hk_parser *p, size_t place, size_t n, hk_text *cells) {
    const uint32_t *rows = numbers_in(&p->rows), *starts = numbers_in(&p->fields.starts) + place;
    const char *text = p->text;
    for (size_t row = 0; row < n; row++) {
        hk_text cell = {text + starts[rows[row]], starts[rows[row] + 1] - 1 - starts[rows[row]]};
        if (cell.size && ((uint8_t)cell.data[0] <= '"' || (uint8_t)cell.data[cell.size - 1] <= ' ')) {
            cell = hk_text_trim(cell);
            if (cell.size && *cell.data == '"') cell = (hk_text){cell.data + 1, cell.size - 2};
            if (p->fields.has_doubled_quotes) cell = undouble_quotes(cell);
        }
        cells[row] = cell;
    }
}

hk_status hk_parse_piece(hk_parser *p, char *text, size_t size, bool is_cut_short, hk_piece *piece) {
    const hk_sheet *sheet = p->sheet;
    if (text[size - 1] != sheet->header.line_end || is_cut_short) text[size++] = sheet->header.line_end;
    memset(text + size, 0, HK_SCAN_BYTES);
    p->text = text;
    HK_TRY(HK_ISA_PICK(hk_find_fields)((hk_text){text, size}, sheet->header.separator, sheet->header.line_end,
                                       &p->fields));
    if (is_cut_short) return refuse_long_row(p);
    piece->line_count = p->fields.line_count;
    HK_TRY(choose_rows(p, &piece->rows));
    if (!piece->rows) return HK_OK;
    if (piece->rows != piece->line_count) HK_TRY(number_lines(p, piece));
    HK_TRY(hk_arena_take(p->arena, piece->rows, sheet->key_count * sizeof(uint64_t), &piece->keys));
    HK_TRY(hk_arena_take(p->arena, piece->rows, sheet->value_count * sizeof(uint64_t), &piece->values));
    HK_TRY(hk_buffer_resize(&p->texts, piece->rows * sizeof(hk_text)));
    for (size_t column = 0; column < sheet->names->count; column++) {
        list_cells(p, sheet->places[column], piece->rows, (hk_text *)p->texts.data);
        HK_TRY(p->read_cells(p->context, column, (hk_text *)p->texts.data, piece, p->arena));
    }
    return HK_OK;
}

void hk_parser_free(hk_parser *p) {
    hk_buffer *buffers[] = {&p->fields.starts, &p->fields.records, &p->rows, &p->texts};
    for (size_t i = 0; i < HK_COUNT(buffers); i++) hk_buffer_free(buffers[i]);
}

#include "cli/header.h"

#include <ctype.h>

enum { MAX_TITLE_LINES = 100 };
#define NOWHERE SIZE_MAX

static const char separators[] = ",;\t|";

/* A field of a candidate header. They are sorted by loose name, so that a wide file takes no quadratic time. */
typedef struct {
    hk_text name;
    size_t place;
} heading;

typedef struct {
    const hk_strings *wanted;
    size_t *places;
    hk_strings fields;
    hk_buffer headings;
    size_t matches;
    size_t twice; /* A wanted column that two fields fit equally well, or NOWHERE. */
} search;

static bool skip_gap(hk_text *name) {
    static const char *const gaps[] = {" ", "_", "-", "\t", "\r", "\n", "\u00a0"};
    for (size_t i = 0; i < HK_COUNT(gaps); i++)
        if (hk_text_skip(name, gaps[i])) return true;
    return false;
}

/* -1 at the end. */
static int take_loosely(hk_text *name) {
    if (!name->size) return -1;
    if (!isalnum((uint8_t)*name->data) && skip_gap(name)) {
        while (skip_gap(name)) continue;
        return ' ';
    }
    *name = hk_text_after(*name, 1);
    return tolower((uint8_t)name->data[-1]);
}

int hk_compare_names(hk_text a, hk_text b) {
    a = hk_text_trim_unseen(a), b = hk_text_trim_unseen(b);
    for (;;) {
        int left = take_loosely(&a), right = take_loosely(&b);
        if (left != right || left < 0) return left - right;
    }
}

static int compare_headings(const void *a, const void *b) {
    return hk_compare_names(((const heading *)a)->name, ((const heading *)b)->name);
}

/* An exact name beats one that differs only as hk_compare_names allows. */
static void place_column(search *s, size_t column) {
    const heading *first = (const heading *)s->headings.data, *end = first + s->fields.count;
    heading wanted = {.name = hk_field(s->wanted, column)};
    const heading *fit = bsearch(&wanted, first, s->fields.count, sizeof *first, compare_headings);
    s->places[column] = NOWHERE;
    if (!fit) return;
    while (fit > first && compare_headings(fit - 1, &wanted) == 0) fit--;
    size_t loose = 0, exact = 0;
    for (; fit < end && compare_headings(fit, &wanted) == 0; fit++, loose++) {
        bool same = hk_text_equal(fit->name, wanted.name);
        exact += same;
        if (same || !loose) s->places[column] = fit->place;
    }
    if ((exact ? exact : loose) > 1) s->twice = column;
    s->matches++;
}

/* Takes the first record off *text. One that breaks CSV's rules has no fields. */
static hk_status try_record(search *s, hk_text *text, char separator) {
    hk_status status = hk_take_record(text, separator, &s->fields);
    if (status == HK_ENOMEM) return status;
    if (status != HK_OK) hk_strings_clear(&s->fields);
    HK_TRY(hk_buffer_resize(&s->headings, s->fields.count * sizeof(heading)));
    heading *headings = (heading *)s->headings.data;
    for (size_t i = 0; i < s->fields.count; i++) headings[i] = (heading){hk_field(&s->fields, i), i};
    qsort(headings, s->fields.count, sizeof *headings, compare_headings);
    s->matches = 0;
    s->twice = NOWHERE;
    for (size_t i = 0; i < s->wanted->count; i++) place_column(s, i);
    return HK_OK;
}

static bool ends_line(char c) { return c == '\n' || c == '\r'; }

static hk_text skip_empty_lines(hk_text text) {
    for (hk_text rest = text; rest.size && (ends_line(*rest.data) || hk_is_blank(*rest.data));) {
        rest = hk_text_after(rest, 1);
        if (!rest.size || ends_line(rest.data[-1])) text = rest;
    }
    return text;
}

static hk_text first_line(hk_text text) {
    size_t size = 0;
    while (size < text.size && !ends_line(text.data[size])) size++;
    return (hk_text){text.data, size};
}

static bool is_text(hk_text line) { return hk_utf8_prefix(line) == line.size && !memchr(line.data, 0, line.size); }

/* What to tell the owner of a file that is no text in UTF-8. */
static hk_status refuse_encoding(hk_text start) {
    static const char *const kinds[][2] = {
        {"PK\3\4", "a workbook or a zip archive; save it as CSV, or unpack it"},
        {"\xd0\xcf\x11\xe0", "a workbook; save it as CSV"},
        {"\xff\xfe", "UTF-16; save it as CSV in UTF-8"},
        {"\xfe\xff", "UTF-16; save it as CSV in UTF-8"},
        {"\x1f\x8b", "compressed; pipe it through gzip -dc to load -"},
    };
    for (size_t i = 0; i < HK_COUNT(kinds); i++)
        if (hk_text_skip(&start, kinds[i][0])) return hk_fail(HK_EINVAL, "is %s", kinds[i][1]);
    return hk_fail(HK_EINVAL, "is not CSV text in UTF-8; unpack it, or save it again in that form");
}

/* `record` is the one that came nearest. */
static hk_status explain_failure(search *s, hk_text start, hk_text record, char separator) {
    hk_text line = first_line(record);
    HK_TRY(try_record(s, &record, separator));
    size_t column = 0;
    while (s->places[column] != NOWHERE) column++;
    if (!is_text(line) || (!s->matches && !is_text(first_line(start)))) return refuse_encoding(start);
    if (s->fields.count == 1)
        return hk_fail(HK_EINVAL, "has no comma, semicolon, tab or | between columns, outside quotes; it starts: %.*s",
                       (int)hk_min(line.size, 300), line.data);
    return hk_fail(HK_EINVAL, "has no column \"%.*s\"; its header is: %.*s", HK_SHOW(hk_field(s->wanted, column)),
                   (int)hk_min(line.size, 300), line.data);
}

/* Semicolons suggest decimal commas, but a wrong guess costs a second reading. */
static char guess_mark(char separator, hk_text rows) {
    enum { SAMPLE_BYTES = 16 << 10 };
    for (size_t i = 2; separator == ';' && i < hk_min(rows.size, SAMPLE_BYTES); i++)
        if (rows.data[i - 1] == ',' && hk_is_digit(rows.data[i - 2]) && hk_is_digit(rows.data[i])) return ',';
    return '.';
}

static hk_status describe(const search *s, hk_text start, const char *first, hk_text rest, hk_header *header) {
    if (s->twice != NOWHERE)
        return hk_fail(HK_EINVAL, "has two columns named \"%.*s\"", HK_SHOW(hk_field(s->wanted, s->twice)));
    for (size_t i = 0; i < s->wanted->count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (s->places[i] == s->places[earlier])
                return hk_fail(HK_EINVAL, "has one column \"%.*s\", which is asked for twice",
                               HK_SHOW(hk_field(s->wanted, i)));
    header->text = (hk_text){first, (size_t)(rest.data - first) - ends_line(rest.data[-1])};
    header->likely_mark = guess_mark(header->separator, rest);
    header->line_end = rest.data[-1] == '\r' && rest.size && *rest.data != '\n' ? '\r' : '\n';
    if (rest.data[-1] == '\r') hk_text_skip(&rest, "\n");
    header->bytes = start.size - rest.size;
    header->line = 1 + hk_text_count((hk_text){start.data, (size_t)(first - start.data)}, header->line_end);
    header->end_line = 1 + hk_text_count((hk_text){start.data, header->bytes}, header->line_end);
    header->fields = header->named = s->fields.count;
    while (header->named && !hk_field(&s->fields, header->named - 1).size) header->named--;
    return HK_OK;
}

static hk_status find(search *s, hk_text start, bool is_whole, hk_header *header) {
    hk_text text = start;
    hk_text_skip(&text, HK_BYTE_ORDER_MARK);
    text = skip_empty_lines(text);
    if (!text.size) return hk_fail(HK_EINVAL, "is empty");
    hk_text best = text;
    char best_separator = *separators;
    for (size_t line = 0, best_fit = 0; line <= MAX_TITLE_LINES && text.size; line++) {
        for (const char *separator = separators; *separator; separator++) {
            hk_text rest = text;
            HK_TRY(try_record(s, &rest, *separator));
            size_t fit = 2 * s->matches + (s->fields.count > 1 && hk_field(&s->fields, 1).size); /* A title has one. */
            if (fit > best_fit) best_fit = fit, best = text, best_separator = *separator;
            if (s->matches < s->wanted->count) continue;
            if (!rest.size && !is_whole)
                return hk_fail(HK_ELIMIT, "has a header of over %d MiB", HK_HEADER_BYTES >> 20);
            *header = (hk_header){.separator = *separator, .has_title = line > 0};
            return describe(s, start, text.data, rest, header);
        }
        text = skip_empty_lines(hk_text_after(text, first_line(text).size));
    }
    return explain_failure(s, start, best, best_separator);
}

hk_status hk_find_header(hk_text start, bool is_whole, const hk_strings *wanted, hk_header *header, size_t *places) {
    search s = {.wanted = wanted, .places = places};
    hk_status status = find(&s, start, is_whole, header);
    hk_strings_free(&s.fields);
    hk_buffer_free(&s.headings);
    return status;
}

#include "cli/strays.h"

#include "cli/blame.h"
#include "cli/looks.h"

#define OR_AS_KEY "; remove it, or use --text to keep it as a key"
#define WAS_KEPT "; it was kept as a key"

enum { ORDINARY, ERROR, ROUNDED, NAME, RULE, SUMMARY, FORMULA, KINDS };

/* A table's first values are enough to tell a header by. */
enum { TELLING_COLUMNS = 4 };

static bool is_a_name(const hk_sheet *sheet, hk_text text) {
    for (size_t i = 0; text.size && i < hk_min(sheet->names->count, TELLING_COLUMNS); i++) {
        hk_text name = hk_field(sheet->names, i);
        if (name.size == text.size && (*name.data | ' ') == (*text.data | ' ') && !hk_compare_names(name, text))
            return true;
    }
    return false;
}

static size_t classify(const hk_column *key, hk_text text) {
    if (hk_looks_like_error(text)) return ERROR;
    if (hk_looks_like_rule(text)) return RULE;
    if (hk_looks_rounded(text)) return ROUNDED;
    if (hk_looks_like_summary(text)) return SUMMARY;
    if (is_a_name(key->sheet, text)) return NAME;
    return hk_text_skip(&text, "=\"") ? FORMULA : ORDINARY;
}

static bool has_values(const hk_column *columns, size_t row) {
    for (size_t i = 1; i < columns->sheet->names->count; i++)
        if (hk_cell_at(&columns[i], row).text.size) return true;
    return false;
}

/* Only notes and other summaries may stand below it. */
static hk_status check_for_totals(const hk_column *columns) {
    enum { MOST_BELOW = 20 };
    for (size_t row = columns->sheet->rows; row-- && row + MOST_BELOW >= columns->sheet->rows - 1;) {
        bool is_note = !has_values(columns, row);
        hk_cell cell = hk_cell_at(columns, row);
        if (hk_looks_like_total(cell.text))
            return hk_refuse_cell(columns, cell, "looks like a row of totals", OR_AS_KEY);
        if (!is_note && !hk_looks_like_summary(cell.text)) break;
    }
    return HK_OK;
}

static hk_status judge(const hk_column *columns, size_t kind, size_t row) {
    hk_text next = hk_cell_at(&columns[1], row).text;
    bool next_is_name = is_a_name(columns->sheet, next), next_is_rule = hk_looks_like_rule(next);
    hk_cell cell = hk_cell_at(columns, row);
    if (kind == ERROR) return hk_refuse_cell(columns, cell, "is a spreadsheet's error in place of a key", OR_AS_KEY);
    if (kind == ROUNDED && columns->traits & HK_CELL_TEXT)
        return hk_refuse_cell(columns, cell, "looks like a long code that a spreadsheet has rounded",
                              "; save the column with all its digits");
    if (kind == RULE && next_is_rule)
        return hk_refuse_cell(columns, cell, "is a line under or over the table", OR_AS_KEY);
    if (kind == NAME && next_is_name)
        return hk_refuse_cell(columns, cell, "starts another header, which differs from the first", OR_AS_KEY);
    if (columns->times > columns->texts) return HK_OK; /* Among times any text is refused. */
    if (kind == NAME) hk_remark(columns, cell, "may start another table's header", WAS_KEPT);
    if (kind == SUMMARY) hk_remark(columns, cell, "may be a row of totals", WAS_KEPT);
    if (kind == FORMULA) hk_remark(columns, cell, "is a spreadsheet's formula", "; it was kept as it is written");
    return HK_OK;
}

hk_status hk_check_for_stray_rows(const hk_column *columns) {
    if (!(columns->traits & (HK_CELL_TEXT | HK_CELL_NA))) return HK_OK;
    HK_TRY(check_for_totals(columns));
    size_t first_rows[KINDS];
    for (size_t kind = 0; kind < KINDS; kind++) first_rows[kind] = SIZE_MAX;
    hk_survey(columns, classify, first_rows);
    for (size_t kind = 0; kind < KINDS; kind++)
        if (first_rows[kind] != SIZE_MAX) HK_TRY(judge(columns, kind, first_rows[kind]));
    return HK_OK;
}

/* A spreadsheet pads a note under its table with empty cells, and a comma in a note splits it. */
void hk_remark_on_footnote(const hk_column *columns) {
    const hk_sheet *sheet = columns->sheet;
    size_t last = sheet->rows - 1;
    if (!last) return;
    size_t above = hk_line_of(sheet, last - 1);
    bool is_alone = last > 1 && hk_line_of(sheet, last) > above + 1 && above == hk_line_of(sheet, 0) + last - 1;
    bool is_bare = !has_values(columns, last);
    hk_cell cell = hk_cell_at(columns, last);
    bool has_words = memchr(cell.text.data, ' ', cell.text.size);
    if (is_bare && (has_words || is_alone))
        hk_remark(columns, cell, "has no values, and may be a footnote", WAS_KEPT);
    else if (has_words && is_alone)
        hk_remark(columns, cell, "stands apart, and may be a footnote", WAS_KEPT);
}

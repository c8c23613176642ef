#include "cli/blame.h"

#include "cli/tell.h"

hk_status hk_refuse_cell(const hk_column *column, hk_cell cell, const char *problem, const char *advice) {
    const hk_sheet *sheet = column->sheet;
    hk_text shown = {cell.text.data, hk_utf8_prefix(cell.text)};
    return hk_fail(HK_EINVAL, "%s, line %zu, column %zu (%.*s): \"%.*s%s\" %s%s", sheet->path, cell.line,
                   sheet->places[column->index] + 1, HK_SHOW(hk_field(sheet->names, column->index)), HK_SHOW(shown),
                   shown.size < cell.text.size ? "..." : "", problem, advice);
}

hk_status hk_forbid(const hk_column *column, unsigned traits, const char *problem, const char *advice) {
    return column->traits & traits ? hk_refuse_cell(column, hk_first_cell(column, traits), problem, advice) : HK_OK;
}

void hk_remark(const hk_column *column, hk_cell cell, const char *problem, const char *advice) {
    if (column->sheet->is_sample) return;
    (void)hk_refuse_cell(column, cell, problem, advice);
    hk_tell("%s", hk_last_error());
}

const char *hk_advice_at_ends(const hk_column *column, hk_cell cell, const char *otherwise) {
    size_t last = column->sheet->rows - 1;
    if (last && cell.line == hk_line_of(column->sheet, last))
        return "; if this is a row of totals or a note, remove it";
    return last && cell.line == hk_line_of(column->sheet, 0) ? "; if this is a row of units, remove it" : otherwise;
}

#include "cli/types.h"

#include "cli/blame.h"
#include "cli/looks.h"
#include "cli/number.h"
#include "cli/strays.h"
#include "cli/tell.h"
#include <stdio.h>

typedef enum { ONLY_KEY, ENTITY, SECOND_KEY, ONLY_VALUE, ONE_OF_VALUES } role;

static char other_mark(const hk_column *column) { return column->mark == '.' ? ',' : '.'; }

/* Tries the other decimal mark, if one of the cells suggests it. */
static hk_status choose_mark(hk_column *column) {
    char separator = column->sheet->header.separator;
    if (!(column->traits & HK_CELL_TEXT) || (column->is_key && separator == ',')) return HK_OK;
    hk_text text = hk_text_trim_unseen(hk_first_cell(column, HK_CELL_TEXT).text);
    if (!hk_parse_number(text, other_mark(column), &(hk_number){0}) ||
        (separator != ';' && !memchr(text.data, ',', text.size)))
        return HK_OK;
    size_t texts = column->texts;
    HK_TRY(hk_read_again(column, other_mark(column)));
    return column->texts < texts ? HK_OK : hk_read_again(column, other_mark(column));
}

/* 1.234 alone is a decimal, unless the file has the habits of the countries that write 1,5. */
static hk_status check_mark(const hk_column *column, bool has_commas) {
    bool is_usual = !has_commas && column->sheet->header.separator != ';' && !(column->traits & HK_NUMBER_GROUPED);
    if (is_usual || column->mark_is_given || column->traits & HK_NUMBER_SHOWS_MARK) return HK_OK;
    return hk_forbid(column, HK_NUMBER_DOUBTFUL, "may have decimals or thousands",
                     "; use --decimal point or --decimal comma");
}

static size_t is_no_span(const hk_column *column, hk_text text) {
    (void)column;
    return !hk_may_be_span(hk_text_trim_unseen(text));
}

/* One cell that cannot be a span shows that all have offsets. */
static hk_status check_for_spans(const hk_column *column, const char *advice) {
    size_t first_rows[] = {SIZE_MAX, SIZE_MAX};
    if (is_no_span(column, hk_cell_at(column, 0).text)) return HK_OK;
    hk_survey(column, is_no_span, first_rows);
    if (first_rows[1] != SIZE_MAX) return HK_OK;
    return hk_refuse_cell(column, hk_cell_at(column, 0),
                          "may be a span, or a time and an offset; a T before the clock makes it a time", advice);
}

static hk_status choose_time(hk_column *column, const char *advice) {
    HK_TRY(check_for_spans(column, advice));
    column->type = HK_AS_TIME;
    unsigned shown = column->traits & (HK_CELL_DAY_FIRST | HK_CELL_MONTH_FIRST);
    if (shown == HK_CELL_DAY_FIRST || shown == HK_CELL_MONTH_FIRST) {
        column->order = shown == HK_CELL_DAY_FIRST ? HK_DATES_DMY : HK_DATES_MDY;
        HK_TRY(hk_read_again(column, column->mark));
    }
    if (shown == (HK_CELL_DAY_FIRST | HK_CELL_MONTH_FIRST)) {
        char problem[80];
        (void)snprintf(problem, sizeof problem, "has the month first, but line %zu has the day first",
                       hk_first_cell(column, HK_CELL_DAY_FIRST).line);
        return hk_forbid(column, HK_CELL_MONTH_FIRST, problem, advice);
    }
    unsigned others = HK_CELL_NUMBER | HK_CELL_NA | HK_CELL_BAD_TIME | HK_CELL_TEXT;
    if (!(column->traits & others)) return HK_OK;
    hk_cell cell = hk_first_cell(column, others);
    hk_time_verdict verdict = hk_parse_time(hk_text_trim_unseen(cell.text), column->order, false, &(int64_t){0});
    if (verdict == HK_TIME_NO_ORDER) advice = "; use --dates dmy or --dates mdy";
    if (verdict == HK_TIME_NONE && column->times + 1 == column->sheet->rows)
        advice = hk_advice_at_ends(column, cell, advice);
    return hk_refuse_cell(column, cell, hk_time_problem(verdict), advice);
}

static bool ends_look(const hk_column *column, bool (*looks)(hk_text text)) {
    return looks(hk_cell_at(column, 0).text) && looks(hk_cell_at(column, column->sheet->rows - 1).text);
}

/* Text loses nothing, so it is what a key falls back on. Mostly numbers are worth a word all the same. */
static hk_status choose_key(hk_column *column, role is) {
    unsigned traits = column->traits, codes = HK_NUMBER_PADDED | HK_NUMBER_PLUS | HK_NUMBER_GROUPED;
    if (column->times > column->numbers + column->texts)
        return choose_time(column, is == SECOND_KEY ? "" : HK_OR_AS_TEXT);
    column->type = HK_AS_INT64;
    if (!(traits & (HK_CELL_WORDS | HK_CELL_NOT_INT64)))
        HK_TRY(hk_forbid(column, HK_NUMBER_ABRIDGED, "looks like a long code that a spreadsheet has rounded",
                         "; save the column with all its digits"));
    if (is == SECOND_KEY)
        return hk_forbid(column, HK_CELL_WORDS | HK_CELL_NA | HK_CELL_NOT_INT64, "is neither an int64 nor a time",
                         ", which the second of two keys must be");
    if (traits & HK_CELL_WORDS && column->numbers > column->times + column->texts)
        hk_remark(column, hk_first_cell(column, HK_CELL_WORDS), "is not a number", ", so these keys are text");
    else if (traits & HK_CELL_TEXT && ends_look(column, hk_looks_like_date))
        hk_remark(column, hk_first_cell(column, HK_CELL_TEXT), hk_time_problem(HK_TIME_NONE),
                  ", so these keys are text");
    if (traits & (HK_CELL_WORDS | codes) || !column->numbers || (is == ENTITY && traits & HK_CELL_NOT_INT64)) {
        column->type = HK_AS_TEXT;
        return HK_OK;
    }
    if (traits & HK_CELL_NOT_INT64) column->type = traits & HK_CELL_NOT_UINT64 ? HK_AS_FLOAT64 : HK_AS_UINT64;
    return hk_forbid(column, HK_CELL_NA, "is a missing key", HK_OR_AS_TEXT);
}

/* What keeps a cell of text from being a number. */
static const char *number_problem(const hk_column *column, hk_text text) {
    text = hk_text_trim_unseen(text);
    if (hk_parse_number(text, other_mark(column), &(hk_number){0}))
        return column->mark == '.' ? "is not a number with a decimal point" : "is not a number with a decimal comma";
    return hk_looks_like_amount(text) ? "is not a number without a currency, unit, brackets or spaces"
                                      : "is not a number";
}

static hk_status choose_value(hk_column *column, role is) {
    bool is_text = column->traits & HK_CELL_TEXT ? column->texts >= column->numbers : column->traits & HK_NUMBER_PADDED;
    column->type = column->traits & (HK_CELL_MISSING | HK_CELL_NOT_INT64) ? HK_AS_FLOAT64 : HK_AS_INT64;
    if (is == ONLY_VALUE && is_text) column->type = HK_AS_TEXT;
    if (is == ONE_OF_VALUES &&
        (column->traits & (HK_NUMBER_PADDED | HK_CELL_TEXT | HK_CELL_NOT_INT64)) == HK_NUMBER_PADDED)
        hk_remark(column, hk_first_cell(column, HK_NUMBER_PADDED), "loses its leading zeros",
                  "; a text column must be the only value");
    if (!(column->traits & HK_CELL_TEXT)) return HK_OK;
    hk_cell cell = hk_first_cell(column, HK_CELL_TEXT);
    const char *problem = number_problem(column, cell.text);
    bool is_amount = hk_looks_like_amount(cell.text), is_gap = hk_looks_like_gap(cell.text);
    bool is_unit = column->texts == 1 && !is_text && !is_amount && !is_gap && cell.line == hk_line_of(column->sheet, 0);
    if (column->type != HK_AS_TEXT && is_unit)
        return hk_refuse_cell(column, cell, problem, hk_advice_at_ends(column, cell, ""));
    if (column->type != HK_AS_TEXT)
        return hk_refuse_cell(column, cell, problem,
                              is == ONLY_VALUE        ? HK_OR_AS_TEXT
                              : is_text && !is_amount ? "; a text column must be the only value"
                                                      : "");
    if (is_amount || (column->numbers && is_gap)) hk_remark(column, cell, problem, ", so these values are text");
    return HK_OK;
}

static hk_status check_for_empty_key(const hk_column *column) {
    if (!(column->traits & HK_CELL_EMPTY)) return HK_OK;
    hk_cell cell = {hk_text_of(""), hk_first_cell(column, HK_CELL_EMPTY).line};
    size_t empty = column->sheet->rows - column->numbers - column->times - column->texts;
    const char *advice =
        empty > 1 ? "; if cells were merged, fill each with its key" : hk_advice_at_ends(column, cell, "");
    return hk_refuse_cell(column, cell, "is an empty key", advice);
}

static hk_status choose(hk_column *column, role is) {
    HK_TRY(hk_forbid(column, HK_CELL_NOT_UTF8, "is not UTF-8", "; save the file in that encoding"));
    if (column->type == HK_AS_TEXT) {
        if (is != SECOND_KEY && is != ONE_OF_VALUES) return HK_OK;
        return hk_fail(HK_EINVAL, "--text: only the first key can be text, and a value that is the only one");
    }
    if (column->is_key) HK_TRY(check_for_empty_key(column));
    return column->is_key ? choose_key(column, is) : choose_value(column, is);
}

/* A date that has lost its format is a count of days since 1900. */
static void remark_on_day_numbers(const hk_column *key) {
    if (key->type != HK_AS_TEXT && key->type != HK_AS_TIME &&
        hk_names_a_date(hk_field(key->sheet->names, key->index)) && ends_look(key, hk_looks_like_day_number))
        hk_remark(key, hk_cell_at(key, 0), "may be a spreadsheet's number for a date",
                  ", but these keys are numbers; for times, save the column as dates");
}

typedef struct {
    const hk_column *column;
    bool has_told;
} decimal_keys;

/* Two numbers that only rounding makes one key would cost a row. 1.1 and 1.10 are one number, but may be two codes. */
static hk_status check_repeat(void *context, hk_cell earlier, hk_cell later) {
    decimal_keys *keys = context;
    bool is_rounded = !hk_same_significant_digits(earlier.text, later.text);
    if (!is_rounded && (keys->has_told || hk_text_equal(earlier.text, later.text))) return HK_OK;
    char problem[160];
    (void)snprintf(problem, sizeof problem, "%s the same key as \"%.*s\" on line %zu",
                   is_rounded ? "would round to" : "is", HK_SHOW(earlier.text), earlier.line);
    if (is_rounded) return hk_refuse_cell(keys->column, later, problem, HK_OR_AS_TEXT);
    hk_remark(keys->column, later, problem, HK_OR_AS_TEXT);
    keys->has_told = true;
    return HK_OK;
}

hk_status hk_choose_types(hk_column *columns, size_t key_count, size_t count) {
    hk_show_progress("converting", 0, count);
    /* First, since under the wrong mark a number would pass for a stray row's text. */
    for (hk_column *column = columns; column < columns + count; column++)
        if (!column->mark_is_given && column->type != HK_AS_TEXT) HK_TRY(choose_mark(column));
    bool may_have_strays = columns->type != HK_AS_TEXT;
    if (may_have_strays) HK_TRY(hk_check_for_stray_rows(columns));
    bool has_floats = false, has_commas = false;
    for (size_t i = 0; i < count; i++) {
        role key_role = key_count == 1 ? ONLY_KEY : i ? SECOND_KEY : ENTITY;
        hk_show_progress("converting", i, count);
        HK_TRY(choose(&columns[i], i < key_count ? key_role : count - key_count == 1 ? ONLY_VALUE : ONE_OF_VALUES));
        has_commas |= columns[i].type != HK_AS_TEXT && columns[i].mark == ',';
        has_floats |= i >= key_count && columns[i].type == HK_AS_FLOAT64;
    }
    for (hk_column *column = columns; column < columns + count; column++) {
        if (column->type != HK_AS_TEXT) HK_TRY(check_mark(column, has_commas));
        if (has_floats && !column->is_key) column->type = HK_AS_FLOAT64;
        if (column->type == HK_AS_FLOAT64)
            HK_TRY(hk_forbid(column, HK_NUMBER_INEXACT, "would lose digits in this column's float64",
                             column->is_key || count - key_count == 1 ? HK_OR_AS_TEXT : ""));
        if (column->type == HK_AS_FLOAT64 && column->is_key)
            HK_TRY(hk_visit_repeats(column, check_repeat, &(decimal_keys){.column = column}));
        if (column->is_key) remark_on_day_numbers(column);
    }
    if (may_have_strays && columns->type == HK_AS_TEXT) hk_remark_on_footnote(columns);
    return hk_settle(columns);
}

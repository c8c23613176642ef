#include "cli/types.h"

#include "cli/number.h"
#include "cli/tell.h"
#include <stdio.h>

#define OR_AS_TEXT "; to keep the column as text, use --text"

typedef enum { ONLY_KEY, ENTITY, SECOND_KEY, ONLY_VALUE, ONE_OF_VALUES } role;

static hk_status refuse_cell(const hk_column *column, hk_cell cell, const char *problem, const char *advice) {
    const hk_sheet *sheet = column->sheet;
    hk_text shown = {cell.text.data, hk_utf8_prefix(cell.text)};
    return hk_fail(HK_EINVAL, "%s, line %zu, column %zu (%.*s): \"%.*s%s\" %s%s", sheet->path, cell.line,
                   sheet->places[column->index] + 1, HK_SHOW(hk_field(sheet->names, column->index)), HK_SHOW(shown),
                   shown.size < cell.text.size ? "..." : "", problem, advice);
}

/* Refuses the first cell with any of those traits, if there is one. */
static hk_status forbid(const hk_column *column, unsigned traits, const char *problem, const char *advice) {
    return column->traits & traits ? refuse_cell(column, hk_first_cell(column, traits), problem, advice) : HK_OK;
}

/* The cells were read with a decimal point. Tries a comma, if one of them suggests it. */
static hk_status choose_mark(hk_column *column) {
    char separator = column->sheet->header.separator;
    if (!(column->traits & HK_CELL_TEXT) || (column->is_key && separator == ',')) return HK_OK;
    hk_text text = hk_text_trim(hk_first_cell(column, HK_CELL_TEXT).text);
    if (!hk_parse_number(text, ',', &(hk_number){0}) || (separator != ';' && !memchr(text.data, ',', text.size)))
        return HK_OK;
    size_t texts = column->texts;
    HK_TRY(hk_change_mark(column, ','));
    return column->texts < texts ? HK_OK : hk_change_mark(column, '.');
}

/* 1.234 alone is a decimal, unless the file has the habits of the countries that write 1,5. */
static hk_status check_mark(const hk_column *column, bool has_commas) {
    bool is_usual = !has_commas && column->sheet->header.separator != ';' && !(column->traits & HK_NUMBER_GROUPED);
    if (is_usual || column->mark_is_given || column->traits & HK_NUMBER_SHOWS_MARK) return HK_OK;
    return forbid(column, HK_NUMBER_DOUBTFUL, "may have decimals or thousands",
                  "; use --decimal point or --decimal comma");
}

static hk_status choose_time(hk_column *column, const char *advice) {
    column->type = HK_AS_TIME;
    unsigned others = HK_CELL_NUMBER | HK_CELL_NA | HK_CELL_BAD_TIME | HK_CELL_TEXT;
    if (!(column->traits & others)) return HK_OK;
    hk_cell cell = hk_first_cell(column, others);
    hk_time_verdict verdict = hk_parse_time(hk_text_trim(cell.text), column->order, false, &(int64_t){0});
    if (verdict == HK_TIME_NO_ORDER) advice = "; use --dates dmy or --dates mdy";
    return refuse_cell(column, cell, hk_time_problem(verdict), advice);
}

/* Text loses nothing, so it is what a key falls back on. Mostly numbers are worth a word all the same. */
static hk_status choose_key(hk_column *column, role is) {
    unsigned traits = column->traits, codes = HK_NUMBER_PADDED | HK_NUMBER_PLUS | HK_NUMBER_GROUPED;
    if (column->times > column->numbers + column->texts) return choose_time(column, is == SECOND_KEY ? "" : OR_AS_TEXT);
    column->type = HK_AS_INT64;
    if (is == SECOND_KEY)
        return forbid(column, HK_CELL_WORDS | HK_CELL_NA | HK_CELL_NOT_INT64, "is neither an int64 nor a time",
                      ", which the second of two keys must be");
    if (traits & HK_CELL_WORDS && column->numbers > column->times + column->texts) {
        (void)forbid(column, HK_CELL_WORDS, "is not a number", ", so these keys are text");
        hk_tell("%s", hk_last_error());
    }
    if (traits & (HK_CELL_WORDS | codes) || !column->numbers || (is == ENTITY && traits & HK_CELL_NOT_INT64)) {
        column->type = HK_AS_TEXT;
        return HK_OK;
    }
    if (traits & HK_CELL_NOT_INT64) column->type = traits & HK_CELL_NOT_UINT64 ? HK_AS_FLOAT64 : HK_AS_UINT64;
    return forbid(column, HK_CELL_NA, "is a missing key", OR_AS_TEXT);
}

static hk_status choose_value(hk_column *column, role is) {
    bool is_text = column->traits & HK_CELL_TEXT ? column->texts >= column->numbers : column->traits & HK_NUMBER_PADDED;
    column->type = column->traits & (HK_CELL_MISSING | HK_CELL_NOT_INT64) ? HK_AS_FLOAT64 : HK_AS_INT64;
    if (is == ONLY_VALUE && is_text) {
        column->type = HK_AS_TEXT;
        return HK_OK;
    }
    const char *advice = is == ONLY_VALUE ? OR_AS_TEXT : is_text ? "; a text column must be the only value" : "";
    return forbid(column, HK_CELL_TEXT, "is not a number", advice);
}

static hk_status choose(hk_column *column, role is) {
    if (!column->mark_is_given && column->type != HK_AS_TEXT) HK_TRY(choose_mark(column));
    HK_TRY(forbid(column, HK_CELL_NOT_UTF8, "is not UTF-8", "; save the file in that encoding"));
    if (column->type == HK_AS_TEXT) {
        if (is != SECOND_KEY && is != ONE_OF_VALUES) return HK_OK;
        return hk_fail(HK_EINVAL, "--text: only the first key can be text, and a value that is the only one");
    }
    if (column->is_key) HK_TRY(forbid(column, HK_CELL_EMPTY, "is an empty key", ""));
    return column->is_key ? choose_key(column, is) : choose_value(column, is);
}

static hk_status check_for_totals(const hk_column *key) {
    static const char *const labels[] = {"total", "totals", "total:", "grand total"};
    hk_cell cell = hk_last_cell(key);
    for (size_t i = 0; i < HK_COUNT(labels); i++)
        if (hk_text_is(cell.text, labels[i]))
            return refuse_cell(key, cell, "looks like a row of totals",
                               "; remove it, or use --text to keep it as a key");
    return HK_OK;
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
    hk_status status = refuse_cell(keys->column, later, problem, OR_AS_TEXT);
    if (is_rounded) return status;
    hk_tell("%s", hk_last_error());
    keys->has_told = true;
    return HK_OK;
}

hk_status hk_choose_types(hk_column *columns, size_t key_count, size_t count) {
    if (columns->type != HK_AS_TEXT) HK_TRY(check_for_totals(columns));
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
            HK_TRY(forbid(column, HK_NUMBER_INEXACT, "would lose digits in this column's float64",
                          column->is_key || count - key_count == 1 ? OR_AS_TEXT : ""));
        if (column->type == HK_AS_FLOAT64 && column->is_key)
            HK_TRY(hk_visit_repeats(column, check_repeat, &(decimal_keys){.column = column}));
        HK_TRY(hk_settle(column));
    }
    return HK_OK;
}

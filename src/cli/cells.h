/* Reads every cell of one column of a sheet, and says what kinds of cell it met. */
#ifndef HK_CLI_CELLS_H
#define HK_CLI_CELLS_H

#include "cli/sheet.h"
#include "cli/timestamp.h"

/* A cell's traits: for a number those of number.h, and these. */
enum {
    HK_CELL_NUMBER = 1 << 9,
    HK_CELL_NOT_INT64 = 1 << 10, /* A number, but. */
    HK_CELL_NOT_UINT64 = 1 << 11,
    HK_CELL_EMPTY = 1 << 12,
    HK_CELL_NA = 1 << 13,
    HK_CELL_TIME = 1 << 14,
    HK_CELL_BAD_TIME = 1 << 15,
    HK_CELL_DAY_FIRST = 1 << 16,   /* 31/01/2024, which is a bad time until the column has an order. */
    HK_CELL_MONTH_FIRST = 1 << 17, /* 01/31/2024 */
    HK_CELL_TEXT = 1 << 18,
    HK_CELL_NOT_UTF8 = 1 << 19,

    HK_CELL_MISSING = HK_CELL_EMPTY | HK_CELL_NA,
    HK_CELL_WORDS = HK_CELL_TIME | HK_CELL_BAD_TIME | HK_CELL_TEXT, /* Present, and no number. */
};

typedef enum { HK_AS_TEXT, HK_AS_TIME, HK_AS_INT64, HK_AS_UINT64, HK_AS_FLOAT64 } hk_column_type;

typedef struct {
    hk_sheet *sheet;
    size_t index;
    char mark; /* The decimal mark. */
    bool mark_is_given;
    hk_date_order order;
    bool is_key; /* Only then may a cell be a time. */

    /* Of all its cells. */
    unsigned traits;
    size_t numbers, times, texts; /* Bad times count as times. */

    hk_column_type type; /* For hk_settle. */
} hk_column;

static inline bool hk_has_entities(const hk_column *columns) {
    return columns->sheet->key_count == 2 && columns->type == HK_AS_TEXT;
}

/* The context is an array of hk_column. */
hk_cell_reader hk_read_cells;

/* Reads the cells again, with that decimal mark and the column's order of dates. */
hk_status hk_read_again(hk_column *column, char mark);

/* Gives all of a sheet's columns words of their types, or a text for each cell. */
hk_status hk_settle(hk_column *columns);

/* Makes `copy` a settled hk_piece, and leaves the piece open to other types. HK_EINVAL: it cannot have these. */
hk_status hk_settle_copy(const hk_column *columns, hk_piece *piece, hk_arena *arena, hk_buffer *copy);

typedef struct {
    hk_text text; /* It lasts until the next call. */
    size_t line;
} hk_cell;

/* The first cell with any of those traits, which the column must have. */
hk_cell hk_first_cell(const hk_column *column, unsigned traits);
hk_cell hk_cell_at(const hk_column *column, size_t row);

/* Shows `classify`, on any thread, each cell that is neither empty nor a plain number or time. first_rows[k] becomes
 * the first row that it gives k for, if that is lower. It gives 0 for a cell of no interest. */
typedef size_t hk_cell_classifier(const hk_column *column, hk_text text);
void hk_survey(const hk_column *column, hk_cell_classifier *classify, size_t *first_rows);

/* Shows `meet` each cell of a column of numbers that has the float64 of an earlier one, with the latest such, unless
 * they are plainly the same text. */
typedef hk_status hk_repeat_visitor(void *context, hk_cell earlier, hk_cell later);
hk_status hk_visit_repeats(const hk_column *column, hk_repeat_visitor *meet, void *context);

#endif

/* The columns wanted of a CSV file, in memory. The file is read once, so it may be a pipe, and parsed in pieces on
 * every thread. */
#ifndef HK_CLI_SHEET_H
#define HK_CLI_SHEET_H

#include "cli/header.h"

/* One column of a piece. Its text can be had until the whole column has shown its type. */
typedef struct {
    hk_buffer words;  /* A uint64 for each cell. */
    hk_buffer shapes; /* A byte for each cell, if word and shape are enough to spell them all again; else `texts`. */
    hk_strings texts;
} hk_cells;

/* A run of rows. */
typedef struct {
    size_t rows;
    size_t first_line, line_count;
    hk_buffer lines; /* A uint32 for each row, counted from first_line; empty if each row is one line. */
    hk_cells columns[];
} hk_piece;

typedef struct {
    const char *path; /* As messages give it. */
    const hk_strings *names;
    size_t *places; /* Each column's field in the file. */
    hk_header header;
    size_t rows;
    hk_buffer pieces;
} hk_sheet;

/* Fills in `cells` from n texts, which lie `stride` apart and last only for the call. Any thread. */
typedef hk_status hk_cell_reader(void *context, size_t column, const hk_text *texts, size_t stride, size_t n,
                                 hk_cells *cells);

/* `path` is "-" for standard input. Also after a failure, end with hk_sheet_free. */
hk_status hk_sheet_read(hk_sheet *sheet, const char *path, const hk_strings *names, hk_cell_reader *read_cells,
                        void *context);
void hk_sheet_free(hk_sheet *sheet);

static inline size_t hk_piece_count(const hk_sheet *sheet) { return sheet->pieces.size / sizeof(hk_piece *); }
static inline hk_piece *hk_piece_at(const hk_sheet *sheet, size_t i) { return ((hk_piece **)sheet->pieces.data)[i]; }

/* hk_parallel, for tasks that can fail only for want of memory. */
typedef hk_status hk_sheet_task(void *context, size_t i);
hk_status hk_in_parallel(size_t count, hk_sheet_task *task, void *context);

#endif

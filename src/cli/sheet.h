/* The columns wanted of a CSV file, in memory. The file is read once, so it may be a pipe, and parsed in pieces on
 * every thread. */
#ifndef HK_CLI_SHEET_H
#define HK_CLI_SHEET_H

#include "cli/header.h"
#include "cli/tasks.h"

/* One column of a piece. Its text can be had until the whole column has shown its type. */
typedef struct {
    uint8_t *shapes; /* With its word, a shape spells a plain cell again. */
    hk_bytes texts;  /* Of the other cells, or of all. */
    size_t text_count;
    unsigned traits;
} hk_cells;

/* A run of rows. */
typedef struct {
    size_t rows, first_row;
    size_t first_line, line_count;
    uint32_t *lines;         /* For each row, counted from first_line; NULL if each row is one line. */
    uint64_t *keys, *values; /* A word for each cell, row by row, as a table takes them. */
    bool is_parsed;
    hk_cells columns[];
} hk_piece;

typedef struct {
    const char *path; /* As messages give it. */
    const hk_strings *names;
    size_t key_count, value_count;
    size_t *places; /* Each column's field in the file. */
    hk_header header;
    size_t rows, repeated_headers;
    hk_buffer pieces;
    uint32_t *directory; /* The piece of every HK_DIRECTORY_STEP rows. */
    hk_arena arenas[HK_MAX_THREADS];

    int fd;
    hk_buffer start; /* The file's first bytes. */
    bool is_whole;   /* There are no more. */
    bool is_sample;
} hk_sheet;

/* Finds the header. `path` is "-" for standard input, and the keys' names come first. Also after a failure, end with
 * hk_sheet_free. */
hk_status hk_sheet_open(hk_sheet *sheet, const char *path, const hk_strings *names, size_t key_count);

/* Opens the first rows of a sheet that has not been read as a sheet of their own, which must not outlive it. */
hk_status hk_sheet_open_sample(hk_sheet *sample, const hk_sheet *sheet);

/* Fills in a column of a piece from a text for each row. The texts last only for the call, and HK_TEXT_MARGIN bytes
 * on either side may be read. Any thread. */
typedef hk_status hk_cell_reader(void *context, size_t column, const hk_text *texts, hk_piece *piece, hk_arena *arena);

/* Up to `threads` of those that read also take the parsed pieces, in order and from 0, until `take` returns false or
 * nothing is left to read. These pieces may be empty. */
typedef struct {
    bool (*take)(void *context, hk_piece *piece, size_t number, size_t worker, hk_arena *arena);
    void *context;
    size_t threads;
} hk_sheet_follower;

hk_status hk_sheet_read(hk_sheet *sheet, hk_cell_reader *read_cells, void *context, hk_sheet_follower follower);
void hk_sheet_free(hk_sheet *sheet);

/* No piece is empty, until repeated keys are dropped. */
static inline size_t hk_piece_count(const hk_sheet *sheet) { return sheet->pieces.size / sizeof(hk_piece *); }
static inline hk_piece *hk_piece_at(const hk_sheet *sheet, size_t i) { return ((hk_piece **)sheet->pieces.data)[i]; }

enum { HK_DIRECTORY_STEP = 1024 };

/* Finds a row of the sheet, and turns *row into its number within the piece. */
static inline const hk_piece *hk_piece_of(const hk_sheet *sheet, size_t *row) {
    hk_piece *const *piece = (hk_piece **)sheet->pieces.data + sheet->directory[*row / HK_DIRECTORY_STEP];
    while (*row - (*piece)->first_row >= (*piece)->rows) piece++;
    *row -= (*piece)->first_row;
    return *piece;
}

static inline size_t hk_line_of(const hk_sheet *sheet, size_t row) {
    const hk_piece *piece = hk_piece_of(sheet, &row);
    return piece->first_line + (piece->lines ? piece->lines[row] : row);
}

/* A column's words lie `stride` apart. */
typedef struct {
    uint64_t *first;
    size_t stride;
} hk_words;

static inline hk_words hk_words_of(const hk_sheet *sheet, const hk_piece *piece, size_t column) {
    return column < sheet->key_count ? (hk_words){piece->keys + column, sheet->key_count}
                                     : (hk_words){piece->values + (column - sheet->key_count), sheet->value_count};
}

#endif

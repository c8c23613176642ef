/* Turns whole CSV records into a piece of a sheet. */
#ifndef HK_CLI_PIECE_H
#define HK_CLI_PIECE_H

#include "cli/fields.h"
#include "cli/sheet.h"

/* One thread's own. Set the first four, leave the rest zero, and end with hk_parser_free. */
typedef struct {
    const hk_sheet *sheet;
    hk_cell_reader *read_cells;
    void *context;
    hk_arena *arena;
    size_t repeated_headers;
    size_t line, field; /* Of a failure: within the piece, and counted from 1. Field 0 is no place. */

    char *text;
    hk_fields fields;
    hk_buffer rows; /* The number of each one's first field, as uint32. */
    hk_buffer texts;
} hk_parser;

/* The text is overwritten, as are the HK_PIECE_SLACK bytes after it, and HK_TEXT_MARGIN before it are read. With
 * `is_cut_short` its first row is too long. */
enum { HK_PIECE_SLACK = 1 + HK_SCAN_BYTES };
hk_status hk_parse_piece(hk_parser *parser, char *text, size_t size, bool is_cut_short, hk_piece *piece);
void hk_parser_free(hk_parser *parser);

#endif

/* Finds a CSV file's header, and with it the separator: the first record that names every column wanted. */
#ifndef HK_CLI_HEADER_H
#define HK_CLI_HEADER_H

#include "cli/record.h"

/* The header must end within this much of the file. */
enum { HK_HEADER_BYTES = 4 << 20 };

typedef struct {
    hk_text text; /* Within `start`, without its line end. */
    char separator;
    char likely_mark;      /* The decimal mark to try first. */
    char line_end;         /* What lines are counted by. */
    size_t bytes;          /* Of the file, up to the header's end. */
    size_t line, end_line; /* Where the header starts, and where `bytes` leads. */
    bool has_title;        /* Something stands above it. */
    size_t fields, named;  /* All, and up to the last that has a name. */
} hk_header;

/* `start` is the file's first bytes, and `is_whole` says that there are no more. places[i] becomes wanted column i's
 * field. A message is made to follow the file's name. */
hk_status hk_find_header(hk_text start, bool is_whole, const hk_strings *wanted, hk_header *header, size_t *places);

/* As strcmp, but A to Z are as a to z, and any run of spaces, line ends, hyphens and underscores is as any other. */
int hk_compare_names(hk_text a, hk_text b);

#endif

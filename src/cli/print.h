/* Prints what a query finds on standard output, as CSV or as JSON Lines. */
#ifndef HK_CLI_PRINT_H
#define HK_CLI_PRINT_H

#include "base/buffer.h"

/* The row of an hk_command's options for every query. */
#define HK_JSON_OPTION \
    { .name = "json", .help = "print JSON Lines, with values as stored" }

/* Set the first three, leave the rest zero, and end with hk_printer_close, which also closes the table. */
typedef struct {
    hk_table *table;
    bool json;
    bool values_only; /* No key columns. */
    bool on_terminal;
    hk_strings labels; /* Each column's name, as JSON puts it before a value. */
    hk_buffer slices;  /* An hk_buffer for the text of each run of lines. */
    hk_buffer ids, names, offsets, named;
} hk_printer;

/* Host arrays, as a table's calls take them. */
typedef struct {
    size_t n;
    const void *keys, *rows;
    const uint8_t *found;     /* NULL: all were. */
    const hk_bytes *entities; /* The keys' text entities; NULL: those that the table keeps. */
    hk_dtype dtype;           /* Of the rows, if it is not the table's. */
} hk_results;

/* Prints the header the first time, even for no results, and flushes. */
hk_status hk_print(hk_printer *printer, const hk_results *results);
void hk_printer_close(hk_printer *printer);

enum { HK_DEFAULT_NAME_BYTES = 32 };

/* A column's name, or what stands for it: key, or entity and time; value, or value_0, value_1 and so on. */
const char *hk_key_column_name(const hk_table_options *options, size_t column);
const char *hk_column_name(const hk_table_options *options, size_t column, char spare[HK_DEFAULT_NAME_BYTES]);

/* "time", "text", or the name of a type. */
const char *hk_key_column_type(const hk_table_options *options, size_t column);

#endif

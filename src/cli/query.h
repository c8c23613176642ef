/* What the commands that query a TABLE share. */
#ifndef HK_CLI_QUERY_H
#define HK_CLI_QUERY_H

#include "cli/excerpt.h"
#include "cli/keys.h"
#include "cli/print.h"

/* The most that one call on the table takes or gives, unless a single row is longer. */
enum { HK_BATCH_KEYS = 65536, HK_BATCH_ROW_BYTES = 16 << 20 };

/* Loads an excerpt of the first operand, and runs `print` with the sieve's context and a printer for that table. */
hk_status hk_query_table(hk_invocation *call, bool json, const hk_sieve *sieve,
                         hk_status (*print)(void *context, hk_printer *printer));

typedef struct {
    /* HK_ESPACE is as for hk_table_get. */
    hk_status (*look_up)(const hk_invocation *call, hk_table *table, const void *keys, size_t n, void *nearest,
                         void *rows, uint8_t *found);
    bool json;
    bool by_order; /* It needs an ordered table, and writes the keys to print to `nearest`. */
} hk_key_query;

/* Runs a query on the keys that follow TABLE on the command line, or else on the lines of standard input. */
hk_status hk_query_keys(hk_invocation *call, const hk_key_query *kind);

/* Reads the value of an option that counts rows. */
hk_status hk_parse_count(const char *option, const char *text, size_t *count);

#endif

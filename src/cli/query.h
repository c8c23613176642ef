/* Runs a query on the keys that follow TABLE on the command line, or else on the lines of standard input. */
#ifndef HK_CLI_QUERY_H
#define HK_CLI_QUERY_H

#include "cli/command.h"
#include "cli/keys.h"
#include "cli/print.h"

/* Looks up results->n keys. Fills in `rows`, `found`, and whatever else of `results` differs from the keys asked for.
 * HK_ESPACE is as for hk_table_get. */
typedef hk_status hk_lookup(hk_table *table, hk_results *results, void *rows, uint8_t *found);

hk_status hk_query_keys(hk_invocation *call, bool json, hk_lookup *lookup);

#endif

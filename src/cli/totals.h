/* What hk_table_aggregate and hk_table_running give, by the same steps, for rows that come a batch at a time. */
#ifndef HK_CLI_TOTALS_H
#define HK_CLI_TOTALS_H

#include "base/buffer.h"
#include "tree/ranges.h"

/* Start from {0}, and end with hk_totals_free. */
typedef struct {
    const hk_table_options *options;
    hk_fold_job job; /* Its out_dtype is that of the values. */
    hk_tree_report report;
    size_t rows;
    hk_buffer states; /* For each column. */
    hk_buffer values;
} hk_totals;

/* Reads the value of `option` as an operator that suits the table. */
hk_status hk_totals_start(hk_totals *totals, const hk_table_options *options, const char *option, const char *name);

void hk_totals_clear(hk_totals *totals);

/* Takes the rows that `later` has taken. */
void hk_totals_join(hk_totals *totals, const hk_totals *later);

/* Takes the rows that `chosen` marks. */
void hk_totals_add(hk_totals *totals, const void *rows, size_t n, const uint8_t *chosen);

/* Makes `values` one row, of the totals so far. HK_ELIMIT: a sum overflows. */
hk_status hk_totals_give(hk_totals *totals);

/* Takes *n rows, and makes `values` the totals after each. HK_ELIMIT: a sum overflows, and *n is now the number of rows
 * before that. */
hk_status hk_totals_run(hk_totals *totals, const void *rows, size_t *n);

void hk_totals_free(hk_totals *totals);

#endif

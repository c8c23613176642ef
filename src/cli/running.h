/* The values of hk_table_running, for a range that comes a page at a time. That call would hold the whole range. */
#ifndef HK_CLI_RUNNING_H
#define HK_CLI_RUNNING_H

#include "base/buffer.h"

/* Set the first three, leave the rest zero, and end with hk_running_free. */
typedef struct {
    const hk_table_options *options;
    hk_op op;
    hk_dtype dtype;   /* From hk_parse_op. */
    hk_buffer totals; /* For each column. */
    hk_buffer values; /* For the latest page. */
} hk_running;

/* Takes the range's next *n rows. HK_ELIMIT: a sum overflows, and *n is now the number of rows before that. */
hk_status hk_running_advance(hk_running *running, const void *rows, size_t *n);
void hk_running_free(hk_running *running);

#endif

/* What the commands on ordered tables read from their arguments. */
#ifndef HK_CLI_ORDERED_H
#define HK_CLI_ORDERED_H

#include "base/base.h"

/* Refuses, with the remedy, a table whose keys have no order. `path` is for the message. */
hk_status hk_require_order(const hk_table_options *options, const char *path);

/* Each end is one key. */
typedef struct {
    uint64_t lo[2], hi[2];
} hk_key_range;

/* Also calls hk_require_order. An end that is NULL is left as it was. */
hk_status hk_parse_range(const hk_table_options *options, const char *path, const char *lo, const char *hi,
                         hk_key_range *range);

#define HK_RANGE_HELP \
    "Both ends count, and a date alone as HI means the end of that day. A pair is written JFK,2013-07-04."

/* Reads the value of `option` as an operator that suits the table, and gives the dtype of its results. */
hk_status hk_parse_op(const hk_table_options *options, const char *option, const char *name, hk_op *op,
                      hk_dtype *dtype);

#endif

/* Where threads hand rows to a file, in a fixed order. Each writes the rows that it made, while its cache has them. */
#ifndef HK_CLI_OUTLET_H
#define HK_CLI_OUTLET_H

#include "base/failure.h"
#include "table/table.h"

/* Set the first two, and leave the rest zero. */
typedef struct {
    hk_table_visitor *visit;
    void *context;
    size_t expected_rows; /* If it is not 0, progress is shown. */
    size_t rows;
    uint64_t turn; /* Everything else belongs to the thread whose batch has this number. */
    hk_failure failure;
} hk_outlet;

typedef struct {
    const void *keys, *rows;
    size_t n;
} hk_items;

/* Waits for the batches with lower numbers, so it must be called for each, also if making it gave the failure `made`.
 * Returns the first failure of any, after which no more are written. */
hk_status hk_pour(hk_outlet *outlet, size_t number, hk_status made, hk_items items);

#endif

/* Rows that are no data, but would pass for rows with a text key: totals, notes, rules and further headers. */
#ifndef HK_CLI_STRAYS_H
#define HK_CLI_STRAYS_H

#include "cli/cells.h"

/* Refuses those that are plain to see, and keys that a spreadsheet has spoiled. Remarks on the doubtful. */
hk_status hk_check_for_stray_rows(const hk_column *columns);

void hk_remark_on_footnote(const hk_column *columns);

#endif

/* Messages about one cell of a sheet. */
#ifndef HK_CLI_BLAME_H
#define HK_CLI_BLAME_H

#include "cli/cells.h"

#define HK_OR_AS_TEXT "; to keep the column as text, use --text"

/* HK_EINVAL, with the cell's place and text, then `problem` and `advice`. */
hk_status hk_refuse_cell(const hk_column *column, hk_cell cell, const char *problem, const char *advice);

/* Refuses the first cell with any of those traits, if there is one. */
hk_status hk_forbid(const hk_column *column, unsigned traits, const char *problem, const char *advice);

/* Says what hk_refuse_cell would, and goes on. */
void hk_remark(const hk_column *column, hk_cell cell, const char *problem, const char *advice);

/* For the one cell that is unlike the rest of its column. */
const char *hk_advice_at_ends(const hk_column *column, hk_cell cell, const char *otherwise);

#endif

/* Removes the repeated keys of a settled sheet. */
#ifndef HK_CLI_REPEATS_H
#define HK_CLI_REPEATS_H

#include "cli/sheet.h"

/* Keeps the last row of each key. After that, rows can be found only through their pieces. */
hk_status hk_drop_repeats(hk_sheet *sheet, const hk_table_options *options);

/* How many are left of the sheet's first `rows`, with which a piece ends. */
size_t hk_rows_kept(const hk_sheet *sheet, size_t rows);

#endif

/* A sheet's rows in the order of their keys. */
#ifndef HK_CLI_SORT_H
#define HK_CLI_SORT_H

#include "cli/outlet.h"
#include "cli/sheet.h"

/* Whether each key of a settled sheet is above the one before it. */
bool hk_keys_ascend(const hk_sheet *sheet, hk_key_type key);

/* Writes the last row of each key of a settled sheet, in order. */
hk_status hk_give_sorted(const hk_sheet *sheet, const hk_table_options *options, hk_outlet *outlet);

#endif

/* Removes what a sheet holds more than once. Its columns are settled. */
#ifndef HK_CLI_REPEATS_H
#define HK_CLI_REPEATS_H

#include "cli/sheet.h"

/* Gives each text of the first column its entity id as a word, and keeps the texts in `table` instead. */
hk_status hk_name_entities(hk_sheet *sheet, hk_table *table);

/* Keeps the last row of each key, and counts the others. */
hk_status hk_drop_repeats(hk_sheet *sheet, size_t key_count, size_t *dropped);

#endif

/* The text half of pair keys. */
#ifndef HK_CLI_ENTITIES_H
#define HK_CLI_ENTITIES_H

#include "cli/sheet.h"

/* Gives each text of a settled sheet's first column its entity id as a word, and keeps the texts in `table`. */
hk_status hk_name_entities(hk_sheet *sheet, hk_table *table);

#endif

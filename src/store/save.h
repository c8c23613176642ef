/* Writing a snapshot of items that are in no table. */
#ifndef HK_STORE_SAVE_H
#define HK_STORE_SAVE_H

#include "table/table.h"

/* Gives `visit` every item, as hk_table_visit does. The keys must be distinct. */
typedef hk_status hk_item_source(void *source, hk_table_visitor *visit, void *context);

/* hk_table_save, with the options and entity names of `table` but the items of `give`. */
HK_EXTERN hk_status hk_save_items(hk_table *table, hk_item_source *give, void *source, const char *path);

#endif

/* Reading a snapshot into a table that is elsewhere. */
#ifndef HK_STORE_LOAD_H
#define HK_STORE_LOAD_H

#include "table/table.h"

/* Makes an empty table with the snapshot's options, which have been checked and name no device. */
typedef hk_status hk_table_maker(void *context, const hk_table_options *options, hk_table **table);

/* hk_table_load, into the table that `make` gives. After a failure that is the caller's to close. */
HK_EXTERN hk_status hk_load_items(const char *path, hk_table_maker *make, void *context, hk_table **table);

#endif

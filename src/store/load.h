/* Reading a snapshot into a table that is elsewhere, or into none. */
#ifndef HK_STORE_LOAD_H
#define HK_STORE_LOAD_H

#include "table/table.h"

/* Makes an empty table with the snapshot's options, which have been checked and name no device. */
typedef hk_status hk_table_maker(void *context, const hk_table_options *options, hk_table **table);

/* hk_table_load, into the table that `make` gives. After a failure that is the caller's to close. */
HK_EXTERN hk_status hk_load_items(const char *path, hk_table_maker *make, void *context, hk_table **table);

typedef struct {
    uint64_t keys, file_bytes;
} hk_snapshot_size;

/* The same, but the table gets only the entity names, and `visit` the items. Nothing finds a key that appears twice. */
HK_EXTERN hk_status hk_visit_snapshot(const char *path, hk_table_maker *make, hk_table_visitor *visit, void *context,
                                      hk_table **table, hk_snapshot_size *size);

#endif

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

/* Items that have passed their checksums. Batches that are in memory together have different lanes. */
typedef struct {
    const void *keys, *rows;
    size_t n;
    uint8_t *marks; /* A byte for each item, at first 0, for the visitor's use. */
    size_t lane;    /* Below HK_SNAPSHOT_LANES. */
} hk_snapshot_batch;

enum { HK_SNAPSHOT_LANES = 16 };

/* Several batches are marked at once, on any threads, and then taken in the file's order by the caller's. The marks of
 * one that is never taken must have no effect. */
typedef struct {
    hk_table_maker *make;
    void (*mark)(void *context, const hk_snapshot_batch *batch);
    hk_status (*take)(void *context, const hk_snapshot_batch *batch);
    void *context;
} hk_snapshot_visitor;

/* hk_load_items, but the table gets only the entity names. Nothing finds a key that appears twice. */
HK_EXTERN hk_status hk_visit_snapshot(const char *path, const hk_snapshot_visitor *visitor, hk_table **table,
                                      hk_snapshot_size *size);

#endif

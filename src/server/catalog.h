/* The server's typed tables, by name. Only the run handler of a logged command may add, drop or write one. */
#ifndef HK_SERVER_CATALOG_H
#define HK_SERVER_CATALOG_H

#include "wire/wire.h"

/* A name is any bytes but NUL. It never becomes part of a path. */
enum { HK_MAX_TABLES = 4096 };

typedef struct {
    char name[HK_MAX_TABLE_NAME_BYTES + 1];
    hk_table *table;
    uint64_t id;   /* Never given twice by one process, and never 0. */
    uint64_t file; /* The number of a snapshot that holds the table as it is now, or 0. */
    bool frozen;   /* A snapshot is being taken, so commands that need the write lock wait. */
} hk_named_table;

typedef struct {
    hk_named_table *tables[HK_MAX_TABLES]; /* in the order of their names */
    size_t count;
    uint64_t last_id;
    const char *device; /* for new tables, as hk_device_find takes it */
} hk_catalog;

/* NULL if there is no such table. */
hk_named_table *hk_catalog_find(const hk_catalog *catalog, hk_span name);
/* The same, with HK_EINVAL for that. */
hk_status hk_catalog_need(const hk_catalog *catalog, hk_span name, hk_named_table **found);

/* Whether hk_catalog_add would accept the name: it is valid and free, and the catalog has room. */
hk_status hk_catalog_check_name(const hk_catalog *catalog, hk_span name);
/* Takes the table, and closes it on failure. */
hk_status hk_catalog_add(hk_catalog *catalog, hk_span name, hk_table *table);
/* Closes the table. */
void hk_catalog_drop(hk_catalog *catalog, hk_named_table *named);

#endif

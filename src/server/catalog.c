#include "server/catalog.h"

#include "server/commands.h"

static int compare(const hk_named_table *named, hk_span name) {
    size_t length = strlen(named->name);
    int order = name.length ? memcmp(named->name, name.data, hk_min(length, name.length)) : 0;
    return order ? order : (length > name.length) - (length < name.length);
}

/* Of the first table whose name is not before this one. */
static size_t place_of(const hk_catalog *catalog, hk_span name) {
    size_t low = 0, high = catalog->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare(catalog->tables[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

hk_named_table *hk_catalog_find(const hk_catalog *catalog, hk_span name) {
    size_t place = place_of(catalog, name);
    return place < catalog->count && compare(catalog->tables[place], name) == 0 ? catalog->tables[place] : NULL;
}

hk_status hk_catalog_need(const hk_catalog *catalog, hk_span name, hk_named_table **found) {
    *found = hk_catalog_find(catalog, name);
    return *found ? HK_OK : hk_fail(HK_EINVAL, "there is no table \"%.*s\"", HK_SHOWN(name));
}

hk_status hk_catalog_check_name(const hk_catalog *catalog, hk_span name) {
    if (!name.length || name.length > HK_MAX_TABLE_NAME_BYTES || memchr(name.data, 0, name.length))
        return hk_fail(HK_EINVAL, "a table's name has 1 to %d bytes, and no NUL", HK_MAX_TABLE_NAME_BYTES);
    if (hk_catalog_find(catalog, name)) return hk_fail(HK_EINVAL, "the table \"%.*s\" already exists", HK_SHOWN(name));
    if (catalog->count == HK_MAX_TABLES) return hk_fail(HK_ELIMIT, "a server has at most %d tables", HK_MAX_TABLES);
    return HK_OK;
}

hk_status hk_catalog_add(hk_catalog *catalog, hk_span name, hk_table *table) {
    hk_named_table *named;
    hk_status status = hk_catalog_check_name(catalog, name);
    if (status == HK_OK) status = hk_malloc(1, sizeof *named, &named);
    if (status != HK_OK) {
        hk_table_close(table);
        return status;
    }
    *named = (hk_named_table){.table = table, .id = ++catalog->last_id};
    memcpy(named->name, name.data, name.length);
    size_t place = place_of(catalog, name);
    for (size_t i = catalog->count++; i > place; i--) catalog->tables[i] = catalog->tables[i - 1];
    catalog->tables[place] = named;
    return HK_OK;
}

void hk_catalog_drop(hk_catalog *catalog, hk_named_table *named) {
    size_t place = place_of(catalog, (hk_span){(uint8_t *)named->name, strlen(named->name)});
    for (catalog->count--; place < catalog->count; place++) catalog->tables[place] = catalog->tables[place + 1];
    hk_table_close(named->table);
    free(named);
}

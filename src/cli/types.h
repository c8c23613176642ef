/* The rules that give each column of a sheet its type, or refuse a cell by name. */
#ifndef HK_CLI_TYPES_H
#define HK_CLI_TYPES_H

#include "cli/cells.h"

/* The keys come first. A column's `type` is HK_AS_TEXT only if the user asked for that. On success all are settled. */
hk_status hk_choose_types(hk_column *columns, size_t key_count, size_t count);

#endif

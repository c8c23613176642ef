/* A table whose content is a formula, so that any process can check any answer. Ids below `universe` name keys, in key
 * order; those that are multiples of 3 are stored, but for the first. Pairs have ENTITY_IDS ids to an entity.
 * Apart from stock_open, nothing here asserts, so a forked child can call it. */
#ifndef HK_TESTS_RESIDENT_STOCK_H
#define HK_TESTS_RESIDENT_STOCK_H

#include "resident/readable.h"
#include "support/support.h"

enum { ENTITY_IDS = 10 };

typedef struct {
    hk_table_options options;
    size_t universe;
    size_t longest; /* One bytes row in 16 has up to this many bytes; the others are short. */
    size_t longest_key;
    hk_table *table;
    hk_shape shape;
} stock;

/* Fills in `table` and `shape`. */
void stock_open(stock *goods);
/* Puts the stored ids from `first` up to `end`, which may be past the universe. */
hk_status stock_put(const stock *goods, size_t first, size_t end);

enum { WITHOUT_ROWS = 1, WITHOUT_MASK = 2, WITHOUT_NEAREST = 4, FILLED = 8, CRAMPED = 16, EVERY_MANNER = 31 };

typedef hk_status stock_reader(void *context, const stock *goods, hk_batch *batch);

/* Makes the public call on the table that is its context. */
stock_reader stock_read_table;

/* Looks up n random keys, and compares. A wrong answer is HK_EFORMAT, with a message. */
hk_status stock_check(const stock *goods, stock_reader *read, void *context, size_t n, hk_lookup lookup,
                      unsigned manner, uint64_t *random);

#endif

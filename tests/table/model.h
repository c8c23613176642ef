/* A table beside a plain reference. Each call here is made on both, and the test fails where they differ.
 * Tests name keys by ids below `universe`; the model gives each id an awkward key, and draws the rows.
 * In an ordered table the keys rise with the ids, so the reference is a sorted array. */
#ifndef HK_TESTS_TABLE_MODEL_H
#define HK_TESTS_TABLE_MODEL_H

#include "arrays.h"

typedef struct {
    hk_key_type key;
    hk_dtype dtype;
    size_t dim;
    bool dense;
    size_t universe; /* At most 2^22. */
    size_t longest;  /* One bytes key or row in 16 has up to this many bytes; the others are short. */
    bool ordered;    /* Whatever the index under test. Other keys then stand in for bytes keys. */
    bool summable;   /* Integers are too small for their sums to overflow, and some floats are NaN. */
} model_config;

/* How a call's arrays are given. With no flag they are on the host, and the stream is HK_HOST. */
enum {
    DEVICE_KEYS = 1,
    DEVICE_ROWS = 2,
    DEVICE_MASK = 4,
    ALL_DEVICE = 7,
    WITH_STREAM = 8, /* Even if every array is on the host. */
    MISALIGNED = 16, /* Aligned to their elements and no more. */
    NO_ROWS = 32,    /* Outputs only. */
    NO_MASK = 64,    /* For items: no keys. */
    WITH_FILL = 128,
    ALL_FLAGS = 255,
};

/* Strings, or rows of one size, end to end. */
typedef struct {
    uint8_t *data;
    int64_t *offsets;
    size_t count, room;
} strings;

typedef struct {
    uint8_t *row; /* NULL: the key is not stored. */
    size_t length, mark;
} model_entry;

typedef struct {
    model_config config;
    hk_table *table;
    hk_stream stream; /* At first that of test_queue. */
    uint64_t random;
    strings keys;
    model_entry *entries; /* One more than the universe: the last is never stored. */
    size_t stored, step, row_bytes;

    uint32_t *ids; /* The batch that the next call names. */
    size_t n;
    size_t span; /* A range runs from an id of the batch over at most this many more. A few are backwards. */
    const char *call;
    unsigned flags;

    /* If set, it is given the status of each call on the table, and says whether to make the call again. */
    bool (*retry)(hk_status status);
    /* If set, it is called just before each. */
    void (*before)(void);
} model;

model *model_open(model_config config);
/* Compares everything first. */
void model_close(model *m);

/* These set the batch: n random ids from `first` up to first + range, or the n ids from `first`. */
void model_draw(model *m, size_t n, size_t first, size_t range);
void model_run(model *m, size_t n, size_t first);

typedef void model_call(model *m, unsigned flags);
model_call model_put, model_add, model_delete, model_get, model_contains;
/* These ignore the batch. The second compares the stats, the items, and a get of the whole universe. */
model_call model_items, model_compare;

/* Ordered tables. Each draws its other arguments. With bytes rows, those that need numbers must be refused. */
model_call model_floor, model_ceil, model_rank, model_count, model_range, model_aggregate, model_running, model_topk,
    model_regroup;
enum { MODEL_QUERIES = 9 };
extern model_call *const model_queries[MODEL_QUERIES];

/* Flags of any kind, most often with all arrays in one place. */
unsigned model_draw_flags(model *m);
/* A number from 1 to `most`, as likely to have few digits as many. */
size_t model_draw_size(model *m, size_t most);

#endif

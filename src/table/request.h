/* A public table call as one struct, and the table of operations that says what each takes and gives.
 * Whatever carries calls elsewhere (staging, src/wire, the client, the cluster) is driven by that table. */
#ifndef HK_TABLE_REQUEST_H
#define HK_TABLE_REQUEST_H

#include "rows/batch.h"

typedef enum {
    HK_DO_GET,
    HK_DO_CONTAINS,
    HK_DO_PUT,
    HK_DO_ADD,
    HK_DO_DELETE,
    HK_DO_ITEMS,
    HK_DO_TOPK,
    HK_DO_RESERVE,
    HK_DO_SYNC,
    HK_DO_MEASURE,
    HK_DO_NAME_ENTITIES,
    HK_DO_ENTITY_NAMES,
    HK_DO_ENTITIES, /* hk_table_items of the entities' ids and texts, for a snapshot */
    HK_DO_FLOOR,
    HK_DO_CEIL,
    HK_DO_RANK,
    HK_DO_COUNT,
    HK_DO_RANGE,
    HK_DO_AGGREGATE,
    HK_DO_RUNNING,
    HK_DO_REGROUP,
    HK_DO_SET_REGROUPING,
    HK_DO_PUT_WITH,
    HK_DO_ADD_WITH,
    HK_DO_POOL,
    HK_VERBS
} hk_verb;

/* hk_table_stats or hk_regroup_plan: the members after `size`, padded with zeros to this many. */
enum { HK_FACTS = 16 };

/* Arrays are as the public call takes them: one of strings is an hk_bytes, and an unwanted output is NULL. */
typedef struct {
    hk_verb verb;
    size_t n;

    const void *keys; /* also each range's lo, and the entities' texts or ids */
    const void *hi, *rows, *fill;
    const void *offsets, *weights, *padding; /* of bags */

    uint64_t count;  /* k, a range's limit, bags, or the keys to reserve */
    uint64_t choice; /* an hk_op, or an hk_regrouping */
    uint64_t column, strict, smallest, keep_existing, insert, int32_offsets;

    void *out_keys, *out_rows;
    uint8_t *mask;
    int64_t *numbers; /* ranks, counts, offsets, an order, or ids */
    uint64_t *facts;
    size_t *total; /* Where the data decides how many results there are: the capacity, then that number. */
} hk_table_request;

typedef enum {
    HK_REQUIRED, /* An array of these may be NULL if it is empty. */
    HK_OPTIONAL,
    HK_RESULT,
} hk_field_role;

/* What a field holds. Those from HK_ITEM_NUMBER on are a uint64_t of the request itself, and not an array. */
typedef enum {
    HK_ITEM_KEY,
    HK_ITEM_ROW,
    HK_ITEM_AGGREGATE, /* a row, in the dtype that `choice` gives it */
    HK_ITEM_ELEMENT,   /* one number of a row */
    HK_ITEM_TEXT,
    HK_ITEM_FLAG,
    HK_ITEM_INT64,
    HK_ITEM_OFFSET, /* int32 or int64 */
    HK_ITEM_WEIGHT,
    HK_ITEM_NUMBER,
    HK_ITEM_LIMIT, /* a number whose default is HK_NO_LIMIT instead of 0 */
    HK_ITEM_OP,
    HK_ITEM_REGROUPING,
} hk_item_kind;

/* How many items an array has. One of a fixed length is always in host memory. */
typedef enum {
    HK_ONE,
    HK_EACH_FACT,
    HK_EACH_KEY,
    HK_EACH_BOUND,     /* n + 1 */
    HK_EACH_RESULT,    /* *total */
    HK_EACH_BAG,       /* count */
    HK_EACH_BAG_BOUND, /* count + 1 */
} hk_extent;

typedef struct {
    const char *name; /* NULL ends a list. */
    hk_field_role role;
    hk_item_kind item;
    hk_extent extent;
    size_t offset; /* in hk_table_request */
} hk_request_field;

enum {
    HK_WRITES = 1, /* It changes what the table stores. */
    HK_KEYED = 2,  /* A read that answers each key by itself, so that its batch may be cut anywhere. */
    HK_MAX_FIELDS = 10
};

typedef struct {
    const char *name; /* in lower case */
    unsigned traits;
    hk_status (*run)(hk_table *table, const hk_table_request *request);
    hk_status (*check)(const hk_table_options *options, const hk_table_request *request); /* or NULL */
    hk_request_field fields[HK_MAX_FIELDS + 1]; /* If it takes a batch, the first is that. */
} hk_operation;

HK_EXTERN const hk_operation hk_operations[HK_VERBS];

#define HK_EACH_FIELD(field, request) \
    for (const hk_request_field *field = hk_operations[(request)->verb].fields; field->name; field++)

/* Makes the public call, on host arrays. */
static inline hk_status hk_table_run(hk_table *table, const hk_table_request *request) {
    return hk_operations[request->verb].run(table, request);
}

static inline bool hk_field_is_array(const hk_request_field *field) { return field->item < HK_ITEM_NUMBER; }
static inline void **hk_field_array(const hk_table_request *request, const hk_request_field *field) {
    return (void **)((const char *)request + field->offset);
}
static inline uint64_t *hk_field_number(const hk_table_request *request, const hk_request_field *field) {
    return (uint64_t *)((const char *)request + field->offset);
}

typedef struct {
    size_t items, item_bytes /* 0 for strings */, alignment;
} hk_array_layout;

/* Of the items, or of the strings' offsets. */
static inline size_t hk_layout_bytes(hk_array_layout layout) {
    return layout.item_bytes ? hk_size_mul(layout.items, layout.item_bytes)
                             : hk_size_mul(hk_size_add(layout.items, 1), sizeof(int64_t));
}

/* That of a result means something only once hk_request_check_scalars has passed. */
HK_EXTERN hk_array_layout hk_field_layout(const hk_table_options *options, const hk_table_request *request,
                                          const hk_request_field *field);

/* An array's memory is one span, or for strings two: offsets, then data. These give that count.
 * The first reads the spans, which are empty if the array is NULL or an input of no items. The second points the field
 * at others, through `strings` if it needs an hk_bytes. */
HK_EXTERN size_t hk_field_spans(const hk_table_request *request, const hk_request_field *field, hk_array_layout layout,
                                hk_span spans[2]);
HK_EXTERN size_t hk_field_point(hk_table_request *request, const hk_request_field *field, hk_array_layout layout,
                                const hk_span spans[2], hk_bytes *strings);

/* Whether the second check below reads an input. */
static inline bool hk_field_can_be_wrong(const hk_request_field *field, hk_array_layout layout) {
    return !layout.item_bytes || field->item == HK_ITEM_KEY;
}

/* Together these find whatever would make a table refuse a write, short of its memory and its limits. The second reads
 * the inputs, which must be in host memory. */
HK_EXTERN hk_status hk_request_check_scalars(const hk_table_options *options, const hk_table_request *request);
HK_EXTERN hk_status hk_request_check_inputs(const hk_table_options *options, const hk_table_request *request);

/* Keys `first` to `first + n` of an HK_KEYED request that has no strings. */
HK_EXTERN hk_table_request hk_request_slice(const hk_table_options *options, const hk_table_request *request,
                                            size_t first, size_t n);

/* Performs a request. A keyed read that has no strings is cut into pieces whose arrays take at most `bytes`. */
typedef hk_status hk_performer(void *context, const hk_table_options *options, const hk_table_request *request);
HK_EXTERN hk_status hk_perform_in_pieces(hk_performer *perform, void *context, const hk_table_options *options,
                                         const hk_table_request *request, size_t bytes);

/* Whether it is a get, contains, floor or ceil of at least one key; and such a request as a ring takes it. */
static inline bool hk_request_suits_ring(const hk_table_request *request) {
    return hk_operations[request->verb].traits & HK_KEYED && request->verb != HK_DO_ENTITY_NAMES && request->n;
}
HK_EXTERN hk_batch hk_request_batch(const hk_table_options *options, const hk_table_request *request);

/* The bags of a request to pool. */
HK_EXTERN hk_pool_options hk_request_bags(const hk_table_request *request);

#endif

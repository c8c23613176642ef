/* One call, as a part for each owner; and the ways to make their answers one. */
#ifndef HK_CLUSTER_SPLIT_H
#define HK_CLUSTER_SPLIT_H

#include "cluster/exchange.h"

/* An item of a part: its index there, above the part's own. */
typedef uint64_t hk_source;
enum { HK_PART_BITS = 16, HK_EVERY_PART = (1 << HK_PART_BITS) - 1 };
static inline hk_source hk_source_at(size_t part, size_t index) { return index << HK_PART_BITS | part; }
static inline size_t hk_source_part(hk_source source) { return source & HK_EVERY_PART; }
static inline size_t hk_source_index(hk_source source) { return source >> HK_PART_BITS; }

/* Stands in a request for a result that the parts must give, though the caller has no array for it. */
#define HK_WANTED ((void *)&(hk_bytes){0})

typedef enum {
    HK_BY_KEY,
    HK_BY_RANGE, /* A range within one entity goes to its owner, and any other to all. */
    HK_TO_ALL,
} hk_routing;

struct hk_split {
    hk_sharded *table;
    const hk_table_options *options;
    size_t count;
    size_t shared;    /* items that went to every part */
    hk_buffer routes; /* for each item, where it went: a source, or HK_EVERY_PART. Not set by HK_TO_ALL. */
    hk_buffer picks;  /* for each result, a source */
    hk_buffer scratch;
    bool routed;
    hk_part_memory *memories;
    hk_part parts[]; /* One more than the owners. The last takes padding keys, and is never asked. */
};

/* The table keeps one between calls. */
HK_EXTERN hk_status hk_split_take(hk_sharded *table, hk_split **split);
HK_EXTERN void hk_split_give_back(hk_split *split);
HK_EXTERN void hk_split_free(hk_split *split);

/* Gives each part its inputs, and room for each result that is not NULL. Those that have anything to do are due. */
HK_EXTERN hk_status hk_split_deal(hk_split *split, const hk_table_request *request, hk_routing routing);

static inline hk_status hk_split_ask(hk_split *split) { return hk_exchange(split->table, split->parts, split->count); }

/* The parts that item i went to are from *first up to the one returned. */
static inline size_t hk_split_parts_of(const hk_split *split, size_t i, size_t *first) {
    size_t part = split->routed ? hk_source_part(((const hk_source *)split->routes.data)[i]) : HK_EVERY_PART;
    *first = part == HK_EVERY_PART ? 0 : part;
    return part == HK_EVERY_PART ? split->count : part + 1;
}

/* ---- Joining. Each writes the caller's results, and reports HK_ESPACE as the public call does. ---- */

/* For items that each went to one part. */
HK_EXTERN hk_status hk_join_each(const hk_split *split, const hk_table_request *request);
/* Floor or ceil, asked of all, with keys and found. */
HK_EXTERN hk_status hk_join_nearest(hk_split *split, const hk_table_request *request);

/* The parts' lists: end to end, or by key, or best first. Ranges are joined one by one. */
typedef enum { HK_AS_THEY_COME, HK_IN_KEY_ORDER, HK_BEST_FIRST } hk_join_order;
HK_EXTERN hk_status hk_join_lists(hk_split *split, const hk_table_request *request, hk_join_order order);

/* Ranks and counts; and facts. */
HK_EXTERN void hk_join_counts(const hk_split *split, const hk_table_request *request);
HK_EXTERN void hk_join_facts(const hk_split *split, const hk_table_request *request);
/* Each owner's queries in its own order, one owner after another. */
HK_EXTERN hk_status hk_join_orders(hk_split *split, const hk_table_request *request);

/* For a mean, the parts have sums and counts. HK_ELIMIT: a sum overflows. */
HK_EXTERN hk_status hk_join_aggregates(const hk_split *split, const hk_table_request *request);

/* A top-k request as the owners must answer it, for hk_join_lists. */
static inline hk_table_request hk_topk_for_owners(hk_table_request request, void *wanted) {
    if (request.out_keys || request.out_rows) request.out_keys = request.out_rows = wanted;
    return request;
}

#endif

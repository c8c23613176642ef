/* An ordered index with its rows, on either back end. Arrays are in the memory of the index's device.
 * Keyed reads may come from any thread at any time. The caller runs everything else one call at a time, in one order.
 */
#ifndef HK_TREE_TREE_H
#define HK_TREE_TREE_H

#include "tree/index.h"
#include "tree/steps.h"

/* What regrouping's cost model knows of a device. Costs are in random reads of its memory. */
typedef struct {
    size_t cache_bytes;
    double cached_search; /* the least that a search costs, whatever is cached */
    double grouping_a_query, grouping_a_call;
} hk_tree_costs;

struct hk_tree_backend {
    size_t fewest_nodes, piece_entries;
    size_t cargo_from;        /* The fewest keys whose sort is worth giving an hk_cargo; 0 if none is. */
    size_t finding_bytes;     /* for each key of a write that has a trial; or 0 */
    bool tries_without_edits; /* A trial needs no lists of them. */
    /* Or NULL. Loads the kernels of calls that must not wait, since loading one waits for the whole GPU. */
    hk_status (*load)(hk_queue queue);
    hk_tree_costs (*costs)(int device);
    /* Groups the queries first if at least `worthwhile` of them, from 0 to 1, seem to go where no other does. */
    hk_status (*read)(const hk_tree_index *index, hk_queue queue, hk_batch *batch, double worthwhile);
    hk_status (*sort)(hk_queue queue, hk_key_type key, const void *keys, size_t n, const hk_sorted *sorted);
    /* From the sorted keys on. It brings job->tally, and for a trial copies that to *tally and waits. */
    hk_status (*write)(const hk_tree_index *index, hk_queue queue, hk_tree_write *job, hk_write_tally *tally);
    /* Or NULL, where input is always checked. Queues the check of a write's input. */
    hk_status (*check)(const hk_tree_index *index, hk_queue queue, const hk_tree_write *job);
    /* Copies the rows of all `keys` to the heap of `next`, a copy of the tree, counting them in state->heap_used. */
    hk_status (*pack_heap)(const hk_tree_index *index, hk_queue queue, const hk_tree *next, size_t keys);
    hk_status (*find_ranges)(hk_queue queue, const hk_ranges *ranges);
    /* Copies out ranges->total entries. Bytes rows wait, set rows.size, and may give HK_ESPACE. */
    hk_status (*copy_ranges)(hk_queue queue, const hk_ranges *ranges, hk_batch *out);
    /* The fewest entries that a piece of these ranges should hold. */
    size_t (*fold_entries)(const hk_ranges *ranges);
    /* Folds each column of each piece, as hk_fold_cell does. */
    hk_status (*fold)(hk_queue queue, const hk_fold_job *job, bool running);
    const hk_tree_steps *steps;
};
HK_EXTERN const hk_tree_backend hk_tree_cpu, hk_tree_cuda;

/* ---- Size: tree.c ---- */

/* Call on the entered device. Destroy accepts what a failed create left. */
HK_EXTERN hk_status hk_tree_create(hk_tree_index *index, hk_queue queue, const hk_table_options *options);
HK_EXTERN void hk_tree_destroy(hk_tree_index *index);

/* The most that the writes so far, finished or not, can have taken. Never waits. */
HK_EXTERN hk_tree_usage hk_tree_usage_bound(const hk_tree_index *index);
/* The most nodes above the leaves that a write takes, when it takes so many leaves of a tree of `nodes`. */
HK_EXTERN size_t hk_tree_inner_need(size_t nodes, size_t leaves);
/* Whether n new keys surely fit, with so much of the heap; and whether a write does. They never wait. */
HK_EXTERN bool hk_tree_surely_fits(const hk_tree_index *index, size_t n, size_t heap_bytes);
HK_EXTERN bool hk_tree_has_room(const hk_tree_index *index, hk_write_op op, const hk_batch *batch);
/* The keys up to which that always holds. */
HK_EXTERN size_t hk_tree_capacity(const hk_tree_index *index, const hk_tree_state *state, size_t keys);
HK_EXTERN size_t hk_tree_memory_bytes(const hk_tree_index *index);

/* These need every earlier write to have finished, and wait. */
HK_EXTERN hk_status hk_tree_fetch_state(const hk_tree_index *index, hk_queue queue, hk_tree_state *state, size_t *keys);
/* Makes room for so much more than is in use. */
HK_EXTERN hk_status hk_tree_make_room(hk_tree_index *index, hk_queue queue, hk_tree_room more);
/* For `keys` in all, in any order; or, if `in_order`, as few nodes as a load in key order needs. */
HK_EXTERN hk_status hk_tree_reserve(hk_tree_index *index, hk_queue queue, size_t keys, bool in_order);
/* Gives back heap that a write's duplicates turned out not to need. */
HK_EXTERN hk_status hk_tree_trim(hk_tree_index *index, hk_queue queue);

/* ---- Keyed calls: read.c, write.c ---- */

/* Any hk_lookup. HK_RANK's ranks are its rows, and are right only between writes. */
HK_EXTERN hk_status hk_tree_read(const hk_tree_index *index, hk_queue queue, hk_batch *batch);

/* Queues a write of at most HK_MAX_ORDERED_WRITE keys. If it may not fit, every earlier write must have finished, and
 * it waits to see what it needs. */
HK_EXTERN hk_status hk_tree_write_batch(hk_tree_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                                        bool checked);

/* ---- Between writes: ranges.c, check.c ---- */

/* Queues counting n ranges. */
HK_EXTERN hk_status hk_tree_count(const hk_tree_index *index, hk_queue queue, const void *lo, const void *hi, size_t n,
                                  int64_t *counts);
/* Finds n ranges, and waits for their total. `offsets` may be NULL. hk_ranges_free always follows. */
HK_EXTERN hk_status hk_ranges_find(const hk_tree_index *index, hk_queue queue, const void *lo, const void *hi, size_t n,
                                   size_t limit, int64_t *offsets, hk_ranges *ranges);
HK_EXTERN void hk_ranges_free(hk_queue queue, const hk_ranges *ranges);
/* The length of all their bytes rows. Waits. */
HK_EXTERN hk_status hk_ranges_row_bytes(const hk_tree_index *index, hk_queue queue, const hk_ranges *ranges,
                                        size_t *bytes);
/* Writes each range's aggregate, or if `running` each entry's, and waits. HK_ELIMIT: an integer sum overflowed. */
HK_EXTERN hk_status hk_ranges_fold(const hk_tree_index *index, hk_queue queue, const hk_ranges *ranges, hk_op op,
                                   bool running, void *values);
/* Copies out n entries from a rank on, as backend->copy_ranges does. */
HK_EXTERN hk_status hk_tree_copy_out(const hk_tree_index *index, hk_queue queue, size_t rank, size_t n, hk_batch *out);

/* Verifies every invariant, on a copy in host memory. HK_EFORMAT names the first that is broken. */
HK_EXTERN hk_status hk_tree_check(const hk_tree_index *index, hk_queue queue);

#endif

/* The CPU's inner loops, over a list of candidates. A list is in index order, which settles every tie. */
#ifndef HK_TOPK_LIST_H
#define HK_TOPK_LIST_H

#include "device/isa.h"
#include "topk/order.h"

enum { HK_LIST_STEP = 64 }; /* Elements that `collect` looks at together. */

typedef struct {
    uint64_t *keys, *indices;
    uint64_t *spare_keys, *spare_indices; /* Room to work in, of the same capacity. */
    size_t count, capacity;
} hk_topk_list;

typedef struct {
    /* Appends the elements of `row` from `first` up to `end` whose key is at least `bar`. Stops early once no more
     * than HK_LIST_STEP places are free, and returns how far it came. */
    size_t (*collect)(hk_topk_list *list, hk_order order, size_t width, const void *row, size_t first, size_t end,
                      uint64_t bar);
    /* Drops all but the best k, from 1 to the count, and returns the worst key kept. */
    uint64_t (*keep_best)(hk_topk_list *list, size_t k);
    /* Best first. The arrays may change places with the spare ones. */
    void (*sort)(hk_topk_list *list);
} hk_topk_list_ops;

HK_ISA_DECLARE(const hk_topk_list_ops, hk_topk_lists);

#endif

/* The CPU's inner loops, over a list of candidates. A list is in index order, which settles every tie. */
#ifndef HK_TOPK_LIST_H
#define HK_TOPK_LIST_H

#include "device/isa.h"
#include "topk/topk.h"

enum { HK_LIST_STEP = 64 }; /* Elements that `collect` looks at together. */
enum { HK_LIST_LANES = 32, HK_LONGEST_FOR_BEST = 255 };

typedef struct {
    uint64_t *keys, *indices;
    uint64_t *spare_keys, *spare_indices; /* Room to work in, of the same capacity. */
    size_t count, capacity;
} hk_topk_list;

/* Elements of `width` bytes, and their order. */
typedef struct {
    const char *values;
    size_t width;
    hk_order order;
} hk_topk_row;

typedef struct {
    /* Appends the elements from `first` up to `end` whose key is from `low` to `high`; only their indices if the list
     * has no keys. Stops early once no more than HK_LIST_STEP places are free, and returns how far it came. */
    size_t (*collect)(hk_topk_list *list, const hk_topk_row *row, size_t first, size_t end, uint64_t low,
                      uint64_t high);
    size_t (*count_above)(const hk_topk_row *row, size_t length, uint64_t key);
    /* A key that k elements reach, and seldom many more. The row has at least HK_LIST_LANES, and k is fewer. */
    uint64_t (*sure_bar)(const hk_topk_row *row, size_t length, size_t k);
    /* Drops all but the best k, from 1 to the count, and returns the worst key kept. */
    uint64_t (*keep_best)(hk_topk_list *list, size_t k);
    /* Puts the indices in order, best first, and spoils the keys. The arrays may change places with the spare ones. */
    void (*sort)(hk_topk_list *list);
    /* The whole job for rows from `first` up to `end`, which are dense and shorter than HK_LIST_STEP; or, for k of 1,
     * up to HK_LONGEST_FOR_BEST. */
    void (*select_tiny)(const hk_topk_job *job, size_t first, size_t end);
} hk_topk_list_ops;

HK_ISA_DECLARE(const hk_topk_list_ops, hk_topk_lists);

#endif

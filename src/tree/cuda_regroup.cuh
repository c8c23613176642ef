/* Grouping a read's queries on the GPU, as regroup.h says. Each tile of queries is sorted by bucket where it is; the
 * search takes a warp's worth from each tile in turn, so that it sweeps the tree once; and each tile's answers are put
 * back in the caller's order. Where a sample on the device decides against it, these steps do nothing. */
#ifndef HK_TREE_CUDA_REGROUP_CUH
#define HK_TREE_CUDA_REGROUP_CUH

#include "device/block.cuh"
#include "tree/regroup.h"
#include "tree/tree.h"

enum { HK_GROUPING_TILE = 4096 };

/* A slot is a place among the sorted tiles. All zero for a read that is not grouped. */
struct hk_grouping {
    uint64_t *keys;    /* by slot */
    uint16_t *origins; /* where in its tile each slot's query came from */
    bool *pays;        /* what the sample said; NULL if an earlier one stands for it */
    uint32_t whole_tiles;
    /* Unless the search answers in the caller's order, its answers by slot. A row takes a one-word key's place. */
    uint64_t *rows, *nearest;
    uint8_t *mask;
};

HK_DEVICE bool hk_is_grouped(const hk_grouping *grouping) {
    return grouping->keys && (!grouping->pays || *grouping->pays);
}

/* Of the search's i-th query. */
HK_DEVICE uint32_t hk_grouped_slot(const hk_grouping *grouping, uint32_t i) {
    uint32_t warp = i / HK_WARP, tiles = grouping->whole_tiles;
    return i < tiles * HK_GROUPING_TILE ? warp % tiles * HK_GROUPING_TILE + warp / tiles * HK_WARP + i % HK_WARP : i;
}

HK_DEVICE size_t hk_slot_origin(const hk_grouping *grouping, size_t slot) {
    return slot - slot % HK_GROUPING_TILE + grouping->origins[slot];
}

hk_status hk_grouping_load(void);

/* Without the memory for it, it leaves *grouping zero and succeeds. hk_grouping_end always follows. */
hk_status hk_grouping_begin(const hk_tree_index *index, hk_queue queue, const hk_batch *batch, double worthwhile,
                            bool answers_by_slot, hk_grouping *grouping);
/* Passes `status` on. */
hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status);

#endif

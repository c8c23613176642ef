/* Grouping a read's queries on the GPU, as regroup.h says. Each tile of queries is sorted by bucket where it is; the
 * search takes them bucket by bucket across the tiles; and each tile's answers are put back in the caller's order.
 * Whether it happens is decided on the device, by a sample; if not, these steps do nothing. */
#ifndef HK_TREE_CUDA_REGROUP_CUH
#define HK_TREE_CUDA_REGROUP_CUH

#include "device/block.cuh"
#include "tree/regroup.h"
#include "tree/tree.h"

enum { HK_GROUPING_TILE = 4096 };

struct hk_grouping_plan {
    hk_splitters splitters;
    bool pays;
};

/* A cell is one tile's queries of one bucket, and cells are in the order of the search. A slot is a place among the
 * sorted tiles. All zero for a read that is not grouped. */
struct hk_grouping {
    hk_grouping_plan *plan;
    uint32_t *cell_starts; /* in the order of the search; one more than there are cells */
    uint32_t *cell_slots;  /* of each cell's first query */
    uint32_t *warp_cells;  /* the cell of every HK_WARP-th query of the search */
    uint16_t *origins;     /* where in its tile each slot's query came from */
    uint64_t *keys;        /* by slot */
    /* Unless the search answers in the caller's order, its answers by slot. A row takes its key's place. */
    uint64_t *rows, *nearest;
    uint8_t *mask;
};

HK_DEVICE bool hk_is_grouped(const hk_grouping *grouping) { return grouping->plan && grouping->plan->pays; }

/* Of the search's i-th query. */
HK_DEVICE uint32_t hk_grouped_slot(const hk_grouping *grouping, uint32_t i) {
    uint32_t cell = __ldg(&grouping->warp_cells[i / HK_WARP]), last = __ldg(&grouping->warp_cells[i / HK_WARP + 1]);
    while (cell < last) {
        uint32_t middle = (cell + last + 1) / 2;
        if (__ldg(&grouping->cell_starts[middle]) <= i)
            cell = middle;
        else
            last = middle - 1;
    }
    return __ldg(&grouping->cell_slots[cell]) + i - __ldg(&grouping->cell_starts[cell]);
}

HK_DEVICE size_t hk_slot_origin(const hk_grouping *grouping, size_t slot) {
    return slot - slot % HK_GROUPING_TILE + grouping->origins[slot];
}

hk_status hk_grouping_load(hk_queue queue);

/* Without the memory for it, it leaves *grouping zero and succeeds. hk_grouping_end always follows. */
hk_status hk_grouping_begin(const hk_tree_index *index, hk_queue queue, const hk_batch *batch, double worthwhile,
                            bool answers_by_slot, hk_grouping *grouping);
/* Passes `status` on. */
hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status);

#endif

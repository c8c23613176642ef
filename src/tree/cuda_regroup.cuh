/* Grouping a read's queries on the GPU, as regroup.h says, and putting the answers back in the caller's order. Whether
 * it happens is decided on the device, by a sample; if not, these steps do nothing. */
#ifndef HK_TREE_CUDA_REGROUP_CUH
#define HK_TREE_CUDA_REGROUP_CUH

#include "device/cuda.cuh"
#include "tree/regroup.h"
#include "tree/tree.h"

struct hk_grouping_plan {
    hk_splitters splitters;
    bool pays;
};

/* All zero for a read that is not grouped. */
struct hk_grouping {
    hk_grouping_plan *plan;
    uint32_t *starts; /* of each tile's queries in each bucket, bucket by bucket */
    uint16_t *slots;  /* each query's place once its tile is sorted by bucket */
    uint64_t *keys;   /* grouped */
    /* Either where each grouped query came from, or room for the answers in grouped order: a word for each row. */
    uint32_t *origins;
    uint64_t *rows, *nearest;
    uint8_t *mask;
};

hk_status hk_grouping_load(hk_queue queue);

/* Without the memory for it, it leaves *grouping zero and succeeds. hk_grouping_end always follows. */
hk_status hk_grouping_begin(const hk_tree_index *index, hk_queue queue, const hk_batch *batch, double worthwhile,
                            bool with_origins, hk_grouping *grouping);
/* Passes `status` on. */
hk_status hk_grouping_end(const hk_tree_index *index, hk_queue queue, const hk_batch *batch,
                          const hk_grouping *grouping, hk_status status);

#endif

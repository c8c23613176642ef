/* The memory through which the tiles of one call pass their totals. */
#ifndef HK_SCAN_TREE_CUH
#define HK_SCAN_TREE_CUH

#include "device/cuda.cuh"

enum { GROUP_TILES = 128, LEVELS = 4 }; /* Above the groups a node has 32 children; the top level has any number. */

/*  0             8                    16   Written once and read whole, relaxed at device scope: it refers to no
 *  | total, wide | call's tag + closed |   other memory. The tag tells this call's nodes from those of earlier calls.
 */
typedef struct {
    alignas(16) uint64_t total;
    uint64_t tag;
} tree_node;
static_assert(sizeof(tree_node) == 16, "a node is one access");

typedef struct {
    tree_node *levels[LEVELS]; /* NULL if no segment crosses from tile to tile. */
    uint64_t tag;              /* Even, and not 0. */
    uint32_t *fault;
    unsigned long long *mark; /* Beside the nodes: a word that only ever rises, to some call's tag. */
} total_tree;

HK_HD size_t ancestor(size_t tile, unsigned level) { return level ? tile / GROUP_TILES >> 5 * (level - 1) : tile; }

/* Sets the levels and the tag for the next kernel on the queue. Free *scratch after it, also on failure. */
HK_EXTERN hk_status hk_scan_plant_tree(size_t tiles, hk_queue queue, total_tree *tree, void **scratch);

#endif

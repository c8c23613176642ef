/* Clearing a tree costs a short call a fifth of its time. So the first streams to scan each keep one that was cleared
 * once: their calls run one after another, each with a new tag. Other calls clear a tree of their own. */
#include "device/kept.cuh"
#include "scan/tree.cuh"

static hk_keeper<64, 256 << 10> kept_trees;

hk_status hk_scan_plant_tree(size_t tiles, hk_queue queue, total_tree *tree, void **scratch) {
    static uint64_t last_tag;
    size_t starts[LEVELS + 1] = {32}; /* The mark has the first window to itself. */
    for (int level = 0; level < LEVELS; level++)
        starts[level + 1] = starts[level] + hk_round_up(ancestor(tiles, level) + 1, 32);
    size_t bytes = starts[LEVELS] * sizeof(tree_node);
    void *nodes = hk_kept_scratch(&kept_trees, queue, bytes);
    *scratch = NULL;
    if (!nodes) HK_TRY(hk_alloc_zeroed_scratch(queue, bytes, scratch));
    if (!nodes) nodes = *scratch;
    for (int level = 0; level < LEVELS; level++) tree->levels[level] = (tree_node *)nodes + starts[level];
    tree->mark = (unsigned long long *)nodes;
    tree->tag = __atomic_add_fetch(&last_tag, 2, __ATOMIC_RELAXED);
    return HK_OK;
}

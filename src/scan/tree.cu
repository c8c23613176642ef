/* Clearing a tree costs a short call a fifth of its time. So the first streams to scan each keep one that was cleared
 * once: their calls run one after another, each with a new tag. Other calls clear a tree of their own. */
#include "scan/tree.cuh"

#include <pthread.h>

enum { KEPT_TREES = 64, KEPT_BYTES = 256 << 10 };

static struct {
    pthread_mutex_t lock;
    size_t count;
    struct {
        unsigned long long stream_id; /* Unlike a handle, never used again, on any device. */
        void *nodes;
    } trees[KEPT_TREES];
} kept = {PTHREAD_MUTEX_INITIALIZER};

static hk_status alloc_cleared(hk_queue queue, size_t bytes, void **nodes) {
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, nodes));
    return hk_runtime_cuda.fill(queue, *nodes, 0, bytes);
}

/* Gives NULL if other streams have taken every place. */
static hk_status find_kept(hk_queue queue, void **nodes) {
    unsigned long long id;
    hk_status status = hk_cuda_status(cudaStreamGetId(hk_cuda_stream(queue), &id));
    if (status != HK_OK) return status;
    pthread_mutex_lock(&kept.lock);
    size_t i = 0;
    while (i < kept.count && kept.trees[i].stream_id != id) i++;
    if (i == kept.count && i < KEPT_TREES) {
        kept.trees[i].stream_id = id;
        status = alloc_cleared(queue, KEPT_BYTES, &kept.trees[i].nodes);
        if (status == HK_OK)
            kept.count++;
        else
            hk_runtime_cuda.free_scratch(queue, kept.trees[i].nodes);
    }
    *nodes = i < kept.count ? kept.trees[i].nodes : NULL;
    pthread_mutex_unlock(&kept.lock);
    return status;
}

hk_status hk_scan_plant_tree(size_t tiles, hk_queue queue, total_tree *tree, void **scratch) {
    static uint64_t last_tag;
    size_t starts[LEVELS + 1] = {0};
    for (int level = 0; level < LEVELS; level++)
        starts[level + 1] = starts[level] + hk_round_up(ancestor(tiles, level) + 1, 32);
    size_t bytes = starts[LEVELS] * sizeof(tree_node);
    void *nodes = *scratch = NULL;
    /* A graph has the same tag on every replay, and may run on any stream. */
    if (bytes <= KEPT_BYTES && !hk_runtime_cuda.stream_is_capturing(queue.stream)) HK_TRY(find_kept(queue, &nodes));
    if (!nodes) HK_TRY(alloc_cleared(queue, bytes, scratch));
    for (int level = 0; level < LEVELS; level++)
        tree->levels[level] = (tree_node *)(nodes ? nodes : *scratch) + starts[level];
    tree->tag = __atomic_add_fetch(&last_tag, 2, __ATOMIC_RELAXED);
    return HK_OK;
}

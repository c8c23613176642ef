/* The cheap grouping that lookups use: queries are sorted into HK_SUBTREES buckets of equally many stored keys, so that
 * those which run together share a part of the tree that fits the cache. */
#ifndef HK_TREE_REGROUP_H
#define HK_TREE_REGROUP_H

#include "base/mix.h"
#include "tree/cursor.h"
#include "tree/state.h"

enum { HK_SAMPLES = 512, HK_SAMPLE_CELLS = 4 * HK_SAMPLES };

/* Splitter i, from 1: the fence of a subtree that holds the rank it stands for, and is no larger than a bucket. */
HK_HD void hk_choose_splitter(const hk_tree *tree, hk_splitters *splitters, unsigned i) {
    unsigned level_start = 1;
    while (2 * level_start <= i) level_start *= 2;
    uint64_t keys = hk_node_total(tree, tree->root), rank = keys * (2 * (i - level_start) + 1) / (2 * level_start);
    hk_tree_key fence = hk_greatest_key(tree);
    hk_tree_spot spot = hk_tree_top(tree);
    for (unsigned level = tree->height - 1; level && hk_node_total(tree, spot.node) > keys / HK_SUBTREES; level--) {
        hk_select_entry(tree, &spot, rank);
        if (spot.pos + 1 < hk_node_size(tree, spot.node)) fence = hk_node_key(tree, spot.node, spot.pos);
        hk_seek_child(tree, &spot);
    }
    hk_atomic_store(&splitters->high[i], fence.high);
    hk_atomic_store(&splitters->low[i], fence.low);
}

HK_HD unsigned hk_bucket_of(const hk_splitters *splitters, unsigned words, hk_tree_key key) {
    unsigned at = 1;
    for (unsigned level_start = 1; level_start < HK_SUBTREES; level_start *= 2) {
        hk_tree_key splitter = {splitters->high[at], words == 2 ? splitters->low[at] : 0};
        at = 2 * at + hk_key_below(splitter, key);
    }
    return at - HK_SUBTREES;
}

/* Queries that are sorted, clustered or repeated already find the cache warm. A sample tells: samples 2k and 2k + 1 are
 * neighbours in the batch, and a sample is scattered unless it has its neighbour's parent or any other's leaf. */
HK_HD hk_tree_spot hk_seek_sample(const hk_tree *tree, hk_key_type type, const hk_batch *batch, unsigned sample) {
    size_t i = (hk_mix(sample / 2 + 1) % batch->n + sample % 2) % batch->n;
    return hk_tree_seek(tree, hk_tree_key_at(tree->words, type, batch->keys.data, i), 0, HK_AT_ONCE);
}

/* Also adds its leaf to `leaves`, an open-addressed set of HK_SAMPLE_CELLS that starts as zeros. */
HK_HD bool hk_sample_is_scattered(uint64_t *leaves, const hk_tree_spot *spot, uint32_t neighbours_parent) {
    for (uint64_t cell = hk_mix(spot->node);; cell++) {
        uint64_t seen = hk_atomic_cas(&leaves[cell % HK_SAMPLE_CELLS], HK_EMPTY_NODE, spot->node);
        if (seen == HK_EMPTY_NODE || seen == spot->node)
            return seen == HK_EMPTY_NODE && spot->parent != neighbours_parent;
    }
}

/* A sample costs as much as grouping the smallest read that could gain, so on a GPU it stands for so many more. The
 * period is prime, so that it does not keep falling on one kind of a caller's batches. */
enum { HK_READS_A_SAMPLE = 6 };

/* Whether any were left. Readers that race here only change how often one samples. */
static inline bool hk_use_up(uint64_t *reads) {
    uint64_t left = hk_atomic_load(reads);
    if (left) hk_atomic_store(reads, left - 1);
    return left != 0;
}

#endif

/* The cheap grouping that lookups use: queries are sorted into HK_SUBTREES buckets of equally many stored keys, so that
 * those which run together share a part of the tree that fits the cache. */
#ifndef HK_TREE_REGROUP_H
#define HK_TREE_REGROUP_H

#include "base/mix.h"
#include "tree/cursor.h"

enum { HK_SUBTREES = 256, HK_SAMPLES = 512, HK_SAMPLE_CELLS = 4 * HK_SAMPLES };

/* A complete binary search tree, with the children of i at 2i and 2i + 1: the top levels are then neighbours, in the
 * CPU's cache and in the GPU's banks. Splitters taken during a write may be out of order, which costs only speed. */
typedef struct {
    uint64_t high[HK_SUBTREES], low[HK_SUBTREES];
} hk_splitters;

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
    splitters->high[i] = fence.high;
    splitters->low[i] = fence.low;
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
HK_HD size_t hk_sampled_query(size_t n, unsigned sample) { return (hk_mix(sample / 2 + 1) % n + sample % 2) % n; }

/* A sample costs about a tenth of the smallest read that could gain, so one that says no stands for so many more. */
enum { HK_READS_A_SAMPLE = 7 };

/* Where to look for a leaf in an open-addressed set of HK_SAMPLE_CELLS. */
HK_HD unsigned hk_sample_cell(uint32_t leaf, unsigned probe) {
    return ((unsigned)hk_mix(leaf) + probe) % HK_SAMPLE_CELLS;
}

#endif

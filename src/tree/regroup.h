/* The cheap grouping that lookups use: queries are sorted into HK_SUBTREES buckets of equally many stored keys, so that
 * those which run together share a part of the tree that fits the cache. */
#ifndef HK_TREE_REGROUP_H
#define HK_TREE_REGROUP_H

#include "base/mix.h"
#include "tree/cursor.h"

enum { HK_SUBTREES = 256, HK_SAMPLES = 1024, HK_SAMPLE_CELLS = 4 * HK_SAMPLES };

/* Bucket i holds the queries above splitter i - 1, up to splitter i. Splitters taken during a write may be a little out
 * of order, which costs only speed. */
typedef struct {
    uint64_t high[HK_SUBTREES], low[HK_SUBTREES];
} hk_splitters;

HK_HD void hk_choose_splitter(const hk_tree *tree, hk_splitters *splitters, unsigned i) {
    hk_cursor at = hk_tree_select(tree, hk_node_total(tree, tree->root) * (i + 1) / (HK_SUBTREES + 1));
    hk_tree_key key = hk_node_key(tree, at.leaf, (unsigned)at.pos);
    splitters->high[i] = key.high;
    splitters->low[i] = key.low;
}

HK_HD unsigned hk_bucket_of(const hk_splitters *splitters, unsigned words, hk_tree_key key) {
    unsigned bucket = 0;
    for (unsigned step = HK_SUBTREES / 2; step; step /= 2) {
        hk_tree_key splitter = {splitters->high[bucket + step - 1], words == 2 ? splitters->low[bucket + step - 1] : 0};
        bucket += step & (0u - (words == 2 ? hk_key_below(splitter, key) : splitter.high < key.high));
    }
    return bucket;
}

/* Queries that are sorted, clustered or repeated already find the cache warm. A sample tells: samples 2k and 2k + 1 are
 * neighbours in the batch, and a sample is scattered unless it has its neighbour's parent or any other's leaf. */
HK_HD size_t hk_sampled_query(size_t n, unsigned sample) { return (hk_mix(sample / 2 + 1) % n + sample % 2) % n; }

/* Where to look for a leaf in an open-addressed set of HK_SAMPLE_CELLS. */
HK_HD unsigned hk_sample_cell(uint32_t leaf, unsigned probe) {
    return ((unsigned)hk_mix(leaf) + probe) % HK_SAMPLE_CELLS;
}

#endif

/* Many searches on one CPU thread. They are bound by cache misses, so they take each step together, and each prefetches
 * what its next step reads. */
#ifndef HK_TREE_CPU_SEEK_H
#define HK_TREE_CPU_SEEK_H

#include "tree/seek.h"

enum { HK_SEEK_TILE = 64 };

HK_HD void hk_prefetch_words(const uint64_t *words, size_t count) {
    for (size_t at = 0; at < count; at += HK_LINE_KEYS) __builtin_prefetch(words + at);
}

HK_HD void hk_seek_many(const hk_tree *tree, const hk_tree_key *restrict keys, size_t count,
                        hk_tree_spot *restrict spots) {
    for (size_t i = 0; i < count; i++) spots[i] = hk_tree_top(tree);
    for (unsigned level = tree->height; level--;) {
        /* The top levels are always in the cache. */
        bool cold = level < 2;
        for (size_t i = 0; cold && i < count; i++) {
            hk_seek_line(tree, &spots[i], keys[i], HK_AT_ONCE);
            hk_prefetch_words(hk_node_entry(tree, spots[i].node, spots[i].pos), hk_line_words(tree));
        }
        for (size_t i = 0; level && i < count; i++) {
            hk_tree_spot spot = spots[i];
            if (!cold) hk_seek_line(tree, &spot, keys[i], HK_AT_ONCE);
            hk_seek_entry(tree, &spot, keys[i], false, HK_AT_ONCE);
            hk_seek_child(tree, &spot);
            hk_prefetch_words(hk_guide(tree, spot.node), hk_guide_words(tree));
            spots[i] = spot;
        }
    }
    for (size_t i = 0; i < count; i++) hk_seek_entry(tree, &spots[i], keys[i], true, HK_AT_ONCE);
}

#endif

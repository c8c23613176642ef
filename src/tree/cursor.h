/* Walking a tree's entries by rank, between writes. */
#ifndef HK_TREE_CURSOR_H
#define HK_TREE_CURSOR_H

#include "tree/seek.h"

/* At entry `pos` of a leaf of `size`, or just past its last. It keeps the leaf's parent, where the next leaves are. */
typedef struct {
    uint64_t rank : 40;
    uint64_t pos : 8, size : 8, child : 8;
    uint32_t leaf, parent;
} __attribute__((aligned(16))) hk_cursor;
static_assert(sizeof(hk_cursor) == 16, "one load");

HK_HD hk_cursor hk_cursor_at(const hk_tree *tree, const hk_tree_spot *spot) {
    hk_cursor cursor = {(spot->rank + spot->pos) & 0xffffffffffu,
                        (uint8_t)spot->pos,
                        (uint8_t)hk_node_size(tree, spot->node),
                        (uint8_t)spot->child,
                        spot->node,
                        spot->parent};
    return cursor;
}

/* In an inner node: the child that holds a rank. */
HK_HD void hk_select_entry(const hk_tree *tree, hk_tree_spot *spot, uint64_t rank) {
    unsigned size = hk_node_size(tree, spot->node);
    spot->pos = 0;
    for (unsigned step = HK_NODE_KEYS / 2; step; step /= 2)
        if (spot->pos + step < size &&
            hk_link_keys(*hk_node_payload(tree, spot->node, spot->pos + step)) <= rank - spot->rank)
            spot->pos += step;
}

/* The entry that has `rank` keys below it. */
HK_HD hk_cursor hk_tree_select(const hk_tree *tree, uint64_t rank) {
    hk_tree_spot spot = hk_tree_top(tree);
    for (unsigned level = tree->height - 1; level; level--) {
        hk_select_entry(tree, &spot, rank);
        hk_seek_child(tree, &spot);
    }
    spot.pos = (uint32_t)(rank - spot.rank);
    return hk_cursor_at(tree, &spot);
}

/* The entry so many further on, which must exist. */
HK_HD hk_cursor hk_cursor_skip(const hk_tree *tree, hk_cursor from, uint64_t entries) {
    hk_tree_spot spot = {from.leaf, 0, from.parent, (uint32_t)from.child, (uint64_t)from.rank - from.pos, false};
    uint64_t pos = from.pos + entries, size = from.size;
    if (pos >= size) {
        uint64_t header = hk_guide(tree, from.parent)[HK_GUIDE_HEADER];
        uint64_t start = hk_link_keys(*hk_node_payload(tree, from.parent, spot.child)), wanted = start + pos, end;
        if (wanted >= header >> 8) return hk_tree_select(tree, (uint64_t)from.rank + entries);
        for (end = start + size; end <= wanted; end = hk_keys_before(tree, from.parent, header & 0xff, spot.child + 1))
            spot.child += 1 + (uint32_t)(wanted - end) / HK_NODE_KEYS;
        uint64_t link = *hk_node_payload(tree, from.parent, spot.child);
        spot.node = hk_link_child(link);
        pos = wanted - hk_link_keys(link);
        size = end - hk_link_keys(link);
    }
    hk_cursor cursor = {((uint64_t)from.rank + entries) & 0xffffffffffu,
                        (uint8_t)pos,
                        (uint8_t)size,
                        (uint8_t)spot.child,
                        spot.node,
                        from.parent};
    return cursor;
}

HK_HD uint64_t *hk_cursor_payload(const hk_tree *tree, hk_cursor cursor) {
    return hk_node_payload(tree, cursor.leaf, (unsigned)cursor.pos);
}

/* The last of n segments, from `first` to `last`, that starts at or before `at`. */
HK_HD size_t hk_segment_of(const int64_t *offsets, size_t first, size_t last, size_t at) {
    while (first < last) {
        size_t middle = first + (last - first + 1) / 2;
        if ((size_t)offsets[middle] <= at)
            first = middle;
        else
            last = middle - 1;
    }
    return first;
}

#endif

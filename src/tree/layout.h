/* A B+-tree's nodes. Leaves and inner nodes have one form: up to 64 entries of a key and a payload, in key order.
 *
 *  guide   | last key of line 0 | ... | of line 6 | size, total |      64 bytes, in an array of their own
 *  node    | line 0 | ... | line 7 |
 *  line    | 8 keys | 8 payloads |                                     128 bytes
 *
 * So a search reads two places in a node, and finds the payload beside the key. A pair's second words follow its first
 * ones, 8 at a time, in both guide and line. Keys are kept as ordered words, and padded with the greatest up to the end
 * of the line that follows the last entry: searches count the keys below theirs, which padding never is.
 *
 * A leaf's payload is a row, or its place in the store. An inner entry's key is a fence: no key under its child is
 * above it, and the last fence is always the greatest key. Its payload is the child, and the number of keys under the
 * children before it. Node 0 is an empty leaf, the root of an empty tree, and is never written. */
#ifndef HK_TREE_LAYOUT_H
#define HK_TREE_LAYOUT_H

#include "rows/key_order.h"
#include "rows/store.h"

enum {
    HK_LINE_KEYS = 8,
    HK_NODE_KEYS = 64,
    HK_SPLIT_KEYS = 52,  /* A node that overflows is cut into equal pieces of at most so many. */
    HK_SPARSE_KEYS = 21, /* A node with fewer joins a neighbour, or takes entries from it. */
    HK_MAX_HEIGHT = 12,
    HK_CHILD_BITS = 29,
    HK_EMPTY_NODE = 0,
};
#define HK_MAX_NODES ((size_t)1 << HK_CHILD_BITS)

/* `low` is 0 unless keys are pairs. */
typedef struct {
    uint64_t high, low;
} hk_tree_key;

typedef struct {
    uint64_t *nodes, *guides;
    hk_store store;
    uint32_t root, height; /* A lone leaf has height 1. */
    uint32_t words;        /* in a key. Hot code sets it to a constant in its own copy. */
} hk_tree;

HK_HD size_t hk_line_words(const hk_tree *tree) { return (size_t)HK_LINE_KEYS * (tree->words + 1); }
HK_HD size_t hk_node_words(const hk_tree *tree) { return hk_line_words(tree) * (HK_NODE_KEYS / HK_LINE_KEYS); }
HK_HD size_t hk_guide_words(const hk_tree *tree) { return (size_t)HK_LINE_KEYS * tree->words; }

/* A kernel that loads the arrays' addresses cannot tell that they are in global memory, whose loads are cheaper. */
HK_HD uint64_t *hk_in_global(uint64_t *words) {
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(words));
#endif
    return words;
}

HK_HD uint64_t *hk_guide(const hk_tree *tree, uint32_t node) {
    return hk_in_global(tree->guides + node * hk_guide_words(tree));
}
HK_HD uint64_t *hk_line(const hk_tree *tree, uint32_t node, unsigned line) {
    return hk_in_global(tree->nodes + (node * (HK_NODE_KEYS / HK_LINE_KEYS) + line) * hk_line_words(tree));
}

/* The first word of an entry's key; its other words and its payload follow, each HK_LINE_KEYS further on. */
HK_HD uint64_t *hk_node_entry(const hk_tree *tree, uint32_t node, unsigned pos) {
    return hk_line(tree, node, pos / HK_LINE_KEYS) + pos % HK_LINE_KEYS;
}
HK_HD uint64_t *hk_node_payload(const hk_tree *tree, uint32_t node, unsigned pos) {
    return hk_node_entry(tree, node, pos) + hk_guide_words(tree);
}
/* Key i of a line or a guide. */
HK_HD hk_tree_key hk_line_key(const hk_tree *tree, const uint64_t *line, unsigned i) {
    hk_tree_key key = {line[i], tree->words == 2 ? line[HK_LINE_KEYS + i] : 0};
    return key;
}
HK_HD hk_tree_key hk_node_key(const hk_tree *tree, uint32_t node, unsigned pos) {
    return hk_line_key(tree, hk_node_entry(tree, node, pos), 0);
}

enum { HK_GUIDE_HEADER = HK_LINE_KEYS - 1 };
HK_HD uint64_t hk_node_header(unsigned size, uint64_t total) { return total << 8 | size; }
/* Its entries, and the keys in all the leaves under it. */
HK_HD unsigned hk_node_size(const hk_tree *tree, uint32_t node) { return hk_guide(tree, node)[HK_GUIDE_HEADER] & 0xff; }
HK_HD uint64_t hk_node_total(const hk_tree *tree, uint32_t node) { return hk_guide(tree, node)[HK_GUIDE_HEADER] >> 8; }

HK_HD uint64_t hk_link(uint32_t child, uint64_t keys) { return keys << HK_CHILD_BITS | child; }
HK_HD uint32_t hk_link_child(uint64_t link) { return (uint32_t)link & (HK_MAX_NODES - 1); }
HK_HD uint64_t hk_link_keys(uint64_t link) { return link >> HK_CHILD_BITS; }

/* The keys under an inner node's children before `pos`, which may be its size. */
HK_HD uint64_t hk_keys_before(const hk_tree *tree, uint32_t node, unsigned size, unsigned pos) {
    return pos < size ? hk_link_keys(*hk_node_payload(tree, node, pos)) : hk_node_total(tree, node);
}

HK_HD hk_tree_key hk_greatest_key(const hk_tree *tree) {
    hk_tree_key key = {UINT64_MAX, tree->words == 2 ? UINT64_MAX : 0};
    return key;
}
HK_HD bool hk_keys_equal(hk_tree_key a, hk_tree_key b) { return (a.high == b.high) & (a.low == b.low); }
HK_HD bool hk_key_below(hk_tree_key a, hk_tree_key b) {
    return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low));
}

/* Key i of a caller's array, and the reverse. */
HK_HD hk_tree_key hk_tree_key_at(unsigned words, hk_key_type type, const void *keys, size_t i) {
    const uint64_t *given = (const uint64_t *)keys + i * words;
    hk_tree_key key = {hk_ordered_word(words == 2 ? HK_KEY_PAIR : type, given[0]),
                       words == 2 ? hk_ordered_word(HK_KEY_PAIR, given[1]) : 0};
    return key;
}

HK_HD void hk_tree_key_store(unsigned words, hk_key_type type, void *keys, size_t i, hk_tree_key key) {
    uint64_t *out = (uint64_t *)keys + i * words;
    out[0] = hk_word_of_ordered(type, key.high);
    if (words == 2) out[1] = hk_word_of_ordered(type, key.low);
}

HK_HD bool hk_tree_key_is_nan(hk_key_type type, hk_tree_key key) {
    const uint64_t infinity = (uint64_t)0x7ff << 52;
    return type == HK_KEY_FLOAT64 && key.high - (HK_SIGN_BIT - infinity) > 2 * infinity;
}

/* The row of a leaf's payload. `rows` is the shape that the store sees, which keeps no key. */
HK_HD hk_span hk_tree_row(const hk_tree *tree, const hk_shape *rows, uint64_t payload) {
    return hk_store_entry(rows, &tree->store, payload).row;
}

#endif

/* Searching a tree by key, on both back ends; seek.cuh has a warp do it together.
 * Readers search inside the gate, where they see every node whole; counts are right only between writes. */
#ifndef HK_TREE_SEEK_H
#define HK_TREE_SEEK_H

#include "device/prefetch.h"
#include "tree/layout.h"

#if defined(__AVX2__) && !defined(__CUDACC__)
#include <immintrin.h>

/* A bit for each of a line's words that is below `word`, or if `equal` is the same. */
HK_HD unsigned hk_line_bits(const uint64_t *line, uint64_t word, bool equal) {
#ifdef __AVX512F__
    __m512i words = _mm512_load_si512(line), wanted = _mm512_set1_epi64((long long)word);
    return equal ? _mm512_cmpeq_epu64_mask(wanted, words) : _mm512_cmpgt_epu64_mask(wanted, words);
#else
    __m256i sign = _mm256_set1_epi64x(INT64_MIN), wanted = _mm256_set1_epi64x((long long)word) ^ sign, halves[2];
    for (int half = 0; half < 2; half++) {
        __m256i words = _mm256_load_si256((const __m256i *)line + half) ^ sign;
        halves[half] = equal ? _mm256_cmpeq_epi64(wanted, words) : _mm256_cmpgt_epi64(wanted, words);
    }
    /* The bits are not in the words' order, but the last word's is the highest. */
    return (unsigned)_mm256_movemask_ps((__m256)_mm256_blend_epi32(halves[0], halves[1], 0xaa));
#endif
}
#endif

/* In what hk_compare_line gives. */
enum { HK_BELOW_MASK = 15, HK_ONE_EQUAL = 16 };

/* How a line's keys are read. All at once is one trip to memory. By halves is less work, if the line is in the cache.
 */
typedef enum { HK_AT_ONCE, HK_BY_HALVES } hk_manner;

/* Only in a leaf can all eight keys be below, and only there is equality wanted. */
HK_HD unsigned hk_bisect_line(const hk_tree *tree, const uint64_t *line, hk_tree_key key, bool in_leaf) {
    unsigned below = 0;
    for (unsigned step = HK_LINE_KEYS / 2; step; step /= 2)
        below += step * hk_key_below(hk_line_key(tree, line, below + step - 1), key);
    if (!in_leaf) return below;
    hk_tree_key next = hk_line_key(tree, line, below);
    return below + hk_key_below(next, key) + hk_keys_equal(next, key) * HK_ONE_EQUAL;
}

/* How many of a line's or guide's first `count` keys are below `key`; plus, in a leaf, HK_ONE_EQUAL if any equals it.
 */
HK_HD unsigned hk_compare_line(const hk_tree *tree, const uint64_t *line, unsigned count, hk_tree_key key, bool in_leaf,
                               hk_manner manner) {
    unsigned tally = 0;
#if defined(__CUDA_ARCH__)
    if (manner == HK_BY_HALVES) return hk_bisect_line(tree, line, key, in_leaf);
#pragma unroll
    for (unsigned two = 0; two < HK_LINE_KEYS / 2; two++) {
        ulonglong2 high = ((const ulonglong2 *)line)[two];
        ulonglong2 low = tree->words == 2 ? ((const ulonglong2 *)(line + HK_LINE_KEYS))[two] : ulonglong2{};
        hk_tree_key first = {high.x, low.x}, second = {high.y, low.y};
        tally += hk_key_below(first, key) + (hk_key_below(second, key) & (2 * two + 1 < count));
        if (in_leaf && hk_keys_equal(first, key) | hk_keys_equal(second, key)) tally += HK_ONE_EQUAL;
    }
#elif defined(__AVX2__) && !defined(__CUDACC__)
    (void)manner;
    unsigned below = hk_line_bits(line, key.high, false), equal = hk_line_bits(line, key.high, true);
    if (tree->words == 2) {
        below |= equal & hk_line_bits(line + HK_LINE_KEYS, key.low, false);
        equal &= hk_line_bits(line + HK_LINE_KEYS, key.low, true);
    }
    tally = (unsigned)__builtin_popcount(below & ((1u << count) - 1)) + (in_leaf && equal ? HK_ONE_EQUAL : 0);
#else
    (void)count, (void)manner;
    tally = hk_bisect_line(tree, line, key, in_leaf);
#endif
    return tally;
}

/* Where a search is: at the first entry of `node` that is not below its key. */
typedef struct {
    uint32_t node, pos;
    uint32_t parent, child; /* The node is entry `child` of `parent`, which for the root is HK_EMPTY_NODE. */
    uint64_t rank;          /* the keys in the leaves before the node */
    bool equal;             /* in a leaf: the key is stored there */
} hk_tree_spot;

HK_HD hk_tree_spot hk_tree_top(const hk_tree *tree) {
    hk_tree_spot spot = {tree->root, 0, HK_EMPTY_NODE, 0, 0, false};
    return spot;
}

/* A search takes these three steps in each node. The CPU interleaves those of many. */
HK_HD void hk_seek_line(const hk_tree *tree, hk_tree_spot *spot, hk_tree_key key, hk_manner manner) {
    spot->pos = HK_LINE_KEYS * hk_compare_line(tree, hk_guide(tree, spot->node), HK_GUIDE_HEADER, key, false, manner);
}

HK_HD void hk_seek_by_tally(const hk_tree *tree, hk_tree_spot *spot, hk_tree_key key, bool in_leaf, unsigned tally) {
    spot->pos += in_leaf ? tally & HK_BELOW_MASK : tally;
    spot->equal = in_leaf && tally >= HK_ONE_EQUAL;
    /* The greatest key looks like padding. */
    if (in_leaf && hk_keys_equal(key, hk_greatest_key(tree))) spot->equal = spot->pos < hk_node_size(tree, spot->node);
}

HK_HD void hk_seek_entry(const hk_tree *tree, hk_tree_spot *spot, hk_tree_key key, bool in_leaf, hk_manner manner) {
    const uint64_t *line = hk_line(tree, spot->node, spot->pos / HK_LINE_KEYS);
    hk_seek_by_tally(tree, spot, key, in_leaf, hk_compare_line(tree, line, HK_LINE_KEYS, key, in_leaf, manner));
}

HK_HD void hk_seek_child(const hk_tree *tree, hk_tree_spot *spot) {
    uint64_t link = *hk_node_payload(tree, spot->node, spot->pos);
    spot->parent = spot->node;
    spot->child = spot->pos;
    spot->node = hk_link_child(link);
    spot->rank += hk_link_keys(link);
}

HK_HD void hk_seek_down(const hk_tree *tree, hk_tree_spot *spot, hk_tree_key key, hk_manner manner) {
    hk_seek_line(tree, spot, key, manner);
    hk_seek_entry(tree, spot, key, false, manner);
    hk_seek_child(tree, spot);
}

/* Searches down to `level`, of which the leaves' is 0. */
HK_HD hk_tree_spot hk_tree_seek(const hk_tree *tree, hk_tree_key key, unsigned level, hk_manner manner) {
    hk_tree_spot spot = hk_tree_top(tree);
    for (unsigned above = tree->height - 1; above > level; above--) hk_seek_down(tree, &spot, key, manner);
    hk_seek_line(tree, &spot, key, manner);
    if (manner == HK_AT_ONCE) hk_prefetch(hk_node_payload(tree, spot.node, spot.pos));
    hk_seek_entry(tree, &spot, key, level == 0, manner);
    return spot;
}

/* Moves to the last entry of the leaf before that of `key`, or the first of the one after. False if there is none.
 * Leaves have no links to each other, which a split could not keep right for readers; none in the tree is empty. */
HK_HD bool hk_seek_neighbour(const hk_tree *tree, hk_tree_key key, bool after, hk_tree_spot *spot) {
    hk_tree_spot path = hk_tree_top(tree);
    unsigned turn_level = 0;
    for (unsigned level = tree->height - 1; level; level--) {
        hk_seek_line(tree, &path, key, HK_BY_HALVES);
        hk_seek_entry(tree, &path, key, false, HK_BY_HALVES);
        if (after ? path.pos + 1 < hk_node_size(tree, path.node) : path.pos > 0) {
            spot->node = path.node;
            spot->pos = after ? path.pos + 1 : path.pos - 1;
            turn_level = level;
        }
        hk_seek_child(tree, &path);
    }
    for (unsigned level = turn_level; level; level--) {
        hk_seek_child(tree, spot);
        spot->pos = after ? 0 : hk_node_size(tree, spot->node) - 1;
    }
    return turn_level != 0;
}

typedef struct {
    bool found;
    hk_tree_key key;  /* the query's own, on a miss */
    uint64_t payload; /* for HK_RANK, the rank */
} hk_tree_answer;

/* Finishes a lookup whose search has reached its leaf. */
HK_HD hk_tree_answer hk_tree_answer_at(const hk_tree *tree, hk_lookup lookup, hk_tree_key key, hk_tree_spot spot) {
    hk_tree_answer answer = {true, key, spot.rank + spot.pos};
    if (lookup == HK_RANK) return answer;
    if (lookup == HK_GET || (spot.equal && (lookup == HK_FLOOR || lookup == HK_CEIL))) {
        answer.found = spot.equal;
    } else {
        bool after = lookup == HK_CEIL || lookup == HK_ABOVE;
        spot.pos = after ? spot.pos + spot.equal : spot.pos - 1;
        answer.found = (after ? spot.pos < hk_node_size(tree, spot.node) : spot.pos < HK_NODE_KEYS) ||
                       hk_seek_neighbour(tree, key, after, &spot);
        hk_tree_key nearest = answer.found ? hk_node_key(tree, spot.node, spot.pos) : key;
        answer.found &= tree->words == 1 || nearest.high == key.high;
        if (answer.found) answer.key = nearest;
    }
    if (answer.found) answer.payload = *hk_node_payload(tree, spot.node, spot.pos);
    return answer;
}

/* A whole keyed read of one key. */
HK_HD hk_tree_answer hk_tree_look_up(const hk_tree *tree, hk_lookup lookup, hk_tree_key key) {
    return hk_tree_answer_at(tree, lookup, key, hk_tree_seek(tree, key, 0, HK_AT_ONCE));
}

#endif

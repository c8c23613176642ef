/* The searches of a whole warp, a key for each lane. What limits a multiprocessor is how many different cache lines its
 * loads touch, so four lanes read each guide or line with one load between them, for each of their four keys in turn.
 */
#ifndef HK_TREE_SEEK_CUH
#define HK_TREE_SEEK_CUH

#include "device/block.cuh"
#include "tree/seek.h"

enum { HK_TEAM = HK_LINE_KEYS / 2 };

typedef struct {
    hk_tree_key of[HK_TEAM];
} hk_team_keys;

/* `whole_line` brings the 64 bytes that follow along, into the L2 cache. */
HK_DEVICE ulonglong2 hk_load_two(const uint64_t *words, bool whole_line) {
    ulonglong2 two;
    if (!whole_line) return *(const ulonglong2 *)hk_in_global((uint64_t *)words);
    asm volatile("ld.global.L2::128B.v2.u64 {%0, %1}, [%2];" : "=l"(two.x), "=l"(two.y) : "l"(words));
    return two;
}

/* What a search needs of a node. */
typedef enum { HK_LINK, HK_LEAF_KEYS, HK_LEAF_PAYLOAD } hk_visit;

/* hk_compare_line for each lane's own key and place: a guide by its node, or a line by its number among all lines. */
HK_DEVICE unsigned hk_compare_together(const hk_tree *tree, const hk_team_keys *keys, uint32_t place, bool guide,
                                       hk_visit visit) {
    unsigned member = threadIdx.x % HK_TEAM, tallies = 0;
    const uint64_t *array = (guide ? tree->guides : tree->nodes) + 2 * member;
    ulonglong2 highs[HK_TEAM], lows[HK_TEAM] = {};
#pragma unroll
    for (int k = 0; k < HK_TEAM; k++) {
        const uint64_t *words =
            array + __shfl_sync(HK_ALL_LANES, place, k, HK_TEAM) * (guide ? hk_guide_words(tree) : hk_line_words(tree));
        highs[k] = hk_load_two(words, tree->words == 1 && !guide && visit != HK_LEAF_KEYS);
        if (tree->words == 2) lows[k] = hk_load_two(words + HK_LINE_KEYS, false);
    }
#pragma unroll
    for (int k = 0; k < HK_TEAM; k++) {
        hk_tree_key first = {highs[k].x, lows[k].x}, second = {highs[k].y, lows[k].y}, key = keys->of[k];
        if (hk_key_below(first, key)) tallies += 1u << 8 * k;
        if (hk_key_below(second, key) & !(guide && member == HK_TEAM - 1)) tallies += 1u << 8 * k;
        if (!guide && visit >= HK_LEAF_KEYS && hk_keys_equal(first, key) | hk_keys_equal(second, key))
            tallies += HK_ONE_EQUAL << 8 * k;
    }
    tallies += __shfl_xor_sync(HK_ALL_LANES, tallies, 1);
    tallies += __shfl_xor_sync(HK_ALL_LANES, tallies, 2);
    return tallies >> 8 * member & 0xff;
}

HK_DEVICE void hk_seek_in_node(const hk_tree *tree, const hk_team_keys *keys, hk_tree_key key, hk_tree_spot *spot,
                               hk_visit visit) {
    unsigned line = hk_compare_together(tree, keys, spot->node, true, visit);
    spot->pos = line * HK_LINE_KEYS;
    uint32_t place = spot->node * (HK_NODE_KEYS / HK_LINE_KEYS) + line;
    hk_seek_by_tally(tree, spot, key, visit >= HK_LEAF_KEYS, hk_compare_together(tree, keys, place, false, visit));
}

/* For each inner level, from 1, the entry that each thread of a block took there. */
struct hk_paths {
    uint32_t node[HK_MAX_HEIGHT - 1][HK_BLOCK];
    uint8_t pos[HK_MAX_HEIGHT - 1][HK_BLOCK];
};

/* Searches to the leaves, for HK_LEAF_KEYS or HK_LEAF_PAYLOAD. `paths` may be NULL. */
HK_DEVICE hk_tree_spot hk_warp_seek(const hk_tree *tree, hk_tree_key key, hk_visit leaf_visit, hk_paths *paths = NULL) {
    hk_tree_spot spot = hk_tree_top(tree);
    hk_team_keys keys;
#pragma unroll
    for (int k = 0; k < HK_TEAM; k++)
        keys.of[k] = {__shfl_sync(HK_ALL_LANES, key.high, k, HK_TEAM),
                      tree->words == 2 ? __shfl_sync(HK_ALL_LANES, key.low, k, HK_TEAM) : 0};
#pragma unroll 1
    for (unsigned level = tree->height - 1; level; level--) {
        hk_seek_in_node(tree, &keys, key, &spot, HK_LINK);
        if (paths)
            paths->node[level - 1][threadIdx.x] = spot.node, paths->pos[level - 1][threadIdx.x] = (uint8_t)spot.pos;
        hk_seek_child(tree, &spot);
    }
    hk_seek_in_node(tree, &keys, key, &spot, leaf_visit);
    return spot;
}

#endif

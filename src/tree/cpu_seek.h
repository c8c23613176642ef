/* A run of searches on one CPU thread, as a pipeline. Each stage takes one step for a few searches and prefetches what
 * their next step reads, so the misses of the lower levels are spread among the arithmetic of the upper ones. */
#ifndef HK_TREE_CPU_SEEK_H
#define HK_TREE_CPU_SEEK_H

#include "tree/seek.h"

/* A block's prefetches must fit in the queue of misses, or the thread stalls on them with arithmetic still to do. Each
 * stage runs HK_SEEK_LAG searches behind the one before, for them to arrive. */
enum { HK_SEEK_RUN = 1024, HK_SEEK_BLOCK = 16, HK_SEEK_LAG = 32 };

/* What is wanted of a search besides its place. A constant, so that the rest costs nothing. */
enum { HK_WANT_PAYLOAD = 1, HK_WANT_NEIGHBOUR = 2, HK_WANT_RANK = 4, HK_WANT_PARENT = 8 };

/* The members of each search's hk_tree_spot. */
typedef struct {
    uint64_t rank[HK_SEEK_RUN];
    uint32_t node[HK_SEEK_RUN], parent[HK_SEEK_RUN];
    uint16_t line[HK_SEEK_RUN], tally[HK_SEEK_RUN], child[HK_SEEK_RUN];
} hk_spots;

typedef struct {
    unsigned wants;
    const uint64_t *highs, *lows;
    size_t count;
    hk_spots *spots;
    size_t started;
} hk_seeker;

/* To the second level, which can have more misses in flight than the first. */
HK_HD void hk_prefetch_words(const uint64_t *words, size_t count) {
    for (size_t at = 0; at < count; at += HK_LINE_KEYS) __builtin_prefetch(words + at, 0, 2);
}

HK_HD hk_tree_key hk_seeker_key(const hk_tree *tree, const hk_seeker *seeker, size_t i) {
    return (hk_tree_key){seeker->highs[i], tree->words == 2 ? seeker->lows[i] : 0};
}

HK_HD unsigned hk_seeker_line(const hk_tree *tree, const hk_seeker *seeker, size_t i) {
    return hk_compare_line(tree, hk_guide(tree, seeker->spots->node[i]), HK_GUIDE_HEADER,
                           hk_seeker_key(tree, seeker, i), false, HK_AT_ONCE);
}

HK_HD void hk_seeker_descend(const hk_tree *tree, const hk_seeker *seeker, size_t i, unsigned line) {
    hk_spots *spots = seeker->spots;
    const uint64_t *keys = hk_line(tree, spots->node[i], line);
    size_t below = hk_compare_line(tree, keys, HK_LINE_KEYS, hk_seeker_key(tree, seeker, i), false, HK_AT_ONCE);
    uint64_t link = keys[hk_guide_words(tree) + below];
    if (seeker->wants & HK_WANT_RANK) spots->rank[i] += hk_link_keys(link);
    if (seeker->wants & HK_WANT_PARENT) {
        spots->parent[i] = spots->node[i];
        spots->child[i] = (uint16_t)((size_t)line * HK_LINE_KEYS + below);
    }
    spots->node[i] = hk_link_child(link);
}

HK_HD void hk_seeker_fetch_line(const hk_tree *tree, const hk_seeker *seeker, size_t i, bool with_payloads) {
    unsigned line = hk_seeker_line(tree, seeker, i);
    seeker->spots->line[i] = (uint16_t)line;
    hk_prefetch_words(hk_line(tree, seeker->spots->node[i], line),
                      with_payloads ? hk_line_words(tree) : hk_guide_words(tree));
}

HK_HD size_t hk_seeker_lag(const hk_seeker *seeker) {
    return hk_min(hk_round_up(seeker->count, HK_SEEK_BLOCK), HK_SEEK_LAG);
}

/* The searches of the block that started so many stages ago. Before the first, `i` wraps to past the count. */
#define HK_EACH_IN_STAGE(i, seeker, stage)                             \
    for (size_t i = (seeker)->started - (stage)*hk_seeker_lag(seeker), \
                end_ = hk_min(i + HK_SEEK_BLOCK, (seeker)->count);     \
         i < end_; i++)

/* Brings the searches before `end` to their leaves. */
HK_HD void hk_seeker_advance(const hk_tree *tree, hk_seeker *seeker, size_t end) {
    hk_spots *spots = seeker->spots;
    size_t stages = seeker->wants & HK_WANT_NEIGHBOUR ? 5 : 4;
    for (; seeker->started < end + stages * hk_seeker_lag(seeker); seeker->started += HK_SEEK_BLOCK) {
        HK_EACH_IN_STAGE(i, seeker, 0) {
            spots->node[i] = tree->root;
            if (seeker->wants & HK_WANT_RANK) spots->rank[i] = 0;
            if (seeker->wants & HK_WANT_PARENT) spots->parent[i] = HK_EMPTY_NODE, spots->child[i] = 0;
        }
        /* All but the two lowest levels are in the cache. */
        for (unsigned level = tree->height - 1; level > 1; level--) HK_EACH_IN_STAGE(i, seeker, 0) {
                hk_seeker_descend(tree, seeker, i, hk_seeker_line(tree, seeker, i));
                if (level == 2) hk_prefetch_words(hk_guide(tree, spots->node[i]), hk_guide_words(tree));
            }
        if (tree->height > 1) {
            HK_EACH_IN_STAGE(i, seeker, 1) hk_seeker_fetch_line(tree, seeker, i, true);
            HK_EACH_IN_STAGE(i, seeker, 2) {
                hk_seeker_descend(tree, seeker, i, spots->line[i]);
                hk_prefetch_words(hk_guide(tree, spots->node[i]), hk_guide_words(tree));
            }
        }
        HK_EACH_IN_STAGE(i, seeker, 3) hk_seeker_fetch_line(tree, seeker, i, seeker->wants & HK_WANT_PAYLOAD);
        HK_EACH_IN_STAGE(i, seeker, 4) {
            const uint64_t *line = hk_line(tree, spots->node[i], spots->line[i]);
            unsigned tally =
                hk_compare_line(tree, line, HK_LINE_KEYS, hk_seeker_key(tree, seeker, i), true, HK_AT_ONCE);
            spots->tally[i] = (uint16_t)tally;
            if (seeker->wants & HK_WANT_NEIGHBOUR)
                hk_prefetch_words(line - hk_line_words(tree) * (!(tally & HK_BELOW_MASK) & (spots->line[i] != 0)),
                                  hk_line_words(tree));
        }
    }
}

HK_HD hk_tree_spot hk_seeker_spot(const hk_tree *tree, const hk_seeker *seeker, size_t i) {
    const hk_spots *spots = seeker->spots;
    hk_tree_spot spot = {.node = spots->node[i], .pos = spots->line[i] * HK_LINE_KEYS};
    if (seeker->wants & HK_WANT_RANK) spot.rank = spots->rank[i];
    if (seeker->wants & HK_WANT_PARENT) spot.parent = spots->parent[i], spot.child = spots->child[i];
    hk_seek_by_tally(tree, &spot, hk_seeker_key(tree, seeker, i), true, spots->tally[i]);
    return spot;
}

#endif

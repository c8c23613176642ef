/* Building a leaf from an old one and its edits. On a GPU a lane for each entry of a line takes part, and on the CPU
 * one thread does it all. */
#ifndef HK_TREE_LEAF_H
#define HK_TREE_LEAF_H

#include "tree/edit.h"

#ifdef __CUDA_ARCH__
#define HK_LEAF_CREW 8u
HK_HD unsigned hk_leaf_member(void) { return threadIdx.x % HK_LEAF_CREW; }
HK_HD unsigned hk_leaf_lanes(void) { return 0xffu << (threadIdx.x % 32 - hk_leaf_member()); }
HK_HD void hk_leaf_sync(void) { __syncwarp(hk_leaf_lanes()); }
HK_HD uint64_t hk_leaf_or(uint64_t bits) {
    for (unsigned distance = 1; distance < HK_LEAF_CREW; distance *= 2)
        bits |= __shfl_xor_sync(hk_leaf_lanes(), bits, distance);
    return bits;
}
#else
#define HK_LEAF_CREW 1u
HK_HD unsigned hk_leaf_member(void) { return 0; }
HK_HD void hk_leaf_sync(void) {}
HK_HD uint64_t hk_leaf_or(uint64_t bits) { return bits; }
#endif

typedef struct {
    /* A bit for each new entry that is inserted; or, if it shrinks, for each old one that is dropped. */
    uint64_t edited;
    uint32_t first_edit, old, target;
    uint8_t old_start, size;
    uint8_t from, end; /* the new entries to make; or, if it shrinks, the old ones to move */
} hk_leaf_plan;

HK_HD bool hk_leaf_shrinks(const hk_leaf_plan *plan) { return plan->end > plan->size; }

/* Where entry x of a plan comes from. */
HK_HD hk_tree_key hk_leaf_source(const hk_tree *tree, const hk_edits *edits, const hk_leaf_plan *plan, unsigned x,
                                 uint64_t *payload) {
    unsigned edited = hk_leaf_shrinks(plan) ? 0 : hk_bits_below(plan->edited, x);
    bool is_new = plan->edited >> x & 1;
    const hk_edit *edit = &edits->list[plan->first_edit + edited];
    const uint64_t *entry = hk_node_entry(tree, plan->old, plan->old_start + x - edited);
    *payload = *(is_new ? &edit->payload : entry + hk_guide_words(tree));
    hk_tree_key key = {*(is_new ? &edit->high : entry), 0};
    if (tree->words == 2) key.low = *(is_new ? &edits->lows[plan->first_edit + edited] : entry + HK_LINE_KEYS);
    return key;
}

HK_HD hk_leaf_plan hk_plan_leaf(const hk_edit *edits, const hk_group *group, uint32_t nth, uint32_t target) {
    const hk_edit head = edits[group->first];
    hk_share share = hk_share_of(edits, group, nth);
    bool shrinks = head.kind == HK_EDIT_DROP;
    hk_leaf_plan plan = {0,
                         share.first_edit,
                         head.node,
                         target,
                         (uint8_t)share.old_start,
                         (uint8_t)share.size,
                         (uint8_t)(target == head.node ? head.pos : 0),
                         (uint8_t)(shrinks ? head.size : share.size)};
    uint32_t end = group->first + group->count, last = share.first_edit + share.size - 1;
    bool all_new = !shrinks && last < end && edits[last].pos == share.old_start;
    for (uint32_t i = share.first_edit + hk_leaf_member(); !all_new && i < end; i += HK_LEAF_CREW) {
        uint32_t at = shrinks ? edits[i].pos : edits[i].pos + i - group->first - share.start;
        if (at >= plan.end) break;
        plan.edited |= 1ull << at;
    }
    plan.edited = all_new ? UINT64_MAX : hk_leaf_or(plan.edited);
    return plan;
}

HK_HD void hk_store_key(const hk_tree *tree, uint64_t *first_word, hk_tree_key key) {
    first_word[0] = key.high;
    if (tree->words == 2) first_word[HK_LINE_KEYS] = key.low;
}

HK_HD void hk_fill_leaf(const hk_tree *tree, const hk_edits *edits, const hk_leaf_plan *plan) {
    enum { EACH = HK_NODE_KEYS / HK_LEAF_CREW };
    hk_tree_key keys[EACH];
    uint64_t payloads[EACH];
    bool shrinks = hk_leaf_shrinks(plan);
    unsigned first = plan->from / HK_LEAF_CREW * HK_LEAF_CREW + hk_leaf_member(), end = plan->end;
    uint64_t *guide = hk_guide(tree, plan->target);
    HK_UNROLL_ON_GPU
    for (unsigned k = 0, x = first; k < EACH && x < end; k++, x += HK_LEAF_CREW)
        if (!(shrinks && plan->edited >> x & 1)) keys[k] = hk_leaf_source(tree, edits, plan, x, &payloads[k]);
    hk_leaf_sync();
    HK_UNROLL_ON_GPU
    for (unsigned k = 0, x = first; k < EACH && x < end; k++, x += HK_LEAF_CREW) {
        if (shrinks && plan->edited >> x & 1) continue;
        unsigned at = shrinks ? x - hk_bits_below(plan->edited, x) : x;
        hk_store_key(tree, hk_node_entry(tree, plan->target, at), keys[k]);
        *hk_node_payload(tree, plan->target, at) = payloads[k];
        if (at % HK_LINE_KEYS == HK_LINE_KEYS - 1 && at / HK_LINE_KEYS < HK_GUIDE_HEADER)
            hk_store_key(tree, guide + at / HK_LINE_KEYS, keys[k]);
    }
    for (unsigned k = hk_leaf_member(), full = plan->size / HK_LINE_KEYS; k < HK_LINE_KEYS; k += HK_LEAF_CREW) {
        if (full < HK_NODE_KEYS / HK_LINE_KEYS && k >= plan->size % HK_LINE_KEYS) {
            hk_store_key(tree, hk_line(tree, plan->target, full) + k, hk_greatest_key(tree));
            hk_line(tree, plan->target, full)[hk_guide_words(tree) + k] = 0; /* Half a sector costs a read. */
        }
        hk_tree_key word = hk_greatest_key(tree);
        if (k == HK_GUIDE_HEADER) word.high = hk_node_header(plan->size, plan->size);
        if (k >= full || k == HK_GUIDE_HEADER) hk_store_key(tree, guide + k, word);
    }
}

/* Builds piece `nth` of a group in `target`, which is the old leaf if the group stays there. Call inside the gate. */
HK_HD void hk_build_leaf(const hk_tree *tree, hk_tree_state *state, const hk_edits *edits, const hk_group *group,
                         uint32_t nth, uint32_t target) {
    const hk_leaf_plan plan = hk_plan_leaf(edits->list, group, nth, target);
    if (hk_leaf_member() == 0) hk_note_shortfall(state, nth == 0 ? edits->list[group->first].size : 0, plan.size);
    hk_fill_leaf(tree, edits, &plan);
}

HK_HD hk_built_node hk_built_leaf(const hk_tree *tree, uint32_t leaf) {
    unsigned size = hk_node_size(tree, leaf);
    hk_built_node built = {hk_node_key(tree, leaf, size - 1), hk_link(leaf, size), size};
    return built;
}

#endif

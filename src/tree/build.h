/* Building one piece of an inner node: merging its share of the old node and of the edits in a draft, and storing that.
 * On a GPU a warp does it together, and on the CPU one thread. Call inside the gate. */
#ifndef HK_TREE_BUILD_H
#define HK_TREE_BUILD_H

#include "tree/leaf.h"

#ifdef __CUDACC__
#include "device/block.cuh"
#endif

#ifdef __CUDA_ARCH__
#define HK_CREW 32u
HK_HD unsigned hk_crew_member(void) { return threadIdx.x % HK_CREW; }
HK_HD void hk_crew_sync(void) { __syncwarp(); }
HK_HD uint64_t hk_crew_or(uint64_t bits) { return hk_warp_or(bits); }
/* Adds the crew's numbers to *sum, and gives what it was before this member's. */
HK_HD uint64_t hk_crew_add(uint64_t *sum, uint64_t number) {
    uint64_t through = *sum + hk_warp_running_sum(number);
    *sum = __shfl_sync(HK_ALL_LANES, through, HK_CREW - 1);
    return through - number;
}
#else
#define HK_CREW 1u
HK_HD unsigned hk_crew_member(void) { return 0; }
HK_HD void hk_crew_sync(void) {}
HK_HD uint64_t hk_crew_or(uint64_t bits) { return bits; }
HK_HD uint64_t hk_crew_add(uint64_t *sum, uint64_t number) { return (*sum += number) - number; }
#endif

/* An inner entry's payload counts the keys under that child alone. */
typedef struct {
    uint64_t high[HK_NODE_KEYS], low[HK_NODE_KEYS], payload[HK_NODE_KEYS];
} hk_draft;

typedef struct {
    hk_draft piece, child;
    uint8_t child_sizes[HK_NODE_KEYS];
} hk_workbench;

HK_HD hk_tree_key hk_draft_key(const hk_tree *tree, const hk_draft *draft, unsigned at) {
    hk_tree_key key = {draft->high[at], tree->words == 2 ? draft->low[at] : 0};
    return key;
}

HK_HD void hk_draft_set_key(const hk_tree *tree, hk_draft *draft, unsigned at, hk_tree_key key) {
    draft->high[at] = key.high;
    if (tree->words == 2) draft->low[at] = key.low;
}

HK_HD uint64_t hk_own_payload(const hk_tree *tree, bool inner, uint32_t node, unsigned size, unsigned pos) {
    uint64_t payload = *hk_node_payload(tree, node, pos);
    if (!inner) return payload;
    return hk_link(hk_link_child(payload), hk_keys_before(tree, node, size, pos + 1) - hk_link_keys(payload));
}

/* Writes a draft to a node. Returns the keys under it. */
HK_HD uint64_t hk_draft_store(const hk_tree *tree, const hk_draft *draft, bool inner, unsigned size, uint32_t node) {
    uint64_t total = 0, *guide = hk_guide(tree, node);
    HK_UNROLL_ON_GPU
    for (unsigned first = 0; first < HK_NODE_KEYS; first += HK_CREW) {
        unsigned at = first + hk_crew_member();
        hk_tree_key key = at + inner < size ? hk_draft_key(tree, draft, at) : hk_greatest_key(tree);
        uint64_t payload = at < size ? draft->payload[at] : 0;
        if (inner) payload = hk_link(hk_link_child(payload), hk_crew_add(&total, hk_link_keys(payload)));
        hk_store_key(tree, hk_node_entry(tree, node, at), key);
        *hk_node_payload(tree, node, at) = payload;
        if (at == HK_NODE_KEYS - 1) key.high = hk_node_header(size, inner ? total : size);
        if (at % HK_LINE_KEYS == HK_LINE_KEYS - 1) hk_store_key(tree, guide + at / HK_LINE_KEYS, key);
    }
    hk_crew_sync();
    return total;
}

/* Deals out anew the entries of two neighbours, children `left` and `right` of the drafted node: the first `cut` to the
 * left one, and the rest to the right one, which is freed if that is none. */
HK_HD void hk_recut_children(const hk_tree *tree, const hk_tree_write *job, hk_workbench *bench, bool inner,
                             unsigned left, unsigned left_size, unsigned right, unsigned right_size, unsigned cut) {
    hk_draft *parent = &bench->piece, *draft = &bench->child;
    const uint32_t left_node = hk_link_child(parent->payload[left]), right_node = hk_link_child(parent->payload[right]);
    const unsigned rest = left_size + right_size - cut;
    /* The one that gains goes first, while the other still has what it gives. */
    for (unsigned turn = 0; turn < (rest ? 2 : 1); turn++) {
        bool to_left = (cut > left_size) == (turn == 0);
        unsigned size = to_left ? cut : rest;
        for (unsigned at = hk_crew_member(); at < size; at += HK_CREW) {
            unsigned pos = to_left ? at : cut + at;
            bool is_left = pos < left_size, fenced = inner && pos + 1 == left_size;
            uint32_t node = is_left ? left_node : right_node;
            pos -= is_left ? 0 : left_size;
            hk_draft_set_key(tree, draft, at, fenced ? hk_draft_key(tree, parent, left) : hk_node_key(tree, node, pos));
            draft->payload[at] = hk_own_payload(tree, inner, node, is_left ? left_size : right_size, pos);
        }
        hk_crew_sync();
        uint32_t target = to_left ? left_node : right_node;
        uint64_t keys = hk_draft_store(tree, draft, inner, size, target);
        if (hk_crew_member() == 0) {
            parent->payload[to_left ? left : right] = hk_link(target, inner ? keys : size);
            if (to_left)
                hk_draft_set_key(tree, parent, left,
                                 rest ? hk_draft_key(tree, draft, cut - 1) : hk_draft_key(tree, parent, right));
        }
        hk_crew_sync();
    }
    if (hk_crew_member() != 0) return;
    if (!rest) hk_retire_node(job, right_node);
    hk_note_shortfall(job->state, left_size, cut);
    hk_note_shortfall(job->state, right_size, rest);
}

/* Joins each sparse child of a drafted node to a neighbour, or evens the two out if they do not fit in one. Returns how
 * many children are left. */
HK_HD unsigned hk_mend_sparse_children(const hk_tree *tree, const hk_tree_write *job, hk_workbench *bench,
                                       unsigned level, unsigned size) {
    hk_draft *parent = &bench->piece;
    for (unsigned at = hk_crew_member(); at < size; at += HK_CREW)
        bench->child_sizes[at] = (uint8_t)hk_node_size(tree, hk_link_child(parent->payload[at]));
    hk_crew_sync();
    unsigned kept = 0, kept_size = bench->child_sizes[0];
    for (unsigned at = 1; at < size; at++) {
        unsigned next_size = bench->child_sizes[at], both = kept_size + next_size;
        if (hk_min(kept_size, next_size) < HK_SPARSE_KEYS) {
            unsigned cut = both <= HK_NODE_KEYS ? both : both / 2;
            hk_recut_children(tree, job, bench, level > 1, kept, kept_size, at, next_size, cut);
            kept_size = cut;
            next_size = both - cut;
        }
        if (next_size) {
            kept++;
            kept_size = next_size;
        }
        if (next_size && hk_crew_member() == 0) {
            hk_draft_set_key(tree, parent, kept, hk_draft_key(tree, parent, at));
            parent->payload[kept] = parent->payload[at];
        }
        hk_crew_sync();
    }
    return kept + 1;
}

/* Builds piece `nth` of a group in `target`, which is the old node if the group stays there. */
HK_HD hk_built_node hk_build_inner(const hk_tree *tree, const hk_tree_write *job, unsigned level, const hk_group *group,
                                   uint32_t nth, uint32_t target, hk_workbench *bench) {
    const hk_edits *edits = &job->edits[level % 2];
    const hk_edit head = edits->list[group->first];
    hk_draft *draft = &bench->piece;
    const hk_share share = hk_share_of(edits->list, group, nth);
    uint32_t size = share.size, end = group->first + group->count;

    uint64_t inserted = 0, dropped = 0, relinked = 0, sparse = 0;
    for (uint32_t i = share.first_edit + hk_crew_member(); i < end; i += HK_CREW) {
        hk_edit edit = edits->list[i];
        uint32_t at = edit.pos + edit.shift - head.shift - share.start;
        if (edit.kind == HK_EDIT_DROP) {
            dropped |= 1ull << edit.pos;
            continue;
        }
        if (at >= size) break;
        draft->payload[at] = edit.payload;
        if (edit.kind == HK_EDIT_INSERT) hk_draft_set_key(tree, draft, at, hk_edit_key(tree, edits, i));
        inserted |= (uint64_t)(edit.kind == HK_EDIT_INSERT) << at;
        relinked |= (uint64_t)(edit.kind != HK_EDIT_INSERT) << at;
        sparse |= edit.kind == HK_EDIT_RELINK_SPARSE;
    }
    bool shrinks = group->total < head.size;
    if (shrinks)
        dropped = hk_crew_or(dropped);
    else
        inserted = hk_crew_or(inserted);
    relinked = hk_crew_or(relinked);

    HK_UNROLL_ON_GPU
    for (unsigned first = 0; first < HK_NODE_KEYS; first += HK_CREW) {
        unsigned x = first + hk_crew_member();
        if (x >= (shrinks ? head.size : size) || (shrinks ? dropped : inserted) >> x & 1) continue;
        unsigned at = shrinks ? x - hk_bits_below(dropped, x) : x;
        unsigned pos = shrinks ? x : share.old_start + x - hk_bits_below(inserted, x);
        uint64_t link = hk_own_payload(tree, true, head.node, head.size, pos);
        hk_draft_set_key(tree, draft, at, hk_node_key(tree, head.node, pos));
        if (!(relinked >> at & 1)) draft->payload[at] = link;
    }
    hk_crew_sync();
    if (job->op == HK_DELETE && (shrinks || hk_crew_or(sparse)))
        size = hk_mend_sparse_children(tree, job, bench, level, size);

    hk_built_node piece = {group->pieces > 1 ? hk_draft_key(tree, draft, size - 1) : hk_greatest_key(tree), 0, size};
    piece.link = hk_link(target, hk_draft_store(tree, draft, true, size, target));
    if (hk_crew_member() == 0)
        hk_note_shortfall(job->state, nth == 0 && head.node != HK_EMPTY_NODE ? head.size : 0, size);
    return piece;
}

#endif

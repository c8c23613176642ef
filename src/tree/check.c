/* Verifies a tree's invariants, for tests. */
#include "tree/tree.h"

#include <stdlib.h>

typedef struct {
    hk_tree tree;
    uint32_t fresh;
    uint8_t *seen; /* a flag for each node */
    size_t nodes, shortfall;
    bool has_floor;
    hk_tree_key floor; /* Every later key must be above it. */
} walk;

#define REQUIRE(condition, node) \
    if (!(condition)) return hk_fail(HK_EFORMAT, "node %u breaks: %s", (unsigned)(node), #condition)

static hk_status visit_once(walk *w, uint32_t node) {
    REQUIRE(node != HK_EMPTY_NODE && node < w->fresh && !w->seen[node], node);
    w->seen[node] = 1;
    w->nodes++;
    return HK_OK;
}

static hk_status check_padding(const hk_tree *tree, uint32_t node, unsigned keys) {
    const uint64_t *guide = hk_guide(tree, node);
    for (unsigned pos = keys; pos < HK_NODE_KEYS && pos / HK_LINE_KEYS == keys / HK_LINE_KEYS; pos++)
        REQUIRE(hk_keys_equal(hk_node_key(tree, node, pos), hk_greatest_key(tree)), node);
    for (unsigned line = 0, last = HK_LINE_KEYS - 1; line < HK_GUIDE_HEADER; line++, last += HK_LINE_KEYS) {
        hk_tree_key guided = hk_line_key(tree, guide, line);
        REQUIRE(hk_keys_equal(guided, last < keys ? hk_node_key(tree, node, last) : hk_greatest_key(tree)), node);
    }
    return HK_OK;
}

static hk_status check_node(walk *w, uint32_t node, unsigned level, hk_tree_key fence) {
    const hk_tree *tree = &w->tree;
    HK_TRY(visit_once(w, node));
    unsigned size = hk_node_size(tree, node);
    REQUIRE(size > 0 && size <= HK_NODE_KEYS, node);
    HK_TRY(check_padding(tree, node, size - (level > 0)));
    w->shortfall += HK_SPARSE_KEYS - hk_min(size, HK_SPARSE_KEYS);
    uint64_t total = 0;
    for (unsigned pos = 0; pos < size; pos++) {
        hk_tree_key key = level && pos + 1 == size ? fence : hk_node_key(tree, node, pos);
        REQUIRE(!hk_key_below(fence, key) && (!w->has_floor || hk_key_below(w->floor, key)), node);
        uint64_t link = *hk_node_payload(tree, node, pos);
        if (level) {
            REQUIRE(hk_link_keys(link) == total, node);
            HK_TRY(check_node(w, hk_link_child(link), level - 1, key));
        }
        total += level ? hk_node_total(tree, hk_link_child(link)) : 1;
        w->floor = key;
        w->has_floor = true;
    }
    REQUIRE(total == hk_node_total(tree, node), node);
    return HK_OK;
}

static hk_status check_copy(walk *w, const hk_tree_state *state, size_t keys, const uint32_t *ring) {
    const hk_tree *tree = &w->tree;
    const hk_node_pool *pool = &state->pool;
    REQUIRE(hk_node_size(tree, HK_EMPTY_NODE) == 0, HK_EMPTY_NODE);
    HK_TRY(check_padding(tree, HK_EMPTY_NODE, 0));
    REQUIRE(tree->height == 1 || hk_node_size(tree, tree->root) > 1, tree->root);
    if (tree->root != HK_EMPTY_NODE) HK_TRY(check_node(w, tree->root, tree->height - 1, hk_greatest_key(tree)));
    REQUIRE(keys == state->keys && keys == hk_node_total(tree, tree->root) && w->shortfall == state->shortfall,
            tree->root);
    for (uint32_t i = 0; i < pool->free; i++) HK_TRY(visit_once(w, ring[(pool->first_free + i) % pool->capacity]));
    REQUIRE(w->nodes + 1 == pool->fresh && pool->fresh <= pool->capacity, tree->root);
    return HK_OK;
}

hk_status hk_tree_check(const hk_tree_index *index, hk_queue queue) {
    const hk_runtime *runtime = hk_runtime_of(index->device);
    hk_tree_state state;
    size_t keys;
    HK_TRY(hk_tree_fetch_state(index, queue, &state, &keys));
    walk w = {.tree = state.tree, .fresh = state.pool.fresh};
    size_t node_words = w.fresh * hk_node_words(&w.tree), guide_words = w.fresh * hk_guide_words(&w.tree);
    size_t ring_bytes = state.pool.capacity * sizeof(uint32_t);
    HK_TRY(hk_malloc((node_words + guide_words) * sizeof(uint64_t) + ring_bytes + w.fresh, 1, &w.tree.nodes));
    w.tree.guides = w.tree.nodes + node_words;
    uint32_t *ring = (uint32_t *)(w.tree.guides + guide_words);
    w.seen = memset(ring + state.pool.capacity, 0, w.fresh);
    hk_status status = runtime->copy(queue, w.tree.nodes, state.tree.nodes, node_words * sizeof(uint64_t));
    if (status == HK_OK)
        status = runtime->copy(queue, w.tree.guides, state.tree.guides, guide_words * sizeof(uint64_t));
    if (status == HK_OK) status = runtime->copy(queue, ring, state.pool.ring, ring_bytes);
    if (status == HK_OK) status = runtime->stream_wait(queue.stream);
    if (status == HK_OK) status = check_copy(&w, &state, keys, ring);
    free(w.tree.nodes);
    return status;
}

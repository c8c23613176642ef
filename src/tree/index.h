/* What the host keeps of an ordered index. tree.h has the calls. */
#ifndef HK_TREE_INDEX_H
#define HK_TREE_INDEX_H

#include "tree/state.h"

typedef struct hk_tree_backend hk_tree_backend;

typedef struct {
    size_t nodes, records, heap_bytes;
} hk_tree_room;

typedef struct {
    int device;
    const hk_tree_backend *backend;
    hk_tree_state *state;
    hk_tree_report *report;
    hk_key_type key;
    unsigned words;      /* in a key */
    hk_shape rows;       /* as the store sees them: with a one-word key, which it does not keep */
    uint64_t regrouping; /* an hk_regrouping; atomic */

    hk_tree arrays; /* Its root and height are not kept up to date. */
    uint32_t *ring;
    hk_tree_room room;
    size_t limit;         /* of its keys */
    hk_tree_usage demand; /* the most that all writes so far can have taken; readers load its keys atomically */
    uint64_t writes, rebuilds;
} hk_tree_index;

#endif

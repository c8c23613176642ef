/* A write, from its sorted keys to its new root.
 *
 * Each distinct key is looked up. A stored key's row changes where it is; a new or deleted key becomes an edit of its
 * leaf. Then level by level, the edits of one node form a group, and each group's result is an edit of the level above
 * (edit.cuh says which a GPU leaves out). A result that fits one node replaces it in place, inside the gate. One that
 * is empty or needs several leaves the old node as it was, for readers, until the parent has changed. So readers always
 * see a whole tree. */
#ifndef HK_TREE_EDIT_H
#define HK_TREE_EDIT_H

#include "tree/seek.h"
#include "tree/state.h"

typedef enum {
    HK_EDIT_INSERT, /* before entry `pos` */
    HK_EDIT_DROP,
    HK_EDIT_RELINK, /* The entry keeps its fence, and gets the payload. */
    HK_EDIT_RELINK_SPARSE,
} hk_edit_kind;

/* Edits are in key order. Above the leaves, the payload links a child and the keys under it alone. */
typedef struct {
    alignas(16) uint64_t high;
    uint64_t payload;
    uint32_t node;
    uint32_t shift;  /* inserts less drops, in the level's earlier edits */
    uint32_t parent; /* The node is entry `child` there. Known at even levels: one search serves two. */
    uint8_t child, pos, size;
    uint8_t kind : 7, waits : 1; /* On a GPU, the kernel that finds it waiting leaves it to the next. */
} hk_edit;
static_assert(sizeof(hk_edit) == 32, "one sector");

typedef struct {
    hk_edit *list;
    uint64_t *lows; /* for pairs */
} hk_edits;

/* Rows of up to 8 bytes, which would each be a trip to memory when taken in the keys' order. A sort may move them to
 * `room`, where those of close keys are close; it then points `rows` there, and numbers its items to match. */
typedef struct {
    const void *rows;
    void *room;
    unsigned row_bytes;
} hk_cargo;

/* A batch's keys in order; equal ones keep the batch's order. */
typedef struct {
    uint64_t *highs, *lows;
    uint32_t *items;
    hk_cargo *cargo; /* or NULL */
    bool may_wait;   /* The write will wait for the device in any case. */
} hk_sorted;

/* Zero when a write begins. */
typedef struct {
    uint64_t edits[HK_MAX_HEIGHT + 2]; /* for each level */
    uint64_t keys;                     /* that are new, or deleted */
    uint64_t taken, given;             /* nodes */
} hk_write_tally;

enum { HK_SUM_CHUNK = 128 };

#ifdef __CUDA_ARCH__
#define HK_UNROLL_ON_GPU _Pragma("unroll")
HK_HD unsigned hk_bits_below(uint64_t bits, unsigned at) { return __popcll(bits & ((1ull << at) - 1)); }
#else
#define HK_UNROLL_ON_GPU
HK_HD unsigned hk_bits_below(uint64_t bits, unsigned at) {
    return (unsigned)__builtin_popcountll(bits & ((1ull << at) - 1));
}
#endif

typedef struct {
    hk_tree_state *state;
    hk_tree_report *report;
    hk_tree_usage demand;
    uint64_t serial;
    hk_shape rows;
    hk_write_op op;
    hk_batch batch;
    bool trial;           /* Change nothing; only count the new keys, and bound the leaves that they take. */
    bool only_overwrites; /* A trial has found every key. */
    hk_sorted sorted;
    uint64_t *chunk_sums; /* for an add: the wide sum of each chunk of sorted rows that all have one key */
    hk_edits edits[2];    /* of even and odd levels */
    size_t most_edits;    /* in a level */
    hk_write_tally *tally;
    void *findings; /* Or NULL. Where a trial found the keys. It spares the CPU any search, and a GPU those of
                       overwrites. */
} hk_tree_write;

HK_HD hk_tree_key hk_sorted_key(const hk_tree *tree, const hk_sorted *sorted, size_t i) {
    hk_tree_key key = {sorted->highs[i], tree->words == 2 ? sorted->lows[i] : 0};
    return key;
}

HK_HD hk_tree_key hk_edit_key(const hk_tree *tree, const hk_edits *edits, size_t i) {
    hk_tree_key key = {edits->list[i].high, tree->words == 2 ? edits->lows[i] : 0};
    return key;
}

/* `at` is its node's, of `size` entries. */
HK_HD hk_edit hk_edit_of(hk_edit_kind kind, const hk_tree_spot *at, unsigned size, hk_tree_key key, uint64_t payload) {
    hk_edit edit = {key.high,
                    payload,
                    at->node,
                    0,
                    at->parent,
                    (uint8_t)at->child,
                    (uint8_t)at->pos,
                    (uint8_t)size,
                    (uint8_t)(kind & 0x7f),
                    0};
    return edit;
}

HK_HD void hk_edit_store(const hk_tree *tree, const hk_edits *edits, size_t i, hk_edit edit, uint64_t low,
                         uint32_t shift) {
    edit.shift = shift;
    edits->list[i] = edit;
    if (tree->words == 2) edits->lows[i] = low;
}

/* What an edit adds to the shift of those after it. */
HK_HD uint32_t hk_edit_shift(const hk_edit *edit) {
    return (uint32_t)(edit->kind == HK_EDIT_INSERT) - (edit->kind == HK_EDIT_DROP);
}

/* ---- From sorted keys to edits of the leaves ---- */

/* Whether sorted key i speaks for its duplicates: the last does in a put, else the first. */
HK_HD bool hk_write_is_winner(const hk_tree *tree, const hk_tree_write *job, size_t i) {
    size_t rival = job->op == HK_PUT ? i + 1 : i - 1;
    return rival >= job->batch.n ||
           !hk_keys_equal(hk_sorted_key(tree, &job->sorted, i), hk_sorted_key(tree, &job->sorted, rival));
}

HK_HD bool hk_write_edits_leaf(const hk_tree_write *job, bool stored) { return stored == (job->op == HK_DELETE); }

HK_HD bool hk_write_takes_row(const hk_tree_write *job, bool stored) {
    return job->op != HK_DELETE && !(stored && job->op == HK_INSERT);
}

HK_HD uint64_t hk_sorted_number(const hk_tree_write *job, size_t i, size_t column) {
    return hk_load_wide(job->rows.dtype, job->batch.rows.data,
                        (size_t)job->sorted.items[i] * job->rows.numbers + column);
}

/* Past the last duplicate of sorted key i. */
HK_HD size_t hk_duplicates_end(const hk_tree *tree, const hk_tree_write *job, size_t i) {
    const hk_tree_key key = hk_sorted_key(tree, &job->sorted, i);
    size_t step = 1;
    for (; i + step < job->batch.n && hk_keys_equal(key, hk_sorted_key(tree, &job->sorted, i + step)); step *= 2)
        i += step;
    while (step /= 2)
        if (i + step < job->batch.n && hk_keys_equal(key, hk_sorted_key(tree, &job->sorted, i + step))) i += step;
    return i + 1;
}

/* Cell i of chunk_sums. They keep a key that comes a million times from being one thread's work. */
HK_HD void hk_sum_chunk(const hk_tree_write *job, size_t i) {
    const hk_tree *tree = &job->state->tree;
    size_t first = i / job->rows.numbers * HK_SUM_CHUNK, column = i % job->rows.numbers;
    if (!hk_keys_equal(hk_sorted_key(tree, &job->sorted, first),
                       hk_sorted_key(tree, &job->sorted, first + HK_SUM_CHUNK - 1)))
        return;
    uint64_t sum = hk_sorted_number(job, first, column);
    for (size_t k = 1; k < HK_SUM_CHUNK; k++)
        sum = hk_add_wide(job->rows.dtype, sum, hk_sorted_number(job, first + k, column));
    job->chunk_sums[i] = sum;
}

/* Adds to `sums` so many columns of the rows of the sorted keys from i to `end`, which are all one key. `dtype` is the
 * rows', so that it can be a constant. */
HK_HD void hk_sum_duplicates(const hk_tree_write *job, hk_dtype dtype, size_t i, size_t end, size_t column,
                             size_t count, uint64_t *sums) {
    const size_t numbers = job->rows.numbers;
    const void *given = job->batch.rows.data;
    while (i < end) {
        if (i % HK_SUM_CHUNK == 0 && i + HK_SUM_CHUNK <= end) {
            for (size_t chunk = i / HK_SUM_CHUNK; chunk < end / HK_SUM_CHUNK; chunk++)
                for (size_t c = 0; c < count; c++)
                    sums[c] = hk_add_wide(dtype, sums[c], job->chunk_sums[chunk * numbers + column + c]);
            i = end - end % HK_SUM_CHUNK;
            continue;
        }
        size_t first = job->sorted.items[i++] * numbers + column;
        for (size_t c = 0; c < count; c++) sums[c] = hk_add_wide(dtype, sums[c], hk_load_wide(dtype, given, first + c));
    }
}

/* Adds those columns of sorted key i and its duplicates to `row`, by way of `sums`. */
HK_HD void hk_add_duplicates(const hk_tree *tree, const hk_tree_write *job, hk_dtype dtype, size_t i, size_t column,
                             size_t count, uint64_t *sums, void *row, bool stored) {
    for (size_t c = 0; c < count; c++) sums[c] = stored ? hk_load_wide(dtype, row, column + c) : 0;
    hk_sum_duplicates(job, dtype, i, hk_duplicates_end(tree, job, i), column, count, sums);
    for (size_t c = 0; c < count; c++) hk_store_wide(dtype, row, column + c, sums[c]);
}

/* What a winner claims of the heap, and adds to the bytes of stored rows. */
typedef struct {
    uint64_t claim, growth;
} hk_heap_change;

HK_HD hk_heap_change hk_write_heap_change(const hk_tree *tree, const hk_tree_write *job, size_t i,
                                          const hk_tree_spot *spot) {
    hk_heap_change change = {0, 0};
    if (hk_write_takes_row(job, spot->equal)) {
        change.growth = hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]).length;
        change.claim = hk_heap_entry_bytes(0, change.growth);
    }
    if (spot->equal && job->op != HK_INSERT)
        change.growth -= hk_tree_row(tree, &job->rows, *hk_node_payload(tree, spot->node, spot->pos)).length;
    return change;
}

/* Makes the change of the winner at sorted key i, which if its key is new or deleted is the write's `nth` such. Gives
 * its payload, and returns where in the store its row goes, for the caller to copy or add; NULL if nowhere. With a
 * store, call inside the gate. */
HK_HD uint8_t *hk_write_apply(const hk_tree *tree, const hk_tree_write *job, size_t i, const hk_tree_spot *spot,
                              size_t nth, uint64_t heap_offset, uint64_t *out_payload) {
    const hk_shape *rows = &job->rows;
    uint64_t *stored = spot->equal ? hk_node_payload(tree, spot->node, spot->pos) : NULL, payload = 0;
    uint8_t *row = NULL;
    if (!job->trial && job->op == HK_DELETE) {
        if (stored && rows->storage == HK_RECORDS)
            hk_record_give(rows, &tree->store, job->state->keys - 1 - nth, *stored);
    } else if (!job->trial && hk_write_takes_row(job, stored)) {
        hk_span given = hk_batch_row(rows, &job->batch, job->sorted.items[i]), no_key = {NULL, 0};
        if (rows->storage == HK_HEAP) {
            row = hk_store_begin_entry(rows, &tree->store, payload = heap_offset, no_key, given.length);
        } else if (rows->storage == HK_RECORDS) {
            payload = stored ? *stored : hk_record_take(rows, &tree->store, job->state->keys + nth);
            row = hk_tree_row(tree, rows, payload).data;
        } else if (job->op == HK_ADD) {
            alignas(uint64_t) uint8_t numbers[sizeof payload];
            uint64_t held = stored ? *stored : 0, sum;
            memcpy(numbers, &held, sizeof numbers);
            for (size_t column = 0; column < rows->numbers; column++)
                hk_add_duplicates(tree, job, rows->dtype, i, column, 1, &sum, numbers, stored);
            memcpy(&payload, numbers, sizeof numbers);
        } else {
            payload = hk_load_word(given.data, given.length);
        }
        if (stored && rows->storage != HK_RECORDS) hk_atomic_store(stored, payload);
    }
    *out_payload = payload;
    return row;
}

/* The edit of a leaf by a new or deleted key. */
HK_HD hk_edit hk_leaf_edit(const hk_tree_spot *spot, unsigned leaf_size, hk_tree_key key, uint64_t payload) {
    return hk_edit_of(spot->equal ? HK_EDIT_DROP : HK_EDIT_INSERT, spot, leaf_size, key, payload);
}

/* In a list of such edits alone. */
HK_HD uint32_t hk_leaf_shift(const hk_tree_write *job, size_t nth) {
    return (uint32_t)(job->op == HK_DELETE ? 0 - nth : nth);
}

/* ---- Groups ---- */

/* The edits of one node. They leave `total` entries, for so many pieces. */
typedef struct {
    uint32_t first, count, total, pieces;
} hk_group;

/* How many edits from i on, forwards or backwards, are of its node, given that at most `most` are. */
HK_HD uint32_t hk_edits_alike(const hk_edit *edits, uint32_t i, int direction, uint32_t most) {
    const hk_edit *own = edits + i;
    if (own[(int64_t)direction * (most - 1)].node == own->node) return most;
    uint32_t alike = 0, step = 1;
    for (; step < most - alike && own[(int64_t)direction * (alike + step)].node == own->node; step *= 2) alike += step;
    while (step /= 2)
        if (step < most - alike && own[(int64_t)direction * (alike + step)].node == own->node) alike += step;
    return alike + 1;
}

HK_HD uint32_t hk_pieces_for(uint32_t entries) {
    return entries <= HK_NODE_KEYS ? entries != 0 : (entries - 1) / HK_SPLIT_KEYS + 1;
}

HK_HD hk_group hk_group_between(const hk_edit *edits, uint32_t first, uint32_t end) {
    const hk_edit *last = &edits[end - 1];
    hk_group group = {first, end - first, last->size + last->shift - edits[first].shift + hk_edit_shift(last), 0};
    group.pieces = hk_pieces_for(group.total);
    return group;
}

HK_HD hk_group hk_group_of(const hk_edit *edits, uint32_t count, uint32_t i) {
    return hk_group_between(edits, i + 1 - hk_edits_alike(edits, i, -1, i + 1),
                            i + hk_edits_alike(edits, i, 1, count - i));
}

/* A group's results, one for each piece or a drop if it has none, are dealt out evenly to its edits: so a group of
 * millions is built by many threads. This many go to the edits before edit i. */
HK_HD uint32_t hk_results_before(const hk_group *group, uint32_t i) {
    uint32_t results = group->pieces ? group->pieces : 1, nth = i - group->first;
    if (nth == 0 || nth >= group->count || results == 1) return nth ? results : 0;
    return (uint32_t)hk_min((nth - 1) / (group->count / results) + 1, results);
}

HK_HD bool hk_group_stays(const hk_group *group, uint32_t node) { return group->pieces == 1 && node != HK_EMPTY_NODE; }

/* What results `from` to `to` of a group add to the next level's shift. */
HK_HD uint32_t hk_results_shift(const hk_group *group, uint32_t from, uint32_t to) {
    return group->pieces ? to - from - (to == group->pieces && to > from) : from - to;
}

/* The edits that a level has to make. The one result of the root's level, or of any above, is the new root. */
HK_HD uint32_t hk_level_edits(const hk_tree *tree, const hk_tree_write *job, unsigned level) {
    uint64_t edits = job->tally->edits[level];
    return level >= tree->height && edits == 1 ? 0 : (uint32_t)edits;
}

/* One piece's share of a group: `size` of the merged entries from `start`, and where they begin in each source. */
typedef struct {
    uint32_t start, size, first_edit, old_start;
} hk_share;

HK_HD hk_share hk_share_of(const hk_edit *edits, const hk_group *group, uint32_t nth) {
    hk_share share = {0, group->total, group->first, 0};
    if (group->pieces == 1) return share;
    uint32_t each = group->total / group->pieces, longer = group->total % group->pieces,
             end = group->first + group->count;
    uint32_t first_shift = edits[group->first].shift;
    share.start = nth * each + (uint32_t)hk_min(nth, longer);
    share.size = each + (nth < longer);
    /* At most a node's entries come before the piece besides edits. */
    uint32_t past = (uint32_t)hk_min(end, (size_t)group->first + share.start);
    for (share.first_edit += share.start > HK_NODE_KEYS ? share.start - HK_NODE_KEYS : 0; share.first_edit < past;) {
        uint32_t middle = share.first_edit + (past - share.first_edit) / 2;
        if (edits[middle].pos + edits[middle].shift - first_shift < share.start)
            share.first_edit = middle + 1;
        else
            past = middle;
    }
    share.old_start = share.start - (share.first_edit < end ? edits[share.first_edit].shift - first_shift
                                                            : group->total - edits[group->first].size);
    return share;
}

/* A piece that has been built. */
typedef struct {
    hk_tree_key last;
    uint64_t link;
    unsigned size;
} hk_built_node;

/* Where in the level above a group's results go. That level is as the write found it. */
HK_HD hk_tree_spot hk_parent_of(const hk_tree *tree, const hk_edits *edits, unsigned level, uint32_t edit) {
    hk_tree_spot spot = {edits->list[edit].parent, edits->list[edit].child, HK_EMPTY_NODE, 0, 0, false};
    return level % 2 && level + 1 < tree->height
               ? hk_tree_seek(tree, hk_edit_key(tree, edits, edit), level + 1, HK_AT_ONCE)
               : spot;
}

/* A result of the group of edit i, as an edit of the level above. Gives its key too. */
HK_HD hk_edit hk_result_edit(const hk_tree *tree, const hk_edits *edits, uint32_t i, bool has_piece,
                             const hk_built_node *piece, bool is_last, const hk_tree_spot *parent, hk_tree_key *key) {
    hk_edit_kind kind = !has_piece                     ? HK_EDIT_DROP
                        : !is_last                     ? HK_EDIT_INSERT
                        : piece->size < HK_SPARSE_KEYS ? HK_EDIT_RELINK_SPARSE
                                                       : HK_EDIT_RELINK;
    *key = kind == HK_EDIT_INSERT ? piece->last : hk_edit_key(tree, edits, i);
    /* Above the root there is a node with one entry, which has yet to be made. */
    unsigned size = parent->node == HK_EMPTY_NODE ? 1 : hk_node_size(tree, parent->node);
    return hk_edit_of(kind, parent, size, *key, piece->link);
}

/* ---- The end ---- */

HK_HD void hk_note_shortfall(hk_tree_state *state, unsigned old_size, unsigned new_size) {
    uint64_t before = old_size && old_size < HK_SPARSE_KEYS ? HK_SPARSE_KEYS - old_size : 0;
    uint64_t after = new_size && new_size < HK_SPARSE_KEYS ? HK_SPARSE_KEYS - new_size : 0;
    if (before != after) hk_atomic_add(&state->shortfall, after - before);
}

HK_HD void hk_retire_node(const hk_tree_write *job, uint32_t node) {
    hk_node_give(&job->state->pool, hk_atomic_fetch_add(&job->tally->given, 1), node);
}

/* One thread, when no level has edits left: moves the readers to the new root, and reports. */
HK_HD void hk_write_finish(const hk_tree_write *job) {
    hk_tree_state *state = job->state;
    hk_tree tree = state->tree;
    if (job->tally->edits[tree.height]) {
        while (job->tally->edits[tree.height] != 1) tree.height++;
        const hk_edit *top = job->edits[tree.height % 2].list;
        tree.root = top->kind == HK_EDIT_DROP ? (uint32_t)HK_EMPTY_NODE : hk_link_child(top->payload);
        if (tree.root == HK_EMPTY_NODE) tree.height = 1;
        for (; tree.height > 1 && hk_node_size(&tree, tree.root) == 1; tree.height--) {
            hk_retire_node(job, tree.root);
            hk_note_shortfall(state, 1, 0);
            tree.root = hk_link_child(*hk_node_payload(&tree, tree.root, 0));
        }
    }
    if (tree.root != state->tree.root) {
        uint64_t pass = hk_gate_enter(&state->gate, HK_WRITER);
        state->tree.root = tree.root;
        state->tree.height = tree.height;
        hk_gate_leave(&state->gate, HK_WRITER, pass);
    }
    hk_node_pool_settle(&state->pool, hk_atomic_load(&job->tally->taken), hk_atomic_load(&job->tally->given));
    state->keys = hk_node_total(&tree, tree.root);
    hk_tree_publish(job->report, job->demand, state);
}

#endif

/* Work that is the same for each of n items, and that each back end only has to spread over its threads. */
#ifndef HK_TREE_STEPS_H
#define HK_TREE_STEPS_H

#include "tree/edit.h"
#include "tree/ranges.h"

typedef struct {
    const hk_tree_state *state;
    hk_tree_report *report;
    hk_key_type key;
    const void *keys;
    uint64_t *places;
} hk_trace_job;

/* Names the guide and the line that a search reads at each level, by the rank of the first key under them. */
HK_HD void hk_trace_path(const hk_trace_job *job, size_t i) {
    enum { LEVEL_SHIFT = 48 };
    const hk_tree *tree = &job->state->tree;
    hk_tree_key key = hk_tree_key_at(tree->words, job->key, job->keys, i);
    if (hk_tree_key_is_nan(job->key, key)) job->report->read_fault = HK_FAULT_NAN_KEY;
    hk_tree_spot spot = hk_tree_top(tree);
    uint64_t *places = job->places + i * 2 * tree->height;
    for (uint64_t depth = 0; depth < tree->height; depth++) {
        if (depth) hk_seek_child(tree, &spot);
        hk_seek_line(tree, &spot, key, HK_AT_ONCE);
        places[2 * depth] = 2 * depth << LEVEL_SHIFT | spot.rank;
        places[2 * depth + 1] = (2 * depth + 1) << LEVEL_SHIFT | (spot.rank * HK_LINE_KEYS + spot.pos / HK_LINE_KEYS);
        hk_seek_entry(tree, &spot, key, false, HK_AT_ONCE);
    }
}

/* Moving readers to a tree that has been copied to more room. */
typedef struct {
    hk_tree_state *state;
    hk_tree next;
    hk_node_pool pool;
} hk_move_job;

HK_HD void hk_move_readers(const hk_move_job *job, size_t i) {
    (void)i;
    uint64_t pass = hk_gate_enter(&job->state->gate, HK_WRITER);
    job->state->tree = job->next;
    job->state->pool = job->pool;
    hk_gate_leave(&job->state->gate, HK_WRITER, pass);
}

/* STEP(name, Job): hk_name(const Job *, size_t i) does item i. */
#define HK_TREE_STEPS(STEP)          \
    STEP(sum_chunk, hk_tree_write)   \
    STEP(move_readers, hk_move_job)  \
    STEP(trace_path, hk_trace_job)   \
    STEP(range_from_rank, hk_ranges) \
    STEP(measure_rows, hk_fold_job)  \
    STEP(count_pieces, hk_fold_job)  \
    STEP(conclude_range, hk_fold_job)

#define HK_TREE_STEP_MEMBER(name, Job) hk_status (*name)(hk_queue queue, const Job *job, size_t n);
typedef struct {
    HK_TREE_STEPS(HK_TREE_STEP_MEMBER)
} hk_tree_steps;

#endif

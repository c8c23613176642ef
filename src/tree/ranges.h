/* Ranges of a tree, between writes: finding their ends, and folding their rows.
 *
 * Work is split by entries, not by ranges, so one long range among short ones keeps every thread busy. To be combined,
 * ranges are cut into pieces; a thread folds one column of one piece, and hk_reduce or hk_scan joins the pieces. */
#ifndef HK_TREE_RANGES_H
#define HK_TREE_RANGES_H

#include "tree/cursor.h"
#include "tree/state.h"

/* n ranges. Finding them sets the counts and, unless it is NULL, the starts. */
typedef struct {
    const hk_tree_state *state;
    hk_tree_report *report;
    hk_key_type key;
    hk_shape rows;
    const void *lo, *hi;
    size_t n, limit;
    int64_t *counts;
    hk_cursor *starts;
    int64_t *offsets; /* n + 1: the counts' running sum, in their place */
    size_t total;
} hk_ranges;

/* The keys that are not above that of a search. */
HK_HD uint64_t hk_rank_past(const hk_tree_spot *spot) { return spot->rank + spot->pos + spot->equal; }

HK_HD void hk_range_found(const hk_tree *tree, const hk_ranges *ranges, size_t i, const hk_tree_spot *at_lo,
                          uint64_t end) {
    uint64_t first = at_lo->rank + at_lo->pos;
    ranges->counts[i] = end < first ? 0 : (int64_t)hk_min(end - first, ranges->limit);
    if (ranges->starts) ranges->starts[i] = hk_cursor_at(tree, at_lo);
    if (ranges->offsets && i == 0) ranges->offsets[0] = 0;
}

/* One range of all entries from a rank on, with `total` set. */
HK_HD void hk_range_from_rank(const hk_ranges *ranges, size_t i) {
    ranges->starts[i] = hk_tree_select(&ranges->state->tree, ranges->limit);
    ranges->offsets[0] = 0;
    ranges->offsets[1] = (int64_t)ranges->total;
}

typedef struct {
    hk_ranges ranges;
    hk_op op;
    hk_dtype out_dtype;
    void *values;
    uint64_t identity; /* of min or max, widened */
    size_t piece_entries, pieces;
    int64_t *piece_offsets; /* n + 1. Every range has a piece, even if it is empty. */
    /* Two words for each column of each piece. Floats: their sum or extreme, and their count. Integers: their extreme;
     * or the low HK_LOW_BITS of their sum and the rest, so that no sum of either can wrap. */
    uint64_t *firsts, *seconds;
} hk_fold_job;

enum { HK_LOW_BITS = 34 };

typedef struct {
    __int128 sum;   /* of integers */
    uint64_t value; /* widened: a sum of floats, or an extreme */
    uint64_t count;
} hk_fold_state;

HK_HD bool hk_fold_sums_integers(const hk_fold_job *job) {
    return !hk_dtype_is_float(job->ranges.rows.dtype) && job->op != HK_OP_MIN && job->op != HK_OP_MAX;
}

HK_HD void hk_fold_in(const hk_fold_job *job, hk_fold_state *state, uint64_t number) {
    hk_dtype dtype = job->ranges.rows.dtype;
    bool real = hk_dtype_is_float(dtype);
    double x = hk_bits_double(number), held = hk_bits_double(state->value);
    if (real && x != x) return;
    state->count++;
    if (job->op == HK_OP_MIN || job->op == HK_OP_MAX) {
        bool lower = real                 ? x < held
                     : dtype == HK_UINT64 ? number < state->value
                                          : (int64_t)number < (int64_t)state->value;
        if (lower == (job->op == HK_OP_MIN)) state->value = number;
    } else if (real) {
        state->value = hk_double_bits(held + x);
    } else {
        state->sum += dtype == HK_UINT64 ? (__int128)number : (__int128)(int64_t)number;
    }
}

/* `entries`: how many the two words stand for. */
HK_HD hk_fold_state hk_fold_resume(const hk_fold_job *job, size_t cell, size_t entries) {
    hk_fold_state state = {0, job->firsts[cell], job->seconds[cell]};
    if (!hk_fold_sums_integers(job)) return state;
    state.sum = (__int128)(int64_t)state.count * ((int64_t)1 << HK_LOW_BITS) + state.value;
    state.count = entries;
    return state;
}

HK_HD void hk_fold_give(const hk_fold_job *job, const hk_fold_state *state, size_t cell) {
    uint64_t value = job->op == HK_OP_COUNT ? state->count : state->value;
    if (job->op == HK_OP_MEAN) {
        double sum = hk_fold_sums_integers(job) ? (double)state->sum : hk_bits_double(value);
        value = state->count ? hk_double_bits(sum / (double)state->count) : (uint64_t)0x7ff8 << 48;
    } else if (job->op == HK_OP_SUM && hk_fold_sums_integers(job)) {
        value = (uint64_t)state->sum;
        if (state->sum != (job->out_dtype == HK_UINT64 ? (__int128)value : (__int128)(int64_t)value))
            job->ranges.report->overflow = 1;
    }
    hk_store_wide(job->out_dtype, job->values, cell, value);
}

HK_HD size_t hk_range_length(const hk_ranges *ranges, size_t i) {
    return (size_t)(ranges->offsets[i + 1] - ranges->offsets[i]);
}

/* Adds the lengths of the bytes rows in run i of piece_entries to the one word of `firsts`. */
HK_HD void hk_measure_rows(const hk_fold_job *job, size_t i) {
    const hk_ranges *ranges = &job->ranges;
    const hk_tree *tree = &ranges->state->tree;
    size_t bytes = 0, range = 0;
    for (size_t at = i * job->piece_entries; at < hk_min(ranges->total, (i + 1) * job->piece_entries); at++) {
        if (at >= (size_t)ranges->offsets[range + 1]) range = hk_segment_of(ranges->offsets, range, ranges->n - 1, at);
        hk_cursor cursor = hk_cursor_skip(tree, ranges->starts[range], at - (size_t)ranges->offsets[range]);
        bytes += hk_tree_row(tree, &ranges->rows, *hk_cursor_payload(tree, cursor)).length;
    }
    hk_atomic_add(job->firsts, bytes);
}

HK_HD void hk_count_pieces(const hk_fold_job *job, size_t i) {
    job->piece_offsets[i + 1] = (int64_t)hk_max(hk_ceil_div(hk_range_length(&job->ranges, i), job->piece_entries), 1);
    if (i == 0) job->piece_offsets[0] = 0;
}

/* Folds one column of one piece. If `running`, it goes on from the piece's two words, giving every step. */
HK_HD void hk_fold_cell(const hk_fold_job *job, size_t cell, bool running) {
    const hk_ranges *ranges = &job->ranges;
    const hk_tree tree = ranges->state->tree;
    size_t columns = ranges->rows.numbers, piece = cell / columns, column = cell % columns, range = piece, done = 0;
    bool cut = job->pieces > ranges->n;
    if (cut) {
        range = hk_segment_of(job->piece_offsets, piece - hk_min(piece, job->pieces - ranges->n),
                              hk_min(piece, ranges->n - 1), piece);
        done = (piece - (size_t)job->piece_offsets[range]) * job->piece_entries;
    }
    hk_fold_state state = {0, job->identity, 0};
    if (running && done) state = hk_fold_resume(job, cell, done);
    hk_cursor cursor = ranges->starts[range];
    size_t entries = hk_min(hk_range_length(ranges, range) - done, job->piece_entries);
    for (size_t k = 0, out = (size_t)ranges->offsets[range] + done; k < entries;) {
        cursor = hk_cursor_skip(&tree, cursor, k ? (size_t)(cursor.size - cursor.pos) : done);
        for (size_t pos = cursor.pos; pos < hk_min(cursor.size, cursor.pos + entries - k); pos += HK_LINE_KEYS)
            hk_tree_prefetch(hk_node_payload(&tree, cursor.leaf, (unsigned)pos));
        for (unsigned pos = (unsigned)cursor.pos; pos < cursor.size && k < entries; pos++, k++) {
            const uint64_t *payload = hk_node_payload(&tree, cursor.leaf, pos);
            const void *row = payload;
            if (ranges->rows.storage != HK_INLINE) row = hk_tree_row(&tree, &ranges->rows, *payload).data;
            hk_fold_in(job, &state, hk_load_wide(ranges->rows.dtype, row, column));
            if (running) hk_fold_give(job, &state, (out + k) * columns + column);
        }
    }
    if (running) return;
    if (!cut) return hk_fold_give(job, &state, cell);
    bool integers = hk_fold_sums_integers(job);
    job->firsts[cell] = integers ? (uint64_t)state.sum & (((uint64_t)1 << HK_LOW_BITS) - 1) : state.value;
    job->seconds[cell] = integers ? (uint64_t)(state.sum >> HK_LOW_BITS) : state.count;
}

HK_HD void hk_fold_piece(const hk_fold_job *job, size_t cell) { hk_fold_cell(job, cell, false); }
HK_HD void hk_run_piece(const hk_fold_job *job, size_t cell) { hk_fold_cell(job, cell, true); }

/* With two words for each column of each range. */
HK_HD void hk_conclude_range(const hk_fold_job *job, size_t cell) {
    hk_fold_state state = hk_fold_resume(job, cell, hk_range_length(&job->ranges, cell / job->ranges.rows.numbers));
    hk_fold_give(job, &state, cell);
}

#endif

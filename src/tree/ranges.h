/* Ranges of a tree, between writes: finding their ends, and folding their rows.
 *
 * Work is split by entries, not by ranges, so one long range among short ones keeps every thread busy. To be combined,
 * ranges are cut into pieces; fold.h folds one column of one piece, and hk_reduce or hk_scan joins the pieces. */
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

/* What a fold has to keep. Hot code takes it as a constant. */
typedef enum { HK_FOLD_INTEGERS, HK_FOLD_FLOATS, HK_FOLD_EXTREME } hk_fold_kind;

typedef struct {
    hk_ranges ranges;
    hk_op op;
    hk_fold_kind kind;
    unsigned number_bytes;
    hk_dtype out_dtype;
    void *values;
    uint64_t identity; /* of min or max, widened */
    size_t piece_entries, pieces;
    int64_t *piece_offsets; /* n + 1. Every range has a piece, even if it is empty. */
    /* Two words for each column of each piece. Floats: their sum or extreme, and their count. Integers: their extreme;
     * or the low HK_LOW_BITS of their sum and the rest, so that no sum of either can wrap. */
    uint64_t *firsts, *seconds;
} hk_fold_job;

/* Fills in what follows from the operator and the rows' dtype. */
HK_EXTERN hk_status hk_fold_prepare(hk_fold_job *job);

enum { HK_LOW_BITS = 34 };

typedef struct {
    __int128 sum;   /* of integers */
    uint64_t value; /* widened: a sum of floats, or an extreme */
    uint64_t count; /* of floats that are not NaN */
} hk_fold_state;

/* The state of one widened number, or of none. */
HK_HD hk_fold_state hk_fold_one(const hk_fold_job *job, hk_fold_kind kind, bool present, uint64_t number) {
    hk_dtype dtype = job->ranges.rows.dtype;
    double x = hk_bits_double(number);
    if (kind == HK_FOLD_FLOATS || (kind == HK_FOLD_EXTREME && hk_dtype_is_float(dtype))) present &= x == x;
    hk_fold_state state = {0, present ? number : kind == HK_FOLD_EXTREME ? job->identity : 0, present};
    state.sum = dtype == HK_UINT64 ? (__int128)state.value : (__int128)(int64_t)state.value;
    return state;
}

HK_HD hk_fold_state hk_fold_join(const hk_fold_job *job, hk_fold_kind kind, hk_fold_state a, hk_fold_state b) {
    hk_dtype dtype = job->ranges.rows.dtype;
    if (kind == HK_FOLD_INTEGERS) {
        a.sum += b.sum;
    } else if (kind == HK_FOLD_FLOATS) {
        a.value = hk_double_bits(hk_bits_double(a.value) + hk_bits_double(b.value));
        a.count += b.count;
    } else {
        bool lower = hk_dtype_is_float(dtype) ? hk_bits_double(b.value) < hk_bits_double(a.value)
                     : dtype == HK_UINT64     ? b.value < a.value
                                              : (int64_t)b.value < (int64_t)a.value;
        a.value = lower == (job->op == HK_OP_MIN) ? b.value : a.value;
    }
    return a;
}

/* To and from the two words of a cell. */
HK_HD void hk_fold_suspend(const hk_fold_job *job, hk_fold_kind kind, hk_fold_state state, size_t cell) {
    bool integers = kind == HK_FOLD_INTEGERS;
    job->firsts[cell] = integers ? (uint64_t)state.sum & (((uint64_t)1 << HK_LOW_BITS) - 1) : state.value;
    job->seconds[cell] = integers ? (uint64_t)(state.sum >> HK_LOW_BITS) : state.count;
}

HK_HD hk_fold_state hk_fold_resume(const hk_fold_job *job, size_t cell) {
    hk_fold_state state = {0, job->firsts[cell], job->seconds[cell]};
    state.sum = (__int128)(int64_t)state.count * ((int64_t)1 << HK_LOW_BITS) + state.value;
    return state;
}

/* Several threads may. */
HK_HD void hk_report_overflow(hk_tree_report *report) {
#ifdef __CUDA_ARCH__
    report->overflow = 1;
#else
    __atomic_store_n(&report->overflow, 1, __ATOMIC_RELAXED);
#endif
}

/* `entries`: how many the state stands for. */
HK_HD void hk_fold_give(const hk_fold_job *job, hk_fold_kind kind, hk_fold_state state, size_t entries, size_t cell) {
    if (kind == HK_FOLD_EXTREME) return hk_store_wide(job->out_dtype, job->values, cell, state.value);
    bool integers = kind == HK_FOLD_INTEGERS;
    uint64_t count = integers ? entries : state.count, value = integers ? (uint64_t)state.sum : state.value;
    if (job->op == HK_OP_SUM) {
        if (integers && state.sum != (job->out_dtype == HK_UINT64 ? (__int128)value : (__int128)(int64_t)value))
            hk_report_overflow(job->ranges.report);
    } else if (job->op == HK_OP_MEAN) {
        double sum = integers ? (double)state.sum : hk_bits_double(value);
        value = count ? hk_double_bits(sum / (double)count) : (uint64_t)0x7ff8 << 48;
    } else {
        value = count;
    }
    ((uint64_t *)job->values)[cell] = value;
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

/* With two words for each column of each range. */
HK_HD void hk_conclude_range(const hk_fold_job *job, size_t cell) {
    hk_fold_give(job, job->kind, hk_fold_resume(job, cell),
                 hk_range_length(&job->ranges, cell / job->ranges.rows.numbers), cell);
}

#endif

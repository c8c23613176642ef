/* Folding one column of one piece of a range. A team of threads does it, with neighbours taking neighbouring entries.
 * On the CPU a team is one thread; on a GPU it is 1 or HK_LINE_KEYS lanes, and all of a warp must call. */
#ifndef HK_TREE_FOLD_H
#define HK_TREE_FOLD_H

#include "tree/ranges.h"

#ifdef __CUDA_ARCH__
/* The loads that a thread has in flight. The CPU overlaps them by itself. */
enum { HK_FOLD_LOADS = 8 };
#define HK_EACH_LOAD(k) _Pragma("unroll") for (unsigned k = 0; k < HK_FOLD_LOADS; k++)

HK_HD unsigned hk_team_member(unsigned team) { return threadIdx.x % team; }
/* Teams keep in step with their warp, so that they can shuffle. */
HK_HD bool hk_teams_go_on(unsigned team, bool more) { return team > 1 ? __any_sync(~0u, more) : more; }
HK_HD uint64_t hk_team_word(unsigned team, uint64_t word, unsigned member) {
    return team > 1 ? __shfl_sync(~0u, word, member, team) : word;
}
#else
enum { HK_FOLD_LOADS = 1 };
#define HK_EACH_LOAD(k) for (unsigned k = 0; k < HK_FOLD_LOADS; k++)

HK_HD unsigned hk_team_member(unsigned team) { return team - 1; }
HK_HD bool hk_teams_go_on(unsigned team, bool more) { return (void)team, more; }
HK_HD uint64_t hk_team_word(unsigned team, uint64_t word, unsigned member) { return (void)team, (void)member, word; }
#endif

HK_HD hk_fold_state hk_team_state(hk_fold_kind kind, unsigned team, hk_fold_state own, unsigned member) {
    if (team == 1) return own;
    if (kind == HK_FOLD_INTEGERS)
        own.sum = (__int128)((unsigned __int128)hk_team_word(team, (uint64_t)(own.sum >> 64), member) << 64 |
                             hk_team_word(team, (uint64_t)own.sum, member));
    else
        own.value = hk_team_word(team, own.value, member);
    if (kind == HK_FOLD_FLOATS) own.count = hk_team_word(team, own.count, member);
    return own;
}

/* The state of this member and the lower ones. */
HK_HD hk_fold_state hk_team_running(const hk_fold_job *job, hk_fold_kind kind, unsigned team, hk_fold_state own) {
    for (unsigned distance = 1; distance < team; distance *= 2) {
        hk_fold_state lower = hk_team_state(kind, team, own, hk_team_member(team) - distance);
        if (hk_team_member(team) >= distance) own = hk_fold_join(job, kind, lower, own);
    }
    return own;
}

/* As hk_load_wide, from the low bits of a word. */
HK_HD uint64_t hk_fold_widen(const hk_fold_job *job, hk_fold_kind kind, uint64_t word) {
    hk_dtype dtype = job->ranges.rows.dtype;
    if (job->number_bytes == sizeof word) return word;
    if (kind == HK_FOLD_INTEGERS || (kind == HK_FOLD_EXTREME && !hk_dtype_is_float(dtype)))
        return dtype == HK_INT32   ? (uint64_t)(int64_t)(int32_t)word
               : dtype == HK_UINT8 ? (uint8_t)word
                                   : (uint32_t)word;
    return hk_double_bits(dtype == HK_FLOAT32    ? hk_bits_float((uint32_t)word)
                          : dtype == HK_BFLOAT16 ? hk_bfloat16_to_float((uint16_t)word)
                                                 : hk_float16_to_float((uint16_t)word));
}

/* A column of so many entries of a range, after the first `done`. */
typedef struct {
    size_t cell, range, done, entries;
    unsigned column;
} hk_fold_place;

HK_HD bool hk_fold_is_cut(const hk_fold_job *job) { return job->pieces > job->ranges.n; }

HK_HD hk_fold_place hk_fold_place_of(const hk_fold_job *job, size_t cell) {
    const hk_ranges *ranges = &job->ranges;
    size_t columns = ranges->rows.numbers, piece = columns == 1 ? cell : cell / columns;
    hk_fold_place place = {cell, piece, 0, 0, (unsigned)(cell - piece * columns)};
    if (hk_fold_is_cut(job)) {
        place.range = hk_segment_of(job->piece_offsets, piece - hk_min(piece, job->pieces - ranges->n),
                                    hk_min(piece, ranges->n - 1), piece);
        place.done = (piece - (size_t)job->piece_offsets[place.range]) * job->piece_entries;
    }
    place.entries = hk_min(hk_range_length(ranges, place.range) - place.done, job->piece_entries);
    return place;
}

/* Folds `count` entries of a leaf, which follow place->done. A running state is the team's; any other is a member's. */
HK_HD hk_fold_state hk_fold_leaf(const hk_tree *tree, const hk_fold_job *job, hk_fold_kind kind, bool running,
                                 unsigned team, const hk_fold_place *place, hk_cursor from, unsigned count,
                                 hk_fold_state state) {
    const hk_shape *rows = &job->ranges.rows;
    const unsigned byte = place->column * job->number_bytes, member = hk_team_member(team), pos = (unsigned)from.pos;
    const size_t out = running ? (size_t)job->ranges.offsets[place->range] + place->done : 0;
    for (unsigned first = 0; hk_teams_go_on(team, first < count); first += HK_FOLD_LOADS * team) {
        uint64_t words[HK_FOLD_LOADS];
        HK_EACH_LOAD(k) {
            unsigned at = first + k * team + member;
            words[k] = at < count ? *hk_node_payload(tree, from.leaf, pos + at) : 0;
        }
        /* Records are padded to whole words. */
        if (rows->storage != HK_INLINE) HK_EACH_LOAD(k) {
                if (first + k * team + member < count)
                    words[k] = hk_in_global((uint64_t *)(tree->store.entries + words[k]))[byte / 8];
            }
        HK_EACH_LOAD(k) {
            unsigned at = first + k * team + member;
            if (k && !hk_teams_go_on(team, first + k * team < count)) break;
            hk_fold_state own = hk_fold_one(job, kind, at < count, hk_fold_widen(job, kind, words[k] >> byte % 8 * 8));
            state = hk_fold_join(job, kind, state, running ? hk_team_running(job, kind, team, own) : own);
            if (!running) continue;
            if (at < count)
                hk_fold_give(job, kind, state, place->done + at + 1, (out + at) * rows->numbers + place->column);
            state = hk_team_state(kind, team, state, team - 1);
        }
    }
    return state;
}

/* If `running`, it goes on from the piece's two words, giving every step. */
HK_HD void hk_fold_cell(const hk_tree *tree, const hk_fold_job *job, hk_fold_kind kind, bool running, unsigned team,
                        hk_fold_place place) {
    hk_fold_state state = running && place.done ? hk_fold_resume(job, place.cell) : hk_fold_one(job, kind, false, 0);
    hk_cursor cursor = job->ranges.starts[place.range];
    for (size_t skipped = place.done; hk_teams_go_on(team, place.entries != 0);) {
        if (place.entries) cursor = hk_cursor_skip(tree, cursor, skipped);
        unsigned count = (unsigned)hk_min(cursor.size - cursor.pos, place.entries);
        for (unsigned at = 0; HK_FOLD_LOADS == 1 && at < count; at += HK_LINE_KEYS)
            hk_prefetch(hk_node_payload(tree, cursor.leaf, (unsigned)cursor.pos + at));
        state = hk_fold_leaf(tree, job, kind, running, team, &place, cursor, count, state);
        place.done += skipped = count;
        place.entries -= count;
    }
    if (running) return;
    state = hk_team_running(job, kind, team, state);
    if (hk_team_member(team) != team - 1) return;
    if (hk_fold_is_cut(job))
        hk_fold_suspend(job, kind, state, place.cell);
    else
        hk_fold_give(job, kind, state, place.done, place.cell);
}

#endif

/* A write on the CPU. Each task takes a run of the sorted keys, or of a level's edits; it counts its results, waits for
 * the tasks before it to learn where they go, and makes them. */
#include "device/turns.h"
#include "rows/cpu.h"
#include "tree/backends.h"
#include "tree/build.h"
#include "tree/cpu_seek.h"

enum { TASK_ITEMS = HK_SEEK_RUN, PIECES_AHEAD = 4, PIECES_A_PASS = 64 };

typedef struct {
    const hk_tree_write *job;
    unsigned level;
    size_t items;
    /* The tasks take turns with these two: `turn` releases `results` to the next. */
    uint64_t turn, results;
    uint32_t shift;
} stage;

/* Adds a task's results to those of the tasks before it, which it returns. */
static uint64_t take_turn(stage *work, size_t task, uint64_t results, uint32_t *shift) {
    hk_turn_await(&work->turn, task);
    uint64_t before = work->results;
    uint32_t shift_before = work->shift;
    work->results += results;
    work->shift += *shift;
    *shift = shift_before;
    hk_turn_pass(&work->turn);
    return before;
}

static void add_duplicates(const hk_tree *tree, const hk_tree_write *job, size_t i, void *row, bool stored) {
    enum { COLUMNS = 128 };
    uint64_t sums[COLUMNS];
    for (size_t column = 0; column < job->rows.numbers; column += COLUMNS) {
        size_t count = hk_min(COLUMNS, job->rows.numbers - column);
        if (job->rows.dtype == HK_FLOAT32) /* The commonest case then vectorises. */
            hk_add_duplicates(tree, job, HK_FLOAT32, i, column, count, sums, row, stored);
        else
            hk_add_duplicates(tree, job, job->rows.dtype, i, column, count, sums, row, stored);
    }
}

HK_HD void apply_winner(const hk_tree *tree, const hk_tree_write *job, size_t i, const hk_tree_spot *spot, size_t nth) {
    uint64_t heap_offset = 0;
    if (job->rows.storage == HK_HEAP && !job->trial) {
        hk_heap_change change = hk_write_heap_change(tree, job, i, spot);
        heap_offset = hk_atomic_fetch_add(&job->state->heap_used, change.claim);
        hk_atomic_add(&job->state->row_bytes, change.growth);
    }
    uint64_t payload;
    uint8_t *row = hk_write_apply(tree, job, i, spot, nth, heap_offset, &payload);
    hk_tree_key key = hk_sorted_key(tree, &job->sorted, i);
    if (hk_write_edits_leaf(job, spot->equal))
        hk_edit_store(tree, &job->edits[0], nth, hk_leaf_edit(spot, hk_node_size(tree, spot->node), key, payload),
                      key.low, hk_leaf_shift(job, nth));
    if (!row) return;
    hk_span given = hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]);
    if (job->op != HK_ADD) {
        hk_copy_short(row, given.data, given.length);
    } else if (i + 1 < job->batch.n && hk_keys_equal(key, hk_sorted_key(tree, &job->sorted, i + 1))) {
        add_duplicates(tree, job, i, row, spot->equal);
    } else {
        if (!spot->equal) memset(row, 0, given.length);
        hk_add_row(job->rows.dtype, job->rows.numbers, row, given.data);
    }
}

/* The row that sorted key i brings, and the one that it changes. */
HK_HD void prefetch_rows(const hk_tree *tree, const hk_tree_write *job, size_t i, const hk_tree_spot *spot) {
    enum { LINE = 64, MOST_BYTES = 512 };
    size_t bytes = job->rows.row_bytes;
    const uint8_t *given = (const uint8_t *)job->batch.rows.data + job->sorted.items[i] * bytes;
    for (size_t at = 0; at < hk_min(bytes, MOST_BYTES); at += LINE) __builtin_prefetch(given + at);
    if (spot->equal && job->rows.storage == HK_RECORDS)
        hk_prefetch_entry(&job->rows, &tree->store, *hk_node_payload(tree, spot->node, spot->pos));
}

/* Keys that are loaded or appended all fall between the same two stored keys, and need no search of their own. */
HK_HD bool fill_one_gap(const hk_tree *tree, const hk_sorted *sorted, size_t first, size_t count, hk_tree_spot *spots) {
    if (count < HK_SEEK_BLOCK) return false;
    hk_tree_spot low = hk_tree_seek(tree, hk_sorted_key(tree, sorted, first), 0, HK_AT_ONCE);
    hk_tree_spot high = hk_tree_seek(tree, hk_sorted_key(tree, sorted, first + count - 1), 0, HK_AT_ONCE);
    if (high.equal || high.node != low.node || high.pos != low.pos) return false;
    for (size_t i = 0; i < count; i++) spots[i] = low;
    return true;
}

HK_HD void probe_keys(unsigned words, stage *work, size_t task) {
    enum { ROWS_AHEAD = 16 };
    const hk_tree_write *job = work->job;
    const hk_tree tree = hk_tree_of(job->state, words);
    size_t first = task * TASK_ITEMS, count = hk_min(TASK_ITEMS, work->items - first), edits = 0;
    hk_tree_spot spots[TASK_ITEMS];
    hk_spots found;
    hk_seeker seeker = {
        HK_WANT_PAYLOAD | HK_WANT_PARENT, job->sorted.highs + first, job->sorted.lows + first, count, &found, 0};
    bool in_one_gap = fill_one_gap(&tree, &job->sorted, first, count, spots);
    for (size_t i = 0; !in_one_gap && i < count; i++) {
        hk_seeker_advance(&tree, &seeker, i + 1);
        spots[i] = hk_seeker_spot(&tree, &seeker, i);
    }
    for (size_t i = 0; i < count; i++)
        edits += hk_write_is_winner(&tree, job, first + i) && hk_write_edits_leaf(job, spots[i].equal);
    size_t nth = take_turn(work, task, edits, &(uint32_t){0});

    uint64_t pass = hk_gate_enter(&job->state->gate, HK_WRITER);
    for (size_t i = 0; i < count; i++) {
        if (i + ROWS_AHEAD < count && job->batch.rows.data && !job->trial)
            prefetch_rows(&tree, job, first + i + ROWS_AHEAD, &spots[i + ROWS_AHEAD]);
        bool wins = hk_write_is_winner(&tree, job, first + i), edits_leaf = hk_write_edits_leaf(job, spots[i].equal);
        if (job->batch.mask && !job->trial) job->batch.mask[job->sorted.items[first + i]] = wins && edits_leaf;
        if (wins) apply_winner(&tree, job, first + i, &spots[i], nth);
        nth += wins && edits_leaf;
    }
    hk_gate_leave(&job->state->gate, HK_WRITER, pass);
}

/* The results of one group that fall to a task. */
typedef struct {
    hk_group group;
    uint32_t from, to;
} share;

/* Most edits above the leaves only change how many keys a child has, and a few of those need no rebuilding. */
static bool only_recounts(const hk_edit *edits, const hk_group *group) {
    enum { FEW = 6 };
    bool only = group->count <= FEW && edits[group->first].node != HK_EMPTY_NODE;
    for (uint32_t i = 0; only && i < group->count; i++) only = edits[group->first + i].kind == HK_EDIT_RELINK;
    return only;
}

HK_HD hk_built_node recount(const hk_tree *tree, const hk_edit *edits, const hk_group *group) {
    const hk_edit head = edits[group->first];
    for (const hk_edit *edit = edits + group->first; edit < edits + group->first + group->count; edit++) {
        size_t pos = edit->pos;
        uint64_t gain =
            hk_link_keys(edit->payload) - hk_link_keys(hk_own_payload(tree, true, head.node, head.size, edit->pos));
        uint64_t *link = hk_node_payload(tree, head.node, edit->pos);
        *link = hk_link(hk_link_child(edit->payload), hk_link_keys(*link));
        for (size_t line = pos / HK_LINE_KEYS; line * HK_LINE_KEYS < head.size; line++) {
            uint64_t *links = hk_line(tree, head.node, (unsigned)line) + hk_guide_words(tree);
            for (size_t k = 0; k < HK_LINE_KEYS; k++) links[k] += line * HK_LINE_KEYS + k > pos ? hk_link(0, gain) : 0;
        }
        hk_guide(tree, head.node)[HK_GUIDE_HEADER] += hk_node_header(0, gain);
    }
    return (hk_built_node){hk_greatest_key(tree), hk_link(head.node, hk_node_total(tree, head.node)), head.size};
}

HK_HD void edit_level(unsigned words, stage *work, size_t task) {
    const hk_tree_write *job = work->job;
    const hk_tree tree = hk_tree_of(job->state, words);
    const hk_edits *from = &job->edits[work->level % 2], *to = &job->edits[(work->level + 1) % 2];
    const hk_edit *edits = from->list;
    uint32_t end = (uint32_t)hk_min(work->items, (task + 1) * TASK_ITEMS), shift = 0;
    share shares[TASK_ITEMS];
    size_t count = 0, results = 0, taken = 0;
    for (uint32_t i = (uint32_t)(task * TASK_ITEMS); i < end; count++) {
        hk_group group = hk_group_of(edits, (uint32_t)work->items, i);
        uint32_t past = (uint32_t)hk_min(group.first + group.count, end);
        share *own = &shares[count];
        *own = (share){group, hk_results_before(&group, i), hk_results_before(&group, past)};
        results += own->to - own->from;
        shift += hk_results_shift(&group, own->from, own->to);
        if (group.pieces && !hk_group_stays(&group, edits[i].node)) taken += own->to - own->from;
        i = past;
    }
    taken = hk_atomic_fetch_add(&job->tally->taken, taken);
    if (job->trial) return;
    size_t at = take_turn(work, task, results, &shift);

    hk_workbench bench;
    uint64_t pass = hk_gate_enter(&job->state->gate, HK_WRITER);
    for (const share *own = shares, *fetched = shares; own < shares + count; own++) {
        for (; fetched < shares + count && fetched - own <= PIECES_AHEAD; fetched++)
            hk_prefetch_words(hk_line(&tree, edits[fetched->group.first].node, 0), hk_node_words(&tree));
        const hk_edit *head = &edits[own->group.first];
        hk_tree_spot parent = hk_parent_of(&tree, from, work->level, own->group.first);
        bool stays = hk_group_stays(&own->group, head->node);
        for (uint32_t nth = own->from; nth < own->to; nth++, at++) {
            hk_built_node piece = {0};
            uint32_t target = stays || !own->group.pieces ? head->node : hk_node_take(&job->state->pool, taken++);
            if (work->level && only_recounts(edits, &own->group)) {
                piece = recount(&tree, edits, &own->group);
            } else if (own->group.pieces && work->level) {
                piece = hk_build_inner(&tree, job, work->level, &own->group, nth, target, &bench);
            } else if (own->group.pieces) {
                hk_build_leaf(&tree, job->state, from, &own->group, nth, target);
                piece = hk_built_leaf(&tree, target);
            } else {
                hk_note_shortfall(job->state, head->size, 0);
            }
            if (nth == 0 && !stays && head->node != HK_EMPTY_NODE) hk_retire_node(job, head->node);
            hk_tree_key key;
            hk_edit result = hk_result_edit(&tree, from, own->group.first, own->group.pieces, &piece,
                                            nth + 1 == own->group.pieces, &parent, &key);
            hk_edit_store(&tree, to, at, result, key.low, shift);
            shift += hk_results_shift(&own->group, nth, nth + 1);
            if ((at + 1) % PIECES_A_PASS) continue;
            hk_gate_leave(&job->state->gate, HK_WRITER, pass);
            pass = hk_gate_enter(&job->state->gate, HK_WRITER);
        }
    }
    hk_gate_leave(&job->state->gate, HK_WRITER, pass);
}

static void probe_task(void *work, size_t task) {
    ((stage *)work)->job->state->tree.words == 1 ? probe_keys(1, work, task) : probe_keys(2, work, task);
}

static void level_task(void *work, size_t task) {
    ((stage *)work)->job->state->tree.words == 1 ? edit_level(1, work, task) : edit_level(2, work, task);
}

static uint64_t run_stage(const hk_tree_write *job, hk_task *task, unsigned level, size_t items) {
    stage work = {.job = job, .level = level, .items = items};
    hk_parallel(hk_ceil_div(items, TASK_ITEMS), task, &work);
    return work.results;
}

/* Those that the write is about to take, if it takes so many. */
static void touch_fresh_nodes(const hk_tree_state *state, size_t nodes) {
    const hk_node_pool *pool = &state->pool;
    size_t fresh = hk_min(nodes - hk_min(nodes, pool->free), pool->capacity - pool->fresh);
    if (fresh)
        hk_parallel_touch(hk_line(&state->tree, pool->fresh, 0),
                          fresh * hk_node_words(&state->tree) * sizeof(uint64_t));
}

hk_status HK_ISA_NAME(hk_tree_cpu_write)(const hk_tree_index *index, hk_queue queue, hk_tree_write *job,
                                         hk_write_tally *tally) {
    (void)queue;
    hk_write_tally own = {0};
    job->tally = &own;
    hk_parallel_touch(job->edits[0].list, job->batch.n * sizeof(hk_edit));
    own.keys = own.edits[0] = run_stage(job, probe_task, 0, job->batch.n);
    if (!job->trial && job->op != HK_DELETE) touch_fresh_nodes(job->state, own.edits[0] / HK_SPLIT_KEYS);
    for (unsigned level = 0, edits; (edits = hk_level_edits(&index->state->tree, job, level)); level++)
        own.edits[level + 1] = run_stage(job, level_task, level, edits);
    if (job->trial)
        *tally = own;
    else
        hk_write_finish(job);
    job->tally = NULL;
    return HK_OK;
}

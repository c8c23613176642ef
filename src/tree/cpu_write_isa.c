/* A write on the CPU. Each task takes a run of the sorted keys, or of a level's edits; it counts its results, waits for
 * the tasks before it to learn where they go, and makes them. */
#include "device/turns.h"
#include "rows/cpu.h"
#include "tree/backends.h"
#include "tree/build.h"
#include "tree/cpu_seek.h"

enum { TASK_ITEMS = HK_SEEK_RUN, ROWS_AHEAD = 16, PIECES_AHEAD = 4, PIECES_A_PASS = 64 };

typedef struct gap gap;

typedef struct {
    const hk_tree_write *job;
    unsigned level;
    size_t items;
    const gap *gap;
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

static uint64_t run_stage(stage work, hk_task *task) {
    hk_parallel(hk_ceil_div(work.items, TASK_ITEMS), task, &work);
    return work.results;
}

/* ---- Keys ---- */

/* A copy of the job stays in registers, and constants for the commonest writes leave little of their loops. */
#define WITH_CONSTANTS(function, work, task)                                             \
    do {                                                                                 \
        const hk_tree_write *job_ = (work)->job;                                         \
        bool plain_put_ = job_->op == HK_PUT && job_->rows.storage == HK_INLINE;         \
        if (job_->state->tree.words == 1)                                                \
            plain_put_ ? function(1, true, work, task) : function(1, false, work, task); \
        else                                                                             \
            plain_put_ ? function(2, true, work, task) : function(2, false, work, task); \
    } while (0)

HK_HD hk_tree_write job_of(const stage *work, bool plain_put) {
    hk_tree_write job = *work->job;
    if (plain_put) job.op = HK_PUT, job.rows.storage = HK_INLINE;
    if (plain_put && !job.rows.row_bytes) __builtin_unreachable();
    return job;
}

/* Lists the sorted keys of a task that speak for their duplicates, and returns how many do. */
HK_HD size_t list_winners(const hk_tree *tree, const hk_tree_write *job, size_t task, uint32_t *restrict winners) {
    const size_t first = task * TASK_ITEMS, count = hk_min(TASK_ITEMS, job->batch.n - first);
    size_t ties = 0, listed = 0;
    for (size_t i = hk_max(first, 1), end = hk_min(first + count + 1, job->batch.n); i < end; i++)
        ties += hk_keys_equal(hk_sorted_key(tree, &job->sorted, i - 1), hk_sorted_key(tree, &job->sorted, i));
    for (size_t k = 0; !ties && k < count; k++) winners[k] = (uint32_t)(first + k);
    if (!ties) return count;
    for (size_t i = first; i < first + count; i++) {
        winners[listed] = (uint32_t)i;
        listed += hk_write_is_winner(tree, job, i);
    }
    return listed;
}

static inline size_t next_duplicate(const void *items, size_t *place) { return ((const uint32_t *)items)[(*place)++]; }

static uint64_t add_to_word(const hk_tree_write *job, uint64_t word, size_t first, size_t end) {
    return hk_add_rows_to_word(&job->rows, word, job->batch.rows.data,
                               (hk_duplicates){next_duplicate, job->sorted.items, first, end});
}

static void add_to_row(const hk_tree_write *job, void *row, size_t first, size_t end) {
    hk_add_rows(&job->rows, row, job->batch.rows.data, (hk_duplicates){next_duplicate, job->sorted.items, first, end});
}

/* A task's winners. */
typedef struct {
    const hk_tree_write *job; /* the shared one, for calls that would make the copy leave its registers */
    const uint32_t *list;
    size_t count;
} winners;

/* Makes the change of winner k, as hk_write_apply, and gives its payload. */
HK_HD uint64_t apply_winner(const hk_tree *tree, const hk_tree_write *job, const winners *own, size_t k,
                            const hk_tree_spot *spot, size_t nth) {
    const size_t i = own->list[k];
    uint64_t heap_offset = 0, payload;
    size_t end = job->op != HK_ADD ? 0 : k + 1 < own->count ? own->list[k + 1] : hk_duplicates_end(tree, job, i);
    if (job->op == HK_ADD && job->rows.storage == HK_INLINE) {
        uint64_t *stored = hk_node_payload(tree, spot->node, spot->pos);
        payload = add_to_word(own->job, spot->equal ? *stored : 0, i, end);
        if (spot->equal) hk_atomic_store(stored, payload);
        return payload;
    }
    if (job->rows.storage == HK_HEAP) {
        hk_heap_change change = hk_write_heap_change(tree, job, i, spot);
        heap_offset = hk_atomic_fetch_add(&job->state->heap_used, change.claim);
        hk_atomic_add(&job->state->row_bytes, change.growth);
    }
    uint8_t *row = hk_write_apply(tree, job, i, spot, nth, heap_offset, &payload);
    if (!row) return payload;
    hk_span given = hk_batch_row(&job->rows, &job->batch, job->sorted.items[i]);
    if (job->op != HK_ADD) return hk_copy_short(row, given.data, given.length), payload;
    if (!spot->equal) memset(row, 0, given.length);
    add_to_row(own->job, row, i, end);
    return payload;
}

/* The row that winner k brings, and for an add those of its first few duplicates. */
HK_HD void prefetch_given(const hk_tree_write *job, const winners *own, size_t k) {
    enum { LINE = 64, MOST_BYTES = 512, FEW = 4 };
    if (k >= own->count || job->op == HK_DELETE) return;
    const uint8_t *rows = job->batch.rows.data;
    size_t bytes = job->rows.row_bytes, i = own->list[k];
    if (job->rows.storage == HK_INLINE) return __builtin_prefetch(rows + job->sorted.items[i] * bytes);
    for (size_t end = job->op == HK_ADD && k + 1 < own->count ? hk_min(own->list[k + 1], i + FEW) : i + 1; i < end; i++)
        for (size_t at = 0; at < hk_min(bytes, MOST_BYTES); at += LINE)
            __builtin_prefetch(rows + job->sorted.items[i] * bytes + at);
}

/* The payload of winner k + ROWS_AHEAD, which a trial may have found long ago; and the row of k's. */
HK_HD void prefetch_stored(const hk_tree *tree, const hk_tree_write *job, const hk_finding *found, size_t k,
                           size_t count) {
    const hk_finding *later = &found[k + ROWS_AHEAD];
    if (k + ROWS_AHEAD < count) __builtin_prefetch(hk_node_payload(tree, later->node, later->pos));
    if (job->rows.storage == HK_RECORDS && job->op != HK_DELETE && k < count && found[k].equal)
        hk_prefetch_entry(&job->rows, &tree->store, *hk_node_payload(tree, found[k].node, found[k].pos));
}

/* Sorted keys share the top of their paths, so their searches start where those part, though above the leaves. */
HK_HD void find_winners(hk_tree tree, const hk_sorted *sorted, const winners *own, hk_finding *restrict found) {
    uint64_t highs[TASK_ITEMS], lows[TASK_ITEMS];
    if (!own->count) return;
    for (size_t k = 0; k < own->count; k++) {
        highs[k] = sorted->highs[own->list[k]];
        if (tree.words == 2) lows[k] = sorted->lows[own->list[k]];
    }
    hk_spots spots;
    hk_seeker seeker = {HK_WANT_PARENT, highs, lows, own->count, &spots, 0};
    for (; tree.height > 2 && own->count >= HK_SEEK_BLOCK; tree.height--) {
        hk_tree_spot low = hk_tree_top(&tree), high = low;
        hk_seek_down(&tree, &low, hk_seeker_key(&tree, &seeker, 0), HK_AT_ONCE);
        hk_seek_down(&tree, &high, hk_seeker_key(&tree, &seeker, own->count - 1), HK_AT_ONCE);
        if (low.node != high.node) break;
        tree.root = low.node;
    }
    for (size_t k = 0; k < own->count;) {
        size_t end = hk_min(k + HK_SEEK_BLOCK, own->count);
        for (hk_seeker_advance(&tree, &seeker, end); k < end; k++) {
            hk_tree_spot spot = hk_seeker_spot(&tree, &seeker, k);
            found[k] = (hk_finding){spot.node, spot.parent, (uint8_t)spot.pos, (uint8_t)spot.child, spot.equal};
        }
    }
}

HK_HD void store_leaf_edit(const hk_tree *tree, const hk_tree_write *job, size_t i, const hk_tree_spot *spot,
                           uint64_t payload, size_t nth) {
    hk_tree_key key = hk_sorted_key(tree, &job->sorted, i);
    hk_edit_store(tree, &job->edits[0], nth, hk_leaf_edit(spot, hk_node_size(tree, spot->node), key, payload), key.low,
                  hk_leaf_shift(job, nth));
}

HK_HD void probe_keys(unsigned words, bool plain_put, stage *work, size_t task) {
    const hk_tree_write job = job_of(work, plain_put);
    const hk_tree tree = hk_tree_of(job.state, words);
    uint32_t list[TASK_ITEMS];
    const winners own = {work->job, list, list_winners(&tree, &job, task, list)};
    hk_finding room[TASK_ITEMS], *found = job.findings ? (hk_finding *)job.findings + task * TASK_ITEMS : room;
    if (job.trial || !job.findings) find_winners(tree, &job.sorted, &own, found);
    size_t edits = 0;
    for (size_t k = 0; k < own.count; k++) edits += hk_write_edits_leaf(&job, found[k].equal);
    size_t nth = take_turn(work, task, edits, &(uint32_t){0});
    if (job.trial ? !edits : !own.count) return;

    uint64_t pass = hk_gate_enter(&job.state->gate, HK_WRITER);
    for (size_t k = 0; k < own.count; k++) {
        const hk_tree_spot spot = {found[k].node, found[k].pos, found[k].parent, found[k].child, 0, found[k].equal};
        uint64_t payload = 0;
        if (!job.trial) {
            prefetch_given(&job, &own, k + ROWS_AHEAD);
            prefetch_stored(&tree, &job, found, k + ROWS_AHEAD, own.count);
            payload = apply_winner(&tree, &job, &own, k, &spot, nth);
        }
        if (!hk_write_edits_leaf(&job, spot.equal)) continue;
        if (job.batch.mask && !job.trial) job.batch.mask[job.sorted.items[list[k]]] = 1;
        store_leaf_edit(&tree, &job, list[k], &spot, payload, nth++);
    }
    hk_gate_leave(&job.state->gate, HK_WRITER, pass);
}

static void probe_task(void *work, size_t task) { WITH_CONSTANTS(probe_keys, (stage *)work, task); }

/* ---- Keys in one gap ----
 *
 * Keys that are loaded or appended all fall between the same two stored keys. Each one's place among the pieces of that
 * leaf follows from its rank, so they go straight there, with no search and no edit. No reader sees the pieces yet. */

struct gap {
    hk_tree_spot spot;
    unsigned old_size;
    hk_group group;
};

/* Where the next of the pieces' entries goes. */
typedef struct {
    uint32_t piece, node, at, size;
} filler;

HK_HD filler filler_in(const hk_tree_write *job, const hk_group *group, uint32_t piece, uint32_t at) {
    uint32_t size = group->total / group->pieces + (piece < group->total % group->pieces);
    return (filler){piece, piece < group->pieces ? hk_node_take(&job->state->pool, piece) : 0, at, size};
}

/* The pieces are as hk_share_of cuts them: the longer ones come first. */
static filler filler_at(const hk_tree_write *job, const hk_group *group, uint32_t entry) {
    uint32_t each = group->total / group->pieces, longer = group->total % group->pieces;
    if (entry < longer * (each + 1)) return filler_in(job, group, entry / (each + 1), entry % (each + 1));
    return filler_in(job, group, (entry - longer) / each, (entry - longer) % each);
}

/* Pads a piece whose last key is `last`, and makes it an edit of the level above. */
static filler finish_piece(const stage *work, filler to, hk_tree_key last) {
    const hk_tree_write *job = work->job;
    const hk_tree *tree = &job->state->tree;
    hk_fill_leaf(tree, job->edits, &(hk_leaf_plan){.target = to.node, .size = (uint8_t)to.size});
    hk_built_node built = {last, hk_link(to.node, to.size), to.size};
    hk_tree_spot parent = hk_parent_of(tree, job->edits, 0, 0);
    hk_tree_key key;
    hk_edit edit =
        hk_result_edit(tree, job->edits, 0, true, &built, to.piece + 1 == work->gap->group.pieces, &parent, &key);
    hk_edit_store(tree, &job->edits[1], to.piece, edit, key.low, to.piece);
    return filler_in(job, &work->gap->group, to.piece + 1, 0);
}

HK_HD void fill_entry(const hk_tree *tree, const stage *work, filler *to, hk_tree_key key, uint64_t payload) {
    hk_store_key(tree, hk_node_entry(tree, to->node, to->at), key);
    *hk_node_payload(tree, to->node, to->at) = payload;
    if (++to->at % HK_LINE_KEYS == 0) hk_store_key(tree, hk_guide(tree, to->node) + to->at / HK_LINE_KEYS - 1, key);
    if (to->at == to->size) *to = finish_piece(work, *to, key);
}

HK_HD void fill_gap(unsigned words, bool plain_put, stage *work, size_t task) {
    hk_tree_write job = job_of(work, plain_put);
    const hk_tree tree = hk_tree_of(job.state, words);
    const hk_tree_spot absent = {0};
    job.trial = false;
    uint32_t list[TASK_ITEMS];
    const winners own = {work->job, list, list_winners(&tree, &job, task, list)};
    size_t nth = take_turn(work, task, own.count, &(uint32_t){0});
    filler to = filler_at(work->job, &work->gap->group, (uint32_t)(work->gap->spot.pos + nth));
    for (size_t k = 0; k < own.count; k++) {
        prefetch_given(&job, &own, k + ROWS_AHEAD);
        uint64_t payload = apply_winner(&tree, &job, &own, k, &absent, nth + k);
        fill_entry(&tree, work, &to, hk_sorted_key(&tree, &job.sorted, list[k]), payload);
    }
    for (size_t k = 0; job.batch.mask && k < own.count; k++) job.batch.mask[job.sorted.items[list[k]]] = 1;
}

static void gap_task(void *work, size_t task) { WITH_CONSTANTS(fill_gap, (stage *)work, task); }

HK_HD void count_winners(unsigned words, bool plain_put, stage *work, size_t task) {
    const hk_tree_write job = job_of(work, plain_put);
    const hk_tree tree = hk_tree_of(job.state, words);
    uint32_t list[TASK_ITEMS];
    hk_atomic_add(&work->results, list_winners(&tree, &job, task, list));
}

static void count_task(void *work, size_t task) { WITH_CONSTANTS(count_winners, (stage *)work, task); }

/* Whether the write's keys are in one gap, and split its leaf. */
static bool find_gap(const hk_tree_write *job, gap *into) {
    const hk_tree *tree = &job->state->tree;
    if (job->op == HK_DELETE || job->batch.n <= HK_NODE_KEYS) return false;
    hk_tree_spot low = hk_tree_seek(tree, hk_sorted_key(tree, &job->sorted, 0), 0, HK_AT_ONCE);
    hk_tree_spot high = hk_tree_seek(tree, hk_sorted_key(tree, &job->sorted, job->batch.n - 1), 0, HK_AT_ONCE);
    if (high.equal || high.node != low.node || high.pos != low.pos) return false;
    uint32_t keys = (uint32_t)run_stage((stage){job, .items = job->batch.n}, count_task);
    unsigned old_size = hk_node_size(tree, low.node);
    *into = (gap){low, old_size, {0, keys, old_size + keys, hk_pieces_for(old_size + keys)}};
    return into->group.pieces > 1;
}

static void split_at_gap(const hk_tree_write *job, const gap *at) {
    const hk_tree *tree = &job->state->tree;
    const stage work = {job, .items = job->batch.n, .gap = at};
    store_leaf_edit(tree, job, 0, &at->spot, 0, 0); /* which tells the pieces their parent */
    run_stage(work, gap_task);
    filler to = filler_at(job, &at->group, 0);
    for (unsigned pos = 0; pos < at->old_size; pos++) {
        if (pos == at->spot.pos) to = filler_at(job, &at->group, pos + at->group.count);
        fill_entry(tree, &work, &to, hk_node_key(tree, at->spot.node, pos), *hk_node_payload(tree, at->spot.node, pos));
    }
    hk_note_shortfall(job->state, at->old_size, 0);
    if (at->spot.node != HK_EMPTY_NODE) hk_retire_node(job, at->spot.node);
}

/* ---- Levels ---- */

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

static void level_task(void *work, size_t task) {
    ((stage *)work)->job->state->tree.words == 1 ? edit_level(1, work, task) : edit_level(2, work, task);
}

/* Those that the write is about to take, if it takes so many. */
static void touch_fresh_nodes(const hk_tree_state *state, size_t nodes) {
    const hk_node_pool *pool = &state->pool;
    size_t fresh = hk_min(nodes - hk_min(nodes, pool->free), pool->capacity - pool->fresh);
    if (fresh)
        hk_parallel_touch(hk_line(&state->tree, pool->fresh, 0),
                          fresh * hk_node_words(&state->tree) * sizeof(uint64_t));
}

/* Gives the level whose edits come next. */
static unsigned take_keys(const hk_tree_index *index, const hk_tree_write *job) {
    hk_write_tally *tally = job->tally;
    size_t n = job->batch.n, stored = job->state->keys;
    if (job->batch.mask && !job->trial) memset(job->batch.mask, 0, n);
    if (job->op != HK_DELETE && !job->trial && index->room.records)
        hk_touch_fresh_records(&job->rows, &job->state->tree.store, stored, hk_min(n, index->room.records - stored));
    gap found;
    if (!find_gap(job, &found)) {
        tally->keys = tally->edits[0] = run_stage((stage){job, .items = n}, probe_task);
        if (!job->trial && job->op != HK_DELETE) touch_fresh_nodes(job->state, tally->keys / HK_SPLIT_KEYS);
        return 0;
    }
    tally->keys = tally->edits[0] = found.group.count;
    tally->taken = found.group.pieces;
    if (job->trial) return 1;
    tally->edits[1] = found.group.pieces;
    touch_fresh_nodes(job->state, found.group.pieces);
    split_at_gap(job, &found);
    return 1;
}

hk_status HK_ISA_NAME(hk_tree_cpu_write)(const hk_tree_index *index, hk_queue queue, hk_tree_write *job,
                                         hk_write_tally *tally) {
    (void)queue;
    hk_write_tally own = {0};
    job->tally = &own;
    for (unsigned level = take_keys(index, job), edits; (edits = hk_level_edits(&index->state->tree, job, level));
         level++)
        own.edits[level + 1] = run_stage((stage){.job = job, .level = level, .items = edits}, level_task);
    if (job->trial)
        *tally = own;
    else
        hk_write_finish(job);
    job->tally = NULL;
    return HK_OK;
}

/* The CPU back end's walks over entries, and its table of functions. */
#include "rows/cpu.h"
#include "tree/backends.h"
#include "tree/fold.h"

enum { TASK_ENTRIES = 1 << 14, TASKS_A_THREAD = 16, WORTH_THREADS = 16, RANGES_AHEAD = 8 };

typedef struct {
    const void *job;
    size_t n, each;
} spread;

static hk_status run_spread(hk_task *task, const void *job, size_t n) {
    spread work = {job, n, hk_max(n / (hk_thread_count() * TASKS_A_THREAD), WORTH_THREADS)};
    hk_parallel(hk_ceil_div(n, work.each), task, &work);
    return HK_OK;
}

#define CPU_STEP(name, Job)                                                                                       \
    static void name##_task(void *context, size_t task) {                                                         \
        const spread *work = context;                                                                             \
        const Job job = *(const Job *)work->job;                                                                  \
        for (size_t i = task * work->each; i < hk_min(work->n, (task + 1) * work->each); i++) hk_##name(&job, i); \
    }                                                                                                             \
    static hk_status name(hk_queue queue, const Job *job, size_t n) {                                             \
        (void)queue;                                                                                              \
        return run_spread(name##_task, job, n);                                                                   \
    }
HK_TREE_STEPS(CPU_STEP)

#define STEP_ADDRESS(name, Job) name,
static const hk_tree_steps steps = {HK_TREE_STEPS(STEP_ADDRESS)};

HK_HD void prefetch_range(const hk_tree *tree, const hk_ranges *ranges, size_t range) {
    if (range >= ranges->n) return;
    const uint64_t *first = hk_cursor_payload(tree, ranges->starts[range]);
    __builtin_prefetch(first);
    __builtin_prefetch(first + hk_line_words(tree));
}

/* Each column goes through a piece's rows again, so those should stay in the cache. */
static size_t fold_entries(const hk_ranges *ranges) {
    enum { PIECE_BYTES = 32 << 10, FEWEST_ENTRIES = 64 };
    return hk_max(PIECE_BYTES / hk_max(ranges->rows.row_bytes, sizeof(uint64_t)), FEWEST_ENTRIES);
}

HK_HD void fold_cells(const spread *work, size_t task, bool running) {
    const hk_fold_job job = *(const hk_fold_job *)work->job;
    const hk_tree tree = job.ranges.state->tree;
    for (size_t cell = task * work->each; cell < hk_min(work->n, (task + 1) * work->each); cell++) {
        hk_fold_place place = hk_fold_place_of(&job, cell);
        if (!place.done && !place.column) prefetch_range(&tree, &job.ranges, place.range + RANGES_AHEAD);
        switch (job.kind) {
        case HK_FOLD_INTEGERS: hk_fold_cell(&tree, &job, HK_FOLD_INTEGERS, running, 1, place); break;
        case HK_FOLD_FLOATS: hk_fold_cell(&tree, &job, HK_FOLD_FLOATS, running, 1, place); break;
        default: hk_fold_cell(&tree, &job, HK_FOLD_EXTREME, running, 1, place);
        }
    }
}

static void fold_task(void *work, size_t task) { fold_cells(work, task, false); }
static void running_task(void *work, size_t task) { fold_cells(work, task, true); }

static hk_status fold(hk_queue queue, const hk_fold_job *job, bool running) {
    (void)queue;
    return run_spread(running ? running_task : fold_task, job, job->pieces * job->ranges.rows.numbers);
}

typedef struct {
    const hk_ranges *ranges;
    const hk_batch *out;
    size_t task_entries;
} copy_job;

/* Runs a statement for `count` entries of a leaf, with `entry` at the first word of number k. Whole lines get a loop of
 * constant length, which vectorises. */
#define EACH_ENTRY(tree, from, count, k, entry, statement)                                          \
    for (size_t done_ = 0, pos_ = (from).pos, run_; done_ < (count); done_ += run_, pos_ += run_) { \
        const uint64_t *entry = hk_node_entry(tree, (from).leaf, (unsigned)pos_);                   \
        run_ = hk_min((count)-done_, HK_LINE_KEYS - pos_ % HK_LINE_KEYS);                           \
        if (run_ == HK_LINE_KEYS)                                                                   \
            for (size_t j_ = 0, k = done_; j_ < HK_LINE_KEYS; j_++, k++, entry++) statement;        \
        else                                                                                        \
            for (size_t j_ = 0, k = done_; j_ < run_; j_++, k++, entry++) statement;                \
    }

HK_HD void copy_keys(hk_key_type type, hk_tree tree, uint64_t *restrict keys, hk_cursor from, size_t count, size_t at) {
    tree.words = type == HK_KEY_PAIR ? 2 : 1;
    EACH_ENTRY(&tree, from, count, k, entry,
               hk_tree_key_store(tree.words, type, keys, at + k, hk_line_key(&tree, entry, 0)));
}

HK_HD void copy_payloads(size_t bytes, hk_tree tree, uint8_t *restrict rows, hk_cursor from, size_t count, size_t at) {
    EACH_ENTRY(&tree, from, count, k, entry,
               hk_give_word(rows + (at + k) * bytes, bytes, entry[hk_guide_words(&tree)]));
}

/* Leaves that writes have split lie in no order. */
HK_HD void prefetch_later_leaf(const hk_tree *tree, hk_cursor from) {
    enum { LEAVES_AHEAD = 2 };
    if ((unsigned)from.child + LEAVES_AHEAD >= hk_node_size(tree, from.parent)) return;
    const uint64_t *leaf =
        hk_line(tree, hk_link_child(*hk_node_payload(tree, from.parent, from.child + LEAVES_AHEAD)), 0);
    for (size_t at = 0; at < hk_node_words(tree) - hk_line_words(tree); at += HK_LINE_KEYS)
        __builtin_prefetch(leaf + at, 0, 2);
}

/* Copies `count` entries of one leaf. */
static void copy_entries(const hk_tree *tree, const copy_job *job, hk_cursor from, size_t count, size_t at) {
    const hk_shape *rows = &job->ranges->rows;
    const hk_bytes out = job->out->rows;
    void *keys = job->out->keys.data;
    hk_key_type type = job->ranges->key;
    if (keys && type == HK_KEY_INT64) copy_keys(HK_KEY_INT64, *tree, keys, from, count, at);
    if (keys && type == HK_KEY_UINT64) copy_keys(HK_KEY_UINT64, *tree, keys, from, count, at);
    if (keys && type == HK_KEY_FLOAT64) copy_keys(HK_KEY_FLOAT64, *tree, keys, from, count, at);
    if (keys && type == HK_KEY_PAIR) copy_keys(HK_KEY_PAIR, *tree, keys, from, count, at);
    if (!hk_column_is_used(&out)) return;
    if (rows->storage == HK_INLINE) {
        HK_WITH_WORD_BYTES(rows->row_bytes, bytes, copy_payloads(bytes, *tree, out.data, from, count, at));
        return;
    }
    for (unsigned k = 0; k < count; k++)
        hk_prefetch_entry(rows, &tree->store, *hk_node_payload(tree, from.leaf, from.pos + k));
    for (unsigned k = 0; k < count; k++)
        hk_give_row(&out, rows->row_bytes, at + k,
                    hk_tree_row(tree, rows, *hk_node_payload(tree, from.leaf, from.pos + k)), 0);
}

static void copy_task(void *context, size_t task) {
    const copy_job *job = context;
    const hk_ranges *ranges = job->ranges;
    const hk_tree tree = ranges->state->tree;
    size_t at = task * job->task_entries, end = hk_min(ranges->total, at + job->task_entries);
    for (size_t range = hk_segment_of(ranges->offsets, 0, ranges->n - 1, at); at < end; range++) {
        prefetch_range(&tree, ranges, range + RANGES_AHEAD);
        hk_cursor cursor = ranges->starts[range];
        size_t stop = hk_min(end, (size_t)ranges->offsets[range + 1]);
        for (size_t count = at - (size_t)ranges->offsets[range]; at < stop; at += count) {
            cursor = hk_cursor_skip(&tree, cursor, count);
            count = hk_min(cursor.size - cursor.pos, stop - at);
            if (stop - at > (size_t)2 * HK_NODE_KEYS) prefetch_later_leaf(&tree, cursor);
            copy_entries(&tree, job, cursor, count, at);
        }
    }
}

static hk_status copy_ranges(hk_queue queue, const hk_ranges *ranges, hk_batch *out) {
    (void)queue;
    copy_job job = {ranges, out,
                    out->rows.offsets ? hk_max(ranges->total, 1) : hk_keys_a_task(&ranges->rows, out, TASK_ENTRIES)};
    if (out->keys.data) hk_parallel_touch(out->keys.data, ranges->total * ranges->state->shapes.table.key_bytes);
    if (out->rows.data) hk_parallel_touch(out->rows.data, ranges->total * ranges->rows.row_bytes);
    if (out->rows.offsets) out->rows.offsets[0] = 0;
    hk_parallel(hk_ceil_div(ranges->total, job.task_entries), copy_task, &job);
    if (!out->rows.offsets) return HK_OK;
    size_t capacity = out->rows.size;
    out->rows.size = (size_t)out->rows.offsets[ranges->total];
    return out->rows.size > capacity ? HK_ESPACE : HK_OK;
}

static hk_status pack_heap(const hk_tree_index *index, hk_queue queue, const hk_tree *next, size_t keys) {
    (void)queue;
    hk_cursor cursor = hk_tree_select(next, 0);
    for (size_t rank = 0; rank < keys; rank++) {
        cursor = hk_cursor_skip(next, cursor, rank > 0);
        uint64_t *payload = hk_cursor_payload(next, cursor);
        hk_span row = hk_tree_row(&index->arrays, &index->rows, *payload);
        *payload = index->state->heap_used;
        index->state->heap_used += hk_heap_entry_bytes(0, row.length);
        memcpy(hk_store_begin_entry(&index->rows, &next->store, *payload, (hk_span){0}, row.length), row.data,
               row.length);
    }
    return HK_OK;
}

/* The pipeline of cpu_seek.h hides most of what grouping would save. */
static hk_tree_costs costs(int device) {
    (void)device;
    enum { USUAL_CACHE_BYTES = 16 << 20 };
    return (hk_tree_costs){USUAL_CACHE_BYTES, .cached_search = 2.5, .grouping_a_query = 2.5, .grouping_a_call = 50000};
}

static hk_status read_keys(const hk_tree_index *index, hk_queue queue, hk_batch *batch, double worthwhile) {
    return HK_ISA_PICK(hk_tree_cpu_read)(index, queue, batch, worthwhile);
}

static hk_status sort(hk_queue queue, hk_key_type key, const void *keys, size_t n, const hk_sorted *sorted) {
    return HK_ISA_PICK(hk_tree_cpu_sort)(queue, key, keys, n, sorted);
}

static hk_status write_keys(const hk_tree_index *index, hk_queue queue, hk_tree_write *job, hk_write_tally *tally) {
    return HK_ISA_PICK(hk_tree_cpu_write)(index, queue, job, tally);
}

static hk_status find_ranges(hk_queue queue, const hk_ranges *ranges) {
    return HK_ISA_PICK(hk_tree_cpu_find_ranges)(queue, ranges);
}

const hk_tree_backend hk_tree_cpu = {
    .fewest_nodes = 32,
    .piece_entries = 4096,
    .finding_bytes = sizeof(hk_finding),
    .costs = costs,
    .read = read_keys,
    .sort = sort,
    .write = write_keys,
    .pack_heap = pack_heap,
    .find_ranges = find_ranges,
    .copy_ranges = copy_ranges,
    .fold_entries = fold_entries,
    .fold = fold,
    .steps = &steps,
};

/* Keyed reads on the CPU, and the ends of ranges. */
#include "rows/cpu.h"
#include "tree/backends.h"
#include "tree/cpu_seek.h"
#include "tree/regroup.h"

enum { TASK_QUERIES = 4096, STORED_TILE = 64, MOST_GROUPED = 1 << 21 };

typedef struct {
    const hk_tree_index *index;
    const hk_batch *batch;
    size_t task_queries;
    const hk_splitters *splitters;
} read_job;

/* Queries as ordered words, which are answered in the batch's places `origins`, or if that is NULL from `first` on. */
typedef struct {
    const uint64_t *highs, *lows;
    size_t count, first;
    const uint32_t *origins;
} query_run;

HK_HD size_t item_of(const query_run *run, size_t i) { return run->origins ? run->origins[i] : run->first + i; }

HK_HD size_t answer_bytes(const hk_tree_index *index, const hk_batch *batch) {
    return batch->lookup == HK_RANK ? sizeof(int64_t) : index->rows.row_bytes;
}

/* Gives all of an answer but its row. */
HK_HD hk_tree_answer answer_query(const hk_tree *tree, hk_key_type type, const hk_batch *batch, const hk_seeker *seeker,
                                  size_t i, size_t item) {
    hk_tree_answer answer =
        hk_tree_answer_at(tree, batch->lookup, hk_seeker_key(tree, seeker, i), hk_seeker_spot(tree, seeker, i));
    if (batch->mask) batch->mask[item] = answer.found;
    if (batch->nearest) hk_tree_key_store(tree->words, type, batch->nearest, item, answer.key);
    return answer;
}

/* When the tree alone has the answers. */
HK_HD void read_inline(const hk_tree *tree, const hk_tree_index *index, hk_batch batch, query_run run, hk_lookup lookup,
                       unsigned wants) {
    hk_spots spots;
    hk_seeker seeker = {wants, run.highs, run.lows, run.count, &spots, 0};
    const hk_key_type type = index->key;
    batch.lookup = lookup;
    if (!(wants & HK_WANT_NEIGHBOUR)) batch.nearest = NULL;
    const size_t bytes = answer_bytes(index, &batch);
    uint8_t *rows = batch.rows.data;
    for (size_t i = 0; i < run.count;) {
        size_t end = hk_min(i + HK_SEEK_BLOCK, run.count);
        for (size_t k = i; run.origins && rows && k < end; k++) __builtin_prefetch(rows + run.origins[k] * bytes, 1);
        hk_seeker_advance(tree, &seeker, end);
        for (; i < end; i++) {
            size_t item = item_of(&run, i);
            hk_tree_answer answer = answer_query(tree, type, &batch, &seeker, i, item);
            if (rows) hk_give_word(rows + item * bytes, bytes, answer.found ? answer.payload : batch.fill);
        }
    }
}

HK_HD void read_stored(const hk_tree *tree, const hk_tree_index *index, hk_batch batch, query_run run) {
    hk_spots spots;
    hk_seeker seeker = {HK_WANT_PAYLOAD | HK_WANT_NEIGHBOUR, run.highs, run.lows, run.count, &spots, 0};
    const hk_shape rows = index->rows;
    for (size_t first = 0; first < run.count; first += STORED_TILE) {
        hk_tree_answer answers[STORED_TILE];
        size_t count = hk_min(STORED_TILE, run.count - first);
        hk_seeker_advance(tree, &seeker, first + count);
        for (size_t i = 0; i < count; i++) {
            answers[i] = answer_query(tree, index->key, &batch, &seeker, first + i, item_of(&run, first + i));
            if (answers[i].found) hk_prefetch_entry(&rows, &tree->store, answers[i].payload);
        }
        for (size_t i = 0; i < count; i++)
            hk_give_row(&batch.rows, rows.row_bytes, item_of(&run, first + i),
                        answers[i].found ? hk_tree_row(tree, &rows, answers[i].payload) : (hk_span){0}, batch.fill);
    }
}

HK_HD void read_run_of(unsigned words, const hk_tree_index *index, const hk_batch *batch, const query_run *run) {
    const hk_tree tree = hk_tree_of(index->state, words);
    if (batch->lookup == HK_RANK)
        read_inline(&tree, index, *batch, *run, HK_RANK, HK_WANT_RANK);
    else if (index->rows.storage != HK_INLINE && hk_column_is_used(&batch->rows))
        read_stored(&tree, index, *batch, *run);
    else if (batch->lookup == HK_GET)
        read_inline(&tree, index, *batch, *run, HK_GET, HK_WANT_PAYLOAD);
    else
        read_inline(&tree, index, *batch, *run, batch->lookup, HK_WANT_PAYLOAD | HK_WANT_NEIGHBOUR);
}

static void read_run(const hk_tree_index *index, const hk_batch *batch, const query_run *run) {
    uint64_t pass = hk_gate_enter(&index->state->gate, HK_READER);
    if (index->words == 1)
        read_run_of(1, index, batch, run);
    else
        read_run_of(2, index, batch, run);
    hk_gate_leave(&index->state->gate, HK_READER, pass);
}

static void order_keys(hk_key_type type, const uint64_t *keys, size_t n, uint64_t *restrict highs,
                       uint64_t *restrict lows) {
    for (size_t i = 0; type != HK_KEY_PAIR && i < n; i++) highs[i] = hk_tree_key_at(1, type, keys, i).high;
    for (size_t i = 0; type == HK_KEY_PAIR && i < n; i++) {
        hk_tree_key key = hk_tree_key_at(2, type, keys, i);
        highs[i] = key.high;
        lows[i] = key.low;
    }
}

static void read_as_given(const hk_tree_index *index, const hk_batch *batch, size_t first, size_t end) {
    for (; first < end; first += HK_SEEK_RUN) {
        uint64_t highs[HK_SEEK_RUN], lows[HK_SEEK_RUN];
        query_run run = {highs, lows, hk_min(HK_SEEK_RUN, end - first), first, NULL};
        order_keys(index->key, (const uint64_t *)batch->keys.data + first * index->words, run.count, highs, lows);
        read_run(index, batch, &run);
    }
}

/* Sorts n queries into their buckets, noting where each came from. */
HK_HD void group_queries(unsigned words, const read_job *job, const uint64_t *keys, size_t n,
                         uint64_t *restrict grouped, uint32_t *restrict origins, uint8_t *restrict buckets) {
    enum { AHEAD = 16 };
    uint32_t next[HK_SUBTREES + 1] = {0};
    hk_key_type type = job->index->key;
    for (size_t i = 0; i < n; i++)
        buckets[i] = (uint8_t)hk_bucket_of(job->splitters, words, hk_tree_key_at(words, type, keys, i));
    for (size_t i = 0; i < n; i++) next[buckets[i] + 1]++;
    for (size_t bucket = 1; bucket < HK_SUBTREES; bucket++) next[bucket] += next[bucket - 1];
    for (size_t i = 0; i < n; i++) {
        size_t at = next[buckets[i]]++, ahead = hk_min(at + AHEAD, n - 1);
        hk_tree_key key = hk_tree_key_at(words, type, keys, i);
        __builtin_prefetch(origins + ahead, 1);
        __builtin_prefetch(grouped + ahead, 1);
        origins[at] = (uint32_t)i;
        grouped[at] = key.high;
        if (words == 2) grouped[n + at] = key.low;
    }
}

static void read_task(void *context, size_t task) {
    const read_job *job = context;
    const hk_tree_index *index = job->index;
    const hk_queue queue = {HK_CPU, HK_HOST};
    size_t first = task * job->task_queries, n = hk_min(job->task_queries, job->batch->n - first);
    size_t bytes = n * (index->words * sizeof(uint64_t) + sizeof(uint32_t) + 1);
    uint64_t *grouped = NULL;
    /* Without the memory to group them, the queries are answered as they come. */
    if (!job->splitters || hk_runtime_cpu.alloc_scratch(queue, bytes, &grouped) != HK_OK)
        return read_as_given(index, job->batch, first, first + n);
    hk_shape shape = {.key_bytes = index->words * sizeof(uint64_t), .row_bytes = answer_bytes(index, job->batch)};
    hk_batch slice = hk_batch_slice(&shape, job->batch, first, n);
    uint32_t *origins = (uint32_t *)(grouped + n * index->words);
    if (index->words == 1)
        group_queries(1, job, slice.keys.data, n, grouped, origins, (uint8_t *)(origins + n));
    else
        group_queries(2, job, slice.keys.data, n, grouped, origins, (uint8_t *)(origins + n));
    for (size_t at = 0; at < n; at += HK_SEEK_RUN) {
        query_run run = {grouped + at, grouped + n * (index->words - 1) + at, hk_min(HK_SEEK_RUN, n - at), 0,
                         origins + at};
        read_run(index, &slice, &run);
    }
    hk_runtime_cpu.free_scratch(queue, grouped);
}

static double scattered_share(const hk_tree *tree, hk_key_type type, const hk_batch *batch) {
    uint64_t leaves[HK_SAMPLE_CELLS] = {0};
    size_t scattered = 0;
    for (unsigned sample = 0; sample < HK_SAMPLES; sample += 2) {
        hk_tree_spot one = hk_seek_sample(tree, type, batch, sample),
                     other = hk_seek_sample(tree, type, batch, sample + 1);
        scattered += hk_sample_is_scattered(leaves, &one, other.parent);
        scattered += hk_sample_is_scattered(leaves, &other, one.parent);
    }
    return (double)scattered / HK_SAMPLES;
}

static bool choose_splitters(const hk_tree_index *index, const hk_batch *batch, double worthwhile,
                             hk_splitters *splitters) {
    uint64_t pass = hk_gate_enter(&index->state->gate, HK_READER);
    const hk_tree *tree = &index->state->tree;
    bool pays = worthwhile == 0 || scattered_share(tree, index->key, batch) >= worthwhile;
    for (unsigned i = 1; pays && i < HK_SUBTREES; i++) hk_choose_splitter(tree, splitters, i);
    hk_gate_leave(&index->state->gate, HK_READER, pass);
    return pays;
}

hk_status HK_ISA_NAME(hk_tree_cpu_read)(const hk_tree_index *index, hk_queue queue, hk_batch *batch,
                                        double worthwhile) {
    (void)queue;
    if (batch->rows.offsets) {
        size_t capacity = batch->rows.size;
        batch->rows.offsets[0] = 0;
        read_as_given(index, batch, 0, batch->n);
        batch->rows.size = (size_t)batch->rows.offsets[batch->n];
        return batch->rows.size > capacity ? HK_ESPACE : HK_OK;
    }
    hk_splitters splitters;
    size_t each = batch->lookup == HK_RANK ? TASK_QUERIES : hk_keys_a_task(&index->rows, batch, TASK_QUERIES);
    read_job job = {index, batch, each, NULL};
    if (batch->n && worthwhile <= 1 && choose_splitters(index, batch, worthwhile, &splitters)) {
        job.splitters = &splitters;
        job.task_queries = hk_min(hk_max(hk_ceil_div(batch->n, hk_thread_count()), TASK_QUERIES), MOST_GROUPED);
    }
    hk_parallel(hk_ceil_div(batch->n, job.task_queries), read_task, &job);
    return HK_OK;
}

HK_HD void find_ranges_of(unsigned words, const hk_ranges *ranges, size_t first, size_t end) {
    enum { RANGES = HK_SEEK_RUN / 2 };
    const hk_tree tree = hk_tree_of(ranges->state, words);
    for (; first < end; first += RANGES) {
        uint64_t highs[HK_SEEK_RUN], lows[HK_SEEK_RUN];
        hk_spots spots;
        hk_seeker seeker = {HK_WANT_RANK | HK_WANT_PARENT, highs, lows, 2 * hk_min(RANGES, end - first), &spots, 0};
        for (size_t i = 0; i < seeker.count; i++) {
            hk_tree_key key = hk_tree_key_at(words, ranges->key, i % 2 ? ranges->hi : ranges->lo, first + i / 2);
            highs[i] = key.high;
            lows[i] = key.low;
        }
        for (size_t i = 0; i < seeker.count; i += 2) {
            hk_seeker_advance(&tree, &seeker, i + 2);
            hk_tree_spot at_lo = hk_seeker_spot(&tree, &seeker, i), at_hi = hk_seeker_spot(&tree, &seeker, i + 1);
            hk_range_found(&tree, ranges, first + i / 2, &at_lo, hk_rank_past(&at_hi));
        }
    }
}

static void find_task(void *context, size_t task) {
    const hk_ranges *ranges = context;
    size_t first = task * TASK_QUERIES, end = hk_min(ranges->n, first + TASK_QUERIES);
    if (ranges->key == HK_KEY_PAIR)
        find_ranges_of(2, ranges, first, end);
    else
        find_ranges_of(1, ranges, first, end);
}

hk_status HK_ISA_NAME(hk_tree_cpu_find_ranges)(hk_queue queue, const hk_ranges *ranges) {
    (void)queue;
    hk_parallel(hk_ceil_div(ranges->n, TASK_QUERIES), find_task, (void *)ranges);
    return HK_OK;
}

/* Keyed reads on the CPU, and the ends of ranges. */
#include "tree/backends.h"
#include "tree/cpu_seek.h"
#include "tree/regroup.h"

#include <stdlib.h>

enum { TASK_QUERIES = 4096, GATE_QUERIES = 1024, MOST_GROUPED = 1 << 23 };

typedef struct {
    const hk_tree_index *index;
    const hk_batch *batch;
    size_t task_queries;
    const hk_splitters *splitters;
} read_job;

HK_HD void give_row(const hk_tree *tree, const hk_shape *rows, const hk_batch *batch, size_t item,
                    const hk_tree_answer *answer) {
    size_t bytes = batch->lookup == HK_RANK ? sizeof(int64_t) : rows->row_bytes;
    uint8_t *to = (uint8_t *)batch->rows.data;
    if (rows->storage == HK_INLINE || batch->lookup == HK_RANK)
        return hk_store_word(to + item * bytes, bytes, answer->found ? answer->payload : batch->fill);
    hk_span row = answer->found ? hk_tree_row(tree, rows, answer->payload) : (hk_span){0};
    /* Strings go on from the one before, and past the capacity are only measured. */
    size_t start = bytes ? item * bytes : (size_t)batch->rows.offsets[item];
    if (!bytes) batch->rows.offsets[item + 1] = (int64_t)(start + row.length);
    if (row.length && (bytes || start + row.length <= batch->rows.size))
        memcpy(to + start, row.data, row.length);
    else if (bytes)
        hk_row_fill(to + start, bytes, batch->fill);
}

/* Answers queries `first` to `first + count` of `keys`, in the batch's places `origins`, or if that is NULL their own.
 */
HK_HD void read_tile(const hk_tree *tree, const hk_tree_index *index, const hk_batch *batch, const void *keys,
                     size_t first, size_t count, const uint32_t *origins) {
    hk_tree_key queries[HK_SEEK_TILE];
    hk_tree_spot spots[HK_SEEK_TILE];
    hk_tree_answer answers[HK_SEEK_TILE];
    const hk_shape rows = index->rows;
    bool with_rows = hk_column_is_used(&batch->rows);
    for (size_t i = 0; i < count; i++) queries[i] = hk_tree_key_at(tree->words, index->key, keys, first + i);
    for (size_t i = 0; origins && with_rows && i < count; i++)
        __builtin_prefetch((uint8_t *)batch->rows.data + (size_t)origins[first + i] * rows.row_bytes, 1);
    hk_seek_many(tree, queries, count, spots);
    for (size_t i = 0; i < count; i++) {
        answers[i] = hk_tree_answer_at(tree, batch->lookup, queries[i], spots[i]);
        if (rows.storage == HK_INLINE || batch->lookup == HK_RANK || !with_rows || !answers[i].found) continue;
        const uint8_t *entry = rows.storage == HK_HEAP ? tree->store.entries + answers[i].payload
                                                       : hk_tree_row(tree, &rows, answers[i].payload).data;
        for (size_t at = 0; at <= hk_min(rows.row_bytes, 256); at += 64) __builtin_prefetch(entry + at);
    }
    for (size_t i = 0; i < count; i++) {
        size_t item = origins ? origins[first + i] : first + i;
        if (batch->mask) batch->mask[item] = answers[i].found;
        if (batch->nearest) hk_tree_key_store(tree->words, index->key, batch->nearest, item, answers[i].key);
        if (with_rows) give_row(tree, &rows, batch, item, &answers[i]);
    }
}

HK_HD void read_run_of(unsigned words, const hk_tree_index *index, const hk_batch *given, const void *keys,
                       size_t first, size_t end, const uint32_t *origins) {
    const hk_batch batch = *given;
    while (first < end) {
        uint64_t pass = hk_gate_enter(&index->state->gate, HK_READER);
        const hk_tree tree = hk_tree_of(index->state, words);
        for (size_t stop = hk_min(end, first + GATE_QUERIES); first < stop; first += HK_SEEK_TILE)
            read_tile(&tree, index, &batch, keys, first, hk_min(HK_SEEK_TILE, stop - first), origins);
        hk_gate_leave(&index->state->gate, HK_READER, pass);
    }
}

static void read_run(const hk_tree_index *index, const hk_batch *batch, const void *keys, size_t first, size_t end,
                     const uint32_t *origins) {
    if (index->words == 1)
        read_run_of(1, index, batch, keys, first, end, origins);
    else
        read_run_of(2, index, batch, keys, first, end, origins);
}

/* Sorts n queries into their buckets, noting where each came from. */
HK_HD void group_queries(unsigned words, const read_job *job, const uint64_t *keys, size_t n,
                         uint64_t *restrict grouped, uint32_t *restrict origins, uint8_t *restrict buckets) {
    uint32_t next[HK_SUBTREES + 1] = {0};
    hk_key_type type = job->index->key;
    for (size_t i = 0; i < n; i++)
        buckets[i] = (uint8_t)hk_bucket_of(job->splitters, words, hk_tree_key_at(words, type, keys, i));
    for (size_t i = 0; i < n; i++) next[buckets[i] + 1]++;
    for (size_t bucket = 1; bucket < HK_SUBTREES; bucket++) next[bucket] += next[bucket - 1];
    for (size_t i = 0; i < n; i++) {
        size_t at = next[buckets[i]]++;
        origins[at] = (uint32_t)i;
        memcpy(grouped + at * words, keys + i * words, words * sizeof *keys);
    }
}

static void read_task(void *context, size_t task) {
    const read_job *job = context;
    const hk_tree_index *index = job->index;
    size_t first = task * job->task_queries, n = hk_min(job->task_queries, job->batch->n - first);
    size_t bytes = n * (index->words * sizeof(uint64_t) + sizeof(uint32_t) + 1);
    uint64_t *grouped = NULL;
    /* Without the memory to group them, the queries are answered as they come. */
    if (!job->splitters || hk_runtime_cpu.alloc(bytes, &grouped) != HK_OK)
        return read_run(index, job->batch, job->batch->keys.data, first, first + n, NULL);
    hk_shape shape = {.key_bytes = index->words * sizeof(uint64_t),
                      .row_bytes = job->batch->lookup == HK_RANK ? sizeof(int64_t) : index->rows.row_bytes};
    hk_batch slice = hk_batch_slice(&shape, job->batch, first, n);
    uint32_t *origins = (uint32_t *)(grouped + n * index->words);
    if (index->words == 1)
        group_queries(1, job, slice.keys.data, n, grouped, origins, (uint8_t *)(origins + n));
    else
        group_queries(2, job, slice.keys.data, n, grouped, origins, (uint8_t *)(origins + n));
    read_run(index, &slice, grouped, 0, n, origins);
    hk_runtime_cpu.free(grouped, bytes);
}

static double scattered_share(const hk_tree *tree, hk_key_type type, const hk_batch *batch) {
    uint32_t leaves[HK_SAMPLE_CELLS] = {0}, parent = 0;
    size_t scattered = 0;
    for (unsigned sample = 0; sample < HK_SAMPLES; sample++) {
        hk_tree_key key = hk_tree_key_at(tree->words, type, batch->keys.data, hk_sampled_query(batch->n, sample));
        hk_tree_spot spot = hk_tree_seek(tree, key, 0, HK_AT_ONCE);
        unsigned probe = 0;
        while (leaves[hk_sample_cell(spot.node, probe)] && leaves[hk_sample_cell(spot.node, probe)] != spot.node)
            probe++;
        uint32_t *cell = &leaves[hk_sample_cell(spot.node, probe)];
        scattered += sample % 2 && !*cell && spot.parent != parent;
        *cell = spot.node;
        parent = spot.parent;
    }
    return 2.0 * (double)scattered / HK_SAMPLES;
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
        read_run(index, batch, batch->keys.data, 0, batch->n, NULL);
        batch->rows.size = (size_t)batch->rows.offsets[batch->n];
        return batch->rows.size > capacity ? HK_ESPACE : HK_OK;
    }
    hk_splitters splitters;
    read_job job = {index, batch, TASK_QUERIES, NULL};
    if (batch->n && worthwhile <= 1 && choose_splitters(index, batch, worthwhile, &splitters)) {
        job.splitters = &splitters;
        job.task_queries = hk_min(hk_max(hk_ceil_div(batch->n, hk_thread_count()), TASK_QUERIES), MOST_GROUPED);
    }
    hk_parallel(hk_ceil_div(batch->n, job.task_queries), read_task, &job);
    return HK_OK;
}

HK_HD void find_ranges_of(unsigned words, const hk_ranges *ranges, size_t first, size_t end) {
    enum { RANGES = HK_SEEK_TILE / 2 };
    const hk_tree tree = hk_tree_of(ranges->state, words);
    for (; first < end; first += RANGES) {
        hk_tree_key ends[HK_SEEK_TILE];
        hk_tree_spot spots[HK_SEEK_TILE];
        size_t count = hk_min(RANGES, end - first);
        for (size_t i = 0; i < 2 * count; i++)
            ends[i] = hk_tree_key_at(words, ranges->key, i % 2 ? ranges->hi : ranges->lo, first + i / 2);
        hk_seek_many(&tree, ends, 2 * count, spots);
        for (size_t i = 0; i < count; i++)
            hk_range_found(&tree, ranges, first + i, &spots[2 * i], hk_rank_past(&spots[2 * i + 1]));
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

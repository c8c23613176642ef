/* A write's scratch memory, and its room. edit.h says how it goes. */
#include "tree/tree.h"

static hk_status alloc_edits(hk_queue queue, unsigned words, size_t count, hk_edits *edits) {
    size_t each = sizeof(hk_edit) + (words - 1) * sizeof(uint64_t);
    HK_TRY(hk_runtime_of(queue.device)->alloc_scratch(queue, count * each, &edits->list));
    edits->lows = (uint64_t *)(edits->list + count);
    return HK_OK;
}

static hk_status run(const hk_tree_index *index, hk_queue queue, hk_tree_write *job, hk_write_tally *tally) {
    if (job->only_overwrites || (job->trial && index->backend->tries_without_edits))
        return index->backend->write(index, queue, job, tally);
    /* A key can split a leaf in two, and a GPU lists such pieces among the edits of the leaves. */
    size_t n = job->batch.n, upper = job->trial ? 0 : hk_min(2 * n, index->room.nodes);
    size_t even = job->most_edits = n + hk_min(n, upper);
    hk_edits all;
    HK_TRY(alloc_edits(queue, index->words, even + upper, &all));
    job->edits[0] = all;
    job->edits[1] = (hk_edits){all.list + even, all.lows + (index->words - 1) * even};
    hk_status status = index->backend->write(index, queue, job, tally);
    hk_runtime_of(queue.device)->free_scratch(queue, all.list);
    return status;
}

/* Finds out what the write needs, by a trial. */
static hk_status make_room(hk_tree_index *index, hk_queue queue, hk_tree_write *job) {
    hk_write_tally tally;
    size_t bytes = job->batch.n * index->backend->finding_bytes;
    if (bytes) HK_TRY(hk_runtime_of(queue.device)->alloc_scratch(queue, bytes, &job->findings));
    job->trial = true;
    HK_TRY(run(index, queue, job, &tally));
    job->trial = false;
    job->only_overwrites = !tally.keys;
    size_t heap_bytes = hk_heap_bound(&index->rows, job->batch.n, job->batch.rows.size);
    if (hk_tree_surely_fits(index, tally.keys, heap_bytes)) return HK_OK;
    size_t nodes = tally.taken + hk_tree_inner_need(hk_tree_usage_bound(index).nodes, tally.taken);
    return hk_tree_make_room(index, queue, (hk_tree_room){nodes, tally.keys, heap_bytes});
}

static hk_tree_usage with_write(const hk_tree_index *index, hk_write_op op, const hk_batch *batch) {
    hk_tree_usage demand = index->demand;
    if (op == HK_DELETE) return demand;
    demand.keys += batch->n;
    demand.weight += batch->n; /* A new root adds its shortfall, but there is only ever one, and spare nodes for it. */
    demand.nodes += 2 * batch->n + hk_tree_inner_need(index->room.nodes, 2 * batch->n);
    demand.heap_bytes += hk_heap_bound(&index->rows, batch->n, batch->rows.size);
    return demand;
}

static hk_status write_sorted(hk_tree_index *index, hk_queue queue, hk_tree_write *job, size_t sums, bool checked) {
    const hk_batch *batch = &job->batch;
    if (!checked) HK_TRY(index->backend->check(index, queue, job));
    job->sorted.may_wait = !hk_tree_has_room(index, job->op, batch);
    HK_TRY(index->backend->sort(queue, index->key, batch->keys.data, batch->n, &job->sorted));
    if (job->sorted.cargo) job->batch.rows.data = (void *)job->sorted.cargo->rows;
    if (job->sorted.may_wait) HK_TRY(make_room(index, queue, job));
    if (sums) HK_TRY(index->backend->steps->sum_chunk(queue, job, sums));
    job->demand = with_write(index, job->op, batch);
    HK_TRY(run(index, queue, job, NULL));
    hk_atomic_store(&index->demand.keys, job->demand.keys);
    index->demand.weight = job->demand.weight;
    index->demand.nodes = job->demand.nodes;
    index->demand.heap_bytes = job->demand.heap_bytes;
    return HK_OK;
}

hk_status hk_tree_write_batch(hk_tree_index *index, hk_queue queue, hk_write_op op, const hk_batch *batch,
                              bool checked) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    /* A CPU thread adds up a key's duplicates faster than it could have sorted them. */
    size_t n = batch->n, sums = op == HK_ADD && queue.device != HK_CPU ? n / HK_SUM_CHUNK * index->rows.numbers : 0;
    hk_tree_write job = {.state = index->state,
                         .report = index->report,
                         .serial = ++index->writes,
                         .rows = index->rows,
                         .op = op,
                         .batch = *batch};
    /* A mask needs the batch's own numbers. */
    bool has_cargo = index->backend->cargo_from && n >= index->backend->cargo_from && op != HK_DELETE &&
                     index->rows.storage == HK_INLINE && !batch->mask;
    size_t words = n * (index->words + has_cargo) + sums;
    HK_TRY(runtime->alloc_scratch(queue, words * sizeof(uint64_t) + n * sizeof(uint32_t), &job.sorted.highs));
    job.sorted.lows = job.sorted.highs + n;
    job.chunk_sums = job.sorted.highs + n * index->words;
    hk_cargo cargo = {batch->rows.data, job.chunk_sums + sums, index->rows.row_bytes};
    job.sorted.cargo = has_cargo ? &cargo : NULL;
    job.sorted.items = (uint32_t *)(job.sorted.highs + words);
    hk_status status = write_sorted(index, queue, &job, sums, checked);
    if (job.findings) runtime->free_scratch(queue, job.findings);
    runtime->free_scratch(queue, job.sorted.highs);
    return status;
}

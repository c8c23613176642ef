/* The order of an admission's steps, and their memory. */
#include "hash/admission.h"

/* Sampling 16 keys for each that may leave keeps within 1% of exact LRU's hits. */
enum { SAMPLED_A_KEY = 16, FEWEST_SAMPLED = 128 };

static hk_status run(const hk_admission *job, hk_queue queue, hk_admission_step step, size_t items) {
    return items ? HK_BACKEND(queue.device, hk_admission)->run(queue, job, step, items) : HK_OK;
}

static void plan_sample(hk_admission *job) {
    size_t lines = hk_slot_count(&job->table.layout) / HK_LINE_SLOTS;
    size_t wanted = job->batch.n * SAMPLED_A_KEY + FEWEST_SAMPLED;
    job->stride = job->limit <= HK_EXACT_CAPACITY ? 1 : hk_max(job->limit / wanted, 1);
    job->samples = hk_ceil_div(lines, job->stride) * HK_LINE_SLOTS;
    job->candidates = hk_min(hk_min(job->batch.n, job->limit), job->samples);
}

static hk_status alloc_arrays(hk_admission *job, hk_queue queue) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    size_t n = job->batch.n, elected = job->op == HK_UPDATE ? 0 : n;
    job->election = hk_full_election(elected);
    size_t zeroed = sizeof *job->tally + (job->election.cells + elected) * sizeof(uint64_t);
    size_t words = n + (job->lists ? n : 0) + (job->limit ? n : 0) + job->candidates;
    size_t bytes = zeroed + words * sizeof(uint64_t) + (job->samples + job->candidates) * sizeof(uint32_t) + n;
    HK_TRY(runtime->alloc_scratch(queue, bytes, &job->tally));
    job->election.set = (uint64_t *)(job->tally + 1);
    job->leads = job->election.set + job->election.cells;
    job->links = job->leads + elected;
    job->next = job->links + n;
    job->refusals = job->next + (job->lists ? n : 0);
    job->best = (int64_t *)(job->refusals + (job->limit ? n : 0));
    job->ranks = (uint32_t *)(job->best + job->candidates);
    job->best_ranks = job->ranks + job->samples;
    if (!job->batch.mask) job->batch.mask = (uint8_t *)(job->best_ranks + job->candidates);
    return runtime->fill(queue, job->tally, 0, zeroed);
}

static hk_status choose_leavers(hk_admission *job, hk_queue queue) {
    if (queue.device == HK_CPU && !hk_excess_keys(job)) job->limit = job->candidates = 0;
    if (!job->limit) return HK_OK;
    HK_TRY(run(job, queue, HK_STEP_RANK, job->samples));
    HK_TRY(run(job, queue, HK_STEP_SHIELD, job->batch.n));
    HK_TRY(hk_topk(job->ranks, HK_UINT32, 1, job->samples, job->candidates, job->best_ranks, job->best, NULL,
                   queue.stream));
    return run(job, queue, HK_STEP_REFUSE, job->batch.n);
}

static hk_status give_leavers(hk_admission *job, hk_queue queue, hk_batch *out) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_admission_tally tally;
    HK_TRY(runtime->copy(queue, &tally, job->tally, sizeof tally));
    HK_TRY(runtime->stream_wait(queue.stream));
    job->leaving = *out;
    out->n = tally.victims + tally.refused;
    if (!hk_column_is_used(&out->keys) && !hk_column_is_used(&out->rows)) return HK_OK;
    if (out->n > job->leaving.n) return HK_ESPACE;
    if (out->keys.offsets || out->rows.offsets) HK_TRY(run(job, queue, HK_STEP_MEASURE, out->n));
    HK_TRY(hk_column_sum_lengths(queue, &out->keys, out->n));
    HK_TRY(hk_column_sum_lengths(queue, &out->rows, out->n));
    if (out->keys.size > job->leaving.keys.size || out->rows.size > job->leaving.rows.size) return HK_ESPACE;
    return run(job, queue, HK_STEP_EMIT, out->n * job->team);
}

hk_status hk_admission_begin(hk_admission *job, const hk_hash_index *index, hk_queue queue, hk_write_op op,
                             const hk_batch *batch, bool checked, size_t limit) {
    const hk_admission_backend *backend = HK_BACKEND(queue.device, hk_admission);
    *job = (hk_admission){.table = index->table,
                          .state = index->state,
                          .batch = *batch,
                          .op = op,
                          .limit = limit,
                          .lists = limit && batch->evicted,
                          .salt = hk_random_at(index->table.seed, index->writes),
                          .team = backend->team};
    job->batch.masked = true;
    if (limit) plan_sample(job);
    HK_TRY(alloc_arrays(job, queue));
    if (!checked && hk_batch_needs_check(&job->table.shape, true, true))
        HK_TRY(backend->check(queue, job, &index->report->write_fault));
    HK_TRY(run(job, queue, HK_STEP_CLASSIFY, batch->n));
    HK_TRY(choose_leavers(job, queue));
    HK_TRY(run(job, queue, HK_STEP_DECIDE, batch->n));
    return job->lists ? give_leavers(job, queue, batch->evicted) : HK_OK;
}

hk_status hk_admission_evict(const hk_admission *job, hk_queue queue) {
    return job ? run(job, queue, HK_STEP_REMOVE, job->candidates) : HK_OK;
}

void hk_admission_end(hk_admission *job, hk_queue queue) {
    hk_runtime_of(queue.device)->free_scratch(queue, job->tally);
}

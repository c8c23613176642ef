/* Admission comes before a write that may not store every item: it fills in the batch's mask, and chooses the keys that
 * leave to make room. It is a series of steps, each taken for every item by either back end, and no step needs the host
 * to know what an earlier one found. Until HK_STEP_REMOVE the table is unchanged.
 *
 * The keys that leave are the stalest of a sample: one 128-byte line of slots from each stratum of `stride` lines. */
#ifndef HK_HASH_ADMISSION_H
#define HK_HASH_ADMISSION_H

#include "hash/hash.h"

#ifdef __CUDACC__
#include "rows/copy.cuh"
#endif

typedef enum {
    HK_STEP_CLASSIFY, /* each item: finds its slot, or elects one of its absent key's items */
    HK_STEP_RANK,     /* each sampled slot: how stale it is */
    HK_STEP_SHIELD,   /* each item: takes its slot out of the sample. A top-k of the ranks follows. */
    HK_STEP_REFUSE,   /* each item: turns new keys away, if too few can leave */
    HK_STEP_DECIDE,   /* each item: sets the mask */
    HK_STEP_MEASURE,  /* each key that leaves: the lengths of its strings */
    HK_STEP_EMIT,     /* a team for each key that leaves: copies it out */
    HK_STEP_REMOVE,   /* each candidate, as a writer inside the gate */
} hk_admission_step;

/* Starts as zeros. */
typedef struct {
    hk_hash_counts incoming; /* its keys are the batch's distinct absent ones */
    uint64_t stored;         /* keys, before the write */
    uint64_t now, rejected, tickets;
    uint64_t victims, refused; /* known from HK_STEP_DECIDE on */
} hk_admission_tally;

/* An item's link is HK_LINK_STORED with its slot's number; or else its key's elected item. */
#define HK_LINK_STORED (1ull << 63)
#define HK_LEAD_REFUSED (1ull << 63)

struct hk_admission {
    hk_hash table;
    hk_hash_state *state;
    hk_batch batch, leaving;
    hk_write_op op;
    size_t limit; /* on keys; 0 if none can have to leave */
    hk_admission_tally *tally;
    hk_election election;
    uint64_t *links;
    /* For an elected item: n less its key's first item for HK_INSERT, one more than the last for HK_PUT, and for HK_ADD
     * the start of a list that goes on through `next`. The last two only if `lists`. HK_LEAD_REFUSED may be added. */
    uint64_t *leads, *next;
    bool lists;
    uint64_t *refusals; /* elected items */
    uint64_t salt;
    size_t stride, samples, candidates;
    uint32_t *ranks, *best_ranks; /* 0 for a slot that cannot leave */
    int64_t *best;
    unsigned team;
};

enum { HK_LINE_SLOTS = 2 * HK_BUCKET_SLOTS };

/* May be past the last slot. */
HK_HD size_t hk_sampled_slot(const hk_admission *job, size_t sample) {
    size_t stratum = sample / HK_LINE_SLOTS;
    size_t line = stratum * job->stride + hk_mul_high(hk_mix(job->salt + stratum), job->stride);
    return line * HK_LINE_SLOTS + sample % HK_LINE_SLOTS;
}

HK_HD size_t hk_excess_keys(const hk_admission *job) {
    size_t keys = job->tally->stored + job->tally->incoming.keys;
    return job->limit && keys > job->limit ? keys - job->limit : 0;
}

/* How many of the candidates, which are in order, leave. */
HK_HD size_t hk_victim_count(const hk_admission *job) {
    size_t low = 0, high = hk_min(hk_excess_keys(job), job->candidates);
    if (!high || job->best_ranks[high - 1]) return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (job->best_ranks[middle])
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* On a GPU the whole warp calls. */
HK_HD void hk_admission_classify(const hk_admission *job, bool mine, size_t i, hk_hash_counts *change) {
    hk_key key = {0, {NULL, 0}};
    if (mine) key = hk_key_at(&job->table, &job->batch, i);
    hk_spot spot = hk_hash_seek(&job->table, mine, key, HK_TO_READ);
    if (!mine) return;
    if (i == 0) {
        job->tally->stored = hk_atomic_load(&job->state->counts.keys);
        job->tally->now = hk_usage_now(&job->table.shape, &job->state->usage);
    }
    if (spot.outcome == HK_STORED || job->op == HK_UPDATE) {
        job->links[i] =
            spot.outcome == HK_STORED ? HK_LINK_STORED | (uint64_t)(spot.slot - job->table.layout.slots) : 0;
        return;
    }
    size_t elected = job->links[i] = hk_elect(&job->election, &job->table, &job->batch, key, i);
    change->keys += elected == i;
    if (job->op == HK_INSERT)
        hk_atomic_raise(&job->leads[elected], job->batch.n - i);
    else if (job->lists && job->op == HK_PUT)
        hk_atomic_raise(&job->leads[elected], i + 1);
    else if (job->lists)
        job->next[i] = hk_atomic_exchange(&job->leads[elected], i + 1);
}

/* Of a used slot. Ties fall at random. If they went to the lower slot, the keys would crowd into the higher ones. */
HK_HD uint32_t hk_slot_rank(const hk_admission *job, size_t slot, uint32_t now) {
    uint64_t payload = hk_atomic_load(&job->table.layout.slots[slot].payload);
    uint32_t lot = (uint32_t)hk_mul_high(hk_mix(job->salt ^ slot), 255) + 1;
    return hk_staleness(&job->table.shape, payload, now) << 8 | lot;
}

HK_HD void hk_admission_rank(const hk_admission *job, size_t sample) {
    const hk_hash_layout *layout = &job->table.layout;
    size_t slot = hk_sampled_slot(job, sample);
    bool used =
        hk_excess_keys(job) && slot < hk_slot_count(layout) && hk_word_is_used(layout, layout->slots[slot].word);
    job->ranks[sample] = used ? hk_slot_rank(job, slot, (uint32_t)job->tally->now) : 0;
}

HK_HD void hk_admission_shield(const hk_admission *job, size_t i) {
    if (!(job->links[i] & HK_LINK_STORED) || !hk_excess_keys(job)) return;
    size_t slot = job->links[i] - HK_LINK_STORED;
    size_t sample = slot / HK_LINE_SLOTS / job->stride * HK_LINE_SLOTS + slot % HK_LINE_SLOTS;
    if (hk_sampled_slot(job, sample) != slot) return;
#ifdef __CUDA_ARCH__
    job->ranks[sample] = 0;
#else
    __atomic_store_n(&job->ranks[sample], 0, __ATOMIC_RELAXED); /* duplicates do the same */
#endif
}

HK_HD void hk_admission_refuse(const hk_admission *job, size_t i) {
    size_t shortfall = hk_excess_keys(job) - hk_victim_count(job);
    if (!shortfall || job->links[i] != i || hk_atomic_load(&job->tally->tickets) >= shortfall) return;
    uint64_t ticket = hk_atomic_fetch_add(&job->tally->tickets, 1);
    if (ticket >= shortfall) return;
    job->refusals[ticket] = i;
    job->leads[i] |= HK_LEAD_REFUSED;
}

HK_HD void hk_admission_decide(const hk_admission *job, size_t i) {
    uint64_t link = job->links[i];
    if (link & HK_LINK_STORED || job->op == HK_UPDATE)
        job->batch.mask[i] = link & HK_LINK_STORED && job->op != HK_INSERT;
    else
        job->batch.mask[i] =
            job->op == HK_INSERT ? job->leads[link] == job->batch.n - i : !(job->leads[link] & HK_LEAD_REFUSED);
    if (i != 0) return;
    job->tally->victims = hk_victim_count(job);
    job->tally->refused = hk_excess_keys(job) - job->tally->victims;
}

HK_HD hk_spot hk_victim_spot(const hk_admission *job, size_t victim) {
    hk_slot *slot = job->table.layout.slots + hk_sampled_slot(job, (size_t)job->best[victim]);
    uint64_t word = hk_atomic_load(&slot->word);
    hk_spot spot = {HK_STORED, hk_word_probe(&job->table.layout, word), slot, word, hk_atomic_load(&slot->payload)};
    return spot;
}

typedef struct {
    hk_key key;
    hk_span row;
    uint64_t addends; /* 0, or for a refused add the start of the list of items whose sum is the row */
} hk_leaver;

/* The victims come first, then the keys refused. */
HK_HD hk_leaver hk_leaver_at(const hk_admission *job, size_t number) {
    const hk_hash *table = &job->table;
    hk_leaver leaver;
    if (number < job->tally->victims) {
        hk_spot spot = hk_victim_spot(job, number);
        hk_entry entry = hk_store_entry(&table->shape, &table->layout.store, spot.payload);
        leaver.key.hash = hk_slot_hash(&table->layout, (size_t)(spot.slot - table->layout.slots), spot.word);
        leaver.key.string = entry.key;
        leaver.row = entry.row;
        leaver.addends = 0;
        return leaver;
    }
    uint64_t lead = job->leads[job->refusals[number - job->tally->victims]] - HK_LEAD_REFUSED;
    size_t item = job->op == HK_INSERT ? job->batch.n - lead : lead - 1;
    leaver.key = hk_key_at(table, &job->batch, item);
    leaver.row = hk_batch_row(&table->shape, &job->batch, item);
    leaver.addends = job->op == HK_ADD ? lead : 0;
    return leaver;
}

HK_HD void hk_admission_measure(const hk_admission *job, size_t number) {
    hk_leaver leaver = hk_leaver_at(job, number);
    if (job->leaving.keys.offsets) job->leaving.keys.offsets[number + 1] = (int64_t)leaver.key.string.length;
    if (job->leaving.rows.offsets) job->leaving.rows.offsets[number + 1] = (int64_t)leaver.row.length;
}

HK_HD uint8_t *hk_column_place(const hk_bytes *column, size_t number, size_t length) {
    return (uint8_t *)column->data + (column->offsets ? (size_t)column->offsets[number] : number * length);
}

HK_HD void hk_emit_share(const hk_bytes *column, size_t number, hk_span item, unsigned member, unsigned team) {
    if (!column->data || !item.length) return;
#ifdef __CUDA_ARCH__
    hk_move_bytes(hk_column_place(column, number, item.length), item.data, item.length, member, team);
#else
    (void)member, (void)team;
    memcpy(hk_column_place(column, number, item.length), item.data, item.length);
#endif
}

HK_HD void hk_admission_emit(const hk_admission *job, size_t number, unsigned member) {
    const hk_shape *shape = &job->table.shape;
    hk_leaver leaver = hk_leaver_at(job, number);
    if (hk_store_keeps_key(shape))
        hk_emit_share(&job->leaving.keys, number, leaver.key.string, member, job->team);
    else if (job->leaving.keys.data && member == 0)
        ((uint64_t *)job->leaving.keys.data)[number] = hk_word_key_of_hash(job->table.seed, leaver.key.hash);
    if (!leaver.addends) hk_emit_share(&job->leaving.rows, number, leaver.row, member, job->team);
    for (size_t c = member; leaver.addends && job->leaving.rows.data && c < shape->numbers; c += job->team) {
        uint64_t sum = 0;
        for (uint64_t after = leaver.addends; after; after = job->next[after - 1])
            sum = hk_add_wide(shape->dtype, sum,
                              hk_load_wide(shape->dtype, job->batch.rows.data, (after - 1) * shape->numbers + c));
        hk_store_wide(shape->dtype, job->leaving.rows.data, number * shape->numbers + c, sum);
    }
}

HK_HD void hk_admission_remove(const hk_admission *job, size_t victim, hk_hash_counts *change) {
    const hk_admission_tally *tally = job->tally;
    if (victim == 0) hk_atomic_add(&job->state->usage.evictions, tally->victims + tally->refused);
    if (victim >= tally->victims) return;
    hk_spot spot = hk_victim_spot(job, victim);
    hk_spot_remove(&job->table, &spot, change);
    if (job->table.shape.storage != HK_RECORDS) return;
    change->keys--;
    hk_record_give(&job->table.shape, &job->table.layout.store, tally->stored - 1 - victim, spot.payload);
}

/* Where a step's changes are added up. */
HK_HD hk_hash_counts *hk_admission_totals(const hk_admission *job, hk_admission_step step) {
    return step == HK_STEP_CLASSIFY ? &job->tally->incoming : &job->state->counts;
}

/* On a GPU the whole warp calls. A batch with a bad key or row has nothing admitted. */
HK_HD void hk_admission_take(const hk_admission *job, hk_admission_step step, bool mine, size_t i,
                             hk_hash_counts *change) {
    if (job->tally->rejected && step != HK_STEP_RANK) {
        if (mine && step == HK_STEP_DECIDE) job->batch.mask[i] = 0;
        return;
    }
    if (step == HK_STEP_CLASSIFY) hk_admission_classify(job, mine, i, change);
    if (!mine) return;
    if (step == HK_STEP_RANK) hk_admission_rank(job, i);
    if (step == HK_STEP_SHIELD) hk_admission_shield(job, i);
    if (step == HK_STEP_REFUSE) hk_admission_refuse(job, i);
    if (step == HK_STEP_DECIDE) hk_admission_decide(job, i);
    if (step == HK_STEP_MEASURE) hk_admission_measure(job, i);
    if (step == HK_STEP_EMIT) hk_admission_emit(job, i / job->team, (unsigned)(i % job->team));
    if (step == HK_STEP_REMOVE) hk_admission_remove(job, i, change);
}

typedef struct {
    unsigned team; /* threads that copy one row */
    /* Queues a check of the batch, which may set tally->rejected. NULL where input is always checked beforehand. */
    hk_status (*check)(hk_queue queue, const hk_admission *job, uint32_t *fault);
    hk_status (*run)(hk_queue queue, const hk_admission *job, hk_admission_step step, size_t items);
} hk_admission_backend;
HK_EXTERN const hk_admission_backend hk_admission_cpu, hk_admission_cuda;
HK_EXTERN hk_status hk_admission_cuda_load(void);

/* Takes the steps before HK_STEP_REMOVE; `limit` is as above. job->batch is then what to write, as a checked batch.
 * If batch->evicted is set, it waits, fills that in as copy_out would, and may give HK_ESPACE.
 * hk_admission_end always follows, after the write. */
HK_EXTERN hk_status hk_admission_begin(hk_admission *job, const hk_hash_index *index, hk_queue queue, hk_write_op op,
                                       const hk_batch *batch, bool checked, size_t limit);
HK_EXTERN void hk_admission_end(hk_admission *job, hk_queue queue);

/* Removes the keys that were chosen. A write calls this once nothing more can fail. NULL is fine. */
HK_EXTERN hk_status hk_admission_evict(const hk_admission *job, hk_queue queue);

#endif

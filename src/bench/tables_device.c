/* Cases whose arrays are on the table's device. */
#include "bench/tables.h"

enum { CHURN_ROUNDS = 64, REFILL_REPEATS = 5, LARGE_REPEATS = 9, SMALL_REPEATS = 400, SMALL_KEYS = 1 << 16 };

static size_t repeats_for(const hk_rig *rig) { return rig->current->n <= SMALL_KEYS ? SMALL_REPEATS : LARGE_REPEATS; }

static hk_status time_step(hk_rig *rig, hk_bench_step *prepare, hk_bench_step *call, size_t repeats) {
    return hk_bench_time(rig->bench, prepare, call, &rig->batch, repeats, &rig->result.timing);
}

static hk_status swap(void *context) {
    const hk_rig_batch *batch = context;
    return batch->rig->backend->swap(batch->queue, &batch->sample, batch->rig->records);
}

hk_status hk_rig_raise_floor(hk_rig *rig, hk_bench_step *prepare, hk_bench_step *floor) {
    hk_timing timing;
    if (!rig->records.words) HK_TRY(hk_rig_need_records(rig));
    HK_TRY(hk_bench_time(rig->bench, prepare, floor, &rig->batch, repeats_for(rig), &timing));
    rig->result.floor_us = fmax(rig->result.floor_us, timing.median_us);
    return HK_OK;
}

/* A write must move its rows and, on a GPU, claim a slot for each. Repeated keys need neither, so Zipf has no floor. */
static hk_status time_write_floor(hk_rig *rig) {
    if (rig->current->draw == HK_DRAW_ZIPF) return HK_OK;
    rig->batch.sample.draw = HK_DRAW_UNIFORM;
    HK_TRY(hk_rig_raise_floor(rig, hk_rig_next_keys, hk_rig_gather));
    return rig->backend->swap ? hk_rig_raise_floor(rig, hk_rig_next_keys, swap) : HK_OK;
}

hk_status hk_rig_expect_keys(hk_rig *rig, size_t keys) {
    hk_table_stats stats;
    HK_TRY(hk_rig_measure(rig, &stats));
    if (stats.keys != keys) return hk_fail(HK_EDEVICE, "the table holds %zu keys, not %zu", stats.keys, keys);
    (void)snprintf(rig->note, sizeof rig->note, "%.1f B a key",
                   (double)stats.memory_bytes / (double)hk_max(keys, rig->current->shape->keys));
    return HK_OK;
}

static hk_status time_gets(hk_rig *rig, hk_rows_kind expected) {
    hk_bench_step *prepare = rig->current->fresh ? hk_rig_next_keys : NULL;
    HK_TRY(hk_rig_expect_keys(rig, rig->current->shape->keys));
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, expected));
    HK_TRY(time_step(rig, prepare, hk_rig_get, repeats_for(rig)));
    HK_TRY(hk_rig_check(&rig->batch, expected));
    return hk_rig_raise_floor(rig, prepare, hk_rig_gather);
}

hk_status hk_time_hits(hk_rig *rig) {
    HK_TRY(hk_rig_need_table(rig));
    return time_gets(rig, HK_ROWS_PLAIN);
}

hk_status hk_time_misses(hk_rig *rig) {
    HK_TRY(hk_rig_need_table(rig));
    rig->batch.sample.first = rig->current->shape->keys;
    return time_gets(rig, HK_ROWS_NONE);
}

/* Each round deletes the oldest keys and puts as many new ones. */
hk_status hk_time_churned_misses(hk_rig *rig) {
    hk_sample *sample = &rig->batch.sample;
    size_t keys = rig->current->shape->keys, oldest = 0;
    HK_TRY(hk_rig_need_table(rig));
    rig->intact = NULL;
    for (int round = 0; round < CHURN_ROUNDS; round++, oldest += sample->n) {
        HK_TRY(hk_rig_write_ids(&rig->batch, oldest, hk_rig_delete));
        HK_TRY(hk_rig_write_ids(&rig->batch, oldest + keys, hk_rig_put));
    }
    sample->draw = HK_DRAW_UNIFORM;
    sample->first = oldest;
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, HK_ROWS_PLAIN));
    sample->first = oldest + keys;
    return time_gets(rig, HK_ROWS_NONE);
}

static hk_status refill_all_but_batch(void *context) {
    const hk_rig_batch *batch = context;
    return hk_rig_fill(batch->rig, batch->sample.first);
}

hk_status hk_time_inserts(hk_rig *rig) {
    hk_rig_batch *batch = &rig->batch;
    size_t keys = rig->current->shape->keys;
    hk_table_stats before, after;
    HK_TRY(hk_rig_fill(rig, keys - batch->sample.n));
    HK_TRY(hk_rig_measure(rig, &before));
    HK_TRY(hk_rig_write_ids(batch, keys - batch->sample.n, hk_rig_put));
    HK_TRY(hk_rig_measure(rig, &after));
    HK_TRY(hk_rig_look_up_and_check(batch, HK_ROWS_PLAIN));
    HK_TRY(time_step(rig, refill_all_but_batch, hk_rig_put, REFILL_REPEATS));
    HK_TRY(hk_rig_expect_keys(rig, keys));
    if (after.rebuilds > before.rebuilds) rig->result.note = "includes making room for strings";
    rig->intact = rig->current->shape;
    batch->sample.first = 0;
    return time_write_floor(rig);
}

/* Lets the table learn that the last write added no key. */
static hk_status settle(void *context) { return hk_table_sync(((hk_rig_batch *)context)->rig->table); }

static hk_status time_updates(hk_rig *rig, hk_bench_step *write, hk_rows_kind given, hk_rows_kind expected) {
    HK_TRY(hk_rig_need_table(rig));
    rig->intact = NULL;
    HK_TRY(hk_rig_generate(&rig->batch, given));
    HK_TRY(write(&rig->batch));
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, expected));
    HK_TRY(time_step(rig, settle, write, repeats_for(rig)));
    HK_TRY(hk_rig_expect_keys(rig, rig->current->shape->keys));
    return time_write_floor(rig);
}

hk_status hk_time_overwrites(hk_rig *rig) { return time_updates(rig, hk_rig_put, HK_ROWS_NUMBERED, HK_ROWS_NUMBERED); }

hk_status hk_time_adds(hk_rig *rig) { return time_updates(rig, hk_rig_add, HK_ROWS_PLAIN, HK_ROWS_MULTIPLE); }

static hk_status put_back(void *batch) { return hk_rig_write_ids(batch, 0, hk_rig_put); }

hk_status hk_time_deletes(hk_rig *rig) {
    HK_TRY(hk_rig_need_table(rig));
    rig->intact = NULL;
    HK_TRY(hk_rig_write_ids(&rig->batch, 0, hk_rig_delete));
    HK_TRY(hk_rig_check(&rig->batch, HK_ROWS_PLAIN));
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, HK_ROWS_NONE));
    HK_TRY(time_step(rig, put_back, hk_rig_delete, repeats_for(rig)));
    HK_TRY(hk_rig_expect_keys(rig, rig->current->shape->keys - rig->current->n));
    return time_write_floor(rig);
}

static hk_status next_new_ids(void *context) {
    hk_rig_batch *batch = context;
    batch->sample.first += batch->sample.n;
    return hk_rig_generate(batch, HK_ROWS_PLAIN);
}

/* Puts of new keys into a full cache. */
hk_status hk_time_evictions(hk_rig *rig) {
    size_t keys = rig->current->shape->keys;
    HK_TRY(hk_rig_need_table(rig));
    rig->intact = NULL;
    HK_TRY(hk_rig_write_ids(&rig->batch, keys, hk_rig_put));
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, HK_ROWS_PLAIN));
    HK_TRY(time_step(rig, next_new_ids, hk_rig_put, repeats_for(rig)));
    return hk_rig_expect_keys(rig, keys);
}

static hk_status copy_from_host(void *context) {
    const hk_rig_batch *pinned = context;
    const hk_bench *bench = pinned->rig->bench;
    size_t bytes = pinned->sample.n * pinned->sample.row_words * sizeof(uint64_t);
    return bench->runtime->copy(bench->queue, pinned->rig->batch.sample.rows, pinned->sample.rows, bytes);
}

/* The floor is one copy of as many bytes from pinned memory. */
hk_status hk_time_spilled_hits(hk_rig *rig) {
    const hk_sample *sample = &rig->batch.sample;
    hk_rig_batch pinned;
    hk_timing floor = {0};
    HK_TRY(hk_time_hits(rig));
    hk_status status = hk_rig_open_batch(rig, HK_PINNED, sample->n, &pinned);
    if (status == HK_OK) status = hk_bench_time(rig->bench, NULL, copy_from_host, &pinned, LARGE_REPEATS, &floor);
    hk_rig_close_batch(&pinned);
    rig->result.floor_us = floor.median_us;
    double bytes = (double)(sample->n * sample->row_words * sizeof(uint64_t));
    (void)snprintf(rig->note, sizeof rig->note, "%.1f GB/s", bytes / rig->result.timing.median_us / 1e3);
    return status;
}

static hk_status close_table(void *rig) {
    hk_rig_close_table(rig);
    return HK_OK;
}

static hk_status create_table(void *rig) { return hk_rig_fill(rig, 0); }

hk_status hk_time_creation(hk_rig *rig) {
    HK_TRY(hk_bench_time_host(close_table, create_table, rig, REFILL_REPEATS, &rig->result.timing));
    HK_TRY(hk_rig_look_up_and_check(&rig->batch, HK_ROWS_NONE));
    return hk_rig_expect_keys(rig, 0);
}

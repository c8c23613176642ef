/* Cases that put new keys into an ordered table. */
#include "bench/tree.h"

enum { LOAD_REPEATS = 3, FEWEST_REPEATS = 5, MOST_REPEATS = 200, MOST_GROWTH_PUTS = 64 };

/* The batch's keys are there, and so is a sample of all the others. */
static hk_status check_all(hk_rig *rig, size_t keys) {
    hk_rig_batch all = rig->batch;
    HK_TRY(hk_rig_look_up_and_check(&all, HK_ROWS_PLAIN));
    all.sample.draw = HK_DRAW_UNIFORM;
    all.sample.first = 0;
    all.sample.range = keys;
    HK_TRY(hk_rig_look_up_and_check(&all, HK_ROWS_PLAIN));
    return hk_rig_expect_keys(rig, keys);
}

static hk_status reserve_empty_table(void *context) {
    hk_rig_batch *batch = context;
    HK_TRY(hk_rig_fill(batch->rig, 0));
    return hk_rig_generate(batch, HK_ROWS_PLAIN);
}

/* The note gives the memory of a table that reserved nothing. */
hk_status hk_time_load(hk_rig *rig) {
    HK_TRY(hk_rig_create(rig));
    HK_TRY(hk_rig_write_ids(&rig->batch, 0, hk_rig_put));
    HK_TRY(check_all(rig, rig->current->n));
    return hk_bench_time(rig->bench, reserve_empty_table, hk_rig_put, &rig->batch, LOAD_REPEATS, &rig->result.timing);
}

/* Each put of those that fill a table with nothing reserved, by the wall clock. */
hk_status hk_time_growth(hk_rig *rig) {
    hk_sample *sample = &rig->batch.sample;
    size_t puts = hk_min(rig->current->shape->keys / sample->n, MOST_GROWTH_PUTS);
    double samples[MOST_GROWTH_PUTS], total_us = 0, bytes_a_key = 0, most = 0;
    HK_TRY(hk_rig_create(rig));
    sample->draw = HK_DRAW_IN_ORDER;
    for (size_t i = 0; i < puts; i++) {
        hk_table_stats stats;
        sample->first = i * sample->n;
        HK_TRY(hk_rig_generate(&rig->batch, HK_ROWS_PLAIN));
        uint64_t start = hk_now_ns();
        HK_TRY(hk_rig_put(&rig->batch));
        HK_TRY(hk_rig_measure(rig, &stats));
        total_us += samples[i] = (double)(hk_now_ns() - start) / 1e3;
        bytes_a_key = (double)stats.memory_bytes / (double)stats.keys;
        if (i >= puts / 4) most = fmax(most, bytes_a_key);
    }
    HK_TRY(check_all(rig, puts * sample->n));
    rig->result.timing = hk_bench_summarise(samples, puts);
    (void)snprintf(rig->note, sizeof rig->note, "%zu puts in %.1f ms; %.1f B a key, at most %.1f from a quarter full",
                   puts, total_us / 1e3, bytes_a_key, most);
    return HK_OK;
}

/* Puts follow each other into one table, until its spare room is used. */
static hk_status next_new_keys(void *context) {
    hk_rig_batch *batch = context;
    hk_sample *sample = &batch->sample;
    const hk_table_shape *shape = batch->rig->current->shape;
    sample->first += sample->n;
    if (sample->first + sample->n > shape->keys + shape->spare) {
        HK_TRY(hk_rig_fill(batch->rig, shape->keys));
        sample->first = shape->keys;
    }
    HK_TRY(hk_table_sync(batch->rig->table));
    return hk_rig_generate(batch, HK_ROWS_PLAIN);
}

hk_status hk_time_new_keys(hk_rig *rig) {
    const hk_table_shape *shape = rig->current->shape;
    hk_rig_batch *batch = &rig->batch;
    size_t n = batch->sample.n, repeats = hk_min(hk_max(shape->spare / 2 / n, FEWEST_REPEATS), MOST_REPEATS);
    HK_TRY(hk_rig_need_table(rig));
    rig->intact = NULL;
    HK_TRY(hk_rig_write_ids(batch, shape->keys, hk_rig_put));
    HK_TRY(check_all(rig, shape->keys + n));
    HK_TRY(hk_bench_time(rig->bench, next_new_keys, hk_rig_put, batch, repeats, &rig->result.timing));
    return check_all(rig, batch->sample.first + n);
}

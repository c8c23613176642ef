/* The tables and batches that cases run on. */
#include "bench/tables.h"

#include <stdlib.h>
#include <time.h>

enum { FILL_PARTS = 16, INDEX_WORDS_A_KEY = 4, IDLE_NS = 150000000 };

static hk_status batch_wait(const hk_rig_batch *batch) {
    return hk_runtime_of(batch->queue.device)->stream_wait(batch->queue.stream);
}

static const hk_sample_backend *backend_of(const hk_rig_batch *batch) {
    return HK_BACKEND(batch->queue.device, hk_sample_backend);
}

hk_status hk_rig_open_batch(hk_rig *rig, hk_rig_place place, size_t n, hk_rig_batch *batch) {
    const hk_table_shape *shape = rig->current->shape;
    hk_sample sample = {shape->key,         shape->row_words,     n,
                        rig->current->draw, .range = shape->keys, .entities = shape->entities};
    size_t key_words = n * hk_sample_key_words(&sample), rows_at = hk_round_up(key_words, 2);
    size_t found_at = rows_at + n * shape->row_words, offsets_at = found_at + hk_ceil_div(n, sizeof(uint64_t));
    size_t bytes = (offsets_at + (shape->key == HK_KEY_BYTES ? n + 1 : 0)) * sizeof(uint64_t);
    *batch = (hk_rig_batch){.rig = rig, .place = place, .queue = {HK_CPU, HK_HOST}, .bytes = bytes};
    if (place == HK_ON_DEVICE) batch->queue = rig->bench->queue;
    const hk_runtime *runtime = rig->bench->runtime;
    HK_TRY(place == HK_ON_HOST ? hk_malloc(bytes, 1, &sample.keys)
                               : (place == HK_PINNED ? runtime->alloc_mapped : runtime->alloc)(bytes, &sample.keys));
    sample.rows = sample.keys + rows_at;
    sample.found = (uint8_t *)(sample.keys + found_at);
    sample.offsets = (int64_t *)(sample.keys + offsets_at);
    batch->sample = sample;
    batch->strings = (hk_bytes){sample.keys, sample.offsets, key_words * sizeof(uint64_t)};
    return HK_OK;
}

void hk_rig_close_batch(hk_rig_batch *batch) {
    if (!batch->sample.keys) return;
    const hk_runtime *runtime = batch->rig->bench->runtime;
    if (batch->place == HK_ON_HOST)
        free(batch->sample.keys);
    else
        (batch->place == HK_PINNED ? runtime->free_mapped : runtime->free)(batch->sample.keys, batch->bytes);
    batch->sample.keys = NULL;
}

hk_status hk_rig_generate(hk_rig_batch *batch, hk_rows_kind rows) {
    HK_TRY(backend_of(batch)->generate(batch->queue, &batch->sample, rows));
    return batch_wait(batch);
}

hk_status hk_rig_check(hk_rig_batch *batch, hk_rows_kind rows) {
    HK_TRY(backend_of(batch)->check(batch->queue, &batch->sample, rows, batch->rig->wrong));
    HK_TRY(batch_wait(batch));
    if (!__atomic_load_n(batch->rig->wrong, __ATOMIC_RELAXED)) return HK_OK;
    return hk_fail(HK_EDEVICE, "the table gave a wrong answer");
}

hk_status hk_rig_look_up_and_check(hk_rig_batch *batch, hk_rows_kind rows) {
    HK_TRY(hk_rig_generate(batch, HK_ROWS_NONE));
    HK_TRY(hk_rig_get(batch));
    return hk_rig_check(batch, rows);
}

hk_status hk_rig_write_ids(hk_rig_batch *batch, uint64_t first, hk_bench_step *write) {
    batch->sample.draw = HK_DRAW_IN_ORDER;
    batch->sample.first = first;
    HK_TRY(hk_rig_generate(batch, HK_ROWS_PLAIN));
    HK_TRY(write(batch));
    return hk_table_sync(batch->rig->table);
}

static hk_status draw_again(hk_rig_batch *batch, hk_rows_kind rows) {
    batch->sample.seed++;
    return hk_rig_generate(batch, rows);
}

hk_status hk_rig_next_keys(void *batch) { return draw_again(batch, HK_ROWS_NONE); }
hk_status hk_rig_next_rows(void *batch) { return draw_again(batch, HK_ROWS_PLAIN); }

static const void *keys_of(const hk_rig_batch *batch) {
    return batch->sample.key == HK_KEY_BYTES ? (const void *)&batch->strings : batch->sample.keys;
}

hk_status hk_rig_get(void *context) {
    const hk_rig_batch *batch = context;
    const hk_sample *sample = &batch->sample;
    return hk_table_get(batch->rig->table, keys_of(batch), sample->n, sample->rows, sample->found, NULL,
                        batch->queue.stream);
}

hk_status hk_rig_put(void *context) {
    const hk_rig_batch *batch = context;
    return hk_table_put(batch->rig->table, keys_of(batch), batch->sample.n, batch->sample.rows, batch->queue.stream);
}

hk_status hk_rig_add(void *context) {
    const hk_rig_batch *batch = context;
    return hk_table_add(batch->rig->table, keys_of(batch), batch->sample.n, batch->sample.rows, batch->queue.stream);
}

hk_status hk_rig_delete(void *context) {
    const hk_rig_batch *batch = context;
    const hk_sample *sample = &batch->sample;
    return hk_table_delete(batch->rig->table, keys_of(batch), sample->n, sample->found, batch->queue.stream);
}

hk_status hk_rig_gather(void *context) {
    const hk_rig_batch *batch = context;
    return batch->rig->backend->gather(batch->rig->bench->queue, &batch->sample, batch->rig->records);
}

void hk_rig_close_table(hk_rig *rig) {
    hk_table_close(rig->table);
    rig->table = NULL;
    rig->intact = NULL;
}

hk_status hk_rig_measure(hk_rig *rig, hk_table_stats *stats) {
    *stats = (hk_table_stats){.size = sizeof *stats};
    return hk_table_measure(rig->table, stats);
}

static hk_status put_ids(hk_rig_batch *batch, size_t keys) {
    hk_sample *sample = &batch->sample;
    size_t part = sample->n, key_bytes = batch->strings.size / part;
    sample->draw = HK_DRAW_IN_ORDER;
    for (; sample->first < keys; sample->first += part) {
        sample->n = hk_min(part, keys - sample->first);
        batch->strings.size = sample->n * key_bytes;
        HK_TRY(hk_rig_generate(batch, HK_ROWS_PLAIN));
        HK_TRY(hk_rig_put(batch));
    }
    return hk_table_sync(batch->rig->table);
}

hk_status hk_rig_create(hk_rig *rig) {
    const hk_table_shape *shape = rig->current->shape;
    char device[32] = "cpu";
    if (rig->bench->queue.device != HK_CPU) (void)snprintf(device, sizeof device, "cuda:%d", rig->bench->queue.device);
    hk_table_options options = {sizeof options,
                                shape->key,
                                HK_UINT64,
                                shape->row_words,
                                device,
                                .dense = shape->dense,
                                .index = shape->index,
                                .capacity = shape->evict ? shape->keys : 0,
                                .evict = shape->evict,
                                .gpu_bytes = shape->gpu_bytes};
    hk_rig_close_table(rig);
    return rig->client ? hk_client_create_table(rig->client, "bench", &options, false, &rig->table)
                       : hk_table_create(&options, &rig->table);
}

hk_status hk_rig_fill(hk_rig *rig, size_t keys) {
    const hk_table_shape *shape = rig->current->shape;
    HK_TRY(hk_rig_create(rig));
    HK_TRY(hk_table_reserve(rig->table, shape->keys + shape->spare));
    if (!keys) return HK_OK;
    hk_rig_batch batch;
    hk_status status =
        hk_rig_open_batch(rig, HK_ON_DEVICE, shape->keys / (shape->puts ? shape->puts : FILL_PARTS), &batch);
    if (status == HK_OK) status = put_ids(&batch, keys);
    hk_rig_close_batch(&batch);
    return status;
}

hk_status hk_rig_need_table(hk_rig *rig) {
    const hk_table_shape *shape = rig->current->shape;
    if (rig->intact != shape) HK_TRY(hk_rig_fill(rig, shape->keys));
    rig->intact = shape;
    return HK_OK;
}

static size_t record_bytes(const hk_table_shape *shape) {
    return shape->keys * hk_max(shape->row_words, INDEX_WORDS_A_KEY) * sizeof(uint64_t);
}

hk_status hk_rig_need_records(hk_rig *rig) {
    const hk_table_shape *shape = rig->current->shape;
    const hk_runtime *runtime = rig->bench->runtime;
    rig->records.records = record_bytes(shape) / sizeof(uint64_t) / shape->row_words;
    HK_TRY(runtime->alloc(record_bytes(shape), &rig->records.words));
    /* Untouched host pages would all be one page of zeros. */
    HK_TRY(runtime->fill(rig->bench->queue, rig->records.words, 0x5a, record_bytes(shape)));
    return runtime->stream_wait(rig->bench->queue.stream);
}

void hk_rig_clear(hk_rig *rig) {
    hk_rig_close_batch(&rig->batch);
    rig->bench->runtime->free(rig->records.words, record_bytes(rig->current->shape));
    rig->records.words = NULL;
}

void hk_rig_idle(void) { nanosleep(&(struct timespec){.tv_nsec = IDLE_NS}, NULL); }

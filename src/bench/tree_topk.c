/* Cases that ask a table of either index for its best n rows. With HK_DRAW_SORTED the rows rise with the keys. */
#include "bench/tree.h"

#include <stdlib.h>

enum { REPEATS = 5 };

static hk_status ask(void *context) {
    const hk_rig *rig = context;
    const hk_sample *best = &rig->batch.sample;
    return hk_table_topk(rig->table, best->n, best->keys, best->rows, &(size_t){best->n}, NULL,
                         rig->bench->queue.stream);
}

/* Leaves the best of all the table's rows at the start of `keys`. */
static hk_status find_expected(hk_rig *rig, uint64_t *keys, uint64_t *rows) {
    hk_stream stream = rig->bench->queue.stream;
    size_t count = rig->current->shape->keys;
    HK_TRY(hk_table_items(rig->table, keys, rows, &count, stream));
    if (rig->current->draw == HK_DRAW_SORTED) {
        rig->intact = NULL;
        HK_TRY(hk_table_rank(rig->table, keys, count, (int64_t *)rows, stream));
        HK_TRY(hk_table_put(rig->table, keys, count, rows, stream));
    }
    return hk_topk(rows, HK_UINT64, 1, count, rig->current->n, keys, NULL, NULL, stream);
}

static hk_status compare(const hk_rig *rig, const uint64_t *expected) {
    const hk_bench *bench = rig->bench;
    size_t bytes = rig->current->n * sizeof *expected;
    char *both;
    HK_TRY(hk_malloc(2, bytes, &both));
    hk_status status = bench->runtime->copy(bench->queue, both, expected, bytes);
    if (status == HK_OK) status = bench->runtime->copy(bench->queue, both + bytes, rig->batch.sample.rows, bytes);
    if (status == HK_OK) status = bench->runtime->stream_wait(bench->queue.stream);
    if (status == HK_OK && memcmp(both, both + bytes, bytes) != 0)
        status = hk_fail(HK_EDEVICE, "the table gave a wrong answer");
    free(both);
    return status;
}

hk_status hk_time_best_rows(hk_rig *rig) {
    size_t count = rig->current->shape->keys, bytes = 2 * count * sizeof(uint64_t);
    uint64_t *items;
    HK_TRY(hk_rig_need_table(rig));
    HK_TRY(rig->bench->runtime->alloc(bytes, &items));
    hk_status status = find_expected(rig, items, items + count);
    if (status == HK_OK) status = ask(rig);
    if (status == HK_OK) status = compare(rig, items);
    rig->bench->runtime->free(items, bytes);
    return status == HK_OK ? hk_bench_time(rig->bench, NULL, ask, rig, REPEATS, &rig->result.timing) : status;
}

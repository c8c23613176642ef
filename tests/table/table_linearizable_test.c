/* Threads mix small host calls, large ones and calls on device arrays, on a few keys, while the table grows.
 * Each key's history must be linearizable, and each row whole. */
#include "crew.h"
#include "history.h"

enum { HOT_KEYS = 4, FILLER_KEYS = 5000 };

typedef struct {
    hk_table *table;
    size_t dim, key_words;
    hk_key_type key;
    atomic_uint_fast64_t ticks;
    history histories[HOT_KEYS];
} trial;

/* Fillers make a batch too large for the resident kernel, and make the table grow. */
static const struct {
    const char *name;
    place where;
    size_t n;
} paths[] = {{"host", ON_HOST, HOT_KEYS}, {"device", ON_DEVICE, HOT_KEYS}, {"large host", ON_HOST, FILLER_KEYS}};

static hk_status call(const trial *t, op_kind kind, const void *keys, size_t n, void *rows, uint8_t *mask,
                      hk_stream stream) {
    switch (kind) {
    case OP_PUT: return hk_table_put(t->table, keys, n, rows, stream);
    case OP_ADD: return hk_table_add(t->table, keys, n, rows, stream);
    case OP_DELETE: return hk_table_delete(t->table, keys, n, mask, stream);
    case OP_GET: return hk_table_get(t->table, keys, n, rows, mask, NULL, stream);
    default: return hk_table_contains(t->table, keys, n, mask, stream);
    }
}

static void record_one_call(worker *self) {
    trial *t = self->shared;
    if (self->index == 0 && self->round % 160 == 10) force_growth(t->table);
    uint64_t random = test_random(&self->random);
    size_t path = random % 32 == 0 ? 2 : random % 4 == 1, n = paths[path].n, spacing = n / HOT_KEYS;
    place where = paths[path].where;
    operation op = {random >> 8 & 1 ? OP_GET : (op_kind)((random >> 9) % OP_KINDS), .path = paths[path].name};
    if (op.kind <= OP_ADD) op.value = random >> 24 | 1;

    uint64_t *words = allocate(n, t->key_words * 8), *numbers = allocate(n, t->dim * 8);
    int64_t *offsets = allocate(n + 1, 8);
    for (size_t i = 0; i < n; i++) {
        words[i * t->key_words] = i % spacing ? (self->round / 64 + 1) * FILLER_KEYS + i : i / spacing;
        offsets[i + 1] = (int64_t)(8 * (i + 1));
    }
    for (size_t i = 0; i < n * t->dim; i++) numbers[i] = op.value;
    array keys = array_make(where, words, n * t->key_words * 8, 0, self->stream);
    array ends = array_make(where, offsets, (n + 1) * 8, 0, self->stream);
    array rows = array_make(where, numbers, n * t->dim * 8, 0, self->stream);
    array mask = array_make(where, NULL, n, 0, self->stream);
    hk_bytes texts = {keys.data, ends.data, keys.bytes};
    free(words);
    free(numbers);
    free(offsets);

    op.start = atomic_fetch_add(&t->ticks, 1);
    assert_ok(call(t, op.kind, t->key == HK_KEY_BYTES ? &texts : keys.data, n, rows.data, mask.data,
                   where == ON_HOST ? HK_HOST : self->stream));
    if (where == ON_DEVICE) stream_finish(self->stream);
    op.end = atomic_fetch_add(&t->ticks, 1);

    numbers = array_take(&rows);
    uint8_t *found = array_take(&mask);
    for (size_t i = 0; i < n * t->dim; i++)
        if (numbers[i] != numbers[i / t->dim * t->dim]) fail_msg("a %s get saw half of row %zu", op.path, i / t->dim);
    for (size_t key = 0; key < HOT_KEYS; key++) {
        op.value = numbers[key * spacing * t->dim];
        op.found = found[key * spacing];
        t->histories[key].operations[self->index][t->histories[key].counts[self->index]++] = op;
    }
    array_free(&keys);
    array_free(&ends);
    free(numbers);
    free(found);
}

static void run_trial(hk_key_type key, size_t dim) {
    size_t rounds = scaled(800, 30);
    trial t = {table_open(key, HK_UINT64, dim), dim, key == HK_KEY_PAIR ? 2 : 1, .key = key};
    operation *operations = allocate(rounds * HOT_KEYS * HISTORY_THREADS, sizeof *operations);
    for (size_t i = 0; i < (size_t)HOT_KEYS * HISTORY_THREADS; i++)
        t.histories[i % HOT_KEYS].operations[i / HOT_KEYS] = operations + i * rounds;
    crew team = {0};
    crew_start(&team, HISTORY_THREADS, record_one_call, &t, rounds);
    crew_finish(&team);
    for (size_t hot = 0; hot < HOT_KEYS; hot++) assert_true(history_is_linearizable(&t.histories[hot], true));
    hk_table_stats stats = table_stats(t.table);
    if (on_gpu() && key != HK_KEY_BYTES) assert_true(stats.resident_calls > 0);
    assert_true(stats.rebuilds > 0);
    hk_table_close(t.table);
    free(operations);
}

static void narrow_rows(void **state) { run_trial(HK_KEY_INT64, 1); }
static void wide_rows(void **state) { run_trial(HK_KEY_INT64, 12); }
static void pair_keys(void **state) { run_trial(HK_KEY_PAIR, 2); }
static void bytes_keys(void **state) {
    need_hash_index();
    run_trial(HK_KEY_BYTES, 1);
}

static void the_checker_knows_a_stale_read(void **state) {
    operation writes[] = {{OP_PUT, 5, .start = 0, .end = 1}, {OP_ADD, 2, .start = 2, .end = 9}};
    operation reads[] = {{OP_GET, 5, true, .start = 3, .end = 4}, {OP_GET, 7, true, .start = 5, .end = 6}};
    history h = {{writes, reads}, {2, 2}};
    assert_true(history_is_linearizable(&h, false));
    reads[0].value = 7;
    reads[1].value = 5;
    assert_false(history_is_linearizable(&h, false));
    reads[0].value = 5;
    assert_true(history_is_linearizable(&h, false));
    reads[1].start = 10;
    reads[1].end = 11;
    assert_false(history_is_linearizable(&h, false));
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checker_knows_a_stale_read),
        cmocka_unit_test(narrow_rows),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(pair_keys),
        cmocka_unit_test(bytes_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

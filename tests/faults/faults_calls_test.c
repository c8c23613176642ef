/* The calls that the model of a table does not make: whichever allocation or file call fails, an error comes back,
 * nothing has changed, and nothing leaks. */
#include "faults.h"
#include "store/sample.h"
#include "table/arrays.h"

#define each_fault(attempt, context) assert_true(faults_each(attempt, context) > 0)

static void ask_about_names(void *unused) {
    hk_dtype dtype;
    int device;
    must_recover(hk_device_find(NULL, &device), {});
    must_recover(hk_device_describe(device, &(hk_device_info){0}), {});
    must_recover(hk_sync(device, test_queue.stream), {});
    must_recover(hk_scan_out_dtype(HK_BOOL, NULL, &dtype), {});
    must_recover(hk_aggregate_dtype(HK_INT32, HK_OP_SUM, &dtype), {});
    must_recover(hk_topk_scratch_bytes(device, dtype, 1, 1 << 20, 5000, NULL, &(size_t){0}), {});
    faults_watch();
    assert_true(hk_dtype_name(dtype) && hk_dtype_bytes(dtype) && hk_key_type_name(HK_KEY_PAIR) &&
                hk_op_name(HK_OP_MIN) && hk_eviction_name(HK_EVICT_LRU) && hk_entity_id("a", 1) && hk_last_error());
    assert_true(!hk_table_describe(NULL) && hk_table_device(NULL) == HK_CPU);
    faults_unwatch();
}

static void some_calls_need_nothing(void **state) { assert_int_equal(faults_each(ask_about_names, NULL), 0); }

/* ---- Arrays ---- */

typedef struct {
    size_t rows, length, k, dim;
    bool by_offsets, by_heads;
    int64_t *in, *out, *indices;
} layout;

static void expect_last(const int64_t *out, size_t count, int64_t expected) {
    int64_t last;
    test_download(&last, out + count - 1, sizeof last);
    assert_int_equal(last, expected);
}

static int64_t *offsets_of(const layout *l) {
    int64_t *offsets = allocate(l->rows + 1, sizeof *offsets);
    for (size_t i = 0; i <= l->rows; i++) offsets[i] = (int64_t)(i * l->length);
    return offsets;
}

static void scan_and_reduce(void *context) {
    const layout *l = context;
    size_t n = l->rows * l->length, dim = hk_max(l->dim, 1);
    int64_t *offsets = offsets_of(l), most = (int64_t)(n * dim) - 1;
    uint8_t *heads = allocate(n, 1);
    for (size_t i = 0; i < n; i += l->length) heads[i] = 1;
    hk_scan_options options = {sizeof options, HK_OP_MAX, .dim = l->dim};
    if (l->by_offsets) options.offsets = offsets;
    if (l->by_heads) options.heads = heads;
    *(l->by_offsets || l->by_heads ? &options.segments : &options.length) =
        l->by_offsets || l->by_heads ? l->rows : l->length;
    must_recover(hk_scan(l->in, HK_INT64, n, l->out, &options, test_queue.stream), {});
    expect_last(l->out, n * dim, most);
    must_recover(hk_reduce(l->in, HK_INT64, n, l->out, &options, test_queue.stream), {});
    expect_last(l->out, l->rows * dim, most);
    free(offsets);
    free(heads);
}

static void select_best(void *context) {
    const layout *l = context;
    int64_t *offsets = offsets_of(l);
    hk_topk_options options = {sizeof options, .offsets = l->by_offsets ? offsets : NULL};
    size_t length = l->by_offsets ? l->rows * l->length : l->length;
    must_recover(hk_topk(l->in, HK_INT64, l->rows, length, l->k, l->out, l->indices, &options, test_queue.stream), {});
    expect_last(l->out, l->rows * l->k, (int64_t)(l->rows * l->length - l->k));
    expect_last(l->indices, l->rows * l->k, (int64_t)(l->length - l->k));
    free(offsets);
}

static void array_functions(void **state) {
    enum { N = 300000 };
    static const layout layouts[] = {
        {1, 10, .k = 3},
        {1, N, .k = 10},
        {1, N, .k = 20000},
        {30, 10000, .k = 500},
        {3000, 100, .k = 5},
        {30, 10000, 50, .by_offsets = true},
        {3000, 100, 100, .by_offsets = true},
        {30, 10000, 1, .by_heads = true},
        {1, N / 3, 1, .dim = 3},
        {3, 1000, 1, .dim = 100, .by_offsets = true},
        {3, 1000, 1, .dim = 100, .by_heads = true},
    };
    int64_t *counted = count_from(0, N), *in = test_upload(counted, N * sizeof *in);
    int64_t *out = test_upload(NULL, N * sizeof *in), *indices = test_upload(NULL, N * sizeof *in);
    size_t faults = 0;
    for (size_t i = 0; i < HK_COUNT(layouts); i++) {
        layout l = layouts[i];
        l.in = in, l.out = out, l.indices = indices;
        faults += faults_each(scan_and_reduce, &l) + faults_each(select_best, &l);
    }
    assert_true(faults > 0);
    test_release(in);
    test_release(out);
    test_release(indices);
    free(counted);
}

/* ---- Caches, pooling and top-k ---- */

enum { KEYS = 3000, DIM = 4 };

typedef struct {
    hk_table_options options;
    place where;
    bool adds, wants_evicted;
} cache_write;

static hk_table *open_full(hk_table_options options) {
    hk_table *table;
    int64_t *keys = count_from(0, KEYS);
    float *rows = allocate(KEYS, DIM * sizeof *rows);
    for (size_t i = 0; i < (size_t)KEYS * DIM; i++) rows[i] = (float)i;
    options.size = sizeof options;
    options.dim = DIM;
    assert_ok(hk_table_create(&options, &table));
    assert_ok(hk_table_put(table, keys, KEYS, rows, HK_HOST));
    free(keys);
    free(rows);
    return table;
}

static void expect_as_opened(hk_table *table) {
    static float rows[KEYS * DIM];
    int64_t *keys = count_from(0, KEYS);
    assert_ok(hk_table_get(table, keys, KEYS, rows, NULL, NULL, HK_HOST));
    for (size_t i = 0; i < HK_COUNT(rows); i++) assert_true(rows[i] == (float)i);
    hk_table_stats stats = table_stats(table);
    assert_true(stats.keys == KEYS && stats.evictions == 0);
    free(keys);
}

/* Half of the keys are stored already. A write needs memory after the keys that leave have been chosen. */
static void write_to_a_full_table(void *context) {
    const cache_write *w = context;
    static float ones[KEYS * DIM];
    for (size_t i = 0; i < HK_COUNT(ones); i++) ones[i] = 1;
    hk_table *table = open_full(w->options);
    hk_stream stream = test_queue.stream;
    int64_t *counted = count_from(KEYS / 2, KEYS);
    array arrays[] = {array_make(w->where, counted, KEYS * sizeof *counted, 0, stream),
                      array_make(w->where, ones, sizeof ones, 0, stream), array_make(w->where, NULL, KEYS, 0, stream),
                      array_make(w->where, NULL, KEYS * sizeof *counted, 0, stream),
                      array_make(w->where, NULL, sizeof ones, 0, stream)};
    size_t evicted = KEYS, leaving = w->options.evict ? KEYS / 2 : 0;
    hk_write_options options = {sizeof options, .keep_existing = !w->adds, .insert = w->adds, arrays[2].data};
    if (w->wants_evicted)
        options.evicted = &evicted, options.evicted_keys = arrays[3].data, options.evicted_rows = arrays[4].data;
    must_recover((w->adds ? hk_table_add_with : hk_table_put_with)(table, arrays[0].data, KEYS, arrays[1].data,
                                                                   &options, stream),
                 (expect_as_opened(table), evicted = KEYS));
    hk_table_stats stats = table_stats(table);
    assert_true(stats.evictions == leaving && stats.keys == KEYS + KEYS / 2 - leaving);
    assert_int_equal(evicted, w->wants_evicted ? leaving : KEYS);
    for (size_t i = 0; i < HK_COUNT(arrays); i++) array_free(&arrays[i]);
    hk_table_close(table);
    free(counted);
}

static const hk_table_options bounded[] = {
    {.capacity = KEYS, .evict = HK_EVICT_LRU, .gpu_bytes = 4096},
    {.capacity = KEYS, .evict = HK_EVICT_LFU},
    {.capacity = (size_t)2 * KEYS},
    {.capacity = (size_t)2 * KEYS, .index = HK_INDEX_ORDERED},
};

static void writes_with_options(void **state) {
    for (size_t i = 0; i < HK_COUNT(bounded); i++)
        for (unsigned way = 0; way < 4; way++)
            each_fault(write_to_a_full_table, (&(cache_write){bounded[i], (i + way) % 2, way / 2, way % 2}));
}

static void pool_and_rank(void *table) {
    enum { BAGS = 3, K = 100 };
    int64_t *keys = count_from(0, KEYS), offsets[BAGS + 1] = {0, 1, 1, KEYS};
    for (place where = ON_HOST; where <= ON_DEVICE; where++) {
        hk_stream stream = test_queue.stream;
        array pooled = array_make(where, NULL, sizeof(float[BAGS][DIM]), 0, stream);
        array best = array_make(where, NULL, K * sizeof *keys, 0, stream);
        hk_pool_options bags = {sizeof bags, HK_OP_MAX, BAGS, .offsets = offsets};
        hk_table_topk_options least = {sizeof least, .smallest = true};
        must_recover(hk_table_pool(table, keys, KEYS, pooled.data, NULL, &bags, stream), {});
        must_recover(hk_table_topk(table, K, best.data, NULL, &(size_t){K}, &least, stream), {});
        float *rows = array_take(&pooled);
        assert_true(rows[BAGS * DIM - 1] == KEYS * DIM - 1);
        expect_array_counts_from(&best, 0);
        free(rows);
    }
    free(keys);
}

static void pooling_and_top_k(void **state) {
    for (size_t i = 0; i < HK_COUNT(bounded); i++) {
        hk_table *table = open_full(bounded[i]);
        each_fault(pool_and_rank, table);
        expect_as_opened(table);
        hk_table_close(table);
    }
}

/* ---- A table's life ---- */

static const hk_key_column key_columns[] = {{"origin", HK_COLUMN_TEXT}, {"hour", HK_COLUMN_TIME}};
static const char *const columns[] = {"seats"};

static sample samples[] = {
    {{.dtype = HK_INT32}, .keys = 100},
    {{.key = HK_KEY_BYTES, .dtype = HK_BYTES, .columns = columns}, .keys = 100},
    {{.key = HK_KEY_PAIR, .dtype = HK_BYTES, .key_columns = key_columns, .index = HK_INDEX_ORDERED}, .keys = 100},
    {{.key = HK_KEY_PAIR,
      .dim = 5,
      .key_columns = key_columns,
      .capacity = 500,
      .evict = HK_EVICT_LRU,
      .gpu_bytes = 1,
      .dtype = HK_FLOAT32},
     .keys = 100},
};

static void expect_no_names(hk_table *table) {
    uint8_t found;
    assert_ok(hk_table_entity_names(table, &(int64_t){hk_entity_id("JFK", 3)}, 1, NULL, &found));
    assert_false(found);
}

static void create_and_name(void *context) {
    hk_table_options options = ((sample *)context)->options;
    hk_table *table;
    int64_t ids[2], offsets[3];
    char text[6];
    options.size = sizeof options;
    must_recover(hk_table_create(&options, &table), assert_null(table));
    must_recover(hk_table_name_entities(table, &(hk_bytes){"JFKLGA", (int64_t[]){0, 3, 6}, 6}, 2, ids),
                 expect_no_names(table));
    must_recover(hk_table_entity_names(table, ids, 2, &(hk_bytes){text, offsets, sizeof text}, NULL), {});
    assert_memory_equal(text, "JFKLGA", sizeof text);
    faults_watch();
    hk_table_close(table);
    faults_unwatch();
}

static void creation(void **state) {
    for (size_t i = 0; i < HK_COUNT(samples); i++) each_fault(create_and_name, &samples[i]);
}

typedef struct {
    const sample *saved;
    hk_table *table;
} saving;

static void expect_old_file(const sample *new) {
    if (strstr(hk_last_error(), "was replaced")) return sample_expect_file(new, "t.hk");
    hk_buffer file = read_file("t.hk");
    assert_int_equal(file.size, strlen("old"));
    hk_buffer_free(&file);
}

static void save_over_a_file(void *context) {
    const saving *s = context;
    write_file("t.hk", "old", strlen("old"));
    must_recover(hk_table_save(s->table, "t.hk"), expect_old_file(s->saved));
}

static void load_the_file(void *context) {
    hk_table *table;
    must_recover(hk_table_load("t.hk", NULL, &table), assert_null(table));
    sample_expect(context, table);
}

static void snapshots(void **state) {
    for (size_t i = 0; i < HK_COUNT(samples); i++) {
        saving s = {&samples[i], sample_make(&samples[i], NULL)};
        each_fault(save_over_a_file, &s);
        each_fault(load_the_file, &samples[i]);
        sample_expect(s.saved, s.table);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(some_calls_need_nothing),
        cmocka_unit_test(array_functions),
        cmocka_unit_test(writes_with_options),
        cmocka_unit_test(pooling_and_top_k),
        cmocka_unit_test(creation),
        cmocka_unit_test_setup_teardown(snapshots, enter_empty_folder, remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

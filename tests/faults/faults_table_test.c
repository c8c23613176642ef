/* Whichever allocation of a table's call fails, the call is HK_ENOMEM, the table is as it was, and nothing leaks. */
#include "faults.h"
#include "table/model.h"

static const unsigned ways[] = {0, ALL_DEVICE, DEVICE_ROWS};
static size_t way_count(void) { return on_gpu() ? HK_COUNT(ways) : 1; }

typedef struct {
    model_config config;
    model *m;
    model_call *call;
    size_t n;
    unsigned flags;
} trial;

static const model *subject;

static bool retry_if_unchanged(hk_status status) {
    if (!faults_retry(status)) return false;
    model copy = *subject;
    copy.ids = NULL;
    copy.before = NULL;
    copy.retry = NULL;
    model_compare(&copy, 0);
    free(copy.ids);
    return true;
}

static void call_watched(model *m, const trial *t) {
    subject = m;
    m->random = t->n;
    m->span = 40;
    m->before = faults_watch;
    m->retry = retry_if_unchanged;
    model_draw(m, t->n, 0, m->config.universe);
    t->call(m, t->flags);
    m->before = NULL;
    m->retry = NULL;
    free(m->ids);
    m->ids = NULL;
}

static model *open_with(model_config config, size_t n) {
    model *m = model_open(config);
    model_draw(m, n, 0, config.universe);
    model_put(m, 0);
    free(m->ids);
    m->ids = NULL;
    return m;
}

static void read_once(void *context) { call_watched(((trial *)context)->m, context); }

/* A write that failed may have grown the table, so each has a new one. */
static void write_once(void *context) {
    trial *t = context;
    model *m = open_with(t->config, t->call == model_delete ? t->config.universe : 40);
    call_watched(m, t);
    model_close(m);
}

static void reserve(model *m, unsigned flags) {
    must_recover(hk_table_reserve(m->table, 100 * m->n), assert_int_equal(table_stats(m->table).keys, m->stored));
}

static void measure(model *m, unsigned flags) {
    must_recover(hk_table_sync(m->table), {});
    must_recover(hk_table_measure(m->table, &(hk_table_stats){.size = sizeof(hk_table_stats)}), {});
}

static void regrouped_get(model *m, unsigned flags) {
    must_recover(hk_table_set_regrouping(m->table, HK_REGROUP_ON), {});
    model_get(m, flags);
    assert_ok(hk_table_set_regrouping(m->table, HK_REGROUP_AUTO));
}

/* With few keys, which a GPU's resident kernel takes, and with enough to grow the table. */
static size_t try_calls(trial t, void (*attempt)(void *), model_call *const *calls, size_t count) {
    size_t faults = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t way = 0; way <= way_count(); way++) {
            t.call = calls[i];
            t.n = way ? t.config.universe : 3;
            t.flags = way ? ways[way - 1] : 0;
            faults += faults_each(attempt, &t);
        }
    return faults;
}

static void exercise(model_config config) {
    static model_call *const writes[] = {model_put, model_add, model_delete};
    static model_call *const reads[] = {model_get, model_contains, model_items, measure};
    trial t = {config, .m = open_with(config, config.universe)};
    assert_true(try_calls(t, write_once, writes, HK_COUNT(writes)) > 0);
    try_calls(t, read_once, reads, HK_COUNT(reads));
    if (config.ordered) {
        t.config.universe = 200;
        assert_true(try_calls(t, read_once, model_queries, MODEL_QUERIES) > 0);
        try_calls(t, read_once, (model_call *[]){regrouped_get}, 1);
    }
    assert_true(faults_each(write_once, &(trial){config, .call = reserve, .n = 1000}) > 0);
    model_close(t.m);
}

static void narrow_rows(void **state) {
    for (int ordered = 0; ordered < 2; ordered++)
        exercise((model_config){HK_KEY_INT64, HK_FLOAT32, .universe = scaled(5000, 1000), .ordered = ordered});
}

static void wide_rows(void **state) {
    for (int ordered = 0; ordered < 2; ordered++)
        exercise((model_config){HK_KEY_PAIR, HK_INT32, 6, .universe = 1000, .ordered = ordered});
}

static void strings_of_bytes(void **state) {
    exercise((model_config){HK_KEY_BYTES, HK_INT32, .universe = 1000, .longest = 100});
    for (int ordered = 0; ordered < 2; ordered++)
        exercise((model_config){HK_KEY_BYTES, HK_BYTES, .universe = 1000, .longest = 1000, .ordered = ordered});
}

/* Large enough for the CPU's threads, and for memory that is mapped and moved. */
static void grow_a_large_table(void *context) {
    enum { N = 150000 };
    hk_table *table;
    int64_t *keys = count_from(0, (size_t)2 * N);
    assert_ok(hk_table_create(context, &table));
    put_counted(table, 0, N, 0);
    must_recover(hk_table_put(table, keys + N, N, keys + N, HK_HOST), assert_int_equal(table_stats(table).keys, N));
    expect_counted(table, N / 2, N, 0);
    hk_table_close(table);
    free(keys);
}

static void large_tables(void **state) {
    if (test_is_light()) skip();
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++) {
        hk_table_options options = {sizeof options, .dtype = HK_INT64, .index = index};
        assert_true(faults_each(grow_a_large_table, &options) > 0);
    }
}

/* What a GPU keeps for the life of the process is set up by whichever call first succeeds in it. */
static void start_cold(void) {
    enum { N = 20000, MOST_CALLS = 24 };
    static int64_t keys[N];
    for (size_t nth = 0; nth < MOST_CALLS && hk_device_find(NULL, &(int){0}) == HK_OK; nth++) {
        hk_table *table;
        faults_plan(FAULT_DEVICE, nth / 2, false);
        must_recover(hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64}, &table), {});
        must_recover(hk_table_get(table, keys, N, keys, NULL, NULL, HK_HOST), {});
        hk_table_close(table);
    }
}

int main(void) {
    start_cold();
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_rows),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(strings_of_bytes),
        cmocka_unit_test(large_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The resident kernel serves small host calls, applies each once, and gets in the way of no other CUDA work. */
#include "crew.h"
#include "model.h"

#include <signal.h>
#include <sys/mman.h>

enum { TABLES = 12 };

static void small_host_calls_are_served(void **state) {
    static const model_config configs[] = {{HK_KEY_INT64, .dtype = HK_INT64},
                                           {HK_KEY_FLOAT64, HK_FLOAT16, .dim = 3},
                                           {HK_KEY_PAIR, HK_FLOAT32, .dim = 16}};
    static model_call *const calls[] = {model_put, model_get, model_add, model_delete, model_contains};
    for (size_t c = 0; c < HK_COUNT(configs); c++) {
        model_config config = configs[c];
        config.universe = 2000;
        model *m = model_open(config);
        assert_ok(hk_table_reserve(m->table, 2 * config.universe));
        for (size_t n = 1; n <= (c ? 10 : 1000); n *= 10)
            for (size_t i = 0; i < HK_COUNT(calls); i++) {
                uint64_t before = table_stats(m->table).resident_calls;
                model_draw(m, n, 0, 2 * n);
                calls[i](m, n == 10 ? WITH_STREAM : 0);
                bool is_read = calls[i] == model_get || calls[i] == model_contains;
                if ((is_read || !m->config.ordered) && table_stats(m->table).resident_calls != before + 1)
                    fail_msg("table %zu: %s of %zu keys took a launch", c, m->call, n);
            }
        static const size_t past_one_pool[] = {961, 1921, 1951, 3841, 4093, 8192};
        for (size_t i = 0; i < 4 * HK_COUNT(past_one_pool); i++) { /* Later leases serve the second. */
            model_draw(m, past_one_pool[i % HK_COUNT(past_one_pool)], 0, config.universe);
            (i % 4 ? model_get : model_contains)(m, 0);
        }
        uint64_t before = table_stats(m->table).resident_calls;
        model_draw(m, 50000, 0, config.universe);
        model_get(m, 0);
        assert_int_equal(table_stats(m->table).resident_calls, before);
        model_close(m);
    }
}

static void small_puts_of_strings_are_served(void **state) {
    for (hk_key_type key = HK_KEY_INT64; index_under_test() == HK_INDEX_HASH && key <= HK_KEY_BYTES;
         key += HK_KEY_BYTES) {
        model *m = model_open((model_config){key, HK_BYTES, .universe = 500, .longest = 300});
        for (size_t round = 0; round < 60; round++) {
            model_draw(m, 1 + round % 3 * round, 0, m->config.universe);
            model_put(m, 0);
        }
        assert_in_range(table_stats(m->table).resident_calls, 40, SIZE_MAX);
        model_close(m);
    }
}

static void count(hk_table *table, int64_t key, size_t times) {
    assert_ok(hk_table_add(table, &key, 1, &(int64_t){1}, HK_HOST));
    expect_counted(table, key, 1, (int64_t)times - key);
}

/* An ordered table launches its writes. */
static size_t served_in_a_count(void) { return index_under_test() == HK_INDEX_HASH ? 2 : 1; }

static void count_on(worker *self) { count(self->shared, (int64_t)self->index, self->round + 1); }

static void requests_apply_once_across_pauses(void **state) {
    static const unsigned pauses_ms[] = {0, 1, 1, 2, 3, 0, 5, 20, 98, 0, 101, 0, 160, 0};
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    size_t times = 0;
    for (size_t i = 0; i < HK_COUNT(pauses_ms); i++) {
        sleep_ms(pauses_ms[i]);
        for (size_t call = 0; call < scaled(500, 2); call++) count(table, 0, ++times);
    }
    assert_true(table_stats(table).resident_calls > times / 2 * served_in_a_count());
    hk_table_close(table);
}

/* Each of these waits for every kernel on the device: with one that never ended, this test would not either. */
static void the_device_can_be_synchronised_under_traffic(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    crew team = {0};
    crew_start(&team, 2, count_on, table, UNTIL_STOPPED);
    test_gpu.stall(test_queue.stream, 1); /* This kernel's first launch, which loads it. */
    for (size_t round = 0; round < scaled(20, 2); round++) {
        test_gpu.device_sync();
        test_release(test_upload(NULL, 4 << 20));
        test_gpu.stall(NULL, 0);
        stream_finish(NULL);
        hk_table *brief = table_open(HK_KEY_INT64, HK_INT64, 0);
        count(brief, 0, 1);
        hk_table_close(brief);
    }
    crew_finish(&team);
    hk_table_close(table);
}

static void use_a_table_from_start_to_end(worker *self) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    count(table, 0, 1);
    put_counted(table, 0, 20000, 1);
    expect_counted(table, 0, 20000, 1);
    assert_int_equal(table_stats(table).keys, 20000);
    hk_table_close(table);
    count_on(self);
}

/* The capture is so strict that any other thread's allocation or wait would spoil it. */
static void another_thread_can_capture_a_graph(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    array output = device_array(NULL, 1);
    crew team = {0};
    test_gpu.capture_begin(test_queue.stream);
    crew_start(&team, 1, use_a_table_from_start_to_end, table, 3);
    crew_finish(&team);
    sleep_ms(5);
    assert_ok(hk_runtime_of(test_queue.device)->fill(test_queue, output.data, 7, 1));
    void *graph = test_gpu.capture_end(test_queue.stream);
    test_gpu.graph_launch(graph, test_queue.stream);
    uint8_t *byte = array_take(&output);
    assert_int_equal(*byte, 7);
    test_gpu.graph_destroy(graph);
    hk_table_close(table);
    free(byte);
}

static void count_in_each(worker *self) {
    hk_table **tables = self->shared;
    count(tables[(self->round + self->index) % TABLES], (int64_t)self->index, self->round / TABLES + 1);
}

static void many_tables_are_served_at_once(void **state) {
    hk_table *tables[TABLES];
    for (size_t i = 0; i < TABLES; i++) tables[i] = table_open(HK_KEY_INT64, HK_INT64, 0);
    crew team = {0};
    crew_start(&team, 4, count_in_each, tables, scaled(100, 1) * TABLES);
    crew_finish(&team);
    for (size_t i = 0; i < TABLES; i++) {
        assert_true(table_stats(tables[i]).resident_calls > 0);
        hk_table_close(tables[i]);
    }
}

static void an_unread_cuda_error_is_not_ours(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    test_gpu.leave_error();
    put_counted(table, 1, 20000, 1);
    sleep_ms(150); /* Until the resident kernel has gone, so that this thread launches it. */
    test_gpu.leave_error();
    for (size_t times = 1; times <= 3; times++) count(table, 0, times);
    assert_int_equal(table_stats(table).resident_calls, 3 * served_in_a_count());
    hk_table_close(table);
}

enum { STALLED_KEYS = 1024, PAGE_BYTES = 4096, STALL_MS = 60 };
static alignas(PAGE_BYTES) int64_t stalled_keys[STALLED_KEYS];

static void resume_late(int signal) {
    sleep_ms(STALL_MS);
    mprotect(stalled_keys, sizeof stalled_keys, PROT_READ | PROT_WRITE);
}

/* A page fault holds the caller up, with half its packets sent, until the leases have forgotten the rest. */
static void a_stalled_caller_is_served(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    put_counted(table, 0, STALLED_KEYS, 7);
    for (int i = 0; i < 300; i++) expect_counted(table, 0, STALLED_KEYS, 7);
    for (int64_t i = 0; i < STALLED_KEYS; i++) stalled_keys[i] = i;
    array rows = array_make(ON_HOST, NULL, sizeof stalled_keys, 0, HK_HOST);
    struct sigaction outer;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = resume_late}, &outer);
    assert_int_equal(mprotect((char *)stalled_keys + PAGE_BYTES, PAGE_BYTES, PROT_NONE), 0);
    assert_ok(hk_table_get(table, stalled_keys, STALLED_KEYS, rows.data, NULL, NULL, HK_HOST));
    sigaction(SIGSEGV, &outer, NULL);
    expect_array_counts_from(&rows, 7);
    hk_table_close(table);
}

int main(void) {
    test_start_on_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stalled_caller_is_served),
        cmocka_unit_test(small_host_calls_are_served),
        cmocka_unit_test(small_puts_of_strings_are_served),
        cmocka_unit_test(requests_apply_once_across_pauses),
        cmocka_unit_test(the_device_can_be_synchronised_under_traffic),
        cmocka_unit_test(another_thread_can_capture_a_graph),
        cmocka_unit_test(many_tables_are_served_at_once),
        cmocka_unit_test(an_unread_cuda_error_is_not_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

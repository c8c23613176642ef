/* Faults on the first PE, and then on the last: nobody waits for ever, the call can be made again, and nothing leaks.
 */
#include "coll/pe.h"
#include "faults.h"
#include "table/arrays.h"

#include <stdio.h>
#include <unistd.h>

enum { N = 600, MOST_PES = 8 };

static int victim;
static int64_t keys[N], got[N * MOST_PES];
static char path[64];

static bool on_any_pe(bool struck) {
    uint8_t any = struck;
    assert_ok(hk_cluster_allreduce(&any, &any, 1, HK_UINT8, HK_OP_MAX, HK_HOST, NULL));
    return any;
}

static void watch(void) {
    if (test_rank == victim) faults_watch();
}

/* The victim's threads serve the others, so it is watched until all have finished. */
static bool failed_somewhere(hk_status status) {
    status = hk_cluster_agree(status);
    bool struck = on_any_pe(faults_unwatch());
    if (status == HK_OK) return false;
    if (!struck || (status != HK_ENOMEM && status != HK_EIO))
        fail_msg("%s, the status is %d: %s", faults_describe(), status, hk_last_error());
    faults_relent();
    return true;
}

#define together(call) \
    do watch();        \
    while (failed_somewhere(call))

/* A start that fails is repeated by that PE alone. */
#define with_request(call)        \
    do {                          \
        watch();                  \
        if ((call) != HK_OK) {    \
            faults_relent();      \
            assert_ok(call);      \
        }                         \
        hk_request_test(request); \
    } while (failed_somewhere(hk_request_wait(request)))

#define each_way(function, ...)            \
    together(function(__VA_ARGS__, NULL)); \
    with_request(function(__VA_ARGS__, &request))

static void make_collectives(void *unused) {
    static int64_t sent[MOST_PES];
    size_t sizes[MOST_PES], word = sizeof *keys;
    hk_request *request;
    for (size_t i = 0; i < MOST_PES; i++) sizes[i] = word;
    together(hk_cluster_start());
    together(hk_cluster_describe(&(hk_cluster_info){.size = sizeof(hk_cluster_info)}));
    together(hk_cluster_set_transfer(HK_TRANSFER_AUTO));
    with_request(hk_cluster_barrier(&request));
    each_way(hk_cluster_broadcast, got, word, 0, HK_HOST);
    each_way(hk_cluster_gather, sent, got, word, 0, HK_HOST);
    each_way(hk_cluster_scatter, sent, got, word, 0, HK_HOST);
    each_way(hk_cluster_allgather, sent, got, word, HK_HOST);
    each_way(hk_cluster_allgatherv, sent, got, sizes, HK_HOST);
    each_way(hk_cluster_alltoall, sent, got, word, HK_HOST);
    each_way(hk_cluster_alltoallv, sent, sizes, got, sizes, HK_HOST);
    each_way(hk_cluster_reduce, keys, got, N, HK_INT64, HK_OP_SUM, 0, HK_HOST);
    each_way(hk_cluster_scan, keys, got, N, HK_INT64, HK_OP_SUM, HK_HOST);
    each_way(hk_cluster_exscan, keys, got, N, HK_INT64, HK_OP_SUM, HK_HOST);
    each_way(hk_cluster_allreduce, keys, got, N, HK_INT64, HK_OP_SUM, HK_HOST);
    assert_int_equal(got[N - 1], (N - 1) * hk_cluster_size());
    each_way(hk_cluster_scan_array, keys, HK_INT64, N, got, NULL, HK_HOST);
    assert_int_equal(got[N - 1], N * (N - 1) / 2 * (hk_cluster_rank() + 1));
    void *memory;
    together(hk_cluster_alloc(N, &memory));
    hk_cluster_free(memory);
}

static void expect_keys(size_t n) {
    assert_memory_equal(got, keys, n * sizeof *keys);
    memset(got, 0, sizeof got);
}

/* Shards are freed by their owners' threads, once every PE has said that it is done. */
static void close_everywhere(hk_table *table) {
    watch();
    hk_table_close(table);
    assert_ok(hk_cluster_barrier(NULL));
    faults_unwatch();
}

static void use_a_table(void *options) {
    hk_table *table;
    hk_request *request;
    hk_table_topk_options least = {sizeof least, .smallest = true};
    together(hk_cluster_table_create(options, NULL, &table));
    each_way(hk_cluster_table_put_all, table, keys, N / 2, keys, HK_HOST);
    together(test_rank ? HK_OK : hk_table_put(table, keys, N, keys, HK_HOST));
    each_way(hk_cluster_table_get_all, table, keys, N, got, NULL, NULL, HK_HOST);
    expect_keys(N);
    together(hk_cluster_table_topk(table, 9, got, NULL, &(size_t){N}, &least, HK_HOST));
    expect_keys(9);
    together(test_rank ? HK_OK : hk_table_items(table, got, NULL, &(size_t){N}, HK_HOST));
    together(hk_cluster_table_save(table, path));
    close_everywhere(table);
}

static void load_a_table(void *unused) {
    hk_table *table;
    together(hk_cluster_table_load(path, NULL, NULL, &table));
    assert_ok(hk_table_get(table, keys, N, got, NULL, NULL, HK_HOST));
    expect_keys(N);
    close_everywhere(table);
}

static void on_each_victim(void (*attempt)(void *), void *context) {
    for (victim = 0; victim < test_size; victim += (int)hk_max((size_t)test_size - 1, 1))
        assert_true(faults_each(attempt, context) > 0);
}

static void collectives(void **state) { on_each_victim(make_collectives, NULL); }

static void tables(void **state) {
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++)
        on_each_victim(use_a_table, &(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .index = index});
    on_each_victim(load_a_table, NULL);
    unlink(path);
}

static void a_job_has_256_tables(void **state) {
    hk_table *tables[256], *more;
    hk_table_options options = {sizeof options, .device = "cpu"};
    for (size_t i = 0; i < HK_COUNT(tables); i++) assert_ok(hk_cluster_table_create(&options, NULL, &tables[i]));
    assert_refused(hk_cluster_table_create(&options, NULL, &more), HK_ELIMIT, "256");
    assert_ok(hk_table_get(tables[HK_COUNT(tables) - 1], keys, N, got, NULL, NULL, HK_HOST));
    for (size_t i = 0; i < HK_COUNT(tables); i++) hk_table_close(tables[i]);
}

int main(void) {
    test_start_pe();
    assert_in_range(test_size, 1, MOST_PES);
    faults_anywhere = on_any_pe;
    for (int i = 0; i < N; i++) keys[i] = i;
    (void)snprintf(path, sizeof path, "/tmp/hotkeel-faults-%d.hk", getpid());
    const struct CMUnitTest tests[] = {cmocka_unit_test(collectives), cmocka_unit_test(tables),
                                       cmocka_unit_test(a_job_has_256_tables)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    faults_plan(FAULT_ANY, 0, true);
    watch();
    assert_ok(hk_cluster_stop());
    return failures;
}

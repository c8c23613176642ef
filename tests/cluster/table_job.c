/* What only a sharded table has: calls from every PE at once, the collective calls, snapshots, and shared errors. */
#include "cluster/sharded.h"
#include "coll/pe.h"
#include "table/arrays.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static int last;
static char folder[64] = "/tmp/hotkeel-test-XXXXXX", path[96];

#define OPTIONS(...) (&(hk_table_options){sizeof(hk_table_options), __VA_ARGS__})
#define ONLY(pe) (&(hk_shard_options){sizeof(hk_shard_options), &(int){pe}, 1})

static void meet(void) { assert_ok(hk_cluster_barrier(NULL)); }

/* With TEST_MIXED, only the last PE uses the GPU. */
static const char *own_device(void) { return getenv("TEST_MIXED") && test_rank != last ? "cpu" : "auto"; }

static hk_table *create(hk_table_options *options, const hk_shard_options *placement) {
    hk_table *table;
    options->device = own_device();
    assert_ok(hk_cluster_table_create(options, placement, &table));
    return table;
}

static void expect_everywhere(hk_status got, hk_status expected, const char *words) {
    assert_status(got, expected);
    if (!strstr(hk_last_error(), words)) fail_msg("the message is \"%s\"; expected \"%s\"", hk_last_error(), words);
}

/* ---- One-sided calls ---- */

static void every_pe_adds_at_once_and_none_is_lost(void **state) {
    enum { KEYS = 500, ROUNDS = 20 };
    hk_table *table = create(OPTIONS(.dtype = HK_INT64), NULL);
    int64_t *keys = count_from(0, KEYS), rows[KEYS];
    for (int round = 1; round <= ROUNDS; round++) {
        assert_ok(hk_table_add(table, keys, KEYS, keys, HK_HOST));
        assert_ok(hk_table_get(table, keys, KEYS, rows, NULL, NULL, HK_HOST));
        for (int i = 0; i < KEYS; i++) assert_in_range(rows[i], i * round, i * ROUNDS * test_size);
    }
    meet();
    assert_ok(hk_table_get(table, keys, KEYS, rows, NULL, NULL, HK_HOST));
    for (int i = 0; i < KEYS; i++) assert_int_equal(rows[i], i * ROUNDS * test_size);
    hk_sharded *sharded;
    assert_ok(hk_sharded_of(table, &sharded));
    assert_in_range(table_stats(sharded->shard).keys, KEYS / test_size / 2, 2 * KEYS / test_size);
    free(keys);
    hk_table_close(table);
}

/* A GPU owner stores puts that arrive together as one. One that cannot fit must not fail the others. */
static void puts_at_the_same_time_succeed_or_fail_each_by_itself(void **state) {
    enum { ROUNDS = 40, MOST = 700 };
    size_t capacity = (size_t)test_size * MOST;
    int64_t *too_many = count_from(-(int64_t)capacity - 1, capacity + 1);
    for (int bounded = 0; bounded < 2; bounded++) {
        hk_table *table = create(OPTIONS(.dtype = HK_INT64, .capacity = bounded ? capacity : 0), ONLY(last));
        for (int round = 0; round < ROUNDS; round++) {
            size_t n = round % 3 ? MOST : 20;
            meet();
            if (bounded && test_rank == round % test_size)
                assert_status(hk_table_put(table, too_many, capacity + 1, too_many, HK_HOST), HK_ELIMIT);
            put_counted(table, (int64_t)test_rank * MOST, n, round);
            expect_counted(table, (int64_t)test_rank * MOST, n, round);
        }
        meet();
        assert_int_equal(table_stats(table).keys, capacity);
        hk_table_close(table);
    }
    free(too_many);
}

/* Pairs of one entity have one owner. The batch is several mailboxes long, and so is the answer. */
static void huge_batches_all_for_one_owner(void **state) {
    enum { N = 70001 };
    hk_table *table = create(OPTIONS(HK_KEY_PAIR, HK_INT64, .index = HK_INDEX_ORDERED), NULL);
    int64_t *keys = allocate(N, 2 * sizeof *keys), *rows = count_from(test_rank, N),
            *got = allocate(N, 3 * sizeof *got);
    for (int64_t i = 0; i < N; i++) keys[2 * i] = 7, keys[2 * i + 1] = (int64_t)test_rank * N + i;
    assert_ok(hk_table_put(table, keys, N, rows, HK_HOST));
    assert_ok(hk_table_get(table, keys, N, got, NULL, NULL, HK_HOST));
    assert_memory_equal(got, rows, N * sizeof *got);
    size_t total = N;
    assert_ok(hk_table_range(table, keys, keys + 2 * (N - 1), 1, HK_NO_LIMIT, got + N, got, NULL, &total, HK_HOST));
    assert_memory_equal(got + N, keys, N * 2 * sizeof *got);
    meet();
    hk_sharded *sharded;
    assert_ok(hk_sharded_of(table, &sharded));
    size_t own = table_stats(sharded->shard).keys;
    assert_true(own == 0 || own == (size_t)test_size * N);
    free(keys), free(rows), free(got);
    hk_table_close(table);
}

static void one_owners_overflow_is_not_the_tables(void **state) {
    enum { N = 64 };
    hk_table *table = create(OPTIONS(.dtype = HK_INT64, .index = HK_INDEX_ORDERED), NULL);
    int64_t *keys = count_from(0, N), rows[N], sum;
    double mean;
    for (int i = 0; i < N; i++) rows[i] = i < N / 2 ? INT64_MAX : 3 - INT64_MAX;
    assert_ok(hk_table_put(table, keys, N, rows, HK_HOST));
    assert_ok(hk_table_aggregate(table, keys, keys + N - 1, 1, HK_OP_SUM, &sum, HK_HOST));
    assert_int_equal(sum, 3 * N / 2);
    assert_status(hk_table_aggregate(table, keys, keys + 1, 1, HK_OP_SUM, &sum, HK_HOST), HK_ELIMIT);
    assert_ok(hk_table_aggregate(table, keys, keys + N / 2 - 1, 1, HK_OP_MEAN, &mean, HK_HOST));
    assert_true(mean == (double)INT64_MAX);
    free(keys);
    hk_table_close(table);
}

static void owners_share_a_capacity(void **state) {
    enum { CAPACITY = 101, N = 1000 };
    hk_table *cache = create(OPTIONS(.dtype = HK_INT64, .capacity = CAPACITY, .evict = HK_EVICT_LRU), NULL);
    hk_table *bounded = create(OPTIONS(.dtype = HK_INT64, .capacity = CAPACITY), NULL);
    int64_t *keys = count_from(0, N), left[N], rows[N];
    uint8_t found[N];
    size_t evicted = 1;
    hk_write_options options = {sizeof options, .evicted = &evicted, .evicted_keys = left, .evicted_rows = rows};
    if (test_rank == 0) {
        assert_status(hk_table_put_with(cache, keys, N, keys, &options, HK_HOST), HK_ESPACE);
        assert_int_equal(table_stats(cache).keys, 0);
        assert_ok(hk_table_put_with(cache, keys, N, keys, &options, HK_HOST));
        assert_true(evicted == N - CAPACITY && table_stats(cache).keys == CAPACITY);
        assert_memory_equal(left, rows, evicted * sizeof *rows);
        assert_ok(hk_table_contains(cache, left, evicted, found, HK_HOST));
        assert_null(memchr(found, 1, evicted));
        assert_status(hk_table_put(bounded, keys, N, keys, HK_HOST), HK_ELIMIT);
        assert_int_equal(table_stats(bounded).keys, 0);
    }
    free(keys);
    hk_table_close(cache), hk_table_close(bounded);
}

/* Gives how many of the names from `first` on were kept already, and stores them all, each with a key. */
static size_t name_and_put(hk_table *cache, int64_t first, size_t n) {
    int64_t *texts = count_from(first, n), *offsets = count_from(0, n + 1), *ids = count_from(0, n), *rows = ids;
    for (size_t i = 0; i < n; i++) ids[i] = hk_entity_id((char *)(texts + i), 8), offsets[i + 1] *= 8;
    uint8_t *found = malloc(n);
    size_t kept = 0;
    assert_ok(hk_table_entity_names(cache, ids, n, NULL, found));
    for (size_t i = 0; i < n; i++) kept += found[i];
    assert_ok(hk_table_name_entities(cache, &(hk_bytes){texts, offsets, n * 8}, n, ids));
    assert_ok(hk_table_put(cache, ids, n, rows, HK_HOST));
    free(texts), free(offsets), free(ids), free(found);
    return kept;
}

static void a_cache_forgets_the_names_of_evicted_keys_alone(void **state) {
    enum { CAPACITY = 1000, BATCH = 20000, ROUNDS = 8 };
    hk_shard_options two = {sizeof two, (int[]){0, last}, last ? 2 : 1};
    hk_table *cache = create(OPTIONS(.dtype = HK_INT64, .capacity = CAPACITY, .evict = HK_EVICT_LRU), &two);
    if (test_rank == last) {
        int64_t keys[CAPACITY];
        uint8_t found[CAPACITY];
        size_t n = CAPACITY;
        for (int64_t round = 0; round < ROUNDS; round++) assert_int_equal(name_and_put(cache, round * BATCH, BATCH), 0);
        assert_ok(hk_table_items(cache, keys, NULL, &n, HK_HOST));
        assert_ok(hk_table_entity_names(cache, keys, n, NULL, found));
        assert_true(n == CAPACITY && !memchr(found, 0, n));
        assert_true(name_and_put(cache, 0, BATCH) <= CAPACITY);
    }
    hk_table_close(cache);
}

static void shards_outlast_their_owners_handles_and_then_go(void **state) {
    hk_table *table = create(OPTIONS(.dtype = HK_INT64), ONLY(last));
    if (test_rank) hk_table_close(table);
    meet();
    if (test_rank == 0) {
        put_counted(table, 0, 100, 5);
        expect_counted(table, 0, 100, 5);
        hk_table_close(table);
    }
    hk_sharded *sharded;
    assert_ok(hk_sharded_of(table = create(OPTIONS(.dtype = HK_INT64), NULL), &sharded));
    assert_int_equal(sharded->number, 0);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void idle_owners_sleep(void **state) {
    hk_table *table = create(OPTIONS(.dtype = HK_INT64), NULL);
    put_counted(table, 0, 100, 0);
    expect_counted(table, 0, 100, 0);
    meet();
    usleep(on_gpu() ? 200000 : 20000);
    double before = cpu_seconds();
    usleep(100000);
    assert_true(cpu_seconds() - before < 0.04);
    expect_counted(table, 0, 100, 0);
    hk_table_close(table);
}

static void auto_spreads_pes_over_gpus(void **state) {
    char name[HK_DEVICE_NAME_BYTES], *setting = strdup(getenv("HOTKEEL_DEVICE") ? getenv("HOTKEEL_DEVICE") : "");
    assert_string_equal(hk_spread_device("cuda", 5, 4, name), "cuda:1");
    assert_true(!hk_spread_device("cuda:2", 5, 4, name) && !hk_spread_device("cpu", 5, 4, name));
    setenv("HOTKEEL_DEVICE", "cpu", true);
    assert_null(hk_spread_device("auto", 6, 4, name));
    setenv("HOTKEEL_DEVICE", "", true);
    assert_string_equal(hk_spread_device("auto", 6, 4, name), "cuda:2");
    assert_null(hk_spread_device(NULL, 6, 0, name));
    setenv("HOTKEEL_DEVICE", setting, true);
    free(setting);
}

/* ---- Collective calls ---- */

/* PE p puts keys from 0, fewer the higher it is; the last PE brings none. */
static size_t batch_of(int pe) { return (size_t)(last - pe) * 30011 + (test_size == 1); }

static void put_all_and_get_all_go_in_order_of_rank(void **state) {
    for (int alone = 0; alone < 2; alone++) {
        hk_table *table = create(OPTIONS(.dtype = HK_INT64), alone ? ONLY(last) : NULL);
        size_t n = batch_of(test_rank), asked = batch_of(0) + 2;
        int64_t *keys = count_from(0, asked), *rows = count_from(test_rank, n), fill = -5;
        array given = device_array(rows, n * sizeof *rows), got = device_array(NULL, asked * sizeof *rows);
        uint8_t *found = allocate(asked, 1);
        hk_request *put, *get;
        assert_ok(hk_cluster_table_put_all(table, keys, n, given.data, test_queue.stream, &put));
        assert_ok(hk_cluster_table_get_all(table, keys, asked, got.data, found, &fill, test_queue.stream, &get));
        hk_table_close(table);
        assert_ok(hk_request_wait(get));
        assert_ok(hk_request_wait(put));
        int64_t *answers = array_take(&got);
        for (size_t i = 0; i < asked; i++) {
            int winner = last;
            while (winner >= 0 && batch_of(winner) <= i) winner--;
            assert_int_equal(found[i], winner >= 0);
            assert_int_equal(answers[i], winner >= 0 ? (int64_t)i + winner : fill);
        }
        array_free(&given);
        free(keys), free(rows), free(found), free(answers);
    }
}

static void topk_is_that_of_a_single_table(void **state) {
    enum { N = 3000, K = 700 };
    hk_table_options options = {sizeof options, HK_KEY_FLOAT64, HK_FLOAT32, 2, .index = HK_INDEX_ORDERED};
    hk_table *single, *table = create(&options, NULL);
    options.device = "cpu";
    assert_ok(hk_table_create(&options, &single));
    static double keys[N], best[2][K];
    static float rows[N][2], best_rows[2][K][2];
    uint64_t random = 1;
    for (int i = 0; i < N; i++)
        keys[i] = i - 1500.5, rows[i][0] = (float)i, rows[i][1] = i % 9 ? (float)(test_random(&random) % 40) : NAN;
    assert_ok(hk_table_put(single, keys, N, rows, HK_HOST));
    if (test_rank == last) assert_ok(hk_table_put(table, keys, N, rows, HK_HOST));
    for (int i = 0; i < 4; i++) {
        hk_table_topk_options wanted = {sizeof wanted, 1, i % 2, i < 2 ? NULL : keys + 2500, NULL};
        size_t n[] = {K, K};
        assert_ok(hk_table_topk(single, K, best[0], best_rows[0], &n[0], &wanted, HK_HOST));
        assert_ok(hk_cluster_table_topk(table, K, best[1], best_rows[1], &n[1], &wanted, HK_HOST));
        assert_int_equal(n[0], n[1]);
        assert_memory_equal(best[0], best[1], n[0] * sizeof **best);
        assert_memory_equal(best_rows[0], best_rows[1], n[0] * sizeof **best_rows);
    }
    size_t room = test_rank == last ? 3 : K;
    assert_status(hk_cluster_table_topk(table, K, best[1], NULL, &room, NULL, HK_HOST), HK_ESPACE);
    assert_int_equal(room, K);
    hk_table_close(table), hk_table_close(single);
}

static void one_pes_error_reaches_all(void **state) {
    bool odd_one = test_rank == last;
    hk_table *table;
    expect_everywhere(hk_cluster_table_create(OPTIONS(.device = odd_one ? "gpu" : "cpu"), NULL, &table), HK_EINVAL,
                      "expected auto");
    expect_everywhere(hk_cluster_table_create(NULL, ONLY(odd_one ? test_size : 0), &table), HK_EINVAL, "owners names");
    assert_null(table);
    if (last) expect_everywhere(hk_cluster_table_create(OPTIONS(.dim = odd_one), NULL, &table), HK_EINVAL, "differ");
    if (last) expect_everywhere(hk_cluster_table_create(NULL, ONLY(test_rank), &table), HK_EINVAL, "differ");

    table = create(OPTIONS(HK_KEY_FLOAT64, HK_FLOAT64, .capacity = 10 * (size_t)test_size), NULL);
    double keys[1000] = {1, odd_one ? NAN : 2}, rows[1000] = {0};
    hk_request *request;
    assert_ok(hk_cluster_table_put_all(table, keys, 2, rows, HK_HOST, &request));
    expect_everywhere(hk_request_wait(request), HK_EINVAL, "NaN");
    assert_int_equal(table_stats(table).keys, 0);
    expect_everywhere(hk_cluster_table_get_all(odd_one ? NULL : table, keys, 1, rows, NULL, NULL, HK_HOST, NULL),
                      HK_EINVAL, "table is NULL");
    for (int i = 0; i < 1000; i++) keys[i] = i;
    expect_everywhere(hk_cluster_table_put_all(table, keys, odd_one ? 1000 : 0, rows, HK_HOST, NULL), HK_ELIMIT,
                      "capacity");
    hk_status mixed = odd_one ? hk_cluster_table_put_all(table, keys, 1, rows, HK_HOST, NULL)
                              : hk_cluster_table_get_all(table, keys, 1, rows, NULL, NULL, HK_HOST, NULL);
    if (last) expect_everywhere(mixed, HK_EINVAL, "differ");
    hk_table_topk_options no_such = {sizeof no_such, .column = 1};
    expect_everywhere(hk_cluster_table_topk(table, 1, keys, rows, &(size_t){1}, &no_such, HK_HOST), HK_EINVAL,
                      "column");
    assert_ok(hk_cluster_table_put_all(table, keys, 1, rows, HK_HOST, NULL));
    assert_int_equal(table_stats(table).keys, 1);
    hk_table_close(table);
}

/* ---- Snapshots ---- */

static void snapshots_open_on_other_owners_and_in_one_process(void **state) {
    enum { EACH = 20000 };
    static const char *const columns[] = {"stock"};
    static const hk_key_column key_columns[] = {{"part", HK_COLUMN_TEXT}};
    for (hk_index_kind index = HK_INDEX_HASH; index <= HK_INDEX_ORDERED; index++) {
        hk_table *loaded[3],
            *table = create(OPTIONS(.dtype = HK_INT64, .columns = columns, .key_columns = key_columns, .index = index),
                            NULL);
        int64_t id = hk_entity_id("bolt", 4), bounds[] = {0, 4};
        if (test_rank == last) assert_ok(hk_table_name_entities(table, &(hk_bytes){"bolt", bounds, 4}, 1, &id));
        put_counted(table, (int64_t)test_rank * EACH, EACH, 9);
        assert_ok(hk_cluster_table_save(table, path));
        assert_ok(hk_cluster_table_load(path, own_device(), NULL, &loaded[0]));
        assert_ok(hk_cluster_table_load(path, own_device(), ONLY(last), &loaded[1]));
        assert_ok(hk_table_load(path, "cpu", &loaded[2]));
        for (size_t i = 0; i < HK_COUNT(loaded); i++) {
            char text[4];
            const hk_table_options *options = hk_table_describe(loaded[i]);
            assert_true(options->index == index && options->key_columns->kind == HK_COLUMN_TEXT);
            assert_string_equal(options->columns[0], "stock");
            assert_int_equal(table_stats(loaded[i]).keys, test_size * EACH);
            expect_counted(loaded[i], 0, (size_t)test_size * EACH, 9);
            assert_ok(hk_table_entity_names(loaded[i], &id, 1, &(hk_bytes){text, bounds, 4}, NULL));
            assert_memory_equal(text, "bolt", 4);
            hk_table_close(loaded[i]);
        }
        hk_table_close(table);
    }
}

static void a_failed_save_or_load_fails_everywhere(void **state) {
    hk_table *loaded, *table = create(OPTIONS(.dtype = HK_INT64), NULL);
    char nowhere[128];
    (void)snprintf(nowhere, sizeof nowhere, "%s/no/such", folder);
    put_counted(table, 0, 50000, 1);
    expect_everywhere(hk_cluster_table_save(table, nowhere), HK_EIO, "no/such");
    assert_int_equal(errno, ENOENT);
    expect_everywhere(hk_cluster_table_load(nowhere, NULL, NULL, &loaded), HK_EIO, "no/such");
    assert_ok(hk_cluster_table_save(table, path));

    /* The disk fills up in the middle. */
    struct rlimit outer;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &outer), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    put_counted(table, 50000, 10, 1);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){500000, outer.rlim_max}), 0);
    expect_everywhere(hk_cluster_table_save(table, path), HK_EIO, "cannot write");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &outer), 0);
    assert_ok(hk_cluster_table_load(path, own_device(), NULL, &loaded));
    assert_int_equal(table_stats(loaded).keys, 50000);
    hk_table_close(loaded);

    if (test_rank == 0) {
        FILE *file = fopen(path, "r+");
        assert_true(file && fseek(file, 700000, SEEK_SET) == 0 && fputs("damage", file) >= 0 && fclose(file) == 0);
    }
    expect_everywhere(hk_cluster_table_load(path, own_device(), NULL, &loaded), HK_EFORMAT, "damaged");
    assert_null(loaded);
    hk_table_close(table);
}

/* The other PEs have left main by now. */
static void use_owners_that_have_returned(hk_table *table) {
    usleep(50000);
    put_counted(table, 0, 5000, 3);
    expect_counted(table, 0, 5000, 3);
}

int main(void) {
    test_start_pe();
    last = test_size - 1;
    if (test_rank == 0) assert_non_null(mkdtemp(folder));
    assert_ok(hk_cluster_broadcast(folder, sizeof folder, 0, HK_HOST, NULL));
    (void)snprintf(path, sizeof path, "%s/table.hk", folder);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pe_adds_at_once_and_none_is_lost),
        cmocka_unit_test(puts_at_the_same_time_succeed_or_fail_each_by_itself),
        cmocka_unit_test(huge_batches_all_for_one_owner),
        cmocka_unit_test(one_owners_overflow_is_not_the_tables),
        cmocka_unit_test(owners_share_a_capacity),
        cmocka_unit_test(a_cache_forgets_the_names_of_evicted_keys_alone),
        cmocka_unit_test(shards_outlast_their_owners_handles_and_then_go),
        cmocka_unit_test(idle_owners_sleep),
        cmocka_unit_test(auto_spreads_pes_over_gpus),
        cmocka_unit_test(put_all_and_get_all_go_in_order_of_rank),
        cmocka_unit_test(topk_is_that_of_a_single_table),
        cmocka_unit_test(one_pes_error_reaches_all),
        cmocka_unit_test(snapshots_open_on_other_owners_and_in_one_process),
        cmocka_unit_test(a_failed_save_or_load_fails_everywhere),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    hk_table *table = create(OPTIONS(.dtype = HK_INT64), NULL);
    if (test_rank) return failures;
    use_owners_that_have_returned(table);
    unlink(path);
    return failures + rmdir(folder);
}

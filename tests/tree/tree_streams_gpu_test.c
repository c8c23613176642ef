/* When the queries of an ordered table take effect on a GPU, and which of them a CUDA graph can hold. */
#include "table/scene.h"

/* The first round loads the kernels, which may wait. */
static void searches_are_queued(void **state) {
    scene *b = *state;
    put_counted(b->table, 0, N, 0);
    for (int round = 0; round < 2; round++) {
        if (round) test_gpu.stall(b->stream, LONG_STALL_MS);
        assert_ok(hk_table_floor(b->table, b->keys.data, N, true, b->rows[0].data, NULL, NULL, NULL, b->stream));
        assert_ok(hk_table_ceil(b->table, b->keys.data, N, true, NULL, b->rows[0].data, NULL, NULL, b->stream));
        assert_ok(hk_table_count(b->table, b->keys.data, b->keys.data, N, b->rows[0].data, b->stream));
        assert_ok(hk_table_rank(b->table, b->keys.data, N, b->rows[0].data, b->stream));
        if (round && !test_is_light()) assert_false(test_gpu.is_idle(b->stream));
    }
    expect_array_counts_from(&b->rows[0], 0);
}

static void a_queued_rank_follows_a_write_and_holds_off_the_next(void **state) {
    scene *b = *state;
    test_gpu.stall(b->other, STALL_MS);
    assert_ok(hk_table_put(b->table, b->keys.data, N, b->keys.data, b->other));
    test_gpu.stall(b->stream, 2 * STALL_MS);
    assert_ok(hk_table_rank(b->table, b->keys.data, N, b->rows[0].data, b->stream));
    assert_ok(hk_table_delete(b->table, b->keys.data, N, NULL, b->other));
    expect_array_counts_from(&b->rows[0], 0);
}

static void host_queries_see_queued_writes(void **state) {
    scene *b = *state;
    int64_t lo = 0, hi = N, got;
    test_gpu.stall(b->stream, STALL_MS);
    assert_ok(hk_table_put(b->table, b->keys.data, N, b->keys.data, b->stream));
    assert_ok(hk_table_floor(b->table, &hi, 1, false, NULL, &got, NULL, NULL, HK_HOST));
    assert_int_equal(got, N - 1);
    test_gpu.stall(b->stream, STALL_MS);
    assert_ok(hk_table_delete(b->table, b->keys.data, N - 1, NULL, b->stream));
    assert_ok(hk_table_aggregate(b->table, &lo, &hi, 1, HK_OP_SUM, &got, HK_HOST));
    assert_int_equal(got, N - 1);
}

static void small_host_floors_are_served(void **state) {
    scene *b = *state;
    int64_t key = N + 5, nearest, row;
    put_counted(b->table, 0, N, 7);
    uint64_t before = table_stats(b->table).resident_calls;
    assert_ok(hk_table_floor(b->table, &key, 1, false, &nearest, &row, NULL, NULL, HK_HOST));
    assert_true(nearest == N - 1 && row == N + 6);
    assert_int_equal(table_stats(b->table).resident_calls, before + 1);
}

static void a_captured_floor_survives_growth(void **state) {
    scene *b = *state;
    static int64_t got[N];
    for (hk_regrouping regrouping = HK_REGROUP_AUTO; regrouping <= HK_REGROUP_ON; regrouping++) {
        assert_ok(hk_table_set_regrouping(b->table, regrouping));
        test_gpu.capture_begin(b->stream);
        assert_ok(hk_table_floor(b->table, b->keys.data, N, false, NULL, b->rows[0].data, NULL, NULL, b->stream));
        void *graph = test_gpu.capture_end(b->stream);
        for (int64_t stored = 1; stored < (int64_t)scaled(1000000, 100000); stored *= 90) {
            put_counted(b->table, 0, (size_t)stored, stored);
            force_growth(b->table);
            test_gpu.graph_launch(graph, b->stream);
            test_download(got, b->rows[0].data, sizeof got);
            for (int64_t i = 0; i < N; i++) assert_int_equal(got[i], (i < stored ? i : stored - 1) + stored);
        }
        test_gpu.graph_destroy(graph);
        hk_table_close(b->table);
        b->table = ordered_open(HK_KEY_INT64, HK_INT64, 0);
    }
}

static void other_queries_refuse_capture_and_leave_it_valid(void **state) {
    scene *b = *state;
    void *keys = b->keys.data, *out = b->rows[0].data;
    size_t total = N;
    put_counted(b->table, 0, N, 4);
    test_gpu.capture_begin(b->stream);
    assert_refused(hk_table_rank(b->table, keys, N, out, b->stream), HK_EINVAL, "captur");
    assert_refused(hk_table_count(b->table, keys, keys, N, out, b->stream), HK_EINVAL, "captur");
    assert_refused(hk_table_range(b->table, keys, keys, N, 1, out, NULL, NULL, &total, b->stream), HK_EINVAL, "captur");
    assert_refused(hk_table_aggregate(b->table, keys, keys, N, HK_OP_SUM, out, b->stream), HK_EINVAL, "captur");
    assert_refused(hk_table_running(b->table, keys, keys, N, HK_OP_SUM, NULL, out, NULL, &total, b->stream), HK_EINVAL,
                   "captur");
    assert_refused(hk_table_regroup(b->table, keys, N, out, NULL, b->stream), HK_EINVAL, "captur");
    assert_ok(hk_table_ceil(b->table, keys, N, false, NULL, out, NULL, NULL, b->stream));
    void *graph = test_gpu.capture_end(b->stream);
    test_gpu.graph_launch(graph, b->stream);
    expect_array_counts_from(&b->rows[0], 4);
    test_gpu.graph_destroy(graph);
}

int main(void) {
    test_start_on_gpu();
    setenv("TEST_ORDERED", "1", true);
    const struct CMUnitTest tests[] = {
        scene_test(searches_are_queued),
        scene_test(a_queued_rank_follows_a_write_and_holds_off_the_next),
        scene_test(host_queries_see_queued_writes),
        scene_test(small_host_floors_are_served),
        scene_test(a_captured_floor_survives_growth),
        scene_test(other_queries_refuse_capture_and_leave_it_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

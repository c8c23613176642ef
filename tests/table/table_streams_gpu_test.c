/* When calls take effect on a GPU: stream order, the order of writes, calls that must not wait, and CUDA graphs. */
#include "crew.h"
#include "scene.h"

static void queue_put(scene *b, size_t version, hk_stream stream) {
    assert_ok(hk_table_put(b->table, b->keys.data, N, b->rows[version].data, stream));
}

static void queue_get(scene *b, const array *rows, hk_stream stream) {
    assert_ok(hk_table_get(b->table, b->keys.data, N, rows->data, NULL, NULL, stream));
}

/* A checker such as compute-sanitizer makes every launch wait. */
static void expect_busy(hk_stream stream, const char *call) {
    if (!test_is_light() && test_gpu.is_idle(stream)) fail_msg("%s waited for the stream", call);
}

static void queue_every_call(hk_table *table, const array *keys, const array *rows, bool stalled) {
    hk_stream stream = test_queue.stream;
    array mask = device_array(NULL, N);
    if (stalled) test_gpu.stall(stream, LONG_STALL_MS);
    assert_ok(hk_table_put(table, keys->data, N, rows->data, stream));
    if (stalled) expect_busy(stream, "put");
    assert_ok(hk_table_add(table, keys->data, N, rows->data, stream));
    if (stalled) expect_busy(stream, "add");
    assert_ok(hk_table_get(table, keys->data, N, rows->data, mask.data, NULL, stream));
    assert_ok(hk_table_contains(table, keys->data, N, mask.data, stream));
    if (stalled) expect_busy(stream, "a read");
    assert_ok(hk_table_delete(table, keys->data, N, mask.data, stream));
    if (stalled) expect_busy(stream, "delete");
    uint8_t *removed = array_take(&mask);
    for (size_t i = 0; i < N; i++) assert_int_equal(removed[i], 1);
    free(removed);
}

/* The reserve is exactly what the put and the add name. The first round loads the kernels, which may wait. Nothing
 * tells the table that a round has finished. */
static void nothing_waits_within_the_reserve(void **state) {
    static const size_t dims[][2] = {{HK_KEY_INT64, 1}, {HK_KEY_FLOAT64, 8}, {HK_KEY_PAIR, 2}};
    for (size_t i = 0; i < HK_COUNT(dims); i++) {
        hk_table *table = table_open((hk_key_type)dims[i][0], HK_INT64, dims[i][1]);
        array keys = counted_array(0, (size_t)2 * N), rows = counted_array(0, N * dims[i][1]);
        assert_ok(hk_table_reserve(table, (size_t)2 * N));
        uint64_t rebuilds = table_stats(table).rebuilds;
        for (int round = 0; round < 4; round++) queue_every_call(table, &keys, &rows, round == 3);
        assert_int_equal(table_stats(table).rebuilds, rebuilds);
        hk_table_close(table);
        array_free(&keys);
        array_free(&rows);
    }
}

static void input_may_still_be_in_production(void **state) {
    scene *b = *state;
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    for (size_t rows_on_host = 0; rows_on_host < 2; rows_on_host++) {
        array late = output_array(ROW_BYTES), later = output_array(ROW_BYTES);
        array got = array_make(rows_on_host ? ON_HOST : ON_DEVICE, NULL, ROW_BYTES, 0, b->stream);
        int64_t *host_rows = count_from(7, N);
        test_gpu.stall(b->stream, STALL_MS);
        assert_ok(runtime->copy(test_queue, late.data, b->keys.data, ROW_BYTES));
        assert_ok(hk_table_put(b->table, late.data, N, rows_on_host ? host_rows : late.data, b->stream));
        free(memset(host_rows, 0, ROW_BYTES));
        test_gpu.stall(b->stream, STALL_MS);
        assert_ok(runtime->copy(test_queue, later.data, b->keys.data, ROW_BYTES));
        assert_ok(hk_table_get(b->table, later.data, N, got.data, NULL, NULL, b->stream));
        expect_array_counts_from(&got, rows_on_host ? 7 : 0);
        array_free(&late);
        array_free(&later);
    }
}

static void host_keys_are_copied_before_a_read_is_queued(void **state) {
    scene *b = *state;
    int64_t *pinned, *pageable = allocate(N, 8);
    assert_ok(hk_runtime_of(test_queue.device)->alloc_mapped(ROW_BYTES, &pinned));
    put_counted(b->table, 0, N, 5);
    /* The first round loads what it must; the last has a write of this thread's to follow, on another stream. */
    for (int round = 0; round < 4; round++) {
        hk_stream stalled = round == 3 ? b->other : b->stream;
        int64_t *keys = round == 2 ? pinned : pageable;
        array rows = output_array(ROW_BYTES);
        for (int64_t i = 0; i < N; i++) keys[i] = i;
        if (round) test_gpu.stall(stalled, LONG_STALL_MS);
        if (round == 3) queue_put(b, 0, stalled);
        assert_ok(hk_table_get(b->table, keys, N, rows.data, NULL, NULL, b->stream));
        if (round) expect_busy(stalled, "a get from host keys to device rows");
        memset(keys, 0, ROW_BYTES);
        expect_array_counts_from(&rows, round == 3 ? SHIFTS[0] : 5);
    }
    hk_runtime_of(test_queue.device)->free_mapped(pinned, ROW_BYTES);
    free(pageable);
}

static void host_calls_see_queued_writes(void **state) {
    scene *b = *state;
    for (size_t n = 1, version = 0; n <= N; n *= N, version++) {
        test_gpu.stall(b->stream, STALL_MS);
        queue_put(b, version, b->stream);
        expect_counted(b->table, 0, n, SHIFTS[version]);
    }
    test_gpu.stall(b->stream, STALL_MS);
    queue_put(b, 0, b->stream);
    put_counted(b->table, 0, 10, 3);
    stream_finish(b->stream);
    expect_counted(b->table, 0, 10, 3);

    size_t n = 0;
    test_gpu.stall(b->stream, STALL_MS);
    assert_ok(hk_table_delete(b->table, b->keys.data, N - 1, NULL, b->stream));
    assert_ok(hk_table_items(b->table, NULL, NULL, &n, HK_HOST));
    assert_int_equal(n, 1);
}

static void read_the_first_version(worker *self) { expect_counted(self->shared, 0, 10, SHIFTS[0]); }

static void a_queued_write_holds_up_no_other_thread(void **state) {
    scene *b = *state;
    crew team = {0};
    queue_put(b, 0, b->stream);
    expect_counted(b->table, 0, 10, SHIFTS[0]);
    test_gpu.stall(b->stream, LONG_STALL_MS);
    queue_put(b, 0, b->stream);
    crew_start(&team, 1, read_the_first_version, b->table, 10);
    crew_finish(&team);
    expect_busy(b->stream, "another thread's get");
}

static void writes_keep_the_order_of_their_calls(void **state) {
    scene *b = *state;
    test_gpu.stall(b->stream, STALL_MS);
    queue_put(b, 0, b->stream);
    queue_put(b, 1, b->other);
    test_gpu.device_sync();
    expect_counted(b->table, 0, N, SHIFTS[1]);
    test_gpu.stall(NULL, STALL_MS);
    assert_ok(hk_table_delete(b->table, b->keys.data, N, NULL, NULL));
    assert_ok(hk_table_add(b->table, b->keys.data, N, b->rows[0].data, b->other));
    test_gpu.device_sync();
    expect_counted(b->table, 0, N, SHIFTS[0]);
}

static void a_stream_may_be_destroyed_after_its_write(void **state) {
    scene *b = *state;
    hk_stream brief = stream_open();
    test_gpu.stall(brief, STALL_MS);
    queue_put(b, 0, brief);
    hk_runtime_of(test_queue.device)->stream_destroy(brief);
    assert_ok(hk_table_add(b->table, b->keys.data, 1, b->rows[1].data, b->stream));
    expect_counted(b->table, 0, 1, SHIFTS[0] + SHIFTS[1]);
}

static void two_streams_share_no_scratch(void **state) {
    scene *b = *state;
    hk_table *second = table_open(HK_KEY_INT64, HK_INT64, 0);
    hk_table *tables[] = {b->table, second};
    hk_stream streams[] = {b->stream, b->other};
    array got[] = {output_array(ROW_BYTES), output_array(ROW_BYTES)};
    assert_ok(hk_table_reserve(second, (size_t)8 * N));
    for (size_t side = 0; side < 2; side++) test_gpu.stall(streams[side], STALL_MS);
    for (size_t call = 0; call < 12; call++) {
        size_t side = call % 2;
        assert_ok(hk_table_delete(tables[side], b->keys.data, N, NULL, streams[side]));
        assert_ok(hk_table_add(tables[side], b->keys.data, N, b->rows[side].data, streams[side]));
        assert_ok(hk_table_get(tables[side], b->keys.data, N, got[side].data, NULL, NULL, streams[side]));
    }
    stream_finish(b->other);
    for (size_t side = 0; side < 2; side++) expect_array_counts_from(&got[side], SHIFTS[side]);
    hk_table_close(second);
}

static void a_queued_read_survives_growth_and_close(void **state) {
    scene *b = *state;
    array before = output_array(ROW_BYTES), after = output_array(ROW_BYTES);
    put_counted(b->table, 0, N, 9);
    test_gpu.stall(b->other, STALL_MS);
    queue_get(b, &before, b->other);
    put_counted(b->table, N, (size_t)20 * N, 0);
    test_gpu.stall(b->other, STALL_MS);
    queue_get(b, &after, b->other);
    hk_table_close(b->table);
    b->table = NULL;
    stream_finish(b->other);
    expect_array_counts_from(&before, 9);
    expect_array_counts_from(&after, 9);
}

static void a_graph_survives_growth(void **state) {
    scene *b = *state;
    array rows = output_array(ROW_BYTES), mask = output_array(N);
    int64_t fill = -1, got[N];
    uint8_t found[N];
    test_gpu.capture_begin(b->stream);
    assert_ok(hk_table_get(b->table, b->keys.data, N, rows.data, NULL, &fill, b->stream));
    assert_ok(hk_table_contains(b->table, b->keys.data, N, mask.data, b->stream));
    void *graph = test_gpu.capture_end(b->stream);
    fill = 0;
    for (int64_t stored = 0; stored < (int64_t)scaled(1000000, 100000); stored = 40 * stored + 1000) {
        put_counted(b->table, 0, (size_t)stored, stored);
        force_growth(b->table);
        test_gpu.graph_launch(graph, b->stream);
        test_download(got, rows.data, sizeof got);
        test_download(found, mask.data, sizeof found);
        for (int64_t i = 0; i < N; i++)
            assert_true(found[i] == (i < stored) && got[i] == (i < stored ? i + stored : -1));
    }
    assert_true(table_stats(b->table).rebuilds > 1);
    test_gpu.graph_destroy(graph);
    array_free(&rows);
    array_free(&mask);
}

static void grow(worker *self) { put_counted(self->shared, (int64_t)(self->round + 1) * 10 * N, (size_t)10 * N, 0); }

static void a_graph_replays_while_the_table_grows(void **state) {
    scene *b = *state;
    array rows = output_array(ROW_BYTES);
    int64_t got[N];
    put_counted(b->table, 0, N, 4);
    test_gpu.capture_begin(b->stream);
    queue_get(b, &rows, b->stream);
    void *graph = test_gpu.capture_end(b->stream);
    crew team = {0};
    crew_start(&team, 1, grow, b->table, scaled(30, 2));
    for (size_t round = 0; round < scaled(2000, 10); round++) {
        test_gpu.graph_launch(graph, b->stream);
        test_download(got, rows.data, sizeof got);
        for (int64_t i = 0; i < N; i++) assert_int_equal(got[i], i + 4);
    }
    crew_finish(&team);
    test_gpu.graph_destroy(graph);
    array_free(&rows);
}

static void other_calls_refuse_capture_and_leave_it_valid(void **state) {
    scene *b = *state;
    hk_table *texts = table_open(HK_KEY_INT64, HK_BYTES, 0);
    array rows = output_array(ROW_BYTES);
    void *keys = b->keys.data;
    int64_t host = 0;
    size_t n = N;
    put_counted(b->table, 0, N, 4);
    test_gpu.capture_begin(b->stream);
    assert_status(hk_table_put(b->table, keys, N, keys, b->stream), HK_EINVAL);
    assert_non_null(strstr(hk_last_error(), "captur"));
    assert_status(hk_table_add(b->table, keys, N, keys, b->stream), HK_EINVAL);
    assert_status(hk_table_delete(b->table, keys, N, NULL, b->stream), HK_EINVAL);
    assert_status(hk_table_items(b->table, rows.data, NULL, &n, b->stream), HK_EINVAL);
    assert_status(hk_table_put(b->table, &host, 1, &host, b->stream), HK_EINVAL);
    assert_status(hk_table_get(b->table, &host, 1, &host, NULL, NULL, b->stream), HK_EINVAL);
    assert_status(hk_table_get(b->table, &host, 1, rows.data, NULL, NULL, b->stream), HK_EINVAL);
    assert_status(hk_table_get(b->table, keys, 1, &host, NULL, NULL, b->stream), HK_EINVAL);
    assert_status(hk_table_get(texts, keys, 1, &(hk_bytes){rows.data, rows.data, 0}, NULL, NULL, b->stream), HK_EINVAL);
    queue_get(b, &rows, b->stream);
    void *graph = test_gpu.capture_end(b->stream);
    test_gpu.graph_launch(graph, b->stream);
    expect_array_counts_from(&rows, 4);
    test_gpu.graph_destroy(graph);
    hk_table_close(texts);
}

int main(void) {
    test_start_on_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_waits_within_the_reserve),
        scene_test(input_may_still_be_in_production),
        scene_test(host_keys_are_copied_before_a_read_is_queued),
        scene_test(host_calls_see_queued_writes),
        scene_test(a_queued_write_holds_up_no_other_thread),
        scene_test(writes_keep_the_order_of_their_calls),
        scene_test(a_stream_may_be_destroyed_after_its_write),
        scene_test(two_streams_share_no_scratch),
        scene_test(a_queued_read_survives_growth_and_close),
        scene_test(a_graph_survives_growth),
        scene_test(a_graph_replays_while_the_table_grows),
        scene_test(other_calls_refuse_capture_and_leave_it_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Top-k keeps to its stream: it never waits, shares no scratch, and can be replayed from a graph. */
#include "reference.h"

enum { ROWS = 3, LENGTH = 540000 }; /* Long enough for the kernel that needs scratch. */

typedef struct {
    trial trial;
    size_t bytes;
    void *input, *in, *values;
    int64_t *indices;
} arrays;

static arrays arrays_for(trial t) {
    arrays a = {.trial = t};
    a.input = trial_input(&t, &a.bytes);
    a.in = test_upload(a.input, a.bytes);
    a.values = test_upload(NULL, t.rows * t.k * sizeof(float));
    a.indices = test_upload(NULL, t.rows * t.k * sizeof *a.indices);
    return a;
}

static hk_status call(const arrays *a, hk_topk_options options, hk_stream stream) {
    options.size = sizeof options;
    return hk_topk(a->in, HK_FLOAT32, a->trial.rows, a->trial.length, a->trial.k, a->values, a->indices, &options,
                   stream);
}

static void check(const arrays *a) { trial_check(&a->trial, a->input, a->values, a->indices); }

static void release(const arrays *a) {
    free(a->input);
    test_release(a->in);
    test_release(a->values);
    test_release(a->indices);
}

static void a_graph_follows_its_lengths(void **unused) {
    const int64_t replays[][ROWS] = {{LENGTH, 7, 0}, {-1, 9000, 300}, {5, 100, LENGTH + 1}};
    arrays a = arrays_for((trial){HK_FLOAT32, ROWS, LENGTH, .k = 300});
    arrays larger = arrays_for((trial){HK_FLOAT32, 1, scaled(8, 2) * LENGTH, .k = scaled(LENGTH, 20000)});
    int64_t *lengths = test_upload(NULL, sizeof replays[0]);
    test_gpu.capture_begin(test_queue.stream);
    assert_status(call(&a, (hk_topk_options){.lengths = replays[0]}, test_queue.stream), HK_EINVAL);
    assert_ok(call(&a, (hk_topk_options){.lengths = lengths}, test_queue.stream));
    void *graph = test_gpu.capture_end(test_queue.stream);
    for (size_t i = 0; i < HK_COUNT(replays); i++) {
        assert_ok(hk_runtime_of(test_queue.device)->copy(test_queue, lengths, replays[i], sizeof replays[i]));
        test_gpu.graph_launch(graph, test_queue.stream);
        assert_ok(call(&larger, (hk_topk_options){0}, test_queue.stream));
        a.trial.options.lengths = replays[i];
        check(&a);
    }
    test_gpu.graph_destroy(graph);
    test_release(lengths);
    release(&a);
    release(&larger);
}

static void calls_are_queued_behind_their_input(void **unused) {
    arrays a = arrays_for((trial){HK_FLOAT32, 1, LENGTH, .k = 5000});
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    void *source = test_upload(a.input, a.bytes);
    assert_ok(runtime->fill(test_queue, a.in, 0, a.bytes));
    assert_ok(call(&a, (hk_topk_options){0}, test_queue.stream)); /* Loading a kernel may wait. */
    test_gpu.stall(test_queue.stream, 100);
    assert_ok(runtime->copy(test_queue, a.in, source, a.bytes));
    assert_ok(call(&a, (hk_topk_options){0}, test_queue.stream));
    assert_false(test_gpu.is_idle(test_queue.stream));
    check(&a);
    test_release(source);
    release(&a);
}

static void streams_share_no_scratch(void **unused) {
    enum { STREAMS = 8 };
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    hk_stream streams[STREAMS];
    arrays a[STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
        assert_ok(runtime->stream_create(&streams[i]));
        a[i] = arrays_for((trial){HK_FLOAT32, 1, LENGTH, .k = 20000, .seed = i, .options.unsorted = i % 3 != 0});
    }
    for (size_t i = 0; i < STREAMS; i++) test_gpu.stall(streams[i], 10);
    for (size_t i = 0; i < scaled(10, 2) * STREAMS; i++)
        assert_ok(call(&a[i % STREAMS], a[i % STREAMS].trial.options, streams[i % STREAMS]));
    for (size_t i = 0; i < STREAMS; i++) {
        assert_ok(hk_sync(test_queue.device, streams[i]));
        check(&a[i]);
        release(&a[i]);
        runtime->stream_destroy(streams[i]);
    }
}

static void misplaced_arrays_and_small_scratch_are_refused(void **unused) {
    arrays a = arrays_for((trial){HK_FLOAT32, 1, LENGTH, .k = 1});
    float on_host;
    assert_status(hk_topk(a.in, HK_FLOAT32, 1, LENGTH, 1, &on_host, NULL, NULL, test_queue.stream), HK_EINVAL);
    size_t bytes;
    assert_ok(hk_topk_scratch_bytes(test_queue.device, HK_FLOAT32, 1, LENGTH, 1, NULL, &bytes));
    void *scratch = test_upload(NULL, bytes);
    assert_status(call(&a, (hk_topk_options){.scratch = scratch, .scratch_bytes = bytes - 1}, test_queue.stream),
                  HK_ESPACE);
    test_release(scratch);
    release(&a);
}

/* Rows 0 and 2 overlap, and only one gets a team. As an entry, the stale 1 is a NaN far past the row. */
static void wrong_offsets_read_nothing_past_the_input(void **unused) {
    enum { N = 1 << 20, K = 256, SECRET = 0x5ec2e7 };
    uint32_t *host, got[3 * K];
    assert_ok(hk_malloc(2 * N, sizeof *host, &host));
    for (size_t i = 0; i < 2 * N; i++) host[i] = i < N ? 0 : SECRET;
    void *in = test_upload(host, sizeof *host * 2 * N), *values = test_upload(NULL, sizeof got);
    void *offsets = test_upload((int64_t[]){0, N, 0, N}, 4 * sizeof(int64_t));
    hk_topk_options options = {.size = sizeof options, .smallest = true, .offsets = offsets};
    assert_ok(hk_topk_scratch_bytes(test_queue.device, HK_FLOAT32, 3, N, K, &options, &options.scratch_bytes));
    uint64_t *stale;
    assert_ok(hk_malloc(options.scratch_bytes, 1, &stale));
    for (size_t i = 0; i < options.scratch_bytes / sizeof *stale; i++) stale[i] = 1;
    options.scratch = test_upload(stale, options.scratch_bytes);
    assert_ok(hk_topk(in, HK_FLOAT32, 3, N, K, values, NULL, &options, test_queue.stream));
    assert_status(hk_sync(test_queue.device, test_queue.stream), HK_EINVAL);
    test_download(got, values, sizeof got);
    for (size_t i = 0; i < HK_COUNT(got); i++) assert_int_not_equal(got[i], SECRET);
    free(host);
    free(stale);
    test_release(in);
    test_release(values);
    test_release(offsets);
    test_release(options.scratch);
}

static void long_rows_make_way_for_the_resident_kernel(void **unused) {
    const int64_t lengths[ROWS] = {2 * LENGTH, 9000, LENGTH};
    int64_t *on_gpu = test_upload(lengths, sizeof lengths);
    for (unsigned occupied = 2; occupied < 200; occupied *= (unsigned)scaled(9, 81)) {
        hk_device_set_occupied(test_queue.device, occupied);
        for (int form = 0; form < 3; form++) {
            arrays a = arrays_for((trial){HK_FLOAT32, form ? ROWS : 1, form == 1 ? LENGTH : 2 * LENGTH,
                                          .k = form == 1 ? scaled(LENGTH / 4, 20000) : 300});
            assert_ok(call(&a, (hk_topk_options){.lengths = form == 2 ? on_gpu : NULL}, test_queue.stream));
            a.trial.options.lengths = form == 2 ? lengths : NULL;
            check(&a);
            release(&a);
        }
    }
    hk_device_set_occupied(test_queue.device, 0);
    test_release(on_gpu);
}

int main(void) {
    test_start_on_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_graph_follows_its_lengths),
        cmocka_unit_test(calls_are_queued_behind_their_input),
        cmocka_unit_test(wrong_offsets_read_nothing_past_the_input),
        cmocka_unit_test(streams_share_no_scratch),
        cmocka_unit_test(long_rows_make_way_for_the_resident_kernel),
        cmocka_unit_test(misplaced_arrays_and_small_scratch_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

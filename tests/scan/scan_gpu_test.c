/* On a GPU, calls are queued in stream order, share no scratch memory, and can be captured in a graph. */
#include "support/support.h"

enum { N = 1 << 20, DIM = 4 };

/* Every element of `in` has all its bytes equal to `byte`. */
static void expect_running_sums(const uint32_t *out, size_t dim, uint32_t byte) {
    static uint32_t host[N];
    test_download(host, out, sizeof host);
    for (size_t i = 0; i < N; i++)
        if (host[i] != (uint32_t)(i / dim + 1) * byte * 0x01010101u) fail_msg("out[%zu] is %u", i, host[i]);
}

static void queue_sums(hk_stream stream, uint32_t *array, size_t dim, int byte) {
    hk_scan_options options = {.size = sizeof options, .dim = dim};
    if (byte)
        assert_ok(hk_runtime_of(test_queue.device)
                      ->fill((hk_queue){test_queue.device, stream}, array, byte, N * sizeof *array));
    assert_ok(hk_scan(array, HK_UINT32, N / dim, array, &options, stream));
}

static void calls_do_not_wait_for_their_input(void **unused) {
    uint32_t *array = test_upload(NULL, N * sizeof *array);
    for (size_t dim = 1; dim <= DIM; dim *= DIM) {
        queue_sums(test_queue.stream, array, dim, 1); /* CUDA may wait while it loads a kernel. */
        test_gpu.stall(test_queue.stream, 100);
        queue_sums(test_queue.stream, array, dim, 3);
        assert_false(test_gpu.is_idle(test_queue.stream));
        expect_running_sums(array, dim, 3);
    }
    test_release(array);
}

static void two_streams_at_once(void **unused) {
    enum { ROUNDS = 12 };
    hk_stream streams[2];
    uint32_t *arrays = test_upload(NULL, 2 * ROUNDS * sizeof(uint32_t[N]));
    for (int s = 0; s < 2; s++) assert_ok(hk_runtime_of(test_queue.device)->stream_create(&streams[s]));
    for (int s = 0; s < 2; s++) test_gpu.stall(streams[s], 5);
    for (int i = 0; i < 2 * ROUNDS; i++) queue_sums(streams[i % 2], arrays + (size_t)i * N, i % 3 ? 1 : DIM, i + 1);
    for (int s = 0; s < 2; s++) assert_ok(hk_sync(test_queue.device, streams[s]));
    for (int i = 0; i < 2 * ROUNDS; i++) expect_running_sums(arrays + (size_t)i * N, i % 3 ? 1 : DIM, i + 1);
    for (int s = 0; s < 2; s++) hk_runtime_of(test_queue.device)->stream_destroy(streams[s]);
    test_release(arrays);
}

/* Only the first few streams keep their scratch memory between calls. */
static void many_short_lived_streams(void **unused) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    uint32_t *array = test_upload(NULL, N * sizeof *array);
    for (int round = 1; round <= 80; round++) {
        hk_stream stream;
        assert_ok(runtime->stream_create(&stream));
        queue_sums(stream, array, 1, round);
        assert_ok(hk_sync(test_queue.device, stream));
        runtime->stream_destroy(stream);
        expect_running_sums(array, 1, round);
    }
    test_release(array);
}

static void graphs_replay_after_larger_calls(void **unused) {
    uint32_t *array = test_upload(NULL, N * sizeof *array), *larger = test_upload(NULL, 8 * sizeof(uint32_t[N]));
    for (size_t dim = 1; dim <= DIM; dim *= DIM) {
        test_gpu.capture_begin(test_queue.stream);
        queue_sums(test_queue.stream, array, dim, 0);
        void *graph = test_gpu.capture_end(test_queue.stream);
        for (int byte = 1; byte <= 4; byte++) {
            assert_ok(hk_runtime_of(test_queue.device)->fill(test_queue, array, byte, N * sizeof *array));
            test_gpu.graph_launch(graph, test_queue.stream);
            expect_running_sums(array, dim, byte);
            if (byte % 2 == 0) assert_ok(hk_scan(larger, HK_UINT32, 8 * (size_t)N, larger, NULL, test_queue.stream));
        }
        test_gpu.graph_destroy(graph);
    }
    test_release(array);
    test_release(larger);
}

static void a_reduction_by_heads_is_captured_too(void **unused) {
    uint8_t *heads = test_upload((uint8_t[]){1, 0, 1, 0, 0}, 5);
    int32_t totals[2], *in = test_upload((int32_t[]){1, 2, 3, 4, 5}, 20), *out = test_upload(NULL, sizeof totals);
    hk_scan_options options = {.size = sizeof options, .heads = heads, .segments = 2};
    test_gpu.capture_begin(test_queue.stream);
    assert_ok(hk_reduce(in, HK_INT32, 5, out, &options, test_queue.stream));
    void *graph = test_gpu.capture_end(test_queue.stream);
    test_gpu.graph_launch(graph, test_queue.stream);
    test_download(totals, out, sizeof totals);
    assert_true(totals[0] == 3 && totals[1] == 12);
    test_gpu.graph_destroy(graph);
    test_release(heads);
    test_release(in);
    test_release(out);
}

static void arrays_may_be_allocated_in_the_capture(void **unused) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    uint32_t *array, *kept = test_upload(NULL, N * sizeof *kept);
    test_gpu.capture_begin(test_queue.stream);
    assert_ok(runtime->alloc_scratch(test_queue, N * sizeof *array, &array));
    queue_sums(test_queue.stream, array, 1, 5);
    assert_ok(runtime->copy(test_queue, kept, array, N * sizeof *array));
    runtime->free_scratch(test_queue, array);
    void *graph = test_gpu.capture_end(test_queue.stream);
    test_gpu.graph_launch(graph, test_queue.stream);
    expect_running_sums(kept, 1, 5);
    test_gpu.graph_destroy(graph);
    test_release(kept);
}

static void arrays_in_the_wrong_place(void **unused) {
    int64_t host[] = {0, 2}, *device = test_upload(host, sizeof host);
    hk_scan_options on_gpu = {.size = sizeof on_gpu, .offsets = device, .segments = 1}, on_host = on_gpu;
    on_host.offsets = host;
    assert_status(hk_scan(device, HK_INT64, 2, host, NULL, test_queue.stream), HK_EINVAL);
    assert_status(hk_scan(host, HK_INT64, 2, device, NULL, test_queue.stream), HK_EINVAL);
    assert_status(hk_scan(host, HK_INT64, 2, host, &on_gpu, test_queue.stream), HK_EINVAL);
    test_gpu.capture_begin(test_queue.stream);
    assert_status(hk_scan(device, HK_INT64, 2, device, &on_host, test_queue.stream), HK_EINVAL);
    test_gpu.graph_destroy(test_gpu.capture_end(test_queue.stream));
    test_release(device);
}

int main(void) {
    test_start_on_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_do_not_wait_for_their_input),
        cmocka_unit_test(two_streams_at_once),
        cmocka_unit_test(many_short_lived_streams),
        cmocka_unit_test(graphs_replay_after_larger_calls),
        cmocka_unit_test(a_reduction_by_heads_is_captured_too),
        cmocka_unit_test(arrays_in_the_wrong_place),
        cmocka_unit_test(arrays_may_be_allocated_in_the_capture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

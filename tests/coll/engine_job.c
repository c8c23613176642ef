/* What MPI cannot vouch for: the order of float reductions, the scan of a spread array, symmetric memory, progress with
 * no calls, idleness, tasks, errors that reach everybody, and the transport under several threads. */
#include "base/dtype.h"
#include "base/mix.h"
#include "coll/engine.h"
#include "coll/idle.h"
#include "coll/pe.h"
#include "coll/transport.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void *symmetric(size_t bytes) {
    void *memory;
    assert_ok(hk_cluster_alloc(bytes, &memory));
    return memory;
}

/* Of many magnitudes, so that another order of summing gives other bits. */
static double number_at(int pe, size_t i) {
    uint64_t bits = hk_random_at((uint64_t)pe, i);
    return ldexp((double)(int32_t)bits, (int)(bits >> 61) - 32);
}

static double rounded(hk_dtype dtype, double value) {
    uint64_t element;
    hk_store_wide(dtype, &element, 0, hk_double_bits(value));
    return hk_bits_double(hk_load_wide(dtype, &element, 0));
}

static void floats_are_summed_in_order_of_rank(void **state) {
    const size_t counts[] = {3, 200, 9001};
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT64; dtype++)
        for (size_t c = 0; c < 3 * HK_COUNT(counts); c++) {
            size_t count = counts[c / 3], bytes = count * hk_dtype_bytes(dtype);
            int sources = c % 3 == 0 ? test_size : test_rank + (c % 3 == 1);
            void *host = malloc(bytes);
            for (size_t i = 0; i < count; i++) hk_store_wide(dtype, host, i, hk_double_bits(number_at(test_rank, i)));
            void *data = test_upload(host, bytes);
            assert_ok((c % 3 == 0   ? hk_cluster_allreduce
                       : c % 3 == 1 ? hk_cluster_scan
                                    : hk_cluster_exscan)(data, data, count, dtype, HK_OP_SUM, test_queue.stream, NULL));
            test_download(host, data, bytes);
            for (size_t i = 0; i < count; i++) {
                double sum = 0;
                for (int pe = 0; pe < sources; pe++)
                    sum = rounded(dtype == HK_FLOAT64 ? dtype : HK_FLOAT32, sum + rounded(dtype, number_at(pe, i)));
                assert_true(hk_bits_double(hk_load_wide(dtype, host, i)) == rounded(dtype, sum));
            }
            test_release(data);
            free(host);
        }
}

static void extremes_of_order(void **state) {
    for (int pe = 0; pe < test_size; pe++)
        for (hk_op op = HK_OP_MIN; op <= HK_OP_MAX; op++) {
            float real = test_rank == pe ? NAN : (float)test_rank;
            uint64_t whole = test_rank == pe ? UINT64_MAX : 1;
            assert_ok(hk_cluster_allreduce(&real, &real, 1, HK_FLOAT32, op, HK_HOST, NULL));
            assert_ok(hk_cluster_allreduce(&whole, &whole, 1, HK_UINT64, op, HK_HOST, NULL));
            assert_true(isnan(real));
            assert_true(whole == (op == HK_OP_MAX || test_size == 1 ? UINT64_MAX : 1));
        }
    uint8_t bytes[200];
    memset(bytes, 200, sizeof bytes);
    assert_ok(hk_cluster_allreduce(bytes, bytes, sizeof bytes, HK_UINT8, HK_OP_SUM, HK_HOST, NULL));
    for (size_t i = 0; i < sizeof bytes; i++) assert_int_equal(bytes[i], (uint8_t)(200 * test_size));
}

static size_t part_length(uint64_t seed, int pe, size_t most) {
    uint64_t random = hk_random_at(seed, (uint64_t)pe);
    return random % 4 ? (random >> 8) % most : 0;
}

/* The numbers are small and whole, so that hk_scan of the whole array, on this PE alone, gives just the same. */
static void spread_scan_equals_the_whole_arrays(void **state) {
    uint64_t seed = 5;
    for (int round = 0; round < 60; round++) {
        hk_dtype dtype = (hk_dtype)(HK_UINT8 + test_random(&seed) % HK_FLOAT64);
        hk_scan_options options = {.size = sizeof options, .exclusive = round & 1, .reverse = round & 2};
        options.out_dtype = round % 5 ? dtype : HK_FLOAT64;
        options.op = (hk_op)(test_random(&seed) % (hk_dtype_is_float(options.out_dtype) ? 4 : 7));
        options.dim = round % 3 ? 1 : 3;
        size_t most = round % 20 ? 300 : 70000, start = 0, total = 0, n = part_length(seed, test_rank, most);
        for (int pe = 0; pe < test_size; pe++) {
            if (pe == test_rank) start = total;
            total += part_length(seed, pe, most);
        }
        size_t in_row = options.dim * hk_dtype_bytes(dtype), out_row = options.dim * hk_dtype_bytes(options.out_dtype);
        char *whole = malloc(total * in_row + 1), *expected = malloc(total * out_row + 1),
             *got = malloc(n * out_row + 1);
        for (size_t i = 0; i < total * options.dim; i++) {
            uint64_t bits = test_random(&seed);
            bool real = hk_dtype_is_float(options.out_dtype), is_signed = dtype == HK_INT32 || dtype == HK_INT64;
            int64_t small = options.op == HK_OP_PROD ? 1 : (int64_t)(bits % 9) + 1;
            if (bits >> 63 && (is_signed || hk_dtype_is_float(dtype))) small = -small;
            hk_store_wide(dtype, whole, i,
                          hk_dtype_is_float(dtype) ? hk_double_bits((double)small)
                          : real                   ? (uint64_t)small
                                                   : bits);
        }
        assert_ok(hk_scan(whole, dtype, total, expected, &options, HK_HOST));
        void *in = test_upload(whole + start * in_row, n * in_row);
        void *out = in_row == out_row && round & 4 ? in : test_upload(NULL, n * out_row);
        hk_request *request = NULL;
        assert_ok(hk_cluster_scan_array(in, dtype, n, out, &options, test_queue.stream, round & 8 ? &request : NULL));
        assert_ok(hk_request_wait(request));
        test_download(got, out, n * out_row);
        for (size_t i = 0; i < n * options.dim; i++) {
            uint64_t mine = hk_load_wide(options.out_dtype, got, i);
            uint64_t right = hk_load_wide(options.out_dtype, expected, start * options.dim + i);
            assert_true(mine == right ||
                        (hk_dtype_is_float(options.out_dtype) && hk_bits_double(mine) == hk_bits_double(right)));
        }
        if (out != in) test_release(out);
        test_release(in);
        free(whole);
        free(expected);
        free(got);
    }
}

static void spread_sum_never_falls(void **state) {
    enum { N = 5000 };
    static float numbers[N];
    for (size_t i = 0; i < N; i++) numbers[i] = i % 7 ? fabsf((float)number_at(test_rank, i)) : 0;
    float *data = test_upload(numbers, sizeof numbers), before;
    assert_ok(hk_cluster_scan_array(data, HK_FLOAT32, N, data, NULL, test_queue.stream, NULL));
    test_download(numbers, data, sizeof numbers);
    for (size_t i = 1; i < N; i++) assert_true(numbers[i] >= numbers[i - 1]);
    assert_ok(hk_cluster_exscan(&numbers[N - 1], &before, 1, HK_FLOAT32, HK_OP_MAX, HK_HOST, NULL));
    assert_true(numbers[0] == (test_rank ? before : 0));
    test_release(data);
}

static void allocations_agree_though_frees_do_not(void **state) {
    char *blocks[12];
    for (size_t i = 0; i < HK_COUNT(blocks); i++) {
        size_t bytes = i * 1000 + (size_t)test_rank;
        blocks[i] = symmetric(bytes);
        uint64_t offset = (uint64_t)(blocks[i] - hk_world.heap), highest;
        assert_ok(hk_cluster_allreduce(&offset, &highest, 1, HK_UINT64, HK_OP_MAX, HK_HOST, NULL));
        assert_true(offset == highest && offset % (bytes < 4096 ? 128 : 4096) == 0);
        for (size_t at = 0; at < bytes; at++) assert_int_equal(blocks[i][at], 0);
        memset(blocks[i], (int)i, bytes);
        if (i % 3 && (i + (size_t)test_rank) % 4) {
            hk_cluster_free(blocks[i]);
            blocks[i] = NULL;
        }
    }
    for (size_t i = 0; i < HK_COUNT(blocks); i++) {
        for (size_t at = 0; blocks[i] && at < i * 1000; at++) assert_int_equal(blocks[i][at], i);
        hk_cluster_free(blocks[i]);
    }
    void *memory;
    assert_status(hk_cluster_alloc(test_rank ? 1 : SIZE_MAX, &memory), HK_ENOMEM);
    assert_null(memory);
}

static void wait_for_word(const uint64_t *word, uint64_t value, hk_alarm *alarm) {
    for (hk_idle idle = {0}; __atomic_load_n(word, __ATOMIC_ACQUIRE) < value;) hk_idle_step(&idle, alarm);
}

/* PE 0 starts a request, and makes no call until the last PE says that its own has finished. */
static void requests_finish_with_no_call(void **state) {
    enum { LARGE = 100000 };
    uint64_t *finished = symmetric(sizeof *finished);
    int32_t *numbers = calloc(LARGE, sizeof *numbers);
    uint64_t round = 0;
    for (size_t count = 1000; count <= LARGE; count *= 100) {
        hk_request *request;
        numbers[count - 1] = 1;
        if (test_rank) usleep(2000);
        assert_ok(hk_cluster_allreduce(numbers, numbers, count, HK_INT32, HK_OP_SUM, HK_HOST, &request));
        round++;
        while (test_rank == 0 && test_size > 1 && __atomic_load_n(finished, __ATOMIC_ACQUIRE) < round) usleep(200);
        assert_ok(hk_request_wait(request));
        if (test_rank == test_size - 1) hk_put_signal(0, NULL, NULL, 0, finished, round);
        assert_int_equal(numbers[count - 1], test_size);
    }
    free(numbers);
    hk_cluster_free(finished);
}

static double processor_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

/* Spinning would use a third of this time, or more, even with three PEs to a core. */
static void waiting_leaves_the_processor_alone(void **state) {
    double before = processor_seconds();
    if (test_rank == 0) usleep(400000);
    assert_ok(hk_cluster_barrier(NULL));
    assert_true(processor_seconds() - before < 0.06);
}

static hk_status sum_twice_then_fail(void *context) {
    int64_t *number = *(int64_t **)context;
    hk_request *inner;
    HK_TRY(hk_cluster_allreduce(number, number, 1, HK_INT64, HK_OP_SUM, HK_HOST, NULL));
    HK_TRY(hk_cluster_allreduce(number, number, 1, HK_INT64, HK_OP_SUM, HK_HOST, &inner));
    HK_TRY(hk_request_wait(inner));
    errno = ENOSPC;
    return hk_cluster_agree(test_rank >= test_size / 2 ? hk_fail(HK_EIO, "disk %d is full", test_rank) : HK_OK);
}

static void a_tasks_error_reaches_everybody(void **state) {
    int64_t number = 1, *address = &number;
    hk_request *request;
    assert_ok(hk_engine_start_task(sum_twice_then_fail, &address, sizeof address, &request));
    assert_ok(hk_cluster_agree(HK_OK));
    assert_status(hk_request_wait(request), HK_EIO);
    assert_int_equal(errno, ENOSPC);
    char expected[64];
    (void)snprintf(expected, sizeof expected, "on PE %d: disk %d is full", test_size / 2, test_size / 2);
    assert_string_equal(hk_last_error(), expected);
    assert_int_equal(number, test_size * test_size);
}

enum { THREADS = 3, MESSAGES = 30, MESSAGE_WORDS = 9000 };
typedef struct {
    hk_alarm alarm;
    uint64_t arrived, read, words[MESSAGE_WORDS];
} mailbox;

/* Each thread passes messages to its twin on the next PE. */
static void *pass_messages(void *context) {
    mailbox *box = context;
    int next = (test_rank + 1) % test_size, previous = (test_rank + test_size - 1) % test_size;
    uint64_t *words = malloc(sizeof box->words), wrong = 0;
    for (uint64_t number = 1; number <= MESSAGES; number++) {
        size_t count = hk_random_at(number, 0) % MESSAGE_WORDS, half = count / 2;
        for (size_t i = 0; i < count; i++) words[i] = hk_random_at(number, i);
        hk_put(next, box->words, words, half * sizeof *words);
        hk_put_signal(next, box->words + half, words + half, (count - half) * sizeof *words, &box->arrived, number);
        hk_alarm_ring(hk_peer_pointer(&box->alarm, next));
        wait_for_word(&box->arrived, number, &box->alarm);
        wrong += memcmp(box->words, words, count * sizeof *words) != 0;
        hk_put_signal(previous, NULL, NULL, 0, &box->read, number);
        hk_alarm_ring(hk_peer_pointer(&box->alarm, previous));
        wait_for_word(&box->read, number, &box->alarm);
    }
    free(words);
    return (void *)wrong;
}

static void threads_share_the_transport(void **state) {
    mailbox *boxes = symmetric(THREADS * sizeof *boxes);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_create(&threads[i], NULL, pass_messages, &boxes[i]), 0);
    for (int i = 0; i < MESSAGES; i++) assert_ok(hk_cluster_barrier(NULL));
    for (int i = 0; i < THREADS; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_null(wrong);
    }
    hk_cluster_free(boxes);
}

/* The kernel copies no secret memory between processes, like some drivers' mappings. */
static void memory_that_the_kernel_will_not_copy(void **state) {
    enum { BLOCK = 64 << 10 };
    size_t bytes = (size_t)test_size * BLOCK;
    int file = (int)syscall(SYS_memfd_secret, 0);
    char *secret = file >= 0 && ftruncate(file, (off_t)bytes) == 0
                       ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    if (hk_cluster_agree(secret == MAP_FAILED ? HK_EIO : HK_OK) != HK_OK) skip();
    char *all = malloc(bytes);
    assert_ok(hk_cluster_alltoall(memset(secret, test_rank + 1, bytes), all, BLOCK, HK_HOST, NULL));
    for (size_t i = 0; i < bytes; i++) assert_int_equal(all[i], i / BLOCK + 1);
    free(all);
    munmap(secret, bytes);
    close(file);
}

static void gpu_buffers_follow_their_stream(void **state) {
    if (test_queue.device == HK_CPU) return;
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    uint8_t *data = test_upload(NULL, 1000), got[1000];
    hk_request *request;
    test_gpu.stall(test_queue.stream, 50);
    assert_ok(runtime->fill(test_queue, data, 1, sizeof got));
    assert_ok(hk_cluster_allreduce(data, data, sizeof got, HK_UINT8, HK_OP_SUM, test_queue.stream, &request));
    assert_false(test_gpu.is_idle(test_queue.stream));
    assert_ok(hk_request_wait(request));
    test_download(got, data, sizeof got);
    for (size_t i = 0; i < sizeof got; i++) assert_int_equal(got[i], test_size);
    test_gpu.capture_begin(test_queue.stream);
    assert_status(hk_cluster_broadcast(data, sizeof got, 0, test_queue.stream, NULL), HK_EINVAL);
    test_gpu.graph_destroy(test_gpu.capture_end(test_queue.stream));
    test_release(data);
}

static void refused_calls_have_not_started(void **state) {
    static int32_t numbers[64];
    hk_request *request = (hk_request *)numbers;
    assert_status(hk_cluster_broadcast(numbers, 4, test_size, HK_HOST, &request), HK_EINVAL);
    assert_null(request);
    if (test_rank == 0) {
        assert_status(hk_cluster_broadcast(NULL, 4, 0, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_gather(numbers, NULL, 4, 0, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_alltoall(numbers, numbers, 4, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_alltoall(numbers, numbers + 32, SIZE_MAX, HK_HOST, NULL), HK_ELIMIT);
        assert_status(hk_cluster_allgatherv(numbers, numbers, NULL, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_scan(numbers, numbers + 1, 2, HK_INT32, HK_OP_SUM, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_scan(numbers, numbers, 1, HK_FLOAT32, HK_OP_XOR, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_scan(numbers, numbers, 1, HK_INT32, HK_OP_MEAN, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_scan(numbers, numbers, 1, HK_BYTES, HK_OP_SUM, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_scan((char *)numbers + 1, numbers + 4, 1, HK_INT32, HK_OP_SUM, HK_HOST, NULL),
                      HK_EINVAL);
        hk_scan_options segments = {.size = sizeof segments, .length = 1};
        assert_status(hk_cluster_scan_array(numbers, HK_INT32, 1, numbers, &segments, HK_HOST, NULL), HK_EINVAL);
        assert_status(hk_cluster_set_transfer((hk_cluster_transfer)3), HK_EINVAL);
    }
    assert_ok(hk_cluster_barrier(NULL));
}

/* Last, since no collective works afterwards. */
static void a_disagreement_stops_everybody(void **state) {
    if (test_size == 1) return;
    int32_t numbers[2] = {0};
    hk_request *first, *second;
    /* The last PE is still in a sound collective when the others find out. */
    if (test_rank == test_size - 1) usleep(50000);
    assert_ok(hk_cluster_broadcast(&(int32_t){0}, sizeof(int32_t), 0, HK_HOST, NULL));
    assert_ok(hk_cluster_allreduce(numbers, numbers, test_rank ? 1 : 2, HK_INT32, HK_OP_SUM, HK_HOST, &first));
    assert_ok(hk_cluster_barrier(&second));
    assert_status(hk_request_wait(second), HK_EINVAL);
    assert_status(hk_request_wait(first), HK_EINVAL);
    assert_non_null(strstr(hk_last_error(), "disagree on the size, root, dtype or op of an allreduce"));
    assert_status(hk_cluster_stop(), HK_EINVAL);
    assert_status(hk_cluster_barrier(NULL), HK_EINVAL);
    assert_status(hk_cluster_start(), HK_EINVAL);
    assert_int_equal(hk_cluster_size(), 0);
}

int main(void) {
    assert_status(hk_cluster_barrier(NULL), HK_EINVAL);
    test_start_pe();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_are_summed_in_order_of_rank),    cmocka_unit_test(extremes_of_order),
        cmocka_unit_test(spread_scan_equals_the_whole_arrays),   cmocka_unit_test(spread_sum_never_falls),
        cmocka_unit_test(allocations_agree_though_frees_do_not), cmocka_unit_test(waiting_leaves_the_processor_alone),
        cmocka_unit_test(requests_finish_with_no_call),          cmocka_unit_test(a_tasks_error_reaches_everybody),
        cmocka_unit_test(threads_share_the_transport),           cmocka_unit_test(memory_that_the_kernel_will_not_copy),
        cmocka_unit_test(gpu_buffers_follow_their_stream),       cmocka_unit_test(refused_calls_have_not_started),
        cmocka_unit_test(a_disagreement_stops_everybody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

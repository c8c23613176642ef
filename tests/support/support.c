#include "support/support.h"

#include <stdio.h>

enum { SKIPPED = 77, POISON = 0xa5 };

hk_queue test_queue;

#ifndef HK_WITH_CUDA
const test_gpu_tools test_gpu;
#endif

void test_expect(hk_status got, hk_status expected, const char *call, const char *file, int line) {
    if (got == expected) return;
    print_error("%s gave status %d, not %d: %s\n", call, got, expected, got ? hk_last_error() : "");
    _fail(file, line);
}

static void skip_program(const char *why) {
    printf("skipped: %s\n", why);
    exit(SKIPPED);
}

void test_start(void) {
    hk_scope scope;
    if (hk_device_find(NULL, &test_queue.device) == HK_EDEVICE) skip_program(hk_last_error());
    assert_ok(hk_device_enter(test_queue.device, &scope));
    assert_ok(hk_runtime_of(test_queue.device)->stream_create(&test_queue.stream));
    cmocka_set_test_filter(getenv("TEST_FILTER"));
    cmocka_set_skip_filter(getenv("TEST_SKIP"));
}

void test_start_on_gpu(void) {
    test_start();
    if (test_queue.device == HK_CPU) skip_program("this program needs a GPU");
}

bool test_is_light(void) { return getenv("TEST_LIGHT") != NULL; }
size_t scaled(size_t full, size_t light) { return test_is_light() ? light : full; }
bool test_is_huge(void) { return getenv("TEST_HUGE") != NULL; }

uint64_t test_random(uint64_t *state) {
    uint64_t x = *state += 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

/* Plain allocations of the exact size, so that sanitizers see an overrun. */
void *test_upload(const void *host, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    void *array;
    assert_ok(test_queue.device == HK_CPU ? hk_malloc(bytes, 1, &array) : runtime->alloc(bytes, &array));
    assert_ok(host ? runtime->copy(test_queue, array, host, bytes) : runtime->fill(test_queue, array, POISON, bytes));
    assert_ok(runtime->stream_wait(test_queue.stream));
    return array;
}

void test_download(void *host, const void *array, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    assert_ok(runtime->copy(test_queue, host, array, bytes));
    assert_ok(runtime->stream_wait(test_queue.stream));
}

void test_release(void *array) {
    if (test_queue.device == HK_CPU)
        free(array);
    else
        hk_runtime_of(test_queue.device)->free(array, 0);
}

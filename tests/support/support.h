/* What every C test uses. A test program runs once on each back end, which HOTKEEL_DEVICE names. */
#ifndef HK_TESTS_SUPPORT_H
#define HK_TESTS_SUPPORT_H

#include "device/device.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#define assert_status(call, expected) test_expect((call), (expected), #call, __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, HK_OK)
HK_EXTERN void test_expect(hk_status got, hk_status expected, const char *call, const char *file, int line);

/* The device under test, which the main thread has entered, and a stream on it (HK_HOST on the CPU). */
HK_EXTERN hk_queue test_queue;

/* Call first in main. Exits with 77, a skip, if the device is not there. TEST_FILTER, a glob, picks tests by name,
 * and TEST_SKIP leaves them out. */
HK_EXTERN void test_start(void);
/* The same for a program that has nothing to prove on the CPU. */
HK_EXTERN void test_start_on_gpu(void);

/* TEST_LIGHT is set: keep sizes and rounds small, because a slow checker such as compute-sanitizer is watching. */
HK_EXTERN bool test_is_light(void);
/* `full`, or `light` under TEST_LIGHT. */
HK_EXTERN size_t scaled(size_t full, size_t light);
/* TEST_HUGE is set: also run the cases that need tens of gigabytes. */
HK_EXTERN bool test_is_huge(void);

/* A seeded generator: start *state at any number. */
HK_EXTERN uint64_t test_random(uint64_t *state);

/* Memory on the device under test, complete on return: a copy of `host`, or poison if that is NULL. */
HK_EXTERN void *test_upload(const void *host, size_t bytes);
/* Waits for test_queue, then copies. */
HK_EXTERN void test_download(void *host, const void *array, size_t bytes);
HK_EXTERN void test_release(void *array);

/* GPU only. Capture is in CUDA's strictest mode, the one that PyTorch uses. */
typedef struct {
    void (*capture_begin)(hk_stream stream);
    void *(*capture_end)(hk_stream stream);
    void (*graph_launch)(void *graph, hk_stream stream);
    void (*graph_destroy)(void *graph);
    /* Keeps `stream` busy for that long, so that a test can tell a queued call from one that waited. */
    void (*stall)(hk_stream stream, unsigned ms);
    bool (*is_idle)(hk_stream stream);
    void (*device_sync)(void);
    size_t (*free_bytes)(void);
    /* Makes a CUDA call fail harmlessly, and leaves its error for cudaGetLastError. */
    void (*leave_error)(void);
} test_gpu_tools;
HK_EXTERN const test_gpu_tools test_gpu;

#endif

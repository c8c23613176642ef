/* Each call is made with its first allocation failing, then its second, and so on until it succeeds. A failure must be
 * HK_ENOMEM, leave the table as it was, and leak nothing. tests.cmake has the linker wrap the allocators. */
#include "model.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MAX_LIVE = 4096, CUDA_OUT_OF_MEMORY = 2 };

/* Only the calls under test are watched, and only in their own thread. */
static _Thread_local bool watching;
static size_t countdown, nth, failures;
static bool injecting;
static const char *refused;

/* What the watched calls have allocated and nobody has freed. */
static _Atomic(void *) live[MAX_LIVE];
static const char *live_kinds[MAX_LIVE];
static atomic_size_t live_end, mapped_bytes;

static bool refuse(const char *allocator) {
    if (!watching || !injecting || countdown--) return false;
    refused = allocator;
    errno = ENOMEM;
    return true;
}

static void *remember(void *memory, const char *allocator) {
    if (!watching || !memory) return memory;
    size_t slot = 0;
    while (live[slot]) slot++;
    if (slot == live_end && ++live_end == MAX_LIVE) abort();
    live_kinds[slot] = allocator;
    live[slot] = memory;
    return memory;
}

static void *forget(void *memory) {
    for (size_t slot = 0; memory && slot < live_end; slot++)
        if (live[slot] == memory) live[slot] = NULL;
    return memory;
}

#define WRAP(Result, name, parameters, result) \
    Result __real_##name parameters;           \
    Result __wrap_##name parameters { return result; }
#define WRAP_HOST(name, parameters, arguments) \
    WRAP(void *, name, parameters, refuse(#name) ? NULL : remember(__real_##name arguments, #name))

WRAP_HOST(malloc, (size_t bytes), (bytes))
WRAP_HOST(calloc, (size_t count, size_t each), (count, each))
WRAP_HOST(realloc, (void *memory, size_t bytes), (forget(memory), bytes))
WRAP_HOST(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
WRAP_HOST(strdup, (const char *text), (text))
WRAP(void, free, (void *memory), __real_free(forget(memory)))

static void *count_mapping(void *mapping, size_t bytes) {
    if (mapping != MAP_FAILED) mapped_bytes += bytes;
    return mapping;
}

WRAP(void *, mmap, (void *at, size_t bytes, int access, int flags, int file, off_t offset),
     refuse("mmap") ? MAP_FAILED : count_mapping(__real_mmap(at, bytes, access, flags, file, offset), bytes))
WRAP(int, munmap, (void *at, size_t bytes), __real_munmap(count_mapping(at, -bytes), bytes))

#ifdef HK_WITH_CUDA
static int remember_cuda(int error, void **memory, const char *allocator) {
    if (!error) remember(*memory, allocator);
    return error;
}

#define WRAP_CUDA(name, parameters, arguments) \
    WRAP(int, name, parameters, refuse(#name) ? CUDA_OUT_OF_MEMORY : remember_cuda(__real_##name arguments, out, #name))

WRAP_CUDA(cudaMalloc, (void **out, size_t bytes), (out, bytes))
WRAP_CUDA(cudaMallocManaged, (void **out, size_t bytes, unsigned flags), (out, bytes, flags))
WRAP_CUDA(cudaHostAlloc, (void **out, size_t bytes, unsigned flags), (out, bytes, flags))
WRAP_CUDA(cudaMallocFromPoolAsync, (void **out, size_t bytes, void *pool, void *stream), (out, bytes, pool, stream))
WRAP(int, cudaFree, (void *memory), __real_cudaFree(forget(memory)))
WRAP(int, cudaFreeHost, (void *memory), __real_cudaFreeHost(forget(memory)))
WRAP(int, cudaFreeAsync, (void *memory, void *stream), __real_cudaFreeAsync(forget(memory), stream))
/* The device layer trims its pool and tries once more; this makes the first failure stand. */
WRAP(int, cudaMemPoolTrimTo, (void *pool, size_t bytes),
     watching &&refused ? CUDA_OUT_OF_MEMORY : __real_cudaMemPoolTrimTo(pool, bytes))
#endif

static model *subject;

static void watch(void) {
    countdown = nth;
    refused = NULL;
    watching = true;
}

static void expect_unchanged(void) {
    model copy = *subject;
    copy.ids = NULL;
    copy.before = NULL;
    copy.retry = NULL;
    model_compare(&copy, 0);
    free(copy.ids);
}

/* A call may also do without the memory, and succeed. */
static bool failed_cleanly(hk_status status) {
    watching = false;
    if (status == HK_OK || !refused) {
        nth = 0;
        return false;
    }
    if (status != HK_ENOMEM)
        fail_msg("with no %s, allocation %zu, the status is %d: %s", refused, nth, status, hk_last_error());
    if (subject) expect_unchanged();
    failures++;
    nth++;
    return true;
}

#define until_it_succeeds(call)                \
    for (hk_status status_;;) {                \
        watch();                               \
        status_ = (call);                      \
        if (failed_cleanly(status_)) continue; \
        assert_ok(status_);                    \
        break;                                 \
    }

static void exercise(model_config config) {
    static model_call *const calls[] = {model_put, model_get, model_add, model_contains, model_delete, model_items};
    static const unsigned ways[] = {0, ALL_DEVICE, DEVICE_ROWS};
    model *m = subject = model_open(config);
    m->before = watch;
    m->retry = failed_cleanly;
    size_t n = 3;
    for (size_t way = 0; way < 4; way++, n = hk_min(30 * n, config.universe))
        for (size_t i = 0; i < HK_COUNT(calls); i++) {
            model_draw(m, n, 0, config.universe);
            calls[i](m, ways[way % HK_COUNT(ways)]);
        }
    for (size_t i = 0; m->config.ordered && i < MODEL_QUERIES * HK_COUNT(ways); i++) {
        model_draw(m, 200, 0, config.universe);
        m->span = 40;
        model_queries[i % MODEL_QUERIES](m, ways[i / MODEL_QUERIES]);
    }
    until_it_succeeds(hk_table_reserve(m->table, scaled(100000, 10000)));
    model_close(m);
    subject = NULL;
}

static void create_and_name(model_config config) {
    hk_table_options options = {sizeof options,
                                config.key,
                                config.dtype,
                                .columns = (const char *[]){"seats"},
                                .key_columns = (hk_key_column[]){{"origin", HK_COLUMN_TEXT}, {"hour", HK_COLUMN_TIME}},
                                .index = config.key == HK_KEY_BYTES ? HK_INDEX_HASH : index_under_test()};
    hk_table *table;
    int64_t ids[2], offsets[3];
    char text[6];
    until_it_succeeds(hk_table_create(&options, &table));
    until_it_succeeds(hk_table_name_entities(table, &(hk_bytes){"JFKLGA", (int64_t[]){0, 3, 6}, 6}, 2, ids));
    until_it_succeeds(hk_table_entity_names(table, ids, 2, &(hk_bytes){text, offsets, sizeof text}, NULL));
    assert_memory_equal(text, "JFKLGA", sizeof text);
    hk_table_close(table);
}

/* The first run, without failures, lets the process set up what it keeps for good. */
static void run(void (*scenario)(model_config config), model_config config) {
    injecting = watching = false;
    scenario(config);
    while (live_end) live[--live_end] = NULL;
    mapped_bytes = failures = nth = 0;
    injecting = true;
    scenario(config);
    assert_true(failures > 0);
    assert_int_equal(mapped_bytes, 0);
    for (size_t slot = 0; slot < live_end; slot++)
        if (live[slot]) fail_msg("memory from %s was leaked", live_kinds[slot]);
}

/* An add needs memory after the keys that leave have been chosen. */
static void add_to_a_full_cache(model_config config) {
    enum { N = 3000 };
    static float rows[N], evicted_rows[N];
    static int64_t evicted_keys[N];
    hk_table *table;
    hk_table_options options = {sizeof options,        config.key,       config.dtype, .capacity = N,
                                .evict = HK_EVICT_LRU, .gpu_bytes = 4096};
    int64_t *keys = count_from(0, (size_t)2 * N);
    size_t evicted = N;
    hk_write_options add = {sizeof add, .insert = true, .evicted = &evicted, evicted_keys, evicted_rows};
    until_it_succeeds(hk_table_create(&options, &table));
    until_it_succeeds(hk_table_put(table, keys, N, rows, HK_HOST));
    until_it_succeeds(hk_table_add_with(table, keys + N, N, rows, &add, HK_HOST));
    assert_int_equal(evicted, N);
    assert_int_equal(table_stats(table).evictions, N);
    hk_table_close(table);
    free(keys);
}

static void eviction(void **state) { run(add_to_a_full_cache, (model_config){HK_KEY_INT64, .dtype = HK_FLOAT32}); }

static void creation(void **state) {
    run(create_and_name, (model_config){HK_KEY_PAIR, .dtype = HK_FLOAT64});
    run(create_and_name, (model_config){HK_KEY_BYTES, .dtype = HK_BYTES});
}

static void narrow_rows(void **state) {
    run(exercise, (model_config){HK_KEY_INT64, HK_FLOAT32, .universe = scaled(10000, 2000)});
}
static void wide_rows(void **state) { run(exercise, (model_config){HK_KEY_PAIR, HK_FLOAT32, 6, .universe = 3000}); }
static void bytes_keys(void **state) {
    run(exercise, (model_config){HK_KEY_BYTES, HK_INT32, .universe = 3000, .longest = 100});
}
static void bytes_rows(void **state) {
    run(exercise, (model_config){HK_KEY_BYTES, HK_BYTES, .universe = 3000, .longest = 1000});
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(creation),  cmocka_unit_test(eviction),   cmocka_unit_test(narrow_rows),
        cmocka_unit_test(wide_rows), cmocka_unit_test(bytes_keys), cmocka_unit_test(bytes_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

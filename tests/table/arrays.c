#include "arrays.h"

#include <time.h>

enum { GUARD_BYTES = 32 };

bool on_gpu(void) { return test_queue.device != HK_CPU; }

void *allocate(size_t count, size_t each) {
    void *memory = calloc(hk_max(count, 1), hk_max(each, 1));
    assert_non_null(memory);
    return memory;
}

/* An input ends where its allocation does, so that a sanitizer sees a read past it. */
array array_make(place where, const void *content, size_t bytes, size_t lead, hk_stream stream) {
    array made = {
        NULL, bytes, lead, content ? 0 : GUARD_BYTES, {where == ON_HOST ? HK_CPU : test_queue.device, stream}};
    const hk_runtime *runtime = hk_runtime_of(made.queue.device);
    size_t whole = lead + bytes + made.tail;
    uint8_t *block = made.queue.device == HK_CPU ? allocate(whole, 1) : NULL;
    if (!block) assert_ok(runtime->alloc_scratch(made.queue, whole, &block));
    made.data = block + lead;
    assert_ok(runtime->fill(made.queue, block, POISON, content ? lead : whole));
    if (content) assert_ok(runtime->copy(made.queue, made.data, content, bytes));
    return made;
}

array device_array(const void *content, size_t bytes) {
    return array_make(ON_DEVICE, content, bytes, 0, test_queue.stream);
}

void array_free(array *freed) {
    if (freed->data) hk_runtime_of(freed->queue.device)->free_scratch(freed->queue, (char *)freed->data - freed->lead);
    freed->data = NULL;
}

void *array_take(array *taken) {
    const hk_runtime *runtime = hk_runtime_of(taken->queue.device);
    size_t whole = taken->lead + taken->bytes + taken->tail;
    uint8_t *copy = allocate(whole, 1);
    assert_ok(runtime->copy(taken->queue, copy, (char *)taken->data - taken->lead, whole));
    assert_ok(runtime->stream_wait(taken->queue.stream));
    for (size_t i = 0; i < taken->lead + taken->tail; i++) {
        size_t at = i < taken->lead ? i : i + taken->bytes;
        if (copy[at] != POISON) fail_msg("byte %td of a %zu-byte array was written", at - taken->lead, taken->bytes);
    }
    array_free(taken);
    return memmove(copy, copy + taken->lead, taken->bytes);
}

int64_t *count_from(int64_t first, size_t n) {
    int64_t *numbers = allocate(n, sizeof *numbers);
    for (size_t i = 0; i < n; i++) numbers[i] = first + (int64_t)i;
    return numbers;
}

hk_stream stream_open(void) {
    hk_stream stream;
    assert_ok(hk_runtime_of(test_queue.device)->stream_create(&stream));
    return stream;
}

void stream_finish(hk_stream stream) { assert_ok(hk_runtime_of(test_queue.device)->stream_wait(stream)); }

void stream_close(hk_stream stream) {
    stream_finish(stream);
    hk_runtime_of(test_queue.device)->stream_destroy(stream);
}

void sleep_ms(unsigned ms) { nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000L}, NULL); }

hk_index_kind index_under_test(void) { return getenv("TEST_ORDERED") ? HK_INDEX_ORDERED : HK_INDEX_HASH; }

void need_hash_index(void) {
    if (index_under_test() != HK_INDEX_HASH) skip();
}

static hk_table *open_with(hk_index_kind index, hk_key_type key, hk_dtype dtype, size_t dim) {
    hk_table *table;
    hk_table_options options = {sizeof options, key, dtype, dim, .index = index};
    assert_ok(hk_table_create(&options, &table));
    return table;
}

hk_table *table_open(hk_key_type key, hk_dtype dtype, size_t dim) {
    return open_with(index_under_test(), key, dtype, dim);
}
hk_table *ordered_open(hk_key_type key, hk_dtype dtype, size_t dim) {
    return open_with(HK_INDEX_ORDERED, key, dtype, dim);
}

hk_table_stats table_stats(hk_table *table) {
    hk_table_stats stats = {.size = sizeof stats};
    assert_ok(hk_table_measure(table, &stats));
    return stats;
}

void force_growth(hk_table *table) { assert_ok(hk_table_reserve(table, table_stats(table).capacity + 1)); }

void put_counted(hk_table *table, int64_t first, size_t n, int64_t shift) {
    int64_t *keys = count_from(first, n), *rows = count_from(first + shift, n);
    assert_ok(hk_table_put(table, keys, n, rows, HK_HOST));
    free(keys);
    free(rows);
}

void expect_array_counts_from(array *output, int64_t first) {
    int64_t *numbers = array_take(output);
    for (int64_t i = 0, n = (int64_t)(output->bytes / sizeof *numbers); i < n; i++)
        if (numbers[i] != first + i) fail_msg("number %ld of %ld is %ld, not %ld", i, n, numbers[i], first + i);
    free(numbers);
}

void expect_counted(hk_table *table, int64_t first, size_t n, int64_t shift) {
    int64_t *keys = count_from(first, n), fill = INT64_MIN;
    array rows = array_make(ON_HOST, NULL, n * sizeof fill, 0, HK_HOST);
    assert_ok(hk_table_get(table, keys, n, rows.data, NULL, &fill, HK_HOST));
    expect_array_counts_from(&rows, first + shift);
    free(keys);
}

void expect_bad_input(hk_table *table, hk_status status, place where, const char *words) {
    if (status == HK_OK && where == ON_DEVICE && on_gpu()) {
        stream_finish(test_queue.stream);
        status = hk_table_sync(table);
    }
    assert_refused(status, HK_EINVAL, words);
    assert_ok(hk_table_sync(table));
}

/* A table's top-k is the start of its rows sorted by value and then by key, for every key type and dtype. */
#include "reference.h"

#include <float.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { DIM = 3, KEY_ROOM = 40 };

/* Writes the ith lowest of n keys, and returns its length. */
static size_t make_key(hk_key_type type, size_t i, size_t n, char *key) {
    int64_t centred = (int64_t)i - (int64_t)n / 2;
    const int64_t pair[] = {(int64_t)i / 5 - 9, ((int64_t)i % 5 - 2) * (INT64_MAX / 2)};
    switch (type) {
    case HK_KEY_INT64: return memcpy(key, &(int64_t){centred * (INT64_MAX / (int64_t)n)}, 8), 8;
    case HK_KEY_UINT64: return memcpy(key, &(uint64_t){i * (UINT64_MAX / n)}, 8), 8;
    case HK_KEY_FLOAT64: return memcpy(key, &(double){(double)centred / 8}, 8), 8;
    case HK_KEY_PAIR: return memcpy(key, pair, 16), 16;
    default: {
        int length = snprintf(key, KEY_ROOM, "a common start %06zu", i / 3);
        memcpy(key + length, (char[]){0, (char)0xff}, 2);
        return i ? (size_t)length + i % 3 : 0;
    }
    }
}

typedef struct {
    long double number;
    size_t i;
} item;

static int best_first(const void *left, const void *right) {
    const item *a = left, *b = right;
    return a->number != b->number ? (a->number > b->number ? -1 : 1) : (a->i > b->i) - (a->i < b->i);
}

static hk_table *make_table(hk_table_options options, size_t n, const void *rows) {
    hk_table *table;
    hk_bytes keys = {0};
    assert_ok(hk_table_create(&options, &table));
    assert_ok(hk_malloc(n, KEY_ROOM, &keys.data));
    assert_ok(hk_malloc(n + 1, sizeof *keys.offsets, &keys.offsets));
    keys.offsets[0] = 0;
    for (size_t i = 0; i < n; i++) {
        keys.size += make_key(options.key, i, n, (char *)keys.data + keys.size);
        keys.offsets[i + 1] = (int64_t)keys.size;
    }
    assert_ok(hk_table_put(table, options.key == HK_KEY_BYTES ? &keys : keys.data, n, rows, HK_HOST));
    free(keys.data);
    free(keys.offsets);
    return table;
}

/* The outputs are on the device under test, or in host memory. */
static void expect_items(hk_table *table, size_t stored, const char *rows, size_t k,
                         const hk_table_topk_options *options, const item *expected, size_t count, bool on_device) {
    const hk_table_options *described = hk_table_describe(table);
    size_t row_bytes = described->dim * hk_dtype_bytes(described->dtype), n = count;
    size_t offsets_at = KEY_ROOM * count, rows_at = offsets_at + 8 * (count + 1), bytes = rows_at + row_bytes * count;
    char *host;
    assert_ok(hk_malloc(bytes, 1, &host));
    char *out = on_device ? test_upload(NULL, bytes) : host, key[KEY_ROOM];
    hk_bytes strings = {out, (int64_t *)(out + offsets_at), offsets_at};
    bool is_bytes = described->key == HK_KEY_BYTES;
    assert_ok(
        hk_table_topk(table, k, is_bytes ? (void *)&strings : out, out + rows_at, &n, options, test_queue.stream));
    if (on_device) test_download(host, out, bytes), test_release(out);
    assert_int_equal(n, count);
    for (size_t slot = 0, at = 0; slot < count; slot++) {
        size_t length = make_key(described->key, expected[slot].i, stored, key);
        assert_memory_equal(host + at, key, length);
        at += length;
        if (is_bytes) assert_int_equal(((int64_t *)(host + offsets_at))[slot + 1], at);
        assert_memory_equal(host + rows_at + slot * row_bytes, rows + expected[slot].i * row_bytes, row_bytes);
    }
    free(host);
}

static void the_best_rows_then_the_lowest_keys(void **unused) {
    uint64_t state = 1;
    for (size_t round = 0; round < scaled(90, 10); round++) {
        size_t n = 1 + test_random(&state) % (round % 4 ? 300 : scaled(40000, 12000)), dim = round % 7 < 3 ? 1 : DIM,
               bytes, count = 0;
        trial values = {HK_UINT8 + round % 9, 1, n * dim, .pattern = test_random(&state) % PATTERNS, .seed = round};
        hk_table_topk_options options = {
            .size = sizeof options, .column = test_random(&state) % dim, .smallest = test_random(&state) % 2};
        char *rows = trial_input(&values, &bytes);
        hk_table_options kind = {sizeof kind, .key = round % 5, .dtype = values.dtype, .dim = dim};
        if (kind.key != HK_KEY_BYTES && test_random(&state) % 2) kind.index = HK_INDEX_ORDERED;
        hk_table *table = make_table(kind, n, rows);
        item *expected;
        assert_ok(hk_malloc(n, sizeof *expected, &expected));
        for (size_t i = 0; i < n; i++) {
            long double number = reference_number(values.dtype, rows, i * dim + options.column);
            if (number != LDBL_MAX) expected[count++] = (item){options.smallest ? -number : number, i};
        }
        qsort(expected, count, sizeof *expected, best_first);
        const size_t ks[] = {0, 1, 1 + n / 50, n / 3, SIZE_MAX};
        for (size_t i = 0; i < HK_COUNT(ks); i++)
            expect_items(table, n, rows, ks[i], &options, expected, hk_min(ks[i], count), test_random(&state) % 2);
        hk_table_close(table);
        free(expected);
        free(rows);
    }
}

/* Every chunk of such a table beats all before it; and it has more chunks than one, on the CPU. */
static void rows_that_rise_with_their_keys(void **unused) {
    const size_t n = scaled(600000, 30000), ks[] = {1, 700, n / 2}, plateaus[] = {1, 9000, n};
    double *rows;
    item *expected;
    assert_ok(hk_malloc(n, sizeof *rows, &rows));
    assert_ok(hk_malloc(n, sizeof *expected, &expected));
    for (size_t round = 0; round < HK_COUNT(plateaus); round++) {
        size_t count = 0, plateau = plateaus[round];
        for (size_t step = hk_ceil_div(n, plateau); step--;)
            for (size_t i = step * plateau; i < hk_min(n, (step + 1) * plateau); i++) {
                rows[i] = i % 11 ? (double)step : __builtin_nan("");
                if (i % 11) expected[count++].i = i;
            }
        hk_table_options kind = {sizeof kind, HK_KEY_PAIR, HK_FLOAT64, 1, .index = HK_INDEX_ORDERED};
        hk_table *table = make_table(kind, n, rows);
        for (size_t i = 0; i < HK_COUNT(ks); i++)
            expect_items(table, n, (const char *)rows, ks[i], NULL, expected, ks[i], i % 2);
        hk_table_close(table);
    }
    free(expected);
    free(rows);
}

/* Far more rows tie for the kth place than the list of contenders has room for, and a few are better. */
static void many_ties_go_to_the_lowest_keys(void **unused) {
    const size_t n = scaled(70000, 9000), ks[] = {1, 30, 2000};
    uint8_t *rows = malloc(n);
    item *expected = malloc(n * sizeof *expected);
    for (size_t i = 0; i < n; i++) expected[i] = (item){rows[i] = i % 3001 == 2999 ? 2 : i % 3 == 1, i};
    qsort(expected, n, sizeof *expected, best_first);
    for (hk_key_type key = 0; key < 5; key++)
        for (hk_index_kind index = HK_INDEX_HASH; index <= (key != HK_KEY_BYTES); index++) {
            hk_table *table =
                make_table((hk_table_options){sizeof(hk_table_options), key, HK_UINT8, 1, .index = index}, n, rows);
            for (size_t i = 0; i < HK_COUNT(ks); i++)
                expect_items(table, n, (const char *)rows, ks[i], NULL, expected, ks[i], true);
            hk_table_close(table);
        }
    free(expected);
    free(rows);
}

/* The list of contenders has room for keys of the average length. */
static void the_best_have_far_longer_keys(void **unused) {
    enum { KEYS = 20000, BEST = 20, LONG_BYTES = 50000 };
    hk_table *table;
    hk_bytes keys = {calloc(KEYS * sizeof(size_t) + (size_t)BEST * LONG_BYTES, 1), calloc(KEYS + 1, sizeof(int64_t)),
                     0};
    int64_t *rows = calloc(KEYS, sizeof *rows), best[BEST];
    assert_true(keys.data && keys.offsets && rows);
    for (size_t i = 0; i < KEYS; i++) {
        memcpy((char *)keys.data + keys.size, &i, sizeof i);
        keys.size += i < BEST ? LONG_BYTES : sizeof i;
        keys.offsets[i + 1] = (int64_t)keys.size;
        rows[i] = -(int64_t)i;
    }
    assert_ok(hk_table_create(&(hk_table_options){sizeof(hk_table_options), HK_KEY_BYTES, .dtype = HK_INT64}, &table));
    assert_ok(hk_table_put(table, &keys, KEYS, rows, HK_HOST));
    size_t n = BEST;
    assert_ok(hk_table_topk(table, BEST, &keys, best, &n, NULL, HK_HOST));
    assert_true(n == BEST && keys.size == (size_t)BEST * LONG_BYTES);
    assert_memory_equal(best, rows, sizeof best);
    hk_table_close(table);
    free(keys.data), free(keys.offsets), free(rows);
}

static void small_outputs_learn_their_size(void **unused) {
    hk_table *table =
        make_table((hk_table_options){sizeof(hk_table_options), .key = HK_KEY_BYTES}, 3, (float[]){1, 3, 2});
    char data[64];
    float rows[2] = {0};
    hk_bytes keys = {data, (int64_t[3]){0}, 1};
    size_t n = 1;
    assert_status(hk_table_topk(table, 2, &keys, rows, &n, NULL, HK_HOST), HK_ESPACE);
    assert_true(n == 2 && keys.size == 45 && rows[0] == 0);
    assert_ok(hk_table_topk(table, 2, &keys, rows, &n, NULL, HK_HOST));
    assert_true(rows[0] == 3 && rows[1] == 2);
    assert_ok(hk_table_topk(table, 9, NULL, NULL, &n, NULL, HK_HOST));
    assert_int_equal(n, 3);
    hk_table_topk_options options = {sizeof options, .column = 1};
    assert_status(hk_table_topk(table, 1, NULL, rows, &n, &options, HK_HOST), HK_EINVAL);
    assert_status(hk_table_topk(table, 1, NULL, rows, NULL, NULL, HK_HOST), HK_EINVAL);
    assert_status(hk_table_topk(NULL, 1, NULL, rows, &n, NULL, HK_HOST), HK_EINVAL);
    hk_table_close(table);
}

enum { RACED_KEYS = 20000 };
static int64_t raced_keys[RACED_KEYS], ones[RACED_KEYS];
static atomic_int adds_left;

static void *add_ones(void *table) {
    while (adds_left > 0) adds_left = hk_table_add(table, raced_keys, RACED_KEYS, ones, HK_HOST) ? -1 : adds_left - 1;
    return NULL;
}

/* Every add raises every row, so at any one moment all tie, and the lowest keys win. */
static void a_batch_is_seen_whole_or_not_at_all(void **unused) {
    hk_table *table;
    pthread_t writer;
    for (size_t i = 0; i < RACED_KEYS; i++) raced_keys[i] = (int64_t)i, ones[i] = 1;
    assert_ok(hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64}, &table));
    assert_ok(hk_table_put(table, raced_keys, RACED_KEYS, ones, HK_HOST));
    adds_left = (int)scaled(60, 3);
    assert_int_equal(pthread_create(&writer, NULL, add_ones, table), 0);
    do {
        int64_t keys[3], rows[3];
        assert_ok(hk_table_topk(table, 3, keys, rows, &(size_t){3}, NULL, HK_HOST));
        assert_memory_equal(keys, raced_keys, sizeof keys);
        assert_int_equal(rows[0], rows[2]);
    } while (adds_left > 0);
    pthread_join(writer, NULL);
    assert_int_equal(adds_left, 0);
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_rows_then_the_lowest_keys), cmocka_unit_test(rows_that_rise_with_their_keys),
        cmocka_unit_test(the_best_have_far_longer_keys),      cmocka_unit_test(small_outputs_learn_their_size),
        cmocka_unit_test(many_ties_go_to_the_lowest_keys),    cmocka_unit_test(a_batch_is_seen_whole_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

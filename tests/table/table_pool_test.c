/* hk_table_pool against plain loops. Rows and weights are small whole numbers, so every order of summing is exact, and
 * the results must have the reference's very bits. */
#include "crew.h"
#include "numbers.h"

#include <math.h>

enum { STORED = 300, UNIVERSE = 400 };

static double number_at(int64_t key, size_t column) { return (double)((key * 7 + (int64_t)column * 13) % 41) - 30; }

/* Key k is the word k, the pair (k, k), or the 8 bytes of that word. */
typedef struct {
    array data, offsets;
    hk_bytes strings;
} key_array;

static key_array keys_make(hk_key_type type, const int64_t *keys, size_t n, place where) {
    size_t words = type == HK_KEY_PAIR ? 2 : 1;
    int64_t *data = allocate(n * words, sizeof *data), *offsets = allocate(n + 1, sizeof *offsets);
    for (size_t i = 0; i < n * words; i++) data[i] = keys[i / words];
    for (size_t i = 0; i <= n; i++) offsets[i] = 8 * (int64_t)i;
    key_array made = {.data = array_make(where, data, n * words * 8, 0, test_queue.stream)};
    if (type == HK_KEY_BYTES) made.offsets = array_make(where, offsets, (n + 1) * 8, 0, test_queue.stream);
    made.strings = (hk_bytes){made.data.data, made.offsets.data, n * 8};
    free(data), free(offsets);
    return made;
}

static const void *argument(const key_array *keys) {
    return keys->offsets.data ? (const void *)&keys->strings : keys->data.data;
}

static void keys_free(key_array *keys) {
    array_free(&keys->data);
    array_free(&keys->offsets);
}

static hk_table *open_filled(hk_table_options options) {
    hk_table *table;
    options.size = sizeof options;
    assert_ok(hk_table_create(&options, &table));
    size_t numbers = hk_max(options.dim, 1), each = hk_dtype_bytes(options.dtype);
    uint8_t *rows = allocate(STORED * numbers, each);
    int64_t *ids = count_from(0, STORED);
    for (size_t i = 0; i < STORED * numbers; i++)
        number_store(options.dtype, (number){.real = number_at((int64_t)(i / numbers), i % numbers)}, rows + i * each);
    key_array keys = keys_make(options.key, ids, STORED, ON_HOST);
    assert_ok(hk_table_put(table, argument(&keys), STORED, rows, HK_HOST));
    keys_free(&keys);
    free(rows), free(ids);
    return table;
}

typedef struct {
    size_t n, bags;
    int64_t *keys, *offsets;
    double *weights;
    const int64_t *padding;
    hk_op op;
} request;

static bool is_found(const request *r, size_t i) {
    return r->keys[i] < STORED && !(r->padding && r->keys[i] == *r->padding);
}

static void expect_pooled(const hk_table_options *shape, const request *r, const uint8_t *pooled) {
    size_t numbers = hk_max(shape->dim, 1), each = hk_dtype_bytes(shape->dtype);
    for (size_t at = 0; at < r->bags * numbers; at++) {
        double result = 0, found = 0;
        for (size_t i = (size_t)r->offsets[at / numbers]; i < (size_t)r->offsets[at / numbers + 1]; i++) {
            if (!is_found(r, i)) continue;
            double x = number_at(r->keys[i], at % numbers) * (r->weights ? r->weights[i] : 1);
            result = r->op != HK_OP_MAX ? result + x : found ? fmax(result, x) : x;
            found++;
        }
        if (r->op == HK_OP_MEAN && found) result = each == 8 ? result / found : (float)result / (float)found;
        uint64_t rounded = 0;
        number expected = {0}, got = {0};
        number_store(shape->dtype, (number){.real = result}, &rounded);
        number_add(shape->dtype, &expected, &rounded);
        number_add(shape->dtype, &got, pooled + at * each);
        if (got.real != expected.real)
            fail_msg("%s x %zu, %s: bag %zu of %zu has %g in column %zu, not %g", hk_dtype_name(shape->dtype), numbers,
                     hk_op_name(r->op), at / numbers, r->bags, got.real, at % numbers, expected.real);
    }
}

/* Bags of one length, or of lengths up to it with runs of empty ones. */
static request draw_request(uint64_t *random, size_t bags, size_t length, bool ragged) {
    static const hk_op ops[] = {HK_OP_SUM, HK_OP_MEAN, HK_OP_MAX};
    request r = {.bags = bags, .offsets = allocate(bags + 1, sizeof *r.offsets), .op = ops[test_random(random) % 3]};
    for (size_t bag = 0; bag < bags; bag++) {
        size_t drawn = test_random(random) % (length + 1) >> test_random(random) % 4;
        r.offsets[bag + 1] = r.offsets[bag] + (int64_t)(!ragged ? length : bag % 16 < 13 ? drawn : 0);
    }
    r.n = (size_t)r.offsets[bags];
    r.keys = allocate(r.n, sizeof *r.keys);
    if (test_random(random) % 2) r.weights = allocate(r.n, sizeof *r.weights);
    for (size_t i = 0; i < r.n; i++) {
        r.keys[i] = (int64_t)(test_random(random) % UNIVERSE);
        if (r.weights) r.weights[i] = (double)(test_random(random) % 7) - 3;
    }
    return r;
}

static void request_free(request *r) { free(r->keys), free(r->offsets), free(r->weights); }

static array narrowed(place where, const request *r, bool weights, bool narrow) {
    size_t n = weights ? r->n : r->bags + 1;
    int32_t *words = allocate(n, sizeof *words);
    for (size_t i = 0; i < n; i++)
        if (weights)
            memcpy(&words[i], &(float){(float)r->weights[i]}, sizeof(float));
        else
            words[i] = (int32_t)r->offsets[i];
    const void *wide = weights ? (void *)r->weights : r->offsets;
    array made = array_make(where, narrow ? words : wide, n * (narrow ? 4 : 8), 0, test_queue.stream);
    free(words);
    return made;
}

static void check(hk_table *table, uint64_t *random, size_t bags, size_t length, bool ragged) {
    const hk_table_options *shape = hk_table_describe(table);
    request r = draw_request(random, bags, length, ragged);
    uint64_t coins = test_random(random), mix = coins % 3 == 0 ? coins >> 8 : coins % 3 == 1 ? 0 : ~0ull;
    int64_t padding = r.n ? r.keys[0] : 0;
    if (coins & 8 && shape->key == HK_KEY_INT64) r.padding = &padding;
    size_t each = hk_dtype_bytes(shape->dtype);
    key_array keys = keys_make(shape->key, r.keys, r.n, (place)(mix & 1));
    array offsets = narrowed((place)(mix >> 1 & 1), &r, false, coins & 16);
    array weights = r.weights ? narrowed((place)(mix >> 2 & 1), &r, true, each < 8) : (array){0};
    array pooled = array_make((place)(mix >> 3 & 1), NULL, bags * hk_max(shape->dim, 1) * each, coins & 32 ? each : 0,
                              test_queue.stream);
    array found = array_make((place)(mix >> 4 & 1), NULL, r.n, 0, test_queue.stream);
    hk_pool_options options = {sizeof options, r.op,         bags,     ragged || coins & 64 ? offsets.data : NULL,
                               coins & 16,     weights.data, r.padding};
    assert_ok(hk_table_pool(table, argument(&keys), r.n, pooled.data, coins & 128 ? found.data : NULL, &options,
                            test_queue.stream));
    uint8_t *result = array_take(&pooled), *mask = array_take(&found);
    expect_pooled(shape, &r, result);
    for (size_t i = 0; i < r.n && coins & 128; i++) assert_int_equal(mask[i], is_found(&r, i));
    keys_free(&keys), array_free(&offsets), array_free(&weights);
    free(result), free(mask);
    request_free(&r);
}

static void exercise(hk_table_options options, size_t numbers_a_call) {
    static const size_t lengths[] = {0, 1, 3, 16, 17, 100, 256, 257, 1000, 5000};
    hk_table *table = open_filled(options);
    uint64_t random = options.dim * 16 + options.dtype;
    size_t keys = scaled(numbers_a_call, 20000) / hk_max(options.dim, 8);
    for (size_t i = 0; i < 2 * HK_COUNT(lengths) && lengths[i / 2] <= 8 * keys; i++)
        check(table, &random, keys / hk_max(lengths[i / 2], 1) + 1, lengths[i / 2], i % 2);
    check(table, &random, 0, 0, true);
    assert_ok(hk_table_sync(table));
    hk_table_close(table);
}

static void every_dtype_and_width(void **state) {
    static const size_t dims[] = {0, 2, 3, 8, 20, 64, 100, 520, 2100};
    for (hk_dtype dtype = HK_FLOAT16; dtype <= HK_FLOAT64; dtype++)
        for (size_t i = 0; i < HK_COUNT(dims); i++)
            exercise((hk_table_options){.dtype = dtype, .dim = dims[i]}, dims[i] > 100 ? 100000 : 20000);
}

static void batches_that_fill_the_device(void **state) {
    exercise((hk_table_options){.dtype = HK_FLOAT32, .dim = 8}, on_gpu() ? 5000000 : 200000);
}

/* Stretches of them are combined apart, and bags start and end both on the stretches' edges and off them. */
static void long_bags(void **state) {
    static const hk_table_options kinds[] = {
        {.dtype = HK_FLOAT32, .dim = 3},
        {.dtype = HK_FLOAT64, .index = HK_INDEX_ORDERED},
        {.dtype = HK_BFLOAT16, .dim = 9, .capacity = STORED, .evict = HK_EVICT_LRU},
        {.dtype = HK_FLOAT64, .dim = 520}};
    uint64_t random = 1;
    for (size_t i = 0; i < HK_COUNT(kinds); i++) {
        hk_table *table = open_filled(kinds[i]);
        bool wide = kinds[i].dim > 100;
        check(table, &random, 2, wide ? 4200 : 8192, false);
        for (size_t round = 0; round < scaled(4, 1) && !wide; round++) check(table, &random, 17, 30000, true);
        if (on_gpu() && !wide) check(table, &random, 700, 5000, true);
        hk_table_close(table);
    }
}

static void every_kind_of_table(void **state) {
    static const hk_table_options kinds[] = {
        {.key = HK_KEY_PAIR}, {.key = HK_KEY_BYTES},       {.capacity = STORED, .evict = HK_EVICT_LRU},
        {.gpu_bytes = 5000},  {.index = HK_INDEX_ORDERED}, {.key = HK_KEY_PAIR, .index = HK_INDEX_ORDERED},
    };
    for (size_t i = 0; i < 2 * HK_COUNT(kinds); i++) {
        hk_table_options options = kinds[i / 2];
        options.dtype = i % 2 ? HK_FLOAT16 : HK_FLOAT32;
        options.dim = i % 2 ? 5 : 16;
        exercise(options, 20000);
    }
}

static void pool_one_bag(hk_table *table, hk_op op, const int64_t *keys, size_t n, void *pooled) {
    assert_ok(hk_table_pool(table, keys, n, pooled, NULL, &(hk_pool_options){sizeof(hk_pool_options), op, .bags = 1},
                            HK_HOST));
}

static void max_carries_nan_and_minus_infinity(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_FLOAT32, 3);
    int64_t keys[] = {1, 2, 3};
    float rows[] = {NAN, 1, -INFINITY, 1, NAN, -INFINITY}, pooled[3];
    assert_ok(hk_table_put(table, keys, 2, rows, HK_HOST));
    pool_one_bag(table, HK_OP_MAX, keys, 3, pooled);
    assert_true(isnan(pooled[0]) && isnan(pooled[1]) && pooled[2] == -INFINITY);
    hk_table_close(table);
}

static void pooling_counts_as_use(void **state) {
    hk_table *table = open_filled((hk_table_options){.dtype = HK_FLOAT32, .capacity = STORED, .evict = HK_EVICT_LRU});
    int64_t *fresh = count_from(UNIVERSE, STORED - 2), keys[] = {5, 9, STORED};
    float *rows = allocate(STORED, sizeof *rows), pooled;
    pool_one_bag(table, HK_OP_SUM, keys, 3, &pooled);
    hk_table_stats stats = table_stats(table);
    assert_true(stats.hits == 2 && stats.misses == 1);
    assert_ok(hk_table_put(table, fresh, STORED - 2, rows, HK_HOST));
    pool_one_bag(table, HK_OP_SUM, keys, 3, &pooled);
    assert_true(pooled == number_at(5, 0) + number_at(9, 0));
    free(fresh), free(rows);
    hk_table_close(table);
}

static void wrong_arguments_are_refused(void **state) {
    static const int64_t wrong[][4] = {{1, 2, 3, 4}, {0, 3, 2, 4},  {0, 1, 2, 3},
                                       {0, 1, 2, 5}, {0, -1, 2, 4}, {0, 1ll << 40, 1ll << 41, 4}};
    hk_table *table = open_filled((hk_table_options){.dtype = HK_FLOAT32}),
             *integers = table_open(HK_KEY_INT64, HK_INT32, 0);
    int64_t keys[4] = {0};
    float pooled[3];
    for (size_t i = 0; i < 2 * HK_COUNT(wrong); i++) {
        array offsets = array_make((place)(i % 2), wrong[i / 2], sizeof *wrong, 0, test_queue.stream);
        hk_pool_options options = {sizeof options, .bags = 3, .offsets = offsets.data};
        assert_status(hk_table_pool(table, keys, 4, pooled, NULL, &options, test_queue.stream), HK_EINVAL);
        array_free(&offsets);
    }
    size_t size = sizeof(hk_pool_options);
    assert_status(hk_table_pool(table, keys, 4, pooled, NULL, NULL, HK_HOST), HK_EINVAL);
    assert_status(hk_table_pool(table, keys, 4, pooled, NULL, &(hk_pool_options){size, .bags = 3}, HK_HOST), HK_EINVAL);
    assert_status(hk_table_pool(table, keys, 4, NULL, NULL, &(hk_pool_options){size, .bags = 2}, HK_HOST), HK_EINVAL);
    assert_status(hk_table_pool(table, keys, 4, pooled, NULL, &(hk_pool_options){size, HK_OP_MIN, .bags = 2}, HK_HOST),
                  HK_EINVAL);
    assert_status(hk_table_pool(integers, keys, 4, pooled, NULL, &(hk_pool_options){size, .bags = 2}, HK_HOST),
                  HK_EINVAL);
    assert_ok(hk_table_sync(table));
    hk_table_close(table), hk_table_close(integers);
}

enum { RACED_DIM = 1100, RACED_KEYS = 40 };

/* All numbers of a row are equal, so those of a pooled row are too. */
static void race(worker *self) {
    int64_t *keys = count_from(0, RACED_KEYS);
    float *rows = allocate((size_t)RACED_KEYS * RACED_DIM, sizeof *rows);
    for (size_t c = 0; c < (size_t)RACED_KEYS * RACED_DIM; c++) rows[c] = (float)self->round;
    if (self->rounds != UNTIL_STOPPED) {
        assert_ok(hk_table_put(self->shared, keys, RACED_KEYS, rows, HK_HOST));
    } else {
        pool_one_bag(self->shared, HK_OP_SUM, keys, RACED_KEYS, rows);
        for (size_t c = 0; c < RACED_DIM; c++) assert_true(rows[c] == rows[0]);
    }
    free(keys), free(rows);
}

static void no_bag_has_half_a_row(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_FLOAT32, RACED_DIM);
    crew *team = allocate(1, sizeof *team);
    crew_start(team, 2, race, table, UNTIL_STOPPED);
    crew_start(team, 1, race, table, scaled(500, 10));
    crew_finish(team);
    hk_table_close(table);
    free(team);
}

static void replay_after_growth(hk_index_kind index) {
    hk_table *table = open_filled((hk_table_options){.dtype = HK_FLOAT32, .dim = 16, .index = index});
    uint64_t random = 1;
    request r = draw_request(&random, 100, 40, true);
    free(r.weights), r.weights = NULL;
    array keys = device_array(r.keys, r.n * 8), offsets = device_array(r.offsets, (r.bags + 1) * 8);
    array pooled = device_array(NULL, r.bags * 64);
    hk_pool_options options = {sizeof options, r.op, r.bags, .offsets = offsets.data};
    stream_finish(test_queue.stream);
    test_gpu.capture_begin(test_queue.stream);
    assert_ok(hk_table_pool(table, keys.data, r.n, pooled.data, NULL, &options, test_queue.stream));
    assert_status(hk_table_pool(table, r.keys, r.n, pooled.data, NULL, &options, test_queue.stream), HK_EINVAL);
    void *graph = test_gpu.capture_end(test_queue.stream);
    force_growth(table);
    test_gpu.graph_launch(graph, test_queue.stream);
    uint8_t *result = array_take(&pooled);
    expect_pooled(hk_table_describe(table), &r, result);
    test_gpu.graph_destroy(graph);
    array_free(&keys), array_free(&offsets);
    free(result);
    request_free(&r);
    hk_table_close(table);
}

static void a_graph_replays_after_growth(void **state) {
    if (!on_gpu()) skip();
    replay_after_growth(HK_INDEX_HASH);
    replay_after_growth(HK_INDEX_ORDERED);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_and_width),
        cmocka_unit_test(batches_that_fill_the_device),
        cmocka_unit_test(long_bags),
        cmocka_unit_test(every_kind_of_table),
        cmocka_unit_test(max_carries_nan_and_minus_infinity),
        cmocka_unit_test(pooling_counts_as_use),
        cmocka_unit_test(wrong_arguments_are_refused),
        cmocka_unit_test(no_bag_has_half_a_row),
        cmocka_unit_test(a_graph_replays_after_growth),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

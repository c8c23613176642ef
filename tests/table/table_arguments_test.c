/* Options, limits and bad input: a clear error, and nothing changes. */
#include "arrays.h"

#include <math.h>
#include <stdio.h>

static void defaults_are_filled_in(void **state) {
    hk_table *table;
    char device[32] = "cpu";
    if (on_gpu()) (void)snprintf(device, sizeof device, "cuda:%d", test_queue.device);
    assert_ok(hk_table_create(NULL, &table));
    const hk_table_options *options = hk_table_describe(table);
    assert_true(options->key == HK_KEY_INT64 && options->dtype == HK_FLOAT32 && options->dim == 0 && !options->dense);
    assert_null(options->columns);
    assert_null(options->key_columns);
    assert_string_equal(options->device, device);
    assert_int_equal(hk_table_device(table), test_queue.device);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
    hk_table_close(NULL);
}

static void options_are_copied(void **state) {
    char wind[] = "wind", hour[] = "hour";
    const char *columns[] = {"temp", wind};
    hk_key_column key_columns[] = {{"origin", HK_COLUMN_TEXT}, {hour, HK_COLUMN_TIME}};
    hk_table_options options = {sizeof options, HK_KEY_PAIR, HK_FLOAT64, 2, NULL, columns, key_columns, .dense = true};
    hk_table *table;
    assert_ok(hk_table_create(&options, &table));
    wind[0] = hour[0] = 0;
    key_columns[1].kind = HK_COLUMN_PLAIN;
    const hk_table_options *kept = hk_table_describe(table);
    assert_string_equal(kept->columns[1], "wind");
    assert_string_equal(kept->key_columns[1].name, "hour");
    assert_true(kept->key_columns[0].kind == HK_COLUMN_TEXT && kept->key_columns[1].kind == HK_COLUMN_TIME);
    assert_true(kept->dense && kept->dim == 2);
    hk_table_close(table);
}

static void bad_options_are_refused(void **state) {
    char *long_name = memset(allocate(HK_MAX_NAME_BYTES + 2, 1), 'n', HK_MAX_NAME_BYTES + 1);
    const struct {
        hk_table_options options;
        hk_status status;
    } cases[] = {
        {{.key = HK_KEY_BYTES + 1}, HK_EINVAL},
        {{.key = (hk_key_type)-1}, HK_EINVAL},
        {{.index = HK_INDEX_ORDERED + 1}, HK_EINVAL},
        {{.key = HK_KEY_BYTES, .index = HK_INDEX_ORDERED}, HK_EINVAL},
        {{.dtype = HK_BOOL}, HK_EINVAL},
        {{.dtype = (hk_dtype)99}, HK_EINVAL},
        {{.dtype = HK_BYTES, .dim = 2}, HK_EINVAL},
        {{.device = "tpu"}, HK_EINVAL},
        {{.device = "cuda:63"}, HK_EDEVICE},
        {{.columns = (const char *[]){NULL}}, HK_EINVAL},
        {{.key = HK_KEY_FLOAT64, .key_columns = &(hk_key_column){"x", HK_COLUMN_TIME}}, HK_EINVAL},
        {{.key = HK_KEY_PAIR, .key_columns = (hk_key_column[]){{"x", HK_COLUMN_PLAIN}, {"y", HK_COLUMN_TEXT}}},
         HK_EINVAL},
        {{.key_columns = &(hk_key_column){"x", (hk_column_kind)9}}, HK_EINVAL},
        {{.dim = HK_MAX_ROW_BYTES / 4 + 1}, HK_ELIMIT},
        {{.dim = SIZE_MAX / 4 + 2}, HK_ELIMIT},
        {{.columns = (const char *[]){long_name}}, HK_ELIMIT},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++) {
        hk_table_options options = cases[i].options;
        hk_table *table = (hk_table *)&options;
        options.size = sizeof options;
        hk_status status = hk_table_create(&options, &table);
        if (status != cases[i].status || table) fail_msg("case %zu gave status %d: %s", i, status, hk_last_error());
    }
    hk_table *table;
    assert_refused(hk_table_create(&(hk_table_options){0}, &table), HK_EINVAL, "size");
    assert_refused(hk_table_create(NULL, NULL), HK_EINVAL, "NULL");
    free(long_name);
}

static void bad_arguments_are_refused(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    int64_t words[4] = {0};
    void *askew = (char *)words + 4;
    uint8_t found;
    size_t n = 1;
    put_counted(table, 0, 3, 10);
    assert_status(hk_table_get(NULL, words, 1, words, &found, NULL, HK_HOST), HK_EINVAL);
    assert_status(hk_table_contains(NULL, words, 1, &found, HK_HOST), HK_EINVAL);
    assert_status(hk_table_put(NULL, words, 1, words, HK_HOST), HK_EINVAL);
    assert_status(hk_table_add(NULL, words, 1, words, HK_HOST), HK_EINVAL);
    assert_status(hk_table_delete(NULL, words, 1, &found, HK_HOST), HK_EINVAL);
    assert_status(hk_table_items(NULL, words, words, &n, HK_HOST), HK_EINVAL);
    assert_status(hk_table_reserve(NULL, 1), HK_EINVAL);
    assert_status(hk_table_sync(NULL), HK_EINVAL);
    assert_status(hk_table_measure(NULL, &(hk_table_stats){.size = sizeof(hk_table_stats)}), HK_EINVAL);
    assert_status(hk_table_measure(table, NULL), HK_EINVAL);
    assert_status(hk_table_measure(table, &(hk_table_stats){0}), HK_EINVAL);
    assert_status(hk_table_items(table, words, words, NULL, HK_HOST), HK_EINVAL);
    assert_refused(hk_table_get(table, NULL, 1, words, &found, NULL, HK_HOST), HK_EINVAL, "keys");
    assert_refused(hk_table_delete(table, NULL, 1, &found, test_queue.stream), HK_EINVAL, "keys");
    assert_refused(hk_table_put(table, words, 1, NULL, HK_HOST), HK_EINVAL, "rows");
    assert_refused(hk_table_add(table, words, 1, NULL, test_queue.stream), HK_EINVAL, "rows");
    assert_refused(hk_table_put(table, askew, 1, words, HK_HOST), HK_EINVAL, "align");
    assert_refused(hk_table_get(table, words, 1, askew, NULL, NULL, HK_HOST), HK_EINVAL, "align");
    assert_status(hk_table_put(table, words, HK_MAX_BATCH + 1, words, HK_HOST), HK_ELIMIT);
    assert_status(hk_table_get(table, words, SIZE_MAX, words, NULL, NULL, HK_HOST), HK_ELIMIT);
    assert_status(hk_table_reserve(table, HK_MAX_KEYS + 1), HK_ELIMIT);
    assert_status(hk_table_reserve(table, SIZE_MAX), HK_ELIMIT);
    assert_ok(hk_table_put(table, NULL, 0, NULL, HK_HOST));
    assert_ok(hk_table_get(table, NULL, 0, NULL, NULL, NULL, test_queue.stream));
    assert_ok(hk_table_delete(table, NULL, 0, NULL, HK_HOST));
    assert_int_equal(table_stats(table).keys, 3);
    expect_counted(table, 0, 3, 10);
    hk_table_close(table);
}

static void bytes_rows_cannot_be_added(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_BYTES, 0);
    hk_bytes row = {"a", (int64_t[]){0, 1}, 1};
    assert_refused(hk_table_add(table, &(int64_t){1}, 1, &row, HK_HOST), HK_EINVAL, "bytes");
    assert_status(hk_table_put(table, &(int64_t){1}, 1, &(hk_bytes){NULL, row.offsets, 1}, HK_HOST), HK_EINVAL);
    assert_status(hk_table_put(table, &(int64_t){1}, 1, &(hk_bytes){row.data, NULL, 1}, HK_HOST), HK_EINVAL);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
}

static void older_callers_get_only_the_stats_they_know(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    hk_table_stats stats = {offsetof(hk_table_stats, capacity), .capacity = 77};
    put_counted(table, 0, 3, 0);
    assert_ok(hk_table_measure(table, &stats));
    assert_true(stats.keys == 3 && stats.capacity == 77);
    hk_table_close(table);
}

static void try_nan_key(place where, size_t n, size_t at) {
    hk_table *table = table_open(HK_KEY_FLOAT64, HK_INT64, 0);
    hk_stream stream = test_queue.stream;
    int64_t *numbers = count_from(0, n);
    put_counted(table, 0, n / 2, 5);
    numbers[at] = at % 2 ? -1 : 0x7ff0000000000001;
    array keys = array_make(where, numbers, n * 8, 0, stream), mask = array_make(where, NULL, n, 0, stream);
    expect_bad_input(table, hk_table_put(table, keys.data, n, keys.data, stream), where, "NaN");
    expect_bad_input(table, hk_table_add(table, keys.data, n, keys.data, stream), where, "NaN");
    expect_bad_input(table, hk_table_delete(table, keys.data, n, mask.data, stream), where, "NaN");
    expect_bad_input(table, hk_table_contains(table, keys.data, n, mask.data, stream), where, "NaN");
    uint8_t *found = array_take(&mask);
    for (size_t i = 0; where == ON_DEVICE && on_gpu() && i < n; i++) assert_int_equal(found[i], i < n / 2 && i != at);
    assert_int_equal(table_stats(table).keys, n / 2);
    expect_counted(table, 0, n / 2, 5);
    put_counted(table, 0, n, 6);
    expect_counted(table, 0, n, 6);
    hk_table_close(table);
    array_free(&keys);
    free(found);
    free(numbers);
}

static void a_nan_key_changes_nothing(void **state) {
    for (place where = ON_HOST; where <= ON_DEVICE; where++) {
        try_nan_key(where, 4, 3);
        try_nan_key(where, 3000, 0);
        try_nan_key(where, scaled(600000, 3000), scaled(600000, 3000) - 1);
    }
}

static void a_fault_stops_only_the_call_that_reports_it(void **state) {
    if (!on_gpu()) skip();
    hk_table *table = table_open(HK_KEY_FLOAT64, HK_INT64, 0);
    array bad = device_array(&(double){NAN}, 8), good = device_array(&(int64_t){1}, 8);
    assert_ok(hk_table_reserve(table, 100));
    test_gpu.stall(test_queue.stream, 20);
    assert_ok(hk_table_put(table, bad.data, 1, good.data, test_queue.stream));
    assert_ok(hk_table_put(table, good.data, 1, good.data, test_queue.stream));
    assert_refused(hk_table_put(table, &(int64_t){2}, 1, &(int64_t){2}, HK_HOST), HK_EINVAL, "NaN");
    assert_int_equal(table_stats(table).keys, 1);
    expect_counted(table, 1, 1, 0);
    hk_table_close(table);
    array_free(&bad);
    array_free(&good);
}

/* n strings of eight bytes, but for one wrong offset. */
static void try_offset(place where, size_t n, size_t at, int64_t wrong) {
    hk_table *table = table_open(HK_KEY_BYTES, HK_BYTES, 0);
    hk_stream stream = test_queue.stream;
    int64_t *text = count_from(0, n), *offsets = allocate(n + 1, 8);
    for (size_t i = 0; i <= n; i++) offsets[i] = (int64_t)(8 * i);
    array data = array_make(where, text, n * 8, 0, stream), right = array_make(where, offsets, n * 8 + 8, 0, stream);
    offsets[at] = wrong;
    array broken = array_make(where, offsets, n * 8 + 8, 0, stream), mask = array_make(where, NULL, n, 0, stream);
    hk_bytes good = {data.data, right.data, n * 8}, bad = {data.data, broken.data, n * 8};
    assert_ok(
        hk_table_put(table, &(hk_bytes){data.data, right.data, 16}, 2, &(hk_bytes){data.data, right.data, 16}, stream));
    expect_bad_input(table, hk_table_put(table, &bad, n, &good, stream), where, "offsets");
    expect_bad_input(table, hk_table_put(table, &good, n, &bad, stream), where, "offsets");
    expect_bad_input(table, hk_table_delete(table, &bad, n, NULL, stream), where, "offsets");
    expect_bad_input(table, hk_table_contains(table, &bad, n, mask.data, stream), where, "offsets");
    hk_table_stats stats = table_stats(table);
    assert_true(stats.keys == 2 && stats.string_bytes == 32);
    assert_ok(hk_table_put(table, &good, n, &good, stream));
    assert_int_equal(table_stats(table).keys, n);
    hk_table_close(table);
    array_free(&data);
    array_free(&right);
    array_free(&broken);
    free(array_take(&mask));
    free(text);
    free(offsets);
}

static void bad_offsets_change_nothing(void **state) {
    need_hash_index();
    for (place where = ON_HOST; where <= ON_DEVICE; where++)
        for (int64_t n = 4; n <= (int64_t)scaled(4000, 4); n *= 1000) {
            const int64_t cases[][2] = {{0, 1},     {0, -8},        {n, 8 * n - 1}, {n, 8 * n + 1},
                                        {n - 1, 7}, {2, INT64_MAX}, {2, INT64_MIN}};
            for (size_t i = 0; i < HK_COUNT(cases); i++) try_offset(where, (size_t)n, (size_t)cases[i][0], cases[i][1]);
        }
}

static void items_say_what_they_need(void **state) {
    need_hash_index();
    hk_table *table = table_open(HK_KEY_BYTES, HK_BYTES, 0);
    assert_ok(hk_table_put(table, &(hk_bytes){"abc", (int64_t[]){0, 1, 3}, 3}, 2,
                           &(hk_bytes){"12345", (int64_t[]){0, 5, 5}, 5}, HK_HOST));
    size_t n = 0;
    assert_ok(hk_table_items(table, NULL, NULL, &n, HK_HOST));
    assert_int_equal(n, 2);
    for (int way = 0; way < 6; way++) {
        array output = array_make(way % 2, NULL, 64, 0, test_queue.stream);
        int64_t *words = output.data;
        hk_bytes keys = {words + 6, words, 3 - (way / 2 == 0)}, rows = {words + 7, words + 3, 5 - (way / 2 == 1)};
        n = 2 - (way / 2 == 2);
        assert_status(hk_table_items(table, &keys, &rows, &n, test_queue.stream), HK_ESPACE);
        assert_true(n == 2 && keys.size == 3 && rows.size == 5);
        uint8_t *bytes = array_take(&output);
        for (size_t i = 0; i < output.bytes; i++) assert_int_equal(bytes[i], POISON);
        free(bytes);
    }
    hk_table_close(table);
}

static void reserve_sets_the_memory_and_never_shrinks(void **state) {
    need_hash_index();
    size_t n = scaled(1 << 22, 1 << 20);
    for (int dense = 0; dense < 2; dense++) {
        hk_table *table;
        assert_ok(
            hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .dense = dense}, &table));
        put_counted(table, 0, 100, 1);
        assert_ok(hk_table_reserve(table, n));
        assert_ok(hk_table_reserve(table, 0));
        hk_table_stats stats = table_stats(table);
        assert_in_range(stats.capacity, n, 2 * n);
        assert_in_range(stats.memory_bytes, 16 * n, (dense ? 21 : 32) * n + (1 << 20));
        expect_counted(table, 0, 100, 1);
        hk_table_close(table);
    }
}

static void entities_keep_their_names(void **state) {
    hk_table *table;
    hk_table_options options = {sizeof options, .key_columns = &(hk_key_column){"origin", HK_COLUMN_TEXT}};
    assert_ok(hk_table_create(&options, &table));
    assert_int_equal(hk_entity_id("", 0), 0x2d06800538d394c2);
    int64_t ids[5], offsets[6];
    hk_bytes texts = {"JFKZ\xc3\xbcrichJFK", (int64_t[]){0, 3, 3, 10, 13}, 13};
    for (int round = 0; round < 2; round++) assert_ok(hk_table_name_entities(table, &texts, 4, ids));
    assert_true(ids[0] == hk_entity_id("JFK", 3) && ids[1] == hk_entity_id("", 0) && ids[3] == ids[0]);
    assert_status(hk_table_name_entities(table, &(hk_bytes){"LGA", (int64_t[]){0, 4}, 3}, 1, &ids[4]), HK_EINVAL);
    ids[4] = hk_entity_id("LGA", 3);

    char text[13];
    uint8_t found[5];
    hk_bytes names = {text, offsets, 12};
    assert_status(hk_table_entity_names(table, ids, 5, &names, found), HK_ESPACE);
    assert_int_equal(names.size, 13);
    assert_ok(hk_table_entity_names(table, ids, 5, &names, found));
    assert_memory_equal(text, texts.data, 13);
    assert_memory_equal(offsets, ((int64_t[]){0, 3, 3, 10, 13, 13}), sizeof offsets);
    assert_memory_equal(found, ((uint8_t[]){1, 1, 1, 1, 0}), sizeof found);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_filled_in),
        cmocka_unit_test(options_are_copied),
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(bytes_rows_cannot_be_added),
        cmocka_unit_test(older_callers_get_only_the_stats_they_know),
        cmocka_unit_test(a_nan_key_changes_nothing),
        cmocka_unit_test(a_fault_stops_only_the_call_that_reports_it),
        cmocka_unit_test(bad_offsets_change_nothing),
        cmocka_unit_test(items_say_what_they_need),
        cmocka_unit_test(reserve_sets_the_memory_and_never_shrinks),
        cmocka_unit_test(entities_keep_their_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

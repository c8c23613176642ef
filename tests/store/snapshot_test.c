/* A snapshot gives back its table, on any device and in later releases, and no other file passes for one. */
#include "sample.h"

#include "store/format.h"
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static const struct {
    const char *file;
    sample sample;
} fixtures[] = {
    {"format-1-plain.hk", {{.key = HK_KEY_FLOAT64, .dtype = HK_FLOAT16, .dense = true}, .keys = 7}},
    {"format-1-strings.hk",
     {{.key = HK_KEY_BYTES,
       .dtype = HK_BYTES,
       .columns = (const char *[]){"body"},
       .key_columns = (hk_key_column[]){{"title", HK_COLUMN_TEXT}}},
      .keys = 4}},
    {"format-1-pairs.hk",
     {{.key = HK_KEY_PAIR,
       .dtype = HK_FLOAT32,
       .dim = 2,
       .columns = (const char *[]){"temp", "wind"},
       .key_columns = (hk_key_column[]){{"origin", HK_COLUMN_TEXT}, {"hour", HK_COLUMN_TIME}}},
      .keys = 3}},
    {"format-2-cache.hk",
     {{.dtype = HK_FLOAT32, .dim = 3, .capacity = 100, .evict = HK_EVICT_LFU, .gpu_bytes = 4096}, .keys = 3}},
    {"format-2-ordered.hk",
     {{.key = HK_KEY_PAIR,
       .dtype = HK_INT64,
       .key_columns = (hk_key_column[]){{"origin", HK_COLUMN_TEXT}, {"hour", HK_COLUMN_TIME}},
       .index = HK_INDEX_ORDERED},
      .keys = 4}},
};

static void save(const sample *s, const char *device, const char *path) {
    hk_table *table = sample_make(s, device);
    assert_ok(hk_table_save(table, path));
    hk_table_close(table);
}

/* From the device under test to itself and to the CPU, and from the CPU to it. */
static void expect_round_trips(const sample *s) {
    save(s, NULL, "t.hk");
    sample_expect_file(s, "t.hk");
    if (test_queue.device == HK_CPU) return;
    hk_table *copy;
    assert_ok(hk_table_load("t.hk", "cpu", &copy));
    assert_ok(hk_table_save(copy, "t.hk"));
    sample_expect(s, copy);
    sample_expect_file(s, "t.hk");
}

static void every_kind_of_table_comes_back(void **unused) {
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_BYTES; dtype++)
        expect_round_trips(&(sample){{.dtype = dtype, .dim = dtype == HK_BYTES ? 0 : dtype % 4}, .keys = 300});
    for (hk_key_type key = HK_KEY_INT64; key <= HK_KEY_BYTES; key++) {
        expect_round_trips(&(sample){{.key = key, .dtype = HK_UINT8, .dim = 37}, .keys = 300});
        expect_round_trips(&(sample){{.key = key, .dtype = HK_BYTES}, .keys = key % 2 ? 300 : 0});
    }
    expect_round_trips(&(sample){{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .keys = 1, .longest = 1});
    expect_round_trips(&(sample){{.dtype = HK_INT64, .capacity = 300}, .keys = 300});
    expect_round_trips(&(sample){{.dtype = HK_INT64, .capacity = 3000, .evict = HK_EVICT_LRU}, .keys = 3000});
    expect_round_trips(&(sample){{.dtype = HK_INT64, .dim = 4, .gpu_bytes = 1}, .keys = 300});
}

static void tables_of_many_blocks_come_back(void **unused) {
    sample pairs = fixtures[2].sample;
    pairs.keys = scaled(200000, 140000);
    expect_round_trips(&pairs);
    expect_round_trips(&(sample){{.dtype = HK_INT64}, .keys = scaled(600000, 270000)});
    expect_round_trips(&(sample){{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .keys = 9, .longest = 2 * HK_BLOCK_BYTES});
    expect_round_trips(&(sample){{.dtype = HK_UINT8, .dim = HK_BLOCK_BYTES + 1}, .keys = 3});
}

static void ordered_tables_come_back_compact(void **unused) {
    for (hk_key_type key = HK_KEY_INT64; key <= HK_KEY_PAIR; key++) {
        expect_round_trips(
            &(sample){{.key = key, .dtype = HK_UINT8, .dim = 37, .index = HK_INDEX_ORDERED}, .keys = 300});
        expect_round_trips(
            &(sample){{.key = key, .dtype = HK_BYTES, .index = HK_INDEX_ORDERED}, .keys = key % 2 ? 300 : 0});
    }
    expect_round_trips(&(sample){{.dtype = HK_INT64, .index = HK_INDEX_ORDERED}, .keys = scaled(600000, 270000)});
    hk_table *table;
    hk_table_stats stats = {.size = sizeof stats};
    assert_ok(hk_table_load("t.hk", NULL, &table));
    assert_ok(hk_table_measure(table, &stats));
    assert_in_range(stats.memory_bytes, 0, 26 * stats.keys);
    hk_table_close(table);
}

static void loading_strings_does_not_rebuild_over_and_over(void **unused) {
    save(&(sample){{.key = HK_KEY_BYTES, .dtype = HK_BYTES}, .keys = 60000, .longest = 800}, NULL, "t.hk");
    hk_table *table;
    hk_table_stats stats = {.size = sizeof stats};
    assert_ok(hk_table_load("t.hk", NULL, &table));
    assert_ok(hk_table_measure(table, &stats));
    assert_in_range(stats.rebuilds, 0, 2);
    assert_true(stats.memory_bytes < 2 * stats.string_bytes);
    hk_table_close(table);
}

static hk_buffer read_fixture(size_t i) {
    const char *folder = getenv("TEST_FIXTURES");
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s", folder ? folder : FIXTURES, fixtures[i].file);
    return read_file(path);
}

static void files_of_each_format_keep_opening(void **unused) {
    for (size_t i = 0; i < HK_COUNT(fixtures); i++) {
        hk_buffer file = read_fixture(i);
        write_file("t.hk", file.data, file.size);
        sample_expect_file(&fixtures[i].sample, "t.hk");
        hk_buffer_free(&file);
    }
}

static void a_table_is_saved_in_the_oldest_format_that_holds_it(void **unused) {
    for (size_t i = 0; i < HK_COUNT(fixtures); i++) {
        save(&fixtures[i].sample, NULL, "t.hk");
        hk_buffer saved = read_file("t.hk"), fixture = read_fixture(i);
        assert_int_equal(saved.size, fixture.size);
        assert_memory_equal(saved.data, fixture.data, offsetof(hk_snapshot_header, last_checksum));
        hk_buffer_free(&saved);
        hk_buffer_free(&fixture);
    }
}

/* Through a pipe, whose length the reader cannot know. */
static hk_status load_bytes(const void *data, size_t bytes, const char *device, hk_table **table) {
    int ends[2];
    char path[32];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], data, bytes), bytes);
    close(ends[1]);
    (void)sprintf(path, "/proc/self/fd/%d", ends[0]);
    hk_status status = hk_table_load(path, device, table);
    close(ends[0]);
    return status;
}

static void expect_refusal(hk_status status, const hk_table *table, const char *word) {
    assert_status(status, HK_EFORMAT);
    assert_null(table);
    if (!strstr(hk_last_error(), word)) fail_msg("\"%s\" does not say \"%s\"", hk_last_error(), word);
}

/* A table on a GPU takes longer to make, and the reader is the same, so that device gets a share of the cases. */
static const char *device_for(size_t i) { return i % scaled(16, 64) ? "cpu" : NULL; }

static void every_truncation_says_so(void **unused) {
    for (size_t i = 0; i < HK_COUNT(fixtures); i++) {
        hk_buffer file = read_fixture(i);
        hk_table *table;
        for (size_t bytes = 0; bytes < file.size; bytes++) {
            write_file("t.hk", file.data, bytes);
            hk_status status = hk_table_load("t.hk", NULL, &table);
            expect_refusal(status, table, "truncated");
            status = load_bytes(file.data, bytes, device_for(bytes), &table);
            expect_refusal(status, table, "truncated");
        }
        assert_ok(load_bytes(file.data, file.size, NULL, &table));
        sample_expect(&fixtures[i].sample, table);
        hk_buffer_free(&file);
    }
}

static void expect_damaged(const hk_buffer *file, const char *device) {
    hk_table *table;
    hk_status status = load_bytes(file->data, file->size, device, &table);
    expect_refusal(status, table, "damaged");
}

static void every_flipped_bit_says_so(void **unused) {
    for (size_t i = 0; i < HK_COUNT(fixtures); i++) {
        hk_buffer file = read_fixture(i);
        for (size_t bit = 0; bit < 8 * file.size; bit++) {
            file.data[bit / 8] ^= (char)(1 << bit % 8);
            expect_damaged(&file, bit % 8 ? "cpu" : device_for(bit / 8));
            file.data[bit / 8] ^= (char)(1 << bit % 8);
        }
        assert_ok(hk_buffer_append(&file, "", 1));
        expect_damaged(&file, NULL);
        hk_buffer_free(&file);
    }
}

static void forged_files_cost_little_and_never_crash(void **unused) {
    static const uint8_t values[] = {0, 1, 2, 0x10, 0x7f, 0xff};
    for (size_t i = 0; i < HK_COUNT(fixtures); i++) {
        hk_buffer file = read_fixture(i);
        for (size_t forgery = 0; forgery < file.size * HK_COUNT(values); forgery++) {
            char *byte = file.data + forgery / HK_COUNT(values), honest = *byte;
            *byte = (char)values[forgery % HK_COUNT(values)];
            reseal(&file);
            hk_table *table;
            hk_status status = load_bytes(file.data, file.size, "cpu", &table);
            hk_table_stats stats = {.size = sizeof stats};
            assert_status(status == HK_OK ? hk_table_measure(table, &stats) : status, status ? HK_EFORMAT : HK_OK);
            assert_true(stats.memory_bytes < 16 << 20);
            hk_table_close(table);
            *byte = honest;
        }
        hk_buffer_free(&file);
    }
}

static void expect_forgery_refused(hk_buffer *file, const char *word) {
    reseal(file);
    hk_table *table;
    hk_status status = load_bytes(file->data, file->size, NULL, &table);
    expect_refusal(status, table, word);
    hk_buffer_free(file);
}

static void false_claims_are_named(void **unused) {
    enum { FIRST_KEY = sizeof(hk_snapshot_header) + 8 };
    hk_buffer file = read_fixture(0);
    ((hk_snapshot_header *)file.data)->version = HK_SNAPSHOT_VERSION + 1;
    expect_forgery_refused(&file, "later release");
    file = read_fixture(3);
    ((hk_snapshot_header *)file.data)->index = HK_INDEX_ORDERED + 1;
    expect_forgery_refused(&file, "later release");
    file = read_fixture(3);
    file.data[FIRST_KEY + offsetof(hk_snapshot_limits, evict)] = HK_EVICT_LFU + 1;
    expect_forgery_refused(&file, "later release");
    file = read_fixture(0);
    ((hk_snapshot_header *)file.data)->keys = HK_MAX_KEYS;
    ((hk_snapshot_header *)file.data)->file_bytes = UINT64_MAX;
    expect_forgery_refused(&file, "truncated");
    file = read_fixture(0);
    memcpy(file.data + FIRST_KEY, file.data + FIRST_KEY + 8, 8);
    expect_forgery_refused(&file, "twice");
    file = read_fixture(0);
    memset(file.data + FIRST_KEY, 0xff, 8);
    expect_forgery_refused(&file, "NaN");
}

static void wrong_paths_and_arguments_are_errors(void **unused) {
    hk_table *table;
    assert_status(hk_table_load("absent.hk", NULL, &table), HK_EIO);
    assert_int_equal(errno, ENOENT);
    assert_status(hk_table_load(".", NULL, &table), HK_EIO);
    write_file("t.csv", "id,value\n", 9);
    hk_status status = hk_table_load("t.csv", NULL, &table);
    expect_refusal(status, table, "not a hotkeel snapshot");
    assert_status(hk_table_load("t.csv", "tpu", &table), HK_EINVAL);
    assert_status(hk_table_load(NULL, NULL, &table), HK_EINVAL);
    assert_status(hk_table_load("t.csv", NULL, NULL), HK_EINVAL);
    assert_status(hk_table_save(NULL, "t.hk"), HK_EINVAL);
}

enum { BUSY_KEYS = 40000, BUSY_DIM = 8 };

typedef struct {
    hk_table *table;
    int64_t keys[BUSY_KEYS], rows[BUSY_KEYS * BUSY_DIM], seen[BUSY_KEYS * BUSY_DIM];
    atomic_bool stop, failed;
    atomic_size_t writes, reads;
} traffic;

/* Each batch gives every number of every row one value, the batch's own number. */
static void *keep_writing(void *context) {
    traffic *t = context;
    for (; !t->stop; t->writes++) {
        for (size_t i = 0; i < HK_COUNT(t->rows); i++) t->rows[i] = (int64_t)t->writes;
        if (hk_table_put(t->table, t->keys, BUSY_KEYS, t->rows, HK_HOST) != HK_OK) t->failed = true;
    }
    return NULL;
}

static void *keep_reading(void *context) {
    traffic *t = context;
    for (; !t->stop; t->reads++) {
        int64_t row[BUSY_DIM];
        uint8_t found;
        hk_status status = hk_table_get(t->table, &t->keys[t->reads % BUSY_KEYS], 1, row, &found, NULL, HK_HOST);
        if (status != HK_OK || !found || row[0] != row[BUSY_DIM - 1]) t->failed = true;
    }
    return NULL;
}

static void a_busy_table_is_saved_as_of_one_moment(void **unused) {
    static traffic t;
    t.table = sample_make(&(sample){{.dtype = HK_INT64, .dim = BUSY_DIM}, .keys = 0}, NULL);
    for (int64_t i = 0; i < BUSY_KEYS; i++) t.keys[i] = i;
    assert_ok(hk_table_put(t.table, t.keys, BUSY_KEYS, t.rows, HK_HOST));
    pthread_t writer, reader;
    pthread_create(&writer, NULL, keep_writing, &t);
    pthread_create(&reader, NULL, keep_reading, &t);
    for (size_t round = 0; round < scaled(8, 2) || t.writes < scaled(8, 2) || !t.reads; round++) {
        int64_t finished = (int64_t)t.writes;
        hk_table *copy;
        assert_ok(hk_table_save(t.table, "t.hk"));
        assert_ok(hk_table_load("t.hk", "cpu", &copy));
        assert_ok(hk_table_get(copy, t.keys, BUSY_KEYS, t.seen, NULL, &(int64_t){-2}, HK_HOST));
        hk_table_close(copy);
        assert_true(t.seen[0] >= finished - 1);
        assert_int_equal(memcmp(t.seen, t.seen + 1, sizeof t.seen - sizeof *t.seen), 0);
    }
    t.stop = true;
    pthread_join(writer, NULL);
    pthread_join(reader, NULL);
    assert_false(t.failed);
    hk_table_close(t.table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_table_comes_back),
        cmocka_unit_test(tables_of_many_blocks_come_back),
        cmocka_unit_test(ordered_tables_come_back_compact),
        cmocka_unit_test(loading_strings_does_not_rebuild_over_and_over),
        cmocka_unit_test(files_of_each_format_keep_opening),
        cmocka_unit_test(a_table_is_saved_in_the_oldest_format_that_holds_it),
        cmocka_unit_test(every_truncation_says_so),
        cmocka_unit_test(every_flipped_bit_says_so),
        cmocka_unit_test(forged_files_cost_little_and_never_crash),
        cmocka_unit_test(false_claims_are_named),
        cmocka_unit_test(wrong_paths_and_arguments_are_errors),
        cmocka_unit_test(a_busy_table_is_saved_as_of_one_moment),
    };
    return cmocka_run_group_tests(tests, enter_empty_folder, remove_folder);
}

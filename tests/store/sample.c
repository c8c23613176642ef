#include "sample.h"

#include "store/format.h"
#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

/* The fixtures hold what these functions make, so they must not change. */

typedef struct {
    hk_buffer numbers;
    hk_strings strings;
    hk_bytes view;
} array;

typedef struct {
    array keys, rows, entities;
} items;

static const void *contents(array *a) {
    a->view = hk_strings_view(&a->strings);
    return a->strings.count ? (const void *)&a->view : a->numbers.data;
}

static bool has_entities(const sample *s) {
    return s->options.key != HK_KEY_BYTES && hk_key_kind(&s->options, 0) == HK_COLUMN_TEXT;
}

static void add_key(const sample *s, size_t i, items *to) {
    char text[32];
    size_t length = (size_t)sprintf(text, "k\u00e9y %zu", i) * (i > 0);
    int64_t words[2] = {(int64_t)(i * 0x9e3779b97f4a7c15u), -(int64_t)i};
    if (s->options.key == HK_KEY_FLOAT64) memcpy(words, &(double){(double)i / 4 - 1}, sizeof(double));
    if (has_entities(s)) {
        words[0] = hk_entity_id(text, length);
        assert_ok(hk_strings_add(&to->entities.strings, text, length));
    }
    assert_ok(s->options.key == HK_KEY_BYTES ? hk_strings_add(&to->keys.strings, text, length)
                                             : hk_buffer_append(&to->keys.numbers, words, hk_key_bytes(&s->options)));
}

static items make_items(const sample *s) {
    items made = {0};
    hk_buffer row = {0};
    bool strings = s->options.dtype == HK_BYTES;
    for (size_t i = 0; i < s->keys; i++) {
        add_key(s, i, &made);
        uint64_t seed = i;
        size_t bytes = strings ? test_random(&seed) % (s->longest ? s->longest : 40) : hk_row_bytes(&s->options);
        assert_ok(hk_buffer_resize(&row, hk_round_up(bytes, sizeof(uint64_t))));
        for (size_t word = 0; word < row.size / sizeof(uint64_t); word++)
            ((uint64_t *)row.data)[word] = test_random(&seed);
        assert_ok(strings ? hk_strings_add(&made.rows.strings, row.data, bytes)
                          : hk_buffer_append(&made.rows.numbers, row.data, bytes));
    }
    hk_buffer_free(&row);
    return made;
}

static void free_items(items *made) {
    array *arrays[] = {&made->keys, &made->rows, &made->entities};
    for (size_t i = 0; i < HK_COUNT(arrays); i++) {
        hk_buffer_free(&arrays[i]->numbers);
        hk_strings_free(&arrays[i]->strings);
    }
}

hk_table *sample_make(const sample *s, const char *device) {
    hk_table_options options = s->options;
    options.size = sizeof options;
    options.device = device;
    hk_table *table;
    assert_ok(hk_table_create(&options, &table));
    if (!s->keys) return table;
    items made = make_items(s);
    int64_t *ids = calloc(s->keys, sizeof *ids);
    if (has_entities(s)) assert_ok(hk_table_name_entities(table, contents(&made.entities), s->keys, ids));
    assert_ok(hk_table_put(table, contents(&made.keys), s->keys, contents(&made.rows), HK_HOST));
    free(ids);
    free_items(&made);
    return table;
}

static void expect_options(const hk_table_options *wanted, const hk_table_options *got) {
    assert_true(got->key == wanted->key && got->dtype == wanted->dtype && got->dim == wanted->dim);
    assert_true(got->index == wanted->index && got->capacity == wanted->capacity && got->evict == wanted->evict &&
                got->gpu_bytes == wanted->gpu_bytes);
    assert_true(got->dense == wanted->dense && !got->columns == !wanted->columns &&
                !got->key_columns == !wanted->key_columns);
    for (size_t i = 0; wanted->columns && got->columns && i < hk_column_count(wanted); i++)
        assert_string_equal(got->columns[i], wanted->columns[i]);
    for (size_t i = 0; wanted->key_columns && got->key_columns && i < hk_key_column_count(wanted); i++) {
        assert_string_equal(got->key_columns[i].name, wanted->key_columns[i].name);
        assert_int_equal(got->key_columns[i].kind, wanted->key_columns[i].kind);
    }
}

/* Compares `wanted` with the rows of n keys, or with the names of n ids. */
static void expect_lookup(hk_table *table, bool names, const void *keys, size_t n, const array *wanted) {
    const hk_buffer *data = wanted->strings.count ? &wanted->strings.data : &wanted->numbers;
    hk_bytes got = {malloc(data->size + 1), calloc(n + 1, sizeof(int64_t)), data->size};
    uint8_t *found = calloc(n, 1);
    assert_ok(names ? hk_table_entity_names(table, keys, n, &got, found)
                    : hk_table_get(table, keys, n, wanted->strings.count ? &got : got.data, found, NULL, HK_HOST));
    assert_null(memchr(found, 0, n));
    assert_int_equal(memcmp(got.data, data->data, data->size), 0);
    if (wanted->strings.count)
        assert_memory_equal(got.offsets, wanted->strings.offsets.data, wanted->strings.offsets.size);
    free(got.data);
    free(got.offsets);
    free(found);
}

void sample_expect(const sample *s, hk_table *table) {
    expect_options(&s->options, hk_table_describe(table));
    size_t n = 0;
    assert_ok(hk_table_items(table, NULL, NULL, &n, HK_HOST));
    assert_int_equal(n, s->keys);
    items made = make_items(s);
    if (n) expect_lookup(table, false, contents(&made.keys), n, &made.rows);
    if (n && has_entities(s)) {
        int64_t *ids = (int64_t *)made.keys.numbers.data;
        for (size_t i = 0; i < n; i++) ids[i] = ids[i * hk_key_column_count(&s->options)];
        expect_lookup(table, true, ids, n, &made.entities);
    }
    free_items(&made);
    hk_table_close(table);
}

void sample_expect_file(const sample *s, const char *path) {
    hk_table *table;
    assert_ok(hk_table_load(path, NULL, &table));
    assert_int_equal(hk_table_device(table), test_queue.device);
    sample_expect(s, table);
}

static char folder_path[4096], home_path[4096];

int enter_empty_folder(void **state) {
    const char *parent = getenv("TMPDIR");
    (void)snprintf(folder_path, sizeof folder_path, "%s/hotkeel-test-XXXXXX", parent ? parent : "/tmp");
    return getcwd(home_path, sizeof home_path) && mkdtemp(folder_path) ? chdir(folder_path) : -1;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place) { return remove(path); }

int remove_folder(void **state) { return chdir(home_path) || nftw(folder_path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

size_t count_files(const char *folder) {
    DIR *entries = opendir(folder);
    size_t count = 0;
    while (readdir(entries)) count++;
    closedir(entries);
    return count - 2;
}

hk_buffer read_file(const char *path) {
    hk_buffer content = {0};
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    char piece[4096];
    for (size_t got; (got = fread(piece, 1, sizeof piece, file));) assert_ok(hk_buffer_append(&content, piece, got));
    assert_int_equal(fclose(file), 0);
    return content;
}

void write_file(const char *path, const void *data, size_t bytes) {
    (void)remove(path); /* Some file systems flush a file that was truncated, which is slow. */
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

void reseal(hk_buffer *file) {
    hk_snapshot_header *header = (hk_snapshot_header *)file->data;
    uint64_t checksum = 0, bytes;
    for (size_t at = sizeof *header; at + 16 <= file->size; at += bytes + 16) {
        memcpy(&bytes, file->data + at, sizeof bytes);
        if (bytes > file->size - at - 16) break;
        checksum = XXH3_64bits_withSeed(file->data + at + 8, bytes, checksum);
        memcpy(file->data + at + 8 + bytes, &checksum, sizeof checksum);
    }
    header->last_checksum = checksum;
    header->checksum = hk_header_checksum(header);
}

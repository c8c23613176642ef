/* While rows are overwritten, other keys come and go, and the table grows, readers find every stored key and only
 * whole rows, and items sees only whole batches. */
#include "crew.h"

enum { KEYS = 2500, BYTES_ROW_WORDS = 9 };

/* Keys 0 to KEYS - 1 are always stored. Each word of a row is version * KEYS + key. */
typedef struct {
    hk_table *table;
    size_t dim; /* 0: bytes rows, whose length changes with the version. */
    int64_t *keys;
    atomic_int_fast64_t versions;
} stage;

static size_t words_of(const stage *s, int64_t version) {
    return s->dim ? s->dim : 1 + (size_t)version % BYTES_ROW_WORDS;
}

static void put_version(stage *s, int64_t first, int64_t version, place where, hk_stream stream) {
    size_t width = words_of(s, version);
    int64_t *ids = count_from(first, KEYS), *words = allocate(KEYS, width * 8), *offsets = allocate(KEYS + 1, 8);
    for (size_t i = 0; i < KEYS * width; i++) words[i] = version * KEYS + (int64_t)(i / width);
    for (size_t i = 0; i <= KEYS; i++) offsets[i] = (int64_t)(i * width * 8);
    array keys = array_make(where, ids, KEYS * sizeof *ids, 0, stream);
    array rows = array_make(where, words, KEYS * width * 8, 0, stream);
    array ends = array_make(where, offsets, (KEYS + 1) * sizeof *offsets, 0, stream);
    hk_bytes texts = {rows.data, ends.data, rows.bytes};
    assert_ok(hk_table_put(s->table, keys.data, KEYS, s->dim ? rows.data : &texts, stream));
    array_free(&keys);
    array_free(&rows);
    array_free(&ends);
    free(ids);
    free(words);
    free(offsets);
}

static void overwrite(worker *self) {
    stage *s = self->shared;
    put_version(s, 0, atomic_fetch_add(&s->versions, 1), self->round % 2, self->stream);
}

/* Puts a batch of other keys in each round, and deletes two in three of them again. */
static void grow_and_churn(worker *self) {
    stage *s = self->shared;
    int64_t first = (int64_t)(self->round + 1) * KEYS, *keys = count_from(first, KEYS);
    put_version(s, first, 0, self->round % 2, self->stream);
    if (self->round % 12 == 1) force_growth(s->table);
    if (self->round % 3) assert_ok(hk_table_delete(s->table, keys, KEYS, NULL, HK_HOST));
    free(keys);
}

/* Gives the version of row i, which must be whole and belong to `key`. */
static int64_t version_of(const stage *s, const int64_t *words, const int64_t *offsets, size_t i, int64_t key) {
    size_t width = s->dim ? s->dim : (size_t)(offsets[i + 1] - offsets[i]) / 8;
    const int64_t *row = words + (s->dim ? i * width : (size_t)offsets[i] / 8);
    if (row[0] % KEYS != key % KEYS || width != words_of(s, row[0] / KEYS))
        fail_msg("key %ld has %zu words of key %ld, version %ld", key, width, row[0] % KEYS, row[0] / KEYS);
    for (size_t k = 1; k < width; k++)
        if (row[k] != row[0]) fail_msg("word %zu of key %ld is %ld, but word 0 is %ld", k, key, row[k], row[0]);
    return row[0] / KEYS;
}

static void read_rows(worker *self) {
    stage *s = self->shared;
    place where = self->index % 2;
    size_t n = self->index ? KEYS : 1 + self->round % 100, first = test_random(&self->random) % (KEYS - n + 1);
    array keys = array_make(where, s->keys + first, n * 8, 0, self->stream);
    array rows = array_make(where, NULL, n * words_of(s, BYTES_ROW_WORDS - 1) * 8, 0, self->stream);
    array ends = array_make(where, NULL, (n + 1) * 8, 0, self->stream),
          mask = array_make(where, NULL, n, 0, self->stream);
    hk_bytes texts = {rows.data, ends.data, rows.bytes};
    assert_ok(hk_table_get(s->table, keys.data, n, s->dim ? rows.data : &texts, mask.data, NULL, self->stream));
    int64_t *words = array_take(&rows), *offsets = array_take(&ends);
    uint8_t *found = array_take(&mask);
    for (size_t i = 0; i < n; i++) {
        if (found[i] != 1) fail_msg("reader %zu missed key %zu", self->index, first + i);
        version_of(s, words, offsets, i, s->keys[first + i]);
    }
    array_free(&keys);
    free(words);
    free(offsets);
    free(found);
}

static void read_items(worker *self) {
    stage *s = self->shared;
    size_t n = 0;
    assert_ok(hk_table_items(s->table, NULL, NULL, &n, HK_HOST));
    assert_int_equal(n % KEYS, 0);
    n += (size_t)4 * KEYS;
    size_t bytes = n * words_of(s, BYTES_ROW_WORDS - 1) * 8;
    int64_t *keys = allocate(n, 8), *words = allocate(bytes, 1), *offsets = allocate(n + 1, 8), version = -1;
    hk_status status =
        hk_table_items(s->table, keys, s->dim ? (void *)words : &(hk_bytes){words, offsets, bytes}, &n, HK_HOST);
    if (status != HK_ESPACE) assert_ok(status);
    assert_int_equal(n % KEYS, 0);
    for (size_t i = 0; i < n && status == HK_OK; i++) {
        int64_t seen = version_of(s, words, offsets, i, keys[i]);
        if (keys[i] >= KEYS) continue;
        if (version >= 0 && seen != version) fail_msg("items saw versions %ld and %ld", version, seen);
        version = seen;
    }
    free(keys);
    free(words);
    free(offsets);
}

static void run_stage(size_t dim) {
    stage s = {table_open(HK_KEY_INT64, dim ? HK_INT64 : HK_BYTES, dim), dim, count_from(0, KEYS), 1};
    put_version(&s, 0, 0, ON_HOST, HK_HOST);
    crew team = {0};
    crew_start(&team, 3, read_rows, &s, UNTIL_STOPPED);
    crew_start(&team, 1, read_items, &s, UNTIL_STOPPED);
    crew_start(&team, 2, overwrite, &s, UNTIL_STOPPED);
    crew_start(&team, 1, grow_and_churn, &s, scaled(45, 3));
    crew_finish(&team);
    assert_true(table_stats(s.table).rebuilds > 0);
    hk_table_close(s.table);
    free(s.keys);
}

static void narrow_rows(void **state) { run_stage(1); }
static void medium_rows(void **state) { run_stage(3); }
static void wide_rows(void **state) { run_stage(40); }
static void bytes_rows(void **state) { run_stage(0); }

static void add_one(worker *self) {
    int64_t keys[] = {0, 1, 0, (int64_t)self->index + 2}, ones[] = {1, 1, 1, 1}, own;
    assert_ok(hk_table_add(self->shared, keys, 4, ones, HK_HOST));
    assert_ok(hk_table_get(self->shared, &keys[3], 1, &own, NULL, NULL, HK_HOST));
    assert_int_equal(own, self->round + 1);
}

static void many_threads_lose_no_add(void **state) {
    size_t threads = scaled(MAX_WORKERS, 4), rounds = scaled(100, 10);
    hk_table *table = table_open(HK_KEY_INT64, HK_INT64, 0);
    crew team = {0};
    crew_start(&team, threads, add_one, table, rounds);
    crew_finish(&team);
    expect_counted(table, 0, 1, (int64_t)(2 * threads * rounds));
    expect_counted(table, 1, 1, (int64_t)(threads * rounds - 1));
    hk_table_close(table);
}

enum { PACKED_KEYS = 20, PACKED_BATCH = 2000 };

/* Adds 1 to each of the eight numbers of each row, from the host or the device. */
static void add_to_packed_rows(worker *self) {
    place where = self->round % 2;
    size_t n = self->round % 4 < 2 ? PACKED_KEYS : PACKED_BATCH;
    int64_t *ids = count_from(0, n);
    uint8_t *ones = memset(allocate(n, 8), 1, n * 8);
    array keys = array_make(where, ids, n * 8, 0, self->stream), rows = array_make(where, ones, n * 8, 0, self->stream);
    assert_ok(hk_table_add(self->shared, keys.data, n, rows.data, self->stream));
    array_free(&keys);
    array_free(&rows);
    free(ids);
    free(ones);
}

static void read_packed_rows(worker *self) {
    int64_t *keys = count_from(0, PACKED_KEYS);
    uint8_t rows[PACKED_KEYS][8], found[PACKED_KEYS];
    assert_ok(hk_table_get(self->shared, keys, PACKED_KEYS, rows, found, NULL, HK_HOST));
    for (size_t i = 0; i < PACKED_KEYS; i++) {
        assert_int_equal(found[i], 1);
        assert_memory_equal(rows[i], rows[i] + 1, 7);
    }
    free(keys);
}

/* These rows lie in the index, and an add writes them a number at a time. */
static void packed_rows_stay_whole_under_adds(void **state) {
    hk_table *table = table_open(HK_KEY_INT64, HK_UINT8, 8);
    crew team = {0};
    crew_start(&team, 1, add_to_packed_rows, table, UNTIL_STOPPED);
    crew_start(&team, 2, read_packed_rows, table, scaled(10000, 20));
    crew_finish(&team);
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_rows),
        cmocka_unit_test(medium_rows),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(bytes_rows),
        cmocka_unit_test(many_threads_lose_no_add),
        cmocka_unit_test(packed_rows_stay_whole_under_adds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

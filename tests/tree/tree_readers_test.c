/* While batches split and empty leaves, and the table grows, floor and ceil never miss or stray, and range queries see
 * each batch whole or not at all. */
#include "table/table.h"

#include "table/crew.h"

/* Posts, the multiples of GAP, are always stored. A batch is the PER_GAP keys after each post that one lane owns.
 * Each number of a row is its key. */
enum { POSTS = 300, LANES = 2, PER_GAP = 20, GAP = 1 + LANES * PER_GAP, BATCH = POSTS * PER_GAP, END = POSTS * GAP };

typedef struct {
    hk_table *table;
    size_t dim;
} stage;

static void write_keys(const stage *s, const int64_t *ids, size_t n, bool removes, place where, hk_stream stream) {
    int64_t *numbers = allocate(n, s->dim * sizeof *numbers);
    for (size_t i = 0; i < n * s->dim; i++) numbers[i] = ids[i / s->dim];
    array keys = array_make(where, ids, n * 8, 0, stream), rows = array_make(where, numbers, n * s->dim * 8, 0, stream);
    assert_ok(removes ? hk_table_delete(s->table, keys.data, n, NULL, stream)
                      : hk_table_put(s->table, keys.data, n, rows.data, stream));
    array_free(&keys);
    array_free(&rows);
    free(numbers);
}

static int64_t lane_key(size_t lane, size_t i) { return (int64_t)(i % POSTS * GAP + 1 + i / POSTS * LANES + lane); }

static void come_and_go(worker *self) {
    const stage *s = self->shared;
    int64_t *ids = allocate(BATCH, sizeof *ids);
    for (size_t i = 0; i < BATCH; i++) ids[i] = lane_key(self->index, i);
    write_keys(s, ids, BATCH, self->round % 2, self->round % 3 != 0, self->stream);
    if (self->index == 0 && self->round % 32 == 4) force_growth(s->table);
    free(ids);
}

static void read_neighbours(worker *self) {
    const stage *s = self->shared;
    place where = self->index % 2;
    bool above = self->round % 2;
    size_t n = self->index ? 5000 : 1 + self->round % 60;
    int64_t *asked = allocate(n, sizeof *asked);
    for (size_t i = 0; i < n; i++) asked[i] = (int64_t)(test_random(&self->random) % END);
    array keys = array_make(where, asked, n * 8, 0, self->stream),
          near = array_make(where, NULL, n * 8, 0, self->stream);
    array rows = array_make(where, NULL, n * s->dim * 8, 0, self->stream);
    assert_ok((above ? hk_table_ceil : hk_table_floor)(s->table, keys.data, n, false, near.data, rows.data, NULL,
                                                       &(int64_t){-1}, self->stream));
    int64_t *nearest = array_take(&near), *numbers = array_take(&rows);
    for (size_t at = 0; at < n * s->dim; at++) {
        int64_t key = asked[at / s->dim], got = nearest[at / s->dim], post = (key + (above ? GAP - 1 : 0)) / GAP * GAP;
        if (numbers[at] != got || (above ? got < key || got > post : got > key || got < post))
            fail_msg("%s of %ld gave key %ld and number %ld", above ? "ceil" : "floor", key, got, numbers[at]);
    }
    array_free(&keys);
    free(asked);
    free(nearest);
    free(numbers);
}

/* One range for each gap. All must hold the same keys, but for their post. */
static void read_ranges(worker *self) {
    const stage *s = self->shared;
    place where = self->round / 4 % 2;
    int64_t ends[2][POSTS];
    for (int64_t i = 0; i < POSTS; i++) ends[1][i] = (ends[0][i] = i * GAP) + GAP - 1;
    array input = array_make(where, ends, sizeof ends, 0, self->stream);
    array output = array_make(where, NULL, END * s->dim * 8, 0, self->stream);
    const int64_t *lo = input.data, *hi = lo + POSTS;
    size_t total = END, way = self->round % 4, width = way == 1 ? s->dim : 1;
    if (way == 0) assert_ok(hk_table_count(s->table, lo, hi, POSTS, output.data, self->stream));
    if (way == 1) assert_ok(hk_table_aggregate(s->table, lo, hi, POSTS, HK_OP_COUNT, output.data, self->stream));
    if (way == 2) assert_ok(hk_table_rank(s->table, lo, POSTS, output.data, self->stream));
    if (way == 3)
        assert_ok(hk_table_range(s->table, lo, hi, POSTS, HK_NO_LIMIT, output.data, NULL, NULL, &total, self->stream));
    int64_t *got = array_take(&output), each = way == 3 ? (int64_t)total / POSTS : got[way == 2];
    assert_int_equal(each % PER_GAP, 1);
    for (int64_t i = 0; i < (way == 3 ? (int64_t)total : POSTS); i++)
        assert_int_equal(got[i * width], way == 3 ? i / each * GAP + got[i % each] : way == 2 ? i * each : each);
    array_free(&input);
    free(got);
}

static void run_stage(size_t dim, hk_regrouping regrouping) {
    stage s = {ordered_open(HK_KEY_INT64, HK_INT64, dim), dim};
    int64_t posts[POSTS + 1];
    for (int64_t i = 0; i <= POSTS; i++) posts[i] = i * GAP;
    write_keys(&s, posts, POSTS + 1, false, ON_HOST, HK_HOST);
    assert_ok(hk_table_set_regrouping(s.table, regrouping));
    crew team = {0};
    crew_start(&team, 3, read_neighbours, &s, UNTIL_STOPPED);
    crew_start(&team, 1, read_ranges, &s, UNTIL_STOPPED);
    crew_start(&team, LANES, come_and_go, &s, scaled(100, 6));
    crew_finish(&team);
    assert_ok(hk_table_check(s.table));
    assert_int_equal(table_stats(s.table).keys, POSTS + 1);
    hk_table_close(s.table);
}

static void narrow_rows(void **state) { run_stage(1, HK_REGROUP_AUTO); }
static void wide_rows(void **state) { run_stage(5, HK_REGROUP_AUTO); }
static void regrouped_lookups(void **state) { run_stage(1, HK_REGROUP_ON); }

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_rows),
        cmocka_unit_test(wide_rows),
        cmocka_unit_test(regrouped_lookups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Mixed traffic from many threads, checked against models: calls small enough for the resident kernel, calls that are
 * launched, and tables that grow under both. Usage: soak_test [SECONDS]
 *
 * It goes in epochs, each with new tables. Loners have a table each and make every call. Tenants share a table, each
 * with a range of its keys, and counters share the very same keys. */
#include "table/crew.h"
#include "table/model.h"

#include <stdio.h>

enum { LONERS = 2, TENANTS = 3, COUNTERS = 2, COUNTED_KEYS = 4096, MOST_DIM = 8 };

static const model_config configs[] = {
    {HK_KEY_INT64, HK_INT64, .universe = 60000},
    {HK_KEY_INT64, HK_FLOAT32, .universe = 60000, .ordered = true},
    {HK_KEY_PAIR, HK_FLOAT32, 8, .universe = 12000},
    {HK_KEY_PAIR, HK_INT32, 5, .universe = 12000, .ordered = true, .summable = true},
    {HK_KEY_BYTES, HK_BYTES, .universe = 6000, .longest = 500},
    {HK_KEY_FLOAT64, HK_BYTES, .universe = 6000, .longest = 500, .ordered = true},
    {HK_KEY_UINT64, HK_FLOAT16, 3, true, .universe = 30000},
    {HK_KEY_UINT64, HK_UINT8, 100, .universe = 3000, .ordered = true},
};

static struct {
    atomic_size_t calls, keys;
    size_t epochs, rebuilds, resident_calls;
} totals;

static size_t draw_below(worker *self, size_t bound) { return test_random(&self->random) % bound; }

/* Half of all calls have a handful of keys. */
static size_t draw_size(worker *self, model *m, size_t most) {
    size_t n = model_draw_size(m, draw_below(self, 2) ? 30 : most);
    totals.calls++;
    totals.keys += n;
    return n;
}

static void note_stats(hk_table *table) {
    hk_table_stats stats = table_stats(table);
    totals.rebuilds += stats.rebuilds;
    totals.resident_calls += stats.resident_calls;
}

/* ---- Loners and tenants ---- */

static model_call *const keyed_calls[] = {model_put, model_put, model_add, model_delete,
                                          model_get, model_get, model_get, model_contains};

/* Names only the ids from `first` up to first + range. */
static void play(worker *self, model *m, size_t first, size_t range, model_call *const *queries, size_t query_count) {
    m->stream = self->stream;
    m->span = draw_below(self, 100);
    if (m->config.ordered && draw_below(self, 3) == 0) {
        model_draw(m, draw_size(self, m, 500), first + m->span, range - 2 * m->span);
        queries[draw_below(self, query_count)](m, model_draw_flags(m));
    } else {
        model_draw(m, draw_size(self, m, range / 2), first, range);
        keyed_calls[draw_below(self, HK_COUNT(keyed_calls))](m, model_draw_flags(m));
    }
}

static void live_alone(worker *self) {
    model *m = ((model **)self->shared)[self->index];
    play(self, m, 0, m->config.universe, model_queries, MODEL_QUERIES);
    if (self->round % 64 == 63) model_items(m, model_draw_flags(m));
}

static size_t share_of(const model *m) { return m->config.universe / TENANTS; }

static void live_together(worker *self) {
    static model_call *const queries[] = {model_count, model_range, model_aggregate, model_running};
    model *m = ((model **)self->shared)[self->index];
    play(self, m, self->index * share_of(m), share_of(m), queries, HK_COUNT(queries));
}

static model *open_for(size_t epoch, size_t kind, size_t thread) {
    model_config config = configs[kind % HK_COUNT(configs)];
    config.universe = scaled(config.universe, 1500);
    model *m = model_open(config);
    m->random += epoch * MAX_WORKERS + thread;
    return m;
}

/* The first tenant takes over the others' rows, and so can compare the whole table. */
static void evict_tenants(model **tenants) {
    model *first = tenants[0];
    for (size_t t = 1; t < TENANTS; t++) {
        model *m = tenants[t];
        for (size_t id = t * share_of(m); id < (t + 1) * share_of(m); id++) {
            first->entries[id] = m->entries[id];
            m->entries[id] = (model_entry){0};
        }
        first->stored += m->stored;
        m->stored = 0;
    }
}

static void close_model(model *m) {
    m->stream = test_queue.stream;
    note_stats(m->table);
    model_close(m);
}

/* ---- Counters: each adds one to every number of some rows, and sees rows that are whole and never fall ---- */

typedef struct {
    hk_table *table;
    size_t dim;
    int64_t added[COUNTERS][COUNTED_KEYS], seen[COUNTERS][COUNTED_KEYS];
} tallies;

static void count_and_look(worker *self) {
    enum { MOST = 2000 };
    tallies *all = self->shared;
    int64_t *added = all->added[self->index], *seen = all->seen[self->index];
    size_t n = 1 + draw_below(self, draw_below(self, 4) ? 8 : MOST), dim = all->dim;
    int64_t *keys = allocate(n, sizeof *keys), *rows = allocate(n * dim, sizeof *rows);
    for (size_t i = 0; i < n; i++) keys[i] = (int64_t)draw_below(self, hk_min(COUNTED_KEYS, 16 * (self->round + 1)));
    for (size_t i = 0; i < n * dim; i++) rows[i] = 1;
    place where = draw_below(self, 4) ? ON_HOST : ON_DEVICE;
    array given[] = {array_make(where, keys, n * sizeof *keys, 0, self->stream),
                     array_make(where, rows, n * dim * sizeof *rows, 0, self->stream)};
    if (draw_below(self, 2)) {
        assert_ok(hk_table_add(all->table, given[0].data, n, given[1].data, self->stream));
        for (size_t i = 0; i < n; i++) added[keys[i]]++, seen[keys[i]]++;
    } else {
        assert_ok(hk_table_get(all->table, given[0].data, n, given[1].data, NULL, NULL, self->stream));
        int64_t *got = array_take(&given[1]);
        for (size_t i = 0; i < n * dim; i++) assert_true(got[i] == got[i / dim * dim] && got[i] >= seen[keys[i / dim]]);
        for (size_t i = 0; i < n; i++) seen[keys[i]] = got[i * dim] > seen[keys[i]] ? got[i * dim] : seen[keys[i]];
        free(got);
    }
    totals.calls++;
    totals.keys += n;
    array_free(&given[0]);
    array_free(&given[1]);
    free(keys);
    free(rows);
}

static tallies *tallies_open(size_t epoch) {
    tallies *all = allocate(1, sizeof *all);
    all->dim = epoch / 2 % 2 ? MOST_DIM : 1;
    all->table = (epoch % 2 ? ordered_open : table_open)(HK_KEY_INT64, HK_INT64, all->dim);
    return all;
}

static void tallies_close(tallies *all) {
    static int64_t rows[COUNTED_KEYS * MOST_DIM];
    int64_t *keys = count_from(0, COUNTED_KEYS);
    assert_ok(hk_table_get(all->table, keys, COUNTED_KEYS, rows, NULL, NULL, HK_HOST));
    for (size_t key = 0; key < COUNTED_KEYS; key++) {
        int64_t sum = 0;
        for (size_t i = 0; i < COUNTERS; i++) sum += all->added[i][key];
        assert_int_equal(rows[key * all->dim], sum);
    }
    note_stats(all->table);
    hk_table_close(all->table);
    free(keys);
    free(all);
}

static void run_epoch(size_t epoch, unsigned ms) {
    static crew team;
    model *loners[LONERS], *tenants[TENANTS];
    hk_table *own_tables[TENANTS];
    tallies *counted = tallies_open(epoch);
    for (size_t i = 0; i < LONERS; i++) loners[i] = open_for(epoch, epoch / 3 + i, i);
    for (size_t i = 0; i < TENANTS; i++) {
        tenants[i] = open_for(epoch, epoch, LONERS + i);
        own_tables[i] = tenants[i]->table;
        tenants[i]->table = tenants[0]->table;
    }
    team.seed = epoch;
    crew_start(&team, LONERS, live_alone, loners, UNTIL_STOPPED);
    crew_start(&team, TENANTS, live_together, tenants, UNTIL_STOPPED);
    crew_start(&team, COUNTERS, count_and_look, counted, UNTIL_STOPPED);
    sleep_ms(ms);
    crew_finish(&team);
    evict_tenants(tenants);
    for (size_t i = 0; i < TENANTS; i++) {
        tenants[i]->table = own_tables[i];
        close_model(tenants[i]);
    }
    for (size_t i = 0; i < LONERS; i++) close_model(loners[i]);
    tallies_close(counted);
}

static double seconds;

/* Short epochs are mostly growth, and long ones mostly turnover. */
static void soak(void **state) {
    uint64_t start = hk_now_ns(), random = 1;
    for (; totals.epochs < HK_COUNT(configs) || (double)(hk_now_ns() - start) < seconds * 1e9; totals.epochs++)
        run_epoch(totals.epochs, seconds > 0 ? 20u << test_random(&random) % 7 : 50);
    printf("%.0f s, %zu epochs, %zu calls of %zu keys in all, %zu calls by the resident kernel, %zu rebuilds\n",
           (double)(hk_now_ns() - start) / 1e9, totals.epochs, totals.calls, totals.keys, totals.resident_calls,
           totals.rebuilds);
    assert_true(totals.rebuilds > 0 && (totals.resident_calls > 0 || !on_gpu()));
}

int main(int count, char **arguments) {
    setenv("CMOCKA_TEST_ABORT", "1", true);
    test_start();
    if (count > 1) seconds = strtod(arguments[1], NULL);
    const struct CMUnitTest tests[] = {cmocka_unit_test(soak)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Bounded tables and write options, against arrays indexed by a key's number: what is stored, what the mask says, that
 * exactly the excess leaves and is returned with its rows, and that the policy chooses it. */
#include "crew.h"

#include <math.h>
#include <stdio.h>

enum { LONGEST_ITEM = 80 };

typedef struct {
    bool stored;
    int64_t value;
    uint64_t used; /* the call that last did */
    size_t named;  /* the same for writes */
} entry;

typedef struct {
    hk_table_options options;
    hk_table *table;
    size_t universe, size, calls;
    entry *entries;
    uint64_t random, hits, misses, evictions;
} cache;

static cache cache_open(hk_table_options options, size_t universe) {
    cache c = {options, .universe = universe, .entries = allocate(universe, sizeof(entry)), .random = universe};
    c.options.size = sizeof options;
    if (!options.dtype) c.options.dtype = HK_INT64;
    assert_ok(hk_table_create(&c.options, &c.table));
    return c;
}

static void cache_close(cache *c) {
    hk_table_close(c->table);
    free(c->entries);
}

/* Keys and rows as bytes. Each begins with the number that it stands for; rows of numbers add as their values do. */
static size_t encode(const cache *c, bool is_key, int64_t number, uint8_t *to) {
    bool string = is_key ? c->options.key == HK_KEY_BYTES : c->options.dtype == HK_BYTES;
    size_t words = is_key ? 1 + (c->options.key == HK_KEY_PAIR) : hk_max(c->options.dim, 1);
    int64_t numbers[LONGEST_ITEM / 8];
    for (size_t i = 0; i < HK_COUNT(numbers); i++) numbers[i] = number * (int64_t)(i + 1);
    size_t length = string ? 8 + (size_t)number % 60 : words * 8;
    memcpy(to, numbers, length);
    return length;
}

typedef struct {
    array data, offsets;
    hk_bytes strings;
} column;

static bool is_strings(const cache *c, bool keys) {
    return keys ? c->options.key == HK_KEY_BYTES : c->options.dtype == HK_BYTES;
}

/* With no numbers, an output. */
static column column_make(const cache *c, bool keys, const int64_t *numbers, size_t n, place where) {
    uint8_t *bytes = allocate(n + 1, LONGEST_ITEM);
    int64_t *offsets = allocate(n + 1, sizeof *offsets);
    for (size_t i = 0; i < n; i++)
        offsets[i + 1] = offsets[i] + (int64_t)encode(c, keys, numbers ? numbers[i] : 59, bytes + offsets[i]);
    column made = {.data = array_make(where, numbers ? bytes : NULL, (size_t)offsets[n], 0, test_queue.stream)};
    if (is_strings(c, keys))
        made.offsets = array_make(where, numbers ? offsets : NULL, (n + 1) * sizeof *offsets, 0, test_queue.stream);
    made.strings = (hk_bytes){made.data.data, made.offsets.data, (size_t)offsets[n]};
    stream_finish(test_queue.stream);
    free(bytes);
    free(offsets);
    return made;
}

static void *argument(column *given) { return given->offsets.data ? (void *)&given->strings : given->data.data; }

static void column_free(column *freed) {
    array_free(&freed->data);
    array_free(&freed->offsets);
}

/* The numbers that the first n items stand for, once each item is seen to be whole. An empty string gives 0. */
static int64_t *column_take(const cache *c, bool keys, column *taken, size_t n) {
    int64_t *numbers = allocate(n, sizeof *numbers),
            *offsets = taken->offsets.data ? array_take(&taken->offsets) : NULL;
    uint8_t *bytes = array_take(&taken->data), expected[LONGEST_ITEM];
    if (offsets) assert_int_equal(offsets[0], 0);
    for (size_t i = 0, at = 0; i < n; i++) {
        if (offsets && offsets[i + 1] == offsets[i]) continue;
        memcpy(&numbers[i], bytes + at, sizeof *numbers);
        size_t length = encode(c, keys, numbers[i], expected);
        assert_memory_equal(bytes + at, expected, length);
        at += length;
        if (offsets) assert_int_equal(offsets[i + 1], at);
    }
    free(bytes);
    free(offsets);
    return numbers;
}

static place any_place(cache *c) { return test_random(&c->random) % 2 ? ON_HOST : ON_DEVICE; }

static int64_t *draw(cache *c, size_t n, size_t below) {
    int64_t *numbers = allocate(n, sizeof *numbers);
    for (size_t i = 0; i < n; i++) numbers[i] = (int64_t)(test_random(&c->random) % below);
    return numbers;
}

static void get(cache *c, const int64_t *ids, size_t n) {
    place where = any_place(c);
    column keys = column_make(c, true, ids, n, where), rows = column_make(c, false, NULL, n, where);
    assert_ok(hk_table_get(c->table, argument(&keys), n, argument(&rows), NULL, NULL, test_queue.stream));
    int64_t *values = column_take(c, false, &rows, n);
    c->calls++;
    for (size_t i = 0; i < n; i++) {
        entry *e = &c->entries[ids[i]];
        assert_int_equal(values[i], e->stored ? e->value : 0);
        e->used = c->calls;
        if (c->options.evict) ++*(e->stored ? &c->hits : &c->misses);
    }
    column_free(&keys);
    free(values);
}

static void delete_keys(cache *c, const int64_t *ids, size_t n) {
    column keys = column_make(c, true, ids, n, any_place(c));
    assert_ok(hk_table_delete(c->table, argument(&keys), n, NULL, test_queue.stream));
    for (size_t i = 0; i < n; i++) {
        c->size -= c->entries[ids[i]].stored;
        c->entries[ids[i]].stored = false;
    }
    column_free(&keys);
}

typedef enum { PUT, PUT_NEW, ADD, ADD_INSERTING, WRITE_KINDS } write_kind;

/* The write as if there were no bound. Gives the mask, with 2 for the items of new keys. */
static uint8_t *apply(cache *c, write_kind kind, const int64_t *ids, const int64_t *values, size_t n) {
    uint8_t *mask = allocate(n, 1);
    c->calls++;
    for (size_t i = 0; i < n; i++) mask[i] = c->entries[ids[i]].stored ? 1 : 2;
    for (size_t i = 0; i < n; i++) {
        entry *e = &c->entries[ids[i]];
        e->named = e->used = c->calls;
        if (e->stored ? kind == PUT_NEW : kind == ADD && c->options.evict) {
            mask[i] = 0;
            continue;
        }
        e->value = values[i] + (kind >= ADD && e->stored ? e->value : 0);
        c->size += !e->stored;
        e->stored = true;
    }
    return mask;
}

static void expect_leavers(cache *c, const int64_t *ids, const int64_t *values, size_t n) {
    assert_int_equal(n, c->options.evict && c->size > c->options.capacity ? c->size - c->options.capacity : 0);
    uint64_t latest = 0;
    for (size_t i = 0; i < n; i++) {
        entry *e = &c->entries[ids[i]];
        assert_true(e->stored);
        if (values) assert_int_equal(values[i], e->value);
        e->stored = false;
        latest = hk_max(latest, e->used);
    }
    c->size -= n;
    c->evictions += n;
    bool exact = c->options.evict == HK_EVICT_LRU && c->options.capacity <= 2048;
    for (size_t id = 0; id < c->universe && (exact || latest == c->calls); id++)
        if (c->entries[id].stored && c->entries[id].used < latest) fail_msg("key %zu outlived a later one", id);
}

/* Finds from the table's items which keys have left. */
static void expect_items(cache *c) {
    size_t n = c->size;
    place where = any_place(c);
    column keys = column_make(c, true, NULL, n, where), rows = column_make(c, false, NULL, n, where);
    assert_ok(hk_table_items(c->table, argument(&keys), argument(&rows), &n, test_queue.stream));
    int64_t *ids = column_take(c, true, &keys, n), *values = column_take(c, false, &rows, n);
    int64_t *gone = allocate(c->size, sizeof *gone);
    bool *seen = allocate(c->universe, 1);
    for (size_t i = 0; i < n; i++) {
        assert_true(c->entries[ids[i]].stored && !seen[ids[i]]);
        assert_int_equal(values[i], c->entries[ids[i]].value);
        seen[ids[i]] = true;
    }
    size_t count = 0;
    for (size_t id = 0; id < c->universe; id++)
        if (c->entries[id].stored && !seen[id]) gone[count++] = (int64_t)id;
    expect_leavers(c, gone, NULL, count);
    hk_table_stats stats = table_stats(c->table);
    assert_int_equal(stats.keys, c->size);
    assert_int_equal(stats.hits, c->hits);
    assert_int_equal(stats.misses, c->misses);
    assert_int_equal(stats.evictions, c->evictions);
    free(ids), free(values), free(gone), free(seen);
}

static void write_keys(cache *c, write_kind kind, const int64_t *ids, size_t n, bool returns) {
    int64_t *values = draw(c, n, 1000000);
    place where = any_place(c), out = test_random(&c->random) % 4 ? where : any_place(c);
    column keys = column_make(c, true, ids, n, where), rows = column_make(c, false, values, n, where);
    column left_keys = column_make(c, true, NULL, n, out), left_rows = column_make(c, false, NULL, n, out);
    array stored = array_make(where, NULL, n, 0, test_queue.stream);
    bool masks = test_random(&c->random) % 2;
    size_t left = n;
    hk_write_options options = {sizeof options, kind == PUT_NEW, kind == ADD_INSERTING,
                                .stored = masks ? stored.data : NULL};
    if (returns)
        options.evicted = &left, options.evicted_keys = argument(&left_keys),
        options.evicted_rows = argument(&left_rows);
    assert_ok((kind >= ADD ? hk_table_add_with : hk_table_put_with)(c->table, argument(&keys), n, argument(&rows),
                                                                    &options, test_queue.stream));
    uint8_t *expected = apply(c, kind, ids, values, n), *mask = array_take(&stored);
    if (returns) {
        int64_t *left_ids = column_take(c, true, &left_keys, left),
                *left_values = column_take(c, false, &left_rows, left);
        expect_leavers(c, left_ids, left_values, left);
        free(left_ids), free(left_values);
    } else {
        expect_items(c);
    }
    for (size_t i = 0; i < n; i++) {
        if (expected[i] == 1) assert_true(c->entries[ids[i]].stored); /* Only new keys are turned away. */
        if (masks) assert_int_equal(mask[i], expected[i] && c->entries[ids[i]].stored);
    }
    column_free(&keys), column_free(&rows), column_free(&left_keys), column_free(&left_rows);
    free(values), free(expected), free(mask);
}

static void exercise(hk_table_options options, size_t universe, size_t steps) {
    cache c = cache_open(options, universe);
    for (size_t step = 0; step < scaled(steps, 12); step++) {
        size_t most = step % 8 == 7 ? 3 * universe : step % 2 ? universe / 8 + 2 : 8, n = test_random(&c.random) % most;
        size_t action = test_random(&c.random) % (WRITE_KINDS + 3);
        int64_t *ids = draw(&c, n, universe);
        if (action >= ADD && action < WRITE_KINDS && c.options.dtype == HK_BYTES) action -= ADD;
        if (action < WRITE_KINDS)
            write_keys(&c, (write_kind)action, ids, n, test_random(&c.random) % 4);
        else if (action == WRITE_KINDS)
            delete_keys(&c, ids, n / 4);
        else
            get(&c, ids, n);
        free(ids);
    }
    expect_items(&c);
    cache_close(&c);
}

static const hk_table_options SHAPES[] = {
    {.key = HK_KEY_INT64},           {.key = HK_KEY_UINT64, .dim = 10},        {.key = HK_KEY_PAIR, .dim = 3},
    {.key = HK_KEY_BYTES, .dim = 2}, {.key = HK_KEY_INT64, .dtype = HK_BYTES}, {.key = HK_KEY_BYTES, .dtype = HK_BYTES},
};

static const hk_table_options ORDERED_SHAPES[] = {
    {.index = HK_INDEX_ORDERED},
    {.key = HK_KEY_PAIR, .dim = 3, .index = HK_INDEX_ORDERED},
    {.dtype = HK_BYTES, .index = HK_INDEX_ORDERED},
};

enum { ALL_SHAPES = HK_COUNT(SHAPES) + HK_COUNT(ORDERED_SHAPES) };

static hk_table_options any_shape(size_t i) {
    return i < HK_COUNT(SHAPES) ? SHAPES[i] : ORDERED_SHAPES[i - HK_COUNT(SHAPES)];
}

static void caches_match_the_reference(void **state) {
    const size_t capacities[] = {1, 7, 500, scaled(5000, 1500)};
    for (size_t i = 0; i < HK_COUNT(SHAPES) * HK_COUNT(capacities); i++) {
        hk_table_options options = SHAPES[i / HK_COUNT(capacities)];
        options.capacity = capacities[i % HK_COUNT(capacities)];
        options.evict = i % 3 == 1 ? HK_EVICT_LFU : HK_EVICT_LRU;
        options.dense = i % 8 == 3;
        exercise(options, 3 * options.capacity + 2, 64);
    }
}

static void write_options_work_on_tables_that_do_not_evict(void **state) {
    for (size_t i = 0; i < ALL_SHAPES; i++) {
        hk_table_options options = any_shape(i);
        options.capacity = i % 2 ? 3000 : 0;
        exercise(options, 3000, 32);
    }
}

static void rows_past_gpu_bytes_act_like_the_rest(void **state) {
    for (size_t i = 0; i < 2 * HK_COUNT(SHAPES); i++) {
        hk_table_options options = SHAPES[i / 2];
        options.gpu_bytes = i % 4 == 2 ? 1 : 100001;
        if (i % 2) options.capacity = 7000, options.evict = HK_EVICT_LRU;
        exercise(options, 9000, on_gpu() ? 32 : 8);
    }
    cache c = cache_open((hk_table_options){.dim = 8, .gpu_bytes = 1 << 20}, 1);
    for (size_t n = 1000; n <= 1000000; n *= 10) {
        assert_ok(hk_table_reserve(c.table, n));
        hk_table_stats stats = table_stats(c.table);
        assert_true(stats.host_bytes + (on_gpu() ? 1 << 20 : stats.memory_bytes) >= n * 64);
        if (on_gpu()) assert_true(stats.memory_bytes < (3 << 20) + n * 48);
        if (!on_gpu()) assert_int_equal(stats.host_bytes, 0);
    }
    cache_close(&c);
}

static void a_write_past_the_capacity_fails_whole(void **state) {
    for (size_t i = 0; i < (size_t)2 * ALL_SHAPES; i++) {
        hk_table_options options = any_shape(i / 2);
        size_t capacity = options.capacity = i % 2 ? 5 : 3000;
        cache c = cache_open(options, capacity + 1);
        int64_t *ids = draw(&c, 20 * capacity, capacity), *all = count_from(0, capacity + 1);
        write_keys(&c, PUT, ids, 20 * capacity, false);
        write_keys(&c, PUT, all, capacity, false);
        column keys = column_make(&c, true, all, capacity + 1, any_place(&c));
        column rows = column_make(&c, false, all, capacity + 1, any_place(&c));
        assert_status(hk_table_put(c.table, argument(&keys), capacity + 1, argument(&rows), test_queue.stream),
                      HK_ELIMIT);
        assert_non_null(strstr(hk_last_error(), "capacity"));
        expect_items(&c);
        delete_keys(&c, all, 1);
        write_keys(&c, PUT_NEW, all + 1, capacity, false);
        assert_int_equal(table_stats(c.table).capacity, capacity);
        column_free(&keys), column_free(&rows);
        free(ids), free(all);
        cache_close(&c);
    }
}

static void too_little_room_for_the_evicted_changes_nothing(void **state) {
    enum { N = 50 };
    cache c = cache_open((hk_table_options){.dtype = HK_BYTES, .capacity = N, .evict = HK_EVICT_LRU}, (size_t)2 * N);
    int64_t *ids = count_from(0, (size_t)2 * N), left_ids[N], offsets[N + 1];
    write_keys(&c, PUT, ids, N, true);
    column rows = column_make(&c, false, ids, N, ON_HOST);
    hk_bytes left_rows = {NULL, offsets, 0};
    size_t left = N - 1, bytes = table_stats(c.table).string_bytes;
    hk_write_options options = {sizeof options, .evicted = &left, left_ids, &left_rows};
    for (int attempt = 0; attempt < 2; attempt++) {
        assert_status(hk_table_put_with(c.table, ids + N, N, argument(&rows), &options, HK_HOST), HK_ESPACE);
        assert_int_equal(left, N);
        expect_items(&c);
    }
    assert_int_equal(left_rows.size, bytes);
    left_rows.data = allocate(bytes, 1);
    assert_ok(hk_table_put_with(c.table, ids + N, N, argument(&rows), &options, HK_HOST));
    assert_int_equal(offsets[N], bytes);
    column_free(&rows);
    free(left_rows.data), free(ids);
    cache_close(&c);
}

static hk_table *open_cache(size_t capacity, hk_eviction evict, size_t dim) {
    hk_table *table;
    hk_table_options options = {sizeof options, .dtype = HK_INT64, .dim = dim, .capacity = capacity, .evict = evict};
    assert_ok(hk_table_create(&options, &table));
    return table;
}

static size_t count_stored(hk_table *table, int64_t first, size_t n) {
    int64_t *keys = count_from(first, n);
    uint8_t *found = allocate(n, 1);
    size_t count = 0;
    assert_ok(hk_table_contains(table, keys, n, found, HK_HOST));
    for (size_t i = 0; i < n; i++) count += found[i];
    free(keys), free(found);
    return count;
}

static void lfu_keeps_hot_keys_through_a_scan_but_not_for_ever(void **state) {
    for (size_t capacity = 100; capacity <= scaled(10000, 100); capacity *= 100) {
        hk_table *table = open_cache(capacity, HK_EVICT_LFU, 0);
        size_t hot = capacity / 2, step = capacity / 20;
        int64_t next = (int64_t)hot;
        put_counted(table, 0, hot, 1);
        for (int round = 0; round < 3; round++) expect_counted(table, 0, hot, 1);
        for (; next < 5 * (int64_t)capacity; next += (int64_t)step) put_counted(table, next, step, 1);
        assert_int_equal(count_stored(table, 0, hot), hot);
        for (; next < 60000 + 60 * (int64_t)capacity && !test_is_light(); next += (int64_t)hot)
            put_counted(table, next, hot, 1);
        if (!test_is_light()) assert_int_equal(count_stored(table, 0, hot), 0);
        hk_table_close(table);
    }
}

/* Ties, as between the keys of one batch, must not empty one end of the index and crowd the other. */
static void memory_stays_the_same_under_churn(void **state) {
    enum { CAPACITY = 40000, STEP = 2000 };
    for (hk_eviction evict = HK_EVICT_LRU; evict <= HK_EVICT_LFU; evict++) {
        hk_table *table = open_cache(CAPACITY, evict, 0);
        put_counted(table, 0, CAPACITY, 0);
        hk_table_stats full = table_stats(table);
        int64_t next = CAPACITY;
        for (size_t round = 0; round < scaled(100, 5); round++, next += STEP) put_counted(table, next, STEP, 0);
        expect_counted(table, next - STEP, STEP, 0);
        hk_table_stats later = table_stats(table);
        assert_int_equal(later.keys, CAPACITY);
        assert_int_equal(later.evictions, next - CAPACITY);
        assert_int_equal(later.memory_bytes, full.memory_bytes);
        assert_int_equal(later.rebuilds, full.rebuilds);
        hk_table_close(table);
    }
}

/* The reference is a list in order of use, linked both ways through `universe` as its head. */
static void sampling_hits_nearly_as_often_as_exact_lru(void **state) {
    enum { CAPACITY = 8192, UNIVERSE = 1 << 17, BATCH = 64 };
    size_t *older = allocate(UNIVERSE + 1, sizeof *older), *newer = allocate(UNIVERSE + 1, sizeof *newer);
    bool *held = allocate(UNIVERSE, 1);
    size_t size = 0, exact_hits = 0;
    uint64_t random = 1;
    older[UNIVERSE] = newer[UNIVERSE] = UNIVERSE;
    hk_table *table = open_cache(CAPACITY, HK_EVICT_LRU, 0);
    for (size_t call = 0; call < scaled(2000, 100); call++) {
        int64_t keys[BATCH], rows[BATCH], missed[BATCH];
        uint8_t found[BATCH];
        size_t misses = 0;
        for (size_t i = 0; i < BATCH; i++) { /* popular keys near a place that drifts */
            double distance = pow((double)(test_random(&random) % 65536) / 65536, 3) * 40000;
            keys[i] = (int64_t)((call * 8 + (size_t)distance) % UNIVERSE);
            exact_hits += held[keys[i]];
        }
        assert_ok(hk_table_get(table, keys, BATCH, rows, found, NULL, HK_HOST));
        for (size_t i = 0; i < BATCH; i++) {
            size_t key = (size_t)keys[i], out = held[key] ? key : size == CAPACITY ? newer[UNIVERSE] : UNIVERSE;
            if (out != UNIVERSE)
                newer[older[out]] = newer[out], older[newer[out]] = older[out], held[out] = false, size--;
            older[key] = older[UNIVERSE], newer[key] = UNIVERSE, held[key] = true, size++;
            newer[older[key]] = older[UNIVERSE] = key;
            if (!found[i]) missed[misses++] = keys[i];
        }
        assert_ok(hk_table_put(table, missed, misses, missed, HK_HOST));
    }
    assert_in_range(table_stats(table).hits, exact_hits * 99 / 100, exact_hits * 101 / 100);
    hk_table_close(table);
    free(older), free(newer), free(held);
}

enum { RACED_DIM = 24, RACED_KEYS = 600, RACED_UNIVERSE = 6000 };

/* Every number of a row is its key plus a multiple of the universe. */
static void race(worker *self) {
    int64_t keys[RACED_KEYS], *rows = allocate((size_t)RACED_KEYS * RACED_DIM, sizeof *rows), missing = -1;
    size_t n = self->round % 2 ? RACED_KEYS : 20, bytes = n * RACED_DIM * sizeof *rows;
    for (size_t i = 0; i < n; i++) keys[i] = (int64_t)(test_random(&self->random) % RACED_UNIVERSE);
    for (size_t c = 0; c < n * RACED_DIM; c++) rows[c] = keys[c / RACED_DIM] + (int64_t)self->round * RACED_UNIVERSE;
    if (self->rounds != UNTIL_STOPPED) {
        assert_ok(hk_table_put(self->shared, keys, n, rows, HK_HOST));
    } else {
        memset(rows, 0, bytes);
        assert_ok(hk_table_get(self->shared, keys, n, rows, NULL, &missing, HK_HOST));
        for (size_t c = 0; c < n * RACED_DIM; c++) {
            assert_int_equal(rows[c], rows[c - c % RACED_DIM]);
            if (rows[c] != missing) assert_int_equal(rows[c] % RACED_UNIVERSE, keys[c / RACED_DIM]);
        }
    }
    free(rows);
}

static void readers_see_whole_rows_of_their_own_keys(void **state) {
    for (hk_eviction evict = HK_EVICT_LRU; evict <= HK_EVICT_LFU; evict++) {
        hk_table *table = open_cache(RACED_UNIVERSE / 2, evict, RACED_DIM);
        crew *team = allocate(1, sizeof *team);
        crew_start(team, on_gpu() ? 4 : 2, race, table, UNTIL_STOPPED);
        crew_start(team, 2, race, table, scaled(on_gpu() ? 1000 : 60, 16));
        crew_finish(team);
        hk_table_stats stats = table_stats(table);
        assert_true(stats.keys == RACED_UNIVERSE / 2 && stats.evictions > 0);
        hk_table_close(table);
        free(team);
    }
}

static void a_nan_key_voids_the_write_and_evicts_nothing(void **state) {
    hk_table *table;
    hk_table_options options = {sizeof options, HK_KEY_FLOAT64, HK_FLOAT64, .capacity = 2, .evict = HK_EVICT_LRU};
    double good[] = {1, 2}, bad[] = {3, NAN}, rows[2];
    assert_ok(hk_table_create(&options, &table));
    assert_ok(hk_table_put(table, good, 2, good, HK_HOST));
    array keys = device_array(bad, sizeof bad);
    hk_status status = hk_table_put(table, keys.data, 2, keys.data, test_queue.stream);
    assert_status(on_gpu() && status == HK_OK ? hk_table_sync(table) : status, HK_EINVAL);
    assert_ok(hk_table_get(table, good, 2, rows, NULL, NULL, HK_HOST));
    assert_memory_equal(rows, good, sizeof good);
    assert_int_equal(table_stats(table).evictions, 0);
    array_free(&keys);
    hk_table_close(table);
}

static void wrong_options_are_refused(void **state) {
    static const struct {
        hk_table_options options;
        hk_status status;
    } cases[] = {
        {{.evict = HK_EVICT_LRU}, HK_EINVAL},
        {{.capacity = 1, .evict = (hk_eviction)3}, HK_EINVAL},
        {{.capacity = HK_MAX_KEYS + 1}, HK_ELIMIT},
        {{.dim = 1024, .capacity = HK_MAX_KEYS, .evict = HK_EVICT_LFU}, HK_ELIMIT},
        {{.index = HK_INDEX_ORDERED, .capacity = 1, .evict = HK_EVICT_LRU}, HK_EINVAL},
        {{.index = HK_INDEX_ORDERED, .gpu_bytes = 1}, HK_EINVAL},
    };
    hk_table *table;
    for (size_t i = 0; i < HK_COUNT(cases); i++) {
        hk_table_options options = cases[i].options;
        options.size = sizeof options;
        assert_status(hk_table_create(&options, &table), cases[i].status);
    }
    table = open_cache(1, HK_EVICT_LRU, 0);
    int64_t key = 1;
    size_t size = sizeof(hk_write_options);
    assert_status(hk_table_put_with(table, &key, 1, &key, &(hk_write_options){size, .insert = true}, HK_HOST),
                  HK_EINVAL);
    assert_status(hk_table_add_with(table, &key, 1, &key, &(hk_write_options){size, .keep_existing = true}, HK_HOST),
                  HK_EINVAL);
    assert_status(hk_table_put_with(table, &key, 1, &key, &(hk_write_options){size, .evicted_keys = &key}, HK_HOST),
                  HK_EINVAL);
    assert_int_equal(table_stats(table).keys, 0);
    hk_table_close(table);
}

/* The first round loads the kernels, which may wait. */
static void an_evicting_put_does_not_wait(void **state) {
    enum { N = 3000 };
    if (!on_gpu()) skip();
    hk_table *table = open_cache(N, HK_EVICT_LRU, 0);
    put_counted(table, -N, N, 0);
    for (int64_t round = 0; round < 2; round++) {
        int64_t *numbers = count_from(round * N, N);
        array keys = device_array(numbers, N * sizeof *numbers);
        if (round) test_gpu.stall(test_queue.stream, 50);
        assert_ok(hk_table_put(table, keys.data, N, keys.data, test_queue.stream));
        if (round && !test_is_light()) assert_false(test_gpu.is_idle(test_queue.stream));
        expect_counted(table, round * N, N, 0);
        array_free(&keys);
        free(numbers);
    }
    hk_table_close(table);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(caches_match_the_reference),
        cmocka_unit_test(write_options_work_on_tables_that_do_not_evict),
        cmocka_unit_test(rows_past_gpu_bytes_act_like_the_rest),
        cmocka_unit_test(a_write_past_the_capacity_fails_whole),
        cmocka_unit_test(too_little_room_for_the_evicted_changes_nothing),
        cmocka_unit_test(lfu_keeps_hot_keys_through_a_scan_but_not_for_ever),
        cmocka_unit_test(memory_stays_the_same_under_churn),
        cmocka_unit_test(sampling_hits_nearly_as_often_as_exact_lru),
        cmocka_unit_test(readers_see_whole_rows_of_their_own_keys),
        cmocka_unit_test(a_nan_key_voids_the_write_and_evicts_nothing),
        cmocka_unit_test(wrong_options_are_refused),
        cmocka_unit_test(an_evicting_put_does_not_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

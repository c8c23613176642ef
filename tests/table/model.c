#include "table/table.h"

#include "model_parts.h"
#include "numbers.h"

enum { SHORT_STRING = 24, ZERO_STRINGS = 40, ENTITIES = 61 };

void model_describe(const model *m) {
    const model_config *c = &m->config;
    print_error("%s keys, %s x %zu rows%s, universe %zu, %zu stored; step %zu: %s of %zu keys, flags %u\n",
                hk_key_type_name(c->key), hk_dtype_name(c->dtype), c->dim, c->dense ? ", dense" : "", c->universe,
                m->stored, m->step, m->call, m->n, m->flags);
}

static strings strings_open(size_t count) {
    return (strings){allocate(1, 1), allocate(count + 1, sizeof(int64_t)), 0, 1};
}
static size_t strings_size(const strings *list) { return (size_t)list->offsets[list->count]; }
uint8_t *string_at(const strings *list, size_t i) { return list->data + list->offsets[i]; }
size_t length_at(const strings *list, size_t i) { return (size_t)(list->offsets[i + 1] - list->offsets[i]); }

void strings_close(strings *list) {
    free(list->data);
    free(list->offsets);
}

static uint8_t *strings_append(strings *list, size_t length) {
    size_t at = strings_size(list);
    if (at + length > list->room) list->data = realloc(list->data, list->room = 2 * (at + length));
    assert_non_null(list->data);
    list->offsets[++list->count] = (int64_t)(at + length);
    return list->data + at;
}

/* The values that other tables reserve, then words that differ only in their low or their high bits. */
static uint64_t word_of(hk_key_type key, uint64_t id) {
    static const uint64_t integers[] = {0, UINT64_MAX, 1ull << 63, INT64_MAX};
    static const uint64_t floats[] = {0, 0x7ffull << 52, 0xfffull << 52, 1};
    if (id < HK_COUNT(integers)) return key == HK_KEY_FLOAT64 ? floats[id] : integers[id];
    if (id % 3 < 2) return id << (id % 3 * 40);
    uint64_t state = id, high = test_random(&state) << 32;
    return (key == HK_KEY_FLOAT64 ? high & ~(1ull << 52) : high) | 1ull << 31 | id;
}

static size_t draw_length(model *m) {
    uint64_t random = test_random(&m->random);
    return random / 16 % (1 + (random % 16 ? SHORT_STRING : m->config.longest));
}

/* Strings are runs of zeros, the empty one too, or differ only in their first or their last bytes. */
static void append_key(model *m, uint32_t id) {
    hk_key_type key = m->config.key;
    if (key != HK_KEY_BYTES) {
        bool pair = key == HK_KEY_PAIR;
        uint64_t words[] = {word_of(key, pair ? id % ENTITIES : id), word_of(key, id / ENTITIES)};
        memcpy(strings_append(&m->keys, pair ? 16 : 8), words, pair ? 16 : 8);
    } else if (id < ZERO_STRINGS) {
        memset(strings_append(&m->keys, id), 0, id);
    } else {
        size_t padding = draw_length(m);
        uint8_t *text = memset(strings_append(&m->keys, padding + sizeof id), 'k', padding + sizeof id);
        memcpy(text + id % 2 * padding, &id, sizeof id);
    }
}

#define COMPARE(Type, a, b) ((*(const Type *)(a) > *(const Type *)(b)) - (*(const Type *)(a) < *(const Type *)(b)))
static int by_int64(const void *a, const void *b) { return COMPARE(int64_t, a, b); }
static int by_uint64(const void *a, const void *b) { return COMPARE(uint64_t, a, b); }
static int by_float64(const void *a, const void *b) { return COMPARE(double, a, b); }
static int by_pair(const void *a, const void *b) {
    return by_int64(a, b) ? by_int64(a, b) : by_int64((const int64_t *)a + 1, (const int64_t *)b + 1);
}

static void sort_keys(model *m) {
    static int (*const orders[])(const void *, const void *) = {by_int64, by_uint64, by_float64, by_pair};
    qsort(m->keys.data, m->keys.count, length_at(&m->keys, 0), orders[m->config.key]);
}

model *model_open(model_config config) {
    config.ordered |= index_under_test() == HK_INDEX_ORDERED;
    if (config.ordered && config.key == HK_KEY_BYTES) config.key = config.universe % 3 ? HK_KEY_PAIR : HK_KEY_INT64;
    model *m = allocate(1, sizeof *m);
    *m = (model){config,
                 .stream = test_queue.stream,
                 .random = config.universe * 1000003 + config.dim * 1009 + config.dtype * 31 + config.key,
                 .keys = strings_open(config.universe),
                 .entries = allocate(config.universe + 1, sizeof(model_entry)),
                 .row_bytes = hk_max(config.dim, 1) * hk_dtype_bytes(config.dtype)};
    for (uint32_t id = 0; id < config.universe; id++) append_key(m, id);
    if (config.ordered) sort_keys(m);
    hk_table_options options = {sizeof options,        config.key,
                                config.dtype,          config.dim,
                                .dense = config.dense, .index = config.ordered ? HK_INDEX_ORDERED : HK_INDEX_HASH};
    assert_ok(hk_table_create(&options, &m->table));
    return m;
}

void model_close(model *m) {
    model_compare(m, m->step % 2 ? ALL_DEVICE : 0);
    hk_table_close(m->table);
    for (size_t id = 0; id < m->config.universe; id++) free(m->entries[id].row);
    strings_close(&m->keys);
    free(m->entries);
    free(m->ids);
    free(m);
}

void model_run(model *m, size_t n, size_t first) {
    free(m->ids);
    m->ids = allocate(m->n = n, sizeof *m->ids);
    for (size_t i = 0; i < n; i++) m->ids[i] = (uint32_t)(first + i);
}

void model_draw(model *m, size_t n, size_t first, size_t range) {
    model_run(m, n, 0);
    for (size_t i = 0; i < n; i++) m->ids[i] = (uint32_t)(first + test_random(&m->random) % range);
}

unsigned model_draw_flags(model *m) {
    uint64_t random = test_random(&m->random);
    unsigned flags = random & ALL_FLAGS & ~(random >> 8 & (NO_ROWS | NO_MASK));
    switch (random >> 16 & 3) {
    case 0: return flags;
    case 1: return flags | ALL_DEVICE;
    default: return flags & ~ALL_DEVICE;
    }
}

size_t model_draw_size(model *m, size_t most) {
    uint64_t random = test_random(&m->random);
    return 1 + (random >> 8) % (1 + ((most - 1) >> random % 12));
}

/* ---- Arguments ---- */

void *argument(column *c) { return c->offsets.data ? &c->bytes : c->data.data; }

hk_stream model_begin(model *m, const char *call, unsigned flags) {
    m->call = call;
    m->flags = flags;
    m->step++;
    return flags & (ALL_DEVICE | WITH_STREAM) ? m->stream : HK_HOST;
}

array place_array(const model *m, unsigned device_flag, const void *content, size_t bytes, size_t element) {
    return array_make(m->flags & device_flag ? ON_DEVICE : ON_HOST, content, bytes, m->flags & MISALIGNED ? element : 0,
                      m->stream);
}

column column_open(const model *m, unsigned device_flag, const strings *content, size_t n, size_t bytes) {
    bool is_keys = device_flag == DEVICE_KEYS;
    size_t element = is_keys ? (m->config.key == HK_KEY_BYTES ? 0 : 8) : hk_dtype_bytes(m->config.dtype);
    column c = {.data = place_array(m, device_flag, content ? content->data : NULL, bytes, hk_max(element, 1))};
    if (!element) c.offsets = place_array(m, device_flag, content ? content->offsets : NULL, (n + 1) * 8, 8);
    c.bytes = (hk_bytes){c.data.data, c.offsets.data, bytes};
    return c;
}

void column_close(column *c) {
    array_free(&c->data);
    array_free(&c->offsets);
}

strings column_take(const model *m, column *c, size_t n) {
    size_t bytes = c->data.bytes;
    expect(m, c->bytes.size == bytes, "the size given back is %zu, not %zu", c->bytes.size, bytes);
    bool fixed = !c->offsets.data;
    strings list = {array_take(&c->data), fixed ? allocate(n + 1, sizeof(int64_t)) : array_take(&c->offsets), n, bytes};
    for (size_t i = 1; fixed && i <= n; i++) list.offsets[i] = (int64_t)(bytes / n * i);
    expect(m, list.offsets[0] == 0 && strings_size(&list) == bytes, "offsets run from %ld to %ld, not from 0 to %zu",
           list.offsets[0], list.offsets[n], bytes);
    for (size_t i = 0; i < n; i++) expect(m, list.offsets[i] <= list.offsets[i + 1], "offset %zu falls", i + 1);
    return list;
}

static bool is_float_zero(const model *m, const uint8_t *key) {
    uint64_t word;
    return m->config.key == HK_KEY_FLOAT64 && !(*(uint64_t *)memcpy(&word, key, sizeof word) << 1);
}

column column_of_keys(model *m, const uint32_t *ids) {
    strings list = strings_open(m->n);
    for (size_t i = 0; i < m->n; i++) {
        size_t id = ids[i], length = length_at(&m->keys, id);
        uint8_t *key = memcpy(strings_append(&list, length), string_at(&m->keys, id), length);
        if (is_float_zero(m, key) && test_random(&m->random) % 2) memcpy(key, &(double){-0.0}, 8);
    }
    column keys = column_open(m, DEVICE_KEYS, &list, m->n, strings_size(&list));
    strings_close(&list);
    return keys;
}

static strings draw_rows(model *m) {
    hk_dtype dtype = m->config.dtype == HK_BYTES ? HK_UINT8 : m->config.dtype;
    size_t element = hk_dtype_bytes(dtype);
    strings list = strings_open(m->n);
    for (size_t i = 0; i < m->n; i++) {
        size_t length = m->row_bytes ? m->row_bytes : draw_length(m);
        uint8_t *row = strings_append(&list, length);
        for (size_t at = 0; at < length; at += element) {
            uint64_t random = test_random(&m->random);
            number_draw(dtype, random, row + at);
            if (m->config.summable) number_make_summable(dtype, random >> 8, row + at);
        }
    }
    return list;
}

static array mask_open(const model *m) {
    return m->flags & NO_MASK ? (array){0} : place_array(m, DEVICE_MASK, NULL, m->n, 1);
}

void expect_row(const model *m, const strings *rows, size_t i, size_t id, const uint8_t *row, size_t length) {
    const uint8_t *got = string_at(rows, i);
    expect(m, length_at(rows, i) == length, "row %zu (id %zu) has %zu bytes, not %zu", i, id, length_at(rows, i),
           length);
    if (memcmp(got, row, length) == 0) return;
    size_t at = 0;
    while (got[at] == row[at]) at++;
    expect(m, false, "byte %zu of row %zu (id %zu, %s) is %#x, not %#x", at, i, id,
           m->entries[id].row ? "stored" : "absent", got[at], row[at]);
}

void expect_keys(const model *m, column *keys, const uint32_t *ids, size_t n) {
    if (!keys->data.data) return;
    strings got = column_take(m, keys, n);
    for (size_t i = 0; i < n; i++) {
        const uint8_t *key = string_at(&got, i), *right = string_at(&m->keys, ids[i]);
        expect(m, !memcmp(key, right, length_at(&got, i)) || (is_float_zero(m, key) && is_float_zero(m, right)),
               "key %zu of %zu is not that of id %u", i, n, ids[i]);
    }
    strings_close(&got);
}

/* ---- Writes ---- */

static void expect_invariants(const model *m) {
    if (m->config.ordered && !hk_table_is_elsewhere(m->table))
        expect(m, hk_table_check(m->table) == HK_OK, "after that, %s", hk_last_error());
}

static uint8_t *make_entry(model *m, size_t id, size_t length) {
    model_entry *entry = &m->entries[id];
    m->stored += !entry->row;
    if (!entry->row || entry->length != length) {
        free(entry->row);
        entry->row = allocate(entry->length = length, 1);
    }
    return entry->row;
}

typedef hk_status table_write(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream);

static strings write_rows(model *m, table_write *write, hk_stream stream) {
    strings drawn = draw_rows(m);
    column keys = column_of_keys(m, m->ids), rows = column_open(m, DEVICE_ROWS, &drawn, m->n, strings_size(&drawn));
    expect_status(m, write(m->table, argument(&keys), m->n, argument(&rows), stream), HK_OK);
    column_close(&keys);
    column_close(&rows);
    expect_invariants(m);
    return drawn;
}

void model_put(model *m, unsigned flags) {
    strings rows = write_rows(m, hk_table_put, model_begin(m, "put", flags));
    for (size_t i = 0; i < m->n; i++)
        memcpy(make_entry(m, m->ids[i], length_at(&rows, i)), string_at(&rows, i), length_at(&rows, i));
    strings_close(&rows);
}

/* A table of bytes rows gets a put instead. So does one with NaNs, whose sums have no agreed bits. */
void model_add(model *m, unsigned flags) {
    hk_dtype dtype = m->config.dtype;
    if (dtype == HK_BYTES || (m->config.summable && number_is_float(dtype))) return model_put(m, flags);
    strings rows = write_rows(m, hk_table_add, model_begin(m, "add", flags));
    number *sums = allocate(m->n, sizeof *sums);
    for (size_t i = m->n; i--;) m->entries[m->ids[i]].mark = i;
    for (size_t at = 0; at < m->row_bytes; at += hk_dtype_bytes(dtype)) {
        memset(sums, 0, m->n * sizeof *sums);
        for (size_t i = 0; i < m->n; i++)
            number_add(dtype, &sums[m->entries[m->ids[i]].mark], string_at(&rows, i) + at);
        for (size_t i = 0; i < m->n; i++) {
            if (m->entries[m->ids[i]].mark != i) continue;
            uint8_t *stored = make_entry(m, m->ids[i], m->row_bytes) + at;
            number_add(dtype, &sums[i], stored);
            number_store(dtype, sums[i], stored);
        }
    }
    free(sums);
    strings_close(&rows);
}

static void expect_mask(model *m, array *mask, const uint32_t *ids, bool removes) {
    uint8_t *flags = mask->data ? array_take(mask) : NULL;
    for (size_t i = 0; i < m->n; i++) {
        model_entry *entry = &m->entries[ids[i]];
        expect(m, !flags || flags[i] == !!entry->row, "flag %zu (id %u) is %d, not %d", i, m->ids[i], flags[i],
               !!entry->row);
        if (!removes || !entry->row) continue;
        free(entry->row);
        *entry = (model_entry){0};
        m->stored--;
    }
    free(flags);
}

static void call_for_mask(model *m, bool removes, unsigned flags) {
    hk_stream stream = model_begin(m, removes ? "delete" : "contains", flags);
    column keys = column_of_keys(m, m->ids);
    array mask = mask_open(m);
    expect_status(
        m, (removes ? hk_table_delete : hk_table_contains)(m->table, argument(&keys), m->n, mask.data, stream), HK_OK);
    column_close(&keys);
    expect_mask(m, &mask, m->ids, removes);
    if (removes) expect_invariants(m);
}

void model_delete(model *m, unsigned flags) { call_for_mask(m, true, flags); }

/* ---- Reads ---- */

void model_contains(model *m, unsigned flags) { call_for_mask(m, false, flags); }

void model_read(model *m, keyed_read *read, void *context, const uint32_t *answers, hk_stream stream) {
    unsigned flags = m->flags;
    size_t element = hk_dtype_bytes(m->config.dtype), bytes = 0;
    uint64_t random = test_random(&m->random) | 1;
    uint8_t *missing = allocate(m->row_bytes, 1), *fill = flags & WITH_FILL && element ? allocate(element, 1) : NULL;
    for (size_t at = 0; fill && at < m->row_bytes; at += element) memcpy(missing + at, &random, element);
    if (fill) memcpy(fill, &random, element);
    for (size_t i = 0; i < m->n; i++) bytes += m->row_bytes ? m->row_bytes : m->entries[answers[i]].length;

    column keys = column_of_keys(m, m->ids),
           rows = flags & NO_ROWS ? (column){0} : column_open(m, DEVICE_ROWS, NULL, m->n, bytes);
    array mask = mask_open(m);
    if (rows.offsets.data && bytes && m->step % 4 == 0 && !m->retry) {
        rows.bytes.size = m->step % 8 ? bytes - 1 : 0;
        expect_status(m, read(context, argument(&keys), m->n, &rows.bytes, mask.data, NULL, stream), HK_ESPACE);
        expect(m, rows.bytes.size == bytes, "it asked for %zu bytes, not %zu", rows.bytes.size, bytes);
    }
    expect_status(m, read(context, argument(&keys), m->n, argument(&rows), mask.data, fill, stream), HK_OK);
    column_close(&keys);
    free(fill);
    expect_mask(m, &mask, answers, false);
    if (!(flags & NO_ROWS)) {
        strings got = column_take(m, &rows, m->n);
        for (size_t i = 0; i < m->n; i++) {
            const model_entry *entry = &m->entries[answers[i]];
            expect_row(m, &got, i, answers[i], entry->row ? entry->row : missing,
                       entry->row ? entry->length : m->row_bytes);
        }
        strings_close(&got);
    }
    free(missing);
}

static hk_status get(void *table, const void *keys, size_t n, void *rows, uint8_t *found, const void *fill,
                     hk_stream stream) {
    return hk_table_get(table, keys, n, rows, found, fill, stream);
}

void model_get(model *m, unsigned flags) { model_read(m, get, m->table, m->ids, model_begin(m, "get", flags)); }

static uint64_t checksum(const uint8_t *bytes, size_t length) {
    uint64_t sum = length;
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + at, hk_min(8, length - at));
        word ^= sum;
        sum = test_random(&word);
    }
    return sum;
}

/* A checksum of a key, its row, or both, as the flags ask. Sums of these do not depend on the order. */
static uint64_t item_checksum(const model *m, const uint8_t *key, size_t key_bytes, const uint8_t *row,
                              size_t row_bytes) {
    static const double zero = 0;
    bool has_key = !(m->flags & NO_MASK);
    if (has_key && is_float_zero(m, key)) key = (const uint8_t *)&zero;
    uint64_t state = 3 * checksum(key, has_key ? key_bytes : 0) + checksum(row, m->flags & NO_ROWS ? 0 : row_bytes);
    return test_random(&state);
}

static void count_bytes(const model *m, size_t *key_bytes, size_t *row_bytes) {
    *key_bytes = *row_bytes = 0;
    for (size_t id = 0; id < m->config.universe; id++) {
        *key_bytes += m->entries[id].row ? length_at(&m->keys, id) : 0;
        *row_bytes += m->entries[id].length;
    }
}

void model_items(model *m, unsigned flags) {
    hk_stream stream = model_begin(m, "items", flags);
    size_t n = m->stored, key_bytes, row_bytes;
    count_bytes(m, &key_bytes, &row_bytes);
    column keys = flags & NO_MASK ? (column){0} : column_open(m, DEVICE_KEYS, NULL, n, key_bytes);
    column rows = flags & NO_ROWS ? (column){0} : column_open(m, DEVICE_ROWS, NULL, n, row_bytes);
    expect_status(m, hk_table_items(m->table, argument(&keys), argument(&rows), &n, stream), HK_OK);
    expect(m, n == m->stored, "there are %zu items", n);
    strings got_keys = flags & NO_MASK ? strings_open(n) : column_take(m, &keys, n);
    strings got_rows = flags & NO_ROWS ? strings_open(n) : column_take(m, &rows, n);
    uint64_t difference = 0;
    for (size_t id = 0, i = 0; id < m->config.universe; id++) {
        const model_entry *entry = &m->entries[id];
        if (!entry->row) continue;
        difference += item_checksum(m, string_at(&got_keys, i), length_at(&got_keys, i), string_at(&got_rows, i),
                                    length_at(&got_rows, i));
        difference -= item_checksum(m, string_at(&m->keys, id), length_at(&m->keys, id), entry->row, entry->length);
        expect(m, !m->config.ordered || difference == 0, "item %zu is not that of id %zu", i, id);
        i++;
    }
    expect(m, difference == 0, "the %zu items are not those stored", n);
    strings_close(&got_keys);
    strings_close(&got_rows);
}

void model_compare(model *m, unsigned flags) {
    hk_table_stats stats = {.size = sizeof stats};
    size_t key_bytes, row_bytes;
    count_bytes(m, &key_bytes, &row_bytes);
    size_t string_bytes = (m->config.key == HK_KEY_BYTES ? key_bytes : 0) + (m->row_bytes ? 0 : row_bytes);
    expect_status(m, hk_table_measure(m->table, &stats), HK_OK);
    expect(m, stats.keys == m->stored && stats.capacity >= stats.keys, "after that, the stats count %zu keys of %zu",
           stats.keys, stats.capacity);
    expect(m, stats.string_bytes == string_bytes, "after that, the stats count %zu string bytes, not %zu",
           stats.string_bytes, string_bytes);
    model_run(m, m->config.universe, 0);
    model_get(m, flags);
    model_items(m, flags);
}

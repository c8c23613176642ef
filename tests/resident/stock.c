#include "stock.h"

enum { FILL_BYTE = 0x3c, POISON = 0xa5, LONGEST_KEY = 300 };
static const size_t NO_ID = SIZE_MAX;

static size_t key_of(const stock *goods, size_t id, uint8_t *to) {
    int64_t centred = (int64_t)id - (int64_t)goods->universe / 2, pair[] = {(int64_t)(id / ENTITY_IDS) - 5, centred};
    uint64_t spread = (uint64_t)id << 40;
    double real = (double)centred / 4;
    switch (goods->options.key) {
    case HK_KEY_INT64: return memcpy(to, &centred, 8), 8;
    case HK_KEY_UINT64: return memcpy(to, &spread, 8), 8;
    case HK_KEY_FLOAT64: return memcpy(to, &real, 8), 8;
    case HK_KEY_PAIR: return memcpy(to, pair, 16), 16;
    default: break;
    }
    size_t length = id == 3 ? 0 : 4 + id * 7 % (id % 5 ? 13 : hk_max(goods->longest_key, 5) - 3);
    for (size_t i = 0; i < length; i++) to[i] = (uint8_t)(id >> 8 * (i % 4));
    return length;
}

static size_t row_length(const stock *goods, size_t id) {
    if (goods->options.dtype != HK_BYTES) return hk_max(goods->options.dim, 1) * hk_dtype_bytes(goods->options.dtype);
    return id % 16 ? id % 23 : id * 7919 % (goods->longest + 1);
}

static uint8_t row_byte(size_t id, size_t at) { return (uint8_t)((id >> 8 * (at % 3)) + at * 31 + 1); }

static bool is_stored(const stock *goods, size_t id) { return id && id % 3 == 0 && id < goods->universe; }

static size_t answer_to(const stock *goods, size_t id, hk_lookup lookup) {
    if (lookup == HK_GET) return is_stored(goods, id) ? id : NO_ID;
    size_t step = lookup == HK_FLOOR || lookup == HK_BELOW ? SIZE_MAX : 1;
    for (size_t near = lookup == HK_BELOW || lookup == HK_ABOVE ? id + step : id; near < goods->universe;
         near += step) {
        if (goods->options.key == HK_KEY_PAIR && near / ENTITY_IDS != id / ENTITY_IDS) break;
        if (is_stored(goods, near)) return near;
    }
    return NO_ID;
}

static hk_bytes column(size_t n, size_t bytes, bool strings) {
    hk_bytes made = {malloc(bytes + 1), strings ? calloc(n + 1, sizeof(int64_t)) : NULL, strings ? bytes : 0};
    if (!made.data || (strings && !made.offsets)) abort();
    memset(made.data, POISON, bytes);
    return made;
}

static void release(hk_bytes *made) {
    free(made->data);
    free(made->offsets);
}

static hk_bytes keys_of(const stock *goods, const size_t *ids, size_t n) {
    bool strings = goods->options.key == HK_KEY_BYTES;
    hk_bytes keys = column(n, n * (strings ? LONGEST_KEY : 16), strings);
    size_t used = 0;
    for (size_t i = 0; i < n; i++) {
        used += key_of(goods, ids[i], (uint8_t *)keys.data + used);
        if (strings) keys.offsets[i + 1] = (int64_t)used;
    }
    keys.size = strings ? used : 0;
    return keys;
}

hk_status stock_put(const stock *goods, size_t first, size_t end) {
    size_t *ids = malloc((end - first + 1) * sizeof *ids), n = 0, bytes = 0;
    if (!ids) abort();
    for (size_t id = hk_max(hk_round_up(first, 3), 3); id < end; id += 3) bytes += row_length(goods, ids[n++] = id);
    hk_bytes keys = keys_of(goods, ids, n), rows = column(n, bytes, goods->options.dtype == HK_BYTES);
    for (size_t i = 0, used = 0; i < n; i++) {
        for (size_t at = 0; at < row_length(goods, ids[i]); at++) ((uint8_t *)rows.data)[used++] = row_byte(ids[i], at);
        if (rows.offsets) rows.offsets[i + 1] = (int64_t)used;
    }
    hk_status status =
        hk_table_put(goods->table, keys.offsets ? &keys : keys.data, n, rows.offsets ? &rows : rows.data, HK_HOST);
    release(&keys);
    release(&rows);
    free(ids);
    return status;
}

void stock_open(stock *goods) {
    goods->options.size = sizeof goods->options;
    assert_ok(hk_table_create(&goods->options, &goods->table));
    goods->shape = hk_shape_of(hk_table_describe(goods->table));
    assert_ok(stock_put(goods, 0, goods->universe));
}

hk_status stock_read_table(void *table, const stock *goods, hk_batch *batch) {
    void *keys = batch->keys.offsets ? &batch->keys : batch->keys.data,
         *rows = batch->rows.offsets ? &batch->rows : batch->rows.data;
    if (batch->lookup == HK_GET) return hk_table_get(table, keys, batch->n, rows, batch->mask, &batch->fill, HK_HOST);
    bool strict = batch->lookup == HK_BELOW || batch->lookup == HK_ABOVE;
    return (batch->lookup < HK_CEIL ? hk_table_floor : hk_table_ceil)(table, keys, batch->n, strict, batch->nearest,
                                                                      rows, batch->mask, &batch->fill, HK_HOST);
}

static size_t length_of_answer(const stock *goods, size_t answer) {
    return answer == NO_ID && goods->options.dtype == HK_BYTES ? 0 : row_length(goods, answer);
}

static hk_status compare(const stock *goods, const hk_batch *batch, const size_t *ids) {

    for (size_t i = 0, used = 0; i < batch->n; i++) {
        size_t answer = answer_to(goods, ids[i], batch->lookup), length = length_of_answer(goods, answer);
        uint8_t key[LONGEST_KEY];
        size_t key_bytes = key_of(goods, answer == NO_ID ? ids[i] : answer, key);
        const char *wrong = NULL;
        if (batch->mask && batch->mask[i] != (answer != NO_ID)) wrong = "found";
        if (batch->nearest && memcmp((uint8_t *)batch->nearest + i * key_bytes, key, key_bytes) != 0) wrong = "key";
        if (batch->rows.offsets && (size_t)batch->rows.offsets[i + 1] != used + length) wrong = "offset";
        for (size_t at = 0; batch->rows.data && !wrong && at < length; at++)
            if (((uint8_t *)batch->rows.data)[used + at] !=
                (answer == NO_ID ? (uint8_t)batch->fill : row_byte(answer, at)))
                wrong = "row";
        if (wrong)
            return hk_fail(HK_EFORMAT, "wrong %s at item %zu of %zu (id %zu, lookup %d, key type %d, %u-byte rows)",
                           wrong, i, batch->n, ids[i], batch->lookup, goods->options.key, goods->shape.row_bytes);
        used += length;
    }
    return HK_OK;
}

static hk_status read_and_compare(const stock *goods, stock_reader *read, void *context, hk_batch *batch,
                                  const size_t *ids, bool cramped) {
    hk_bytes *rows = &batch->rows;
    size_t needed = rows->size;
    if (cramped && needed) {
        rows->size--;
        hk_status status = read(context, goods, batch);
        if (status != HK_ESPACE) return status == HK_OK ? hk_fail(HK_EFORMAT, "too little room was no error") : status;
    }
    if (rows->size == needed) HK_TRY(read(context, goods, batch));
    if (rows->size != needed) return hk_fail(HK_EFORMAT, "the rows have %zu bytes, not %zu", needed, rows->size);
    return compare(goods, batch, ids);
}

hk_status stock_check(const stock *goods, stock_reader *read, void *context, size_t n, hk_lookup lookup,
                      unsigned manner, uint64_t *random) {
    size_t *ids = malloc((n + 1) * sizeof *ids), bytes = 0;
    if (!ids) abort();
    for (size_t i = 0; i < n; i++) {
        ids[i] = test_random(random) % goods->universe;
        bytes += length_of_answer(goods, answer_to(goods, ids[i], lookup));
    }
    hk_bytes mask = column(n, n, false), nearest = column(n, n * 16, false);
    hk_batch batch = {.keys = keys_of(goods, ids, n), .n = n, .lookup = lookup};
    if (!(manner & WITHOUT_ROWS)) batch.rows = column(n, bytes, goods->options.dtype == HK_BYTES);
    if (!(manner & WITHOUT_MASK)) batch.mask = mask.data;
    if (!(manner & WITHOUT_NEAREST) && lookup != HK_GET) batch.nearest = nearest.data;
    if (manner & FILLED && goods->options.dtype != HK_BYTES) memset(&batch.fill, FILL_BYTE, sizeof(uint64_t));
    hk_status status = read_and_compare(goods, read, context, &batch, ids, manner & CRAMPED);
    release(&batch.keys);
    release(&batch.rows);
    release(&mask);
    release(&nearest);
    free(ids);
    return status;
}

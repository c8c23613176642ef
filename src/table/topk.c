/* A table's best rows. Its device sifts it chunk by chunk for rows that beat the kth best so far, and the host keeps
 * the best k of those by radix top-k. Slots are in random order, so a chunk a few times all those before it lets only a
 * few times k through, whatever the values. Holding the write lock keeps the table still. */
#include "base/buffer.h"
#include "base/shape.h"
#include "table/call.h"
#include "table/sieve.h"

enum { FIRST_CHUNK_SLOTS = 4096, CPU_CHUNK_BYTES = 2 << 20, GPU_CHUNK_BYTES = 128 << 20, CHUNK_GROWTH = 2 };

/* Rows in host memory, by score and key. */
typedef struct {
    hk_buffer scores;
    hk_strings keys;
} contenders;

typedef struct {
    hk_table *table;
    size_t k;
    const void *lo, *hi;
    hk_sieve sieve;
    contenders best;
    size_t ranked;       /* The first so many of `best` are in order. */
    size_t string_bytes; /* Room for a chunk's bytes keys. */
    hk_buffer download, order;
} search;

static uint64_t score_at(const contenders *rows, size_t i) { return ((const uint64_t *)rows->scores.data)[i]; }

static hk_span key_at(const contenders *rows, size_t i) {
    const int64_t *offsets = (const int64_t *)rows->keys.offsets.data;
    return (hk_span){(uint8_t *)rows->keys.data.data + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
}

static hk_status add_contender(contenders *rows, uint64_t score, hk_span key) {
    HK_TRY(hk_buffer_append(&rows->scores, &score, sizeof score));
    return hk_strings_add(&rows->keys, key.data, key.length);
}

static void free_contenders(contenders *rows) {
    hk_buffer_free(&rows->scores);
    hk_strings_free(&rows->keys);
}

static int by_key(const void *left, const void *right, void *context) {
    const search *s = context;
    hk_span a = key_at(&s->best, *(const size_t *)left), b = key_at(&s->best, *(const size_t *)right);
    return hk_key_is_lower(s->sieve.shape.key, b, a) - hk_key_is_lower(s->sieve.shape.key, a, b);
}

/* Leaves the best k in order. Top-k settles ties by position, so all that tie with its last are sorted by key too. */
static hk_status rank_contenders(search *s) {
    size_t count = s->best.keys.count, take = hk_min(s->k, count), listed = take;
    if (count == s->ranked) return HK_OK;
    HK_TRY(hk_buffer_resize(&s->order, count * sizeof(int64_t)));
    size_t *order = (size_t *)s->order.data;
    HK_TRY(hk_topk(s->best.scores.data, HK_UINT64, 1, count, take, NULL, (int64_t *)order, NULL, HK_HOST));
    for (size_t last = order[take - 1], i = last + 1; i < count; i++)
        if (score_at(&s->best, i) == score_at(&s->best, last)) order[listed++] = i;
    for (size_t first = 0, end = 0; first < listed; first = end) {
        while (end < listed && score_at(&s->best, order[end]) == score_at(&s->best, order[first])) end++;
        if (end - first > 1) qsort_r(order + first, end - first, sizeof *order, by_key, s);
    }
    contenders kept = {0};
    hk_status status = HK_OK;
    for (size_t i = 0; i < take && status == HK_OK; i++)
        status = add_contender(&kept, score_at(&s->best, order[i]), key_at(&s->best, order[i]));
    free_contenders(&s->best);
    s->best = kept;
    s->ranked = take;
    return status;
}

static hk_status fetch(const search *s, void *host, const void *from, size_t bytes) {
    HK_TRY(s->table->runtime->copy(s->table->queue, host, from, bytes));
    return s->table->runtime->stream_wait(s->table->queue.stream);
}

static hk_status admit_sifted(search *s) {
    uint64_t used[2];
    HK_TRY(fetch(s, used, s->sieve.used, sizeof used));
    size_t list_bytes = used[0] * sizeof(hk_sifted);
    HK_TRY(hk_buffer_resize(&s->download, list_bytes + used[1]));
    const hk_sifted *passed = (const hk_sifted *)s->download.data;
    uint8_t *key_bytes = (uint8_t *)s->download.data + list_bytes;
    HK_TRY(fetch(s, s->download.data, s->sieve.passed, list_bytes));
    HK_TRY(fetch(s, key_bytes, s->sieve.key_bytes, used[1]));
    for (size_t i = 0; i < used[0]; i++)
        HK_TRY(
            add_contender(&s->best, passed[i].score, (hk_span){key_bytes + passed[i].key_start, passed[i].key_length}));
    return HK_OK;
}

/* With the sieve's arrays in place. HK_ESPACE: string_bytes was too small, and is now enough. */
static hk_status sift_slots(search *s, size_t first, size_t slots, hk_span bar_key) {
    hk_table *table = s->table;
    hk_sieve *sieve = &s->sieve;
    hk_status status = table->index->copy_out(table, table->queue, first, slots, &sieve->chunk);
    if (status == HK_ESPACE) s->string_bytes = sieve->chunk.keys.size + sieve->chunk.keys.size / 4;
    if (status != HK_OK || sieve->chunk.n == 0) return status;
    HK_TRY(table->runtime->fill(table->queue, sieve->used, 0, 2 * sizeof *sieve->used));
    HK_TRY(table->runtime->copy(table->queue, sieve->bar_key.data, bar_key.data, bar_key.length));
    HK_TRY(HK_BACKEND(table->queue.device, hk_sieve)->sift(table->queue, sieve));
    return admit_sifted(s);
}

static hk_status sift_chunk(search *s, size_t first, size_t slots) {
    hk_sieve *sieve = &s->sieve;
    const hk_shape *shape = &sieve->shape;
    sieve->has_bar = s->ranked == s->k;
    sieve->bar_score = sieve->has_bar ? score_at(&s->best, s->k - 1) : 0;
    hk_span bar_key = sieve->has_bar ? key_at(&s->best, s->k - 1) : (hk_span){0};

    enum { KEYS, OFFSETS, ROWS, BAR_KEY, USED, PASSED, PASSED_KEYS, ARRAYS };
    size_t key_bytes = shape->key_bytes ? slots * shape->key_bytes : s->string_bytes, starts[ARRAYS + 1] = {0};
    const size_t sizes[ARRAYS] = {[KEYS] = key_bytes,
                                  [OFFSETS] = shape->key_bytes ? 0 : (slots + 1) * sizeof(int64_t),
                                  [ROWS] = slots * shape->row_bytes,
                                  [BAR_KEY] = bar_key.length,
                                  [USED] = 2 * sizeof *sieve->used,
                                  [PASSED] = slots * sizeof(hk_sifted),
                                  [PASSED_KEYS] = key_bytes};
    for (size_t i = 0; i < ARRAYS; i++) starts[i + 1] = starts[i] + hk_round_up(sizes[i], 16);
    uint8_t *scratch;
    HK_TRY(s->table->runtime->alloc_scratch(s->table->queue, starts[ARRAYS], &scratch));
    sieve->chunk = (hk_batch){.keys.data = scratch + starts[KEYS], .rows.data = scratch + starts[ROWS], .n = slots};
    if (!shape->key_bytes)
        sieve->chunk.keys = (hk_bytes){scratch + starts[KEYS], (int64_t *)(scratch + starts[OFFSETS]), key_bytes};
    sieve->bar_key = (hk_span){scratch + starts[BAR_KEY], bar_key.length};
    sieve->used = (uint64_t *)(scratch + starts[USED]);
    sieve->passed = (hk_sifted *)(scratch + starts[PASSED]);
    sieve->key_bytes = scratch + starts[PASSED_KEYS];
    hk_status status = sift_slots(s, first, slots, bar_key);
    s->table->runtime->free_scratch(s->table->queue, scratch);
    return status;
}

static hk_status find_best(search *s) {
    hk_table *table = s->table;
    hk_index_size counts;
    HK_TRY(hk_table_settle_and_measure(table, &counts));
    size_t start = 0, slots = counts.places;
    if (s->lo || s->hi) HK_TRY(hk_table_places_between(table, s->lo, s->hi, &start, &slots));
    if (!counts.keys || !slots || !s->k) return HK_OK;
    const hk_shape *shape = &s->sieve.shape;
    size_t slot_key_bytes = hk_ceil_div(counts.key_bytes, slots);
    size_t slot_bytes = 2 * (shape->key_bytes + slot_key_bytes) + shape->row_bytes + sizeof(hk_sifted);
    size_t most = hk_ceil_div(table->queue.device == HK_CPU ? CPU_CHUNK_BYTES : GPU_CHUNK_BYTES, slot_bytes);
    for (size_t first = 0; first < slots;) {
        size_t step = hk_min(hk_min(FIRST_CHUNK_SLOTS + CHUNK_GROWTH * first, most), slots - first);
        s->string_bytes = hk_max(s->string_bytes, step * (slot_key_bytes + slot_key_bytes / 4 + 1));
        hk_status status = sift_chunk(s, start + first, step);
        if (status == HK_ESPACE) continue;
        HK_TRY(status);
        if (s->best.keys.count / 2 >= s->k) HK_TRY(rank_contenders(s));
        first += step;
    }
    return rank_contenders(s);
}

static hk_status write_keys(const hk_call *call, const hk_bytes *keys, size_t n) {
    hk_queue queue = {call->on_gpu & HK_KEYS ? call->table->queue.device : HK_CPU, call->stream};
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    const hk_bytes *out = &call->batch.keys;
    if (out->offsets)
        HK_TRY(runtime->copy(queue, out->offsets, n ? keys->offsets : &(int64_t){0}, (n + 1) * sizeof(int64_t)));
    return out->data ? runtime->copy(queue, out->data, keys->data, keys->size) : HK_OK;
}

/* The call's batch has the capacities, and then what is needed. */
static hk_status answer(search *s, hk_call *call) {
    HK_TRY(hk_call_refuse_capture(call));
    HK_TRY(find_best(s));
    hk_batch *batch = &call->batch, room = *batch;
    hk_bytes keys = hk_strings_view(&s->best.keys);
    batch->n = s->best.keys.count;
    batch->keys.size = batch->keys.offsets ? keys.size : 0;
    if (!call->on_host && !call->on_gpu) return HK_OK;
    if (batch->n > room.n)
        return hk_fail(HK_ESPACE, "there is room for %zu results, and there are %zu", room.n, batch->n);
    if (batch->keys.size > room.keys.size) return HK_ESPACE;
    HK_TRY(write_keys(call, &keys, batch->n));
    if (batch->rows.data)
        HK_TRY(hk_table_get(s->table, s->sieve.shape.key_bytes ? keys.data : &keys, batch->n, batch->rows.data, NULL,
                            NULL, call->stream));
    return call->on_gpu ? s->table->runtime->stream_wait(call->stream) : HK_OK;
}

hk_status hk_table_topk(hk_table *table, size_t k, void *keys, void *rows, size_t *n,
                        const hk_table_topk_options *theirs, hk_stream stream) {
    hk_table_topk_options options;
    hk_call call;
    hk_scope scope;
    if (!n) return hk_fail(HK_EINVAL, "n is NULL");
    HK_TRY(hk_copy_options(&options, sizeof options, theirs));
    if (!table) return hk_fail(HK_EINVAL, "table is NULL");
    if (options.lo || options.hi) HK_TRY(hk_table_need_order(table, "top-k in a range"));
    if (hk_table_is_elsewhere(table))
        return hk_table_delegate(table,
                                 (hk_table_request){HK_DO_TOPK, .keys = options.lo, .hi = options.hi, .count = k,
                                                    .column = options.column, .smallest = options.smallest,
                                                    .out_keys = keys, .out_rows = rows, .total = n},
                                 stream);
    const hk_table_options *described = hk_table_describe(table);
    if (described->dtype == HK_BYTES) return hk_fail(HK_EINVAL, "top-k needs numbers, and the table's rows are bytes");
    HK_TRY(hk_call_parse(&call, table, keys, rows, NULL, keys || rows ? *n : 0, 0, stream));
    if (options.column >= hk_column_count(described))
        return hk_fail(HK_EINVAL, "column is %zu; the table's last is %zu", options.column,
                       hk_column_count(described) - 1);
    search s = {.table = table,
                .k = k,
                .lo = options.lo,
                .hi = options.hi,
                .sieve = {.shape = table->shape,
                          .order = hk_order_of(described->dtype, options.smallest),
                          .width = hk_dtype_bytes(described->dtype),
                          .column = options.column}};
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = hk_table_unlock(table, &scope, answer(&s, &call));
    free_contenders(&s.best);
    hk_buffer_free(&s.download);
    hk_buffer_free(&s.order);
    if (status == HK_OK || status == HK_ESPACE) *n = call.batch.n;
    return hk_call_report_size("keys", keys, &call.batch.keys, status);
}

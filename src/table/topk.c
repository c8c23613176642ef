/* A table's best rows, all on its device. It is sifted in growing chunks for rows that beat the kth best so far. If the
 * values come in no order, a chunk a few times all those before it lets only a few times k through. If too many pass,
 * or would, hk_topk first finds the kth best score of all, which then is the bar from the start.
 * Holding the write lock keeps the table still. */
#include "base/shape.h"
#include "table/call.h"
#include "table/sieve.h"

enum {
    FIRST_CHUNK_PLACES = 4096,
    CHUNK_GROWTH = 2,
    /* Ranking a row costs about as much as scoring so many. */
    SCORES_A_CONTENDER = 64,
    PASSES_A_RESULT = 8,
};

typedef struct {
    hk_table *table;
    const hk_sieve_backend *backend;
    const void *lo, *hi;
    size_t start, places, chunk_places;
    size_t place_key_bytes; /* on average, for bytes keys */
    hk_sieve sieve;
    size_t room, key_room; /* of the list */
    size_t ranked;         /* The first so many of the list are in order. */
    /* Scratch that lasts from step to step, besides the sieve's `used` and `offsets`. */
    uint8_t *chunk;
    size_t chunk_bytes;
} search;

static hk_status alloc(const search *s, size_t bytes, void *out) {
    return s->table->runtime->alloc_scratch(s->table->queue, bytes, out);
}

static void release(const search *s, void *memory) { s->table->runtime->free_scratch(s->table->queue, memory); }

static hk_status copy(const search *s, void *to, const void *from, size_t bytes) {
    return s->table->runtime->copy(s->table->queue, to, from, bytes);
}

static hk_status fetch(const search *s, void *host, const void *from, size_t bytes) {
    HK_TRY(copy(s, host, from, bytes));
    return s->table->runtime->stream_wait(s->table->queue.stream);
}

static hk_status work(const search *s, hk_sieve_step step, size_t items) {
    return items ? s->backend->work(s->table->queue, &s->sieve, step, items) : HK_OK;
}

/* Copies out so many places as the sieve's chunk. */
static hk_status read_chunk(search *s, size_t first, size_t places, bool with_keys) {
    const hk_shape *shape = &s->sieve.shape;
    hk_batch *chunk = &s->sieve.chunk;
    bool strings = with_keys && !shape->key_bytes;
    size_t key_bytes = with_keys ? places * (strings ? s->place_key_bytes * 5 / 4 + 1 : shape->key_bytes) : 0;
    for (;; key_bytes = chunk->keys.size) {
        size_t offsets_at = hk_round_up(places * shape->row_bytes, 16);
        size_t keys_at = offsets_at + (strings ? hk_round_up((places + 1) * sizeof(int64_t), 16) : 0);
        if (keys_at + key_bytes > s->chunk_bytes) {
            release(s, s->chunk);
            s->chunk = NULL;
            HK_TRY(alloc(s, s->chunk_bytes = keys_at + key_bytes, &s->chunk));
        }
        *chunk = (hk_batch){.keys.data = with_keys ? s->chunk + keys_at : NULL, .rows.data = s->chunk, .n = places};
        if (strings) chunk->keys = (hk_bytes){s->chunk + keys_at, (int64_t *)(s->chunk + offsets_at), key_bytes};
        hk_status status = s->table->index->copy_out(s->table, s->table->queue, s->start + first, places, chunk);
        if (status != HK_ESPACE || chunk->keys.size <= key_bytes) return status;
    }
}

/* ---- The kth best score ---- */

/* `scores` has room for 2k and a chunk's, and `best` for k. */
static hk_status select_kth_score(search *s, uint64_t *scores, uint64_t *best) {
    hk_sieve *sieve = &s->sieve;
    hk_stream stream = s->table->queue.stream;
    const hk_topk_options any_order = {sizeof any_order, .unsorted = true}, least = {sizeof least, .smallest = true};
    for (size_t first = 0, count = 0; first < s->places; first += s->chunk_places) {
        HK_TRY(read_chunk(s, first, hk_min(s->chunk_places, s->places - first), false));
        sieve->scores = scores + count;
        HK_TRY(work(s, HK_SIEVE_SCORE, sieve->chunk.n));
        count += sieve->chunk.n;
        if (count / 2 < sieve->k && first + s->chunk_places < s->places) continue;
        HK_TRY(hk_topk(scores, HK_UINT64, 1, count, sieve->k, best, NULL, &any_order, stream));
        HK_TRY(copy(s, scores, best, sieve->k * sizeof *best));
        count = sieve->k;
    }
    uint64_t kth;
    HK_TRY(hk_topk(scores, HK_UINT64, 1, sieve->k, 1, best, NULL, &least, stream));
    HK_TRY(fetch(s, &kth, best, sizeof kth));
    sieve->least_score = hk_max(sieve->least_score, kth);
    return HK_OK;
}

static hk_status find_kth_score(search *s) {
    size_t k = s->sieve.k;
    uint64_t *best;
    HK_TRY(alloc(s, (3 * k + 1 + s->chunk_places) * sizeof *best, &best));
    hk_status status = select_kth_score(s, best + hk_round_up(k, 2), best);
    release(s, best);
    return status;
}

/* ---- The list of contenders ---- */

static hk_status alloc_list(const search *s, size_t room, size_t key_room, hk_contenders *list) {
    HK_TRY(alloc(s, room * sizeof *list->rows + key_room, &list->rows));
    list->keys = (uint8_t *)(list->rows + room);
    return HK_OK;
}

static hk_status make_room(search *s, size_t more, size_t more_key_bytes) {
    hk_contenders *list = &s->sieve.list, old = *list, larger = *list;
    if (old.count + more <= s->room && old.key_bytes + more_key_bytes <= s->key_room) return HK_OK;
    s->room = hk_max(s->room, 2 * old.count + more + more / 8);
    s->key_room = hk_max(s->key_room, 2 * old.key_bytes + more_key_bytes + more_key_bytes / 8);
    HK_TRY(alloc_list(s, s->room, s->key_room, &larger));
    *list = larger;
    hk_status status = copy(s, list->rows, old.rows, old.count * sizeof *old.rows);
    if (status == HK_OK) status = copy(s, list->keys, old.keys, old.key_bytes);
    release(s, old.rows);
    return status;
}

static void swap_rows(hk_sieve *sieve) {
    hk_contender *rows = sieve->list.rows;
    sieve->list.rows = sieve->next.rows;
    sieve->next.rows = rows;
}

static hk_status measure_keys(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    list->key_bytes = list->count * sieve->shape.key_bytes;
    if (sieve->shape.key_bytes) return HK_OK;
    release(s, sieve->offsets);
    sieve->offsets = NULL;
    HK_TRY(alloc(s, (list->count + 1) * sizeof *sieve->offsets, &sieve->offsets));
    HK_TRY(work(s, HK_SIEVE_MEASURE, list->count));
    HK_TRY(hk_scan(sieve->offsets + 1, HK_INT64, list->count, sieve->offsets + 1, NULL, s->table->queue.stream));
    return fetch(s, &list->key_bytes, sieve->offsets + list->count, sizeof list->key_bytes);
}

/* The rows go to and fro between `list` and `next`. */
static hk_status sort_and_pack(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    for (sieve->run = 1; sieve->run < list->count; sieve->run *= 2) {
        HK_TRY(work(s, HK_SIEVE_MERGE, list->count));
        swap_rows(sieve);
    }
    list->count = hk_min(list->count, sieve->k);
    HK_TRY(measure_keys(s));
    HK_TRY(work(s, HK_SIEVE_PACK, list->count));
    swap_rows(sieve);
    return copy(s, list->keys, sieve->next.keys, list->key_bytes);
}

/* Leaves the best k in order, with their keys end to end. */
static hk_status rank_contenders(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    if (list->count == s->ranked) return HK_OK;
    HK_TRY(alloc_list(s, list->count, list->key_bytes, &sieve->next));
    hk_contender *home = list->rows, *spare = sieve->next.rows;
    hk_status status = sort_and_pack(s);
    if (status == HK_OK && list->rows != home) status = copy(s, home, spare, list->count * sizeof *home);
    list->rows = home;
    release(s, spare);
    s->ranked = list->count;
    sieve->has_bar = list->count == sieve->k;
    return status;
}

static hk_status sift_chunk(search *s, size_t first, size_t places) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    size_t key_bytes = sieve->shape.key_bytes;
    HK_TRY(read_chunk(s, first, places, true));
    HK_TRY(make_room(s, sieve->chunk.n, key_bytes ? sieve->chunk.n * key_bytes : sieve->chunk.keys.size));
    uint64_t used[] = {list->count, list->key_bytes};
    HK_TRY(copy(s, sieve->used, used, sizeof used));
    HK_TRY(work(s, HK_SIEVE_SIFT, sieve->chunk.n));
    HK_TRY(fetch(s, used, sieve->used, sizeof used));
    list->count = used[0];
    list->key_bytes = key_bytes ? used[0] * key_bytes : used[1];
    return HK_OK;
}

/* Gives up, leaving *done as it is, once more than `most` rows have passed. */
static hk_status sift_table(search *s, size_t most, bool *done) {
    hk_contenders *list = &s->sieve.list;
    list->count = list->key_bytes = s->ranked = 0;
    s->sieve.has_bar = false;
    for (size_t first = 0, places, passed = 0; first < s->places; first += places) {
        size_t before = list->count;
        places = hk_min(hk_min(FIRST_CHUNK_PLACES + CHUNK_GROWTH * first, s->chunk_places), s->places - first);
        HK_TRY(sift_chunk(s, first, places));
        passed += list->count - before;
        if (passed > most) return HK_OK;
        if (list->count / 2 >= s->sieve.k) HK_TRY(rank_contenders(s));
    }
    *done = true;
    return rank_contenders(s);
}

static hk_status find_best(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_index_size counts;
    HK_TRY(hk_table_settle_and_measure(s->table, &counts));
    s->places = counts.places;
    if (s->lo || s->hi) HK_TRY(hk_table_places_between(s->table, s->lo, s->hi, &s->start, &s->places));
    size_t keys = hk_min(counts.keys, s->places), worth_ranking = keys / SCORES_A_CONTENDER + FIRST_CHUNK_PLACES;
    sieve->k = hk_min(sieve->k, keys);
    if (!sieve->k) return HK_OK;
    s->place_key_bytes = hk_ceil_div(counts.key_bytes, s->places);
    size_t place_bytes =
        2 * (sieve->shape.key_bytes + s->place_key_bytes) + sieve->shape.row_bytes + sizeof(hk_contender);
    s->chunk_places = hk_min(hk_ceil_div(s->backend->chunk_bytes, place_bytes), s->places);
    sieve->least_score = sieve->order.infinity != 0;
    HK_TRY(alloc(s, 2 * sizeof *sieve->used, &sieve->used));
    bool done = false;
    if (sieve->k <= worth_ranking / PASSES_A_RESULT) HK_TRY(sift_table(s, worth_ranking, &done));
    if (done) return HK_OK;
    if (sieve->k < keys) HK_TRY(find_kth_score(s));
    return sift_table(s, SIZE_MAX, &done);
}

/* On the caller's stream, if that has any of the arrays. */
static hk_status give_best(const search *s, const hk_call *call) {
    const hk_runtime *runtime = s->table->runtime;
    const hk_contenders *best = &s->sieve.list;
    const hk_batch *out = &call->batch;
    hk_queue queue = {s->table->queue.device, call->on_gpu ? call->stream : s->table->queue.stream};
    hk_bytes keys = {best->keys, s->sieve.offsets, best->key_bytes};
    HK_TRY(runtime->stream_wait(s->table->queue.stream));
    hk_status status = out->keys.data ? runtime->copy(queue, out->keys.data, keys.data, keys.size) : HK_OK;
    if (status == HK_OK && out->keys.offsets)
        status = runtime->copy(queue, out->keys.offsets, keys.offsets, (best->count + 1) * sizeof *keys.offsets);
    if (status == HK_OK && out->rows.data)
        status = hk_table_get(s->table, keys.offsets ? &keys : keys.data, best->count, out->rows.data, NULL, NULL,
                              queue.stream);
    hk_status waited = runtime->stream_wait(queue.stream);
    return status == HK_OK ? waited : status;
}

/* The call's batch has the capacities, and then what is needed. */
static hk_status answer(search *s, hk_call *call) {
    HK_TRY(hk_call_refuse_capture(call));
    HK_TRY(find_best(s));
    hk_batch *batch = &call->batch, room = *batch;
    batch->n = s->sieve.list.count;
    batch->keys.size = batch->keys.offsets ? s->sieve.list.key_bytes : 0;
    if (!call->on_host && !call->on_gpu) return HK_OK;
    if (batch->n > room.n)
        return hk_fail(HK_ESPACE, "there is room for %zu results, and there are %zu", room.n, batch->n);
    if (batch->keys.size > room.keys.size) return HK_ESPACE;
    return batch->n ? give_best(s, call) : hk_call_give_nothing(call);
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
                .backend = HK_BACKEND(table->queue.device, hk_sieve),
                .lo = options.lo,
                .hi = options.hi,
                .sieve = {.shape = table->shape,
                          .order = hk_order_of(described->dtype, options.smallest),
                          .width = hk_dtype_bytes(described->dtype),
                          .column = options.column,
                          .k = k}};
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = answer(&s, &call);
    void *scratch[] = {s.chunk, s.sieve.list.rows, s.sieve.used, s.sieve.offsets};
    for (size_t i = 0; i < HK_COUNT(scratch); i++) release(&s, scratch[i]);
    status = hk_table_unlock(table, &scope, status);
    if (status == HK_OK || status == HK_ESPACE) *n = call.batch.n;
    return hk_call_report_size("keys", keys, &call.batch.keys, status);
}

/* A table's best rows, all on its device. The kth best row of a sample is a bar that few rows beat, so one pass sifts
 * them out, and they are ranked. If too many pass all the same, the whole table is the sample, or a hash index is
 * sifted again in growing chunks, against the kth best row so far. Holding the write lock keeps the table still. */
#include "base/shape.h"
#include "table/call.h"
#include "table/sieve.h"
#include "tree/tree.h"

enum {
    FIRST_CHUNK_PLACES = 4096,
    CPU_CHUNK_BYTES = 24 << 20,
    CPU_COUNTED_RUN = 8,
    /* Ranking a row costs about as much as scoring so many. */
    SCORES_A_CONTENDER = 128,
};

static hk_status work_on_cpu(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items) {
    return HK_ISA_PICK(hk_sieve_on_cpu)(queue, sieve, step, items);
}

const hk_sieve_backend hk_sieve_cpu = {CPU_CHUNK_BYTES, CPU_COUNTED_RUN, work_on_cpu};

typedef struct {
    hk_table *table;
    const hk_sieve_backend *backend;
    const void *lo, *hi;
    size_t start, places, chunk_places;
    size_t key_bytes; /* on average */
    hk_sieve sieve;
    size_t ranked; /* The first so many of the list are in order. */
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

static bool is_ordered(const search *s) { return s->table->options.index == HK_INDEX_ORDERED; }

/* Makes so many places the sieve's chunk; of a tree, no more than chunk_places. */
static hk_status read_chunk(search *s, size_t first, size_t places) {
    s->sieve.first = s->start + first;
    if (!is_ordered(s)) return HK_OK;
    hk_tree_index of_payloads = {.state = s->table->tree.state,
                                 .backend = s->table->tree.backend,
                                 .key = s->sieve.key,
                                 .rows = {.storage = HK_INLINE, .row_bytes = sizeof(uint64_t)}};
    hk_batch chunk = {.rows.data = s->sieve.payloads, .n = places};
    return hk_tree_copy_out(&of_payloads, s->table->queue, s->sieve.first, places, &chunk);
}

static hk_status open_source(search *s) {
    hk_sieve *sieve = &s->sieve;
    if (!is_ordered(s)) return sieve->source = s->table->hash.table, HK_OK;
    sieve->source = (hk_hash){s->table->tree.rows, .layout.store = s->table->tree.arrays.store};
    sieve->tree = &s->table->tree.state->tree;
    return alloc(s, s->chunk_places * sizeof *sieve->payloads, &sieve->payloads);
}

/* ---- The kth best score of a sample ---- */

/* The places of a sample that are the table's first. A tree's sample is its two ends, where the best are if the rows
 * rise or fall with the keys. */
static size_t front_of(const search *s, size_t sample) {
    return is_ordered(s) && sample < s->places ? sample / 2 : sample;
}

/* `scores` has room for 2k and a chunk's, and `best` for k. */
static hk_status select_kth_score(search *s, hk_sieve_step step, size_t sample, uint64_t *scores, uint64_t *best) {
    hk_sieve *sieve = &s->sieve;
    hk_stream stream = s->table->queue.stream;
    const hk_topk_options any_order = {sizeof any_order, .unsorted = true}, least = {sizeof least, .smallest = true};
    size_t front = front_of(s, sample);
    for (size_t done = 0, count = 0; done < sample;) {
        size_t places = hk_min(s->chunk_places, (done < front ? front : sample) - done);
        HK_TRY(read_chunk(s, done < front ? done : s->places - sample + done, places));
        sieve->scores = scores + count;
        HK_TRY(work(s, step, places));
        count += places;
        done += places;
        if ((count / 2 < sieve->k || count + sample - done <= s->chunk_places) && done < sample) continue;
        HK_TRY(hk_topk(scores, HK_UINT64, 1, count, sieve->k, best, NULL, &any_order, stream));
        if (done < sample) HK_TRY(copy(s, scores, best, sieve->k * sizeof *best));
        count = sieve->k;
    }
    uint64_t *kth = step == HK_SIEVE_TIES ? &sieve->tally->least_tie_score : &sieve->tally->least_score;
    return hk_topk(best, HK_UINT64, 1, sieve->k, 1, kth, NULL, &least, stream);
}

/* By HK_SIEVE_SCORE, and then perhaps by HK_SIEVE_TIES. It empties the list. */
static hk_status set_bar(search *s, hk_sieve_step step, size_t sample) {
    s->sieve.breaks_ties = step == HK_SIEVE_TIES;
    s->sieve.list.count = s->sieve.list.key_bytes = 0;
    size_t k = s->sieve.k;
    uint64_t *best;
    HK_TRY(alloc(s, (k + 1 + hk_min(2 * k + s->chunk_places, sample)) * sizeof *best, &best));
    hk_status status = select_kth_score(s, step, sample, best + hk_round_up(k, 2), best);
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
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list, old = *list, larger = *list;
    if (old.count + more <= sieve->room && old.key_bytes + more_key_bytes <= sieve->key_room) return HK_OK;
    sieve->room = hk_max(sieve->room, 2 * old.count + more + more / 8);
    sieve->key_room = hk_max(sieve->key_room, 2 * old.key_bytes + more_key_bytes + more_key_bytes / 8);
    HK_TRY(alloc_list(s, sieve->room, sieve->key_room, &larger));
    *list = larger;
    hk_status status = old.count ? copy(s, list->rows, old.rows, old.count * sizeof *old.rows) : HK_OK;
    if (status == HK_OK && old.count) status = copy(s, list->keys, old.keys, old.key_bytes);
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
    list->key_bytes = list->count * sieve->key_bytes;
    if (sieve->key_bytes) return HK_OK;
    release(s, sieve->offsets);
    sieve->offsets = NULL;
    HK_TRY(alloc(s, (list->count + 1) * sizeof *sieve->offsets, &sieve->offsets));
    HK_TRY(work(s, HK_SIEVE_MEASURE, list->count));
    hk_bytes keys = {.offsets = sieve->offsets};
    HK_TRY(hk_column_sum_lengths(s->table->queue, &keys, list->count));
    list->key_bytes = keys.size;
    return HK_OK;
}

/* The rows go to and fro between `list` and `next`. */
static hk_status sort_and_pack(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    sieve->run = s->backend->counted_run;
    HK_TRY(work(s, HK_SIEVE_COUNT, list->count));
    swap_rows(sieve);
    for (; sieve->run < list->count; sieve->run *= 2) {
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

/* `claimed` becomes what the list holds; or, if that is more than its room, what was asked of it. */
static hk_status sift_chunk(search *s, size_t first, size_t places, hk_sieve_tally *claimed) {
    hk_sieve *sieve = &s->sieve;
    hk_contenders *list = &sieve->list;
    *claimed = (hk_sieve_tally){.count = list->count, .key_bytes = list->key_bytes};
    HK_TRY(copy(s, sieve->tally, claimed, offsetof(hk_sieve_tally, least_score)));
    for (size_t done = 0, step = is_ordered(s) ? s->chunk_places : places; done < places; done += step) {
        HK_TRY(read_chunk(s, first + done, hk_min(step, places - done)));
        HK_TRY(work(s, HK_SIEVE_SIFT, hk_min(step, places - done)));
    }
    HK_TRY(fetch(s, claimed, sieve->tally, sizeof *claimed));
    if (sieve->key_bytes) claimed->key_bytes = claimed->count * sieve->key_bytes;
    if (claimed->count > sieve->room || claimed->key_bytes > sieve->key_room) return HK_OK;
    list->count = claimed->count;
    list->key_bytes = claimed->key_bytes;
    return HK_OK;
}

/* If the scores come in no order, a chunk so many times all those before it lets only so many times k through. */
static hk_status sift_in_growing_chunks(search *s) {
    hk_contenders *list = &s->sieve.list;
    list->count = list->key_bytes = s->sieve.breaks_ties = 0;
    size_t growth = hk_min(2 + FIRST_CHUNK_PLACES / s->sieve.k, 64);
    for (size_t first = 0, long_keys = 0; first < s->places;) {
        size_t places = hk_min(hk_min(FIRST_CHUNK_PLACES + growth * first, s->chunk_places), s->places - first);
        hk_sieve_tally claimed;
        HK_TRY(make_room(s, places, hk_max(places * s->key_bytes, long_keys)));
        HK_TRY(sift_chunk(s, first, places, &claimed));
        long_keys = claimed.key_bytes - list->key_bytes;
        if (!long_keys) first += places;
        if (list->count / 2 >= s->sieve.k) HK_TRY(rank_contenders(s));
    }
    return HK_OK;
}

/* With a sample of one place in `share`. The sample's front is sifted first, which shows whether its ties are many. */
static hk_status sift_against_sample(search *s, size_t keys, size_t share, bool *fits) {
    enum { UNLUCKY = 16, HARMLESS_ROOM = 1024 };
    size_t k = s->sieve.k, sample = s->places / share, sifted = front_of(s, sample);
    size_t room = hk_min((k + k / 2 + UNLUCKY) * share + HARMLESS_ROOM, keys);
    hk_sieve_tally claimed;
    if (k < keys) HK_TRY(set_bar(s, HK_SIEVE_SCORE, sample));
    HK_TRY(make_room(s, room, room * s->key_bytes));
    HK_TRY(sift_chunk(s, 0, sifted, &claimed));
    if (claimed.count * (s->places / sifted) > room) {
        HK_TRY(set_bar(s, HK_SIEVE_TIES, sample));
        sifted = 0;
    }
    if (sifted < s->places && (!sifted || claimed.count == s->sieve.list.count))
        HK_TRY(sift_chunk(s, sifted, s->places - sifted, &claimed));
    *fits = claimed.count == s->sieve.list.count;
    return HK_OK;
}

static hk_status sift_table(search *s, size_t keys) {
    size_t share = 1;
    bool fits;
    /* A sample of one place in `share` lets about k * share rows through. This evens the two costs out. */
    while (2 * share * share * SCORES_A_CONTENDER <= keys / s->sieve.k) share *= 2;
    HK_TRY(sift_against_sample(s, keys, share, &fits));
    if (fits) return HK_OK;
    /* Only a hash index surely has its scores in no order, and only in a tree do no tie scores tie. */
    return is_ordered(s) ? sift_against_sample(s, keys, 1, &fits) : sift_in_growing_chunks(s);
}

static hk_status find_best(search *s) {
    hk_sieve *sieve = &s->sieve;
    hk_index_size counts;
    HK_TRY(hk_table_settle_and_measure(s->table, &counts));
    s->places = counts.places;
    if (s->lo || s->hi) HK_TRY(hk_table_places_between(s->table, s->lo, s->hi, &s->start, &s->places));
    size_t keys = hk_min(counts.keys, s->places);
    sieve->k = hk_min(sieve->k, keys);
    if (!sieve->k) return HK_OK;
    s->key_bytes = sieve->key_bytes + hk_ceil_div(counts.key_bytes, keys);
    size_t place_bytes = s->key_bytes + sizeof *sieve->payloads + sizeof(hk_contender);
    s->chunk_places = hk_min(hk_ceil_div(s->backend->chunk_bytes, place_bytes), s->places);
    HK_TRY(open_source(s));
    HK_TRY(alloc(s, sizeof *sieve->tally, &sieve->tally));
    if (sieve->k == keys) HK_TRY(s->table->runtime->fill(s->table->queue, sieve->tally, 0, sizeof *sieve->tally));
    HK_TRY(sift_table(s, keys));
    return rank_contenders(s);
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
                .sieve = {.key = table->shape.key,
                          .key_bytes = table->shape.key_bytes,
                          .order = hk_order_of(described->dtype, options.smallest),
                          .width = hk_dtype_bytes(described->dtype),
                          .column = options.column,
                          .k = k}};
    HK_TRY(hk_table_lock(table, &scope));
    hk_status status = answer(&s, &call);
    void *scratch[] = {s.sieve.payloads, s.sieve.list.rows, s.sieve.tally, s.sieve.offsets};
    for (size_t i = 0; i < HK_COUNT(scratch); i++) release(&s, scratch[i]);
    status = hk_table_unlock(table, &scope, status);
    if (status == HK_OK || status == HK_ESPACE) *n = call.batch.n;
    return hk_call_report_size("keys", keys, &call.batch.keys, status);
}

/* The steps of a table's top-k, which run where the table is: sifting a chunk of it for the rows that beat a bar, and
 * ranking those that passed. Each step works a stretch of items at a time. */
#ifndef HK_TABLE_SIEVE_H
#define HK_TABLE_SIEVE_H

#include "device/atomics.h"
#include "rows/batch.h"
#include "rows/key_order.h"
#include "topk/order.h"

/* A row's score is the top-k key of its number in the column. The head is the start of its key, as a number of the same
 * order, which settles most ties. */
typedef struct {
    alignas(16) uint64_t score;
    uint64_t head, key_start, key_length;
} hk_contender;

/* The rows that have passed, and their keys. */
typedef struct {
    hk_contender *rows;
    uint8_t *keys;
    size_t count, key_bytes;
} hk_contenders;

typedef enum {
    HK_SIEVE_SCORE,   /* the chunk's rows, into `scores` */
    HK_SIEVE_SIFT,    /* the chunk's rows, onto the end of `list`, in no order */
    HK_SIEVE_MERGE,   /* each two sorted runs of `list`, into their best k in `next` */
    HK_SIEVE_MEASURE, /* the keys of `list`, into the offsets after the first */
    HK_SIEVE_PACK,    /* `list` into `next`, with its keys end to end */
} hk_sieve_step;

typedef struct {
    hk_shape shape;
    hk_order order;
    size_t width, column, k;
    hk_batch chunk;
    uint64_t *scores;
    uint64_t least_score;
    bool has_bar;   /* The first k of `list` are in order, and a row must beat the last of them. */
    uint64_t *used; /* The count and key bytes of `list`, which has room for the whole chunk. */
    hk_contenders list, next;
    size_t run;       /* a power of two */
    int64_t *offsets; /* of bytes keys */
} hk_sieve;

HK_HD uint64_t hk_key_head(hk_key_type type, hk_span key) {
    uint64_t word = hk_load_word(key.data, key.length), head = 0;
    if (type != HK_KEY_BYTES) return hk_ordered_word(type, word);
    for (unsigned i = 0; i < sizeof word; i++, word >>= 8) head = head << 8 | (word & 0xff);
    return head;
}

HK_HD bool hk_key_is_lower(hk_key_type type, hk_span a, hk_span b) {
    for (size_t at = 0; at < hk_min(a.length, b.length); at += sizeof(uint64_t)) {
        hk_span rest_a = {a.data + at, a.length - at}, rest_b = {b.data + at, b.length - at};
        uint64_t x = hk_key_head(type, rest_a), y = hk_key_head(type, rest_b);
        if (x != y) return x < y;
    }
    return a.length < b.length;
}

HK_HD hk_span hk_contender_key(const hk_sieve *sieve, const hk_contender *row) {
    hk_span key = {sieve->list.keys + row->key_start, row->key_length};
    return key;
}

HK_HD bool hk_contender_beats(const hk_sieve *sieve, const hk_contender *a, const hk_contender *b) {
    if (a->score != b->score) return a->score > b->score;
    if (a->head != b->head) return a->head < b->head;
    return hk_key_is_lower(sieve->shape.key, hk_contender_key(sieve, a), hk_contender_key(sieve, b));
}

/* NaN scores 0, which no other float does. */
HK_HD uint64_t hk_sieve_score(const hk_sieve *sieve, size_t i) {
    const uint8_t *number =
        (const uint8_t *)sieve->chunk.rows.data + i * sieve->shape.row_bytes + sieve->column * sieve->width;
    uint64_t bits = hk_load_word(number, sieve->width);
    if (!sieve->order.infinity) return bits ^ sieve->order.flip;
    bool is_nan = (bits & sieve->order.magnitude) > sieve->order.infinity;
    return is_nan ? 0 : hk_order_at(sieve->order, sieve->width, number, 0);
}

HK_HD bool hk_sieve_passes(const hk_sieve *sieve, size_t i, uint64_t least_score, hk_span *key) {
    uint64_t score = hk_sieve_score(sieve, i);
    if (score < least_score) return false;
    hk_column_item(&sieve->chunk.keys, sieve->shape.key_bytes, sieve->chunk.n, i, key);
    return !sieve->has_bar || score > least_score ||
           hk_key_is_lower(sieve->shape.key, *key, hk_contender_key(sieve, &sieve->list.rows[sieve->k - 1]));
}

HK_HD void hk_copy_key(uint8_t *to, hk_span key) {
    for (size_t at = 0; at < key.length; at += sizeof(uint64_t))
        hk_store_word(to + at, hk_min(key.length - at, sizeof(uint64_t)), hk_load_word(key.data + at, key.length - at));
}

/* It counts first, so that a whole stretch claims its room at once. */
HK_HD void hk_sieve_sift(const hk_sieve *sieve, size_t first, size_t end) {
    uint64_t least_score = sieve->has_bar ? sieve->list.rows[sieve->k - 1].score : sieve->least_score;
    size_t count = 0, bytes = 0;
    hk_span key;
    for (size_t i = first; i < end; i++)
        if (hk_sieve_passes(sieve, i, least_score, &key)) count++, bytes += key.length;
    if (!count) return;
    size_t at = hk_atomic_fetch_add(&sieve->used[0], count), key_bytes = sieve->shape.key_bytes;
    size_t start = key_bytes ? at * key_bytes : hk_atomic_fetch_add(&sieve->used[1], bytes);
    for (size_t i = first; i < end; i++) {
        if (!hk_sieve_passes(sieve, i, least_score, &key)) continue;
        hk_contender row = {hk_sieve_score(sieve, i), hk_key_head(sieve->shape.key, key), start, key.length};
        sieve->list.rows[at++] = row;
        hk_copy_key(sieve->list.keys + start, key);
        start += key.length;
    }
}

/* Makes places `first` to `end` of the result of the two runs that start at `start`. */
HK_HD void hk_sieve_merge_runs(const hk_sieve *sieve, size_t start, size_t first, size_t end) {
    size_t most = hk_min(sieve->run, sieve->k), rest = sieve->list.count - start, middle = hk_min(sieve->run, rest);
    size_t lefts = hk_min(most, rest), rights = hk_min(most, rest - middle);
    const hk_contender *left = sieve->list.rows + start, *right = left + middle;
    end = hk_min(end, hk_min(lefts + rights, sieve->k));
    if (first >= end) return;
    size_t from_left = first - hk_min(first, rights);
    for (size_t past = hk_min(first, lefts); from_left < past;) {
        size_t half = from_left + (past - from_left) / 2;
        if (hk_contender_beats(sieve, &left[half], &right[first - half - 1]))
            from_left = half + 1;
        else
            past = half;
    }
    for (size_t at = first; at < end; at++) {
        size_t from_right = at - from_left;
        bool takes_left = from_right == rights ||
                          (from_left < lefts && hk_contender_beats(sieve, &left[from_left], &right[from_right]));
        sieve->next.rows[start + at] = *(takes_left ? &left[from_left] : &right[from_right]);
        from_left += takes_left;
    }
}

HK_HD void hk_sieve_pack(const hk_sieve *sieve, size_t i) {
    hk_contender row = sieve->list.rows[i];
    size_t start = sieve->offsets ? (size_t)sieve->offsets[i] : i * row.key_length;
    hk_copy_key(sieve->next.keys + start, hk_contender_key(sieve, &row));
    row.key_start = start;
    sieve->next.rows[i] = row;
}

HK_HD void hk_sieve_work(const hk_sieve *sieve, hk_sieve_step step, size_t first, size_t end) {
    switch (step) {
    case HK_SIEVE_SCORE:
        for (size_t i = first; i < end; i++) sieve->scores[i] = hk_sieve_score(sieve, i);
        break;
    case HK_SIEVE_SIFT: hk_sieve_sift(sieve, first, end); break;
    case HK_SIEVE_MERGE:
        for (size_t start = first & ~(2 * sieve->run - 1); start < end; start += 2 * sieve->run)
            hk_sieve_merge_runs(sieve, start, first - hk_min(first, start), end - start);
        break;
    case HK_SIEVE_MEASURE:
        for (size_t i = first; i < end; i++) sieve->offsets[i + 1] = (int64_t)sieve->list.rows[i].key_length;
        if (first == 0) sieve->offsets[0] = 0;
        break;
    default:
        for (size_t i = first; i < end; i++) hk_sieve_pack(sieve, i);
    }
}

typedef struct {
    size_t chunk_bytes;
    /* Takes a step for at least one item. */
    hk_status (*work)(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items);
} hk_sieve_backend;
HK_EXTERN const hk_sieve_backend hk_sieve_cpu, hk_sieve_cuda;

#endif

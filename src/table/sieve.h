/* The steps of a table's top-k, which run where the table is: sifting a chunk of it for the rows that beat a bar, and
 * ranking those that passed. Each step works a stretch of items at a time. */
#ifndef HK_TABLE_SIEVE_H
#define HK_TABLE_SIEVE_H

#include "device/isa.h"
#include "hash/slots.h"
#include "rows/key_order.h"
#include "topk/order.h"
#include "tree/cursor.h"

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
    HK_SIEVE_TIES,    /* the same with their tie scores */
    HK_SIEVE_SIFT,    /* the chunk's rows, onto the end of `list`, in no order */
    HK_SIEVE_COUNT,   /* each run of `list`, in no order, into its best k in `next` */
    HK_SIEVE_MERGE,   /* each two sorted runs of `list`, into their best k in `next` */
    HK_SIEVE_MEASURE, /* the keys of `list`, into the offsets after the first */
    HK_SIEVE_PACK,    /* `list` into `next`, with its keys end to end */
} hk_sieve_step;

/* What a call keeps on the device. */
typedef struct {
    uint64_t count, key_bytes; /* claimed in the list. What passes its room is not written. */
    uint64_t least_score, least_tie_score;
} hk_sieve_tally;

typedef struct {
    /* A chunk is the places from `first` on: a hash index's slots, or a tree's ranks. Of a tree, `source` has only a
     * shape and a store, and the chunk's payloads are copied out. */
    hk_hash source;
    const hk_tree *tree;
    size_t first;
    uint64_t *payloads;

    hk_key_type key;
    size_t key_bytes; /* 0 for strings */
    hk_order order;
    size_t width, column, k;
    uint64_t *scores;
    hk_sieve_tally *tally;
    bool breaks_ties; /* A row must also have the least tie score. */
    bool has_bar;     /* The first k of `list` are in order, and a row must beat the last of them. */
    hk_contenders list, next;
    size_t room, key_room; /* of the list */
    size_t run;            /* a power of two */
    int64_t *offsets;      /* of bytes keys */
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
    return hk_key_is_lower(sieve->key, hk_contender_key(sieve, a), hk_contender_key(sieve, b));
}

/* Item i of the chunk. A tree's have a word that counts as used. */
HK_HD hk_slot hk_sieve_slot(const hk_sieve *sieve, size_t i) {
    if (!sieve->payloads) return hk_slot_at(&sieve->source, sieve->first + i);
    hk_slot slot = {UINT64_MAX, sieve->payloads[i]};
    return slot;
}

HK_HD bool hk_sieve_has(const hk_sieve *sieve, hk_slot slot) {
    return sieve->payloads || hk_word_is_used(&sieve->source.layout, slot.word);
}

/* NaN scores 0, which no other float does, and so does an empty slot. Whether a slot is used is a coin toss, so an
 * empty one reads the store's first entry in place of a branch. */
HK_HD uint64_t hk_sieve_score(const hk_sieve *sieve, hk_slot slot) {
    const hk_hash *source = &sieve->source;
    size_t width = sieve->width, start = sieve->column * width;
    uint64_t used = 0 - (uint64_t)hk_sieve_has(sieve, slot), bits;
    if (source->shape.storage == HK_INLINE)
        bits = slot.payload >> 8 * start;
    else
        bits = hk_load_word(hk_store_entry(&source->shape, &source->layout.store, slot.payload & used).row.data + start,
                            width);
    uint64_t score = width == 1   ? hk_order8(sieve->order, (uint8_t)bits)
                     : width == 2 ? hk_order16(sieve->order, (uint16_t)bits)
                     : width == 4 ? hk_order32(sieve->order, (uint32_t)bits)
                                  : hk_order64(sieve->order, bits);
    return score & used & (0 - (uint64_t)((bits & sieve->order.magnitude) <= sieve->order.infinity));
}

/* Item i's score, in a pass that goes on to `end`. */
HK_HD uint64_t hk_sieve_next_score(const hk_sieve *sieve, size_t i, size_t end) {
#ifndef __CUDA_ARCH__
    enum { AHEAD = 96 };
    if (sieve->source.shape.storage != HK_INLINE) {
        const hk_hash *source = &sieve->source;
        hk_slot later = hk_sieve_slot(sieve, hk_min(i + AHEAD, end - 1));
        uint64_t payload = later.payload & (0 - (uint64_t)hk_sieve_has(sieve, later));
        __builtin_prefetch(hk_store_at(&source->shape, &source->layout.store, payload) + sieve->column * sieve->width,
                           0, 2);
    }
#endif
    return hk_sieve_score(sieve, hk_sieve_slot(sieve, i));
}

HK_HD uint64_t hk_sieve_least_score(const hk_sieve *sieve) {
    if (sieve->has_bar) return sieve->list.rows[sieve->k - 1].score;
    return hk_max(sieve->tally->least_score, sieve->order.infinity != 0);
}

/* Orders the rows that have the least score by their keys, or in a hash index by their heads; others come before or
 * after them all. */
HK_HD uint64_t hk_sieve_tie_score(const hk_sieve *sieve, size_t i) {
    hk_slot slot = hk_sieve_slot(sieve, i);
    uint64_t score = hk_sieve_score(sieve, slot), least = hk_sieve_least_score(sieve), word;
    if (score != least || !hk_sieve_has(sieve, slot)) return score > least ? UINT64_MAX : 0;
    size_t place = sieve->first + i;
    return ~(sieve->tree ? place : hk_key_head(sieve->key, hk_slot_key(&sieve->source, place, slot, &word)));
}

/* For an item with at least the least score: the bytes of its key if it passes, else SIZE_MAX. */
HK_HD size_t hk_sieve_judge(const hk_sieve *sieve, size_t i) {
    hk_slot slot = hk_sieve_slot(sieve, i);
    if (!hk_sieve_has(sieve, slot)) return SIZE_MAX;
    if (sieve->breaks_ties && hk_sieve_tie_score(sieve, i) < sieve->tally->least_tie_score) return SIZE_MAX;
    if (sieve->tree) return sieve->key_bytes;
    uint64_t word;
    hk_span key = hk_slot_key(&sieve->source, sieve->first + i, slot, &word);
    const hk_contender *bar = sieve->has_bar ? &sieve->list.rows[sieve->k - 1] : NULL;
    bool ties = bar && hk_sieve_score(sieve, slot) == bar->score;
    return ties && !hk_key_is_lower(sieve->key, key, hk_contender_key(sieve, bar)) ? SIZE_MAX : key.length;
}

/* Item i's key. `words` is room for it. In a tree `cursor` starts as zero, and the items must rise. */
HK_HD hk_span hk_sieve_key(const hk_sieve *sieve, size_t i, hk_slot slot, hk_cursor *cursor, uint64_t *words) {
    const hk_tree *tree = sieve->tree;
    size_t place = sieve->first + i;
    if (!tree) return hk_slot_key(&sieve->source, place, slot, words);
    *cursor = cursor->leaf ? hk_cursor_skip(tree, *cursor, place - cursor->rank) : hk_tree_select(tree, place);
    hk_tree_key_store(tree->words, sieve->key, words, 0, hk_node_key(tree, cursor->leaf, (unsigned)cursor->pos));
    hk_span key = {(uint8_t *)words, sieve->key_bytes};
    return key;
}

HK_HD void hk_copy_key(uint8_t *to, hk_span key) {
    for (size_t at = 0; at < key.length; at += sizeof(uint64_t))
        hk_store_word(to + at, hk_min(key.length - at, sizeof(uint64_t)), hk_load_word(key.data + at, key.length - at));
}

/* Puts on the list those of some items that beat the bar. They are `first` plus each of `near`, which it spoils, and
 * none scores less than the least. They claim their room at once. */
HK_HD void hk_sieve_admit(const hk_sieve *sieve, size_t first, uint16_t *near, size_t n) {
    size_t count = 0, bytes = 0;
    for (size_t j = 0; j < n; j++) {
        size_t length = hk_sieve_judge(sieve, first + near[j]);
        if (length == SIZE_MAX) continue;
        near[count++] = near[j];
        bytes += length;
    }
    if (!count || hk_atomic_load(&sieve->tally->count) > sieve->room) return;
    size_t at = hk_atomic_fetch_add(&sieve->tally->count, count);
    size_t start = sieve->key_bytes ? at * sieve->key_bytes : hk_atomic_fetch_add(&sieve->tally->key_bytes, bytes);
    if (at + count > sieve->room || start + bytes > sieve->key_room) return;
    hk_cursor cursor = {0};
    uint64_t words[2];
    for (size_t j = 0; j < count; j++) {
        hk_slot slot = hk_sieve_slot(sieve, first + near[j]);
        hk_span key = hk_sieve_key(sieve, first + near[j], slot, &cursor, words);
        hk_contender row = {hk_sieve_score(sieve, slot), hk_key_head(sieve->key, key), start, key.length};
        sieve->list.rows[at++] = row;
        hk_copy_key(sieve->list.keys + start, key);
        start += key.length;
    }
}

#ifdef __CUDACC__
enum { HK_SIEVE_STRETCH = 4 };
#else
enum { HK_SIEVE_STRETCH = 4096 };
#endif

/* Few pass, so a run of items is first only asked whether any does, in a loop that vectorises. */
HK_HD void hk_sieve_sift(const hk_sieve *sieve, size_t first, size_t end) {
    enum { RUN = 64 };
    uint64_t least = hk_sieve_least_score(sieve);
    uint16_t near[HK_SIEVE_STRETCH];
    size_t n = 0;
    for (size_t start = first; start < end; start += RUN) {
        size_t stop = hk_min(start + RUN, end);
        uint64_t passes = 0;
        for (size_t i = start; i < stop; i++) passes += hk_sieve_next_score(sieve, i, end) >= least;
        for (size_t i = start; passes && i < stop; i++) {
            near[n] = (uint16_t)(i - first);
            n += hk_sieve_score(sieve, hk_sieve_slot(sieve, i)) >= least;
        }
    }
    if (n) hk_sieve_admit(sieve, first, near, n);
}

/* Row i's place in its run is the number of rows there that beat it. */
HK_HD void hk_sieve_count(const hk_sieve *sieve, size_t i) {
    const hk_contender *rows = sieve->list.rows, own = rows[i];
    size_t start = i & ~(sieve->run - 1), end = hk_min(start + sieve->run, sieve->list.count), place = 0, alike = 0;
    for (size_t j = start; j < end; j++) {
        place += (rows[j].score > own.score) | ((rows[j].score == own.score) & (rows[j].head < own.head));
        alike += (rows[j].score == own.score) & (rows[j].head == own.head);
    }
    if (alike > 1) place = 0; /* Whole keys must then be compared, which the loop above is quicker without. */
    for (size_t j = start; alike > 1 && j < end; j++) place += hk_contender_beats(sieve, &rows[j], &own);
    if (place < sieve->k) sieve->next.rows[start + place] = own;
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

/* For at most HK_SIEVE_STRETCH items. */
HK_HD void hk_sieve_work(const hk_sieve *sieve, hk_sieve_step step, size_t first, size_t end) {
    switch (step) {
    case HK_SIEVE_SCORE:
        for (size_t i = first; i < end; i++) sieve->scores[i] = hk_sieve_next_score(sieve, i, end);
        break;
    case HK_SIEVE_TIES:
        for (size_t i = first; i < end; i++) sieve->scores[i] = hk_sieve_tie_score(sieve, i);
        break;
    case HK_SIEVE_SIFT: hk_sieve_sift(sieve, first, end); break;
    case HK_SIEVE_COUNT:
        for (size_t i = first; i < end; i++) hk_sieve_count(sieve, i);
        break;
    case HK_SIEVE_MERGE:
        for (size_t start = first & ~(2 * sieve->run - 1); start < end; start += 2 * sieve->run)
            hk_sieve_merge_runs(sieve, start, first - hk_min(first, start), end - start);
        break;
    case HK_SIEVE_MEASURE:
        for (size_t i = first; i < end; i++) sieve->offsets[i + 1] = (int64_t)sieve->list.rows[i].key_length;
        break;
    default:
        for (size_t i = first; i < end; i++) hk_sieve_pack(sieve, i);
    }
}

/* Takes a step for at least one item. */
typedef hk_status hk_sieve_call(hk_queue queue, const hk_sieve *sieve, hk_sieve_step step, size_t items);
#ifndef __CUDACC__
HK_ISA_DECLARE(hk_sieve_call, hk_sieve_on_cpu);
#endif

typedef struct {
    size_t chunk_bytes;
    size_t counted_run; /* A power of two. Runs of this length are sorted by counting, and longer ones by merging. */
    hk_sieve_call *work;
} hk_sieve_backend;
HK_EXTERN const hk_sieve_backend hk_sieve_cpu, hk_sieve_cuda;

#endif

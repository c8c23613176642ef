/* Rows are dealt by their key's hash into groups that fit in the cache, and each group is searched alone. That takes a
 * fraction of the time and memory of putting them into a table. */
#include "cli/repeats.h"

#include "base/mix.h"
#include "cli/deal.h"
#include <stdatomic.h>
#include <xxhash.h>

/* An entry is the low bits of a key's hash, above its row's number plus 1. The hash's high bits choose the group. */
enum { ROW_BITS = 38, GROUP_ROWS = 16384, MAX_GROUPS = 2048 };

typedef struct {
    hk_sheet *sheet;
    bool text_keys, text_values;
    uint64_t seed;
    hk_deal deal;
    uint64_t *entries; /* By group, and within that by row. */
    bool *drop;
    atomic_bool has_drops;
    hk_buffer slots[HK_MAX_THREADS];
} search;

/* A text key's word is its hash. */
static inline uint64_t hash_key(const uint64_t *keys, size_t words, uint64_t seed, size_t row) {
    uint64_t hash = hk_mix(keys[row * words] ^ seed);
    return words == 1 ? hash : hk_mix(hash ^ keys[row * words + 1]);
}

static void count_hand(void *context, size_t hand) {
    const search *d = context;
    const size_t words = d->sheet->key_count, groups = d->deal.groups;
    const uint64_t seed = d->seed;
    size_t *counts = hk_hand_places(&d->deal, hand);
    for (size_t i = hk_hand_start(&d->deal, hand); i < hk_hand_start(&d->deal, hand + 1); i++) {
        const hk_piece *piece = hk_piece_at(d->sheet, i), own = *piece;
        for (size_t row = 0; d->text_keys && row < own.rows; row++) {
            hk_text text = hk_text_at(&piece->columns->texts, row);
            own.keys[row] = XXH3_64bits_withSeed(text.data, text.size, seed);
        }
        for (size_t row = 0; row < own.rows; row++) counts[hk_mul_high(hash_key(own.keys, words, seed, row), groups)]++;
    }
}

static void deal_hand(void *context, size_t hand) {
    const search *d = context;
    const size_t words = d->sheet->key_count, groups = d->deal.groups;
    const uint64_t seed = d->seed;
    size_t *next = hk_hand_places(&d->deal, hand);
    uint64_t *entries = d->entries;
    for (size_t i = hk_hand_start(&d->deal, hand); i < hk_hand_start(&d->deal, hand + 1); i++) {
        const hk_piece own = *hk_piece_at(d->sheet, i);
        for (size_t row = 0; row < own.rows; row++) {
            uint64_t hash = hash_key(own.keys, words, seed, row);
            uint64_t *entry = entries + next[hk_mul_high(hash, groups)]++;
            *entry = hash << ROW_BITS | (own.first_row + row + 1);
            __builtin_prefetch(entry + 8, 1);
        }
    }
}

static inline size_t row_of(uint64_t entry) { return (entry & ((1ull << ROW_BITS) - 1)) - 1; }

static bool same_key(const search *d, size_t a_row, size_t b_row) {
    const hk_piece *a = hk_piece_of(d->sheet, &a_row), *b = hk_piece_of(d->sheet, &b_row);
    if (d->text_keys)
        return hk_text_equal(hk_text_at(&a->columns->texts, a_row), hk_text_at(&b->columns->texts, b_row));
    size_t words = d->sheet->key_count;
    return memcmp(a->keys + a_row * words, b->keys + b_row * words, words * sizeof *a->keys) == 0;
}

static inline void prefetch_key(const search *d, size_t row) {
    const hk_piece *piece = hk_piece_of(d->sheet, &row);
    __builtin_prefetch(d->text_keys ? (const void *)(piece->columns->texts.offsets + row)
                                    : piece->keys + row * d->sheet->key_count);
}

/* Goes from the end of the file to its start, so the first row met of a key is the one that stays. */
static hk_status search_group(void *context, size_t group, size_t worker) {
    enum { SLOTS_AN_ENTRY = 4, AHEAD = 16, MANY_DROPS = 64 };
    search *d = context;
    const uint64_t *first = d->entries + hk_group_start(&d->deal, group);
    const uint64_t *entry = d->entries + hk_group_start(&d->deal, group + 1);
    /* A group far above the mean has one key many times over, and needs no more free slots for that. */
    size_t count = (size_t)(entry - first);
    size_t size = hk_max(SLOTS_AN_ENTRY * hk_min(count, 2 * d->sheet->rows / d->deal.groups), count) + 1;
    HK_TRY(hk_buffer_resize(&d->slots[worker], size * sizeof *entry));
    uint64_t *slots = memset(d->slots[worker].data, 0, size * sizeof *entry);
    size_t drops = 0;
    while (entry > first) {
        if (drops > MANY_DROPS && entry - first > AHEAD) prefetch_key(d, row_of(entry[-AHEAD]));
        uint64_t own = *--entry, *slot = slots + hk_mul_high(own >> ROW_BITS << ROW_BITS, size);
        while (*slot && ((*slot ^ own) >> ROW_BITS || !same_key(d, row_of(*slot), row_of(own))))
            slot = slot + 1 < slots + size ? slot + 1 : slots;
        if (*slot) {
            d->drop[row_of(own)] = true;
            drops++;
        } else {
            *slot = own;
        }
    }
    if (drops) d->has_drops = true;
    return HK_OK;
}

static void drop_texts(hk_bytes *texts, const bool *drop, size_t rows) {
    size_t kept = 0;
    for (size_t row = 0; row < rows; row++) {
        if (drop[row]) continue;
        hk_text text = hk_text_at(texts, row);
        memmove((char *)texts->data + texts->offsets[kept], text.data, text.size);
        texts->offsets[kept + 1] = texts->offsets[kept] + (int64_t)text.size;
        kept++;
    }
    texts->size = (size_t)texts->offsets[kept];
}

static void drop_words(uint64_t *words, size_t each, const bool *drop, size_t rows) {
    for (size_t row = 0, kept = 0; row < rows; kept += !drop[row++])
        for (size_t i = 0; i < each; i++) words[kept * each + i] = words[row * each + i];
}

static void drop_rows(void *context, size_t i) {
    const search *d = context;
    const hk_sheet *sheet = d->sheet;
    hk_piece *piece = hk_piece_at(sheet, i);
    const bool *drop = d->drop + piece->first_row;
    size_t dropped = hk_text_count((hk_text){(const char *)drop, piece->rows}, true);
    if (!dropped) return;
    if (d->text_keys) drop_texts(&piece->columns->texts, drop, piece->rows);
    if (d->text_values) drop_texts(&piece->columns[sheet->key_count].texts, drop, piece->rows);
    drop_words(piece->keys, sheet->key_count, drop, piece->rows);
    drop_words(piece->values, sheet->value_count, drop, piece->rows);
    piece->rows -= dropped;
}

static hk_status find_repeats(search *d, hk_arena *arena) {
    HK_TRY(hk_arena_take(arena, d->sheet->rows, sizeof *d->entries, &d->entries));
    HK_TRY(hk_arena_take(arena, d->sheet->rows, sizeof *d->drop, &d->drop));
    hk_parallel_touch(d->entries, d->sheet->rows * sizeof *d->entries);
    HK_TRY(hk_deal_rows(&d->deal, count_hand, deal_hand, d, arena));
    return hk_in_parallel(d->deal.groups, search_group, d);
}

hk_status hk_drop_repeats(hk_sheet *sheet, const hk_table_options *options) {
    search d = {.sheet = sheet,
                .text_keys = options->key == HK_KEY_BYTES,
                .text_values = options->dtype == HK_BYTES,
                .seed = hk_mix(hk_now_ns()), /* Unknown to whoever wrote the file. */
                .deal = {sheet, .groups = hk_min(hk_ceil_div(sheet->rows, GROUP_ROWS), MAX_GROUPS)}};
    hk_arena arena = {0};
    hk_status status = find_repeats(&d, &arena);
    if (status == HK_OK && d.has_drops) hk_parallel(hk_piece_count(sheet), drop_rows, &d);
    for (size_t i = 0; i < HK_MAX_THREADS; i++) hk_buffer_free(&d.slots[i]);
    hk_arena_free(&arena);
    return status;
}

size_t hk_rows_kept(const hk_sheet *sheet, size_t rows) {
    size_t kept = 0;
    for (size_t i = 0; i < hk_piece_count(sheet) && hk_piece_at(sheet, i)->first_row < rows; i++)
        kept += hk_piece_at(sheet, i)->rows;
    return kept;
}

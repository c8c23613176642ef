/* Rows are dealt by their key's hash into groups that fit in the cache, and each group is searched alone. That takes a
 * fraction of the time and memory of putting them into a table. */
#include "cli/repeats.h"

#include "base/mix.h"
#include <xxhash.h>

enum { GROUP_ROWS = 16384, MAX_GROUPS = 1024, RECENT_ENTITIES = 4096 };

static void drop_texts(hk_strings *texts, const bool *drop) {
    int64_t *offsets = (int64_t *)texts->offsets.data;
    size_t kept = 0;
    for (size_t row = 0; row < texts->count; row++) {
        if (drop[row]) continue;
        hk_text text = hk_field(texts, row);
        memmove(texts->data.data + offsets[kept], text.data, text.size);
        offsets[kept + 1] = offsets[kept] + (int64_t)text.size;
        kept++;
    }
    texts->count = kept;
    texts->data.size = (size_t)offsets[kept];
}

/* Leaves at least one of each text. Most files name a few entities over and over. */
static hk_status identify_entities(void *context, size_t i) {
    hk_piece *piece = hk_piece_at(context, i);
    hk_cells *cells = piece->columns;
    if (!piece->rows) return HK_OK;
    bool *seen;
    HK_TRY(hk_buffer_resize(&cells->words, piece->rows * sizeof(int64_t)));
    HK_TRY(hk_malloc(piece->rows, sizeof *seen, &seen));
    uint32_t recent[RECENT_ENTITIES] = {0};
    for (uint32_t row = 0; row < piece->rows; row++) {
        hk_text text = hk_field(&cells->texts, row);
        uint64_t id = (uint64_t)hk_entity_id(text.data, text.size);
        ((uint64_t *)cells->words.data)[row] = id;
        seen[row] = row && hk_text_equal(text, hk_field(&cells->texts, recent[id % RECENT_ENTITIES]));
        recent[id % RECENT_ENTITIES] = row;
    }
    drop_texts(&cells->texts, seen);
    free(seen);
    return HK_OK;
}

hk_status hk_name_entities(hk_sheet *sheet, hk_table *table) {
    HK_TRY(hk_in_parallel(hk_piece_count(sheet), identify_entities, sheet));
    for (size_t i = 0; i < hk_piece_count(sheet); i++) {
        hk_strings *texts = &hk_piece_at(sheet, i)->columns->texts;
        hk_bytes view = hk_strings_view(texts);
        int64_t *ids;
        HK_TRY(hk_malloc(texts->count, sizeof *ids, &ids));
        hk_status status = hk_table_name_entities(table, &view, texts->count, ids);
        free(ids);
        hk_strings_free(texts);
        HK_TRY(status);
    }
    return HK_OK;
}

typedef struct {
    uint32_t hash, row;
} entry;

/* A piece's rows: group g's are entries[starts[g]] up to entries[starts[g + 1]], the latest first. One allocation. */
typedef struct {
    entry *entries;
    uint32_t *starts;
    bool *drop;
} hand;

typedef struct {
    hk_sheet *sheet;
    size_t key_count, groups;
    uint64_t seed;
    hand *hands;
} deal;

static inline uint64_t word_at(const hk_cells *cells, size_t row) { return ((const uint64_t *)cells->words.data)[row]; }

static inline uint64_t hash_key(const deal *d, const hk_cells *keys, size_t row) {
    if (!keys->words.data) {
        hk_text text = hk_field(&keys->texts, row);
        return XXH3_64bits_withSeed(text.data, text.size, d->seed);
    }
    uint64_t hash = hk_mix(word_at(keys, row) ^ d->seed);
    return d->key_count == 1 ? hash : hk_mix(hash ^ word_at(keys + 1, row));
}

static bool same_key(const deal *d, const hk_cells *a, size_t a_row, const hk_cells *b, size_t b_row) {
    if (!a->words.data) return hk_text_equal(hk_field(&a->texts, a_row), hk_field(&b->texts, b_row));
    return word_at(a, a_row) == word_at(b, b_row) &&
           (d->key_count == 1 || word_at(a + 1, a_row) == word_at(b + 1, b_row));
}

static hk_status deal_piece(void *context, size_t i) {
    const deal *d = context;
    const hk_piece *piece = hk_piece_at(d->sheet, i);
    hand *h = &d->hands[i];
    size_t rows = piece->rows, groups = d->groups;
    HK_TRY(hk_malloc(rows * (sizeof(entry) + sizeof(bool)) + (groups + 1) * sizeof(uint32_t), 1, &h->entries));
    h->starts = (uint32_t *)(h->entries + rows);
    h->drop = (bool *)(h->starts + groups + 1);
    memset(h->starts, 0, (groups + 1) * sizeof(uint32_t) + rows * sizeof(bool));
    uint64_t *hashes;
    HK_TRY(hk_malloc(rows, sizeof *hashes, &hashes));
    for (size_t row = 0; row < rows; row++)
        h->starts[hk_mul_high(hashes[row] = hash_key(d, piece->columns, row), groups)]++;
    for (size_t group = 1; group <= groups; group++) h->starts[group] += h->starts[group - 1];
    for (uint32_t row = 0; row < rows; row++)
        h->entries[--h->starts[hk_mul_high(hashes[row], groups)]] = (entry){(uint32_t)hashes[row], row};
    free(hashes);
    return HK_OK;
}

/* Goes from the end of the file to its start, so the first row met of a key is the one that stays. */
static hk_status search_group(void *context, size_t group) {
    const deal *d = context;
    size_t pieces = hk_piece_count(d->sheet), size = 1;
    for (size_t i = 0; i < pieces; i++) size += 3 * (size_t)(d->hands[i].starts[group + 1] - d->hands[i].starts[group]);
    struct slot {
        const hk_cells *keys;
        entry entry;
    } *slots = calloc(size, sizeof *slots);
    if (!slots) return HK_ENOMEM;
    for (size_t i = pieces; i--;) {
        const hk_cells *keys = hk_piece_at(d->sheet, i)->columns;
        const hand *h = &d->hands[i];
        for (const entry *e = h->entries + h->starts[group]; e < h->entries + h->starts[group + 1]; e++) {
            struct slot *slot = slots + hk_mul_high((uint64_t)e->hash << 32, size);
            while (slot->keys &&
                   (slot->entry.hash != e->hash || !same_key(d, keys, e->row, slot->keys, slot->entry.row)))
                slot = slot + 1 < slots + size ? slot + 1 : slots;
            if (slot->keys)
                h->drop[e->row] = true;
            else
                *slot = (struct slot){keys, *e};
        }
    }
    free(slots);
    return HK_OK;
}

static hk_status drop_rows(void *context, size_t i) {
    const deal *d = context;
    hk_piece *piece = hk_piece_at(d->sheet, i);
    const bool *drop = d->hands[i].drop;
    size_t dropped = hk_text_count((hk_text){(const char *)drop, piece->rows}, true);
    for (hk_cells *cells = piece->columns; dropped && cells < piece->columns + d->sheet->names->count; cells++) {
        uint64_t *words = (uint64_t *)cells->words.data;
        if (!words) drop_texts(&cells->texts, drop);
        for (size_t row = 0, kept = 0; words && row < piece->rows; kept += !drop[row++]) words[kept] = words[row];
    }
    piece->rows -= dropped;
    return HK_OK;
}

hk_status hk_drop_repeats(hk_sheet *sheet, size_t key_count, size_t *dropped) {
    size_t pieces = hk_piece_count(sheet);
    deal d = {.sheet = sheet,
              .key_count = key_count,
              .groups = hk_min(hk_ceil_div(sheet->rows, GROUP_ROWS), MAX_GROUPS),
              .seed = hk_mix(hk_now_ns()), /* Unknown to whoever wrote the file. */
              .hands = calloc(pieces, sizeof *d.hands)};
    if (!d.hands) return hk_fail(HK_ENOMEM, "out of host memory");
    hk_status status = hk_in_parallel(pieces, deal_piece, &d);
    if (status == HK_OK) status = hk_in_parallel(d.groups, search_group, &d);
    if (status == HK_OK) status = hk_in_parallel(pieces, drop_rows, &d);
    *dropped = sheet->rows;
    for (size_t i = 0; i < pieces; i++) {
        *dropped -= hk_piece_at(sheet, i)->rows;
        free(d.hands[i].entries);
    }
    sheet->rows -= *dropped;
    free(d.hands);
    return status;
}

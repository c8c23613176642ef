#include "cli/scribe.h"

#include "cli/repeats.h"

/* One writes at a time, and making a piece ready takes up to twice as long. */
enum { MOST_THREADS = 3 };

static hk_items items_of(const hk_column *columns, const hk_piece *piece) {
    size_t key_count = columns->sheet->key_count;
    bool text_keys = key_count == 1 && columns->type == HK_AS_TEXT, text_rows = columns[key_count].type == HK_AS_TEXT;
    return (hk_items){text_keys ? (const void *)&piece->columns->texts : piece->keys,
                      text_rows ? (const void *)&piece->columns[key_count].texts : piece->values, piece->rows};
}

static bool write_early(void *context, hk_piece *piece, size_t number, size_t worker, hk_arena *arena) {
    hk_scribe *scribe = context;
    if (!piece->rows) return hk_pour(&scribe->outlet, number, HK_OK, (hk_items){0}) == HK_OK;
    hk_status status = hk_settle_copy(scribe->columns, piece, arena, &scribe->copies[worker]);
    hk_piece *copy = status == HK_OK ? (hk_piece *)scribe->copies[worker].data : piece;
    bool has_entities = status == HK_OK && hk_has_entities(scribe->columns);
    for (size_t row = 0; has_entities && row < copy->rows; row++) {
        hk_text name = hk_text_at(&copy->columns->texts, row);
        copy->keys[2 * row] = (uint64_t)hk_entity_id(name.data, name.size);
    }
    return hk_pour(&scribe->outlet, number, status, items_of(scribe->columns, copy)) == HK_OK;
}

hk_sheet_follower hk_scribe_follower(hk_scribe *scribe) {
    return (hk_sheet_follower){write_early, scribe, hk_min(hk_ceil_div(hk_thread_count(), 4), MOST_THREADS)};
}

bool hk_scribe_was_right(const hk_scribe *scribe, const hk_sheet *sheet) {
    return scribe->outlet.failure.status == HK_OK && hk_rows_kept(sheet, scribe->outlet.rows) == scribe->outlet.rows;
}

static void fetch(const void *data, size_t bytes) {
    enum { LINE_BYTES = 64, MOST_BYTES = 1 << 20, TO_SECOND_LEVEL = 2 };
    for (size_t at = 0; at < hk_min(bytes, MOST_BYTES); at += LINE_BYTES)
        __builtin_prefetch((const char *)data + at, 0, TO_SECOND_LEVEL);
}

static void fetch_array(const void *array, const uint64_t *words, size_t width, size_t n) {
    if (array == words) return fetch(words, n * width * sizeof *words);
    const hk_bytes *texts = array;
    fetch(texts->offsets, n * sizeof *texts->offsets);
    fetch(texts->data, texts->size);
}

typedef struct {
    hk_scribe *scribe;
    const hk_sheet *sheet;
    size_t first;
} rest_of_sheet;

static hk_status write_settled(void *context, size_t i, size_t worker) {
    (void)worker;
    const rest_of_sheet *job = context;
    const hk_piece *piece = hk_piece_at(job->sheet, job->first + i);
    hk_items items = items_of(job->scribe->columns, piece);
    fetch_array(items.keys, piece->keys, job->sheet->key_count, items.n);
    fetch_array(items.rows, piece->values, job->sheet->value_count, items.n);
    return hk_pour(&job->scribe->outlet, i, HK_OK, items);
}

hk_status hk_scribe_finish(hk_scribe *scribe, const hk_sheet *sheet) {
    rest_of_sheet job = {scribe, sheet, 0};
    while (job.first < hk_piece_count(sheet) && hk_piece_at(sheet, job.first)->first_row < scribe->outlet.rows)
        job.first++;
    scribe->outlet.turn = 0;
    scribe->outlet.expected_rows = sheet->rows;
    return hk_on_threads(MOST_THREADS, hk_piece_count(sheet) - job.first, write_settled, &job);
}

void hk_scribe_free(hk_scribe *scribe) {
    for (size_t i = 0; i < HK_MAX_THREADS; i++) hk_buffer_free(&scribe->copies[i]);
}

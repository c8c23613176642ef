#include "cli/cells.h"

#include "base/dtype.h"
#include "cli/plain.h"
#include "cli/runs.h"
#include <math.h>

/* A cell's shape, and its word until the column is settled:
 *   that of a plain number                       its digits
 *   TIME plus the form of a plain time           the time
 *   EMPTY, NA                                    NaN
 *   IRREGULAR, and the text is kept              a time, a float64, or nothing */
enum { TIME = 2 * HK_SHAPE_NEGATIVE, EMPTY = TIME + HK_PLAIN_TIME_FORMS, NA, IRREGULAR };
static_assert((int)IRREGULAR < HK_SHAPE_NOT_PLAIN, "a shape is a byte");

enum { SPARE_BYTES = HK_TIME_TEXT_BYTES };
static_assert((int)HK_NUMBER_TEXT_BYTES <= SPARE_BYTES, "one buffer spells both");

static bool says_missing(hk_text text) {
    static const char *const words[] = {"na", "n/a", "nan", "null", "#n/a", "-nan", "<na>"};
    if (text.size > 4 || hk_is_digit(text.data[text.size - 1])) return false;
    for (size_t i = 0; i < HK_COUNT(words); i++)
        if (hk_text_is(text, words[i])) return true;
    return false;
}

static inline unsigned number_traits(unsigned traits) {
    return HK_CELL_NUMBER | traits | (traits & HK_NUMBER_INT64 ? 0 : HK_CELL_NOT_INT64) |
           (traits & HK_NUMBER_UINT64 ? 0 : HK_CELL_NOT_UINT64);
}

static unsigned time_traits(hk_text text, hk_time_verdict verdict) {
    if (verdict == HK_TIME_OK) return HK_CELL_TIME;
    hk_date_order shown = verdict == HK_TIME_NO_ORDER ? hk_shown_date_order(text) : HK_DATES_UNKNOWN;
    return HK_CELL_BAD_TIME | (shown == HK_DATES_DMY ? HK_CELL_DAY_FIRST : 0) |
           (shown == HK_DATES_MDY ? HK_CELL_MONTH_FIRST : 0);
}

/* All of a cell's traits but HK_CELL_NOT_UTF8. */
static unsigned examine(const hk_column *column, hk_text text, uint64_t *word) {
    hk_number number;
    text = hk_text_trim_unseen(text);
    *word = hk_double_bits(NAN);
    if (!text.size) return HK_CELL_EMPTY;
    if (says_missing(text)) return HK_CELL_NA;
    hk_time_verdict verdict =
        column->is_key ? hk_parse_time(text, column->order, false, (int64_t *)word) : HK_TIME_NONE;
    if (verdict != HK_TIME_NONE) return time_traits(text, verdict);
    if (!hk_parse_number(text, column->mark, &number)) return HK_CELL_TEXT;
    *word = hk_double_bits(number.real);
    return number_traits(number.traits);
}

/* Spares most words the examination: they can be neither NA, infinity nor a date. */
static inline bool is_plainly_text(hk_text text, bool may_be_time) {
    if (!text.size || !hk_is_letter(*text.data) || (*text.data | ' ') == 'i' || (*text.data | ' ') == 'n') return false;
    return !may_be_time || text.size < sizeof "May 1 2024" - 1 || !hk_starts_with_date_word(text);
}

static unsigned encoding_traits(hk_text text) { return hk_utf8_prefix(text) < text.size ? HK_CELL_NOT_UTF8 : 0; }

/* Keeps the irregular cells' texts, and checks their encoding. */
static hk_status keep_texts(const hk_text *texts, size_t n, hk_cells *cells, hk_arena *arena) {
    hk_bytes kept = cells->texts;
    HK_TRY(hk_arena_take(arena, cells->text_count + 1, sizeof *kept.offsets, &kept.offsets));
    HK_TRY(hk_arena_take(arena, kept.size, 1, &kept.data));
    for (size_t row = 0, i = 0, at = 0; row < n; row++) {
        if (cells->shapes[row] != IRREGULAR) continue;
        memcpy((char *)kept.data + at, texts[row].data, texts[row].size);
        kept.offsets[++i] = (int64_t)(at += texts[row].size);
    }
    cells->texts = kept;
    if (hk_text_is_ascii((hk_text){kept.data, kept.size})) return HK_OK;
    for (size_t i = 0; i < cells->text_count; i++) cells->traits |= encoding_traits(hk_text_at(&kept, i));
    return HK_OK;
}

typedef struct {
    unsigned traits;
    size_t numbers, times, texts, irregular, irregular_bytes;
} tally;

/* A cell that is not a plain number. Returns its shape. */
static inline unsigned read_other(const hk_column *column, hk_text text, uint64_t *word, tally *seen) {
    unsigned form, traits = HK_CELL_TEXT;
    if (!text.size) {
        seen->traits |= HK_CELL_EMPTY;
        *word = hk_double_bits(NAN);
        return EMPTY;
    }
    if (column->is_key && hk_parse_plain_time(text, (int64_t *)word, &form)) {
        seen->traits |= HK_CELL_TIME;
        seen->times++;
        return TIME + form;
    }
    if (!is_plainly_text(text, column->is_key)) traits = examine(column, text, word);
    seen->traits |= traits;
    seen->numbers += !!(traits & HK_CELL_NUMBER);
    seen->times += !!(traits & (HK_CELL_TIME | HK_CELL_BAD_TIME));
    seen->texts += !!(traits & HK_CELL_TEXT);
    if (text.size == 2 && memcmp(text.data, "NA", 2) == 0) return NA;
    seen->irregular++;
    seen->irregular_bytes += text.size;
    return IRREGULAR;
}

/* Where a piece's first and last cells are, looking for plain numbers would waste time. */
static bool is_word(const hk_column *column, hk_text text) {
    return examine(column, text, &(uint64_t){0}) & HK_CELL_WORDS;
}

static hk_status read_cells(hk_column *column, const hk_text *texts, hk_piece *piece, hk_arena *arena) {
    const hk_column own = {.mark = column->mark, .order = column->order, .is_key = column->is_key};
    const size_t n = piece->rows;
    hk_cells *cells = &piece->columns[column->index];
    hk_words words = hk_words_of(column->sheet, piece, column->index);
    uint8_t *shapes = cells->shapes;
    hk_plain_tally plain = {0};
    if (is_word(&own, texts[0]) && is_word(&own, texts[n - 1]))
        memset(shapes, HK_SHAPE_NOT_PLAIN, n);
    else
        plain = HK_ISA_PICK(hk_read_plain)(texts, n, own.mark, words.first, words.stride, shapes);
    tally seen = {.numbers = plain.count, .traits = plain.count ? plain.some | number_traits(plain.all) : 0};
    for (size_t row = 0; plain.count < n && row < n; row++)
        if (shapes[row] == HK_SHAPE_NOT_PLAIN)
            shapes[row] = (uint8_t)read_other(&own, texts[row], &words.first[row * words.stride], &seen);
    cells->traits = seen.traits;
    if (cells->text_count < n) {
        cells->text_count = seen.irregular;
        cells->texts.size = seen.irregular_bytes;
        if (seen.irregular) HK_TRY(keep_texts(texts, n, cells, arena));
    }
    __atomic_fetch_or(&column->traits, cells->traits, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->numbers, seen.numbers, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->times, seen.times, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->texts, seen.texts, __ATOMIC_RELAXED);
    return HK_OK;
}

hk_status hk_read_cells(void *context, size_t column, const hk_text *texts, hk_piece *piece, hk_arena *arena) {
    HK_TRY(hk_arena_take(arena, piece->rows, 1, &piece->columns[column].shapes));
    return read_cells((hk_column *)context + column, texts, piece, arena);
}

/* Goes through the texts of a piece's column. */
typedef struct {
    const hk_cells *cells;
    hk_words words;
    char mark;
    bool has_every_text;
    size_t row, kept; /* The next cell, and the irregular ones before it. */
    char spare[SPARE_BYTES];
} speller;

static speller speller_at(const hk_column *column, const hk_piece *piece, size_t row) {
    const hk_cells *cells = &piece->columns[column->index];
    speller s = {.cells = cells,
                 .words = hk_words_of(column->sheet, piece, column->index),
                 .mark = column->mark,
                 .has_every_text = cells->text_count == piece->rows,
                 .row = row};
    s.kept = s.has_every_text ? row : hk_text_count((hk_text){(const char *)cells->shapes, row}, (char)IRREGULAR);
    return s;
}

static hk_text spell_next(speller *s) {
    unsigned shape = s->cells->shapes[s->row];
    uint64_t word = s->words.first[s->row++ * s->words.stride];
    if (s->has_every_text || shape == IRREGULAR) return hk_text_at(&s->cells->texts, s->kept++);
    if (shape >= EMPTY) return hk_text_of(shape == NA ? "NA" : "");
    return (hk_text){s->spare, shape >= TIME ? hk_spell_plain_time((int64_t)word, shape - TIME, s->spare)
                                             : hk_spell_plain(hk_plain_of(word, shape), s->mark, s->spare)};
}

static hk_status spell_texts(const hk_column *column, hk_piece *piece, hk_arena *arena) {
    hk_cells *cells = &piece->columns[column->index];
    if (cells->text_count == piece->rows) return HK_OK;
    hk_bytes all = {0};
    HK_TRY(hk_arena_take(arena, piece->rows + 1, sizeof *all.offsets, &all.offsets));
    speller s = speller_at(column, piece, 0);
    while (s.row < piece->rows) all.size += spell_next(&s).size;
    HK_TRY(hk_arena_take(arena, all.size, 1, &all.data));
    s = speller_at(column, piece, 0);
    for (size_t at = 0; s.row < piece->rows;) {
        hk_text text = spell_next(&s);
        memcpy((char *)all.data + at, text.data, text.size);
        all.offsets[s.row] = (int64_t)(at += text.size);
    }
    cells->texts = all;
    cells->text_count = piece->rows;
    return HK_OK;
}

typedef struct {
    hk_column *column, before;
} rereading;

static hk_status read_piece_again(void *context, size_t i, size_t worker) {
    const rereading *job = context;
    hk_sheet *sheet = job->before.sheet;
    hk_piece *piece = hk_piece_at(sheet, i);
    hk_cells *cells = &piece->columns[job->before.index];
    hk_text *texts;
    HK_TRY(spell_texts(&job->before, piece, &sheet->arenas[worker]));
    HK_TRY(hk_malloc(piece->rows, sizeof *texts, &texts));
    for (size_t row = 0; row < piece->rows; row++) {
        const int64_t *offsets = cells->texts.offsets + row; /* An empty text needs its margins too. */
        texts[row] = (hk_text){(char *)cells->texts.data + offsets[0], (size_t)(offsets[1] - offsets[0])};
    }
    unsigned encoding = cells->traits & HK_CELL_NOT_UTF8;
    hk_status status = read_cells(job->column, texts, piece, &sheet->arenas[worker]);
    cells->traits |= encoding;
    free(texts);
    return status;
}

hk_status hk_read_again(hk_column *column, char mark) {
    rereading job = {column, *column};
    column->mark = mark;
    column->traits &= HK_CELL_NOT_UTF8;
    column->numbers = column->times = column->texts = 0;
    return hk_in_parallel(hk_piece_count(column->sheet), read_piece_again, &job);
}

/* `out` may be the column's own words. */
static void make_floats(const hk_column *column, const hk_piece *piece, hk_words out) {
    const uint8_t *shapes = piece->columns[column->index].shapes;
    const hk_words in = hk_words_of(column->sheet, piece, column->index);
    const double zero = column->is_key ? 0.0 : -0.0; /* Adding it makes -0 the key 0, and leaves a value alone. */
    for (size_t row = 0, n = piece->rows; row < n; row++) {
        uint64_t word = in.first[row * in.stride];
        double real = shapes[row] < TIME ? hk_plain_real(hk_plain_of(word, shapes[row])) : hk_bits_double(word);
        out.first[row * out.stride] = hk_double_bits(real + zero);
    }
}

static void make_integers(const hk_column *column, const hk_piece *piece) {
    const hk_cells *cells = &piece->columns[column->index];
    hk_words words = hk_words_of(column->sheet, piece, column->index);
    if (hk_text_count((hk_text){(const char *)cells->shapes, piece->rows}, 0) == piece->rows) return;
    for (size_t row = 0, kept = 0; row < piece->rows; row++, words.first += words.stride) {
        hk_number number;
        size_t text = cells->text_count == piece->rows ? row : kept;
        if (cells->shapes[row] != IRREGULAR)
            *words.first = hk_plain_whole(hk_plain_of(*words.first, cells->shapes[row]));
        else if (kept++, hk_parse_number(hk_text_trim_unseen(hk_text_at(&cells->texts, text)), column->mark, &number))
            *words.first = number.whole;
    }
}

static hk_status spell_text_columns(const hk_column *columns, hk_piece *piece, hk_arena *arena) {
    for (const hk_column *column = columns; column < columns + columns->sheet->names->count; column++)
        if (column->type == HK_AS_TEXT) HK_TRY(spell_texts(column, piece, arena));
    return HK_OK;
}

static hk_status make_numbers(const hk_column *columns, const hk_piece *piece) {
    for (const hk_column *column = columns; column < columns + columns->sheet->names->count; column++) {
        if (column->type == HK_AS_FLOAT64) make_floats(column, piece, hk_words_of(column->sheet, piece, column->index));
        if (column->type != HK_AS_INT64 && column->type != HK_AS_UINT64) continue;
        if (piece->columns[column->index].traits & (HK_CELL_MISSING | HK_CELL_WORDS) ||
            piece->columns[column->index].traits &
                (column->type == HK_AS_INT64 ? HK_CELL_NOT_INT64 : HK_CELL_NOT_UINT64))
            return hk_fail(HK_EINVAL, "a cell is no integer");
        make_integers(column, piece);
    }
    return HK_OK;
}

static hk_status settle_piece(void *context, size_t i, size_t worker) {
    const hk_column *columns = context;
    hk_piece *piece = hk_piece_at(columns->sheet, i);
    HK_TRY(spell_text_columns(columns, piece, &columns->sheet->arenas[worker]));
    return make_numbers(columns, piece);
}

hk_status hk_settle(hk_column *columns) {
    return hk_in_parallel(hk_piece_count(columns->sheet), settle_piece, columns);
}

hk_status hk_settle_copy(const hk_column *columns, hk_piece *piece, hk_arena *arena, hk_buffer *copy) {
    const hk_sheet *sheet = columns->sheet;
    size_t head_bytes = sizeof *piece + sheet->names->count * sizeof(hk_cells);
    size_t keys = piece->rows * sheet->key_count, values = piece->rows * sheet->value_count;
    HK_TRY(spell_text_columns(columns, piece, arena));
    HK_TRY(hk_buffer_resize(copy, head_bytes + (keys + values) * sizeof(uint64_t)));
    hk_piece *own = memcpy(copy->data, piece, head_bytes);
    own->keys = memcpy(copy->data + head_bytes, piece->keys, keys * sizeof(uint64_t));
    own->values = memcpy(own->keys + keys, piece->values, values * sizeof(uint64_t));
    return make_numbers(columns, own);
}

static hk_cell spell_cell(const hk_column *column, size_t row, speller *s) {
    size_t line = hk_line_of(column->sheet, row);
    const hk_piece *piece = hk_piece_of(column->sheet, &row);
    *s = speller_at(column, piece, row);
    return (hk_cell){spell_next(s), line};
}

hk_cell hk_cell_at(const hk_column *column, size_t row) {
    static speller s;
    return spell_cell(column, row, &s);
}

hk_cell hk_first_cell(const hk_column *column, unsigned traits) {
    assert(column->traits & traits);
    for (size_t i = 0;; i++) {
        const hk_piece *piece = hk_piece_at(column->sheet, i);
        if (!(piece->columns[column->index].traits & traits)) continue;
        for (speller s = speller_at(column, piece, 0); s.row < piece->rows;) {
            hk_text text = spell_next(&s);
            if ((examine(column, text, &(uint64_t){0}) | encoding_traits(text)) & traits)
                return hk_cell_at(column, piece->first_row + s.row - 1);
        }
    }
}

typedef struct {
    const hk_column *column;
    hk_cell_classifier *classify;
    size_t *first_rows;
} survey;

static void survey_piece(void *context, size_t i) {
    const survey job = *(const survey *)context;
    const hk_piece *piece = hk_piece_at(job.column->sheet, i);
    const hk_cells cells = piece->columns[job.column->index];
    for (size_t row = 0, kept = 0, rows = piece->rows; kept < cells.text_count; row++) {
        if (cells.text_count < rows && cells.shapes[row] != IRREGULAR) continue;
        hk_text text = hk_text_at(&cells.texts, kept++);
        size_t kind = cells.shapes[row] == IRREGULAR ? job.classify(job.column, text) : 0, own = piece->first_row + row;
        for (size_t *first = job.first_rows + kind, seen = SIZE_MAX; kind && own < seen;)
            if (__atomic_compare_exchange_n(first, &seen, own, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) break;
    }
}

void hk_survey(const hk_column *column, hk_cell_classifier *classify, size_t *first_rows) {
    hk_parallel(hk_piece_count(column->sheet), survey_piece, &(survey){column, classify, first_rows});
}

static unsigned shape_at(const hk_column *column, size_t row, uint64_t *word) {
    const hk_piece *piece = hk_piece_of(column->sheet, &row);
    hk_words words = hk_words_of(column->sheet, piece, column->index);
    *word = words.first[row * words.stride];
    return piece->columns[column->index].shapes[row];
}

typedef struct {
    const hk_column *column;
    hk_repeat_visitor *meet;
    void *context;
    uint64_t *keys;
} repeat_search;

static void list_floats(void *context, size_t i) {
    const repeat_search *job = context;
    const hk_piece *piece = hk_piece_at(job->column->sheet, i);
    make_floats(job->column, piece, (hk_words){job->keys + piece->first_row, 1});
}

static hk_status pass_run(void *context, const hk_sorted *run, size_t n, size_t worker, hk_items *batch) {
    (void)context, (void)worker;
    *batch = (hk_items){run->highs, run->items, n};
    return HK_OK;
}

static hk_status meet_repeats(void *context, const void *sorted_keys, const void *sorted_rows, size_t n) {
    const repeat_search *job = context;
    const hk_column *column = job->column;
    const uint64_t *keys = sorted_keys;
    const uint32_t *rows = sorted_rows;
    for (size_t i = 1; i < n; i++) {
        if (keys[i - 1] != keys[i]) continue;
        size_t earlier = rows[i - 1], later = rows[i];
        uint64_t words[2];
        unsigned shape = shape_at(column, earlier, &words[0]);
        if (shape == shape_at(column, later, &words[1]) && shape != IRREGULAR && words[0] == words[1]) continue;
        speller s[2];
        HK_TRY(job->meet(job->context, spell_cell(column, earlier, &s[0]), spell_cell(column, later, &s[1])));
    }
    return HK_OK;
}

hk_status hk_visit_repeats(const hk_column *column, hk_repeat_visitor *meet, void *context) {
    enum { RUN_ROWS = 16384 };
    hk_arena arena = {0};
    repeat_search job = {column, meet, context, NULL};
    HK_TRY(hk_arena_take(&arena, column->sheet->rows, sizeof *job.keys, &job.keys));
    hk_parallel(hk_piece_count(column->sheet), list_floats, &job);
    hk_status status = hk_sort_runs(&(hk_sorting){column->sheet, HK_KEY_FLOAT64, job.keys, RUN_ROWS, pass_run, NULL},
                                    &(hk_outlet){.visit = meet_repeats, .context = &job});
    hk_arena_free(&arena);
    return status;
}

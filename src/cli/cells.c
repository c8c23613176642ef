#include "cli/cells.h"

#include "base/dtype.h"
#include "cli/number.h"
#include <math.h>

static bool says_missing(hk_text text) {
    static const char *const words[] = {"na", "n/a", "nan", "null", "#n/a"};
    if (text.size > 4 || ((*text.data | ' ') != 'n' && *text.data != '#')) return false;
    for (size_t i = 0; i < HK_COUNT(words); i++)
        if (hk_text_is(text, words[i])) return true;
    return false;
}

/* A cell's shape is the decimals of a plain number, TIME plus the form of a plain time, or one of the rest. */
enum { TIME = HK_PLAIN_DIGITS + 1, EMPTY = TIME + HK_PLAIN_TIME_FORMS, NA, IRREGULAR };
static_assert((int)HK_TIME_TEXT_BYTES <= HK_NUMBER_TEXT_BYTES, "one buffer spells both");

static inline unsigned number_traits(const hk_number *number, uint64_t *word) {
    *word = hk_double_bits(number->real);
    return HK_CELL_NUMBER | number->traits | (number->traits & HK_NUMBER_INT64 ? 0 : HK_CELL_NOT_INT64) |
           (number->traits & HK_NUMBER_UINT64 ? 0 : HK_CELL_NOT_UINT64);
}

static unsigned examine(const hk_column *column, hk_text text, uint64_t *word) {
    hk_number number;
    text = hk_text_trim(text);
    *word = hk_double_bits(NAN);
    if (!text.size) return HK_CELL_EMPTY;
    if (says_missing(text)) return HK_CELL_NA;
    hk_time_verdict verdict =
        column->is_key ? hk_parse_time(text, column->order, false, (int64_t *)word) : HK_TIME_NONE;
    if (verdict != HK_TIME_NONE) return verdict == HK_TIME_OK ? HK_CELL_TIME : HK_CELL_BAD_TIME;
    if (hk_parse_number(text, column->mark, &number)) return number_traits(&number, word);
    return HK_CELL_TEXT | (hk_utf8_prefix(text) < text.size ? HK_CELL_NOT_UTF8 : 0);
}

static hk_status keep_texts(const hk_text *texts, size_t stride, size_t n, hk_strings *kept) {
    HK_TRY(hk_buffer_resize(&kept->offsets, (n + 1) * sizeof(int64_t)));
    int64_t *offsets = (int64_t *)kept->offsets.data;
    offsets[0] = 0;
    for (size_t i = 0; i < n; i++) offsets[i + 1] = offsets[i] + (int64_t)texts[i * stride].size;
    HK_TRY(hk_buffer_resize(&kept->data, (size_t)offsets[n]));
    for (size_t i = 0; i < n; i++) memcpy(kept->data.data + offsets[i], texts[i * stride].data, texts[i * stride].size);
    kept->count = n;
    return HK_OK;
}

static hk_status read_cells(hk_column *column, const hk_text *texts, size_t stride, size_t n, hk_cells *cells) {
    HK_TRY(hk_buffer_resize(&cells->words, n * sizeof(uint64_t)));
    HK_TRY(hk_buffer_resize(&cells->shapes, n));
    uint64_t *words = (uint64_t *)cells->words.data;
    char *shapes = cells->shapes.data, mark = column->mark;
    unsigned all_traits = 0;
    size_t numbers = n, times = 0, others = 0;
    bool is_regular = true;
    for (size_t i = 0; i < n; i++) {
        hk_text text = texts[i * stride];
        hk_number number;
        int shape;
        if (hk_parse_plain(text, mark, &number, &shape)) {
            all_traits |= number_traits(&number, &words[i]);
        } else if (column->is_key && hk_parse_plain_time(text, (int64_t *)&words[i], &shape)) {
            all_traits |= HK_CELL_TIME;
            numbers--, times++;
            shape += TIME;
        } else {
            unsigned traits = examine(column, text, &words[i]);
            all_traits |= traits;
            numbers -= !(traits & HK_CELL_NUMBER);
            times += !!(traits & (HK_CELL_TIME | HK_CELL_BAD_TIME));
            others += !!(traits & HK_CELL_TEXT);
            shape = !text.size ? EMPTY : text.size == 2 && memcmp(text.data, "NA", 2) == 0 ? NA : IRREGULAR;
            is_regular &= shape != IRREGULAR;
        }
        shapes[i] = (char)shape;
    }
    __atomic_fetch_or(&column->traits, all_traits, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->numbers, numbers, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->times, times, __ATOMIC_RELAXED);
    __atomic_fetch_add(&column->texts, others, __ATOMIC_RELAXED);
    if (is_regular) return HK_OK;
    hk_buffer_free(&cells->shapes);
    return cells->texts.count ? HK_OK : keep_texts(texts, stride, n, &cells->texts);
}

hk_status hk_read_cells(void *context, size_t column, const hk_text *texts, size_t stride, size_t n, hk_cells *cells) {
    return read_cells((hk_column *)context + column, texts, stride, n, cells);
}

static hk_text text_of(const hk_column *column, const hk_cells *cells, size_t row, char spare[HK_NUMBER_TEXT_BYTES]) {
    if (cells->texts.count) return hk_field(&cells->texts, row);
    int shape = (uint8_t)cells->shapes.data[row];
    if (shape >= EMPTY) return hk_text_of(shape == NA ? "NA" : "");
    if (shape >= TIME)
        return (hk_text){spare, hk_spell_plain_time(((const int64_t *)cells->words.data)[row], shape - TIME, spare)};
    return (hk_text){spare, hk_spell_plain(((const double *)cells->words.data)[row], shape, column->mark, spare)};
}

typedef hk_status piece_work(hk_column *column, hk_cells *cells, size_t rows);

typedef struct {
    hk_column *column;
    piece_work *work;
} job;

static hk_status work_on_piece(void *context, size_t i) {
    const job *j = context;
    hk_piece *piece = hk_piece_at(j->column->sheet, i);
    return piece->rows ? j->work(j->column, &piece->columns[j->column->index], piece->rows) : HK_OK;
}

static hk_status for_each_piece(hk_column *column, piece_work *work) {
    return hk_in_parallel(hk_piece_count(column->sheet), work_on_piece, &(job){column, work});
}

static hk_status spell_texts(hk_column *column, hk_cells *cells, size_t rows) {
    if (cells->texts.count) return HK_OK;
    hk_strings spelled = {0};
    hk_status status = HK_OK;
    for (size_t row = 0; row < rows && status == HK_OK; row++) {
        char spare[HK_NUMBER_TEXT_BYTES];
        hk_text text = text_of(column, cells, row, spare);
        status = hk_strings_add(&spelled, text.data, text.size);
    }
    cells->texts = spelled;
    return status;
}

static hk_status read_again(hk_column *column, hk_cells *cells, size_t rows) {
    hk_text *texts;
    HK_TRY(hk_malloc(rows, sizeof *texts, &texts));
    for (size_t row = 0; row < rows; row++) texts[row] = hk_field(&cells->texts, row);
    hk_status status = read_cells(column, texts, 1, rows, cells);
    free(texts);
    return status;
}

hk_status hk_change_mark(hk_column *column, char mark) {
    HK_TRY(for_each_piece(column, spell_texts));
    column->mark = mark;
    column->traits = column->numbers = column->times = column->texts = 0;
    return for_each_piece(column, read_again);
}

/* Past 2^53 the float64 may have been rounded. No plain number is that large, so the text is there. */
static void make_integers(hk_cells *cells, size_t rows, char mark) {
    uint64_t *words = (uint64_t *)cells->words.data;
    for (size_t row = 0; row < rows; row++) {
        double real = hk_bits_double(words[row]);
        hk_number number;
        if (fabs(real) < 0x1p53)
            words[row] = (uint64_t)(int64_t)real;
        else if (hk_parse_number(hk_text_trim(hk_field(&cells->texts, row)), mark, &number))
            words[row] = number.whole;
    }
}

static hk_status settle(hk_column *column, hk_cells *cells, size_t rows) {
    if (column->type == HK_AS_INT64 || column->type == HK_AS_UINT64) make_integers(cells, rows, column->mark);
    if (column->type == HK_AS_FLOAT64 && column->is_key)
        for (size_t row = 0; row < rows; row++) ((double *)cells->words.data)[row] += 0.0; /* -0 is the key 0. */
    if (column->type == HK_AS_TEXT) {
        HK_TRY(spell_texts(column, cells, rows));
        hk_buffer_free(&cells->words);
    } else {
        hk_strings_free(&cells->texts);
    }
    hk_buffer_free(&cells->shapes);
    return HK_OK;
}

hk_status hk_settle(hk_column *column) { return for_each_piece(column, settle); }

static hk_cell spell_cell(const hk_column *column, const hk_piece *piece, size_t row,
                          char spare[HK_NUMBER_TEXT_BYTES]) {
    return (hk_cell){text_of(column, &piece->columns[column->index], row, spare),
                     piece->first_line + (piece->lines.size ? ((const uint32_t *)piece->lines.data)[row] : row)};
}

static hk_cell cell_at(const hk_column *column, const hk_piece *piece, size_t row) {
    static char spare[HK_NUMBER_TEXT_BYTES];
    return spell_cell(column, piece, row, spare);
}

hk_cell hk_first_cell(const hk_column *column, unsigned traits) {
    assert(column->traits & traits);
    for (size_t i = 0;; i++) {
        const hk_piece *piece = hk_piece_at(column->sheet, i);
        for (size_t row = 0; row < piece->rows; row++) {
            hk_cell cell = cell_at(column, piece, row);
            if (examine(column, cell.text, &(uint64_t){0}) & traits) return cell;
        }
    }
}

hk_cell hk_last_cell(const hk_column *column) {
    for (size_t i = hk_piece_count(column->sheet) - 1;; i--) {
        const hk_piece *piece = hk_piece_at(column->sheet, i);
        if (piece->rows) return cell_at(column, piece, piece->rows - 1);
    }
}

typedef struct {
    double real;
    uint32_t piece, row;
} placed_number;

static int compare_placed(const void *left, const void *right) {
    const placed_number *a = left, *b = right;
    if (a->real != b->real) return a->real < b->real ? -1 : 1;
    return a->piece != b->piece ? (a->piece < b->piece ? -1 : 1) : (a->row > b->row) - (a->row < b->row);
}

hk_status hk_visit_repeats(const hk_column *column, hk_repeat_visitor *meet, void *context) {
    const hk_sheet *sheet = column->sheet;
    placed_number *numbers;
    HK_TRY(hk_malloc(sheet->rows, sizeof *numbers, &numbers));
    size_t n = 0;
    for (uint32_t i = 0; i < hk_piece_count(sheet); i++) {
        const hk_piece *piece = hk_piece_at(sheet, i);
        for (uint32_t row = 0; row < piece->rows; row++)
            numbers[n++] = (placed_number){((const double *)piece->columns[column->index].words.data)[row], i, row};
    }
    qsort(numbers, n, sizeof *numbers, compare_placed);
    hk_status status = HK_OK;
    for (size_t i = 1; i < n && status == HK_OK; i++) {
        placed_number a = numbers[i - 1], b = numbers[i];
        char spare[2][HK_NUMBER_TEXT_BYTES];
        if (a.real == b.real)
            status = meet(context, spell_cell(column, hk_piece_at(sheet, a.piece), a.row, spare[0]),
                          spell_cell(column, hk_piece_at(sheet, b.piece), b.row, spare[1]));
    }
    free(numbers);
    return status;
}

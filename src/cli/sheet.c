#include "cli/sheet.h"

#include "cli/tell.h"
#include "device/threads.h"
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE_BYTES = 1 << 20, SCAN_BYTES = 64 };

typedef struct {
    hk_status status;
    size_t piece, line, field; /* `line` is within the piece; `field` counts from 1, and 0 is none. */
    char message[512];
} failure;

/* What the threads share. After the header, `lock` guards everything that changes. */
typedef struct {
    hk_sheet *sheet;
    hk_cell_reader *read_cells;
    void *context;
    pthread_mutex_t lock;
    int fd;
    bool at_end;
    uint64_t bytes_read, file_bytes;
    hk_buffer unread; /* Read from the file, but in no piece yet. */
    failure first_failure;
} source;

/* One thread's own. */
typedef struct {
    source *from;
    hk_buffer input;
    bool is_cut_short;
    hk_buffer cells, lines; /* For each row of the piece: an hk_text for each column, and a uint32. */
    size_t line, row_line;  /* The line being read, and the one where its row began. */
    /* The row's fields lie in `input`, one byte apart: field i is from starts[i] up to starts[i + 1] - 1. */
    char **starts;
    size_t fields;
    bool from_libcsv; /* They are trimmed already, and spaces that are left were in quotes. */
    failure failure;
} parser;

static hk_status fill(source *from, hk_buffer *buffer, size_t size) {
    HK_TRY(hk_buffer_room(buffer, size - hk_min(size, buffer->size)));
    while (buffer->size < size && !from->at_end) {
        ssize_t got = read(from->fd, buffer->data + buffer->size, size - buffer->size);
        if (got < 0) return hk_fail(HK_EIO, "cannot read %s: %s", from->sheet->path, strerror(errno));
        from->at_end = got == 0;
        from->bytes_read += (size_t)got;
        buffer->size += (size_t)got;
        hk_show_progress("reading", from->bytes_read, from->file_bytes);
    }
    return HK_OK;
}

/* In strict CSV a line end closes a record if an even number of quotes come before it. After a stray quote the cuts
 * are wrong, but that piece fails, and the first failure is the one reported. */
static size_t whole_records(hk_text text, char line_end) {
    bool quoted = memchr(text.data, '"', text.size) && hk_text_count(text, '"') % 2;
    for (; text.size && (quoted || text.data[text.size - 1] != line_end); text.size--)
        quoted ^= text.data[text.size - 1] == '"';
    return text.size;
}

static hk_status read_records(parser *p) {
    source *from = p->from;
    hk_buffer *input = &p->input;
    input->size = 0;
    HK_TRY(hk_buffer_append(input, from->unread.data, from->unread.size));
    size_t whole = 0;
    for (size_t size = PIECE_BYTES; !whole && size <= HK_MAX_LINE_BYTES; size *= 2) {
        HK_TRY(fill(from, input, size));
        whole = from->at_end ? input->size
                             : whole_records((hk_text){input->data, input->size}, from->sheet->header.line_end);
    }
    p->is_cut_short = !whole && input->size;
    if (p->is_cut_short) whole = input->size, from->at_end = true;
    from->unread.size = 0;
    HK_TRY(hk_buffer_append(&from->unread, input->data + whole, input->size - whole));
    input->size = whole;
    HK_TRY(hk_buffer_room(input, SCAN_BYTES));
    memset(input->data + whole, 0, SCAN_BYTES);
    return HK_OK;
}

/* Reads the next records, and gives them a place in the sheet. *piece stays NULL if the work is over. */
static hk_status claim_piece(parser *p, hk_piece **piece) {
    hk_sheet *sheet = p->from->sheet;
    p->failure.piece = hk_piece_count(sheet);
    if (p->from->first_failure.status != HK_OK || (p->from->at_end && !p->from->unread.size)) return HK_OK;
    HK_TRY(read_records(p));
    HK_TRY(hk_buffer_room(&sheet->pieces, sizeof(hk_piece *)));
    *piece = calloc(1, sizeof **piece + sheet->names->count * sizeof(hk_cells));
    if (!*piece) return hk_fail(HK_ENOMEM, "out of host memory");
    return hk_buffer_append(&sheet->pieces, piece, sizeof(hk_piece *));
}

/* Keeps the first failure, whose message is this thread's latest. */
static void note(parser *p, hk_status status, size_t line, size_t field) {
    if (status == HK_OK || p->failure.status != HK_OK) return;
    p->failure = (failure){.status = status, .piece = p->failure.piece, .line = line, .field = field};
    (void)snprintf(p->failure.message, sizeof p->failure.message, "%s", hk_last_error());
}

/* Whether any field of the row is not empty. */
static bool has_content(const parser *p, size_t fields, const char *end) {
    if (p->from_libcsv) return (size_t)(end - p->starts[0]) > fields;
    for (const char *c = p->starts[0]; c < end; c++)
        if (*c != p->from->sheet->header.separator && !hk_is_blank(*c)) return true;
    return false;
}

static inline hk_status keep_row(parser *p) {
    const hk_sheet *sheet = p->from->sheet;
    size_t count = sheet->names->count;
    HK_TRY(hk_buffer_room(&p->cells, count * sizeof(hk_text)));
    hk_text *cells = (hk_text *)(p->cells.data + p->cells.size);
    char *const *starts = p->starts;
    const size_t *places = sheet->places;
    bool is_trimmed = p->from_libcsv;
    for (size_t i = 0; i < count; i++) {
        hk_text cell = {starts[places[i]], (size_t)(starts[places[i] + 1] - 1 - starts[places[i]])};
        cells[i] = is_trimmed ? cell : hk_text_trim(cell);
    }
    p->cells.size += count * sizeof(hk_text);
    return hk_buffer_append(&p->lines, &(uint32_t){(uint32_t)p->row_line}, sizeof(uint32_t));
}

/* Even an empty field too many is refused: it may be the last cell, pushed along by a separator in another. */
static inline void end_row(parser *p, size_t fields, const char *end) {
    const hk_header *header = &p->from->sheet->header;
    if (!has_content(p, fields, end)) return;
    if (fields < header->named || fields > header->fields) {
        hk_status status = hk_fail(HK_EINVAL, "the header has %zu fields, and this row %zu", header->fields, fields);
        note(p, status, p->row_line, hk_min(fields, header->fields) + 1);
    } else {
        hk_status status = keep_row(p);
        if (status != HK_OK) note(p, status, 0, 0);
    }
}

/* A bit for each separator and line end among SCAN_BYTES. The product gathers the low bits of eight bytes. */
static inline uint64_t find_breaks(const char *bytes, char separator) {
    typedef char vector __attribute__((vector_size(16), aligned(1)));
    uint64_t bits = 0;
    for (int i = 0; i < SCAN_BYTES; i += (int)sizeof(vector)) {
        vector some = *(const vector *)(bytes + i),
               breaks = ((some == separator) | (some == '\n') | (some == '\r')) & 1;
        uint64_t halves[2];
        memcpy(halves, &breaks, sizeof halves);
        bits |= (halves[0] * 0x0102040810204080u >> 56 | halves[1] * 0x0102040810204080u >> 56 << 8) << i;
    }
    return bits;
}

/* Whole lines with no quote in them need no parser, and splitting them is several times as fast as libcsv. */
static void split_lines(parser *p, char *first, const char *end) {
    const hk_header *header = &p->from->sheet->header;
    char separator = header->separator, **starts = p->starts;
    size_t fields = 0, spare = header->fields + 1;
    starts[0] = first;
    p->from_libcsv = false;
    for (char *block = first; block < end; block += SCAN_BYTES) {
        uint64_t breaks = find_breaks(block, separator);
        if (end - block < SCAN_BYTES) breaks &= (1ull << (end - block)) - 1;
        for (; breaks; breaks &= breaks - 1) {
            char *at = block + __builtin_ctzll(breaks);
            starts[hk_min(++fields, spare)] = at + 1;
            if (*at == separator) continue;
            p->row_line = p->line;
            end_row(p, fields, at);
            p->line += *at == header->line_end;
            starts[fields = 0] = at + 1;
        }
    }
}

/* Writes the field back over the input that it came from, which was no shorter. starts[spare] follows the last. */
static void take_field(void *data, size_t size, void *context) {
    parser *p = context;
    size_t spare = p->from->sheet->header.fields + 1;
    char *place = p->starts[hk_min(p->fields, spare)];
    if (size) memcpy(place, data, size);
    place[size] = ' ';
    p->starts[hk_min(++p->fields, spare)] = place + size + 1;
}

static void take_row(int terminator, void *context) {
    (void)terminator;
    parser *p = context;
    char *end = p->starts[hk_min(p->fields, p->from->sheet->header.fields + 1)];
    end_row(p, p->fields, end);
    p->starts[p->fields = 0] = end;
}

/* Gives libcsv one line of *rest, and those that its quotes reach into. Returns whether a quote is left open. */
static bool parse_record(parser *p, struct csv_parser *csv, hk_text *rest) {
    bool quoted = false;
    p->starts[p->fields = 0] = (char *)rest->data;
    p->from_libcsv = true;
    p->row_line = p->line;
    do {
        hk_text line = hk_text_take_line(rest, p->from->sheet->header.line_end);
        quoted ^= hk_text_count(line, '"') % 2;
        if (csv_parse(csv, line.data, line.size, take_field, take_row, p) < line.size)
            note(p, hk_csv_failure(csv, false), p->row_line, p->fields + 1);
        p->line++;
    } while (quoted && rest->size && p->failure.status == HK_OK);
    return quoted;
}

static void parse_input(parser *p, struct csv_parser *csv) {
    bool quoted = false;
    for (hk_text rest = {p->input.data, p->input.size}; rest.size && p->failure.status == HK_OK;) {
        const char *quote = memchr(rest.data, '"', rest.size);
        const char *last =
            memrchr(rest.data, p->from->sheet->header.line_end, quote ? (size_t)(quote - rest.data) : rest.size);
        if (last) split_lines(p, (char *)rest.data, last + 1);
        if (last) rest = hk_text_after(rest, (size_t)(last + 1 - rest.data));
        if (rest.size) quoted = parse_record(p, csv, &rest);
    }
    if (p->is_cut_short) {
        hk_status status = hk_fail(HK_ELIMIT, "a row is longer than %d MiB%s", HK_MAX_LINE_BYTES >> 20,
                                   quoted ? ", or a quote is never closed" : "");
        note(p, status, p->row_line, p->fields + 1);
    }
    if (p->failure.status == HK_OK && csv_fini(csv, take_field, take_row, p) != 0)
        note(p, hk_csv_failure(csv, true), p->row_line, p->fields + 1);
}

static hk_status parse_piece(parser *p, hk_piece *piece) {
    const source *from = p->from;
    if (!p->starts) HK_TRY(hk_malloc(from->sheet->header.fields + 2, sizeof *p->starts, &p->starts));
    p->cells.size = p->lines.size = p->line = 0;
    struct csv_parser csv;
    hk_csv_start(&csv, from->sheet->header.separator, p->input.size);
    parse_input(p, &csv);
    csv_free(&csv);
    piece->line_count = p->line;
    piece->rows = p->lines.size / sizeof(uint32_t);
    if (!piece->rows) return HK_OK;
    for (size_t i = 0, count = from->sheet->names->count; i < count; i++)
        HK_TRY(
            from->read_cells(from->context, i, (hk_text *)p->cells.data + i, count, piece->rows, &piece->columns[i]));
    bool is_regular = true;
    for (size_t row = 0; row < piece->rows; row++) is_regular &= ((const uint32_t *)p->lines.data)[row] == row;
    return is_regular ? HK_OK : hk_buffer_append(&piece->lines, p->lines.data, p->lines.size);
}

static void parse_pieces(void *context, size_t thread) {
    (void)thread;
    source *from = context;
    parser p = {.from = from};
    for (bool more = true; more && p.failure.status == HK_OK;) {
        hk_piece *piece = NULL;
        pthread_mutex_lock(&from->lock);
        note(&p, claim_piece(&p, &piece), 0, 0);
        pthread_mutex_unlock(&from->lock);
        more = piece;
        if (piece) note(&p, parse_piece(&p, piece), 0, 0);
    }
    pthread_mutex_lock(&from->lock);
    if (p.failure.status != HK_OK && p.failure.piece < from->first_failure.piece) from->first_failure = p.failure;
    pthread_mutex_unlock(&from->lock);
    free(p.starts);
    hk_buffer_free(&p.cells);
    hk_buffer_free(&p.lines);
    hk_buffer_free(&p.input);
}

static hk_status read_header(source *from) {
    hk_sheet *sheet = from->sheet;
    hk_buffer *start = &from->unread;
    HK_TRY(fill(from, start, HK_HEADER_BYTES));
    HK_TRY(hk_malloc(sheet->names->count, sizeof *sheet->places, &sheet->places));
    hk_status status =
        hk_find_header((hk_text){start->data, start->size}, from->at_end, sheet->names, &sheet->header, sheet->places);
    if (status != HK_OK) return hk_fail(status, "%s %s", sheet->path, hk_last_error());
    start->size -= sheet->header.bytes;
    memmove(start->data, start->data + sheet->header.bytes, start->size);
    return HK_OK;
}

static hk_status read_rows(source *from) {
    hk_sheet *sheet = from->sheet;
    hk_parallel(from->at_end ? 1 : hk_thread_count(), parse_pieces, from);
    for (size_t i = 0, line = sheet->header.end_line; i < hk_piece_count(sheet); i++) {
        hk_piece *piece = hk_piece_at(sheet, i);
        piece->first_line = line;
        line += piece->line_count;
        sheet->rows += piece->rows;
    }
    const failure *first = &from->first_failure;
    if (first->status == HK_OK)
        return sheet->rows ? HK_OK : hk_fail(HK_EINVAL, "%s has a header but no rows", sheet->path);
    if (!first->field) return hk_fail(first->status, "%s", first->message);
    return hk_fail(first->status, "%s, line %zu, column %zu: %s", sheet->path,
                   hk_piece_at(sheet, first->piece)->first_line + first->line, first->field, first->message);
}

hk_status hk_sheet_read(hk_sheet *sheet, const char *path, const hk_strings *names, hk_cell_reader *read_cells,
                        void *context) {
    bool is_input = strcmp(path, "-") == 0;
    *sheet = (hk_sheet){.path = is_input ? "standard input" : path, .names = names};
    source from = {.sheet = sheet,
                   .read_cells = read_cells,
                   .context = context,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .fd = is_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
                   .first_failure.piece = SIZE_MAX};
    if (from.fd < 0) return hk_fail(HK_EIO, "cannot read %s: %s", path, strerror(errno));
    struct stat file;
    if (fstat(from.fd, &file) == 0) from.file_bytes = (uint64_t)file.st_size;
    hk_status status = read_header(&from);
    if (status == HK_OK) status = read_rows(&from);
    if (!is_input) close(from.fd);
    hk_buffer_free(&from.unread);
    return status;
}

static void free_piece(const hk_sheet *sheet, hk_piece *piece) {
    hk_buffer_free(&piece->lines);
    for (hk_cells *cells = piece->columns; cells < piece->columns + sheet->names->count; cells++) {
        hk_buffer_free(&cells->words);
        hk_buffer_free(&cells->shapes);
        hk_strings_free(&cells->texts);
    }
    free(piece);
}

void hk_sheet_free(hk_sheet *sheet) {
    for (size_t i = 0; i < hk_piece_count(sheet); i++) free_piece(sheet, hk_piece_at(sheet, i));
    hk_buffer_free(&sheet->pieces);
    free(sheet->places);
}

typedef struct {
    hk_sheet_task *task;
    void *context;
    atomic_bool failed;
} tasks;

static void run_task(void *context, size_t i) {
    tasks *all = context;
    if (all->task(all->context, i) != HK_OK) all->failed = true;
}

hk_status hk_in_parallel(size_t count, hk_sheet_task *task, void *context) {
    tasks all = {.task = task, .context = context};
    hk_parallel(count, run_task, &all);
    return all.failed ? hk_fail(HK_ENOMEM, "out of host memory") : HK_OK;
}

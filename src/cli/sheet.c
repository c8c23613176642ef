/* Threads read chunks of the file side by side. Then, one after another, each takes over the unfinished record of the
 * chunk before and leaves its own, which makes a piece of whole records. */
#include "cli/sheet.h"

#include "base/failure.h"
#include "cli/piece.h"
#include "cli/tell.h"
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

/* A chunk is read in after some headroom, where the record that it finishes usually fits. */
enum { CHUNK_BYTES = 512 << 10, SHORT_FILES_CHUNK_BYTES = 128 << 10, HEADROOM = 32 << 10 };

typedef struct {
    size_t piece, line, field;
    hk_failure error;
} failure;

typedef struct {
    hk_sheet *sheet;
    hk_cell_reader *read_cells;
    void *context;
    off_t origin; /* Of the first row, in a file that can be read at any place; else -1. */
    uint64_t file_bytes;
    size_t chunk_bytes;
    atomic_bool is_over;

    pthread_mutex_t lock;
    size_t claimed;
    hk_text read_ahead; /* What came with the header, and is in no chunk yet. */
    bool is_drained;
    failure first_failure;

    pthread_mutex_t following; /* Also for each piece's is_parsed, and for adding to the list of pieces. */
    hk_sheet_follower follower;
    size_t followed, followers;

    /* The rest, and the sheet's list of pieces, belong to the thread whose chunk has this number. */
    atomic_size_t turn;
    hk_buffer unfinished;
    bool in_quotes, has_ended;
} source;

/* One thread's own. */
typedef struct {
    source *from;
    hk_parser parser;
    hk_buffer input;
    char *text; /* In `input`: the chunk, and then the piece. */
    size_t size;
    bool is_cut_short;
    size_t worker, piece_number;
} reader;

/* Adds to *size until it is `wanted` or the file ends. `offset` is that of data[0], or -1 for a stream. */
static hk_status fill(const hk_sheet *sheet, char *data, size_t *size, size_t wanted, off_t offset) {
    for (ssize_t got = 1; got && *size < wanted; *size += (size_t)got) {
        got = offset < 0 ? read(sheet->fd, data + *size, wanted - *size)
                         : pread(sheet->fd, data + *size, wanted - *size, offset + (off_t)*size);
        if (got < 0) return hk_fail(HK_EIO, "cannot read %s: %s", sheet->path, strerror(errno));
    }
    return HK_OK;
}

/* With the lock. */
static hk_status read_stream(reader *r) {
    source *from = r->from;
    r->size = hk_min(from->read_ahead.size, from->chunk_bytes);
    memcpy(r->text, from->read_ahead.data, r->size);
    from->read_ahead = hk_text_after(from->read_ahead, r->size);
    if (!from->is_drained) HK_TRY(fill(from->sheet, r->text, &r->size, from->chunk_bytes, -1));
    from->is_drained |= r->size < from->chunk_bytes;
    return HK_OK;
}

static hk_status read_chunk(reader *r, size_t *chunk) {
    source *from = r->from;
    hk_status status = hk_buffer_resize(&r->input, HEADROOM + from->chunk_bytes + HK_PIECE_SLACK);
    r->text = status == HK_OK ? r->input.data + HEADROOM : NULL;
    r->size = 0;
    pthread_mutex_lock(&from->lock);
    *chunk = from->claimed++;
    if (status == HK_OK && from->origin < 0) status = read_stream(r);
    pthread_mutex_unlock(&from->lock);
    if (status != HK_OK || from->origin < 0) return status;
    return fill(from->sheet, r->text, &r->size, from->chunk_bytes, from->origin + (off_t)(*chunk * from->chunk_bytes));
}

/* In strict CSV a line end closes a record if an even number of quotes come before it. After a stray quote the cuts
 * are wrong, but that piece fails, and the first failure is the one reported. */
static size_t whole_records(hk_text text, bool ends_in_quotes, char line_end) {
    for (bool quoted = ends_in_quotes; text.size && (quoted || text.data[text.size - 1] != line_end); text.size--)
        quoted ^= text.data[text.size - 1] == '"';
    return text.size;
}

/* Makes the text the unfinished record and `whole` bytes of the chunk, and leaves the rest of the chunk unfinished. */
static hk_status exchange(reader *r, size_t whole) {
    hk_buffer *unfinished = &r->from->unfinished;
    hk_text rest = {r->text + whole, r->size - whole};
    r->size = unfinished->size + whole;
    if (unfinished->size <= HEADROOM - HK_TEXT_MARGIN) {
        r->text -= unfinished->size;
        if (unfinished->size) memcpy(r->text, unfinished->data, unfinished->size);
        unfinished->size = 0;
        return hk_buffer_append(unfinished, rest.data, rest.size);
    }
    hk_buffer joined = {0};
    HK_TRY(hk_buffer_resize(&joined, HK_TEXT_MARGIN + r->size + HK_PIECE_SLACK));
    memcpy(mempcpy(joined.data + HK_TEXT_MARGIN, unfinished->data, unfinished->size), r->text, whole);
    unfinished->size = 0;
    hk_status status = hk_buffer_append(unfinished, rest.data, rest.size);
    hk_buffer_free(&r->input);
    r->input = joined;
    r->text = joined.data + HK_TEXT_MARGIN;
    return status;
}

/* In this chunk's turn. *piece stays NULL if no record ends here. */
static hk_status join_chunk(reader *r, bool flips_quotes, hk_piece **piece) {
    source *from = r->from;
    hk_sheet *sheet = from->sheet;
    from->in_quotes ^= flips_quotes;
    from->has_ended = r->size < from->chunk_bytes;
    size_t whole = whole_records((hk_text){r->text, r->size}, from->in_quotes, sheet->header.line_end);
    r->is_cut_short = !whole && from->unfinished.size + r->size > HK_LONGEST_LINE_BYTES;
    from->has_ended |= r->is_cut_short;
    if (from->has_ended) from->is_over = true;
    if (from->has_ended) whole = r->size;
    if (!whole && !from->has_ended) return hk_buffer_append(&from->unfinished, r->text, r->size);
    HK_TRY(exchange(r, whole));
    if (!r->size) return HK_OK;
    HK_TRY(hk_arena_take(r->parser.arena, 1, sizeof **piece + sheet->names->count * sizeof(hk_cells), piece));
    pthread_mutex_lock(&from->following);
    hk_status status = hk_buffer_append(&sheet->pieces, piece, sizeof(hk_piece *));
    pthread_mutex_unlock(&from->following);
    return status;
}

static void follow(const reader *r, hk_piece *parsed) {
    source *from = r->from;
    hk_sheet_follower *follower = &from->follower;
    pthread_mutex_lock(&from->following);
    parsed->is_parsed = true;
    while (!from->is_over && from->followers < follower->threads && from->followed < hk_piece_count(from->sheet)) {
        size_t number = from->followed;
        hk_piece *piece = hk_piece_at(from->sheet, number);
        if (!piece->is_parsed) break;
        from->followed++, from->followers++;
        pthread_mutex_unlock(&from->following);
        bool wants_more = follower->take(follower->context, piece, number, r->worker, r->parser.arena);
        pthread_mutex_lock(&from->following);
        from->followers--;
        if (!wants_more) follower->threads = 0;
    }
    pthread_mutex_unlock(&from->following);
}

static hk_status read_piece(reader *r) {
    source *from = r->from;
    size_t chunk;
    hk_piece *piece = NULL;
    hk_status status = read_chunk(r, &chunk);
    hk_text text = {r->text, r->size};
    bool flips_quotes = status == HK_OK && memchr(text.data, '"', text.size) && hk_text_count(text, '"') % 2;
    for (unsigned steps = 0; from->turn != chunk;) hk_back_off(&steps);
    r->piece_number = hk_piece_count(from->sheet);
    hk_show_progress("reading", chunk * from->chunk_bytes, from->file_bytes);
    if (status == HK_OK && !from->has_ended) status = join_chunk(r, flips_quotes, &piece);
    from->has_ended |= status != HK_OK;
    from->turn++;
    if (status != HK_OK || !piece) return status;
    HK_TRY(hk_parse_piece(&r->parser, r->text, r->size, r->is_cut_short, piece));
    follow(r, piece);
    return HK_OK;
}

static void read_pieces(void *context, size_t worker) {
    source *from = context;
    hk_sheet *sheet = from->sheet;
    reader r = {
        .from = from,
        .worker = worker,
        .parser = {
            .sheet = sheet, .read_cells = from->read_cells, .context = from->context, .arena = &sheet->arenas[worker]}};
    hk_status status = HK_OK;
    while (status == HK_OK && !from->is_over) status = read_piece(&r);
    from->is_over = true;
    pthread_mutex_lock(&from->lock);
    sheet->repeated_headers += r.parser.repeated_headers;
    if (status != HK_OK && r.piece_number < from->first_failure.piece) {
        from->first_failure = (failure){.piece = r.piece_number, .line = r.parser.line, .field = r.parser.field};
        hk_failure_keep(&from->first_failure.error, status);
    }
    pthread_mutex_unlock(&from->lock);
    hk_parser_free(&r.parser);
    hk_buffer_free(&r.input);
}

/* Drops the empty pieces, and makes the directory. */
static hk_status number_rows(hk_sheet *sheet) {
    size_t kept = 0;
    for (size_t i = 0; i < hk_piece_count(sheet); i++) {
        hk_piece *piece = hk_piece_at(sheet, i);
        piece->first_row = sheet->rows;
        sheet->rows += piece->rows;
        if (piece->rows) ((hk_piece **)sheet->pieces.data)[kept++] = piece;
    }
    sheet->pieces.size = kept * sizeof(hk_piece *);
    if (!kept) return hk_fail(HK_EINVAL, "%s has a header but no rows", sheet->path);
    HK_TRY(hk_arena_take(sheet->arenas, sheet->rows / HK_DIRECTORY_STEP + 1, sizeof(uint32_t), &sheet->directory));
    for (size_t i = 0, row = 0; i < kept; i++)
        for (; row < hk_piece_at(sheet, i)->first_row + hk_piece_at(sheet, i)->rows; row += HK_DIRECTORY_STEP)
            sheet->directory[row / HK_DIRECTORY_STEP] = (uint32_t)i;
    return HK_OK;
}

hk_status hk_sheet_read(hk_sheet *sheet, hk_cell_reader *read_cells, void *context, hk_sheet_follower follower) {
    source from = {.sheet = sheet,
                   .read_cells = read_cells,
                   .context = context,
                   .origin = -1,
                   .chunk_bytes = sheet->is_whole ? SHORT_FILES_CHUNK_BYTES : CHUNK_BYTES,
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .following = PTHREAD_MUTEX_INITIALIZER,
                   .follower = follower,
                   .read_ahead = hk_text_after((hk_text){sheet->start.data, sheet->start.size}, sheet->header.bytes),
                   .is_drained = sheet->is_whole,
                   .first_failure.piece = SIZE_MAX};
    struct stat file;
    if (!sheet->is_whole && fstat(sheet->fd, &file) == 0 && S_ISREG(file.st_mode)) {
        from.file_bytes = (uint64_t)file.st_size;
        from.origin = lseek(sheet->fd, 0, SEEK_CUR) - (off_t)from.read_ahead.size;
    }
    size_t chunks = sheet->is_whole ? from.read_ahead.size / from.chunk_bytes + 1 : SIZE_MAX;
    hk_parallel(hk_min(chunks, hk_thread_count()), read_pieces, &from);
    hk_buffer_free(&from.unfinished);
    for (size_t i = 0, line = sheet->header.end_line; i < hk_piece_count(sheet); i++) {
        hk_piece_at(sheet, i)->first_line = line;
        line += hk_piece_at(sheet, i)->line_count;
    }
    const failure *first = &from.first_failure;
    if (first->error.status == HK_OK) return number_rows(sheet);
    if (!first->field) return hk_failure_raise(&first->error);
    return hk_fail(first->error.status, "%s, line %zu, column %zu: %s", sheet->path,
                   hk_piece_at(sheet, first->piece)->first_line + first->line, first->field, first->error.message);
}

hk_status hk_sheet_open(hk_sheet *sheet, const char *path, const hk_strings *names, size_t key_count) {
    bool is_input = strcmp(path, "-") == 0;
    *sheet = (hk_sheet){.path = is_input ? "standard input" : path,
                        .names = names,
                        .key_count = key_count,
                        .value_count = names->count - key_count,
                        .fd = is_input ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC)};
    if (sheet->fd < 0) return hk_fail(HK_EIO, "cannot read %s: %s", sheet->path, strerror(errno));
    hk_buffer *start = &sheet->start;
    HK_TRY(hk_buffer_room(start, HK_HEADER_BYTES));
    HK_TRY(fill(sheet, start->data, &start->size, HK_HEADER_BYTES, -1));
    sheet->is_whole = start->size < HK_HEADER_BYTES;
    HK_TRY(hk_arena_take(sheet->arenas, names->count, sizeof *sheet->places, &sheet->places));
    hk_status status =
        hk_find_header((hk_text){start->data, start->size}, sheet->is_whole, names, &sheet->header, sheet->places);
    return status == HK_OK ? HK_OK : hk_fail(status, "%s %s", sheet->path, hk_last_error());
}

hk_status hk_sheet_open_sample(hk_sheet *sample, const hk_sheet *sheet) {
    enum { SAMPLE_BYTES = 120 << 10 };
    *sample = (hk_sheet){.path = sheet->path,
                         .names = sheet->names,
                         .key_count = sheet->key_count,
                         .value_count = sheet->value_count,
                         .places = sheet->places,
                         .header = sheet->header,
                         .fd = -1,
                         .is_whole = true,
                         .is_sample = true};
    hk_text rows = hk_text_after((hk_text){sheet->start.data, sheet->start.size}, sheet->header.bytes);
    rows.size = hk_min(rows.size, SAMPLE_BYTES);
    rows.size = whole_records(rows, hk_text_count(rows, '"') % 2, sheet->header.line_end);
    return hk_buffer_append(&sample->start, sheet->start.data, sheet->header.bytes + rows.size);
}

static void free_arena(void *sheet, size_t i) { hk_arena_free(&((hk_sheet *)sheet)->arenas[i]); }

void hk_sheet_free(hk_sheet *sheet) {
    if (sheet->path && sheet->fd >= 0) close(sheet->fd);
    hk_parallel(hk_min(hk_piece_count(sheet), hk_thread_count()), free_arena, sheet);
    for (size_t i = 0; i < HK_MAX_THREADS; i++) free_arena(sheet, i); /* Those of pieces that had no rows. */
    hk_buffer_free(&sheet->pieces);
    hk_buffer_free(&sheet->start);
}

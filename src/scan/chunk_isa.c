#include "scan/lanes.h"

INLINE lanes flip_of(operation op, const hk_scan_job *job) {
    return spread(op, hk_flip_for(job->op, job->out_dtype, held_bytes(op)));
}

enum { LINE_BYTES = 64 };

/* The arithmetic leaves too few loads in flight to hide the memory's delay. */
INLINE void prefetch(operation op, const char *array, size_t i) {
    __builtin_prefetch((const void *)((uintptr_t)array + i * stored_bytes(op)));
}

INLINE void prefetch_ahead(operation op, const char *array, size_t i, size_t vectors) {
    enum { AHEAD_BYTES = 2048 };
#pragma GCC unroll 4
    for (size_t at = 0; at < vectors * lane_count(op) * stored_bytes(op); at += LINE_BYTES)
        prefetch(op, array, i + (AHEAD_BYTES + at) / stored_bytes(op));
}

/* The total of four vectors that lie `step` numbers apart. They do not wait for the running total. */
INLINE lanes read_four(operation op, lanes flip, const char *in, size_t i, size_t step) {
    lanes low = combine(op, read_numbers(op, flip, in, i), read_numbers(op, flip, in, i + step));
    lanes high = combine(op, read_numbers(op, flip, in, i + 2 * step), read_numbers(op, flip, in, i + 3 * step));
    return combine(op, low, high);
}

/* ---- One column ---- */

/* A piece's last vector spills into the next piece's results, which are written later. */
INLINE void scan_line(operation op, lanes flip, bool exclusive, hk_chunk *chunk) {
    const lanes carry = spread(op, load(&chunk->carry)[0]);
    const size_t rows = chunk->rows, end_count = chunk->end_count, step = lane_count(op);
    const char *in = chunk->in;
    char *out = chunk->out;
    lanes running = spread(op, load(&chunk->running)[0]);
    for (size_t piece = 0, i = 0;; piece++, running = identity(op)) {
        size_t end = piece < end_count ? chunk->ends[piece] : rows;
        for (; i < end; i += step) {
            prefetch_ahead(op, in, i, 1);
            prefetch_ahead(op, out, i, 1);
            lanes values = read_numbers(op, flip, in, i);
            if (__builtin_expect(i + step > rows, false)) values = keep_first(op, values, rows - i);
            lanes local = WITH_ONE_CHECK(scan_lanes, op, values), results = combine(op, running, local);
            if (exclusive) results = shift_in(running, results, held_bytes(op));
            write_numbers(op, flip, out, i, combine(op, carry, results));
            running = combine(op, running, spread_last(op, local));
        }
        if (piece == end_count) break;
        i = end;
    }
    store(&chunk->running, running);
}

/* Several whole segments to a vector. Each step continues them all by one number. */
INLINE void scan_short(operation op, lanes flip, bool exclusive, hk_chunk *chunk) {
    const size_t rows = chunk->rows, length = chunk->short_length, step = lane_count(op) / length * length;
    const char *in = chunk->in;
    char *out = chunk->out;
    lanes heads = {0};
    for (size_t i = 0; i < step; i += length) memset((char *)&heads + i * held_bytes(op), 0xff, held_bytes(op));
    for (size_t i = 0; i < rows; i += step) {
        prefetch_ahead(op, in, i, 1);
        prefetch_ahead(op, out, i, 1);
        lanes values = read_numbers(op, flip, in, i), results = values, before;
        if (__builtin_expect(i + lane_count(op) > rows, false)) results = values = keep_first(op, values, rows - i);
        size_t reach = 1;
        do {
            before = choose(heads, identity(op), shift_in(results, results, held_bytes(op)));
            results = combine(op, before, values);
        } while (++reach < length);
        write_numbers(op, flip, out, i, exclusive ? before : results);
    }
}

/* Integers combine exactly in any order, so within one segment there is a quicker way. Totals of windows that end at
 * each number are doubled until they span a vector; each then continues the result one vector back, with no broadcast.
 */
INLINE void slide_line(operation op, lanes flip, bool exclusive, hk_chunk *chunk) {
    const size_t rows = chunk->rows, step = lane_count(op);
    const char *in = chunk->in;
    char *out = chunk->out;
    lanes running = combine(op, spread(op, load(&chunk->carry)[0]), spread(op, load(&chunk->running)[0]));
    lanes windows[] = {identity(op), identity(op), identity(op), identity(op)};
#pragma GCC unroll 2
    for (size_t i = 0; i < rows; i += step) {
        prefetch_ahead(op, in, i, 1);
        prefetch_ahead(op, out, i, 1);
        lanes before = running, v = read_numbers(op, flip, in, i);
        if (__builtin_expect(i + step > rows, false)) v = keep_first(op, v, rows - i);
#pragma GCC unroll 4
        for (size_t level = 0, span = held_bytes(op); span < sizeof v; level++, span *= 2) {
            lanes earlier = shift_in(windows[level], v, span);
            windows[level] = v;
            v = combine(op, earlier, v);
        }
#ifdef __x86_64__
        __asm__("" : "+x"(v)); /* Or GCC regroups the sums, and two of them wait for the last vector's result. */
#endif
        running = combine(op, before, v);
        write_numbers(op, flip, out, i, exclusive ? shift_in(before, running, held_bytes(op)) : running);
    }
    store(&chunk->carry, identity(op));
    store(&chunk->running, spread_last(op, running));
}

INLINE bool ends_at_every_row(const hk_chunk *chunk) {
    if (chunk->rows != chunk->end_count) return false;
    uint32_t differs = 0;
    for (uint32_t i = 0; i < (uint32_t)chunk->rows; i++) differs |= chunk->ends[i] ^ (i + 1);
    return chunk->rows && !differs;
}

INLINE void reduce_singles(operation op, lanes flip, hk_chunk *chunk) {
    lanes before = keep_first(op, load(&chunk->running), 1);
    for (size_t i = 0; i < chunk->rows; i += lane_count(op), before = identity(op))
        store(chunk->out + i * held_bytes(op), combine(op, before, read_numbers(op, flip, chunk->in, i)));
    store(&chunk->running, identity(op));
}

INLINE void reduce_line(operation op, lanes flip, hk_chunk *chunk) {
    const size_t rows = chunk->rows, end_count = chunk->end_count, step = lane_count(op);
    const char *in = chunk->in;
    char *out = chunk->out;
    lanes total = keep_first(op, load(&chunk->running), 1);
    for (size_t piece = 0, i = 0;; piece++, total = identity(op)) {
        size_t end = piece < end_count ? chunk->ends[piece] : rows;
        /* Integers combine exactly in any order, so their loads may be aligned. */
        if (!is_real(op) && end - i > 16 * step) {
            size_t ahead = -(uintptr_t)(in + i * held_bytes(op)) % sizeof(lanes) / held_bytes(op);
            total = combine(op, total, keep_first(op, read_numbers(op, flip, in, i), ahead));
            i += ahead;
        }
        if (end - i > step) {
            for (; end - i > 4 * step; i += 4 * step) {
                prefetch_ahead(op, in, i, 4);
                total = combine(op, total, WITH_ONE_CHECK(read_four, op, flip, in, i, step));
            }
            for (; end - i > step; i += step) {
                prefetch_ahead(op, in, i, 1);
                total = combine(op, total, read_numbers(op, flip, in, i));
            }
        }
        total = combine(op, total, keep_first(op, read_numbers(op, flip, in, i), end - i));
        uint64_t word = WITH_ONE_CHECK(fold_lanes, op, total)[0];
        memcpy(piece < end_count ? out + piece * held_bytes(op) : chunk->running.bytes, &word, held_bytes(op));
        if (piece == end_count) break;
        i = end;
    }
}

/* ---- Several columns ---- */

/* A row's last vector spills into the first columns of the next rows, so those columns are worked last. */
INLINE void scan_columns(operation op, lanes flip, bool exclusive, hk_chunk *chunk) {
    const size_t rows = chunk->rows, end_count = chunk->end_count, in_step = chunk->in_step, out_step = chunk->out_step;
    const char *in = chunk->in;
    char *out = chunk->out;
    for (size_t column = hk_round_up(chunk->columns, lane_count(op)); column > 0;) {
        column -= lane_count(op);
        const lanes carry = load(chunk->carry.bytes + column * held_bytes(op));
        lanes running = load(chunk->running.bytes + column * held_bytes(op));
        for (size_t piece = 0, row = 0;; piece++, running = identity(op)) {
            for (size_t end = piece < end_count ? chunk->ends[piece] : rows; row < end; row++) {
                prefetch(op, in, (row + rows) * in_step + column);
                lanes before = running;
                running = combine(op, before, read_numbers(op, flip, in, row * in_step + column));
                write_numbers(op, flip, out, row * out_step + column, combine(op, carry, exclusive ? before : running));
            }
            if (piece == end_count) break;
        }
        store(chunk->running.bytes + column * held_bytes(op), running);
    }
}

/* Some rows of a segment. Their totals continue `from`, unless that is NULL, and go to `to`. */
typedef struct {
    const char *in, *from;
    char *to;
    size_t rows, step, ahead; /* The last two in numbers: to the next row, and to what is prefetched. */
} band;

enum { BAND_VECTORS = 4 };

INLINE void reduce_vectors(operation op, lanes flip, band part, size_t column, size_t vectors) {
    const size_t at = column * held_bytes(op), width = lane_count(op);
    lanes totals[BAND_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++)
        totals[v] = part.from ? load(part.from + at + v * sizeof(lanes)) : identity(op);
    size_t row = 0, i = column;
    for (; vectors == 1 && row + 4 <= part.rows; row += 4, i += 4 * part.step) {
#pragma GCC unroll 4
        for (size_t next = 0; next < 4; next++) prefetch(op, part.in, i + next * part.step + part.ahead);
        totals[0] = combine(op, totals[0], WITH_ONE_CHECK(read_four, op, flip, part.in, i, part.step));
    }
    for (; row < part.rows; row++, i += part.step) {
#pragma GCC unroll 4
        for (size_t v = 0; v < vectors; v++) {
            if (v * width * stored_bytes(op) % LINE_BYTES == 0) prefetch(op, part.in, i + v * width + part.ahead);
            totals[v] = combine(op, totals[v], read_numbers(op, flip, part.in, i + v * width));
        }
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++) store(part.to + at + v * sizeof(lanes), totals[v]);
}

INLINE void reduce_band(operation op, lanes flip, band part, size_t columns) {
    const size_t width = lane_count(op);
    size_t column = 0;
    for (; column + 3 * width < columns; column += 4 * width) reduce_vectors(op, flip, part, column, 4);
    if (column + 2 * width < columns)
        reduce_vectors(op, flip, part, column, 3);
    else if (column + width < columns)
        reduce_vectors(op, flip, part, column, 2);
    else if (column < columns)
        reduce_vectors(op, flip, part, column, 1);
}

/* Rows so narrow that a vector takes `each` of them. The band's are a multiple of that. */
INLINE void reduce_narrow(operation op, lanes flip, band part, size_t each) {
    lanes totals[2] = {identity(op), identity(op)}, total = part.from ? load(part.from) : identity(op);
    reduce_vectors(op, flip, (band){part.in, NULL, (char *)totals, part.rows / each, part.step * each, part.ahead}, 0,
                   1);
    for (size_t i = 0; i < each; i++) total = combine(op, total, load((char *)totals + i * part.step * held_bytes(op)));
    store(part.to, total);
}

/* Goes across a band of rows at a time: as many as the hardware prefetches side by side, or of short rows a few pages.
 * A total's last vector spills into the next total, which is written later. */
INLINE void reduce_columns(operation op, lanes flip, hk_chunk *chunk) {
    enum { STREAMS = 8, BAND_BYTES = 2048, FEWEST_NARROW_VECTORS = 8 };
    const size_t rows = chunk->rows, end_count = chunk->end_count, columns = chunk->columns, step = chunk->in_step;
    const size_t row_bytes = step * stored_bytes(op), most = hk_max(STREAMS, BAND_BYTES / row_bytes);
    const size_t each = step == columns ? lane_count(op) / columns : 0;
    char *const running = chunk->running.bytes;
    band part = {.from = running, .step = step, .ahead = most * step};
    for (size_t piece = 0, row = 0; piece <= end_count; piece++, part.from = NULL) {
        const size_t end = piece < end_count ? chunk->ends[piece] : rows;
        do {
            const bool narrow = each > 1 && end - row >= FEWEST_NARROW_VECTORS * each;
            part.in = chunk->in + row * row_bytes;
            part.rows = narrow ? (end - row) / each * each : hk_min(end - row, most);
            row += part.rows;
            part.to = row == end && piece < end_count ? chunk->out + piece * chunk->out_step * held_bytes(op) : running;
            if (narrow)
                reduce_narrow(op, flip, part, each);
            else
                reduce_band(op, flip, part, columns);
            part.from = running;
        } while (row < end);
    }
}

/* ---- Each loop, built for each operation ---- */

INLINE void scan_as(operation op, const hk_scan_job *job, hk_chunk *chunk) {
    if (job->dim > 1)
        scan_columns(op, flip_of(op, job), job->exclusive, chunk);
    else if (chunk->short_length)
        scan_short(op, flip_of(op, job), job->exclusive, chunk);
    else if (!is_real(op) && held_bytes(op) >= 4 && !chunk->end_count)
        slide_line(op, flip_of(op, job), job->exclusive, chunk);
    else
        scan_line(op, flip_of(op, job), job->exclusive, chunk);
}

INLINE void reduce_as(operation op, const hk_scan_job *job, hk_chunk *chunk) {
    if (job->dim > 1)
        reduce_columns(op, flip_of(op, job), chunk);
    else if (ends_at_every_row(chunk))
        reduce_singles(op, flip_of(op, job), chunk);
    else
        reduce_line(op, flip_of(op, job), chunk);
}

INLINE void clear_as(operation op, hk_chunk_row *row, size_t columns) {
    for (size_t at = 0; at < columns * held_bytes(op); at += sizeof(lanes)) store(row->bytes + at, identity(op));
}

INLINE void add_carry_as(operation op, const hk_chunk_row *carry, hk_chunk_row *row, size_t columns) {
    for (size_t at = 0; at < columns * held_bytes(op); at += sizeof(lanes))
        store(row->bytes + at, combine(op, load(carry->bytes + at), load(row->bytes + at)));
}

INLINE void finish_as(operation op, const hk_scan_job *job, const char *totals, size_t count, char *out) {
    const lanes flip = flip_of(op, job);
    char last[sizeof(lanes)];
    size_t i = 0;
    for (; i + lane_count(op) <= count; i += lane_count(op))
        write_numbers(op, flip, out, i, load(totals + i * held_bytes(op)));
    write_numbers(op, flip, last, 0, load(totals + i * held_bytes(op)));
    memcpy(out + i * stored_bytes(op), last, (count - i) * stored_bytes(op));
}

#define ON_NUMBERS(f, dtype) f(ADD, dtype) f(MUL, dtype) f(MIN, dtype)
#define ON_INTEGERS(f, dtype) ON_NUMBERS(f, dtype) f(AND, dtype) f(XOR, dtype)
#define ON_FLOATS(f) ON_NUMBERS(f, FLOAT16) ON_NUMBERS(f, BFLOAT16) ON_NUMBERS(f, FLOAT32) ON_NUMBERS(f, FLOAT64)
#define EACH_OPERATION(f) ON_INTEGERS(f, UINT8) ON_INTEGERS(f, UINT32) ON_INTEGERS(f, UINT64) ON_FLOATS(f)

#define DEFINE_LOOP(name, id, combiner, dtype, mean, parameters, ...) \
    static void name##_##id parameters { name##_as((operation){combiner, dtype, mean, false}, __VA_ARGS__); }
#define DEFINE_TOTALS(...)                                                                                           \
    DEFINE_LOOP(reduce, __VA_ARGS__, (const hk_scan_job *job, hk_chunk *chunk), job, chunk)                          \
    DEFINE_LOOP(clear, __VA_ARGS__, (hk_chunk_row * row, size_t n), row, n)                                          \
    DEFINE_LOOP(add_carry, __VA_ARGS__, (const hk_chunk_row *carry, hk_chunk_row *row, size_t n), carry, row, n)     \
    DEFINE_LOOP(finish, __VA_ARGS__, (const hk_scan_job *job, const char *totals, size_t n, char *out), job, totals, \
                n, out)
#define DEFINE_LOOPS(c, d)                                                                                           \
    DEFINE_LOOP(scan, c##_##d, HK_COMBINE_##c, HK_##d, false, (const hk_scan_job *job, hk_chunk *chunk), job, chunk) \
    DEFINE_TOTALS(c##_##d, HK_COMBINE_##c, HK_##d, false)
EACH_OPERATION(DEFINE_LOOPS)
DEFINE_TOTALS(wide_mean, HK_COMBINE_ADD, HK_BFLOAT16, true)

#define LIST_TOTALS(id) reduce_##id, clear_##id, add_carry_##id, finish_##id
#define LIST_LOOPS(c, d) [HK_##d][HK_COMBINE_##c] = {scan_##c##_##d, LIST_TOTALS(c##_##d)},

static const hk_operation_loops *for_job(const hk_scan_job *job) {
    static const hk_operation_loops loops[][HK_COMBINE_XOR + 1] = {EACH_OPERATION(LIST_LOOPS)};
    static const hk_operation_loops wide_mean = {NULL, LIST_TOTALS(wide_mean)};
    if (job->op == HK_OP_MEAN && job->out_dtype == HK_BFLOAT16) return &wide_mean;
    hk_dtype dtype = job->out_dtype;
    return &loops[dtype == HK_INT32 ? HK_UINT32 : dtype == HK_INT64 ? HK_UINT64 : dtype][job->combiner];
}

/* ---- Copies ---- */

#define FOR_DTYPE(dtype, function, ...)                          \
    switch (dtype) {                                             \
    case HK_UINT8: function(HK_UINT8, __VA_ARGS__); break;       \
    case HK_INT32: function(HK_INT32, __VA_ARGS__); break;       \
    case HK_UINT32: function(HK_UINT32, __VA_ARGS__); break;     \
    case HK_INT64: function(HK_INT64, __VA_ARGS__); break;       \
    case HK_UINT64: function(HK_UINT64, __VA_ARGS__); break;     \
    case HK_FLOAT16: function(HK_FLOAT16, __VA_ARGS__); break;   \
    case HK_BFLOAT16: function(HK_BFLOAT16, __VA_ARGS__); break; \
    case HK_FLOAT32: function(HK_FLOAT32, __VA_ARGS__); break;   \
    default: function(HK_FLOAT64, __VA_ARGS__);                  \
    }

INLINE void widen_as(hk_dtype dtype, hk_encoding encoding, const void *in, size_t count, uint64_t *restrict words) {
    for (size_t i = 0; i < count; i++) words[i] = hk_load_encoded(encoding, dtype, in, i);
}

INLINE void narrow_as(hk_dtype dtype, hk_encoding encoding, void *out, size_t count, const uint64_t *restrict words) {
    for (size_t i = 0; i < count; i++) hk_store_decoded(encoding, dtype, out, i, words[i]);
}

static void widen(hk_encoding encoding, hk_dtype dtype, const void *in, size_t count, uint64_t *words) {
    FOR_DTYPE(dtype, widen_as, encoding, in, count, words)
}

static void narrow(hk_encoding encoding, hk_dtype dtype, void *out, size_t count, const uint64_t *words) {
    FOR_DTYPE(dtype, narrow_as, encoding, out, count, words)
}

static void convert(const hk_scan_job *job, const char *in, size_t count, char *out) {
    enum { BATCH = 256 };
    const hk_encoding plain = {job->encoding.real, 0, UINT64_MAX};
    if (job->out_bytes == sizeof(uint64_t)) {
        widen(plain, job->in_dtype, in, count, (uint64_t *)out);
        return;
    }
    size_t i = 0;
    for (; job->in_bytes == 2 && i + 2 * WORDS <= count; i += 2 * WORDS)
        store(out + 4 * i, widen_shorts(job->in_dtype, *(const stored_shorts *)(in + 2 * i)));
    for (uint64_t words[BATCH]; i < count; i += BATCH) {
        widen(plain, job->in_dtype, in + i * job->in_bytes, hk_min(BATCH, count - i), words);
        narrow(plain, job->out_dtype, out + i * job->out_bytes, hk_min(BATCH, count - i), words);
    }
}

INLINE void copy_each(char *restrict to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, size_t rows,
                      size_t size) {
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++) memcpy(to + row * to_step, from + row * from_step, size);
}

/* The compiler makes vectors of the steps that it is told of: backward, and every other number. */
INLINE void copy_numbers(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, size_t rows,
                         ptrdiff_t size) {
    if (to_step == size && from_step == -size)
        copy_each(to, size, from, -size, rows, (size_t)size);
    else if (to_step == size && from_step == 2 * size)
        copy_each(to, size, from, 2 * size, rows, (size_t)size);
    else
        copy_each(to, to_step, from, from_step, rows, (size_t)size);
}

static void copy_rows(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, size_t rows, size_t size) {
    if (to_step == (ptrdiff_t)size && from_step == to_step) {
        memcpy(to, from, rows * size);
        return;
    }
    switch (size) {
    case 1: copy_numbers(to, to_step, from, from_step, rows, 1); break;
    case 2: copy_numbers(to, to_step, from, from_step, rows, 2); break;
    case 4: copy_numbers(to, to_step, from, from_step, rows, 4); break;
    case 8: copy_numbers(to, to_step, from, from_step, rows, 8); break;
    default: copy_each(to, to_step, from, from_step, rows, size);
    }
}

const hk_chunk_loops HK_ISA_NAME(hk_chunk_loops) = {for_job, sizeof(lanes), convert, copy_rows, widen, narrow};

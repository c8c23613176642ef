#include "scan/lanes.h"

INLINE lanes flip_of(operation op, const hk_scan_job *job) {
    return spread(op, hk_flip_for(job->op, job->out_dtype, held_bytes(op)));
}

/* The arithmetic leaves too few loads in flight to hide the memory's delay. */
INLINE void prefetch(operation op, const char *array, size_t i) {
    __builtin_prefetch((const void *)((uintptr_t)array + i * stored_bytes(op)));
}

INLINE void prefetch_ahead(operation op, const char *array, size_t i, size_t vectors) {
    enum { AHEAD_BYTES = 2048, LINE_BYTES = 64 };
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

INLINE void reduce_line(operation op, lanes flip, hk_chunk *chunk) {
    const size_t rows = chunk->rows, end_count = chunk->end_count, step = lane_count(op);
    const char *in = chunk->in;
    char *out = chunk->out;
    lanes total = keep_first(op, load(&chunk->running), 1);
    for (size_t piece = 0, i = 0;; piece++, total = identity(op)) {
        size_t end = piece < end_count ? chunk->ends[piece] : rows;
        /* Only where all segments may be of one number is that worth a branch. */
        if (rows == end_count && end - i == 1 && piece > 0 && piece < end_count) {
            uint64_t word = read_numbers(op, flip, in, i++)[0];
            memcpy(out + piece * held_bytes(op), &word, held_bytes(op));
            continue;
        }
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
INLINE void work_columns(operation op, lanes flip, bool reduce, bool exclusive, hk_chunk *chunk) {
    const size_t rows = chunk->rows, end_count = chunk->end_count, in_step = chunk->in_step, out_step = chunk->out_step;
    const char *in = chunk->in;
    char *out = chunk->out;
    for (size_t column = hk_round_up(chunk->columns, lane_count(op)); column > 0;) {
        column -= lane_count(op);
        const lanes carry = load(chunk->carry.bytes + column * held_bytes(op));
        lanes running = load(chunk->running.bytes + column * held_bytes(op));
        for (size_t piece = 0, row = 0;; piece++, running = identity(op)) {
            size_t end = piece < end_count ? chunk->ends[piece] : rows;
            for (; reduce && row + 4 <= end; row += 4) {
#pragma GCC unroll 4
                for (size_t next = row + rows; next < row + rows + 4; next++) prefetch(op, in, next * in_step + column);
                running =
                    combine(op, running, WITH_ONE_CHECK(read_four, op, flip, in, row * in_step + column, in_step));
            }
            for (; row < end; row++) {
                prefetch(op, in, (row + rows) * in_step + column);
                lanes before = running;
                running = combine(op, before, read_numbers(op, flip, in, row * in_step + column));
                if (!reduce)
                    write_numbers(op, flip, out, row * out_step + column,
                                  combine(op, carry, exclusive ? before : running));
            }
            if (piece == end_count) break;
            if (reduce) store(out + (piece * out_step + column) * held_bytes(op), running);
        }
        store(chunk->running.bytes + column * held_bytes(op), running);
    }
}

/* ---- Each loop, built for each operation ---- */

INLINE void scan_as(operation op, const hk_scan_job *job, hk_chunk *chunk) {
    if (job->dim > 1)
        work_columns(op, flip_of(op, job), false, job->exclusive, chunk);
    else if (!is_real(op) && held_bytes(op) >= 4 && !chunk->end_count)
        slide_line(op, flip_of(op, job), job->exclusive, chunk);
    else
        scan_line(op, flip_of(op, job), job->exclusive, chunk);
}

INLINE void reduce_as(operation op, const hk_scan_job *job, hk_chunk *chunk) {
    if (job->dim > 1)
        work_columns(op, flip_of(op, job), true, false, chunk);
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

#define DEFINE_LOOP(name, combiner, dtype, parameters, ...)                            \
    static void name##_##combiner##_##dtype parameters {                               \
        name##_as((operation){HK_COMBINE_##combiner, HK_##dtype, false}, __VA_ARGS__); \
    }
#define DEFINE_LOOPS(c, d)                                                                                \
    DEFINE_LOOP(scan, c, d, (const hk_scan_job *job, hk_chunk *chunk), job, chunk)                        \
    DEFINE_LOOP(reduce, c, d, (const hk_scan_job *job, hk_chunk *chunk), job, chunk)                      \
    DEFINE_LOOP(clear, c, d, (hk_chunk_row * row, size_t n), row, n)                                      \
    DEFINE_LOOP(add_carry, c, d, (const hk_chunk_row *carry, hk_chunk_row *row, size_t n), carry, row, n) \
    DEFINE_LOOP(finish, c, d, (const hk_scan_job *job, const char *totals, size_t n, char *out), job, totals, n, out)
EACH_OPERATION(DEFINE_LOOPS)

#define LIST_LOOPS(c, d)                                                                                \
    [HK_##d][HK_COMBINE_##c] = {scan_##c##_##d, reduce_##c##_##d, clear_##c##_##d, add_carry_##c##_##d, \
                                finish_##c##_##d},

static const hk_operation_loops *for_job(const hk_scan_job *job) {
    static const hk_operation_loops loops[][HK_COMBINE_XOR + 1] = {EACH_OPERATION(LIST_LOOPS)};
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

static void copy_rows(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, size_t rows, size_t size) {
    bool dense = to_step == (ptrdiff_t)size, mirrors = dense && from_step == -to_step;
    if (dense && from_step == to_step)
        memcpy(to, from, rows * size);
    else if (mirrors && size == 1)
        copy_each(to, 1, from, -1, rows, 1);
    else if (mirrors && size == 2)
        copy_each(to, 2, from, -2, rows, 2);
    else if (mirrors && size == 4)
        copy_each(to, 4, from, -4, rows, 4);
    else if (mirrors && size == 8)
        copy_each(to, 8, from, -8, rows, 8);
    else
        copy_each(to, to_step, from, from_step, rows, size);
}

const hk_chunk_loops HK_ISA_NAME(hk_chunk_loops) = {for_job, convert, copy_rows, widen, narrow};

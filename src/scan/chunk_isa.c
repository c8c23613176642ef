#include "scan/chunk.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

/* ---- Vectors of wide words ---- */

#if defined(__AVX512F__)
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
enum { LANES = 8 };
#elif defined(__AVX2__)
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
enum { LANES = 4 };
#else
#define EACH_LANE(f) f(0), f(1)
enum { LANES = 2 };
#endif
static_assert((int)LANES <= (int)HK_CHUNK_SLACK, "a vector may start at an array's last word");

typedef uint64_t lanes __attribute__((vector_size(8 * LANES)));
typedef int64_t signed_lanes __attribute__((vector_size(8 * LANES)));
typedef uint32_t half_lanes __attribute__((vector_size(8 * LANES)));
typedef uint8_t byte_lanes __attribute__((vector_size(8 * LANES)));
typedef double real_lanes __attribute__((vector_size(8 * LANES)));

/* Lane i of the result is lane f(i) of a and b laid end to end. */
#ifdef __clang__
#define SHUFFLE_AS(type, a, b, f) ((lanes)__builtin_shufflevector((type)(a), (type)(b), EACH_LANE(f)))
#else
#define SHUFFLE_AS(type, a, b, f) ((lanes)__builtin_shuffle((type)(a), (type)(b), (type){EACH_LANE(f)}))
#endif
#define SHUFFLE(a, b, f) SHUFFLE_AS(lanes, a, b, f)
#define SAME(i) (i)
#define LAST(i) (LANES - 1)
#define PREVIOUS(i) ((i) ? (i)-1 : LANES)
/* Of each run of 2 * half lanes, the upper half takes the last lane of the lower half; the lower half takes from b. */
#define LOWER_END(i, half) ((i) & (half) ? (i) / (half) * (half)-1 : LANES + (i))
#define LOWER_END_1(i) LOWER_END(i, 1)
#define LOWER_END_2(i) LOWER_END(i, 2)
#define LOWER_END_4(i) LOWER_END(i, 4)
/* The vector that starts so many bytes before b. */
#define BACK_4(i) 2 * (LANES + (i)) - 1, 2 * (LANES + (i))
#define BACK_8(i) (LANES + (i)-1)
#define BACK_16(i) (LANES + (i)-2)
#define BACK_32(i) (LANES / 2 + (i))
#define BYTE_PLACES(i) (0x0706050403020100 + (i)*0x0808080808080808)

typedef struct {
    hk_combiner combiner;
    bool real;
    size_t bytes; /* Of one number. Integers narrower than a word lie side by side in it. */
} operation;

INLINE lanes load(const void *words) {
    lanes v;
    memcpy(&v, words, sizeof v);
    return v;
}

INLINE void store(void *words, lanes v) { memcpy(words, &v, sizeof v); }

INLINE lanes spread(uint64_t word) { return (lanes){0} + word; }

INLINE lanes spread_number(operation op, uint64_t number) {
    return spread((number & hk_dtype_mask(op.bytes)) * (UINT64_MAX / hk_dtype_mask(op.bytes)));
}

INLINE lanes identity(operation op) { return spread_number(op, hk_identity(op.combiner, op.real)); }
INLINE lanes choose(signed_lanes condition, lanes a, lanes b) { return b ^ ((a ^ b) & (lanes)condition); }

INLINE lanes load_first(operation op, const uint64_t *words, size_t count) {
    return choose((signed_lanes){EACH_LANE(SAME)} < (int64_t)count, load(words), identity(op));
}

// NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
INLINE signed_lanes is_nan(real_lanes x) { return x != x; }

/* Zero absorbs infinity: the factors after a zero may overflow among themselves before they meet it. */
INLINE lanes product(real_lanes x, real_lanes y) {
    return choose(is_nan(x * y) & ~(is_nan(x) | is_nan(y)), spread(0), (lanes)(x * y));
}

#define INTEGERS(op, a, sign, b)                                     \
    ((op).bytes == 1   ? (lanes)((byte_lanes)(a)sign(byte_lanes)(b)) \
     : (op).bytes == 4 ? (lanes)((half_lanes)(a)sign(half_lanes)(b)) \
                       : (lanes)((lanes)(a)sign(lanes)(b)))

INLINE lanes combine(operation op, lanes a, lanes b) {
    real_lanes x = (real_lanes)a, y = (real_lanes)b;
    switch (op.combiner) {
    case HK_COMBINE_ADD: return op.real ? (lanes)(x + y) : INTEGERS(op, a, +, b);
    case HK_COMBINE_MUL: return op.real ? product(x, y) : INTEGERS(op, a, *, b);
    case HK_COMBINE_MIN: return choose(op.real ? (x < y) | is_nan(x) : (signed_lanes)INTEGERS(op, a, <, b), a, b);
    case HK_COMBINE_AND: return a & b;
    default: return a ^ b;
    }
}

/* Sklansky's order: each upper half is combined with the lower half's last result, so a sum cannot step down. */
INLINE lanes scan_lanes(operation op, lanes v) {
    v = combine(op, SHUFFLE(v, identity(op), LOWER_END_1), v);
    if (LANES > 2) v = combine(op, SHUFFLE(v, identity(op), LOWER_END_2), v);
    if (LANES > 4) v = combine(op, SHUFFLE(v, identity(op), LOWER_END_4), v);
    return v;
}

/* ---- One column ---- */

INLINE lanes scan_step(operation op, bool exclusive, lanes carry, lanes *running, lanes values) {
    lanes before = *running, local = scan_lanes(op, values), inclusive = combine(op, before, local);
    *running = combine(op, before, SHUFFLE(local, local, LAST));
    return combine(op, carry, exclusive ? SHUFFLE(inclusive, before, PREVIOUS) : inclusive);
}

/* A piece's last vector spills into the next piece's results, which are written later. */
INLINE void scan_line(operation op, bool exclusive, hk_chunk *chunk) {
    lanes carry = spread(chunk->carry.words[0]), running = spread(chunk->running.words[0]);
    const size_t rows = chunk->rows, end_count = chunk->end_count;
    for (size_t piece = 0, i = 0;; piece++) {
        size_t end = piece < end_count ? chunk->ends[piece] : rows;
        for (; i + LANES < end; i += LANES)
            store(chunk->results + i, scan_step(op, exclusive, carry, &running, load(chunk->values + i)));
        store(chunk->results + i,
              scan_step(op, exclusive, carry, &running, load_first(op, chunk->values + i, end - i)));
        if (piece == end_count) break;
        running = identity(op);
        i = end;
    }
    chunk->running.words[0] = running[0];
}

INLINE void reduce_line(operation op, hk_chunk *chunk) {
    lanes total = load_first(op, chunk->running.words, 1);
    const size_t rows = chunk->rows, end_count = chunk->end_count;
    size_t others = rows != end_count; /* Segments of other than one row. */
    for (size_t piece = 0; rows == end_count && piece < rows; piece++) others += chunk->ends[piece] != piece + 1;
    if (rows && !others) {
        memcpy(chunk->results, chunk->values, rows * sizeof(uint64_t));
        chunk->results[0] = combine(op, total, load_first(op, chunk->values, 1))[0];
        chunk->running.words[0] = identity(op)[0];
        return;
    }
    for (size_t piece = 0, i = 0;; piece++) {
        size_t end = piece < end_count ? chunk->ends[piece] : rows;
        for (; i + 4 * LANES < end; i += 4 * LANES) {
            const uint64_t *at = chunk->values + i;
            lanes low = combine(op, load(at), load(at + LANES));
            total = combine(op, total, combine(op, low, combine(op, load(at + 2 * LANES), load(at + 3 * LANES))));
        }
        for (; i + LANES < end; i += LANES) total = combine(op, total, load(chunk->values + i));
        total = scan_lanes(op, combine(op, total, load_first(op, chunk->values + i, end - i)));
        if (piece == end_count) break;
        chunk->results[piece] = total[LANES - 1];
        total = identity(op);
        i = end;
    }
    chunk->running.words[0] = total[LANES - 1];
}

/* ---- One column of integers, in their own width: their arithmetic is quicker than a chunk's copies ---- */

INLINE lanes flip_of(operation op, const hk_scan_job *job) {
    return spread_number(op, op.combiner == HK_COMBINE_MIN || op.combiner == HK_COMBINE_AND ? job->encoding.flip : 0);
}

INLINE signed_lanes first_bytes(size_t count) {
    return (signed_lanes)((byte_lanes)(lanes){EACH_LANE(BYTE_PLACES)} < (uint8_t)count);
}

/* The `size` bytes at `in`, flipped, and then identities. Nothing is read from `limit` on. */
INLINE lanes load_part(operation op, lanes flip, const char *in, size_t size, const char *limit) {
    char padded[sizeof(lanes)];
    if (__builtin_expect((size_t)(limit - in) < sizeof padded, false))
        in = memcpy(memset(padded, 0, sizeof padded), in, size);
    return choose(first_bytes(size), load(in) ^ flip, identity(op));
}

INLINE size_t bytes_to_boundary(const void *at) { return -(uintptr_t)at % sizeof(lanes); }

INLINE lanes shift_in(lanes before, lanes v, size_t bytes) {
    if (bytes == 4) return SHUFFLE_AS(half_lanes, before, v, BACK_4);
    if (bytes == 8) return SHUFFLE(before, v, BACK_8);
    return bytes == 16 ? SHUFFLE(before, v, BACK_16) : SHUFFLE(before, v, BACK_32);
}

/* The last vector's totals of the 4, 8, 16 and 32 bytes that end at each number, and of everything up to it. */
typedef struct {
    lanes windows[4], running;
} window_scan;

/* Doubles the windows until they span a vector. Each then continues the result one vector back, with no broadcast.
 * `earlier` starts one number before v. */
INLINE lanes slide(operation op, bool exclusive, window_scan *scan, lanes earlier, lanes v) {
#pragma GCC unroll 4
    for (size_t level = op.bytes / 8, span = op.bytes; span < sizeof v; level++, span *= 2) {
        if (span > op.bytes) earlier = shift_in(scan->windows[level], v, span);
        scan->windows[level] = v;
        v = combine(op, earlier, v);
    }
#ifdef __x86_64__
    __asm__("" : "+x"(v)); /* Or GCC regroups the sums, and two of them wait for the last vector's result. */
#endif
    lanes before = scan->running;
    scan->running = combine(op, before, v);
    return exclusive ? shift_in(before, scan->running, op.bytes) : scan->running;
}

INLINE lanes one_back(operation op, const window_scan *scan, lanes v) {
    return shift_in(scan->windows[op.bytes / 8], v, op.bytes);
}

INLINE void slide_part(operation op, bool exclusive, window_scan *scan, lanes flip, const char *in, char *out,
                       size_t size) {
    lanes v = load_part(op, flip, in, size, in + size);
    lanes results = slide(op, exclusive, scan, one_back(op, scan, v), v) ^ flip;
    memcpy(out, &results, size);
}

/* Integers combine exactly in any order, so the carry moves into the running total. */
INLINE void scan_integers(operation op, bool exclusive, lanes flip, hk_chunk *chunk, const char *in, char *out) {
    const lanes none = identity(op);
    lanes start = combine(op, spread_number(op, chunk->carry.words[0]), spread_number(op, chunk->running.words[0]));
    window_scan scan = {{none, none, none, none}, start};
    size_t size = chunk->rows * op.bytes, i = hk_min(bytes_to_boundary(out), size);
    if (i) slide_part(op, exclusive, &scan, flip, in, out, i);
    lanes earlier = size - i < sizeof(lanes) ? none : one_back(op, &scan, load(in + i) ^ flip);
#pragma GCC unroll 4
    for (; i + 2 * sizeof(lanes) <= size; i += sizeof(lanes)) {
        lanes results = slide(op, exclusive, &scan, earlier, load(in + i) ^ flip);
        /* A load is quicker than a shuffle. In place, the store would overwrite it. */
        earlier = load(in + i + sizeof(lanes) - op.bytes) ^ flip;
        store(out + i, results ^ flip);
    }
    for (; i < size; i += sizeof(lanes))
        slide_part(op, exclusive, &scan, flip, in + i, out + i, hk_min(size - i, sizeof(lanes)));
    chunk->carry.words[0] = hk_identity(op.combiner, false);
    chunk->running.words[0] = scan.running[LANES - 1] >> (64 - 8 * op.bytes);
}

INLINE uint64_t total_of(operation op, lanes v) {
    if (op.bytes <= 4) v = combine(op, v, v >> 32);
    if (op.bytes == 1) v = combine(op, v, v >> 16);
    if (op.bytes == 1) v = combine(op, v, v >> 8);
    return scan_lanes(op, v)[LANES - 1] & hk_dtype_mask(op.bytes);
}

INLINE void reduce_integers(operation op, lanes flip, hk_chunk *chunk, const char *in, const char *limit) {
    const size_t end_count = chunk->end_count, step = sizeof(lanes);
    const char *at = in;
    lanes total = choose(first_bytes(op.bytes), spread(chunk->running.words[0]), identity(op));
    for (size_t piece = 0;; piece++, total = identity(op)) {
        const char *end = in + (piece < end_count ? chunk->ends[piece] : chunk->rows) * op.bytes;
        if ((size_t)(end - at) > 8 * step) {
            total = combine(op, total, load_part(op, flip, at, bytes_to_boundary(at), limit));
            for (at += bytes_to_boundary(at); (size_t)(end - at) >= 4 * step; at += 4 * step) {
                lanes low = combine(op, load(at) ^ flip, load(at + step) ^ flip);
                lanes high = combine(op, load(at + 2 * step) ^ flip, load(at + 3 * step) ^ flip);
                total = combine(op, total, combine(op, low, high));
            }
        }
        for (; (size_t)(end - at) > step; at += step) total = combine(op, total, load(at) ^ flip);
        chunk->results[piece] = total_of(op, combine(op, total, load_part(op, flip, at, (size_t)(end - at), limit)));
        if (piece == end_count) break;
        at = end;
    }
    chunk->running.words[0] = chunk->results[end_count];
}

/* ---- Several columns ---- */

/* A row's last vector spills into the first columns of the next rows, so those columns are worked last. */
INLINE void work_columns(operation op, bool reduce, bool exclusive, hk_chunk *chunk) {
    const size_t rows = chunk->rows, columns = chunk->columns, end_count = chunk->end_count;
    for (size_t column = hk_round_up(columns, LANES); column > 0;) {
        column -= LANES;
        lanes carry = load(chunk->carry.words + column), running = load(chunk->running.words + column);
        for (size_t piece = 0, row = 0;; piece++) {
            for (size_t end = piece < end_count ? chunk->ends[piece] : rows; row < end; row++) {
                lanes before = running;
                running = combine(op, before, load_first(op, chunk->values + row * columns + column, columns - column));
                if (!reduce)
                    store(chunk->results + row * columns + column, combine(op, carry, exclusive ? before : running));
            }
            if (piece == end_count) break;
            if (reduce) store(chunk->results + piece * columns + column, running);
            running = identity(op);
        }
        store(chunk->running.words + column, running);
    }
}

/* ---- Each loop, built for each operation or dtype ---- */

#define FOR_OPERATION(job, function, ...)                                                           \
    switch ((job)->combiner + ((job)->encoding.real ? REAL : 0)) {                                  \
    case HK_COMBINE_ADD: function((operation){HK_COMBINE_ADD, false, 8}, __VA_ARGS__); break;       \
    case HK_COMBINE_MUL: function((operation){HK_COMBINE_MUL, false, 8}, __VA_ARGS__); break;       \
    case HK_COMBINE_MIN: function((operation){HK_COMBINE_MIN, false, 8}, __VA_ARGS__); break;       \
    case HK_COMBINE_AND: function((operation){HK_COMBINE_AND, false, 8}, __VA_ARGS__); break;       \
    case HK_COMBINE_XOR: function((operation){HK_COMBINE_XOR, false, 8}, __VA_ARGS__); break;       \
    case REAL + HK_COMBINE_ADD: function((operation){HK_COMBINE_ADD, true, 8}, __VA_ARGS__); break; \
    case REAL + HK_COMBINE_MUL: function((operation){HK_COMBINE_MUL, true, 8}, __VA_ARGS__); break; \
    default: function((operation){HK_COMBINE_MIN, true, 8}, __VA_ARGS__);                           \
    }
enum { REAL = HK_COMBINE_XOR + 1 };

INLINE void work_as(operation op, const hk_scan_job *job, hk_chunk *chunk) {
    if (chunk->columns > 1)
        work_columns(op, job->reduce, job->exclusive, chunk);
    else if (job->reduce)
        reduce_line(op, chunk);
    else
        scan_line(op, job->exclusive, chunk);
}

static void work(const hk_scan_job *job, hk_chunk *chunk){FOR_OPERATION(job, work_as, job, chunk)}

INLINE void work_in_width(operation op, const hk_scan_job *job, hk_chunk *chunk, size_t first, bool write) {
    const char *in = (const char *)job->in + first * op.bytes;
    /* Past its chunk, the input of a scan may be another thread's output. */
    size_t readable = job->reduce ? job->segments.rows - first : chunk->rows;
    if (op.bytes == 1 || job->reduce || !write)
        reduce_integers(op, flip_of(op, job), chunk, in, in + readable * op.bytes);
    else if (job->exclusive)
        scan_integers(op, true, flip_of(op, job), chunk, in, (char *)job->out + first * op.bytes);
    else
        scan_integers(op, false, flip_of(op, job), chunk, in, (char *)job->out + first * op.bytes);
}

INLINE void work_directly_as(operation op, const hk_scan_job *job, hk_chunk *chunk, size_t first, bool write) {
    if (op.real) return;
    if (job->in_bytes == 1) work_in_width((operation){op.combiner, false, 1}, job, chunk, first, write);
    if (job->in_bytes == 4) work_in_width((operation){op.combiner, false, 4}, job, chunk, first, write);
    if (job->in_bytes == 8) work_in_width(op, job, chunk, first, write);
}

static void work_directly(const hk_scan_job *job, hk_chunk *chunk, size_t first,
                          bool write){FOR_OPERATION(job, work_directly_as, job, chunk, first, write)}

INLINE void add_carry_as(operation op, hk_chunk *chunk) {
    for (size_t i = 0; i < chunk->columns; i += LANES)
        store(chunk->running.words + i, combine(op, load(chunk->carry.words + i), load(chunk->running.words + i)));
}

static void add_carry(const hk_scan_job *job, hk_chunk *chunk){FOR_OPERATION(job, add_carry_as, chunk)}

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

static void widen(const hk_scan_job *job, size_t first, size_t rows, size_t columns, uint64_t *words) {
    size_t run = columns == job->dim ? rows * columns : columns;
    for (size_t done = 0; done < rows * columns; done += run, first += job->dim)
        FOR_DTYPE(job->in_dtype, widen_as, job->encoding, (const char *)job->in + first * job->in_bytes, run,
                  words + done)
}

static void narrow(const hk_scan_job *job, size_t first, size_t rows, size_t columns, const uint64_t *words) {
    size_t run = columns == job->dim ? rows * columns : columns;
    for (size_t done = 0; done < rows * columns; done += run, first += job->dim)
        FOR_DTYPE(job->out_dtype, narrow_as, job->encoding, (char *)job->out + first * job->out_bytes, run,
                  words + done)
}

INLINE void reverse_as(size_t columns, uint64_t *restrict low, uint64_t *restrict high, size_t pairs) {
    for (size_t row = 0; row < pairs; row++)
        for (size_t i = 0; i < columns; i++) {
            uint64_t word = low[row * columns + i];
            low[row * columns + i] = high[(pairs - 1 - row) * columns + i];
            high[(pairs - 1 - row) * columns + i] = word;
        }
}

static void reverse(uint64_t *words, size_t rows, size_t columns) {
    uint64_t *high = words + (rows - rows / 2) * columns;
    if (columns == 1)
        reverse_as(1, words, high, rows / 2);
    else
        reverse_as(columns, words, high, rows / 2);
}

static bool offsets_rise(const hk_segments *segments, size_t first, size_t last) {
    size_t falls = 0;
    for (size_t i = first; i < last; i++) falls += hk_stored_offset(segments, i) > hk_stored_offset(segments, i + 1);
    return !falls;
}

const hk_chunk_loops HK_ISA_NAME(hk_chunk_loops) = {widen,         narrow,    reverse,     work,
                                                    work_directly, add_carry, offsets_rise};

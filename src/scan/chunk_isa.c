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
typedef double real_lanes __attribute__((vector_size(8 * LANES)));

/* Lane i of the result is lane f(i) of a and b laid end to end. */
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (lanes){EACH_LANE(f)})
#endif
#define SAME(i) (i)
#define LAST(i) (LANES - 1)
#define PREVIOUS(i) ((i) ? (i)-1 : LANES)
/* Of each run of 2 * half lanes, the upper half takes the last lane of the lower half; the lower half takes from b. */
#define LOWER_END(i, half) ((i) & (half) ? (i) / (half) * (half)-1 : LANES + (i))
#define LOWER_END_1(i) LOWER_END(i, 1)
#define LOWER_END_2(i) LOWER_END(i, 2)
#define LOWER_END_4(i) LOWER_END(i, 4)

typedef struct {
    hk_combiner combiner;
    bool real;
} operation;

INLINE lanes load(const void *words) {
    lanes v;
    memcpy(&v, words, sizeof v);
    return v;
}

INLINE void store(void *words, lanes v) { memcpy(words, &v, sizeof v); }

/* Lanes of 32 bits in memory. GCC's own conversions take several times as long as these. */
#if defined(__AVX512F__)
INLINE lanes load_halves(const void *at) { return (lanes)_mm512_cvtepu32_epi64(_mm256_loadu_si256(at)); }
INLINE void store_halves(void *at, lanes v) { _mm256_storeu_si256(at, _mm512_cvtepi64_epi32((__m512i)v)); }
#elif defined(__AVX2__)
INLINE lanes load_halves(const void *at) { return (lanes)_mm256_cvtepu32_epi64(_mm_loadu_si128(at)); }
INLINE void store_halves(void *at, lanes v) {
    __m256i packed = _mm256_permutevar8x32_epi32((__m256i)v, _mm256_setr_epi32(0, 2, 4, 6, 0, 2, 4, 6));
    _mm_storeu_si128(at, _mm256_castsi256_si128(packed));
}
#else
INLINE lanes load_halves(const void *at) { return (lanes){((const uint32_t *)at)[0], ((const uint32_t *)at)[1]}; }
INLINE void store_halves(void *at, lanes v) { memcpy(at, (uint32_t[]){v[0], v[1]}, sizeof(uint32_t[2])); }
#endif

INLINE lanes spread(uint64_t word) { return (lanes){0} + word; }
INLINE lanes identity(operation op) { return spread(hk_identity(op.combiner, op.real)); }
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

INLINE lanes combine(operation op, lanes a, lanes b) {
    real_lanes x = (real_lanes)a, y = (real_lanes)b;
    switch (op.combiner) {
    case HK_COMBINE_ADD: return op.real ? (lanes)(x + y) : a + b;
    case HK_COMBINE_MUL: return op.real ? product(x, y) : a * b;
    case HK_COMBINE_MIN: return choose(op.real ? (x < y) | is_nan(x) : a < b, a, b);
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

/* Integers straight from array to array: their arithmetic is so quick that a chunk's two copies would double it. */
INLINE void scan_integers(operation op, const hk_scan_job *job, size_t bytes, hk_chunk *chunk, const char *in,
                          char *out) {
    lanes carry = spread(chunk->carry.words[0]), running = spread(chunk->running.words[0]),
          flip = spread(op.combiner == HK_COMBINE_ADD ? 0 : job->encoding.flip);
    const bool exclusive = job->exclusive;
#pragma GCC unroll 4
    for (const char *end = in + chunk->rows * bytes; in < end; in += LANES * bytes, out += LANES * bytes) {
        lanes results = scan_step(op, exclusive, carry, &running, (bytes == 4 ? load_halves(in) : load(in)) ^ flip);
        if (bytes == 4)
            store_halves(out, results ^ flip);
        else
            store(out, results ^ flip);
    }
    chunk->running.words[0] = running[0];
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

#define FOR_OPERATION(job, function, ...)                                                        \
    switch ((job)->combiner + ((job)->encoding.real ? REAL : 0)) {                               \
    case HK_COMBINE_ADD: function((operation){HK_COMBINE_ADD, false}, __VA_ARGS__); break;       \
    case HK_COMBINE_MUL: function((operation){HK_COMBINE_MUL, false}, __VA_ARGS__); break;       \
    case HK_COMBINE_MIN: function((operation){HK_COMBINE_MIN, false}, __VA_ARGS__); break;       \
    case HK_COMBINE_AND: function((operation){HK_COMBINE_AND, false}, __VA_ARGS__); break;       \
    case HK_COMBINE_XOR: function((operation){HK_COMBINE_XOR, false}, __VA_ARGS__); break;       \
    case REAL + HK_COMBINE_ADD: function((operation){HK_COMBINE_ADD, true}, __VA_ARGS__); break; \
    case REAL + HK_COMBINE_MUL: function((operation){HK_COMBINE_MUL, true}, __VA_ARGS__); break; \
    default: function((operation){HK_COMBINE_MIN, true}, __VA_ARGS__);                           \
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

INLINE void scan_directly_as(operation op, const hk_scan_job *job, hk_chunk *chunk, const void *in, void *out) {
    if (!op.real && job->in_bytes == 4) scan_integers(op, job, 4, chunk, in, out);
    if (!op.real && job->in_bytes == 8) scan_integers(op, job, 8, chunk, in, out);
}

static bool scan_directly(const hk_scan_job *job, hk_chunk *chunk, size_t first, bool write) {
    bool plain = !job->reduce && !job->reverse && job->dim == 1 && !chunk->end_count && chunk->rows % LANES == 0;
    if (!plain || job->encoding.real || job->in_dtype != job->out_dtype || job->in_bytes < 4) return false;
    void *out = write ? (char *)job->out + first * job->in_bytes : (void *)chunk->results;
    FOR_OPERATION(job, scan_directly_as, job, chunk, (const char *)job->in + first * job->in_bytes, out)
    return true;
}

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
                                                    scan_directly, add_carry, offsets_rise};

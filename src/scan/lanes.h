/* Vectors as wide as the instruction set's, for the loops of chunk_isa.c. Every function takes an operation that is
 * known when it is compiled. Intrinsics stand where GCC makes several instructions of one. */
#ifndef HK_SCAN_LANES_H
#define HK_SCAN_LANES_H

#include "scan/chunk.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

#if defined(__AVX512F__)
#define EACH_WORD(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#define X86(name) _mm512_##name
typedef __m512i x86_lanes;
typedef __m256i x86_half;
enum { WORDS = 8 };
#elif defined(__AVX2__)
#define EACH_WORD(f) f(0), f(1), f(2), f(3)
#define X86(name) _mm256_##name
typedef __m256i x86_lanes;
typedef __m128i x86_half;
enum { WORDS = 4 };
#else
#define EACH_WORD(f) f(0), f(1)
#define X86(name) _mm_##name
enum { WORDS = 2 };
#endif

typedef uint64_t lanes __attribute__((vector_size(8 * WORDS)));
typedef uint32_t int_lanes __attribute__((vector_size(8 * WORDS)));
typedef uint16_t short_lanes __attribute__((vector_size(8 * WORDS)));
typedef uint8_t byte_lanes __attribute__((vector_size(8 * WORDS)));
typedef double double_lanes __attribute__((vector_size(8 * WORDS)));
typedef float float_lanes __attribute__((vector_size(8 * WORDS)));
/* What widens to a vector, wherever it lies. */
typedef float stored_floats __attribute__((vector_size(4 * WORDS), aligned(1), may_alias));
typedef uint16_t stored_shorts __attribute__((vector_size(4 * WORDS), aligned(1), may_alias));
typedef uint16_t few_shorts __attribute__((vector_size(2 * WORDS), aligned(1), may_alias));
static_assert(sizeof(lanes) <= HK_CHUNK_SLACK, "a vector may start at a buffer's last number");

typedef struct {
    hk_combiner combiner;
    hk_dtype dtype; /* in memory */
    bool mean;
    bool hasty; /* Zero times infinity may give NaN. */
} operation;

INLINE bool is_real(operation op) { return hk_dtype_is_float(op.dtype); }
INLINE size_t held_bytes(operation op) { return hk_held_bytes(op.combiner, op.dtype, op.mean); }
INLINE size_t lane_count(operation op) { return sizeof(lanes) / held_bytes(op); }
INLINE size_t stored_bytes(operation op) {
    return op.dtype == HK_FLOAT16 || op.dtype == HK_BFLOAT16 ? 2 : op.dtype == HK_FLOAT32 ? 4 : held_bytes(op);
}

/* ---- Moving ---- */

INLINE lanes load(const void *held) {
    lanes v;
    memcpy(&v, held, sizeof v);
    return v;
}

INLINE void store(void *held, lanes v) { memcpy(held, &v, sizeof v); }

INLINE lanes widen_floats(stored_floats floats) {
#ifdef __AVX2__
    return (lanes)X86(cvtps_pd)(floats);
#else
    return (lanes) __builtin_convertvector(floats, double_lanes);
#endif
}

INLINE stored_floats narrow_to_floats(lanes v) { return __builtin_convertvector((double_lanes)v, stored_floats); }

INLINE lanes widen_shorts(hk_dtype dtype, stored_shorts shorts) {
#ifdef __AVX2__
    if (dtype == HK_FLOAT16) return (lanes)X86(cvtph_ps)((x86_half)shorts);
    return (lanes)((int_lanes)X86(cvtepu16_epi32)((x86_half)shorts) << 16);
#else
    if (dtype == HK_BFLOAT16) return (lanes)(__builtin_convertvector(shorts, int_lanes) << 16);
    float_lanes floats;
    for (size_t i = 0; i < 2 * WORDS; i++) floats[i] = hk_float16_to_float(shorts[i]);
    return (lanes)floats;
#endif
}

/* A NaN made from bfloat16 numbers has nothing in its low half, so rounding leaves it a NaN. */
INLINE stored_shorts narrow_to_shorts(hk_dtype dtype, lanes v) {
    int_lanes bits = (int_lanes)v;
    if (dtype == HK_BFLOAT16) return __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, stored_shorts);
#ifdef __AVX2__
    return (stored_shorts)X86(cvtps_ph)((float_lanes)v, _MM_FROUND_TO_NEAREST_INT);
#else
    stored_shorts shorts;
    for (size_t i = 0; i < 2 * WORDS; i++) shorts[i] = hk_float_to_float16(((float_lanes)v)[i]);
    return shorts;
#endif
}

/* The same to and from float64, by way of the lower half of a vector of float32. */
#ifdef __AVX512F__
INLINE lanes widen_few_shorts(hk_dtype dtype, few_shorts shorts) {
    lanes floats = widen_shorts(dtype, (stored_shorts)_mm256_castsi128_si256((__m128i)shorts));
    return widen_floats(_mm512_castps512_ps256((float_lanes)floats));
}

INLINE few_shorts narrow_to_few_shorts(hk_dtype dtype, lanes v) {
    stored_shorts shorts = narrow_to_shorts(dtype, (lanes)_mm512_castps256_ps512(narrow_to_floats(v)));
    return (few_shorts)_mm256_castsi256_si128((__m256i)shorts);
}
#else
#define SHORT_AT(i) shorts[i]
#define FLOAT_AT(i) floats[i]
INLINE lanes widen_few_shorts(hk_dtype dtype, few_shorts shorts) {
    float_lanes floats = (float_lanes)widen_shorts(dtype, (stored_shorts){EACH_WORD(SHORT_AT)});
    return widen_floats((stored_floats){EACH_WORD(FLOAT_AT)});
}

INLINE few_shorts narrow_to_few_shorts(hk_dtype dtype, lanes v) {
    stored_floats floats = narrow_to_floats(v);
    stored_shorts shorts = narrow_to_shorts(dtype, (lanes)(float_lanes){EACH_WORD(FLOAT_AT)});
    return (few_shorts){EACH_WORD(SHORT_AT)};
}
#endif

/* Only these combiners stand for other operators too. */
INLINE lanes flipped(operation op, lanes flip, lanes v) {
    return op.combiner == HK_COMBINE_MIN || op.combiner == HK_COMBINE_AND ? v ^ flip : v;
}

/* A vector of an array's numbers from element i on, as they are held. */
INLINE lanes read_numbers(operation op, lanes flip, const char *array, size_t i) {
    array += i * stored_bytes(op);
    if (stored_bytes(op) == held_bytes(op)) return flipped(op, flip, load(array));
    if (op.dtype == HK_FLOAT32) return widen_floats(*(const stored_floats *)array);
    if (held_bytes(op) == 8) return widen_few_shorts(op.dtype, *(const few_shorts *)array);
    return flipped(op, flip, widen_shorts(op.dtype, *(const stored_shorts *)array));
}

INLINE void write_numbers(operation op, lanes flip, char *array, size_t i, lanes v) {
    array += i * stored_bytes(op);
    v = flipped(op, flip, v);
    if (stored_bytes(op) == held_bytes(op))
        store(array, v);
    else if (op.dtype == HK_FLOAT32)
        *(stored_floats *)array = narrow_to_floats(v);
    else if (held_bytes(op) == 8)
        *(few_shorts *)array = narrow_to_few_shorts(op.dtype, v);
    else
        *(stored_shorts *)array = narrow_to_shorts(op.dtype, v);
}

/* The number in a word's low bytes, in every lane. */
INLINE lanes spread(operation op, uint64_t word) {
    uint64_t mask = hk_dtype_mask(held_bytes(op));
    return (lanes){0} + (word & mask) * (UINT64_MAX / mask);
}

INLINE lanes identity(operation op) {
    uint64_t wide = hk_identity(op.combiner, is_real(op));
    return spread(op, is_real(op) && held_bytes(op) == 4 ? hk_float_bits((float)hk_bits_double(wide)) : wide);
}

INLINE lanes choose(lanes condition, lanes a, lanes b) { return b ^ ((a ^ b) & condition); }

/* The first `count` lanes, and then identities. */
INLINE lanes keep_first(operation op, lanes v, size_t count) {
#define ALL_BITS(i) UINT64_MAX
    static const lanes edge[2] = {{EACH_WORD(ALL_BITS)}};
    return choose(load((const char *)&edge[1] - count * held_bytes(op)), v, identity(op));
}

/* ---- Combining ---- */

#define AS(type, a, sign, b) (lanes)((type)(a)sign(type)(b))
#define REALS(bytes, ...) ((bytes) == 4 ? AS(float_lanes, __VA_ARGS__) : AS(double_lanes, __VA_ARGS__))
#define INTEGERS(bytes, ...) \
    ((bytes) == 1 ? AS(byte_lanes, __VA_ARGS__) : (bytes) == 4 ? AS(int_lanes, __VA_ARGS__) : AS(lanes, __VA_ARGS__))
#define LANEWISE(op, ...) (is_real(op) ? REALS(held_bytes(op), __VA_ARGS__) : INTEGERS(held_bytes(op), __VA_ARGS__))

// NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
INLINE lanes is_nan(lanes v) { return (lanes)((double_lanes)v != (double_lanes)v); }

INLINE bool has_nan(lanes v) {
#if defined(__AVX512F__)
    return _mm512_cmpunord_pd_mask((double_lanes)v, (double_lanes)v);
#elif defined(__SSE2__)
    return X86(movemask_ps)((float_lanes)is_nan(v));
#else
    return is_nan(v)[0] | is_nan(v)[1];
#endif
}

/* x86 multiplies no bytes, so the even and the odd ones are each multiplied as 16 bits. */
INLINE lanes byte_product(lanes a, lanes b) {
    const lanes odd = (lanes){0} + 0xff00ff00ff00ff00;
    return choose(odd, AS(short_lanes, (short_lanes)a >> 8, *, b & odd), AS(short_lanes, a, *, b));
}

/* Zero absorbs infinity: the factors after a zero may overflow among themselves before they meet it. As a branch, that
 * rule does not delay the next product. */
INLINE lanes product(operation op, lanes a, lanes b) {
    if (held_bytes(op) == 1) return byte_product(a, b);
    lanes result = LANEWISE(op, a, *, b);
    if (!is_real(op) || op.hasty || __builtin_expect(!has_nan(result), true)) return result;
    return result & (~is_nan(result) | is_nan(a) | is_nan(b));
}

/* function(op, ...), which combines several times, with one look for NaN instead of one each. */
#define WITH_ONE_CHECK(function, op, ...)                                                             \
    __extension__({                                                                                   \
        lanes tried = function((operation){(op).combiner, (op).dtype, (op).mean, true}, __VA_ARGS__); \
        bool redo = is_real(op) && (op).combiner == HK_COMBINE_MUL && has_nan(tried);                 \
        __builtin_expect(redo, false) ? function(op, __VA_ARGS__) : tried;                            \
    })

/* a if it is less than b, else b. */
INLINE lanes lesser(operation op, lanes a, lanes b) {
#ifdef __SSE2__
    if (is_real(op) && held_bytes(op) == 4) return (lanes)X86(min_ps)((float_lanes)a, (float_lanes)b);
    if (is_real(op)) return (lanes)X86(min_pd)((double_lanes)a, (double_lanes)b);
#endif
#ifdef __AVX2__
    if (held_bytes(op) == 1) return (lanes)X86(min_epu8)((x86_lanes)a, (x86_lanes)b);
    if (held_bytes(op) == 4) return (lanes)X86(min_epu32)((x86_lanes)a, (x86_lanes)b);
#endif
#ifdef __AVX512F__
    return (lanes)_mm512_min_epu64((x86_lanes)a, (x86_lanes)b);
#else
    return choose(LANEWISE(op, a, <, b), a, b);
#endif
}

INLINE lanes combine(operation op, lanes a, lanes b) {
    switch (op.combiner) {
    case HK_COMBINE_ADD: return LANEWISE(op, a, +, b);
    case HK_COMBINE_MUL: return product(op, a, b);
    /* One of the two orders gives the NaN, and more bits leave it one. */
    case HK_COMBINE_MIN: return is_real(op) ? lesser(op, a, b) | lesser(op, b, a) : lesser(op, a, b);
    case HK_COMBINE_AND: return a & b;
    default: return a ^ b;
    }
}

/* ---- Across the lanes ---- */

/* Lane i of the result is lane f(i) of a and b laid end to end. */
#ifdef __clang__
#define SHUFFLE_AS(type, a, b, f) ((lanes)__builtin_shufflevector((type)(a), (type)(b), EACH_WORD(f)))
#else
#define SHUFFLE_AS(type, a, b, f) ((lanes)__builtin_shuffle((type)(a), (type)(b), (type){EACH_WORD(f)}))
#endif
#define SHUFFLE(a, b, f) SHUFFLE_AS(lanes, a, b, f)

/* Fills each word with its last number. */
INLINE lanes word_ends(operation op, lanes v) {
#define UPPER_HALF(i) 2 * (i) + 1, 2 * (i) + 1
    if (held_bytes(op) == 8) return v;
    if (held_bytes(op) == 1) {
        v &= 0xff000000ff000000;
        v |= v >> 8;
        v |= v >> 16;
    }
    return SHUFFLE_AS(int_lanes, v, v, UPPER_HALF);
}

INLINE lanes spread_last(operation op, lanes v) {
#define LAST(i) (WORDS - 1)
    return SHUFFLE(word_ends(op, v), v, LAST);
}

/* Moves each word's numbers up by so many bytes, and fills in from the top of the word in `before`. */
INLINE lanes shift_words(lanes before, lanes v, size_t bytes) {
    return bytes == 8 ? before : v << 8 * bytes | before >> (64 - 8 * bytes);
}

/* The vector that starts so many bytes before v, with `before` ahead of v. */
INLINE lanes shift_in(lanes before, lanes v, size_t bytes) {
#define BACK_4(i) 2 * (WORDS + (i)) - 1, 2 * (WORDS + (i))
#define BACK_8(i) (WORDS + (i)-1)
#define BACK_16(i) (WORDS + (i)-2)
#define BACK_32(i) (WORDS / 2 + (i))
    if (bytes == 4) return SHUFFLE_AS(int_lanes, before, v, BACK_4);
    if (bytes <= 8) return shift_words(SHUFFLE(before, v, BACK_8), v, bytes);
    return bytes == 16 ? SHUFFLE(before, v, BACK_16) : SHUFFLE(before, v, BACK_32);
}

/* Sklansky's order: each upper half is combined with the lower half's last result, so a sum cannot step down. */
INLINE lanes scan_lanes(operation op, lanes v) {
/* Of each run of 2 * half words, the upper half takes the last word of the lower half; the lower half takes from b. */
#define LOWER_END(i, half) ((i) & (half) ? (i) / (half) * (half)-1 : WORDS + (i))
#define LOWER_END_1(i) LOWER_END(i, 1)
#define LOWER_END_2(i) LOWER_END(i, 2)
#define LOWER_END_4(i) LOWER_END(i, 4)
#pragma GCC unroll 3
    for (size_t bytes = held_bytes(op); bytes < 8; bytes *= 2) v = combine(op, shift_words(identity(op), v, bytes), v);
    v = combine(op, SHUFFLE(word_ends(op, v), identity(op), LOWER_END_1), v);
    if (WORDS > 2) v = combine(op, SHUFFLE(word_ends(op, v), identity(op), LOWER_END_2), v);
    if (WORDS > 4) v = combine(op, SHUFFLE(word_ends(op, v), identity(op), LOWER_END_4), v);
    return v;
}

/* The first lane becomes the total of all. */
INLINE lanes fold_lanes(operation op, lanes v) {
#define ACROSS_1(i) ((i) ^ 1)
#define ACROSS_2(i) (((i) ^ 2) % WORDS)
#define ACROSS_4(i) (((i) ^ 4) % WORDS)
    if (WORDS > 4) v = combine(op, v, SHUFFLE(v, v, ACROSS_4));
    if (WORDS > 2) v = combine(op, v, SHUFFLE(v, v, ACROSS_2));
    v = combine(op, v, SHUFFLE(v, v, ACROSS_1));
#pragma GCC unroll 3
    for (size_t bytes = 4; bytes >= held_bytes(op); bytes /= 2) v = combine(op, v, v >> 8 * bytes);
    return v;
}

#endif

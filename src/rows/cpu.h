/* What a CPU thread does with one row, whichever index found it. */
#ifndef HK_ROWS_CPU_H
#define HK_ROWS_CPU_H

#include "device/threads.h"
#include "rows/store.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

/* The keys of a read for one task, up to `most`. Wide rows are worth sharing out however few they are. */
static inline size_t hk_keys_a_task(const hk_shape *shape, const hk_batch *batch, size_t most) {
    enum { TASK_BYTES = 1 << 20 };
    size_t bytes = batch->rows.data ? shape->row_bytes : 0;
    return bytes * most > TASK_BYTES ? hk_ceil_div(TASK_BYTES, bytes) : most;
}

/* Two moves of `step` bytes, which may overlap, cover from one to two steps. */
HK_HD void hk_copy_ends(uint8_t *to, const uint8_t *from, size_t bytes, size_t step) {
    memcpy(to, from, step);
    memcpy(to + bytes - step, from + bytes - step, step);
}

/* memcpy, whose call costs more than a short row does. */
HK_HD void hk_copy_short(uint8_t *to, const uint8_t *from, size_t bytes) {
    enum { STEP = 16, SHORT = 128 };
    if (bytes > SHORT) return (void)memcpy(to, from, bytes);
    if (bytes >= STEP) {
        for (size_t at = 0; at < SHORT - STEP && at + STEP < bytes; at += STEP) memcpy(to + at, from + at, STEP);
        memcpy(to + bytes - STEP, from + bytes - STEP, STEP);
    } else if (bytes >= 8) {
        hk_copy_ends(to, from, bytes, 8);
    } else if (bytes >= 4) {
        hk_copy_ends(to, from, bytes, 4);
    } else if (bytes) {
        to[bytes / 2] = from[bytes / 2];
        hk_copy_ends(to, from, bytes, 1);
    }
}

/* hk_store_word, with no loop for an odd length. */
HK_HD void hk_give_word(uint8_t *to, size_t bytes, uint64_t word) {
    uint32_t low = (uint32_t)word, high = (uint32_t)(word >> 8 * (hk_max(bytes, 4) - 4));
    if (bytes < 4 || bytes == 8) return hk_store_word(to, bytes, word);
    memcpy(to + bytes - 4, &high, 4);
    memcpy(to, &low, 4);
}

/* Runs a statement with the length of an inline row in `name`, which for the usual lengths is a constant. */
#define HK_WITH_WORD_BYTES(length, name, statement) \
    do {                                            \
        if ((length) == 8) {                        \
            const size_t name = 8;                  \
            statement;                              \
        } else if ((length) == 4) {                 \
            const size_t name = 4;                  \
            statement;                              \
        } else {                                    \
            const size_t name = (length);           \
            statement;                              \
        }                                           \
    } while (0)

/* Prefetches an entry, or as much of a wide one as the hardware's own prefetcher is slow to. The second cache keeps
 * more misses in flight than the first. */
HK_HD void hk_prefetch_entry(const hk_shape *shape, const hk_store *store, uint64_t payload) {
    enum { LINE = 64, MOST_BYTES = 512, USUAL_STRING_BYTES = 32 };
    const uint8_t *entry = hk_store_at(shape, store, payload);
    size_t bytes =
        hk_min(shape->storage == HK_HEAP ? USUAL_STRING_BYTES + shape->row_bytes : shape->record_bytes, MOST_BYTES);
    for (size_t at = 0; at < bytes; at += LINE) __builtin_prefetch(entry + at, 0, 2);
    __builtin_prefetch(entry + bytes - 1, 0, 2);
}

/* Makes `row` item i of an output whose rows have `bytes` each, or are strings if that is 0. A miss has no data, and
 * gets the fill word or no string. A string goes on from offsets[i], and past the capacity is only measured. */
HK_HD void hk_give_row(const hk_bytes *out, size_t bytes, size_t i, hk_span row, uint64_t fill) {
    size_t start = bytes ? i * bytes : (size_t)out->offsets[i];
    if (!bytes) out->offsets[i + 1] = (int64_t)(start + row.length);
    if (row.length && (bytes || start + row.length <= out->size))
        hk_copy_short((uint8_t *)out->data + start, row.data, row.length);
    else if (bytes)
        hk_row_fill((uint8_t *)out->data + start, bytes, fill);
}

/* n numbers of a float type of up to 32 bits, as floats: where they are, or else in `room`. */
HK_HD const float *hk_widen_floats(hk_dtype dtype, const void *numbers, size_t n, float *restrict room) {
    const uint16_t *bits = numbers;
    size_t c = 0;
    if (dtype == HK_FLOAT32) return numbers;
    if (dtype == HK_BFLOAT16)
        for (; c < n; c++) room[c] = hk_bfloat16_to_float(bits[c]);
#ifdef __F16C__
    for (; c + 8 <= n; c += 8)
        _mm256_storeu_ps(room + c, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(bits + c))));
#endif
    for (; c < n; c++) room[c] = hk_float16_to_float(bits[c]);
    return room;
}

/* The reverse. */
HK_HD void hk_narrow_floats(hk_dtype dtype, const float *floats, size_t n, void *restrict numbers) {
    uint16_t *bits = numbers;
    size_t c = 0;
    if (dtype == HK_FLOAT32) return hk_copy_short(numbers, (const uint8_t *)floats, n * sizeof *floats);
    if (dtype == HK_BFLOAT16)
        for (; c < n; c++) bits[c] = hk_float_to_bfloat16(floats[c]);
#ifdef __F16C__
    for (; c + 8 <= n; c += 8)
        _mm_storeu_si128((__m128i *)(bits + c),
                         _mm256_cvtps_ph(_mm256_loadu_ps(floats + c), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; c < n; c++) bits[c] = hk_float_to_float16(floats[c]);
}

/* A float has more than twice the digits of a 16-bit one, so rounding to it first changes no sum of two. */
HK_HD void hk_add_halves(hk_dtype dtype, size_t n, uint16_t *row, const uint16_t *term) {
    enum { STEP = 128 };
    float sums[STEP], more[STEP];
    for (size_t first = 0; first < n; first += STEP) {
        size_t count = hk_min(STEP, n - first);
        hk_widen_floats(dtype, row + first, count, sums);
        hk_widen_floats(dtype, term + first, count, more);
        for (size_t c = 0; c < count; c++) sums[c] += more[c];
        hk_narrow_floats(dtype, sums, count, row + first);
    }
}

/* Adds one row of n numbers to another, with the result that hk_add_wide gives. */
HK_HD void hk_add_row(hk_dtype dtype, size_t n, void *restrict row, const void *restrict term) {
#define HK_ADD_AS(T) \
    for (size_t c = 0; c < n; c++) ((T *)row)[c] += ((const T *)term)[c]
    switch (dtype) {
    case HK_UINT8: HK_ADD_AS(uint8_t); break;
    case HK_INT32:
    case HK_UINT32: HK_ADD_AS(uint32_t); break;
    case HK_FLOAT16: return hk_add_halves(HK_FLOAT16, n, row, term);
    case HK_BFLOAT16: return hk_add_halves(HK_BFLOAT16, n, row, term);
    case HK_FLOAT32: HK_ADD_AS(float); break;
    case HK_FLOAT64: HK_ADD_AS(double); break;
    default: HK_ADD_AS(uint64_t);
    }
#undef HK_ADD_AS
}

/* The items of a batch that have one key, as its index lists them. `next` gives the item at a place and moves that on,
 * until it is `end`. */
typedef struct {
    size_t (*next)(const void *list, size_t *place);
    const void *list;
    size_t first, end;
} hk_duplicates;

HK_HD void hk_add_rounding_once(hk_dtype dtype, size_t numbers, void *row, const uint8_t *rows, hk_duplicates items) {
    enum { STEP = 128 };
    double sums[STEP];
    float room[STEP];
    size_t each = dtype == HK_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    for (size_t first = 0; first < numbers; first += STEP) {
        size_t count = hk_min(STEP, numbers - first);
        const float *term = hk_widen_floats(dtype, (uint8_t *)row + first * each, count, room);
        for (size_t c = 0; c < count; c++) sums[c] = term[c];
        for (size_t place = items.first; place != items.end;) {
            term =
                hk_widen_floats(dtype, rows + (items.next(items.list, &place) * numbers + first) * each, count, room);
            for (size_t c = 0; c < count; c++) sums[c] += term[c];
        }
        for (size_t c = 0; c < count; c++) hk_store_wide(dtype, row, first + c, hk_double_bits(sums[c]));
    }
}

/* Adds the `rows` of those items to `row`. A constant dtype lets the commonest case vectorise. */
HK_HD void hk_add_rows(const hk_shape *shape, void *row, const uint8_t *rows, hk_duplicates items) {
    size_t second = items.first;
    items.next(items.list, &second);
    if (second == items.end || !hk_add_rounds(shape->dtype))
        for (size_t place = items.first; place != items.end;)
            hk_add_row(shape->dtype, shape->numbers, row, rows + items.next(items.list, &place) * shape->row_bytes);
    else if (shape->dtype == HK_FLOAT32)
        hk_add_rounding_once(HK_FLOAT32, shape->numbers, row, rows, items);
    else
        hk_add_rounding_once(shape->dtype, shape->numbers, row, rows, items);
}

HK_HD uint64_t hk_add_numbers_to_word(hk_dtype dtype, size_t numbers, uint64_t word, const void *rows,
                                      hk_duplicates items) {
    for (size_t c = 0; c < numbers; c++) {
        uint64_t sum = hk_load_wide(dtype, &word, c);
        for (size_t place = items.first; place != items.end;)
            sum = hk_add_wide(dtype, sum, hk_load_wide(dtype, rows, items.next(items.list, &place) * numbers + c));
        hk_store_wide(dtype, &word, c, sum);
    }
    return word;
}

/* The same for a row that is a payload. Constants keep the commonest cases in a register. */
HK_HD uint64_t hk_add_rows_to_word(const hk_shape *shape, uint64_t word, const void *rows, hk_duplicates items) {
    if (shape->dtype == HK_FLOAT32 && shape->numbers == 1)
        return hk_add_numbers_to_word(HK_FLOAT32, 1, word, rows, items);
    if (shape->dtype == HK_INT64) return hk_add_numbers_to_word(HK_INT64, 1, word, rows, items);
    return hk_add_numbers_to_word(shape->dtype, shape->numbers, word, rows, items);
}

/* Takes the page faults of the records that `more` new keys will get, in a table of `keys`. Those that have never been
 * used lie in order at the end of the stack. */
static inline void hk_touch_fresh_records(const hk_shape *shape, const hk_store *store, size_t keys, size_t more) {
    enum { WORTH_BYTES = 4 << 20 };
    if (more * shape->record_bytes < WORTH_BYTES) return;
    size_t end = keys + more, first = end;
    while (first > keys && !store->spare[first - 1]) first--;
    hk_parallel_touch(store->entries + first * shape->record_bytes, (end - first) * shape->record_bytes);
}

#endif

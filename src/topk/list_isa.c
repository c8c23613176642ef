/* Written so that the compiler vectorises it, for each instruction set. */
#include "device/threads.h"
#include "topk/list.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

enum { MAX_DIGIT_BITS = 11, SORT_BY_COUNTING = 96, PREFETCH_BYTES = 2048, LINE_BYTES = 64 };
enum { BATCH_STEPS = 32, UNCONDITIONAL_BITS = 4 };
enum { SORTED_IN_CACHE = 16384, TINY_ROWS = 16, BEST_LANES = 16 };

/* Bit i says whether byte i, which is 0 or 255, is set. */
HK_HD uint64_t pack_flags(const uint8_t *flags) {
    uint64_t mask = 0;
#ifdef __SSE2__
    for (size_t i = 0; i < HK_LIST_STEP; i += 16)
        mask |= (uint64_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)(flags + i))) << i;
#else
    for (size_t i = 0; i < HK_LIST_STEP; i += 8)
        mask |= ((hk_load_wide(HK_UINT64, flags, i / 8) & 0x0101010101010101u) * 0x0102040810204080u >> 56) << i;
#endif
    return mask;
}

/* Loops on keys of the element's own width, so that a vector holds as many as it can. */
#define DEFINE_LOOPS(bits)                                                                                            \
    HK_HD void flag##bits(hk_order order, const void *step, uint64_t low, uint64_t high, uint8_t *restrict flags) {   \
        for (size_t i = 0; i < HK_LIST_STEP; i++) {                                                                   \
            uint##bits##_t distance = hk_order##bits(order, ((const uint##bits##_t *)step)[i]) - (uint##bits##_t)low; \
            flags[i] = -(distance <= (uint##bits##_t)(high - low));                                                   \
        }                                                                                                             \
    }                                                                                                                 \
    HK_HD size_t count_above##bits(hk_order order, const uint##bits##_t *values, size_t length, uint64_t key) {       \
        size_t count = 0;                                                                                             \
        for (size_t i = 0; i < length; i++) count += hk_order##bits(order, values[i]) > (uint##bits##_t)key;          \
        return count;                                                                                                 \
    }                                                                                                                 \
    /* Of a row of BEST_LANES to HK_LONGEST_FOR_BEST elements. Its last step overlaps the one before. */              \
    HK_HD size_t place_of_best##bits(hk_order order, const uint##bits##_t *values, size_t length) {                   \
        uint##bits##_t keys[BEST_LANES] = {0}, places[BEST_LANES], best = 0, place = HK_LONGEST_FOR_BEST;             \
        for (size_t i = 0; i < BEST_LANES; i++) places[i] = (uint##bits##_t)i;                                        \
        for (size_t first = 0; first < length; first += BEST_LANES) {                                                 \
            const size_t start = hk_min(first, length - BEST_LANES);                                                  \
            _Pragma("GCC unroll 1") for (uint32_t i = 0; i < BEST_LANES; i++) {                                       \
                uint##bits##_t key = hk_order##bits(order, (values + start)[i]),                                      \
                               wins = -(uint##bits##_t)(key > keys[i]);                                               \
                places[i] ^= (places[i] ^ ((uint##bits##_t)start + i)) & wins;                                        \
                keys[i] ^= (keys[i] ^ key) & wins;                                                                    \
            }                                                                                                         \
        }                                                                                                             \
        _Pragma("GCC unroll 1") for (size_t i = 0; i < BEST_LANES; i++) best = keys[i] > best ? keys[i] : best;       \
        _Pragma("GCC unroll 1") for (size_t i = 0; i < BEST_LANES; i++) {                                             \
            uint##bits##_t own = places[i] | -(uint##bits##_t)(keys[i] != best);                                      \
            place = own < place ? own : place;                                                                        \
        }                                                                                                             \
        return place;                                                                                                 \
    }                                                                                                                 \
    /* The kth different maximum of the lanes. The row's last elements may count twice, which that makes harmless. */ \
    HK_HD uint64_t sure_bar##bits(hk_order order, const uint##bits##_t *values, size_t length, size_t k) {            \
        uint##bits##_t lanes[HK_LIST_LANES] = {0}, bar = (uint##bits##_t) - 1;                                        \
        for (size_t first = 0; first < length; first += HK_LIST_LANES) {                                              \
            const uint##bits##_t *step = values + hk_min(first, length - HK_LIST_LANES);                              \
            for (size_t i = 0; i < HK_LIST_LANES; i++) {                                                              \
                uint##bits##_t key = hk_order##bits(order, step[i]);                                                  \
                lanes[i] = key > lanes[i] ? key : lanes[i];                                                           \
            }                                                                                                         \
        }                                                                                                             \
        for (uint##bits##_t most = bar; k > 0 && bar > 0; k--, most = bar - 1) {                                      \
            bar = 0;                                                                                                  \
            _Pragma("GCC unroll 1") for (size_t i = 0; i < HK_LIST_LANES; i++) {                                      \
                uint##bits##_t key = lanes[i] & -(uint##bits##_t)(lanes[i] <= most);                                  \
                bar = key > bar ? key : bar;                                                                          \
            }                                                                                                         \
        }                                                                                                             \
        return bar;                                                                                                   \
    }
DEFINE_LOOPS(8)
DEFINE_LOOPS(16)
DEFINE_LOOPS(32)
DEFINE_LOOPS(64)

#define BY_WIDTH(width, name, ...)          \
    ((width) == 1   ? name##8(__VA_ARGS__)  \
     : (width) == 2 ? name##16(__VA_ARGS__) \
     : (width) == 4 ? name##32(__VA_ARGS__) \
                    : name##64(__VA_ARGS__))

static size_t count_above(const hk_topk_row *row, size_t length, uint64_t key) {
    return BY_WIDTH(row->width, count_above, row->order, (const void *)row->values, length, key);
}

static uint64_t sure_bar(const hk_topk_row *row, size_t length, size_t k) {
    return BY_WIDTH(row->width, sure_bar, row->order, (const void *)row->values, length, k);
}

/* Lists the set bits of each mask. The first few are written whether or not they are there, since a branch on how many
 * would be a coin toss. So it may write past the end, within a step's room. */
HK_HD size_t list_bits(const uint64_t *masks, const size_t *starts, size_t steps, uint64_t *restrict indices) {
    size_t count = 0;
    for (size_t step = 0; step < steps; step++) {
        uint64_t mask = masks[step];
#ifdef __AVX512F__
        if (__builtin_popcountll(mask) > 2 * UNCONDITIONAL_BITS) {
            __m512i places = _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0) + (long long)starts[step];
            for (size_t i = 0; i < HK_LIST_STEP; i += 8, places += 8, mask >>= 8) {
                _mm512_storeu_si512(indices + count, _mm512_maskz_compress_epi64((__mmask8)mask, places));
                count += (size_t)__builtin_popcount((uint8_t)mask);
            }
            continue;
        }
#endif
        do
            for (size_t i = 0; i < UNCONDITIONAL_BITS; i++, mask &= mask - 1) {
                indices[count] = starts[step] + (size_t)__builtin_ctzll(mask | (uint64_t)1 << 63);
                count += mask != 0;
            }
        while (mask);
    }
    return count;
}

HK_HD size_t collect_width(hk_topk_list *list, hk_order order, size_t width, const char *restrict row, size_t first,
                           size_t end, uint64_t low, uint64_t high) {
    uint64_t *restrict keys = list->keys, *restrict indices = list->indices;
    size_t count = list->count, capacity = list->capacity, at = first;
    if (keys && low == 0 && high == UINT64_MAX) {
        size_t room = hk_min(end - first, capacity - count);
        for (size_t i = 0; i < room; i++) {
            keys[count + i] = hk_order_at(order, width, row, first + i);
            indices[count + i] = first + i;
        }
        list->count += room;
        return first + room;
    }
    while (at < end && end >= HK_LIST_STEP && count + HK_LIST_STEP < capacity) {
        uint64_t masks[BATCH_STEPS];
        size_t starts[BATCH_STEPS], hit = 0, steps = hk_min((capacity - count - 1) / HK_LIST_STEP, BATCH_STEPS);
        for (; steps > 0 && at < end; steps--) {
            size_t start = hk_min(at, end - HK_LIST_STEP); /* The last step overlaps the one before. */
            const char *step = row + start * width;
            for (size_t line = 0; line < HK_LIST_STEP * width; line += LINE_BYTES)
                __builtin_prefetch((const void *)((uintptr_t)step + PREFETCH_BYTES + line));
            uint8_t flags[HK_LIST_STEP];
            BY_WIDTH(width, flag, order, step, low, high, flags);
            starts[hit] = at;
            masks[hit] = pack_flags(flags) >> (at - start);
            hit += masks[hit] != 0;
            at = start + HK_LIST_STEP;
        }
        size_t listed = count + list_bits(masks, starts, hit, indices + count);
        for (; keys && count < listed; count++) keys[count] = hk_order_at(order, width, row, indices[count]);
        count = listed;
    }
    for (; at < end && count + HK_LIST_STEP < capacity; at++) {
        uint64_t key = hk_order_at(order, width, row, at);
        if (keys) keys[count] = key;
        indices[count] = at;
        count += key >= low && key <= high;
    }
    list->count = count;
    return at;
}

static size_t collect(hk_topk_list *list, const hk_topk_row *row, size_t first, size_t end, uint64_t low,
                      uint64_t high) {
    switch (row->width) {
    case 1: return collect_width(list, row->order, 1, row->values, first, end, low, high);
    case 2: return collect_width(list, row->order, 2, row->values, first, end, low, high);
    case 4: return collect_width(list, row->order, 4, row->values, first, end, low, high);
    default: return collect_width(list, row->order, 8, row->values, first, end, low, high);
    }
}

static unsigned bit_length(uint64_t x) { return x ? 64 - (unsigned)__builtin_clzll(x) : 0; }

/* About as many bins as keys, up to what the first-level cache holds. */
static unsigned digit_bits_for(size_t count) { return (unsigned)hk_min(bit_length(count), MAX_DIGIT_BITS); }

/* Gives the best key, and returns the bits that the distances from it take. Digits of that distance spread over the
 * bins however closely the values are packed. */
static unsigned measure(const uint64_t *keys, size_t count, uint64_t *best) {
    uint64_t low = UINT64_MAX, high = 0;
    for (size_t i = 0; i < count; i++) {
        low = keys[i] < low ? keys[i] : low;
        high = keys[i] > high ? keys[i] : high;
    }
    *best = high;
    return bit_length(high - low);
}

/* Radix select. On entry *wanted is k; on return, how many of the keys equal to the kth are among the best k. */
static uint64_t kth_key(const uint64_t *keys, size_t count, uint64_t *spare, size_t *wanted) {
    size_t bins[1 << MAX_DIGIT_BITS];
    uint64_t best;
    for (unsigned bits; (bits = measure(keys, count, &best)) != 0; keys = spare) {
        unsigned digit_bits = (unsigned)hk_min(digit_bits_for(count), bits), shift = bits - digit_bits;
        memset(bins, 0, sizeof *bins << digit_bits);
        for (size_t i = 0; i < count; i++) bins[(best - keys[i]) >> shift]++;
        size_t digit = 0, kept = 0;
        while (bins[digit] < *wanted) *wanted -= bins[digit++];
        for (size_t i = 0; i < count; i++) {
            uint64_t key = spare[kept] = keys[i];
            kept += (best - key) >> shift == digit;
        }
        count = kept;
    }
    return best;
}

static uint64_t keep_best(hk_topk_list *list, size_t k) {
    uint64_t *restrict keys = list->keys, *restrict indices = list->indices;
    size_t ties = k, kept = 0, i = 0;
    uint64_t worst = kth_key(keys, list->count, list->spare_keys, &ties);
    for (; ties; i++) {
        uint64_t key = keys[kept] = keys[i];
        indices[kept] = indices[i];
        kept += key >= worst;
        ties -= key == worst;
    }
    for (; kept < k; i++) {
        uint64_t key = keys[kept] = keys[i];
        indices[kept] = indices[i];
        kept += key > worst;
    }
    list->count = k;
    return worst;
}

static void use_spares(hk_topk_list *list) {
    *list =
        (hk_topk_list){list->spare_keys, list->spare_indices, list->keys, list->indices, list->count, list->capacity};
}

static void sort_by_counting(hk_topk_list *list) {
    const uint64_t *keys = list->keys;
    for (size_t i = 0; i < list->count; i++) {
        size_t rank = 0;
        for (size_t j = 0; j < list->count; j++) rank += (keys[j] > keys[i]) | ((keys[j] == keys[i]) & (j < i));
        list->spare_keys[rank] = keys[i];
        list->spare_indices[rank] = list->indices[i];
    }
    use_spares(list);
}

/* Moves the list to the spare arrays, in the order of one digit of the distance from `best`. Gives where each digit's
 * entries end. */
static void distribute(hk_topk_list *list, uint64_t best, unsigned shift, unsigned digit_bits, size_t *ends) {
    const hk_topk_list from = *list;
    size_t mask = ((size_t)1 << digit_bits) - 1;
    memset(ends, 0, sizeof *ends << digit_bits);
    for (size_t i = 0; i < from.count; i++) ends[(best - from.keys[i]) >> shift & mask]++;
    for (size_t digit = 0, start = 0; digit <= mask; digit++) {
        size_t size = ends[digit];
        ends[digit] = start;
        start += size;
    }
    for (size_t i = 0; i < from.count; i++) {
        size_t to = ends[(best - from.keys[i]) >> shift & mask]++;
        from.spare_keys[to] = from.keys[i];
        from.spare_indices[to] = from.indices[i];
    }
    use_spares(list);
}

typedef struct {
    const hk_topk_list *list;
    size_t ends[1 << MAX_DIGIT_BITS];
} buckets;

static void sort(hk_topk_list *list);

static void sort_bucket(void *context, size_t digit) {
    const buckets *all = context;
    const hk_topk_list *whole = all->list;
    size_t start = digit ? all->ends[digit - 1] : 0, count = all->ends[digit] - start;
    uint64_t *keys = whole->keys + start, *indices = whole->indices + start;
    hk_topk_list bucket = {keys, indices, whole->spare_keys + start, whole->spare_indices + start, count, count};
    sort(&bucket);
    if (bucket.indices != indices) memcpy(indices, bucket.indices, count * sizeof *indices);
}

/* A long list is split by its leading digit until the buckets fit the cache, and threads share those. */
static void sort_by_digits(hk_topk_list *list) {
    buckets split; /* Too large to zero. */
    uint64_t best;
    unsigned bits = measure(list->keys, list->count, &best), digit_bits = digit_bits_for(list->count);
    if (list->count > SORTED_IN_CACHE && bits > digit_bits) {
        digit_bits = digit_bits_for(8 * list->count / SORTED_IN_CACHE);
        split.list = list;
        distribute(list, best, bits - digit_bits, digit_bits, split.ends);
        hk_parallel((size_t)1 << digit_bits, sort_bucket, &split);
    } else {
        for (unsigned shift = 0; shift < bits; shift += digit_bits)
            distribute(list, best, shift, digit_bits, split.ends);
    }
}

static void sort(hk_topk_list *list) {
    if (list->count <= SORT_BY_COUNTING)
        sort_by_counting(list);
    else
        sort_by_digits(list);
}

/* A lane for each row, in which its elements are inserted among the best so far. Keys are signed here, since that is
 * how most vectors compare. */
HK_HD void select_tiny_width(const hk_topk_job *job, size_t width, size_t first, size_t rows) {
    const size_t length = job->length, k = hk_min(job->k, length), stride = job->stride;
    const char *in = (const char *)job->in + first * stride * width;
    int64_t keys[HK_LIST_STEP][TINY_ROWS], places[HK_LIST_STEP][TINY_ROWS];
    uint64_t columns[HK_LIST_STEP][TINY_ROWS];
    for (size_t i = 0; i < length; i++) {
        const char *element = in + i * width;
#pragma GCC unroll 16
        for (size_t r = 0; r < TINY_ROWS; r++)
            memcpy((char *)columns[i] + r * width, element + (r < rows ? r * stride * width : 0), width);
    }
    for (size_t i = 0; i < length; i++) {
        int64_t new_keys[TINY_ROWS];
        for (size_t r = 0; r < TINY_ROWS; r++)
            new_keys[r] = (int64_t)hk_order_at(job->order, width, columns[i], r) ^ INT64_MIN;
        size_t slot = hk_min(i, k);
        for (size_t r = 0; r < TINY_ROWS; r++) keys[slot][r] = new_keys[r], places[slot][r] = (int64_t)i;
        for (; slot > 0; slot--)
#pragma GCC unroll 1
            for (size_t r = 0; r < TINY_ROWS; r++) {
                int64_t rises = -(int64_t)(new_keys[r] > keys[slot - 1][r]);
                int64_t key_change = (keys[slot][r] ^ keys[slot - 1][r]) & rises;
                int64_t place_change = (places[slot][r] ^ places[slot - 1][r]) & rises;
                keys[slot][r] ^= key_change, keys[slot - 1][r] ^= key_change;
                places[slot][r] ^= place_change, places[slot - 1][r] ^= place_change;
            }
    }
    int64_t *indices = job->indices;
    char *values = job->values;
    for (size_t slot = 0; slot < k; slot++)
        for (size_t r = 0; r < rows; r++) {
            size_t to = (first + r) * k + slot, place = (size_t)places[slot][r];
            if (indices) indices[to] = (int64_t)place;
            if (values) memcpy(values + to * width, in + (r * stride + place) * width, width);
        }
}

HK_HD void select_best_width(const hk_topk_job *job, size_t width, size_t first, size_t end) {
    const hk_topk_job own = *job;
    for (size_t row = first; row < end; row++) {
        const char *in = (const char *)own.in + row * own.stride * width;
        size_t place = BY_WIDTH(width, place_of_best, own.order, (const void *)in, own.length);
        if (own.indices) own.indices[row] = (int64_t)place;
        if (own.values) memcpy((char *)own.values + row * width, in + place * width, width);
    }
}

HK_HD void select_short_width(const hk_topk_job *job, size_t width, size_t first, size_t end) {
    if (job->k == 1 && job->length >= BEST_LANES)
        select_best_width(job, width, first, end);
    else
        for (; first < end; first += TINY_ROWS) select_tiny_width(job, width, first, hk_min(TINY_ROWS, end - first));
}

static void select_tiny(const hk_topk_job *job, size_t first, size_t end) {
    switch (job->width) {
    case 1: select_short_width(job, 1, first, end); break;
    case 2: select_short_width(job, 2, first, end); break;
    case 4: select_short_width(job, 4, first, end); break;
    default: select_short_width(job, 8, first, end);
    }
}

const hk_topk_list_ops HK_ISA_NAME(hk_topk_lists) = {collect, count_above, sure_bar, keep_best, sort, select_tiny};

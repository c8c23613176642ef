/* Written so that the compiler vectorises it, for each instruction set. */
#include "topk/list.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { MAX_DIGIT_BITS = 11, SORT_BY_COUNTING = 96, PREFETCH_BYTES = 2048, LINE_BYTES = 64 };
enum { BATCH_STEPS = 32, UNCONDITIONAL_BITS = 4 };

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

/* Compares at the element's own width, so that a vector holds as many as it can. */
HK_HD bool passes(hk_order order, size_t width, const void *row, size_t i, uint64_t bar) {
    switch (width) {
    case 1: return hk_order8(order, ((const uint8_t *)row)[i]) >= (uint8_t)bar;
    case 2: return hk_order16(order, ((const uint16_t *)row)[i]) >= (uint16_t)bar;
    case 4: return hk_order32(order, ((const uint32_t *)row)[i]) >= (uint32_t)bar;
    default: return hk_order64(order, ((const uint64_t *)row)[i]) >= bar;
    }
}

/* Lists the set bits of each mask. The first few are written whether or not they are there, since a branch on how many
 * would be a coin toss. So it may write one place past the end. */
HK_HD size_t list_bits(const uint64_t *masks, const size_t *starts, size_t steps, uint64_t *restrict indices) {
    size_t count = 0;
    for (size_t step = 0; step < steps; step++) {
        uint64_t mask = masks[step];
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
                           size_t end, uint64_t bar) {
    uint64_t *restrict keys = list->keys, *restrict indices = list->indices;
    size_t count = list->count, capacity = list->capacity, at = first;
    if (bar == 0) {
        size_t room = hk_min(end - first, capacity - count);
        for (size_t i = 0; i < room; i++) {
            keys[count + i] = hk_order_at(order, width, row, first + i);
            indices[count + i] = first + i;
        }
        list->count += room;
        return first + room;
    }
    while (at + HK_LIST_STEP <= end && count + HK_LIST_STEP < capacity) {
        uint64_t masks[BATCH_STEPS];
        size_t starts[BATCH_STEPS], hit = 0;
        size_t steps = hk_min(hk_min(end - at, capacity - count - 1) / HK_LIST_STEP, BATCH_STEPS);
        for (; steps > 0; steps--, at += HK_LIST_STEP) {
            const char *step = row + at * width;
            for (size_t line = 0; line < HK_LIST_STEP * width; line += LINE_BYTES)
                __builtin_prefetch((const void *)((uintptr_t)step + PREFETCH_BYTES + line));
            uint8_t flags[HK_LIST_STEP];
            for (size_t i = 0; i < HK_LIST_STEP; i++) flags[i] = -passes(order, width, step, i, bar);
            starts[hit] = at;
            masks[hit] = pack_flags(flags);
            hit += masks[hit] != 0;
        }
        for (size_t listed = count + list_bits(masks, starts, hit, indices + count); count < listed; count++)
            keys[count] = hk_order_at(order, width, row, indices[count]);
    }
    for (; at < end && count + HK_LIST_STEP < capacity; at++) {
        indices[count] = at;
        keys[count] = hk_order_at(order, width, row, at);
        count += keys[count] >= bar;
    }
    list->count = count;
    return at;
}

static size_t collect(hk_topk_list *list, hk_order order, size_t width, const void *row, size_t first, size_t end,
                      uint64_t bar) {
    switch (width) {
    case 1: return collect_width(list, order, 1, row, first, end, bar);
    case 2: return collect_width(list, order, 2, row, first, end, bar);
    case 4: return collect_width(list, order, 4, row, first, end, bar);
    default: return collect_width(list, order, 8, row, first, end, bar);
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

static void sort_by_digits(hk_topk_list *list) {
    size_t starts[1 << MAX_DIGIT_BITS], count = list->count;
    uint64_t best;
    unsigned bits = measure(list->keys, count, &best), digit_bits = digit_bits_for(count);
    size_t mask = ((size_t)1 << digit_bits) - 1;
    for (unsigned shift = 0; shift < bits; shift += digit_bits, use_spares(list)) {
        const hk_topk_list from = *list;
        memset(starts, 0, sizeof *starts << digit_bits);
        for (size_t i = 0; i < count; i++) starts[(best - from.keys[i]) >> shift & mask]++;
        for (size_t digit = 0, start = 0; digit <= mask; digit++) {
            size_t size = starts[digit];
            starts[digit] = start;
            start += size;
        }
        for (size_t i = 0; i < count; i++) {
            size_t to = starts[(best - from.keys[i]) >> shift & mask]++;
            from.spare_keys[to] = from.keys[i];
            from.spare_indices[to] = from.indices[i];
        }
    }
}

static void sort(hk_topk_list *list) {
    if (list->count <= SORT_BY_COUNTING)
        sort_by_counting(list);
    else
        sort_by_digits(list);
}

const hk_topk_list_ops HK_ISA_NAME(hk_topk_lists) = {collect, keep_best, sort};

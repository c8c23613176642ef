/* Each mask has a bit for each byte of a block. */
#include "cli/fields.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

static inline uint64_t find(const char *block, char c) {
#ifdef __AVX512BW__
    return _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(block), _mm512_set1_epi8(c));
#else
    typedef char vector __attribute__((vector_size(16), aligned(1)));
    uint64_t bits = 0;
    for (int i = 0; i < HK_SCAN_BYTES; i += (int)sizeof(vector)) {
        vector equal = *(const vector *)(block + i) == c;
#ifdef __SSE2__
        bits |= (uint64_t)_mm_movemask_epi8((__m128i)equal) << i;
#else
        uint64_t halves[2], gather = 0x0102040810204080u; /* The product gathers the low bits of eight bytes. */
        equal &= 1;
        memcpy(halves, &equal, sizeof halves);
        bits |= (halves[0] * gather >> 56 | halves[1] * gather >> 56 << 8) << i;
#endif
    }
    return bits;
#endif
}

/* What one block leaves to the next, and what all have shown. */
typedef struct {
    uint64_t inside; /* All bits or none. */
    uint64_t may_open, after_closing;
    uint64_t doubled, odd;
} quoting;

/* Returns the breaks that lie outside quotes. A doubled quote closes and opens again. */
static inline uint64_t pass_quotes(quoting *state, uint64_t quotes, uint64_t breaks) {
    uint64_t inside = quotes;
    for (int shift = 1; shift < HK_SCAN_BYTES; shift *= 2) inside ^= inside << shift;
    inside ^= state->inside;
    breaks &= ~inside;
    uint64_t opening = quotes & inside, closing = quotes & ~inside;
    uint64_t may_open = (breaks | closing) << 1 | state->may_open, after_closing = closing << 1 | state->after_closing;
    state->odd |= (opening & ~may_open) | (after_closing & ~(breaks | opening));
    state->doubled |= after_closing & opening;
    state->inside = -(inside >> 63);
    state->may_open = (breaks | closing) >> 63;
    state->after_closing = closing >> 63;
    return breaks;
}

/* These two write several entries at a time, some to no purpose, since that is cheaper than a mispredicted loop. */
enum { STARTS_AT_ONCE = 8, RECORDS_AT_ONCE = 2 };

static inline size_t list_starts(uint64_t breaks, uint32_t after_first_byte, uint32_t *out) {
    size_t count = (size_t)__builtin_popcountll(breaks);
    do {
        for (int i = 0; i < STARTS_AT_ONCE; i++, breaks &= breaks - 1) {
            uint32_t start = after_first_byte + (uint32_t)(breaks ? __builtin_ctzll(breaks) : HK_SCAN_BYTES);
            __asm__("" : "+r"(start)); /* Packing them into a vector takes longer than storing each. */
            *out++ = start;
        }
    } while (breaks);
    return count;
}

static inline size_t list_records(uint64_t ends, uint64_t breaks, uint32_t fields_before, uint32_t *out) {
    size_t count = (size_t)__builtin_popcountll(ends);
    do {
        for (int i = 0; i < RECORDS_AT_ONCE; i++, ends &= ends - 1)
            *out++ = fields_before + (uint32_t)__builtin_popcountll(breaks & (ends ^ (ends - 1)));
    } while (ends);
    return count;
}

hk_status HK_ISA_NAME(hk_find_fields)(hk_text text, char separator, char line_end, hk_fields *fields) {
    enum { STRETCH = 16 << 10, SPARE = 2 * HK_SCAN_BYTES };
    size_t field_count = 0, record_count = 0, line_count = 0;
    quoting state = {.may_open = 1};
    bool has_quotes = memchr(text.data, '"', text.size);
    uint32_t *starts, *records;
    size_t at = 0;
    do {
        HK_TRY(hk_buffer_resize(&fields->starts, (field_count + STRETCH + SPARE) * sizeof *starts));
        HK_TRY(hk_buffer_resize(&fields->records, (record_count + STRETCH + SPARE) * sizeof *records));
        starts = (uint32_t *)fields->starts.data, records = (uint32_t *)fields->records.data;
        for (size_t end = hk_min(at + STRETCH, text.size); at < end; at += HK_SCAN_BYTES) {
            const char *block = text.data + at;
            uint64_t feeds = find(block, '\n'), returns = find(block, '\r');
            uint64_t breaks = feeds | returns | find(block, separator);
            if (has_quotes) breaks = pass_quotes(&state, find(block, '"'), breaks);
            line_count += (size_t)__builtin_popcountll(line_end == '\n' ? feeds : returns);
            record_count +=
                list_records((feeds | returns) & breaks, breaks, (uint32_t)field_count, records + record_count + 1);
            field_count += list_starts(breaks, (uint32_t)at + 1, starts + field_count + 1);
        }
    } while (at < text.size);
    starts[0] = records[0] = 0;
    if (state.inside) {
        starts[++field_count] = (uint32_t)text.size;
        records[++record_count] = (uint32_t)field_count;
    }
    fields->record_count = record_count;
    fields->line_count = line_count;
    fields->has_odd_quotes = state.odd || state.inside;
    fields->has_doubled_quotes = state.doubled;
    return HK_OK;
}

/* A packet's checksum on the CPU, in the widest vectors that the including file is built for. */
#ifndef HK_RESIDENT_CHECKSUM_H
#define HK_RESIDENT_CHECKSUM_H

#include "resident/packet.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
enum { HK_VECTOR_WORDS = 8 };
#define HK_INTRINSIC(name, suffix) _mm512_##name##suffix
#define HK_NATIVE_VECTOR __m512i
#elif defined(__AVX2__)
enum { HK_VECTOR_WORDS = 4 };
#define HK_INTRINSIC(name, suffix) _mm256_##name##suffix
#define HK_NATIVE_VECTOR __m256i
#else
enum { HK_VECTOR_WORDS = 2 };
#define HK_INTRINSIC(name, suffix) _mm_##name##suffix
#define HK_NATIVE_VECTOR __m128i
#endif

typedef uint64_t hk_words __attribute__((vector_size(HK_VECTOR_WORDS * 8), aligned(8)));

/* hk_check_key for each place in a packet. */
HK_EXTERN uint64_t hk_check_keys[2][HK_PACKET_WORDS];

HK_HD hk_words hk_words_at(const uint64_t *first) { return *(const hk_words *)first; }

HK_HD hk_words hk_halves_products(hk_words x) {
#ifdef __SSE2__
    return (hk_words)HK_INTRINSIC(mul, _epu32)((HK_NATIVE_VECTOR)x, (HK_NATIVE_VECTOR)(x >> 32));
#else
    return (x & UINT32_MAX) * (x >> 32);
#endif
}

/* The XOR of hk_word_check over `count` words of one stretch of 32, from its word `at` on. */
HK_HD uint64_t hk_stretch_check(const uint64_t *words, size_t at, size_t count, uint64_t offset) {
    static const uint64_t last_so_many[16] = {0,     0,     0,     0,     0,     0,     0,     0,
                                              -1ull, -1ull, -1ull, -1ull, -1ull, -1ull, -1ull, -1ull};
    const uint64_t *first_keys = hk_check_keys[0] + at, *second_keys = hk_check_keys[1] + at;
    uint64_t check = 0;
    if (count < HK_VECTOR_WORDS) {
        for (size_t i = 0; i < count; i++) check ^= hk_word_check(words[i] + offset, first_keys[i], second_keys[i]);
        return check;
    }
    hk_words first = {0}, second = {0};
#pragma GCC unroll 16
    for (size_t done = 0; done < count; done += HK_VECTOR_WORDS) {
        size_t i = hk_min(done, count - HK_VECTOR_WORDS); /* The last vector overlaps the one before. */
        hk_words fresh = hk_words_at(last_so_many + 8 - (done - i)), x = hk_words_at(words + i) + offset;
        first ^= hk_halves_products(x + hk_words_at(first_keys + i)) & fresh;
        second ^= hk_halves_products(x + hk_words_at(second_keys + i)) & fresh;
    }
    first ^= second << 32 | second >> 32;
    for (int i = 0; i < HK_VECTOR_WORDS; i++) check ^= first[i];
    return check;
}

/* For up to HK_PACKET_ROOM words of payload. */
HK_HD uint64_t hk_short_checksum(uint64_t sequence, uint64_t lead, const uint64_t *payload, size_t words) {
    return hk_packet_salt(sequence) ^ hk_word_check(lead, hk_check_keys[0][1], hk_check_keys[1][1]) ^
           hk_stretch_check(payload, HK_LEAD_WORDS, words < HK_PACKET_ROOM ? words : HK_PACKET_ROOM, 0);
}

HK_HD uint64_t hk_packet_checksum(uint64_t sequence, uint64_t lead, const uint64_t *payload, size_t words) {
    if (words < HK_PACKET_ROOM) return hk_short_checksum(sequence, lead, payload, words);
    uint64_t check = hk_short_checksum(sequence, lead, payload, HK_PACKET_ROOM);
    size_t done = HK_PACKET_ROOM;
    for (; done + HK_PACKET_WORDS <= words; done += HK_PACKET_WORDS)
        check ^= hk_stretch_check(payload + done, 0, HK_PACKET_WORDS, hk_stretch_offset(HK_LEAD_WORDS + done));
    return done == words
               ? check
               : check ^ hk_stretch_check(payload + done, 0, words - done, hk_stretch_offset(HK_LEAD_WORDS + done));
}

#endif

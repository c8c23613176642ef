#include "resident/sender.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LINE_WORDS = 8 };

HK_HD uint64_t checksum(uint64_t sequence, uint64_t header, const uint64_t *payload, size_t words) {
    uint64_t salt = hk_packet_salt(sequence), check = hk_pair_check(salt, 0, 0, header);
#pragma GCC unroll 15
    for (size_t at = 0; at + 1 < words; at += 2)
        check ^= hk_pair_check(salt, HK_LEAD_WORDS + at, payload[at], payload[at + 1]);
    return words % 2 ? check ^ hk_pair_check(salt, HK_LEAD_WORDS + words - 1, payload[words - 1], 0) : check;
}

uint64_t hk_packet_checksum(uint64_t sequence, uint64_t lead, const uint64_t *payload, size_t words) {
    if (words == HK_PACKET_ROOM) /* Constants make it straight-line code. */
        return checksum(sequence, lead, payload, HK_PACKET_ROOM);
    return checksum(sequence, lead, payload, words);
}

/* An ordinary store must first win its line back from the polling GPU. Streaming past the cache is twice as fast for
 * many packets, and a little slower for one. */
HK_HD void store_pair(uint64_t *to, uint64_t a, uint64_t b, bool streaming) {
#ifdef __SSE2__
    if (streaming) {
        _mm_stream_si128((__m128i *)to, _mm_set_epi64x((long long)b, (long long)a));
        return;
    }
#endif
    (void)streaming;
    to[0] = a;
    to[1] = b;
}

void hk_stream_fence(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

void hk_body_store(void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 16) {
        const uint8_t *next = (const uint8_t *)from + at;
        uint64_t second = bytes - at > 8 ? hk_load_word(next + 8, bytes - at - 8) : 0;
        store_pair((uint64_t *)to + at / 8, hk_load_word(next, bytes - at), second, true);
    }
    hk_stream_fence();
}

/* Writes whole lines, in one burst each. */
HK_HD void store_request(uint64_t *request, uint64_t sequence, uint64_t header, const uint64_t *payload, size_t words,
                         bool streaming) {
    store_pair(request, checksum(sequence, header, payload, words), header, streaming);
#pragma GCC unroll 15
    for (size_t at = 0; HK_LEAD_WORDS + at < hk_round_up(HK_LEAD_WORDS + words, LINE_WORDS); at += 2)
        store_pair(request + HK_LEAD_WORDS + at, at < words ? payload[at] : 0, at + 1 < words ? payload[at + 1] : 0,
                   streaming);
}

hk_ticket hk_packet_send(uint64_t *request, uint64_t sequence, uint64_t header, const uint64_t *payload,
                         const uint64_t *reply, bool streaming) {
    hk_ticket ticket = {reply, __atomic_load_n(reply, __ATOMIC_RELAXED)};
    size_t words = hk_header_words(header) - HK_LEAD_WORDS;
    atomic_thread_fence(memory_order_release); /* of a write's body */
    if (streaming && words == HK_PACKET_ROOM)
        store_request(request, sequence, header, payload, HK_PACKET_ROOM, true);
    else
        store_request(request, sequence, header, payload, words, streaming);
    return ticket;
}

bool hk_reply_is_whole(const hk_ticket *ticket, uint64_t sequence, size_t words, size_t room) {
    uint64_t check = __atomic_load_n(ticket->reply, __ATOMIC_ACQUIRE);
    uint64_t lead = __atomic_load_n(ticket->reply + 1, __ATOMIC_RELAXED);
    if (check == ticket->old_check) return false;
    if (!words) words = lead >> 32 < HK_LEAD_WORDS || lead >> 32 > room ? HK_LEAD_WORDS : lead >> 32;
    bool whole = check == hk_packet_checksum(sequence, lead, ticket->reply + HK_LEAD_WORDS, words - HK_LEAD_WORDS);
    atomic_thread_fence(memory_order_acquire); /* The caller reads again what the checksum has vouched for. */
    return whole;
}

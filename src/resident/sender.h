/* A CPU's end of one packet. */
#ifndef HK_RESIDENT_SENDER_H
#define HK_RESIDENT_SENDER_H

#include "resident/checksum.h"

#include <stdatomic.h>

/* Taking a packet acquires its sequence number from whoever gave it back. */
typedef struct {
    alignas(64) uint64_t sequence;
    atomic_bool held; /* for a solo packet */
} hk_packet_state;

/* A request on its way. */
typedef struct {
    const uint64_t *reply;
    uint64_t old_check;
} hk_ticket;

enum { HK_LINE_WORDS = 8 };

/* An ordinary store must first win its line back from the polling GPU. Streaming past the cache is twice as fast for
 * many packets, and a little slower for one. Nothing but hk_stream_fence orders such stores. */
HK_HD void hk_store_pair(uint64_t *to, uint64_t a, uint64_t b, bool streaming) {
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

HK_HD void hk_stream_words(uint64_t *to, hk_words words) {
#ifdef __AVX512F__
    _mm512_stream_si512((__m512i *)to, (__m512i)words);
#else
    for (int i = 0; i < HK_VECTOR_WORDS; i += 2) hk_store_pair(to + i, words[i], words[i + 1], true);
#endif
}

HK_HD void hk_stream_fence(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

/* Fills a request packet, whole lines at a time. `words` counts the payload's. */
HK_HD hk_ticket hk_packet_send(uint64_t *request, uint64_t sequence, uint64_t header, const uint64_t *payload,
                               size_t words, const uint64_t *reply, bool streaming) {
    hk_ticket ticket = {reply, __atomic_load_n(reply, __ATOMIC_RELAXED)};
    bool in_vectors = streaming && words == HK_PACKET_ROOM;
    size_t end = in_vectors ? HK_LINE_WORDS : hk_round_up(HK_LEAD_WORDS + words, HK_LINE_WORDS);
    atomic_thread_fence(memory_order_release); /* of a write's body */
    hk_store_pair(request, hk_short_checksum(sequence, header, payload, words), header, streaming);
    for (size_t at = 0; HK_LEAD_WORDS + at < end; at += 2)
        hk_store_pair(request + HK_LEAD_WORDS + at, at < words ? payload[at] : 0, at + 1 < words ? payload[at + 1] : 0,
                      streaming);
    for (size_t at = end; in_vectors && at < HK_PACKET_WORDS; at += HK_VECTOR_WORDS)
        hk_stream_words(request + at, hk_words_at(payload + at - HK_LEAD_WORDS));
    return ticket;
}

/* Streams a part of a write request's body to the ring, where it is aligned to 16 bytes. */
HK_EXTERN void hk_body_store(void *to, const void *from, size_t bytes);

HK_HD bool hk_reply_has_begun(const hk_ticket *ticket) {
    return __atomic_load_n(ticket->reply, __ATOMIC_RELAXED) != ticket->old_check;
}

/* Whether all of a reply is there, given its second word and its length. */
HK_HD bool hk_reply_is_whole(const hk_ticket *ticket, uint64_t sequence, uint64_t lead, size_t words) {
    uint64_t check = __atomic_load_n(ticket->reply, __ATOMIC_ACQUIRE);
    bool whole = check == hk_packet_checksum(sequence, lead, ticket->reply + HK_LEAD_WORDS, words - HK_LEAD_WORDS);
    atomic_thread_fence(memory_order_acquire); /* The caller reads again what the checksum has vouched for. */
    return whole;
}

HK_HD uint64_t hk_reply_lead_of(const hk_ticket *ticket) {
    return __atomic_load_n(ticket->reply + 1, __ATOMIC_RELAXED);
}

/* The length of a read's reply, whose place has `room`. */
HK_HD size_t hk_reply_words(uint64_t lead, size_t room) {
    return lead >> 32 < HK_LEAD_WORDS || lead >> 32 > room ? HK_LEAD_WORDS : lead >> 32;
}

/* Gives each of the low `count` bits a byte. */
HK_HD void hk_bits_to_bytes(uint8_t *bytes, uint64_t bits, size_t count) {
    for (size_t done = 0; done < count; done += 8) {
        size_t at = count >= 8 ? hk_min(done, count - 8) : 0; /* The last word overlaps the one before. */
        uint64_t eight = bits >> at,
                 spread = ((eight & 0x7f) * 0x0002040810204081u & 0x0101010101010101u) | (eight & 0x80) << 49;
        hk_store_word(bytes + at, hk_min(8, count), spread);
    }
}

#endif

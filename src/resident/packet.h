/* The packets that carry keyed reads through every kind of ring.
 *
 * A request is its own signal: a separate doorbell would cost another trip over PCIe. Nothing orders the words of a
 * packet on their way, in either direction, so word 0 is a checksum of the others and of the packet's sequence number,
 * and the receiver reads until it matches.
 *
 *  request  | check | header | keys: one word each, or two; or a length byte each, then strings padded to words |
 *  reply    | check | found bits, words | nearest keys, if asked | for bytes rows, a 32-bit length each | rows |
 *
 *            63       18      15       12     11      6       0
 *  header   |  target  | place | lookup | rows | keys | words |
 *
 * Each row is padded to whole words. A miss has a row of zeros, and its query as its nearest key. */
#ifndef HK_RESIDENT_PACKET_H
#define HK_RESIDENT_PACKET_H

#include "base/mix.h"
#include "rows/batch.h"

enum {
    HK_PACKET_WORDS = 32,
    HK_LEAD_WORDS = 2,
    HK_PACKET_ROOM = HK_PACKET_WORDS - HK_LEAD_WORDS,
    HK_MOST_LANES = 64, /* packets that one read keeps in flight */
    HK_LAST_PLACE = 7,
    HK_LEASE_NS = 1000000,
};

/* A kernel's name for a table: the address of its index's state, which is aligned to 256 bytes and begins with
 * its gate, and the index's kind. In a guest's header the target is the number of a grant instead. */
HK_HD uint64_t hk_target(const void *state, bool ordered) { return (uint64_t)(uintptr_t)state >> 7 | ordered; }
HK_HD void *hk_target_state(uint64_t target) { return (void *)(uintptr_t)(target >> 1 << 8); }
HK_HD bool hk_target_is_ordered(uint64_t target) { return target & 1; }

/* A header is the sum of what a read's packets share, and of what each has to itself. */
HK_HD uint64_t hk_header_theme(uint64_t target, unsigned place, hk_lookup lookup, bool with_rows) {
    return target << 18 | place << 15 | (unsigned)lookup << 12 | (unsigned)with_rows << 11;
}
HK_HD uint64_t hk_header_sizes(unsigned keys, size_t words) { return keys << 6 | words; }

HK_HD uint64_t hk_header_target(uint64_t header) { return header >> 18; }
HK_HD unsigned hk_header_place(uint64_t header) { return header >> 15 & 7; }
HK_HD hk_lookup hk_header_lookup(uint64_t header) { return (hk_lookup)(header >> 12 & 7); }
HK_HD bool hk_header_with_rows(uint64_t header) { return header >> 11 & 1; }
HK_HD unsigned hk_header_keys(uint64_t header) { return header >> 6 & 31; }
HK_HD unsigned hk_header_words(uint64_t header) { return header & 63; }
HK_HD bool hk_same_theme(uint64_t a, uint64_t b) { return !((a ^ b) >> 11); }
HK_HD bool hk_header_has_length(uint64_t header) { return hk_header_words(header) - HK_LEAD_WORDS <= HK_PACKET_ROOM; }

HK_HD size_t hk_words_for(size_t bytes) { return (bytes + 7) / 8; }

/* Whether a whole request is one that this table can answer. */
HK_HD bool hk_request_is_sound(const hk_shape *shape, bool ordered, const uint64_t *packet) {
    unsigned keys = hk_header_keys(packet[1]), lookup = packet[1] >> 12 & 7;
    if (!keys || keys > HK_PACKET_ROOM || lookup > (ordered ? HK_ABOVE : HK_GET)) return false;
    size_t words = shape->key_bytes ? keys * shape->key_bytes / 8 : hk_words_for(keys);
    for (unsigned i = 0; !shape->key_bytes && i < keys; i++)
        words += hk_words_for(((const uint8_t *)(packet + HK_LEAD_WORDS))[i]);
    return HK_LEAD_WORDS + words == hk_header_words(packet[1]);
}

/* The checksum is the XOR of the salt, and of hk_word_check over every later word plus its stretch's offset. A product
 * of 32-bit halves is one instruction for a GPU and for a CPU's vectors, but misses a change once in 2^32: hence two.
 */
HK_HD uint64_t hk_packet_salt(uint64_t sequence) { return sequence * HK_GOLDEN; }
HK_HD uint64_t hk_check_key(unsigned which, unsigned at) { return hk_random_at(which, at % HK_PACKET_WORDS); }
/* For the 32 words from `first` on. */
HK_HD uint64_t hk_stretch_offset(size_t first) { return hk_mix(first); }
HK_HD uint64_t hk_halves_product(uint64_t x) { return (uint64_t)(uint32_t)x * (uint32_t)(x >> 32); }
HK_HD uint64_t hk_word_check(uint64_t word, uint64_t first_key, uint64_t second_key) {
    uint64_t second = hk_halves_product(word + second_key);
    return hk_halves_product(word + first_key) ^ (second << 32 | second >> 32);
}

/* In place of a reply's word count, when it has nothing else. */
#define HK_REPLY_TOO_LONG 0xffffffffu
#define HK_REPLY_REFUSED 0xfffffffeu

HK_HD uint64_t hk_reply_lead(uint32_t words, uint32_t found) { return (uint64_t)words << 32 | found; }

HK_HD unsigned hk_reply_lengths_at(const hk_shape *shape, hk_lookup lookup, unsigned keys) {
    return HK_LEAD_WORDS + (lookup == HK_GET ? 0 : keys * shape->key_bytes / 8);
}
HK_HD unsigned hk_reply_rows_at(const hk_shape *shape, hk_lookup lookup, unsigned keys, bool with_rows) {
    return hk_reply_lengths_at(shape, lookup, keys) + (with_rows && !shape->row_bytes ? (keys + 1) / 2 : 0);
}

/* Where a ring has its packets. A reply goes to the place that its request names. Place 0 is the packet's short reply.
 * Place p is its run of 2^(p-1) long ones, so that only the first HK_MOST_LANES >> (p-1) packets have one. */
typedef struct {
    uint64_t *requests, *replies, *long_replies;
    unsigned long_words, last_place;
} hk_ring_view;

HK_HD size_t hk_place_words(const hk_ring_view *ring, unsigned place) {
    return place ? (size_t)ring->long_words << (place - 1) : (size_t)HK_PACKET_WORDS;
}
HK_HD unsigned hk_place_lanes(unsigned place) { return place ? HK_MOST_LANES >> (place - 1) : HK_MOST_LANES; }
HK_HD uint64_t *hk_place_of(const hk_ring_view *ring, unsigned packet, unsigned place) {
    return (place ? ring->long_replies : ring->replies) + packet * hk_place_words(ring, place);
}

#endif

/* The ring in mapped memory through which callers talk to the resident kernel.
 *
 * A warp polls each request packet, and the request is its own signal: a separate doorbell would cost another trip over
 * PCIe. Nothing orders the words of a packet on their way, in either direction, so word 0 is a checksum of the others
 * and of the packet's sequence number, and the receiver reads until it matches.
 *
 *  read request   | check | header | keys: one word each, or two; or a length byte each, then strings padded to words |
 *  read reply     | check | found bits, words | for bytes rows, a 32-bit length each | rows, padded to words |
 *  write request  | check | header | hk_write_order | body, if it fits; else it is in write_body |
 *  write reply    | check | fault | hk_hash_counts | a bit for each key removed |
 */
#ifndef HK_RESIDENT_RING_H
#define HK_RESIDENT_RING_H

#include "hash/hash.h"

enum {
    /* A read that fits one packet takes a solo one; a larger read takes several of the pool. */
    HK_SOLO_PACKETS = 32,
    HK_POOL_PACKETS = 64,
    HK_READ_PACKETS = HK_SOLO_PACKETS + HK_POOL_PACKETS,
    HK_WRITE_PACKET = HK_READ_PACKETS,
    HK_PACKETS,
    HK_PACKET_WORDS = 32,
    HK_LEAD_WORDS = 2,
    HK_PACKET_ROOM = HK_PACKET_WORDS - HK_LEAD_WORDS,
    HK_LONG_REPLY_WORDS = 1024 + HK_PACKET_WORDS,
    HK_WRITE_KEYS = 1024,
    HK_WRITE_BODY_BYTES = 64 << 10,
    HK_WRITE_LEAD_WORDS = HK_LEAD_WORDS + 1,
    HK_WRITE_MASK_WORD = HK_LEAD_WORDS + sizeof(hk_hash_counts) / 8,
    HK_LEASE_NS = 1000000,
};

typedef struct {
    alignas(256) uint64_t requests[HK_PACKETS][HK_PACKET_WORDS];
    uint64_t replies[HK_PACKETS][HK_PACKET_WORDS]; /* Apart from the long ones, so that they share few pages. */
    uint64_t long_replies[HK_READ_PACKETS][HK_LONG_REPLY_WORDS];
    uint8_t write_body[HK_WRITE_BODY_BYTES]; /* Written before its request, which the kernel acquires. */
    uint64_t leases_ended;

} hk_ring;

/* The kernel's own memory, on the GPU. */
typedef struct {
    uint64_t served[HK_PACKETS]; /* Each packet's last sequence number, so that the next lease repeats nothing. */
    unsigned blocks_done;
    alignas(16) uint8_t body[HK_WRITE_BODY_BYTES];
    uint8_t removed[HK_WRITE_KEYS];
} hk_ring_state;

/* A header is the table's hk_hash_state, which is aligned to 256 bytes, and three small fields. */
HK_HD uint64_t hk_header(const hk_hash_state *state, unsigned words, unsigned keys, bool with_rows) {
    return (uint64_t)(uintptr_t)state << 4 | (with_rows ? 1u << 11 : 0) | keys << 6 | words;
}
HK_HD hk_hash_state *hk_header_state(uint64_t header) { return (hk_hash_state *)(uintptr_t)(header >> 12 << 8); }
HK_HD unsigned hk_header_words(uint64_t header) { return header & 63; }
HK_HD unsigned hk_header_keys(uint64_t header) { return header >> 6 & 31; }
HK_HD bool hk_header_with_rows(uint64_t header) { return header >> 11 & 1; }

HK_HD size_t hk_words_for(size_t bytes) { return (bytes + 7) / 8; }

/* The checksum is the XOR of these over a packet's pairs of words, with 0 in its own place and after an odd last word.
 */
HK_HD uint64_t hk_packet_salt(uint64_t sequence) { return hk_mix(sequence); }
HK_HD uint64_t hk_pair_check(uint64_t salt, uint64_t first_word, uint64_t a, uint64_t b) {
    return hk_fold(a ^ (salt + first_word * HK_GOLDEN), b ^ salt * HK_GOLDEN);
}

/* In place of a reply's word count: its bytes rows did not fit, and it has nothing else. */
#define HK_REPLY_TOO_LONG 0xffffffffu

HK_HD bool hk_reply_is_long(const hk_shape *shape, unsigned keys, bool with_rows) {
    return with_rows && (!shape->row_bytes || keys * hk_words_for(shape->row_bytes) > HK_PACKET_ROOM);
}

typedef struct {
    uint16_t op, n;
    uint32_t string_bytes;
} hk_write_order;

/* A write's body: offsets for bytes keys, keys, then rows; each aligned to 16 bytes. */
typedef struct {
    size_t keys_at, rows_at, bytes;
} hk_body_layout;

HK_HD hk_body_layout hk_body_layout_of(const hk_shape *shape, hk_write_op op, size_t n, size_t string_bytes) {
    hk_body_layout body = {shape->key_bytes ? 0 : (n + 2) / 2 * 16, 0, 0};
    body.rows_at = (body.keys_at + n * shape->key_bytes + string_bytes + 15) & ~(size_t)15;
    body.bytes = body.rows_at + (op == HK_DELETE ? 0 : n * shape->row_bytes);
    return body;
}

HK_HD bool hk_body_is_inline(hk_body_layout body) { return body.bytes <= (HK_PACKET_WORDS - HK_WRITE_LEAD_WORDS) * 8; }

/* Queues one lease of the kernel, for the write packet and the first so many of each other kind. */
HK_EXTERN hk_status hk_resident_launch(hk_queue queue, hk_ring *ring, hk_ring_state *state, uint64_t lease,
                                       unsigned solo_packets, unsigned pool_packets);
HK_EXTERN hk_status hk_resident_load(void);

#endif

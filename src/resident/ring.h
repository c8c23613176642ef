/* The ring in mapped memory through which the owner's own threads talk to the resident kernel. A warp polls each
 * request packet. Reads are as in packet.h, and writes are like them:
 *
 *  write request  | check | header | hk_write_order | body, if it fits; else it is in write_body |
 *  write reply    | check | fault | hk_hash_counts | a bit for each key removed |
 */
#ifndef HK_RESIDENT_RING_H
#define HK_RESIDENT_RING_H

#include "hash/hash.h"
#include "resident/packet.h"

enum {
    /* A read that fits one packet takes a solo one; a larger read takes several of the pools. */
    HK_SOLO_PACKETS = 32,
    HK_POOLS = 2,
    HK_POOL_PACKETS = HK_POOLS * HK_MOST_LANES,
    HK_READ_PACKETS = HK_SOLO_PACKETS + HK_POOL_PACKETS,
    HK_WRITE_PACKET = HK_READ_PACKETS,
    HK_PACKETS,
    HK_LONG_REPLY_WORDS = 1024 + HK_PACKET_WORDS,
    HK_WRITE_KEYS = 1024,
    HK_WRITE_BODY_BYTES = 64 << 10,
    HK_WRITE_LEAD_WORDS = HK_LEAD_WORDS + 1,
    HK_WRITE_MASK_WORD = HK_LEAD_WORDS + sizeof(hk_hash_counts) / 8,
};

typedef struct {
    alignas(256) uint64_t requests[HK_PACKETS][HK_PACKET_WORDS];
    uint64_t replies[HK_PACKETS][HK_PACKET_WORDS]; /* Apart from the long ones, so that they share few pages. */
    uint64_t long_replies[HK_READ_PACKETS][HK_LONG_REPLY_WORDS];
    uint8_t write_body[HK_WRITE_BODY_BYTES]; /* Written before its request, which the kernel acquires. */
    uint64_t leases_ended;
} hk_ring;

/* The packets from `first` on. */
HK_HD hk_ring_view hk_ring_view_from(hk_ring *ring, unsigned first) {
    hk_ring_view view = {ring->requests[first], ring->replies[first], ring->long_replies[first], HK_LONG_REPLY_WORDS,
                         1};
    return view;
}

/* The kernel's own memory, on the GPU. */
typedef struct {
    uint64_t served[HK_PACKETS]; /* Each packet's last sequence number, so that the next lease repeats nothing. */
    unsigned blocks_done;
    alignas(16) uint8_t body[HK_WRITE_BODY_BYTES];
    uint8_t removed[HK_WRITE_KEYS];
} hk_ring_state;

typedef struct {
    uint16_t op, n, key_bytes, row_bytes; /* The bytes are those of strings. */
} hk_write_order;
static_assert(HK_WRITE_BODY_BYTES <= 1 << 16, "strings, which come with offsets, are shorter than a body");

/* A write's body: offsets for bytes keys, keys, offsets for bytes rows, then rows; each aligned to 16 bytes. */
typedef struct {
    size_t keys_at, row_offsets_at, rows_at, bytes;
} hk_body_layout;

HK_HD hk_body_layout hk_body_layout_of(const hk_shape *shape, hk_write_op op, size_t n, size_t key_bytes,
                                       size_t row_bytes) {
    size_t offsets_bytes = (n + 2) / 2 * 16;
    hk_body_layout body = {shape->key_bytes ? 0 : offsets_bytes, 0, 0, 0};
    body.row_offsets_at = (body.keys_at + n * shape->key_bytes + key_bytes + 15) & ~(size_t)15;
    body.rows_at = body.row_offsets_at + (op == HK_DELETE || shape->row_bytes ? 0 : offsets_bytes);
    body.bytes = body.rows_at + (op == HK_DELETE ? 0 : n * shape->row_bytes + row_bytes);
    return body;
}

HK_HD bool hk_body_is_inline(hk_body_layout body) { return body.bytes <= (HK_PACKET_WORDS - HK_WRITE_LEAD_WORDS) * 8; }

/* Queues one lease of the kernel, for the write packet and the first so many of each other kind. */
HK_EXTERN hk_status hk_resident_launch(hk_queue queue, hk_ring *ring, hk_ring_state *state, uint64_t lease,
                                       unsigned solo_packets, unsigned pool_packets);
HK_EXTERN hk_status hk_resident_load(void);

#endif

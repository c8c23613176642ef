/* A CPU's end of one packet. */
#ifndef HK_RESIDENT_SENDER_H
#define HK_RESIDENT_SENDER_H

#include "resident/packet.h"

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

/* `words` counts the payload's. */
HK_EXTERN uint64_t hk_packet_checksum(uint64_t sequence, uint64_t lead, const uint64_t *payload, size_t words);

/* Fills a request packet. The header says how many words it has in all. `streaming` stores go past the cache, which
 * suits many packets for a GPU; nothing but hk_stream_fence orders them. */
HK_EXTERN hk_ticket hk_packet_send(uint64_t *request, uint64_t sequence, uint64_t header, const uint64_t *payload,
                                   const uint64_t *reply, bool streaming);
HK_EXTERN void hk_stream_fence(void);

/* Streams a part of a write request's body to the ring, where it is aligned to 16 bytes. */
HK_EXTERN void hk_body_store(void *to, const void *from, size_t bytes);

HK_HD bool hk_reply_has_begun(const hk_ticket *ticket) {
    return __atomic_load_n(ticket->reply, __ATOMIC_RELAXED) != ticket->old_check;
}

/* Whether all of a reply is there. It has `words` words, or if that is 0, as many as it says, up to `room`. */
HK_EXTERN bool hk_reply_is_whole(const hk_ticket *ticket, uint64_t sequence, size_t words, size_t room);

/* Gives each of the low `count` bits a byte. */
static inline void hk_bits_to_bytes(uint8_t *bytes, uint64_t bits, size_t count) {
    for (size_t done = 0; done < count; done += 8) {
        size_t at = count >= 8 ? hk_min(done, count - 8) : 0; /* The last word overlaps the one before. */
        uint64_t eight = bits >> at,
                 spread = ((eight & 0x7f) * 0x0002040810204081u & 0x0101010101010101u) | (eight & 0x80) << 49;
        hk_store_word(bytes + at, hk_min(8, count), spread);
    }
}

#endif

/* The ring through which one guest, another process, reads its owner's tables. The owner trusts nothing in it.
 *
 * The busiest guests of a GPU have a warp polling each packet. For all others the owner watches only the bell, so a
 * guest rings that after the requests that it sends, and again now and then for as long as it waits.
 *
 *          63      8         7       0
 *  bell   |  count  | waiting | width |      width: how many packets, from the first, its latest read uses */
#ifndef HK_RESIDENT_GUEST_RING_H
#define HK_RESIDENT_GUEST_RING_H

#include "resident/packet.h"

enum {
    HK_RING_VERSION = 1,  /* of this layout and of the packets, for ends that were built apart */
    HK_MAX_GUESTS = 1024, /* of one owner */
    HK_MAX_GRANTS = 256,  /* to one guest */
    HK_GUEST_LONG_WORDS = 288,
    HK_BELL_WAITING = 128,
};

typedef enum { HK_RING_CLOSED, HK_RING_ON_CPU, HK_RING_ON_GPU } hk_ring_status;

typedef struct {
    alignas(256) uint64_t bell;   /* The guest stores it with release, after its requests. */
    alignas(256) uint64_t status; /* The owner stores it: an hk_ring_status. */
    alignas(256) uint64_t requests[HK_MOST_LANES * HK_PACKET_WORDS];
    uint64_t replies[HK_MOST_LANES * HK_PACKET_WORDS];
    uint64_t long_replies[HK_MOST_LANES * HK_GUEST_LONG_WORDS];
} hk_guest_ring;

/* What a ring needs, in whole pages. */
HK_EXTERN size_t hk_guest_ring_bytes(void);

HK_HD uint64_t hk_bell(uint64_t count, bool waiting, unsigned width) {
    return count << 8 | (waiting ? HK_BELL_WAITING : 0) | width;
}
HK_HD uint64_t hk_bell_count(uint64_t bell) { return bell >> 8; }
HK_HD unsigned hk_bell_width(uint64_t bell) { return (unsigned)hk_min(bell % HK_BELL_WAITING, HK_MOST_LANES); }
/* How many packets may hold a request. */
HK_HD unsigned hk_bell_asks(uint64_t bell) { return bell & HK_BELL_WAITING ? hk_bell_width(bell) : 0; }

/* What the two ends must agree on about a table. Never 0. */
HK_HD uint64_t hk_shape_signature(const hk_shape *shape) {
    return (uint64_t)shape->numbers << 16 | shape->dtype << 8 | shape->key;
}

HK_HD hk_ring_view hk_guest_ring_view(hk_guest_ring *ring) {
    hk_ring_view view = {ring->requests, ring->replies, ring->long_replies, HK_GUEST_LONG_WORDS, HK_LAST_PLACE};
    return view;
}

/* Each packet counts from a number of its own, since their long replies overlap and could otherwise be mistaken. */
HK_HD uint64_t hk_guest_sequence(unsigned packet, uint64_t requests) { return (uint64_t)packet << 56 | requests; }
HK_HD uint64_t hk_guest_requests(uint64_t sequence) { return sequence << 8 >> 8; }

/* Whether a packet has the place that its request names. If not, its refusal goes to place 0. */
HK_HD bool hk_guest_has_place(unsigned packet, uint64_t header) {
    return packet < hk_place_lanes(hk_header_place(header));
}

#endif

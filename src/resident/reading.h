/* A read on its way through a ring, whoever the caller is. It is cut into packets; as each reply comes, its packet
 * takes the next keys. Nothing here waits. */
#ifndef HK_RESIDENT_READING_H
#define HK_RESIDENT_READING_H

#include "device/isa.h"
#include "resident/readable.h"
#include "resident/sender.h"

typedef struct {
    hk_ticket ticket;
    size_t first;
    unsigned keys;
} hk_flight;

typedef struct hk_reading hk_reading;

typedef struct {
    void (*fill_lanes)(hk_reading *self);
    bool (*take_replies)(hk_reading *self);
} hk_reading_steps;
HK_ISA_DECLARE(const hk_reading_steps, hk_reading_steps_for);

/* Set `ring`, plan, start, and advance while any packet is flying. Sets of packets have a bit for each. */
struct hk_reading {
    hk_ring_view ring;
    const hk_reading_steps *steps;
    hk_packet_state *packets;
    const hk_shape *shape;
    hk_batch *batch;
    uint64_t target, lanes, flying;
    size_t keys_a_packet, sent, landed, string_bytes;
    unsigned place;
    uint32_t setback; /* 0, or the HK_REPLY_ that stopped it */
    bool with_rows, streaming;
    bool has_news; /* set by each request sent */
    hk_flight flights[HK_MOST_LANES];
};

HK_HD uint64_t hk_first_lanes(size_t count) { return UINT64_MAX >> (HK_MOST_LANES - count); }
HK_HD unsigned hk_lanes_width(uint64_t lanes) { return HK_MOST_LANES - (unsigned)__builtin_clzll(lanes); }

/* For at least one key. False if a key or a row is too long for the ring. */
HK_EXTERN bool hk_reading_plan(hk_reading *self, const hk_shape *shape, uint64_t target, hk_batch *batch);

/* How many packets the plan can use at once. */
HK_HD size_t hk_reading_packets(const hk_reading *self) {
    size_t n = self->batch->n;
    return n <= self->keys_a_packet ? 1 : hk_min(hk_ceil_div(n, self->keys_a_packet), hk_place_lanes(self->place));
}

/* Sends the first requests, in the packets that the caller holds. */
HK_EXTERN void hk_reading_start(hk_reading *self, hk_packet_state *packets, uint64_t lanes, bool to_gpu);

/* Takes the replies that are there, and sends more requests. False if there were none. */
HK_EXTERN bool hk_reading_advance(hk_reading *self);

/* After the last reply, if there was no setback. */
HK_EXTERN hk_status hk_reading_finish(const hk_reading *self);

#endif

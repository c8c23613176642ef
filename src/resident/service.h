/* The host's end of a ring: who holds which packet, and the kernel's leases. */
#ifndef HK_RESIDENT_SERVICE_H
#define HK_RESIDENT_SERVICE_H

#include "device/lock.h"
#include "resident/resident.h"
#include "resident/ring.h"

#include <stdatomic.h>

struct hk_resident {
    hk_queue queue;
    hk_ring *ring;
    hk_ring_state *state;
    atomic_bool abandoned;           /* After a request went unanswered, the ring is never served again. */
    _Atomic uint64_t leases_begun;   /* The kernel is running, or about to, while ring->leases_ended is less. */
    _Atomic uint64_t recent_packets; /* A bit for each read packet used lately. */
    atomic_bool recent_request;

    alignas(64) _Atomic uint64_t held; /* A bit for each read packet. Taking one acquires its sequence number. */
    hk_lock write_packet;
    struct {
        alignas(64) uint64_t number;
    } sequences[HK_PACKETS];

    pthread_mutex_t lease_lock; /* for the rest */
    pthread_cond_t lease_begun;
    uint64_t lease_begun_ns, older_packets;
    pthread_t keeper;
    bool has_keeper, stopping;
};

/* A request on its way. */
typedef struct {
    unsigned packet;
    const uint64_t *reply;
    uint64_t old_check;
} hk_ticket;

/* Seals the first `words` of `request`, whose header is set, and puts it in the ring. The packet is the caller's. */
HK_EXTERN hk_ticket hk_packet_send(hk_resident *service, unsigned packet, uint64_t *request, const uint64_t *reply);

/* Waits until the whole reply is there, starting a lease if none is running. `words` is 0 if the reply says. */
HK_EXTERN hk_status hk_packet_await(hk_resident *service, const hk_ticket *ticket, size_t words);

/* Starts a lease unless one is running. */
HK_EXTERN hk_status hk_lease_renew(hk_resident *service);

static inline bool hk_lease_is_running(hk_resident *service) {
    return hk_atomic_load(&service->ring->leases_ended) !=
           atomic_load_explicit(&service->leases_begun, memory_order_relaxed);
}

/* Gives each of the low `count` bits a byte. */
static inline void hk_bits_to_bytes(uint8_t *bytes, uint64_t bits, size_t count) {
    for (size_t at = 0; at < count; at += 8, bits >>= 8) {
        uint64_t spread = ((bits & 0x7f) * 0x0002040810204081u & 0x0101010101010101u) | (bits & 0x80) << 49;
        hk_store_word(bytes + at, hk_min(8, count - at), spread);
    }
}

#endif

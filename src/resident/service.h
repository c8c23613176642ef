/* The host's end of a ring: who holds which packet, and the kernel's leases. */
#ifndef HK_RESIDENT_SERVICE_H
#define HK_RESIDENT_SERVICE_H

#include "device/lock.h"
#include "resident/resident.h"
#include "resident/ring.h"

#include <stdatomic.h>

/* Every packet that is polled costs PCIe traffic and a warp. So a lease serves only as many of a kind as were wanted
 * lately, and callers take only those. */
typedef struct {
    atomic_uint wanted, served;
    unsigned wanted_before; /* under the lease lock */
} hk_width;

static inline void hk_width_want(hk_width *width, unsigned packets) {
    unsigned wanted = atomic_load_explicit(&width->wanted, memory_order_relaxed);
    while (wanted < packets && !atomic_compare_exchange_weak(&width->wanted, &wanted, packets)) continue;
}

/* Taking a packet acquires its sequence number from whoever gave it back. */
typedef struct {
    alignas(64) uint64_t sequence;
    atomic_bool held; /* for a solo packet */
} hk_packet_state;

struct hk_resident { // NOLINT(clang-analyzer-optin.performance.Padding): it keeps busy words apart
    hk_queue queue;
    hk_ring *ring;
    hk_ring_state *state;
    atomic_bool abandoned;         /* After a request went unanswered, the ring is never served again. */
    _Atomic uint64_t leases_begun; /* The kernel is running, or about to, while ring->leases_ended is less. */

    hk_width solo, pool;
    atomic_bool recent_request;
    atomic_size_t tables;

    alignas(64) _Atomic uint64_t pool_held; /* a bit for each packet */
    hk_lock write_packet;
    hk_packet_state packets[HK_PACKETS];

    pthread_mutex_t lease_lock; /* for the rest */
    pthread_cond_t lease_begun;
    uint64_t lease_begun_ns;
    pthread_t keeper;
    bool has_keeper, stopping;
};

/* A request on its way. */
typedef struct {
    unsigned packet;
    const uint64_t *reply;
    uint64_t old_check;
} hk_ticket;

/* Puts a request in a packet that the caller holds. The header says how many words it has in all.
 * `among_many`: more requests follow at once. */
HK_EXTERN hk_ticket hk_packet_send(hk_resident *service, unsigned packet, uint64_t header, const uint64_t *payload,
                                   const uint64_t *reply, bool among_many);

/* Copies a part of the next write request's body to the ring, where it is aligned to 16 bytes. */
HK_EXTERN void hk_body_store(void *to, const void *from, size_t bytes);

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
    for (size_t done = 0; done < count; done += 8) {
        size_t at = count >= 8 ? hk_min(done, count - 8) : 0; /* The last word overlaps the one before. */
        uint64_t eight = bits >> at,
                 spread = ((eight & 0x7f) * 0x0002040810204081u & 0x0101010101010101u) | (eight & 0x80) << 49;
        hk_store_word(bytes + at, hk_min(8, count), spread);
    }
}

#endif

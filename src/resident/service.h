/* The host's end of a ring: who holds which packet, and the kernel's leases. */
#ifndef HK_RESIDENT_SERVICE_H
#define HK_RESIDENT_SERVICE_H

#include "device/lock.h"
#include "resident/resident.h"
#include "resident/ring.h"
#include "resident/sender.h"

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

struct hk_resident { // NOLINT(clang-analyzer-optin.performance.Padding): it keeps busy words apart
    hk_queue queue;
    hk_ring *ring;
    hk_ring_state *state;
    atomic_bool abandoned;         /* After a request went unanswered, the ring is never served again. */
    _Atomic uint64_t leases_begun; /* The kernel is running, or about to, while ring->leases_ended is less. */

    hk_width solo, pool;
    atomic_bool recent_request;
    atomic_size_t tables;

    alignas(64) _Atomic uint64_t pool_held[HK_POOLS]; /* a bit for each packet */
    hk_lock write_packet;
    hk_packet_state packets[HK_PACKETS];

    pthread_mutex_t lease_lock; /* for the rest */
    pthread_cond_t lease_begun;
    uint64_t lease_begun_ns;
    pthread_t keeper;
    bool has_keeper, stopping;
};

static inline void hk_note_request(hk_resident *service) {
    if (!atomic_load_explicit(&service->recent_request, memory_order_relaxed)) service->recent_request = true;
}

/* How long a caller has waited for a reply. Start it at zero. */
typedef struct {
    unsigned looks, steps;
    uint64_t since_ns;
} hk_wait;

/* One step of waiting for replies in packets up to `packet`. It starts a lease if none is running. */
HK_EXTERN hk_status hk_lease_await(hk_resident *service, hk_wait *wait, unsigned packet);

static inline bool hk_lease_is_running(hk_resident *service) {
    return hk_atomic_load(&service->ring->leases_ended) !=
           atomic_load_explicit(&service->leases_begun, memory_order_relaxed);
}

#endif

/* What an owner keeps of its guests, and the part of serving them that differs between the CPU and a GPU. */
#ifndef HK_RESIDENT_OWNER_BACKEND_H
#define HK_RESIDENT_OWNER_BACKEND_H

#include "device/lock.h"
#include "resident/owner.h"

typedef struct {
    hk_guest_ring *ring;
    unsigned guest;
    uint64_t heard, heard_ns; /* its bell as last seen, and when that had changed */
    /* On a GPU. */
    hk_guest_ring *on_gpu;
    bool pinned_here;
    unsigned pace, width, width_before;
    /* On the CPU: how many requests each packet has had. */
    uint64_t served[HK_MOST_LANES];
    const hk_readable *grants[HK_MAX_GRANTS];
} hk_visit;

/* All but `rest` are called on the entered device. All but `rest`, `settle` and `dismiss` have the owner's lock. */
typedef struct {
    hk_ring_status status;
    uint64_t linger_ns; /* from the last traffic until the thread sleeps */
    /* Close accepts what a failed open left. */
    hk_status (*open)(hk_owner *owner);
    void (*close)(hk_owner *owner);
    /* These four may be NULL. `publish` hands on a changed grant, and `settle` waits until nothing uses what the owner
     * no longer lists. */
    hk_status (*admit)(hk_owner *owner, hk_visit *visit);
    hk_status (*publish)(hk_owner *owner, const hk_visit *visit, unsigned number);
    void (*settle)(hk_owner *owner);
    void (*dismiss)(hk_visit *visit);
    /* One round of the thread's work, which hears the bells. An error closes every ring. */
    hk_status (*serve)(hk_owner *owner, uint64_t now_ns);
    /* Between rounds; `quiet_rounds` is SIZE_MAX before the thread sleeps. */
    void (*rest)(hk_owner *owner, size_t quiet_rounds);
} hk_owner_backend;
HK_EXTERN const hk_owner_backend hk_owner_cpu, hk_owner_cuda;

struct hk_owner {
    int device;
    const hk_owner_backend *backend;
    void *state; /* the back end's */
    uint32_t *asleep;
    pthread_t thread;
    bool has_thread, stopping;
    hk_owner *next;
    pthread_mutex_t change_lock; /* held through the whole of a change, the wait for leases included */

    hk_lock lock; /* for the rest */
    bool failed;
    uint64_t heard_ns;
    size_t count;
    hk_visit *visits[HK_MAX_GUESTS]; /* the first `count`, in any order */
    hk_visit *by_guest[HK_MAX_GUESTS];
};

/* Whether a guest has rung since this was last asked. */
static inline bool hk_visit_hear(hk_owner *owner, hk_visit *visit, uint64_t now_ns) {
    uint64_t bell = __atomic_load_n(&visit->ring->bell, __ATOMIC_ACQUIRE);
    if (hk_bell_count(bell) == hk_bell_count(visit->heard)) return false;
    visit->heard = bell;
    owner->heard_ns = visit->heard_ns = now_ns;
    return true;
}

#endif

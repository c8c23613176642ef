/* A guest's end of its ring. It needs no CUDA, and serves one thread and one read at a time. owner.h has the other end.
 *
 * A batch of any size flows through the ring, but see hk_read_is_small. What cannot is HK_ELIMIT, and must go by
 * another route: a bytes key of more than 232 bytes, or a row of more than about 144 KiB. */
#ifndef HK_RESIDENT_GUEST_H
#define HK_RESIDENT_GUEST_H

#include "resident/guest_ring.h"
#include "resident/reading.h"

/* How a guest reaches its owner. Whatever is not needed is NULL. */
typedef struct {
    const uint32_t *asleep; /* The owner's word, in shared memory that may be read-only. */
    uint64_t timeout_ns;    /* with no reply; 0 is for ever */
    void *context;
    /* Called every millisecond of a wait. An error ends the wait, as when the owner has died. */
    hk_status (*check)(void *context);
} hk_guest_link;

typedef struct {
    hk_packet_state packets[HK_MOST_LANES];
    hk_guest_ring *ring;
    hk_guest_link link;
    uint64_t rung, silent_since_ns, checked_ns;
    unsigned width, looks, steps;
    bool lost; /* A read went unanswered, and the ring is of no use until it is attached anew. */
    hk_reading reading;
} hk_guest;

/* For a ring that the owner has just attached. There is nothing to close. */
HK_EXTERN void hk_guest_open(hk_guest *guest, hk_guest_ring *ring, const hk_guest_link *link);

/* A CPU's twin is one thread. More keys are quicker by another route, where the table's workers share them. */
enum { HK_TWIN_KEYS = 1 << 14 };
HK_EXTERN bool hk_guest_suits(const hk_guest *guest, size_t keys);

/* Reads the table of that shape which the owner has granted as `number`. The batch is as for hk_readable.
 * HK_EINVAL: no such grant, or it is not ordered. HK_ELIMIT: see above. HK_ESPACE: see hk_readable.
 * After HK_EIO (the ring was closed), HK_ETIMEOUT or an error from `check`, the guest is lost. */
HK_EXTERN hk_status hk_guest_read(hk_guest *guest, unsigned number, const hk_shape *shape, hk_batch *batch);

/* The same in steps, so that one thread can read from several owners at once: start, then test until *done, which an
 * error also sets. The shape and the batch must last until then. Between rounds of tests, pause on one that is not. */
HK_EXTERN hk_status hk_guest_start(hk_guest *guest, unsigned number, const hk_shape *shape, hk_batch *batch);
HK_EXTERN hk_status hk_guest_test(hk_guest *guest, bool *done);
HK_EXTERN void hk_guest_pause(hk_guest *guest);

#endif

#include "resident/guest.h"

#include "device/futex.h"
#include "device/threads.h"

#include <sched.h>

enum { CHECK_NS = 1000000, BRIEF_LOOKS = 64, YIELDING_LOOKS = 1024 };

void hk_guest_open(hk_guest *guest, hk_guest_ring *ring, const hk_guest_link *link) {
    memset(guest, 0, sizeof *guest);
    guest->ring = ring;
    guest->link = *link;
    for (unsigned i = 0; i < HK_MOST_LANES; i++) guest->packets[i].sequence = hk_guest_sequence(i, 0);
    guest->reading.ring = hk_guest_ring_view(ring);
}

static hk_ring_status status_of(const hk_guest *guest) {
    return __atomic_load_n(&guest->ring->status, __ATOMIC_RELAXED);
}

bool hk_guest_suits(const hk_guest *guest, size_t keys) {
    return keys <= HK_TWIN_KEYS || status_of(guest) != HK_RING_ON_CPU;
}

static void ring_bell(hk_guest *guest) {
    __atomic_store_n(&guest->ring->bell, hk_bell(++guest->rung, true, guest->width), __ATOMIC_RELEASE);
}

static void announce(hk_guest *guest) {
    hk_reading *reading = &guest->reading;
    guest->looks = guest->steps = 0;
    guest->silent_since_ns = 0;
    if (!reading->has_news) return;
    reading->has_news = false;
    guest->width = (unsigned)hk_min(hk_lanes_width(reading->lanes), hk_place_lanes(reading->place));
    if (reading->streaming) hk_stream_fence();
    ring_bell(guest);
}

static hk_status too_long(void) { return hk_fail(HK_ELIMIT, "a key or a row is too long for a shared-memory ring"); }

hk_status hk_guest_start(hk_guest *guest, unsigned number, const hk_shape *shape, hk_batch *batch) {
    hk_reading *reading = &guest->reading;
    if (guest->lost) return hk_fail(HK_EIO, "the shared-memory ring was given up after an earlier failure");
    if (!batch->n) {
        *reading = (hk_reading){.ring = reading->ring, .batch = batch};
        return HK_OK;
    }
    if (!hk_reading_plan(reading, shape, number, batch)) return too_long();
    bool to_gpu = status_of(guest) == HK_RING_ON_GPU;
    hk_reading_start(reading, guest->packets, hk_first_lanes(hk_reading_packets(reading)), to_gpu);
    announce(guest);
    return HK_OK;
}

static hk_status check_owner(hk_guest *guest) {
    uint64_t now = hk_now_ns();
    if (!guest->silent_since_ns) guest->silent_since_ns = guest->checked_ns = now;
    if (now - guest->checked_ns < CHECK_NS) return HK_OK;
    guest->checked_ns = now;
    if (guest->link.check) HK_TRY(guest->link.check(guest->link.context));
    if (status_of(guest) == HK_RING_CLOSED) return hk_fail(HK_EIO, "the owner has closed the shared-memory ring");
    uint64_t timeout = guest->link.timeout_ns;
    if (timeout && now - guest->silent_since_ns > timeout)
        return hk_fail(HK_ETIMEOUT, "the owner of the shared-memory ring did not answer in %g s",
                       (double)timeout / 1e9);
    ring_bell(guest);
    return HK_OK;
}

/* A guest cannot change the owner's word, so a wake may come just before the sleep: it is repeated at every look. */
static hk_status keep_waiting(hk_guest *guest) {
    const uint32_t *asleep = guest->link.asleep;
    if (asleep && __atomic_load_n(asleep, __ATOMIC_RELAXED)) {
        hk_futex_wake(asleep);
        sched_yield();
    }
    if (guest->looks < YIELDING_LOOKS) guest->looks++;
    return guest->looks < (guest->reading.streaming ? YIELDING_LOOKS : BRIEF_LOOKS) ? HK_OK : check_owner(guest);
}

static hk_status finish(hk_guest *guest) {
    __atomic_store_n(&guest->ring->bell, hk_bell(guest->rung, false, guest->width), __ATOMIC_RELAXED);
    if (guest->reading.setback == HK_REPLY_TOO_LONG) return too_long();
    if (guest->reading.setback)
        return hk_fail(HK_EINVAL, "the ring's owner has granted no table that answers this read");
    return hk_reading_finish(&guest->reading);
}

hk_status hk_guest_test(hk_guest *guest, bool *done) {
    hk_reading *reading = &guest->reading;
    bool moved = hk_reading_advance(reading);
    if ((*done = !reading->flying)) return finish(guest);
    if (moved) announce(guest);
    hk_status status = moved ? HK_OK : keep_waiting(guest);
    *done = guest->lost = status != HK_OK;
    return status;
}

/* An owner's thread may need this very core, which a GPU does not. */
void hk_guest_pause(hk_guest *guest) {
    if (guest->looks >= BRIEF_LOOKS && guest->looks < YIELDING_LOOKS && status_of(guest) != HK_RING_ON_GPU)
        sched_yield();
    else if (guest->looks)
        hk_back_off(&guest->steps);
}

hk_status hk_guest_read(hk_guest *guest, unsigned number, const hk_shape *shape, hk_batch *batch) {
    HK_TRY(hk_guest_start(guest, number, shape, batch));
    for (bool done;; hk_guest_pause(guest)) {
        hk_status status = hk_guest_test(guest, &done);
        if (done) return status;
    }
}

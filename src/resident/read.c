/* A read through the owner's own ring, whose packets its threads share. */
#include "resident/reading.h"
#include "resident/service.h"

/* How many packets of a kind may be taken. If no lease is running, the next will serve whatever is wanted. */
static unsigned usable(hk_resident *service, hk_width *width, unsigned all) {
    return hk_lease_is_running(service) ? atomic_load_explicit(&width->served, memory_order_relaxed) : all;
}

/* A thread keeps to the packet that it had last, so that no cache line moves between cores. */
static unsigned take_solo(hk_resident *service) {
    static _Thread_local unsigned last;
    for (unsigned steps = 0, tried = 1, packet = last;; packet++, tried++) {
        unsigned count = usable(service, &service->solo, HK_SOLO_PACKETS);
        if (packet >= count) packet = 0;
        if (!service->packets[packet].held && !atomic_exchange(&service->packets[packet].held, true)) {
            hk_width_want(&service->solo, packet + 1);
            return last = packet;
        }
        /* Threads that collide need more packets than there are, or will soon settle. */
        if (tried == 1) hk_width_want(&service->solo, (unsigned)hk_min(service->solo.served + 4, HK_SOLO_PACKETS));
        if (tried >= count) hk_back_off(&steps);
    }
}

/* Takes at least one, and returns a bit for each. */
static uint64_t take_from_pool(hk_resident *service, size_t count) {
    for (unsigned steps = 0;; hk_back_off(&steps)) {
        uint64_t held = atomic_load_explicit(&service->pool_held, memory_order_relaxed), rest = ~held;
        for (size_t i = 0; i < count; i++) rest &= rest - 1;
        uint64_t wanted = ~held ^ rest,
                 taken = wanted & UINT64_MAX >> (64 - usable(service, &service->pool, HK_POOL_PACKETS));
        hk_width_want(&service->pool, wanted ? 64 - (unsigned)__builtin_clzll(wanted) : HK_POOL_PACKETS);
        if (taken && atomic_compare_exchange_strong(&service->pool_held, &held, held | taken)) return taken;
    }
}

static hk_status await_replies(hk_resident *service, hk_reading *reading, unsigned last_packet) {
    for (hk_wait wait = {0}; reading->flying;) {
        if (hk_reading_advance(reading))
            wait = (hk_wait){0};
        else
            HK_TRY(hk_lease_await(service, &wait, last_packet));
    }
    return HK_OK;
}

hk_status hk_resident_read(hk_resident *service, const hk_readable *table, hk_batch *batch, bool *served) {
    hk_reading reading;
    reading.ring = hk_ring_view_from(service->ring, HK_SOLO_PACKETS);
    *served = !service->abandoned && hk_read_is_small(&table->shape, batch) &&
              hk_reading_plan(&reading, &table->shape, table->target, batch);
    if (!*served) return HK_OK;

    size_t packets = hk_reading_packets(&reading);
    bool is_solo = packets == 1;
    unsigned first = is_solo ? take_solo(service) : HK_SOLO_PACKETS;
    uint64_t lanes = is_solo ? 1 : take_from_pool(service, packets);
    if (is_solo) reading.ring = hk_ring_view_from(service->ring, first);
    hk_reading_start(&reading, service->packets + first, lanes, true);
    hk_note_request(service);
    hk_status status = await_replies(service, &reading, first + hk_lanes_width(lanes) - 1);
    if (is_solo)
        atomic_store_explicit(&service->packets[first].held, false, memory_order_release);
    else
        service->pool_held &= ~lanes;
    *served = status != HK_OK || !reading.setback;
    return status != HK_OK || reading.setback ? status : hk_reading_finish(&reading);
}

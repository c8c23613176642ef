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

/* Returns a bit for each packet taken, which are at most `count`, and may be none. */
static uint64_t take_from_pool(hk_resident *service, unsigned pool, size_t count) {
    unsigned before = pool * HK_MOST_LANES, served = usable(service, &service->pool, HK_POOL_PACKETS);
    uint64_t held = atomic_load_explicit(&service->pool_held[pool], memory_order_relaxed), rest = ~held;
    for (size_t i = 0; i < count; i++) rest &= rest - 1;
    uint64_t wanted = ~held ^ rest;
    uint64_t taken = served > before ? wanted & hk_first_lanes(hk_min(served - before, HK_MOST_LANES)) : 0;
    hk_width_want(&service->pool, before + (wanted ? hk_lanes_width(wanted) : HK_MOST_LANES));
    return taken && atomic_compare_exchange_strong(&service->pool_held[pool], &held, held | taken) ? taken : 0;
}

/* A part of a read, in packets of its own. */
typedef struct {
    hk_reading reading;
    hk_batch batch;
    unsigned first;
    uint64_t lanes;
} leg;

static hk_status run_legs(hk_resident *service, leg *legs, size_t count) {
    for (leg *each = legs; each < legs + count; each++) {
        each->reading.ring = hk_ring_view_from(service->ring, each->first);
        hk_reading_start(&each->reading, service->packets + each->first, each->lanes, true);
    }
    hk_note_request(service);
    unsigned last_packet = legs[count - 1].first + hk_lanes_width(legs[count - 1].lanes) - 1;
    for (hk_wait wait = {0}; legs[0].reading.flying | legs[count - 1].reading.flying;) {
        bool moved = false;
        for (size_t i = 0; i < count; i++) moved |= hk_reading_advance(&legs[i].reading);
        if (moved)
            wait = (hk_wait){0};
        else
            HK_TRY(hk_lease_await(service, &wait, last_packet));
    }
    return HK_OK;
}

static hk_status read_solo(hk_resident *service, leg *only) {
    only->first = take_solo(service);
    only->lanes = 1;
    hk_status status = run_legs(service, only, 1);
    atomic_store_explicit(&service->packets[only->first].held, false, memory_order_release);
    return status;
}

/* Gives the second leg a share of the keys that matches its packets. */
static void share(leg *legs) {
    hk_reading *whole = &legs[0].reading;
    const hk_batch *batch = whole->batch;
    size_t own = (size_t)__builtin_popcountll(legs[0].lanes), other = (size_t)__builtin_popcountll(legs[1].lanes);
    size_t kept = hk_max(batch->n / whole->keys_a_packet * own / (own + other), own) * whole->keys_a_packet;
    legs[0].batch = hk_batch_slice(whole->shape, batch, 0, kept);
    legs[1].batch = hk_batch_slice(whole->shape, batch, kept, batch->n - kept);
    legs[1].reading.ring = whole->ring;
    for (size_t i = 0; i < HK_POOLS; i++)
        hk_reading_plan(&legs[i].reading, whole->shape, whole->target, &legs[i].batch);
}

/* A packet's round trip bounds a large read, so one that more than fills a pool also takes what it can of the other. */
static hk_status read_from_pools(hk_resident *service, leg *legs) {
    const hk_reading *whole = &legs[0].reading;
    size_t packets = hk_ceil_div(whole->batch->n, whole->keys_a_packet), wanted = hk_reading_packets(whole);
    for (unsigned steps = 0; !(legs[0].lanes = take_from_pool(service, 0, wanted));) hk_back_off(&steps);
    bool can_share = packets > HK_MOST_LANES && whole->shape->key_bytes && !whole->batch->rows.offsets;
    legs[1].lanes = can_share ? take_from_pool(service, 1, hk_min(packets - HK_MOST_LANES, wanted)) : 0;
    for (unsigned i = 0; i < HK_POOLS; i++) legs[i].first = HK_SOLO_PACKETS + i * HK_MOST_LANES;
    if (legs[1].lanes) share(legs);
    hk_status status = run_legs(service, legs, legs[1].lanes ? 2 : 1);
    for (unsigned i = 0; i < HK_POOLS && legs[i].lanes; i++) service->pool_held[i] &= ~legs[i].lanes;
    if (legs[1].lanes) legs[0].reading.setback |= legs[1].reading.setback;
    return status;
}

hk_status hk_resident_read(hk_resident *service, const hk_readable *table, hk_batch *batch, bool *served) {
    leg legs[HK_POOLS];
    hk_reading *reading = &legs[0].reading;
    reading->ring = hk_ring_view_from(service->ring, HK_SOLO_PACKETS);
    *served = !service->abandoned && hk_read_is_small(&table->shape, batch) &&
              hk_reading_plan(reading, &table->shape, table->target, batch);
    if (!*served) return HK_OK;
    hk_status status = hk_reading_packets(reading) == 1 ? read_solo(service, legs) : read_from_pools(service, legs);
    *served = status != HK_OK || !reading->setback;
    return status != HK_OK || reading->setback ? status : hk_reading_finish(reading);
}

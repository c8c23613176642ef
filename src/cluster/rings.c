#include "cluster/rings.h"

#include "coll/transport.h"
#include "hotkeel_cluster.h"
#include "resident/owner.h"
#include "table/table.h"

#include <unistd.h>

enum { DOORS = HK_NO_DOOR, LINE_WORDS = 32 };

typedef struct {
    hk_owner *owner;
    int device;
} doorway;

static struct {
    uint32_t *asleep; /* symmetric: a line for each door */
    char *rings;
    hk_guest *guests;
    size_t guest_bytes;
    doorway doors[DOORS];
} house;

static hk_guest_ring *ring_of(hk_door door, int host_rank) {
    return (hk_guest_ring *)(house.rings + ((size_t)host_rank * DOORS + door) * hk_guest_ring_bytes());
}

hk_status hk_rings_open(void) {
    if (house.asleep) return HK_OK;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    house.guest_bytes = (size_t)hk_world.size * DOORS * sizeof *house.guests;
    hk_status status = hk_cluster_agree(hk_runtime_cpu.alloc(house.guest_bytes, &house.guests));
    if (status == HK_OK)
        status = hk_cluster_alloc(2 * page + (size_t)hk_world.host_size * DOORS * hk_guest_ring_bytes(),
                                  (void **)&house.asleep);
    if (status == HK_OK)
        house.rings = (char *)hk_round_up((uintptr_t)(house.asleep + (size_t)DOORS * LINE_WORDS), page);
    else
        hk_rings_close();
    return status;
}

static void close_door(doorway *way) {
    hk_owner_close(way->owner);
    way->owner = NULL;
}

void hk_rings_stop_serving(void) {
    for (size_t i = 0; i < DOORS; i++) close_door(&house.doors[i]);
}

void hk_rings_close(void) {
    hk_runtime_cpu.free(house.guests, house.guest_bytes);
    memset(&house, 0, sizeof house);
}

/* A new owner numbers its guests from 0, so a guest's number is its rank on the host. */
static hk_status open_door(hk_door door, int device) {
    doorway *way = &house.doors[door];
    hk_status status = hk_owner_open(way->device = device, house.asleep + (size_t)door * LINE_WORDS, &way->owner);
    for (int guest = 0; status == HK_OK && guest < hk_world.host_size; guest++)
        status = hk_owner_attach(way->owner, ring_of(door, guest), &(unsigned){0});
    if (status != HK_OK) close_door(way);
    return status;
}

hk_status hk_rings_offer(hk_table *shard, unsigned number, hk_door *door) {
    int device = hk_table_device(shard);
    const doorway *way = &house.doors[ *door = device == HK_CPU ? HK_CPU_DOOR : HK_GPU_DOOR];
    if (!way->owner) HK_TRY(open_door(*door, device));
    if (way->device != device) *door = HK_NO_DOOR;
    for (int guest = 0; *door != HK_NO_DOOR && guest < hk_world.host_size; guest++)
        HK_TRY(hk_owner_grant(way->owner, (unsigned)guest, number, &shard->readable));
    return HK_OK;
}

hk_guest *hk_rings_guest(int pe, hk_door door) {
    hk_guest *guest = &house.guests[(size_t)pe * DOORS + door];
    if (!guest->ring)
        hk_guest_open(guest, hk_peer_pointer(ring_of(door, hk_world.host_rank), pe),
                      &(hk_guest_link){.asleep = hk_peer_pointer(house.asleep + (size_t)door * LINE_WORDS, pe)});
    return guest;
}

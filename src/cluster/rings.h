/* The rings through which the PEs of a host read each other's shards. They lie in the owner's symmetric heap: for each
 * PE of the host, one to the owner's CPU tables and one to those on its GPU. A table's number is that of its grant. */
#ifndef HK_CLUSTER_RINGS_H
#define HK_CLUSTER_RINGS_H

#include "resident/guest.h"

typedef enum { HK_CPU_DOOR, HK_GPU_DOOR, HK_NO_DOOR } hk_door;

/* Collective, and harmless to repeat. */
HK_EXTERN hk_status hk_rings_open(void);
/* First the owner's end, which fails the reads under way, and then the guest's. */
HK_EXTERN void hk_rings_stop_serving(void);
HK_EXTERN void hk_rings_close(void);

/* Lets the host's PEs read a shard of this one, until it is closed. Those on a second GPU get HK_NO_DOOR. */
HK_EXTERN hk_status hk_rings_offer(hk_table *shard, unsigned number, hk_door *door);

/* This PE's end of its ring at an owner on the same host, for one thread at a time. */
HK_EXTERN hk_guest *hk_rings_guest(int pe, hk_door door);

#endif

/* What the owner's thread tells the guests' kernel for each lease: whose packets to poll, and whose bells to watch. */
#ifndef HK_RESIDENT_ROSTER_H
#define HK_RESIDENT_ROSTER_H

#include "resident/guest_ring.h"

/* A seat is a warp that polls one packet, and costs PCIe about 150 MB/s. */
enum { HK_MOST_SEATS = 288 };

typedef struct {
    alignas(16) hk_guest_ring *ring;
    uint16_t guest;
    uint16_t packet;    /* a seat's own; for a bell, the first that has no seat */
    uint32_t period_ns; /* between looks at a bell */
} hk_post;

typedef struct {
    hk_post seats[HK_MOST_SEATS], bells[HK_MAX_GUESTS];
} hk_roster;

/* In GPU memory, where no guest reaches. */
typedef struct {
    uint64_t served[HK_MOST_LANES]; /* how many requests each packet has had */
    uint64_t grants[HK_MAX_GRANTS]; /* targets, or 0 */
} hk_guest_record;

typedef struct {
    hk_guest_record guests[HK_MAX_GUESTS];
    unsigned blocks_done;
} hk_guest_records;

typedef struct {
    const hk_roster *roster; /* in mapped memory, like leases_ended */
    hk_guest_records *records;
    uint64_t *leases_ended, number;
    unsigned seats, bells;
    unsigned teams; /* blocks that each watch every bell, and answer a share of each guest's packets */
} hk_guest_lease;

HK_EXTERN hk_status hk_guest_kernel_load(void);
HK_EXTERN hk_status hk_guest_kernel_launch(hk_queue queue, const hk_guest_lease *lease);

/* Lets kernels reach host memory. *pinned_here is false if they already could, when it needs no unpinning. */
HK_EXTERN hk_status hk_pin(void *memory, size_t bytes, void *on_gpu, bool *pinned_here);
HK_EXTERN void hk_unpin(void *memory);

#endif

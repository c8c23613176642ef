/* Puts from several PEs that reach a GPU shard at about the same time go to it as one. Most of a small put's time is
 * the trip to the GPU and back, which they then share. For the service thread alone. */
#ifndef HK_CLUSTER_CONVOY_H
#define HK_CLUSTER_CONVOY_H

#include "coll/channel.h"
#include "table/request.h"

typedef struct {
    int pe;
    size_t first, n;
} hk_convoy_member;

/* Start from {0}. */
typedef struct {
    hk_table *shard;
    size_t count, keys;
    hk_convoy_member members[HK_MAX_PES];
    char *memory; /* pinned: keys, then rows */
    int device;   /* that pinned it */

    /* Those who came last time are likely to be back at once, and are worth a short wait. */
    uint64_t serial, serial_of[HK_MAX_PES], left_ns;
    size_t awaited;
} hk_convoy;

/* Copies a checked request, if it is a put that suits a convoy and fits in this one. Nothing is stored yet. */
HK_EXTERN bool hk_convoy_join(hk_convoy *convoy, hk_table *shard, int pe, const hk_table_request *request);

/* Whether it has members, and has waited long enough for more. */
HK_EXTERN bool hk_convoy_is_due(const hk_convoy *convoy);

/* Stores the puts, tells each PE's status, with hk_last_error set for it, and leaves the convoy empty. */
HK_EXTERN void hk_convoy_store(hk_convoy *convoy, void (*tell)(int pe, hk_status status));

HK_EXTERN void hk_convoy_free(hk_convoy *convoy);

#endif

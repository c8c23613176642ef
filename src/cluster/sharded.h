/* A sharded table, as one PE knows it.
 *
 *   calls.c     what each call asks of which owners         split.c     a batch, dealt out by owner
 *   exchange.c  taking the parts there, all at once         join.c      their answers, made one
 *   together.c  the collective calls                        snapshot.c  save and load
 *   service.c   the owner's side                            table.c     creating and closing */
#ifndef HK_CLUSTER_SHARDED_H
#define HK_CLUSTER_SHARDED_H

#include "cluster/rings.h"
#include "hotkeel_cluster.h"
#include "table/table.h"

typedef struct {
    int pe;
    hk_door door; /* as this PE can use it */
} hk_shard_place;

typedef struct hk_split hk_split;

typedef struct {
    hk_table *together; /* A second handle, whose calls are collective. It keeps the options. */
    const hk_table_options *options;
    hk_shape shape;
    unsigned number;
    hk_table *shard; /* NULL on a pure client */
    atomic_size_t references;
    _Atomic(hk_split *) spare;
    size_t count;
    hk_shard_place owners[]; /* in order of rank */
} hk_sharded;

/* HK_EINVAL unless the table is sharded. */
HK_EXTERN hk_status hk_sharded_of(const hk_table *table, hk_sharded **sharded);

/* The handle has one reference, and so has each collective call in flight. */
HK_EXTERN void hk_sharded_release(hk_sharded *sharded);

/* An owner's part of the table's capacity. */
static inline size_t hk_sharded_capacity(const hk_sharded *sharded, size_t owner) {
    return (sharded->options->capacity + owner) / sharded->count;
}

/* What "auto" or "cuda" means for a PE, given how many GPUs its host has. NULL: the name means what it always does. */
enum { HK_DEVICE_NAME_BYTES = 24 };
HK_EXTERN const char *hk_spread_device(const char *name, int host_rank, int gpus, char spread[HK_DEVICE_NAME_BYTES]);

/* The checks of hk_cluster_table_create that need no table options. */
HK_EXTERN hk_status hk_sharded_check_placement(const char *device, const hk_shard_options *placement);

/* The delegates of the two handles. */
HK_EXTERN hk_status hk_sharded_perform(void *sharded, const hk_table_options *options, const hk_table_request *request);
HK_EXTERN hk_status hk_sharded_perform_together(void *sharded, const hk_table_options *options,
                                                const hk_table_request *request);

/* The first step of every collective table call: hk_cluster_agree, and then HK_EINVAL if the fingerprints differ. */
HK_EXTERN hk_status hk_agree_to_begin(hk_status status, uint64_t fingerprint);

/* For a binding that has refused a call's arguments: takes that step with this error, in the call's place. */
HK_EXTERN hk_status hk_refuse_together(hk_status status, const char *message, hk_request **request);

/* For a binding too: hk_cluster_table_get_all of bytes rows, whose data it enlarges with realloc. */
HK_EXTERN hk_status hk_get_all_strings(hk_table *table, const void *keys, size_t n, hk_bytes *rows, uint8_t *found,
                                       hk_stream stream, hk_request **request);

#endif

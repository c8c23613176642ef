/* Takes a call's parts to their owners, all at once, and waits for the answers. A keyed read goes through the owner's
 * ring if that is on this host. This PE's own part runs on the caller's thread, and anything else goes by mail. */
#ifndef HK_CLUSTER_EXCHANGE_H
#define HK_CLUSTER_EXCHANGE_H

#include "cluster/mail.h"
#include "cluster/sharded.h"

/* The arrays of a part that has its own, by field. */
typedef struct {
    hk_bytes strings[HK_MAX_FIELDS];
    hk_buffer buffers[HK_MAX_FIELDS][2];
    size_t total;
} hk_part_memory;

typedef enum { HK_NOT_ASKED, HK_DUE, HK_DUE_BY_MAIL, HK_AT_HOME, HK_IN_RING, HK_IN_MAIL, HK_ANSWERED } hk_part_state;

typedef struct {
    hk_shard_place owner;
    hk_part_state state; /* HK_DUE to have it asked */
    hk_errand errand;
    hk_table_request request;
    hk_part_memory *memory; /* With this, results grow to fit. Without, they are the caller's. */
    int64_t *counts;        /* for HK_RUN_AND_COUNT */
    hk_batch batch;         /* in a ring */
    size_t done;            /* keys of a read at home */
} hk_part;

/* Gives a field of the part's request an array of the part's own. Strings get the room in memory->strings. */
HK_EXTERN hk_status hk_part_make_array(const hk_table_options *options, hk_part *part, const hk_request_field *field);
/* The same for each result that is not NULL. */
HK_EXTERN hk_status hk_part_make_results(const hk_table_options *options, hk_part *part);

/* Every part that is due is asked, whatever becomes of the others. Gives the first error. */
HK_EXTERN hk_status hk_exchange(const hk_sharded *table, hk_part *parts, size_t count);

/* Collective, and harmless to repeat: sets up mail and rings, until the end of the job. */
HK_EXTERN hk_status hk_exchange_open(void);

#endif

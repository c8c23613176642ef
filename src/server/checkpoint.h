/* Compaction. A checkpoint starts a new log, has a thread save what has changed, then names the snapshots in a new
 * manifest, which makes the older logs needless.
 *
 * The keyspace is saved while it is written to. A typed table's records cannot be applied twice, so it is frozen until
 * its items have been copied out: keyed reads go on, and its other commands wait. No table is dropped meanwhile. */
#ifndef HK_SERVER_CHECKPOINT_H
#define HK_SERVER_CHECKPOINT_H

#include "base/failure.h"
#include "server/directory.h"
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    hk_named_table *named;
    size_t bytes;
} hk_frozen_table;

typedef struct {
    bool is_wanted, is_running;
    uint64_t started; /* how many have */
    uint64_t retry_ns;
    int64_t saved_at; /* seconds since 1970 */
    bool has_failed;  /* the latest */

    pthread_t thread;
    hk_manifest *manifest;
    uint64_t first_file;               /* The snapshots from this number on are new. */
    hk_frozen_table *tables;           /* smallest first, so that most wait little */
    size_t count, frozen;              /* The last `frozen` of them still are. */
    atomic_size_t released;            /* The thread has finished with that many. */
    atomic_bool is_cancelled, is_done; /* Setting `is_done` releases these: */
    hk_failure outcome;
    uint64_t snapshot_bytes;
} hk_checkpoint;

/* Between rounds: follows a running checkpoint, or starts one if it is wanted or the logs have outgrown the snapshots.
 */
void hk_checkpoint_tend(hk_server *server);
/* With no group: makes one, and waits for it. */
hk_status hk_checkpoint_now(hk_server *server);
/* Ends a running one as soon as it can, and waits. */
void hk_checkpoint_cancel(hk_server *server);

#endif

/* Group commit. Writes gather in one group, which is logged, synced, applied and only then answered; meanwhile other
 * clients read what was there before, and other writers wait for the next group.
 *
 * If the keyspace's part cannot be logged or applied, its writers go back to where they joined and run again, with
 * their writes refused: so the reads among them give true answers. */
#ifndef HK_SERVER_GROUP_H
#define HK_SERVER_GROUP_H

#include "base/failure.h"
#include "server/keyspace.h"
#include "server/peer.h"
#include <semaphore.h>

enum { HK_GROUP_COMMANDS = 1024 };

typedef struct {
    hk_peer *peer;
    size_t start, bytes; /* of its record in `records` */
    uint64_t log_offset;
} hk_group_command;

typedef struct {
    hk_peer_queue members;
    size_t member_count;
    hk_buffer records, args;
    hk_group_command commands[HK_GROUP_COMMANDS];
    size_t first_command, end_command, command_count; /* Those from the first to the end are logged together. */
    size_t stride;                                    /* how many, once one has failed */

    /* While it is `flying`, the syncing thread owns the log and these, until it releases `has_landed`. */
    bool flying;
    atomic_bool has_landed;
    uint64_t log_offset;
    hk_failure outcome;
    bool log_is_lost; /* A failed write could not be taken back, so the log takes no more. */

    hk_failure refusal; /* why the latest group to fail did */
    bool is_failing;
    bool had_readers, has_readers; /* in this tick so far; in the last */

    pthread_t thread;
    sem_t work;
    bool has_thread, stops;
} hk_group;

/* Close accepts what a failed open left, and needs no group to be flying. */
hk_status hk_group_open(hk_server *server);
void hk_group_close(hk_group *group);

bool hk_group_has_room(const hk_server *server);

/* These return false if the peer must wait for the next group. */
bool hk_group_join(hk_peer *peer, hk_role role);
bool hk_group_add_command(const hk_query *request);

/* Between batches: ends a group that has landed, or else sets off the one that has gathered. */
void hk_group_commit(hk_server *server);

/* Applies a command's record, at recovery with no reply. */
hk_status hk_group_apply_command(hk_server *server, hk_span record, hk_reply *reply);

#endif

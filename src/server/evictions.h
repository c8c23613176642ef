/* Which keys a table evicts depends on reads and on chance, so a replay would choose others. The log therefore has
 * notes of the choices, after the commands that made them. A replay removes the noted keys first, and leaves out the
 * items that were not admitted, so that the table has nothing to choose. */
#ifndef HK_SERVER_EVICTIONS_H
#define HK_SERVER_EVICTIONS_H

#include "server/commands.h"
#include "wire/wire.h"

typedef struct {
    uint64_t offset; /* in the log, of the command that is being applied */
    hk_buffer notes; /* of its group */
    size_t next;     /* at recovery: where the first unused note is */
    bool are_told;   /* A client is about to learn of them, and may act on that. */
} hk_evictions;

/* hk_job_run, which also takes a note if the call evicts. */
hk_status hk_evictions_run(hk_server *server, hk_job *job, hk_table *table, size_t limit);
/* After a group's commands, and before their replies: logs the notes. */
void hk_evictions_log(hk_server *server);

/* At recovery: keeps a record of notes; readies a parsed call to run as it first did; and cleans up at the end. */
hk_status hk_evictions_read(hk_evictions *evictions, hk_span record);
hk_status hk_evictions_repeat(hk_evictions *evictions, hk_job *job, hk_table *table);
void hk_evictions_recovered(hk_server *server);

#endif

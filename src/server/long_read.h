/* A read that would hold up every client, such as the items of a large table, runs on a thread of its own, one at a
 * time. Meanwhile its table is as if frozen for a snapshot: keyed reads go on, and its other commands wait. */
#ifndef HK_SERVER_LONG_READ_H
#define HK_SERVER_LONG_READ_H

#include "base/failure.h"
#include "server/commands.h"
#include "wire/wire.h"
#include <pthread.h>
#include <stdatomic.h>

/* What a call's results may take. */
typedef struct {
    size_t bytes;
    bool is_alone; /* It may pass that, by enough for any table's items. */
} hk_allowance;

typedef struct {
    bool is_wanted, is_running; /* The first lasts from the request to its reply. */
    hk_query request;           /* Its arguments are copies, and its peer may be gone. */
    uint64_t peer;
    hk_buffer copies;
    hk_allowance allowance;

    /* The thread owns these, until it releases `is_done`. */
    pthread_t thread;
    hk_table *table;
    hk_job job;
    hk_failure outcome;
    atomic_bool is_done;
} hk_long_read;

/* For a handler, in place of a reply. No other may be wanted. */
hk_status hk_long_read_want(const hk_query *request, hk_allowance allowance);

static inline bool hk_long_read_is_of(const hk_long_read *read, hk_span table) {
    return read->is_wanted && hk_same_string(read->request.args[1], table);
}

/* Between rounds. The first starts it once the writes that came before have been applied; the second answers it. */
void hk_long_read_start(hk_server *server);
void hk_long_read_finish(hk_server *server);
/* Waits for a running one. */
void hk_long_read_close(hk_long_read *read);

#endif

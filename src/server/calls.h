/* What the HK.* table calls keep between commands: a job's memory, and large results that clients are fetching. */
#ifndef HK_SERVER_CALLS_H
#define HK_SERVER_CALLS_H

#include "server/long_read.h"

typedef struct hk_held hk_held;

typedef struct {
    hk_job job;
    hk_held *held;
    size_t held_bytes;
    bool replaying; /* the log, at start */
} hk_calls;

/* Whether a request waits while its table is frozen. */
bool hk_query_takes_lock(const hk_query *request);

/* The steps before and after the run of a table call, or of HK.HOLD. With no `table` wanted, the first only checks.
 * The second replies with the job's results, or holds them; and passes a failure on. */
hk_status hk_calls_parse(const hk_query *request, hk_job *job, hk_table **table);
hk_status hk_calls_answer(const hk_query *request, hk_job *job, hk_allowance allowance, hk_status status);

/* Frees what is held for the peer of that id, which may be 0, and whatever is overdue. */
void hk_calls_release(hk_calls *calls, uint64_t peer);
void hk_calls_free(hk_calls *calls);

#endif

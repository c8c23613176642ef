/* What the HK.* table calls keep between commands: a job's memory, and large results that clients are fetching. */
#ifndef HK_SERVER_CALLS_H
#define HK_SERVER_CALLS_H

#include "wire/wire.h"

typedef struct hk_held hk_held;

typedef struct {
    hk_job job;
    hk_held *held;
    size_t held_bytes;
    bool replaying; /* the log, at start */
} hk_calls;

/* Frees what is held for the peer of that id, which may be 0, and whatever is overdue. */
void hk_calls_release(hk_calls *calls, uint64_t peer);
void hk_calls_free(hk_calls *calls);

#endif

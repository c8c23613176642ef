/* Running requests: those of many clients are parsed into one batch, whose keys are looked up together. */
#ifndef HK_SERVER_ROUND_H
#define HK_SERVER_ROUND_H

#include "server/peer.h"

enum { HK_BATCH_REQUESTS = 256 };

typedef struct {
    hk_peer *peer;
    hk_resp_outcome outcome;
    const hk_server_command *command; /* NULL if there is none of that name */
    size_t bytes;                     /* of its text */
    size_t first_arg, count, first_key;
} hk_round_item;

typedef struct {
    hk_round_item items[HK_BATCH_REQUESTS];
    size_t count;
    hk_buffer keys; /* of hk_peek */
    hk_resp_output parsed;
    char problem[128]; /* of a last item that is HK_RESP_BAD */
} hk_round_batch;

/* Runs what the ready peers have sent, or as much as keeps the others from waiting long. */
void hk_round_run(hk_server *server);
/* For EXEC: runs the requests of a transaction, which have been checked. */
void hk_round_run_queued(hk_peer *peer, hk_span requests);

/* Calls the handler, and puts an error in place of a reply that failed or overflowed. Returns the handler's status. */
hk_status hk_query_answer(const hk_query *request, hk_handler *handler);
/* The same with the command's own, and counts it. */
hk_status hk_query_run(const hk_query *request);

void hk_round_batch_free(hk_round_batch *batch);

#endif

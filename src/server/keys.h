/* How a command reads and writes its keys, each by its place among them. */
#ifndef HK_SERVER_KEYS_H
#define HK_SERVER_KEYS_H

#include "server/server.h"

static inline bool hk_sees_draft(const hk_query *request) { return request->peer->role == HK_KEY_WRITER; }

static inline hk_value hk_value_of(const hk_query *request, size_t key) {
    return hk_keyspace_get(&request->server->keyspace, &request->keys[key], hk_sees_draft(request));
}

static inline void hk_set_value(const hk_query *request, size_t key, hk_span bytes, int64_t deadline_ms) {
    hk_peer *peer = request->peer;
    bool lends =
        bytes.length >= HK_SHORTEST_LOAN && (uintptr_t)bytes.data - (uintptr_t)peer->input.data < peer->input.size;
    peer->lends_input |= lends;
    hk_keyspace_set(&request->server->keyspace, &request->keys[key], bytes, deadline_ms, lends);
}

/* Whether it existed. */
static inline bool hk_erase_value(const hk_query *request, size_t key) {
    bool exists = hk_value_of(request, key).exists;
    if (exists) hk_keyspace_erase(&request->server->keyspace, &request->keys[key]);
    return exists;
}

/* The four ways to give a time, in the order of their options: EX, PX, EXAT and PXAT. */
typedef enum { HK_IN_SECONDS, HK_IN_MS, HK_AT_SECONDS, HK_AT_MS } hk_time_form;

hk_status hk_deadline_of(const hk_query *request, hk_span arg, hk_time_form form, bool positive, int64_t *deadline_ms);

/* Gives the first key these bytes until a deadline, or erases it if that has come. */
void hk_set_value_until(const hk_query *request, hk_span bytes, int64_t deadline_ms);

#endif

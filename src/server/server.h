/* `hotkeel serve`. One thread runs every command, in rounds:
 *
 *   read sockets -> parse a batch of requests -> look up all their keys at once -> run them -> reply
 *                                                                                     | writes
 *                                            reply <- apply <- sync <- log <- the group
 *
 * A second thread syncs a group while others read, a third writes snapshots, and a fourth makes long reads. The
 * workers share the reading and writing of sockets, while this thread waits. */
#ifndef HK_SERVER_SERVER_H
#define HK_SERVER_SERVER_H

#include "server/calls.h"
#include "server/catalog.h"
#include "server/checkpoint.h"
#include "server/directory.h"
#include "server/evictions.h"
#include "server/group.h"
#include "server/info.h"
#include "server/listen.h"
#include "server/rings.h"
#include "server/round.h"

typedef struct {
    const char *bind;
    int port;             /* 0: any that is free */
    const char *socket;   /* or NULL: hotkeel.sock in `dir`, if there is one */
    const char *dir;      /* or NULL: nothing is kept */
    const char *password; /* or NULL */
    const char *device;
    char *const *seeds; /* NAME=PATH */
    size_t seed_count;
    size_t max_clients, buffer_bytes;
    void (*tell)(const char *format, ...) __attribute__((format(printf, 1, 2))); /* one line for the operator */
} hk_server_options;

struct hk_server {
    hk_server_options options;
    struct event_base *events;
    struct event *tick, *signals[2], *wakeup;
    int wakeup_fd; /* Other threads write here when they have finished something. */
    uint64_t ticks;
    bool ticked;      /* since the last upkeep */
    uint64_t stop_ns; /* 0, or when a server that is draining gives up on slow clients */

    hk_listeners listeners;
    hk_peer_queue peers, ready, parked, dead;
    hk_peer_list readable, answered;
    size_t peer_count, buffered_bytes;
    uint64_t last_peer_id;

    hk_round_batch batches[2]; /* The second is for the requests inside a transaction. */
    hk_keyspace keyspace;
    hk_catalog catalog;
    hk_server_rings rings;
    hk_calls calls;
    hk_long_read long_read;
    hk_group group;
    hk_evictions evictions;
    hk_directory directory;
    hk_checkpoint checkpoint;
    hk_server_stats stats;
};

/* Serves until SIGTERM, SIGINT or SHUTDOWN. */
hk_status hk_serve(const hk_server_options *options);

/* Takes no more requests, and ends once those received are answered. */
void hk_server_drain(hk_server *server);
/* From any thread. */
void hk_server_wake(hk_server *server);

#endif

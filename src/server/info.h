/* What INFO counts. */
#ifndef HK_SERVER_INFO_H
#define HK_SERVER_INFO_H

#include "server/peer.h"

enum { HK_MAX_COMMANDS = 256, HK_LATENCY_STEP_BITS = 3, HK_LATENCY_BINS = 64 << HK_LATENCY_STEP_BITS };

typedef struct {
    uint64_t started_ns;
    uint64_t input_bytes, output_bytes;
    uint64_t rejected_connections, evicted_clients, protocol_errors, wrong_passwords;
    uint64_t syncs, refused_groups;
    uint64_t calls[HK_MAX_COMMANDS];
    /* Nanoseconds from a request's arrival to the sending of its reply, in eight bins an octave: reads, and writes. */
    uint64_t latencies[2][HK_LATENCY_BINS];
} hk_server_stats;

/* The peer's replies so far have been sent. */
void hk_stats_note_replies(hk_server_stats *stats, hk_peer *peer);

#endif

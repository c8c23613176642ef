/* One client's connection: its buffers, its state, and their limits. */
#ifndef HK_SERVER_PEER_H
#define HK_SERVER_PEER_H

#include "server/commands.h"
#include "server/resp.h"
#include "server/watch.h"
#include <sys/queue.h>

enum {
    HK_MAX_REPLY_BYTES = 1 << 30,
    HK_BACKLOG_BYTES = 256 << 10, /* With more replies unsent, a client's next request waits. */
    HK_SEND_BYTES = 128 << 10,    /* Replies worth sending although more will follow. */
    HK_STRANGER_SECONDS = 10,     /* to give the password */
    HK_MAX_PEER_NAME_BYTES = 1024,
};

/* How a client takes part in the group of writes that is being gathered or synced. */
typedef enum {
    HK_OUTSIDER,
    HK_KEY_WRITER,   /* It sees the keyspace's draft, and its replies are held back. */
    HK_TABLE_WRITER, /* It has logged commands, which reply when they are applied. */
} hk_role;

typedef struct {
    bool open, spoiled, writes, locks_tables, is_pure;
    size_t start, count; /* of its requests in the peer's `queued` */
} hk_transaction;

/* What a peer goes back to if its group fails. */
typedef struct {
    size_t consumed, reply_bytes, queued_bytes;
    hk_transaction transaction;
} hk_peer_mark;

typedef TAILQ_HEAD(hk_peer_queue, hk_peer) hk_peer_queue;

/* Peers whose sockets are about to be read, or written, side by side. None is there twice. */
typedef struct {
    hk_peer *peers[256];
    size_t count, calls; /* The second is their cost, in system calls. */
    bool has_loans;
} hk_peer_list;

struct hk_peer {
    hk_server *server;
    int fd;
    uint64_t id;
    bool local;   /* on the Unix socket */
    bool trusted; /* has given the password, or needs none */
    bool ended;   /* has sent all that it will */
    bool leaving; /* is closed once its replies are sent */
    bool dead;    /* is freed once no group refers to it */
    bool reading, writing;
    struct event *readable, *writable;

    hk_buffer input;
    size_t consumed, last_read;
    hk_resp_progress progress;
    size_t most_requests; /* worth parsing for its next turn, which long replies cut short */
    hk_reply reply;
    size_t sent;
    size_t moved; /* by the transfer in progress, which may also find the connection `broken` */
    bool broken;
    size_t accounted; /* its share of the server's buffered_bytes */

    hk_role role;
    bool lends_input; /* to the draft, so that it must not move */
    hk_peer_mark mark;
    size_t refused_bytes; /* Writes in this much more of the input get the server's refusal. */
    hk_transaction transaction;
    hk_buffer queued;
    hk_watcher watcher;

    hk_peer_queue *queue; /* the server's ready or parked, or NULL */
    TAILQ_ENTRY(hk_peer) in_queue, in_all, in_group;
    uint64_t opened_ns, active_ns, stranger_ns;
    uint64_t resume_ns;          /* Its requests wait until then. */
    uint64_t awaited_checkpoint; /* The one whose end answers its SAVE, or 0. */
    uint64_t asked_ns;           /* when the oldest request arrived whose reply has not been released */
    uint32_t answered[2];        /* since then: other requests, and writes */
    char address[64], *name, *library, *library_version;

    /* For the shared-memory door. */
    int passed_fd; /* -1, or a descriptor that goes with byte `passed_at` of the replies */
    size_t passed_at;
    void *attachment;
    void (*detach)(void *attachment); /* called when the peer is freed */
};

static inline size_t hk_peer_unread(const hk_peer *peer) { return peer->input.size - peer->consumed; }
static inline size_t hk_peer_unsent(const hk_peer *peer) { return peer->reply.bytes.size - peer->sent; }

/* Takes a connected socket. */
void hk_peer_open(hk_server *server, int fd, bool local, const char *address);
/* Ends the connection now. The peer's memory stays until hk_peers_reap. */
void hk_peer_close(hk_peer *peer);
void hk_peers_reap(hk_server *server);
/* Closes it for passing a limit. `why`, an error line, is sent if it can only be taken for the reply to a request that
 * has not run. */
void hk_peer_evict(hk_peer *peer, const char *why);

/* Moves the peer to the end of a queue, or with NULL out of any. */
void hk_peer_enqueue(hk_peer *peer, hk_peer_queue *queue);
/* Lets every parked peer try again. */
void hk_peers_wake(hk_server *server);

/* Reads the sockets that the event loop has found ready. */
void hk_peers_receive(hk_server *server);

/* Sends the replies that are not held back, and applies the limits on buffers, which may close any peer.
 * Requests that the peer has in a batch must have had their turn. */
void hk_peer_flush(hk_peer *peer);
/* The same, at the latest in hk_peers_flush, which must come before the peer's next turn, any reaping, and,
 * if a reply has loans, any change to the keyspace. */
void hk_peer_flush_soon(hk_peer *peer);
void hk_peers_flush(hk_server *server);
/* Ten times a second: closes strangers whose time is up, and frees the buffers of the idle. */
void hk_peers_tend(hk_server *server);

/* Leaves MULTI, and forgets the watched keys. */
void hk_transaction_end(hk_peer *peer);

/* Sends a descriptor, which it takes and closes, with the first byte of the reply that is written next.
 * HK_EINVAL: the peer is not local, or another descriptor is still unsent. */
hk_status hk_peer_pass_fd(hk_peer *peer, int fd);

#endif

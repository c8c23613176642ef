/* Each PE has, in its heap, an inbox for every other: a ring of one-line notes, and a ring of bytes.
 * A message travels in one of five ways, which its sender picks:
 *
 *   in the note    up to 48 bytes: one cache line, or one put
 *   in the ring    in pieces, a note each, which the receiver drains while the sender fills
 *   placed         the sender writes it where the receiver has said that it goes
 *   lent, shared   the note points into the sender's heap, and the receiver reads it in place
 *   lent, private  the note has an address, and the kernel copies from the sender's process
 *
 * The receiver answers with credit, the count of notes that it has finished with, which also ends a loan. */
#include "coll/channel.h"
#include "coll/heap.h"
#include "coll/transport.h"
#include "device/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    NOTES = 32,
    NOTE_BYTES = 48,
    LINE = 64,
    LARGEST_RING = 256 << 10,
    RING_PIECES = 4,
    WARMED_PIECE_BYTES = 1 << 10,
    /* Below these sizes the ring is faster. The kernel pins each page, and readers of one process queue for that. */
    KERNEL_COPY_BYTES = 32 << 10,
    QUEUED_KERNEL_COPY_BYTES = 512 << 10,
    BOUNCE_BYTES = 128 << 10,
    REFUSED = 1, /* In credit: the kernel would not copy the last note's loan, so send it through the ring. */
};

typedef enum { IN_NOTE, IN_RING, PLACED, LENT_SHARED, LENT_PRIVATE, WAYS } way;
enum { FRESH, LENT, STREAMING };

/*  0                    8                   16                 64
 *  | signature, number  | bytes * 5 + way   | data or address  |   The sender signals the first word. */
typedef struct {
    alignas(LINE) uint64_t label;
    uint64_t shape;
    union {
        char data[NOTE_BYTES];
        uint64_t address;
    };
} note;
static_assert(sizeof(note) == LINE, "a small message is one cache line");

/* All written by one peer. */
typedef struct {
    alignas(2 * LINE) uint64_t credit; /* For our notes to it: their count * 2, and REFUSED. */
    uint64_t broken_call, cause;
    uint64_t placing; /* It is writing to a place that we gave it. */
    alignas(2 * LINE) note notes[NOTES];
} inbox;

typedef struct {
    hk_alarm alarm;
    uint64_t broken; /* An inbox has a cause. */
    /* To find out whether the kernel lets a neighbour read this process, and that the number means this one to it. */
    pid_t pid;
    uint64_t token, token_address;
    inbox from[];
} front;

typedef struct {
    uint64_t sent, credited, write_at; /* Counts of notes, and of bytes in the ring. */
    uint64_t received, answered, read_at, answered_at;
    pid_t pid;           /* 0 if the kernel will not copy. */
    uint32_t cold_bytes; /* The next message will likely be as large as the last. */
    bool refuses, owed_ring;
    uint64_t write_at_note[NOTES];
} peer;

static struct {
    front *front;
    char *rings;
    size_t ring_bytes;
    peer *peers;
    int *owed, owed_count;
    char *bounce;
} channels;

static bool read_process(pid_t pid, void *to, uint64_t address, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        struct iovec local = {(char *)to + done, bytes - done}, remote = {(void *)(address + done), bytes - done};
        ssize_t read = pid ? process_vm_readv(pid, &local, 1, &remote, 1, 0) : 0;
        if (read <= 0) return false;
        done += (size_t)read;
    }
    return true;
}

hk_status hk_channels_open(void) {
    size_t pes = (size_t)hk_world.size, front_bytes = sizeof(front) + pes * sizeof(inbox);
    if (pes > HK_MAX_PES) return hk_fail(HK_ELIMIT, "the job has %zu PEs; the limit is %d", pes, HK_MAX_PES);
    for (channels.ring_bytes = LARGEST_RING; pes * channels.ring_bytes > HK_CHANNEL_BYTES / 2;)
        channels.ring_bytes /= 2;
    front *own = channels.front = memset(hk_symmetric_reserve(front_bytes), 0, front_bytes);
    channels.rings = hk_symmetric_reserve(pes * channels.ring_bytes);
    HK_TRY(hk_malloc(pes, sizeof(peer), &channels.peers));
    HK_TRY(hk_malloc(pes, sizeof(int), &channels.owed));
    HK_TRY(hk_malloc(BOUNCE_BYTES, 1, &channels.bounce));
    static uint64_t token;
    own->pid = getpid();
    own->token = token = hk_now_ns() * HK_MAX_PES + (uint64_t)hk_world.rank;
    own->token_address = (uintptr_t)&token;
    hk_transport_meet();
    for (int pe = 0; pe < hk_world.size; pe++) {
        const front *theirs = hk_peer_pointer(own, pe);
        uint64_t seen;
        bool readable =
            theirs && read_process(theirs->pid, &seen, theirs->token_address, sizeof seen) && seen == theirs->token;
        channels.peers[pe] = (peer){.pid = readable ? theirs->pid : 0, .refuses = !readable};
    }
    return HK_OK;
}

void hk_channels_close(void) {
    free(channels.peers);
    free(channels.owed);
    free(channels.bounce);
}

hk_alarm *hk_channels_alarm(void) { return &channels.front->alarm; }

static char *in_ring(int sender, uint64_t at) {
    return channels.rings + (size_t)sender * channels.ring_bytes + (at & (channels.ring_bytes - 1));
}

void hk_channel_owe_ring(int pe) {
    if (channels.peers[pe].owed_ring) return;
    channels.peers[pe].owed_ring = true;
    channels.owed[channels.owed_count++] = pe;
}

void hk_channels_ring(void) {
    if (channels.owed_count) atomic_thread_fence(memory_order_seq_cst);
    while (channels.owed_count) {
        int pe = channels.owed[--channels.owed_count];
        peer *to = &channels.peers[pe];
        if (to->cold_bytes) hk_warm(hk_peer_pointer(in_ring(hk_world.rank, to->write_at), pe), to->cold_bytes);
        to->cold_bytes = 0;
        to->owed_ring = false;
        hk_alarm_ring_fenced(hk_peer_pointer(hk_channels_alarm(), pe));
    }
}

uint64_t hk_channels_broken(uint64_t call) {
    uint64_t earliest = 0;
    if (!__atomic_load_n(&channels.front->broken, __ATOMIC_ACQUIRE)) return 0;
    for (int pe = hk_world.size; pe--;) {
        const inbox *from = &channels.front->from[pe];
        uint64_t cause = __atomic_load_n(&from->cause, __ATOMIC_ACQUIRE);
        if (!cause || from->broken_call > call) continue;
        call = from->broken_call;
        earliest = cause;
    }
    return earliest;
}

void hk_channels_break(uint64_t call, uint64_t cause) {
    inbox *own = &channels.front->from[hk_world.rank];
    if (own->cause) return;
    for (int pe = 0; pe < hk_world.size; pe++) {
        hk_put_signal(pe, &own->broken_call, &call, sizeof call, &own->cause, cause);
        hk_put_signal(pe, NULL, NULL, 0, &channels.front->broken, true);
        hk_channel_owe_ring(pe);
    }
    hk_channels_ring();
    /* Our buffers go back to the program. This fence and place_data's: a sender sees the cause, or we see it placing.
     */
    atomic_thread_fence(memory_order_seq_cst);
    for (int pe = 0; pe < hk_world.size; pe++)
        for (unsigned steps = 0; __atomic_load_n(&channels.front->from[pe].placing, __ATOMIC_ACQUIRE);)
            hk_back_off(&steps);
}

/* The size of the next piece. Sender and receiver both follow this, to the same place: a piece never wraps. */
static size_t next_piece(const hk_step *step, uint64_t *at) {
    size_t bytes = hk_min(step->bytes - step->moved, channels.ring_bytes / RING_PIECES);
    size_t to_end = channels.ring_bytes - (*at & (channels.ring_bytes - 1));
    if (bytes > to_end) *at += to_end;
    return bytes;
}

/* ---- Sending ---- */

static uint64_t read_credit(int pe) {
    uint64_t credit = __atomic_load_n(&channels.front->from[pe].credit, __ATOMIC_ACQUIRE);
    channels.peers[pe].credited = credit / 2;
    return credit;
}

static bool known_room(const peer *to, uint64_t end) {
    uint64_t oldest = to->credited == to->sent ? to->write_at : to->write_at_note[to->credited % NOTES];
    return to->sent - to->credited < NOTES && end - oldest <= channels.ring_bytes;
}

/* Whether another note, and the ring up to `end`, are free. */
static bool has_room(int pe, uint64_t end) {
    if (known_room(&channels.peers[pe], end)) return true;
    read_credit(pe);
    return known_room(&channels.peers[pe], end);
}

static void post(const hk_step *step, uint32_t signature, way how, const void *content, size_t bytes) {
    peer *to = &channels.peers[step->peer];
    to->write_at_note[to->sent % NOTES] = to->write_at;
    note *place = &channels.front->from[hk_world.rank].notes[to->sent % NOTES], draft;
    note *direct = hk_peer_pointer(place, step->peer), *written = direct ? direct : &draft;
    uint64_t label = (uint64_t)signature << 32 | (uint32_t)++to->sent;
    written->shape = step->bytes * WAYS + how;
    if (bytes) memcpy(written->data, content, bytes);
    if (direct)
        __atomic_store_n(&direct->label, label, __ATOMIC_RELEASE);
    else
        hk_put_signal(step->peer, &place->shape, &draft.shape, sizeof draft.shape + bytes, &place->label, label);
    hk_channel_owe_ring(step->peer);
}

static way choose_way(const hk_step *step) {
    if (step->bytes <= NOTE_BYTES) return IN_NOTE;
    if (step->left && *(const uint64_t *)step->left != HK_NO_PLACE) return PLACED;
    if (step->bytes < HK_LEND_BYTES || !hk_world.heaps[step->peer]) return IN_RING;
    if (hk_is_symmetric(step->from, step->bytes)) return LENT_SHARED;
    if (step->bytes < (step->spread ? KERNEL_COPY_BYTES : QUEUED_KERNEL_COPY_BYTES)) return IN_RING;
    /* A receiver that gives out places has many senders, and copies from a ring faster than the kernel does for it. */
    return step->left || channels.peers[step->peer].refuses ? IN_RING : LENT_PRIVATE;
}

static hk_passage stream(hk_step *step, uint32_t signature) {
    peer *to = &channels.peers[step->peer];
    uint64_t at = to->write_at;
    size_t bytes = next_piece(step, &at);
    uint64_t end = at + hk_round_up(bytes, LINE);
    if (!has_room(step->peer, end)) return HK_STUCK;
    hk_put(step->peer, in_ring(hk_world.rank, at), step->from + step->moved, bytes);
    post(step, signature, IN_RING, NULL, 0);
    to->write_at = end;
    if (bytes <= WARMED_PIECE_BYTES && hk_world.heaps[step->peer]) to->cold_bytes = (uint32_t)bytes;
    step->done = (step->moved += bytes) == step->bytes;
    return HK_MOVED;
}

/* False if the receiver has given up, and the place is no longer its to give. */
static bool place_data(const hk_step *step) {
    front *theirs = hk_peer_pointer(channels.front, step->peer);
    uint64_t *placing = &theirs->from[hk_world.rank].placing;
    __atomic_store_n(placing, true, __ATOMIC_RELAXED);
    atomic_thread_fence(memory_order_seq_cst);
    bool wanted = !__atomic_load_n(&theirs->from[step->peer].cause, __ATOMIC_RELAXED);
    if (wanted) memcpy(hk_world.heaps[step->peer] + *(const uint64_t *)step->left, step->from, step->bytes);
    __atomic_store_n(placing, false, __ATOMIC_RELEASE);
    return wanted;
}

hk_passage hk_channel_send(hk_step *step, uint32_t signature) {
    peer *to = &channels.peers[step->peer];
    if (step->state == LENT) {
        uint64_t credit = read_credit(step->peer);
        if (to->credited != to->sent) return HK_STUCK;
        step->done = !(credit & REFUSED);
        step->state = STREAMING;
        return HK_MOVED;
    }
    way how = step->state == STREAMING ? IN_RING : choose_way(step);
    if (how == IN_RING) return stream(step, signature);
    if (!has_room(step->peer, to->write_at) || (how == PLACED && !place_data(step))) return HK_STUCK;
    if (how == IN_NOTE || how == PLACED) {
        post(step, signature, how, step->from, how == IN_NOTE ? step->bytes : 0);
        step->done = true;
    } else {
        uint64_t address = (uintptr_t)step->from - (how == LENT_SHARED ? (uintptr_t)hk_world.heap : 0);
        post(step, signature, how, &address, sizeof address);
        step->state = LENT;
    }
    return HK_MOVED;
}

/* ---- Receiving ---- */

static void deliver(hk_step *step, hk_fold_loop *fold, const char *from, size_t bytes) {
    if (!bytes) return;
    if (step->left)
        fold(step->to + step->moved, step->left + step->moved, from, bytes);
    else
        memcpy(step->to + step->moved, from, bytes);
    step->moved += bytes;
}

static bool borrow_private(hk_step *step, hk_fold_loop *fold, uint64_t address) {
    pid_t pid = channels.peers[step->peer].pid;
    if (!step->left && read_process(pid, step->to, address, step->bytes)) step->moved = step->bytes;
    while (step->left && step->moved < step->bytes) {
        size_t bytes = hk_min(step->bytes - step->moved, BOUNCE_BYTES);
        if (!read_process(pid, channels.bounce, address + step->moved, bytes)) break;
        deliver(step, fold, channels.bounce, bytes);
    }
    return step->moved == step->bytes;
}

static void give_credit(int pe, bool refused) {
    peer *from = &channels.peers[pe];
    from->answered = from->received;
    from->answered_at = from->read_at;
    hk_put_signal(pe, NULL, NULL, 0, &channels.front->from[hk_world.rank].credit, from->received * 2 + refused);
    hk_channel_owe_ring(pe);
}

static const note *next_note(int pe) { return &channels.front->from[pe].notes[channels.peers[pe].received % NOTES]; }

bool hk_channel_peek(int pe, uint32_t *theirs) {
    uint64_t label = __atomic_load_n(&next_note(pe)->label, __ATOMIC_ACQUIRE);
    *theirs = (uint32_t)(label >> 32);
    return (uint32_t)label == (uint32_t)(channels.peers[pe].received + 1);
}

hk_passage hk_channel_receive(hk_step *step, hk_fold_loop *fold, uint32_t signature, uint32_t *theirs) {
    peer *from = &channels.peers[step->peer];
    const note *next = next_note(step->peer);
    if (!hk_channel_peek(step->peer, theirs)) return HK_STUCK;
    if (*theirs != signature || next->shape / WAYS != step->bytes) return HK_MISMATCHED;
    way how = next->shape % WAYS;
    bool refused = false;
    if (how == IN_NOTE) {
        deliver(step, fold, next->data, step->bytes);
    } else if (how == IN_RING) {
        size_t bytes = next_piece(step, &from->read_at);
        deliver(step, fold, in_ring(step->peer, from->read_at), bytes);
        from->read_at += hk_round_up(bytes, LINE);
    } else if (how == PLACED) {
        step->moved = step->bytes;
    } else if (how == LENT_SHARED) {
        deliver(step, fold, hk_world.heaps[step->peer] + next->address, step->bytes);
    } else {
        refused = !borrow_private(step, fold, next->address);
        if (refused && step->moved) return HK_UNREADABLE;
    }
    from->received++;
    step->done = step->moved == step->bytes;
    if (how >= LENT_SHARED || from->received - from->answered >= NOTES / 2 ||
        from->read_at - from->answered_at >= channels.ring_bytes / RING_PIECES)
        give_credit(step->peer, refused);
    return HK_MOVED;
}

/* The transport over MPI: an MPI-3 shared window on each host. Between hosts a put is a message that the target stores
 * when it makes progress, since Debian's Open MPI has no windows over TCP that threads may use. */
#include "coll/network.h"

#include <pthread.h>
#include <stdlib.h>

enum { PIECE_BYTES = 48 << 10 /* Sent eagerly over TCP. */, TAG_PUT = 1, TAG_LAST };
static const uint64_t NO_SIGNAL = UINT64_MAX;

typedef struct {
    uint64_t to, word, value; /* The first two are offsets in the heap. */
} envelope;

typedef struct parcel {
    struct parcel *next;
    MPI_Request request;
    envelope envelope;
    char bytes[];
} parcel;

static MPI_Comm comm;
static MPI_Win window = MPI_WIN_NULL;
/* Keeps arrivals in order, and guards the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static parcel *oldest, **newest = &oldest;
static int closed_peers;
static struct {
    envelope envelope;
    char bytes[PIECE_BYTES];
} incoming, outgoing;

static char *page_of(char *base) { return base + -(uintptr_t)base % HK_PAGE; }

static hk_status open_heap(MPI_Comm world, MPI_Comm neighbours) {
    comm = world;
    char *base;
    MPI_Comm_set_errhandler(neighbours, MPI_ERRORS_RETURN);
    if (MPI_Win_allocate_shared((MPI_Aint)(hk_world.heap_bytes + HK_PAGE), 1, MPI_INFO_NULL, neighbours, &base,
                                &window) != MPI_SUCCESS)
        return hk_fail(HK_ENOMEM, "/dev/shm has no room for %zu bytes a PE; lower SHMEM_SYMMETRIC_HEAP_SIZE",
                       hk_world.heap_bytes);
    hk_world.heap = page_of(base);
    MPI_Group all, near;
    MPI_Comm_group(world, &all);
    MPI_Comm_group(neighbours, &near);
    int count;
    MPI_Group_size(near, &count);
    for (int i = 0, pe; i < count; i++) {
        MPI_Group_translate_ranks(near, 1, &i, all, &pe);
        MPI_Win_shared_query(window, i, &(MPI_Aint){0}, &(int){0}, &base);
        hk_world.heaps[pe] = page_of(base);
    }
    MPI_Group_free(&all);
    MPI_Group_free(&near);
    return HK_OK;
}

static void free_sent(void) {
    for (int done; oldest && MPI_Test(&oldest->request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done;) {
        parcel *sent = oldest;
        if (!(oldest = sent->next)) newest = &oldest;
        free(sent);
    }
}

static void store_arrivals(void) {
    MPI_Status status;
    MPI_Message message;
    for (int found, bytes; MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, &message, &status), found;) {
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        MPI_Mrecv(&incoming, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        closed_peers += status.MPI_TAG == TAG_LAST;
        memcpy(hk_world.heap + incoming.envelope.to, incoming.bytes, (size_t)bytes - sizeof(envelope));
        if (incoming.envelope.word != NO_SIGNAL)
            __atomic_store_n((uint64_t *)(hk_world.heap + incoming.envelope.word), incoming.envelope.value,
                             __ATOMIC_RELEASE);
    }
}

static void send_piece(int pe, int tag, envelope label, const void *from, size_t bytes) {
    parcel *piece = malloc(sizeof *piece + bytes);
    int length = (int)(sizeof label + bytes);
    pthread_mutex_lock(&lock);
    *(piece ? &piece->envelope : &outgoing.envelope) = label;
    if (bytes) memcpy(piece ? piece->bytes : outgoing.bytes, from, bytes);
    if (piece) {
        piece->next = NULL;
        *newest = piece;
        newest = &piece->next;
        MPI_Isend(&piece->envelope, length, MPI_BYTE, pe, tag, comm, &piece->request);
    } else {
        MPI_Send(&outgoing, length, MPI_BYTE, pe, tag, comm); /* A put cannot fail, so with no memory it waits. */
    }
    free_sent();
    pthread_mutex_unlock(&lock);
}

static void put(int pe, void *to, const void *from, size_t bytes, uint64_t *word, uint64_t value) {
    envelope label = {bytes ? (uint64_t)((char *)to - hk_world.heap) : 0, NO_SIGNAL, value};
    for (; bytes > PIECE_BYTES; bytes -= PIECE_BYTES, label.to += PIECE_BYTES, from = (const char *)from + PIECE_BYTES)
        send_piece(pe, TAG_PUT, label, from, PIECE_BYTES);
    if (word) label.word = (uint64_t)((char *)word - hk_world.heap);
    send_piece(pe, TAG_PUT, label, from, bytes);
}

static void progress(void) {
    if (pthread_mutex_trylock(&lock) != 0) return;
    store_arrivals();
    free_sent();
    pthread_mutex_unlock(&lock);
}

/* Messages keep their order, so none is under way once every peer's last has come. */
static void close_heap(void) {
    for (int pe = 0; pe < hk_world.size; pe++)
        if (!hk_world.heaps[pe]) send_piece(pe, TAG_LAST, (envelope){.word = NO_SIGNAL}, NULL, 0);
    while (oldest || closed_peers < hk_world.size - hk_world.direct_pes) progress();
    MPI_Win_free(&window);
}

const hk_network hk_network_mpi = {"mpi", open_heap, put, progress, close_heap};

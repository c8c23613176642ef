/* The baseline: the same table behind MPI send and receive. For each batch the owner makes one copy to the GPU, one
 * launch, and for a get one copy back, from pinned memory, and waits once. */
#include "bench.h"

#include <mpi.h>

enum { GET, PUT, LEAVE };
enum { WORD = sizeof(int64_t), MESSAGE_BYTES = 2 * WORD * LARGEST_BATCH, BUFFER_BYTES = 2 * MESSAGE_BYTES };

static hk_queue queue;
static char *host, *device; /* Each is a call, and then a reply. */

static void get(void *table, const int64_t *keys, size_t n, int64_t *rows, uint8_t *found) {
    (void)table;
    MPI_Send(keys, (int)(n * WORD), MPI_BYTE, 0, GET, MPI_COMM_WORLD);
    MPI_Recv(host, MESSAGE_BYTES, MPI_BYTE, 0, GET, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    memcpy(rows, host, n * WORD);
    memcpy(found, host + n * WORD, n);
}

static void put(void *table, const int64_t *keys, size_t n, const int64_t *rows) {
    (void)table;
    memcpy(host, keys, n * WORD);
    memcpy(host + n * WORD, rows, n * WORD);
    MPI_Send(host, (int)(2 * n * WORD), MPI_BYTE, 0, PUT, MPI_COMM_WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, 0, PUT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void leave(void *table) {
    (void)table;
    MPI_Send(NULL, 0, MPI_BYTE, 0, LEAVE, MPI_COMM_WORLD);
}

/* Gives the length of the reply. */
static size_t answer(hk_table *table, int tag, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    size_t n = bytes / (tag == GET ? WORD : 2 * WORD), reply_bytes = tag == GET ? n * WORD + n : 0;
    char *reply = device + MESSAGE_BYTES;
    must(runtime->copy(queue, device, host, bytes));
    must(tag == GET ? hk_table_get(table, device, n, reply, (uint8_t *)reply + n * WORD, NULL, queue.stream)
                    : hk_table_put(table, device, n, device + n * WORD, queue.stream));
    if (reply_bytes) must(runtime->copy(queue, host + MESSAGE_BYTES, reply, reply_bytes));
    must(runtime->stream_wait(queue.stream));
    return reply_bytes;
}

static void attend(void *table, int clients) {
    while (clients) {
        MPI_Status call;
        int bytes;
        MPI_Recv(host, MESSAGE_BYTES, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &call);
        MPI_Get_count(&call, MPI_BYTE, &bytes);
        if (call.MPI_TAG == LEAVE)
            clients--;
        else
            MPI_Send(host + MESSAGE_BYTES, (int)answer(table, call.MPI_TAG, (size_t)bytes), MPI_BYTE, call.MPI_SOURCE,
                     call.MPI_TAG, MPI_COMM_WORLD);
    }
}

static void meet(void) { MPI_Barrier(MPI_COMM_WORLD); }

static hk_table *open_owner(void) {
    hk_table *table;
    must(hk_table_create(&(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64}, &table));
    must(hk_table_reserve(table, table_keys + LARGEST_BATCH * (size_t)size));
    fill_table(table, 0, 1);
    const hk_runtime *runtime = hk_runtime_of(queue.device = hk_table_device(table));
    must(hk_device_enter(queue.device, &(hk_scope){0}));
    must(runtime->stream_create(&queue.stream));
    must(runtime->alloc_mapped(BUFFER_BYTES, &host));
    must(runtime->alloc(BUFFER_BYTES, &device));
    return table;
}

void run_mpi_service(void) {
    hk_table *table = rank == 0 ? open_owner() : NULL;
    if (!table) host = allocate(MESSAGE_BYTES, 1);
    time_service(&(service){"mpi", get, put, attend, leave, meet, table});
    hk_table_close(table);
}

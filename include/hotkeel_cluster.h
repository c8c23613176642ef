/* hotkeel across processes and machines. Link with `pkg-config --libs hotkeel_cluster`, and start with oshrun.
 *
 *     hk_cluster_start();
 *     double mine = hk_cluster_rank(), total;
 *     hk_request *request;
 *     hk_cluster_allreduce(&mine, &total, 1, HK_FLOAT64, HK_OP_SUM, HK_HOST, &request);
 *     ...other work...
 *     hk_request_wait(request);
 *
 * A job is a number of processes, its PEs. A collective call is made by every PE, in the same order, with the same
 * root, dtype and operator and with sizes that match; any thread may make it, if the program keeps that order.
 *
 * Requests. A collective's last argument is NULL, to finish before it returns, or receives a request. Any number may be
 * in flight; they finish in order, with no further call needed. Leave the buffers alone until hk_request_wait.
 *
 * Buffers may be anywhere in host or GPU memory, differently on each PE; those from hk_cluster_alloc are the fastest.
 * `in` and `out` overlap only where a call says so. GPU buffers are used after the work that `stream` has queued at the
 * start, and are complete, for every stream, when the collective has finished. It cannot be captured in a CUDA graph.
 *
 * Failure. A call that refuses its arguments, or has no memory for its request, has not started, and may be made again.
 * If the PEs turn out to be in different calls, or one fails in the middle, that collective fails wherever it had not
 * finished, and every later one on all. A PE that dies, or exits with a status other than 0, ends the job. */
#ifndef HOTKEEL_CLUSTER_H
#define HOTKEEL_CLUSTER_H

#include "hotkeel.h"

/* ---- The job ---- */

/* Joins the job; with no launcher, makes one of a single PE. Collective, and harmless to repeat. Call it before other
 * threads use the environment. A program that uses MPI calls MPI_Init first; across hosts, with MPI_THREAD_MULTIPLE.
 * HK_EINVAL: a wrong setting, a lone PE inside a Slurm step of several tasks, or the job has been left. */
HK_API hk_status hk_cluster_start(void);

/* Finishes the requests in flight, waits for every PE, and leaves the job for good; symmetric memory is then gone.
 * Exit and MPI_Finalize do this by themselves. */
HK_API hk_status hk_cluster_stop(void);

/* This PE's number, from 0, and how many there are. Outside a job, -1 and 0. */
HK_API int hk_cluster_rank(void);
HK_API int hk_cluster_size(void);

typedef struct {
    size_t size;           /* Set it to sizeof(hk_cluster_info). */
    const char *transport; /* "openshmem" or "mpi" */
    int host_rank, host_size;
    int direct_pes;    /* Those whose memory this one reaches with plain loads and stores, itself included. */
    size_t heap_bytes; /* For hk_cluster_alloc: SHMEM_SYMMETRIC_HEAP_SIZE, or 256 MiB. */
} hk_cluster_info;
HK_API hk_status hk_cluster_describe(hk_cluster_info *info);

/* Symmetric memory: zeroed host memory, on every PE, that its peers can reach. Collective; each gets the most that any
 * asks for. It is aligned to 128 bytes, and from 4 KiB up takes whole pages.
 * HK_ENOMEM, on every PE: the heap is full. */
HK_API hk_status hk_cluster_alloc(size_t bytes, void **memory);
/* Not collective: the space is used again once every PE has freed it. NULL is fine. */
HK_API void hk_cluster_free(void *memory);

/* Makes one PE's error everybody's. Collective: each brings the status of its own work, and all get that of the lowest
 * PE that failed, with its hk_last_error and errno; or HK_OK. */
HK_API hk_status hk_cluster_agree(hk_status status);

/* ---- Requests ---- */

typedef struct hk_request hk_request;

/* Whether hk_request_wait would return at once. It never waits for another PE. */
HK_API bool hk_request_test(hk_request *request);
/* Waits, frees the request, and gives the collective's status. Call it once for each, from any thread.
 * NULL is HK_OK. */
HK_API hk_status hk_request_wait(hk_request *request);

/* Who moves the host data of a request. A blocking call's is always moved by its caller. */
typedef enum {
    HK_TRANSFER_AUTO = 0, /* The caller up to 32 KiB, and the progress thread above. */
    HK_TRANSFER_CALLER,   /* Only inside start, test and wait: for programs with no core to spare. */
    HK_TRANSFER_THREAD,
} hk_cluster_transfer;
/* For this PE's later requests. */
HK_API hk_status hk_cluster_set_transfer(hk_cluster_transfer transfer);

/* ---- Moving bytes ----
 * `bytes` is the size of one PE's block. A buffer of many blocks holds them end to end, in order of rank. Arrays of
 * sizes have an entry for each PE, are in host memory, and are copied at the start. A buffer that a PE does not use, or
 * that is empty, may be NULL. In gathers and scatters a PE's own block may already be in its place. */

HK_API hk_status hk_cluster_barrier(hk_request **request);
HK_API hk_status hk_cluster_broadcast(void *data, size_t bytes, int root, hk_stream stream, hk_request **request);
HK_API hk_status hk_cluster_gather(const void *in, void *out, size_t bytes, int root, hk_stream stream,
                                   hk_request **request);
HK_API hk_status hk_cluster_scatter(const void *in, void *out, size_t bytes, int root, hk_stream stream,
                                    hk_request **request);
HK_API hk_status hk_cluster_allgather(const void *in, void *out, size_t bytes, hk_stream stream, hk_request **request);
/* PE p brings sizes[p] bytes. */
HK_API hk_status hk_cluster_allgatherv(const void *in, void *out, const size_t *sizes, hk_stream stream,
                                       hk_request **request);
/* Block p of `in` goes to PE p, and block p of `out` comes from it. */
HK_API hk_status hk_cluster_alltoall(const void *in, void *out, size_t bytes, hk_stream stream, hk_request **request);
HK_API hk_status hk_cluster_alltoallv(const void *in, const size_t *in_sizes, void *out, const size_t *out_sizes,
                                      hk_stream stream, hk_request **request);

/* ---- Combining numbers ----
 * Element i of each PE's `count` numbers is combined with element i of the others'. The operators are hk_scan's. The
 * order is always ((PE 0 op PE 1) op PE 2) and so on, so float results have the same bits on every PE and every run,
 * whatever the size, the hosts or the transfer. Integers wrap; 16-bit floats are combined as float32 and rounded once;
 * min and max carry a NaN on. `out` may be `in`. */

HK_API hk_status hk_cluster_reduce(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, int root,
                                   hk_stream stream, hk_request **request);
HK_API hk_status hk_cluster_allreduce(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op,
                                      hk_stream stream, hk_request **request);
/* PE p gets the result of PEs 0 to p. */
HK_API hk_status hk_cluster_scan(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, hk_stream stream,
                                 hk_request **request);
/* PE p gets the result of PEs 0 to p - 1, and PE 0 the operator's identity. */
HK_API hk_status hk_cluster_exscan(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, hk_stream stream,
                                   hk_request **request);

/* hk_scan of one array, whose parts the PEs hold in order of rank; `n` is the length of this PE's part, and may be 0.
 * The options are the same everywhere, and give no segments. Float results have the same bits on every run with the
 * same parts on the same devices, and a sum of numbers that are not negative never falls, from PE to PE either. */
HK_API hk_status hk_cluster_scan_array(const void *in, hk_dtype dtype, size_t n, void *out,
                                       const hk_scan_options *options, hk_stream stream, hk_request **request);

/* ---- Sharded tables ----
 * A sharded table is an hk_table whose keys are spread over some of the PEs, its owners: by a hash of the key, or of a
 * pair's entity. Any thread of any PE may make any table call by itself, and gets what a single table would give; the
 * owners' programs take no part. Each call waits, GPU arrays pass through host memory, and none can be captured.
 *  - A write is visible to every PE when it returns. It is all-or-nothing on each owner: after a failure such as
 *    HK_ENOMEM, other owners may have taken their keys. Calls that span owners see each as of a moment of its own.
 *  - Each owner gets an equal part of `capacity`, and is full, or evicts, by itself. With several owners, evicted keys
 *    and rows need room for n, and cannot be bytes. `gpu_bytes` is for each owner.
 *  - Every PE calls hk_table_close, which does not wait for the others: the shards last until all have.
 *
 * The calls below are collective. If one PE fails, in its arguments too, all get its status and message. */

typedef struct {
    size_t size;       /* sizeof(hk_shard_options) */
    const int *owners; /* The PEs that hold shards; the others are pure clients. NULL: all. */
    size_t owner_count;
} hk_shard_options;

/* Both kinds of options may be NULL, and are the same on every PE, except for the device: that is where this PE keeps
 * its shard. "auto" and "cuda" spread a host's PEs over its GPUs, by host_rank. HK_ELIMIT: 256 are open already. */
HK_API hk_status hk_cluster_table_create(const hk_table_options *options, const hk_shard_options *placement,
                                         hk_table **table);

/* PE 0 writes an ordinary snapshot at its `path`, as hk_table_save does, with every write that any PE made before this
 * call. The shards stream to it in chunks. It opens on any number of PEs, and by hk_table_load. */
HK_API hk_status hk_cluster_table_save(hk_table *table, const char *path);

/* PE 0 reads any snapshot at its `path` into a new sharded table. */
HK_API hk_status hk_cluster_table_load(const char *path, const char *device, const hk_shard_options *placement,
                                       hk_table **table);

/* hk_table_get and hk_table_put, to which every PE brings a batch of its own, which may be empty. They come after every
 * write that any PE made before it started them. A put is as one of all the batches in order of rank, so of equal keys
 * the highest PE's last wins; if a PE's arguments are refused, nothing is stored. A request reports every error. */
HK_API hk_status hk_cluster_table_get_all(hk_table *table, const void *keys, size_t n, void *rows, uint8_t *found,
                                          const void *fill, hk_stream stream, hk_request **request);
HK_API hk_status hk_cluster_table_put_all(hk_table *table, const void *keys, size_t n, const void *rows,
                                          hk_stream stream, hk_request **request);

/* hk_table_topk for every PE, with the same k and options, in which each owner searches only once. */
HK_API hk_status hk_cluster_table_topk(hk_table *table, size_t k, void *keys, void *rows, size_t *n,
                                       const hk_table_topk_options *options, hk_stream stream);

#endif

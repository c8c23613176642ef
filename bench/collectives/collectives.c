/* Times hotkeel's collectives beside Open MPI's, and prints CSV. bench/collectives/run starts it in each way.
 * Usage: collectives_bench SECONDS_A_FIGURE PATTERNS [PATTERNS_FOR_OVERLAP]
 * Patterns are prefixes or globs of VARIANT/COLLECTIVE/BYTES/, separated by commas. */
#include "bench/bench.h"
#include "hotkeel_cluster.h"

#include <mpi.h>
#include <stdlib.h>

enum { LARGEST = 4 << 20, FEWEST_ROUNDS = 5, MOST_ROUNDS = 2000, MOST_PES = 64 };
static const size_t sizes[] = {8, 256, 1 << 10, 4 << 10, 32 << 10, 256 << 10, LARGEST};

typedef enum {
    BARRIER,
    BROADCAST,
    REDUCE,
    ALLREDUCE,
    SCAN,
    EXSCAN,
    GATHER,
    ALLGATHER,
    ALLGATHERV,
    SCATTER,
    ALLTOALL,
    ALLTOALLV,
    KINDS
} kind;
static const char *const names[] = {"barrier", "broadcast", "reduce",     "allreduce", "scan",     "exscan",
                                    "gather",  "allgather", "allgatherv", "scatter",   "alltoall", "alltoallv"};

typedef enum { PRIVATE, SYMMETRIC, GPU, MEMORIES } memory;
typedef struct {
    const char *name;
    bool mpi;
    memory memory;
    hk_cluster_transfer transfer;
} variant;
static const variant variants[] = {
    {"mpi", true, PRIVATE, HK_TRANSFER_AUTO},         {"symmetric", false, SYMMETRIC, HK_TRANSFER_AUTO},
    {"private", false, PRIVATE, HK_TRANSFER_AUTO},    {"caller", false, SYMMETRIC, HK_TRANSFER_CALLER},
    {"thread", false, SYMMETRIC, HK_TRANSFER_THREAD}, {"gpu", false, GPU, HK_TRANSFER_AUTO},
};

typedef struct {
    const variant *variant;
    kind kind;
    size_t bytes; /* of a block */
    float *in, *out;
    hk_request *request;
    MPI_Request mpi_request;
} trial;

static int rank, size;
static double budget_us, work_a_us;
static struct { float *in, *out; } buffers[MEMORIES];
static float *expected;
static hk_queue gpu = {HK_CPU, HK_HOST};
static size_t block_sizes[MOST_PES];
static int counts[MOST_PES], starts[MOST_PES];

static void must(hk_status status) {
    if (status == HK_OK) return;
    (void)fprintf(stderr, "PE %d: %s\n", rank, hk_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static double now_us(void) { return (double)hk_now_ns() / 1e3; }
static size_t in_bytes(const trial *t) { return t->bytes * (t->kind >= SCATTER ? (size_t)size : 1); }

/* Of the result that MPI defines on this PE. */
static size_t out_bytes(const trial *t) {
    if (rank ? t->kind == REDUCE || t->kind == GATHER : t->kind == BROADCAST || t->kind == EXSCAN) return 0;
    return t->bytes * (t->kind >= GATHER && t->kind != SCATTER ? (size_t)size : 1);
}

static void call_mpi(trial *t, bool blocking) {
    int n = (int)(t->bytes / sizeof(float));
    float *in = t->in, *out = t->out;
#define CALL(name, nonblocking, ...)                                                                                \
    (void)(blocking ? name(__VA_ARGS__ MPI_COMM_WORLD) : nonblocking(__VA_ARGS__ MPI_COMM_WORLD, &t->mpi_request)); \
    break
    switch (t->kind) {
    case BARRIER: CALL(MPI_Barrier, MPI_Ibarrier, );
    case BROADCAST: CALL(MPI_Bcast, MPI_Ibcast, rank ? out : in, n, MPI_FLOAT, 0, );
    case REDUCE: CALL(MPI_Reduce, MPI_Ireduce, in, out, n, MPI_FLOAT, MPI_SUM, 0, );
    case ALLREDUCE: CALL(MPI_Allreduce, MPI_Iallreduce, in, out, n, MPI_FLOAT, MPI_SUM, );
    case SCAN: CALL(MPI_Scan, MPI_Iscan, in, out, n, MPI_FLOAT, MPI_SUM, );
    case EXSCAN: CALL(MPI_Exscan, MPI_Iexscan, in, out, n, MPI_FLOAT, MPI_SUM, );
    case GATHER: CALL(MPI_Gather, MPI_Igather, in, n, MPI_FLOAT, out, n, MPI_FLOAT, 0, );
    case ALLGATHER: CALL(MPI_Allgather, MPI_Iallgather, in, n, MPI_FLOAT, out, n, MPI_FLOAT, );
    case ALLGATHERV: CALL(MPI_Allgatherv, MPI_Iallgatherv, in, n, MPI_FLOAT, out, counts, starts, MPI_FLOAT, );
    case SCATTER: CALL(MPI_Scatter, MPI_Iscatter, in, n, MPI_FLOAT, out, n, MPI_FLOAT, 0, );
    case ALLTOALL: CALL(MPI_Alltoall, MPI_Ialltoall, in, n, MPI_FLOAT, out, n, MPI_FLOAT, );
    default: CALL(MPI_Alltoallv, MPI_Ialltoallv, in, counts, starts, MPI_FLOAT, out, counts, starts, MPI_FLOAT, );
    }
}

static hk_status call_hotkeel(const trial *t, hk_request **request) {
    size_t bytes = t->bytes, n = bytes / sizeof(float);
    float *in = t->in, *out = t->out;
    hk_stream stream = t->variant->memory == GPU ? gpu.stream : HK_HOST;
    switch (t->kind) {
    case BARRIER: return hk_cluster_barrier(request);
    case BROADCAST: return hk_cluster_broadcast(rank ? out : in, bytes, 0, stream, request);
    case REDUCE: return hk_cluster_reduce(in, out, n, HK_FLOAT32, HK_OP_SUM, 0, stream, request);
    case ALLREDUCE: return hk_cluster_allreduce(in, out, n, HK_FLOAT32, HK_OP_SUM, stream, request);
    case SCAN: return hk_cluster_scan(in, out, n, HK_FLOAT32, HK_OP_SUM, stream, request);
    case EXSCAN: return hk_cluster_exscan(in, out, n, HK_FLOAT32, HK_OP_SUM, stream, request);
    case GATHER: return hk_cluster_gather(in, out, bytes, 0, stream, request);
    case ALLGATHER: return hk_cluster_allgather(in, out, bytes, stream, request);
    case ALLGATHERV: return hk_cluster_allgatherv(in, out, block_sizes, stream, request);
    case SCATTER: return hk_cluster_scatter(in, out, bytes, 0, stream, request);
    case ALLTOALL: return hk_cluster_alltoall(in, out, bytes, stream, request);
    default: return hk_cluster_alltoallv(in, block_sizes, out, block_sizes, stream, request);
    }
}

static void start(trial *t, bool blocking) {
    if (t->variant->mpi)
        call_mpi(t, blocking);
    else
        must(call_hotkeel(t, blocking ? NULL : &t->request));
}

static void finish(trial *t) {
    if (t->variant->mpi)
        MPI_Wait(&t->mpi_request, MPI_STATUS_IGNORE);
    else
        must(hk_request_wait(t->request));
}

/* A fixed amount of arithmetic, so that a thread that takes this one's core shows as lost time. */
static void compute(double us) {
    double x = 1;
    for (long left = (long)(us * work_a_us); left > 0; left--) x = x * 0.999 + 1;
    volatile double kept = x;
    (void)kept;
}

static void calibrate(void) {
    double least_us = 1e9;
    work_a_us = 1;
    for (int i = 0; i < 10; i++) {
        double start_us = now_us();
        compute(1e5);
        double us = now_us() - start_us;
        if (us < least_us) least_us = us;
    }
    work_a_us = 1e5 / least_us;
}

typedef enum { BLOCKING, NONBLOCKING, COMPUTE_ALONE } form;
typedef struct {
    double whole_us, calls_us;
} timing;

/* The input is written afresh, so that no peer has it in its cache. */
static timing time_once(trial *t, form how, double work_us) {
    volatile float *in = t->in;
    for (size_t i = 0; t->variant->memory != GPU && i < in_bytes(t) / sizeof(float); i += 16) in[i] = in[i];
    must(hk_cluster_barrier(NULL));
    must(hk_cluster_barrier(NULL)); /* PEs leave the second closer together. */
    double start_us = now_us(), computing_us = 0;
    if (how != COMPUTE_ALONE) start(t, how == BLOCKING);
    if (work_us > 0) {
        computing_us = now_us();
        compute(work_us);
        computing_us = now_us() - computing_us;
    }
    if (how == NONBLOCKING) finish(t);
    double whole_us = now_us() - start_us;
    return (timing){whole_us, whole_us - computing_us};
}

static double median_of_slowest(double *us, int rounds) {
    must(hk_cluster_allreduce(us, us, (size_t)rounds, HK_FLOAT64, HK_OP_MAX, HK_HOST, NULL));
    return hk_bench_summarise(us, (size_t)rounds).median_us;
}

static timing measure(trial *t, form how, double work_us) {
    static double whole[MOST_ROUNDS], calls[MOST_ROUNDS];
    int rounds = 0;
    double start_us = now_us();
    for (int more = FEWEST_ROUNDS; more > 0;) {
        for (; more > 0; more--, rounds++) {
            timing once = time_once(t, how, work_us);
            whole[rounds] = once.whole_us;
            calls[rounds] = once.calls_us;
        }
        double spent_us = now_us() - start_us, fit = rounds * budget_us / median_of_slowest(&spent_us, 1);
        more = (fit < MOST_ROUNDS ? (int)fit : MOST_ROUNDS) - rounds;
    }
    return (timing){median_of_slowest(whole, rounds), median_of_slowest(calls, rounds)};
}

static void check(trial *t, bool blocking) {
    hk_queue queue = t->variant->memory == GPU ? gpu : (hk_queue){HK_CPU, HK_HOST};
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    must(runtime->fill(queue, t->out, 0xff, out_bytes(t)));
    start(t, blocking);
    if (!blocking) finish(t);
    float *got = queue.device == HK_CPU ? t->out : buffers[PRIVATE].out;
    if (got != t->out) must(runtime->copy(queue, got, t->out, out_bytes(t)));
    must(runtime->stream_wait(queue.stream));
    if (memcmp(got, expected, out_bytes(t)) != 0) must(hk_fail(HK_EINVAL, "%s is wrong", names[t->kind]));
}

static void report(trial *t, bool with_overlap) {
    must(hk_cluster_set_transfer(t->variant->transfer));
    check(t, true);
    double blocking_us = measure(t, BLOCKING, 0).whole_us;
    check(t, false);
    double alone_us = measure(t, NONBLOCKING, 0).whole_us;
    if (!rank) printf("%s,%zu,%s,%.2f,%.2f,", names[t->kind], t->bytes, t->variant->name, blocking_us, alone_us);
    if (with_overlap) {
        double work_us = measure(t, COMPUTE_ALONE, alone_us).whole_us,
               both_us = measure(t, NONBLOCKING, alone_us).whole_us;
        double overlap = (alone_us + work_us - both_us) / (alone_us < work_us ? alone_us : work_us);
        double caller_us = measure(t, NONBLOCKING, 2 * alone_us).calls_us;
        if (!rank) printf("%.2f,%.0f", caller_us, 100 * overlap);
    }
    if (!rank) printf(with_overlap ? "\n" : ",\n");
    (void)fflush(stdout);
}

/* Small whole numbers, whose sums do not depend on the order. */
static void provide(memory where) {
    size_t bytes = (size_t)LARGEST * (size_t)size;
    if (buffers[where].in) return;
    if (where == GPU) {
        hk_scope scope;
        must(hk_device_find("cuda", &gpu.device));
        must(hk_device_enter(gpu.device, &scope));
        must(hk_runtime_of(gpu.device)->stream_create(&gpu.stream));
    }
    hk_queue queue = where == GPU ? gpu : (hk_queue){HK_CPU, HK_HOST};
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    for (float **array = &buffers[where].in; array <= &buffers[where].out; array++)
        must(where == GPU         ? runtime->alloc(bytes, array)
             : where == SYMMETRIC ? hk_cluster_alloc(bytes, (void **)array)
                                  : hk_malloc(bytes, 1, array));
    if (where != PRIVATE) must(runtime->copy(queue, buffers[where].in, buffers[PRIVATE].in, bytes));
    for (size_t i = 0; where == PRIVATE && i < bytes / sizeof(float); i++)
        buffers[where].in[i] = (float)((i * 7 + (size_t)rank * 1009) % 65521);
}

static void run_case(kind which, size_t bytes, const hk_bench *wanted, const hk_bench *overlapped) {
    for (int pe = 0; pe < size; pe++) {
        block_sizes[pe] = bytes;
        counts[pe] = (int)(bytes / sizeof(float));
        starts[pe] = pe * counts[pe];
    }
    trial reference = {.kind = which, .bytes = bytes, .in = buffers[PRIVATE].in, .out = expected};
    for (const variant *v = variants; v < variants + HK_COUNT(variants); v++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s/%s/%zu/", v->name, names[which], bytes);
        if (!hk_bench_wants(wanted, name)) continue;
        if (reference.out) call_mpi(&reference, true);
        reference.out = NULL;
        provide(v->memory);
        trial t = {v, which, bytes, buffers[v->memory].in, buffers[v->memory].out, NULL, MPI_REQUEST_NULL};
        report(&t, hk_bench_wants(overlapped, name));
    }
}

int main(int count, char **arguments) {
    if (count < 3) {
        (void)fputs("usage: collectives_bench SECONDS_A_FIGURE PATTERNS [PATTERNS_FOR_OVERLAP]\n", stderr);
        return 2;
    }
    budget_us = strtod(arguments[1], NULL) * 1e6;
    /* Open MPI is faster without threads. Which library gives hotkeel its shared memory makes no difference. */
    if (!getenv("HOTKEEL_TRANSPORT")) MPI_Init(NULL, NULL);
    must(hk_cluster_start());
    rank = hk_cluster_rank();
    size = hk_cluster_size();
    if (size > MOST_PES) must(hk_fail(HK_ELIMIT, "at most %d PEs", MOST_PES));
    calibrate();
    provide(PRIVATE);
    must(hk_malloc(LARGEST, (size_t)size, &expected));
    hk_bench wanted = {.pattern = arguments[2]}, overlapped = {.pattern = count > 3 ? arguments[3] : "none"};
    if (!rank) puts("collective,bytes,variant,blocking_us,nonblocking_us,caller_us,overlap_percent");
    run_case(BARRIER, 0, &wanted, &overlapped);
    for (kind which = BROADCAST; which < KINDS; which++)
        for (size_t i = 0; i < HK_COUNT(sizes); i++) run_case(which, sizes[i], &wanted, &overlapped);
    if (!getenv("HOTKEEL_TRANSPORT")) MPI_Finalize();
    return 0;
}

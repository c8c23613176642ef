/* Every collective gives what MPI's gives: at sizes on both sides of each change of method, with empty and uneven
 * counts, in place, from private, symmetric and GPU memory mixed across PEs, blocking and with many in flight. */
#include "base/dtype.h"
#include "base/mix.h"
#include "coll/pe.h"
#include "device/threads.h"

#include <mpi.h>

typedef enum {
    BROADCAST,
    GATHER,
    SCATTER,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    REDUCE,
    ALLREDUCE,
    SCAN,
    EXSCAN,
    KINDS
} kind;
typedef enum { PRIVATE, SYMMETRIC, DEVICE } place;

enum { MOST_PES = 16, POISON = 0xa5, GUARD = 64, POOL_BYTES = 32 << 20 };

static const size_t sizes[] = {0, 8, 48, 56, 504, 1200, 2048, 4104, 33000, 70000, 530000};

typedef struct {
    char *memory; /* GUARD bytes longer than it need be */
    place place;
    size_t bytes;
} buffer;

typedef struct {
    kind kind;
    int root;
    hk_dtype dtype;
    hk_op op;
    size_t bytes, in_sizes[MOST_PES], out_sizes[MOST_PES];
    size_t in_bytes, out_bytes, in_at, out_at;
    char *input;
    buffer in, out; /* In place, only `out` is there. */
    hk_request *request;
} trial;

static char *pool;
static size_t pool_used;
static uint64_t common = 1, own; /* Seeds: one that the PEs share, and one of each. */

static size_t pick(uint64_t *seed, size_t choices) { return test_random(seed) % choices; }

static MPI_Datatype mpi_type(hk_dtype dtype) {
    MPI_Datatype types[] = {
        [HK_UINT8] = MPI_UINT8_T,   [HK_INT32] = MPI_INT32_T, [HK_UINT32] = MPI_UINT32_T, [HK_INT64] = MPI_INT64_T,
        [HK_UINT64] = MPI_UINT64_T, [HK_FLOAT32] = MPI_FLOAT, [HK_FLOAT64] = MPI_DOUBLE};
    return types[dtype];
}

static MPI_Op mpi_op(hk_op op) {
    return (MPI_Op[]){MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR}[op];
}

static void write_to(buffer *to, size_t at, const void *from, size_t bytes) {
    const hk_runtime *runtime = hk_runtime_of(to->place == DEVICE ? test_queue.device : HK_CPU);
    assert_ok(runtime->copy(test_queue, to->memory + at, from, bytes));
}

static buffer make_buffer(size_t bytes) {
    buffer made = {NULL, (place)pick(&own, 3), bytes};
    if (made.place == SYMMETRIC && pool_used + bytes + GUARD > POOL_BYTES) made.place = PRIVATE;
    if (made.place == DEVICE) made.memory = test_upload(NULL, bytes + GUARD);
    if (made.place == PRIVATE) made.memory = malloc(bytes + GUARD);
    if (made.place == SYMMETRIC) {
        made.memory = pool + pool_used;
        pool_used += hk_round_up(bytes + GUARD, 8);
    }
    assert_non_null(made.memory);
    if (made.place != DEVICE) memset(made.memory, POISON, bytes + GUARD);
    return made;
}

static void free_buffer(buffer *made) {
    if (made->place == DEVICE) test_release(made->memory);
    if (made->place == PRIVATE) free(made->memory);
}

/* Floats are small and whole, so that every order of combining gives the same. MPI's vector code saturates bytes, and
 * orders the top half of uint64 as if it were signed. */
static void fill_input(trial *t) {
    t->input = malloc(t->in_bytes + 8);
    assert_non_null(t->input);
    for (size_t i = 0; i < t->in_bytes; i += 8) memcpy(t->input + i, &(uint64_t){test_random(&own)}, 8);
    for (size_t i = 0; t->kind >= REDUCE && i < t->bytes / hk_dtype_bytes(t->dtype); i++) {
        uint64_t bits = hk_load_wide(t->dtype == HK_FLOAT32 ? HK_UINT32 : t->dtype, t->input, i);
        if (hk_dtype_is_float(t->dtype)) bits = hk_double_bits((double[]){-2, -1, 1, 2}[bits % 4]);
        if (t->dtype == HK_UINT8 && t->op <= HK_OP_PROD) bits %= t->op == HK_OP_SUM ? 15 : 2;
        if (t->dtype == HK_UINT64 && (t->op == HK_OP_MIN || t->op == HK_OP_MAX)) bits >>= 1;
        hk_store_wide(t->dtype, t->input, i, bits);
    }
}

/* A third are empty. */
static size_t uneven(uint64_t seed, int from, int to, size_t most) {
    uint64_t random = hk_random_at(seed, (uint64_t)from * MOST_PES + (uint64_t)to);
    return random % 3 ? (random >> 8) % (most + 1) : 0;
}

static void lay_out(trial *t) {
    uint64_t seed = test_random(&common);
    bool is_root = test_rank == t->root;
    size_t before_own = 0, ins = 0, outs = 0;
    for (int pe = 0; pe < test_size; pe++) {
        t->in_sizes[pe] = t->kind == ALLTOALLV ? uneven(seed, test_rank, pe, t->bytes) : t->bytes;
        t->out_sizes[pe] = t->kind == ALLTOALLV    ? uneven(seed, pe, test_rank, t->bytes)
                           : t->kind == ALLGATHERV ? uneven(seed, pe, 0, t->bytes)
                                                   : t->bytes;
        if (pe == test_rank) before_own = outs;
        ins += t->in_sizes[pe];
        outs += t->out_sizes[pe];
    }
    bool gathers = t->kind == ALLGATHER || t->kind == ALLGATHERV || t->kind == GATHER;
    bool exchanges = t->kind == ALLTOALL || t->kind == ALLTOALLV;
    t->in_bytes = exchanges || t->kind == SCATTER ? ins : t->out_sizes[test_rank];
    t->out_bytes = exchanges || gathers ? outs : t->bytes;
    if (!is_root && (t->kind == SCATTER || t->kind == BROADCAST)) t->in_bytes = 0;
    if (!is_root && (t->kind == GATHER || t->kind == REDUCE)) t->out_bytes = 0;
    fill_input(t);

    bool in_place = t->kind == BROADCAST || (!exchanges && t->in_bytes && t->out_bytes && pick(&own, 3) == 0);
    t->in_at = in_place && gathers ? before_own : 0;
    t->out_at = in_place && t->kind == SCATTER ? before_own : 0;
    t->out = make_buffer(in_place ? hk_max(t->in_bytes, t->out_bytes) : t->out_bytes);
    t->in = in_place ? (buffer){0} : make_buffer(t->in_bytes);
    write_to(in_place ? &t->out : &t->in, t->in_at, t->input, t->in_bytes);
}

static trial make_trial(kind which, size_t bytes, int root) {
    static const hk_dtype dtypes[] = {HK_UINT8, HK_INT32, HK_UINT32, HK_INT64, HK_UINT64, HK_FLOAT32, HK_FLOAT64};
    trial t = {.kind = which, .bytes = bytes, .root = root};
    t.dtype = dtypes[pick(&common, HK_COUNT(dtypes))];
    t.op = (hk_op)pick(&common, hk_dtype_is_float(t.dtype) ? HK_OP_MAX + 1 : HK_OP_XOR + 1);
    t.bytes += bytes ? pick(&common, 2) * (which < REDUCE ? 1 : hk_dtype_bytes(t.dtype)) : 0;
    lay_out(&t);
    return t;
}

static hk_status start(trial *t, hk_request **request) {
    const char *in = (t->in.memory ? t->in.memory : t->out.memory) + t->in_at;
    char *out = t->out.memory + t->out_at;
    size_t count = t->bytes / hk_dtype_bytes(t->dtype);
    hk_stream stream = test_queue.stream;
    if (!t->in_bytes) in = NULL;
    if (!t->out_bytes) out = NULL;
    switch (t->kind) {
    case BROADCAST: return hk_cluster_broadcast(out, t->bytes, t->root, stream, request);
    case GATHER: return hk_cluster_gather(in, out, t->bytes, t->root, stream, request);
    case SCATTER: return hk_cluster_scatter(in, out, t->bytes, t->root, stream, request);
    case ALLGATHER: return hk_cluster_allgather(in, out, t->bytes, stream, request);
    case ALLGATHERV: return hk_cluster_allgatherv(in, out, t->out_sizes, stream, request);
    case ALLTOALL: return hk_cluster_alltoall(in, out, t->bytes, stream, request);
    case ALLTOALLV: return hk_cluster_alltoallv(in, t->in_sizes, out, t->out_sizes, stream, request);
    case REDUCE: return hk_cluster_reduce(in, out, count, t->dtype, t->op, t->root, stream, request);
    case ALLREDUCE: return hk_cluster_allreduce(in, out, count, t->dtype, t->op, stream, request);
    case SCAN: return hk_cluster_scan(in, out, count, t->dtype, t->op, stream, request);
    default: return hk_cluster_exscan(in, out, count, t->dtype, t->op, stream, request);
    }
}

static void counts_and_starts(const size_t *listed, int *counts, int *starts) {
    for (int pe = 0, sum = 0; pe < test_size; sum += counts[pe++]) {
        counts[pe] = (int)listed[pe];
        starts[pe] = sum;
    }
}

/* MPI leaves PE 0's exclusive scan undefined. */
static void write_identity(const trial *t, void *out) {
    bool real = hk_dtype_is_float(t->dtype), is_signed = t->dtype == HK_INT32 || t->dtype == HK_INT64;
    uint64_t top = (uint64_t)1 << (8 * hk_dtype_bytes(t->dtype) - 1);
    uint64_t integers[] = {0, 1, is_signed ? top - 1 : UINT64_MAX, is_signed ? top : 0, UINT64_MAX, 0, 0};
    double reals[] = {0, 1, __builtin_inf(), -__builtin_inf()};
    for (size_t i = 0; i < t->bytes / hk_dtype_bytes(t->dtype); i++)
        hk_store_wide(t->dtype, out, i, real ? hk_double_bits(reals[t->op]) : integers[t->op]);
}

static void ask_mpi(const trial *t, char *out) {
    int n = (int)t->bytes, count = n / (int)hk_dtype_bytes(t->dtype);
    int ins[MOST_PES], in_starts[MOST_PES], outs[MOST_PES], out_starts[MOST_PES];
    counts_and_starts(t->in_sizes, ins, in_starts);
    counts_and_starts(t->out_sizes, outs, out_starts);
    const char *in = t->input;
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Datatype type = mpi_type(t->dtype);
    if (t->kind == BROADCAST) memcpy(out, in, t->in_bytes);
    switch (t->kind) {
    case BROADCAST: MPI_Bcast(out, n, MPI_BYTE, t->root, all); break;
    case GATHER: MPI_Gather(in, n, MPI_BYTE, out, n, MPI_BYTE, t->root, all); break;
    case SCATTER: MPI_Scatter(in, n, MPI_BYTE, out, n, MPI_BYTE, t->root, all); break;
    case ALLGATHER: MPI_Allgather(in, n, MPI_BYTE, out, n, MPI_BYTE, all); break;
    case ALLGATHERV: MPI_Allgatherv(in, (int)t->in_bytes, MPI_BYTE, out, outs, out_starts, MPI_BYTE, all); break;
    case ALLTOALL: MPI_Alltoall(in, n, MPI_BYTE, out, n, MPI_BYTE, all); break;
    case ALLTOALLV: MPI_Alltoallv(in, ins, in_starts, MPI_BYTE, out, outs, out_starts, MPI_BYTE, all); break;
    case REDUCE: MPI_Reduce(in, out, count, type, mpi_op(t->op), t->root, all); break;
    case ALLREDUCE: MPI_Allreduce(in, out, count, type, mpi_op(t->op), all); break;
    case SCAN: MPI_Scan(in, out, count, type, mpi_op(t->op), all); break;
    default: MPI_Exscan(in, out, count, type, mpi_op(t->op), all);
    }
    if (t->kind == EXSCAN && test_rank == 0) write_identity(t, out);
}

static void check(trial *t) {
    char *expected = malloc(t->out_bytes + 1), *got = malloc(t->out.bytes + GUARD), poison[GUARD];
    assert_true(expected && got);
    ask_mpi(t, expected);
    if (t->out.place == DEVICE)
        test_download(got, t->out.memory, t->out.bytes + GUARD);
    else
        memcpy(got, t->out.memory, t->out.bytes + GUARD);
    if (memcmp(got + t->out_at, expected, t->out_bytes) != 0) {
        print_error("PE %d: kind %d, %zu bytes, root %d, %s %s, in place %d\n", test_rank, t->kind, t->bytes, t->root,
                    hk_dtype_name(t->dtype), hk_op_name(t->op), !t->in.memory);
        fail();
    }
    assert_memory_equal(got + t->out.bytes, memset(poison, POISON, GUARD), GUARD);
    if (t->in.memory && t->in.place != DEVICE) assert_int_equal(memcmp(t->in.memory, t->input, t->in_bytes), 0);
    free(expected);
    free(got);
    free(t->input);
    free_buffer(&t->in);
    free_buffer(&t->out);
}

/* Each PE has its own way: blocking, waiting in reverse order, or testing; and its own transfer. */
static void run_together(trial *trials, size_t count) {
    assert_ok(hk_cluster_set_transfer((hk_cluster_transfer)pick(&own, 3)));
    for (size_t i = 0; i < count; i++) assert_ok(start(&trials[i], pick(&own, 4) ? &trials[i].request : NULL));
    hk_request *barrier;
    assert_ok(hk_cluster_barrier(&barrier));
    if (pick(&own, 2))
        for (unsigned steps = 0; !hk_request_test(barrier);) hk_back_off(&steps);
    for (size_t i = count; i--;) assert_ok(hk_request_wait(trials[i].request));
    assert_ok(hk_request_wait(barrier));
    for (size_t i = 0; i < count; i++) check(&trials[i]);
    pool_used = 0;
}

static void each_kind_at_each_size(void **state) {
    const char *rounds = getenv("TEST_ROUNDS");
    for (long round = rounds ? strtol(rounds, NULL, 10) : 1; round > 0; round--)
        for (size_t size = 0; size < HK_COUNT(sizes); size++) {
            trial trials[KINDS];
            for (kind which = 0; which < KINDS; which++)
                trials[which] = make_trial(which, sizes[size], (int)pick(&common, (size_t)test_size));
            run_together(trials, KINDS);
        }
}

/* Senders get far ahead of their receivers, and fill every ring. */
static void hundreds_in_flight(void **state) {
    static trial trials[150];
    for (size_t i = 0; i < HK_COUNT(trials); i++)
        trials[i] = make_trial(i < 120 ? BROADCAST : (kind)pick(&common, KINDS), i < 60 ? 8 : 72 * i, 0);
    run_together(trials, HK_COUNT(trials));
}

static void larger_than_the_scratch_memory(void **state) {
    const kind kinds[] = {BROADCAST, ALLGATHER, ALLREDUCE, EXSCAN};
    for (size_t i = 0; i < HK_COUNT(kinds); i++) {
        trial t = make_trial(kinds[i], 9 << 20, test_size - 1);
        run_together(&t, 1);
    }
}

int main(void) {
    test_start_pe();
    own = (uint64_t)test_rank + 100;
    assert_in_range(test_size, 1, MOST_PES);
    assert_ok(hk_cluster_alloc(POOL_BYTES, (void **)&pool));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_at_each_size),
        cmocka_unit_test(hundreds_in_flight),
        cmocka_unit_test(larger_than_the_scratch_memory),
    };
    return _cmocka_run_group_tests("collectives", tests, HK_COUNT(tests) - (test_size > 3), NULL, NULL);
}

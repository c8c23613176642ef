/* The public collectives: their arguments are checked here. */
#include "coll/collectives.h"
#include "base/dtype.h"
#include "base/failure.h"
#include "coll/engine.h"
#include "coll/transport.h"

#include <errno.h>
#include <stdio.h>

static const size_t MAX_BUFFER_BYTES = (size_t)1 << 46;

static size_t sum_of(const size_t *sizes, int count) {
    size_t sum = 0;
    for (int pe = 0; pe < count; pe++) sum = hk_size_add(sum, sizes[pe]);
    return sum;
}

/* Whether the buffers overlap in the one way that the collective allows. */
static bool is_in_place(const hk_collective_call *call) {
    size_t own = call->out_sizes ? sum_of(call->out_sizes, hk_world.rank) : (size_t)hk_world.rank * call->bytes;
    switch (call->kind) {
    case HK_COLL_GATHER:
    case HK_COLL_ALLGATHER:
    case HK_COLL_ALLGATHERV: return call->in == call->out + own;
    case HK_COLL_SCATTER: return call->out == call->in + own;
    case HK_COLL_ALLTOALL:
    case HK_COLL_ALLTOALLV: return false;
    default: return call->in == call->out;
    }
}

static hk_status check_numbers(const hk_collective_call *call) {
    if (!hk_dtype_is_number(call->dtype)) return hk_fail(HK_EINVAL, "dtype is %d; expected a number's", call->dtype);
    if ((unsigned)call->op > (hk_dtype_is_float(call->dtype) ? HK_OP_MAX : HK_OP_XOR))
        return hk_fail(HK_EINVAL, "op is %s; expected sum, prod, min or max, or for integers and, or or xor",
                       hk_op_name(call->op) ? hk_op_name(call->op) : "unknown");
    uintptr_t addresses = (call->in_bytes ? (uintptr_t)call->in : 0) | (call->out_bytes ? (uintptr_t)call->out : 0);
    if (addresses & (hk_dtype_bytes(call->dtype) - 1))
        return hk_fail(HK_EINVAL, "in or out is not aligned for %s", hk_dtype_name(call->dtype));
    return HK_OK;
}

static void measure(hk_collective_call *call) {
    bool is_root = hk_world.rank == call->root;
    size_t one = call->bytes, all = hk_size_mul(one, (size_t)hk_world.size), in = one, out = one;
    switch (call->kind) {
    case HK_COLL_BROADCAST: *(is_root ? &out : &in) = 0; break;
    case HK_COLL_GATHER: out = is_root ? all : 0; break;
    case HK_COLL_SCATTER: in = is_root ? all : 0; break;
    case HK_COLL_ALLGATHER: out = all; break;
    case HK_COLL_ALLGATHERV: in = call->out_sizes[hk_world.rank]; break;
    case HK_COLL_ALLTOALL: in = out = all; break;
    case HK_COLL_ALLTOALLV: in = sum_of(call->in_sizes, hk_world.size); break;
    case HK_COLL_REDUCE: out = is_root ? one : 0; break;
    default: break;
    }
    call->in_bytes = in;
    call->out_bytes = call->out_sizes ? sum_of(call->out_sizes, hk_world.size) : out;
}

hk_status hk_collective_start(hk_collective_call *call, hk_stream stream, hk_request **request) {
    if (request) *request = NULL;
    HK_TRY(hk_check_in_job());
    if (call->root < 0 || call->root >= hk_world.size)
        return hk_fail(HK_EINVAL, "root is %d; expected a PE from 0 to %d", call->root, hk_world.size - 1);
    bool uneven = call->kind == HK_COLL_ALLGATHERV || call->kind == HK_COLL_ALLTOALLV;
    if ((uneven && !call->out_sizes) || (call->kind == HK_COLL_ALLTOALLV && !call->in_sizes))
        return hk_fail(HK_EINVAL, "an array of sizes is NULL");
    measure(call);
    if (call->kind >= HK_COLL_REDUCE) HK_TRY(check_numbers(call));
    if (hk_max(call->bytes, hk_max(call->in_bytes, call->out_bytes)) > MAX_BUFFER_BYTES)
        return hk_fail(HK_ELIMIT, "a buffer is larger than 64 TiB");
    if (call->in_bytes && !call->in)
        return hk_fail(HK_EINVAL, "%s is NULL", call->kind == HK_COLL_BROADCAST ? "data" : "in");
    if (call->out_bytes && !call->out)
        return hk_fail(HK_EINVAL, "%s is NULL", call->kind == HK_COLL_BROADCAST ? "data" : "out");
    if (call->in_sizes && call->in_sizes[hk_world.rank] != call->out_sizes[hk_world.rank])
        return hk_fail(HK_EINVAL, "this PE sends itself %zu bytes, but expects %zu", call->in_sizes[hk_world.rank],
                       call->out_sizes[hk_world.rank]);
    if (call->in_bytes && call->out_bytes && (uintptr_t)call->in < (uintptr_t)call->out + call->out_bytes &&
        (uintptr_t)call->out < (uintptr_t)call->in + call->in_bytes && !is_in_place(call))
        return hk_fail(HK_EINVAL, "in and out overlap");
    return hk_engine_start(call, stream, request);
}

static hk_status move(hk_collective kind, const void *in, void *out, size_t bytes, int root, hk_stream stream,
                      hk_request **request) {
    hk_collective_call call = {.kind = kind, .root = root, .bytes = bytes, .in = in, .out = out};
    return hk_collective_start(&call, stream, request);
}

hk_status hk_cluster_barrier(hk_request **request) { return move(HK_COLL_BARRIER, NULL, NULL, 0, 0, HK_HOST, request); }

hk_status hk_cluster_broadcast(void *data, size_t bytes, int root, hk_stream stream, hk_request **request) {
    return move(HK_COLL_BROADCAST, data, data, bytes, root, stream, request);
}

hk_status hk_cluster_gather(const void *in, void *out, size_t bytes, int root, hk_stream stream, hk_request **request) {
    return move(HK_COLL_GATHER, in, out, bytes, root, stream, request);
}

hk_status hk_cluster_scatter(const void *in, void *out, size_t bytes, int root, hk_stream stream,
                             hk_request **request) {
    return move(HK_COLL_SCATTER, in, out, bytes, root, stream, request);
}

hk_status hk_cluster_allgather(const void *in, void *out, size_t bytes, hk_stream stream, hk_request **request) {
    return move(HK_COLL_ALLGATHER, in, out, bytes, 0, stream, request);
}

hk_status hk_cluster_alltoall(const void *in, void *out, size_t bytes, hk_stream stream, hk_request **request) {
    return move(HK_COLL_ALLTOALL, in, out, bytes, 0, stream, request);
}

hk_status hk_cluster_allgatherv(const void *in, void *out, const size_t *sizes, hk_stream stream,
                                hk_request **request) {
    hk_collective_call call = {.kind = HK_COLL_ALLGATHERV, .in = in, .out = out, .out_sizes = sizes};
    return hk_collective_start(&call, stream, request);
}

hk_status hk_cluster_alltoallv(const void *in, const size_t *in_sizes, void *out, const size_t *out_sizes,
                               hk_stream stream, hk_request **request) {
    hk_collective_call call = {
        .kind = HK_COLL_ALLTOALLV, .in = in, .out = out, .in_sizes = in_sizes, .out_sizes = out_sizes};
    return hk_collective_start(&call, stream, request);
}

static hk_status combine(hk_collective kind, const void *in, void *out, size_t count, hk_dtype dtype, hk_op op,
                         int root, hk_stream stream, hk_request **request) {
    hk_collective_call call = {.kind = kind, .root = root, .dtype = dtype, .op = op, .in = in, .out = out};
    call.bytes = hk_size_mul(count, hk_dtype_bytes(dtype));
    return hk_collective_start(&call, stream, request);
}

hk_status hk_cluster_reduce(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, int root,
                            hk_stream stream, hk_request **request) {
    return combine(HK_COLL_REDUCE, in, out, count, dtype, op, root, stream, request);
}

hk_status hk_cluster_allreduce(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, hk_stream stream,
                               hk_request **request) {
    return combine(HK_COLL_ALLREDUCE, in, out, count, dtype, op, 0, stream, request);
}

hk_status hk_cluster_scan(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, hk_stream stream,
                          hk_request **request) {
    return combine(HK_COLL_SCAN, in, out, count, dtype, op, 0, stream, request);
}

hk_status hk_cluster_exscan(const void *in, void *out, size_t count, hk_dtype dtype, hk_op op, hk_stream stream,
                            hk_request **request) {
    return combine(HK_COLL_EXSCAN, in, out, count, dtype, op, 0, stream, request);
}

hk_status hk_cluster_agree(hk_status status) {
    hk_failure error = {0};
    hk_failure_keep(&error, status);
    int32_t first = status == HK_OK ? hk_world.size : hk_world.rank;
    HK_TRY(hk_cluster_allreduce(&first, &first, 1, HK_INT32, HK_OP_MIN, HK_HOST, NULL));
    if (first == hk_world.size) return HK_OK;
    HK_TRY(hk_cluster_broadcast(&error, sizeof error, first, HK_HOST, NULL));
    errno = error.cause;
    return hk_fail(error.status, "on PE %d: %s", first, error.message);
}

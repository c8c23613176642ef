/* The collectives. hotkeel/cluster/_collectives.py has checked the shapes. */
#include "cluster.h"
#include "coll/schedule.h"
#include "device/device.h"

typedef struct {
    int kind, op, root;
    hkpy_array *x, *out;
    size_t bytes; /* of a block */
    const size_t *in_sizes, *out_sizes;
} collective;

static hk_status copy_at_root(const collective *c, const hkpy_call *call) {
    if (hk_cluster_rank() != c->root || c->x->data == c->out->data) return HK_OK;
    const hk_runtime *runtime = hk_runtime_of(call->device);
    hk_scope scope;
    HK_TRY(hk_device_enter(call->device, &scope));
    hk_status status = runtime->copy((hk_queue){call->device, call->stream}, c->out->data, c->x->data, c->bytes);
    if (status == HK_OK && c->x->device != c->out->device) status = runtime->stream_wait(call->stream);
    hk_device_leave(&scope);
    return status;
}

static hk_status start(const collective *c, const hkpy_call *call, hk_request **request) {
    const void *in = hkpy_data(c->x);
    void *out = hkpy_data(c->out);
    hk_stream stream = call->stream;
    switch ((hk_collective)c->kind) {
    case HK_COLL_BROADCAST:
        HK_TRY(copy_at_root(c, call));
        return hk_cluster_broadcast(out, c->bytes, c->root, stream, request);
    case HK_COLL_GATHER: return hk_cluster_gather(in, out, c->bytes, c->root, stream, request);
    case HK_COLL_SCATTER: return hk_cluster_scatter(in, out, c->bytes, c->root, stream, request);
    case HK_COLL_ALLGATHER: return hk_cluster_allgather(in, out, c->bytes, stream, request);
    case HK_COLL_ALLGATHERV: return hk_cluster_allgatherv(in, out, c->out_sizes, stream, request);
    case HK_COLL_ALLTOALL: return hk_cluster_alltoall(in, out, c->bytes, stream, request);
    case HK_COLL_ALLTOALLV: return hk_cluster_alltoallv(in, c->in_sizes, out, c->out_sizes, stream, request);
    case HK_COLL_REDUCE: return hk_cluster_reduce(in, out, c->x->count, c->x->dtype, c->op, c->root, stream, request);
    case HK_COLL_ALLREDUCE: return hk_cluster_allreduce(in, out, c->x->count, c->x->dtype, c->op, stream, request);
    case HK_COLL_SCAN: return hk_cluster_scan(in, out, c->x->count, c->x->dtype, c->op, stream, request);
    case HK_COLL_EXSCAN: return hk_cluster_exscan(in, out, c->x->count, c->x->dtype, c->op, stream, request);
    default: return hk_cluster_barrier(request);
    }
}

/* run(kind, blocking, x, out, block_bytes, root, op, in_sizes, out_sizes) */
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    collective c;
    int blocking;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "ipO&O&niiz#z#", &c.kind, &blocking, hkpy_parse_array, &c.x, hkpy_parse_array, &c.out,
                          &c.bytes, &c.root, &c.op, &c.in_sizes, &length, &c.out_sizes, &length) ||
        !hkpy_join())
        return NULL;
    hk_request *request = NULL;
    hkpy_call call;
    bool succeeded =
        HKPY_BEGIN(&call, NULL, c.out, c.x) && hkpy_end(&call, start(&c, &call, blocking ? NULL : &request));
    return hkpy_request_or_error(succeeded, request, args);
}

/* scan_array(blocking, x, out, n, dim, op, exclusive, reverse) */
static PyObject *scan_array(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_scan_options options = {.size = sizeof options};
    hkpy_array *x, *out;
    size_t n;
    int blocking, exclusive, reverse;
    if (!PyArg_ParseTuple(args, "pO&O&nnipp", &blocking, hkpy_parse_array, &x, hkpy_parse_array, &out, &n, &options.dim,
                          &options.op, &exclusive, &reverse) ||
        !hkpy_join())
        return NULL;
    options.out_dtype = out->dtype;
    options.exclusive = exclusive;
    options.reverse = reverse;
    hk_request *request = NULL;
    hkpy_call call;
    bool succeeded = HKPY_BEGIN(&call, NULL, out, x) &&
                     hkpy_end(&call, hk_cluster_scan_array(x->data, x->dtype, n, out->data, &options, call.stream,
                                                           blocking ? NULL : &request));
    return hkpy_request_or_error(succeeded, request, args);
}

PyMethodDef hkpy_collective_functions[] = {
    {"run", run, METH_VARARGS, NULL},
    {"scan_array", scan_array, METH_VARARGS, NULL},
    {0},
};

/* The collectives. hotkeel/cluster/_collectives.py has checked the shapes. */
#include "coll/collectives.h"
#include "cluster.h"
#include "device/device.h"

static hk_status copy_at_root(const hkpy_array *x, const hkpy_array *out, size_t bytes, const hkpy_call *call) {
    const hk_runtime *runtime = hk_runtime_of(call->device);
    hk_scope scope;
    HK_TRY(hk_device_enter(call->device, &scope));
    hk_status status = runtime->copy((hk_queue){call->device, call->stream}, out->data, x->data, bytes);
    if (status == HK_OK && x->device != out->device) status = runtime->stream_wait(call->stream);
    hk_device_leave(&scope);
    return status;
}

/* The dtype goes with every kind, so that no PE takes another's bytes for numbers of its own sort. */
static hk_status start(hk_collective_call *c, const hkpy_array *x, const hkpy_array *out, const hkpy_call *call,
                       hk_request **request) {
    c->in = hkpy_data(x);
    c->out = hkpy_data(out);
    if (x || out) c->dtype = (x ? x : out)->dtype;
    if (c->kind == HK_COLL_BROADCAST && x && out && c->in != c->out) {
        if (hk_cluster_rank() == c->root) HK_TRY(copy_at_root(x, out, c->bytes, call));
        c->in = c->out;
    }
    return hk_collective_start(c, call->stream, request);
}

/* run(kind, blocking, x, out, block_bytes, root, op, in_sizes, out_sizes) */
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_collective_call c = {0};
    hkpy_array *x, *out;
    int blocking;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "ipO&O&niiz#z#", &c.kind, &blocking, hkpy_parse_array, &x, hkpy_parse_array, &out,
                          &c.bytes, &c.root, &c.op, &c.in_sizes, &length, &c.out_sizes, &length) ||
        !hkpy_join())
        return NULL;
    hk_request *request = NULL;
    hkpy_call call;
    bool succeeded =
        HKPY_BEGIN(&call, NULL, out, x) && hkpy_end(&call, start(&c, x, out, &call, blocking ? NULL : &request));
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

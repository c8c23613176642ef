/* The job, and symmetric memory. */
#include "cluster.h"

PyTypeObject *hkpy_memory_type;

/* It keeps the GIL, since joining changes the environment. */
bool hkpy_join(void) {
    hk_status status = hk_cluster_start();
    return status == HK_OK || PyErr_Format(status == HK_ENOMEM ? PyExc_MemoryError : hkpy_error, "%s", hk_last_error());
}

static PyObject *rank(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return hkpy_join() ? PyLong_FromLong(hk_cluster_rank()) : NULL;
}

static PyObject *size(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return hkpy_join() ? PyLong_FromLong(hk_cluster_size()) : NULL;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    hk_cluster_info info = {.size = sizeof info};
    hkpy_call call;
    if (!hkpy_join() || !HKPY_PLAIN(&call, hk_cluster_describe(&info))) return NULL;
    return Py_BuildValue("{sssisisisn}", "transport", info.transport, "host_rank", info.host_rank, "host_size",
                         info.host_size, "direct_pes", info.direct_pes, "heap_bytes", (Py_ssize_t)info.heap_bytes);
}

static PyObject *set_transfer(PyObject *Py_UNUSED(module), PyObject *args) {
    int transfer;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "i", &transfer) || !HKPY_PLAIN(&call, hk_cluster_set_transfer(transfer))) return NULL;
    Py_RETURN_NONE;
}

typedef struct {
    PyObject ob_base;
    void *data;
    Py_ssize_t bytes;
} memory;

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_ssize_t bytes;
    void *data;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "n", &bytes) || !hkpy_join()) return NULL;
    /* After the barrier every earlier request has finished, and dropped ones give their symmetric memory back. */
    if (!HKPY_PLAIN(&call, hk_cluster_barrier(NULL))) return NULL;
    hkpy_land_orphans();
    if (!HKPY_PLAIN(&call, hk_cluster_alloc((size_t)bytes, &data))) return NULL;
    memory *made = PyObject_New(memory, hkpy_memory_type);
    if (!made) {
        hk_cluster_free(data);
        return NULL;
    }
    made->data = data;
    made->bytes = bytes;
    return (PyObject *)made;
}

static int show(PyObject *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, self, ((memory *)self)->data, ((memory *)self)->bytes, false, flags);
}

static void dealloc(PyObject *self) {
    hk_cluster_free(((memory *)self)->data);
    PyObject_Free(self);
    Py_DECREF((PyObject *)hkpy_memory_type);
}

static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {Py_bf_getbuffer, show}, {0}};
PyType_Spec hkpy_memory_spec = {"hotkeel.cluster._native.Memory", sizeof(memory), 0,
                                Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

PyMethodDef hkpy_job_functions[] = {
    {"rank", rank, METH_NOARGS, NULL},          {"size", size, METH_NOARGS, NULL},
    {"describe", describe, METH_NOARGS, NULL},  {"set_transfer", set_transfer, METH_VARARGS, NULL},
    {"allocate", allocate, METH_VARARGS, NULL}, {0},
};

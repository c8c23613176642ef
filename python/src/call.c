/* What surrounds every call into the library: devices, the stream, the GIL, the table's life, and errors. */
#include "binding.h"

#include <errno.h>

PyObject *hkpy_error;

PyObject *hkpy_device_name(int device) {
    return device == HK_CPU ? PyUnicode_FromString("cpu") : PyUnicode_FromFormat("cuda:%d", device);
}

static void raise_status(hk_status status) {
    int cause = errno;
    PyObject *message = PyUnicode_FromFormat("%s", hk_last_error());
    if (!message) return;
    PyObject *type = status == HK_EINVAL ? PyExc_ValueError : status == HK_ENOMEM ? PyExc_MemoryError : hkpy_error;
    PyObject *exception = status == HK_EIO ? PyObject_CallFunction(PyExc_OSError, "iO", cause, message)
                                           : PyObject_CallFunctionObjArgs(type, message, NULL);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(message);
}

static bool refuse_device(const hkpy_array *array, int device, const char *owner) {
    PyObject *expected = hkpy_device_name(device);
    if (expected)
        PyErr_Format(PyExc_ValueError, "%s is on cuda:%d; expected %U, where %s is", array->name, array->device,
                     expected, owner);
    Py_XDECREF(expected);
    return false;
}

void hkpy_free_if_idle(hkpy_table *table) {
    if (!table->closed || table->calls || !table->table) return;
    hk_table *doomed = table->table;
    table->table = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    hk_table_close(doomed);
    PyEval_RestoreThread(thread);
}

static bool leave(hkpy_call *call, hk_status status) {
    PyEval_RestoreThread(call->thread);
    if (status != HK_OK) raise_status(status);
    if (call->table) {
        call->table->calls--;
        hkpy_free_if_idle(call->table);
    }
    return status == HK_OK;
}

static bool on_gpu(const hkpy_array *array) { return array && array->device != HK_CPU; }

/* A call that we make wait must report the table's faults, as one that waits by itself does: earlier ones before it
 * changes anything, then its own. Strings come from the host, so the only such fault is a NaN key. */
static hk_status table_fault(const hkpy_call *call) {
    bool possible = call->waits && call->table && !call->table->elsewhere && call->table->key == HK_KEY_FLOAT64;
    return possible ? hk_table_sync(call->table->table) : HK_OK;
}

bool hkpy_begin(hkpy_call *call, hkpy_table *table, const hkpy_array *const *arrays, size_t count) {
    if (table && table->closed) return PyErr_Format(hkpy_error, "the table is closed");
    *call = (hkpy_call){.stream = HK_HOST, .device = HK_CPU, .table = table};
    const hkpy_array *first = NULL;
    for (size_t i = 0; i < count; i++) {
        const hkpy_array *array = arrays[i];
        if (!on_gpu(array)) continue;
        if (!first) first = array;
        if (table && !table->elsewhere && array->device != table->device)
            return refuse_device(array, table->device, "the table");
        if (array->device != first->device) return refuse_device(array, first->device, first->name);
        call->device = first->device;
        call->stream = first->stream;
        /* Another library's allocator knows nothing of our stream, and could reuse its array's memory too early. */
        call->waits |= array->waits || array->stream != first->stream;
    }
    if (table) table->calls++;
    call->thread = PyEval_SaveThread();
    for (size_t i = 0; call->waits && i < count; i++) {
        bool elsewhere = on_gpu(arrays[i]) && arrays[i]->stream != call->stream;
        hk_status status = elsewhere ? hk_sync(call->device, arrays[i]->stream) : HK_OK;
        if (status != HK_OK) return leave(call, status);
    }
    hk_status fault = table_fault(call);
    return fault == HK_OK || leave(call, fault);
}

bool hkpy_end(hkpy_call *call, hk_status status) {
    if (status == HK_OK && call->waits) status = hk_sync(call->device, call->stream);
    return leave(call, status == HK_OK ? table_fault(call) : status);
}

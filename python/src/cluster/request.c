/* _native.Request. The GIL guards everything here. */
#include "cluster.h"

PyTypeObject *hkpy_request_type;

typedef struct flight {
    hk_request *request;
    PyObject *kept;
    bool busy; /* A thread is in the library with it. */
    struct flight *next;
} flight;

typedef struct {
    PyObject ob_base;
    flight *flight;
} request_object;

/* Dropped before they were waited for, earliest first. Waiting for one could hang a PE that is on its way out. */
static flight *orphans, **orphans_end = &orphans;

static void land(flight *done) {
    (void)hk_request_wait(done->request);
    Py_DECREF(done->kept);
    PyMem_Free(done);
}

/* Freeing an array can run any Python code, this too, so the list is whole by then. */
void hkpy_land_orphans(void) {
    while (orphans && hk_request_test(orphans->request)) {
        flight *done = orphans;
        if (!(orphans = done->next)) orphans_end = &orphans;
        land(done);
    }
}

PyObject *hkpy_request(hk_request *request, PyObject *kept) {
    hkpy_land_orphans();
    if (!request) Py_RETURN_NONE;
    flight *started = PyMem_Malloc(sizeof *started);
    request_object *made = started ? PyObject_New(request_object, hkpy_request_type) : NULL;
    if (!made) {
        (void)hk_request_wait(request);
        PyMem_Free(started);
        return PyErr_NoMemory();
    }
    *started = (flight){request, Py_NewRef(kept), false, NULL};
    made->flight = started;
    return (PyObject *)made;
}

PyObject *hkpy_request_or_error(bool succeeded, hk_request *request, PyObject *kept) {
    if (succeeded) return hkpy_request(request, kept);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(hkpy_request(request, kept));
    PyErr_Restore(type, value, traceback);
    return NULL;
}

static void dealloc(PyObject *self) {
    flight *dropped = ((request_object *)self)->flight;
    if (dropped->request) {
        *orphans_end = dropped;
        orphans_end = &dropped->next;
    } else {
        land(dropped);
    }
    PyObject_Free(self);
    Py_DECREF((PyObject *)hkpy_request_type);
}

static PyObject *test(PyObject *self, PyObject *Py_UNUSED(args)) {
    flight *own = ((request_object *)self)->flight;
    return PyBool_FromLong(!own->busy && hk_request_test(own->request));
}

/* The package lets one thread in at a time. */
static PyObject *wait_for(PyObject *self, PyObject *Py_UNUSED(args)) {
    flight *own = ((request_object *)self)->flight;
    hk_request *request = own->request;
    own->request = NULL;
    own->busy = true;
    hkpy_call call;
    bool succeeded = HKPY_PLAIN(&call, hk_request_wait(request));
    own->busy = false;
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {{"test", test, METH_NOARGS, NULL}, {"wait", wait_for, METH_NOARGS, NULL}, {0}};
static PyType_Slot slots[] = {{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0}};
PyType_Spec hkpy_request_spec = {"hotkeel.cluster._native.Request", sizeof(request_object), 0,
                                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

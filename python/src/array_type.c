/* _core.Array as the package sees it. */
#include "array.h"
#include "device/device.h"

#include <stdlib.h>

PyTypeObject *hkpy_array_type;

static void dealloc(PyObject *self) {
    hkpy_array *array = (hkpy_array *)self;
    if (array->buffer.obj) PyBuffer_Release(&array->buffer);
    if (array->deleter) { /* Some producers' deleters mistake a pending exception for their own. */
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        array->deleter(array->managed);
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(array->name_owner);
    Py_XDECREF(array->object);
    Py_XDECREF(array->kind);
    Py_XDECREF(array->like);
    Py_XDECREF(array->target);
    free(array->strings.data);
    PyMem_Free(array->strings.offsets);
    PyObject_Free(self);
    Py_DECREF((PyObject *)hkpy_array_type);
}

static int parse_shape(PyObject *tuple, void *out) {
    hkpy_shape *shape = out;
    Py_ssize_t axes = PyTuple_Size(tuple);
    if (axes > HKPY_MAX_AXES) PyErr_Format(PyExc_ValueError, "the result has more than %d axes", HKPY_MAX_AXES);
    for (shape->axes = 0; shape->axes < axes && !PyErr_Occurred(); shape->axes++)
        shape->length[shape->axes] = PyNumber_AsSsize_t(PyTuple_GetItem(tuple, shape->axes), PyExc_MemoryError);
    return !PyErr_Occurred();
}

static hk_status copy_on(hk_queue queue, hkpy_array *to, const hkpy_array *from) {
    const hk_runtime *runtime = hk_runtime_of(queue.device);
    hk_scope scope;
    HK_TRY(hk_device_enter(queue.device, &scope));
    bool crosses = to->device != from->device;
    hk_status status = crosses && runtime->stream_is_capturing(queue.stream)
                           ? hk_fail(HK_EINVAL,
                                     "%s must pass through host memory, which a CUDA graph cannot capture; "
                                     "expected an array on the GPU that needs no checked conversion",
                                     from->name)
                           : runtime->copy(queue, to->data, from->data, from->count * hk_dtype_bytes(from->dtype));
    /* A copy from pinned memory is only queued, and the caller may reuse that memory as soon as we return. */
    if (status == HK_OK && crosses) status = runtime->stream_wait(queue.stream);
    hk_device_leave(&scope);
    return status;
}

static hkpy_array *copy_like(const hkpy_array *like, const hkpy_array *from) {
    hkpy_array *to = hkpy_empty(like, &from->shape, from->dtype);
    hkpy_call call;
    if (to && (from->count == 0 || (HKPY_BEGIN(&call, NULL, from, to) &&
                                    hkpy_end(&call, copy_on((hk_queue){call.device, call.stream}, to, from)))))
        return to;
    hkpy_drop(to);
    return NULL;
}

static bool check_numbers(const hkpy_array *array, hk_dtype dtype) {
    if (array && array->dtype != HK_BYTES && hk_dtype_bytes(dtype)) return true;
    return PyErr_Format(PyExc_TypeError, "expected an array of numbers");
}

static PyObject *copy_of(PyObject *self, PyObject *other) {
    hkpy_array *from;
    if (!hkpy_parse_array(other, &from) || !check_numbers(from, HK_INT64)) return NULL;
    return (PyObject *)copy_like((hkpy_array *)self, from);
}

static PyObject *converted(PyObject *self, PyObject *args) {
    hkpy_array *array = (hkpy_array *)self;
    const char *name, *own_name = array->name;
    hk_dtype dtype;
    int rule;
    if (!PyArg_ParseTuple(args, "sO&i", &name, hkpy_parse_dtype, &dtype, &rule) || !check_numbers(array, dtype))
        return NULL;
    bool on_host = array->device == HK_CPU;
    array->name = name;
    hkpy_array *from = on_host ? (hkpy_array *)Py_NewRef(self) : copy_like(NULL, array);
    array->name = own_name;
    hkpy_array *to = from ? hkpy_empty(on_host ? array : NULL, &array->shape, dtype) : NULL, *result = NULL;
    if (to && hkpy_convert(to, from, name, (hkpy_rule)rule))
        result = on_host ? (hkpy_array *)Py_NewRef((PyObject *)to) : copy_like(array, to);
    hkpy_drop(from);
    hkpy_drop(to);
    return (PyObject *)result;
}

static PyObject *empty_like(const hkpy_array *like, PyObject *args) {
    hkpy_shape shape;
    hk_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&O&", parse_shape, &shape, hkpy_parse_dtype, &dtype)) return NULL;
    return (PyObject *)hkpy_empty(like, &shape, dtype);
}

static PyObject *empty(PyObject *self, PyObject *args) { return empty_like((hkpy_array *)self, args); }

static PyObject *result(PyObject *self, PyObject *Py_UNUSED(args)) { return hkpy_result((hkpy_array *)self); }

static PyObject *wait_for_stream(PyObject *self, PyObject *Py_UNUSED(args)) {
    hkpy_call call;
    if (!HKPY_BEGIN(&call, NULL, (hkpy_array *)self) || !hkpy_end(&call, hk_sync(call.device, call.stream)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(hkpy.dtype_names[((hkpy_array *)self)->dtype]);
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return hkpy_shape_tuple(&((hkpy_array *)self)->shape);
}

static PyObject *get_size(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(((hkpy_array *)self)->count);
}

static PyObject *get_device(PyObject *self, void *Py_UNUSED(closure)) {
    return hkpy_device_name(((hkpy_array *)self)->device);
}

static PyMethodDef methods[] = {
    {"empty", empty, METH_VARARGS, NULL},         {"copy_of", copy_of, METH_O, NULL},
    {"converted", converted, METH_VARARGS, NULL}, {"result", result, METH_NOARGS, NULL},
    {"wait", wait_for_stream, METH_NOARGS, NULL}, {0},
};

static PyGetSetDef properties[] = {
    {.name = "dtype", .get = get_dtype},
    {.name = "shape", .get = get_shape},
    {.name = "size", .get = get_size},
    {.name = "device", .get = get_device},
    {0},
};

PyType_Spec hkpy_array_spec = {
    .name = "hotkeel._core.Array",
    .basicsize = sizeof(hkpy_array),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}},
};

/* The Array's name points into `name`. */
static PyObject *keeping_name(hkpy_array *array, PyObject *name) {
    if (!array) return NULL;
    PyObject *former = array->name_owner;
    array->name_owner = Py_NewRef(name);
    Py_XDECREF(former);
    return (PyObject *)array;
}

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *value;
    const char *name;
    hk_dtype dtype = HK_DTYPE_DEFAULT;
    int rule = HKPY_EXACT;
    if (!PyArg_ParseTuple(args, "Os|O&i", &value, &name, hkpy_parse_dtype, &dtype, &rule)) return NULL;
    return keeping_name(hkpy_take(value, name, dtype, (hkpy_rule)rule), PyTuple_GetItem(args, 1));
}

static PyObject *take_output(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *value;
    const char *name;
    hkpy_shape shape;
    hk_dtype dtype;
    hkpy_array *input = NULL;
    if (!PyArg_ParseTuple(args, "OsO&O&|O&", &value, &name, parse_shape, &shape, hkpy_parse_dtype, &dtype,
                          hkpy_parse_array, &input))
        return NULL;
    return keeping_name(hkpy_take_output(value, name, &shape, dtype, input), PyTuple_GetItem(args, 1));
}

static PyObject *view(PyObject *Py_UNUSED(module), PyObject *value) {
    hkpy_array *array = hkpy_view(value, HKPY_INPUT);
    return array || PyErr_Occurred() ? (PyObject *)array : Py_NewRef(Py_None);
}

static PyObject *empty_numpy(PyObject *Py_UNUSED(module), PyObject *args) { return empty_like(NULL, args); }

PyMethodDef hkpy_array_functions[] = {
    {"take", take, METH_VARARGS, NULL},
    {"take_output", take_output, METH_VARARGS, NULL},
    {"view", view, METH_O, NULL},
    {"empty", empty_numpy, METH_VARARGS, NULL},
    {0},
};

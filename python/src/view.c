/* Finding an array's elements without a copy: in NumPy's own struct, by the buffer protocol, a DLPack capsule, or
 * DLPack's C functions. */
#include "array.h"
#include "dlpack.h"
#include "ndarray.h"

static hk_dtype dtype_of(int code, size_t bits) {
    static const hk_dtype by_code_and_bytes[DL_BOOL + 1][9] = {
        [DL_INT] = {[4] = HK_INT32, [8] = HK_INT64},
        [DL_UINT] = {[1] = HK_UINT8, [4] = HK_UINT32, [8] = HK_UINT64},
        [DL_FLOAT] = {[2] = HK_FLOAT16, [4] = HK_FLOAT32, [8] = HK_FLOAT64},
        [DL_BFLOAT] = {[2] = HK_BFLOAT16},
        [DL_BOOL] = {[1] = HK_BOOL},
    };
    bool listed = code >= 0 && code <= DL_BOOL && bits <= 64 && bits % 8 == 0;
    return listed ? by_code_and_bytes[code][bits / 8] : HK_DTYPE_DEFAULT;
}

static int code_of_format(const char *format) {
    if (!format) return DL_UINT;
    if (*format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>')) format++;
    if (!format[0] || format[1]) return -1;
    if (strchr("ilqn", *format)) return DL_INT;
    if (strchr("efd", *format)) return DL_FLOAT;
    return strchr("BILQN", *format) ? DL_UINT : *format == '?' ? DL_BOOL : -1;
}

static_assert(sizeof(Py_ssize_t) == sizeof(int64_t), "DLPack's lengths are read as Python's");

/* Sets the shape and the strides, which are in units of 2^-shift elements, or NULL for a contiguous array. Axes that
 * continue each other count as one. False if more than two are left. */
static bool read_layout(hkpy_array *array, int axes, const Py_ssize_t *lengths, const Py_ssize_t *strides, int shift) {
    if (axes < 0 || axes > HKPY_MAX_AXES + 1) return false;
    array->shape.axes = axes;
    for (int i = 0; i < axes; i++)
        if ((array->shape.length[i] = lengths[i]) < 0) return false;
    array->count = hkpy_count(&array->shape);
    if (!strides || array->count < 2) return true;
    size_t runs[2] = {0}, steps[2] = {0};
    int level = -1;
    for (int i = axes; i-- > 0;) {
        if (lengths[i] == 1) continue;
        const size_t step = (size_t)(strides[i] >> shift);
        if (step << shift != (size_t)strides[i]) return false;
        if (level < 0 || step != runs[level] * steps[level]) {
            if (++level == 2) return false;
            runs[level] = 1;
            steps[level] = step;
        }
        runs[level] = hk_size_mul(runs[level], (size_t)lengths[i]);
    }
    if (level || steps[0] != 1) array->strides = (hk_strides){runs[0], (ptrdiff_t)steps[0], (ptrdiff_t)steps[1]};
    return true;
}

static int log_of_width(const hkpy_array *array) { return __builtin_ctzll(hk_dtype_bytes(array->dtype)); }

static bool read_buffer(hkpy_array *array, PyObject *exporter) {
    Py_buffer *buffer = &array->buffer;
    if (PyObject_GetBuffer(exporter, buffer, PyBUF_RECORDS_RO) != 0) return false;
    array->data = buffer->buf;
    array->dtype = dtype_of(code_of_format(buffer->format), (size_t)buffer->itemsize * 8);
    array->writable = !buffer->readonly;
    return array->dtype != HK_DTYPE_DEFAULT &&
           read_layout(array, buffer->ndim, buffer->shape, buffer->strides, log_of_width(array));
}

static bool read_ndarray(hkpy_array *array) {
    const np_array *own = (const np_array *)array->object;
    for (hk_dtype dtype = HK_UINT8; hkpy.knows_ndarray && dtype <= HK_BOOL; dtype++) {
        if (own->dtype != hkpy.numpy_dtypes[dtype]) continue; /* float16 comes before the bfloat16 that it stores. */
        array->data = own->data;
        array->dtype = dtype;
        array->writable = own->flags > 0 && own->flags & NP_WRITEABLE;
        return read_layout(array, own->ndim, own->shape, own->strides, log_of_width(array));
    }
    return read_buffer(array, array->object);
}

static bool read_tensor(hkpy_array *array, const dl_tensor *tensor) {
    bool on_gpu = tensor->device_type == DL_CUDA || tensor->device_type == DL_CUDA_MANAGED;
    if (on_gpu ? tensor->device_id < 0 : tensor->device_type != DL_CPU && tensor->device_type != DL_CUDA_HOST)
        return false;
    if (tensor->lanes != 1) return false;
    array->data = tensor->data ? tensor->data + tensor->byte_offset : NULL;
    array->dtype = dtype_of(tensor->code, tensor->bits);
    array->device = on_gpu ? tensor->device_id : HK_CPU;
    return read_layout(array, tensor->ndim, (const Py_ssize_t *)tensor->shape, (const Py_ssize_t *)tensor->strides, 0);
}

/* Renaming a capsule takes over its tensor. */
static bool consume(hkpy_array *array, PyObject *capsule, const char *used_name, void *managed, dl_deleter *deleter) {
    if (PyCapsule_SetName(capsule, used_name) != 0) return false;
    array->managed = managed;
    array->deleter = deleter;
    return true;
}

static bool read_capsule(hkpy_array *array, PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        dl_unversioned *old = PyCapsule_GetPointer(capsule, "dltensor");
        if (!consume(array, capsule, "used_dltensor", old, old->deleter)) return false;
        PyObject *mutable = PyObject_GetAttr(array->kind, hkpy.mutable); /* These capsules have no read-only flag. */
        array->writable = mutable == Py_True;
        Py_XDECREF(mutable);
        return mutable && read_tensor(array, &old->tensor);
    }
    dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!versioned || !consume(array, capsule, "used_dltensor_versioned", versioned, versioned->deleter) ||
        versioned->major != DL_MAJOR_VERSION)
        return false;
    array->writable = !(versioned->flags & (DL_READ_ONLY | DL_IS_COPIED)); /* What is written to a copy is lost. */
    return read_tensor(array, &versioned->tensor);
}

static bool read_exported(hkpy_array *array) {
    PyObject *exported = PyObject_CallMethodObjArgs(array->kind, hkpy.export, array->object, NULL);
    if (!exported) return false;
    bool readable = PyCapsule_CheckExact(exported) ? read_capsule(array, exported)
                                                   : exported != Py_None && read_buffer(array, exported);
    PyObject *type, *value, *traceback; /* Some capsules' destructors clear a pending exception. */
    PyErr_Fetch(&type, &value, &traceback);
    Py_DECREF(exported);
    PyErr_Restore(type, value, traceback);
    if (!readable || array->device == HK_CPU) return readable;
    PyObject *gpu = PyLong_FromLong(array->device);
    PyObject *stream = gpu ? PyObject_CallMethodObjArgs(array->kind, hkpy.stream, gpu, NULL) : NULL;
    Py_XDECREF(gpu);
    if (!stream) return false;
    array->waits = stream == Py_None;
    array->stream = array->waits ? NULL : PyLong_AsVoidPtr(stream);
    Py_DECREF(stream);
    return !PyErr_Occurred();
}

/* PyTorch can leave a negation pending, which DLPack does not show. */
static bool is_negated(const hkpy_array *array) {
    if (array->dtype == HK_BOOL) return false;
    PyObject *negated = PyObject_CallMethodObjArgs(array->object, hkpy.is_neg, NULL);
    Py_XDECREF(negated);
    return negated != Py_False;
}

static bool read_borrowed(hkpy_array *array, const dl_exchange *exchange) {
    dl_tensor tensor;
    array->writable = true;
    if (exchange->borrow(array->object, &tensor) != 0 || !read_tensor(array, &tensor) || is_negated(array))
        return false;
    return array->device == HK_CPU || exchange->current_stream(DL_CUDA, array->device, &array->stream) == 0;
}

typedef struct {
    PyObject *type, *kind;
    const dl_exchange *exchange; /* Or NULL. */
} library;

/* The latest answer for a type other than NumPy's, since a caller mostly brings one. The GIL guards it. */
static library latest;

static bool find_library(PyObject *type) {
    PyObject *kind = PyObject_CallFunctionObjArgs(hkpy.kind_of, type, NULL);
    PyObject *capsule = kind ? PyObject_GetAttr(kind, hkpy.exchange) : NULL;
    if (!capsule) {
        Py_XDECREF(kind);
        return false;
    }
    const char *name = "dlpack_exchange_api";
    const dl_exchange *exchange = PyCapsule_IsValid(capsule, name) ? PyCapsule_GetPointer(capsule, name) : NULL;
    Py_DECREF(capsule);
    library former = latest;
    bool usable = exchange && exchange->major == DL_MAJOR_VERSION && exchange->borrow;
    latest = (library){Py_NewRef(type), kind, usable ? exchange : NULL};
    Py_XDECREF(former.type);
    Py_XDECREF(former.kind);
    return true;
}

static bool read_object(hkpy_array *array) {
    PyObject *type = (PyObject *)Py_TYPE(array->object);
    if (type == hkpy.ndarray) {
        array->kind = Py_NewRef(hkpy.numpy_kind);
        return read_ndarray(array);
    }
    while (latest.type != type)
        if (!find_library(type)) return false;
    array->kind = Py_NewRef(latest.kind);
    return latest.exchange ? read_borrowed(array, latest.exchange) : read_exported(array);
}

hkpy_array *hkpy_view(PyObject *value, hkpy_role role) {
    hkpy_array *array = hkpy_new_array();
    if (!array) return NULL;
    array->object = Py_NewRef(value);
    array->like = Py_NewRef(value);
    if (read_object(array) && array->dtype != HK_DTYPE_DEFAULT && (!array->strides.run || role == HKPY_STRIDED_INPUT)) {
        bool aligned = ((uintptr_t)array->data & (hk_dtype_bytes(array->dtype) - 1)) == 0;
        if (array->count == 0 || (array->data && aligned)) return array;
    }
    hkpy_drop(array);
    return NULL;
}

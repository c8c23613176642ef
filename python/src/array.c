/* Taking arguments as Arrays, and making results of the caller's kind. */
#include "array.h"

enum { STRING_BYTES_GUESS = 32 };

hkpy_array *hkpy_new_array(void) {
    hkpy_array *array = PyObject_New(hkpy_array, hkpy_array_type);
    if (!array) return NULL;
    memset(&array->data, 0, offsetof(hkpy_array, shape) - offsetof(hkpy_array, data));
    array->device = HK_CPU;
    array->name = "the result";
    return array;
}

size_t hkpy_count(const hkpy_shape *shape) {
    size_t count = shape->axes ? (size_t)shape->length[0] : 1;
    for (int i = 1; i < shape->axes; i++) count = hk_size_mul(count, (size_t)shape->length[i]);
    return count;
}

PyObject *hkpy_shape_tuple(const hkpy_shape *shape) {
    PyObject *tuple = PyTuple_New(shape->axes);
    for (int i = 0; tuple && i < shape->axes; i++) {
        PyObject *length = PyLong_FromSsize_t(shape->length[i]);
        if (!length || PyTuple_SetItem(tuple, i, length) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static bool has_shape(const hkpy_array *array, const hkpy_shape *shape) {
    return array->shape.axes == shape->axes &&
           memcmp(array->shape.length, shape->length, (size_t)shape->axes * sizeof *shape->length) == 0;
}

bool hkpy_check_shape(const hkpy_array *array, const hkpy_shape *shape) {
    if (has_shape(array, shape)) return true;
    PyObject *got = hkpy_shape_tuple(&array->shape), *expected = hkpy_shape_tuple(shape);
    if (got && expected) PyErr_Format(PyExc_ValueError, "%s has shape %R; expected %R", array->name, got, expected);
    Py_XDECREF(got);
    Py_XDECREF(expected);
    return false;
}

/* A library's refusal to show an array is no verdict: the slow way either succeeds or names the cause. */
static hkpy_array *try_view(PyObject *value, hkpy_role role) {
    hkpy_array *array = hkpy_view(value, role);
    if (!array && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    return array;
}

static hkpy_array *as_array(PyObject *object) {
    hkpy_array *array = NULL;
    if (object && !(hkpy_parse_array(object, &array) && array)) Py_DECREF(object);
    return array;
}

static hkpy_array *take_as_is(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule) {
    if (Py_IS_TYPE(value, hkpy_array_type)) return (hkpy_array *)Py_NewRef(value);
    if (dtype == HK_BYTES || PyList_CheckExact(value) || PyTuple_CheckExact(value) || PyLong_Check(value) ||
        PyFloat_CheckExact(value))
        return dtype == HK_DTYPE_DEFAULT ? NULL : hkpy_from_list(value, name, dtype, rule);
    return try_view(value, HKPY_STRIDED_INPUT);
}

static hkpy_array *convert(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule) {
    return as_array(PyObject_CallFunction(hkpy.convert, "OsOi", value, name, hkpy.dtype_names[dtype], (int)rule));
}

hkpy_array *hkpy_take_strided(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule) {
    hkpy_array *array = take_as_is(value, name, dtype, rule);
    if (!array || (dtype != HK_DTYPE_DEFAULT && array->dtype != dtype)) {
        hkpy_drop(array);
        if (PyErr_Occurred()) return NULL;
        if (!(array = convert(value, name, dtype, rule))) return NULL;
    }
    array->name = name;
    if (array->shape.axes <= HKPY_MAX_AXES) return array;
    hkpy_drop(array);
    return (void *)PyErr_Format(PyExc_ValueError, "%s has more than %d axes", name, HKPY_MAX_AXES);
}

hkpy_array *hkpy_packed(hkpy_array *array) {
    if (!array || !array->strides.run) return array;
    const bool on_host = array->device == HK_CPU;
    hkpy_array *copy = on_host ? hkpy_empty(array, &array->shape, array->dtype)
                               : convert(array->object, array->name, array->dtype, HKPY_EXACT);
    if (copy) copy->name = array->name;
    if (copy && on_host) {
        PyThreadState *thread = PyEval_SaveThread();
        hk_pack(copy->data, array->data, array->strides, hk_dtype_bytes(array->dtype), array->count);
        PyEval_RestoreThread(thread);
    }
    hkpy_drop(array);
    return copy;
}

hkpy_array *hkpy_take(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule) {
    return hkpy_packed(hkpy_take_strided(value, name, dtype, rule));
}

static bool overlap(const hkpy_array *a, const hkpy_array *b) {
    uintptr_t a_start = (uintptr_t)a->data, b_start = (uintptr_t)b->data;
    return a_start < b_start + b->count * hk_dtype_bytes(b->dtype) &&
           b_start < a_start + a->count * hk_dtype_bytes(a->dtype);
}

/* An Array to write instead of `value`, which hkpy_result then copies there. */
static hkpy_array *stage_output(PyObject *value, const char *name, const hkpy_shape *shape, hk_dtype dtype) {
    PyObject *kind =
        PyObject_CallFunction(hkpy.check_output, "OsNO", value, name, hkpy_shape_tuple(shape), hkpy.dtype_names[dtype]);
    if (!kind) return NULL;
    hkpy_array *array = hkpy_empty(&(hkpy_array){.kind = kind, .like = value}, shape, dtype);
    Py_DECREF(kind);
    if (array) array->target = Py_NewRef(value);
    return array;
}

hkpy_array *hkpy_take_output(PyObject *value, const char *name, const hkpy_shape *shape, hk_dtype dtype,
                             const hkpy_array *input) {
    hkpy_array *array = try_view(value, HKPY_OUTPUT);
    if (!array || !array->writable || array->dtype != dtype || !has_shape(array, shape) ||
        (input && overlap(array, input))) {
        hkpy_drop(array);
        array = PyErr_Occurred() ? NULL : stage_output(value, name, shape, dtype);
    }
    if (array) array->name = name;
    return array;
}

static hkpy_array *empty_strings(const hkpy_shape *shape) {
    hkpy_array *array = hkpy_new_array();
    if (!array) return NULL;
    array->data = &array->strings;
    array->dtype = HK_BYTES;
    array->shape = *shape;
    array->count = hkpy_count(shape);
    array->strings.offsets = PyMem_Calloc(hk_size_add(array->count, 1), sizeof(int64_t));
    if (array->strings.offsets && hkpy_reserve_strings(array, hk_size_mul(array->count, STRING_BYTES_GUESS)))
        return array;
    hkpy_drop(array);
    return (void *)PyErr_NoMemory();
}

/* Kind.empty; for NumPy, without its Python frame. */
static PyObject *empty_object(const hkpy_array *like, const hkpy_shape *shape, hk_dtype dtype) {
    const bool numpy = !like || !like->kind || like->kind == hkpy.numpy_kind;
    PyObject *lengths = hkpy_shape_tuple(shape);
    if (!lengths) return NULL;
    PyObject *object =
        numpy ? PyObject_CallFunctionObjArgs(hkpy.numpy_empty, lengths, hkpy.numpy_dtypes[dtype], NULL)
              : PyObject_CallMethodObjArgs(like->kind, hkpy.empty, lengths, hkpy.dtype_names[dtype], like->like, NULL);
    Py_DECREF(lengths);
    return object;
}

hkpy_array *hkpy_empty(const hkpy_array *like, const hkpy_shape *shape, hk_dtype dtype) {
    if (dtype == HK_BYTES) return empty_strings(shape);
    PyObject *object = empty_object(like, shape, dtype);
    if (!object) return NULL;
    hkpy_array *array = hkpy_view(object, HKPY_OUTPUT);
    Py_DECREF(object);
    if (array && has_shape(array, shape) && hk_dtype_bytes(array->dtype) == hk_dtype_bytes(dtype)) {
        array->raw_bfloat16 = array->dtype != dtype;
        array->dtype = dtype;
        return array;
    }
    hkpy_drop(array);
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_TypeError, "the input's library made a result that cannot be written");
    return NULL;
}

void hkpy_shorten(hkpy_array *array, size_t length) {
    array->shortened |= (size_t)array->shape.length[0] != length;
    array->shape.length[0] = (Py_ssize_t)length;
    array->count = hkpy_count(&array->shape);
}

PyObject *hkpy_result(hkpy_array *array) {
    if (array->dtype == HK_BYTES) return hkpy_strings_to_list(array);
    if (!array->shortened && !array->raw_bfloat16 && !array->target) return Py_NewRef(array->object);
    PyObject *length = PyLong_FromSsize_t(array->shortened ? array->shape.length[0] : -1);
    if (!length) return NULL;
    PyObject *result = PyObject_CallMethodObjArgs(array->kind, hkpy.finish, array->object, length,
                                                  array->raw_bfloat16 ? Py_True : Py_False,
                                                  array->target ? array->target : Py_None, NULL);
    Py_DECREF(length);
    return result;
}

PyObject *hkpy_result_pair(hkpy_array *first, hkpy_array *second) {
    PyObject *a = hkpy_result(first), *b = a ? hkpy_result(second) : NULL, *pair = b ? PyTuple_Pack(2, a, b) : NULL;
    Py_XDECREF(a);
    Py_XDECREF(b);
    return pair;
}

int hkpy_parse_array(PyObject *object, void *array) {
    bool valid = object == Py_None || Py_IS_TYPE(object, hkpy_array_type);
    if (!valid) PyErr_SetString(PyExc_TypeError, "expected a hotkeel._core.Array");
    *(PyObject **)array = valid && object != Py_None ? object : NULL;
    return valid;
}

int hkpy_parse_dtype(PyObject *name, void *dtype) {
    for (hk_dtype known = HK_DTYPE_DEFAULT; known <= HK_BOOL; known++) {
        int same = PyObject_RichCompareBool(name, hkpy.dtype_names[known], Py_EQ);
        *(hk_dtype *)dtype = known;
        if (same) return same > 0;
    }
    PyErr_Format(PyExc_ValueError, "%R is no dtype of hotkeel's", name);
    return 0;
}

/* Nested lists of numbers or strings, to and from Arrays. */
#include "array.h"
#include "base/buffer.h"

typedef struct {
    hkpy_array *array;
    const char *name;
    hkpy_rule rule;
    size_t filled;
} reader;

/* In the stable ABI a check for subclasses is a call, and one for the exact type is not. */
static bool is_list(PyObject *value) { return PyList_CheckExact(value) || PyList_Check(value); }
static bool is_bytes(PyObject *value) { return PyBytes_CheckExact(value) || PyBytes_Check(value); }

/* The length of a list or tuple; -1 for anything else. */
static Py_ssize_t length_of(PyObject *value) {
    return is_list(value) ? PyList_Size(value) : PyTuple_Check(value) ? PyTuple_Size(value) : -1;
}

static PyObject *item_of(PyObject *list, Py_ssize_t i) {
    return is_list(list) ? PyList_GetItem(list, i) : PyTuple_GetItem(list, i);
}

static bool is_leaf(PyObject *value, hk_dtype dtype) {
    return dtype == HK_BYTES ? PyUnicode_CheckExact(value) || is_bytes(value) || PyUnicode_Check(value)
                             : PyLong_Check(value) || PyFloat_Check(value);
}

bool hkpy_reserve_strings(hkpy_array *array, size_t size) {
    void *data = realloc(array->strings.data, hk_max(size, 1));
    if (!data) return PyErr_NoMemory() != NULL;
    array->strings.data = data;
    array->strings.size = size;
    hk_buffer_advise(&(hk_buffer){data, size, size});
    return true;
}

static bool append_string(reader *r, PyObject *string) {
    Py_ssize_t length = 0;
    const char *text = NULL;
    if (PyUnicode_CheckExact(string) || !is_bytes(string))
        text = PyUnicode_AsUTF8AndSize(string, &length);
    else
        PyBytes_AsStringAndSize(string, (char **)&text, &length);
    if (!text) return false;
    hk_bytes *strings = &r->array->strings;
    size_t start = (size_t)strings->offsets[r->filled], end = start + (size_t)length;
    if (end > strings->size && !hkpy_reserve_strings(r->array, hk_max(end, 2 * strings->size))) return false;
    memcpy((char *)strings->data + start, text, (size_t)length);
    strings->offsets[++r->filled] = (int64_t)end;
    return true;
}

static bool append(reader *r, PyObject *leaf) {
    hk_dtype dtype = r->array->dtype;
    if (dtype == HK_BYTES) return append_string(r, leaf);
    char *element = (char *)r->array->data + r->filled++ * hk_dtype_bytes(dtype);
    return hkpy_store_number(leaf, r->name, dtype, r->rule, element);
}

/* The objects of a long list lie anywhere in memory. */
enum { LONG_LIST = 4096, AHEAD = 8 };
static void prefetch_string(const PyObject *string) {
    __builtin_prefetch(string);
    __builtin_prefetch((const char *)string + 64);
}

static bool read_items(reader *r, PyObject *value, int axis) {
    const hkpy_shape *shape = &r->array->shape;
    bool leaf = is_leaf(value, r->array->dtype);
    if (leaf && axis == shape->axes) return append(r, value);
    Py_ssize_t length = leaf ? -1 : length_of(value);
    if (!leaf && length < 0) return false;
    if (axis == shape->axes || length != shape->length[axis])
        return PyErr_Format(PyExc_ValueError, "%s is ragged; expected lists of equal length and depth", r->name);
    for (Py_ssize_t i = 0; i < length; i++) {
        if (length > LONG_LIST && r->array->dtype == HK_BYTES && i + AHEAD < length_of(value))
            prefetch_string(item_of(value, i + AHEAD));
        PyObject *item = Py_XNewRef(item_of(value, i));
        bool read = item && read_items(r, item, axis + 1);
        Py_XDECREF(item);
        if (!read) return false;
    }
    return true;
}

hkpy_array *hkpy_from_list(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule) {
    hkpy_shape shape = {0};
    PyObject *first = value;
    for (Py_ssize_t length; (length = length_of(first)) >= 0; first = item_of(first, 0)) {
        if (shape.axes == HKPY_MAX_AXES)
            return (void *)PyErr_Format(PyExc_ValueError, "%s has more than %d axes", name, HKPY_MAX_AXES);
        shape.length[shape.axes++] = length;
        if (length == 0) break;
    }
    if (length_of(first) < 0 && !is_leaf(first, dtype)) return NULL;
    if (dtype == HK_BYTES && shape.axes == 0)
        return (void *)PyErr_Format(PyExc_TypeError, "%s is a bare string; expected a list of bytes or str", name);
    reader r = {hkpy_empty(NULL, &shape, dtype), name, rule, 0};
    if (r.array && read_items(&r, value, 0)) {
        if (dtype == HK_BYTES) r.array->strings.size = (size_t)r.array->strings.offsets[r.filled];
        return r.array;
    }
    hkpy_drop(r.array);
    return NULL;
}

static PyObject *write_items(const hkpy_array *array, int axis, size_t *next) {
    if (axis == array->shape.axes) {
        const int64_t *bounds = &array->strings.offsets[(*next)++];
        return PyBytes_FromStringAndSize((char *)array->strings.data + bounds[0], bounds[1] - bounds[0]);
    }
    PyObject *list = PyList_New(array->shape.length[axis]);
    for (Py_ssize_t i = 0; list && i < array->shape.length[axis]; i++) {
        PyObject *item = write_items(array, axis + 1, next);
        if (!item || PyList_SetItem(list, i, item) != 0) Py_CLEAR(list);
    }
    return list;
}

PyObject *hkpy_strings_to_list(const hkpy_array *array) {
    size_t next = 0;
    return write_items(array, 0, &next);
}

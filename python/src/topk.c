/* Top-k of arrays and of tables. */
#include "array.h"

static bool refuse_shape(const hkpy_array *x, const char *expected) {
    PyObject *shape = hkpy_shape_tuple(&x->shape);
    if (shape) PyErr_Format(PyExc_ValueError, "x has shape %R; expected %s", shape, expected);
    Py_XDECREF(shape);
    return false;
}

/* Checks the arguments, and gives the shape of the results without their last axis. */
static bool find_batch(const hkpy_array *x, Py_ssize_t k, const hkpy_array *lengths, const hkpy_array *offsets,
                       hkpy_shape *batch) {
    if (x->dtype == HK_BOOL) return PyErr_Format(PyExc_TypeError, "x has dtype bool; expected numbers");
    if (offsets ? x->shape.axes != 1 : x->shape.axes == 0)
        return refuse_shape(x, offsets ? "one axis" : "at least one axis");
    if (lengths && offsets)
        return PyErr_Format(PyExc_ValueError, "lengths and offsets are both given; expected at most one");
    hkpy_copy_shape(batch, &x->shape);
    const Py_ssize_t length = x->shape.length[--batch->axes];
    if (offsets) batch->length[batch->axes++] = (Py_ssize_t)offsets->count - 1;
    if (lengths) return hkpy_check_shape(lengths, batch);
    return offsets || k <= length ||
           PyErr_Format(PyExc_ValueError, "k is %zd; expected at most %zd, the length of a row", k, length);
}

static PyObject *select_best(const hkpy_array *x, Py_ssize_t k, const hkpy_array *lengths, const hkpy_array *offsets,
                             hk_topk_options *options) {
    hkpy_shape shape = {0};
    if (!find_batch(x, k, lengths, offsets, &shape)) return NULL;
    const hkpy_array *bounds = lengths ? lengths : offsets;
    options->lengths = hkpy_data(lengths);
    options->offsets = hkpy_data(offsets);
    options->int32_bounds = bounds && bounds->dtype == HK_INT32;
    const size_t rows = hkpy_count(&shape), length = (size_t)x->shape.length[x->shape.axes - 1];
    const size_t taken = rows || !bounds ? (size_t)k : 0; /* No lengths may be NULL. */
    shape.length[shape.axes++] = k;
    hkpy_array *values = hkpy_empty(x, &shape, x->dtype), *indices = values ? hkpy_empty(x, &shape, HK_INT64) : NULL;
    hkpy_call call;
    bool done = indices && HKPY_BEGIN(&call, NULL, x, bounds, values, indices) &&
                hkpy_end(&call, hk_topk(x->data, x->dtype, rows, length, taken, values->data, indices->data, options,
                                        call.stream));
    PyObject *pair = done ? hkpy_result_pair(values, indices) : NULL;
    hkpy_drop(values), hkpy_drop(indices);
    return pair;
}

/* topk(x, k, lengths, offsets, smallest, unsorted) */
static PyObject *topk(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hk_topk_options options = {.size = sizeof options};
    hkpy_array *lengths, *offsets;
    if (!hkpy_check_count(count, 6) || !hkpy_parse_array(args[2], &lengths) || !hkpy_parse_array(args[3], &offsets))
        return NULL;
    options.smallest = args[4] == Py_True;
    options.unsorted = args[5] == Py_True;
    const Py_ssize_t k = PyLong_AsSsize_t(args[1]);
    hkpy_array *x = PyErr_Occurred() ? NULL : hkpy_take(args[0], "x", HK_DTYPE_DEFAULT, HKPY_EXACT);
    PyObject *pair = x ? select_best(x, k, lengths, offsets, &options) : NULL;
    hkpy_drop(x);
    return pair;
}

static hk_status best_items(const void *context, hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream) {
    const hkpy_ranking *request = context;
    return hk_table_topk(table, request->k, keys, rows, n, &request->options, stream);
}

PyObject *hkpy_query_best(PyObject *args, hkpy_query *query) {
    hkpy_table *table;
    hkpy_array *like, *lo, *hi;
    Py_ssize_t k, column;
    int smallest;
    if (!PyArg_ParseTuple(args, "O&nnpO&O&O&", hkpy_parse_table, &table, &k, &column, &smallest, hkpy_parse_array,
                          &like, hkpy_parse_array, &lo, hkpy_parse_array, &hi))
        return NULL;
    hkpy_ranking request = {(size_t)k,
                            {.size = sizeof request.options,
                             .column = (size_t)column,
                             .smallest = smallest,
                             .lo = hkpy_data(lo),
                             .hi = hkpy_data(hi)}};
    return hkpy_query_items(table, like, request.k, query, &request);
}

static PyObject *table_topk(PyObject *Py_UNUSED(module), PyObject *args) { return hkpy_query_best(args, best_items); }

PyMethodDef hkpy_topk_functions[] = {
    {"topk", HKPY_FAST(topk), NULL},
    {"table_topk", table_topk, METH_VARARGS, NULL},
    {0},
};

/* Top-k of arrays and of tables. */
#include "binding.h"

/* The shapes say the rest: a row is x's last axis, and k the outputs'. */
static PyObject *topk(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_array *x, *lengths, *offsets, *values, *indices;
    int smallest, unsorted;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&pp", hkpy_parse_array, &x, hkpy_parse_array, &lengths, hkpy_parse_array,
                          &offsets, hkpy_parse_array, &values, hkpy_parse_array, &indices, &smallest, &unsorted))
        return NULL;
    const hkpy_array *bounds = lengths ? lengths : offsets;
    hk_topk_options options = {.size = sizeof options,
                               .smallest = smallest,
                               .unsorted = unsorted,
                               .lengths = hkpy_data(lengths),
                               .offsets = hkpy_data(offsets),
                               .int32_bounds = bounds && bounds->dtype == HK_INT32};
    size_t rows = 1, length = (size_t)x->shape.length[x->shape.axes - 1];
    for (int axis = 0; axis < values->shape.axes - 1; axis++) rows *= (size_t)values->shape.length[axis];
    size_t k = rows || !bounds ? (size_t)values->shape.length[values->shape.axes - 1] : 0; /* No lengths may be NULL. */
    hkpy_call call;
    if (!HKPY_BEGIN(&call, NULL, x, bounds, values, indices) ||
        !hkpy_end(&call,
                  hk_topk(x->data, x->dtype, rows, length, k, values->data, indices->data, &options, call.stream)))
        return NULL;
    Py_RETURN_NONE;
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
    {"topk", topk, METH_VARARGS, NULL},
    {"table_topk", table_topk, METH_VARARGS, NULL},
    {0},
};

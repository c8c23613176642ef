/* Scans and reductions. hotkeel/_scan.py has checked the shapes. */
#include "binding.h"

/* scan_dtype(dtype, op, wanted) */
static PyObject *scan_dtype(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_scan_options options = {.size = sizeof options};
    hk_dtype dtype, chosen;
    if (!PyArg_ParseTuple(args, "O&iO&", hkpy_parse_dtype, &dtype, &options.op, hkpy_parse_dtype, &options.out_dtype))
        return NULL;
    if (hk_scan_out_dtype(dtype, &options, &chosen) != HK_OK)
        return PyErr_Format(PyExc_TypeError, "%s", hk_last_error());
    return PyUnicode_FromString(hk_dtype_name(chosen));
}

/* scan(x, out, op, (n, dim, length, segments, offsets, heads), reduce, exclusive, reverse) */
static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_scan_options options = {.size = sizeof options};
    hkpy_array *x, *out, *offsets, *heads;
    size_t n;
    int reduce, exclusive, reverse;
    if (!PyArg_ParseTuple(args, "O&O&i(nnnnO&O&)ppp", hkpy_parse_array, &x, hkpy_parse_array, &out, &options.op, &n,
                          &options.dim, &options.length, &options.segments, hkpy_parse_array, &offsets,
                          hkpy_parse_array, &heads, &reduce, &exclusive, &reverse))
        return NULL;
    options.out_dtype = out->dtype;
    options.offsets = hkpy_data(offsets);
    options.int32_offsets = offsets && offsets->dtype == HK_INT32;
    options.heads = hkpy_data(heads);
    options.exclusive = exclusive;
    options.reverse = reverse;
    hkpy_call call;
    if (!HKPY_BEGIN(&call, NULL, out, x, offsets, heads) ||
        !hkpy_end(&call, (reduce ? hk_reduce : hk_scan)(x->data, x->dtype, n, out->data, &options, call.stream)))
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef hkpy_scan_functions[] = {
    {"scan_dtype", scan_dtype, METH_VARARGS, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {0},
};

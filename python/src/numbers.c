/* Changing a number's dtype without changing its value. */
#include "array.h"

#include <math.h>

/* Holds every int64 and every uint64. */
typedef __int128 integer;

static bool is_signed(hk_dtype dtype) { return dtype == HK_INT32 || dtype == HK_INT64; }

static integer load_integer(hk_dtype dtype, const void *array, size_t i) {
    if (dtype == HK_BOOL) return ((const uint8_t *)array)[i] != 0;
    uint64_t wide = hk_load_wide(dtype, array, i);
    return is_signed(dtype) ? (integer)(int64_t)wide : (integer)wide;
}

static bool store_float(hk_dtype dtype, void *array, size_t i, double value, hkpy_rule rule) {
    hk_store_wide(dtype, array, i, hk_double_bits(value));
    return rule == HKPY_ROUNDED || isnan(value) || hk_bits_double(hk_load_wide(dtype, array, i)) == value;
}

static bool store_integer(hk_dtype dtype, void *array, size_t i, integer value) {
    if (hk_dtype_is_float(dtype)) {
        bool small = value > -((integer)1 << 53) && value < (integer)1 << 53;
        double real = small ? (double)(int64_t)value : (double)value;
        return (small || (integer)real == value) && store_float(dtype, array, i, real, HKPY_EXACT);
    }
    hk_store_wide(dtype == HK_BOOL ? HK_UINT8 : dtype, array, i, (uint64_t)value);
    return load_integer(dtype, array, i) == value;
}

static bool store_real(hk_dtype dtype, void *array, size_t i, double value, hkpy_rule rule) {
    if (hk_dtype_is_float(dtype)) return store_float(dtype, array, i, value, rule);
    double limit = rule == HKPY_KEYS ? 0x1p53 : 0x1p64;
    return fabs(value) < limit && value == trunc(value) && store_integer(dtype, array, i, (integer)value);
}

/* A Python int past 64 bits can still be a float. */
static bool store_huge(hk_dtype dtype, void *element, PyObject *number) {
    double real = PyLong_AsDouble(number);
    PyObject *back = PyErr_Occurred() ? NULL : PyLong_FromDouble(real);
    bool exact = back && PyObject_RichCompareBool(back, number, Py_EQ) == 1;
    Py_XDECREF(back);
    PyErr_Clear();
    return exact && store_real(dtype, element, 0, real, HKPY_EXACT);
}

static bool store_long(hk_dtype dtype, void *element, PyObject *number) {
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow) return store_integer(dtype, element, 0, value);
    unsigned long long large = PyLong_AsUnsignedLongLong(number);
    if (!PyErr_Occurred()) return store_integer(dtype, element, 0, large);
    PyErr_Clear();
    return store_huge(dtype, element, number);
}

static bool refuse(PyObject *number, const char *name, hk_dtype dtype) {
    PyErr_Format(PyExc_ValueError, "%s has %.40R; expected a number that is exact as %s", name, number,
                 hk_dtype_name(dtype));
    return false;
}

bool hkpy_store_number(PyObject *number, const char *name, hk_dtype dtype, hkpy_rule rule, void *element) {
    if (PyLong_Check(number)) return store_long(dtype, element, number) || refuse(number, name, dtype);
    if (PyFloat_Check(number))
        return store_real(dtype, element, 0, PyFloat_AsDouble(number), rule) || refuse(number, name, dtype);
    if (number == Py_None || PyUnicode_Check(number) || PyBytes_Check(number))
        return PyErr_Format(PyExc_TypeError, "%s is %.40R; expected a number", name, number);
    hkpy_array *array = hkpy_take(number, name, dtype, rule);
    bool single = array && array->shape.axes == 0 && array->device == HK_CPU;
    if (single) memcpy(element, array->data, hk_dtype_bytes(dtype));
    if (array && !single) PyErr_Format(PyExc_TypeError, "%s is an array; expected one number in host memory", name);
    hkpy_drop(array);
    return single;
}

static double load_real(const hkpy_array *array, size_t i) {
    return hk_bits_double(hk_load_wide(array->dtype, array->data, i));
}

/* Gives how many elements it converted before one that does not fit. */
static size_t convert(hkpy_array *to, const hkpy_array *from, hkpy_rule rule) {
    size_t i = 0;
    if (hk_dtype_is_float(from->dtype))
        while (i < from->count && store_real(to->dtype, to->data, i, load_real(from, i), rule)) i++;
    else
        while (i < from->count && store_integer(to->dtype, to->data, i, load_integer(from->dtype, from->data, i))) i++;
    return i;
}

static PyObject *number_at(const hkpy_array *array, size_t i) {
    if (hk_dtype_is_float(array->dtype)) return PyFloat_FromDouble(load_real(array, i));
    integer value = load_integer(array->dtype, array->data, i);
    return value < 0 ? PyLong_FromLongLong((int64_t)value) : PyLong_FromUnsignedLongLong((uint64_t)value);
}

bool hkpy_convert(hkpy_array *to, const hkpy_array *from, const char *name, hkpy_rule rule) {
    PyThreadState *thread = PyEval_SaveThread();
    size_t converted = convert(to, from, rule);
    PyEval_RestoreThread(thread);
    if (converted == from->count) return true;
    PyObject *number = number_at(from, converted);
    if (number) refuse(number, name, to->dtype);
    Py_XDECREF(number);
    return false;
}

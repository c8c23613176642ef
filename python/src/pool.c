/* Pooled lookups. */
#include "binding.h"

/* Turns the keys' batch into that of their bags, and describes those. */
static bool find_bags(const hkpy_array *offsets, hkpy_shape *batch, hk_pool_options *options) {
    if (offsets ? batch->axes != 1 : batch->axes == 0)
        return PyErr_Format(PyExc_ValueError, "keys has %d axes of keys; expected %s", batch->axes,
                            offsets ? "one, since offsets is given" : "at least one");
    if (offsets) {
        batch->length[0] = (Py_ssize_t)offsets->count - 1;
        options->offsets = offsets->data;
        options->int32_offsets = offsets->dtype == HK_INT32;
    } else {
        batch->axes--;
    }
    options->bags = 1;
    for (int axis = 0; axis < batch->axes; axis++)
        options->bags = hk_size_mul(options->bags, (size_t)batch->length[axis]);
    return true;
}

typedef struct {
    hkpy_array *keys, *offsets, *weights, *pooled, *found;
} arrays;

static bool take_arrays(const hkpy_table *table, PyObject *const *args, arrays *taken, hk_pool_options *options) {
    PyObject *weights = args[4], *out = args[5];
    hkpy_shape batch, bags, shape;
    if (!hkpy_parse_array(args[2], &taken->offsets) || !(taken->keys = hkpy_take_keys(table, args[1], "keys", &batch)))
        return false;
    hkpy_copy_shape(&bags, &batch);
    if (!find_bags(taken->offsets, &bags, options)) return false;
    if (weights != Py_None) {
        taken->weights =
            hkpy_take(weights, "weights", table->dtype == HK_FLOAT64 ? HK_FLOAT64 : HK_FLOAT32, HKPY_ROUNDED);
        if (!taken->weights || !hkpy_check_shape(taken->weights, &batch)) return false;
        options->weights = taken->weights->data;
    }
    hkpy_row_shape(table, &bags, &shape);
    taken->pooled = out == Py_None ? hkpy_empty(taken->keys, &shape, table->dtype)
                                   : hkpy_take_output(out, "out", &shape, table->dtype,
                                                      taken->weights ? taken->weights : taken->keys);
    if (!taken->pooled) return false;
    if (out == Py_None) taken->pooled->name = "keys"; /* It is where the keys are. */
    return args[6] != Py_True ||
           (taken->found = hkpy_empty(out == Py_None ? taken->keys : taken->pooled, &batch, HK_BOOL));
}

/* pool(table, keys, offsets, op, weights, out, return_found, padding) */
static PyObject *pool(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 8);
    hk_pool_options options = {.size = sizeof options};
    int64_t padding;
    if (!table || !PyArg_Parse(args[3], "i", &options.op)) return NULL;
    if (!hk_dtype_is_float(table->dtype))
        return PyErr_Format(PyExc_TypeError, "the table's dtype is %s; expected a float, to pool",
                            hk_dtype_name(table->dtype));
    if (args[7] != Py_None) {
        if (!hkpy_store_number(args[7], "padding", table->key == HK_KEY_UINT64 ? HK_UINT64 : HK_INT64, HKPY_KEYS,
                               &padding))
            return NULL;
        options.padding = &padding;
    }
    arrays a = {0};
    hkpy_call call;
    bool done = take_arrays(table, args, &a, &options) &&
                HKPY_BEGIN(&call, table, a.pooled, a.keys, a.offsets, a.weights, a.found) &&
                hkpy_end(&call, hk_table_pool(table->table, a.keys->data, hkpy_key_count(table, a.keys), a.pooled->data,
                                              hkpy_data(a.found), &options, call.stream));
    PyObject *result = !done ? NULL : a.found ? hkpy_result_pair(a.pooled, a.found) : hkpy_result(a.pooled);
    hkpy_drop(a.keys);
    hkpy_drop(a.weights);
    hkpy_drop(a.pooled);
    hkpy_drop(a.found);
    return result;
}

PyMethodDef hkpy_pool_functions[] = {
    {"pool", HKPY_FAST(pool), NULL},
    {0},
};

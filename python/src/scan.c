/* Scans and reductions. A small call is mostly its checks, so they are made here. */
#include "array.h"
#include "scan/job.h"

static bool choose_dtype(hk_dtype dtype, hk_scan_options *options) {
    if (hk_scan_out_dtype(dtype, options, &options->out_dtype) == HK_OK) return true;
    return PyErr_Format(PyExc_TypeError, "%s", hk_last_error());
}

/* From the arguments `op, dtype`. */
static bool parse_operation(PyObject *const *args, hk_scan_options *options) {
    *options = (hk_scan_options){.size = sizeof *options, .op = (hk_op)PyLong_AsLong(args[0])};
    return !PyErr_Occurred() && hkpy_parse_dtype(args[1], &options->out_dtype);
}

/* scan_dtype(op, wanted, dtype) */
static PyObject *scan_dtype(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hk_scan_options options;
    hk_dtype dtype;
    if (!hkpy_check_count(count, 3) || !parse_operation(args, &options) || !hkpy_parse_dtype(args[2], &dtype) ||
        !choose_dtype(dtype, &options))
        return NULL;
    return Py_NewRef(hkpy.dtype_names[options.out_dtype]);
}

typedef struct {
    hkpy_array *x, *out;         /* Owned. */
    hkpy_array *offsets, *heads; /* Borrowed. */
    hk_scan_options options;
    int axis;
    size_t rows;
} request;

/* From the arguments `x, op, dtype`. The input may be strided. */
static bool take_input(PyObject *const *args, request *call) {
    if (!parse_operation(args + 1, &call->options) ||
        !(call->x = hkpy_take_strided(args[0], "x", HK_DTYPE_DEFAULT, HKPY_ROUNDED)))
        return false;
    if (call->x->shape.axes) return choose_dtype(call->x->dtype, &call->options);
    return PyErr_Format(PyExc_ValueError, "x is a single number; expected an array with at least one axis");
}

static bool pack_input(request *call) { return (call->x = hkpy_packed(call->x)); }

static bool take_scan_output(PyObject *x, PyObject *out, request *call) {
    const hk_dtype dtype = call->options.out_dtype;
    if (out == Py_None) return (call->out = hkpy_empty(call->x, &call->x->shape, dtype));
    return pack_input(call) &&
           (call->out = hkpy_take_output(out, "out", &call->x->shape, dtype, out == x ? NULL : call->x));
}

static bool parse_axis(PyObject *axis, request *call) {
    const int axes = call->x->shape.axes;
    const bool cut = call->offsets || call->heads;
    call->axis = cut ? 0 : axes - 1;
    if (axis == Py_None) return true;
    Py_ssize_t number = PyNumber_AsSsize_t(axis, NULL);
    if (number == -1 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "axis is %R; expected an integer", axis);
    }
    if (number < -axes || number >= axes)
        return PyErr_Format(PyExc_ValueError, "axis is %S; expected one from %d to %d", axis, -axes, axes - 1);
    call->axis = (int)(number < 0 ? number + axes : number);
    if (!cut || call->axis == 0) return true;
    return PyErr_Format(PyExc_ValueError, "axis is %S; expected 0, since offsets and heads cut the first axis", axis);
}

/* A transposed matrix is reduced along the other axis of the one that lies in memory. */
static void undo_transposition(request *call) {
    hkpy_array *x = call->x;
    Py_ssize_t *length = x->shape.length, rows = length[0];
    if (call->offsets || call->heads || x->shape.axes != 2 || x->strides.run_step != 1 || x->strides.step != rows)
        return;
    length[0] = length[1];
    length[1] = rows;
    x->strides = (hk_strides){0};
    call->axis = !call->axis;
}

/* From the arguments `offsets, heads, axis`: the input as rows of numbers, cut into segments. */
static bool lay_out(PyObject *const *args, bool reduce, request *call) {
    if (!hkpy_parse_array(args[0], &call->offsets) || !hkpy_parse_array(args[1], &call->heads)) return false;
    if (call->offsets && call->heads)
        return PyErr_Format(PyExc_ValueError, "offsets and heads are both given; expected one of them");
    if (!parse_axis(args[2], call)) return false;
    if (reduce) undo_transposition(call);
    const hkpy_shape *shape = &call->x->shape;
    hk_scan_options *options = &call->options;
    call->rows = options->dim = 1;
    for (int i = 0; i < shape->axes; i++) *(i <= call->axis ? &call->rows : &options->dim) *= (size_t)shape->length[i];
    options->offsets = hkpy_data(call->offsets);
    options->heads = hkpy_data(call->heads);
    if (call->heads) return hkpy_check_shape(call->heads, &(hkpy_shape){1, {shape->length[0]}});
    if (call->offsets) {
        options->segments = call->offsets->count - 1;
        options->int32_offsets = call->offsets->dtype == HK_INT32;
    } else {
        options->length = (size_t)shape->length[call->axis];
    }
    return true;
}

static bool run(request *call, bool reduce) {
    const hk_scan_options *options = &call->options;
    if (!hk_scan_takes_strides(call->x->device, call->x->dtype, options->out_dtype, options->dim) && !pack_input(call))
        return false;
    const hkpy_array *x = call->x;
    hkpy_call c;
    return HKPY_BEGIN(&c, NULL, call->out, x, call->offsets, call->heads) &&
           hkpy_end(&c, hk_scan_strided(x->data, x->strides, x->dtype, call->rows, call->out->data, options, reduce,
                                        c.stream));
}

/* The library takes no array without columns, so the offsets are tried on a column of scratch. */
static bool check_offsets_alone(const request *call) {
    request trial = *call;
    trial.options.op = HK_OP_SUM;
    trial.options.out_dtype = HK_UINT8;
    trial.options.dim = 1;
    trial.options.exclusive = trial.options.reverse = false;
    trial.x = hkpy_empty(call->x, &(hkpy_shape){1, {(Py_ssize_t)call->rows}}, HK_UINT8);
    trial.out = trial.x ? hkpy_empty(call->x, &(hkpy_shape){1, {(Py_ssize_t)call->options.segments}}, HK_UINT8) : NULL;
    bool right = trial.out && run(&trial, true);
    hkpy_drop(trial.x), hkpy_drop(trial.out);
    return right;
}

static PyObject *finish(request *call, bool ready, bool reduce) {
    if (ready && call->options.dim && (call->out->count || call->offsets))
        ready = run(call, reduce);
    else if (ready && call->offsets)
        ready = check_offsets_alone(call);
    PyObject *result = ready ? hkpy_result(call->out) : NULL;
    hkpy_drop(call->x), hkpy_drop(call->out);
    return result;
}

/* scan(x, op, dtype, offsets, heads, axis, out, inclusive, forward) */
static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    request call = {0};
    bool ready = hkpy_check_count(count, 9) && take_input(args, &call) && lay_out(args + 3, false, &call) &&
                 take_scan_output(args[0], args[6], &call);
    call.options.exclusive = ready && args[7] != Py_True;
    call.options.reverse = ready && args[8] != Py_True;
    return finish(&call, ready, false);
}

static bool make_totals(PyObject *segments_by_heads, request *call) {
    hk_scan_options *options = &call->options;
    const hkpy_shape *in = &call->x->shape;
    const bool dense = !call->offsets && !call->heads;
    if (call->heads && (options->segments = PyLong_AsSize_t(segments_by_heads)) == SIZE_MAX) return false;
    hkpy_shape shape;
    shape.axes = 0;
    for (int i = 0; i < in->axes; i++)
        if (i != call->axis || !dense)
            shape.length[shape.axes++] = i == call->axis ? (Py_ssize_t)options->segments : in->length[i];
    if (dense && !options->length) options->dim = hkpy_count(&shape); /* One empty segment, with every result. */
    return (call->out = hkpy_empty(call->x, &shape, options->out_dtype));
}

/* reduce(x, op, dtype, offsets, heads, axis, segments_by_heads) */
static PyObject *reduce(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    request call = {0};
    bool ready = hkpy_check_count(count, 7) && take_input(args, &call) && lay_out(args + 3, true, &call) &&
                 make_totals(args[6], &call);
    return finish(&call, ready, true);
}

/* scan_arrays(x, op, dtype, out) */
static PyObject *scan_arrays(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    request call = {0};
    bool ready = hkpy_check_count(count, 4) && take_input(args, &call) && pack_input(&call) &&
                 take_scan_output(args[0], args[3], &call);
    PyObject *pair = ready ? PyTuple_Pack(2, call.x, call.out) : NULL;
    hkpy_drop(call.x), hkpy_drop(call.out);
    return pair;
}

PyMethodDef hkpy_scan_functions[] = {
    {"scan_dtype", HKPY_FAST(scan_dtype), NULL},
    {"scan_arrays", HKPY_FAST(scan_arrays), NULL},
    {"scan", HKPY_FAST(scan), NULL},
    {"reduce", HKPY_FAST(reduce), NULL},
    {0},
};

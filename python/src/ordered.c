/* The queries of ordered tables. */
#include "binding.h"

static PyObject *result_triple(hkpy_array *first, hkpy_array *second, hkpy_array *third) {
    PyObject *a = hkpy_result(first), *b = a ? hkpy_result(second) : NULL, *c = b ? hkpy_result(third) : NULL;
    PyObject *triple = c ? PyTuple_Pack(3, a, b, c) : NULL;
    Py_XDECREF(a);
    Py_XDECREF(b);
    Py_XDECREF(c);
    return triple;
}

static const hkpy_shape *key_shape(const hkpy_table *table, const hkpy_shape *batch, hkpy_shape *keys) {
    hkpy_copy_shape(keys, batch);
    if (table->key == HK_KEY_PAIR) keys->length[keys->axes++] = 2;
    return keys;
}

typedef struct {
    hkpy_array *keys, *nearest, *rows, *found;
    bool above, strict;
    uint64_t fill;
} search;

static bool run_search(hkpy_table *table, const search *s) {
    for (;;) {
        hkpy_call call;
        if (!HKPY_BEGIN(&call, table, s->keys, s->nearest, s->rows, s->found)) return false;
        hk_status status = (s->above ? hk_table_ceil : hk_table_floor)(
            table->table, s->keys->data, s->found->count, s->strict, s->nearest->data, s->rows->data, s->found->data,
            s->fill ? &s->fill : NULL, call.stream);
        if (status != HK_ESPACE) return hkpy_end(&call, status);
        if (!hkpy_end(&call, HK_OK) || !hkpy_grow_strings(s->rows)) return false;
    }
}

/* nearest(table, keys, default, above, strict) */
static PyObject *nearest(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 5);
    if (!table) return NULL;
    search s = {.above = args[3] == Py_True, .strict = args[4] == Py_True};
    if (table->dtype != HK_BYTES && !hkpy_store_number(args[2], "default", table->dtype, HKPY_ROUNDED, &s.fill))
        return NULL;
    hkpy_shape batch, shape;
    bool done = (s.keys = hkpy_take_keys(table, args[1], "keys", &batch)) &&
                (s.nearest = hkpy_empty(s.keys, key_shape(table, &batch, &shape), s.keys->dtype)) &&
                (s.rows = hkpy_empty(s.keys, hkpy_row_shape(table, &batch, &shape), table->dtype)) &&
                (s.found = hkpy_empty(s.keys, &batch, HK_BOOL)) && run_search(table, &s);
    PyObject *result = done ? result_triple(s.nearest, s.rows, s.found) : NULL;
    hkpy_drop(s.keys);
    hkpy_drop(s.nearest);
    hkpy_drop(s.rows);
    hkpy_drop(s.found);
    return result;
}

/* take_keys(table, value, name). The other functions here take what this gives. */
static PyObject *take_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    PyObject *value, *name;
    hkpy_shape batch;
    if (!PyArg_ParseTuple(args, "O&OU", hkpy_parse_table, &table, &value, &name)) return NULL;
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    hkpy_array *keys = text ? hkpy_take_keys(table, value, text, &batch) : NULL;
    if (!keys) return NULL;
    Py_XDECREF(keys->name_owner);
    keys->name_owner = Py_NewRef(name);
    return (PyObject *)keys;
}

/* A batch of keys, or with `hi` of ranges. */
typedef struct {
    hkpy_table *table;
    hkpy_array *lo, *hi;
    hkpy_shape shape;
    size_t n;
} queries;

/* For "O&": (table, lo, hi or None), where lo and hi have one shape. */
static int parse_queries(PyObject *object, void *out) {
    queries *b = out;
    if (!PyArg_ParseTuple(object, "O&O&O&", hkpy_parse_table, &b->table, hkpy_parse_array, &b->lo, hkpy_parse_array,
                          &b->hi))
        return 0;
    hkpy_drop(hkpy_take_keys(b->table, (PyObject *)b->lo, b->lo->name, &b->shape));
    if (PyErr_Occurred()) return 0;
    b->n = hkpy_key_count(b->table, b->lo);
    return !b->hi || hkpy_check_shape(b->hi, &b->lo->shape);
}

static PyObject *result_if(bool done, hkpy_array *array) {
    PyObject *result = done ? hkpy_result(array) : NULL;
    hkpy_drop(array);
    return result;
}

/* count(queries): the ranks of keys, or the sizes of ranges. */
static PyObject *count_keys(PyObject *Py_UNUSED(module), PyObject *object) {
    queries b;
    hkpy_call call;
    hkpy_array *counts = parse_queries(object, &b) ? hkpy_empty(b.lo, &b.shape, HK_INT64) : NULL;
    if (!counts || !HKPY_BEGIN(&call, b.table, b.lo, b.hi, counts)) return result_if(false, counts);
    hk_status status = b.hi ? hk_table_count(b.table->table, b.lo->data, b.hi->data, b.n, counts->data, call.stream)
                            : hk_table_rank(b.table->table, b.lo->data, b.n, counts->data, call.stream);
    return result_if(hkpy_end(&call, status), counts);
}

static bool find_value_dtype(const hkpy_table *table, hk_op op, hk_dtype *dtype) {
    if (hk_aggregate_dtype(table->dtype, op, dtype) == HK_OK) return true;
    return PyErr_Format(PyExc_ValueError, "%s", hk_last_error());
}

/* aggregate(queries, op) */
static PyObject *aggregate(PyObject *Py_UNUSED(module), PyObject *args) {
    queries b;
    hk_op op;
    hk_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&i", parse_queries, &b, &op) || !find_value_dtype(b.table, op, &dtype)) return NULL;
    hkpy_shape shape;
    hkpy_call call;
    hkpy_array *values = hkpy_empty(b.lo, hkpy_row_shape(b.table, &b.shape, &shape), dtype);
    bool done =
        values && HKPY_BEGIN(&call, b.table, b.lo, b.hi, values) &&
        hkpy_end(&call, hk_table_aggregate(b.table->table, b.lo->data, b.hi->data, b.n, op, values->data, call.stream));
    return result_if(done, values);
}

typedef struct {
    queries ranges;
    size_t limit;
    bool running;
    hk_op op;
    hk_dtype dtype;
    hkpy_array *keys, *rows, *offsets;
} listing;

/* Room that spares the call a second search if its ranges are like the last call's. Long ranges get none, since
 * searching is a small part of their cost. */
static size_t guess_rows(const listing *l) {
    enum { FIRST_GUESS = 16, RANGE_BYTES = 4096, LEAST_BYTES = 64 << 10 };
    const hkpy_table *table = l->ranges.table;
    size_t row_bytes = 2 * sizeof(int64_t) + hk_max(table->dim, 1) * hk_dtype_bytes(l->dtype), n = l->ranges.n;
    double each = table->rows_per_range ? table->rows_per_range * 1.25 : FIRST_GUESS;
    if (each > (double)l->limit) each = (double)l->limit;
    size_t likely = each * (double)row_bytes <= RANGE_BYTES ? (size_t)(each * (double)n) : 0;
    return hk_min(hk_max(likely, LEAST_BYTES / row_bytes), hk_size_mul(n, l->limit));
}

static bool make_room(listing *l, size_t rows) {
    const hkpy_table *table = l->ranges.table;
    hkpy_shape shape;
    Py_CLEAR(l->keys);
    Py_CLEAR(l->rows);
    hkpy_row_shape(table, &(hkpy_shape){1, {(Py_ssize_t)rows}}, &shape);
    return (l->keys = hkpy_empty_keys(table, l->ranges.lo, rows)) &&
           (l->rows = hkpy_empty(l->ranges.lo, &shape, l->dtype));
}

static hk_status call_listing(const listing *l, size_t *total, hk_stream stream) {
    const queries *b = &l->ranges;
    if (l->running)
        return hk_table_running(b->table->table, b->lo->data, b->hi->data, b->n, l->op, l->keys->data, l->rows->data,
                                l->offsets->data, total, stream);
    return hk_table_range(b->table->table, b->lo->data, b->hi->data, b->n, l->limit, l->keys->data, l->rows->data,
                          l->offsets->data, total, stream);
}

static bool fill_listing(listing *l) {
    hkpy_table *table = l->ranges.table;
    size_t room = guess_rows(l), total;
    if (!make_room(l, room)) {
        if (!PyErr_ExceptionMatches(PyExc_MemoryError)) return false;
        PyErr_Clear();
        if (!make_room(l, room = 0)) return false;
    }
    for (int tries = 0;; tries++) {
        hkpy_call call;
        if (!HKPY_BEGIN(&call, table, l->ranges.lo, l->ranges.hi, l->keys, l->rows, l->offsets)) return false;
        total = room;
        hk_status status = call_listing(l, &total, call.stream);
        if (!hkpy_end(&call, status == HK_ESPACE ? HK_OK : status)) return false;
        if (status == HK_OK && total <= room) break; /* Empty arrays can be NULL, which always have room. */
        size_t string_bytes = l->rows->strings.size;
        if (total > room && !make_room(l, room = tries ? hkpy_with_margin(total) : total)) return false;
        l->rows->strings.size = string_bytes;
        if (!hkpy_grow_strings(l->rows)) return false;
    }
    if (l->ranges.n) table->rows_per_range = (double)(total + 1) / (double)l->ranges.n;
    hkpy_shorten(l->keys, total);
    hkpy_shorten(l->rows, total);
    return true;
}

static PyObject *list_ranges(listing *l) {
    l->offsets = hkpy_empty(l->ranges.lo, &(hkpy_shape){1, {(Py_ssize_t)l->ranges.n + 1}}, HK_INT64);
    PyObject *result = l->offsets && fill_listing(l) ? result_triple(l->keys, l->rows, l->offsets) : NULL;
    hkpy_drop(l->keys);
    hkpy_drop(l->rows);
    hkpy_drop(l->offsets);
    return result;
}

/* range(queries, limit or -1) */
static PyObject *range(PyObject *Py_UNUSED(module), PyObject *args) {
    listing l = {0};
    if (!PyArg_ParseTuple(args, "O&n", parse_queries, &l.ranges, &l.limit)) return NULL;
    l.dtype = l.ranges.table->dtype;
    return list_ranges(&l);
}

/* running(queries, op) */
static PyObject *running(PyObject *Py_UNUSED(module), PyObject *args) {
    listing l = {.limit = HK_NO_LIMIT, .running = true};
    if (!PyArg_ParseTuple(args, "O&i", parse_queries, &l.ranges, &l.op)) return NULL;
    return find_value_dtype(l.ranges.table, l.op, &l.dtype) ? list_ranges(&l) : NULL;
}

/* regroup(queries) */
static PyObject *regroup(PyObject *Py_UNUSED(module), PyObject *object) {
    queries b;
    hk_regroup_plan plan = {.size = sizeof plan};
    hkpy_call call;
    if (!parse_queries(object, &b)) return NULL;
    hkpy_array *order = hkpy_empty(b.lo, &(hkpy_shape){1, {(Py_ssize_t)b.n}}, HK_INT64);
    bool done = order && HKPY_BEGIN(&call, b.table, b.lo, order) &&
                hkpy_end(&call, hk_table_regroup(b.table->table, b.lo->data, b.n, order->data, &plan, call.stream));
    return Py_BuildValue("NKKK", result_if(done, order), (unsigned long long)plan.accesses_before,
                         (unsigned long long)plan.accesses_after, (unsigned long long)plan.lower_bound);
}

static PyObject *set_regrouping(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    hk_regrouping regrouping;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&i", hkpy_parse_table, &table, &regrouping) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, hk_table_set_regrouping(table->table, regrouping)))
        return NULL;
    Py_RETURN_NONE;
}

PyMethodDef hkpy_ordered_functions[] = {
    {"nearest", HKPY_FAST(nearest), NULL},
    {"take_keys", take_keys, METH_VARARGS, NULL},
    {"count", count_keys, METH_O, NULL},
    {"aggregate", aggregate, METH_VARARGS, NULL},
    {"range", range, METH_VARARGS, NULL},
    {"running", running, METH_VARARGS, NULL},
    {"regroup", regroup, METH_O, NULL},
    {"set_regrouping", set_regrouping, METH_VARARGS, NULL},
    {0},
};

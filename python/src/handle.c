/* _core.Handle: making, describing, saving and closing a table. */
#include "array.h"

#include "table/table.h"

PyTypeObject *hkpy_table_type;

PyObject *hkpy_wrap_table(hk_table *table) {
    hkpy_table *handle = PyObject_New(hkpy_table, hkpy_table_type);
    if (!handle) {
        hk_table_close(table);
        return NULL;
    }
    const hk_table_options *options = hk_table_describe(table);
    *handle = (hkpy_table){.ob_base = handle->ob_base,
                           .table = table,
                           .key = options->key,
                           .dtype = options->dtype,
                           .dim = options->dim,
                           .device = hk_table_device(table),
                           .elsewhere = hk_table_is_elsewhere(table)};
    return (PyObject *)handle;
}

static void close_handle(PyObject *self) {
    ((hkpy_table *)self)->closed = true;
    hkpy_free_if_idle((hkpy_table *)self);
}

static void dealloc(PyObject *self) {
    close_handle(self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)hkpy_table_type);
}

PyType_Spec hkpy_table_spec = {
    .name = "hotkeel._core.Handle",
    .basicsize = sizeof(hkpy_table),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {0}},
};

int hkpy_parse_table(PyObject *object, void *table) {
    bool valid = Py_IS_TYPE(object, hkpy_table_type);
    if (!valid) PyErr_SetString(PyExc_TypeError, "expected a hotkeel._core.Handle");
    *(PyObject **)table = object;
    return valid;
}

static size_t column_count(const hk_table_options *options) { return hk_max(options->dim, 1); }
static size_t key_column_count(const hk_table_options *options) { return options->key == HK_KEY_PAIR ? 2 : 1; }

static bool check_length(PyObject *tuple, const char *name, size_t expected) {
    Py_ssize_t length = PyTuple_Size(tuple);
    if (length >= 0 && (size_t)length != expected)
        PyErr_Format(PyExc_ValueError, "%s has %zd names; expected %zu", name, length, expected);
    return !PyErr_Occurred();
}

static bool read_columns(PyObject *names, hk_table_options *options) {
    if (names == Py_None) return true;
    if (!check_length(names, "columns", column_count(options))) return false;
    const char **columns = PyMem_Calloc(column_count(options), sizeof *columns);
    if (!(options->columns = columns)) return PyErr_NoMemory() != NULL;
    for (size_t i = 0; i < column_count(options); i++)
        if (!PyArg_Parse(PyTuple_GetItem(names, (Py_ssize_t)i), "y", &columns[i])) return false;
    return true;
}

static bool read_key_columns(PyObject *entries, hk_table_options *options, hk_key_column *columns) {
    if (entries == Py_None) return true;
    if (!check_length(entries, "key_columns", key_column_count(options))) return false;
    options->key_columns = columns;
    for (size_t i = 0; i < key_column_count(options); i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(entries, (Py_ssize_t)i), "yi", &columns[i].name, &columns[i].kind))
            return false;
    return true;
}

PyObject *hkpy_create_table(PyObject *args, hkpy_table_maker *make, void *context) {
    hk_table_options options = {.size = sizeof options};
    hk_key_column key_columns[2];
    PyObject *column_names, *key_entries;
    int dense;
    if (!PyArg_ParseTuple(args, "iO&nsOOp(nin)i", &options.key, hkpy_parse_dtype, &options.dtype, &options.dim,
                          &options.device, &column_names, &key_entries, &dense, &options.capacity, &options.evict,
                          &options.gpu_bytes, &options.index))
        return NULL;
    options.dense = dense;
    hk_table *table = NULL;
    hkpy_call call;
    bool created = read_columns(column_names, &options) && read_key_columns(key_entries, &options, key_columns) &&
                   HKPY_BEGIN(&call, NULL, NULL) && hkpy_end(&call, make(context, &options, &table));
    PyMem_Free((void *)options.columns);
    return created ? hkpy_wrap_table(table) : NULL;
}

static hk_status create_here(void *Py_UNUSED(context), const hk_table_options *options, hk_table **table) {
    return hk_table_create(options, table);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args) {
    return hkpy_create_table(args, create_here, NULL);
}

static PyObject *list_columns(const hk_table_options *options) {
    if (!options->columns) return Py_NewRef(Py_None);
    PyObject *list = PyList_New((Py_ssize_t)column_count(options));
    for (size_t i = 0; list && i < column_count(options); i++) {
        PyObject *name = PyBytes_FromString(options->columns[i]);
        if (!name || PyList_SetItem(list, (Py_ssize_t)i, name) != 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_key_columns(const hk_table_options *options) {
    const hk_key_column *columns = options->key_columns;
    if (!columns) return Py_NewRef(Py_None);
    if (key_column_count(options) == 1) return Py_BuildValue("[(yi)]", columns[0].name, columns[0].kind);
    return Py_BuildValue("[(yi)(yi)]", columns[0].name, columns[0].kind, columns[1].name, columns[1].kind);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *object) {
    hkpy_table *table;
    if (!hkpy_parse_table(object, &table)) return NULL;
    if (table->closed) return PyErr_Format(hkpy_error, "the table is closed");
    const hk_table_options *options = hk_table_describe(table->table);
    return Py_BuildValue("ssnsNNO(nin)i", hk_key_type_name(options->key), hk_dtype_name(options->dtype), options->dim,
                         options->device, list_columns(options), list_key_columns(options),
                         options->dense ? Py_True : Py_False, options->capacity, options->evict, options->gpu_bytes,
                         options->index);
}

static PyObject *close_table(PyObject *Py_UNUSED(module), PyObject *object) {
    hkpy_table *table;
    if (!hkpy_parse_table(object, &table)) return NULL;
    close_handle(object);
    Py_RETURN_NONE;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    const char *path;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&y", hkpy_parse_table, &table, &path) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, hk_table_save(table->table, path)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path, *device;
    hk_table *table;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "ys", &path, &device) || !HKPY_BEGIN(&call, NULL, NULL) ||
        !hkpy_end(&call, hk_table_load(path, device, &table)))
        return NULL;
    return hkpy_wrap_table(table);
}

PyMethodDef hkpy_handle_functions[] = {
    {"create", create, METH_VARARGS, NULL}, {"describe", describe, METH_O, NULL}, {"close", close_table, METH_O, NULL},
    {"save", save, METH_VARARGS, NULL},     {"load", load, METH_VARARGS, NULL},   {0},
};

/* The collective calls of sharded tables. All others are those of hotkeel._core. */
#include "cluster.h"
#include "cluster/sharded.h"

/* Counted just before the library's call, so that the package knows whether the other PEs have heard of an error. */
static _Thread_local size_t joined;
#define JOIN(call) (joined++, call)

static PyObject *calls_joined(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return hkpy_join() ? PyLong_FromSize_t(joined) : NULL;
}

static PyObject *refuse(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *message;
    int out_of_memory;
    if (!PyArg_ParseTuple(args, "yp", &message, &out_of_memory)) return NULL;
    hk_request *request = NULL;
    hkpy_call call;
    bool started = HKPY_PLAIN(&call, hk_refuse_together(out_of_memory ? HK_ENOMEM : HK_EINVAL, message, &request));
    return hkpy_request_or_error(started, request, args);
}

static int parse_owners(PyObject *packed, void *out) {
    hk_shard_options *placement = out;
    Py_ssize_t bytes;
    *placement = (hk_shard_options){.size = sizeof *placement};
    if (!PyArg_Parse(packed, "z#", &placement->owners, &bytes)) return false;
    placement->owner_count = (size_t)bytes / sizeof(int);
    return true;
}

static hk_status create_sharded(void *placement, const hk_table_options *options, hk_table **table) {
    return JOIN(hk_cluster_table_create(options, placement, table));
}

static PyObject *create_table(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_shard_options placement;
    PyObject *options;
    if (!PyArg_ParseTuple(args, "O&O!", parse_owners, &placement, &PyTuple_Type, &options)) return NULL;
    return hkpy_create_table(options, create_sharded, &placement);
}

static PyObject *load_table(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_shard_options placement;
    const char *path, *device;
    hk_table *table;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&ys", parse_owners, &placement, &path, &device) ||
        !HKPY_PLAIN(&call, JOIN(hk_cluster_table_load(path, device, &placement, &table))))
        return NULL;
    return hkpy_wrap_table(table);
}

static PyObject *save_table(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    const char *path;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&y", hkpy_parse_table, &table, &path) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, JOIN(hk_cluster_table_save(table->table, path))))
        return NULL;
    Py_RETURN_NONE;
}

/* If one PE has too little room, all get HK_ESPACE, and all try again. */
static hk_status best_items(const void *context, hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream) {
    const hkpy_ranking *wanted = context;
    return JOIN(hk_cluster_table_topk(table, wanted->k, keys, rows, n, &wanted->options, stream));
}

static PyObject *table_topk(PyObject *Py_UNUSED(module), PyObject *args) { return hkpy_query_best(args, best_items); }

/* ---- Requests ---- */

/* What a get keeps until its results are taken. Bytes rows arrive in memory that the library may enlarge. */
typedef struct {
    hkpy_lookup arrays;
    hk_bytes strings;
} pending_get;

static const char pending_name[] = "hotkeel.cluster.get";

static void free_pending(PyObject *capsule) {
    pending_get *get = PyCapsule_GetPointer(capsule, pending_name);
    hkpy_drop_lookup(&get->arrays);
    free(get->strings.data);
    PyMem_Free(get);
}

static hk_status start_get(const hkpy_table *table, pending_get *get, hk_stream stream, hk_request **request) {
    const hkpy_lookup *a = &get->arrays;
    size_t n = a->found->count;
    if (table->dtype != HK_BYTES)
        return JOIN(hk_cluster_table_get_all(table->table, a->keys->data, n, a->rows->data, a->found->data, &a->fill,
                                             stream, request));
    get->strings = (hk_bytes){NULL, a->rows->strings.offsets, a->rows->strings.size};
    HK_TRY(hk_malloc(get->strings.size, 1, &get->strings.data));
    return JOIN(hk_get_all_strings(table->table, a->keys->data, n, &get->strings, a->found->data, stream, request));
}

/* get_all(table, keys, default, out) */
static PyObject *get_all(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 4);
    if (!table) return NULL;
    pending_get *get = PyMem_Calloc(1, sizeof *get);
    if (!get) return PyErr_NoMemory();
    PyObject *kept = PyCapsule_New(get, pending_name, free_pending);
    if (!kept) return PyMem_Free(get), NULL;
    const hkpy_lookup *a = &get->arrays;
    hk_request *request = NULL;
    hkpy_call call;
    bool started = hkpy_take_lookup(table, args + 1, &get->arrays) &&
                   HKPY_BEGIN(&call, table, a->rows, a->keys, a->found) &&
                   hkpy_end(&call, start_get(table, get, call.stream, &request));
    return Py_BuildValue("NN", hkpy_request_or_error(started, request, kept), kept);
}

static PyObject *get_all_results(PyObject *Py_UNUSED(module), PyObject *kept) {
    const pending_get *get = PyCapsule_GetPointer(kept, pending_name);
    if (!get) return NULL;
    hkpy_array *rows = get->arrays.rows;
    if (get->strings.data) {
        if (!hkpy_reserve_strings(rows, get->strings.size)) return NULL;
        memcpy(rows->strings.data, get->strings.data, get->strings.size);
    }
    return hkpy_result_pair(rows, get->arrays.found);
}

static hk_status start_put(const hkpy_table *table, const hkpy_array *keys, const hkpy_array *rows,
                           const hkpy_array *texts, hk_stream stream, hk_request **request) {
    HK_TRY(hkpy_name_entities(table->table, texts));
    return JOIN(
        hk_cluster_table_put_all(table->table, keys->data, hkpy_key_count(table, keys), rows->data, stream, request));
}

/* put_all(table, keys, rows, the texts behind the keys' entities or None) */
static PyObject *put_all(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 4);
    hkpy_array *texts;
    hkpy_shape batch;
    if (!table || !hkpy_parse_array(args[3], &texts)) return NULL;
    hkpy_array *keys = hkpy_take_keys(table, args[1], "keys", &batch);
    hkpy_array *rows = keys ? hkpy_take(args[2], "rows", table->dtype, HKPY_ROUNDED) : NULL;
    PyObject *kept = rows ? PyTuple_Pack(2, keys, rows) : NULL;
    hk_request *request = NULL;
    hkpy_call call;
    bool started = kept && hkpy_check_rows(table, keys, rows, &batch) && HKPY_BEGIN(&call, table, keys, rows) &&
                   hkpy_end(&call, start_put(table, keys, rows, texts, call.stream, &request));
    PyObject *result = hkpy_request_or_error(started, request, kept);
    hkpy_drop(keys);
    hkpy_drop(rows);
    Py_XDECREF(kept);
    return result;
}

PyMethodDef hkpy_sharded_functions[] = {
    {"calls_joined", calls_joined, METH_NOARGS, NULL},
    {"refuse", refuse, METH_VARARGS, NULL},
    {"create_table", create_table, METH_VARARGS, NULL},
    {"load_table", load_table, METH_VARARGS, NULL},
    {"save_table", save_table, METH_VARARGS, NULL},
    {"table_topk", table_topk, METH_VARARGS, NULL},
    {"get_all", HKPY_FAST(get_all), NULL},
    {"get_all_results", get_all_results, METH_O, NULL},
    {"put_all", HKPY_FAST(put_all), NULL},
    {0},
};

/* Connections to a server. One is a capsule, which a call's arguments keep alive. */
#include "binding.h"

#include "hotkeel/client.h"

static const char capsule_name[] = "hotkeel.client";

static void close_client(PyObject *capsule) { hk_client_close(PyCapsule_GetPointer(capsule, capsule_name)); }

static int parse_client(PyObject *capsule, void *client) {
    return (*(void **)client = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static PyObject *connect_to(PyObject *Py_UNUSED(module), PyObject *args) {
    hk_client_options options = {.size = sizeof options};
    const char *address;
    PyObject *password;
    hk_client *client;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "yOn", &address, &password, &options.timeout_ms) ||
        (password != Py_None && !PyArg_Parse(password, "y", &options.password)) || !HKPY_BEGIN(&call, NULL, NULL) ||
        !hkpy_end(&call, hk_client_open(address, &options, &client)))
        return NULL;
    PyObject *capsule = PyCapsule_New(client, capsule_name, close_client);
    if (!capsule) hk_client_close(client);
    return capsule;
}

typedef struct {
    hk_client *client;
    const char *name;
    int flag;
} named;

static hk_status create_there(void *context, const hk_table_options *options, hk_table **table) {
    const named *where = context;
    return hk_client_create_table(where->client, where->name, options, where->flag, table);
}

static PyObject *create_table(PyObject *Py_UNUSED(module), PyObject *args) {
    named where;
    PyObject *options;
    if (!PyArg_ParseTuple(args, "O&ypO!", parse_client, &where.client, &where.name, &where.flag, &PyTuple_Type,
                          &options))
        return NULL;
    return hkpy_create_table(options, create_there, &where);
}

static PyObject *open_table(PyObject *Py_UNUSED(module), PyObject *args) {
    named where;
    hk_table *table;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&y", parse_client, &where.client, &where.name) || !HKPY_BEGIN(&call, NULL, NULL) ||
        !hkpy_end(&call, hk_client_open_table(where.client, where.name, &table)))
        return NULL;
    return hkpy_wrap_table(table);
}

static PyObject *drop_table(PyObject *Py_UNUSED(module), PyObject *args) {
    named where;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&yp", parse_client, &where.client, &where.name, &where.flag) ||
        !HKPY_BEGIN(&call, NULL, NULL) || !hkpy_end(&call, hk_client_drop_table(where.client, where.name, where.flag)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *list_tables(PyObject *Py_UNUSED(module), PyObject *capsule) {
    enum { LIKELY_NAME_BYTES = 256 };
    hk_client *client;
    if (!parse_client(capsule, &client)) return NULL;
    PyObject *result = NULL;
    for (size_t n = 0, bytes = 0; !result && !PyErr_Occurred();) {
        n = hkpy_with_margin(n);
        hkpy_array *names = hkpy_empty(NULL, &(hkpy_shape){1, {(Py_ssize_t)n}}, HK_BYTES);
        hkpy_call call;
        if (names && hkpy_reserve_strings(names, hk_max(bytes, n * LIKELY_NAME_BYTES)) &&
            HKPY_BEGIN(&call, NULL, NULL)) {
            hk_status status = hk_client_list_tables(client, &names->strings, &n);
            bytes = names->strings.size;
            if (hkpy_end(&call, status == HK_ESPACE ? HK_OK : status) && status == HK_OK) {
                hkpy_shorten(names, n);
                result = hkpy_result(names);
            }
        }
        hkpy_drop(names);
    }
    return result;
}

PyMethodDef hkpy_client_functions[] = {
    {"connect", connect_to, METH_VARARGS, NULL},    {"create_table", create_table, METH_VARARGS, NULL},
    {"open_table", open_table, METH_VARARGS, NULL}, {"drop_table", drop_table, METH_VARARGS, NULL},
    {"list_tables", list_tables, METH_O, NULL},     {0},
};

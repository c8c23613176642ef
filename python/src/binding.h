/* What the files of hotkeel._core share. A function that gives NULL or false has set a Python exception.
 *
 * A feature is one file with a PyMethodDef table, listed in module.c. Its Python side turns arguments into Arrays
 * (take, take_output, Array.empty), and its C side is little more than:
 *
 *     hkpy_array *x, *out;
 *     hkpy_call call;
 *     if (!PyArg_ParseTuple(args, "O&O&", hkpy_parse_array, &x, hkpy_parse_array, &out) ||
 *         !HKPY_BEGIN(&call, NULL, out, x) || !hkpy_end(&call, hk_something(x->data, x->count, out->data,
 * call.stream))) return NULL; Py_RETURN_NONE;
 */
#ifndef HKPY_BINDING_H
#define HKPY_BINDING_H

#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/dtype.h"
#include "scan/strides.h"

#pragma GCC visibility push(default) /* for hotkeel.cluster's module */

/* ---- Arrays ---- */

enum { HKPY_MAX_AXES = 32 };

typedef struct {
    int axes;
    Py_ssize_t length[HKPY_MAX_AXES + 1]; /* One spare, for a row's axis after those of the keys. */
} hkpy_shape;

/* Only the axes in use: copying the whole struct shows in a small call. */
static inline void hkpy_copy_shape(hkpy_shape *to, const hkpy_shape *from) {
    to->axes = from->axes;
    memcpy(to->length, from->length, (size_t)from->axes * sizeof *from->length);
}

/* How numbers may change on their way to another dtype. */
typedef enum {
    HKPY_EXACT,
    HKPY_ROUNDED, /* Floats round to a float dtype. */
    HKPY_KEYS,    /* Exact, and floats that may have lost digits are no integers. */
} hkpy_rule;

/* _core.Array: contiguous, aligned elements, kept alive for a call. */
typedef struct {
    PyObject ob_base;
    void *data; /* For HK_BYTES, the address of `strings`. */
    hk_dtype dtype;
    int device;
    size_t count;
    hk_strides strides; /* Contiguous, unless it is from hkpy_take_strided. */
    hk_stream stream;   /* On a GPU: the current stream of the array's library. */
    bool waits;         /* That library shows no stream, so a call must finish before it returns. */
    bool writable;
    bool raw_bfloat16; /* The library lacks bfloat16, so `object` only holds the bits. */
    bool shortened;
    const char *name; /* The argument, for messages. */
    PyObject *name_owner;
    PyObject *object;      /* Holds the elements. */
    PyObject *kind, *like; /* Results are made by this _kinds.Kind, to match this object of the caller's. */
    PyObject *target;      /* An `out` that cannot be written directly, and gets a copy. */
    void *managed;         /* A DLPack tensor that this owns. */
    void (*deleter)(void *managed);
    Py_buffer buffer;
    hk_bytes strings;
    hkpy_shape shape;
} hkpy_array;

/* Any array, column or list as an Array of `dtype`; HK_DTYPE_DEFAULT keeps its own. It copies only if it must. */
hkpy_array *hkpy_take(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule);

/* The caller's `out`, which is never written while `input` (or NULL) is still being read from the same memory. */
hkpy_array *hkpy_take_output(PyObject *value, const char *name, const hkpy_shape *shape, hk_dtype dtype,
                             const hkpy_array *input);

/* A new Array from the library, and on the device, of `like`. NULL means NumPy. */
hkpy_array *hkpy_empty(const hkpy_array *like, const hkpy_shape *shape, hk_dtype dtype);

/* Keeps only the first `length` entries of a new Array's first axis. */
void hkpy_shorten(hkpy_array *array, size_t length);

/* What the caller gets for an output, once the call that writes it has been made. */
PyObject *hkpy_result(hkpy_array *array);
PyObject *hkpy_result_pair(hkpy_array *first, hkpy_array *second);

/* ValueError unless the array has this shape. */
bool hkpy_check_shape(const hkpy_array *array, const hkpy_shape *shape);

/* Makes room for `size` bytes in an HK_BYTES Array. */
bool hkpy_reserve_strings(hkpy_array *array, size_t size);

/* Stores one Python number as `dtype`. */
bool hkpy_store_number(PyObject *number, const char *name, hk_dtype dtype, hkpy_rule rule, void *element);

static inline void *hkpy_data(const hkpy_array *array) { return array ? array->data : NULL; }
static inline void hkpy_drop(hkpy_array *array) { Py_XDECREF((PyObject *)array); }

/* For PyArg_ParseTuple's "O&". None gives a NULL array, and HK_DTYPE_DEFAULT. References are borrowed. */
int hkpy_parse_array(PyObject *object, void *array);
int hkpy_parse_dtype(PyObject *name, void *dtype);
int hkpy_parse_table(PyObject *object, void *table);

/* ---- Tables ---- */

/* _core.Handle. The GIL guards `calls` and `closed`; the last call to leave a closed table frees it. */
typedef struct {
    PyObject ob_base;
    hk_table *table; /* Use it only between HKPY_BEGIN and hkpy_end. */
    size_t calls;
    bool closed;
    hk_key_type key;
    hk_dtype dtype;
    size_t dim;
    int device;
    double rows_per_range; /* In the latest result of ranges, to guess the size of the next; 0 before the first. */
    size_t bytes_per_row;  /* The same for the bytes rows of a lookup. */
    bool elsewhere;        /* In another process, so it takes arrays on any device. */
} hkpy_table;

/* A Handle for the table, which it takes, and closes on failure. */
PyObject *hkpy_wrap_table(hk_table *table);

/* A Handle for what `make` gives, from the arguments of _core.create. `make` runs without the GIL. */
typedef hk_status hkpy_table_maker(void *context, const hk_table_options *options, hk_table **table);
PyObject *hkpy_create_table(PyObject *args, hkpy_table_maker *make, void *context);

/* Keys for this table, and the shape of their batch. */
hkpy_array *hkpy_take_keys(const hkpy_table *table, PyObject *value, const char *name, hkpy_shape *batch);
/* Fills in `rows` with the shape of a batch's rows, and gives it. */
const hkpy_shape *hkpy_row_shape(const hkpy_table *table, const hkpy_shape *batch, hkpy_shape *rows);
size_t hkpy_key_count(const hkpy_table *table, const hkpy_array *keys);
/* Outputs for `count` of the table's keys, and of its rows. */
hkpy_array *hkpy_empty_keys(const hkpy_table *table, const hkpy_array *like, size_t count);
hkpy_array *hkpy_empty_rows(const hkpy_table *table, const hkpy_array *like, size_t count);

/* ValueError unless there is a row for each key of the batch. */
bool hkpy_check_rows(const hkpy_table *table, const hkpy_array *keys, const hkpy_array *rows, const hkpy_shape *batch);
/* Keeps the texts behind a write's entities, unless they are NULL. Within a call. */
hk_status hkpy_name_entities(hk_table *table, const hkpy_array *texts);

/* The arrays of a get, from its keys, default and out. Drop them after a failure too. */
typedef struct {
    hkpy_array *keys, *rows, *found;
    uint64_t fill;
} hkpy_lookup;
bool hkpy_take_lookup(const hkpy_table *table, PyObject *const *args, hkpy_lookup *lookup);
static inline void hkpy_drop_lookup(const hkpy_lookup *lookup) {
    hkpy_drop(lookup->keys), hkpy_drop(lookup->rows), hkpy_drop(lookup->found);
}

/* After HK_ESPACE. The margin lets the next try succeed even while another thread writes. */
static inline size_t hkpy_with_margin(size_t needed) { return hk_size_add(needed, needed / 8 + 64); }
bool hkpy_grow_strings(hkpy_array *array);

/* For a function that parses its own arguments. A table is the first of them. */
#define HKPY_FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL
static inline bool hkpy_check_count(Py_ssize_t count, Py_ssize_t expected) {
    return count == expected || PyErr_Format(PyExc_TypeError, "expected %zd arguments", expected);
}
hkpy_table *hkpy_table_of(PyObject *const *args, Py_ssize_t count, Py_ssize_t expected);

/* Gives `keys, rows` from a call that takes its capacities as hk_table_items does, and has at most `most` results. */
typedef hk_status hkpy_query(const void *context, hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream);
PyObject *hkpy_query_items(hkpy_table *table, const hkpy_array *like, size_t most, hkpy_query *query,
                           const void *context);

/* The same for the arguments of table_topk. The query's context is an hkpy_ranking. */
typedef struct {
    size_t k;
    hk_table_topk_options options;
} hkpy_ranking;
PyObject *hkpy_query_best(PyObject *args, hkpy_query *query);

/* ---- Calls into the library ---- */

typedef struct {
    hk_stream stream; /* That of the first GPU array, or HK_HOST. */
    int device;
    bool waits;
    hkpy_table *table;
    PyThreadState *thread;
} hkpy_call;

/* Checks that the arrays (outputs first; NULL is skipped) suit the table (or NULL) and each other, picks the stream,
 * keeps the table open, and releases the GIL. If it gives true, hkpy_end must follow. */
#define HKPY_BEGIN(call, table, ...) \
    hkpy_begin(call, table, (const hkpy_array *[]){__VA_ARGS__}, HK_COUNT(((const hkpy_array *[]){__VA_ARGS__})))
bool hkpy_begin(hkpy_call *call, hkpy_table *table, const hkpy_array *const *arrays, size_t count);

/* Takes the GIL back, and raises the exception for `status`. */
bool hkpy_end(hkpy_call *call, hk_status status);

/* Frees a closed table unless a call is still using it. */
void hkpy_free_if_idle(hkpy_table *table);

/* "cpu" or "cuda:N". */
PyObject *hkpy_device_name(int device);

extern PyObject *hkpy_error;

#pragma GCC visibility pop

#endif

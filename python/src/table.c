/* A table's reads and writes. They take their own arguments, since a small batch leaves no time for Python to. */
#include "binding.h"

#include <stdlib.h>

static hk_dtype key_dtype(const hkpy_table *table) {
    static const hk_dtype dtypes[] = {[HK_KEY_INT64] = HK_INT64,
                                      [HK_KEY_UINT64] = HK_UINT64,
                                      [HK_KEY_FLOAT64] = HK_FLOAT64,
                                      [HK_KEY_PAIR] = HK_INT64,
                                      [HK_KEY_BYTES] = HK_BYTES};
    return dtypes[table->key];
}

static bool is_empty_list(const hkpy_array *array) { return array->shape.axes == 1 && array->count == 0; }

size_t hkpy_key_count(const hkpy_table *table, const hkpy_array *keys) {
    return table->key == HK_KEY_PAIR ? keys->count / 2 : keys->count;
}

hkpy_array *hkpy_take_keys(const hkpy_table *table, PyObject *value, const char *name, hkpy_shape *batch) {
    hkpy_array *keys = hkpy_take(value, name, key_dtype(table), HKPY_KEYS);
    if (!keys) return NULL;
    hkpy_copy_shape(batch, &keys->shape);
    if (table->key != HK_KEY_PAIR || is_empty_list(keys)) return keys;
    if (batch->axes > 0 && batch->length[--batch->axes] == 2) return keys;
    hkpy_shape expected = keys->shape;
    if (expected.axes > 1) expected.axes--;
    expected.length[expected.axes++] = 2;
    hkpy_check_shape(keys, &expected);
    hkpy_drop(keys);
    return NULL;
}

const hkpy_shape *hkpy_row_shape(const hkpy_table *table, const hkpy_shape *batch, hkpy_shape *rows) {
    hkpy_copy_shape(rows, batch);
    if (table->dim) rows->length[rows->axes++] = (Py_ssize_t)table->dim;
    return rows;
}

hkpy_array *hkpy_empty_keys(const hkpy_table *table, const hkpy_array *like, size_t count) {
    return hkpy_empty(like, &(hkpy_shape){table->key == HK_KEY_PAIR ? 2 : 1, {(Py_ssize_t)count, 2}}, key_dtype(table));
}

hkpy_array *hkpy_empty_rows(const hkpy_table *table, const hkpy_array *like, size_t count) {
    hkpy_shape shape;
    return hkpy_empty(like, hkpy_row_shape(table, &(hkpy_shape){1, {(Py_ssize_t)count}}, &shape), table->dtype);
}

hkpy_table *hkpy_table_of(PyObject *const *args, Py_ssize_t count, Py_ssize_t expected) {
    hkpy_table *table;
    return hkpy_check_count(count, expected) && hkpy_parse_table(args[0], &table) ? table : NULL;
}

bool hkpy_grow_strings(hkpy_array *array) {
    return array->dtype != HK_BYTES || hkpy_reserve_strings(array, hkpy_with_margin(array->strings.size));
}

static bool reserve_at_least(hkpy_array *array, size_t bytes) {
    return array->dtype != HK_BYTES || bytes <= array->strings.size || hkpy_reserve_strings(array, bytes);
}

/* A lookup whose bytes rows do not fit is made again. So it gets room for rows like the last one's, within reason. */
static void expect_rows(const hkpy_table *table, hkpy_array *rows) {
    enum { MOST_GUESSED = 256 << 20 };
    size_t guess = hk_size_mul(rows->count, table->bytes_per_row);
    if (guess && guess <= MOST_GUESSED && !reserve_at_least(rows, guess + guess / 4)) PyErr_Clear();
}

static bool look_up(hkpy_table *table, hkpy_array *keys, hkpy_array *rows, hkpy_array *found, const void *fill) {
    for (expect_rows(table, rows);;) {
        hkpy_call call;
        if (!HKPY_BEGIN(&call, table, rows, keys, found)) return false;
        hk_status status =
            hk_table_get(table->table, keys->data, found->count, rows->data, found->data, fill, call.stream);
        if (!hkpy_end(&call, status == HK_ESPACE ? HK_OK : status)) return false;
        if (status == HK_OK) break;
        if (!hkpy_grow_strings(rows)) return false;
    }
    if (rows->dtype == HK_BYTES && rows->count) table->bytes_per_row = hk_ceil_div(rows->strings.size, rows->count);
    return true;
}

bool hkpy_take_lookup(const hkpy_table *table, PyObject *const *args, hkpy_lookup *lookup) {
    *lookup = (hkpy_lookup){0};
    PyObject *out = args[2];
    if (table->dtype != HK_BYTES && !hkpy_store_number(args[1], "default", table->dtype, HKPY_ROUNDED, &lookup->fill))
        return false;
    if (table->dtype == HK_BYTES && out != Py_None) {
        PyErr_Format(PyExc_TypeError, "out is given; expected None, since the table's rows are bytes");
        return false;
    }
    hkpy_shape batch, shape;
    hkpy_array *keys = lookup->keys = hkpy_take_keys(table, args[0], "keys", &batch);
    if (!keys) return false;
    hkpy_row_shape(table, &batch, &shape);
    hkpy_array *rows = lookup->rows = out == Py_None ? hkpy_empty(keys, &shape, table->dtype)
                                                     : hkpy_take_output(out, "out", &shape, table->dtype, keys);
    if (rows && out == Py_None) rows->name = "keys"; /* It is where the keys are. */
    return rows && (lookup->found = hkpy_empty(out == Py_None ? keys : rows, &batch, HK_BOOL));
}

/* get(table, keys, default, out) */
static PyObject *get(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 4);
    if (!table) return NULL;
    hkpy_lookup a;
    bool done =
        hkpy_take_lookup(table, args + 1, &a) && look_up(table, a.keys, a.rows, a.found, a.fill ? &a.fill : NULL);
    PyObject *result = done ? hkpy_result_pair(a.rows, a.found) : NULL;
    hkpy_drop_lookup(&a);
    return result;
}

typedef hk_status mask_call(hk_table *table, const void *keys, size_t n, uint8_t *mask, hk_stream stream);

static PyObject *make_mask(mask_call *function, PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 2);
    hkpy_shape batch;
    hkpy_array *keys = table ? hkpy_take_keys(table, args[1], "keys", &batch) : NULL;
    hkpy_array *mask = keys ? hkpy_empty(keys, &batch, HK_BOOL) : NULL;
    hkpy_call call;
    bool done = mask && HKPY_BEGIN(&call, table, keys, mask) &&
                hkpy_end(&call, function(table->table, keys->data, mask->count, mask->data, call.stream));
    PyObject *result = done ? hkpy_result(mask) : NULL;
    hkpy_drop(keys);
    hkpy_drop(mask);
    return result;
}

static PyObject *contains(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return make_mask(hk_table_contains, args, count);
}

static PyObject *delete_keys(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return make_mask(hk_table_delete, args, count);
}

bool hkpy_check_rows(const hkpy_table *table, const hkpy_array *keys, const hkpy_array *rows, const hkpy_shape *batch) {
    hkpy_shape shape;
    return (keys->count == 0 && is_empty_list(rows)) || hkpy_check_shape(rows, hkpy_row_shape(table, batch, &shape));
}

hk_status hkpy_name_entities(hk_table *table, const hkpy_array *texts) {
    if (!texts) return HK_OK;
    int64_t *ids;
    HK_TRY(hk_malloc(texts->count, sizeof *ids, &ids));
    hk_status status = hk_table_name_entities(table, &texts->strings, texts->count, ids);
    free(ids);
    return status;
}

typedef hk_status write_call(hk_table *table, const void *keys, size_t n, const void *rows,
                             const hk_write_options *options, hk_stream stream);

typedef struct {
    hkpy_array *keys, *rows, *texts;
    hkpy_array *stored, *evicted_keys, *evicted_rows; /* NULL unless wanted */
} write_arrays;

static bool make_write(write_call *function, hkpy_table *table, const write_arrays *a, hk_write_options options) {
    options.stored = hkpy_data(a->stored);
    options.evicted_keys = hkpy_data(a->evicted_keys);
    options.evicted_rows = hkpy_data(a->evicted_rows);
    for (;;) {
        size_t n = hkpy_key_count(table, a->keys), evicted = n;
        options.evicted = a->evicted_keys ? &evicted : NULL;
        hkpy_call call;
        if (!HKPY_BEGIN(&call, table, a->keys, a->rows, a->stored, a->evicted_keys, a->evicted_rows)) return false;
        hk_status status = hkpy_name_entities(table->table, a->texts);
        if (status == HK_OK) status = function(table->table, a->keys->data, n, a->rows->data, &options, call.stream);
        /* Other writers may have made a bounded table forget them meanwhile. The write stands, whatever this gives. */
        if (status == HK_OK && a->texts && hk_table_describe(table->table)->capacity)
            (void)hkpy_name_entities(table->table, a->texts);
        if (!a->evicted_keys) return hkpy_end(&call, status);
        if (!hkpy_end(&call, status == HK_ESPACE ? HK_OK : status)) return false;
        if (status == HK_OK) {
            hkpy_shorten(a->evicted_keys, evicted);
            hkpy_shorten(a->evicted_rows, evicted);
            return true;
        }
        if (!hkpy_grow_strings(a->evicted_keys) || !hkpy_grow_strings(a->evicted_rows)) return false;
    }
}

/* What leaves is likely to be about as long as what comes. */
static bool make_room_for_evicted(const hkpy_table *table, write_arrays *a) {
    size_t n = hkpy_key_count(table, a->keys);
    return (a->evicted_keys = hkpy_empty_keys(table, a->keys, n)) &&
           (a->evicted_rows = hkpy_empty_rows(table, a->rows, n)) &&
           reserve_at_least(a->evicted_keys, hkpy_with_margin(a->keys->strings.size)) &&
           reserve_at_least(a->evicted_rows, hkpy_with_margin(a->rows->strings.size));
}

static PyObject *write_result(const write_arrays *a) {
    if (!a->evicted_keys) return a->stored ? hkpy_result(a->stored) : Py_NewRef(Py_None);
    PyObject *evicted = hkpy_result_pair(a->evicted_keys, a->evicted_rows);
    if (!evicted || !a->stored) return evicted;
    PyObject *result =
        Py_BuildValue("NOO", hkpy_result(a->stored), PyTuple_GetItem(evicted, 0), PyTuple_GetItem(evicted, 1));
    Py_DECREF(evicted);
    return result;
}

/* (table, keys, rows, the texts behind the keys' entities or None, the call's own flag, with the mask, with the
 * evicted) */
static PyObject *write_rows(write_call *function, PyObject *const *args, Py_ssize_t count) {
    hkpy_table *table = hkpy_table_of(args, count, 7);
    hkpy_shape batch;
    write_arrays a = {0};
    if (!table || !hkpy_parse_array(args[3], &a.texts)) return NULL;
    hk_write_options options = {.size = sizeof options};
    *(function == hk_table_put_with ? &options.keep_existing : &options.insert) = args[4] == Py_True;
    bool done = (a.keys = hkpy_take_keys(table, args[1], "keys", &batch)) &&
                (a.rows = hkpy_take(args[2], "rows", table->dtype, HKPY_ROUNDED)) &&
                hkpy_check_rows(table, a.keys, a.rows, &batch) &&
                (args[5] != Py_True || (a.stored = hkpy_empty(a.keys, &batch, HK_BOOL))) &&
                (args[6] != Py_True || make_room_for_evicted(table, &a)) && make_write(function, table, &a, options);
    PyObject *result = done ? write_result(&a) : NULL;
    hkpy_drop(a.keys);
    hkpy_drop(a.rows);
    hkpy_drop(a.stored);
    hkpy_drop(a.evicted_keys);
    hkpy_drop(a.evicted_rows);
    return result;
}

static PyObject *put(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return write_rows(hk_table_put_with, args, count);
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return write_rows(hk_table_add_with, args, count);
}

typedef struct {
    size_t keys, key_bytes, row_bytes;
} item_sizes;

/* Gives NULL with no exception, and larger sizes, if those were too small. */
static PyObject *try_items(hkpy_table *table, const hkpy_array *like, item_sizes *sizes, hkpy_query *query,
                           const void *context) {
    hkpy_array *keys = hkpy_empty_keys(table, like, sizes->keys);
    hkpy_array *rows = keys ? hkpy_empty_rows(table, like, sizes->keys) : NULL;
    PyObject *result = NULL;
    hkpy_call call;
    if (rows && reserve_at_least(keys, sizes->key_bytes) && reserve_at_least(rows, sizes->row_bytes) &&
        HKPY_BEGIN(&call, table, keys, rows)) {
        size_t n = sizes->keys;
        hk_status status = query(context, table->table, keys->data, rows->data, &n, call.stream);
        if (hkpy_end(&call, status == HK_ESPACE ? HK_OK : status) && status == HK_OK && n <= sizes->keys) {
            hkpy_shorten(keys, n);
            hkpy_shorten(rows, n);
            result = hkpy_result_pair(keys, rows);
        }
        *sizes = (item_sizes){n > sizes->keys ? hkpy_with_margin(n) : sizes->keys, hkpy_with_margin(keys->strings.size),
                              hkpy_with_margin(rows->strings.size)};
    }
    hkpy_drop(keys);
    hkpy_drop(rows);
    return result;
}

PyObject *hkpy_query_items(hkpy_table *table, const hkpy_array *like, size_t most, hkpy_query *query,
                           const void *context) {
    size_t stored = 0;
    hkpy_call call;
    if (!HKPY_BEGIN(&call, table, like) ||
        !hkpy_end(&call, hk_table_items(table->table, NULL, NULL, &stored, call.stream)))
        return NULL;
    item_sizes sizes = {.keys = hk_min(stored, most)};
    PyObject *result = NULL;
    while (!result && !PyErr_Occurred()) result = try_items(table, like, &sizes, query, context);
    return result;
}

static hk_status all_items(const void *Py_UNUSED(context), hk_table *table, void *keys, void *rows, size_t *n,
                           hk_stream stream) {
    return hk_table_items(table, keys, rows, n, stream);
}

static PyObject *items(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    hkpy_array *like;
    if (!PyArg_ParseTuple(args, "O&O&", hkpy_parse_table, &table, hkpy_parse_array, &like)) return NULL;
    return hkpy_query_items(table, like, SIZE_MAX, all_items, NULL);
}

static PyObject *reserve(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    Py_ssize_t n;
    hkpy_call call;
    if (!PyArg_ParseTuple(args, "O&n", hkpy_parse_table, &table, &n) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, hk_table_reserve(table->table, (size_t)n)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *sync_table(PyObject *Py_UNUSED(module), PyObject *object) {
    hkpy_table *table;
    hkpy_call call;
    if (!hkpy_parse_table(object, &table) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, hk_table_sync(table->table)))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *object) {
    hkpy_table *table;
    hk_table_stats s = {.size = sizeof s};
    hkpy_call call;
    if (!hkpy_parse_table(object, &table) || !HKPY_BEGIN(&call, table, NULL) ||
        !hkpy_end(&call, hk_table_measure(table->table, &s)))
        return NULL;
    return Py_BuildValue("{snsnsnsnsKsKsKsKsKsn}", "keys", s.keys, "capacity", s.capacity, "memory_bytes",
                         s.memory_bytes, "string_bytes", s.string_bytes, "rebuilds", (unsigned long long)s.rebuilds,
                         "resident_calls", (unsigned long long)s.resident_calls, "hits", (unsigned long long)s.hits,
                         "misses", (unsigned long long)s.misses, "evictions", (unsigned long long)s.evictions,
                         "host_bytes", s.host_bytes);
}

static PyObject *entity_ids(PyObject *Py_UNUSED(module), PyObject *object) {
    hkpy_array *texts = hkpy_take(object, "entities", HK_BYTES, HKPY_EXACT);
    hkpy_array *ids = texts ? hkpy_empty(NULL, &texts->shape, HK_INT64) : NULL;
    for (size_t i = 0; ids && i < ids->count; i++) {
        const int64_t *bounds = &texts->strings.offsets[i];
        ((int64_t *)ids->data)[i] =
            hk_entity_id((char *)texts->strings.data + bounds[0], (size_t)(bounds[1] - bounds[0]));
    }
    PyObject *result = ids ? hkpy_result(ids) : NULL;
    hkpy_drop(texts);
    hkpy_drop(ids);
    return result;
}

static bool look_up_names(hkpy_table *table, const hkpy_array *ids, hkpy_array *texts, hkpy_array *found) {
    for (;;) {
        hkpy_call call;
        if (!HKPY_BEGIN(&call, table, NULL)) return false;
        hk_status status = hk_table_entity_names(table->table, ids->data, ids->count, &texts->strings, found->data);
        if (status != HK_ESPACE) return hkpy_end(&call, status);
        if (!hkpy_end(&call, HK_OK) || !hkpy_grow_strings(texts)) return false;
    }
}

/* (table, an int64 Array in host memory) */
static PyObject *entity_names(PyObject *Py_UNUSED(module), PyObject *args) {
    hkpy_table *table;
    hkpy_array *ids;
    if (!PyArg_ParseTuple(args, "O&O&", hkpy_parse_table, &table, hkpy_parse_array, &ids)) return NULL;
    hkpy_array *texts = hkpy_empty(NULL, &ids->shape, HK_BYTES);
    hkpy_array *found = texts ? hkpy_empty(NULL, &ids->shape, HK_BOOL) : NULL;
    PyObject *result = found && look_up_names(table, ids, texts, found) ? hkpy_result_pair(texts, found) : NULL;
    hkpy_drop(texts);
    hkpy_drop(found);
    return result;
}

PyMethodDef hkpy_table_functions[] = {
    {"get", HKPY_FAST(get), NULL},
    {"contains", HKPY_FAST(contains), NULL},
    {"delete", HKPY_FAST(delete_keys), NULL},
    {"put", HKPY_FAST(put), NULL},
    {"add", HKPY_FAST(add), NULL},
    {"items", items, METH_VARARGS, NULL},
    {"reserve", reserve, METH_VARARGS, NULL},
    {"sync", sync_table, METH_O, NULL},
    {"stats", stats, METH_O, NULL},
    {"entity_ids", entity_ids, METH_O, NULL},
    {"entity_names", entity_names, METH_VARARGS, NULL},
    {0},
};

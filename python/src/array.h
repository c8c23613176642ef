/* What the files behind _core.Array share. */
#ifndef HKPY_ARRAY_H
#define HKPY_ARRAY_H

#include "binding.h"

/* What the extension calls in the package, and the names of a Kind's methods. */
typedef struct {
    PyObject *kind_of, *convert, *check_output, *numpy_kind, *ndarray, *numpy_empty;
    PyObject *numpy_dtypes[HK_BOOL + 1];
    bool knows_ndarray; /* This NumPy's arrays are as ndarray.h has them. */
    PyObject *empty, *export, *stream, *finish, *exchange, *mutable, *is_neg;
    PyObject *dtype_names[HK_BOOL + 1];
} hkpy_package;
extern hkpy_package hkpy;

extern PyTypeObject *hkpy_array_type, *hkpy_table_type;
extern PyType_Spec hkpy_array_spec, hkpy_table_spec;

hkpy_array *hkpy_new_array(void);
size_t hkpy_count(const hkpy_shape *shape);
PyObject *hkpy_shape_tuple(const hkpy_shape *shape);

typedef enum { HKPY_INPUT, HKPY_STRIDED_INPUT, HKPY_OUTPUT } hkpy_role;

/* hkpy_take in two steps. The second takes over its argument, and copies it if it is strided. */
hkpy_array *hkpy_take_strided(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule);
hkpy_array *hkpy_packed(hkpy_array *array);

/* These two give NULL with no exception if `value` needs converting first. */
hkpy_array *hkpy_view(PyObject *value, hkpy_role role);
hkpy_array *hkpy_from_list(PyObject *value, const char *name, hk_dtype dtype, hkpy_rule rule);

/* Nested lists of bytes. */
PyObject *hkpy_strings_to_list(const hkpy_array *array);

/* Between host Arrays of one shape. */
bool hkpy_convert(hkpy_array *to, const hkpy_array *from, const char *name, hkpy_rule rule);

#endif

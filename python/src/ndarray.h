/* The start of an array of NumPy 1 and 2, which is part of their ABI. Reading it takes a fraction of the time of the
 * buffer protocol, and building needs no NumPy. */
#ifndef HKPY_NDARRAY_H
#define HKPY_NDARRAY_H

#include "binding.h"

enum { NP_WRITEABLE = 0x400 };

typedef struct {
    PyObject ob_base;
    char *data;
    int ndim;
    const Py_ssize_t *shape, *strides; /* Strides count bytes. */
    PyObject *base, *dtype;
    int flags; /* Negative if writing would draw a warning. */
} np_array;

#endif

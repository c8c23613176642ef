/* The module hotkeel._core. hotkeel/_core.pyi describes its functions. */
#include "array.h"

hkpy_package hkpy;

extern PyMethodDef hkpy_array_functions[];
extern PyMethodDef hkpy_client_functions[];
extern PyMethodDef hkpy_handle_functions[];
extern PyMethodDef hkpy_ordered_functions[];
extern PyMethodDef hkpy_pool_functions[];
extern PyMethodDef hkpy_scan_functions[];
extern PyMethodDef hkpy_table_functions[];
extern PyMethodDef hkpy_topk_functions[];

static PyMethodDef *const features[] = {
    hkpy_array_functions, hkpy_client_functions, hkpy_handle_functions, hkpy_ordered_functions,
    hkpy_pool_functions,  hkpy_scan_functions,   hkpy_table_functions,  hkpy_topk_functions,
};

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *dtypes;
    int numpy_release;
    if (!PyArg_ParseTuple(args, "OOOOOOO!i", &hkpy.kind_of, &hkpy.convert, &hkpy.check_output, &hkpy.numpy_kind,
                          &hkpy.ndarray, &hkpy.numpy_empty, &PyDict_Type, &dtypes, &numpy_release))
        return NULL;
    hkpy.knows_ndarray = numpy_release <= 2;
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_BOOL; dtype++)
        hkpy.numpy_dtypes[dtype] = PyDict_GetItem(dtypes, hkpy.dtype_names[dtype]);
    Py_INCREF(args); /* Keeps them all for the life of the process. */
    Py_RETURN_NONE;
}

static bool make_names(void) {
    hkpy.dtype_names[HK_DTYPE_DEFAULT] = Py_NewRef(Py_None);
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_BOOL; dtype++)
        if (!(hkpy.dtype_names[dtype] = PyUnicode_InternFromString(hk_dtype_name(dtype)))) return false;
#define INTERN(name) (hkpy.name = PyUnicode_InternFromString(#name))
    return INTERN(empty) && INTERN(export) && INTERN(stream) && INTERN(finish) && INTERN(exchange) && INTERN(mutable) &&
           INTERN(is_neg);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    return (*type = (PyTypeObject *)PyType_FromSpec(spec)) && PyModule_AddType(module, *type) == 0;
}

static bool fill(PyObject *module) {
    for (size_t i = 0; i < HK_COUNT(features); i++)
        if (PyModule_AddFunctions(module, features[i]) != 0) return false;
    hkpy_error = PyErr_NewExceptionWithDoc(
        "hotkeel.Error", "A missing or failed GPU, a damaged snapshot, a closed table, or a limit passed.", NULL, NULL);
    return hkpy_error && PyModule_AddObjectRef(module, "Error", hkpy_error) == 0 && make_names() &&
           add_type(module, &hkpy_array_spec, &hkpy_array_type) &&
           add_type(module, &hkpy_table_spec, &hkpy_table_type) &&
           PyModule_AddStringConstant(module, "VERSION", HK_VERSION) == 0 &&
           PyModule_AddIntConstant(module, "MAX_AXES", HKPY_MAX_AXES) == 0 &&
           PyModule_AddIntConstant(module, "EXACT", HKPY_EXACT) == 0 &&
           PyModule_AddIntConstant(module, "ROUNDED", HKPY_ROUNDED) == 0 &&
           PyModule_AddIntConstant(module, "KEYS", HKPY_KEYS) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"attach", attach, METH_VARARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "hotkeel._core", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module)) Py_CLEAR(module);
    return module;
}

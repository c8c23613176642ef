/* The module hotkeel.cluster._native. hotkeel/cluster/_native.pyi describes its functions. */
#include "cluster.h"

extern PyMethodDef hkpy_collective_functions[];
extern PyMethodDef hkpy_job_functions[];
extern PyMethodDef hkpy_sharded_functions[];

static PyMethodDef *const features[] = {hkpy_collective_functions, hkpy_job_functions, hkpy_sharded_functions};

static bool fill(PyObject *module) {
    for (size_t i = 0; i < HK_COUNT(features); i++)
        if (PyModule_AddFunctions(module, features[i]) != 0) return false;
    return (hkpy_request_type = (PyTypeObject *)PyType_FromSpec(&hkpy_request_spec)) &&
           (hkpy_memory_type = (PyTypeObject *)PyType_FromSpec(&hkpy_memory_spec)) &&
           PyModule_AddType(module, hkpy_request_type) == 0;
}

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "hotkeel.cluster._native", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module)) Py_CLEAR(module);
    return module;
}

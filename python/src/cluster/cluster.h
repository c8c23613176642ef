/* What the files of hotkeel.cluster._native share. It uses hotkeel._core's arrays, calls and copy of the library.
 * A feature is one file with a PyMethodDef table, listed in module.c. */
#ifndef HKPY_CLUSTER_H
#define HKPY_CLUSTER_H

#include "../binding.h"
#include "hotkeel_cluster.h"

/* Joins the job, unless that has been done. Every function begins with it. */
bool hkpy_join(void);

/* A _native.Request, which keeps `kept` alive for as long as the library may use it, even if it is dropped.
 * A NULL request gives None. */
PyObject *hkpy_request(hk_request *request, PyObject *kept);
/* A call can fail after it has started its request, which is then dropped in the usual way. */
PyObject *hkpy_request_or_error(bool succeeded, hk_request *request, PyObject *kept);
/* Lets go of the arrays of dropped requests that have finished. */
void hkpy_land_orphans(void);

extern PyTypeObject *hkpy_request_type, *hkpy_memory_type;
extern PyType_Spec hkpy_request_spec, hkpy_memory_spec;

/* Makes a call on no arrays, without the GIL. */
#define HKPY_PLAIN(call, function) (hkpy_begin(call, NULL, NULL, 0) && hkpy_end(call, function))

#endif

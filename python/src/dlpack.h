/* The parts of DLPack's ABI, major version 1, that a consumer reads. Debian's header predates versioned capsules. */
#ifndef HKPY_DLPACK_H
#define HKPY_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_READ_ONLY = 1, DL_IS_COPIED = 2 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

typedef struct {
    char *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* Strides count elements; NULL is row-major. */
    uint64_t byte_offset;
} dl_tensor;

/* Takes the struct that it is in. May be NULL. */
typedef void dl_deleter(void *managed);

/* In a capsule named "dltensor". */
typedef struct {
    dl_tensor tensor;
    void *manager;
    dl_deleter *deleter;
} dl_unversioned;

/* In a capsule named "dltensor_versioned". */
typedef struct {
    uint32_t major, minor;
    void *manager;
    dl_deleter *deleter;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* In a capsule named "dlpack_exchange_api". The functions give 0, or set a Python exception. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_owned, *import_owned;
    int (*borrow)(void *object, dl_tensor *tensor); /* May be NULL. */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dl_exchange;

#endif

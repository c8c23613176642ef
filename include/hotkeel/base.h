/* Types that every hotkeel call shares. Include <hotkeel.h>, which explains them. */
#ifndef HOTKEEL_BASE_H
#define HOTKEEL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HK_VERSION "0.1.0"

#ifdef __cplusplus
#define HK_API extern "C" __attribute__((visibility("default")))
#else
#define HK_API extern __attribute__((visibility("default")))
#endif

typedef enum {
    HK_OK = 0,
    HK_EINVAL,   /* A wrong argument, or a call that cannot be captured in a CUDA graph. */
    HK_ENOMEM,   /* Out of host or GPU memory. */
    HK_ESPACE,   /* The caller's output is too small; the call has said how much it needs. */
    HK_ELIMIT,   /* Past a stated limit. */
    HK_EIO,      /* A file or a connection failed; errno says why. */
    HK_EFORMAT,  /* Not a hotkeel file, or truncated, damaged or from a later release. */
    HK_EDEVICE,  /* No such GPU, or CUDA failed. */
    HK_ETIMEOUT, /* The GPU or the server did not answer. The outcome of a write is unknown. */
} hk_status;

/* The cause of this thread's latest failure, in one line. It lasts until the thread's next hotkeel call. */
HK_API const char *hk_last_error(void);

typedef enum {
    HK_DTYPE_DEFAULT = 0, /* Each call says what this means. */
    HK_UINT8,
    HK_INT32,
    HK_UINT32,
    HK_INT64,
    HK_UINT64,
    HK_FLOAT16,
    HK_BFLOAT16,
    HK_FLOAT32,
    HK_FLOAT64,
    HK_BYTES, /* A table's rows only: strings of any length, passed as hk_bytes. */
    HK_BOOL,  /* Input to a scan or a reduction only: one byte, 0 or 1. */
} hk_dtype;

/* "uint8", "float32" and so on; NULL for HK_DTYPE_DEFAULT and for a value that is no dtype. */
HK_API const char *hk_dtype_name(hk_dtype dtype);
/* Bytes in one element; 0 for HK_BYTES and wherever hk_dtype_name gives NULL. */
HK_API size_t hk_dtype_bytes(hk_dtype dtype);

/* A cudaStream_t, with NULL for CUDA's default stream, or HK_HOST.
 * Given a CUDA stream, a call looks up where each array lives. HK_HOST promises that all of them are in host memory:
 * it saves the lookup, and never starts CUDA. */
typedef void *hk_stream;
#define HK_HOST ((hk_stream)(intptr_t)-1)

typedef struct hk_table hk_table;

/* A device is a CUDA ordinal, or HK_CPU. */
enum { HK_CPU = -1 };

/* Turns "cpu", "cuda", "cuda:N" or "auto" (also NULL) into a device. "auto" is what HOTKEEL_DEVICE names, else the
 * first GPU if one is usable, else the CPU. HK_EDEVICE: the GPU asked for is not there; the message says why. */
HK_API hk_status hk_device_find(const char *name, int *device);

typedef struct {
    char name[128];
    size_t memory_bytes;
    int processors; /* Multiprocessors of a GPU; threads that the CPU back end uses. */
} hk_device_info;
HK_API hk_status hk_device_describe(int device, hk_device_info *info);

/* Waits for `stream` of `device`, then reports any new fault of an array function there (HK_EINVAL). */
HK_API hk_status hk_sync(int device, hk_stream stream);

#endif

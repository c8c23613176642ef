/* Memory, streams and events, the same on the CPU and on a GPU. Nothing above this header names a CUDA type. */
#ifndef HK_DEVICE_DEVICE_H
#define HK_DEVICE_DEVICE_H

#include "base/base.h"

enum { HK_MAX_GPUS = 64 };

/* Picks a feature's table of back-end functions: `name`_cpu or `name`_cuda. */
#ifdef HK_WITH_CUDA
#define HK_BACKEND(device, name) ((device) == HK_CPU ? &name##_cpu : &name##_cuda)
#else
#define HK_BACKEND(device, name) ((void)(device), &name##_cpu)
#endif

/* Where work is queued. The CPU ignores the stream, and works before it returns. */
typedef struct {
    int device;
    hk_stream stream;
} hk_queue;

typedef void *hk_event;

/* What hk_device_enter changed in the calling thread. */
typedef struct {
    int device, outer_capture_mode;
    bool pushed_context;
} hk_scope;

/* One device's runtime. Apart from the first four, call these between hk_device_enter and hk_device_leave. */
typedef struct {
    hk_status (*describe)(int device, hk_device_info *info);
    int (*locate)(const void *array, hk_stream stream);
    hk_status (*enter)(hk_scope *scope);
    void (*leave)(const hk_scope *scope);

    /* Long-lived memory, zeroed when alloc returns and aligned to 256 bytes. `out` is the address of a pointer.
     * Freeing GPU memory waits for the whole device, which the resident kernel's reads rely on. Every free accepts
     * NULL. */
    hk_status (*alloc)(size_t bytes, void *out);
    void (*free)(void *memory, size_t bytes);
    /* The same for host memory that kernels can reach at the same address. */
    hk_status (*alloc_mapped)(size_t bytes, void *out);
    void (*free_mapped)(void *memory, size_t bytes);
    /* Host memory that kernels read at random, however large it is. Not zeroed. */
    hk_status (*alloc_spill)(size_t bytes, void *out);
    void (*free_spill)(void *memory, size_t bytes);
    /* Whether all of a host array is mapped memory, whoever pinned it. */
    bool (*is_mapped)(const void *array, size_t bytes);
    /* Memory for one call, not zeroed, in stream order. Never waits, and can be captured in a graph. */
    hk_status (*alloc_scratch)(hk_queue queue, size_t bytes, void *out);
    void (*free_scratch)(hk_queue queue, void *memory);

    /* In stream order. Host memory that is not mapped has been read, or written, when copy returns. */
    hk_status (*copy)(hk_queue queue, void *to, const void *from, size_t bytes);
    hk_status (*fill)(hk_queue queue, void *to, int byte, size_t bytes);

    /* Our streams never wait for the default stream, and have the highest priority. */
    hk_status (*stream_create)(hk_stream *stream);
    void (*stream_destroy)(hk_stream stream);
    hk_status (*stream_wait)(hk_stream stream);
    hk_status (*stream_error)(hk_stream stream); /* without waiting */
    hk_status (*stream_follow)(hk_stream stream, hk_event event);
    bool (*stream_is_capturing)(hk_stream stream);

    hk_status (*event_create)(bool timed, hk_event *event);
    void (*event_destroy)(hk_event event);
    hk_status (*event_record)(hk_event event, hk_stream stream);
    hk_status (*event_wait)(hk_event event);
    hk_status (*event_elapsed_us)(hk_event start, hk_event end, double *us);
} hk_runtime;

/* Enlarges what the CPU's alloc gave, by moving its pages. `memory` is the address of the pointer. False, with nothing
 * changed, if it is too small for that or there is no memory. */
HK_EXTERN bool hk_host_extend(void *memory, size_t bytes, size_t more_bytes);

HK_EXTERN const hk_runtime hk_runtime_cpu, hk_runtime_cuda;
static inline const hk_runtime *hk_runtime_of(int device) { return HK_BACKEND(device, hk_runtime); }

/* The device that holds `array`. HK_CPU for NULL, for pinned memory, and for anything when the stream is HK_HOST. */
HK_EXTERN int hk_locate(const void *array, hk_stream stream);

/* Makes `device` the thread's own until hk_device_leave, and shields other threads' graph captures from our calls.
 * Scopes nest. HK_EDEVICE: a GPU, in the child of a process that had started CUDA. */
HK_EXTERN hk_status hk_device_enter(int device, hk_scope *scope);
HK_EXTERN void hk_device_leave(const hk_scope *scope);

/* How many of a GPU's multiprocessors the resident kernel is using, as a hint for kernels that need theirs whole. */
HK_EXTERN void hk_device_set_occupied(int gpu, unsigned multiprocessors);
HK_EXTERN unsigned hk_device_occupied(int gpu);

/* What only a kernel can see. It stores one of these in a mapped word, and the next call that waits reports it. */
typedef enum {
    HK_FAULT_NONE,
    HK_FAULT_OFFSETS,
    HK_FAULT_NAN_KEY,
    HK_FAULT_LONG_STRING,
    HK_FAULT_NO_SLOT,
    HK_FAULT_STALLED
} hk_fault;

/* The error for a fault; HK_OK for HK_FAULT_NONE. */
HK_EXTERN hk_status hk_fault_status(hk_fault fault);
/* Clears a fault word and returns its error. */
HK_EXTERN hk_status hk_fault_take(uint32_t *word);
/* This thread's word for faults of array functions on an entered device, which hk_sync reports. */
HK_EXTERN uint32_t *hk_device_fault_word(int device);
/* Takes a stall from that word, for a call that has waited for array functions. Wrong offsets are left for hk_sync. */
HK_EXTERN hk_status hk_stall_take(int device);

#endif

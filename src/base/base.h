/* What every file uses: errors, checked sizes, and the marks of code that both back ends compile. */
#ifndef HK_BASE_BASE_H
#define HK_BASE_BASE_H

#include "hotkeel.h"
#include <assert.h>
#include <stdalign.h>
#include <string.h>

#ifdef __CUDACC__
#define HK_HD static __host__ __device__ __forceinline__
#define HK_DEVICE static __device__ __forceinline__
#else
#define HK_HD static inline __attribute__((always_inline))
#endif

/* Inner names are exported too, for the cluster library of the same build alone. */
#define HK_EXTERN HK_API

#define HK_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the calling function if `call` fails. */
#define HK_TRY(call)                        \
    do {                                    \
        hk_status tried_ = (call);          \
        if (tried_ != HK_OK) return tried_; \
    } while (0)

/* Sets this thread's hk_last_error, keeps errno, and gives `status`. The arguments may include hk_last_error(). */
#define hk_fail(status, ...) (hk_set_error(__VA_ARGS__), (status))
HK_EXTERN void hk_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Copies a caller's option struct, which begins with its size, into `ours`, zeroing what the caller's release lacks.
 * `theirs` may be NULL. HK_EINVAL: the size is unset, or an option unknown to this release is set. */
HK_EXTERN hk_status hk_copy_options(void *ours, size_t our_size, const void *theirs);

/* malloc of count * each bytes, with an error for overflow or no memory. `out` is the address of a pointer. */
HK_EXTERN hk_status hk_malloc(size_t count, size_t each, void *out);

HK_EXTERN uint64_t hk_now_ns(void);

HK_HD size_t hk_min(size_t a, size_t b) { return a < b ? a : b; }
HK_HD size_t hk_max(size_t a, size_t b) { return a > b ? a : b; }
HK_HD size_t hk_ceil_div(size_t n, size_t unit) { return n / unit + (n % unit != 0); }
HK_HD size_t hk_round_up(size_t n, size_t unit) { return hk_ceil_div(n, unit) * unit; }

/* These stop at SIZE_MAX, which every allocator refuses. */
HK_HD size_t hk_size_add(size_t a, size_t b) { return a + b < a ? SIZE_MAX : a + b; }
HK_HD size_t hk_size_mul(size_t a, size_t b) { return b && a > SIZE_MAX / b ? SIZE_MAX : a * b; }

#endif

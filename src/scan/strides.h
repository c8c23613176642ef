/* An array whose elements are not neighbours: a slice, or a matrix that is transposed, mirrored or repeated. */
#ifndef HK_SCAN_STRIDES_H
#define HK_SCAN_STRIDES_H

#include "base/base.h"

/* Runs of elements that are `step` elements apart. A run of 0 is a contiguous array. */
typedef struct {
    size_t run;
    ptrdiff_t step, run_step;
} hk_strides;

/* How many elements from the first one element i lies. */
HK_HD ptrdiff_t hk_strided_place(hk_strides strides, size_t i) {
    if (!strides.run) return (ptrdiff_t)i;
    return (ptrdiff_t)(i / strides.run) * strides.run_step + (ptrdiff_t)(i % strides.run) * strides.step;
}

/* Copies `count` host elements of `width` bytes, from element `first` on, to contiguous memory. */
HK_EXTERN void hk_gather(void *to, const void *array, hk_strides strides, size_t width, size_t first, size_t count);

/* The same for the first `count`, on several threads. */
HK_EXTERN void hk_pack(void *to, const void *array, hk_strides strides, size_t width, size_t count);

#endif

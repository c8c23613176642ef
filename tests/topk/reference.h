/* Top-k by a stable sort, and a trial that holds the library to it. */
#ifndef HK_TESTS_TOPK_REFERENCE_H
#define HK_TESTS_TOPK_REFERENCE_H

#include "support/support.h"
#include "topk/topk.h"

typedef enum {
    ANY_BITS, /* For floats that includes NaNs and subnormals. */
    PACKED,
    ASCENDING,
    DESCENDING,
    EQUAL,
    FEW_VALUES,
    PERIODIC,
    SPECIALS, /* Zeros, infinities, NaNs and limits, of both signs. */
    MOSTLY_LOWEST,
    MOSTLY_HIGHEST,
    PATTERNS
} pattern;

typedef struct {
    hk_dtype dtype;
    size_t rows, length, k;
    size_t skew; /* Elements between the start of the allocation and the input. */
    pattern pattern;
    uint64_t seed;
    hk_topk_options options; /* With int64 lengths or offsets, in host memory; the trial moves and narrows them. */
    hk_topk_method method;
    bool no_values, no_indices, host_bounds, own_scratch;
} trial;

/* The input of a trial, skew included, in host memory that the caller frees. */
void *trial_input(const trial *t, size_t *bytes);
/* Checks outputs on the device against the input in host memory. */
void trial_check(const trial *t, const void *input, const void *values, const int64_t *indices);
void trial_run(const trial *t);

/* The bits of an element as a number that orders as top-k should: every 64-bit value fits, and NaN is highest. */
long double reference_number(hk_dtype dtype, const void *array, size_t i);

#endif

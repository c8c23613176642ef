/* Runs one scan or reduction on the device under test, and compares every result with a plain loop's. */
#ifndef HK_TESTS_SCAN_REFERENCE_H
#define HK_TESTS_SCAN_REFERENCE_H

#include "support/support.h"

typedef enum { WHOLE, LENGTH, OFFSETS64, OFFSETS32, HEADS, FORMS } segment_form;

typedef struct {
    uint64_t seed;
    size_t n, dim; /* A dim of 0 is 1. */
    hk_dtype dtype, out_dtype;
    hk_op op;
    bool reduce, exclusive, reverse, in_place;
    segment_form form;
    size_t length;          /* Of every segment with LENGTH; else a typical one. */
    const int64_t *offsets; /* Or NULL for random ones. */
    size_t segments;
    size_t shift; /* Elements between an aligned address and each array. */
} scan_case;

/* The inputs are such that no order of the arithmetic rounds, so floats too must match exactly. */
void check_case(scan_case c);

bool is_float(hk_dtype dtype);
double get_real(hk_dtype dtype, const void *array, size_t i);
void set_real(hk_dtype dtype, void *array, size_t i, double value);

/* Offsets that mix lengths around `length` with runs of empty segments, unless those are not allowed. Free them. */
int64_t *random_offsets(uint64_t seed, size_t n, size_t length, bool allow_empty, size_t *segments);

#endif

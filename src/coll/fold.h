/* Combining two arrays, element by element. */
#ifndef HK_COLL_FOLD_H
#define HK_COLL_FOLD_H

#include "device/isa.h"

/* out[i] = left[i] op right[i]. `out` may be either of them. */
typedef void hk_fold_loop(void *out, const void *left, const void *right, size_t bytes);

/* NULL where a dtype lacks an operator, and for the 16-bit floats. */
typedef struct {
    hk_fold_loop *of[HK_FLOAT64 + 1][HK_OP_XOR + 1];
    /* From a 16-bit float to float32, and back. */
    void (*widen)(float *out, const uint16_t *in, size_t count, hk_dtype dtype);
    void (*narrow)(uint16_t *out, const float *in, size_t count, hk_dtype dtype);
} hk_fold_table;
HK_ISA_DECLARE(const hk_fold_table, hk_folds);

#endif

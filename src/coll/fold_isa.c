#include "base/dtype.h"
#include "coll/fold.h"

#define FOLD(name, Type, expression)                                                 \
    static void name(void *out, const void *left, const void *right, size_t bytes) { \
        for (size_t i = 0; i < bytes / sizeof(Type); i++) {                          \
            Type a = ((const Type *)left)[i], b = ((const Type *)right)[i];          \
            ((Type *)out)[i] = (Type)(expression);                                   \
        }                                                                            \
    }

#define ARITHMETIC(name, Type)    \
    FOLD(sum_##name, Type, a + b) \
    FOLD(prod_##name, Type, (a * b))
#define ORDER(name, Type)                 \
    FOLD(min_##name, Type, b < a ? b : a) \
    FOLD(max_##name, Type, b > a ? b : a)
#define UNSIGNED(name, Type)        \
    ARITHMETIC(name, Type)          \
    ORDER(name, Type)               \
    FOLD(and_##name, Type, (a & b)) \
    FOLD(or_##name, Type, a | b)    \
    FOLD(xor_##name, Type, a ^ b)
#define REAL(name, Type)                                 \
    ARITHMETIC(name, Type)                               \
    FOLD(min_##name, Type, ((b < a) | (b != b)) ? b : a) \
    FOLD(max_##name, Type, ((b > a) | (b != b)) ? b : a)

UNSIGNED(u8, uint8_t)
UNSIGNED(u32, uint32_t)
UNSIGNED(u64, uint64_t)
ORDER(i32, int32_t)
ORDER(i64, int64_t)
REAL(f32, float)
REAL(f64, double)

static void widen(float *out, const uint16_t *in, size_t count, hk_dtype dtype) {
    if (dtype == HK_FLOAT16)
        for (size_t i = 0; i < count; i++) out[i] = hk_float16_to_float(in[i]);
    else
        for (size_t i = 0; i < count; i++) out[i] = hk_bfloat16_to_float(in[i]);
}

static void narrow(uint16_t *out, const float *in, size_t count, hk_dtype dtype) {
    if (dtype == HK_FLOAT16)
        for (size_t i = 0; i < count; i++) out[i] = hk_float_to_float16(in[i]);
    else
        for (size_t i = 0; i < count; i++) out[i] = hk_float_to_bfloat16(in[i]);
}

/* Signed integers differ from unsigned ones only in their order. */
#define INTEGER_ROW(bits, order) sum_##bits, prod_##bits, min_##order, max_##order, and_##bits, or_##bits, xor_##bits

const hk_fold_table HK_ISA_NAME(hk_folds) = {
    {
        [HK_UINT8] = {INTEGER_ROW(u8, u8)},
        [HK_INT32] = {INTEGER_ROW(u32, i32)},
        [HK_UINT32] = {INTEGER_ROW(u32, u32)},
        [HK_INT64] = {INTEGER_ROW(u64, i64)},
        [HK_UINT64] = {INTEGER_ROW(u64, u64)},
        [HK_FLOAT32] = {sum_f32, prod_f32, min_f32, max_f32},
        [HK_FLOAT64] = {sum_f64, prod_f64, min_f64, max_f64},
    },
    widen,
    narrow,
};

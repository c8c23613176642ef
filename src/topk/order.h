/* The order of top-k. Each number becomes an unsigned key of its own width, and the larger key is the better. */
#ifndef HK_TOPK_ORDER_H
#define HK_TOPK_ORDER_H

#include "base/dtype.h"

typedef struct {
    uint64_t magnitude, infinity, minus_zero; /* Bit patterns of a float; 0 for an integer. */
    uint64_t flip;                            /* The sign bit if there is one; inverted if the smallest are best. */
} hk_order;

static inline hk_order hk_order_of(hk_dtype dtype, bool smallest) {
    uint64_t sign = (uint64_t)1 << (8 * hk_dtype_bytes(dtype) - 1), infinity = 0;
    uint64_t flip = smallest ? sign | (sign - 1) : 0;
    if (dtype == HK_INT32 || dtype == HK_INT64 || hk_dtype_is_float(dtype)) flip ^= sign;
    if (hk_dtype_is_float(dtype)) hk_store_wide(dtype, &infinity, 0, hk_double_bits(__builtin_inf()));
    hk_order order = {infinity ? sign - 1 : 0, infinity, infinity ? sign : 0, flip};
    return order;
}

/* The bits of the number that pads a short row. */
static inline uint64_t hk_order_worst(hk_order order) {
    if (!order.infinity) return order.flip;
    return order.infinity | (order.flip & order.minus_zero);
}

#define HK_DEFINE_KEY(name, Bits, Signed)                                                         \
    HK_HD Bits name(hk_order order, Bits bits) {                                                  \
        Bits magnitude = (Bits)order.magnitude;                                                   \
        bits = (Bits)(bits & magnitude) > (Bits)order.infinity ? magnitude : bits;                \
        bits = bits == (Bits)order.minus_zero ? 0 : bits;                                         \
        return (Bits)(bits ^ (((Signed)bits >> (8 * sizeof bits - 1)) & magnitude) ^ order.flip); \
    }
HK_DEFINE_KEY(hk_order16, uint16_t, int16_t)
HK_DEFINE_KEY(hk_order32, uint32_t, int32_t)
HK_DEFINE_KEY(hk_order64, uint64_t, int64_t)
HK_HD uint8_t hk_order8(hk_order order, uint8_t bits) { return (uint8_t)(bits ^ order.flip); }

/* The key of element i of an array of `width` bytes an element. */
HK_HD uint64_t hk_order_at(hk_order order, size_t width, const void *array, size_t i) {
    switch (width) {
    case 1: return hk_order8(order, ((const uint8_t *)array)[i]);
    case 2: return hk_order16(order, ((const uint16_t *)array)[i]);
    case 4: return hk_order32(order, ((const uint32_t *)array)[i]);
    default: return hk_order64(order, ((const uint64_t *)array)[i]);
    }
}

#endif

/* Element types, and conversions of the 16-bit floats, which C lacks. */
#ifndef HK_BASE_DTYPE_H
#define HK_BASE_DTYPE_H

#include "base/base.h"

HK_HD bool hk_dtype_is_float(hk_dtype dtype) { return dtype >= HK_FLOAT16 && dtype <= HK_FLOAT64; }
HK_HD bool hk_dtype_is_number(hk_dtype dtype) { return dtype >= HK_UINT8 && dtype <= HK_FLOAT64; }

#define HK_BIT_CAST(name, To, From)    \
    HK_HD To name(From from) {         \
        To to;                         \
        memcpy(&to, &from, sizeof to); \
        return to;                     \
    }
HK_BIT_CAST(hk_float_bits, uint32_t, float)
HK_BIT_CAST(hk_bits_float, float, uint32_t)
HK_BIT_CAST(hk_double_bits, uint64_t, double)
HK_BIT_CAST(hk_bits_double, double, uint64_t)

HK_HD float hk_bfloat16_to_float(uint16_t bits) { return hk_bits_float((uint32_t)bits << 16); }

HK_HD uint16_t hk_float_to_bfloat16(float value) {
    uint32_t bits = hk_float_bits(value);
    return (uint16_t)(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

HK_HD float hk_float16_to_float(uint16_t bits) {
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16, magnitude = bits & 0x7fffu;
    if (magnitude < 0x400) return hk_bits_float(sign | hk_float_bits((float)magnitude * 0x1p-24f));
    return hk_bits_float(sign | ((magnitude << 13) + (magnitude < 0x7c00 ? 0x38000000u : 0x70000000u)));
}

HK_HD uint16_t hk_float_to_float16(float value) {
    uint32_t sign = hk_float_bits(value) >> 16 & 0x8000, magnitude = hk_float_bits(value) & 0x7fffffff;
    if (magnitude >= 0x47800000) return (uint16_t)(sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00));
    /* Next to 0.5 a float's last place is 2^-24, so the addition rounds a subnormal for us. */
    if (magnitude < 0x38800000) return (uint16_t)(sign | (hk_float_bits(hk_bits_float(magnitude) + 0.5f) & 0x7ff));
    return (uint16_t)(sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13);
}

/* Rounds to odd, so that going on to a 16-bit float gives what rounding once would. */
HK_HD float hk_double_to_odd_float(double value) {
    float nearest = (float)value;
    uint32_t bits = hk_float_bits(nearest);
    if (nearest == value || value != value || bits & 1) return nearest;
    return hk_bits_float((nearest > value) == (value > 0) ? bits - 1 : bits + 1);
}

/* Element i of an array, widened to 64 bits: a float becomes the bits of a double; int32 is sign-extended. */
HK_HD uint64_t hk_load_wide(hk_dtype dtype, const void *array, size_t i) {
    switch (dtype) {
    case HK_UINT8: return ((const uint8_t *)array)[i];
    case HK_INT32: return (uint64_t)(int64_t)((const int32_t *)array)[i];
    case HK_UINT32: return ((const uint32_t *)array)[i];
    case HK_FLOAT16: return hk_double_bits(hk_float16_to_float(((const uint16_t *)array)[i]));
    case HK_BFLOAT16: return hk_double_bits(hk_bfloat16_to_float(((const uint16_t *)array)[i]));
    case HK_FLOAT32: return hk_double_bits(((const float *)array)[i]);
    default: return ((const uint64_t *)array)[i];
    }
}

/* The reverse: floats round to nearest, once; integers wrap. */
HK_HD void hk_store_wide(hk_dtype dtype, void *array, size_t i, uint64_t wide) {
    double real = hk_bits_double(wide);
    switch (dtype) {
    case HK_UINT8: ((uint8_t *)array)[i] = (uint8_t)wide; break;
    case HK_INT32:
    case HK_UINT32: ((uint32_t *)array)[i] = (uint32_t)wide; break;
    case HK_FLOAT16: ((uint16_t *)array)[i] = hk_float_to_float16(hk_double_to_odd_float(real)); break;
    case HK_BFLOAT16: ((uint16_t *)array)[i] = hk_float_to_bfloat16(hk_double_to_odd_float(real)); break;
    case HK_FLOAT32: ((float *)array)[i] = (float)real; break;
    default: ((uint64_t *)array)[i] = wide;
    }
}

HK_HD uint64_t hk_add_wide(hk_dtype dtype, uint64_t a, uint64_t b) {
    return hk_dtype_is_float(dtype) ? hk_double_bits(hk_bits_double(a) + hk_bits_double(b)) : a + b;
}

#endif

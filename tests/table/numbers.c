#include "numbers.h"

#include <math.h>

typedef struct {
    int fraction_bits, bias;
} half_format;

static half_format format_of(hk_dtype dtype) {
    return dtype == HK_FLOAT16 ? (half_format){10, 15} : (half_format){7, 127};
}

static double half_value(half_format format, unsigned bits) {
    unsigned one = 1u << format.fraction_bits, fraction = bits % one;
    int exponent = (int)((bits & 0x7fff) / one);
    double size = exponent > 2 * format.bias ? (fraction ? NAN : INFINITY)
                  : exponent                 ? ldexp(one + fraction, exponent - format.bias - format.fraction_bits)
                                             : ldexp(fraction, 1 - format.bias - format.fraction_bits);
    return bits >> 15 ? -size : size;
}

static uint64_t half_bits(half_format format, double value) {
    double one = 1 << format.fraction_bits, size = fabs(value);
    int exponent = (int)fmin(fmax(logb(size), 1 - format.bias), format.bias);
    double bits = (exponent + format.bias - 1) * one + nearbyint(ldexp(size, format.fraction_bits - exponent));
    return (uint64_t)fmin(bits, (2 * format.bias + 1) * one) | (signbit(value) ? 0x8000 : 0);
}

void number_add(hk_dtype dtype, number *sum, const void *element) {
    union {
        uint64_t whole;
        float single;
        double real;
    } value = {0};
    memcpy(&value, element, hk_dtype_bytes(dtype));
    switch (dtype) {
    case HK_FLOAT16:
    case HK_BFLOAT16: sum->real += half_value(format_of(dtype), (unsigned)value.whole); break;
    case HK_FLOAT32: sum->real += value.single; break;
    case HK_FLOAT64: sum->real += value.real; break;
    default: sum->whole += value.whole;
    }
}

void number_store(hk_dtype dtype, number sum, void *element) {
    float single = (float)sum.real;
    if (dtype == HK_FLOAT16 || dtype == HK_BFLOAT16) sum.whole = half_bits(format_of(dtype), sum.real);
    const void *bits = dtype == HK_FLOAT32 ? (void *)&single : dtype == HK_FLOAT64 ? (void *)&sum.real : &sum.whole;
    memcpy(element, bits, hk_dtype_bytes(dtype));
}

void number_draw(hk_dtype dtype, uint64_t random, void *element) {
    double size = (double)((random >> 40) | 1 << 23) * 0x1p-23 * (1 << (random & 3));
    number_store(dtype, (number){random & 4 ? -size : size, random}, element);
}

bool number_is_float(hk_dtype dtype) { return dtype >= HK_FLOAT16 && dtype <= HK_FLOAT64; }
bool number_is_signed(hk_dtype dtype) { return dtype == HK_INT32 || dtype == HK_INT64; }

long double number_value(hk_dtype dtype, const void *element) {
    number read = {0};
    number_add(dtype, &read, element);
    if (number_is_float(dtype)) return read.real;
    if (!number_is_signed(dtype)) return read.whole;
    return dtype == HK_INT32 ? (int32_t)read.whole : (int64_t)read.whole;
}

void number_make_summable(hk_dtype dtype, uint64_t random, void *element) {
    size_t bytes = hk_dtype_bytes(dtype);
    if (dtype == HK_INT64 || dtype == HK_UINT64)
        number_store(dtype, (number){.whole = (uint32_t)random - (dtype == HK_INT64 ? 1ull << 31 : 0)}, element);
    if (!number_is_float(dtype) || random % 8) return;
    memset(element, 0xff, bytes);
    if (random & 8) ((uint8_t *)element)[bytes - 1] = 0x7f;
}

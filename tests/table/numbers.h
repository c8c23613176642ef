/* The reference's arithmetic, by the maths library instead of the product's bit tricks. */
#ifndef HK_TESTS_TABLE_NUMBERS_H
#define HK_TESTS_TABLE_NUMBERS_H

#include "support/support.h"

/* A running sum: floats use `real`, and integers `whole`. */
typedef struct {
    double real;
    uint64_t whole;
} number;

bool number_is_float(hk_dtype dtype);
bool number_is_signed(hk_dtype dtype);
/* Exact: a long double holds every 64-bit integer. */
long double number_value(hk_dtype dtype, const void *element);

void number_add(hk_dtype dtype, number *sum, const void *element);
/* Floats round to nearest, once; integers wrap. */
void number_store(hk_dtype dtype, number sum, void *element);
/* Any integer, or a float whose float64 sums are exact in any order, though they do not fit the narrower dtypes. */
void number_draw(hk_dtype dtype, uint64_t random, void *element);
/* Shortens a 64-bit integer to 32 bits, and makes one float in eight a NaN of either sign. */
void number_make_summable(hk_dtype dtype, uint64_t random, void *element);

#endif

/* Numbers from text, exactly, and back to the shortest text that gives the same number. */
#ifndef HK_CLI_NUMBER_H
#define HK_CLI_NUMBER_H

#include "base/dtype.h"
#include "cli/text.h"

enum {
    HK_NUMBER_INT64 = 1,        /* Whole, and within that type. */
    HK_NUMBER_UINT64 = 2,       /* The same. */
    HK_NUMBER_INEXACT = 4,      /* As a float64 it loses a digit of a whole number, or overflows. */
    HK_NUMBER_PADDED = 8,       /* 007 */
    HK_NUMBER_PLUS = 16,        /* +44 */
    HK_NUMBER_GROUPED = 32,     /* 1,234.5 */
    HK_NUMBER_DOUBTFUL = 64,    /* 1,234 and 1.234, which the other decimal mark makes another number. */
    HK_NUMBER_SHOWS_MARK = 128, /* 1.5, which the other decimal mark makes no number. */
    HK_NUMBER_ABRIDGED = 256,   /* 1.23457E+11, as a spreadsheet saves a number that is too long for its cell. */
};

typedef struct {
    double real;    /* Rounded to nearest. */
    uint64_t whole; /* With HK_NUMBER_INT64 or HK_NUMBER_UINT64: the bits of that type. */
    unsigned traits;
} hk_number;

/* `mark` is '.' or ','. The other one, an apostrophe or a no-break space may stand between thousands. NaN is not a
 * number. */
bool hk_parse_number(hk_text text, char mark, hk_number *number);

/* Whether two numbers have the same digits, apart from leading and trailing zeros and the exponent. */
bool hk_same_significant_digits(hk_text a, hk_text b);

/* The room that writing any number takes. */
enum { HK_NUMBER_TEXT_BYTES = 64 };

/* The usual kind of number: a minus or no sign, no padding, at most HK_PLAIN_DIGITS digits after any zeros, and perhaps
 * a mark between two of them. This form loses nothing of the text. */
typedef struct {
    uint64_t digits;
    unsigned decimals;
    bool negative;
} hk_plain;

enum { HK_PLAIN_DIGITS = 19, HK_PLAIN_DECIMALS = 22 };

extern const double hk_powers_of_ten[];
extern const uint64_t hk_whole_powers_of_ten[HK_PLAIN_DECIMALS + 1]; /* Past HK_PLAIN_DIGITS, the largest uint64. */

/* The double nearest to `digits` times ten to the exponent. */
double hk_nearest_double(uint64_t digits, int exponent);

static inline double hk_plain_real(hk_plain plain) {
    double size = plain.digits <= 1ull << 53 ? (double)(int64_t)plain.digits / hk_powers_of_ten[plain.decimals]
                                             : hk_nearest_double(plain.digits, -(int)plain.decimals);
    return hk_bits_double(hk_double_bits(size) | (uint64_t)plain.negative << 63);
}

/* The bits of a number that has HK_NUMBER_INT64 or HK_NUMBER_UINT64. */
static inline uint64_t hk_plain_whole(hk_plain plain) {
    uint64_t size = plain.decimals ? plain.digits / hk_whole_powers_of_ten[plain.decimals] : plain.digits;
    return plain.negative ? -size : size;
}

size_t hk_spell_plain(hk_plain plain, char mark, char *out);

/* Writes element i of `array`, without a NUL, and returns its length. NaN has none. */
size_t hk_format_number(hk_dtype dtype, const void *array, size_t i, char *out);

#endif

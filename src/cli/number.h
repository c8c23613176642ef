/* Numbers from text, exactly, and back to the shortest text that gives the same number. */
#ifndef HK_CLI_NUMBER_H
#define HK_CLI_NUMBER_H

#include "cli/text.h"

enum {
    HK_NUMBER_INT64 = 1,       /* Whole, and within that type. */
    HK_NUMBER_UINT64 = 2,      /* The same. */
    HK_NUMBER_INEXACT = 4,     /* As a float64 it loses a digit of a whole number, or overflows. */
    HK_NUMBER_PADDED = 8,      /* 007 */
    HK_NUMBER_PLUS = 16,       /* +44 */
    HK_NUMBER_GROUPED = 32,    /* 1,234.5 */
    HK_NUMBER_DOUBTFUL = 64,   /* 1,234 and 1.234, which the other decimal mark makes another number. */
    HK_NUMBER_SHOWS_MARK = 128 /* 1.5, which the other decimal mark makes no number. */
};

typedef struct {
    double real;    /* Rounded to nearest. */
    uint64_t whole; /* With HK_NUMBER_INT64 or HK_NUMBER_UINT64: the bits of that type. */
    unsigned traits;
} hk_number;

/* `mark` is '.' or ','. The other one, or a no-break space, may stand between thousands. NaN is not a number. */
bool hk_parse_number(hk_text text, char mark, hk_number *number);

/* Whether two numbers have the same digits, apart from leading and trailing zeros and the exponent. */
bool hk_same_significant_digits(hk_text a, hk_text b);

enum { HK_NUMBER_TEXT_BYTES = 32, HK_PLAIN_DIGITS = 15 };

extern const double hk_powers_of_ten[];

/* The same, several times as fast, for the usual kind of number: a minus or no sign, no padding, HK_PLAIN_DIGITS digits
 * at most, and perhaps a mark between two of them. hk_spell_plain turns `real` and `decimals` back into that text. */
static inline bool hk_parse_plain(hk_text text, char mark, hk_number *number, int *decimals) {
    bool negative = text.size && *text.data == '-';
    const char *first = text.data + negative, *end = text.data + text.size, *at = first;
    if (end - first > HK_PLAIN_DIGITS) return false;
    int64_t digits = 0;
    for (; at < end && hk_is_digit(*at); at++) digits = digits * 10 + (*at - '0');
    int64_t lead = at - first, whole = digits;
    if (!lead || (*first == '0' && lead > 1)) return false;
    *number = (hk_number){(double)digits, (uint64_t)(negative ? -whole : whole), 0};
    *decimals = at < end ? (int)(end - at - 1) : 0;
    if (at < end) {
        if (*at++ != mark || !*decimals) return false;
        for (; at < end && hk_is_digit(*at); at++) digits = digits * 10 + (*at - '0');
        if (at < end) return false;
        number->real = (double)digits / hk_powers_of_ten[*decimals];
        number->traits = *decimals == 3 && lead <= 3 && whole ? HK_NUMBER_DOUBTFUL : HK_NUMBER_SHOWS_MARK;
    }
    if (number->real == (double)whole) number->traits |= HK_NUMBER_INT64 | (negative && whole ? 0 : HK_NUMBER_UINT64);
    if (negative) number->real = -number->real;
    return true;
}

size_t hk_spell_plain(double real, int decimals, char mark, char *out);

/* Writes element i of `array`, without a NUL, and returns its length. NaN has none. */
size_t hk_format_number(hk_dtype dtype, const void *array, size_t i, char *out);

#endif

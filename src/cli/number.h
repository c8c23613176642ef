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

enum { HK_NUMBER_TEXT_BYTES = 32 };

/* Writes element i of `array`, without a NUL, and returns its length. NaN has none. */
size_t hk_format_number(hk_dtype dtype, const void *array, size_t i, char *out);

#endif

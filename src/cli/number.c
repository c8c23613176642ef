#include "cli/number.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_NUMBER_BYTES = 1100 }; /* Any double fits, written out in full. */
#define LEAST_ABRIDGED 1e11
enum { ABRIDGED_DIGITS = 6, SAFE_DIGITS = 19, DOUBLE_POWERS = 22, LONG_POWERS = 27 };

/* Exact in a double up to DOUBLE_POWERS, and all of them in a long double of 64 bits or more. */
#define POWERS(s)                                                                                                   \
    1e0##s, 1e1##s, 1e2##s, 1e3##s, 1e4##s, 1e5##s, 1e6##s, 1e7##s, 1e8##s, 1e9##s, 1e10##s, 1e11##s, 1e12##s,      \
        1e13##s, 1e14##s, 1e15##s, 1e16##s, 1e17##s, 1e18##s, 1e19##s, 1e20##s, 1e21##s, 1e22##s, 1e23##s, 1e24##s, \
        1e25##s, 1e26##s, 1e27##s
const double hk_powers_of_ten[] = {POWERS()};
static const long double long_powers[] = {POWERS(L)};
const uint64_t hk_whole_powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,        1e5,        1e6,       1e7,
                                           1e8,  1e9,  1e10, 1e11, 1e12,       1e13,       1e14,      1e15,
                                           1e16, 1e17, 1e18, 1e19, UINT64_MAX, UINT64_MAX, UINT64_MAX};

/* The digits of a number, without its marks, times ten to the exponent. */
typedef struct {
    const char *at, *end;
    uint64_t value; /* Of the digits, if there are at most SAFE_DIGITS. */
    int count, exponent;
    char digits[MAX_NUMBER_BYTES + 16];
} decimal;

static inline bool accept(decimal *d, char c) { return d->at < d->end && *d->at == c && ++d->at; }

static inline int read_digits(decimal *d) {
    const char *at = d->at, *end = d->end;
    char *out = d->digits + d->count;
    uint64_t value = d->value;
    for (; at < end && hk_is_digit(*at); at++) value = value * 10 + (uint64_t)((*out++ = *at) - '0');
    int count = (int)(at - d->at);
    d->at = at;
    d->value = value;
    d->count += count;
    return count;
}

static inline bool accept_text(decimal *d, const char *text) {
    hk_text rest = {d->at, (size_t)(d->end - d->at)};
    return hk_text_skip(&rest, text) && (d->at = rest.data);
}

static bool accept_separator(decimal *d, char mark, unsigned *traits) {
    if (accept(d, mark == '.' ? ',' : '.')) return *traits |= HK_NUMBER_GROUPED | HK_NUMBER_DOUBTFUL;
    bool is_space = accept_text(d, "\u00a0") || accept_text(d, "\u202f") || accept_text(d, "\u2009");
    return (is_space || accept(d, '\'') || accept_text(d, "\u2019")) && (*traits |= HK_NUMBER_GROUPED);
}

static bool read_mantissa(decimal *d, char mark, unsigned *traits) {
    int lead = read_digits(d);
    if (lead > 1 && d->digits[0] == '0') *traits |= HK_NUMBER_PADDED;
    bool may_group = lead >= 1 && lead <= 3 && d->digits[0] != '0';
    while (may_group && d->at < d->end && *d->at != mark && accept_separator(d, mark, traits))
        if (read_digits(d) != 3) return false;
    if (accept(d, mark)) {
        d->exponent = -read_digits(d);
        bool like_thousands = may_group && d->count == lead + 3 && d->exponent == -3 && d->at == d->end;
        *traits = (*traits & ~HK_NUMBER_DOUBTFUL) | (like_thousands ? HK_NUMBER_DOUBTFUL : HK_NUMBER_SHOWS_MARK);
    }
    return d->count > 0;
}

static bool read_exponent(decimal *d) {
    enum { BEYOND_ANY_DOUBLE = 10000 };
    if (!accept(d, 'e') && !accept(d, 'E')) return false;
    bool negative = !accept(d, '+') && accept(d, '-');
    const char *first = d->at;
    int exponent = 0;
    for (; d->at < d->end && hk_is_digit(*d->at); d->at++)
        if (exponent < BEYOND_ANY_DOUBLE) exponent = exponent * 10 + (*d->at - '0');
    d->exponent += negative ? -exponent : exponent;
    return d->at > first && d->at == d->end;
}

/* One operation on exact operands rounds correctly. Through a long double it rounds twice, which errs only if the
 * first rounding ends halfway between two doubles. strtod takes the rest, at several times the cost. */
double hk_nearest_double(uint64_t digits, int exponent) {
    int power = abs(exponent);
    if (digits <= 1ull << DBL_MANT_DIG && power <= DOUBLE_POWERS)
        return exponent < 0 ? (double)digits / hk_powers_of_ten[power] : (double)digits * hk_powers_of_ten[power];
    if (LDBL_MANT_DIG >= 64 && power <= LONG_POWERS) {
        long double wide = exponent < 0 ? digits / long_powers[power] : digits * long_powers[power];
        long double mirror = 2 * wide - (double)wide;
        if (mirror != (double)mirror || mirror == wide) return (double)wide;
    }
    char text[HK_NUMBER_TEXT_BYTES];
    (void)snprintf(text, sizeof text, "%" PRIu64 "e%d", digits, exponent);
    return strtod(text, NULL);
}

static double to_double(decimal *d) {
    int zeros = 0;
    while (d->count - zeros > SAFE_DIGITS && d->digits[zeros] == '0') zeros++;
    if (d->count - zeros <= SAFE_DIGITS) return hk_nearest_double(d->value, d->exponent);
    (void)snprintf(d->digits + d->count, sizeof d->digits - (size_t)d->count, "e%d", d->exponent);
    return strtod(d->digits, NULL);
}

/* Drops zeros that end a fraction, and says whether none is left. */
static bool make_whole(decimal *d) {
    for (; d->exponent < 0 && d->count > 0 && d->digits[d->count - 1] == '0'; d->count--) d->exponent++;
    return d->exponent >= 0 || !d->count;
}

static bool to_integer(const decimal *d, uint64_t *value) {
    *value = 0;
    for (int i = 0; i < d->count + (*value ? d->exponent : 0); i++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, i < d->count ? d->digits[i] - '0' : 0, value))
            return false;
    return true;
}

static bool has_same_digits(const decimal *d, double real) {
    char exact[MAX_NUMBER_BYTES + 1];
    (void)snprintf(exact, sizeof exact, "%0*.0f", d->count, real);
    return memcmp(exact, d->digits, (size_t)d->count) == 0;
}

/* A number with an exponent is taken to be rounded already, so it has no digit to lose. */
static void describe_whole(const decimal *d, bool negative, bool has_exponent, hk_number *number) {
    uint64_t value = d->value;
    bool plain = !has_exponent && !(number->traits & (HK_NUMBER_SHOWS_MARK | HK_NUMBER_DOUBTFUL));
    bool fits = (plain && d->count <= SAFE_DIGITS) || to_integer(d, &value);
    if (fits && value <= (uint64_t)INT64_MAX + negative) number->traits |= HK_NUMBER_INT64;
    if (fits && (!negative || !value)) number->traits |= HK_NUMBER_UINT64;
    number->whole = negative ? -value : value;
    if (has_exponent || (fits && value <= 1ull << DBL_MANT_DIG)) return;
    bool exact = fits ? number->real < 0x1p64 && (uint64_t)number->real == value : has_same_digits(d, number->real);
    if (!exact) number->traits |= HK_NUMBER_INEXACT;
}

bool hk_parse_number(hk_text text, char mark, hk_number *number) {
    if (text.size > MAX_NUMBER_BYTES) return false;
    decimal d; /* Not zeroed as a whole, which would take longer than the parse. */
    d.at = text.data, d.end = text.data + text.size;
    d.value = 0, d.count = d.exponent = 0;
    bool negative = accept(&d, '-') || accept_text(&d, "\u2212");
    *number = (hk_number){.traits = !negative && accept(&d, '+') ? HK_NUMBER_PLUS : 0};
    if (d.at < d.end && (*d.at | ' ') == 'i') {
        hk_text word = {d.at, (size_t)(d.end - d.at)};
        number->real = negative ? -INFINITY : INFINITY;
        return hk_text_is(word, "inf") || hk_text_is(word, "infinity");
    }
    if (!read_mantissa(&d, mark, &number->traits)) return false;
    bool has_exponent = d.at < d.end;
    bool as_spreadsheets =
        d.end - d.at > 2 && memcmp(d.at, "E+", 2) == 0 && d.exponent < 0 && d.count <= ABRIDGED_DIGITS;
    if (has_exponent && !read_exponent(&d)) return false;
    number->real = to_double(&d);
    if (as_spreadsheets && number->real >= LEAST_ABRIDGED) number->traits |= HK_NUMBER_ABRIDGED;
    if (isinf(number->real)) number->traits |= HK_NUMBER_INEXACT;
    if (make_whole(&d)) describe_whole(&d, negative, has_exponent, number);
    if (negative) number->real = -number->real;
    return true;
}

/* Takes off the next digit before the exponent, or the next that is not 0. Past the last come zeros. */
static char take_digit(hk_text *text, bool skip_zeros) {
    while (text->size && (*text->data | ' ') != 'e') {
        char c = *text->data;
        *text = hk_text_after(*text, 1);
        if (hk_is_digit(c) && (c != '0' || !skip_zeros)) return c;
    }
    text->size = 0;
    return '0';
}

bool hk_same_significant_digits(hk_text a, hk_text b) {
    for (bool is_first = true; a.size || b.size; is_first = false)
        if (take_digit(&a, is_first) != take_digit(&b, is_first)) return false;
    return true;
}

/* Writes a number below 10^8 as eight digits, by halving all its parts at once. */
static inline void put_eight_digits(uint64_t value, char *out) {
    uint64_t word = value / 10000 | value % 10000 << 32;
    uint64_t high = word * 10486 >> 20 & 0x0000007f0000007f;
    word = high | (word - 100 * high) << 16;
    high = word * 103 >> 10 & 0x000f000f000f000f;
    word = high | (word - 10 * high) << 8 | 0x3030303030303030;
    memcpy(out, &word, sizeof word);
}

size_t hk_spell_plain(hk_plain plain, char mark, char *out) {
    enum { PLACES = 24, EIGHT = 100000000 };
    char text[2 * PLACES] = "0000000000000000";
    put_eight_digits(plain.digits % EIGHT, text + 16);
    if (plain.digits >= EIGHT) {
        put_eight_digits(plain.digits / EIGHT % EIGHT, text + 8);
        put_eight_digits(plain.digits / EIGHT / EIGHT, text);
    }
    size_t count = (size_t)(64 - __builtin_clzll(plain.digits | 1)) * 1233 >> 12; /* Times the logarithm of 2. */
    count = hk_max(count + (plain.digits >= hk_whole_powers_of_ten[count]), plain.decimals + 1);
    *out = '-';
    out += plain.negative;
    memcpy(out, text + PLACES - count, PLACES);
    out[count - plain.decimals] = mark;
    memcpy(out + count - plain.decimals + 1, text + PLACES - plain.decimals, PLACES);
    return plain.negative + count + (plain.decimals > 0);
}

/* The nearest number with so many decimals, and whether it reads back as `size`, which is no power of two. */
static bool round_exactly(double size, unsigned decimals, uint64_t *digits) {
    const uint64_t bits = hk_double_bits(size), top = 1ull << (DBL_MANT_DIG - 1);
    const unsigned shift = (unsigned)(DBL_MAX_EXP + DBL_MANT_DIG - 2 - (bits >> (DBL_MANT_DIG - 1))) - decimals;
    const uint64_t fives = (hk_whole_powers_of_ten[decimals - 1] >> (decimals - 1)) * 5;
    unsigned __int128 exact = (unsigned __int128)(bits % top + top) * fives, half = (unsigned __int128)1 << (shift - 1);
    *digits = (uint64_t)((exact + half - 1 + (exact >> shift & 1)) >> shift);
    unsigned __int128 rounded = (unsigned __int128)*digits << shift;
    return 2 * (rounded > exact ? rounded - exact : exact - rounded) < fives;
}

/* The shortest form of a double from 1e-4 up to 1e15. It has 15 digits less their zeros, or 16, or 17. */
static hk_plain shorten(double real) {
    double size = fabs(real);
    int twos = (int)(hk_double_bits(size) >> (DBL_MANT_DIG - 1)) - (DBL_MAX_EXP - 1);
    hk_plain plain = {.decimals = (unsigned)(DBL_DIG - 1 - (twos * 1233 >> 12)), .negative = real < 0};
    plain.decimals -= size * hk_powers_of_ten[plain.decimals] >= 1e15;
    plain.digits = (uint64_t)(int64_t)(size * hk_powers_of_ten[plain.decimals] + 0.5);
    if ((double)(int64_t)plain.digits / hk_powers_of_ten[plain.decimals] != size) {
        if (!round_exactly(size, ++plain.decimals, &plain.digits)) round_exactly(size, ++plain.decimals, &plain.digits);
        return plain;
    }
#pragma GCC unroll 4
    for (unsigned zeros = 8; zeros; zeros /= 2) {
        uint64_t shorter = plain.digits / hk_whole_powers_of_ten[zeros];
        bool ends_so = (plain.decimals >= zeros) & (shorter * hk_whole_powers_of_ten[zeros] == plain.digits);
        plain.digits = ends_so ? shorter : plain.digits;
        plain.decimals -= ends_so ? zeros : 0;
    }
    return plain;
}

static bool rounds_to(hk_dtype dtype, double candidate, double real) {
    uint64_t element;
    hk_store_wide(dtype, &element, 0, hk_double_bits(candidate));
    return hk_load_wide(dtype, &element, 0) == hk_double_bits(real);
}

static size_t format_float(hk_dtype dtype, double real, char *out) {
    double size = fabs(real);
    if (isnan(real)) return 0;
    /* A whole number that was loaded with all its digits keeps them. */
    if (dtype == HK_FLOAT64 && size < 0x1p64 && size == (double)(uint64_t)size)
        return hk_spell_plain((hk_plain){(uint64_t)size, 0, signbit(real)}, '.', out);
    if (dtype == HK_FLOAT64 && size >= 1e-4 && size < 1e15) return hk_spell_plain(shorten(real), '.', out);
    /* Narrower numbers have few digits, and trying each count finds them far sooner than printf does. */
    for (unsigned decimals = 0; (size >= 1e-4 || !size) && size * hk_powers_of_ten[decimals] < 1e9; decimals++) {
        uint64_t scaled = (uint64_t)llrint(size * hk_powers_of_ten[decimals]);
        if (rounds_to(dtype, (double)scaled / hk_powers_of_ten[decimals], size))
            return hk_spell_plain((hk_plain){scaled, decimals, signbit(real)}, '.', out);
    }
    for (int digits = dtype == HK_FLOAT64 && isnormal(real) ? DBL_DIG : 1;; digits++) {
        char text[HK_NUMBER_TEXT_BYTES];
        size_t length = (size_t)snprintf(text, sizeof text, "%.*g", digits, real);
        if (digits < DBL_DECIMAL_DIG && !rounds_to(dtype, strtod(text, NULL), real)) continue;
        memcpy(out, text, length);
        return length;
    }
}

size_t hk_format_number(hk_dtype dtype, const void *array, size_t i, char *out) {
    uint64_t wide = hk_load_wide(dtype, array, i);
    if (hk_dtype_is_float(dtype)) return format_float(dtype, hk_bits_double(wide), out);
    bool negative = dtype != HK_UINT64 && (int64_t)wide < 0;
    return hk_spell_plain((hk_plain){negative ? -wide : wide, 0, negative}, '.', out);
}

#include "cli/number.h"

#include "base/dtype.h"
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_NUMBER_BYTES = 1100 }; /* Any double fits, written out in full. */
enum { SAFE_DIGITS = 19, DOUBLE_POWERS = 22, LONG_POWERS = 27 };

/* Exact in a double up to DOUBLE_POWERS, and all of them in a long double of 64 bits or more. */
#define POWERS(s)                                                                                                   \
    1e0##s, 1e1##s, 1e2##s, 1e3##s, 1e4##s, 1e5##s, 1e6##s, 1e7##s, 1e8##s, 1e9##s, 1e10##s, 1e11##s, 1e12##s,      \
        1e13##s, 1e14##s, 1e15##s, 1e16##s, 1e17##s, 1e18##s, 1e19##s, 1e20##s, 1e21##s, 1e22##s, 1e23##s, 1e24##s, \
        1e25##s, 1e26##s, 1e27##s
const double hk_powers_of_ten[] = {POWERS()};
static const long double long_powers[] = {POWERS(L)};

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

static bool accept_separator(decimal *d, char mark, unsigned *traits) {
    if (accept(d, mark == '.' ? ',' : '.')) return *traits |= HK_NUMBER_GROUPED | HK_NUMBER_DOUBTFUL;
    hk_text rest = {d->at, (size_t)(d->end - d->at)};
    if (!hk_text_skip(&rest, "\u00a0") && !hk_text_skip(&rest, "\u202f")) return false;
    d->at = rest.data;
    return *traits |= HK_NUMBER_GROUPED;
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
static double to_double(decimal *d) {
    int power = abs(d->exponent);
    if (d->count <= SAFE_DIGITS && d->value <= 1ull << DBL_MANT_DIG && power <= DOUBLE_POWERS)
        return d->exponent < 0 ? (double)d->value / hk_powers_of_ten[power]
                               : (double)d->value * hk_powers_of_ten[power];
    int zeros = 0;
    while (zeros < d->count && d->digits[zeros] == '0') zeros++;
    if (LDBL_MANT_DIG >= 64 && d->count - zeros <= SAFE_DIGITS && power <= LONG_POWERS) {
        long double wide = d->exponent < 0 ? d->value / long_powers[power] : d->value * long_powers[power];
        long double mirror = 2 * wide - (double)wide;
        if (mirror == wide || mirror != (double)mirror) return (double)wide;
    }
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
    bool negative = accept(&d, '-');
    *number = (hk_number){.traits = !negative && accept(&d, '+') ? HK_NUMBER_PLUS : 0};
    if (d.at < d.end && (*d.at | ' ') == 'i') {
        hk_text word = {d.at, (size_t)(d.end - d.at)};
        number->real = negative ? -INFINITY : INFINITY;
        return hk_text_is(word, "inf") || hk_text_is(word, "infinity");
    }
    if (!read_mantissa(&d, mark, &number->traits)) return false;
    bool has_exponent = d.at < d.end;
    if (has_exponent && !read_exponent(&d)) return false;
    number->real = to_double(&d);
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

/* `value` with a point before its last `decimals` digits. */
static size_t format_fixed(bool negative, uint64_t value, int decimals, char *out) {
    char text[HK_NUMBER_TEXT_BYTES], *end = text + sizeof text, *first = end;
    for (int place = 0; value || place <= decimals; place++, value /= 10) {
        if (place && place == decimals) *--first = '.';
        *--first = (char)('0' + value % 10);
    }
    if (negative) *--first = '-';
    memcpy(out, first, (size_t)(end - first));
    return (size_t)(end - first);
}

size_t hk_spell_plain(double real, int decimals, char mark, char *out) {
    size_t length =
        format_fixed(signbit(real), (uint64_t)llrint(fabs(real) * hk_powers_of_ten[decimals]), decimals, out);
    if (decimals) out[length - 1 - (size_t)decimals] = mark;
    return length;
}

static bool rounds_to(hk_dtype dtype, double candidate, double real) {
    uint64_t element;
    hk_store_wide(dtype, &element, 0, hk_double_bits(candidate));
    return hk_load_wide(dtype, &element, 0) == hk_double_bits(real);
}

static size_t format_float(hk_dtype dtype, double real, char *out) {
    double size = fabs(real);
    if (isnan(real)) return 0;
    /* Most numbers have few digits, and this finds them far sooner than printf does. */
    double most = dtype == HK_FLOAT64 ? 1e15 : 1e9;
    for (int decimals = 0; (size >= 1e-4 || !size) && size * hk_powers_of_ten[decimals] < most; decimals++) {
        uint64_t scaled = (uint64_t)llrint(size * hk_powers_of_ten[decimals]);
        if (rounds_to(dtype, (double)scaled / hk_powers_of_ten[decimals], size))
            return format_fixed(signbit(real), scaled, decimals, out);
    }
    /* A whole number that was loaded with all its digits keeps them. */
    if (dtype == HK_FLOAT64 && size < 0x1p64 && size == floor(size))
        return format_fixed(real < 0, (uint64_t)size, 0, out);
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
    return format_fixed(negative, negative ? -wide : wide, 0, out);
}

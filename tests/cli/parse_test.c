/* The command reads and prints numbers and times as the C library does, on edges and on random input. */
#include "support/support.h"

#include "base/dtype.h"
#include "cli/plain.h"
#include "cli/timestamp.h"
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

static hk_number parsed(const char *text, char mark) {
    hk_number number;
    if (!hk_parse_number(hk_text_of(text), mark, &number)) fail_msg("\"%s\" was refused", text);
    return number;
}

static void expect_as_strtod(const char *text) {
    if (hk_double_bits(parsed(text, '.').real) != hk_double_bits(strtod(text, NULL))) fail_msg("%s is misread", text);
}

static void numbers_round_as_strtod_does(void **unused) {
    static const char *const edges[] = {"0",
                                        "-0",
                                        "1e23",
                                        "9007199254740993",
                                        "4.9e-324",
                                        "2e-324",
                                        "1e309",
                                        "0e9999",
                                        "1e-400",
                                        "-inf",
                                        "Infinity",
                                        ".5",
                                        "5.",
                                        "+1E+2",
                                        "1.7976931348623157e308",
                                        "0.000000000000000000000000000001",
                                        "18446744073709551616"};
    for (size_t i = 0; i < HK_COUNT(edges); i++) expect_as_strtod(edges[i]);
    uint64_t seed = 1;
    for (int i = 0; i < 200000; i++) {
        char text[64];
        uint64_t digits = test_random(&seed) >> test_random(&seed) % 64;
        (void)sprintf(text, "%" PRIu64 "e%d", digits, (int)(test_random(&seed) % 70) - 40);
        expect_as_strtod(text);
        /* As near to halfway between two doubles as 19 digits get, where rounding twice goes wrong. */
        double low = (double)digits / 1e6;
        (void)sprintf(text, "%.19Lg", ((long double)low + nextafter(low, INFINITY)) / 2);
        expect_as_strtod(text);
    }
}

static void what_is_no_number_is_refused(void **unused) {
    static const char *const texts[] = {"",         "-",     ".",   "e5",    "1e",   "1e+", "0x10",
                                        "nan",      "1.2.3", "1 2", "--1",   "1,23", "12,", ",123",
                                        "1234,567", "0,123", "1f",  "infin", "1e5.0"};
    for (size_t i = 0; i < HK_COUNT(texts); i++)
        if (hk_parse_number(hk_text_of(texts[i]), '.', &(hk_number){0})) fail_msg("\"%s\" was taken", texts[i]);
}

static void numbers_have_their_traits(void **unused) {
    enum { BOTH = HK_NUMBER_INT64 | HK_NUMBER_UINT64, SHOWS = HK_NUMBER_SHOWS_MARK };
    static const struct {
        const char *text;
        char mark;
        unsigned traits;
        uint64_t whole;
    } cases[] = {
        {"-9223372036854775808", '.', HK_NUMBER_INT64, 1ull << 63},
        {"-9223372036854775809", '.', HK_NUMBER_INEXACT, 0},
        {"9223372036854775807", '.', BOTH | HK_NUMBER_INEXACT, INT64_MAX},
        {"18446744073709551615", '.', HK_NUMBER_UINT64 | HK_NUMBER_INEXACT, UINT64_MAX},
        {"18446744073709551616", '.', 0, 0},
        {"18446744073709551617", '.', HK_NUMBER_INEXACT, 0},
        {"9007199254740993.00", '.', BOTH | HK_NUMBER_INEXACT | SHOWS, 9007199254740993},
        {"1.2e3", '.', BOTH | SHOWS, 1200},
        {"1200e-2", '.', BOTH, 12},
        {"6.02e23", '.', SHOWS, 0},
        {"1e999", '.', HK_NUMBER_INEXACT, 0},
        {"1.00000000000000000000001", '.', SHOWS, 0},
        {"-0.0", '.', BOTH | SHOWS, 0},
        {"007", '.', BOTH | HK_NUMBER_PADDED, 7},
        {"+7", '.', BOTH | HK_NUMBER_PLUS, 7},
        {"1,234", '.', BOTH | HK_NUMBER_GROUPED | HK_NUMBER_DOUBTFUL, 1234},
        {"1,000", ',', BOTH | HK_NUMBER_DOUBTFUL, 1},
        {"0,125", ',', SHOWS, 0},
        {"1.234.567,0", ',', BOTH | HK_NUMBER_GROUPED | SHOWS, 1234567},
        {"1'234\u2019567.0", '.', BOTH | HK_NUMBER_GROUPED | SHOWS, 1234567},
        {"\u22125", '.', HK_NUMBER_INT64, (uint64_t)-5},
        {"1,23457E+11", ',', BOTH | SHOWS | HK_NUMBER_ABRIDGED, 123457000000},
        {"1e+15", '.', BOTH, 1000000000000000},
        {"1\u00a0234", ',', BOTH | HK_NUMBER_GROUPED, 1234},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++) {
        hk_number number = parsed(cases[i].text, cases[i].mark);
        if (number.traits != cases[i].traits || (number.traits & BOTH && number.whole != cases[i].whole))
            fail_msg("%s: traits %#x, whole %" PRIu64, cases[i].text, number.traits, number.whole);
    }
}

/* Mostly digits, of any length up to `longest`, with zeros at either end. */
static size_t make_number(char *text, size_t longest, char mark, uint64_t *seed) {
    size_t size = test_random(seed) % (longest + 1), zeros = test_random(seed) % 2 ? test_random(seed) % (size + 1) : 0;
    for (size_t i = 0; i < size; i++) text[i] = "00123456789999"[test_random(seed) % 14];
    memset(test_random(seed) % 2 ? text : text + size - zeros, '0', zeros);
    if (!size) return 0;
    if (test_random(seed) % 3) text[test_random(seed) % 2 ? hk_min(1, size - 1) : test_random(seed) % size] = mark;
    if (test_random(seed) % 4 == 0) *text = '-';
    if (test_random(seed) % 8 == 0) text[test_random(seed) % size] = "-.,/:e \xb0"[test_random(seed) % 8];
    return size;
}

static unsigned expect_plain(hk_text text, char mark, hk_plain fast) {
    char again[HK_NUMBER_TEXT_BYTES];
    hk_number slow;
    if (!hk_parse_number(text, mark, &slow)) fail_msg("\"%.*s\" was taken", HK_SHOW(text));
    assert_int_equal(hk_double_bits(hk_plain_real(fast)), hk_double_bits(slow.real));
    if (slow.traits & (HK_NUMBER_INT64 | HK_NUMBER_UINT64)) assert_int_equal(hk_plain_whole(fast), slow.whole);
    assert_int_equal(hk_spell_plain(fast, mark, again), text.size);
    assert_memory_equal(again, text.data, text.size);
    return slow.traits;
}

static void expect_as_any_other(hk_plain_reader *read) {
    enum { MOST_CELLS = 150, LONGEST = 27 };
    uint64_t seed = 4;
    size_t plain = 0, cells = 0;
    for (int round = 0; round < 20000; round++) {
        char text[MOST_CELLS * LONGEST + 2 * HK_TEXT_MARGIN], *next = text + HK_TEXT_MARGIN,
                                                              mark = round % 2 ? '.' : ',';
        memset(text, round % 3 ? mark : '-', sizeof text);
        size_t n = round % 32 ? 1 : 1 + test_random(&seed) % MOST_CELLS, longest = 1 + test_random(&seed) % LONGEST;
        hk_text texts[MOST_CELLS];
        uint64_t digits[2 * MOST_CELLS];
        uint8_t shapes[MOST_CELLS];
        for (size_t i = 0; i < n; next += texts[i++].size)
            texts[i] = (hk_text){next, make_number(next, longest, mark, &seed)};
        hk_plain_tally got = read(texts, n, mark, digits, 2, shapes), wanted = {.all = ~0u};
        for (size_t i = 0; i < n; i++) {
            if (shapes[i] == HK_SHAPE_NOT_PLAIN) continue;
            unsigned traits = expect_plain(texts[i], mark, hk_plain_of(digits[2 * i], shapes[i]));
            wanted = (hk_plain_tally){wanted.count + 1, wanted.some | traits, wanted.all & traits};
        }
        if (got.count != wanted.count || got.some != wanted.some || got.all != wanted.all)
            fail_msg("%.*s: traits %#x, not %#x", HK_SHOW(*texts), got.some, wanted.some);
        plain += got.count, cells += n;
    }
    assert_true(plain > cells / 3);
}

static void plain_numbers_read_as_any_other_and_spell_again(void **unused) {
    expect_as_any_other(hk_read_plain_base);
#ifdef __x86_64__
    if (hk_isa_best() >= HK_ISA_AVX2) expect_as_any_other(hk_read_plain_avx2);
    if (hk_isa_best() >= HK_ISA_AVX512) expect_as_any_other(hk_read_plain_avx512);
#endif
}

static const char *printed(hk_dtype dtype, const void *element) {
    static char text[HK_NUMBER_TEXT_BYTES + 1];
    text[hk_format_number(dtype, element, 0, text)] = 0;
    return text;
}

static int significant_digits(const char *text) {
    int count = 0, kept = 0;
    for (; *text && *text != 'e'; text++) {
        count += hk_is_digit(*text) && (count || *text != '0');
        if (hk_is_digit(*text) && *text != '0') kept = count;
    }
    return kept;
}

static bool reads_back(hk_dtype dtype, const char *text, uint64_t element) {
    uint64_t again = 0;
    hk_store_wide(dtype, &again, 0, hk_double_bits(strtod(text, NULL)));
    return again == element;
}

static void expect_short_and_exact(hk_dtype dtype, uint64_t element) {
    double real = hk_bits_double(hk_load_wide(dtype, &element, 0));
    const char *text = printed(dtype, &element);
    if (isnan(real) ? *text : !reads_back(dtype, text, element)) fail_msg("%.17g printed as %s", real, text);
    if (significant_digits(text) < 2 || !strchr(text, '.')) return; /* A whole number keeps its digits. */
    char shorter[320];
    (void)sprintf(shorter, "%.*g", significant_digits(text) - 1, real);
    if (reads_back(dtype, shorter, element)) fail_msg("%s could be %s", text, shorter);
}

static void numbers_print_short_and_exact(void **unused) {
    assert_string_equal(printed(HK_INT64, &(int64_t){INT64_MIN}), "-9223372036854775808");
    assert_string_equal(printed(HK_UINT64, &(uint64_t){UINT64_MAX}), "18446744073709551615");
    assert_string_equal(printed(HK_INT32, &(int32_t){-1}), "-1");
    assert_string_equal(printed(HK_FLOAT32, &(float){0.1f}), "0.1");
    assert_string_equal(printed(HK_FLOAT64, &(double){2004}), "2004");
    assert_string_equal(printed(HK_FLOAT64, &(double){-0.0}), "-0");
    assert_string_equal(printed(HK_FLOAT64, &(double){0x1p60}), "1152921504606846976");
    assert_string_equal(printed(HK_FLOAT64, &(double){1e23}), "1e+23");
    assert_string_equal(printed(HK_FLOAT64, &(double){5e-324}), "5e-324");
    uint64_t seed = 2;
    for (uint64_t i = 0; i <= UINT16_MAX; i++) {
        expect_short_and_exact(HK_FLOAT16, i);
        expect_short_and_exact(HK_BFLOAT16, i);
        expect_short_and_exact(HK_FLOAT32, test_random(&seed) >> 32);
        expect_short_and_exact(HK_FLOAT64, i % 2 ? test_random(&seed)
                                                 : hk_double_bits((double)(test_random(&seed) >> i % 64) / 1e7));
    }
}

/* Of the shortest forms, the nearest. */
static void doubles_print_as_printf_does(void **unused) {
    uint64_t seed = 6;
    for (int i = 0; i < 60000; i++) {
        double real =
            ldexp((double)(test_random(&seed) >> 11 >> (i % 3 ? 0 : i % 53) | 1), -(int)(test_random(&seed) % 67));
        if (i < 3 * 19) real = hk_bits_double(hk_double_bits(pow(10, i % 19 - 4)) + (uint64_t)i / 19 - 1);
        if (real < 1e-4 || real >= 1e15) continue;
        char text[32];
        for (int digits = 15; sprintf(text, "%.*g", digits, real) && strtod(text, NULL) != real;) digits++;
        assert_string_equal(printed(HK_FLOAT64, &real), text);
    }
}

static int64_t time_of(const char *text, hk_date_order order, bool end_of_day) {
    int64_t ns;
    if (hk_parse_time(hk_text_of(text), order, end_of_day, &ns) != HK_TIME_OK) fail_msg("\"%s\" was refused", text);
    return ns;
}

static void spellings_of_one_time_agree(void **unused) {
    static const char *const texts[] = {
        "2013-07-04T12:30:00Z",
        "2013-07-04 12:30",
        "2013-07-04t12:30:00.000z",
        "2013-07-04T18:00+05:30",
        "2013-07-04T08:30-0400",
        "2013-07-04 13:30:00 +01",
        "20130704T123000Z",
        "2013/7/4 12:30:00 UTC",
        "04.07.2013 12:30",
        "4 Jul 2013 12:30:00,0 GMT",
        "July 4, 2013 12:30 PM",
        "04-JUL-2013 12:30",
        "Thu, 04 Jul 2013 12:30:00 GMT",
        "Thursday, July 4th, 2013 at 12:30\u202fPM",
        "4th July 2013  12:30 p.m.",
        "4. Jul. 2013 12:30",
        "Jul. 4, 2013, 2:30 PM GMT+2",
        "2013-Jul-04 12:30",
        "Jul-04-2013 12:30",
        "4. 7. 2013 12:30",
    };
    const int64_t noon = 1372941000000000000, hour = 3600000000000;
    static const char *const of_programs[] = {
        "04JUL2013:12:30:00",
        "04/Jul/2013:14:30:00 +0200",
        "Thu Jul  4 12:30:00 2013",
        "Jul  4 2013 12:30PM",
        "04-JUL-2013 12.30.00.000000 PM",
        "2013-07-04 08:30:00 -0400 EDT",
        "Thu Jul 04 2013 14:30:00 GMT+0200 (Central European Summer Time)",
        "2013\u5e747\u67084\u65e5 12:30",
        "2013\ub144 7\uc6d4 4\uc77c 12:30",
        "2013. 7. 4. 12:30",
    };
    for (size_t i = 0; i < HK_COUNT(texts); i++) assert_int_equal(time_of(texts[i], HK_DATES_UNKNOWN, false), noon);
    for (size_t i = 0; i < HK_COUNT(of_programs); i++)
        assert_int_equal(time_of(of_programs[i], HK_DATES_UNKNOWN, false), noon);
    assert_int_equal(time_of("4/7/2013 12:30", HK_DATES_DMY, false), noon);
    assert_int_equal(time_of("7/4/2013 12:30 AM", HK_DATES_MDY, false), noon - 12 * hour);
    assert_int_equal(time_of("2013-07-04T12:30", HK_DATES_UNKNOWN, true), noon);
    assert_int_equal(time_of("1970-01-01", HK_DATES_UNKNOWN, true), 24 * hour - 1);
    assert_int_equal(time_of("1969-12-31T24:00", HK_DATES_UNKNOWN, false), 0);
}

static void bad_times_say_why(void **unused) {
    static const struct {
        const char *text;
        hk_time_verdict verdict;
    } cases[] = {
        {"N10156", HK_TIME_NONE},
        {"Monday", HK_TIME_NONE},
        {"Marching 1 2013", HK_TIME_NONE},
        {"1.2.24", HK_TIME_NONE},
        {"2013-07-04-a", HK_TIME_NONE},
        {"10.0.0.1", HK_TIME_NONE},
        {"2013-07-04 12.30", HK_TIME_NONE},
        {"2013-07-04:12", HK_TIME_NONE},
        {"04JUL2013:0001", HK_TIME_NONE},
        {"4 Jul 12:30:00", HK_TIME_NONE},
        {"2013-07-04 10:00-11:00 CET", HK_TIME_NONE},
        {"2013-07-04 10:00-11:00 (lunch)", HK_TIME_NONE},
        {"04.07.2013 10-12 Uhr", HK_TIME_NONE},
        {"2013-07-04 12:30 +2 days", HK_TIME_NONE},
        {"Thu Jul  4 12:30:00 EDT 2013", HK_TIME_ZONE_NAME},
        {"4/7/2013", HK_TIME_NO_ORDER},
        {"4/7/13", HK_TIME_SHORT_YEAR},
        {"1900-02-29", HK_TIME_IMPOSSIBLE},
        {"2013-13-01", HK_TIME_IMPOSSIBLE},
        {"2013-07-04T12:00-12:01", HK_TIME_NO_SUCH_ZONE},
        {"2013-07-04T12:00+14:01", HK_TIME_NO_SUCH_ZONE},
        {"2013-07-04T24:01", HK_TIME_IMPOSSIBLE},
        {"2013-07-04 12:30 EST", HK_TIME_ZONE_NAME},
        {"2013-07-04T12:30:00.0000000001", HK_TIME_TOO_FINE},
        {"2262-04-11T23:47:16.854775808", HK_TIME_RANGE},
        {"0000-01-01", HK_TIME_RANGE},
    };
    for (size_t i = 0; i < HK_COUNT(cases); i++)
        if (hk_parse_time(hk_text_of(cases[i].text), HK_DATES_UNKNOWN, false, &(int64_t){0}) != cases[i].verdict)
            fail_msg("\"%s\" got another verdict", cases[i].text);
}

static void times_print_and_read_back(void **unused) {
    uint64_t seed = 3;
    for (int i = 0; i < 100000; i++) {
        int64_t ns = i == 0 ? INT64_MIN : i == 1 ? INT64_MAX : (int64_t)test_random(&seed);
        char text[HK_TIME_TEXT_BYTES + 1] = {0};
        text[hk_format_time(ns, text)] = 0;
        assert_int_equal(time_of(text, HK_DATES_UNKNOWN, false), ns);
        time_t seconds = ns / 1000000000;
        (void)strftime(text, sizeof text, "%F %T", gmtime(&seconds));
        assert_int_equal(time_of(text, HK_DATES_UNKNOWN, false), seconds * 1000000000);
    }
}

static void plain_times_read_as_any_other_and_spell_again(void **unused) {
    uint64_t seed = 5;
    size_t plain = 0;
    for (int i = 0; i < 200000; i++) {
        char text[HK_TIME_TEXT_BYTES] = {0}, again[HK_TIME_TEXT_BYTES];
        size_t size = hk_spell_plain_time((int64_t)test_random(&seed), i % HK_PLAIN_TIME_FORMS, text);
        text[test_random(&seed) % (size + 1)] = "0123456789-: TZx.+"[test_random(&seed) % 18];
        size += test_random(&seed) % 8 == 0;
        int64_t fast, slow;
        unsigned form;
        if (!hk_parse_plain_time((hk_text){text, size}, &fast, &form)) continue;
        assert_int_equal(hk_parse_time((hk_text){text, size}, HK_DATES_UNKNOWN, false, &slow), HK_TIME_OK);
        assert_int_equal(fast, slow);
        assert_int_equal(hk_spell_plain_time(fast, form, again), size);
        assert_memory_equal(again, text, size);
        plain++;
    }
    assert_true(plain > 50000);
}

static void utf8_ends_at_the_first_bad_byte(void **unused) {
    assert_int_equal(hk_utf8_prefix(hk_text_of("plain ASCII, \u00e9\u20ac\U0001f600")), 22);
    static const char *const bad[] = {"a\xe9t",        "a\xc0\x80",         "a\xe0\x80\x80",
                                      "a\xed\xa0\x80", "a\xf4\x90\x80\x80", "a\xe2\x82"};
    for (size_t i = 0; i < HK_COUNT(bad); i++) assert_int_equal(hk_utf8_prefix(hk_text_of(bad[i])), 1);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_round_as_strtod_does),
        cmocka_unit_test(what_is_no_number_is_refused),
        cmocka_unit_test(numbers_have_their_traits),
        cmocka_unit_test(numbers_print_short_and_exact),
        cmocka_unit_test(doubles_print_as_printf_does),
        cmocka_unit_test(plain_numbers_read_as_any_other_and_spell_again),
        cmocka_unit_test(plain_times_read_as_any_other_and_spell_again),
        cmocka_unit_test(spellings_of_one_time_agree),
        cmocka_unit_test(bad_times_say_why),
        cmocka_unit_test(times_print_and_read_back),
        cmocka_unit_test(utf8_ends_at_the_first_bad_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

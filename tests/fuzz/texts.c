/* What people type and save: CSV files, numbers, times and keys. The first byte of each input chooses the options. */
#include "cli/invoke.h"
#include "fuzz.h"
#include "store/sample.h"

#include "cli/keys.h"
#include "cli/number.h"
#include "cli/timestamp.h"
#include <math.h>

static hk_text text_of(hk_span span) { return (hk_text){(const char *)span.data, span.length}; }

/* A file is refused with a message, or gives a table that loads. */
void fuzz_csv(hk_span input) {
    unsigned way = take_byte(&input);
    hk_table *table;
    setting settings[] = {{"output", "out.hk"},
                          {"key", way & 1 ? "a,b" : "a"},
                          {"value", way & 2 ? "c,d" : "c"},
                          {"index", way & 4 ? way & 8 ? "hash" : "ordered" : NULL},
                          {"dates", way & 16 ? "dmy" : NULL},
                          {"decimal", way & 32 ? "comma" : NULL},
                          {"text", way & 64 ? "a" : NULL},
                          {0}};
    write_file("in.csv", input.data, input.length);
    hk_status status = invoke(&hk_command_load, (char *[]){"in.csv", NULL}, settings);
    if (!succeeded(status, ANY_OF(HK_EINVAL) | ANY_OF(HK_EFORMAT) | ANY_OF(HK_ELIMIT))) return;
    assert_ok(hk_table_load("out.hk", NULL, &table));
    hk_table_close(table);
}

void sow_csv(hk_strings *seeds) {
    sow_texts(seeds, 8,
              (const char *[]){"a,b,c,d\n1,2,3.5,4\n-7,9,,1e3\n1,2,NaN,18446744073709551615\n",
                               "\xef\xbb\xbfTitle\r\n\r\n A ;b;C;d\r\nJFK;2013-07-04 12:30;1.234,5;2\r\n;;;\r\n",
                               "sep=|\na|b|c|d\n\"x\"\"y\"|5|\"two\nlines\"|007\nz|6|caf\xc3\xa9|1\n",
                               "a\tb\tc\td\n2024-01-02T03:04:05.6+01:00\t13/02/2024\t1\t2\n2024-01-03\t1.2.2024\t3\t4",
                               "a,b,c,d\r0.5,1,\"1,234.5\",inf\r-0.0,2,3,4\r", NULL});
}

/* A number is printed and parsed back to the same, and a plain one is what the C library makes of it. */
void fuzz_number(hk_span input) {
    char mark = take_byte(&input) % 2 ? ',' : '.', printed[HK_NUMBER_TEXT_BYTES], *end;
    hk_number number, again;
    if (!hk_parse_number(text_of(input), mark, &number)) return;
    assert_false(isnan(number.real));
    hk_text shortest = {printed, hk_format_number(HK_FLOAT64, &number.real, 0, printed)};
    assert_true(hk_parse_number(shortest, '.', &again) && again.real == number.real);
    if (number.traits & HK_NUMBER_UINT64) assert_true((double)number.whole == number.real);
    if (number.traits & HK_NUMBER_INT64) assert_true((double)(int64_t)number.whole == number.real);
    char *string = strndup((char *)input.data, input.length);
    double theirs = strtod(string, &end);
    bool agrees = mark != '.' || *end || theirs == number.real;
    free(string);
    assert_true(agrees);
}

void sow_number(hk_strings *seeds) {
    sow_texts(seeds, 2,
              (const char *[]){"0", "-12.5", "+1,234.5e-3", "1.234.567,8", "18446744073709551615", "-inf", "007",
                               "4.9e-324", "1\u00a0000", "9007199254740993.0000000000000000001", NULL});
}

void fuzz_time(hk_span input) {
    unsigned way = take_byte(&input);
    char printed[HK_TIME_TEXT_BYTES];
    int64_t ns, again;
    hk_time_verdict verdict = hk_parse_time(text_of(input), way % 3, way / 3 % 2, &ns);
    if (verdict != HK_TIME_OK) return;
    hk_text spelled = {printed, hk_format_time(ns, printed)};
    assert_int_equal(hk_parse_time(spelled, HK_DATES_UNKNOWN, false, &again), HK_TIME_OK);
    assert_int_equal(again, ns);
}

void sow_time(hk_strings *seeds) {
    sow_texts(seeds, 6,
              (const char *[]){"2013-07-04", "2262-04-10T23:47:16.854775807Z", "1677-09-22 00:12:43-05:30",
                               "01/02/2024 3:04 PM", "4 Jul 2013 12:30 UTC", "July 4, 2013", "2013/7/4", NULL});
}

void fuzz_key(hk_span input) {
    static const hk_key_column named[] = {{"a", HK_COLUMN_TEXT}, {"b", HK_COLUMN_TIME}};
    unsigned way = take_byte(&input);
    hk_table_options options = {.key = way % (HK_KEY_BYTES + 1)};
    if (way / 5 % 2 && options.key != HK_KEY_UINT64 && options.key != HK_KEY_FLOAT64)
        options.key_columns = named + (options.key == HK_KEY_INT64 && way / 10 % 2);
    hk_keys keys = {.options = &options};
    for (size_t added = 0; added < 2; added++) {
        bool taken = succeeded(hk_keys_add(&keys, text_of(input), added), ANY_OF(HK_EINVAL));
        assert_int_equal(keys.count, added + taken);
        if (!taken) break;
    }
    hk_keys_free(&keys);
}

void sow_key(hk_strings *seeds) {
    sow_texts(seeds, 20, (const char *[]){"-5", "2.5", "1,2", "\"J,K\", 2013-07-04", "2013-07-04T12:30Z", NULL});
}

/* strptime and timegm are too slow for this, too lenient, and know no fractions. */
#include "cli/timestamp.h"

#include <time.h>

enum { NS_PER_SECOND = 1000000000, SECONDS_PER_DAY = 86400 };

typedef struct {
    hk_text rest;
    int year, month, day, hour, minute, second, ns, offset_minutes;
    hk_time_verdict verdict; /* What is wrong, should the whole text turn out to look like a time. */
} moment;

static inline bool is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }
static inline char peek(const moment *m) { return m->rest.size ? *m->rest.data : 0; }

static inline bool accept(moment *m, char c) {
    if (!m->rest.size || *m->rest.data != c) return false;
    m->rest = hk_text_after(m->rest, 1);
    return true;
}

/* Reads at most `most` digits, and returns how many. */
static inline int read_number(moment *m, int most, int *value) {
    int count = 0, sum = 0;
    hk_text rest = m->rest;
    for (; count < most && (size_t)count < rest.size && hk_is_digit(rest.data[count]); count++)
        sum = sum * 10 + (rest.data[count] - '0');
    m->rest = hk_text_after(rest, (size_t)count);
    *value = sum;
    return count;
}

static bool read_month_name(moment *m) {
    static const char *const names[] = {"january", "february", "march",     "april",   "may",      "june",
                                        "july",    "august",   "september", "october", "november", "december"};
    size_t letters = 0;
    while (letters < m->rest.size && is_letter(m->rest.data[letters])) letters++;
    for (int month = 1; letters >= 3 && month <= 12; month++) {
        const char *name = names[month - 1];
        if ((*m->rest.data | ' ') != *name || strncasecmp(m->rest.data, name, letters) != 0) continue;
        m->rest = hk_text_after(m->rest, letters);
        m->month = month;
        return true;
    }
    return false;
}

static bool read_last_year(moment *m, bool may_be_short) {
    int digits = read_number(m, 4, &m->year);
    if (digits == 2) m->verdict = HK_TIME_SHORT_YEAR;
    return digits == 4 || (digits == 2 && may_be_short);
}

/* 31 Jan 2024, 31.01.2024, 31/01/2024 or 01/31/2024, after the first number and its separator. */
static bool read_year_last(moment *m, int first, char separator, hk_date_order order) {
    m->day = first;
    if (read_month_name(m)) return accept(m, separator) && read_last_year(m, true);
    if (separator == ' ' || !read_number(m, 2, &m->month) || !accept(m, separator)) return false;
    if (order == HK_DATES_MDY) m->day = m->month, m->month = first;
    if (order == HK_DATES_UNKNOWN && separator != '.') m->verdict = HK_TIME_NO_ORDER;
    return read_last_year(m, separator == '/'); /* 1.2.24 is more likely a version. */
}

static bool read_date(moment *m, hk_date_order order) {
    int first, digits = read_number(m, 8, &first);
    if (!digits) {
        if (!read_month_name(m) || !accept(m, ' ') || !read_number(m, 2, &m->day)) return false;
        accept(m, ',');
        return accept(m, ' ') && read_last_year(m, false);
    }
    if (digits == 8) {
        m->year = first / 10000, m->month = first / 100 % 100, m->day = first % 100;
        return peek(m) == 'T';
    }
    char separator = peek(m);
    if (!accept(m, '-') && !accept(m, '/') && !accept(m, '.') && !(digits <= 2 && accept(m, ' '))) return false;
    if (digits <= 2) return read_year_last(m, first, separator, order);
    m->year = first;
    int month_digits = digits == 4 ? read_number(m, 2, &m->month) : 0;
    int day_digits = month_digits && accept(m, separator) ? read_number(m, 2, &m->day) : 0;
    return separator == '.' ? month_digits + day_digits == 4 : day_digits > 0; /* 2024.1.2 is more likely a version. */
}

static bool read_fraction(moment *m) {
    int digits = read_number(m, 9, &m->ns);
    for (int place = digits; place < 9; place++) m->ns *= 10;
    for (int finer; read_number(m, 1, &finer);)
        if (finer) m->verdict = HK_TIME_TOO_FINE;
    return digits > 0;
}

static bool read_clock(moment *m) {
    if (!read_number(m, 2, &m->hour)) return false;
    bool colons = accept(m, ':');
    if ((colons || hk_is_digit(peek(m))) && read_number(m, 2, &m->minute) != 2) return false;
    if (colons ? !accept(m, ':') : !hk_is_digit(peek(m))) return true;
    return read_number(m, 2, &m->second) == 2 && (!(accept(m, '.') || accept(m, ',')) || read_fraction(m));
}

static void read_half_of_day(moment *m) {
    bool afternoon = hk_text_skip(&m->rest, "pm");
    if (!afternoon && !hk_text_skip(&m->rest, "am")) return;
    if (m->hour < 1 || m->hour > 12) m->verdict = HK_TIME_IMPOSSIBLE;
    m->hour = m->hour % 12 + 12 * afternoon;
    accept(m, ' ');
}

static bool read_zone(moment *m) {
    if (!m->rest.size || (m->rest.size == 1 && (accept(m, 'Z') || accept(m, 'z')))) return true;
    accept(m, ' ');
    read_half_of_day(m);
    if (!hk_text_skip(&m->rest, "UTC")) hk_text_skip(&m->rest, "GMT");
    int sign = accept(m, '+') ? 1 : -accept(m, '-'), hours, minutes = 0;
    if (!sign) {
        if (m->rest.size) m->verdict = HK_TIME_ZONE_NAME;
        while (is_letter(peek(m)) || peek(m) == '/' || peek(m) == '_') accept(m, peek(m));
        return true;
    }
    if (read_number(m, 2, &hours) != 2 || ((accept(m, ':') || m->rest.size) && read_number(m, 2, &minutes) != 2))
        return false;
    if (hours > 23 || minutes > 59) m->verdict = HK_TIME_IMPOSSIBLE;
    m->offset_minutes = sign * (hours * 60 + minutes);
    return true;
}

static bool is_leap(int year) { return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0); }

static int days_before_month(int year, int month) {
    static const int days[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    return days[month - 1] + (month > 2 && is_leap(year));
}

static int64_t days_before_year(int year) {
    return (year - 1) * 365 + (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

static bool exists(const moment *m) {
    if (m->month < 1 || m->month > 12 || m->day < 1 || m->minute > 59 || m->second > 59) return false;
    if (m->day > days_before_month(m->year, m->month + 1) - days_before_month(m->year, m->month)) return false;
    return m->hour < 24 || (m->hour == 24 && !m->minute && !m->second && !m->ns);
}

static inline hk_time_verdict to_ns(const moment *m, int64_t *ns) {
    if (!exists(m)) return HK_TIME_IMPOSSIBLE;
    int64_t days =
        days_before_year(m->year) - days_before_year(1970) + days_before_month(m->year, m->month) + m->day - 1;
    int64_t seconds = days * SECONDS_PER_DAY + (m->hour * 60 + m->minute - m->offset_minutes) * 60 + m->second;
    return __builtin_add_overflow((__int128)seconds * NS_PER_SECOND, m->ns, ns) ? HK_TIME_RANGE : HK_TIME_OK;
}

hk_time_verdict hk_parse_time(hk_text text, hk_date_order order, bool end_of_day, int64_t *ns) {
    moment m = {.rest = text};
    if (!read_date(&m, order)) return HK_TIME_NONE;
    if (m.rest.size) {
        bool parted = accept(&m, 'T') || accept(&m, ' ') || accept(&m, 't') || hk_text_skip(&m.rest, ", ");
        if (!parted || !read_clock(&m) || !read_zone(&m) || m.rest.size) return HK_TIME_NONE;
    } else if (end_of_day) {
        m.hour = 23, m.minute = m.second = 59, m.ns = NS_PER_SECOND - 1;
    }
    return m.verdict != HK_TIME_OK ? m.verdict : to_ns(&m, ns);
}

const char *hk_time_problem(hk_time_verdict verdict) {
    static const char *const problems[] = {
        [HK_TIME_NONE] = "is not a time such as 2013-07-04T12:30:00Z",
        [HK_TIME_NO_ORDER] = "does not say whether the day or the month is first, as 2013-07-04 does",
        [HK_TIME_SHORT_YEAR] = "needs a year of four digits",
        [HK_TIME_IMPOSSIBLE] = "is a date or time that does not exist",
        [HK_TIME_ZONE_NAME] = "needs an offset such as -05:00 in place of its zone's name",
        [HK_TIME_TOO_FINE] = "is finer than a nanosecond",
        [HK_TIME_RANGE] = "is outside the times that a key can hold, 1677-09-22 to 2262-04-10",
    };
    return problems[verdict];
}

static char *put_digits(char *out, int value, int digits, char after) {
    for (int i = digits - 1; i >= 0; i--, value /= 10) out[i] = (char)('0' + value % 10);
    out[digits] = after;
    return out + digits + 1;
}

size_t hk_format_time(int64_t ns, char *out) {
    int fraction = (int)(ns % NS_PER_SECOND), digits = 9;
    time_t seconds = ns / NS_PER_SECOND - (fraction < 0);
    if (fraction < 0) fraction += NS_PER_SECOND;
    for (; digits && fraction % 1000 == 0; digits -= 3) fraction /= 1000;
    struct tm utc;
    gmtime_r(&seconds, &utc);
    char *end = put_digits(out, utc.tm_year + 1900, 4, '-');
    end = put_digits(put_digits(end, utc.tm_mon + 1, 2, '-'), utc.tm_mday, 2, 'T');
    end = put_digits(put_digits(end, utc.tm_hour, 2, ':'), utc.tm_min, 2, ':');
    end = put_digits(end, utc.tm_sec, 2, digits ? '.' : 'Z');
    return (size_t)((digits ? put_digits(end, fraction, digits, 'Z') : end) - out);
}

/* A form is 0 for a date alone, and else 1 plus these. */
enum { WITH_SPACE = 1, WITH_Z = 2 };
enum { DATE_BYTES = 10, DATE_AND_CLOCK_BYTES = 19 };

/* Negative unless both are digits, even after it is joined with two more. */
static inline int two_digits(const char *c) {
    return hk_is_digit(c[0]) && hk_is_digit(c[1]) ? (c[0] - '0') * 10 + (c[1] - '0') : -10000;
}

bool hk_parse_plain_time(hk_text text, int64_t *ns, int *form) {
    const char *c = text.data;
    bool has_z = text.size == DATE_AND_CLOCK_BYTES + 1 && c[DATE_AND_CLOCK_BYTES] == 'Z';
    bool has_clock = has_z || text.size == DATE_AND_CLOCK_BYTES;
    if ((!has_clock && text.size != DATE_BYTES) || c[4] != '-' || c[7] != '-') return false;
    moment m = {.year = two_digits(c) * 100 + two_digits(c + 2), .month = two_digits(c + 5), .day = two_digits(c + 8)};
    *form = 0;
    if (has_clock) {
        if ((c[DATE_BYTES] != 'T' && c[DATE_BYTES] != ' ') || c[13] != ':' || c[16] != ':') return false;
        m.hour = two_digits(c + 11), m.minute = two_digits(c + 14), m.second = two_digits(c + 17);
        *form = 1 + (c[DATE_BYTES] == ' ' ? WITH_SPACE : 0) + (has_z ? WITH_Z : 0);
    }
    return (m.year | m.hour | m.minute | m.second) >= 0 && m.hour < 24 && to_ns(&m, ns) == HK_TIME_OK;
}

size_t hk_spell_plain_time(int64_t ns, int form, char *out) {
    hk_format_time(ns, out);
    if (!form) return DATE_BYTES;
    if ((form - 1) & WITH_SPACE) out[DATE_BYTES] = ' ';
    return DATE_AND_CLOCK_BYTES + !!((form - 1) & WITH_Z);
}

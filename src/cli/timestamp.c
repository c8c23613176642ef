/* strptime and timegm are too slow for this, too lenient, and know no fractions. */
#include "cli/timestamp.h"

enum { NS_PER_SECOND = 1000000000, SECONDS_PER_DAY = 86400 };

typedef struct {
    hk_text rest;
    int year, month, day, hour, minute, second, ns, offset_minutes;
    bool has_month_name;
    hk_time_verdict verdict; /* What is wrong, should the whole text turn out to look like a time. */
} moment;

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

enum { MONTHS = 12 };

static bool take_name(hk_text *text, const char *name) {
    size_t letters = 0;
    while (letters < text->size && hk_is_letter(text->data[letters])) letters++;
    if (letters < 3 || strncasecmp(text->data, name, letters) != 0) return false;
    *text = hk_text_after(*text, letters);
    return true;
}

/* Takes off the name of a month, which gives 1 to MONTHS, or of a day of the week, which gives more; else 0. */
static int take_date_word(hk_text *text) {
    static const char names[][10] = {"january",   "february",  "march",   "april",    "may",      "june",   "july",
                                     "august",    "september", "october", "november", "december", "monday", "tuesday",
                                     "wednesday", "thursday",  "friday",  "saturday", "sunday"};
    if (text->size < 3 || !hk_is_letter(text->data[2])) return 0;
    const char start[3] = {(char)(text->data[0] | ' '), (char)(text->data[1] | ' '), (char)(text->data[2] | ' ')};
#pragma GCC unroll 19
    for (size_t i = 0; i < HK_COUNT(names); i++)
        if (memcmp(start, names[i], sizeof start) == 0) return take_name(text, names[i]) ? (int)i + 1 : 0;
    return 0;
}

bool hk_starts_with_date_word(hk_text text) { return take_date_word(&text); }

static bool read_month_name(moment *m) {
    hk_text rest = m->rest;
    int word = hk_is_letter(peek(m)) ? take_date_word(&rest) : 0;
    if (!word || word > MONTHS) return false;
    m->rest = rest;
    m->month = word;
    m->has_month_name = true;
    accept(m, '.');
    return true;
}

static void skip_weekday(moment *m) {
    hk_text rest = m->rest;
    if (hk_is_letter(peek(m)) && take_date_word(&rest) > MONTHS &&
        (hk_text_skip(&rest, ", ") || hk_text_skip(&rest, " ")))
        m->rest = rest;
}

static void skip_ordinal(moment *m) {
    static const char *const endings[] = {"st", "nd", "rd", "th"};
    for (size_t i = 0; i < HK_COUNT(endings) && hk_is_letter(peek(m)); i++)
        if (hk_text_skip(&m->rest, endings[i])) return;
}

static bool read_last_year(moment *m, bool may_be_short) {
    int digits = read_number(m, 4, &m->year);
    if (digits == 2) m->verdict = HK_TIME_SHORT_YEAR;
    return digits == 4 || (digits == 2 && may_be_short);
}

/* 31 Jan 2024, 31.01.2024, 31/01/2024 or 01/31/2024, after the first number and its separator. */
static bool read_year_last(moment *m, int first, char separator, hk_date_order order) {
    m->day = first;
    bool is_spaced = separator == '.' && accept(m, ' ');
    if (read_month_name(m)) {
        bool parted = m->rest.data[-1] == '.' || accept(m, separator) || accept(m, ',');
        return (accept(m, ' ') || parted) && read_last_year(m, true);
    }
    if (separator == ' ' || !read_number(m, 2, &m->month) || !accept(m, separator)) return false;
    if (is_spaced) accept(m, ' ');
    if (order == HK_DATES_MDY) m->day = m->month, m->month = first;
    if (order == HK_DATES_UNKNOWN && separator != '.') m->verdict = HK_TIME_NO_ORDER;
    return read_last_year(m, separator == '/'); /* 1.2.24 is more likely a version. */
}

/* A number may be padded to its width. */
static bool accept_spaces(moment *m) {
    if (!accept(m, ' ')) return false;
    accept(m, ' ');
    return true;
}

/* Jan 31, 2024; January 31st 2024; Jan-31-2024. */
static bool read_month_first(moment *m) {
    if (!read_month_name(m) || !(accept_spaces(m) || accept(m, '-')) || !read_number(m, 2, &m->day)) return false;
    skip_ordinal(m);
    accept(m, ',');
    if (!accept_spaces(m) && !accept(m, '-')) return false;
    /* C's asctime has the clock before the year. */
    enum { YEAR = sizeof " 2024" - 1 };
    if (m->rest.size < YEAR + sizeof "12:30" - 1 || m->rest.data[2] != ':') return read_last_year(m, false);
    hk_text clock = {m->rest.data - 1, m->rest.size + 1 - YEAR};
    m->rest = hk_text_after(m->rest, m->rest.size - YEAR);
    bool has_year = accept(m, ' ') && read_last_year(m, false);
    m->rest = clock;
    return has_year;
}

/* What follows the year, as Chinese, Japanese and Korean are written. */
static bool read_marked_date(moment *m) {
    static const char *const marks[][3] = {
        {"\u5e74", "\u6708", "\u65e5"}, {"\ub144 ", "\uc6d4 ", "\uc77c"}, {". ", ". ", "."}};
    for (size_t i = 0; i < HK_COUNT(marks); i++)
        if (hk_text_skip(&m->rest, marks[i][0]))
            return read_number(m, 2, &m->month) && hk_text_skip(&m->rest, marks[i][1]) && read_number(m, 2, &m->day) &&
                   hk_text_skip(&m->rest, marks[i][2]);
    return false;
}

static bool read_date(moment *m, hk_date_order order) {
    skip_weekday(m);
    int first, digits = read_number(m, 8, &first);
    if (!digits) return read_month_first(m);
    if (digits == 8) {
        m->year = first / 10000, m->month = first / 100 % 100, m->day = first % 100;
        return peek(m) == 'T';
    }
    if (digits <= 2) skip_ordinal(m);
    char separator = peek(m);
    if (digits == 2 && read_month_name(m)) return m->day = first, read_last_year(m, false); /* 31JAN2024 */
    if (digits == 4 && m->rest.size > 1 && ((uint8_t)separator > '~' || m->rest.data[1] == ' '))
        return m->year = first, read_marked_date(m);
    if (!accept(m, '-') && !accept(m, '/') && !accept(m, '.') && !(digits <= 2 && accept(m, ' '))) return false;
    if (digits <= 2) return read_year_last(m, first, separator, order);
    m->year = first;
    int month_digits = digits != 4 ? 0 : separator != '.' && read_month_name(m) ? 2 : read_number(m, 2, &m->month);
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
    /* 12.30 alone may be a decimal, as in ISO 8601. */
    char mark = peek(m) == '.' && m->rest.size > 3 && m->rest.data[3] == '.' ? '.' : ':';
    bool marked = accept(m, mark);
    if ((marked || hk_is_digit(peek(m))) && read_number(m, 2, &m->minute) != 2) return false;
    if (marked ? !accept(m, mark) : !hk_is_digit(peek(m))) return true;
    return read_number(m, 2, &m->second) == 2 && (!(accept(m, '.') || accept(m, ',')) || read_fraction(m));
}

static void read_half_of_day(moment *m) {
    bool afternoon = hk_text_skip(&m->rest, "pm") || hk_text_skip(&m->rest, "p.m.");
    if (!afternoon && !hk_text_skip(&m->rest, "am") && !hk_text_skip(&m->rest, "a.m.")) return;
    if (m->hour < 1 || m->hour > 12) m->verdict = HK_TIME_IMPOSSIBLE;
    m->hour = m->hour % 12 + 12 * afternoon;
    accept(m, ' ');
}

/* After an offset, as Go and JavaScript write it: with minutes, and apart from the clock. Words after anything less
 * more likely end a span, such as 10:00-11:00 CET. */
static void skip_zone_name(moment *m) {
    enum { SHORTEST = sizeof " UTC" - 1, LONGEST = sizeof " AEDT" - 1 };
    hk_text name = m->rest;
    if (name.size < SHORTEST || *name.data != ' ') return;
    bool is_short = name.size <= LONGEST;
    for (size_t i = 1; is_short && i < name.size; i++) is_short = hk_is_letter(name.data[i]);
    if (is_short || (name.data[1] == '(' && name.data[name.size - 1] == ')')) m->rest.size = 0;
}

static bool read_zone(moment *m) {
    if (!m->rest.size || (m->rest.size == 1 && (accept(m, 'Z') || accept(m, 'z')))) return true;
    if (!accept(m, ' ') && !hk_text_skip(&m->rest, "\u202f")) hk_text_skip(&m->rest, "\u00a0");
    read_half_of_day(m);
    if (!hk_text_skip(&m->rest, "UTC")) hk_text_skip(&m->rest, "GMT");
    bool stands_apart = !hk_is_digit(m->rest.data[-1]);
    int sign = accept(m, '+') ? 1 : -accept(m, '-'), hours, minutes = 0;
    if (!sign) {
        if (m->rest.size) m->verdict = HK_TIME_ZONE_NAME;
        while (hk_is_letter(peek(m)) || peek(m) == '/' || peek(m) == '_') accept(m, peek(m));
        return true;
    }
    if (!read_number(m, 2, &hours)) return false;
    if ((accept(m, ':') || m->rest.size) && read_number(m, 2, &minutes) != 2) return false;
    if (stands_apart) skip_zone_name(m);
    m->offset_minutes = sign * (hours * 60 + minutes);
    if (minutes > 59 || m->offset_minutes < -12 * 60 || m->offset_minutes > 14 * 60) m->verdict = HK_TIME_NO_SUCH_ZONE;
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

/* 31/Jan/2024:12:30, but neither 31 Jan 12:30:00 nor the serial number in 31JAN2024:0001. */
static bool accept_colon_before_clock(moment *m) {
    return m->has_month_name && m->verdict != HK_TIME_SHORT_YEAR && m->rest.size > 3 && m->rest.data[3] == ':' &&
           accept(m, ':');
}

hk_time_verdict hk_parse_time(hk_text text, hk_date_order order, bool end_of_day, int64_t *ns) {
    moment m = {.rest = text};
    if (!read_date(&m, order)) return HK_TIME_NONE;
    if (m.rest.size) {
        bool parted = accept(&m, 'T') || accept(&m, ' ') || accept(&m, 't') || accept_colon_before_clock(&m) ||
                      hk_text_skip(&m.rest, ", ");
        if (!accept(&m, ' ')) hk_text_skip(&m.rest, "at ");
        if (!parted || !read_clock(&m) || !read_zone(&m) || m.rest.size) return HK_TIME_NONE;
    } else if (end_of_day) {
        m.hour = 23, m.minute = m.second = 59, m.ns = NS_PER_SECOND - 1;
    }
    return m.verdict != HK_TIME_OK ? m.verdict : to_ns(&m, ns);
}

bool hk_may_be_span(hk_text text) {
    moment start = {.rest = text};
    if (!read_date(&start, HK_DATES_DMY) || !accept(&start, ' ')) return false;
    size_t clock_bytes = start.rest.size;
    if (!read_clock(&start) || clock_bytes - start.rest.size > sizeof "08:00" - 1 || !accept(&start, '-')) return false;
    moment end = {.rest = start.rest};
    return read_clock(&end) && !end.rest.size && end.hour * 60 + end.minute > start.hour * 60 + start.minute;
}

hk_date_order hk_shown_date_order(hk_text text) {
    moment m = {.rest = text};
    if (!read_date(&m, HK_DATES_DMY) || (m.day > MONTHS) == (m.month > MONTHS)) return HK_DATES_UNKNOWN;
    return m.day > MONTHS ? HK_DATES_DMY : HK_DATES_MDY;
}

const char *hk_time_problem(hk_time_verdict verdict) {
    static const char *const problems[] = {
        [HK_TIME_NONE] = "is not a time such as 2013-07-04T12:30:00Z",
        [HK_TIME_NO_ORDER] = "does not say whether the day or the month is first, as 2013-07-04 does",
        [HK_TIME_SHORT_YEAR] = "needs a year of four digits",
        [HK_TIME_IMPOSSIBLE] = "is a date or time that does not exist",
        [HK_TIME_ZONE_NAME] = "needs an offset such as -05:00 in place of its zone's name",
        [HK_TIME_NO_SUCH_ZONE] = "ends in an offset that no zone has, or is a span and no single time",
        [HK_TIME_TOO_FINE] = "is finer than a nanosecond",
        [HK_TIME_RANGE] = "is outside the times that a key can hold, 1677-09-22 to 2262-04-10",
    };
    return problems[verdict];
}

static inline char *put_digits(char *out, int value, int digits, char after) {
    for (int i = digits - 1; i >= 0; i--, value /= 10) out[i] = (char)('0' + value % 10);
    out[digits] = after;
    return out + digits + 1;
}

/* A form is 0 for a date alone, and else 1 plus these: a space for the T, a zone, and each digit of the fraction. */
enum { WITH_SPACE = 1, WITH_Z = 2, WITH_OFFSET = 4, WITH_DIGIT = 6 };
enum { DATE_BYTES = 10, DATE_AND_CLOCK_BYTES = 19, FRACTION_DIGITS = 9 };
static const char no_offset[] = {'+', '0', '0', ':', '0', '0'};

size_t hk_spell_plain_time(int64_t ns, unsigned form, char *out) {
    const int64_t ns_per_day = (int64_t)SECONDS_PER_DAY * NS_PER_SECOND;
    int64_t days = ns / ns_per_day + days_before_year(1970), rest = ns % ns_per_day;
    if (rest < 0) rest += ns_per_day, days--;
    int year = (int)((days + 2) * 400 / days_before_year(401)) + 1; /* By the mean length of a year, or one too many. */
    year -= days < days_before_year(year);
    int day = (int)(days - days_before_year(year)), month = day / 32 + 1, seconds = (int)(rest / NS_PER_SECOND);
    month += day >= days_before_month(year, month + 1);
    char *end = put_digits(put_digits(out, year, 4, '-'), month, 2, '-');
    end = put_digits(end, day - days_before_month(year, month) + 1, 2, (form - 1) & WITH_SPACE ? ' ' : 'T');
    if (!form--) return DATE_BYTES;
    end = put_digits(put_digits(end, seconds / 3600, 2, ':'), seconds / 60 % 60, 2, ':');
    end = put_digits(end, seconds % 60, 2, '.');
    if (form >= WITH_DIGIT) put_digits(end, (int)(rest % NS_PER_SECOND), FRACTION_DIGITS, 0);
    end += form >= WITH_DIGIT ? (int)(form / WITH_DIGIT) : -1;
    if (form % WITH_DIGIT & WITH_Z) *end++ = 'Z';
    if (form % WITH_DIGIT & WITH_OFFSET) end = mempcpy(end, no_offset, sizeof no_offset);
    return (size_t)(end - out);
}

size_t hk_format_time(int64_t ns, char *out) {
    unsigned digits = ns % 1000 ? 9 : ns % 1000000 ? 6 : ns % NS_PER_SECOND ? 3 : 0;
    return hk_spell_plain_time(ns, 1 + WITH_Z + digits * WITH_DIGIT, out);
}

/* Reads eight bytes, each of which should lie between those of `least` and `largest`. Byte i of the result is the
 * number of two digits that starts there. */
static inline uint64_t read_pairs(const char *text, const char *least, const char *largest, uint64_t *misfits) {
    uint64_t word, zeros, limits, tops = 0x8080808080808080;
    memcpy(&word, text, sizeof word);
    memcpy(&zeros, least, sizeof zeros);
    memcpy(&limits, largest, sizeof limits);
    word ^= zeros;
    *misfits |= ((word + (~tops - (limits ^ zeros))) | word) & tops;
    return word * 10 + (word >> 8);
}

/* What follows the seconds. */
static inline bool read_plain_ending(moment *m, unsigned *form) {
    if (accept(m, '.')) {
        size_t size = m->rest.size;
        if (!read_fraction(m) || size - m->rest.size > FRACTION_DIGITS) return false;
        *form += (unsigned)(size - m->rest.size) * WITH_DIGIT;
    }
    *form += accept(m, 'Z') ? WITH_Z : m->rest.size ? WITH_OFFSET : 0;
    return !m->rest.size || (m->rest.data[-1] != 'Z' && hk_text_equal(m->rest, (hk_text){no_offset, sizeof no_offset}));
}

bool hk_parse_plain_time(hk_text text, int64_t *ns, unsigned *form) {
    const char *c = text.data;
    if ((text.size < DATE_AND_CLOCK_BYTES && text.size != DATE_BYTES) || c[4] != '-') return false;
    uint64_t misfits = 0, year = read_pairs(c, "0000-00-", "9999-19-", &misfits);
    uint64_t date = read_pairs(c + 2, "00-00-00", "99-19-39", &misfits);
    moment m = {
        .year = (uint8_t)year * 100 + (uint8_t)date, .month = (uint8_t)(date >> 24), .day = (uint8_t)(date >> 48)};
    *form = 0;
    if (text.size > DATE_BYTES) {
        uint64_t clock = read_pairs(c + DATE_BYTES + 1, "00:00:00", "29:59:59", &misfits);
        m.hour = (uint8_t)clock, m.minute = (uint8_t)(clock >> 24), m.second = (uint8_t)(clock >> 48);
        m.rest = hk_text_after(text, DATE_AND_CLOCK_BYTES);
        *form = 1 + (c[DATE_BYTES] == ' ' ? WITH_SPACE : 0);
        if ((c[DATE_BYTES] != 'T' && c[DATE_BYTES] != ' ') || !read_plain_ending(&m, form)) return false;
    }
    return !misfits && m.hour < 24 && to_ns(&m, ns) == HK_TIME_OK;
}

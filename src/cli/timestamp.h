/* Times, as nanoseconds since 1970 UTC, from text and back. */
#ifndef HK_CLI_TIMESTAMP_H
#define HK_CLI_TIMESTAMP_H

#include "cli/text.h"

/* How to read 01/02/2024. */
typedef enum { HK_DATES_UNKNOWN, HK_DATES_DMY, HK_DATES_MDY } hk_date_order;

typedef enum {
    HK_TIME_OK,
    HK_TIME_NONE, /* The text does not look like a time; with the rest it does. */
    HK_TIME_NO_ORDER,
    HK_TIME_SHORT_YEAR,
    HK_TIME_IMPOSSIBLE,
    HK_TIME_ZONE_NAME,
    HK_TIME_NO_SUCH_ZONE,
    HK_TIME_TOO_FINE,
    HK_TIME_RANGE,
} hk_time_verdict;

/* Reads ISO 8601 and the spellings that docs/command-line.md lists. A date alone is its first nanosecond, or with
 * `end_of_day` its last. */
hk_time_verdict hk_parse_time(hk_text text, hk_date_order order, bool end_of_day, int64_t *ns);

/* Such as 2024-01-31 08:00-09:00, which hk_parse_time takes for a time and an offset. */
bool hk_may_be_span(hk_text text);

/* For a text with HK_TIME_NO_ORDER: the only order that makes it a date, if there is one. */
hk_date_order hk_shown_date_order(hk_text text);

/* Whether the text starts with the name of a month or of a day of the week, or its first three letters or more. */
bool hk_starts_with_date_word(hk_text text);

/* Words to follow the text in a message. */
const char *hk_time_problem(hk_time_verdict verdict);

enum { HK_TIME_TEXT_BYTES = 64 };

/* Writes 2013-07-04T12:30:00Z, with a fraction if there is one and without a NUL, and returns its length. */
size_t hk_format_time(int64_t ns, char *out);

/* hk_parse_time, several times as fast, for the usual forms: 2013-07-04; with T12:30:00, or a space for the T; then
 * perhaps a fraction, and Z or +00:00. *form is below HK_PLAIN_TIME_FORMS, and lets hk_spell_plain_time give that text
 * back. */
enum { HK_PLAIN_TIME_FORMS = 61 };
bool hk_parse_plain_time(hk_text text, int64_t *ns, unsigned *form);
size_t hk_spell_plain_time(int64_t ns, unsigned form, char *out);

#endif

#include "server/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void hk_text_print(hk_reply *text, const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    hk_reply_raw(text, line, strlen(line));
}

void hk_text_escape(hk_reply *text, const char *name) {
    for (const uint8_t *at = (const uint8_t *)name; *at; at++)
        hk_text_print(text, isalnum(*at) || strchr("-_./", *at) ? "%c" : "%%%02X", *at);
}

static hk_status hand_over(hk_reply *from, hk_reply *to) {
    to->overflowed |= from->overflowed;
    hk_buffer_free(&from->bytes);
    return HK_OK;
}

hk_status hk_text_send(hk_reply *text, hk_reply *reply) {
    hk_reply_text(reply, text->bytes.data, text->bytes.size);
    return hand_over(text, reply);
}

hk_status hk_text_append(hk_reply *elements, hk_reply *reply) {
    if (elements->bytes.size) hk_reply_raw(reply, elements->bytes.data, elements->bytes.size);
    return hand_over(elements, reply);
}

/* Moves *at past a class, from just after its bracket. One that is not closed ends with the pattern. */
static bool class_has(const uint8_t **at, const uint8_t *end, uint8_t byte) {
    const uint8_t *next = *at;
    bool inverted = next < end && *next == '^', found = false;
    for (next += inverted; next < end && *next != ']'; next++) {
        if (*next == '\\' && end - next >= 2) {
            found |= *++next == byte;
        } else if (end - next >= 3 && next[1] == '-') {
            found |= byte >= hk_min(next[0], next[2]) && byte <= hk_max(next[0], next[2]);
            next += 2;
        } else {
            found |= *next == byte;
        }
    }
    *at = next + (next < end);
    return found != inverted;
}

static bool element_matches(const uint8_t **at, const uint8_t *end, uint8_t byte) {
    uint8_t first = *(*at)++;
    if (first == '[') return class_has(at, end, byte);
    return first == '\\' && *at < end ? *(*at)++ == byte : first == '?' || first == byte;
}

/* After a mismatch only the latest star takes one more byte: an earlier one could do nothing that it cannot. */
bool hk_glob_matches(hk_span pattern, hk_span text) {
    const uint8_t *at = pattern.data, *end = at + pattern.length, *after_star = NULL;
    for (size_t i = 0, star_end = 0; i < text.length;) {
        if (at < end && *at == '*') {
            after_star = ++at;
            star_end = i;
        } else if (at < end && element_matches(&at, end, text.data[i])) {
            i++;
        } else if (after_star) {
            at = after_star;
            i = ++star_end;
        } else {
            return false;
        }
    }
    while (at < end && *at == '*') at++;
    return at == end;
}

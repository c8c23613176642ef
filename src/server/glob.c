#include "server/glob.h"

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

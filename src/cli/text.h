/* Pieces of text that need not end in a NUL. */
#ifndef HK_CLI_TEXT_H
#define HK_CLI_TEXT_H

#include "base/base.h"
#include <strings.h>

typedef struct {
    const char *data;
    size_t size;
} hk_text;

/* The longest line of any input. */
enum { HK_LONGEST_LINE_BYTES = 64 << 20 };

/* The bytes on either side of a cell that its reader may look at, as it loads whole words. */
enum { HK_TEXT_MARGIN = 32 };

/* Arguments for a "%.*s" in a message, cut to a length that leaves room for the rest. */
#define HK_SHOW(text) (int)hk_min((text).size, 60), (text).data

static inline hk_text hk_text_of(const char *string) { return (hk_text){string, strlen(string)}; }

static inline hk_text hk_text_at(const hk_bytes *strings, size_t i) {
    size_t size = (size_t)(strings->offsets[i + 1] - strings->offsets[i]);
    return (hk_text){size ? (const char *)strings->data + strings->offsets[i] : "", size};
}

static inline hk_text hk_text_after(hk_text text, size_t count) {
    return (hk_text){text.data + count, text.size - count};
}

static inline bool hk_text_equal(hk_text a, hk_text b) {
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static inline bool hk_is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool hk_is_letter(char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; }
static inline bool hk_is_blank(char c) { return c == ' ' || c == '\t'; }

static inline hk_text hk_text_trim(hk_text text) {
    while (text.size && hk_is_blank(text.data[0])) text = hk_text_after(text, 1);
    while (text.size && hk_is_blank(text.data[text.size - 1])) text.size--;
    return text;
}

/* Removes `prefix`, in any letter case, if the text begins with it. */
static inline bool hk_text_skip(hk_text *text, const char *prefix) {
    size_t size = strlen(prefix);
    if (text->size < size || (size && (*text->data | ' ') != (*prefix | ' '))) return false; /* Saves most calls. */
    if (strncasecmp(text->data, prefix, size) != 0) return false;
    *text = hk_text_after(*text, size);
    return true;
}

/* Whether the text is `word`, in any letter case. */
static inline bool hk_text_is(hk_text text, const char *word) { return hk_text_skip(&text, word) && !text.size; }

/* Takes off everything up to and including the next `end`, or all if there is none. */
static inline hk_text hk_text_take_line(hk_text *text, char end) {
    const char *last = memchr(text->data, end, text->size);
    hk_text line = {text->data, last ? (size_t)(last + 1 - text->data) : text->size};
    *text = hk_text_after(*text, line.size);
    return line;
}

size_t hk_text_count(hk_text text, char c);
bool hk_text_is_ascii(hk_text text);

/* hk_text_trim, and also of the no-break and zero-width spaces that come with text from a web page. */
hk_text hk_text_trim_unseen(hk_text text);

#define HK_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* How many bytes at the start of the text are well-formed UTF-8. */
size_t hk_utf8_prefix(hk_text text);

#endif

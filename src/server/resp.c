#include "server/resp.h"

#include <ctype.h>

#define bad(...) hk_fail(HK_RESP_BAD, "Protocol error: " __VA_ARGS__)

bool hk_parse_int64(hk_span text, int64_t *number) {
    bool negative = text.length && text.data[0] == '-';
    size_t digits = text.length - negative;
    if (!digits || digits > 19 || (text.data[negative] == '0' && text.length > 1)) return false;
    uint64_t value = 0;
    for (size_t i = negative; i < text.length; i++) {
        unsigned digit = text.data[i] - (unsigned)'0';
        if (digit > 9) return false;
        value = value * 10 + digit;
    }
    *number = (int64_t)(negative ? 0 - value : value);
    return value <= (uint64_t)INT64_MAX + negative;
}

/* Reads a type's mark, a number and a line end at *at, and moves past them. Sets no message. */
static inline hk_resp_outcome read_length(uint8_t **at, const uint8_t *end, int64_t *number) {
    enum { LONGEST = 24, USUAL = 5 };
    uint8_t *digits = *at + 1;
    /* Nearly every length has one digit or two. */
    if (end - digits >= USUAL && (unsigned)(digits[0] - '1') < 9) {
        bool two = (unsigned)(digits[1] - '0') < 10;
        if (digits[1 + two] == '\r' && digits[2 + two] == '\n') {
            *number = two ? (digits[0] - '0') * 10 + digits[1] - '0' : digits[0] - '0';
            *at = digits + 3 + two;
            return HK_RESP_WHOLE;
        }
    }
    uint8_t *stop = digits;
    while (stop < end && *stop != '\r' && stop - digits < LONGEST) stop++;
    if (stop - digits == LONGEST) return HK_RESP_BAD;
    if (end - stop < 2) return HK_RESP_PARTIAL;
    *at = stop + 2;
    return stop[1] == '\n' && hk_parse_int64((hk_span){digits, (size_t)(stop - digits)}, number) ? HK_RESP_WHOLE
                                                                                                 : HK_RESP_BAD;
}

/* Goes on from `progress`, and moves it past each whole argument. Keeps them in `args`, unless that is NULL. */
static inline hk_resp_outcome read_bulks(hk_span input, bool trusted, hk_resp_progress *progress, hk_span *args) {
    const uint8_t *end = input.data + input.length;
    uint8_t *next = input.data + progress->checked;
    size_t left = progress->args_left;
    for (; left && next < end; left--) {
        uint8_t *at = next;
        int64_t length = 0;
        if (*at != '$') return bad("expected '$', got '%c'", *at);
        hk_resp_outcome outcome = read_length(&at, end, &length);
        if (outcome == HK_RESP_PARTIAL) break;
        if (outcome == HK_RESP_BAD || (uint64_t)length > HK_MAX_ARG_BYTES) return bad("invalid bulk length");
        if (!trusted && length > HK_STRANGER_ARG_BYTES) return bad("unauthenticated bulk length");
        if (at - input.data + length > HK_MAX_REQUEST_BYTES) return bad("a request has at most 1 GiB");
        if (end - at < length + 2) break;
        if (at[length] != '\r' || at[length + 1] != '\n') return bad("invalid CRLF in request");
        if (args) *args++ = (hk_span){at, (size_t)length};
        next = at + length + 2;
    }
    *progress = (hk_resp_progress){(size_t)(next - input.data), left};
    return left ? HK_RESP_PARTIAL : HK_RESP_WHOLE;
}

static hk_resp_outcome read_array(hk_span input, bool trusted, hk_resp_progress *progress, hk_buffer *args,
                                  size_t *used) {
    enum { SHORTEST_ARG = sizeof "$0\r\n\r\n" - 1 };
    hk_resp_outcome outcome = progress->args_left ? read_bulks(input, trusted, progress, NULL) : HK_RESP_WHOLE;
    if (outcome != HK_RESP_WHOLE) return outcome;
    uint8_t *at = input.data;
    int64_t count = 0;
    outcome = read_length(&at, input.data + input.length, &count);
    if (outcome == HK_RESP_PARTIAL) return outcome;
    if (outcome == HK_RESP_BAD || count > HK_MAX_ARGS) return bad("invalid multibulk length");
    if (!trusted && count > HK_STRANGER_ARGS) return bad("unauthenticated multibulk length");
    size_t wanted = count > 0 ? (size_t)count : 0;
    /* Memory follows the bytes that have come, not the count that they claim. */
    if (hk_buffer_room(args, hk_min(wanted, input.length / SHORTEST_ARG) * sizeof(hk_span)) != HK_OK)
        return HK_RESP_NO_MEMORY;
    *progress = (hk_resp_progress){(size_t)(at - input.data), wanted};
    outcome = read_bulks(input, trusted, progress, (hk_span *)(args->data + args->size));
    if (outcome != HK_RESP_WHOLE) return outcome;
    args->size += wanted * sizeof(hk_span);
    *used = progress->checked;
    return HK_RESP_WHOLE;
}

static bool begins_with(hk_span line, const char *text) {
    return line.length >= strlen(text) && strncasecmp((const char *)line.data, text, strlen(text)) == 0;
}

/* A request line, or the header that follows every one. */
static bool is_http(hk_span line) {
    static const char *const methods[] = {"GET ",     "HEAD ",  "PUT ",   "DELETE ", "CONNECT ",
                                          "OPTIONS ", "TRACE ", "PATCH ", "PRI "};
    if (begins_with(line, "POST ") || begins_with(line, "Host:")) return true;
    for (size_t i = 0; i < HK_COUNT(methods); i++) {
        if (!begins_with(line, methods[i])) continue;
        return memmem(line.data + strlen(methods[i]), line.length - strlen(methods[i]), " HTTP/", 6);
    }
    return false;
}

static int hex_value(uint8_t digit) { return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10; }

/* One byte of a quoted word, which may be an escape. */
static uint8_t unescape(const uint8_t **at, const uint8_t *end, uint8_t quote) {
    static const char letters[] = "nrtba", meanings[] = "\n\r\t\b\a";
    const uint8_t *from = (*at)++;
    if (*from != '\\' || end - from < 2 || (quote == '\'' && from[1] != quote)) return *from;
    if (end - from >= 4 && from[1] == 'x' && isxdigit(from[2]) && isxdigit(from[3])) {
        *at += 3;
        return (uint8_t)(hex_value(from[2]) * 16 + hex_value(from[3]));
    }
    const char *letter = memchr(letters, *(*at)++, sizeof letters - 1);
    return letter ? (uint8_t)meanings[letter - letters] : from[1];
}

static hk_resp_outcome split_words(hk_span line, hk_resp_output *output) {
    for (const uint8_t *at = line.data, *end = at + line.length;;) {
        while (at < end && isspace(*at)) at++;
        if (at == end) return HK_RESP_WHOLE;
        hk_span word = {(uint8_t *)output->words + output->word_bytes, 0};
        while (at < end && !isspace(*at)) {
            uint8_t first = *at++;
            if (first != '"' && first != '\'') {
                word.data[word.length++] = first;
                continue;
            }
            while (at < end && *at != first) word.data[word.length++] = unescape(&at, end, first);
            if (at++ == end) return bad("unbalanced quotes in request");
        }
        output->word_bytes += word.length;
        if (hk_buffer_append(&output->args, &word, sizeof word) != HK_OK) return HK_RESP_NO_MEMORY;
    }
}

static hk_resp_outcome read_line(hk_span input, hk_resp_progress *progress, hk_resp_output *output, size_t *used) {
    size_t searched = hk_min(input.length, HK_MAX_LINE_BYTES);
    const uint8_t *newline = memchr(input.data + progress->checked, '\n', searched - progress->checked);
    progress->checked = searched;
    if (!newline) return searched < HK_MAX_LINE_BYTES ? HK_RESP_PARTIAL : bad("too big inline request");
    hk_span line = {input.data, (size_t)(newline - input.data)};
    *used = line.length + 1;
    if (line.length && newline[-1] == '\r') line.length--;
    return is_http(line) ? HK_RESP_HTTP : split_words(line, output);
}

hk_resp_outcome hk_resp_parse(hk_span input, bool trusted, hk_resp_progress *progress, hk_resp_output *output,
                              size_t *used) {
    if (!input.length) return HK_RESP_PARTIAL;
    hk_resp_outcome outcome = *input.data == '*' ? read_array(input, trusted, progress, &output->args, used)
                                                 : read_line(input, progress, output, used);
    if (outcome != HK_RESP_PARTIAL) *progress = (hk_resp_progress){0};
    return outcome;
}

#include "server/reply.h"

#include <stdarg.h>
#include <stdio.h>

bool hk_reply_grow(hk_reply *reply, size_t extra) {
    enum { LEAST_CAPACITY = 1024 };
    hk_buffer *bytes = &reply->bytes;
    size_t needed = hk_size_add(bytes->size + 1, extra);
    size_t capacity = hk_min(hk_max(hk_max(needed, 2 * bytes->capacity), LEAST_CAPACITY), reply->limit);
    char *data = reply->overflowed || needed > capacity ? NULL : realloc(bytes->data, capacity);
    reply->overflowed = !data;
    if (data) *bytes = (hk_buffer){data, bytes->size, capacity};
    return data;
}

static void put_head(hk_reply *reply, char mark, int64_t number) {
    char *at = hk_reply_room(reply, HK_REPLY_HEAD_BYTES);
    if (!at) return;
    *at++ = mark;
    at = hk_spell_integer(at, number);
    *at++ = '\r';
    *at++ = '\n';
    reply->bytes.size = (size_t)(at - reply->bytes.data);
}

hk_status hk_reply_integer(hk_reply *reply, int64_t number) {
    put_head(reply, ':', number);
    return HK_OK;
}

static void put_null(hk_reply *reply, char mark) {
    if (reply->resp3)
        hk_reply_literal(reply, "_\r\n");
    else
        put_head(reply, mark, -1);
}

void hk_reply_null(hk_reply *reply) { put_null(reply, '$'); }
void hk_reply_null_array(hk_reply *reply) { put_null(reply, '*'); }

static void put_line(hk_reply *reply, char mark, const char *text) {
    hk_reply_raw(reply, &mark, 1);
    hk_reply_raw(reply, text, strlen(text));
    hk_reply_literal(reply, "\r\n");
}

void hk_reply_status(hk_reply *reply, const char *text) { put_line(reply, '+', text); }

void hk_reply_text(hk_reply *reply, const char *text, size_t length) {
    static const char format[] = "txt:";
    size_t lead = reply->resp3 ? sizeof format - 1 : 0;
    put_head(reply, reply->resp3 ? '=' : '$', (int64_t)(lead + length));
    hk_reply_raw(reply, format, lead);
    if (length) hk_reply_raw(reply, text, length);
    hk_reply_literal(reply, "\r\n");
}

void hk_reply_array(hk_reply *reply, size_t count) { put_head(reply, '*', (int64_t)count); }
void hk_reply_set(hk_reply *reply, size_t count) { put_head(reply, reply->resp3 ? '~' : '*', (int64_t)count); }

void hk_reply_map(hk_reply *reply, size_t pairs) {
    put_head(reply, reply->resp3 ? '%' : '*', (int64_t)(reply->resp3 ? pairs : 2 * pairs));
}

hk_status hk_reply_error(hk_reply *reply, const char *format, ...) {
    char text[640];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *at = text; (at = strpbrk(at, "\r\n"));) *at = ' ';
    put_line(reply, '-', text);
    return HK_OK;
}

void hk_reply_failure(hk_reply *reply, hk_status status, const char *message) {
    hk_reply_error(reply, "%s %s", hk_wire_status_word(status), message);
}

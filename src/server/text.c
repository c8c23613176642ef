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

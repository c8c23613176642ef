/* Replies whose length or count is known only at their end are put together in an hk_reply of their own. */
#ifndef HK_SERVER_TEXT_H
#define HK_SERVER_TEXT_H

#include "rows/batch.h"
#include "server/reply.h"

/* The release whose commands are answered, for clients that ask what they may use. */
#define HK_REDIS_VERSION "7.2.4"

void hk_text_print(hk_reply *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* A client's text, with %XX for each byte that could end a field or a line. */
void hk_text_escape(hk_reply *text, const char *name);

/* These free what they add: lines as one string; or replies, as they are. */
hk_status hk_text_send(hk_reply *text, hk_reply *reply);
hk_status hk_text_append(hk_reply *elements, hk_reply *reply);

#endif

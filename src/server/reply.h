/* Writing replies in RESP2 or RESP3. No call fails: a reply that outgrows its limit or the memory is marked instead,
 * and the server answers with an error in its place. */
#ifndef HK_SERVER_REPLY_H
#define HK_SERVER_REPLY_H

#include "server/loans.h"
#include "wire/wire.h"

typedef struct {
    hk_buffer bytes;
    size_t limit; /* on bytes.size */
    bool resp3, overflowed;
    hk_loans loans;
} hk_reply;

/* A type's mark, a 64-bit number and a line end. */
enum { HK_REPLY_HEAD_BYTES = 24 };

bool hk_reply_grow(hk_reply *reply, size_t extra);

/* Where up to `extra` more bytes can be written, or NULL. The caller adds to bytes.size. */
static inline char *hk_reply_room(hk_reply *reply, size_t extra) {
    if (extra >= reply->bytes.capacity - reply->bytes.size && !hk_reply_grow(reply, extra)) return NULL;
    return reply->bytes.data + reply->bytes.size;
}

static inline void hk_reply_raw(hk_reply *reply, const void *bytes, size_t count) {
    char *at = hk_reply_room(reply, count);
    if (!at) return;
    memcpy(at, bytes, count);
    reply->bytes.size += count;
}

#define hk_reply_literal(reply, text) hk_reply_raw(reply, "" text, sizeof(text) - 1)

/* Writes a number in decimal, and returns its end. */
static inline char *hk_spell_decimal(char *at, uint64_t number) { return at + hk_wire_print_number(number, at); }

static inline char *hk_spell_integer(char *at, int64_t number) {
    if (number < 0) *at++ = '-';
    return hk_spell_decimal(at, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
}

/* Adds a bulk string of `length` bytes, and returns where the caller must write them, unaligned; or NULL. */
static inline char *hk_reply_bulk_room(hk_reply *reply, size_t length) {
    char *at = hk_reply_room(reply, hk_size_add(length, HK_REPLY_HEAD_BYTES + 2));
    if (!at) return NULL;
    *at = '$';
    at = hk_spell_decimal(at + 1, length) + 2;
    at[-2] = at[length] = '\r';
    at[-1] = at[length + 1] = '\n';
    reply->bytes.size = (size_t)(at - reply->bytes.data) + length + 2;
    return at;
}

static inline void hk_reply_bulk(hk_reply *reply, const void *bytes, size_t length) {
    char *at = hk_reply_bulk_room(reply, length);
    if (at && length) memcpy(at, bytes, length);
}

/* hk_reply_bulk, of a string that stays where it is until the reply's loans are settled. */
static inline void hk_reply_lend_bulk(hk_reply *reply, hk_span string) {
    char *at = hk_reply_bulk_room(reply, string.length);
    if (!at || !string.length) return;
    if (string.length < HK_SHORTEST_LOAN || !hk_loans_add(&reply->loans, (size_t)(at - reply->bytes.data), string))
        memcpy(at, string.data, string.length);
}

static inline void hk_reply_string(hk_reply *reply, const char *text) { hk_reply_bulk(reply, text, strlen(text)); }

/* These two return HK_OK, for a handler's last line. */
static inline hk_status hk_reply_ok(hk_reply *reply) {
    hk_reply_literal(reply, "+OK\r\n");
    return HK_OK;
}
hk_status hk_reply_integer(hk_reply *reply, int64_t number);

void hk_reply_null(hk_reply *reply);
void hk_reply_null_array(hk_reply *reply);
/* One line of the server's own text. */
void hk_reply_status(hk_reply *reply, const char *text);
/* Lines for people to read. */
void hk_reply_text(hk_reply *reply, const char *text, size_t length);

/* The elements follow: for a map, a key and a value for each pair. In RESP2 all three are arrays. */
void hk_reply_array(hk_reply *reply, size_t count);
void hk_reply_set(hk_reply *reply, size_t count);
void hk_reply_map(hk_reply *reply, size_t pairs);

/* The text begins with the error's code, such as ERR. Line ends in it become spaces. Returns HK_OK. */
hk_status hk_reply_error(hk_reply *reply, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* An error whose code stands for `status`: ERR OOM SPACE LIMIT IOERR FORMAT DEVICE TIMEOUT, in the enum's order. */
void hk_reply_failure(hk_reply *reply, hk_status status, const char *message);

#endif

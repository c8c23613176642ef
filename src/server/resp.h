/* Reading requests: RESP arrays of bulk strings, and the inline lines that people type. */
#ifndef HK_SERVER_RESP_H
#define HK_SERVER_RESP_H

#include "base/buffer.h"
#include "rows/batch.h"

enum {
    HK_MAX_ARGS = 1 << 22,
    HK_MAX_ARG_BYTES = 512 << 20,
    HK_MAX_REQUEST_BYTES = 1 << 30,
    HK_MAX_LINE_BYTES = 64 << 10,
    /* Before the password: */
    HK_STRANGER_ARGS = 10,
    HK_STRANGER_ARG_BYTES = 16 << 10,
};

typedef enum {
    HK_RESP_WHOLE,   /* A request, which may have no arguments. */
    HK_RESP_PARTIAL, /* More bytes must come. */
    HK_RESP_BAD,     /* hk_last_error says why. */
    HK_RESP_NO_MEMORY,
    HK_RESP_HTTP, /* Most likely a web page that is making a browser talk to us. */
} hk_resp_outcome;

/* How much of a partial request has been read, so that each byte is read a bounded number of times. Starts as zero. */
typedef struct {
    size_t checked, args_left;
} hk_resp_progress;

typedef struct {
    hk_buffer args; /* of hk_span */
    /* The unquoted words of inline requests. Spans point here, so it is never moved: see hk_resp_has_room. */
    char words[2 * HK_MAX_LINE_BYTES];
    size_t word_bytes;
} hk_resp_output;

static inline bool hk_resp_has_room(const hk_resp_output *output) { return output->word_bytes <= HK_MAX_LINE_BYTES; }

/* Reads the request that `input` begins with. If it is whole, adds its arguments to `output`, which must have room,
 * and sets *used to its length. */
hk_resp_outcome hk_resp_parse(hk_span input, bool trusted, hk_resp_progress *progress, hk_resp_output *output,
                              size_t *used);

/* False unless the text is an int64 in its shortest form. */
bool hk_parse_int64(hk_span text, int64_t *number);

#endif

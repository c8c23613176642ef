/* One connection to a server, and RESP2 over it. One thread uses a link at a time.
 * After any failure but the server's own error line, the stream's position is unknown, and the link is `broken`. */
#ifndef HK_CLIENT_LINK_H
#define HK_CLIENT_LINK_H

#include "hotkeel/client.h"
#include "wire/wire.h"

#include <sys/un.h>

/* Where a server is, and how to talk to it. */
typedef struct {
    char name[300];                                      /* as the user gave it */
    char path[sizeof((struct sockaddr_un){0}).sun_path]; /* or empty, for TCP */
    char host[256], port[6];
    char *password; /* or NULL */
    size_t timeout_ms;
} hk_endpoint;

/* Sets all but the last two. */
HK_EXTERN hk_status hk_endpoint_parse(hk_endpoint *endpoint, const char *address);
/* A blocking socket, with the timeout set. `fd` is set before the wait, so that a fork meanwhile can close it. */
HK_EXTERN hk_status hk_endpoint_connect(const hk_endpoint *endpoint, int *fd);

enum { HK_LINK_BUFFER_BYTES = 32 << 10 };

typedef struct hk_link_ring hk_link_ring;

typedef struct hk_client_link {
    const hk_endpoint *endpoint;
    int fd;
    bool broken;
    bool sent; /* The latest command has left whole, so the server may run it. */
    bool busy; /* Its client's, like the next. */
    struct hk_client_link *next;
    bool asked_for_ring;
    hk_link_ring *ring; /* or NULL; see ring.h */
    hk_buffer output;
    size_t start, end; /* of what is unread in `input` */
    uint8_t input[HK_LINK_BUFFER_BYTES];
} hk_client_link;

/* Connects, and gives the password. */
HK_EXTERN hk_status hk_link_connect(hk_client_link *link);
/* Whether the server has closed an idle link. */
HK_EXTERN bool hk_link_has_ended(const hk_client_link *link);

/* Sends one command: the `head` parts, then the `tail` parts. Large ones are not copied. */
HK_EXTERN hk_status hk_link_send(hk_client_link *link, const hk_span *head, size_t head_count, const hk_span *tail,
                                 size_t tail_count);

/* A reply's first line, which lasts until the next read. */
typedef struct {
    char type; /* one of + - : $ * */
    hk_span text;
    uint64_t number; /* for the last three */
} hk_reply_line;

HK_EXTERN hk_status hk_link_read_line(hk_client_link *link, hk_reply_line *line);
/* HK_OK if the line has that type. An error line gives its error, for `request` if that is not NULL. */
HK_EXTERN hk_status hk_link_check_line(hk_client_link *link, const hk_reply_line *line, char type,
                                       const hk_table_options *options, const hk_table_request *request);
/* Those two together, for no request. `number` may be NULL. */
HK_EXTERN hk_status hk_link_expect(hk_client_link *link, char type, uint64_t *number);
/* A status line that comes with a descriptor, as the only reply on its way. */
HK_EXTERN hk_status hk_link_expect_fd(hk_client_link *link, int *fd);
/* The bytes of a bulk string, whose line has been read. */
HK_EXTERN hk_status hk_link_read_bulk(hk_client_link *link, void *to, size_t length);
/* An array of bulk strings, within bounds that suit names and descriptions. */
HK_EXTERN hk_status hk_link_read_strings(hk_client_link *link, hk_strings *strings);

/* Breaks the link for a reply that makes no sense, of which hk_last_error says more. Gives HK_EIO. */
HK_EXTERN hk_status hk_link_distrust(hk_client_link *link);
HK_EXTERN hk_status hk_link_senseless(hk_client_link *link, const char *what);

#endif

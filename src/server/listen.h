/* The sockets that clients connect to. */
#ifndef HK_SERVER_LISTEN_H
#define HK_SERVER_LISTEN_H

#include "server/commands.h"
#include <sys/un.h>

enum { HK_MAX_LISTENERS = 8 };

typedef struct {
    struct event *events[HK_MAX_LISTENERS];
    size_t count;
    bool paused; /* for want of descriptors */
    int port;
    char address[80];                                         /* the first one, with its port */
    char socket[sizeof(((struct sockaddr_un *)0)->sun_path)]; /* ours to remove, or empty */
} hk_listeners;

/* HK_EINVAL: an address is not loopback, and there is no password. */
hk_status hk_listen_on_network(hk_server *server);
/* Only the owner may connect. It replaces a socket that nobody listens on, and nothing else. */
hk_status hk_listen_on_socket(hk_server *server, const char *path);

void hk_listeners_resume(hk_listeners *listeners);
void hk_listeners_close(hk_listeners *listeners);

#endif

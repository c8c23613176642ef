/* A client: a pool of links to one server, and the tables that use it. */
#ifndef HK_CLIENT_CLIENT_H
#define HK_CLIENT_CLIENT_H

#include "client/link.h"

/* One lock, in links.c, guards all but the endpoint, for every client. */
struct hk_client {
    hk_endpoint endpoint;
    size_t references; /* the caller's, and one for each table */
    hk_client_link *links;
    hk_client *next;
};

HK_EXTERN void hk_client_retain(hk_client *client);

/* Sends commands and reads all their replies. */
typedef hk_status hk_exchange(hk_client_link *link, void *context);

/* Runs it on a link of its own. If a reused link turns out to be lost, it runs again on a new one, unless it `writes`
 * and may have arrived. */
HK_EXTERN hk_status hk_client_exchange(hk_client *client, bool writes, hk_exchange *exchange, void *context);

/* A table's delegate has this as its context. */
typedef struct {
    hk_client *client;
    char name[];
} hk_remote;

/* Performs a request over the socket, for an hk_remote. */
HK_EXTERN hk_performer hk_remote_call;

#endif

/* The client's end of the shared-memory door. Each link on a Unix socket asks for a ring at its first keyed read. */
#ifndef HK_CLIENT_RING_H
#define HK_CLIENT_RING_H

#include "client/client.h"

/* Performs a get, contains, floor or ceil through a ring. *served is false for any other request, and for one that no
 * ring can carry; the socket must then take it, and will say what is wrong with it, if anything is. */
HK_EXTERN hk_status hk_remote_read(const hk_remote *remote, const hk_table_options *options,
                                   const hk_table_request *request, bool *served);

/* NULL is fine. */
HK_EXTERN void hk_link_ring_free(hk_link_ring *ring);

#endif

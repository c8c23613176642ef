/* The shared-memory door: HK.RING gives a client of the Unix socket a guest ring, and grants it tables. After that its
 * keyed reads do not pass the server's thread. A ring lasts as long as its connection. */
#ifndef HK_SERVER_RINGS_H
#define HK_SERVER_RINGS_H

#include "resident/owner.h"

/* All zero until the first ring is asked for. */
typedef struct {
    hk_owner *owner;
    uint32_t *asleep;
    int asleep_fd;
    size_t count;
} hk_server_rings;

/* After the last peer has been freed. */
void hk_server_rings_close(hk_server_rings *rings);

#endif

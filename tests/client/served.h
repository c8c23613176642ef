/* A `hotkeel serve` of the test's own, on the device under test. It ends when the test does. */
#ifndef HK_TESTS_CLIENT_SERVED_H
#define HK_TESTS_CLIENT_SERVED_H

#include "hotkeel/client.h"
#include "support/support.h"

#include <sys/types.h>

typedef struct {
    bool persists;
    const char *password;
    pid_t pid;
    char folder[40], socket[64], tcp[32];
} served;

/* Set the first two members before. After served_kill it starts again, in the same place. */
void served_start(served *server);
void served_kill(served *server);
/* Kills it, and removes its files. */
void served_end(served *server);

/* A listening socket on a free loopback port. */
int listen_on_loopback(char address[32]);

#endif

/* A server on a thread of the test itself, so that the test's faults, checks for leaks and coverage reach it.
 * It listens on HOSTED_SOCKET and keeps its files in HOSTED_DIR, both in the working directory. One at a time. */
#ifndef HK_TESTS_SERVER_HOSTED_H
#define HK_TESTS_SERVER_HOSTED_H

#include "support/support.h"

#include "wire/wire.h"

#define HOSTED_SOCKET "./hosted.sock"
#define HOSTED_DIR "data"

/* Returns once it serves, or has failed and ended. */
hk_status hosted_start(bool persists);
/* Ends it, if it has not ended by itself, and gives what hk_serve did. */
hk_status hosted_stop(void);
void hosted_remove_files(void);

/* Sends bytes on a new connection, and gives all that comes back before the server hangs up, with a NUL after it. That
 * lasts until the next call, and is cut to 64 KiB. */
const char *hosted_talk(hk_span requests);

#endif

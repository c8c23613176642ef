/* What the program says on standard error: messages, and progress. One thread at a time. */
#ifndef HK_CLI_TELL_H
#define HK_CLI_TELL_H

#include "base/base.h"

/* Prints one line, whatever the arguments hold. */
void hk_tell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* On a terminal, once the work has gone on for a while, shows a line that the next one replaces.
 * `total` is 0 if it is unknown; then `done` is bytes, or 0 too. */
void hk_show_progress(const char *stage, uint64_t done, uint64_t total);

/* Puts a question mark for each control character that is not `allowed`, so that text cannot drive a terminal. */
void hk_disarm(char *text, size_t size, const char *allowed);

/* Sends what stdio holds for standard output, and reports any failure so far. */
hk_status hk_flush_output(void);

#endif

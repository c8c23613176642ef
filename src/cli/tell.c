#include "cli/tell.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

static struct {
    uint64_t started_ns, shown_ns;
    const char *stage; /* The one on the screen, or NULL. */
} progress;

void hk_disarm(char *text, size_t size, const char *allowed) {
    for (size_t i = 0; i < size; i++) {
        if (iscntrl((unsigned char)text[i]) && !(text[i] && strchr(allowed, text[i]))) text[i] = '?';
        /* U+0080 to U+009F, of which some start escape sequences too. */
        if (i && (uint8_t)text[i - 1] == 0xc2 && (uint8_t)text[i] >> 5 == 4) text[i - 1] = text[i] = '?';
    }
}

void hk_tell(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    hk_disarm(line, strlen(line), "\t");
    (void)fflush(stdout);
    (void)fprintf(stderr, "%s%s\n", progress.stage ? ERASE_LINE : "", line);
    progress.stage = NULL;
}

void hk_show_progress(const char *stage, uint64_t done, uint64_t total) {
    enum { PATIENCE_NS = 300000000, REFRESH_NS = 100000000 };
    uint64_t now = hk_now_ns();
    if (!progress.started_ns) progress.started_ns = now;
    if (now - progress.started_ns < PATIENCE_NS || (stage == progress.stage && now - progress.shown_ns < REFRESH_NS) ||
        !isatty(STDERR_FILENO))
        return;
    progress.stage = stage;
    progress.shown_ns = now;
    (void)fprintf(stderr, ERASE_LINE "%s... ", stage);
    if (done) (void)fprintf(stderr, "%" PRIu64 "%s", total ? done * 100 / total : done / 1000000, total ? "%" : " MB");
}

hk_status hk_flush_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return HK_OK;
    return hk_fail(HK_EIO, "cannot write the output: %s", strerror(errno));
}

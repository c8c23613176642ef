/* A failure as a line of text: the status as a word, for HK_ESPACE the size that each result needs, and the message. */
#include "wire/words.h"

#include <errno.h>

static const char *const status_words[] = {
    [HK_OK] = "ERR",         [HK_EINVAL] = "ERR",     [HK_ENOMEM] = "OOM",
    [HK_ESPACE] = "SPACE",   [HK_ELIMIT] = "LIMIT",   [HK_EIO] = "IOERR",
    [HK_EFORMAT] = "FORMAT", [HK_EDEVICE] = "DEVICE", [HK_ETIMEOUT] = "TIMEOUT",
};

const char *hk_wire_status_word(hk_status status) { return status_words[status]; }

/* Copies as much as fits before `end`, on one line, and ends it with a NUL. */
static char *copy_text(char *to, const char *end, hk_span text) {
    for (size_t i = 0; i < text.length && to + 1 < end; i++) *to++ = text.data[i] < ' ' ? ' ' : (char)text.data[i];
    *to = 0;
    return to;
}

size_t hk_job_error(const hk_job *job, hk_status status, char line[HK_ERROR_BYTES]) {
    char *at = stpcpy(stpcpy(line, status_words[status]), " ");
    for (size_t i = 0; status == HK_ESPACE && i < HK_MAX_FIELDS; i++) {
        if (hk_operations[job->request.verb].fields[i].role != HK_RESULT) continue;
        at += hk_wire_print_number(job->sizes[i], at);
        *at++ = ' ';
    }
    return (size_t)(copy_text(at, line + HK_ERROR_BYTES, hk_span_of(hk_last_error())) - line);
}

hk_status hk_wire_read_error(const hk_table_options *options, const hk_table_request *request, hk_span line) {
    hk_span rest = line, word = hk_next_word(&rest);
    hk_status status = HK_OK;
    for (hk_status known = HK_EINVAL; known < HK_COUNT(status_words); known++)
        if (word.length == strlen(status_words[known]) && !memcmp(word.data, status_words[known], word.length))
            status = known;
    if (status == HK_ESPACE && !request) status = HK_OK;
    if (status == HK_ESPACE) HK_TRY(hk_wire_read_needs(options, request, &rest));
    char text[HK_ERROR_BYTES];
    copy_text(text, text + sizeof text, status == HK_OK ? line : rest);
    errno = hk_wire_is_word(word, "noauth") || hk_wire_is_word(word, "wrongpass") ? EACCES : EREMOTEIO;
    return hk_fail(status == HK_OK ? HK_EIO : status, "%s", text);
}

/* Reading a log, and telling a torn tail from damage. */
#include "store/log.h"

#include "base/buffer.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

enum { WINDOW_BYTES = 1 << 20 };

typedef struct {
    hk_log *log;
    hk_buffer window;
    uint64_t start; /* of the window in the file, a multiple of 8 */
} reader;

/* Bytes that the file has, from a multiple of 8. They last until the next call. */
static hk_status view(reader *in, uint64_t offset, size_t bytes, void *out) {
    if (offset < in->start || offset + bytes > in->start + in->window.size) {
        in->start = offset;
        HK_TRY(hk_buffer_resize(&in->window, hk_min(hk_max(bytes, WINDOW_BYTES), in->log->file_bytes - offset)));
        for (size_t done = 0; done < in->window.size;) {
            ssize_t got = pread(in->log->fd, in->window.data + done, in->window.size - done, (off_t)(offset + done));
            if (got < 0 && errno == EINTR) continue;
            if (got <= 0)
                return hk_fail(HK_EIO, "cannot read %s at byte %" PRIu64 ": %s", in->log->path, offset + done,
                               got ? strerror(errno) : "it has become shorter");
            done += (size_t)got;
        }
    }
    char *data = in->window.data + (offset - in->start);
    memcpy(out, &data, sizeof data);
    return HK_OK;
}

static bool is_head(const hk_log *log, const hk_record_head *head, uint64_t offset) {
    return head->type && head->synced_bytes <= offset &&
           head->checksum == hk_record_head_checksum(head, log->header.salt, offset);
}

/* Reads the record at the log's end. Its type is 0 unless it is whole. */
static hk_status read_record(reader *in, hk_record_type *type, hk_span *payload) {
    const hk_log *log = in->log;
    const hk_record_head *stored;
    *type = 0;
    if (log->file_bytes - log->end < sizeof *stored) return HK_OK;
    HK_TRY(view(in, log->end, sizeof *stored, &stored));
    hk_record_head head = *stored;
    uint64_t start = log->end + sizeof head;
    if (!is_head(log, &head, log->end) || head.payload_bytes > (log->file_bytes - start) / 8 * 8) return HK_OK;
    payload->length = head.payload_bytes;
    HK_TRY(view(in, start, payload->length, &payload->data));
    if (XXH3_64bits(payload->data, payload->length) == head.payload_checksum) *type = head.type;
    return HK_OK;
}

/* Looks past the log's end for a record that vouches for more, and else measures what is there before the zeros. */
static hk_status search_tail(reader *in, bool *vouched, uint64_t *bytes) {
    const hk_log *log = in->log;
    for (uint64_t at = log->end; at < log->file_bytes && !*vouched; at += 8) {
        const hk_record_head *head;
        size_t seen = hk_min(sizeof *head, log->file_bytes - at);
        HK_TRY(view(in, at, seen, &head));
        if (hk_load_word((const uint8_t *)head, seen)) *bytes = at + hk_min(seen, 8) - log->end;
        *vouched = seen == sizeof *head && head->synced_bytes > log->end && is_head(log, head, at);
    }
    return HK_OK;
}

static hk_status replay(reader *in, uint64_t promised_bytes, hk_record_visitor *visit, void *context,
                        hk_torn_tail *tail) {
    hk_log *log = in->log;
    hk_record_type type;
    hk_status status = HK_OK;
    for (;;) {
        hk_span payload;
        HK_TRY(read_record(in, &type, &payload));
        if (type > HK_RECORD_COMMAND) return hk_fail(HK_EFORMAT, "%s is from a later release of hotkeel", log->path);
        if (!type || (type != HK_RECORD_SEAL && (status = visit(context, type, payload)) != HK_OK)) break;
        log->end += sizeof(hk_record_head) + hk_round_up(payload.length, 8);
        log->sealed = type == HK_RECORD_SEAL;
    }
    *tail = (hk_torn_tail){.offset = log->end};
    (void)snprintf(tail->cause, sizeof tail->cause, "%s", type ? hk_last_error() : "it was not written whole");
    bool vouched = log->end < promised_bytes || type == HK_RECORD_KEYS;
    HK_TRY(search_tail(in, &vouched, &tail->bytes));
    if (!vouched) return HK_OK;
    if (type)
        return hk_fail(status, "cannot apply the record at byte %" PRIu64 " of %s: %s", log->end, log->path,
                       tail->cause);
    return hk_fail(HK_EFORMAT, "%s is damaged at byte %" PRIu64 ", and later writes follow", log->path, log->end);
}

hk_status hk_log_replay(hk_log *log, uint64_t promised_bytes, hk_record_visitor *visit, void *context,
                        hk_torn_tail *tail) {
    reader in = {.log = log};
    hk_status status = replay(&in, promised_bytes, visit, context, tail);
    hk_buffer_free(&in.window);
    return status;
}

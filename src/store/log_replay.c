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

static uint64_t record_bytes(uint64_t payload_bytes) { return sizeof(hk_record_head) + hk_round_up(payload_bytes, 8); }

/* Its type is 0 unless it is sound, and the file is long enough for its record. */
static hk_status read_head(reader *in, uint64_t offset, hk_record_head *head) {
    const hk_record_head *stored;
    uint64_t left = in->log->file_bytes - offset;
    *head = (hk_record_head){0};
    if (left < sizeof *stored) return HK_OK;
    HK_TRY(view(in, offset, sizeof *stored, &stored));
    if (is_head(in->log, stored, offset) && stored->payload_bytes <= (left - sizeof *stored) / 8 * 8) *head = *stored;
    return HK_OK;
}

/* Its type is 0 unless it is whole. */
static hk_status read_record(reader *in, uint64_t offset, hk_record_type *type, hk_span *payload) {
    hk_record_head head;
    HK_TRY(read_head(in, offset, &head));
    *payload = (hk_span){NULL, head.payload_bytes};
    *type = 0;
    if (!head.type) return HK_OK;
    HK_TRY(view(in, offset + sizeof head, payload->length, &payload->data));
    if (XXH3_64bits(payload->data, payload->length) == head.payload_checksum) *type = head.type;
    return HK_OK;
}

/* Moves *end past a run of commands, which may be empty, and visits the notes that follow it. */
static hk_status look_ahead(reader *in, uint64_t *end, hk_record_visitor *visit, void *context) {
    hk_record_head head;
    for (;; *end += record_bytes(head.payload_bytes)) {
        HK_TRY(read_head(in, *end, &head));
        if (head.type != HK_RECORD_COMMAND) break;
    }
    hk_record_type type = 0;
    hk_span payload;
    if (head.type == HK_RECORD_NOTES) HK_TRY(read_record(in, *end, &type, &payload));
    return type ? visit(context, type, payload) : HK_OK;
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
    for (uint64_t looked_at = 0;;) {
        hk_span payload;
        if (looked_at < log->end) {
            looked_at = log->end;
            HK_TRY(look_ahead(in, &looked_at, visit, context));
        }
        HK_TRY(read_record(in, log->end, &type, &payload));
        if (type > HK_RECORD_NOTES) return hk_fail(HK_EFORMAT, "%s is from a later release of hotkeel", log->path);
        if (type == HK_RECORD_KEYS || type == HK_RECORD_COMMAND) status = visit(context, type, payload);
        if (!type || status != HK_OK) break;
        log->end += record_bytes(payload.length);
        log->sealed = type == HK_RECORD_SEAL;
    }
    *tail = (hk_torn_tail){.offset = log->end};
    (void)snprintf(tail->cause, sizeof tail->cause, "%s", type ? hk_last_error() : "it was not written whole");
    /* Its writer may have had the memory or the device that is lacking now, and a power cut may have taken the seal. */
    bool may_have_worked = type == HK_RECORD_KEYS || status == HK_ENOMEM || status == HK_EDEVICE;
    bool vouched = log->end < promised_bytes || may_have_worked;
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

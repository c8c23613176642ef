#include "store/log.h"

#include "store/replace.h"
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

/* Syncing blocks that the file already has spares the file system's journal. That pays for small groups. */
enum { SMALL_GROUP_BYTES = 128 << 10, ZERO_BYTES = 1 << 20, PARTS_A_WRITE = 64 };
static uint8_t zeros[ZERO_BYTES];

uint64_t hk_log_header_checksum(const hk_log_header *header) {
    return XXH3_64bits(header, offsetof(hk_log_header, checksum));
}

uint32_t hk_record_head_checksum(const hk_record_head *head, uint64_t salt, uint64_t offset) {
    return (uint32_t)XXH3_64bits_withSeed(head, offsetof(hk_record_head, checksum), salt + offset);
}

static hk_status write_all(const char *path, int fd, struct iovec *parts, size_t count, uint64_t *offset) {
    while (count) {
        ssize_t wrote = pwritev(fd, parts, (int)count, (off_t)*offset);
        if (wrote < 0 && errno == EINTR) continue;
        if (wrote < 0) return hk_cannot_write(path);
        *offset += (size_t)wrote;
        for (; count && (size_t)wrote >= parts->iov_len; parts++, count--) wrote -= (ssize_t)parts->iov_len;
        if (count) *parts = (struct iovec){(char *)parts->iov_base + wrote, parts->iov_len - (size_t)wrote};
    }
    return HK_OK;
}

hk_status hk_log_create(hk_log *log, const char *path, uint64_t number, uint64_t previous_bytes) {
    hk_log_header header = {HK_LOG_MAGIC, HK_LOG_VERSION, number, previous_bytes, 0, 0};
    *log = (hk_log){0};
    if (getentropy(&header.salt, sizeof header.salt) != 0) return hk_cannot_write(path);
    header.checksum = hk_log_header_checksum(&header);
    HK_TRY(hk_replace_with_bytes(path, &header, sizeof header));
    return hk_log_open(log, path, number);
}

hk_status hk_log_open(hk_log *log, const char *path, uint64_t number) {
    hk_log_header *header = &log->header;
    *log = (hk_log){.fd = -1, .end = sizeof *header, .synced = sizeof *header, .sealed = true};
    HK_TRY(hk_malloc(strlen(path) + 1, 1, &log->path));
    memcpy(log->path, path, strlen(path) + 1);
    struct stat file;
    ssize_t got;
    if ((log->fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW)) < 0 || fstat(log->fd, &file) != 0 ||
        (got = pread(log->fd, header, sizeof *header, 0)) < 0)
        return hk_fail(HK_EIO, "cannot open %s: %s", path, strerror(errno));
    log->file_bytes = (uint64_t)file.st_size;
    if ((size_t)got < sizeof *header || memcmp(header->magic, HK_LOG_MAGIC, sizeof header->magic) != 0 ||
        header->checksum != hk_log_header_checksum(header))
        return hk_fail(HK_EFORMAT, "%s is damaged at byte 0, in its header", path);
    if (header->version > HK_LOG_VERSION) return hk_fail(HK_EFORMAT, "%s is from a later release of hotkeel", path);
    if (header->number != number)
        return hk_fail(HK_EFORMAT, "%s was renamed: it is log number %" PRIu64, path, header->number);
    return HK_OK;
}

void hk_log_close(hk_log *log) {
    if (log->path && log->fd >= 0) close(log->fd);
    free(log->path);
    *log = (hk_log){0};
}

hk_status hk_log_append(hk_log *log, hk_record_type type, const hk_span *parts, size_t count) {
    hk_record_head head = {.synced_bytes = log->synced, .type = type};
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    for (size_t i = 0; i < count; i++) {
        XXH3_64bits_update(&state, parts[i].data, parts[i].length);
        head.payload_bytes += parts[i].length;
    }
    head.payload_checksum = XXH3_64bits_digest(&state);
    head.checksum = hk_record_head_checksum(&head, log->header.salt, log->end);
    struct iovec vector[PARTS_A_WRITE] = {{&head, sizeof head}};
    uint64_t offset = log->end;
    for (size_t i = 0, gathered = 1; i <= count; i++) {
        hk_span part = i < count ? parts[i] : (hk_span){zeros, -head.payload_bytes % 8};
        vector[gathered++] = (struct iovec){part.data, part.length};
        if (i < count && gathered < PARTS_A_WRITE) continue;
        HK_TRY(write_all(log->path, log->fd, vector, gathered, &offset));
        gathered = 0;
    }
    log->end = offset;
    log->sealed = type == HK_RECORD_SEAL;
    return HK_OK;
}

hk_status hk_log_sync(hk_log *log) {
    if (log->end > log->file_bytes) {
        size_t ahead = hk_min(sizeof zeros, log->end - log->cut_at); /* One cut is often followed by more. */
        ssize_t wrote =
            log->end - log->synced <= SMALL_GROUP_BYTES ? pwrite(log->fd, zeros, ahead, (off_t)log->end) : 0;
        log->file_bytes = log->end + (wrote > 0 ? (size_t)wrote : 0);
    }
    if (fdatasync(log->fd) == 0) {
        log->synced = log->end;
        return HK_OK;
    }
    /* The system may have dropped any of the pages, and will not say so again. */
    log->end = log->synced;
    log->sealed = false;
    return hk_cannot_write(log->path);
}

hk_status hk_log_cut(hk_log *log, uint64_t end) {
    end = hk_min(end, log->end);
    if (ftruncate(log->fd, (off_t)end) != 0 || fdatasync(log->fd) != 0) return hk_cannot_write(log->path);
    log->sealed = end == sizeof log->header || (log->sealed && end == log->end);
    log->end = log->synced = log->file_bytes = log->cut_at = end;
    return HK_OK;
}

/* The next record covers whatever a failure leaves of a seal, since none is shorter. */
void hk_log_seal(hk_log *log) {
    if (!log->sealed) (void)hk_log_append(log, HK_RECORD_SEAL, NULL, 0);
}

/* For hotkeel_faulty, the command with a disk and a memory that fail on request. A fault lasts while a file of its name
 * is in the folder that FAULTS names. `synced` there says how much of which log is known to be on the disk. */
#include "hotkeel.h"

#include "hash/upkeep.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

int __real_fdatasync(int fd);
int __real_fsync(int fd);
int __real_ftruncate(int fd, off_t length);
ssize_t __real_pwrite(int fd, const void *data, size_t bytes, off_t offset);
ssize_t __real_pwritev(int fd, const struct iovec *parts, int count, off_t offset);
hk_status __real_hk_table_put(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream);
hk_status __real_hk_hash_upkeep_before_put(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue,
                                           const hk_batch *batch);
hk_status __real_hk_table_items(hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream);

static _Atomic off_t written;

static int open_fault(const char *name, int flags) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    return open(path, flags | O_CLOEXEC, 0600);
}

static bool is_on(const char *name) {
    int fd = open_fault(name, O_RDONLY);
    if (fd >= 0) close(fd);
    errno = EIO;
    return fd >= 0;
}

static void stall(const char *name) {
    if (!is_on(name)) return;
    close(open_fault("stalled", O_WRONLY | O_CREAT));
    while (is_on(name)) usleep(1000);
}

/* A fault named so strikes once. */
static bool take(const char *name) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    return unlink(path) == 0;
}

ssize_t __wrap_pwritev(int fd, const struct iovec *parts, int count, off_t offset) {
    ssize_t wrote = __real_pwritev(fd, parts, count, offset);
    if (wrote > 0) written = offset + wrote;
    return wrote;
}

/* A snapshot's blocks begin with their length. */
ssize_t __wrap_pwrite(int fd, const void *data, size_t bytes, off_t offset) {
    if (bytes == sizeof(uint64_t)) stall("stall-copy");
    return __real_pwrite(fd, data, bytes, offset);
}

int __wrap_ftruncate(int fd, off_t length) {
    stall("stall-cut");
    if (is_on("fail-cut")) return -1;
    written = length;
    return __real_ftruncate(fd, length);
}

int __wrap_fdatasync(int fd) {
    stall("stall-sync");
    if (take("fail-sync-once")) return errno = EIO, -1;
    struct stat file;
    if (__real_fdatasync(fd) != 0 || fstat(fd, &file) != 0) return -1;
    int note = open_fault("synced", O_WRONLY | O_CREAT);
    dprintf(note, "%20lu %20ld\n", (unsigned long)file.st_ino, (long)written);
    return close(note);
}

/* Snapshots and manifests end with this call; the log does not use it. */
int __wrap_fsync(int fd) {
    enum { NO_LOG_HEADER = 64 };
    struct stat file;
    bool is_snapshot = fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size >= NO_LOG_HEADER;
    if (is_snapshot) stall("stall-snapshot");
    return is_snapshot && is_on("fail-snapshot") ? -1 : __real_fsync(fd);
}

static hk_status find_memory(void) {
    return is_on("no-memory") || take("no-memory-once") ? hk_fail(HK_ENOMEM, "out of host memory") : HK_OK;
}

hk_status __wrap_hk_hash_upkeep_before_put(hk_hash_upkeep *upkeep, hk_hash_index *index, hk_queue queue,
                                           const hk_batch *batch) {
    HK_TRY(find_memory());
    return __real_hk_hash_upkeep_before_put(upkeep, index, queue, batch);
}

hk_status __wrap_hk_table_put(hk_table *table, const void *keys, size_t n, const void *rows, hk_stream stream) {
    HK_TRY(find_memory());
    return __real_hk_table_put(table, keys, n, rows, stream);
}

/* The call that only learns how many there are goes through. */
hk_status __wrap_hk_table_items(hk_table *table, void *keys, void *rows, size_t *n, hk_stream stream) {
    hk_status status = __real_hk_table_items(table, keys, rows, n, stream);
    if (status == HK_OK) stall("stall-items");
    return status;
}

#include "store/replace.h"

#include "base/mix.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DRAFT_PREFIX ".hotkeel-"

/* The functions that take this return false with errno set. */
typedef struct {
    const char *path;
    bool exists;
    struct stat old;
    int folder, fd;
    char name[PATH_MAX]; /* Of the file to replace, in `folder`. */
    char draft[32];      /* Of the new file, once it has a name and until it is renamed. */
} replacement;

hk_status hk_cannot_write(const char *path) { return hk_fail(HK_EIO, "cannot write %s: %s", path, strerror(errno)); }

hk_status hk_write_at(const char *path, int fd, const void *data, size_t bytes, uint64_t offset) {
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote = pwrite(fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (wrote < 0 && errno != EINTR) return hk_cannot_write(path);
        if (wrote > 0) done += (size_t)wrote;
    }
    return HK_OK;
}

static bool refuse(int cause) {
    errno = cause;
    return false;
}

/* Goes from `folder` to the one that holds `path`. */
static bool enter_folder(replacement *file, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!*name) return refuse(ENOENT);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    (void)snprintf(file->name, sizeof file->name, "%s", name);
    int inner = openat(file->folder, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (inner < 0) return false;
    if (file->folder >= 0) close(file->folder);
    file->folder = inner;
    return true;
}

/* Not realpath, which fails on a link to a file that does not exist yet. */
static bool follow_links(replacement *file) {
    enum { MAX_LINKS = 40 };
    char target[PATH_MAX];
    for (int links = 0; links <= MAX_LINKS; links++) {
        if (!enter_folder(file, links ? target : file->path)) return false;
        ssize_t length = readlinkat(file->folder, file->name, target, sizeof target - 1);
        if (length < 0) return errno == EINVAL || errno == ENOENT;
        target[length] = 0;
    }
    return refuse(ELOOP);
}

/* Creates the draft under a fresh name, or gives the open one such a name. */
static bool name_draft(replacement *file, mode_t mode) {
    enum { ATTEMPTS = 100 };
    char name[sizeof file->draft], open_file[32];
    (void)snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", file->fd);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        (void)snprintf(name, sizeof name, DRAFT_PREFIX "%016" PRIx64, hk_random_at(hk_now_ns(), (uint64_t)getpid()));
        int made = file->fd >= 0
                       ? linkat(AT_FDCWD, open_file, file->folder, name, AT_SYMLINK_FOLLOW)
                       : (file->fd = openat(file->folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
        if (made >= 0) return memcpy(file->draft, name, sizeof name);
        if (errno != EEXIST) break;
    }
    return false;
}

/* Where it can, the draft has no name until it is whole, so that a killed process leaves nothing behind. */
static bool open_draft(replacement *file) {
    mode_t mode = file->exists ? 0600 : 0666;
    if (access("/proc/self/fd", X_OK) == 0)
        file->fd = openat(file->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    return file->fd >= 0 || name_draft(file, mode);
}

static bool copy_access_list(const replacement *file) {
    static const char attribute[] = "system.posix_acl_access";
    char list[8192];
    ssize_t bytes = getxattr(file->path, attribute, list, sizeof list);
    if (bytes >= 0) return fsetxattr(file->fd, attribute, list, (size_t)bytes, 0) == 0;
    if (errno == ERANGE) return false;
    (void)fremovexattr(file->fd, attribute); /* One that the draft took from its folder. */
    return true;
}

/* If the group or the access list cannot be kept, the group's bits would let in other people than before. */
static bool keep_permissions(const replacement *file) {
    if (!file->exists) return true;
    bool same_group =
        fchown(file->fd, file->old.st_uid, file->old.st_gid) == 0 || fchown(file->fd, (uid_t)-1, file->old.st_gid) == 0;
    mode_t mode = file->old.st_mode & (same_group && copy_access_list(file) ? 0777 : 0707);
    return fchmod(file->fd, mode) == 0 || errno == EPERM || errno == ENOTSUP; /* Some file systems have no modes. */
}

static hk_status replace(replacement *file, hk_file_filler *fill, void *context) {
    file->exists = stat(file->path, &file->old) == 0;
    if (!file->exists && errno != ENOENT) return hk_cannot_write(file->path);
    if (file->exists && !S_ISREG(file->old.st_mode)) {
        errno = S_ISDIR(file->old.st_mode) ? EISDIR : EINVAL;
        return hk_fail(HK_EIO, "cannot write %s: it is not a regular file", file->path);
    }
    /* A rename would ignore the old file's write protection. */
    if (file->exists && eaccess(file->path, W_OK) != 0) return hk_cannot_write(file->path);
    if (!follow_links(file) || !open_draft(file)) return hk_cannot_write(file->path);
    HK_TRY(fill(context, file->fd));
    if (!keep_permissions(file) || fsync(file->fd) != 0 || (!*file->draft && !name_draft(file, 0)) ||
        renameat(file->folder, file->draft, file->folder, file->name) != 0)
        return hk_cannot_write(file->path);
    *file->draft = 0;
    if (fsync(file->folder) == 0 || errno == EINVAL) return HK_OK;
    return hk_fail(HK_EIO, "%s was replaced, but a power cut may undo that: %s", file->path, strerror(errno));
}

hk_status hk_replace_file(const char *path, hk_file_filler *fill, void *context) {
    replacement file = {.path = path, .folder = AT_FDCWD, .fd = -1};
    hk_status status = replace(&file, fill, context);
    int cause = errno;
    if (*file.draft) unlinkat(file.folder, file.draft, 0);
    if (file.fd >= 0) close(file.fd);
    if (file.folder >= 0) close(file.folder);
    errno = cause;
    return status;
}

typedef struct {
    const char *path, *data;
    size_t size;
} content;

static hk_status write_content(void *context, int fd) {
    const content *whole = context;
    return hk_write_at(whole->path, fd, whole->data, whole->size, 0);
}

hk_status hk_replace_with_bytes(const char *path, const void *data, size_t size) {
    return hk_replace_file(path, write_content, &(content){path, data, size});
}

void hk_remove_drafts(const char *path) {
    enum { LEAD = sizeof DRAFT_PREFIX - 1, DIGITS = 16 };
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const char *name = entry->d_name;
        if (strlen(name) == LEAD + DIGITS && strncmp(name, DRAFT_PREFIX, LEAD) == 0 &&
            strspn(name + LEAD, "0123456789abcdef") == DIGITS)
            (void)unlinkat(dirfd(folder), name, 0);
    }
    if (folder) closedir(folder);
}

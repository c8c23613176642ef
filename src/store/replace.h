/* Replacing a file atomically: whatever fails, and whenever the process dies, the path names a whole file. */
#ifndef HK_STORE_REPLACE_H
#define HK_STORE_REPLACE_H

#include "base/base.h"

/* Fills the empty file `fd`. */
typedef hk_status hk_file_filler(void *context, int fd);

/* The new file is synced, and has the old one's permissions. A symbolic link is followed, and stays. */
HK_EXTERN hk_status hk_replace_file(const char *path, hk_file_filler *fill, void *context);

/* The same for a small file that is all in memory. */
HK_EXTERN hk_status hk_replace_with_bytes(const char *path, const void *data, size_t size);

/* Writes all the bytes. `path` is for the message. */
hk_status hk_write_at(const char *path, int fd, const void *data, size_t bytes, uint64_t offset);

/* HK_EIO, with errno as the cause. */
HK_EXTERN hk_status hk_cannot_write(const char *path);

/* Removes the unfinished files that killed writers left in a folder, as they do on file systems without O_TMPFILE. */
void hk_remove_drafts(const char *path);

#endif

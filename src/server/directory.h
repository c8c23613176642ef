/* The server's files, which docs/formats.md specifies. The manifest names snapshots, and the first log to replay over
 * them. Files are named by number, so nothing that a client sends becomes a path. */
#ifndef HK_SERVER_DIRECTORY_H
#define HK_SERVER_DIRECTORY_H

#include "server/catalog.h"
#include "server/commands.h"
#include "store/log.h"
#include <limits.h>

typedef struct {
    uint64_t file;
    char name[HK_MAX_TABLE_NAME_BYTES + 1];
} hk_manifest_table;

/* As in the file, which has a checksum after the tables. */
typedef struct {
    char magic[8];
    uint64_t version, first_log;
    uint64_t keyspace_file; /* or 0 */
    uint64_t table_count;
    hk_manifest_table tables[];
} hk_manifest;

typedef struct {
    const char *path;
    int lock_fd;
    hk_log log;               /* the newest */
    uint64_t last_file;       /* No snapshot has a higher number. */
    uint64_t older_log_bytes; /* in the logs before the newest */
    uint64_t snapshot_bytes;
} hk_directory;

typedef enum { HK_LOG_FILE, HK_SNAPSHOT_FILE } hk_file_kind;

typedef struct {
    char text[PATH_MAX];
} hk_path;

hk_path hk_directory_file(const hk_directory *directory, hk_file_kind kind, uint64_t number);

/* Makes the directory if it is missing, and locks it. Close accepts what a failed open left, or all zeros. */
hk_status hk_directory_open(hk_directory *directory, const char *path);
void hk_directory_close(hk_directory *directory);

/* Opens the keyspace and fills the catalog from the files. It changes none of them unless all are sound. */
hk_status hk_directory_recover(hk_server *server);

/* Goes on in the next log, unless the newest is empty and of this version. */
hk_status hk_directory_start_log(hk_directory *directory);

/* A manifest for that many tables, to fill in and free. */
hk_status hk_manifest_create(size_t table_count, hk_manifest **manifest);
/* From any thread. */
hk_status hk_directory_write_manifest(const hk_directory *directory, hk_manifest *manifest);
/* From any thread: removes the files that the manifest on the disk does not need, and returns its snapshots' bytes. */
uint64_t hk_directory_sweep(const hk_directory *directory, const hk_manifest *manifest);

#endif

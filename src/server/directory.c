#include "server/server.h"

#include "store/replace.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MANIFEST_MAGIC "\x89HKDIR\r\n"
enum { MANIFEST_VERSION = 1, LONGEST_NAME = 40 };

static void spell_file(char name[LONGEST_NAME], hk_file_kind kind, uint64_t number) {
    (void)snprintf(name, LONGEST_NAME, "%010" PRIu64 "%s", number, kind == HK_LOG_FILE ? ".hklog" : ".hk");
}

static hk_path path_of(const hk_directory *directory, const char *name) {
    hk_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", directory->path, name);
    return path;
}

hk_path hk_directory_file(const hk_directory *directory, hk_file_kind kind, uint64_t number) {
    char name[LONGEST_NAME];
    spell_file(name, kind, number);
    return path_of(directory, name);
}

/* The number of a file of that kind, or 0. */
static uint64_t number_of(const char *name, hk_file_kind kind) {
    char ours[LONGEST_NAME];
    uint64_t number = strtoull(name, NULL, 10);
    spell_file(ours, kind, number);
    return strcmp(name, ours) == 0 ? number : 0;
}

static hk_status cannot_use(const char *path) { return hk_fail(HK_EIO, "cannot use %s: %s", path, strerror(errno)); }

static hk_status sync_folder(const char *path) {
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    hk_status status = folder >= 0 && (fsync(folder) == 0 || errno == EINVAL) ? HK_OK : cannot_use(path);
    if (folder >= 0) close(folder);
    return status;
}

hk_status hk_directory_open(hk_directory *directory, const char *path) {
    *directory = (hk_directory){.path = path, .lock_fd = -1};
    if (strlen(path) + LONGEST_NAME >= PATH_MAX) return errno = ENAMETOOLONG, cannot_use(path);
    if (mkdir(path, 0700) != 0 && errno != EEXIST) return cannot_use(path);
    directory->lock_fd = open(path_of(directory, "lock").text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (directory->lock_fd < 0) return cannot_use(path);
    if (flock(directory->lock_fd, LOCK_EX | LOCK_NB) == 0) return HK_OK;
    return errno == EWOULDBLOCK ? hk_fail(HK_EIO, "%s is in use by another server", path) : cannot_use(path);
}

void hk_directory_close(hk_directory *directory) {
    hk_log_close(&directory->log);
    if (directory->path && directory->lock_fd >= 0) close(directory->lock_fd);
}

static size_t manifest_bytes(size_t table_count) {
    return sizeof(hk_manifest) + table_count * sizeof(hk_manifest_table);
}

hk_status hk_manifest_create(size_t table_count, hk_manifest **manifest) {
    HK_TRY(hk_malloc(manifest_bytes(table_count) + sizeof(uint64_t), 1, manifest));
    memset(*manifest, 0, manifest_bytes(table_count));
    memcpy((*manifest)->magic, MANIFEST_MAGIC, sizeof((*manifest)->magic));
    (*manifest)->version = MANIFEST_VERSION;
    (*manifest)->table_count = table_count;
    return HK_OK;
}

hk_status hk_directory_write_manifest(const hk_directory *directory, hk_manifest *manifest) {
    size_t bytes = manifest_bytes(manifest->table_count);
    uint64_t checksum = XXH3_64bits(manifest, bytes);
    memcpy((char *)manifest + bytes, &checksum, sizeof checksum);
    return hk_replace_with_bytes(path_of(directory, "manifest").text, manifest, bytes + sizeof checksum);
}

/* Into a manifest with room for the most tables. */
static hk_status read_manifest(const char *path, hk_manifest *manifest) {
    uint64_t checksum = 0;
    FILE *file = fopen(path, "rbe");
    if (!file) return cannot_use(path);
    size_t got = fread(manifest, 1, manifest_bytes(HK_MAX_TABLES) + sizeof checksum, file);
    hk_status status = ferror(file) ? cannot_use(path) : HK_OK;
    (void)fclose(file);
    HK_TRY(status);
    size_t bytes = got - hk_min(got, sizeof checksum);
    memcpy(&checksum, (char *)manifest + bytes, got - bytes);
    if (bytes < offsetof(hk_manifest, first_log) ||
        memcmp(manifest->magic, MANIFEST_MAGIC, sizeof manifest->magic) != 0)
        return hk_fail(HK_EFORMAT, "%s is damaged, or is not a hotkeel server's", path);
    bool is_sound = checksum == XXH3_64bits(manifest, bytes);
    if (is_sound && manifest->version != MANIFEST_VERSION)
        return hk_fail(HK_EFORMAT, "%s is from a later release of hotkeel", path);
    if (!is_sound || manifest->table_count > HK_MAX_TABLES || bytes != manifest_bytes(manifest->table_count))
        return hk_fail(HK_EFORMAT, "%s is damaged", path);
    return HK_OK;
}

static bool names_snapshot(const hk_manifest *manifest, uint64_t file) {
    for (size_t i = 0; i < manifest->table_count; i++)
        if (manifest->tables[i].file == file) return true;
    return manifest->keyspace_file == file;
}

uint64_t hk_directory_sweep(const hk_directory *directory, const hk_manifest *manifest) {
    uint64_t bytes = 0;
    DIR *folder = opendir(directory->path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        uint64_t log = number_of(entry->d_name, HK_LOG_FILE), snapshot = number_of(entry->d_name, HK_SNAPSHOT_FILE);
        struct stat file;
        if ((log && log < manifest->first_log) || (snapshot && !names_snapshot(manifest, snapshot)))
            (void)unlinkat(dirfd(folder), entry->d_name, 0);
        else if (snapshot && fstatat(dirfd(folder), entry->d_name, &file, 0) == 0)
            bytes += (uint64_t)file.st_size;
    }
    if (folder) closedir(folder);
    return bytes;
}

static hk_status find_highest_numbers(hk_directory *directory, uint64_t *last_log) {
    DIR *folder = opendir(directory->path);
    if (!folder) return cannot_use(directory->path);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        *last_log = hk_max(*last_log, number_of(entry->d_name, HK_LOG_FILE));
        directory->last_file = hk_max(directory->last_file, number_of(entry->d_name, HK_SNAPSHOT_FILE));
    }
    closedir(folder);
    return HK_OK;
}

/* The first log comes before the manifest, so an interrupted start leaves no more than that log, empty. */
static hk_status initialise(hk_directory *directory, uint64_t last_log, hk_manifest *manifest) {
    hk_path first = hk_directory_file(directory, HK_LOG_FILE, 1);
    struct stat file;
    if (directory->last_file || last_log > 1 ||
        (stat(first.text, &file) == 0 && (size_t)file.st_size != sizeof(hk_log_header)))
        return hk_fail(HK_EFORMAT, "%s has a server's files, but its manifest is missing", directory->path);
    /* Whoever made the directory, it must survive a power cut. Its parent need not be readable. */
    (void)sync_folder(path_of(directory, "..").text);
    hk_status status = hk_log_create(&directory->log, first.text, 1, 0);
    hk_log_close(&directory->log);
    manifest->first_log = 1;
    manifest->table_count = 0;
    return status != HK_OK ? status : hk_directory_write_manifest(directory, manifest);
}

hk_status hk_directory_start_log(hk_directory *directory) {
    hk_log next, *log = &directory->log;
    if (log->end == sizeof log->header && log->header.version == HK_LOG_VERSION) return HK_OK;
    hk_path path = hk_directory_file(directory, HK_LOG_FILE, log->header.number + 1);
    hk_status status = hk_log_create(&next, path.text, log->header.number + 1, log->synced);
    if (status != HK_OK) unlink(path.text);
    if (status == HK_OK) directory->older_log_bytes += log->end;
    hk_log_close(status == HK_OK ? log : &next);
    if (status == HK_OK) *log = next;
    return status;
}

static hk_status load_snapshots(hk_server *server, const hk_manifest *manifest) {
    hk_path path = hk_directory_file(&server->directory, HK_SNAPSHOT_FILE, manifest->keyspace_file);
    HK_TRY(hk_keyspace_open(&server->keyspace, manifest->keyspace_file ? path.text : NULL));
    server->keyspace.file = manifest->keyspace_file;
    for (const hk_manifest_table *listed = manifest->tables; listed < manifest->tables + manifest->table_count;
         listed++) {
        hk_span name = {(uint8_t *)listed->name, strnlen(listed->name, sizeof listed->name)};
        hk_table *table;
        path = hk_directory_file(&server->directory, HK_SNAPSHOT_FILE, listed->file);
        HK_TRY(hk_table_load(path.text, server->catalog.device, &table));
        HK_TRY(hk_catalog_add(&server->catalog, name, table));
        hk_catalog_find(&server->catalog, name)->file = listed->file;
    }
    return HK_OK;
}

static hk_status replay_record(void *context, hk_record_type type, hk_span payload) {
    hk_server *server = context;
    if (type == HK_RECORD_KEYS) return hk_keyspace_replay(&server->keyspace, payload);
    hk_reply unwanted = {.limit = HK_MAX_REPLY_BYTES};
    if (type == HK_RECORD_NOTES) return hk_evictions_read(&server->evictions, payload);
    server->evictions.offset = server->directory.log.end;
    hk_status status = hk_group_apply_command(server, payload, &unwanted);
    hk_buffer_free(&unwanted.bytes);
    return status;
}

static hk_status replay_logs(hk_server *server, uint64_t first, uint64_t last) {
    hk_directory *directory = &server->directory;
    hk_log *log = &directory->log;
    hk_torn_tail tail;
    HK_TRY(hk_log_open(log, hk_directory_file(directory, HK_LOG_FILE, first).text, first));
    for (uint64_t number = first + 1; number <= last; number++) {
        hk_log next;
        hk_status status = hk_log_open(&next, hk_directory_file(directory, HK_LOG_FILE, number).text, number);
        if (status == HK_OK) status = hk_log_replay(log, next.header.previous_bytes, replay_record, server, &tail);
        directory->older_log_bytes += log->end;
        hk_log_close(log);
        *log = next;
        HK_TRY(status);
    }
    HK_TRY(hk_log_replay(log, 0, replay_record, server, &tail));
    /* This also syncs what a killed server wrote but never did, before anybody reads it. */
    HK_TRY(hk_log_cut(log, log->end));
    if (tail.bytes)
        server->options.tell("Dropped a torn tail of %" PRIu64 " bytes at byte %" PRIu64 " of %s: %s", tail.bytes,
                             tail.offset, log->path, tail.cause);
    return HK_OK;
}

static hk_status recover(hk_server *server, hk_manifest *manifest) {
    hk_directory *directory = &server->directory;
    hk_path path = path_of(directory, "manifest");
    uint64_t last_log = 0;
    HK_TRY(find_highest_numbers(directory, &last_log));
    bool is_new = access(path.text, F_OK) != 0 && errno == ENOENT;
    HK_TRY(is_new ? initialise(directory, last_log, manifest) : read_manifest(path.text, manifest));
    HK_TRY(load_snapshots(server, manifest));
    HK_TRY(replay_logs(server, manifest->first_log, last_log));
    /* A killed server may have renamed its manifest into place without syncing that. */
    HK_TRY(sync_folder(directory->path));
    hk_remove_drafts(directory->path);
    directory->snapshot_bytes = hk_directory_sweep(directory, manifest);
    return directory->log.header.version == HK_LOG_VERSION ? HK_OK : hk_directory_start_log(directory);
}

hk_status hk_directory_recover(hk_server *server) {
    hk_manifest *manifest;
    HK_TRY(hk_manifest_create(HK_MAX_TABLES, &manifest));
    server->calls.replaying = true;
    hk_status status = recover(server, manifest);
    server->calls.replaying = false;
    hk_evictions_recovered(server);
    free(manifest);
    return status;
}

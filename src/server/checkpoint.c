#include "server/server.h"

#include "base/shape.h"
#include "store/save.h"
#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

enum { LEAST_LOG_BYTES = 64 << 20, RETRY_SECONDS = 10 };

static hk_path snapshot_path(const hk_server *server, uint64_t file) {
    return hk_directory_file(&server->directory, HK_SNAPSHOT_FILE, file);
}

/* Once its items have been copied out, a table need not wait for the disk. */
static hk_status give_and_release(void *source, hk_table_visitor *visit, void *context) {
    hk_server *server = source;
    hk_checkpoint *checkpoint = &server->checkpoint;
    HK_TRY(hk_table_visit(checkpoint->tables[checkpoint->released].named->table, visit, context));
    checkpoint->released++;
    hk_server_wake(server);
    return HK_OK;
}

static hk_status save_all(hk_server *server) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    for (size_t i = 0; i < checkpoint->count; i++) {
        const hk_named_table *named = checkpoint->tables[i].named;
        if (checkpoint->is_cancelled) return hk_fail(HK_EIO, "the server is stopping");
        HK_TRY(hk_save_items(named->table, give_and_release, server, snapshot_path(server, named->file).text));
    }
    uint64_t file = checkpoint->manifest->keyspace_file;
    if (file < checkpoint->first_file) return HK_OK;
    return hk_keyspace_save(&server->keyspace, snapshot_path(server, file).text, &checkpoint->is_cancelled);
}

static void *run(void *context) {
    hk_server *server = context;
    hk_checkpoint *checkpoint = &server->checkpoint;
    hk_status status = save_all(server);
    /* A manifest that fails may be in place all the same, so from then on its snapshots stay. */
    for (uint64_t file = checkpoint->first_file; status != HK_OK && file <= server->directory.last_file; file++)
        unlink(snapshot_path(server, file).text);
    if (status == HK_OK) status = hk_directory_write_manifest(&server->directory, checkpoint->manifest);
    if (status == HK_OK) checkpoint->snapshot_bytes = hk_directory_sweep(&server->directory, checkpoint->manifest);
    hk_failure_keep(&checkpoint->outcome, status);
    checkpoint->is_done = true;
    hk_server_wake(server);
    return NULL;
}

static int by_bytes(const void *a, const void *b) {
    size_t first = ((const hk_frozen_table *)a)->bytes, second = ((const hk_frozen_table *)b)->bytes;
    return (first > second) - (first < second);
}

static hk_status snapshot_bytes(hk_table *table, size_t *bytes) {
    const hk_table_options *options = hk_table_describe(table);
    hk_table_stats stats = {.size = sizeof stats};
    HK_TRY(hk_table_measure(table, &stats));
    *bytes = stats.keys * (hk_max(hk_key_bytes(options), 4) + hk_max(hk_row_bytes(options), 4)) + stats.string_bytes;
    return HK_OK;
}

/* Lists the tables that have changed. An attempt that cannot fit would only take the log's room. */
static hk_status plan(hk_server *server) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    const hk_catalog *catalog = &server->catalog;
    HK_TRY(hk_manifest_create(catalog->count, &checkpoint->manifest));
    HK_TRY(hk_malloc(catalog->count, sizeof *checkpoint->tables, &checkpoint->tables));
    size_t needed = 0;
    if (!server->keyspace.file) HK_TRY(snapshot_bytes(server->keyspace.table, &needed));
    for (size_t i = 0; i < catalog->count; i++) {
        if (catalog->tables[i]->file) continue;
        hk_frozen_table *changed = &checkpoint->tables[checkpoint->count++];
        changed->named = catalog->tables[i];
        HK_TRY(snapshot_bytes(changed->named->table, &changed->bytes));
        needed += changed->bytes;
    }
    qsort(checkpoint->tables, checkpoint->count, sizeof *checkpoint->tables, by_bytes);
    struct statvfs disk;
    if (statvfs(server->directory.path, &disk) == 0 && disk.f_blocks && needed > disk.f_bavail * disk.f_frsize)
        return hk_fail(HK_EIO, "a snapshot needs %zu bytes in %s, and %" PRIu64 " are free", needed,
                       server->directory.path, (uint64_t)(disk.f_bavail * disk.f_frsize));
    return HK_OK;
}

static hk_status start(hk_server *server) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    hk_directory *directory = &server->directory;
    checkpoint->started++;
    checkpoint->is_wanted = false;
    checkpoint->is_done = false;
    checkpoint->count = 0;
    checkpoint->released = 0;
    checkpoint->first_file = directory->last_file + 1;
    if (server->group.log_is_lost) return hk_fail(HK_EIO, "the log has failed; restart the server");
    HK_TRY(plan(server));
    HK_TRY(hk_directory_start_log(directory));
    hk_manifest *manifest = checkpoint->manifest;
    manifest->first_log = directory->log.header.number;
    if (!server->keyspace.file) server->keyspace.file = ++directory->last_file;
    manifest->keyspace_file = server->keyspace.file;
    for (size_t i = 0; i < manifest->table_count; i++) {
        hk_named_table *named = server->catalog.tables[i];
        named->frozen = !named->file;
        if (named->frozen) named->file = ++directory->last_file;
        manifest->tables[i].file = named->file;
        memcpy(manifest->tables[i].name, named->name, sizeof named->name);
    }
    checkpoint->frozen = checkpoint->count;
    checkpoint->is_running = hk_thread_start(&checkpoint->thread, run, server);
    return checkpoint->is_running ? HK_OK : hk_fail(HK_ENOMEM, "cannot start a thread");
}

static void thaw(hk_server *server, size_t released) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    for (; checkpoint->frozen > checkpoint->count - released; hk_peers_wake(server))
        checkpoint->tables[checkpoint->count - checkpoint->frozen--].named->frozen = false;
}

static void answer_saves(hk_server *server, hk_status status) {
    hk_peer *peer;
    TAILQ_FOREACH (peer, &server->peers, in_all) {
        if (peer->awaited_checkpoint != server->checkpoint.started) continue;
        peer->awaited_checkpoint = peer->resume_ns = 0;
        if (status == HK_OK)
            hk_reply_ok(&peer->reply);
        else
            hk_reply_failure(&peer->reply, status, hk_last_error());
        hk_peer_enqueue(peer, &server->ready);
    }
}

static hk_status end(hk_server *server, hk_status status) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    thaw(server, checkpoint->count);
    if (status == HK_OK) {
        server->directory.older_log_bytes = 0;
        server->directory.snapshot_bytes = checkpoint->snapshot_bytes;
        checkpoint->saved_at = time(NULL);
    } else {
        if (server->keyspace.file >= checkpoint->first_file) server->keyspace.file = 0;
        for (size_t i = 0; i < server->catalog.count; i++)
            if (server->catalog.tables[i]->file >= checkpoint->first_file) server->catalog.tables[i]->file = 0;
        checkpoint->retry_ns = hk_now_ns() + RETRY_SECONDS * 1000000000ull;
    }
    checkpoint->has_failed = status != HK_OK;
    answer_saves(server, status);
    free(checkpoint->manifest);
    free(checkpoint->tables);
    checkpoint->manifest = NULL;
    checkpoint->tables = NULL;
    return status;
}

static hk_status join(hk_server *server) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    pthread_join(checkpoint->thread, NULL);
    checkpoint->is_running = false;
    hk_peers_wake(server);
    return end(server, hk_failure_raise(&checkpoint->outcome));
}

static bool is_due(const hk_server *server) {
    const hk_directory *directory = &server->directory;
    return directory->older_log_bytes + directory->log.end > hk_max(LEAST_LOG_BYTES, 2 * directory->snapshot_bytes) &&
           hk_now_ns() > server->checkpoint.retry_ns;
}

void hk_checkpoint_tend(hk_server *server) {
    hk_checkpoint *checkpoint = &server->checkpoint;
    bool had_failed = checkpoint->has_failed;
    if (checkpoint->is_running) thaw(server, checkpoint->released);
    if (checkpoint->is_running && checkpoint->is_done) (void)join(server);
    bool is_at_rest = !server->group.member_count && !server->long_read.is_running;
    if (!checkpoint->is_running && is_at_rest && (checkpoint->is_wanted || is_due(server))) {
        hk_status status = start(server);
        if (status != HK_OK) (void)end(server, status);
    }
    if (checkpoint->has_failed && !had_failed) server->options.tell("No snapshot was taken: %s", hk_last_error());
}

hk_status hk_checkpoint_now(hk_server *server) {
    hk_status status = start(server);
    return status == HK_OK ? join(server) : end(server, status);
}

void hk_checkpoint_cancel(hk_server *server) {
    server->checkpoint.is_cancelled = true;
    if (server->checkpoint.is_running) (void)join(server);
}

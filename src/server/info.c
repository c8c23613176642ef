#include "server/server.h"

#include "server/text.h"
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { STEPS = 1 << HK_LATENCY_STEP_BITS };

void hk_stats_note_replies(hk_server_stats *stats, hk_peer *peer) {
    if (!peer->answered[0] && !peer->answered[1]) return;
    uint64_t ns = hk_max(hk_now_ns() - (peer->asked_ns ? peer->asked_ns : peer->active_ns), STEPS);
    int shift = 63 - __builtin_clzll(ns) - HK_LATENCY_STEP_BITS;
    for (int kind = 0; kind < 2; kind++) {
        stats->latencies[kind][shift * STEPS + (ns >> shift) % STEPS] += peer->answered[kind];
        peer->answered[kind] = 0;
    }
    peer->asked_ns = 0;
}

/* The top of the bin that holds it. */
static double percentile_us(const uint64_t *bins, double percent) {
    uint64_t total = 0, below = 0;
    for (size_t bin = 0; bin < HK_LATENCY_BINS; bin++) total += bins[bin];
    for (size_t bin = 0; total && bin < HK_LATENCY_BINS; bin++)
        if ((double)(below += bins[bin]) >= (double)total * percent / 100)
            return (double)((uint64_t)(STEPS + bin % STEPS + 1) << bin / STEPS) / 1000;
    return 0;
}

static void put_count(hk_reply *text, const char *name, uint64_t count) {
    char *at = hk_reply_room(text, strlen(name) + HK_REPLY_HEAD_BYTES);
    if (at) text->bytes.size += (size_t)(stpcpy(hk_spell_decimal(stpcpy(stpcpy(at, name), ":"), count), "\r\n") - at);
}

static void put_server(hk_server *server, hk_reply *text) {
    hk_text_print(text, "redis_version:" HK_REDIS_VERSION "\r\nserver_name:hotkeel\r\nhotkeel_version:" HK_VERSION
                        "\r\nredis_mode:standalone\r\n");
    put_count(text, "process_id", (uint64_t)getpid());
    put_count(text, "tcp_port", (uint64_t)server->listeners.port);
    put_count(text, "uptime_in_seconds", (hk_now_ns() - server->stats.started_ns) / 1000000000);
}

static void put_clients(hk_server *server, hk_reply *text) {
    put_count(text, "connected_clients", server->peer_count);
    put_count(text, "ring_clients", server->rings.count);
    put_count(text, "maxclients", server->options.max_clients);
    put_count(text, "total_watched_keys", server->keyspace.watches.count);
}

static size_t resident_bytes(void) {
    char line[128] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file && !fgets(line, sizeof line, file)) *line = 0;
    if (file) (void)fclose(file);
    (void)strtoull(line, &rest, 10);
    return strtoull(rest, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static void put_memory(hk_server *server, hk_reply *text) {
    const hk_hash_index *index = &server->keyspace.table->hash;
    /* The rest of the heap has never been touched, so it takes no memory. */
    size_t keyspace = hk_hash_memory_bytes(index) - index->heap_bytes + index->state->counts.heap_used;
    put_count(text, "used_memory", keyspace + server->buffered_bytes);
    put_count(text, "used_memory_rss", resident_bytes());
    put_count(text, "used_memory_dataset", keyspace);
    put_count(text, "mem_clients_normal", server->buffered_bytes);
    put_count(text, "maxmemory_clients", server->options.buffer_bytes);
}

static void put_persistence(hk_server *server, hk_reply *text) {
    const hk_directory *directory = &server->directory;
    const hk_group *group = &server->group;
    put_count(text, "loading", 0);
    put_count(text, "aof_enabled", server->options.dir != NULL);
    put_count(text, "aof_current_size",
              directory->older_log_bytes + (group->flying ? group->log_offset : directory->log.end));
    put_count(text, "aof_base_size", directory->snapshot_bytes);
    hk_text_print(text, "aof_last_write_status:%s\r\n", group->is_failing ? "err" : "ok");
    put_count(text, "log_syncs", server->stats.syncs);
    put_count(text, "refused_write_groups", server->stats.refused_groups);
    put_count(text, "rdb_bgsave_in_progress", server->checkpoint.is_running || server->checkpoint.is_wanted);
    put_count(text, "rdb_saves", server->checkpoint.started);
    put_count(text, "rdb_last_save_time", (uint64_t)server->checkpoint.saved_at);
    hk_text_print(text, "rdb_last_bgsave_status:%s\r\n", server->checkpoint.has_failed ? "err" : "ok");
}

static void put_stats(hk_server *server, hk_reply *text) {
    const hk_server_stats *stats = &server->stats;
    uint64_t commands = 0;
    for (size_t i = 0; i < hk_server_command_count; i++) commands += stats->calls[i];
    put_count(text, "total_connections_received", server->last_peer_id);
    put_count(text, "total_commands_processed", commands);
    put_count(text, "total_net_input_bytes", stats->input_bytes);
    put_count(text, "total_net_output_bytes", stats->output_bytes);
    put_count(text, "rejected_connections", stats->rejected_connections);
    put_count(text, "evicted_clients", stats->evicted_clients);
    put_count(text, "protocol_errors", stats->protocol_errors);
    put_count(text, "acl_access_denied_auth", stats->wrong_passwords);
    put_count(text, "expired_keys", server->keyspace.expired);
    put_count(text, "keyspace_hits", server->keyspace.hits);
    put_count(text, "keyspace_misses", server->keyspace.misses);
}

static void put_replication(hk_server *server, hk_reply *text) {
    (void)server;
    hk_text_print(text, "role:master\r\nconnected_slaves:0\r\n");
}

static void put_cpu(hk_server *server, hk_reply *text) {
    (void)server;
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    hk_text_print(text, "used_cpu_sys:%ld.%06ld\r\nused_cpu_user:%ld.%06ld\r\n", usage.ru_stime.tv_sec,
                  usage.ru_stime.tv_usec, usage.ru_utime.tv_sec, usage.ru_utime.tv_usec);
}

static void put_commands(hk_server *server, hk_reply *text) {
    for (size_t i = 0; i < hk_server_command_count; i++)
        if (server->stats.calls[i])
            hk_text_print(text, "cmdstat_%s:calls=%" PRIu64 "\r\n", hk_server_commands[i].name, server->stats.calls[i]);
}

static void put_latencies(hk_server *server, hk_reply *text) {
    for (int kind = 0; kind < 2; kind++) {
        const uint64_t *bins = server->stats.latencies[kind];
        hk_text_print(text, "latency_percentiles_usec_%s:p50=%.3f,p99=%.3f,p99.9=%.3f\r\n", kind ? "writes" : "reads",
                      percentile_us(bins, 50), percentile_us(bins, 99), percentile_us(bins, 99.9));
    }
}

static void put_keyspace(hk_server *server, hk_reply *text) {
    size_t keys = hk_keyspace_count(&server->keyspace, false);
    if (keys) hk_text_print(text, "db0:keys=%zu,expires=%zu,avg_ttl=0\r\n", keys, server->keyspace.expiring);
}

/* Measuring a frozen table would wait for its snapshot, or its long read. */
static void put_tables(hk_server *server, hk_reply *text) {
    put_count(text, "tables", server->catalog.count);
    for (size_t i = 0; i < server->catalog.count; i++) {
        const hk_named_table *named = server->catalog.tables[i];
        hk_table_stats stats = {.size = sizeof stats};
        hk_text_print(text, "table%zu:name=", i);
        hk_text_escape(text, named->name);
        hk_text_print(text, ",device=%s,saving=%d", hk_table_describe(named->table)->device, named->frozen);
        bool is_free = !named->frozen && !hk_long_read_is_of(&server->long_read, hk_span_of(named->name));
        if (is_free && hk_table_measure(named->table, &stats) == HK_OK)
            hk_text_print(text, ",keys=%zu,memory_bytes=%zu", stats.keys, stats.memory_bytes);
        hk_text_print(text, "\r\n");
    }
}

static const struct {
    const char *name;
    void (*put)(hk_server *server, hk_reply *text);
} sections[] = {
    {"server", put_server},
    {"clients", put_clients},
    {"memory", put_memory},
    {"persistence", put_persistence},
    {"stats", put_stats},
    {"replication", put_replication},
    {"cpu", put_cpu},
    {"commandstats", put_commands},
    {"latencystats", put_latencies},
    {"tables", put_tables},
    {"keyspace", put_keyspace},
};

hk_status hk_run_info(const hk_query *request) {
    hk_reply text = {.limit = request->reply->limit};
    for (size_t i = 0; i < HK_COUNT(sections); i++) {
        const char *name = sections[i].name;
        bool is_wanted = request->count == 1;
        for (const hk_span *arg = request->args + 1; arg < request->args + request->count; arg++)
            is_wanted |= hk_wire_is_word(*arg, name) || hk_wire_is_word(*arg, "all") ||
                         hk_wire_is_word(*arg, "default") || hk_wire_is_word(*arg, "everything");
        if (!is_wanted) continue;
        hk_text_print(&text, "%s# %c%s\r\n", text.bytes.size ? "\r\n" : "", *name & ~0x20, name + 1);
        sections[i].put(request->server, &text);
    }
    return hk_text_send(&text, request->reply);
}

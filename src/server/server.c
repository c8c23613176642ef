/* The server's life: start, loop, drain and end. */
#include "server/server.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { TICK_US = 100000, DRAIN_SECONDS = 5 };

void hk_server_wake(hk_server *server) { (void)eventfd_write(server->wakeup_fd, 1); }

static void on_wakeup(evutil_socket_t fd, short what, void *context) {
    (void)what, (void)context;
    (void)eventfd_read(fd, &(eventfd_t){0});
}

static void on_tick(evutil_socket_t fd, short what, void *context) {
    (void)fd, (void)what;
    hk_server *server = context;
    server->ticked = true;
    server->group.has_readers = server->group.had_readers;
    server->group.had_readers = false;
    hk_listeners_resume(&server->listeners);
    hk_peers_tend(server);
    hk_calls_release(&server->calls, 0);
    hk_peers_wake(server);
    if (++server->ticks % (1000000 / TICK_US) == 0) malloc_trim(0); /* Freed buffers would else stay resident. */
}

void hk_server_drain(hk_server *server) {
    if (server->stop_ns) return;
    server->stop_ns = hk_now_ns() + DRAIN_SECONDS * 1000000000ull;
    hk_listeners_close(&server->listeners);
}

static void on_signal(evutil_socket_t number, short what, void *context) {
    (void)number, (void)what;
    hk_server_drain(context);
}

static hk_status open_events(hk_server *server) {
    struct event_config *config = event_config_new();
    if (config && event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK) == 0)
        server->events = event_base_new_with_config(config);
    if (config) event_config_free(config);
    server->wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (server->events && server->wakeup_fd >= 0) {
        server->wakeup = event_new(server->events, server->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, NULL);
        server->tick = event_new(server->events, -1, EV_PERSIST, on_tick, server);
        server->signals[0] = evsignal_new(server->events, SIGTERM, on_signal, server);
        server->signals[1] = evsignal_new(server->events, SIGINT, on_signal, server);
    }
    if (server->wakeup && server->tick && server->signals[0] && server->signals[1] &&
        event_add(server->wakeup, NULL) == 0 && event_add(server->tick, &(struct timeval){0, TICK_US}) == 0)
        return HK_OK;
    return hk_fail(HK_EIO, "cannot start the event loop: %s", strerror(errno));
}

/* Clients never take the descriptors that the log and snapshots need. */
static void claim_descriptors(hk_server_options *options) {
    enum { OWN_DESCRIPTORS = 128 };
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
    size_t possible = limit.rlim_cur - hk_min(limit.rlim_cur / 2, OWN_DESCRIPTORS);
    if (possible < options->max_clients)
        options->tell("The limit on open files allows %zu clients, not %zu", possible, options->max_clients);
    options->max_clients = hk_min(options->max_clients, possible);
    /* Once there are threads, each doubling of the kernel's table of descriptors would pause the server for 10 ms. */
    int last = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC,
                     (int)hk_min(options->max_clients + OWN_DESCRIPTORS / 2, limit.rlim_cur - 1));
    if (last >= 0) close(last);
}

static hk_span seed_name(const char *seed) { return (hk_span){(uint8_t *)seed, strcspn(seed, "=")}; }

static hk_status check_seeds(const hk_server *server) {
    char *const *seeds = server->options.seeds;
    for (size_t i = 0; i < server->options.seed_count; i++) {
        hk_span name = seed_name(seeds[i]);
        if (!seeds[i][name.length]) return hk_fail(HK_EINVAL, "\"%s\" is not NAME=TABLE", seeds[i]);
        HK_TRY(hk_catalog_check_name(&server->catalog, name));
        for (size_t k = 0; k < i; k++)
            if (hk_same_string(name, seed_name(seeds[k])))
                return hk_fail(HK_EINVAL, "the name \"%.*s\" is given twice", HK_SHOWN(name));
    }
    return HK_OK;
}

static hk_status plant_seeds(hk_server *server) {
    size_t before = server->catalog.count;
    for (size_t i = 0; i < server->options.seed_count; i++) {
        const char *seed = server->options.seeds[i];
        hk_span name = seed_name(seed);
        hk_table *table;
        if (hk_catalog_find(&server->catalog, name)) {
            server->options.tell("%s already has the table \"%.*s\", so %s is not read", server->options.dir,
                                 HK_SHOWN(name), seed + name.length + 1);
            continue;
        }
        HK_TRY(hk_table_load(seed + name.length + 1, server->catalog.device, &table));
        HK_TRY(hk_catalog_add(&server->catalog, name, table));
    }
    return server->options.dir && server->catalog.count > before ? hk_checkpoint_now(server) : HK_OK;
}

/* Not every directory can hold a socket, and one that was not asked for is not worth the start. */
static void listen_in_directory(hk_server *server) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/hotkeel.sock", server->options.dir);
    if (hk_listen_on_socket(server, path) != HK_OK) server->options.tell("No Unix socket: %s", hk_last_error());
}

static void announce(const hk_server *server) {
    const hk_listeners *listeners = &server->listeners;
    const char *dir = server->options.dir;
    server->options.tell("Serving on %s%s%s; keys: %zu; tables: %zu; %s%s", listeners->address,
                         *listeners->socket ? " and " : "", listeners->socket,
                         hk_keyspace_count(&server->keyspace, false), server->catalog.count,
                         dir ? "kept in " : "nothing is kept", dir ? dir : "");
}

static hk_status start(hk_server *server) {
    const hk_server_options *options = &server->options;
    claim_descriptors(&server->options);
    if (options->device) HK_TRY(hk_device_find(options->device, &(int){0}));
    server->catalog.device = options->device;
    server->stats.started_ns = hk_now_ns();
    server->checkpoint.saved_at = time(NULL);
    HK_TRY(check_seeds(server));
    HK_TRY(open_events(server));
    HK_TRY(hk_listen_on_network(server));
    if (options->dir) HK_TRY(hk_directory_open(&server->directory, options->dir));
    if (options->socket) HK_TRY(hk_listen_on_socket(server, options->socket));
    HK_TRY(hk_group_open(server));
    HK_TRY(options->dir ? hk_directory_recover(server) : hk_keyspace_open(&server->keyspace, NULL));
    hk_keyspace_recount(&server->keyspace);
    HK_TRY(plant_seeds(server));
    if (options->dir && !options->socket) listen_in_directory(server);
    memset(server->stats.calls, 0, sizeof server->stats.calls);
    for (size_t i = 0; i < HK_COUNT(server->signals); i++)
        if (event_add(server->signals[i], NULL) != 0)
            return hk_fail(HK_EIO, "cannot catch signals: %s", strerror(errno));
    announce(server);
    return HK_OK;
}

/* What needs the keyspace and the log at rest. True if there is more to do. */
static bool keep_up(hk_server *server) {
    if (!server->ticked || server->group.member_count) return false;
    if (server->options.dir && !server->group.log_is_lost) hk_log_seal(&server->directory.log);
    return server->ticked = hk_keyspace_tidy(&server->keyspace);
}

/* Has each peer answered what it has sent so far. True once none is left. */
static bool is_drained(hk_server *server) {
    bool is_late = hk_now_ns() > server->stop_ns;
    for (hk_peer *peer = TAILQ_FIRST(&server->peers), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, in_all);
        if (!peer->ended) hk_peer_enqueue(peer, &server->ready);
        peer->ended = true;
        if (is_late) hk_peer_close(peer);
    }
    return !server->peer_count && !server->group.member_count;
}

static hk_status loop(hk_server *server) {
    for (bool has_upkeep = false; !server->stop_ns || !is_drained(server);) {
        bool is_busy = has_upkeep || !TAILQ_EMPTY(&server->ready);
        if (event_base_loop(server->events, is_busy ? EVLOOP_ONCE | EVLOOP_NONBLOCK : EVLOOP_ONCE) < 0)
            return hk_fail(HK_EIO, "the event loop failed: %s", strerror(errno));
        hk_peers_receive(server);
        hk_round_run(server);
        hk_group_commit(server);
        hk_long_read_finish(server);
        if (server->options.dir) hk_checkpoint_tend(server);
        hk_long_read_start(server);
        has_upkeep = keep_up(server);
        hk_peers_reap(server);
    }
    if (!server->options.dir || server->group.log_is_lost) return HK_OK;
    /* Every write is synced already. The seal only lets the next start tell damage to the last of them from a tear. */
    hk_log_seal(&server->directory.log);
    (void)hk_log_cut(&server->directory.log, server->directory.log.end);
    return HK_OK;
}

static void end(hk_server *server) {
    hk_listeners_close(&server->listeners);
    hk_checkpoint_cancel(server);
    hk_long_read_close(&server->long_read);
    hk_group_close(&server->group);
    while (!TAILQ_EMPTY(&server->peers)) hk_peer_close(TAILQ_FIRST(&server->peers));
    hk_peers_reap(server);
    hk_server_rings_close(&server->rings);
    hk_calls_free(&server->calls);
    hk_buffer_free(&server->evictions.notes);
    while (server->catalog.count) hk_catalog_drop(&server->catalog, server->catalog.tables[server->catalog.count - 1]);
    hk_keyspace_close(&server->keyspace);
    hk_directory_close(&server->directory);
    for (size_t i = 0; i < HK_COUNT(server->batches); i++) hk_round_batch_free(&server->batches[i]);
    struct event *events[] = {server->wakeup, server->tick, server->signals[0], server->signals[1]};
    for (size_t i = 0; i < HK_COUNT(events); i++)
        if (events[i]) event_free(events[i]);
    if (server->events) event_base_free(server->events);
    if (server->wakeup_fd >= 0) close(server->wakeup_fd);
    free(server);
}

hk_status hk_serve(const hk_server_options *options) {
    hk_server *server = calloc(1, sizeof *server);
    if (!server) return hk_fail(HK_ENOMEM, "out of host memory");
    server->options = *options;
    server->wakeup_fd = -1;
    hk_peer_queue *queues[] = {&server->peers, &server->ready, &server->parked, &server->dead};
    for (size_t i = 0; i < HK_COUNT(queues); i++) TAILQ_INIT(queues[i]);
    (void)signal(SIGPIPE, SIG_IGN); /* Whoever read the messages may have gone. */
    hk_status status = start(server);
    if (status == HK_OK) status = loop(server);
    hk_failure outcome;
    hk_failure_keep(&outcome, status);
    end(server);
    return hk_failure_raise(&outcome);
}

/* Times sharded tables, and prints CSV. bench/shards/run starts it in each way.
 * Usage: shards_bench service|mpi|owners|overlap-cpu|overlap-auto SECONDS_A_FIGURE TABLE_KEYS
 *        shards_bench calls SECONDS_A_CASE GLOB, as bench/client_calls.py does */
#include "bench.h"

#include "base/mix.h"
#include "bench/table_calls.h"

#include <mpi.h>
#include <stdlib.h>

enum { DRAWN_KEYS = 1 << 21, MOST_SAMPLES = 1 << 16, FILL_KEYS = 1 << 18, MOST_OWNERS = 8 };

int rank, size;
double seconds_a_figure;
size_t table_keys;

void must(hk_status status) {
    if (status == HK_OK) return;
    (void)fprintf(stderr, "PE %d: %s\n", rank, hk_last_error());
    exit(1);
}

double now_us(void) { return (double)hk_now_ns() / 1e3; }

void *allocate(size_t count, size_t each) {
    void *memory = calloc(count, each);
    if (!memory) must(hk_fail(HK_ENOMEM, "out of host memory"));
    return memory;
}

int64_t *draw_keys(size_t n) {
    int64_t *keys = allocate(n, sizeof *keys);
    for (size_t i = 0; i < n; i++) keys[i] = (int64_t)hk_mul_high(hk_random_at((uint64_t)rank, i), table_keys);
    return keys;
}

void fill_table(hk_table *table, int part, int parts) {
    int64_t *keys = allocate(FILL_KEYS + 1, sizeof *keys);
    for (size_t first = (size_t)part * FILL_KEYS; first < table_keys; first += (size_t)parts * FILL_KEYS) {
        for (size_t i = 0; i <= FILL_KEYS; i++) keys[i] = (int64_t)(first + i);
        must(hk_table_put(table, keys, hk_min(FILL_KEYS, table_keys - first), keys + 1, HK_HOST));
    }
    free(keys);
}

/* ---- Clients ---- */

static struct {
    int64_t *drawn, keys[LARGEST_BATCH], rows[LARGEST_BATCH];
    uint8_t found[LARGEST_BATCH];
    size_t next;
    double samples_us[MOST_SAMPLES];
} client;

static double call(const service *way, size_t n, bool puts) {
    if (client.next + n > DRAWN_KEYS) client.next = 0;
    memcpy(client.keys, client.drawn + client.next, n * sizeof *client.keys);
    client.next += n;
    for (size_t i = 0; puts && i < n; i++) client.rows[i] = client.keys[i] + 1;
    double start_us = now_us();
    if (puts)
        way->put(way->table, client.keys, n, client.rows);
    else
        way->get(way->table, client.keys, n, client.rows, client.found);
    return now_us() - start_us;
}

static void check_get(const service *way, size_t n) {
    call(way, n, false);
    for (size_t i = 0; i < n; i++)
        if (!client.found[i] || client.rows[i] != client.keys[i] + 1) must(hk_fail(HK_EINVAL, "a wrong answer"));
}

enum { MEDIAN, P99, KEYS_A_US, FIGURES };

static void be_client(const service *way, size_t batch, size_t put_period, double figures[FIGURES]) {
    double span_us = seconds_a_figure * 1e6, start_us = now_us() + span_us / 4;
    size_t calls = 0;
    if (put_period != 1) check_get(way, batch);
    while (now_us() < start_us) call(way, batch, put_period && ++calls % put_period == 0);
    start_us = now_us();
    for (calls = 0; !calls || now_us() < start_us + span_us; calls++)
        client.samples_us[calls % MOST_SAMPLES] = call(way, batch, put_period && (calls + 1) % put_period == 0);
    figures[KEYS_A_US] = (double)(calls * batch) / (now_us() - start_us);
    if (put_period != 1) check_get(way, batch);
    if (way->leave) way->leave(way->table);
    hk_timing timing = hk_bench_summarise(client.samples_us, hk_min(calls, MOST_SAMPLES));
    figures[MEDIAN] = timing.median_us;
    figures[P99] = timing.p99_us;
}

void time_clients(const char *name, const service *way, int clients, size_t batch, size_t put_period) {
    double own[FIGURES] = {0}, all[FIGURES];
    if (!client.drawn) client.drawn = draw_keys(DRAWN_KEYS);
    way->meet();
    MPI_Barrier(MPI_COMM_WORLD); /* It spins, so the clients start together. */
    if (rank >= size - clients) be_client(way, batch, put_period, own);
    if (rank == 0 && way->attend) way->attend(way->table, clients);
    way->meet();
    MPI_Reduce(own, all, FIGURES, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%s-%zu/clients-%d,%s,%.2f,%.2f,%.1f\n", name, batch, clients, way->name, all[MEDIAN] / clients,
               all[P99] / clients, all[KEYS_A_US]);
}

void time_service(const service *way) {
    static const size_t batches[] = {32, 256, 1000, LARGEST_BATCH};
    static const struct {
        const char *name;
        size_t put_period;
    } loads[] = {{"put", 1}, {"get", 0}, {"mix", 20}}; /* The gets check what the puts have left. */
    for (size_t load = 0; load < HK_COUNT(loads); load++)
        for (size_t i = 0; i < HK_COUNT(batches); i++)
            for (int clients = 1; clients < size; clients *= 2)
                time_clients(loads[load].name, way, clients, batches[i], loads[load].put_period);
}

/* ---- Sharded tables ---- */

static void get(void *table, const int64_t *keys, size_t n, int64_t *rows, uint8_t *found) {
    must(hk_table_get(table, keys, n, rows, found, NULL, HK_HOST));
}

static void put(void *table, const int64_t *keys, size_t n, const int64_t *rows) {
    must(hk_table_put(table, keys, n, rows, HK_HOST));
}

static const int first_pes[MOST_OWNERS] = {0, 1, 2, 3, 4, 5, 6, 7};

static void meet(void) { must(hk_cluster_barrier(NULL)); }

static service open_sharded(int owners, const char *device) {
    hk_table_options options = {sizeof options, .dtype = HK_INT64, .device = device};
    hk_table *table;
    must(hk_cluster_table_create(&options, &(hk_shard_options){sizeof(hk_shard_options), first_pes, (size_t)owners},
                                 &table));
    if (rank == 0) must(hk_table_reserve(table, table_keys + LARGEST_BATCH * (size_t)size));
    meet();
    if (rank < owners) fill_table(table, rank, owners);
    return (service){hk_table_describe(table)->device, get, put, .meet = meet, .table = table};
}

static void run_service(void) {
    service way = open_sharded(1, "auto");
    time_service(&way);
    hk_table_close(way.table);
}

static void run_owners(void) {
    for (int owners = 1; owners <= MOST_OWNERS && owners <= size / 2; owners *= 2) {
        service way = open_sharded(owners, "cpu");
        char name[32];
        (void)snprintf(name, sizeof name, "owners-%d/get", owners);
        time_clients(name, &way, 1, 1000, 0);
        time_clients(name, &way, size / 2, 1000, 0);
        time_clients(name, &way, size / 2, LARGEST_BATCH, 0);
        hk_table_close(way.table);
    }
}

static hk_status make_sharded(void *placement, const char *name, const hk_table_options *options, hk_table **table) {
    (void)name;
    return hk_cluster_table_create(options, placement, table);
}

/* The last PE calls, and the others own the shards. */
static void run_calls(const char *pattern) {
    hk_shard_options placement = {sizeof placement, first_pes, hk_min((size_t)size - 1, MOST_OWNERS)};
    must(hk_sweep_table_calls(
        &(hk_table_sweep){make_sharded, &placement, pattern, seconds_a_figure, .only_makes = rank < size - 1}));
}

int main(int argc, char **argv) {
    if (argc != 4) must(hk_fail(HK_EINVAL, "expected a part, the seconds for a figure, and the table's keys"));
    bool plain_mpi = strcmp(argv[1], "mpi") == 0;
    seconds_a_figure = strtod(argv[2], NULL);
    table_keys = strtoull(argv[3], NULL, 10);
    if (plain_mpi)
        MPI_Init(NULL, NULL);
    else
        must(hk_cluster_start());
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (plain_mpi)
        run_mpi_service();
    else if (strcmp(argv[1], "service") == 0)
        run_service();
    else if (strcmp(argv[1], "calls") == 0)
        run_calls(argv[3]);
    else if (strcmp(argv[1], "owners") == 0)
        run_owners();
    else if (strncmp(argv[1], "overlap-", strlen("overlap-")) == 0)
        run_overlap(argv[1] + strlen("overlap-"));
    else
        must(hk_fail(HK_EINVAL, "there is no part \"%s\"", argv[1]));
    if (plain_mpi) MPI_Finalize();
    return 0;
}

/* What the benchmarks of sharded tables share. Key k always has k + 1 in each number of its row. */
#ifndef HK_BENCH_SHARDS_H
#define HK_BENCH_SHARDS_H

#include "bench/bench.h"
#include "hotkeel_cluster.h"

enum { LARGEST_BATCH = 8192 };

extern int rank, size;
extern double seconds_a_figure;
extern size_t table_keys;

void must(hk_status status);
double now_us(void);
void *allocate(size_t count, size_t each);
/* Random stored keys, other ones on each PE. */
int64_t *draw_keys(size_t n);
/* Puts this PE's part of the keys, if there are so many `parts`, into a table of int64 rows. */
void fill_table(hk_table *table, int part, int parts);

/* How a client reaches the table. */
typedef struct {
    const char *name;
    void (*get)(void *table, const int64_t *keys, size_t n, int64_t *rows, uint8_t *found);
    void (*put)(void *table, const int64_t *keys, size_t n, const int64_t *rows);
    void (*attend)(void *table, int clients); /* On PE 0 while they run, unless it is NULL. */
    void (*leave)(void *table);               /* On each client at the end, unless it is NULL. */
    void (*meet)(void);
    void *table;
} service;

/* The last `clients` PEs call it as fast as they can, with a put in each `put_period` calls, or none if that is 0. */
void time_clients(const char *name, const service *way, int clients, size_t batch, size_t put_period);
/* Every case of one owner. */
void time_service(const service *way);

void run_mpi_service(void);
void run_overlap(const char *device);

#endif

/* The table benchmarks: their cases, and the rig that a case runs on. */
#ifndef HK_BENCH_TABLES_H
#define HK_BENCH_TABLES_H

#include "bench/bench.h"
#include "bench/tables_data.h"
#include "hotkeel/client.h"

/* A table of uint64 rows that holds `keys`, with room reserved for `spare` more. */
typedef struct {
    size_t keys, row_words, spare;
    hk_key_type key;
    bool dense;
    hk_index_kind index;
    size_t entities;   /* As in hk_sample. */
    size_t puts;       /* That fill it; 0: sixteen. */
    hk_eviction evict; /* with `keys` as the capacity */
    size_t gpu_bytes;
} hk_table_shape;

typedef struct hk_rig hk_rig;
typedef hk_status hk_table_method(hk_rig *rig);

typedef struct {
    const char *name;
    hk_table_method *run;
    const hk_table_shape *shape;
    size_t n;           /* Keys in a timed call. */
    size_t writer_keys; /* In each put of a concurrent writer. */
    size_t span;        /* Rows in each range. */
    hk_draw draw;
    unsigned threads;             /* Clients; on the CPU, the back end's threads (0: all). */
    unsigned idle_guests, gap_us; /* Rings that are attached beside the clients'; a client's pause between calls. */
    bool fresh;                   /* Each call gets other keys, so that the cache holds none of their rows. */
    bool pinned;                  /* The host arrays of the timed call. */
    bool persistent;              /* The kind of a concurrent compute kernel. */
} hk_table_case;

typedef enum { HK_ON_DEVICE, HK_ON_HOST, HK_PINNED } hk_rig_place;

/* A sample, its memory, and what a call on it needs. Its keys, rows and mask lie end to end. */
typedef struct {
    hk_sample sample;
    hk_rig *rig;
    hk_rig_place place;
    hk_queue queue; /* The CPU and HK_HOST, unless the arrays are on a GPU. */
    size_t bytes;
    hk_bytes strings;
} hk_rig_batch;

struct hk_rig {
    hk_bench *bench;
    const hk_sample_backend *backend;
    const hk_table_case *current;
    hk_bench_result result;
    char note[128];

    hk_client *client; /* If set, tables are made on its server. */
    hk_table *table;
    const hk_table_shape *intact; /* The shape of `table` if it is full and no case has changed it, else NULL. */
    hk_rig_batch batch;           /* The case's n keys, on the device. */
    hk_records records;
    uint32_t *wrong;
};

/* Runs those of the cases that the bench wants. */
hk_status hk_rig_run(hk_bench *bench, const hk_table_case *cases, size_t count);

/* Replaces the table with an empty one of the case's shape, with nothing reserved. */
hk_status hk_rig_create(hk_rig *rig);
/* Replaces the table with one of the case's shape that holds the ids below `keys`. */
hk_status hk_rig_fill(hk_rig *rig, size_t keys);
/* Makes sure that the table is intact. */
hk_status hk_rig_need_table(hk_rig *rig);
/* Makes rig->records: as large as the table, in records as wide as its rows. */
hk_status hk_rig_need_records(hk_rig *rig);
hk_status hk_rig_measure(hk_rig *rig, hk_table_stats *stats);
void hk_rig_close_table(hk_rig *rig);
/* Frees what belongs to one case. */
void hk_rig_clear(hk_rig *rig);

/* A batch of n keys, drawn from the whole table as the case says. Close it also after a failure. */
hk_status hk_rig_open_batch(hk_rig *rig, hk_rig_place place, size_t n, hk_rig_batch *batch);
void hk_rig_close_batch(hk_rig_batch *batch);
/* These three wait. */
hk_status hk_rig_generate(hk_rig_batch *batch, hk_rows_kind rows);
hk_status hk_rig_check(hk_rig_batch *batch, hk_rows_kind rows);
hk_status hk_rig_look_up_and_check(hk_rig_batch *batch, hk_rows_kind rows);
/* Makes the batch the n ids from `first`, writes them, and waits. */
hk_status hk_rig_write_ids(hk_rig_batch *batch, uint64_t first, hk_bench_step *write);
/* Steps whose context is a batch. The first two draw other keys, to get or to put; the last is the floor of a get. */
hk_bench_step hk_rig_next_keys, hk_rig_next_rows, hk_rig_get, hk_rig_put, hk_rig_add, hk_rig_delete, hk_rig_gather;

/* Arrays on the table's device: tables_device.c. */
/* Times a step on the case's batch, and makes it the case's floor if it is the slowest so far. */
hk_status hk_rig_raise_floor(hk_rig *rig, hk_bench_step *prepare, hk_bench_step *floor);
/* Checks the table's size, and notes its bytes a key. */
hk_status hk_rig_expect_keys(hk_rig *rig, size_t keys);
hk_table_method hk_time_hits, hk_time_misses, hk_time_churned_misses, hk_time_inserts, hk_time_overwrites, hk_time_adds,
    hk_time_deletes, hk_time_creation, hk_time_evictions, hk_time_spilled_hits;
/* Host arrays and a GPU table: tables_host.c. */
hk_table_method hk_time_host_gets, hk_time_host_puts, hk_time_first_get;
/* Several things at once: tables_traffic.c. */
hk_table_method hk_time_clients, hk_time_compute_under_gets;
/* Clients in other processes: tables_guests.c. */
hk_table_method hk_time_guests, hk_time_compute_under_guests;
/* This process as the client of a server that it starts: tables_server.c. */
hk_table_method hk_time_served_gets;

/* A step whose context is the rig: the case's kind of compute kernel. */
hk_bench_step hk_rig_compute;

/* Sleeps until the resident kernel has gone. */
void hk_rig_idle(void);

#endif

/* An application kernel: each step looks up a batch of embeddings on every PE, and runs dense layers over the batch
 * before it, for about as long. CPU shards are on every PE; a GPU's is on PE 0 alone. */
#include "bench.h"

#include <stdlib.h>

enum { DIM = 64, BATCH = 4096, BATCHES = 32, MOST_STEPS = 1000 };
typedef enum { LOOKUP, COMPUTE, BLOCKING, OVERLAPPED, FORMS } form;
static const char *const form_names[] = {"lookup", "compute", "blocking", "overlapped"};

static struct {
    hk_table *table;
    int64_t *keys;
    float *rows[2], weights[DIM][DIM], sums[DIM];
    size_t computed_rows;
} app;

static void compute(const float *rows) {
    for (size_t i = 0; i < app.computed_rows; i++) {
        float out[DIM] = {0};
        for (size_t from = 0; from < DIM; from++)
            for (size_t to = 0; to < DIM; to++) out[to] += rows[i % BATCH * DIM + from] * app.weights[from][to];
        for (size_t to = 0; to < DIM; to++) app.sums[to] += out[to];
    }
    __asm__ volatile("" : : "r"(app.sums) : "memory");
}

static void check(const int64_t *keys, const float *rows) {
    for (size_t i = 0; i < (size_t)BATCH * DIM; i++)
        if (rows[i] != (float)(int64_t)(keys[i / DIM] + 1)) must(hk_fail(HK_EINVAL, "a wrong answer"));
}

/* Gives the slowest PE's timing. */
static hk_timing time_steps(form how, size_t steps) {
    static double samples_us[MOST_STEPS];
    must(hk_cluster_barrier(NULL));
    for (size_t step = 0; step < steps; step++) {
        const int64_t *keys = app.keys + step % BATCHES * BATCH;
        hk_request *request = NULL;
        double start_us = now_us();
        if (how != COMPUTE)
            must(hk_cluster_table_get_all(app.table, keys, BATCH, app.rows[step % 2], NULL, NULL, HK_HOST,
                                          how == OVERLAPPED ? &request : NULL));
        if (how != LOOKUP) compute(app.rows[(step + 1) % 2]);
        must(hk_request_wait(request));
        samples_us[step] = now_us() - start_us;
        if (how != COMPUTE && step + 1 == steps) check(keys, app.rows[step % 2]);
    }
    hk_timing timing = hk_bench_summarise(samples_us, steps);
    must(hk_cluster_allreduce(&timing, &timing, 2, HK_FLOAT64, HK_OP_MAX, HK_HOST, NULL));
    return timing;
}

static void fill(void) {
    int64_t keys[BATCH];
    for (size_t first = 0; first < table_keys; first += (size_t)size * BATCH) {
        for (size_t i = 0; i < BATCH; i++) keys[i] = (int64_t)(first + (size_t)rank * BATCH + i);
        for (size_t i = 0; i < (size_t)BATCH * DIM; i++) app.rows[0][i] = (float)(int64_t)(keys[i / DIM] + 1);
        must(hk_cluster_table_put_all(app.table, keys, BATCH, app.rows[0], HK_HOST, NULL));
    }
}

void run_overlap(const char *device) {
    hk_table_options options = {sizeof options, .dim = DIM, .device = device};
    hk_shard_options first_pe = {sizeof first_pe, &(int){0}, 1};
    must(hk_cluster_table_create(&options, strcmp(device, "cpu") != 0 ? &first_pe : NULL, &app.table));
    app.keys = draw_keys((size_t)BATCHES * BATCH);
    for (size_t i = 0; i < 2; i++) app.rows[i] = allocate(BATCH, DIM * sizeof(float));
    for (size_t i = 0; i < (size_t)DIM * DIM; i++) app.weights[i / DIM][i % DIM] = (float)(i % 7) / DIM;
    fill();
    app.computed_rows = BATCH;
    double lookup_us = time_steps(LOOKUP, BATCHES).median_us;
    app.computed_rows = (size_t)(BATCH * lookup_us / time_steps(COMPUTE, BATCHES / 4).median_us);
    size_t steps = hk_min((size_t)(3 * seconds_a_figure * 1e6 / lookup_us) + 3, MOST_STEPS);
    for (form how = 0; how < FORMS; how++) {
        hk_timing timing = time_steps(how, steps);
        if (rank == 0)
            printf("application/%s/pes-%d,%s,%.1f,%.1f,%.1f\n", form_names[how], size,
                   hk_table_describe(app.table)->device, timing.median_us, timing.p99_us,
                   how == COMPUTE ? 0 : size * BATCH / timing.median_us);
    }
    hk_table_close(app.table);
}

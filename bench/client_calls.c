/* Times calls on a server's table from C, or with no address on a table of its own. client_calls.py runs it.
 *
 *     client_calls DOOR SECONDS_A_CASE [ADDRESS]
 *
 * Prints: door, case, threads, median and 99th percentile in microseconds, keys a second. */
#include "base/mix.h"
#include "bench/bench.h"
#include "hotkeel/client.h"

#include <pthread.h>
#include <stdlib.h>

enum { KEYS = 1 << 20, ROW_WORDS = 8, MOST_THREADS = 4, MOST_SAMPLES = 1 << 18 };

typedef enum { GET, PUT, ITEMS } call_kind;
typedef struct {
    call_kind call;
    size_t n, threads;
} bench_case;

typedef struct {
    bench_case what;
    size_t first, samples;
    int64_t *rows;
    uint8_t *found;
    double *times_us;
    pthread_t thread;
} worker;

static int64_t keys[2 * KEYS]; /* each key once, in random order; then the same again */
static hk_table *table;
static uint64_t duration_ns;

static void need(hk_status status) {
    if (status == HK_OK) return;
    (void)fprintf(stderr, "client_calls: %s\n", hk_last_error());
    exit(2);
}

/* A put always stores the worker's first keys, whose rows it has. */
static hk_status call(worker *w, size_t at) {
    switch (w->what.call) {
    case GET: return hk_table_get(table, keys + at, w->what.n, w->rows, w->found, NULL, HK_HOST);
    case PUT: return hk_table_put(table, keys + w->first, w->what.n, w->rows, HK_HOST);
    default: return hk_table_items(table, NULL, w->rows, &(size_t){KEYS}, HK_HOST);
    }
}

static void *work(void *context) {
    worker *w = context;
    uint64_t start = hk_now_ns(), before = start;
    for (size_t at = w->first; w->samples < MOST_SAMPLES && before - start < duration_ns;
         at = (at + w->what.n) % KEYS) {
        need(call(w, at));
        uint64_t after = hk_now_ns();
        w->times_us[w->samples++] = (double)(after - before) / 1000;
        before = after;
    }
    return NULL;
}

/* A row counts up from its key. */
static void prepare(worker *w) {
    size_t numbers = w->what.n * ROW_WORDS;
    need(hk_malloc(numbers, sizeof *w->rows, &w->rows));
    need(hk_malloc(w->what.n, 1, &w->found));
    for (size_t i = 0; i < numbers; i++)
        w->rows[i] = w->what.call == PUT ? keys[w->first + i / ROW_WORDS] + (int64_t)(i % ROW_WORDS) : 0;
    need(call(w, w->first));
    for (size_t i = 0; i < numbers; i++) {
        int64_t key = w->what.call == ITEMS ? w->rows[i - i % ROW_WORDS] : keys[w->first + i / ROW_WORDS];
        if (w->rows[i] != key + (int64_t)(i % ROW_WORDS)) need(hk_fail(HK_EINVAL, "a row is wrong"));
    }
}

static void run(const char *door, bench_case what) {
    static const char *const names[] = {[GET] = "get", [PUT] = "put", [ITEMS] = "items"};
    static double times_us[MOST_THREADS * MOST_SAMPLES];
    worker workers[MOST_THREADS];
    for (size_t i = 0; i < what.threads; i++) {
        workers[i] = (worker){what, i * KEYS / MOST_THREADS, .times_us = times_us + i * MOST_SAMPLES};
        prepare(&workers[i]);
    }
    size_t samples = 0;
    uint64_t start = hk_now_ns();
    for (size_t i = 0; i < what.threads; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (size_t i = 0; i < what.threads; i++) pthread_join(workers[i].thread, NULL);
    double seconds = (double)(hk_now_ns() - start) / 1e9;
    for (worker *w = workers; w < workers + what.threads; samples += w++->samples) {
        memmove(times_us + samples, w->times_us, w->samples * sizeof *times_us);
        free(w->rows);
        free(w->found);
    }
    hk_timing timing = hk_bench_summarise(times_us, samples);
    printf("%s,c/%s-%zu,%zu,%.1f,%.1f,%.0f\n", door, names[what.call], what.n, what.threads, timing.median_us,
           timing.p99_us, (double)(samples * what.n) / seconds);
}

int main(int count, char **arguments) {
    if (count < 3) need(hk_fail(HK_EINVAL, "usage: client_calls DOOR SECONDS_A_CASE [ADDRESS]"));
    duration_ns = (uint64_t)(strtod(arguments[2], NULL) * 1e9);
    hk_table_options options = {.size = sizeof options, .dtype = HK_INT64, .dim = ROW_WORDS};
    hk_client *client = NULL;
    if (count > 3) need(hk_client_open(arguments[3], NULL, &client));
    need(client ? hk_client_create_table(client, "bench", &options, true, &table) : hk_table_create(&options, &table));
    for (size_t i = 0; i < KEYS; i++) {
        size_t other = hk_mix(i) % (i + 1);
        keys[i] = keys[other];
        keys[other] = (int64_t)i;
    }
    memcpy(keys + KEYS, keys, KEYS * sizeof *keys);
    static const bench_case cases[] = {{PUT, KEYS, 1}, {PUT, 1000, 1}, {PUT, 1, 1},    {GET, 1, 1},
                                       {GET, 1000, 1}, {GET, 1000, 4}, {GET, KEYS, 1}, {ITEMS, KEYS, 1}};
    for (size_t i = 0; i < HK_COUNT(cases); i++) run(arguments[1], cases[i]);
    hk_table_close(table);
    hk_client_close(client);
    return 0;
}

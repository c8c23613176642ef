/* Times a server's table through the C client, and MGET of the same rows on Valkey. client_calls.py runs it.
 *
 *     client_calls DOOR HOTKEEL_ADDRESS VALKEY_ADDRESS SECONDS_A_CASE
 *
 * Prints: door, case, clients, median and 99th percentile in microseconds, keys a second. */
#include "base/mix.h"
#include "bench/bench.h"
#include "client/link.h"

#include <pthread.h>
#include <unistd.h>

enum { KEYS = 1 << 20, ROW_WORDS = 8, KEY_TEXT = 16, MOST_CLIENTS = 4, MOST_SAMPLES = 1 << 18, FILL_BATCH = 1024 };

typedef struct worker worker;
typedef struct {
    const char *name;
    hk_status (*call)(worker *w, const int64_t *keys);
    size_t n, words, clients;
} bench_case;

struct worker {
    const bench_case *what;
    hk_table *table;
    hk_client_link link;
    int64_t *rows;
    uint8_t *found;
    hk_span *parts;
    size_t first, samples;
    double *times_us;
    pthread_t thread;
};

static int64_t random_keys[2 * KEYS];
static char key_texts[2 * KEYS][KEY_TEXT]; /* of random_keys */
static hk_endpoint valkey = {.timeout_ms = 30000};
static uint64_t duration_ns;

static void need(hk_status status) {
    if (status == HK_OK) return;
    (void)fprintf(stderr, "client_calls: %s\n", hk_last_error());
    exit(2);
}

static void write_rows(int64_t *rows, const int64_t *keys, size_t n, size_t words) {
    for (size_t i = 0; i < n * words; i++) rows[i] = keys[i / words] + (int64_t)(i % words);
}

static hk_status get(worker *w, const int64_t *keys) {
    return hk_table_get(w->table, keys, w->what->n, w->rows, w->found, NULL, HK_HOST);
}

/* Stores again the rows of its first keys. */
static hk_status put(worker *w, const int64_t *keys) {
    (void)keys;
    return hk_table_put(w->table, random_keys + w->first, w->what->n, w->rows, HK_HOST);
}

static hk_status items(worker *w, const int64_t *keys) {
    (void)keys;
    return hk_table_items(w->table, NULL, w->rows, &(size_t){KEYS}, HK_HOST);
}

static hk_status mget(worker *w, const int64_t *keys) {
    size_t n = w->what->n, bytes = w->what->words * sizeof *w->rows;
    for (size_t i = 0; i < n; i++) w->parts[i] = (hk_span){(uint8_t *)key_texts[keys + i - random_keys], KEY_TEXT};
    HK_TRY(hk_link_send(&w->link, (hk_span[]){hk_span_of("MGET")}, 1, w->parts, n));
    HK_TRY(hk_link_expect(&w->link, '*', NULL));
    for (size_t i = 0; i < n; i++) {
        HK_TRY(hk_link_expect(&w->link, '$', NULL));
        HK_TRY(hk_link_read_bulk(&w->link, (char *)w->rows + i * bytes, bytes));
    }
    return HK_OK;
}

static void *work(void *context) {
    worker *w = context;
    size_t n = w->what->n, at = w->first;
    uint64_t start = hk_now_ns(), before = start;
    for (w->samples = 0; w->samples < MOST_SAMPLES && before - start < duration_ns; at = (at + n) % KEYS) {
        need(w->what->call(w, random_keys + at));
        uint64_t after = hk_now_ns();
        w->times_us[w->samples++] = (double)(after - before) / 1000;
        before = after;
    }
    return NULL;
}

static void check_answer(worker *w) {
    const bench_case *what = w->what;
    const int64_t *keys = random_keys + w->first;
    size_t numbers = what->n * what->words;
    write_rows(w->rows, keys, what->n, what->words);
    if (what->call != put) memset(w->rows, 0, numbers * sizeof *w->rows);
    need(what->call(w, keys));
    for (size_t i = 0; i < numbers; i++) {
        int64_t key = what->call == items ? w->rows[i - i % what->words] : keys[i / what->words];
        if (w->rows[i] != key + (int64_t)(i % what->words)) need(hk_fail(HK_EINVAL, "%s gave a wrong row", what->name));
    }
}

static void run(const char *door, const bench_case *what, hk_table *table) {
    static worker workers[MOST_CLIENTS];
    static double times_us[MOST_CLIENTS * MOST_SAMPLES];
    for (size_t i = 0; i < what->clients; i++) {
        worker *w = &workers[i];
        *w = (worker){what, table, .first = i * KEYS / MOST_CLIENTS, .times_us = times_us + i * MOST_SAMPLES};
        w->link.endpoint = &valkey;
        need(hk_link_connect(&w->link));
        need(hk_malloc(what->n * what->words, sizeof *w->rows, &w->rows));
        need(hk_malloc(what->n, 1, &w->found));
        need(hk_malloc(what->n, sizeof *w->parts, &w->parts));
        check_answer(w);
    }
    size_t samples = 0;
    uint64_t start = hk_now_ns();
    for (size_t i = 0; i < what->clients; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (size_t i = 0; i < what->clients; i++) pthread_join(workers[i].thread, NULL);
    double seconds = (double)(hk_now_ns() - start) / 1e9;
    for (worker *w = workers; w < workers + what->clients; samples += w++->samples) {
        memmove(times_us + samples, w->times_us, w->samples * sizeof *times_us);
        close(w->link.fd);
        free(w->link.output.data), free(w->rows), free(w->found), free(w->parts);
    }
    hk_timing timing = hk_bench_summarise(times_us, samples);
    printf("%s,c/%s/%zuB/%zu,%zu,%.1f,%.1f,%.0f\n", door, what->name, what->words * 8, what->n, what->clients,
           timing.median_us, timing.p99_us, (double)(samples * what->n) / seconds);
}

/* The first KEYS random keys are each key once. */
static hk_table *fill_both(hk_client *client, size_t words) {
    static hk_client_link link = {.endpoint = &valkey};
    static int64_t rows[FILL_BATCH * ROW_WORDS];
    hk_span parts[2 * FILL_BATCH];
    hk_table *table;
    need(hk_link_connect(&link));
    need(hk_client_drop_table(client, "bench", true));
    need(hk_client_create_table(client, "bench",
                                &(hk_table_options){sizeof(hk_table_options), .dtype = HK_INT64, .dim = words}, false,
                                &table));
    for (size_t first = 0; first < KEYS; first += FILL_BATCH) {
        write_rows(rows, random_keys + first, FILL_BATCH, words);
        for (size_t i = 0; i < FILL_BATCH; i++) {
            parts[2 * i] = (hk_span){(uint8_t *)key_texts[first + i], KEY_TEXT};
            parts[2 * i + 1] = (hk_span){(uint8_t *)(rows + i * words), words * sizeof *rows};
        }
        need(hk_link_send(&link, (hk_span[]){hk_span_of("MSET")}, 1, parts, HK_COUNT(parts)));
        need(hk_table_put(table, random_keys + first, FILL_BATCH, rows, HK_HOST));
        need(hk_link_expect(&link, '+', NULL));
    }
    close(link.fd);
    return table;
}

static void draw_keys(void) {
    for (size_t i = 0; i < KEYS; i++) {
        size_t other = hk_mix(i) % (i + 1);
        random_keys[i] = random_keys[other];
        random_keys[other] = (int64_t)i;
    }
    memcpy(random_keys + KEYS, random_keys, KEYS * sizeof *random_keys);
    for (size_t i = 0; i < 2 * (size_t)KEYS; i++)
        hk_wire_print_number((uint64_t)random_keys[i], memset(key_texts[i], 'k', KEY_TEXT));
}

int main(int count, char **arguments) {
    if (count != 5) need(hk_fail(HK_EINVAL, "usage: client_calls DOOR HOTKEEL_ADDRESS VALKEY_ADDRESS SECONDS"));
    hk_client *client;
    need(hk_client_open(arguments[2], NULL, &client));
    need(hk_endpoint_parse(&valkey, arguments[3]));
    duration_ns = (uint64_t)(strtod(arguments[4], NULL) * 1e9);
    draw_keys();
    for (size_t words = 1; words <= ROW_WORDS; words *= ROW_WORDS) {
        const bench_case cases[] = {
            {"valkey-mget", mget, 1, words, 1},    {"get", get, 1, words, 1},
            {"valkey-mget", mget, 1000, words, 1}, {"get", get, 1000, words, 1},
            {"valkey-mget", mget, 1000, words, 4}, {"get", get, 1000, words, 4},
            {"get", get, KEYS, words, 1},          {"put", put, 1000, words, 1},
            {"put", put, KEYS, words, 1},          {"items", items, KEYS, words, 1},
        };
        hk_table *table = fill_both(client, words);
        for (size_t i = 0; i < HK_COUNT(cases); i++) run(arguments[1], &cases[i], table);
        hk_table_close(table);
    }
    hk_client_close(client);
    return 0;
}

/* Replays a trace of requests against a table used as a cache: get each request's ids, then put those that missed.
 * A trace has one request a line: integer ids with spaces between them. HOTKEEL_DEVICE picks the device.
 *
 *     cc replay.c -lhotkeel -o replay && ./replay TRACE */
#include <hotkeel.h>

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
    int64_t *items;
    size_t count, capacity;
} list;

static _Noreturn void fail(const char *what, const char *why) {
    (void)fprintf(stderr, "replay: %s: %s\n", what, why);
    exit(2);
}

static void check(hk_status status) {
    if (status != HK_OK) fail("hotkeel", hk_last_error());
}

static void *resize(void *memory, size_t bytes) {
    memory = realloc(memory, bytes);
    if (!memory) fail("realloc", "out of memory");
    return memory;
}

static void push(list *to, int64_t item) {
    if (to->count == to->capacity) to->items = resize(to->items, (to->capacity = 2 * to->capacity + 64) * sizeof item);
    to->items[to->count++] = item;
}

/* Returns how many ids the line has. */
static int64_t read_request(const char *line, size_t length, size_t number, list *ids) {
    int64_t count = 0;
    for (char *next; (next = (char *)line + strspn(line, " \t\r\n")) < line + length; count++) {
        errno = 0;
        push(ids, strtoll(line, &next, 10));
        if (errno || next == line || (*next && !isspace((unsigned char)*next))) {
            char place[32];
            (void)snprintf(place, sizeof place, "line %zu", number);
            fail(place, "an id is not a 64-bit integer");
        }
        length -= (size_t)(next - line);
        line = next;
    }
    return count;
}

static void read_trace(const char *path, list *ids, list *sizes) {
    FILE *file = fopen(path, "r");
    if (!file) fail(path, strerror(errno));
    char *line = NULL;
    size_t capacity = 0, number = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) >= 0;) {
        int64_t size = read_request(line, (size_t)length, ++number, ids);
        if (size) push(sizes, size);
    }
    if (ferror(file)) fail(path, strerror(errno));
    if (!sizes->count) fail(path, "it has no requests");
    free(line);
    (void)fclose(file);
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* What a real cache would compute on a miss. It lets every hit be checked. */
static int64_t row_for(int64_t id) { return ~id; }

typedef struct {
    hk_table *table;
    int64_t *rows, *missed;
    uint8_t *found;
    size_t hits, calls;
} cache;

static void serve(cache *c, const int64_t *ids, size_t n) {
    check(hk_table_get(c->table, ids, n, c->rows, c->found, NULL, HK_HOST));
    size_t misses = 0;
    for (size_t i = 0; i < n; i++) {
        if (c->found[i] && c->rows[i] != row_for(ids[i])) fail("hk_table_get", "a row is wrong");
        if (!c->found[i]) c->missed[misses++] = ids[i];
    }
    for (size_t i = 0; i < misses; i++) c->rows[i] = row_for(c->missed[i]);
    if (misses) check(hk_table_put(c->table, c->missed, misses, c->rows, HK_HOST));
    c->hits += n - misses;
    c->calls += misses ? 2 : 1;
}

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

int main(int argc, char **argv) {
    if (argc != 2) fail("usage", "replay TRACE");
    list ids = {0}, sizes = {0};
    read_trace(argv[1], &ids, &sizes);

    size_t requests = sizes.count;
    int64_t *times_ns = resize(NULL, requests * sizeof(int64_t));
    cache c = {.rows = resize(NULL, ids.count * sizeof(int64_t)),
               .missed = resize(NULL, ids.count * sizeof(int64_t)),
               .found = resize(NULL, ids.count)};
    check(hk_table_create(&(hk_table_options){.size = sizeof(hk_table_options), .dtype = HK_INT64}, &c.table));
    check(hk_table_reserve(c.table, ids.count)); /* Optional: it keeps growth out of the requests' times. */

    const int64_t *next = ids.items;
    for (size_t i = 0; i < requests; next += sizes.items[i++]) {
        int64_t start = now_ns();
        serve(&c, next, (size_t)sizes.items[i]);
        times_ns[i] = now_ns() - start;
    }

    hk_table_stats stats = {.size = sizeof stats};
    check(hk_table_measure(c.table, &stats));
    qsort(times_ns, requests, sizeof *times_ns, ascending);
    int64_t p50_ns = times_ns[requests / 2], p99_ns = times_ns[requests * 99 / 100];
    printf("%zu requests on %s\n", requests, hk_table_describe(c.table)->device);
    printf("%zu hits in %zu lookups, %zu keys at the end\n", c.hits, ids.count, stats.keys);
    printf("per request: p50 %.2f us, p99 %.2f us\n", (double)p50_ns / 1e3, (double)p99_ns / 1e3);
    printf("the resident kernel served %" PRIu64 " of %zu calls\n", stats.resident_calls, c.calls);

    hk_table_close(c.table);
    void *arrays[] = {c.rows, c.missed, c.found, times_ns, ids.items, sizes.items};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
    return 0;
}

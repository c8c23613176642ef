/* What the process has taken and not given back. */
#include "faults.h"

#include <poll.h>
#include <pthread.h>
#include <search.h>

typedef struct {
    void *thing;
    size_t bytes;
    const char *origin;
} entry;

void *__real_malloc(size_t bytes);
void __real_free(void *memory);

/* The C library's tree takes its nodes past the wrappers. */
static struct ledger {
    bool is_open;
    void *entries;
    size_t most_bytes, bytes, peak_bytes, descriptors;
    ptrdiff_t mapped_bytes;
} ledger;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int by_thing(const void *a, const void *b) {
    uintptr_t x = (uintptr_t)((const entry *)a)->thing, y = (uintptr_t)((const entry *)b)->thing;
    return (x > y) - (x < y);
}

static size_t held_bytes(void) { return ledger.bytes + (ledger.mapped_bytes > 0 ? (size_t)ledger.mapped_bytes : 0); }

static void end_change(void) {
    ledger.peak_bytes = hk_max(ledger.peak_bytes, held_bytes());
    pthread_mutex_unlock(&lock);
}

bool ledger_affords(size_t bytes) {
    pthread_mutex_lock(&lock);
    bool fits = !ledger.is_open || hk_size_add(held_bytes(), bytes) <= ledger.most_bytes;
    pthread_mutex_unlock(&lock);
    return fits;
}

void ledger_add(void *thing, size_t bytes, const char *origin) {
    pthread_mutex_lock(&lock);
    entry *added = thing && ledger.is_open ? __real_malloc(sizeof *added) : NULL;
    if (added) {
        *added = (entry){thing, bytes, origin};
        ledger.bytes += bytes;
        if (*(entry **)tsearch(added, &ledger.entries, by_thing) != added) abort();
    }
    end_change();
}

void ledger_remove(void *thing) {
    pthread_mutex_lock(&lock);
    entry **found = tfind(&(entry){.thing = thing}, &ledger.entries, by_thing), *removed = found ? *found : NULL;
    if (removed) {
        ledger.bytes -= removed->bytes;
        tdelete(removed, &ledger.entries, by_thing);
        __real_free(removed);
    }
    end_change();
}

void ledger_map(ptrdiff_t bytes) {
    pthread_mutex_lock(&lock);
    ledger.mapped_bytes += bytes;
    end_change();
}

static size_t count_descriptors(void) {
    enum { LOOKED_AT = 128 };
    struct pollfd all[LOOKED_AT];
    size_t count = 0;
    for (int fd = 0; fd < LOOKED_AT; fd++) all[fd] = (struct pollfd){.fd = fd};
    poll(all, LOOKED_AT, 0);
    for (int fd = 0; fd < LOOKED_AT; fd++) count += !(all[fd].revents & POLLNVAL);
    return count;
}

/* Gives the ledger as it was. */
static struct ledger replace(struct ledger next) {
    pthread_mutex_lock(&lock);
    struct ledger last = ledger;
    ledger = next;
    pthread_mutex_unlock(&lock);
    return last;
}

void ledger_open(size_t most_bytes) {
    struct ledger unclosed =
        replace((struct ledger){true, .most_bytes = most_bytes, .descriptors = count_descriptors()});
    tdestroy(unclosed.entries, __real_free);
}

bool ledger_is_empty(void) {
    pthread_mutex_lock(&lock);
    bool empty = !held_bytes() && !ledger.entries && count_descriptors() <= ledger.descriptors;
    pthread_mutex_unlock(&lock);
    return empty;
}

size_t ledger_close(void) {
    struct ledger last = replace((struct ledger){0});
    entry leak = last.entries ? **(entry **)last.entries : (entry){0};
    tdestroy(last.entries, __real_free);
    if (leak.thing) fail_msg("%s, %zu bytes from %s were leaked", faults_describe(), leak.bytes, leak.origin);
    if (last.mapped_bytes > 0) fail_msg("%s, %td mapped bytes were leaked", faults_describe(), last.mapped_bytes);
    if (count_descriptors() > last.descriptors) fail_msg("%s, a descriptor was leaked", faults_describe());
    return last.peak_bytes;
}

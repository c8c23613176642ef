/* A depth-first search that remembers the states from which it has failed. */
#include "history.h"

enum { SEEN_SLOTS = 1 << 18, SHOWN = 3 };

typedef struct {
    size_t done[HISTORY_THREADS], depth;
    uint64_t value;
} state;

typedef struct {
    const history *h;
    uint64_t *seen;
    state furthest;
} search;

static bool apply(const operation *op, uint64_t *value) {
    uint64_t before = *value;
    switch (op->kind) {
    case OP_PUT: *value = op->value; return true;
    case OP_ADD: *value += op->value; return true;
    case OP_DELETE: *value = 0; break;
    case OP_GET: return op->value == before && op->found == (before != 0);
    default: break;
    }
    return op->found == (before != 0);
}

/* A cache of fingerprints: forgetting a state only costs time. */
static bool is_new(search *s, const state *at) {
    uint64_t print = at->value;
    for (size_t t = 0; t < HISTORY_THREADS; t++) print = test_random(&print) + at->done[t];
    print = test_random(&print) | 1;
    uint64_t *slot = &s->seen[print / 2 % SEEN_SLOTS], old = *slot;
    *slot = print;
    return old != print;
}

static const operation *next_of(const history *h, const state *at, size_t t) {
    return at->done[t] < h->counts[t] ? &h->operations[t][at->done[t]] : NULL;
}

static bool can_finish(search *s, const state *at) {
    uint64_t first_end = UINT64_MAX;
    for (size_t t = 0; t < HISTORY_THREADS; t++)
        if (next_of(s->h, at, t)) first_end = hk_min(first_end, next_of(s->h, at, t)->end);
    if (first_end == UINT64_MAX) return true;
    if (!is_new(s, at)) return false;
    if (at->depth > s->furthest.depth) s->furthest = *at;
    for (size_t t = 0; t < HISTORY_THREADS; t++) {
        const operation *op = next_of(s->h, at, t);
        state then = *at;
        then.done[t]++;
        then.depth++;
        if (op && op->start < first_end && apply(op, &then.value) && can_finish(s, &then)) return true;
    }
    return false;
}

static void print_around(const history *h, const state *at) {
    static const char *const names[] = {"put", "add", "delete", "get", "contains"};
    print_error("no operation marked > can follow the value %#lx\n", at->value);
    for (size_t t = 0; t < HISTORY_THREADS; t++)
        for (size_t i = at->done[t] - hk_min(at->done[t], SHOWN); i < hk_min(at->done[t] + SHOWN, h->counts[t]); i++) {
            const operation *op = &h->operations[t][i];
            print_error("%c thread %zu, ticks %lu to %lu: %s %#lx, found %d (%s)\n", i == at->done[t] ? '>' : ' ', t,
                        op->start, op->end, names[op->kind], op->value, op->found, op->path);
        }
}

bool history_is_linearizable(const history *h, bool explain) {
    search s = {h, .seen = allocate(SEEN_SLOTS, sizeof(uint64_t))};
    bool linearizable = can_finish(&s, &(state){0});
    if (!linearizable && explain) print_around(h, &s.furthest);
    free(s.seen);
    return linearizable;
}

/* A node costs one access for each group that passes it, so the aim is to divide few nodes between groups.
 *  1. Sort the queries by leaf, and cut them into stretches, which are solved side by side.
 *  2. Pack: from the leaves up, each node makes full groups of its own queries, and hands the rest to its parent.
 *  3. Improve: take two groups, and share their queries out again in the best way. The best order seen is kept.
 * The last two steps rest on one exact solver, `divide`. */
#include "tree/assign.h"
#include "base/mix.h"
#include "device/threads.h"

#include <stdlib.h>

enum {
    MOST_POOL = 8 * HK_GROUP_QUERIES,
    STRETCH_GROUPS = 256, /* Their paths stay in the cache. */
    PREFETCH_PATHS = 16,
    /* Each group meets one other, and in a small problem more, up to this many meetings in all. */
    SPARE_MEETINGS = 2048,
    MOST_ROUNDS = 96,
    ROUNDS_A_SHAKE = 4,
    SHAKEN_GROUPS = 4,
    CLOSE_ENOUGH = 100, /* Meetings end within one part in this many of the bound. */
    DIVIDED_NODE = 2 * HK_GROUP_QUERIES,
    UNREACHABLE = 0x3fff,
};

static const uint64_t *path_of(const hk_assignment *p, int64_t query) { return p->nodes + (size_t)query * p->levels; }
static uint64_t leaf_of(const hk_assignment *p, int64_t query) { return path_of(p, query)[p->levels - 1]; }

static size_t nodes_shared(const hk_assignment *p, int64_t a, int64_t b) {
    const uint64_t *first = path_of(p, a), *second = path_of(p, b);
    size_t shared = p->levels;
    while (shared && first[shared - 1] != second[shared - 1]) shared--;
    return shared;
}

static void sort_by_leaf(const hk_assignment *p, int64_t *queries, size_t n) {
    for (size_t i = 1, at; i < n; i++) {
        int64_t query = queries[i];
        for (at = i; at && leaf_of(p, queries[at - 1]) > leaf_of(p, query); at--) queries[at] = queries[at - 1];
        queries[at] = query;
    }
}

/* ---- The cost model ---- */

/* Of an order whose groups are each sorted. */
static uint64_t accesses(const hk_assignment *p, const int64_t *queries, size_t n) {
    uint64_t total = n * p->levels;
    for (size_t first = 0; first < n; first += p->group)
        for (size_t i = first + 1; i < hk_min(first + p->group, n); i++)
            total -= nodes_shared(p, queries[i - 1], queries[i]);
    return total;
}

static uint64_t accesses_as_given(const hk_assignment *p, size_t first, size_t end) {
    uint64_t total = 0;
    for (; first < end; first += p->group) {
        int64_t group[HK_GROUP_QUERIES];
        size_t n = hk_min(p->group, end - first);
        for (size_t i = 0; i < n; i++) group[i] = (int64_t)(first + i);
        sort_by_leaf(p, group, n);
        total += accesses(p, group, n);
    }
    return total;
}

/* The sum over nodes of the groups that their queries would fill. `shared` is as in `solver`. */
static uint64_t lower_bound(const hk_assignment *p, const uint8_t *shared, size_t n) {
    size_t starts[HK_MAX_ASSIGN_LEVELS] = {0};
    uint64_t total = 0;
    for (size_t i = 1; i <= n; i++)
        for (size_t level = i < n ? shared[i] : 0; level < p->levels; starts[level++] = i)
            total += i - starts[level] <= p->group ? 1 : hk_ceil_div(i - starts[level], p->group);
    return total;
}

/* ---- Dividing a pool ---- */

/* A run of a pool's queries: those of one leaf, or two such runs. */
typedef struct {
    uint16_t first, size, left, right;   /* A leaf's halves are 0. */
    int16_t price[HK_GROUP_QUERIES + 1]; /* The least for taking that many of its queries. */
} run;

typedef struct {
    const hk_assignment *problem;
    uint64_t random;
    /* A group pays DIVIDED_NODE for each node that it divides, and this for each leaf that it takes from. At 1 it
     * prefers large pieces, and so leaves the small ones to fill later gaps. */
    int leaf_price;
    uint8_t shared[MOST_POOL]; /* Nodes on the paths of both a query and the one before it. */
    bool taken[MOST_POOL];
    run runs[2 * MOST_POOL];
    size_t run_count;
} divider;

static size_t draw_below(divider *d, size_t bound) { return hk_mul_high(hk_mix(d->random += HK_GOLDEN), bound); }

/* A knapsack over the tree. The first `above` nodes of these queries' paths belong to a larger run. */
static uint16_t weigh(divider *d, size_t first, size_t size, size_t above) {
    size_t index = d->run_count++, middle = first, common = d->problem->levels, most = hk_min(size, d->problem->group);
    run *r = &d->runs[index];
    for (size_t i = first + 1; i < first + size; i++)
        if (d->shared[i] < common) common = d->shared[middle = i];
    *r = (run){.first = (uint16_t)first, .size = (uint16_t)size};
    if (middle > first) {
        r->left = weigh(d, first, middle - first, common);
        r->right = weigh(d, middle, first + size - middle, common);
        const run *a = &d->runs[r->left], *b = &d->runs[r->right], *few = a->size < b->size ? a : b;
        const run *many = few == a ? b : a;
        int16_t best[2 * HK_GROUP_QUERIES + 1];
        for (size_t k = 0; k < HK_COUNT(best); k++) best[k] = UNREACHABLE;
        for (size_t i = 0; i <= hk_min(few->size, most); i++)
            for (size_t j = 0; j <= HK_GROUP_QUERIES; j++) {
                int16_t sum = (int16_t)(few->price[i] + many->price[j]);
                best[i + j] = sum < best[i + j] ? sum : best[i + j];
            }
        memcpy(r->price, best, sizeof r->price);
    }
    int16_t whole = (int16_t)(middle > first ? 0 : d->leaf_price),
            part = (int16_t)(whole + (common - above) * DIVIDED_NODE);
    for (size_t k = 1; k <= HK_GROUP_QUERIES; k++)
        r->price[k] = k > most ? UNREACHABLE : r->price[k] + (k < size ? part : whole);
    return (uint16_t)index;
}

/* Among equal ways it picks at random, so that later meetings get new chances. */
static void take(divider *d, const run *r, size_t count) {
    if (!r->left || count == 0 || count == r->size) {
        memset(d->taken + r->first, true, count);
        memset(d->taken + r->first + count, false, r->size - count);
        return;
    }
    const run *left = &d->runs[r->left], *right = &d->runs[r->right];
    size_t ways[HK_GROUP_QUERIES + 1] = {0}, way_count = 0, best = SIZE_MAX;
    for (size_t i = count - hk_min(count, right->size); i <= hk_min(count, left->size); i++) {
        size_t price = (size_t)left->price[i] + right->price[count - i];
        if (price < best) way_count = 0;
        if (price <= best) {
            best = price;
            ways[way_count++] = i;
        }
    }
    size_t from_left = ways[draw_below(d, way_count)];
    take(d, left, from_left);
    take(d, right, count - from_left);
}

/* Of a sorted pool, moves to `group` the full group that divides fewest nodes, and the others to `rest`, which may be
 * the pool. Both stay sorted. */
static void divide(divider *d, const int64_t *pool, size_t n, int64_t *group, int64_t *rest) {
    for (size_t i = 1; i < n; i++) d->shared[i] = (uint8_t)nodes_shared(d->problem, pool[i - 1], pool[i]);
    d->run_count = 0;
    take(d, &d->runs[weigh(d, 0, n, 0)], d->problem->group);
    for (size_t i = 0; i < n; i++) *(d->taken[i] ? group++ : rest++) = pool[i];
}

/* ---- Solving a stretch ---- */

/* Uses `queries` up. Those that wait for a group form a stack at its start, with the deepest open node's on top. */
static void pack(divider *d, int64_t *queries, const uint8_t *shared, size_t n, int64_t *order) {
    size_t group = d->problem->group, starts[HK_MAX_ASSIGN_LEVELS] = {0}, top = 0;
    for (size_t i = 1; i <= n; i++) {
        size_t open = i < n ? shared[i] : 0;
        queries[top++] = queries[i - 1];
        for (size_t level = d->problem->levels; level-- > open;)
            for (; top - starts[level] >= group; top -= group, order += group) {
                size_t pool = hk_min(top - starts[level], MOST_POOL);
                divide(d, queries + top - pool, pool, order, queries + top - pool);
            }
        for (size_t level = open; level < d->problem->levels; level++) starts[level] = top;
    }
    memcpy(order, queries, top * sizeof *order);
}

/* Each group meets a later one, most often a near one. No meeting raises the cost. */
static void improve(divider *d, int64_t *order, size_t n) {
    const hk_assignment *p = d->problem;
    size_t groups = hk_ceil_div(n, p->group);
    for (size_t a = 0; a + 1 < groups; a++) {
        size_t b = a + 1 + draw_below(d, hk_min(groups - a - 1, (size_t)2 << draw_below(d, 5)));
        int64_t pool[2 * HK_GROUP_QUERIES] = {0}, *first = order + a * p->group, *second = order + b * p->group;
        size_t second_size = hk_min(p->group, n - b * p->group);
        for (size_t i = 0, j = 0; i + j < p->group + second_size;) {
            bool from_first = j == second_size || (i < p->group && leaf_of(p, first[i]) <= leaf_of(p, second[j]));
            pool[i + j] = from_first ? first[i] : second[j];
            from_first ? i++ : j++;
        }
        divide(d, pool, p->group + second_size, first, second);
    }
}

/* Rotates the queries of a few groups, so that each is cut anew: a way out of a local optimum. */
static void shake(divider *d, int64_t *order, size_t n) {
    const hk_assignment *p = d->problem;
    size_t first = draw_below(d, hk_ceil_div(n, p->group) - 1) * p->group,
           size = hk_min(SHAKEN_GROUPS * p->group, n - first);
    size_t places = 1 + draw_below(d, p->group - 1);
    int64_t moved[HK_GROUP_QUERIES], *part = order + first;
    memcpy(moved, part, places * sizeof *part);
    memmove(part, part + places, (size - places) * sizeof *part);
    memcpy(part + size - places, moved, places * sizeof *part);
    for (size_t at = 0; at < size; at += p->group) sort_by_leaf(p, part + at, hk_min(p->group, size - at));
}

typedef struct {
    const hk_assignment *problem;
    int64_t *order;          /* Sorted by leaf at first. */
    int64_t *stack, *packed; /* As long. */
    uint8_t *shared;         /* For each place in the sorted order, the nodes also on the path of the query before. */
    uint64_t before, after;
} solver;

static void solve_stretch(void *context, size_t stretch) {
    solver *s = context;
    const hk_assignment *p = s->problem;
    size_t first = stretch * STRETCH_GROUPS * p->group, n = hk_min(STRETCH_GROUPS * p->group, p->n - first);
    int64_t *order = s->order + first, *packed = s->packed + first;
    uint8_t *shared = s->shared + first;
    for (size_t i = 1; i < n; i++) {
        const uint64_t *ahead = path_of(p, order[hk_min(i + PREFETCH_PATHS, n - 1)]);
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + p->levels - 1);
        shared[i] = (uint8_t)nodes_shared(p, order[i - 1], order[i]);
    }
    divider d = {.problem = p, .random = stretch, .leaf_price = 1};
    pack(&d, memcpy(s->stack + first, order, n * sizeof *order), shared, n, packed);
    uint64_t bound = lower_bound(p, shared, n), cost = accesses(p, order, n);
    size_t rounds = hk_min(1 + SPARE_MEETINGS * p->group / p->n, MOST_ROUNDS);
    d.leaf_price = 0;
    for (size_t round = 1;; round++) {
        uint64_t tried = accesses(p, packed, n);
        if (tried < cost) memcpy(order, packed, n * sizeof *order);
        cost = hk_min(cost, tried);
        if (round > rounds || cost <= bound + bound / CLOSE_ENOUGH) break;
        if (round % ROUNDS_A_SHAKE == 0) shake(&d, packed, n);
        improve(&d, packed, n);
    }
    __atomic_fetch_add(&s->after, cost, __ATOMIC_RELAXED);
    __atomic_fetch_add(&s->before, accesses_as_given(p, first, first + n), __ATOMIC_RELAXED);
}

static hk_status solve(solver *s, hk_regroup_plan *plan) {
    const hk_assignment *p = s->problem;
    size_t stretch = STRETCH_GROUPS * p->group, stretches = hk_ceil_div(hk_ceil_div(p->n, p->group), STRETCH_GROUPS);
    for (size_t i = 0; i < p->n; i++) s->stack[i] = (int64_t)leaf_of(p, (int64_t)i);
    hk_topk_options ascending = {sizeof ascending, .smallest = true};
    HK_TRY(hk_topk(s->stack, HK_UINT64, 1, p->n, p->n, NULL, s->order, &ascending, HK_HOST));
    for (size_t i = stretch; i < p->n; i += stretch)
        s->shared[i] = (uint8_t)nodes_shared(p, s->order[i - 1], s->order[i]);
    hk_parallel(stretches, solve_stretch, s);
    for (size_t i = 0; s->before <= s->after && i < p->n; i++) s->order[i] = (int64_t)i;
    *plan = (hk_regroup_plan){plan->size, s->before, hk_min(s->before, s->after), lower_bound(p, s->shared, p->n)};
    return HK_OK;
}

hk_status hk_assign(const hk_assignment *problem, int64_t *order, hk_regroup_plan *plan) {
    size_t n = problem->n;
    if (problem->levels > HK_MAX_ASSIGN_LEVELS || !problem->group || problem->group > HK_GROUP_QUERIES)
        return hk_fail(HK_ELIMIT, "cannot assign paths of %zu nodes to groups of %zu", problem->levels, problem->group);
    *plan = (hk_regroup_plan){.size = plan->size};
    if (!n || !problem->levels) {
        for (size_t i = 0; i < n; i++) order[i] = (int64_t)i;
        return HK_OK;
    }
    solver s = {.problem = problem, .order = order};
    HK_TRY(hk_malloc(n, 2 * sizeof *order + sizeof *s.shared, &s.stack));
    s.packed = s.stack + n;
    s.shared = (uint8_t *)(s.packed + n);
    hk_status status = solve(&s, plan);
    free(s.stack);
    return status;
}

#include "optimum.h"
#include "table/arrays.h"

enum { MOST_LEAVES = 32 };

static uint64_t distinct_nodes(const hk_assignment *p, const int64_t *queries, size_t n) {
    uint64_t count = 0;
    for (size_t level = 0; level < p->levels; level++)
        for (size_t i = 0, same; i < n; count += same == i++)
            for (same = 0; p->nodes[queries[same] * p->levels + level] != p->nodes[queries[i] * p->levels + level];)
                same++;
    return count;
}

uint64_t cost_of(const hk_assignment *problem, const int64_t *order) {
    uint64_t cost = 0;
    for (size_t first = 0; first < problem->n; first += problem->group)
        cost += distinct_nodes(problem, order + first, hk_min(problem->group, problem->n - first));
    return cost;
}

/* Queries of one leaf are alike, so a state is how many each leaf has left: a number with a digit for each. */
typedef struct {
    const hk_assignment *problem;
    size_t leaves, left[MOST_LEAVES], weights[MOST_LEAVES];
    int64_t examples[MOST_LEAVES];
    uint32_t *known;
} search;

static uint64_t best_of(search *s, size_t state, size_t queries);

/* Tries every way to give the open group `wanted` more queries, from `leaf` on. Full groups come in no particular
 * order, so the next may as well hold a query of the first leaf that has one: that is `forced`. */
static uint64_t fill_group(search *s, size_t state, size_t queries, size_t leaf, size_t wanted, bool forced,
                           int64_t *members, size_t member_count) {
    if (!wanted) return distinct_nodes(s->problem, members, member_count) + best_of(s, state, queries);
    uint64_t best = UINT32_MAX;
    if (leaf == s->leaves) return best;
    size_t had = s->left[leaf];
    for (size_t count = forced && had; count <= hk_min(had, wanted); count++) {
        s->left[leaf] = had - count;
        members[member_count] = s->examples[leaf];
        best = hk_min(best, fill_group(s, state - count * s->weights[leaf], queries - count, leaf + 1, wanted - count,
                                       forced && !had, members, member_count + (count > 0)));
    }
    s->left[leaf] = had;
    return best;
}

static uint64_t best_of(search *s, size_t state, size_t queries) {
    size_t group = s->problem->group, odd = queries % group;
    int64_t members[MOST_LEAVES];
    if (queries && !s->known[state])
        s->known[state] = (uint32_t)fill_group(s, state, queries, 0, odd ? odd : group, !odd, members, 0);
    return s->known[state];
}

uint64_t optimum_of(const hk_assignment *problem) {
    search s = {.problem = problem};
    size_t states = 1;
    for (int64_t query = 0; query < (int64_t)problem->n; query++) {
        size_t leaf = 0;
        while (leaf < s.leaves && distinct_nodes(problem, (int64_t[]){query, s.examples[leaf]}, 2) > problem->levels)
            leaf++;
        assert_true(leaf < MOST_LEAVES);
        s.leaves += leaf == s.leaves;
        s.examples[leaf] = query;
        s.left[leaf]++;
    }
    for (size_t leaf = 0; leaf < s.leaves; states *= s.left[leaf++] + 1) s.weights[leaf] = states;
    s.known = allocate(states, sizeof *s.known);
    uint64_t best = best_of(&s, states - 1, problem->n);
    free(s.known);
    return best;
}

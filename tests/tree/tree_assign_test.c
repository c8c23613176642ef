/* The regrouping solver keeps its promises on trees of any shape, and comes within 5% of the optimum where an exact
 * solver, or the way that the problem was built, tells what that is. */
#include "device/threads.h"
#include "optimum.h"
#include "table/arrays.h"

/* Queries of a full tree, whose leaves are numbered from the left. */
typedef struct {
    size_t fanout, levels, group, n;
    uint64_t *leaves, random;
} instance;

static instance instance_open(size_t fanout, size_t levels, size_t group, size_t most, uint64_t seed) {
    return (instance){fanout, levels, group, 0, allocate(most, sizeof(uint64_t)), seed};
}

static size_t draw_below(instance *t, size_t bound) { return test_random(&t->random) % bound; }

static size_t leaf_count(const instance *t) {
    size_t leaves = 1;
    for (size_t level = 1; level < t->levels; level++) leaves *= t->fanout;
    return leaves;
}

static void add_queries(instance *t, uint64_t leaf, size_t count) {
    while (count--) {
        size_t at = draw_below(t, t->n + 1);
        t->leaves[t->n++] = t->leaves[at];
        t->leaves[at] = leaf;
    }
}

static hk_assignment problem_of(const instance *t) {
    uint64_t *nodes = allocate(t->n, t->levels * sizeof *nodes);
    for (size_t i = 0; i < t->n; i++)
        for (uint64_t level = t->levels, node = t->leaves[i]; level--; node /= t->fanout)
            nodes[i * t->levels + level] = level << 56 | node;
    return (hk_assignment){nodes, t->n, t->levels, t->group};
}

static int by_value(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static uint64_t bound_of_sorted(const hk_assignment *p) {
    uint64_t bound = 0;
    for (size_t level = 0; level < p->levels; level++)
        for (size_t i = 0, seen = 0; i < p->n; i++, seen++) {
            if (i && p->nodes[i * p->levels + level] != p->nodes[(i - 1) * p->levels + level]) seen = 0;
            bound += seen % p->group == 0;
        }
    return bound;
}

/* Checks all that the plan says, and frees the instance. */
static hk_regroup_plan solve(instance *t, uint64_t *optimum) {
    hk_assignment problem = problem_of(t);
    hk_regroup_plan plan = {.size = sizeof plan};
    int64_t *order = allocate(t->n, sizeof *order), *given = count_from(0, t->n);
    assert_ok(hk_assign(&problem, order, &plan));
    assert_int_equal(plan.accesses_before, cost_of(&problem, given));
    assert_int_equal(plan.accesses_after, cost_of(&problem, order));
    qsort(order, t->n, sizeof *order, by_value);
    assert_memory_equal(order, given, t->n * sizeof *order);

    qsort(t->leaves, t->n, sizeof *t->leaves, by_value);
    hk_assignment sorted = problem_of(t);
    assert_int_equal(plan.lower_bound, bound_of_sorted(&sorted));
    assert_in_range(plan.accesses_after, plan.lower_bound, hk_min(plan.accesses_before, cost_of(&sorted, given)));
    if (optimum) *optimum = optimum_of(&problem);
    free((void *)problem.nodes);
    free((void *)sorted.nodes);
    free(order);
    free(given);
    free(t->leaves);
    return plan;
}

static void expect_near(const hk_regroup_plan *plan, uint64_t optimum, uint64_t seed) {
    if (optimum < plan->lower_bound || optimum > plan->accesses_after || 100 * plan->accesses_after > 105 * optimum)
        fail_msg("seed %lu: %lu accesses, optimum %lu, bound %lu", seed, plan->accesses_after, optimum,
                 plan->lower_bound);
}

/* In pairs, a b b c sorted and cut reads four leaves; bb ac reads three. */
static void it_beats_sorting_and_cutting(void **state) {
    instance t = instance_open(3, 2, 2, 4, 0);
    memcpy(t.leaves, (uint64_t[]){0, 1, 1, 2}, (t.n = 4) * sizeof *t.leaves);
    uint64_t optimum;
    hk_regroup_plan plan = solve(&t, &optimum);
    assert_true(plan.accesses_before == 6 && plan.accesses_after == 5 && plan.lower_bound == 5 && optimum == 5);
}

static void small_problems_come_near_the_optimum(void **state) {
    static const size_t groups[] = {2, 3, 4, 5, 8, 16, HK_GROUP_QUERIES};
    enum { MOST_STATES = 30000, MOST_QUERIES = 1000 };
    for (uint64_t seed = 0; seed < scaled(700, 30); seed++) {
        instance t = instance_open(2 + seed % 5, 2 + seed % 4, groups[seed % HK_COUNT(groups)], MOST_QUERIES, seed);
        size_t heaviest = 1 + draw_below(&t, 2 * t.group);
        for (size_t states = 1, count; (states *= 1 + (count = 1 + draw_below(&t, heaviest))) < MOST_STATES;)
            add_queries(&t, draw_below(&t, leaf_count(&t)), count);
        uint64_t optimum;
        hk_regroup_plan plan = solve(&t, &optimum);
        expect_near(&plan, optimum, seed);
    }
}

/* Each group is planted whole, in up to `pieces` leaves of its own under one parent. So the bound is the optimum. */
static void planted_problems_come_near_the_optimum(void **state) {
    for (uint64_t seed = 0; seed < scaled(12, 3); seed++) {
        size_t pieces = 2 + seed % 3, fanout = seed % 2 ? 8 : 16;
        instance t = instance_open(fanout, seed % 4 < 2 ? 3 : 4, HK_GROUP_QUERIES, 1 << 16, seed);
        for (size_t parent = 0; parent < leaf_count(&t); parent += fanout) {
            size_t counts[16] = {0}, stride = 3 + 2 * draw_below(&t, 3);
            for (size_t at = 0; at + pieces <= fanout; at += pieces)
                for (size_t k = 0, left = t.group; k < pieces; left -= counts[at + k++])
                    counts[at + k] = k + 1 == pieces ? left : draw_below(&t, left);
            for (size_t k = 0; k < fanout; k++) add_queries(&t, parent + k * stride % fanout, counts[k]);
        }
        hk_regroup_plan plan = solve(&t, NULL);
        expect_near(&plan, plan.lower_bound, seed);
    }
}

static hk_regroup_plan solve_large(size_t levels, bool skewed, size_t threads) {
    size_t n = scaled(70001, 3001);
    instance t = instance_open(8, levels, HK_GROUP_QUERIES, n, levels);
    size_t leaves = leaf_count(&t);
    while (t.n < n)
        add_queries(&t, draw_below(&t, skewed ? 1 + (leaves >> draw_below(&t, 3 * levels)) : leaves) * 77 % leaves, 1);
    hk_set_thread_count(threads);
    hk_regroup_plan plan = solve(&t, NULL);
    hk_set_thread_count(0);
    return plan;
}

static void large_problems_come_near_the_bound(void **state) {
    for (size_t levels = 1; levels <= 9; levels += 2)
        for (int skewed = 0; skewed < 2; skewed++) {
            hk_regroup_plan plan = solve_large(levels, skewed, 0);
            /* Leaves of about half a group must be divided far more often than the bound supposes. */
            if (levels != 5 || skewed) expect_near(&plan, plan.lower_bound, levels);
        }
}

static void threads_change_nothing(void **state) {
    assert_int_equal(solve_large(5, false, 1).accesses_after, solve_large(5, false, 3).accesses_after);
}

static void every_small_count_of_queries(void **state) {
    for (size_t n = 0; n <= 130; n++) {
        instance t = instance_open(4, n % 6, HK_GROUP_QUERIES, n, n);
        while (t.n < n) add_queries(&t, draw_below(&t, leaf_count(&t)), 1);
        solve(&t, NULL);
    }
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_beats_sorting_and_cutting),
        cmocka_unit_test(small_problems_come_near_the_optimum),
        cmocka_unit_test(planted_problems_come_near_the_optimum),
        cmocka_unit_test(large_problems_come_near_the_bound),
        cmocka_unit_test(threads_change_nothing),
        cmocka_unit_test(every_small_count_of_queries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Keyed reads, and the cost model that decides whether to group their queries first.
 *
 * The model counts reads that miss the cache. In the order given, a query misses at each level as far as the level is
 * larger than the cache. Grouped by subtree, queries find what earlier ones read, so each guide and line that any of
 * them needs is read once. */
#include "tree/regroup.h"
#include "tree/tree.h"

#include <math.h>

/* The misses that grouping n scattered queries saves, each. */
static double saving_a_query(const hk_tree_index *index, const hk_tree_costs *costs, double keys, double n) {
    const double access_bytes = 64, guide_bytes = access_bytes * index->words, line_bytes = guide_bytes + access_bytes;
    double plain = 0, grouped = 0, cache = (double)costs->cache_bytes;
    double levels[] = {keys / HK_SPLIT_KEYS / HK_SPLIT_KEYS, keys / HK_SPLIT_KEYS};
    for (size_t i = 0; i < 2 * HK_COUNT(levels); i++) {
        double places = levels[i / 2] * (i % 2 ? (double)HK_SPLIT_KEYS / HK_LINE_KEYS : 1);
        double bytes = i % 2 ? line_bytes : guide_bytes, accesses = sqrt(bytes / access_bytes);
        double missed = fmax(0, 1 - cache / (places * bytes + 1));
        cache = fmax(0, cache - places * bytes);
        plain += accesses * missed;
        grouped += accesses * missed * places * -expm1(-n / (places + 1)) / n;
    }
    return fmax(plain, costs->cached_search) - fmax(grouped, costs->cached_search);
}

/* The share of the queries that must be scattered for grouping to pay; above 1 if it cannot. */
static double worthwhile_share(const hk_tree_index *index, size_t n) {
    enum { NEVER = 2, FEWEST_QUERIES = 1 << 16 };
    /* A sample sees only the hottest repeats; a batch that shows even a few has far more that the cache absorbs. */
    const double sampled_share = 0.85;
    uint64_t regrouping = hk_atomic_load(&index->regrouping);
    if (regrouping == HK_REGROUP_ON) return 0;
    if (regrouping == HK_REGROUP_OFF || n < FEWEST_QUERIES) return NEVER;
    hk_tree_costs costs = index->backend->costs(index->device);
    int64_t keys = (int64_t)(hk_atomic_load(&index->demand.keys) - hk_atomic_load(&index->report->unused.keys));
    double saving = saving_a_query(index, &costs, fmax((double)keys, 0), (double)n);
    double cost = costs.grouping_a_query * index->words + costs.grouping_a_call / (double)n;
    if (saving <= cost) return NEVER;
    if (hk_use_up(&index->report->plain_reads)) return NEVER;
    return fmax(cost / saving, sampled_share);
}

hk_status hk_tree_read(const hk_tree_index *index, hk_queue queue, hk_batch *batch) {
    return index->backend->read(index, queue, batch, worthwhile_share(index, batch->n));
}

/* The queries of the ordered benchmarks. Each names a stored key by its rank, so that the device can generate a batch,
 * and check the answer, from a sorted copy of the table. */
#ifndef HK_BENCH_TREE_DATA_H
#define HK_BENCH_TREE_DATA_H

#include "bench/tables_data.h"

typedef enum {
    HK_PROBE_ITEMS, /* No query: checks that the sorted copy holds the sample's whole range of ids. */
    HK_PROBE_GET,
    HK_PROBE_FLOOR, /* Of keys just above stored ones. */
    HK_PROBE_RANK,
    HK_PROBE_COUNT,
    HK_PROBE_RANGE,
    HK_PROBE_AGGREGATE,
    HK_PROBE_RUNNING,
} hk_probe_kind;

typedef struct {
    hk_probe_kind kind;
    hk_sample sample; /* Its ids are ranks. Its keys are the queries, or the ranges' low ends. */
    size_t span;
    uint64_t *sorted_keys;
    uint64_t *sums;   /* sums[r] is the sum of the rows below rank r; for HK_PROBE_ITEMS, the row of rank r. */
    uint64_t *others; /* The high ends, or the nearest keys. */
    uint64_t *values; /* The ranges' rows. Any other answer goes to the sample's rows. */
    int64_t *offsets;
} hk_probe;

typedef struct {
    /* Generates the queries, or if `wrong`, a mapped word, is given, sets it unless every answer is right. */
    hk_status (*visit)(hk_queue queue, const hk_probe *probe, uint32_t *wrong);
} hk_probe_backend;
HK_EXTERN const hk_probe_backend hk_probe_backend_cpu, hk_probe_backend_cuda;

HK_HD bool hk_probe_copies_rows(const hk_probe *probe) {
    return probe->kind == HK_PROBE_RANGE || probe->kind == HK_PROBE_RUNNING;
}

HK_HD void hk_probe_generate(const hk_probe *probe, size_t i) {
    const hk_sample *sample = &probe->sample;
    size_t words = hk_sample_key_words(sample), rank = hk_sample_id(sample, i);
    for (size_t k = 0; k < words; k++) {
        bool above = probe->kind == HK_PROBE_FLOOR && k == words - 1;
        sample->keys[i * words + k] = probe->sorted_keys[rank * words + k] + above;
        probe->others[i * words + k] = probe->span ? probe->sorted_keys[(rank + probe->span - 1) * words + k] : 0;
    }
    sample->rows[i] = UINT64_MAX;
    sample->found[i] = 0xa5;
}

/* A key's last word is a bijection of its id. */
HK_HD bool hk_probe_item_is_right(const hk_probe *probe, size_t rank) {
    const uint64_t golden_inverse = 0xf1de83e19937733dull;
    size_t last = hk_sample_key_words(&probe->sample) - 1;
    const uint64_t *key = probe->sorted_keys + rank * (last + 1);
    uint64_t id = (hk_unmix(key[last]) - hk_mix(last + 1)) * golden_inverse;
    if (id >= probe->sample.range || key[0] != hk_sample_key_word(&probe->sample, id, 0)) return false;
    if (probe->sums[rank] != hk_sample_row_word(id, 0)) return false;
    if (!rank) return true;
    const uint64_t *before = key - (last + 1);
    size_t deciding = before[0] == key[0] ? last : 0;
    return (int64_t)before[deciding] < (int64_t)key[deciding];
}

HK_HD bool hk_probe_value_is_right(const hk_probe *probe, size_t at) {
    size_t range = at / probe->span, k = at % probe->span;
    const uint64_t *sums = probe->sums + hk_sample_id(&probe->sample, range);
    return probe->values[at] == sums[k + 1] - sums[probe->kind == HK_PROBE_RANGE ? k : 0] &&
           probe->offsets[range] == (int64_t)(at - k) && probe->offsets[range + 1] == (int64_t)(at - k + probe->span);
}

HK_HD bool hk_probe_is_right(const hk_probe *probe, size_t i) {
    if (probe->kind == HK_PROBE_ITEMS) return hk_probe_item_is_right(probe, i);
    if (hk_probe_copies_rows(probe)) return hk_probe_value_is_right(probe, i);
    const hk_sample *sample = &probe->sample;
    size_t words = hk_sample_key_words(sample), rank = hk_sample_id(sample, i), span = probe->span;
    const uint64_t *sums = probe->sums + rank;
    for (size_t k = 0; probe->kind == HK_PROBE_FLOOR && k < words; k++)
        if (probe->others[i * words + k] != probe->sorted_keys[rank * words + k]) return false;
    switch (probe->kind) {
    case HK_PROBE_RANK: return sample->rows[i] == rank;
    case HK_PROBE_COUNT: return sample->rows[i] == span;
    case HK_PROBE_AGGREGATE: return sample->rows[i] == sums[span] - sums[0];
    default: return sample->found[i] == 1 && sample->rows[i] == sums[1] - sums[0];
    }
}

/* One for each query; but ranges' values are checked one by one, since one range may hold them all. */
HK_HD size_t hk_probe_visits(const hk_probe *probe, bool checks) {
    return probe->sample.n * (checks && hk_probe_copies_rows(probe) ? probe->span : 1);
}

/* Gives false for a wrong answer. */
HK_HD bool hk_probe_visit(const hk_probe *probe, size_t i, bool checks) {
    if (!checks) hk_probe_generate(probe, i);
    return !checks || hk_probe_is_right(probe, i);
}

#endif

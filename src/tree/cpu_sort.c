/* A stable sort of a write's keys on the CPU. Each pass deals a run into buckets by where its keys lie between its
 * least and greatest, so that keys which share their leading bits, as times do, cost no extra passes. */
#include "tree/backends.h"

enum { DIGIT_BITS = 10, BUCKETS = 1 << DIGIT_BITS, SHORT_RUN = 24, WORTH_THREADS = 1 << 14 };

typedef struct {
    hk_sorted keys, spare;
    bool pairs;
} sorter;

static hk_tree_key key_at(const sorter *s, size_t i) {
    return (hk_tree_key){s->keys.highs[i], s->pairs ? s->keys.lows[i] : 0};
}

static void set(const sorter *s, const hk_sorted *to, size_t i, hk_tree_key key, uint32_t item) {
    to->highs[i] = key.high;
    if (s->pairs) to->lows[i] = key.low;
    to->items[i] = item;
}

static void insertion_sort(const sorter *s, size_t first, size_t end) {
    for (size_t i = first + 1; i < end; i++) {
        hk_tree_key key = key_at(s, i);
        uint32_t item = s->keys.items[i];
        size_t at = i;
        for (; at > first && hk_key_below(key, key_at(s, at - 1)); at--)
            set(s, &s->keys, at, key_at(s, at - 1), s->keys.items[at - 1]);
        if (at != i) set(s, &s->keys, at, key, item);
    }
}

typedef struct {
    const sorter *s;
    size_t first;
    uint32_t ends[BUCKETS]; /* from `first` */
} dealt;

/* Returns the number of buckets; 0 if the words are all equal. */
static size_t deal(dealt *run, const uint64_t *words, size_t n) {
    const sorter s = *run->s;
    size_t first = run->first;
    uint64_t least = UINT64_MAX, greatest = 0;
    for (size_t i = first; i < first + n; i++) least = hk_min(least, words[i]), greatest = hk_max(greatest, words[i]);
    if (least == greatest) return 0;
    unsigned span_bits = 64 - __builtin_clzll(greatest - least), bits = hk_min(DIGIT_BITS, 64 - __builtin_clzll(n));
    unsigned shift = span_bits - hk_min(bits, span_bits);
    size_t buckets = ((greatest - least) >> shift) + 1;
    memset(run->ends, 0, buckets * sizeof *run->ends);
    for (size_t i = first; i < first + n; i++) run->ends[(words[i] - least) >> shift]++;
    for (uint32_t bucket = 0, start = 0; bucket < buckets; bucket++) {
        uint32_t count = run->ends[bucket];
        run->ends[bucket] = start;
        start += count;
    }
    for (size_t i = first; i < first + n; i++)
        set(&s, &s.spare, first + run->ends[(words[i] - least) >> shift]++, key_at(&s, i), s.keys.items[i]);
    hk_parallel_copy(s.keys.highs + first, s.spare.highs + first, n * sizeof(uint64_t));
    if (s.pairs) hk_parallel_copy(s.keys.lows + first, s.spare.lows + first, n * sizeof(uint64_t));
    hk_parallel_copy(s.keys.items + first, s.spare.items + first, n * sizeof(uint32_t));
    return buckets;
}

static void sort_run(const sorter *s, size_t first, size_t n);

static void sort_bucket(void *context, size_t bucket) {
    const dealt *run = context;
    size_t start = bucket ? run->ends[bucket - 1] : 0, n = run->ends[bucket] - start;
    if (n > SHORT_RUN)
        sort_run(run->s, run->first + start, n);
    else if (n > 1)
        insertion_sort(run->s, run->first + start, run->first + start + n);
}

static void sort_run(const sorter *s, size_t first, size_t n) {
    dealt run;
    run.s = s;
    run.first = first;
    size_t buckets = deal(&run, s->keys.highs, n);
    if (!buckets && s->pairs) buckets = deal(&run, s->keys.lows, n);
    if (n >= WORTH_THREADS) return hk_parallel(buckets, sort_bucket, &run);
    for (size_t bucket = 0; bucket < buckets; bucket++) sort_bucket(&run, bucket);
}

hk_status hk_tree_cpu_sort(hk_queue queue, hk_key_type key, const void *keys, size_t n, const hk_sorted *sorted) {
    sorter s = {.keys = *sorted, .pairs = key == HK_KEY_PAIR};
    unsigned words = 1 + s.pairs;
    bool in_order = true;
    for (size_t i = 0; i < n; i++) {
        set(&s, sorted, i, hk_tree_key_at(words, key, keys, i), (uint32_t)i);
        in_order &= i == 0 || !hk_key_below(key_at(&s, i), key_at(&s, i - 1));
    }
    if (!in_order && n <= SHORT_RUN) insertion_sort(&s, 0, n);
    if (in_order || n <= SHORT_RUN) return HK_OK;
    HK_TRY(hk_runtime_cpu.alloc_scratch(queue, n * (words * sizeof(uint64_t) + sizeof(uint32_t)), &s.spare.highs));
    s.spare.lows = s.spare.highs + n;
    s.spare.items = (uint32_t *)(s.spare.highs + n * words);
    sort_run(&s, 0, n);
    hk_runtime_cpu.free_scratch(queue, s.spare.highs);
    return HK_OK;
}

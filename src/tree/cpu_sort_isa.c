/* A stable sort of a write's keys on the CPU. Each pass deals a run into buckets by where its keys lie between its
 * least and greatest, so that keys which share their leading bits, as times do, cost no extra passes. */
#include "tree/backends.h"

enum { DIGIT_BITS = 10, BUCKETS = 1 << DIGIT_BITS, SHORT_RUN = 24, PART_KEYS = 1 << 13 };

/* What one thread knows of its part of a run. */
typedef struct {
    uint64_t least, greatest;
    uint32_t next[BUCKETS];
} part;

/* Passes deal from one of the two arrays to the other, and the result is in the first. */
typedef struct {
    hk_sorted arrays[2];
    bool pairs;
    part *parts; /* for a run that threads share */
} sorter;

HK_HD hk_tree_key key_at(bool pairs, const hk_sorted *from, size_t i) {
    return (hk_tree_key){from->highs[i], pairs ? from->lows[i] : 0};
}

HK_HD void set(bool pairs, const hk_sorted *to, size_t i, hk_tree_key key, uint32_t item) {
    to->highs[i] = key.high;
    if (pairs) to->lows[i] = key.low;
    to->items[i] = item;
}

HK_HD void insertion_sort(bool pairs, hk_sorted from, hk_sorted to, size_t first, size_t end) {
    for (size_t i = first; i < end; i++) {
        hk_tree_key key = key_at(pairs, &from, i);
        uint32_t item = from.items[i];
        size_t at = i;
        for (; at > first && hk_key_below(key, key_at(pairs, &to, at - 1)); at--)
            set(pairs, &to, at, key_at(pairs, &to, at - 1), to.items[at - 1]);
        set(pairs, &to, at, key, item);
    }
}

/* For a run whose keys are near their places. */
static void finish_run(const sorter *s, unsigned side, size_t first, size_t n) {
    if (s->pairs)
        insertion_sort(true, s->arrays[side], s->arrays[0], first, first + n);
    else
        insertion_sort(false, s->arrays[side], s->arrays[0], first, first + n);
}

static size_t parts_of(size_t n) { return n / 2 < PART_KEYS ? 1 : hk_min(n / PART_KEYS, hk_thread_count()); }

typedef struct {
    const sorter *s;
    unsigned side, shift;
    size_t first, n, part_count, buckets, longest_unshared;
    part *parts;
    const uint64_t *words;
    uint64_t least;
    const uint32_t *ends; /* of the buckets, from `first` */
} dealing;

static size_t part_start(const dealing *run, size_t nth) { return run->first + run->n * nth / run->part_count; }

static void measure_part(void *context, size_t nth) {
    const dealing *run = context;
    uint64_t least = UINT64_MAX, greatest = 0;
    for (size_t i = part_start(run, nth), end = part_start(run, nth + 1); i < end; i++)
        least = hk_min(least, run->words[i]), greatest = hk_max(greatest, run->words[i]);
    run->parts[nth].least = least;
    run->parts[nth].greatest = greatest;
}

static void count_part(void *context, size_t nth) {
    const dealing run = *(const dealing *)context;
    uint32_t *counts = memset(run.parts[nth].next, 0, run.buckets * sizeof *counts);
    for (size_t i = part_start(&run, nth), end = part_start(&run, nth + 1); i < end; i++)
        counts[(run.words[i] - run.least) >> run.shift]++;
}

static void move_part(void *context, size_t nth) {
    const dealing run = *(const dealing *)context;
    const hk_sorted from = run.s->arrays[run.side], to = run.s->arrays[!run.side];
    const bool pairs = run.s->pairs;
    uint32_t *next = run.parts[nth].next;
    for (size_t i = part_start(&run, nth), end = part_start(&run, nth + 1); i < end; i++)
        set(pairs, &to, run.first + next[(run.words[i] - run.least) >> run.shift]++, key_at(pairs, &from, i),
            from.items[i]);
}

/* False if the words are all equal. */
static bool deal(dealing *run, const uint64_t *words) {
    uint64_t greatest = 0;
    run->words = words;
    run->least = UINT64_MAX;
    hk_parallel(run->part_count, measure_part, run);
    for (const part *p = run->parts; p < run->parts + run->part_count; p++)
        run->least = hk_min(run->least, p->least), greatest = hk_max(greatest, p->greatest);
    if (run->least == greatest) return false;
    unsigned span_bits = 64 - __builtin_clzll(greatest - run->least);
    run->shift = span_bits - hk_min(hk_min(DIGIT_BITS, 64 - __builtin_clzll(run->n)), span_bits);
    run->buckets = ((greatest - run->least) >> run->shift) + 1;
    hk_parallel(run->part_count, count_part, run);
    for (uint32_t bucket = 0, start = 0; bucket < run->buckets; bucket++)
        for (part *p = run->parts; p < run->parts + run->part_count; p++) {
            uint32_t count = p->next[bucket];
            p->next[bucket] = start;
            start += count;
        }
    hk_parallel(run->part_count, move_part, run);
    return true;
}

static void sort_run(const sorter *s, unsigned side, size_t first, size_t n, size_t part_count);

static size_t bucket_start(const dealing *run, size_t bucket) { return bucket ? run->ends[bucket - 1] : 0; }

static void sort_bucket(void *context, size_t bucket) {
    const dealing *run = context;
    size_t start = bucket_start(run, bucket), n = run->ends[bucket] - start;
    if (n > SHORT_RUN && n <= run->longest_unshared)
        sort_run(run->s, !run->side, run->first + start, n, 1);
    else if (n && n <= SHORT_RUN)
        finish_run(run->s, !run->side, run->first + start, n);
}

static void sort_run(const sorter *s, unsigned side, size_t first, size_t n, size_t part_count) {
    part own;
    dealing run = {s, side, .first = first, .n = n, .part_count = part_count, .ends = own.next};
    run.parts = part_count > 1 ? s->parts : &own;
    run.longest_unshared = hk_max(n / part_count, (size_t)2 * PART_KEYS);
    if (!deal(&run, s->arrays[side].highs) && !(s->pairs && deal(&run, s->arrays[side].lows)))
        return finish_run(s, side, first, n);
    if (part_count == 1) {
        /* Short buckets are finished together, since a loop for each would end at a place that nothing predicts. */
        size_t done = 0;
        for (size_t bucket = 0, start = 0; bucket < run.buckets; start = own.next[bucket++]) {
            if (own.next[bucket] - start <= SHORT_RUN) continue;
            finish_run(s, !side, first + done, start - done);
            sort_bucket(&run, bucket);
            done = own.next[bucket];
        }
        return finish_run(s, !side, first + done, n - done);
    }
    memcpy(own.next, s->parts[part_count - 1].next, run.buckets * sizeof *own.next);
    hk_parallel(run.buckets, sort_bucket, &run);
    for (size_t bucket = 0; bucket < run.buckets; bucket++) {
        size_t start = bucket_start(&run, bucket), length = own.next[bucket] - start;
        if (length > run.longest_unshared)
            sort_run(s, !side, first + start, length, hk_min(part_count, length / PART_KEYS));
    }
}

typedef struct {
    hk_key_type type;
    const void *keys;
    size_t n, part_count;
    const hk_sorted *sorted;
    uint64_t disordered;
} intake;

/* Gives how many keys are below the one before. */
HK_HD uint64_t take_keys(hk_key_type type, const void *restrict keys, hk_sorted to, size_t first, size_t end) {
    const bool pairs = type == HK_KEY_PAIR;
    uint64_t descents = 0;
    if (!first && end) set(pairs, &to, first++, hk_tree_key_at(1 + pairs, type, keys, 0), 0);
    for (size_t i = first; i < end; i++) {
        hk_tree_key key = hk_tree_key_at(1 + pairs, type, keys, i);
        set(pairs, &to, i, key, (uint32_t)i);
        descents += hk_key_below(key, hk_tree_key_at(1 + pairs, type, keys, i - 1));
    }
    return descents;
}

static void take_part(void *context, size_t nth) {
    intake *job = context;
    size_t first = job->n * nth / job->part_count, end = job->n * (nth + 1) / job->part_count;
    uint64_t descents = job->type == HK_KEY_PAIR      ? take_keys(HK_KEY_PAIR, job->keys, *job->sorted, first, end)
                        : job->type == HK_KEY_FLOAT64 ? take_keys(HK_KEY_FLOAT64, job->keys, *job->sorted, first, end)
                        : job->type == HK_KEY_UINT64  ? take_keys(HK_KEY_UINT64, job->keys, *job->sorted, first, end)
                                                      : take_keys(HK_KEY_INT64, job->keys, *job->sorted, first, end);
    if (descents) hk_atomic_store(&job->disordered, 1);
}

hk_status HK_ISA_NAME(hk_tree_cpu_sort)(hk_queue queue, hk_key_type key, const void *keys, size_t n,
                                        const hk_sorted *sorted) {
    sorter s = {.pairs = key == HK_KEY_PAIR};
    s.arrays[0] = *sorted;
    intake job = {key, keys, n, parts_of(n), sorted, 0};
    size_t words = 1 + s.pairs;
    hk_parallel(job.part_count, take_part, &job);
    if (job.disordered && n <= SHORT_RUN) finish_run(&s, 0, 0, n);
    if (!job.disordered || n <= SHORT_RUN) return HK_OK;
    size_t spare_bytes = n * (words * sizeof(uint64_t) + sizeof(uint32_t));
    HK_TRY(hk_runtime_cpu.alloc_scratch(queue, job.part_count * sizeof(part) + spare_bytes, &s.parts));
    uint64_t *spare = (uint64_t *)(s.parts + job.part_count);
    s.arrays[1] = (hk_sorted){spare, spare + n, (uint32_t *)(spare + n * words), NULL, false};
    hk_parallel_touch(spare, spare_bytes);
    sort_run(&s, 0, 0, n, job.part_count);
    hk_runtime_cpu.free_scratch(queue, s.parts);
    return HK_OK;
}

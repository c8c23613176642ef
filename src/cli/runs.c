/* Rows are dealt into runs between the keys of a sorted sample, and each run is sorted alone, within a core's cache. */
#include "cli/runs.h"

#include "base/mix.h"
#include "cli/deal.h"
#include "cli/ordered.h"

enum { MOST_RUNS = 4096, SAMPLES_A_RUN = 8 };

typedef struct {
    hk_sorting asked;
    hk_outlet *outlet;
    hk_deal deal;
    hk_tree_key *fences; /* The least key of each run but the first. */
    uint16_t *runs;      /* Of each row. */
    uint64_t *keys;      /* These two are by run. */
    uint32_t *rows;
    hk_buffer sorted[HK_MAX_THREADS];
} sorter;

static const uint64_t *keys_of(const hk_sorting *asked, const hk_piece *piece) {
    return asked->keys ? asked->keys + piece->first_row * asked->sheet->key_count : piece->keys;
}

static hk_status sort_keys(hk_key_type key, const uint64_t *keys, size_t n, hk_buffer *memory, hk_sorted *sorted) {
    size_t words = n * (key == HK_KEY_PAIR ? 2 : 1);
    HK_TRY(hk_buffer_resize(memory, words * sizeof *keys + n * sizeof *sorted->items));
    uint64_t *highs = (uint64_t *)memory->data;
    *sorted = (hk_sorted){.highs = highs, .lows = highs + n, .items = (uint32_t *)(highs + words)};
    return hk_tree_cpu.sort((hk_queue){.device = HK_CPU, .stream = HK_HOST}, key, keys, n, sorted);
}

/* The sample is always the same, and so is the file that is written. */
static hk_status set_fences(sorter *s, hk_arena *arena) {
    const hk_sheet *sheet = s->asked.sheet;
    size_t words = sheet->key_count, n = s->deal.groups * SAMPLES_A_RUN;
    uint64_t *sample;
    hk_sorted sorted;
    HK_TRY(hk_arena_take(arena, n, words * sizeof *sample, &sample));
    HK_TRY(hk_arena_take(arena, s->deal.groups, sizeof *s->fences, &s->fences));
    for (size_t i = 0; i < n; i++) {
        size_t row = hk_mul_high(hk_random_at(1, i), sheet->rows);
        const uint64_t *keys = keys_of(&s->asked, hk_piece_of(sheet, &row));
        for (size_t word = 0; word < words; word++) sample[i * words + word] = keys[row * words + word];
    }
    HK_TRY(sort_keys(s->asked.key, sample, n, s->sorted, &sorted));
    for (size_t run = 1; run < s->deal.groups; run++) s->fences[run] = hk_run_key(&sorted, words, run * SAMPLES_A_RUN);
    return HK_OK;
}

/* Several searches go in step, since each is a chain of loads. The number of runs is a power of two. */
HK_HD void find_runs(const sorter *s, hk_key_type type, const uint64_t *keys, size_t n, uint16_t *runs) {
    enum { AT_ONCE = 8 };
    const hk_tree_key *fences = s->fences;
    for (size_t first = 0, half = s->deal.groups / 2; first < n; first += AT_ONCE) {
        hk_tree_key own[AT_ONCE];
        size_t run[AT_ONCE] = {0};
        for (size_t i = 0; i < AT_ONCE; i++) own[i] = hk_ordered_key(type, keys, hk_min(first + i, n - 1));
        for (size_t step = half; step; step /= 2)
#pragma GCC unroll 8
            for (size_t i = 0; i < AT_ONCE; i++) {
                const hk_tree_key *fence = &fences[run[i] + step];
                bool is_below = type == HK_KEY_PAIR ? hk_key_below(own[i], *fence) : own[i].high < fence->high;
                run[i] += step & ((size_t)is_below - 1);
            }
        for (size_t i = 0; i < hk_min(AT_ONCE, n - first); i++) runs[first + i] = (uint16_t)run[i];
    }
}

static void count_hand(void *context, size_t hand) {
    const sorter *s = context;
    size_t *counts = hk_hand_places(&s->deal, hand);
    for (size_t i = hk_hand_start(&s->deal, hand); i < hk_hand_start(&s->deal, hand + 1); i++) {
        const hk_piece *piece = hk_piece_at(s->asked.sheet, i);
        uint16_t *runs = s->runs + piece->first_row;
        if (s->asked.key == HK_KEY_INT64) /* The usual type gets a loop of its own. */
            find_runs(s, HK_KEY_INT64, keys_of(&s->asked, piece), piece->rows, runs);
        else
            find_runs(s, s->asked.key, keys_of(&s->asked, piece), piece->rows, runs);
        for (size_t row = 0, n = piece->rows; row < n; row++) counts[runs[row]]++;
    }
}

static void deal_hand(void *context, size_t hand) {
    const sorter *s = context;
    const size_t words = s->asked.sheet->key_count;
    size_t *next = hk_hand_places(&s->deal, hand);
    uint64_t *keys = s->keys;
    uint32_t *rows = s->rows;
    for (size_t i = hk_hand_start(&s->deal, hand); i < hk_hand_start(&s->deal, hand + 1); i++) {
        const hk_piece *piece = hk_piece_at(s->asked.sheet, i), own = *piece;
        const uint64_t *from = keys_of(&s->asked, piece);
        const uint16_t *runs = s->runs + own.first_row;
        for (size_t row = 0; row < own.rows; row++) {
            size_t place = next[runs[row]]++;
            keys[place * words] = from[row * words];
            if (words == 2) keys[place * 2 + 1] = from[row * 2 + 1];
            rows[place] = (uint32_t)(own.first_row + row);
            __builtin_prefetch(keys + place * words + 8, 1);
            __builtin_prefetch(rows + place + 16, 1);
        }
    }
}

static hk_status give_run(void *context, size_t run, size_t worker) {
    sorter *s = context;
    size_t first = hk_group_start(&s->deal, run), n = hk_group_start(&s->deal, run + 1) - first;
    hk_sorted sorted;
    hk_items batch = {0};
    hk_status status = HK_OK;
    if (n)
        status = sort_keys(s->asked.key, s->keys + first * s->asked.sheet->key_count, n, &s->sorted[worker], &sorted);
    if (n && status == HK_OK) {
        for (size_t i = 0; i < n; i++) sorted.items[i] = s->rows[first + sorted.items[i]];
        status = s->asked.take(s->asked.context, &sorted, n, worker, &batch);
    }
    return hk_pour(s->outlet, run, status, batch);
}

static hk_status take_array(hk_arena *arena, size_t count, size_t each, void *out) {
    HK_TRY(hk_arena_take(arena, count, each, out));
    hk_parallel_touch(*(void **)out, count * each);
    return HK_OK;
}

static hk_status sort_runs(sorter *s, hk_arena *arena) {
    const hk_sheet *sheet = s->asked.sheet;
    size_t n = sheet->rows;
    if (n > UINT32_MAX)
        return hk_fail(HK_ELIMIT, "%s has %zu rows, and at most %u can be sorted", sheet->path, n, UINT32_MAX);
    enum { RUNS_FOR_THREADS = 16, FEWEST_ROWS = 2048 };
    size_t wanted = hk_max(n / s->asked.run_rows, hk_min(n / FEWEST_ROWS, RUNS_FOR_THREADS));
    while (s->deal.groups < hk_min(wanted, MOST_RUNS)) s->deal.groups *= 2;
    HK_TRY(set_fences(s, arena));
    HK_TRY(take_array(arena, n, sizeof *s->runs, &s->runs));
    HK_TRY(take_array(arena, n, sheet->key_count * sizeof *s->keys, &s->keys));
    HK_TRY(take_array(arena, n, sizeof *s->rows, &s->rows));
    HK_TRY(hk_deal_rows(&s->deal, count_hand, deal_hand, s, arena));
    return hk_in_parallel(s->deal.groups, give_run, s);
}

hk_status hk_sort_runs(const hk_sorting *sorting, hk_outlet *outlet) {
    sorter s = {.asked = *sorting, .outlet = outlet, .deal = {sorting->sheet, .groups = 1}};
    hk_arena arena = {0};
    hk_status status = sort_runs(&s, &arena);
    for (size_t i = 0; i < HK_MAX_THREADS; i++) hk_buffer_free(&s.sorted[i]);
    hk_arena_free(&arena);
    return status;
}

/* On every path, top-k gives the first k of a stable sort: seeded random shapes, dtypes, inputs and options. */
#include "device/threads.h"
#include "reference.h"

static uint64_t state;

static size_t below(size_t limit) { return test_random(&state) % limit; }

/* From 0 to `most`, with every magnitude as likely, and often next to a power of two, where tiles end. */
static size_t any_size(size_t most) {
    size_t power = (size_t)1 << below(64 - (size_t)__builtin_clzll(most | 1));
    return hk_min(below(3) ? power + below(power) : power + below(3) - 1, most);
}

static size_t rounds(size_t count) { return scaled(count, 1 + count / 12); }

static trial any_trial(size_t rows, size_t length) {
    trial t = {.rows = rows, .length = length};
    t.dtype = HK_UINT8 + below(HK_FLOAT64 - HK_UINT8 + 1);
    t.k = below(12) ? any_size(length) : length;
    t.skew = below(2) ? below(40) : 0;
    t.pattern = below(4) ? below(PATTERNS) : ANY_BITS;
    t.seed = test_random(&state);
    t.options.smallest = below(2);
    t.options.unsorted = below(2);
    t.options.stride = below(2) ? length + below(9) : 0;
    t.options.int32_bounds = below(2);
    t.no_values = below(10) == 0;
    t.no_indices = !t.no_values && below(10) == 0;
    t.host_bounds = below(6) == 0;
    return t;
}

static void force_any_path(trial *t) {
    t->method.path = below(3);
    t->method.guess = below(2) ? below(4) : HK_GUESS_FAIRLY;
    t->method.unscaled = below(4) == 0;
}

static void short_rows(void **unused) {
    state = 1;
    for (size_t round = 0; round < rounds(500); round++) {
        size_t length = any_size(4097);
        trial t = any_trial(1 + any_size(8000 / (length + 1)), length);
        t.own_scratch = below(4) == 0;
        trial_run(&t);
    }
}

static void every_path_and_guess(void **unused) {
    state = 2;
    for (size_t round = 0; round < rounds(360); round++) {
        trial t = any_trial(1 + below(3), below(2) ? 8000 + any_size(30000) : any_size(20000));
        force_any_path(&t);
        trial_run(&t);
    }
}

static void long_rows(void **unused) {
    state = 3;
    for (size_t round = 0; round < rounds(24); round++) {
        trial t = any_trial(1, 60000 + below(round % 4 ? 100000 : 600000));
        t.own_scratch = round % 2;
        if (!t.own_scratch) force_any_path(&t);
        trial_run(&t);
    }
}

/* More candidates than a block can hold, or than one block finishes. */
static void crowded_lists(void **unused) {
    state = 4;
    const pattern patterns[] = {ASCENDING, FEW_VALUES, ANY_BITS};
    for (size_t i = 0; i < rounds(HK_COUNT(patterns)); i++)
        trial_run(&(trial){.dtype = i == 1 ? HK_FLOAT64 : HK_FLOAT32,
                           .rows = 1,
                           .length = i ? 600000 : 2500000,
                           .k = i ? 30000 : 300000,
                           .pattern = patterns[i],
                           .options.unsorted = i == 2});
}

/* Sampling a token: a small k of a few rows, on inputs whose best elements lie together or in step with the tiles. */
static void vocabularies(void **unused) {
    state = 8;
    for (size_t round = 0; round < rounds(4 * PATTERNS); round++) {
        trial t = any_trial(1 + below(2), 4097 + below(round % 4 ? 40000 : 140000));
        t.k = 1 + below(100);
        t.pattern = round % PATTERNS;
        trial_run(&t);
    }
    trial_run(&(trial){HK_FLOAT32, .rows = 1, .length = 60000, .k = 90, .pattern = PERIODIC, .seed = 8});
}

/* Rows of few elements, and the best one alone, have loops and kernels of their own. */
static void tiny_rows_and_single_results(void **unused) {
    state = 9;
    for (size_t round = 0; round < rounds(120); round++) {
        trial t = round % 2 ? any_trial(1 + below(70), 1 + below(66)) : any_trial(1 + below(3), 200 + any_size(17000));
        if (round % 2 == 0) t.k = 1;
        trial_run(&t);
    }
    for (size_t round = 0; round < rounds(60); round++) {
        trial t =
            round % 4 ? any_trial(1 + below(40), 14 + below(250)) : any_trial(1 + below(3), 16385 + any_size(200000));
        t.k = 1;
        trial_run(&t);
    }
    trial_run(&(trial){HK_UINT8, .rows = 300, .length = 16400, .k = 1});
}

/* A GPU sorts these by radix. */
static void millions_of_results(void **unused) {
    const hk_dtype dtypes[] = {HK_FLOAT32, HK_BFLOAT16};
    if (test_queue.device == HK_CPU) skip();
    for (size_t i = 0; i < HK_COUNT(dtypes); i++)
        trial_run(&(trial){dtypes[i], .rows = 1 + i, .length = 2200001, .k = 2100001, .own_scratch = i});
}

static void many_rows(void **unused) {
    state = 5;
    const size_t shapes[][2] = {{40000, 5}, {9000, 260}, {300, 4100}};
    for (size_t i = 0; i < rounds(HK_COUNT(shapes)); i++) {
        trial t = any_trial(shapes[i][0], shapes[i][1]);
        trial_run(&t);
    }
}

static void rows_by_lengths(void **unused) {
    state = 6;
    for (size_t round = 0; round < rounds(120); round++) {
        int64_t lengths[1500];
        size_t length = round % 20 ? any_size(20000) : 600000;
        trial t = any_trial(1 + any_size(hk_min(HK_COUNT(lengths) - 1, 1500000 / (length + 1))), length);
        for (size_t row = 0; row < t.rows; row++)
            lengths[row] = row > 2 && below(20) ? (int64_t)below(40) - 5 : (int64_t)any_size(2 * length + 1);
        t.k = any_size(hk_min(2 * length + 1, 100000 / t.rows));
        t.options.lengths = lengths;
        if (below(2)) force_any_path(&t);
        trial_run(&t);
    }
}

static void rows_by_offsets(void **unused) {
    state = 7;
    for (size_t round = 0; round < rounds(120); round++) {
        int64_t offsets[2001] = {0};
        size_t rows = 1 + any_size(HK_COUNT(offsets) - 2), giant = round % 30 ? rows : below(rows);
        for (size_t row = 0; row < rows; row++)
            offsets[row + 1] = offsets[row] + (row == giant ? 530000 : any_size(below(rows) < 4 ? 30000 : 20));
        trial t = any_trial(rows, (size_t)offsets[rows]);
        t.k = any_size(100000 / rows);
        t.options.stride = 0;
        t.options.offsets = offsets;
        t.own_scratch = below(2);
        if (!t.own_scratch) force_any_path(&t);
        trial_run(&t);
    }
}

int main(void) {
    test_start();
    hk_set_thread_count(3);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_rows),          cmocka_unit_test(every_path_and_guess),
        cmocka_unit_test(long_rows),           cmocka_unit_test(crowded_lists),
        cmocka_unit_test(many_rows),           cmocka_unit_test(tiny_rows_and_single_results),
        cmocka_unit_test(millions_of_results), cmocka_unit_test(vocabularies),
        cmocka_unit_test(rows_by_lengths),     cmocka_unit_test(rows_by_offsets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

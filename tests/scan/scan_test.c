/* Scans and reductions give what a plain loop gives, for every dtype, operator, direction and form of segments. */
#include "reference.h"

static const hk_dtype dtypes[] = {HK_UINT8,   HK_INT32,    HK_UINT32,  HK_INT64,   HK_UINT64,
                                  HK_FLOAT16, HK_BFLOAT16, HK_FLOAT32, HK_FLOAT64, HK_BOOL};

static bool is_allowed(const scan_case *c) {
    hk_scan_options options = {.size = sizeof options, .op = c->op, .out_dtype = c->out_dtype};
    hk_dtype out_dtype;
    return hk_scan_out_dtype(c->dtype, &options, &out_dtype) == HK_OK;
}

/* Spread evenly over the magnitudes from 1 to 2^bits. */
static size_t random_size(uint64_t *state, unsigned bits) {
    size_t scale = (size_t)1 << test_random(state) % bits;
    return scale + test_random(state) % scale;
}

/* Picks whatever the case's size, dtypes and operator leave open, and checks it. */
static void check_variant(scan_case c, uint64_t *state) {
    uint64_t r = c.seed = test_random(state);
    c.reduce = c.op == HK_OP_MEAN || r % 3 == 0;
    c.exclusive = !c.reduce && r >> 8 & 1;
    c.reverse = !c.reduce && r >> 9 & 1;
    c.in_place = r >> 10 & 1;
    c.shift = r >> 11 & 3 ? 0 : r >> 13 & 7;
    c.form = c.offsets ? (r >> 16 & 1 ? OFFSETS32 : OFFSETS64) : (segment_form)((r >> 16) % FORMS);
    c.length = hk_min(random_size(state, 17), hk_max(c.n, 1));
    if (c.form == LENGTH && r >> 40 & 1) c.length = (size_t)1 << (63 - __builtin_clzll(c.length));
    if (c.form == LENGTH) c.n -= c.n % c.length;
    check_case(c);
}

static void every_pair_of_dtypes_and_operator(void **unused) {
    uint64_t state = 1;
    for (size_t i = 0; i < HK_COUNT(dtypes); i++)
        for (hk_dtype out = HK_UINT8; out <= HK_FLOAT64; out++)
            for (hk_op op = HK_OP_SUM; op <= HK_OP_MEAN; op++) {
                scan_case c = {.dtype = dtypes[i], .out_dtype = out, .op = op};
                int rounds = !is_allowed(&c) ? 0 : (int)(out != c.dtype ? scaled(2, 0) : scaled(8, 2));
                for (int round = 0; round < rounds; round++) {
                    c.dim = round % 4 == 1 ? 3 : 1;
                    c.n = (out == c.dtype ? 70001 : 9001) / c.dim;
                    check_variant(c, &state);
                }
            }
}

static void random_shapes(void **unused) {
    uint64_t state = 2;
    for (int round = 0; round < (int)scaled(900, 60); round++) {
        scan_case c = {.dtype = dtypes[round % HK_COUNT(dtypes)], .op = (hk_op)(test_random(&state) % 8)};
        if (!is_allowed(&c)) c.op = HK_OP_SUM;
        c.dim = test_random(&state) % 3 ? 1 : random_size(&state, 10);
        c.n = random_size(&state, 18) / (c.dim > 1 ? c.dim / 2 : 1);
        check_variant(c, &state);
    }
}

/* Rows of several slabs on the CPU; on a GPU, every way of sharing a dense segment's rows. */
static void inner_axes_of_dense_arrays(void **unused) {
    static const size_t shapes[][3] = {{700, 3, 2},    {90, 50, 3},   {3, 200, 17}, {1, 9001, 4},  {2, 2500, 36},
                                       {1, 140, 4100}, {300, 130, 7}, {1, 3, 9001}, {2, 131, 1028}};
    uint64_t state = 8;
    for (size_t i = 0; i < HK_COUNT(shapes); i++)
        for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype += scaled(1, 4)) {
            uint64_t r = test_random(&state);
            scan_case c = {.seed = r,
                           .n = shapes[i][0] * shapes[i][1],
                           .dim = shapes[i][2],
                           .dtype = dtype,
                           .op = (hk_op)(r % 8),
                           .form = LENGTH,
                           .length = shapes[i][1],
                           .reduce = true,
                           .shift = r >> 8 & 1};
            if (!is_allowed(&c)) c.op = HK_OP_MAX;
            check_case(c);
            c.op = c.op == HK_OP_MEAN ? HK_OP_SUM : c.op;
            c.reduce = false;
            c.exclusive = r >> 9 & 1;
            c.reverse = r >> 10 & 1;
            c.in_place = r >> 11 & 1;
            check_case(c);
        }
}

/* The CPU puts several of these in a vector, and a GPU gives a thread to each while they are few. */
static void rows_of_a_few_numbers(void **unused) {
    uint64_t state = 9;
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype++)
        for (size_t round = 0; round < scaled(20, 5); round++) {
            uint64_t r = test_random(&state);
            scan_case c = {.seed = r, .dtype = dtype, .op = (hk_op)(r % 7), .form = LENGTH, .length = 1 + round % 5};
            if (!is_allowed(&c)) c.op = HK_OP_SUM;
            c.n = c.length * random_size(&state, 15);
            c.exclusive = r >> 8 & 1;
            c.reverse = r >> 9 & 1;
            c.in_place = r >> 10 & 1;
            check_case(c);
        }
}

/* A GPU's threads take a segment whole up to a length that rises with the mean one. */
static void columns_in_segments_around_each_longest_short_one(void **unused) {
    int64_t offsets[12] = {0};
    for (int64_t longest = 64; longest <= 4096; longest *= 2)
        for (size_t round = 0; round < 4; round++) {
            for (size_t i = 1; i < HK_COUNT(offsets); i++)
                offsets[i] = offsets[i - 1] + (i == 3   ? longest + (int64_t)round % 2
                                               : i == 7 ? longest
                                                        : (int64_t)i % 3);
            check_case((scan_case){.seed = round,
                                   .n = (size_t)offsets[11],
                                   .dim = round < 2 ? 5 : 128,
                                   .dtype = HK_FLOAT32,
                                   .op = round % 3 ? HK_OP_MEAN : HK_OP_MAX,
                                   .form = OFFSETS64,
                                   .offsets = offsets,
                                   .segments = 11,
                                   .reduce = true});
        }
}

static void short_flat_arrays(void **unused) {
    uint64_t state = 6;
    for (hk_dtype dtype = HK_UINT8; dtype <= HK_FLOAT64; dtype++)
        for (hk_op op = HK_OP_SUM; op <= (is_float(dtype) ? HK_OP_MAX : HK_OP_XOR); op++) {
            uint64_t r = test_random(&state);
            check_case((scan_case){.seed = r,
                                   .n = 1 + r % (r >> 20 & 1 ? 2048 : 60000),
                                   .dtype = dtype,
                                   .op = op,
                                   .exclusive = r >> 16 & 1,
                                   .in_place = r >> 17 & 1,
                                   .shift = r >> 18 & 1});
        }
    for (size_t n = (1 << 20) - 1; n <= (1 << 20) + 1; n++) check_case((scan_case){.n = n, .dtype = HK_INT32});
}

/* Every vector, row, span, tile, chunk and block has a power of two of elements. */
static void sizes_around_every_boundary(void **unused) {
    static const hk_dtype widths[] = {HK_UINT8, HK_BFLOAT16, HK_FLOAT32, HK_INT64};
    uint64_t state = 3;
    for (size_t power = 1; power <= 1 << 18; power *= scaled(2, 8))
        for (size_t n = power - 1; n <= power + 1; n++)
            for (size_t i = 0; i < HK_COUNT(widths); i++) {
                check_case((scan_case){.seed = n, .n = n, .dtype = widths[i], .reverse = (n + i) % 2});
                check_variant((scan_case){.n = n, .dtype = widths[i], .dim = n < 5000 && i % 2 ? 2 : 1}, &state);
            }
}

static void segments_that_end_around_every_boundary(void **unused) {
    uint64_t state = 4;
    for (int64_t power = 16; power <= 1 << 16; power *= (int64_t)scaled(2, 8))
        for (int64_t off = -1; off <= 1; off++)
            for (int round = 0; round < 4; round++) {
                int64_t offsets[] = {0, power + off, power + off, 2 * power + off, 3 * power};
                scan_case c = {.n = 3 * (size_t)power,
                               .dtype = round % 2 ? HK_FLOAT32 : HK_UINT8,
                               .offsets = offsets,
                               .segments = 4};
                check_variant(c, &state);
            }
}

static void empty_segments_first_last_and_in_runs(void **unused) {
    enum { RUN = 25000, N = 40000 }; /* A GPU shares out runs of 16,384 or more. */
    static int64_t offsets[4 * RUN];
    uint64_t state = 5;
    for (size_t n = 0; n <= N; n += N)
        for (hk_op op = HK_OP_SUM; op <= HK_OP_MEAN; op++)
            for (size_t dim = 1; dim <= 2; dim++) {
                const size_t stops[] = {0, hk_min(n, 77), hk_min(n, 32768), n};
                for (size_t i = 0; i < HK_COUNT(offsets); i++) offsets[i] = (int64_t)stops[i / RUN];
                scan_case c = {
                    .n = n, .dim = dim, .dtype = HK_INT32, .op = op, .offsets = offsets, .segments = 4 * RUN - 1};
                check_variant(c, &state);
                c.form = OFFSETS64;
                c.reduce = true;
                c.dtype = is_allowed(&(scan_case){.dtype = HK_FLOAT16, .op = op}) ? HK_FLOAT16 : HK_UINT8;
                check_case(c);
            }
}

static void segments_of_one_element(void **unused) {
    static int64_t offsets[3001]; /* After one long segment, whose last element starts a chunk. */
    for (size_t i = 1; i < HK_COUNT(offsets); i++) offsets[i] = 1024 + (int64_t)i;
    for (hk_op op = HK_OP_SUM; op <= HK_OP_MEAN; op++) {
        check_case((scan_case){.n = 40000, .dtype = HK_INT32, .op = op, .form = LENGTH, .length = 1, .reduce = true});
        check_case((scan_case){.n = 4024,
                               .dtype = HK_INT32,
                               .op = op,
                               .form = OFFSETS64,
                               .offsets = offsets,
                               .segments = 3000,
                               .reduce = true});
    }
}

/* The CPU takes these where they lie, with a part of a vector at either end. */
static void integers_at_every_alignment(void **unused) {
    static const hk_dtype widths[] = {HK_UINT8, HK_INT32, HK_INT64};
    uint64_t state = 7;
    for (size_t i = 0; i < HK_COUNT(widths); i++)
        for (hk_op op = HK_OP_SUM; op <= HK_OP_XOR; op++)
            for (size_t shift = 0; shift < 16; shift += scaled(1, 7)) {
                uint64_t r = test_random(&state);
                scan_case c = {.seed = r, .n = random_size(&state, 8), .dtype = widths[i], .op = op, .shift = shift};
                c.exclusive = r & 1;
                c.in_place = r >> 1 & 1;
                check_case(c);
                c.exclusive = c.in_place = false;
                c.reduce = true;
                c.form = OFFSETS64;
                c.length = c.n * (1 + shift % 4);
                c.n += shift ? 2000 : 40000;
                check_case(c);
            }
}

static void no_elements(void **unused) {
    for (segment_form form = WHOLE; form < FORMS; form++)
        for (int i = 0; i < 4; i++)
            check_case((scan_case){
                .dtype = HK_FLOAT32, .op = HK_OP_MIN, .form = form, .length = 3, .dim = 1 + i % 2, .reduce = i / 2});
}

/* Enough for three levels of totals on a GPU, in either kind of job. */
static void long_inputs(void **unused) {
    size_t n = scaled(4400000, 300000);
    check_case((scan_case){.n = n, .dtype = HK_INT64, .in_place = true});
    check_case((scan_case){.n = n, .dtype = HK_FLOAT64, .reverse = true, .exclusive = true});
    check_case((scan_case){.n = n, .dtype = HK_FLOAT64, .form = OFFSETS32, .length = n / 8, .seed = 1});
    check_case((scan_case){.n = n, .dtype = HK_UINT64, .form = HEADS, .length = n / 3, .reduce = true});
    check_case((scan_case){.n = n, .dtype = HK_INT32, .op = HK_OP_MEAN, .reduce = true});
    check_case((scan_case){.n = n / 4, .dtype = HK_INT32, .form = OFFSETS64, .length = 2, .reduce = true});
    check_case(
        (scan_case){.n = n / 8, .dim = 2, .dtype = HK_FLOAT32, .form = HEADS, .length = n / 16, .reverse = true});
    check_case((scan_case){.n = n / 8, .dim = 2, .dtype = HK_INT64});
}

/* So many tiles that a GPU's tensor memory accelerator moves them, if it has one. */
static void inputs_that_fill_a_gpu(void **unused) {
    check_case((scan_case){.n = 3400001,
                           .dtype = HK_INT64,
                           .op = HK_OP_MAX,
                           .form = HEADS,
                           .length = 9000,
                           .reverse = true,
                           .in_place = true});
    check_case((scan_case){.n = 6600001,
                           .dtype = HK_FLOAT32,
                           .op = HK_OP_MAX,
                           .form = OFFSETS32,
                           .length = 50,
                           .reduce = true,
                           .shift = 4});
    check_case((scan_case){.n = 6600001, .dtype = HK_BOOL, .out_dtype = HK_INT32});
}

static void expect_words(const uint64_t *array, size_t first, uint64_t value, int step) {
    uint64_t window[4096];
    test_download(window, array + first, sizeof window);
    for (size_t i = 0; i < HK_COUNT(window); i++) assert_int_equal(window[i], value + i * (uint64_t)step);
}

static void more_than_four_billion_elements(void **unused) {
    if (!test_is_huge()) skip();
    const size_t edge = (size_t)1 << 32, n = edge + (1 << 28) + 6;
    const hk_runtime *runtime = hk_runtime_of(test_queue.device);
    uint8_t *ones;
    uint64_t *out, totals[2];
    assert_ok(runtime->alloc(n, &ones));
    assert_ok(runtime->alloc(n * sizeof *out, &out));
    assert_ok(runtime->fill(test_queue, ones, 1, n));
    hk_scan_options options = {.size = sizeof options, .out_dtype = HK_UINT64};
    assert_ok(hk_scan(ones, HK_UINT8, n, out, &options, test_queue.stream));
    for (size_t first = edge % 9999991 - 1; first + 4096 <= n; first += 9999991) expect_words(out, first, first + 1, 1);

    int64_t *offsets = test_upload((int64_t[]){0, (int64_t)edge + 5000, (int64_t)n}, 3 * sizeof *offsets);
    uint64_t *results = test_upload(NULL, sizeof totals);
    options = (hk_scan_options){.size = sizeof options, .out_dtype = HK_UINT64, .offsets = offsets, .segments = 2};
    assert_ok(hk_reduce(out, HK_UINT64, n, results, &options, test_queue.stream));
    test_download(totals, results, sizeof totals);
    assert_int_equal(totals[0], (edge + 5000) / 2 * (edge + 5001));
    assert_int_equal(totals[0] + totals[1], n / 2 * (n + 1));
    options.reverse = true;
    assert_ok(hk_scan(ones, HK_UINT8, n, out, &options, test_queue.stream));
    expect_words(out, 0, edge + 5000, -1);
    expect_words(out, edge + 5000, n - edge - 5000, -1);

    options = (hk_scan_options){.size = sizeof options, .out_dtype = HK_UINT64, .dim = 2};
    assert_ok(hk_reduce(ones, HK_UINT8, n / 2, results, &options, test_queue.stream));
    test_download(totals, results, sizeof totals);
    assert_true(totals[0] == n / 2 && totals[1] == n / 2);
    assert_ok(hk_sync(test_queue.device, test_queue.stream));
    test_release(results);
    test_release(offsets);
    runtime->free(out, n * sizeof *out);
    runtime->free(ones, n);
}

int main(void) {
    test_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_dtypes_and_operator),
        cmocka_unit_test(random_shapes),
        cmocka_unit_test(inner_axes_of_dense_arrays),
        cmocka_unit_test(rows_of_a_few_numbers),
        cmocka_unit_test(columns_in_segments_around_each_longest_short_one),
        cmocka_unit_test(short_flat_arrays),
        cmocka_unit_test(sizes_around_every_boundary),
        cmocka_unit_test(segments_that_end_around_every_boundary),
        cmocka_unit_test(empty_segments_first_last_and_in_runs),
        cmocka_unit_test(segments_of_one_element),
        cmocka_unit_test(integers_at_every_alignment),
        cmocka_unit_test(no_elements),
        cmocka_unit_test(long_inputs),
        cmocka_unit_test(inputs_that_fill_a_gpu),
        cmocka_unit_test(more_than_four_billion_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

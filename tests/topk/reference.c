#include "reference.h"

#include <float.h>
#include <stdio.h>

static const struct {
    int fraction_bits;
    bool is_signed;
} kinds[] = {[HK_INT32] = {0, true},    [HK_INT64] = {0, true},    [HK_FLOAT16] = {10, true},
             [HK_BFLOAT16] = {7, true}, [HK_FLOAT32] = {23, true}, [HK_FLOAT64] = {52, true}};

static uint64_t sign_of(hk_dtype dtype) { return (uint64_t)1 << (8 * hk_dtype_bytes(dtype) - 1); }

static uint64_t highest(hk_dtype dtype) {
    uint64_t sign = sign_of(dtype);
    return kinds[dtype].is_signed ? sign - ((uint64_t)1 << kinds[dtype].fraction_bits) : 2 * sign - 1;
}

static uint64_t lowest(hk_dtype dtype) {
    return kinds[dtype].fraction_bits ? sign_of(dtype) | highest(dtype) : kinds[dtype].is_signed ? sign_of(dtype) : 0;
}

static uint64_t bits_at(hk_dtype dtype, const void *array, size_t i) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + i * hk_dtype_bytes(dtype), hk_dtype_bytes(dtype));
    return bits;
}

long double reference_number(hk_dtype dtype, const void *array, size_t i) {
    uint64_t wide = hk_load_wide(dtype, array, i);
    if (!kinds[dtype].fraction_bits) return kinds[dtype].is_signed ? (long double)(int64_t)wide : (long double)wide;
    double real = hk_bits_double(wide);
    return isnan(real) ? LDBL_MAX : isinf(real) ? copysignl(LDBL_MAX / 2, real) : real;
}

static uint64_t make_bits(const trial *t, size_t i, uint64_t *state) {
    uint64_t random = test_random(state), sign = sign_of(t->dtype), top = highest(t->dtype);
    const uint64_t specials[] = {0, 1, top, top - 1, top + 1, sign - 1};
    size_t slope = t->length / sign + 1;
    switch (t->pattern) {
    case PACKED: return sign / 2 + random % 100;
    case ASCENDING: return i / slope;
    case DESCENDING: return sign - 1 - i / slope;
    case EQUAL: return t->seed * 0x9e3779b97f4a7c15u;
    case FEW_VALUES: return (random % 3 + t->seed) * 0x9e3779b97f4a7c15u;
    case PERIODIC: return i % ((size_t)2 << t->seed % 14);
    case SPECIALS: return specials[random % HK_COUNT(specials)] ^ (random >> 63 ? sign : 0);
    case MOSTLY_LOWEST: return random % 1000 ? lowest(t->dtype) : test_random(state);
    case MOSTLY_HIGHEST: return random % 1000 ? top + (kinds[t->dtype].fraction_bits != 0) : test_random(state);
    default: return random;
    }
}

static size_t stride_of(const trial *t) { return t->options.stride ? t->options.stride : t->length; }

void *trial_input(const trial *t, size_t *bytes) {
    size_t width = hk_dtype_bytes(t->dtype), count = t->skew + t->length;
    if (!t->options.offsets && t->rows) count += (t->rows - 1) * stride_of(t);
    char *input;
    assert_ok(hk_malloc(count, width, &input));
    uint64_t state = t->seed;
    for (size_t i = 0; i < count; i++) memcpy(input + i * width, &(uint64_t){make_bits(t, i, &state)}, width);
    *bytes = count * width;
    return input;
}

typedef struct {
    long double number;
    int64_t index;
} element;

static int best_first(const void *left, const void *right) {
    const element *a = left, *b = right;
    if (a->number != b->number) return a->number > b->number ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void expect(const trial *t, bool holds, const char *what, size_t row, size_t slot) {
    if (holds) return;
    const hk_topk_options *o = &t->options;
    fail_msg("wrong %s in row %zu, slot %zu: %s %zu x %zu, k %zu, skew %zu, pattern %d, seed %llu, smallest %d, "
             "unsorted %d, stride %zu, lengths %d, offsets %d, path %d, guess %d, unscaled %d",
             what, row, slot, hk_dtype_name(t->dtype), t->rows, t->length, t->k, t->skew, t->pattern,
             (unsigned long long)t->seed, o->smallest, o->unsorted, o->stride, o->lengths != NULL, o->offsets != NULL,
             t->method.path, t->method.guess, t->method.unscaled);
}

static void check_row(const trial *t, size_t row, const void *input, size_t length, const void *values,
                      const int64_t *indices) {
    element *expected, *got;
    size_t take = hk_min(t->k, length);
    long double direction = t->options.smallest ? -1 : 1;
    assert_ok(hk_malloc(length, sizeof *expected, &expected));
    assert_ok(hk_malloc(take, sizeof *got, &got));
    for (size_t i = 0; i < length; i++)
        expected[i] = (element){direction * reference_number(t->dtype, input, i), (int64_t)i};
    qsort(expected, length, sizeof *expected, best_first);
    for (size_t slot = 0; slot < take; slot++) {
        size_t i = indices ? (size_t)indices[slot] : slot;
        expect(t, i < length, "index", row, slot);
        if (values && indices)
            expect(t, bits_at(t->dtype, values, slot) == bits_at(t->dtype, input, i), "value", row, slot);
        got[slot] = (element){direction * reference_number(t->dtype, indices ? input : values, i), (int64_t)i};
    }
    if (t->options.unsorted) qsort(got, take, sizeof *got, best_first);
    for (size_t slot = 0; slot < take; slot++)
        expect(t, indices ? got[slot].index == expected[slot].index : got[slot].number == expected[slot].number,
               "element", row, slot);
    uint64_t padding = t->options.smallest ? highest(t->dtype) : lowest(t->dtype);
    for (size_t slot = take; slot < t->k; slot++)
        expect(t, (!indices || indices[slot] == -1) && (!values || bits_at(t->dtype, values, slot) == padding),
               "padding", row, slot);
    free(expected);
    free(got);
}

static void *fetch(const void *array, size_t bytes) {
    void *host = NULL;
    if (!array) return NULL;
    assert_ok(hk_malloc(bytes, 1, &host));
    test_download(host, array, bytes);
    return host;
}

void trial_check(const trial *t, const void *input, const void *device_values, const int64_t *device_indices) {
    size_t width = hk_dtype_bytes(t->dtype);
    char *values = fetch(device_values, t->rows * t->k * width);
    int64_t *indices = fetch(device_indices, t->rows * t->k * sizeof *indices);
    const int64_t *lengths = t->options.lengths, *offsets = t->options.offsets;
    for (size_t row = 0; row < t->rows; row++) {
        size_t first = offsets ? (size_t)offsets[row] : row * stride_of(t);
        size_t length = offsets ? (size_t)offsets[row + 1] - first : t->length;
        if (lengths) length = lengths[row] < 0 ? 0 : hk_min((size_t)lengths[row], length);
        check_row(t, row, (const char *)input + (t->skew + first) * width, length,
                  values ? values + row * t->k * width : NULL, indices ? indices + row * t->k : NULL);
    }
    free(values);
    free(indices);
}

static void *place_bounds(const trial *t, const int64_t *bounds, size_t count) {
    size_t width = t->options.int32_bounds ? 4 : 8;
    char *narrowed;
    assert_ok(hk_malloc(count, width, &narrowed));
    for (size_t i = 0; i < count; i++) memcpy(narrowed + i * width, &bounds[i], width);
    if (t->host_bounds) return narrowed;
    void *placed = test_upload(narrowed, count * width);
    free(narrowed);
    return placed;
}

void trial_run(const trial *t) {
    size_t bytes, width = hk_dtype_bytes(t->dtype);
    void *input = trial_input(t, &bytes), *bounds = NULL;
    char *in = test_upload(input, bytes);
    void *values = t->no_values ? NULL : test_upload(NULL, t->rows * t->k * width);
    int64_t *indices = t->no_indices ? NULL : test_upload(NULL, t->rows * t->k * sizeof *indices);
    hk_topk_options options = t->options;
    options.size = sizeof options;
    if (options.lengths) options.lengths = bounds = place_bounds(t, options.lengths, t->rows);
    if (options.offsets) options.offsets = bounds = place_bounds(t, options.offsets, t->rows + 1);
    if (t->own_scratch) {
        assert_ok(hk_topk_scratch_bytes(test_queue.device, t->dtype, t->rows, t->length, t->k, &options,
                                        &options.scratch_bytes));
        options.scratch = test_upload(NULL, options.scratch_bytes);
    }
    assert_ok(hk_topk_by(t->method, in + t->skew * width, t->dtype, t->rows, t->length, t->k, values, indices, &options,
                         test_queue.stream));
    assert_ok(hk_sync(test_queue.device, test_queue.stream));
    trial_check(t, input, values, indices);
    (t->host_bounds ? free : test_release)(bounds);
    test_release(options.scratch);
    test_release(in);
    test_release(values);
    test_release(indices);
    free(input);
}

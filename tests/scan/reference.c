#include "reference.h"

#include <math.h>

enum { GUARD_BYTES = 64, POISON = 0xa5 };

bool is_float(hk_dtype dtype) {
    return dtype == HK_FLOAT16 || dtype == HK_BFLOAT16 || dtype == HK_FLOAT32 || dtype == HK_FLOAT64;
}

static bool is_signed(hk_dtype dtype) { return dtype == HK_INT32 || dtype == HK_INT64; }

/* ---- Elements ---- */

static uint64_t get_integer(hk_dtype dtype, const void *array, size_t i) {
    if (dtype == HK_INT32) return (uint64_t)(int64_t)((const int32_t *)array)[i];
    if (dtype == HK_UINT32) return ((const uint32_t *)array)[i];
    return hk_dtype_bytes(dtype) == 1 ? ((const uint8_t *)array)[i] : ((const uint64_t *)array)[i];
}

static void set_integer(hk_dtype dtype, void *array, size_t i, uint64_t value) {
    memcpy((char *)array + i * hk_dtype_bytes(dtype), &value, hk_dtype_bytes(dtype));
}

static int fraction_bits(hk_dtype dtype) { return dtype == HK_FLOAT16 ? 10 : 7; }
static int exponent_bias(hk_dtype dtype) { return dtype == HK_FLOAT16 ? 15 : 127; }

double get_real(hk_dtype dtype, const void *array, size_t i) {
    if (dtype == HK_FLOAT32) return ((const float *)array)[i];
    if (dtype == HK_FLOAT64) return ((const double *)array)[i];
    if (!is_float(dtype))
        return is_signed(dtype) ? (double)(int64_t)get_integer(dtype, array, i) : (double)get_integer(dtype, array, i);
    int bits = ((const uint16_t *)array)[i], places = fraction_bits(dtype), bias = exponent_bias(dtype);
    int exponent = (bits & 0x7fff) >> places, fraction = bits & ((1 << places) - 1);
    double size = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                  : exponent               ? ldexp(fraction + (1 << places), exponent - bias - places)
                                           : ldexp(fraction, 1 - bias - places);
    return bits >> 15 ? -size : size;
}

static int small_float_bits(hk_dtype dtype, double size) {
    int places = fraction_bits(dtype), bias = exponent_bias(dtype), infinity = (2 * bias + 1) << places;
    if (!isfinite(size)) return infinity + (size != size);
    int exponent = size < ldexp(1, 1 - bias) ? 1 - bias : ilogb(size);
    int bits = ((exponent + bias - 1) << places) + (int)nearbyint(ldexp(size, places - exponent));
    return bits < infinity ? bits : infinity;
}

void set_real(hk_dtype dtype, void *array, size_t i, double value) {
    if (dtype == HK_FLOAT32)
        ((float *)array)[i] = (float)value;
    else if (dtype == HK_FLOAT64)
        ((double *)array)[i] = value;
    else if (is_float(dtype))
        ((uint16_t *)array)[i] = (uint16_t)(small_float_bits(dtype, fabs(value)) | (value < 0) << 15);
    else
        set_integer(dtype, array, i, (uint64_t)(int64_t)value);
}

/* ---- Inputs ---- */

int64_t *random_offsets(uint64_t seed, size_t n, size_t length, bool allow_empty, size_t *segments) {
    size_t count = 0, room = 1024;
    int64_t *offsets = calloc(room, sizeof *offsets);
    for (size_t end = 0; end < n || (allow_empty && test_random(&seed) % 2);) {
        uint64_t kind = test_random(&seed) % 16, empty = kind == 0 && allow_empty ? 1 + test_random(&seed) % 4 : 0;
        if (count + 8 > room) offsets = realloc(offsets, (room *= 2) * sizeof *offsets); // NOLINT: a test may leak
        if (!empty) end = hk_min(n, end + 1 + test_random(&seed) % (kind == 1 ? 3 : kind == 2 ? 8 * length : length));
        for (size_t i = 0; i < hk_max(empty, 1); i++) offsets[++count] = (int64_t)end;
    }
    *segments = count;
    return offsets;
}

/* Products of these telescope, so that none leaves the range of a float16. */
static double bounded_factor(uint64_t seed, size_t i, size_t dim) {
    uint64_t here = seed + i, next = seed + i + dim;
    return ldexp(1, (int)(test_random(&next) % 4) - (int)(test_random(&here) % 4));
}

/* The running result must keep changing, or a lost carry would go unseen. */
static void fill_input(const scan_case *c, hk_dtype out_dtype, void *in) {
    uint64_t state = c->seed;
    size_t count = c->n * c->dim, rarely = hk_max(hk_min(c->length, c->n) / 16, 1);
    for (size_t i = 0; i < count; i++) {
        uint64_t r = test_random(&state), bit = test_random(&state) % rarely ? 0 : (uint64_t)1 << r % 64;
        bool extreme = c->op == HK_OP_MIN || c->op == HK_OP_MAX;
        if (c->dtype == HK_BOOL)
            set_integer(c->dtype, in, i, r % 2);
        else if (!is_float(out_dtype))
            set_integer(c->dtype, in, i,
                        c->op == HK_OP_AND    ? ~bit
                        : c->op == HK_OP_OR   ? bit
                        : c->op == HK_OP_PROD ? r | 1
                                              : r);
        else if (!is_float(c->dtype))
            set_real(c->dtype, in, i, c->op == HK_OP_PROD ? 1 : (double)(r % 4) - is_signed(c->dtype));
        else if (c->op == HK_OP_PROD)
            set_real(c->dtype, in, i, (r % 2 ? 1 : -1) * bounded_factor(c->seed, i, c->dim));
        else if (extreme)
            set_real(c->dtype, in, i, r % (2 * count) == 0 ? NAN : (double)(int32_t)(r >> 32) / 65536);
        else
            set_real(c->dtype, in, i, (double)(r % 9) - 4);
    }
}

/* ---- The plain loop ---- */

typedef struct {
    uint64_t integer;
    double real;
} number;

static number identity(hk_op op, hk_dtype dtype) {
    uint64_t ones = UINT64_MAX >> (64 - 8 * hk_dtype_bytes(dtype));
    switch (op) {
    case HK_OP_PROD: return (number){1, 1};
    case HK_OP_MIN: return (number){is_signed(dtype) ? ones >> 1 : ones, INFINITY};
    case HK_OP_MAX: return (number){is_signed(dtype) ? ~(ones >> 1) : 0, -INFINITY};
    case HK_OP_AND: return (number){UINT64_MAX, 0};
    default: return (number){0, 0};
    }
}

static number apply(hk_op op, hk_dtype dtype, number a, number b) {
    bool less = is_float(dtype)    ? a.real < b.real
                : is_signed(dtype) ? (int64_t)a.integer < (int64_t)b.integer
                                   : a.integer < b.integer;
    switch (op) {
    case HK_OP_PROD: return (number){a.integer * b.integer, a.real * b.real};
    case HK_OP_MIN:
    case HK_OP_MAX: return isnan(a.real) ? a : isnan(b.real) ? b : less == (op == HK_OP_MIN) ? a : b;
    case HK_OP_AND: return (number){a.integer & b.integer, 0};
    case HK_OP_OR: return (number){a.integer | b.integer, 0};
    case HK_OP_XOR: return (number){a.integer ^ b.integer, 0};
    default: return (number){a.integer + b.integer, a.real + b.real};
    }
}

static void expect(const scan_case *c, hk_dtype dtype, const void *out, size_t i, number wanted) {
    uint64_t stored = 0;
    if (is_float(dtype))
        set_real(dtype, &stored, 0, wanted.real);
    else
        set_integer(dtype, &stored, 0, wanted.integer);
    double got = get_real(dtype, out, i), rounded = get_real(dtype, &stored, 0);
    /* A mean may be rounded to float32 on its way to 16 bits. */
    double slack = c->op == HK_OP_MEAN && hk_dtype_bytes(dtype) == 2 ? fabs(rounded) / 128 : 0;
    if (is_float(dtype) ? got == rounded || fabs(got - rounded) <= slack || (isnan(got) && isnan(rounded))
                        : get_integer(dtype, out, i) == get_integer(dtype, &stored, 0))
        return;
    fail_msg("out[%zu] is %.17g, not %.17g: %s %s of %s to %s, n %zu, dim %zu, form %d, length %zu, exclusive %d, "
             "reverse %d, in place %d, shift %zu, seed %llu",
             i, got, rounded, hk_op_name(c->op), c->reduce ? "reduce" : "scan", hk_dtype_name(c->dtype),
             hk_dtype_name(dtype), c->n, c->dim, c->form, c->length, c->exclusive, c->reverse, c->in_place, c->shift,
             (unsigned long long)c->seed);
}

static void compare(const scan_case *c, hk_dtype dtype, const void *in, const void *out) {
    for (size_t s = 0; s < c->segments; s++)
        for (size_t column = 0; column < c->dim; column++) {
            size_t begin = (size_t)c->offsets[s], rows = (size_t)c->offsets[s + 1] - begin;
            number total = identity(c->op, dtype);
            for (size_t k = 0; k < rows; k++) {
                size_t i = (begin + (c->reverse ? rows - 1 - k : k)) * c->dim + column;
                number before = total, item = {0};
                if (is_float(dtype))
                    item.real = get_real(c->dtype, in, i);
                else
                    item.integer = get_integer(c->dtype, in, i);
                total = apply(c->op, dtype, total, item);
                if (!c->reduce) expect(c, dtype, out, i, c->exclusive ? before : total);
            }
            if (c->op == HK_OP_MEAN) total.real = rows ? total.real / (double)rows : NAN;
            if (c->reduce) expect(c, dtype, out, s * c->dim + column, total);
        }
}

/* ---- One case ---- */

static int64_t *make_offsets(scan_case *c) {
    if (c->form != WHOLE && c->form != LENGTH)
        return random_offsets(c->seed, c->n, c->length, c->form != HEADS, &c->segments);
    if (c->form == WHOLE) c->length = c->n;
    c->segments = c->form == WHOLE ? 1 : c->n / c->length;
    int64_t *offsets = malloc((c->segments + 1) * sizeof *offsets);
    for (size_t s = 0; s <= c->segments; s++) offsets[s] = (int64_t)(s * c->length);
    return offsets;
}

/* Uploads the offsets or heads, and names them in the options. Gives the allocation. */
static char *upload_marks(const scan_case *c, hk_scan_options *options) {
    if (c->form == LENGTH) options->length = c->length;
    if (c->form == WHOLE || c->form == LENGTH) return NULL;
    hk_dtype dtype = c->form == HEADS ? HK_UINT8 : c->form == OFFSETS32 ? HK_INT32 : HK_INT64;
    size_t count = c->shift + (c->form == HEADS ? c->n : c->segments + 1), each = hk_dtype_bytes(dtype);
    char *host = calloc(count + 1, each);
    for (size_t s = 0; s <= c->segments; s++)
        if (c->form == HEADS)
            set_integer(dtype, host, c->shift + (size_t)c->offsets[s], s ? 1u << s % 8 : c->seed % 2);
        else
            set_integer(dtype, host, c->shift + s, (uint64_t)c->offsets[s]);
    char *marks = test_upload(host, count * each);
    free(host);
    if (c->form == HEADS)
        options->heads = (uint8_t *)marks + c->shift;
    else
        options->offsets = marks + c->shift * each;
    options->segments = c->segments;
    options->int32_offsets = c->form == OFFSETS32;
    return marks;
}

void check_case(scan_case c) {
    c.dim = hk_max(c.dim, 1);
    int64_t *own_offsets = c.offsets ? NULL : make_offsets(&c);
    if (own_offsets) c.offsets = own_offsets;
    hk_scan_options options = {.size = sizeof options,
                               .op = c.op,
                               .out_dtype = c.out_dtype,
                               .dim = c.dim,
                               .exclusive = c.exclusive,
                               .reverse = c.reverse};
    hk_dtype out_dtype;
    assert_ok(hk_scan_out_dtype(c.dtype, &options, &out_dtype));
    size_t in_each = hk_dtype_bytes(c.dtype), out_each = hk_dtype_bytes(out_dtype);
    size_t in_start = c.shift * in_each, in_end = in_start + c.n * c.dim * in_each;
    size_t out_start = GUARD_BYTES + c.shift * out_each;
    size_t out_end = out_start + (c.reduce ? c.segments : c.n) * c.dim * out_each, out_size = out_end + GUARD_BYTES;
    bool in_place = c.in_place && !c.reduce && in_each == out_each;

    char *in = calloc(in_end + 1, 1), *out = memset(malloc(out_size), POISON, out_size);
    fill_input(&c, out_dtype, in + in_start);
    if (in_place) memcpy(out + out_start, in + in_start, in_end - in_start);
    char *marks = upload_marks(&c, &options), *device_in = test_upload(in, in_end),
         *device_out = test_upload(out, out_size);
    assert_ok((c.reduce ? hk_reduce : hk_scan)(in_place ? device_out + out_start : device_in + in_start, c.dtype, c.n,
                                               device_out + out_start, &options, test_queue.stream));
    assert_ok(hk_sync(test_queue.device, test_queue.stream));
    test_download(out, device_out, out_size);
    compare(&c, out_dtype, in + in_start, out + out_start);
    for (size_t i = 0; i < GUARD_BYTES; i++)
        assert_true((uint8_t)out[out_start - 1 - i] == POISON && (uint8_t)out[out_end + i] == POISON);

    test_release(marks);
    test_release(device_in);
    test_release(device_out);
    free(in);
    free(out);
    free(own_offsets);
}

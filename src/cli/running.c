#include "cli/running.h"

#include "base/dtype.h"
#include "base/shape.h"
#include "cli/print.h"
#include <math.h>

/* Integers go into `whole`, and floats into `real`. */
typedef struct {
    __int128 whole;
    double real;
    int64_t count;
} total;

static void take_real(total *t, hk_op op, double x) {
    if (isnan(x)) return;
    if (op != HK_OP_MIN && op != HK_OP_MAX)
        t->real += x;
    else if (op == HK_OP_MIN ? x < t->real : x > t->real)
        t->real = x;
    t->count++;
}

static void take_whole(total *t, hk_op op, __int128 x) {
    if (op != HK_OP_MIN && op != HK_OP_MAX)
        t->whole += x;
    else if (!t->count || (op == HK_OP_MIN ? x < t->whole : x > t->whole))
        t->whole = x;
    t->count++;
}

static void take(total *t, hk_op op, hk_dtype dtype, const void *rows, size_t i) {
    uint64_t wide = dtype == HK_BYTES ? 0 : hk_load_wide(dtype, rows, i);
    if (hk_dtype_is_float(dtype))
        take_real(t, op, hk_bits_double(wide));
    else
        take_whole(t, op, dtype == HK_UINT64 ? (__int128)wide : (int64_t)wide);
}

/* As hk_store_wide takes it. False if it does not fit. */
static bool value_of(const hk_running *running, const total *t, uint64_t *wide) {
    bool floats = hk_dtype_is_float(running->options->dtype);
    if (running->op == HK_OP_COUNT) {
        *wide = (uint64_t)t->count;
    } else if (running->op == HK_OP_MEAN) {
        *wide = hk_double_bits(t->count ? (floats ? t->real : (double)t->whole) / (double)t->count : NAN);
    } else if (floats) {
        *wide = hk_double_bits(t->real);
    } else {
        *wide = (uint64_t)t->whole;
        return t->whole == (running->dtype == HK_UINT64 ? (__int128)*wide : (int64_t)*wide);
    }
    return true;
}

hk_status hk_running_advance(hk_running *running, const void *rows, size_t *n) {
    size_t dim = hk_column_count(running->options), count = *n;
    total nothing = {.real = running->op == HK_OP_MIN ? INFINITY : running->op == HK_OP_MAX ? -INFINITY : 0};
    *n = 0;
    while (running->totals.size < dim * sizeof nothing)
        HK_TRY(hk_buffer_append(&running->totals, &nothing, sizeof nothing));
    HK_TRY(hk_buffer_resize(&running->values, count * dim * hk_dtype_bytes(running->dtype)));
    total *totals = (total *)running->totals.data;
    for (size_t i = 0; *n < count; ++*n) {
        for (size_t column = 0; column < dim; column++, i++) {
            uint64_t wide;
            char spare[HK_DEFAULT_NAME_BYTES];
            take(&totals[column], running->op, running->options->dtype, rows, i);
            if (!value_of(running, &totals[column], &wide))
                return hk_fail(HK_ELIMIT, "the running sum of %.60s does not fit in %s",
                               hk_column_name(running->options, column, spare), hk_dtype_name(running->dtype));
            hk_store_wide(running->dtype, running->values.data, i, wide);
        }
    }
    return HK_OK;
}

void hk_running_free(hk_running *running) {
    hk_buffer_free(&running->totals);
    hk_buffer_free(&running->values);
}

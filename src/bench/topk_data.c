#include "base/dtype.h"
#include "base/mix.h"
#include "bench/topk.h"
#include "device/threads.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { PIECE = 1 << 16, FEW_VALUES = 8, PERIOD = 1024, UNMASKED_ONE_IN = 100000, ONE_BITS = 0x3f800000 };

const char *hk_bench_input_prefix(hk_bench_input input) {
    static const char *const prefixes[HK_INPUTS] = {"",       "normal-", "packed-",   "ascending-",
                                                    "equal-", "few-",    "periodic-", "masked-"};
    return prefixes[input];
}

static float number_at(hk_bench_input input, size_t i, size_t length) {
    uint64_t random = hk_random_at(input, i);
    float uniform = (float)(random >> 40) * 0x1p-24f, other = (float)(random & 0xffffff) * 0x1p-24f;
    switch (input) {
    case HK_INPUT_NORMAL: return sqrtf(-2 * logf(1 - uniform)) * cosf(2 * (float)M_PI * other);
    case HK_INPUT_PACKED: return 128.6f + 0.1f * uniform;
    case HK_INPUT_ASCENDING: return hk_bits_float(ONE_BITS + (uint32_t)(i % length));
    case HK_INPUT_EQUAL: return 1;
    case HK_INPUT_FEW: return (float)(random % FEW_VALUES);
    case HK_INPUT_PERIODIC: return (float)(i % PERIOD);
    case HK_INPUT_MASKED: return random % UNMASKED_ONE_IN ? -INFINITY : uniform;
    default: return uniform;
    }
}

typedef struct {
    hk_bench_input input;
    float *data;
    size_t count, length;
} fill_job;

static void fill_piece(void *context, size_t piece) {
    const fill_job job = *(const fill_job *)context;
    for (size_t i = piece * PIECE; i < hk_min((piece + 1) * PIECE, job.count); i++)
        job.data[i] = number_at(job.input, i, job.length);
}

void hk_bench_input_fill(hk_bench_input input, float *data, size_t rows, size_t length) {
    hk_parallel(hk_ceil_div(rows * length, PIECE), fill_piece, &(fill_job){input, data, rows * length, length});
}

typedef struct {
    size_t worst;           /* The index of the worst result. */
    atomic_size_t no_worse; /* Elements of the row. */
} row_tally;

typedef struct {
    hk_bench_answer answer;
    row_tally *tallies;
    uint8_t *seen; /* A bit for each element, with rows padded to bytes. */
    atomic_bool wrong;
} check_job;

HK_HD double number_in(const hk_bench_answer *answer, const void *array, size_t i) {
    if (answer->dtype == HK_FLOAT32) return ((const float *)array)[i];
    uint64_t wide = hk_load_wide(answer->dtype, array, i);
    return hk_dtype_is_float(answer->dtype) ? hk_bits_double(wide) : (double)(int64_t)wide;
}

HK_HD bool no_worse(const hk_bench_answer *answer, size_t row, size_t i, size_t j) {
    double a = number_in(answer, answer->data, row * answer->length + i);
    double b = number_in(answer, answer->data, row * answer->length + j);
    return (a > b) | ((a == b) & (i <= j));
}

static void check_results(void *context, size_t row) {
    check_job *job = context;
    const hk_bench_answer *answer = &job->answer;
    uint8_t *seen = job->seen + row * hk_ceil_div(answer->length, 8);
    size_t *worst = &job->tallies[row].worst;
    for (size_t slot = row * answer->k; slot < (row + 1) * answer->k; slot++) {
        size_t i = (size_t)answer->indices[slot];
        if (i >= answer->length || seen[i / 8] >> i % 8 & 1 ||
            number_in(answer, answer->values, slot) != number_in(answer, answer->data, row * answer->length + i)) {
            job->wrong = true;
            return;
        }
        seen[i / 8] |= 1 << i % 8;
        if (slot == row * answer->k || no_worse(answer, row, *worst, i))
            *worst = i;
        else if (answer->sorted)
            job->wrong = true;
    }
}

static void count_piece(void *context, size_t task) {
    check_job *job = context;
    const hk_bench_answer answer = job->answer;
    size_t pieces = hk_ceil_div(answer.length, PIECE), row = task / pieces, first = task % pieces * PIECE, count = 0;
    size_t worst = job->tallies[row].worst;
    for (size_t i = first; i < hk_min(first + PIECE, answer.length); i++) count += no_worse(&answer, row, i, worst);
    job->tallies[row].no_worse += count;
}

/* k different elements are the best k if no other is as good as their worst. */
hk_status hk_bench_answer_check(const hk_bench_answer *answer, bool *right) {
    check_job job = {*answer, calloc(answer->rows, sizeof(row_tally)),
                     calloc(answer->rows, hk_ceil_div(answer->length, 8)), false};
    bool allocated = job.tallies && job.seen;
    if (allocated) {
        hk_parallel(answer->rows, check_results, &job);
        hk_parallel(answer->rows * hk_ceil_div(answer->length, PIECE), count_piece, &job);
        *right = !job.wrong;
        for (size_t row = 0; row < answer->rows; row++) *right &= job.tallies[row].no_worse == answer->k;
    }
    free(job.tallies);
    free(job.seen);
    return allocated ? HK_OK : hk_fail(HK_ENOMEM, "out of host memory");
}

typedef struct {
    const uint64_t *words;
    size_t count;
    _Atomic uint64_t *sink;
} read_job;

static void read_piece(void *context, size_t piece) {
    const read_job *job = context;
    uint64_t sum = 0;
    for (size_t i = piece * PIECE, end = hk_min(i + PIECE, job->count); i < end; i++) sum += job->words[i];
    *job->sink += sum;
}

static hk_status read_once(hk_queue queue, const void *data, size_t bytes, void *sink) {
    (void)queue;
    hk_parallel(hk_ceil_div(bytes / 8, PIECE), read_piece, &(read_job){data, bytes / 8, sink});
    return HK_OK;
}

const hk_bench_reader hk_bench_reader_cpu = {read_once};

/* The inputs of the top-k benchmark, the check of its answers, and its floor. */
#ifndef HK_BENCH_TOPK_H
#define HK_BENCH_TOPK_H

#include "device/device.h"

typedef enum {
    HK_INPUT_UNIFORM,
    HK_INPUT_NORMAL,
    HK_INPUT_PACKED,
    HK_INPUT_ASCENDING,
    HK_INPUT_EQUAL,
    HK_INPUT_FEW,
    HK_INPUT_PERIODIC,
    HK_INPUT_MASKED,
    HK_INPUTS
} hk_bench_input;

/* What a case's name begins with: "", "normal-" and so on. */
HK_EXTERN const char *hk_bench_input_prefix(hk_bench_input input);
HK_EXTERN void hk_bench_input_fill(hk_bench_input input, float *data, size_t rows, size_t length);

typedef struct {
    const void *data, *values;
    const int64_t *indices;
    hk_dtype dtype;
    size_t rows, length, k;
    bool sorted;
} hk_bench_answer;

/* Proves, by counting, that host arrays hold each row's largest k. The data has no NaN, and no integer past 2^53. */
HK_EXTERN hk_status hk_bench_answer_check(const hk_bench_answer *answer, bool *right);

/* Reads `bytes` of `data` once. It may write 8 bytes to `sink`, so that the reads are needed. */
typedef struct {
    hk_status (*read)(hk_queue queue, const void *data, size_t bytes, void *sink);
} hk_bench_reader;
HK_EXTERN const hk_bench_reader hk_bench_reader_cpu, hk_bench_reader_cuda;

#endif

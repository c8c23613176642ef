/* Continuing a scan: what came before an array is combined with each result of the array's own scan. */
#ifndef HK_SCAN_CARRY_H
#define HK_SCAN_CARRY_H

#include "scan/job.h"

/* Of two encoded words. */
HK_HD uint64_t hk_combine_encoded(hk_combiner combiner, hk_encoding encoding, uint64_t a, uint64_t b) {
    double x = hk_bits_double(a), y = hk_bits_double(b);
    switch (combiner) {
    case HK_COMBINE_ADD: return encoding.real ? hk_double_bits(x + y) : (a + b) & encoding.mask;
    case HK_COMBINE_MUL: return encoding.real ? hk_double_bits(HK_PRODUCT(x, y)) : a * b & encoding.mask;
    case HK_COMBINE_MIN: return encoding.real ? hk_double_bits(HK_MINIMUM(x, y)) : a < b ? a : b;
    case HK_COMBINE_AND: return a & b;
    default: return a ^ b;
    }
}

typedef struct {
    /* The job's out = carry op its in, where `carry` has an encoded word for each column, on the queue's device. */
    hk_status (*apply)(const hk_scan_job *job, const uint64_t *carry, hk_queue queue);
} hk_carry_backend;

HK_EXTERN const hk_carry_backend hk_carry_cpu, hk_carry_cuda;

#endif

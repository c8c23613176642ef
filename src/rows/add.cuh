/* A block adds to scattered rows: each thread names one, and all threads share the work, as in copy.cuh. */
#ifndef HK_ROWS_ADD_CUH
#define HK_ROWS_ADD_CUH

#include "rows/copy.cuh"

/* In a move's length, whose other bits are the caller's: the row is to start from zero. */
enum { HK_NEW_ROW = 1 };

/* The loads of several numbers are in flight before the first is looked at. */
template <typename Number, typename Terms, typename Finish>
HK_DEVICE void hk_add_numbers(const hk_moves *moves, unsigned count, hk_dtype dtype, unsigned numbers, Terms terms_of,
                              Finish finish) {
    enum { IN_FLIGHT = sizeof(Number) > 4 ? 2 : 4 };
    hk_cell step = hk_cell_at(HK_BLOCK, numbers);
    for (hk_cell at = hk_cell_at(threadIdx.x, numbers); at.row < count;) {
        Number olds[IN_FLIGHT], terms[IN_FLIGHT];
        hk_cell ahead = at;
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++, ahead = hk_cell_after(ahead, step, numbers)) {
            const Number *to = ahead.row < count ? (const Number *)moves->to[ahead.row] : NULL;
            bool acts = to || (ahead.row < count && moves->from[ahead.row]);
            olds[k] = to && !(moves->length[ahead.row] & HK_NEW_ROW) ? to[ahead.column] : 0;
            terms[k] = acts ? ((const Number *)terms_of(ahead.row))[ahead.column] : 0;
        }
#pragma unroll 1
        for (int k = 0; k < IN_FLIGHT && at.row < count; k++, at = hk_cell_after(at, step, numbers)) {
            Number old = olds[0], term = terms[0];
#pragma unroll
            for (int j = 1; j < IN_FLIGHT; j++) olds[j - 1] = olds[j], terms[j - 1] = terms[j];
            if (!moves->to[at.row] && !moves->from[at.row]) continue;
            finish(at, dtype, hk_add_wide(dtype, hk_load_wide(dtype, &old, 0), hk_load_wide(dtype, &term, 0)));
        }
    }
}

/* For each number of the first `count` moves that have a `to` or a `from`, calls finish(cell, dtype, sum), with the
 * wide sum of that number in `to`, if any, and in the row at terms_of(move). A barrier must come before and after. */
template <typename Terms, typename Finish>
HK_DEVICE void hk_block_add_rows(const hk_moves *moves, unsigned count, const hk_shape *shape, Terms terms_of,
                                 Finish finish) {
    unsigned numbers = shape->numbers;
    switch (shape->dtype) {
    case HK_UINT8: return hk_add_numbers<uint8_t>(moves, count, HK_UINT8, numbers, terms_of, finish);
    case HK_FLOAT16: return hk_add_numbers<uint16_t>(moves, count, HK_FLOAT16, numbers, terms_of, finish);
    case HK_BFLOAT16: return hk_add_numbers<uint16_t>(moves, count, HK_BFLOAT16, numbers, terms_of, finish);
    case HK_FLOAT32: return hk_add_numbers<float>(moves, count, HK_FLOAT32, numbers, terms_of, finish);
    case HK_FLOAT64: return hk_add_numbers<uint64_t>(moves, count, HK_FLOAT64, numbers, terms_of, finish);
    case HK_INT32:
    case HK_UINT32: return hk_add_numbers<uint32_t>(moves, count, HK_UINT32, numbers, terms_of, finish);
    default: return hk_add_numbers<uint64_t>(moves, count, HK_UINT64, numbers, terms_of, finish);
    }
}

#endif

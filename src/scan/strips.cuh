/* Where segments end, as a word of bits for each strip of 64 rows. */
#ifndef HK_SCAN_STRIPS_CUH
#define HK_SCAN_STRIPS_CUH

#include "scan/combine.cuh"

enum { THREADS = 256, STRIP = HK_STRIP_ROWS };

static unsigned grid_for(size_t threads) { return (unsigned)hk_min(hk_ceil_div(hk_max(threads, 1), THREADS), 1 << 30); }

#define FOR_EACH_THREAD(i, count) \
    for (size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (size_t)gridDim.x * THREADS)

/* Also counts each strip's cuts, if there are `counts`. */
static __global__ void cuts_kernel(hk_segments segments, bool reverse, uint64_t *cuts, size_t *counts) {
    FOR_EACH_THREAD(strip, hk_ceil_div(segments.rows, STRIP)) {
        size_t first = strip * STRIP, limit = hk_min(first + STRIP, segments.rows);
        uint64_t bits = 0;
        if (segments.heads) {
            for (size_t row = first; row < limit; row++)
                bits |= (uint64_t)hk_heads_cut_at(&segments, reverse, row + 1) << (row - first);
        } else if (segments.count) {
            size_t segment = hk_segment_at(&segments, reverse, first, 0);
            for (size_t row = first, end; (end = hk_segment_end(&segments, reverse, segment)) > row && end <= limit;
                 row = end) {
                bits |= (uint64_t)1 << (end - 1 - first);
                segment = hk_segment_at(&segments, reverse, end, segment + 1);
            }
        }
        cuts[strip] = bits;
        if (counts) counts[strip] = __popcll(bits);
    }
}

#endif

/* Which offsets concern a tile. */
#ifndef HK_SCAN_SEARCH_CUH
#define HK_SCAN_SEARCH_CUH

#include "scan/tile.cuh"

typedef struct {
    size_t first, end;
} index_range;

/* By a whole warp: a few offsets before which all are below `row`, and after which none is. The answer rises with
 * `row` even if the offsets are wrong, so the tiles between them check every offset, and few twice. */
HK_DEVICE index_range bracket_offsets(const hk_segments &segments, size_t row) {
    enum { FEW = 128 };
    index_range range = {0, segments.count + 1};
    while (range.end - range.first > FEW) {
        size_t step = (range.end - range.first + 31) / 32, probe = range.first + (lane_index() + 1) * step - 1;
        unsigned below =
            __popc(__ballot_sync(HK_ALL_LANES, probe < range.end && hk_stored_offset(&segments, probe) < row));
        range.first += below * step;
        range.end = hk_min(range.end, range.first + step);
    }
    return range;
}

/* By the whole block, with a barrier: a range that includes every offset from `start` to `end`, and that one. */
HK_DEVICE index_range find_offsets(const hk_segments &segments, size_t start, size_t end, uint32_t *fault) {
    __shared__ index_range found;
    unsigned warp = warp_index();
    if (warp < 2) {
        index_range range = bracket_offsets(segments, warp ? end + 1 : start);
        if (threadIdx.x == 0) found.first = range.first;
        if (threadIdx.x == 32) found.end = end < segments.rows ? range.end : segments.count + 1;
    }
    if (blockIdx.x == 0 && threadIdx.x == 64 && !hk_offsets_span_input(&segments)) *fault = HK_FAULT_OFFSETS;
    __syncthreads();
    return found;
}

#endif

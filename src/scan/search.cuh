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
        size_t step = (range.end - range.first + 31) / 32, probe = range.first + (hk_lane() + 1) * step - 1;
        unsigned below =
            __popc(__ballot_sync(HK_ALL_LANES, probe < range.end && hk_stored_offset(&segments, probe) < row));
        range.first += below * step;
        range.end = hk_min(range.end, range.first + step);
    }
    return range;
}

/* Work is split by elements, so a long run of empty segments would fall to one tile. Instead, segments come in batches,
 * and block i sees to batch i if it is hollow, which is if it ends where it starts. */
enum { BATCH_SEGMENTS = 8192 };

HK_DEVICE bool is_hollow(const hk_segments &segments, size_t batch) {
    size_t first = batch * BATCH_SEGMENTS, end = first + BATCH_SEGMENTS;
    return end <= segments.count && hk_stored_offset(&segments, first) == hk_stored_offset(&segments, end);
}

/* By a whole warp: takes a stretch off the front of `rest`, after any hollow batches there. */
HK_DEVICE index_range take_stretch(const hk_segments &segments, index_range *rest) {
    index_range stretch = *rest;
    if (rest->end - rest->first > 2 * BATCH_SEGMENTS) {
        size_t batch = rest->first / BATCH_SEGMENTS;
        unsigned hollow = __clz(~__brev(__ballot_sync(HK_ALL_LANES, is_hollow(segments, batch + hk_lane()))));
        stretch.end = hk_min((batch + max(hollow, 1)) * BATCH_SEGMENTS, rest->end);
        if (hollow) stretch.first = stretch.end;
    }
    rest->first = stretch.end;
    return stretch;
}

/* By the whole block, with a barrier: a range that includes every offset from `start` to `end`, and that one. Meanwhile
 * the other warps check the block's batch if it is hollow, and call write_empty(segment) for each of its segments. */
template <typename WriteEmpty>
HK_DEVICE index_range find_offsets(const hk_segments &segments, size_t start, size_t end, uint32_t *fault,
                                   WriteEmpty write_empty) {
    enum { SEARCHING = 64 };
    __shared__ index_range found;
    unsigned warp = warp_index();
    if (warp < SEARCHING / 32) {
        index_range range = bracket_offsets(segments, warp ? end + 1 : start);
        if (threadIdx.x == 0) found.first = range.first;
        if (threadIdx.x == 32) found.end = end < segments.rows ? range.end : segments.count + 1;
    } else if (is_hollow(segments, blockIdx.x)) {
        const size_t first = (size_t)blockIdx.x * BATCH_SEGMENTS, offset = hk_stored_offset(&segments, first);
        bool differs = false;
#pragma unroll 4
        for (unsigned i = threadIdx.x - SEARCHING; i < BATCH_SEGMENTS; i += THREADS - SEARCHING)
            differs |= hk_stored_offset(&segments, first + i) != offset;
        if (differs) *fault = HK_FAULT_OFFSETS;
        for (unsigned i = threadIdx.x - SEARCHING; i < BATCH_SEGMENTS; i += THREADS - SEARCHING) write_empty(first + i);
    }
    if (blockIdx.x == 0 && threadIdx.x == SEARCHING && !hk_offsets_span_input(&segments)) *fault = HK_FAULT_OFFSETS;
    __syncthreads();
    return found;
}

#endif

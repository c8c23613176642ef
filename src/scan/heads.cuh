/* Turns any form of segments into one bit for each element of a tile, set where a segment starts in scan order. */
#ifndef HK_SCAN_HEADS_CUH
#define HK_SCAN_HEADS_CUH

#include "scan/search.cuh"

template <typename T> constexpr unsigned WORD_ITEMS = ROW_ITEMS<T> < 32 ? ROW_ITEMS<T> : 32;
template <typename T> constexpr unsigned ROW_WORDS = ROW_ITEMS<T> / WORD_ITEMS<T>;

/* By word, then by row, which is free of bank conflicts. */
template <typename T> struct tile_heads { unsigned words[ROW_WORDS<T>][THREADS]; };

/* `pattern` has a bit at each multiple of the length. */
template <typename T>
HK_DEVICE void mark_length(const hk_scan_job &job, unsigned pattern, size_t start, tile_heads<T> *heads) {
    size_t length = job.segments.length, row = threadIdx.x * ROW_ITEMS<T>;
    size_t past = (job.reverse ? start + TILE_ITEMS<T> - row : start + row) % length;
    size_t ahead = job.reverse || !past ? past : length - past;
#pragma unroll
    for (unsigned w = 0; w < ROW_WORDS<T>; w++) {
        unsigned word = ahead < WORD_ITEMS<T> ? pattern << ahead & ~0u >> (32 - WORD_ITEMS<T>) : 0;
        heads->words[w][threadIdx.x] = word;
        ahead += (word ? 31 - __clz(word) - ahead + length : 0) - WORD_ITEMS<T>;
    }
}

/* A bit for each byte that is not 0. */
HK_DEVICE unsigned flag_bits(unsigned bytes) {
    return ((((bytes & 0x7f7f7f7f) + 0x7f7f7f7f) | bytes) & 0x80808080) * 0x204081 >> 28;
}

/* The heads of COUNT elements from `first`, a multiple of 16. The end of the array counts as one. */
template <unsigned COUNT> HK_DEVICE unsigned read_flags(const hk_segments &segments, size_t first) {
    unsigned word = 0;
    if (first + COUNT <= segments.rows && (uintptr_t)segments.heads % sizeof(uint4) == 0) {
#pragma unroll
        for (unsigned i = 0; i < COUNT; i += sizeof(uint4)) {
            uint4 v = __ldg((const uint4 *)(hk_heads(&segments) + first + i));
            word |= (flag_bits(v.x) | flag_bits(v.y) << 4 | flag_bits(v.z) << 8 | flag_bits(v.w) << 12) << i;
        }
    } else {
#pragma unroll 4
        for (unsigned i = 0; i < COUNT; i++)
            word |= (unsigned)(first + i >= segments.rows || hk_heads(&segments)[first + i]) << i;
    }
    return word;
}

template <typename T> HK_DEVICE void mark_flags(const hk_scan_job &job, size_t start, tile_heads<T> *heads) {
    constexpr unsigned COUNT = WORD_ITEMS<T>;
#pragma unroll 1
    for (unsigned w = 0; w < ROW_WORDS<T>; w++) {
        unsigned at = threadIdx.x * ROW_ITEMS<T> + w * COUNT;
        size_t first = start + (job.reverse ? TILE_ITEMS<T> - COUNT - at : at);
        unsigned word = read_flags<COUNT>(job.segments, first);
        /* In reverse a segment starts at the element before a head. */
        if (job.reverse)
            word = __brev(word >> 1) >> (32 - COUNT) |
                   (first + COUNT >= job.segments.rows || hk_heads(&job.segments)[first + COUNT]);
        heads->words[w][threadIdx.x] = word;
    }
}

/* A thread takes a run of offsets, and merges those that share a word, since atomics on one word take turns. */
template <typename T, typename Offset>
HK_DEVICE bool mark_offset_runs(const hk_scan_job &job, index_range range, size_t start, tile_heads<T> *heads) {
    enum { RUN = 4 };
    const size_t origin = start + job.reverse; /* In reverse a segment starts at the element before an offset. */
    const unsigned mirror = job.reverse ? TILE_ITEMS<T> - 1 : 0;
    bool falls = false;
#pragma unroll 1
    for (size_t i = range.first + threadIdx.x * RUN; i < range.end; i += THREADS * RUN) {
        const Offset *stored = (const Offset *)job.segments.offsets + i;
        unsigned last = (unsigned)hk_min(RUN, job.segments.count - i), bits = 0;
        Offset offsets[RUN + 1];
#pragma unroll
        for (unsigned k = 0; k <= RUN; k++) offsets[k] = k <= last ? __ldg(stored + k) : (Offset)job.segments.rows;
#pragma unroll
        for (unsigned k = 0; k < RUN; k++) {
            falls |= offsets[k] > offsets[k + 1];
            size_t here = (size_t)offsets[k] - origin, next = (size_t)offsets[k + 1] - origin;
            unsigned at = (unsigned)here ^ mirror, word = at / WORD_ITEMS<T>;
            bits |= 1u << at % WORD_ITEMS<T>;
            if (k + 1 < RUN && (here ^ next) < WORD_ITEMS<T>) continue;
            if (here < TILE_ITEMS<T>) atomicOr(&heads->words[word % ROW_WORDS<T>][word / ROW_WORDS<T>], bits);
            bits = 0;
        }
    }
    return falls;
}

template <typename T>
HK_DEVICE void mark_offsets(const hk_scan_job &job, size_t start, tile_heads<T> *heads, uint32_t *fault) {
    for (unsigned w = 0; w < ROW_WORDS<T>; w++) heads->words[w][threadIdx.x] = 0;
    index_range rest = find_offsets(job.segments, start, start + TILE_ITEMS<T>, fault, [](size_t) {});
#pragma unroll 1
    while (rest.first < rest.end) {
        index_range range = take_stretch(job.segments, &rest);
        if (job.segments.int32_offsets ? mark_offset_runs<T, int32_t>(job, range, start, heads)
                                       : mark_offset_runs<T, int64_t>(job, range, start, heads))
            *fault = HK_FAULT_OFFSETS;
    }
    __syncthreads();
}

#endif

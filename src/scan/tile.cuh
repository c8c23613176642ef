/* A tile in shared memory, and how it gets there and back.
 *
 * A thread works on one row of 128 consecutive bytes, while global memory wants a warp to move 512 consecutive bytes.
 * Both go 16 bytes, a chunk, at a time, and shared memory serves eight such accesses at once if they fall in different
 * columns. Keeping chunk c of row r in column c ^ (r % 8) gives that both ways, with no padding:
 *
 *     row 0 | 0 1 2 3 4 5 6 7 |
 *     row 1 | 1 0 3 2 5 4 7 6 |
 *     row 2 | 2 3 0 1 6 7 4 5 |
 *
 * Each warp moves its own 32 rows, its span. Tiles are counted from the array's start, not from an aligned address, so
 * that results do not depend on the address. A reverse scan mirrors them, and its first tile is the ragged one. */
#ifndef HK_SCAN_TILE_CUH
#define HK_SCAN_TILE_CUH

#include "scan/combine.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifndef TILE_THREADS
#define TILE_THREADS 256
#endif
enum { THREADS = TILE_THREADS, WARPS = THREADS / 32, ROW_CHUNKS = 8, SPAN_CHUNKS = 32 * ROW_CHUNKS };

template <typename T> constexpr unsigned CHUNK_ITEMS = sizeof(uint4) / sizeof(T);
template <typename T> constexpr unsigned ROW_ITEMS = ROW_CHUNKS *CHUNK_ITEMS<T>;
template <typename T> constexpr unsigned SPAN_ITEMS = 32 * ROW_ITEMS<T>;
template <typename T> constexpr unsigned TILE_ITEMS = THREADS *ROW_ITEMS<T>;

template <typename T> struct alignas(16) chunk { T items[CHUNK_ITEMS<T>]; };

HK_DEVICE unsigned swizzle(unsigned chunk_index) { return chunk_index ^ (chunk_index / ROW_CHUNKS % 8); }

/* Element i of a tile, or of a span; `mirror` is SPAN_CHUNKS - 1 to take a span's chunks from its end. */
template <typename T> HK_DEVICE T *item_at(uint4 *chunks, unsigned i, unsigned mirror = 0) {
    return (T *)(chunks + swizzle(i / CHUNK_ITEMS<T> ^ mirror)) + i % CHUNK_ITEMS<T>;
}

template <typename T> HK_DEVICE chunk<T> read_chunk(const uint4 *slot) {
    uint4 bits = *slot;
    chunk<T> items;
    memcpy((void *)&items, &bits, sizeof bits);
    return items;
}

template <typename T> HK_DEVICE void write_chunk(uint4 *slot, chunk<T> items) {
    uint4 bits;
    memcpy(&bits, &items, sizeof bits);
    *slot = bits;
}

template <typename To, typename From> HK_DEVICE To convert(From value) {
    if constexpr (sizeof(From) == 2 || sizeof(To) == 2)
        return (To)(float)value;
    else
        return (To)value;
}

typedef struct {
    uint4 *chunks;
    size_t first;   /* element of the array */
    unsigned count; /* elements that the array has there. The rest hold anything, and a head cuts them off. */
    unsigned mirror;
} span;

template <typename T> HK_DEVICE span span_of(const hk_scan_job &job, uint4 *tile, size_t tile_start) {
    unsigned warp = threadIdx.x / 32;
    size_t first = tile_start + (job.reverse ? WARPS - 1 - warp : warp) * SPAN_ITEMS<T>, rows = job.segments.rows;
    return {tile + warp * SPAN_CHUNKS, first, (unsigned)hk_min(rows - hk_min(rows, first), SPAN_ITEMS<T>),
            job.reverse ? SPAN_CHUNKS - 1u : 0};
}

template <typename T, typename From> HK_DEVICE void load_items(const void *array, span own) {
    enum { BATCH = sizeof(From) == 8 ? 4 : 8 };
    if constexpr (sizeof(From) <= sizeof(T)) {
        const From *in = (const From *)array + own.first;
#pragma unroll 1
        for (unsigned i = threadIdx.x % 32; i < own.count; i += 32 * BATCH) {
            From items[BATCH];
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++) items[k] = in[min(i + 32 * k, own.count - 1)];
#pragma unroll
            for (unsigned k = 0; k < BATCH; k++) *item_at<T>(own.chunks, i + 32 * k, own.mirror) = convert<T>(items[k]);
        }
    }
}

/* For input that is of a narrower dtype, or not aligned to 16 bytes. */
template <typename T, typename A> HK_DEVICE void load_converted(const hk_scan_job &job, bool same_dtype, span own) {
    if (same_dtype) return load_items<T, T>(job.in, own);
    if constexpr (sizeof(T) == 8) {
        if (job.in_dtype == HK_INT32) return load_items<T, int32_t>(job.in, own);
        if (job.in_dtype == HK_UINT32) return load_items<T, uint32_t>(job.in, own);
    }
    if constexpr (is_real<A> && sizeof(T) == 8) {
        if (job.in_dtype == HK_INT64) return load_items<T, int64_t>(job.in, own);
        if (job.in_dtype == HK_UINT64) return load_items<T, uint64_t>(job.in, own);
        if (job.in_dtype == HK_FLOAT32) return load_items<T, float>(job.in, own);
    }
    if constexpr (is_real<A> && sizeof(T) >= 4) {
        if (job.in_dtype == HK_FLOAT16) return load_items<T, __half>(job.in, own);
        if (job.in_dtype == HK_BFLOAT16) return load_items<T, __nv_bfloat16>(job.in, own);
    }
    if constexpr (sizeof(T) > 1) load_items<T, uint8_t>(job.in, own);
}

/* The copy passes through no register, so a multiprocessor can have all of its shared memory in flight. */
template <typename T, typename A> HK_DEVICE void start_load(const hk_scan_job &job, bool same_dtype, span own) {
    if (!same_dtype || (uintptr_t)job.in % sizeof(uint4)) return load_converted<T, A>(job, same_dtype, own);
    const uint4 *in = (const uint4 *)((const T *)job.in + own.first);
#pragma unroll
    for (unsigned k = 0; k < ROW_CHUNKS; k++) {
        unsigned i = 32 * k + threadIdx.x % 32;
        int bytes = min((int)(own.count * sizeof(T) - i * sizeof(uint4)), (int)sizeof(uint4));
        unsigned slot = (unsigned)__cvta_generic_to_shared(own.chunks + swizzle(i ^ own.mirror));
        if (bytes > 0)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(slot), "l"(in + i), "r"(bytes)
                         : "memory");
    }
}

HK_DEVICE void finish_load(void) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
}

/* Goes between the array's form and the combiner's, either way, in the thread's row: flips bits, and in a reverse scan
 * mirrors each chunk. So the loops in between know of neither. `flip` is repeated to fill 64 bits. */
template <typename T> HK_DEVICE void twist_row(uint4 *tile, uint64_t flip, bool reverse) {
    if (!flip && !reverse) return;
    unsigned low = (unsigned)flip, high = (unsigned)(flip >> 32);
    unsigned order = sizeof(T) == 1 ? 0x0123 : sizeof(T) == 2 ? 0x1032 : 0x3210;
#pragma unroll 2
    for (unsigned k = 0; k < ROW_CHUNKS; k++) {
        uint4 *slot = tile + swizzle(threadIdx.x * ROW_CHUNKS + k), v = *slot;
        if (reverse && sizeof(T) == 8) v = {v.z, v.w, v.x, v.y};
        if (reverse && sizeof(T) < 8)
            v = {__byte_perm(v.w, 0, order), __byte_perm(v.z, 0, order), __byte_perm(v.y, 0, order),
                 __byte_perm(v.x, 0, order)};
        *slot = {v.x ^ low, v.y ^ high, v.z ^ low, v.w ^ high};
    }
}

template <typename T> HK_DEVICE void store_span(const hk_scan_job &job, span own) {
    T *out = (T *)job.out + own.first;
    unsigned whole_chunks = (uintptr_t)job.out % sizeof(uint4) ? 0 : own.count / CHUNK_ITEMS<T>;
    __syncwarp();
#pragma unroll
    for (unsigned k = 0; k < ROW_CHUNKS; k++) {
        unsigned i = 32 * k + threadIdx.x % 32;
#if STREAM_STORES
        if (i < whole_chunks) __stcs((uint4 *)out + i, own.chunks[swizzle(i ^ own.mirror)]);
#else
        if (i < whole_chunks) ((uint4 *)out)[i] = own.chunks[swizzle(i ^ own.mirror)];
#endif
    }
#pragma unroll 2
    for (unsigned i = whole_chunks * CHUNK_ITEMS<T> + threadIdx.x % 32; i < own.count; i += 32)
        out[i] = *item_at<T>(own.chunks, i, own.mirror);
}

#endif

/* A tile in shared memory, and how it gets there and back.
 *
 * A thread works on one row of 128 consecutive bytes, 16 bytes (a chunk) at a time. Shared memory serves eight such
 * accesses at once if they fall in different columns. Keeping chunk c of row r in column c ^ (r % 8) gives that both
 * down the rows and along them, with no padding:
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
template <typename T> constexpr unsigned ROW_ITEMS = (ROW_CHUNKS * CHUNK_ITEMS<T>);
template <typename T> constexpr unsigned SPAN_ITEMS = 32 * ROW_ITEMS<T>;
template <typename T> constexpr unsigned TILE_ITEMS = (THREADS * ROW_ITEMS<T>);

typedef struct {
    alignas(128) uint4 chunks[THREADS * ROW_CHUNKS];
    uint64_t arrivals[WARPS]; /* An mbarrier for each span's copy. */
} shared_tile;

/* The shuffle shows the compiler that a warp's lanes agree, which spares the code for their parting. */
HK_DEVICE unsigned warp_index(void) { return __shfl_sync(HK_ALL_LANES, threadIdx.x / 32, 0); }
HK_DEVICE unsigned lane_index(void) { return threadIdx.x % 32; }

/* ---- Rows ---- */

template <typename T> struct alignas(16) chunk {
    T items[CHUNK_ITEMS<T>];
};

/* Byte `at` of a row. */
HK_DEVICE char *row_byte(shared_tile *tile, unsigned row, unsigned at) {
    return (char *)tile->chunks + ((row * ROW_CHUNKS + row % 8) * (unsigned)sizeof(uint4) ^ at);
}

template <typename T> HK_DEVICE T read_item(shared_tile *tile, unsigned row, unsigned i) {
    return *(const T *)row_byte(tile, row, i * sizeof(T));
}

/* The chunk that starts at item i. */
template <typename T> HK_DEVICE chunk<T> read_chunk(shared_tile *tile, unsigned row, unsigned i) {
    uint4 bits = *(const uint4 *)row_byte(tile, row, i * sizeof(T));
    chunk<T> items;
    memcpy((void *)&items, &bits, sizeof bits);
    return items;
}

template <typename T> HK_DEVICE void write_chunk(shared_tile *tile, unsigned row, unsigned i, chunk<T> items) {
    uint4 bits;
    memcpy(&bits, &items, sizeof bits);
    *(uint4 *)row_byte(tile, row, i * sizeof(T)) = bits;
}

template <typename To, typename From> HK_DEVICE To convert(From value) {
    if constexpr (sizeof(From) == 2 || sizeof(To) == 2)
        return (To)(float)value;
    else
        return (To)value;
}

/* ---- Spans ---- */

typedef struct {
    uint4 *chunks;
    uint64_t *arrival;
    size_t first;   /* element of the array */
    unsigned count; /* elements that the array has there. The rest hold anything, and lie in no segment. */
} span;

template <typename T> HK_DEVICE span span_of(const hk_scan_job &job, shared_tile *tile, size_t tile_start) {
    unsigned warp = warp_index();
    size_t first = tile_start + (job.reverse ? WARPS - 1 - warp : warp) * SPAN_ITEMS<T>, rows = job.segments.rows;
    return {tile->chunks + warp * SPAN_CHUNKS, tile->arrivals + warp, first,
            (unsigned)hk_min(rows - hk_min(rows, first), SPAN_ITEMS<T>)};
}

HK_DEVICE unsigned shared_address(const void *pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

#ifndef BULK_LOAD
#define BULK_LOAD 1
#endif
#ifndef BULK_STORE
#define BULK_STORE 1
#endif
/* These copies pass through no register, so a multiprocessor can have all of its shared memory in flight. From sm_90
 * on they bypass the L1 cache too, where the small loads of searches and polls would queue behind them. */
HK_DEVICE void start_copy_in(span own, const uint4 *from, unsigned chunks) {
#if __CUDA_ARCH__ >= 900 && BULK_LOAD
    unsigned arrival = shared_address(own.arrival), bytes = chunks * sizeof(uint4);
    if (lane_index() != 0) return;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrival),
                 "r"(bytes)
                 : "memory");
    if (bytes)
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(own.chunks)),
                     "l"(from), "r"(bytes), "r"(arrival)
                     : "memory");
#else
#pragma unroll
    for (unsigned k = 0, i = lane_index(); k < ROW_CHUNKS; k++, i += 32)
        if (i < chunks)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(own.chunks + i)), "l"(from + i)
                         : "memory");
#endif
}

HK_DEVICE void finish_copy_in(span own) {
#if __CUDA_ARCH__ >= 900 && BULK_LOAD
    __syncwarp();
    for (unsigned arrived = 0; !arrived;)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                     : "=r"(arrived)
                     : "r"(shared_address(own.arrival))
                     : "memory");
#else
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncwarp();
}

HK_DEVICE void copy_out(span own, uint4 *to, unsigned chunks) {
#if __CUDA_ARCH__ >= 900 && BULK_STORE
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane_index() == 0 && chunks)
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(to),
                     "r"(shared_address(own.chunks)), "r"(chunks * (unsigned)sizeof(uint4))
                     : "memory");
#else
    __syncwarp();
#pragma unroll
    for (unsigned k = 0, i = lane_index(); k < ROW_CHUNKS; k++, i += 32)
        if (i < chunks) to[i] = own.chunks[i];
#endif
}

template <typename T, typename From> HK_DEVICE void load_items(const void *array, span own, unsigned first) {
    enum { BATCH = sizeof(From) == 8 ? 8 : 16 };
    const From *in = (const From *)array + own.first;
#pragma unroll 1
    for (unsigned i = first + lane_index(); i < own.count; i += 32 * BATCH) {
        From items[BATCH] = {};
#pragma unroll
        for (int k = 0; k < BATCH; k++)
            if (32 * k < (int)(own.count - i)) items[k] = (in + i)[32 * k];
#pragma unroll
        for (int k = 0; k < BATCH; k++)
            if (32 * k < (int)(own.count - i)) ((T *)own.chunks + i)[32 * k] = convert<T>(items[k]);
    }
}

/* Whole chunks of the tile's own dtype, if they are aligned, are copied; the rest is loaded item by item. */
template <typename T, typename A> HK_DEVICE void start_load(const hk_scan_job &job, span own) {
    bool same_dtype = job.in_dtype == job.out_dtype;
    unsigned chunks = same_dtype && (uintptr_t)job.in % sizeof(uint4) == 0 ? own.count / CHUNK_ITEMS<T> : 0;
    start_copy_in(own, (const uint4 *)((const char *)job.in + own.first * job.in_bytes), chunks);
    if (chunks * CHUNK_ITEMS<T> == own.count) return;
    if (same_dtype) return load_items<T, T>(job.in, own, chunks * CHUNK_ITEMS<T>);
    if constexpr (sizeof(T) == 8) {
        if (job.in_dtype == HK_INT32) return load_items<T, int32_t>(job.in, own, 0);
        if (job.in_dtype == HK_UINT32) return load_items<T, uint32_t>(job.in, own, 0);
    }
    if constexpr (is_real<A> && sizeof(T) == 8) {
        if (job.in_dtype == HK_INT64) return load_items<T, int64_t>(job.in, own, 0);
        if (job.in_dtype == HK_UINT64) return load_items<T, uint64_t>(job.in, own, 0);
        if (job.in_dtype == HK_FLOAT32) return load_items<T, float>(job.in, own, 0);
    }
    if constexpr (is_real<A> && sizeof(T) >= 4) {
        if (job.in_dtype == HK_FLOAT16) return load_items<T, __half>(job.in, own, 0);
        if (job.in_dtype == HK_BFLOAT16) return load_items<T, __nv_bfloat16>(job.in, own, 0);
    }
    if constexpr (sizeof(T) > 1) load_items<T, uint8_t>(job.in, own, 0);
}

template <typename T> HK_DEVICE uint4 twist(uint4 v, uint64_t flip, bool reverse) {
    unsigned order = sizeof(T) == 1 ? 0x0123 : sizeof(T) == 2 ? 0x1032 : 0x3210;
    if (reverse && sizeof(T) == 8) v = {v.z, v.w, v.x, v.y};
    if (reverse && sizeof(T) < 8)
        v = {__byte_perm(v.w, 0, order), __byte_perm(v.z, 0, order), __byte_perm(v.y, 0, order),
             __byte_perm(v.x, 0, order)};
    unsigned low = (unsigned)flip, high = (unsigned)(flip >> 32);
    return {v.x ^ low, v.y ^ high, v.z ^ low, v.w ^ high};
}

/* Goes from the array's order to rows, or back. On the way it flips bits and mirrors a reverse scan, so that the loops
 * over rows know of neither. A step moves four rows from each end, which only trade places among themselves. */
template <typename T> HK_DEVICE void arrange_as(span own, bool into_rows, uint64_t flip, bool reverse) {
#pragma unroll
    for (unsigned k = 0; k < ROW_CHUNKS / 2; k++) {
        uint4 *from[2], *to[2], moved[2];
#pragma unroll
        for (unsigned end = 0; end < 2; end++) {
            unsigned step = end ? ROW_CHUNKS - 1 - k : k, lane = lane_index();
            uint4 *in_row = own.chunks + 32 * step + (lane ^ (lane / ROW_CHUNKS + step % 2 * 4));
            uint4 *in_order = own.chunks + (reverse ? SPAN_CHUNKS - 1 - 32 * step - lane : 32 * step + lane);
            from[end] = into_rows ? in_order : in_row;
            to[end] = into_rows ? in_row : in_order;
            moved[end] = twist<T>(*from[end], flip, reverse);
        }
        __syncwarp();
        *to[0] = moved[0];
        *to[1] = moved[1];
    }
    __syncwarp();
}

/* `flip` is repeated to fill 64 bits. */
template <typename T> HK_DEVICE void arrange(span own, bool into_rows, uint64_t flip, bool reverse) {
    if (reverse)
        arrange_as<T>(own, into_rows, flip, true);
    else if (flip)
        arrange_as<T>(own, into_rows, flip, false);
    else
        arrange_as<T>(own, into_rows, 0, false);
}

template <typename T> HK_DEVICE void finish_load(span own, uint64_t flip, bool reverse) {
    finish_copy_in(own);
    arrange<T>(own, true, flip, reverse);
}

template <typename T> HK_DEVICE void store_span(const hk_scan_job &job, span own, uint64_t flip) {
    T *out = (T *)job.out + own.first;
    unsigned chunks = (uintptr_t)job.out % sizeof(uint4) ? 0 : own.count / CHUNK_ITEMS<T>;
    __syncwarp();
    arrange<T>(own, false, flip, job.reverse);
#pragma unroll 2
    for (unsigned i = chunks * CHUNK_ITEMS<T> + lane_index(); i < own.count; i += 32) out[i] = ((T *)own.chunks)[i];
    copy_out(own, (uint4 *)out, chunks);
}

#endif

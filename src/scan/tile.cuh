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

#include "device/block.cuh"
#include "scan/combine.cuh"

#include <cuda.h>

enum { THREADS = 256, WARPS = THREADS / 32, ROW_CHUNKS = 8, SPAN_CHUNKS = 32 * ROW_CHUNKS };

template <typename T> constexpr unsigned CHUNK_ITEMS = sizeof(uint4) / sizeof(T);
template <typename T> constexpr unsigned ROW_ITEMS = (ROW_CHUNKS * CHUNK_ITEMS<T>);
template <typename T> constexpr unsigned SPAN_ITEMS = 32 * ROW_ITEMS<T>;
template <typename T> constexpr unsigned TILE_ITEMS = (THREADS * ROW_ITEMS<T>);

typedef struct {
    alignas(1024) uint4 chunks[THREADS * ROW_CHUNKS];
} shared_tile;

/* The shuffle shows the compiler that a warp's lanes agree, which spares the code for their parting. */
HK_DEVICE unsigned warp_index(void) { return __shfl_sync(HK_ALL_LANES, threadIdx.x / 32, 0); }

/* ---- Rows ---- */

template <typename T> struct alignas(16) chunk { T items[CHUNK_ITEMS<T>]; };

/* Byte `at` of a row. */
HK_DEVICE char *row_byte(shared_tile *tile, unsigned row, unsigned at) {
    return (char *)tile->chunks + ((row * ROW_CHUNKS + row % 8) * (unsigned)sizeof(uint4) ^ at);
}

template <typename T> HK_DEVICE T read_item(shared_tile *tile, unsigned row, unsigned i) {
    return *(const T *)row_byte(tile, row, i * sizeof(T));
}

template <typename T> HK_DEVICE chunk<T> as_items(uint4 bits) {
    chunk<T> items;
    memcpy((void *)&items, &bits, sizeof bits);
    return items;
}

template <typename T> HK_DEVICE uint4 as_bits(chunk<T> items) {
    uint4 bits;
    memcpy(&bits, &items, sizeof bits);
    return bits;
}

/* The chunk that starts at item i. */
template <typename T> HK_DEVICE chunk<T> read_chunk(shared_tile *tile, unsigned row, unsigned i) {
    return as_items<T>(*(const uint4 *)row_byte(tile, row, i * sizeof(T)));
}

template <typename T> HK_DEVICE void write_chunk(shared_tile *tile, unsigned row, unsigned i, chunk<T> items) {
    *(uint4 *)row_byte(tile, row, i * sizeof(T)) = as_bits(items);
}

/* ---- Spans ---- */

/* From sm_90 on the tensor memory accelerator moves whole spans, and swizzles them just so. It takes no instructions,
 * and bypasses the L1 cache, where the small loads of searches and polls would queue behind the data. */
typedef struct {
    CUtensorMap in, out;
    bool loads, stores;
} tensor_maps;

typedef struct {
    uint4 *chunks;
    size_t first;   /* element of the array */
    unsigned count; /* elements that the array has there. The rest hold anything, and lie in no segment. */
} span;

template <typename T> HK_DEVICE span span_of(const hk_scan_job &job, shared_tile *tile, size_t tile_start) {
    unsigned warp = warp_index();
    size_t first = tile_start + (job.reverse ? WARPS - 1 - warp : warp) * SPAN_ITEMS<T>, rows = job.segments.rows;
    return {tile->chunks + warp * SPAN_CHUNKS, first, (unsigned)hk_min(rows - hk_min(rows, first), SPAN_ITEMS<T>)};
}

/* Chunk 32 * step + lane of a span. */
HK_DEVICE uint4 *span_chunk(span own, unsigned step, unsigned lane) {
    return own.chunks + 32 * step + (lane ^ (lane / ROW_CHUNKS + step % 2 * 4));
}

template <typename T> HK_DEVICE T *span_item(span own, unsigned i) {
    unsigned at = i * sizeof(T);
    return (T *)((char *)own.chunks + (at ^ (at >> 3 & 0x70)));
}

HK_DEVICE unsigned shared_address(const void *pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

template <typename T> HK_DEVICE bool moves_whole(bool mapped, span own) {
#if __CUDA_ARCH__ >= 900
    return mapped && own.count == SPAN_ITEMS<T>;
#else
    return false;
#endif
}

/* The mbarrier on which the warp's span arrives. */
HK_DEVICE unsigned arrival_address(void) {
    __shared__ uint64_t arrivals[WARPS];
    return shared_address(arrivals + threadIdx.x / 32);
}

template <typename T> HK_DEVICE void start_whole_load(const CUtensorMap *map, span own) {
#if __CUDA_ARCH__ >= 900
    if (hk_lane() != 0) return;
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%2], [%3, {0, %4}], [%0];" ::"r"(
            arrival_address()),
        "n"(SPAN_CHUNKS * sizeof(uint4)), "r"(shared_address(own.chunks)), "l"(map),
        "r"((unsigned)(own.first / ROW_ITEMS<T>))
        : "memory");
#endif
}

HK_DEVICE void finish_whole_load(void) {
#if __CUDA_ARCH__ >= 900
    __syncwarp();
    for (unsigned arrived = 0; !arrived;)
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p;}"
                     : "=r"(arrived)
                     : "r"(arrival_address())
                     : "memory");
#endif
}

template <typename T> HK_DEVICE void store_whole(const CUtensorMap *map, span own) {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (hk_lane() != 0) return;
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(map),
                 "r"((unsigned)(own.first / ROW_ITEMS<T>)), "r"(shared_address(own.chunks))
                 : "memory");
#endif
}

/* Items past the array's end repeat its last, up to the end of a batch, which the span always has room for. */
template <typename T, typename From> HK_DEVICE void load_converted(const void *array, span own) {
    enum { BATCH = sizeof(From) == 8 ? 8 : 16 };
    const From *in = (const From *)array + own.first;
#pragma unroll 1
    for (unsigned i = hk_lane(); i < own.count; i += 32 * BATCH) {
        From items[BATCH];
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) items[k] = in[min(i + 32 * k, own.count - 1)];
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) *span_item<T>(own, i + 32 * k) = convert<T>(items[k]);
    }
}

template <typename T> HK_DEVICE void load_strided(const void *array, const hk_strides &strides, span own) {
    enum { BATCH = 32 / (sizeof(T) < 4 ? 4 : sizeof(T)) };
    const size_t run = strides.run, row = (own.first + hk_lane()) / run;
    const unsigned rows_on = run > 32 ? 0 : 32 / (unsigned)run, places_on = 32 - rows_on * (unsigned)run;
    const ptrdiff_t advance = rows_on * strides.run_step + places_on * strides.step;
    const ptrdiff_t wrap = strides.run_step - (ptrdiff_t)run * strides.step;
    ptrdiff_t left = (row + 1) * run - own.first - hk_lane(); /* in the run */
    const T *in = (const T *)array + (ptrdiff_t)row * strides.run_step + ((ptrdiff_t)run - left) * strides.step;
#pragma unroll 1
    for (unsigned i = hk_lane(); i < own.count; i += 32 * BATCH) {
        T items[BATCH] = {};
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) {
            if (i + 32 * k < own.count) items[k] = *in;
            in += advance;
            if ((left -= places_on) <= 0) left += run, in += wrap;
        }
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) *span_item<T>(own, i + 32 * k) = items[k];
    }
}

/* For input that is strided, of a narrower dtype, or not aligned to a chunk. */
template <typename T, typename A> HK_DEVICE void load_items(const hk_scan_job &job, span own) {
    if (job.strides.run) return load_strided<T>(job.in, job.strides, own);
    if (job.in_dtype == job.out_dtype) return load_converted<T, T>(job.in, own);
    if constexpr (sizeof(T) == 8) {
        if (job.in_dtype == HK_INT32) return load_converted<T, int32_t>(job.in, own);
        if (job.in_dtype == HK_UINT32) return load_converted<T, uint32_t>(job.in, own);
    }
    if constexpr (is_real<A> && sizeof(T) == 8) {
        if (job.in_dtype == HK_INT64) return load_converted<T, int64_t>(job.in, own);
        if (job.in_dtype == HK_UINT64) return load_converted<T, uint64_t>(job.in, own);
        if (job.in_dtype == HK_FLOAT32) return load_converted<T, float>(job.in, own);
    }
    if constexpr (is_real<A> && sizeof(T) >= 4) {
        if (job.in_dtype == HK_FLOAT16) return load_converted<T, __half>(job.in, own);
        if (job.in_dtype == HK_BFLOAT16) return load_converted<T, __nv_bfloat16>(job.in, own);
    }
    if constexpr (sizeof(T) > 1) load_converted<T, uint8_t>(job.in, own);
}

HK_HD bool is_chunk_aligned(const void *array) { return (uintptr_t)array % sizeof(uint4) == 0; }
HK_HD bool can_copy_input(const hk_scan_job &job) {
    return job.in_dtype == job.out_dtype && !job.strides.run && is_chunk_aligned(job.in);
}

/* A copy passes through no register, so a multiprocessor can have all of its shared memory in flight. */
template <typename T, typename A> HK_DEVICE void start_load(const hk_scan_job &job, const tensor_maps &maps, span own) {
    if (moves_whole<T>(maps.loads, own)) return start_whole_load<T>(&maps.in, own);
    if (!can_copy_input(job)) return load_items<T, A>(job, own);
    const T *in = (const T *)job.in + own.first;
    const unsigned chunks = own.count / CHUNK_ITEMS<T>, leftover = chunks * CHUNK_ITEMS<T> + hk_lane();
#pragma unroll
    for (unsigned step = 0; step < ROW_CHUNKS; step++)
        if (32 * step + hk_lane() < chunks)
            asm volatile(
                "cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(span_chunk(own, step, hk_lane()))),
                "l"((const uint4 *)in + hk_lane() + 32 * step)
                : "memory");
    if (leftover < own.count) *span_item<T>(own, leftover) = in[leftover];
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

/* Goes between the array's form and the combiner's, either way: flips bits, and mirrors a reverse scan. So the loops
 * over rows know of neither. `flip` is repeated to fill 64 bits. */
template <typename T> HK_DEVICE void twist_span(span own, uint64_t flip, bool reverse) {
    __syncwarp();
    if (!flip && !reverse) return;
#pragma unroll
    for (unsigned step = 0; step < ROW_CHUNKS / 2; step++) {
        uint4 *low = span_chunk(own, step, hk_lane()), *high = span_chunk(own, ROW_CHUNKS - 1 - step, 31 - hk_lane());
        uint4 first = twist<T>(*low, flip, reverse), second = twist<T>(*high, flip, reverse);
        *(reverse ? high : low) = first;
        *(reverse ? low : high) = second;
    }
    __syncwarp();
}

template <typename T>
HK_DEVICE void finish_load(const hk_scan_job &job, const tensor_maps &maps, span own, uint64_t flip) {
    if (moves_whole<T>(maps.loads, own))
        finish_whole_load();
    else
        asm volatile("cp.async.wait_all;" ::: "memory");
    twist_span<T>(own, flip, job.reverse);
}

template <typename T>
HK_DEVICE void store_span(const hk_scan_job &job, const tensor_maps &maps, span own, uint64_t flip) {
    T *out = (T *)job.out + own.first;
    twist_span<T>(own, flip, job.reverse);
    if (moves_whole<T>(maps.stores, own)) return store_whole<T>(&maps.out, own);
    if (own.count == SPAN_ITEMS<T> && is_chunk_aligned(out)) {
#pragma unroll
        for (unsigned step = 0; step < ROW_CHUNKS; step++)
            ((uint4 *)out + hk_lane())[32 * step] = *span_chunk(own, step, hk_lane());
    } else {
#pragma unroll 4
        for (unsigned i = hk_lane(); i < own.count; i += 32) out[i] = *span_item<T>(own, i);
    }
}

/* Describes an array to the accelerator as rows of a tile. False if it cannot take the array. */
static bool map_rows(const void *array, size_t bytes, CUtensorMap *map) {
    static decltype(cuTensorMapEncodeTiled) *found;
    auto encode = __atomic_load_n(&found, __ATOMIC_RELAXED);
    if (!encode) {
        if (hk_cuda_status(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, 0)) !=
            HK_OK)
            return false;
        __atomic_store_n(&found, encode, __ATOMIC_RELAXED);
    }
    const cuuint64_t row_bytes = ROW_CHUNKS * sizeof(uint4), shape[] = {row_bytes, bytes / row_bytes};
    const cuuint32_t box[] = {row_bytes, 32}, steps[] = {1, 1};
    return encode && shape[1] <= INT32_MAX && is_chunk_aligned(array) &&
           encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, (void *)array, shape, &row_bytes, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

#endif

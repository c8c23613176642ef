/* Scans and reductions of one column on a GPU, in one pass. Work is split by elements, whatever the segments.
 *
 * A block keeps its tile in shared memory. Each thread totals its row; the totals are scanned across the warp, the
 * block and the tiles; then each thread scans its row from there. A reduction picks out each segment's last result.
 * Following Dotsenko et al., the path depends on the segments: a warp with no head never looks at a flag, a tile that
 * starts with one waits for no other, and a reduction scans only where a segment ends. */
#include "base/mix.h"
#include "scan/heads.cuh"
#include "scan/lookback.cuh"

#ifndef TILE_BLOCKS
#define TILE_BLOCKS 6
#endif
#ifndef ROW_UNROLL
#define ROW_UNROLL 2
#endif
constexpr int UNROLL = ROW_UNROLL;
enum { WARP_STEPS = 5, PREFIXES = WARP_STEPS + 1 + LEVELS };

typedef struct {
    hk_scan_job job;
    total_tree tree; /* No levels if no segment crosses from tile to tile. */
    uint64_t flip;
    uint64_t empty; /* The bits of an empty segment's result. */
    unsigned length_pattern;
    bool same_dtype;
    uint32_t *fault;
} tile_job;

template <typename T> HK_DEVICE unsigned chunk_heads(const tile_heads<T> *heads, unsigned k) {
    unsigned at = k * CHUNK_ITEMS<T>;
    return heads->words[ROW_WORDS<T> == 1 ? 0 : at / WORD_ITEMS<T>][threadIdx.x] >> at % WORD_ITEMS<T>;
}

template <typename T, typename A, hk_combiner C>
HK_DEVICE A total_row(const uint4 *tile, const tile_heads<T> *heads, bool has_heads) {
    A total = identity<A, C>();
#pragma unroll UNROLL
    for (unsigned k = 0; k < ROW_CHUNKS; k++) {
        chunk<T> in = read_chunk<T>(tile + swizzle(threadIdx.x * ROW_CHUNKS + k));
        unsigned bits = has_heads ? chunk_heads(heads, k) : 0;
#pragma unroll
        for (unsigned i = 0; i < CHUNK_ITEMS<T>; i++)
            total = combine<C>(bits >> i & 1 ? identity<A, C>() : total, convert<A>(in.items[i]));
    }
    return total;
}

template <typename T, typename A, hk_combiner C>
HK_DEVICE void scan_row(uint4 *tile, const tile_heads<T> *heads, bool has_heads, bool exclusive, const A *prefixes) {
    A running = identity<A, C>();
    if (!is_nested<A, C>)
        for (int p = 0; p < PREFIXES; p++) running = combine<C>(prefixes[p], running);
    bool open = is_nested<A, C>;
#pragma unroll UNROLL
    for (unsigned k = 0; k < ROW_CHUNKS; k++) {
        uint4 *slot = tile + swizzle(threadIdx.x * ROW_CHUNKS + k);
        chunk<T> in = read_chunk<T>(slot), out;
        unsigned bits = has_heads ? chunk_heads(heads, k) : 0;
#pragma unroll
        for (unsigned i = 0; i < CHUNK_ITEMS<T>; i++) {
            bool head = bits >> i & 1;
            A before = head ? identity<A, C>() : running;
            running = combine<C>(before, convert<A>(in.items[i]));
            A result = exclusive ? before : running, carried = result;
#pragma unroll
            for (int p = 0; p < PREFIXES; p++) carried = combine<C>(prefixes[p], carried);
            open &= !head;
            out.items[i] = convert<T>(open ? carried : result);
        }
        write_chunk(slot, out);
    }
}

/* Sklansky's scan of the rows' totals, which leaves a prefix for each step. `closed_lanes` are the rows with a head. */
template <hk_combiner C, typename A> HK_DEVICE A scan_warp(A total, unsigned closed_lanes, A *prefixes) {
    int lane = threadIdx.x % 32, last_closed = 31 - __clz(closed_lanes & ((1u << lane) - 1));
#pragma unroll
    for (int step = 0; step < WARP_STEPS; step++) {
        int half = 1 << step, source = (lane & -2 * half) + half - 1;
        A lower = __shfl_sync(HK_ALL_LANES, total, source);
        prefixes[step] = lane & half && last_closed <= source ? lower : identity<A, C>();
        if (!(closed_lanes >> lane & 1)) total = combine<C>(prefixes[step], total);
    }
    return total;
}

template <typename A, hk_combiner C> HK_DEVICE partial<A> fold_warps(const partial<A> *totals, unsigned count) {
    partial<A> prefix = {identity<A, C>(), false};
#pragma unroll
    for (unsigned i = 0; i < WARPS; i++)
        if (i < count) prefix = append<C>(prefix, totals[i]);
    return prefix;
}

/* Writes the result of each segment that ends in the tile. */
template <typename T, typename A>
HK_DEVICE void write_totals(const tile_job &work, uint4 *tile, const tile_heads<T> *heads, size_t start) {
    enum { BATCH = 2 };
    const hk_scan_job &job = work.job;
    const hk_segments &segments = job.segments;
    size_t first = segments.offsets ? hk_max(heads->first_offset, 1) - 1 : start / segments.length;
    size_t stop = segments.offsets ? hk_max(heads->end_offset, 1) - 1
                                   : hk_min((start + TILE_ITEMS<T>) / segments.length, segments.count);
    T empty;
    memcpy((void *)&empty, &work.empty, sizeof empty);
#pragma unroll 1
    for (size_t base = first + threadIdx.x; base < stop; base += BATCH * THREADS) {
        size_t begins[BATCH], ends[BATCH];
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) {
            size_t i = hk_min(base + k * THREADS, stop - 1);
            begins[k] = hk_offset(&segments, i);
            ends[k] = hk_offset(&segments, i + 1);
        }
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) {
            size_t i = base + k * THREADS, last = hk_max(ends[k], 1) - 1 - start;
            if (i >= stop || last >= TILE_ITEMS<T>) continue;
            T total = begins[k] == ends[k] ? empty : *item_at<T>(tile, (unsigned)last);
            if constexpr (is_real<A> && sizeof(T) > 2) {
                if (job.op == HK_OP_MEAN) total /= (T)(ends[k] - begins[k]);
                if (job.out_bytes == 2) {
                    ((uint16_t *)job.out)[i] = job.out_dtype == HK_FLOAT16
                                                   ? __half_as_ushort(convert<__half>(total))
                                                   : __bfloat16_as_ushort(convert<__nv_bfloat16>(total));
                    continue;
                }
            }
            ((T *)job.out)[i] = total;
        }
    }
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS, sizeof(A) == 8 ? TILE_BLOCKS * 5 / 6 : TILE_BLOCKS)
    tile_kernel(const __grid_constant__ tile_job work) {
    __shared__ alignas(128) uint4 tile[THREADS * ROW_CHUNKS];
    __shared__ tile_heads<T> heads;
    __shared__ partial<A> warp_totals[WARPS], carries[LEVELS];
    const hk_scan_job &job = work.job;
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const size_t start = (size_t)(job.reverse ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * TILE_ITEMS<T>;

    start_load<T, A>(job, work.same_dtype, span_of<T>(job, tile, start));
#if PREFETCH_TILES
    if (!job.reverse && start + (PREFETCH_TILES + 1ull) * TILE_ITEMS<T> <= job.segments.rows && work.same_dtype)
        asm volatile("prefetch.global.L2 [%0];" ::"l"((const T *)job.in + start + PREFETCH_TILES * TILE_ITEMS<T> +
                                                      threadIdx.x * ROW_ITEMS<T>));
#endif
    if (job.segments.offsets)
        mark_offsets(job, start, &heads, work.fault);
    else if (job.segments.heads)
        mark_flags(job, start, &heads);
    else
        mark_length(job, work.length_pattern, start, &heads);
    unsigned row_heads = 0;
    for (unsigned w = 0; w < ROW_WORDS<T>; w++) row_heads |= heads.words[w][threadIdx.x];
    const unsigned closed_lanes = __ballot_sync(HK_ALL_LANES, row_heads);
    const bool has_heads = closed_lanes || job.general_path;
    finish_load();
    twist_row<T>(tile, work.flip, job.reverse);

    A prefixes[PREFIXES];
    A total = has_heads ? total_row<T, A, C>(tile, &heads, true) : total_row<T, A, C>(tile, &heads, false);
    total = scan_warp<C>(total, closed_lanes, prefixes);
    if (lane == 31) warp_totals[warp] = {total, closed_lanes != 0};
    const bool tile_has_results = __syncthreads_or(has_heads) || !job.reduce || heads.words[0][THREADS] & 1;
    const bool looks_back = work.tree.levels[0] && tile_has_results && (job.general_path || !(heads.words[0][0] & 1));
    if (work.tree.levels[0] && warp == WARPS - 1)
        publish<C>(work.tree, fold_warps<A, C>(warp_totals, WARPS), work.fault);
    if (!tile_has_results) return;
    partial<A> before = fold_warps<A, C>(warp_totals, warp);
    if (looks_back) {
        if (warp < LEVELS) {
            partial<A> carry = fold_siblings<A, C>(work.tree, warp, work.fault);
            if (lane == 0) carries[warp] = carry;
        }
        __syncthreads();
    }
    bool open = !(closed_lanes & ((1u << lane) - 1));
    prefixes[WARP_STEPS] = open ? before.total : identity<A, C>();
    open &= looks_back && !before.closed;
#pragma unroll
    for (int level = 0; level < LEVELS; level++) {
        prefixes[WARP_STEPS + 1 + level] = open ? carries[level].total : identity<A, C>();
        open = open && !carries[level].closed;
    }

    if (has_heads)
        scan_row<T, A, C>(tile, &heads, true, job.exclusive, prefixes);
    else if (!job.reduce || heads.words[0][32 * (warp + 1)] & 1)
        scan_row<T, A, C>(tile, &heads, false, job.exclusive, prefixes);
    twist_row<T>(tile, work.flip, job.reverse);
    if (!job.reduce) return store_span<T>(job, span_of<T>(job, tile, start));
    __syncthreads();
    write_totals<T, A>(work, tile, &heads, start);
}

static uint64_t new_tag(void) {
    static uint64_t calls;
    uint64_t call = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
    return (hk_random_at(hk_now_ns() ^ (uintptr_t)&calls, call) | 2) & ~(uint64_t)1;
}

static hk_status plant_tree(size_t tiles, hk_queue queue, total_tree *tree) {
    size_t starts[LEVELS + 1] = {0};
    for (int level = 0; level < LEVELS; level++)
        starts[level + 1] = starts[level] + hk_round_up((tiles >> 5 * level) + 1, 32);
    size_t bytes = starts[LEVELS] * sizeof(tree_node);
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, bytes, &tree->levels[0]));
    for (int level = 1; level < LEVELS; level++) tree->levels[level] = tree->levels[0] + starts[level];
    tree->tag = new_tag();
    /* Every replay of a graph has the same tag. */
    return hk_runtime_cuda.stream_is_capturing(queue.stream) ? hk_runtime_cuda.fill(queue, tree->levels[0], 0, bytes)
                                                             : HK_OK;
}

template <typename T, typename A, hk_combiner C>
static hk_status launch(const hk_scan_job *job, hk_dtype held, hk_queue queue) {
    const hk_segments *segments = &job->segments;
    size_t tiles = hk_max(hk_ceil_div(segments->rows, TILE_ITEMS<T>), 1);
    tile_job work = {*job};
    work.flip = hk_flip_for(job->op, held, sizeof(T)) * (UINT64_MAX / hk_dtype_mask(sizeof(T)));
    hk_store_decoded(job->encoding, held, &work.empty, 0, hk_empty_result(job));
    for (size_t i = 0; segments->length && i < 32; i += segments->length) work.length_pattern |= 1u << i;
    work.same_dtype = job->in_dtype == held;
    work.fault = hk_device_fault_word(queue.device);
    bool independent = segments->length && TILE_ITEMS<T> % segments->length == 0 && !job->general_path;
    hk_status status = tiles == 1 || independent ? HK_OK : plant_tree(tiles, queue, &work.tree);
    if (status == HK_OK) {
        tile_kernel<T, A, C><<<(unsigned)tiles, THREADS, 0, hk_cuda_stream(queue)>>>(work);
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, work.tree.levels[0]);
    return status;
}

template <typename T, typename A> static hk_status launch_as(const hk_scan_job *job, hk_dtype held, hk_queue queue) {
#ifdef ONLY_FLOAT_SUM
    return launch<float, float, HK_COMBINE_ADD>(job, held, queue);
#else
    RETURN_FOR_COMBINER(job, A, launch, (job, held, queue), T, A);
#endif
}

hk_status hk_scan_tiles(const hk_scan_job *job, hk_queue queue) {
    /* The tile holds the output's dtype, except that the sum behind a 16-bit mean could overflow there. */
    hk_dtype held = job->op == HK_OP_MEAN && job->out_bytes == 2 ? HK_FLOAT32 : job->out_dtype;
    switch (held) {
    case HK_UINT8: return launch_as<uint8_t, uint32_t>(job, held, queue);
    case HK_INT32:
    case HK_UINT32: return launch_as<uint32_t, uint32_t>(job, held, queue);
    case HK_FLOAT16: return launch_as<__half, float>(job, held, queue);
    case HK_BFLOAT16: return launch_as<__nv_bfloat16, float>(job, held, queue);
    case HK_FLOAT32: return launch_as<float, float>(job, held, queue);
    case HK_FLOAT64: return launch_as<double, double>(job, held, queue);
    default: return launch_as<uint64_t, uint64_t>(job, held, queue);
    }
}

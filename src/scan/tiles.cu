/* Scans and reductions of one column on a GPU, in one pass. Work is split by elements, whatever the segments.
 *
 * A block keeps its tile in shared memory. Each thread totals its row after the row's last cut, and finds its prefixes.
 * Following Dotsenko et al., the path depends on the segments: a warp with no head never looks at a flag, a tile that
 * starts with one waits for no other, and in a reduction a segment within one row goes straight to the output. */
#include "base/mix.h"
#include "scan/heads.cuh"
#include "scan/prefixes.cuh"

#ifndef TILE_BLOCKS
#define TILE_BLOCKS 6
#endif
#ifndef REDUCE_BATCH
#define REDUCE_BATCH 2
#endif
#ifndef ROW_UNROLL
#define ROW_UNROLL 8
#endif
/* Blocks to a multiprocessor: as many as shared memory holds, unless their registers would spill. */
template <typename A> constexpr int RESIDENT = sizeof(A) == 8 ? TILE_BLOCKS * 5 / 6 : TILE_BLOCKS;
template <typename T> constexpr int UNROLL = WORD_ITEMS<T> / CHUNK_ITEMS<T> * ROW_UNROLL / 8;

typedef struct {
    hk_scan_job job;
    total_tree tree;
    uint64_t flip;
    unsigned length_pattern;
} tile_job;

/* ---- Scans ---- */

template <typename T> HK_DEVICE unsigned heads_from(const tile_heads<T> *heads, unsigned i) {
    return heads->words[ROW_WORDS<T> == 1 ? 0 : i / WORD_ITEMS<T>][threadIdx.x] >> i % WORD_ITEMS<T>;
}

template <typename T, typename A, hk_combiner C>
HK_DEVICE A total_row(shared_tile *tile, const tile_heads<T> *heads, bool has_heads) {
    A total = identity<A, C>();
#pragma unroll UNROLL<T>
    for (unsigned i = 0; i < ROW_ITEMS<T>; i += CHUNK_ITEMS<T>) {
        chunk<T> in = read_chunk<T>(tile, threadIdx.x, i);
        unsigned bits = has_heads ? heads_from(heads, i) : 0;
#pragma unroll
        for (unsigned k = 0; k < CHUNK_ITEMS<T>; k++)
            total = combine<C>(bits >> k & 1 ? identity<A, C>() : total, convert<A>(in.items[k]));
    }
    return total;
}

template <typename T, typename A, hk_combiner C>
HK_DEVICE void scan_row(shared_tile *tile, const tile_heads<T> *heads, bool has_heads, bool exclusive, const A *prefixes) {
    A running = is_nested<A, C> ? identity<A, C>() : apply_prefixes<C>(prefixes, identity<A, C>());
    bool open = is_nested<A, C>;
#pragma unroll UNROLL<T>
    for (unsigned i = 0; i < ROW_ITEMS<T>; i += CHUNK_ITEMS<T>) {
        chunk<T> in = read_chunk<T>(tile, threadIdx.x, i), out;
        unsigned bits = has_heads ? heads_from(heads, i) : 0;
#pragma unroll
        for (unsigned k = 0; k < CHUNK_ITEMS<T>; k++) {
            bool head = bits >> k & 1;
            A before = head ? identity<A, C>() : running;
            running = combine<C>(before, convert<A>(in.items[k]));
            A local = exclusive ? before : running, carried = apply_prefixes<C>(prefixes, local);
            open &= !head;
            out.items[k] = convert<T>(open ? carried : local);
        }
        write_chunk(tile, threadIdx.x, i, out);
    }
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS, RESIDENT<A>) scan_kernel(const __grid_constant__ tile_job work) {
    __shared__ shared_tile tile;
    __shared__ tile_heads<T> heads;
    const hk_scan_job &job = work.job;
    const size_t start = (size_t)(job.reverse ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * TILE_ITEMS<T>;
    const span own = span_of<T>(job, &tile, start);
    start_load<T, A>(job, own);
    if (job.segments.offsets)
        mark_offsets(job, start, &heads, work.tree.fault);
    else if (job.segments.heads)
        mark_flags(job, start, &heads);
    else
        mark_length(job, work.length_pattern, start, &heads);
    partial<A> row = {identity<A, C>(), false};
    for (unsigned w = 0; w < ROW_WORDS<T>; w++) row.closed |= heads.words[w][threadIdx.x] != 0;
    const bool has_heads = __any_sync(HK_ALL_LANES, row.closed || job.general_path);
    const bool wants_carry = threadIdx.x == 0 && (job.general_path || !(heads_from(&heads, 0) & 1));
    if (own.count) {
        finish_load<T>(own, work.flip, job.reverse);
        row.total = has_heads ? total_row<T, A, C>(&tile, &heads, true) : total_row<T, A, C>(&tile, &heads, false);
    }
    A prefixes[PREFIXES];
    find_prefixes<C>(work.tree, row, wants_carry, prefixes);
    if (!own.count) return;
    if (has_heads)
        scan_row<T, A, C>(&tile, &heads, true, job.exclusive, prefixes);
    else
        scan_row<T, A, C>(&tile, &heads, false, job.exclusive, prefixes);
    store_span<T>(job, own, work.flip);
}

/* ---- Reductions ---- */

/* What the segments tell each row. */
template <typename A> struct row_notes {
    size_t segments[THREADS];    /* The one that reaches back to the row's start and ends in it, or NO_SEGMENT. */
    A totals[THREADS];           /* That segment's part in the row. */
    uint8_t tail_starts[THREADS]; /* The item after the row's last cut. */
};
#define NO_SEGMENT SIZE_MAX

template <typename T, typename A, hk_combiner C>
HK_DEVICE A total_items(shared_tile *tile, unsigned row, unsigned i, unsigned end) {
    A total = identity<A, C>();
#pragma unroll 1
    for (; i < end && i % CHUNK_ITEMS<T>; i++) total = combine<C>(total, convert<A>(read_item<T>(tile, row, i)));
#pragma unroll 1
    for (; i + CHUNK_ITEMS<T> <= end; i += CHUNK_ITEMS<T>) {
        chunk<T> in = read_chunk<T>(tile, row, i);
#pragma unroll
        for (unsigned k = 0; k < CHUNK_ITEMS<T>; k++) total = combine<C>(total, convert<A>(in.items[k]));
    }
#pragma unroll 1
    for (; i < end; i++) total = combine<C>(total, convert<A>(read_item<T>(tile, row, i)));
    return total;
}

template <typename T, typename A, hk_combiner C> HK_DEVICE void write_total(const tile_job &work, size_t segment, A total, size_t rows) {
    if constexpr (!is_real<A>) total ^= (A)work.flip;
    if constexpr (is_real<A> && C == HK_COMBINE_MIN) total = work.flip ? -total : total;
    if constexpr (is_real<A> && C == HK_COMBINE_ADD) if (work.job.op == HK_OP_MEAN) total /= (A)rows;
    ((T *)work.job.out)[segment] = convert<T>(total);
}

/* Settles a segment that ends in the tile, unless it needs its last row's prefixes. Gives whether it needs the carry. */
template <typename T, typename A, hk_combiner C>
HK_DEVICE bool visit_segment(const tile_job &work, shared_tile *tile, row_notes<A> *notes, size_t start, size_t segment,
                             size_t begin, size_t end) {
    if (begin > end) {
        *work.tree.fault = HK_FAULT_OFFSETS;
        return false;
    }
    /* In items from the tile's start. Just outside the tile is as good as far outside. */
    unsigned from = (unsigned)hk_min(begin - hk_min(begin, start), TILE_ITEMS<T> + 1);
    unsigned to = (unsigned)hk_min(end - hk_min(end, start), TILE_ITEMS<T> + 1);
    unsigned cut_row = (from - 1) / ROW_ITEMS<T>, row = (to - 1) / ROW_ITEMS<T>, row_start = row * ROW_ITEMS<T>;
    if (cut_row < THREADS && cut_row != row) notes->tail_starts[cut_row] = from - cut_row * ROW_ITEMS<T>;
    if (row >= THREADS && (end || start)) return false;
    A total = total_items<T, A, C>(tile, row, max(from, row_start) - row_start, end ? to - row_start : 0);
    if (cut_row == row) {
        write_total<T, A, C>(work, segment, total, to - from);
    } else {
        notes->segments[row] = segment;
        notes->totals[row] = total;
    }
    return begin < start;
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS, RESIDENT<A>) reduce_kernel(const __grid_constant__ tile_job work) {
    enum { BATCH = REDUCE_BATCH };
    __shared__ shared_tile tile;
    __shared__ row_notes<A> notes;
    const hk_segments &segments = work.job.segments;
    const size_t start = (size_t)blockIdx.x * TILE_ITEMS<T>, end = start + TILE_ITEMS<T>;
    const span own = span_of<T>(work.job, &tile, start);
    start_load<T, A>(work.job, own);
    notes.segments[threadIdx.x] = NO_SEGMENT;
    notes.tail_starts[threadIdx.x] = 0;
    index_range range = segments.offsets ? find_offsets(segments, start, end, work.tree.fault)
                                         : index_range{start / segments.length + 1, end / segments.length + 1};
    range = {hk_max(range.first, 1) - 1, hk_min(range.end, segments.count)};
    finish_load<T>(own, work.flip, false);
    __syncthreads();

    bool wants_carry = work.job.general_path;
#pragma unroll 1
    for (size_t first = range.first + threadIdx.x; first < range.end; first += BATCH * THREADS) {
        size_t begins[BATCH], ends[BATCH];
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++) {
            size_t i = hk_min(first + k * THREADS, range.end - 1);
            begins[k] = hk_offset(&segments, i);
            ends[k] = hk_offset(&segments, i + 1);
        }
#pragma unroll
        for (unsigned k = 0; k < BATCH; k++)
            if (first + k * THREADS < range.end)
                wants_carry |= visit_segment<T, A, C>(work, &tile, &notes, start, first + k * THREADS, begins[k], ends[k]);
    }
    __syncthreads();

    const size_t segment = notes.segments[threadIdx.x];
    partial<A> row = {total_items<T, A, C>(&tile, threadIdx.x, notes.tail_starts[threadIdx.x], ROW_ITEMS<T>), segment != NO_SEGMENT};
    A prefixes[PREFIXES];
    find_prefixes<C>(work.tree, row, wants_carry, prefixes);
    if (row.closed)
        write_total<T, A, C>(work, segment, apply_prefixes<C>(prefixes, notes.totals[threadIdx.x]),
                             work.job.op == HK_OP_MEAN ? hk_segment_rows(&segments, segment) : 0);
}

/* ---- Launching ---- */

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

template <typename T, typename A, hk_combiner C> static hk_status launch(const hk_scan_job *job, hk_queue queue) {
    size_t tiles = hk_max(hk_ceil_div(job->segments.rows, TILE_ITEMS<T>), 1), length = job->segments.length;
    tile_job work = {*job};
    work.flip = hk_flip_for(job->op, job->out_dtype, sizeof(T)) * (UINT64_MAX / hk_dtype_mask(sizeof(T)));
    for (size_t i = 0; length && i < 32; i += length) work.length_pattern |= 1u << i;
    work.tree.fault = hk_device_fault_word(queue.device);
    bool independent = tiles == 1 || (length && TILE_ITEMS<T> % length == 0 && !job->general_path);
    hk_status status = independent ? HK_OK : plant_tree(tiles, queue, &work.tree);
    if (status == HK_OK) {
        (job->reduce ? reduce_kernel<T, A, C> : scan_kernel<T, A, C>)<<<(unsigned)tiles, THREADS, 0, hk_cuda_stream(queue)>>>(work);
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, work.tree.levels[0]);
    return status;
}

template <typename T, typename A> static hk_status launch_as(const hk_scan_job *job, hk_queue queue) {
#ifdef ONLY_FLOAT_SUM
    return launch<float, float, HK_COMBINE_ADD>(job, queue);
#else
    RETURN_FOR_COMBINER(job, A, launch, (job, queue), T, A);
#endif
}

hk_status hk_scan_tiles(const hk_scan_job *job, hk_queue queue) {
    switch (job->out_dtype) {
    case HK_UINT8: return launch_as<uint8_t, uint32_t>(job, queue);
    case HK_INT32:
    case HK_UINT32: return launch_as<uint32_t, uint32_t>(job, queue);
    case HK_FLOAT16: return launch_as<__half, float>(job, queue);
    case HK_BFLOAT16: return launch_as<__nv_bfloat16, float>(job, queue);
    case HK_FLOAT32: return launch_as<float, float>(job, queue);
    case HK_FLOAT64: return launch_as<double, double>(job, queue);
    default: return launch_as<uint64_t, uint64_t>(job, queue);
    }
}

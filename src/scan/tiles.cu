/* Scans and reductions of one column on a GPU, in one pass. Work is split by elements, whatever the segments.
 *
 * A block keeps its tile in shared memory. Each thread totals its row after the row's last cut, and finds its prefixes.
 * Following Dotsenko et al., the path depends on the segments: a warp with no head never looks at a flag, a tile that
 * starts with one waits for no other, and in a reduction a segment within one row goes straight to the output. */
#include "scan/heads.cuh"
#include "scan/prefixes.cuh"

/* Blocks to a multiprocessor: as many as shared memory holds, unless their registers would spill. */
template <typename A> constexpr int RESIDENT = sizeof(A) == 8 ? 5 : 6;
template <typename T> constexpr int UNROLL = sizeof(T) == 8 ? 2 : WORD_ITEMS<T> / CHUNK_ITEMS<T>;

typedef struct {
    hk_scan_job job;
    total_tree tree;
    uint64_t flip;
    unsigned length_pattern;
    tensor_maps maps;
} tile_job;

/* ---- Scans ---- */

template <typename T> HK_DEVICE unsigned heads_from(const tile_heads<T> *heads, unsigned i) {
    return heads->words[ROW_WORDS<T> == 1 ? 0 : i / WORD_ITEMS<T>][threadIdx.x] >> i % WORD_ITEMS<T>;
}

template <typename T, typename A, hk_combiner C>
HK_DEVICE A total_row(shared_tile *tile, const tile_heads<T> *heads, bool has_heads) {
    A total = identity<A, C>();
#pragma unroll UNROLL < T>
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
HK_DEVICE void scan_row(shared_tile *tile, const tile_heads<T> *heads, bool has_heads, bool exclusive,
                        const A *prefixes) {
    A running = is_nested<A, C> ? identity<A, C>() : apply_prefixes<C>(prefixes, identity<A, C>());
    bool open = is_nested<A, C>;
#pragma unroll UNROLL < T>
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
    start_load<T, A>(job, work.maps, own);
    warm_tree(work.tree);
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
        finish_load<T>(job, work.maps, own, work.flip);
        row.total = has_heads ? total_row<T, A, C>(&tile, &heads, true) : total_row<T, A, C>(&tile, &heads, false);
    }
    A prefixes[PREFIXES];
    find_prefixes<C>(work.tree, row, wants_carry, prefixes);
    if (!own.count) return;
    if (has_heads)
        scan_row<T, A, C>(&tile, &heads, true, job.exclusive, prefixes);
    else
        scan_row<T, A, C>(&tile, &heads, false, job.exclusive, prefixes);
    store_span<T>(job, work.maps, own, work.flip);
}

/* A flat array so short that all its blocks run at once. Its time is that of the longest chain of instructions, so it
 * stays in registers, and a block's warps fold every earlier total in one go. A warp takes a few consecutive pieces,
 * each of one chunk to a lane. */
enum { PIECES = 4, SHORT_TILE_BYTES = THREADS * PIECES * sizeof(uint4), SHORT_TILES = 32 * WARPS };

template <typename T, hk_combiner C> HK_DEVICE chunk<T> flip_chunk(chunk<T> items, uint64_t flip) {
    return has_flips<C> ? as_items<T>(twist<T>(as_bits(items), flip, false)) : items;
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS)
    short_scan_kernel(const T *in, T *out, unsigned n, uint64_t flip, bool exclusive,
                      const __grid_constant__ total_tree tree) {
    constexpr unsigned ITEMS = CHUNK_ITEMS<T>, STRIDE = 32 * ITEMS;
    __shared__ partial<A> warp_totals[WARPS], windows[WARPS];
    const unsigned warp = warp_index(), start = (blockIdx.x * WARPS + warp) * PIECES * STRIDE;
    const unsigned first = start + hk_lane() * ITEMS;
    const bool by_chunks = start + PIECES * STRIDE <= n && is_chunk_aligned(in) && is_chunk_aligned(out);
    chunk<T> pieces[PIECES] = {};
    if (by_chunks) {
#pragma unroll
        for (unsigned p = 0; p < PIECES; p++) pieces[p] = as_items<T>(*(const uint4 *)(in + first + p * STRIDE));
    } else {
#pragma unroll
        for (unsigned i = 0; i < PIECES * ITEMS; i++)
            if (first + i / ITEMS * STRIDE + i % ITEMS < n)
                pieces[i / ITEMS].items[i % ITEMS] = (in + first)[i / ITEMS * STRIDE + i % ITEMS];
    }
    if (gridDim.x > 1) warm_tree(tree);
    A locals[PIECES][ITEMS + 1], prefixes[PIECES][WARP_STEPS + 1], total = identity<A, C>();
#pragma unroll
    for (unsigned p = 0; p < PIECES; p++) {
        chunk<T> piece = flip_chunk<T, C>(pieces[p], flip);
        locals[p][0] = identity<A, C>();
#pragma unroll
        for (unsigned i = 0; i < ITEMS; i++) locals[p][i + 1] = combine<C>(locals[p][i], convert<A>(piece.items[i]));
        A scanned = scan_warp<C>(partial<A>{locals[p][ITEMS], false}, 0, prefixes[p]);
        prefixes[p][WARP_STEPS] = total;
        total = combine<C>(total, __shfl_sync(HK_ALL_LANES, scanned, 31));
    }
    if (hk_lane() == 0) warp_totals[warp] = {total, false};
    __syncthreads();
    if (blockIdx.x + 1 < gridDim.x && warp == WARPS - 1) publish(tree, 0, fold_warps<C>(warp_totals, WARPS));
    const A before = fold_warps<C>(warp_totals, warp).total;
    A results[PIECES * ITEMS];
#pragma unroll
    for (unsigned i = 0; i < PIECES * ITEMS; i++) {
        const A *local = &locals[i / ITEMS][i % ITEMS];
        results[i] =
            combine<C>(before, apply_prefixes<C, WARP_STEPS + 1>(prefixes[i / ITEMS], exclusive ? local[0] : local[1]));
    }
    if (blockIdx.x > 0) {
        partial<A> window = fold_nodes<A, C>(tree, 0, 32 * warp, min(blockIdx.x, 32 * warp + 32));
        if (hk_lane() == 0) windows[warp] = window;
        __syncthreads();
        const A carries[] = {windows[blockIdx.x / 32].total, fold_warps<C>(windows, blockIdx.x / 32).total};
#pragma unroll
        for (unsigned i = 0; i < PIECES * ITEMS; i++) results[i] = apply_prefixes<C, 2>(carries, results[i]);
    }
#pragma unroll
    for (unsigned p = 0; p < PIECES; p++) {
#pragma unroll
        for (unsigned i = 0; i < ITEMS; i++) pieces[p].items[i] = convert<T>(results[p * ITEMS + i]);
        pieces[p] = flip_chunk<T, C>(pieces[p], flip);
        if (by_chunks) *(uint4 *)(out + first + p * STRIDE) = as_bits(pieces[p]);
    }
    if (by_chunks) return;
#pragma unroll
    for (unsigned i = 0; i < PIECES * ITEMS; i++)
        if (first + i / ITEMS * STRIDE + i % ITEMS < n)
            (out + first)[i / ITEMS * STRIDE + i % ITEMS] = pieces[i / ITEMS].items[i % ITEMS];
}

/* ---- Reductions ---- */

/* What the segments tell each row. */
template <typename A> struct row_notes {
    size_t segments[THREADS];     /* The one that comes from an earlier row and ends in this, or one of the next two. */
    A totals[THREADS];            /* That segment's part in the row. */
    uint8_t tail_starts[THREADS]; /* The item after the row's last cut. */
};
constexpr size_t NONE_ENDS = SIZE_MAX, NONE_WAITS = SIZE_MAX - 1;

template <typename T, typename A, hk_combiner C>
HK_DEVICE A total_items(shared_tile *tile, unsigned row, unsigned i, unsigned end) {
    A total = identity<A, C>();
    unsigned boundary = min(end, (i + CHUNK_ITEMS<T> - 1) & -CHUNK_ITEMS<T>);
#pragma unroll 1
    for (; i < boundary; i++) total = combine<C>(total, convert<A>(read_item<T>(tile, row, i)));
    if (i == end) return total;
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

template <typename T, typename A, hk_combiner C>
HK_DEVICE void write_total(const tile_job &work, size_t segment, A total, size_t rows) {
    ((T *)work.job.out)[segment] = convert<T>(result_of<C>(total, work.flip, work.job.op == HK_OP_MEAN, rows));
}

/* A segment that does not lie within one row of the tile, after the row's first cut. Gives whether it needs the carry.
 */
template <typename T, typename A, hk_combiner C>
HK_DEVICE bool note_segment(const tile_job &work, shared_tile *tile, row_notes<A> *notes, size_t start, size_t segment,
                            size_t begin, size_t end) {
    if (begin > end) *work.tree.fault = HK_FAULT_OFFSETS;
    if (end == 0 && start == 0) write_total<T, A, C>(work, segment, identity<A, C>(), 0);
    if (begin >= end) return false;
    /* In items from the tile's start. Just outside the tile is as good as far outside. */
    unsigned from = (unsigned)hk_min(begin - hk_min(begin, start), TILE_ITEMS<T> + 1);
    unsigned to = (unsigned)hk_min(end - hk_min(end, start), TILE_ITEMS<T> + 1);
    unsigned cut_row = (from - 1) / ROW_ITEMS<T>, row = (to - 1) / ROW_ITEMS<T>;
    if (cut_row < THREADS) notes->tail_starts[cut_row] = from - cut_row * ROW_ITEMS<T>;
    if (row >= THREADS) return false;
    A total = total_items<T, A, C>(tile, row, 0, to - row * ROW_ITEMS<T>);
    /* A result that comes long after its neighbours can cost DRAM a read, to complete their sector. */
    bool waits = begin < start + row * ROW_ITEMS<T>;
    if (!waits) write_total<T, A, C>(work, segment, total, to - from);
    notes->segments[row] = waits ? segment : NONE_WAITS;
    notes->totals[row] = total;
    return begin < start;
}

/* Offset is the type of the offsets, or void for segments of one length. */
template <typename T, typename A, hk_combiner C, typename Offset>
HK_DEVICE bool visit_segments(const tile_job &work, shared_tile *tile, row_notes<A> *notes, size_t start,
                              index_range range) {
    const hk_segments &segments = work.job.segments;
    enum { AHEAD = 4 };
    bool wants_carry = false;
#pragma unroll 1
    for (size_t i = range.first + threadIdx.x; i < range.end; i += THREADS) {
        size_t begin = i * segments.length, end = hk_min(begin + segments.length, segments.rows);
        if constexpr (!std::is_void_v<Offset>) {
            const Offset *offsets = (const Offset *)segments.offsets + i;
            if (i + AHEAD * THREADS < range.end) hk_prefetch(offsets + AHEAD * THREADS);
            begin = __ldg(offsets);
            end = __ldg(offsets + 1);
        }
        size_t before = begin - start - 1, last = end - start - 1;
        if (last < TILE_ITEMS<T> && (before ^ last) < ROW_ITEMS<T> && (unsigned)before <= (unsigned)last) {
            unsigned row = (unsigned)last / ROW_ITEMS<T>, from = before % ROW_ITEMS<T> + 1,
                     to = last % ROW_ITEMS<T> + 1;
            write_total<T, A, C>(work, i, total_items<T, A, C>(tile, row, from, to), to - from);
        } else {
            wants_carry |= note_segment<T, A, C>(work, tile, notes, start, i, begin, end);
        }
    }
    return wants_carry;
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS, RESIDENT<A>) reduce_kernel(const __grid_constant__ tile_job work) {
    __shared__ shared_tile tile;
    __shared__ row_notes<A> notes;
    const hk_segments &segments = work.job.segments;
    const size_t start = (size_t)blockIdx.x * TILE_ITEMS<T>, end = start + TILE_ITEMS<T>;
    const span own = span_of<T>(work.job, &tile, start);
    start_load<T, A>(work.job, work.maps, own);
    warm_tree(work.tree);
    notes.segments[threadIdx.x] = NONE_ENDS;
    notes.tail_starts[threadIdx.x] = 0;
    auto write_empty = [&](size_t segment) { write_total<T, A, C>(work, segment, identity<A, C>(), 0); };
    index_range range = segments.offsets ? find_offsets(segments, start, end, work.tree.fault, write_empty)
                                         : index_range{start / segments.length + 1, end / segments.length + 1};
    range = {hk_max(range.first, 1) - 1, hk_min(range.end, segments.count)};
    finish_load<T>(work.job, work.maps, own, work.flip);
    __syncthreads();
    bool wants_carry = work.job.general_path;
    if (!segments.offsets) wants_carry |= visit_segments<T, A, C, void>(work, &tile, &notes, start, range);
#pragma unroll 1
    while (segments.offsets && range.first < range.end) {
        index_range stretch = take_stretch(segments, &range);
        wants_carry |= segments.int32_offsets ? visit_segments<T, A, C, int32_t>(work, &tile, &notes, start, stretch)
                                              : visit_segments<T, A, C, int64_t>(work, &tile, &notes, start, stretch);
    }
    __syncthreads();

    const size_t segment = notes.segments[threadIdx.x];
    partial<A> row = {total_items<T, A, C>(&tile, threadIdx.x, notes.tail_starts[threadIdx.x], ROW_ITEMS<T>),
                      segment != NONE_ENDS};
    A prefixes[PREFIXES];
    find_prefixes<C>(work.tree, row, wants_carry, prefixes);
    if (segment < NONE_WAITS)
        write_total<T, A, C>(work, segment, apply_prefixes<C>(prefixes, notes.totals[threadIdx.x]),
                             work.job.op == HK_OP_MEAN ? hk_segment_rows(&segments, segment) : 0);
}

/* ---- Launching ---- */

/* Until blocks have to take turns, fetching a map costs more than it saves; for stores it pays only beside a search. */
static void map_arrays(const hk_scan_job *job, int device, size_t tiles, int resident, tensor_maps *maps) {
    const hk_cuda_limits *limits = hk_cuda_limits_of(device);
    size_t bytes = job->segments.rows * job->out_bytes;
    if (limits->architecture < 90 || tiles <= (size_t)limits->multiprocessors * resident) return;
    maps->loads = can_copy_input(*job) && map_rows(job->in, bytes, &maps->in);
    maps->stores = job->segments.offsets && !job->reduce && map_rows(job->out, bytes, &maps->out);
}

static bool is_short(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    bool flat =
        segments->rows && segments->length == segments->rows && !job->reduce && !job->reverse && !job->strides.run;
    return flat && job->in_dtype == job->out_dtype && segments->rows * job->in_bytes <= SHORT_TILES * SHORT_TILE_BYTES;
}

template <typename T, typename A, hk_combiner C>
static void enqueue_scan(const tile_job &work, unsigned tiles, cudaStream_t stream) {
    const hk_scan_job &job = work.job;
    if (is_short(&job))
        short_scan_kernel<T, A, C><<<tiles, THREADS, 0, stream>>>(
            (const T *)job.in, (T *)job.out, (unsigned)job.segments.rows, work.flip, job.exclusive, work.tree);
    else
        scan_kernel<T, A, C><<<tiles, THREADS, 0, stream>>>(work);
}

template <typename T, typename A, hk_combiner C, bool SCANS = true>
static hk_status launch(const hk_scan_job *job, hk_queue queue) {
    cudaStream_t stream = hk_cuda_stream(queue);
    size_t rows = job->segments.rows, length = job->segments.length;
    size_t tile_items = is_short(job) ? SHORT_TILE_BYTES / sizeof(T) : TILE_ITEMS<T>;
    size_t batches = job->segments.offsets ? job->segments.count / BATCH_SEGMENTS : 0;
    unsigned tiles = (unsigned)hk_max(hk_max(hk_ceil_div(rows, tile_items), batches), 1);
    tile_job work = {*job};
    work.flip = hk_flip_for(job->op, job->out_dtype, sizeof(T)) * (UINT64_MAX / hk_dtype_mask(sizeof(T)));
    for (size_t i = 0; length && i < 32; i += length) work.length_pattern |= 1u << i;
    work.tree.fault = hk_device_fault_word(queue.device);
    map_arrays(job, queue.device, tiles, RESIDENT<A>, &work.maps);
    bool independent = tiles == 1 || (length && tile_items % length == 0 && !job->general_path);
    void *scratch = NULL;
    hk_status status = independent ? HK_OK : hk_scan_plant_tree(tiles, queue, &work.tree, &scratch);
    if (status == HK_OK) {
        if (job->reduce)
            reduce_kernel<T, A, C><<<tiles, THREADS, 0, stream>>>(work);
        else if constexpr (SCANS)
            enqueue_scan<T, A, C>(work, tiles, stream);
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, scratch);
    return status;
}

template <typename T, typename A> static hk_status launch_as(const hk_scan_job *job, hk_queue queue) {
    if constexpr (has_wide_mean<T>)
        if (job->op == HK_OP_MEAN) return launch<T, double, HK_COMBINE_ADD, false>(job, queue);
    RETURN_FOR_COMBINER(job, A, launch, (job, queue), T, A);
}

hk_status hk_scan_tiles(const hk_scan_job *job, hk_queue queue) { RETURN_FOR_DTYPE(job, launch_as, (job, queue)) }

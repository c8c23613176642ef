/* Scans and reductions down the columns of a matrix on a GPU, and the back end's table.
 *
 * A thread walks down one column of a strip of 64 rows, next to the threads of the neighbouring columns. A first pass
 * totals each strip's rows after its last cut; those totals are scanned in groups of 64, and the groups' totals in
 * turn; a last pass gives the results. A reduction stops at the strip's last cut, so it reads each row once. */
#include "scan/combine.cuh"

enum { THREADS = 256, STRIP = 64, BATCH = 8, MOST_LEVELS = 6 };
static_assert(HK_MAX_SCAN <= (size_t)1 << 6 * (MOST_LEVELS + 1), "the top level is one group");

/* Level 0 has a node for each strip, and each level above one for 64 nodes of the level below. */
typedef struct {
    size_t nodes;
    uint64_t *cuts;   /* Bit i of a node: a segment ends after its row i, or somewhere in its child i. */
    uint64_t *totals; /* A row for each node: first its total, then the total of its elder siblings. */
} level;

typedef struct {
    hk_scan_job job;
    level levels[MOST_LEVELS + 1];
    int depth;              /* levels with more than one node */
    size_t *first_segments; /* of each strip */
} column_job;

static unsigned grid_for(size_t threads) { return (unsigned)hk_min(hk_ceil_div(hk_max(threads, 1), THREADS), 1 << 30); }

#define FOR_EACH_THREAD(i, count) \
    for (size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (size_t)gridDim.x * THREADS)

/* ---- Finding the cuts ---- */

/* Also gives each strip's first segment, or with heads its number of cuts. */
static __global__ void cuts_kernel(hk_segments segments, bool reverse, uint64_t *cuts, size_t *numbers) {
    FOR_EACH_THREAD(strip, hk_ceil_div(segments.rows, STRIP)) {
        size_t first = strip * STRIP, limit = hk_min(first + STRIP, segments.rows);
        uint64_t bits = 0;
        if (segments.heads) {
            for (size_t row = first; row < limit; row++)
                bits |= (uint64_t)hk_heads_cut_at(&segments, reverse, row + 1) << (row - first);
            numbers[strip] = __popcll(bits);
        } else if (segments.count) {
            size_t segment = numbers[strip] = hk_segment_at(&segments, reverse, first, 0);
            for (size_t row = first, end; (end = hk_segment_end(&segments, reverse, segment)) > row && end <= limit;
                 row = end) {
                bits |= (uint64_t)1 << (end - 1 - first);
                segment = hk_segment_at(&segments, reverse, end, segment + 1);
            }
        }
        cuts[strip] = bits;
    }
}

/* Checks the offsets, and for a reduction writes the results of empty segments, which no strip meets. That many
 * threads share a segment. */
static __global__ void segments_kernel(const __grid_constant__ hk_scan_job job, size_t sharers, uint32_t *fault) {
    const hk_segments *segments = &job.segments;
    if (segments->offsets && blockIdx.x == 0 && threadIdx.x == 0 && !hk_offsets_span_input(segments))
        *fault = HK_FAULT_OFFSETS;
    FOR_EACH_THREAD(i, segments->count * sharers) {
        size_t segment = i / sharers, begin = hk_offset(segments, segment), end = hk_offset(segments, segment + 1);
        if (begin > end) *fault = HK_FAULT_OFFSETS;
        for (size_t column = i % sharers; begin == end && job.reduce && column < job.dim; column += sharers)
            hk_store_decoded(job.encoding, job.out_dtype, job.out, segment * job.dim + column, hk_empty_result(&job));
    }
}

/* ---- The passes ---- */

HK_DEVICE size_t element_at(const hk_scan_job &job, size_t row, size_t column) {
    return (job.reverse ? job.segments.rows - 1 - row : row) * job.dim + column;
}

template <typename Bits> HK_DEVICE void load_bits(const Bits *in, ptrdiff_t step, int count, uint64_t *bits) {
#pragma unroll
    for (int k = 0; k < BATCH; k++, in += step) bits[k] = k < count ? *in : 0;
}

/* `Element` is the type through which hk_load_wide reads DTYPE. */
template <hk_dtype DTYPE, typename Element, typename A>
HK_DEVICE void encode(hk_encoding encoding, const uint64_t *bits, A *values) {
    encoding.real = is_real<A>;
#pragma unroll
    for (int k = 0; k < BATCH; k++) {
        Element element;
        memcpy(&element, bits + k, sizeof element);
        values[k] = from_wide<A>(hk_load_encoded(encoding, DTYPE, &element, 0));
    }
}

/* The next `count` rows of a column, at most a batch. All the loads are issued before any is converted. */
template <typename A>
HK_DEVICE void load_batch(const hk_scan_job &job, size_t at, ptrdiff_t step, int count, A *values) {
    uint64_t bits[BATCH];
    if (job.in_bytes == 4)
        load_bits((const uint32_t *)job.in + at, step, count, bits);
    else if (job.in_bytes == 8)
        load_bits((const uint64_t *)job.in + at, step, count, bits);
    else if (job.in_bytes == 2)
        load_bits((const uint16_t *)job.in + at, step, count, bits);
    else
        load_bits((const uint8_t *)job.in + at, step, count, bits);
    if constexpr (is_real<A>) {
        if (job.in_dtype == HK_FLOAT32) return encode<HK_FLOAT32, float>(job.encoding, bits, values);
        if (job.in_dtype == HK_FLOAT64) return encode<HK_FLOAT64, uint64_t>(job.encoding, bits, values);
        if (job.in_dtype == HK_FLOAT16) return encode<HK_FLOAT16, uint16_t>(job.encoding, bits, values);
        if (job.in_dtype == HK_BFLOAT16) return encode<HK_BFLOAT16, uint16_t>(job.encoding, bits, values);
    }
    if (job.in_dtype == HK_INT32) return encode<HK_INT32, int32_t>(job.encoding, bits, values);
    if (job.in_dtype == HK_INT64) return encode<HK_INT64, uint64_t>(job.encoding, bits, values);
    encode<HK_UINT64, uint64_t>(job.encoding, bits, values);
}

template <hk_dtype DTYPE, typename A>
HK_DEVICE void store_as(const hk_scan_job &job, size_t at, ptrdiff_t step, int count, const A *values) {
#pragma unroll
    for (int k = 0; k < BATCH; k++, at += step)
        if (k < count) hk_store_decoded(job.encoding, DTYPE, job.out, at, to_wide(values[k]));
}

template <typename A>
HK_DEVICE void store_batch(const hk_scan_job &job, size_t at, ptrdiff_t step, int count, const A *values) {
    if (job.out_bytes == 8) return store_as<HK_UINT64>(job, at, step, count, values);
    if (job.out_bytes == 4) return store_as < is_real<A> ? HK_FLOAT32 : HK_UINT32 > (job, at, step, count, values);
    if constexpr (!is_real<A>)
        store_as<HK_UINT8>(job, at, step, count, values);
    else if (job.out_dtype == HK_FLOAT16)
        store_as<HK_FLOAT16>(job, at, step, count, values);
    else
        store_as<HK_BFLOAT16>(job, at, step, count, values);
}

template <typename A, hk_combiner C> static __global__ void tails_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    const ptrdiff_t step = job.reverse ? -job.dim : job.dim;
    FOR_EACH_THREAD(i, work.levels[0].nodes * job.dim) {
        size_t strip = i / job.dim, first = strip * STRIP;
        int rows = (int)hk_min(STRIP, job.segments.rows - first);
        A total = identity<A, C>(), values[BATCH];
#pragma unroll 1
        for (int row = STRIP - __clzll(work.levels[0].cuts[strip]); row < rows; row += BATCH) {
            load_batch(job, element_at(job, first + row, i % job.dim), step, rows - row, values);
#pragma unroll
            for (int k = 0; k < BATCH; k++)
                if (row + k < rows) total = combine<C>(total, values[k]);
        }
        work.levels[0].totals[i] = to_wide(total);
    }
}

template <typename A, hk_combiner C> static __global__ void groups_kernel(level below, level above, size_t dim) {
    FOR_EACH_THREAD(i, above.nodes * dim) {
        size_t group = i / dim, first = group * STRIP;
        uint64_t *totals = below.totals + first * dim + i % dim, cuts = 0;
        int nodes = (int)hk_min(STRIP, below.nodes - first);
        A running = identity<A, C>();
#pragma unroll 1
        for (int node = 0; node < nodes; node += BATCH) {
            uint64_t batch[BATCH], batch_cuts[BATCH];
            load_bits(totals + node * dim, dim, nodes - node, batch);
            load_bits(below.cuts + first + node, 1, nodes - node, batch_cuts);
#pragma unroll
            for (int k = 0; k < BATCH && node + k < nodes; k++) {
                totals[(node + k) * dim] = to_wide(running);
                running = combine<C>(batch_cuts[k] ? identity<A, C>() : running, from_wide<A>(batch[k]));
                cuts |= (uint64_t)(batch_cuts[k] != 0) << (node + k);
            }
        }
        above.totals[i] = to_wide(running);
        if (i % dim == 0) above.cuts[group] = cuts;
    }
}

/* Writes the result of the segment that ends before row `end`, and gives the next one that has rows. */
static __device__ __noinline__ size_t write_total(const hk_scan_job &job, size_t segment, size_t end, size_t column,
                                                  uint64_t total) {
    if (job.op == HK_OP_MEAN) total = hk_mean_of(total, hk_segment_rows(&job.segments, segment));
    hk_store_decoded(job.encoding, job.out_dtype, job.out, segment * job.dim + column, total);
    return hk_segment_at(&job.segments, false, end, segment + 1);
}

template <typename A, hk_combiner C> static __global__ void results_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    const ptrdiff_t step = job.reverse ? -job.dim : job.dim;
    FOR_EACH_THREAD(i, work.levels[0].nodes * job.dim) {
        size_t strip = i / job.dim, column = i % job.dim, first = strip * STRIP;
        uint64_t cuts = work.levels[0].cuts[strip];
        int rows = job.reduce ? STRIP - __clzll(cuts) : (int)hk_min(STRIP, job.segments.rows - first);
        if (!rows) continue;
        size_t segment = job.reduce ? work.first_segments[strip] : 0;
        A prefixes[MOST_LEVELS], running = identity<A, C>(), values[BATCH];
        bool open = true;
#pragma unroll
        for (int l = 0; l < MOST_LEVELS; l++) {
            size_t node = strip >> 6 * l;
            open &= l < work.depth;
            prefixes[l] = open ? from_wide<A>(work.levels[l].totals[node * job.dim + column]) : identity<A, C>();
            open = open && !(work.levels[l + 1].cuts[node / STRIP] & (((uint64_t)1 << node % STRIP) - 1));
            if (!is_nested<A, C>) running = combine<C>(prefixes[l], running);
        }
        open = is_nested<A, C>;
#pragma unroll 1
        for (int row = 0; row < rows; row += BATCH, cuts >>= BATCH) {
            size_t at = element_at(job, first + row, column);
            load_batch(job, at, step, rows - row, values);
#pragma unroll
            for (int k = 0; k < BATCH; k++) {
                A before = running;
                running = combine<C>(before, values[k]);
                values[k] = job.exclusive ? before : running;
                for (int l = 0; open && l < MOST_LEVELS; l++) values[k] = combine<C>(prefixes[l], values[k]);
                if (!(cuts >> k & 1)) continue;
                if (job.reduce) segment = write_total(job, segment, first + row + k + 1, column, to_wide(values[k]));
                running = identity<A, C>();
                open = false;
            }
            if (!job.reduce) store_batch(job, at, step, rows - row, values);
        }
    }
}

template <typename A, hk_combiner C> static hk_status launch(const column_job *work, cudaStream_t stream) {
    const level *levels = work->levels;
    size_t dim = work->job.dim;
    if (work->depth) tails_kernel<A, C><<<grid_for(levels[0].nodes * dim), THREADS, 0, stream>>>(*work);
    for (int l = 0; l < work->depth; l++)
        groups_kernel<A, C><<<grid_for(levels[l + 1].nodes * dim), THREADS, 0, stream>>>(levels[l], levels[l + 1], dim);
    results_kernel<A, C><<<grid_for(levels[0].nodes * dim), THREADS, 0, stream>>>(*work);
    return hk_cuda_launched();
}

template <typename A> static hk_status launch_as(const column_job *work, cudaStream_t stream) {
    RETURN_FOR_COMBINER(&work->job, A, launch, (work, stream), A);
}

static hk_status scan_columns(const hk_scan_job *job, hk_queue queue) {
    cudaStream_t stream = hk_cuda_stream(queue);
    column_job work = {*job};
    size_t strips = hk_ceil_div(job->segments.rows, STRIP), words = strips,
           sharers = job->reduce ? hk_ceil_div(job->dim, BATCH) : 1;
    if (job->segments.offsets || !strips)
        segments_kernel<<<grid_for(job->segments.count * sharers), THREADS, 0, stream>>>(
            *job, sharers, hk_device_fault_word(queue.device));
    if (!strips) return hk_cuda_launched();
    for (work.levels[0].nodes = strips; work.levels[work.depth].nodes > 1; work.depth++)
        work.levels[work.depth + 1].nodes = hk_ceil_div(work.levels[work.depth].nodes, STRIP);
    size_t total_columns = work.depth ? job->dim : 0;
    for (int l = 0; l <= work.depth; l++) words += work.levels[l].nodes * (1 + total_columns);
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, words * sizeof(uint64_t), &work.first_segments));
    uint64_t *unused = work.first_segments + strips;
    for (int l = 0; l <= work.depth; l++) {
        work.levels[l].cuts = unused;
        work.levels[l].totals = unused + work.levels[l].nodes;
        unused += work.levels[l].nodes * (1 + total_columns);
    }
    cuts_kernel<<<grid_for(strips), THREADS, 0, stream>>>(job->segments, job->reverse, work.levels[0].cuts,
                                                          work.first_segments);
    hk_status status = job->encoding.real ? launch_as<double>(&work, stream) : launch_as<uint64_t>(&work, stream);
    hk_runtime_cuda.free_scratch(queue, work.first_segments);
    return status;
}

/* ---- Offsets from heads ---- */

/* `ranks` counts the cuts before each strip. If there are too few, the last offset stays 0, which is wrong. */
static __global__ void offsets_kernel(hk_segments segments, const uint64_t *cuts, const size_t *ranks,
                                      int64_t *offsets) {
    FOR_EACH_THREAD(strip, hk_ceil_div(segments.rows, STRIP)) {
        size_t i = ranks[strip] + 1;
        for (uint64_t bits = cuts[strip]; bits && i <= segments.count; bits &= bits - 1)
            offsets[i++] = strip * STRIP + __ffsll(bits);
    }
}

static hk_status offsets_from_heads(const hk_segments *segments, int64_t *offsets, hk_queue queue) {
    cudaStream_t stream = hk_cuda_stream(queue);
    size_t strips = hk_ceil_div(segments->rows, STRIP);
    uint64_t *cuts;
    HK_TRY(hk_runtime_cuda.fill(queue, offsets, 0, (segments->count + 1) * sizeof *offsets));
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, 2 * strips * sizeof *cuts, &cuts));
    size_t *ranks = cuts + strips;
    hk_scan_options exclusive = {sizeof exclusive};
    exclusive.exclusive = true;
    cuts_kernel<<<grid_for(strips), THREADS, 0, stream>>>(*segments, false, cuts, ranks);
    hk_scan_job ranking;
    hk_status status = hk_scan_plan(ranks, HK_UINT64, strips, ranks, &exclusive, false, &ranking);
    if (status == HK_OK) status = hk_scan_tiles(&ranking, queue);
    if (status == HK_OK) {
        offsets_kernel<<<grid_for(strips), THREADS, 0, stream>>>(*segments, cuts, ranks, offsets);
        status = hk_cuda_launched();
    }
    hk_runtime_cuda.free_scratch(queue, cuts);
    return status;
}

static hk_status run(const hk_scan_job *job, hk_queue queue) {
    return job->dim == 1 ? hk_scan_tiles(job, queue) : scan_columns(job, queue);
}

const hk_scan_backend hk_scan_cuda = {run, offsets_from_heads};

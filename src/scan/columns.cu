/* Scans and reductions down the columns of a matrix on a GPU, whatever the segments.
 *
 * A thread walks down one column of a strip of 64 rows, next to the threads of the neighbouring columns. A first pass
 * totals each strip's rows after its last cut; those totals are scanned in groups of 64, and the groups' totals in
 * turn; a last pass gives the results. A reduction does all that only for long segments, which no strip can hold: a
 * thread takes a shorter one whole. */
#include "scan/strips.cuh"

enum { BATCH = 8, MOST_LEVELS = 6 };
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
    int depth;         /* levels with more than one node */
    size_t *long_ends; /* In a reduction: the long segment that ends in each strip, or NONE_ENDS. */
    long_segments longs;
    uint64_t *any_long; /* What the first pass found in `longs`. Without any, the passes return at once. */
    uint32_t *fault;
} column_job;

constexpr size_t NONE_ENDS = SIZE_MAX;

HK_DEVICE bool is_needless(const column_job &work) { return work.job.reduce && !*work.any_long; }

/* ---- Rows ---- */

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

/* Of a column's next `rows` rows, which may be none or fewer. */
template <typename A, hk_combiner C>
HK_DEVICE A total_rows(const hk_scan_job &job, size_t first, int rows, size_t column) {
    const ptrdiff_t step = job.reverse ? -job.dim : job.dim;
    A total = identity<A, C>(), values[BATCH];
#pragma unroll 1
    for (int row = 0; row < rows; row += BATCH) {
        load_batch(job, element_at(job, first + row, column), step, rows - row, values);
#pragma unroll
        for (int k = 0; k < BATCH; k++)
            if (row + k < rows) total = combine<C>(total, values[k]);
    }
    return total;
}

/* ---- Segments ---- */

static __global__ void check_kernel(hk_segments segments, uint32_t *fault) {
    if (blockIdx.x == 0 && threadIdx.x == 0 && !hk_offsets_span_input(&segments)) *fault = HK_FAULT_OFFSETS;
    FOR_EACH_THREAD(i, segments.count) {
        if (hk_stored_offset(&segments, i) > hk_stored_offset(&segments, i + 1)) *fault = HK_FAULT_OFFSETS;
    }
}

/* Gives the cuts of a strip as a reduction's long segments see it: cut at its end, unless one goes on from there. The
 * first column notes them, and which long segment ends here. */
HK_DEVICE uint64_t find_long_cuts(const column_job &work, size_t strip, size_t column) {
    const hk_segments *segments = &work.job.segments;
    size_t first = strip * STRIP, limit = hk_min(first + STRIP, segments->rows), most = work.longs.longest_short;
    size_t head = hk_segment_at(segments, false, first, 0), tail = hk_segment_at(segments, false, limit - 1, head);
    size_t head_end = hk_offset(segments, head + 1), tail_start = hk_offset(segments, tail);
    bool ends = hk_segment_rows(segments, head) > most && head_end > first && head_end <= limit;
    bool goes_on =
        hk_segment_rows(segments, tail) > most && tail_start < limit && hk_offset(segments, tail + 1) > limit;
    size_t cut = goes_on ? tail_start - hk_min(tail_start, first) : STRIP;
    uint64_t cuts = cut ? (uint64_t)1 << (cut - 1) : 0;
    if (column == 0) {
        work.long_ends[strip] = ends ? head : NONE_ENDS;
        work.levels[0].cuts[strip] = cuts;
    }
    return cuts;
}

template <typename A> HK_DEVICE void write_total(const hk_scan_job &job, size_t at, A total, size_t rows) {
    if constexpr (is_real<A>)
        if (job.op == HK_OP_MEAN) total /= (A)rows;
    hk_store_decoded(job.encoding, job.out_dtype, job.out, at, to_wide(total));
}

/* Starts a reduction: checks the offsets, and reduces the short segments. */
template <typename A, hk_combiner C> static __global__ void segments_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    const hk_segments *segments = &job.segments;
    if (segments->offsets && blockIdx.x == 0 && threadIdx.x == 0 && !hk_offsets_span_input(segments))
        *work.fault = HK_FAULT_OFFSETS;
    FOR_EACH_THREAD(at, segments->count * job.dim) {
        size_t segment = at / job.dim, begin = hk_offset(segments, segment), end = hk_offset(segments, segment + 1);
        if (begin > end || end > segments->rows)
            *work.fault = HK_FAULT_OFFSETS;
        else if (end - begin <= STRIP)
            write_total(job, at, total_rows<A, C>(job, begin, (int)(end - begin), at % job.dim), end - begin);
        else if (at % job.dim == 0)
            report_long(work.longs);
    }
}

/* ---- The passes ---- */

template <typename A, hk_combiner C> static __global__ void tails_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    const bool needed = !job.reduce || *work.longs.word >= work.longs.tag;
    if (blockIdx.x == 0 && threadIdx.x == 0) *work.any_long = needed;
    if (!needed) return;
    FOR_EACH_THREAD(i, work.levels[0].nodes * job.dim) {
        size_t strip = i / job.dim, first = strip * STRIP;
        uint64_t cuts = job.reduce ? find_long_cuts(work, strip, i % job.dim) : work.levels[0].cuts[strip];
        int rows = (int)hk_min(STRIP, job.segments.rows - first), cut = STRIP - __clzll(cuts);
        work.levels[0].totals[i] = to_wide(total_rows<A, C>(job, first + cut, rows - cut, i % job.dim));
    }
}

template <typename A, hk_combiner C>
static __global__ void groups_kernel(const __grid_constant__ column_job work, int l) {
    const level below = work.levels[l], above = work.levels[l + 1];
    const size_t dim = work.job.dim;
    if (is_needless(work)) return;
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

/* The totals of what comes before a strip in its first segment, innermost first. */
template <typename A, hk_combiner C>
HK_DEVICE void find_prefixes(const column_job &work, size_t strip, size_t column, A (&prefixes)[MOST_LEVELS]) {
    bool open = true;
#pragma unroll
    for (int l = 0; l < MOST_LEVELS; l++) {
        size_t node = strip >> 6 * l;
        open &= l < work.depth;
        prefixes[l] = open ? from_wide<A>(work.levels[l].totals[node * work.job.dim + column]) : identity<A, C>();
        open = open && !(work.levels[l + 1].cuts[node / STRIP] & (((uint64_t)1 << node % STRIP) - 1));
    }
}

template <typename A, hk_combiner C> static __global__ void long_ends_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    if (is_needless(work)) return;
    FOR_EACH_THREAD(i, work.levels[0].nodes * job.dim) {
        size_t strip = i / job.dim, column = i % job.dim, first = strip * STRIP, segment = work.long_ends[strip];
        if (segment == NONE_ENDS) continue;
        A prefixes[MOST_LEVELS];
        find_prefixes<A, C>(work, strip, column, prefixes);
        A total = total_rows<A, C>(job, first, (int)(hk_offset(&job.segments, segment + 1) - first), column);
#pragma unroll
        for (A prefix : prefixes) total = combine<C>(prefix, total);
        write_total(job, segment * job.dim + column, total, hk_segment_rows(&job.segments, segment));
    }
}

template <typename A, hk_combiner C> static __global__ void results_kernel(const __grid_constant__ column_job work) {
    const hk_scan_job &job = work.job;
    const ptrdiff_t step = job.reverse ? -job.dim : job.dim;
    FOR_EACH_THREAD(i, work.levels[0].nodes * job.dim) {
        size_t strip = i / job.dim, column = i % job.dim, first = strip * STRIP;
        uint64_t cuts = work.levels[0].cuts[strip];
        int rows = (int)hk_min(STRIP, job.segments.rows - first);
        A prefixes[MOST_LEVELS], running = identity<A, C>(), values[BATCH];
        find_prefixes<A, C>(work, strip, column, prefixes);
        bool open = is_nested<A, C>;
#pragma unroll
        for (int l = 0; !open && l < MOST_LEVELS; l++) running = combine<C>(prefixes[l], running);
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
                running = identity<A, C>();
                open = false;
            }
            store_batch(job, at, step, rows - row, values);
        }
    }
}

template <typename A, hk_combiner C>
static hk_status launch(const column_job *work, bool only_long, cudaStream_t stream) {
    const hk_scan_job *job = &work->job;
    const level *levels = work->levels;
    const size_t dim = job->dim, strips = levels[0].nodes;
    if (job->reduce && !only_long)
        segments_kernel<A, C><<<grid_for(job->segments.count * dim), THREADS, 0, stream>>>(*work);
    if (!job->reduce && job->segments.offsets)
        check_kernel<<<grid_for(job->segments.count), THREADS, 0, stream>>>(job->segments, work->fault);
    if (!job->reduce)
        cuts_kernel<<<grid_for(strips), THREADS, 0, stream>>>(job->segments, job->reverse, levels[0].cuts, NULL);
    if (work->depth) tails_kernel<A, C><<<grid_for(strips * dim), THREADS, 0, stream>>>(*work);
    for (int l = 0; l < work->depth; l++)
        groups_kernel<A, C><<<grid_for(levels[l + 1].nodes * dim), THREADS, 0, stream>>>(*work, l);
    if (!job->reduce)
        results_kernel<A, C><<<grid_for(strips * dim), THREADS, 0, stream>>>(*work);
    else if (work->depth)
        long_ends_kernel<A, C><<<grid_for(strips * dim), THREADS, 0, stream>>>(*work);
    return hk_cuda_launched();
}

template <typename A> static hk_status launch_as(const column_job *work, bool only_long, cudaStream_t stream) {
    RETURN_FOR_COMBINER(&work->job, A, launch, (work, only_long, stream), A);
}

hk_status hk_scan_columns(const hk_scan_job *job, long_segments longs, bool only_long, hk_queue queue) {
    cudaStream_t stream = hk_cuda_stream(queue);
    column_job work = {*job};
    work.longs = longs;
    work.fault = hk_device_fault_word(queue.device);
    size_t strips = job->reduce && !job->segments.count ? 0 : hk_ceil_div(job->segments.rows, STRIP),
           words = 1 + strips;
    for (work.levels[0].nodes = strips; work.levels[work.depth].nodes > 1; work.depth++)
        work.levels[work.depth + 1].nodes = hk_ceil_div(work.levels[work.depth].nodes, STRIP);
    size_t total_columns = work.depth ? job->dim : 0;
    for (int l = 0; l <= work.depth; l++) words += work.levels[l].nodes * (1 + total_columns);
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, words * sizeof(uint64_t), &work.long_ends));
    work.any_long = work.long_ends + strips;
    uint64_t *unused = work.any_long + 1;
    for (int l = 0; l <= work.depth; l++) {
        work.levels[l].cuts = unused;
        work.levels[l].totals = unused + work.levels[l].nodes;
        unused += work.levels[l].nodes * (1 + total_columns);
    }
    hk_status status = (job->encoding.real ? launch_as<double> : launch_as<uint64_t>)(&work, only_long, stream);
    hk_runtime_cuda.free_scratch(queue, work.long_ends);
    return status;
}

/* Several columns in segments of one length on a GPU: an inner axis of a dense array. A thread walks down a few
 * columns.
 *
 * A scan gives it a whole segment, and so takes one pass; it needs short segments, or many. Narrow rows pass
 * through shared memory, since neighbouring threads would be far apart in the array. In a reduction, threads of
 * a block share a segment's rows. If that leaves the GPU idle, segments are cut into parts, whose totals a second
 * launch reduces. */
#include "scan/combine.cuh"

enum { THREADS = 256, WIDEST = 32, BUSY_THREADS = 1 << 17, FEWEST_SCANNING_THREADS = 8192, SHORT_SEGMENT = 128 };
enum { STAGE_BYTES = 24 << 10 };

template <typename T> constexpr unsigned COLUMNS = sizeof(T) == 8 ? 2 : 4; /* of a thread */
template <typename T, unsigned N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) bundle { T items[N]; };

/* A block is `width` threads across the columns, by `sharers` down a part, by several parts. */
typedef struct {
    const void *in;
    void *out;
    size_t dim, length, segments;
    size_t across;                   /* The threads that span a row. */
    unsigned strips;                 /* The same in blocks. */
    unsigned width, sharers, parts;  /* The sharers are a power of two. */
    unsigned block_parts, per_width; /* The latter is 2^16 / width, rounded up. */
    bool bundled;                    /* A thread's columns are neighbours, and aligned. Else they are `across` apart. */
    bool staged, exclusive, reverse;
    uint64_t in_flip, out_flip;
    size_t divisor;     /* For a mean. */
    hk_segments ragged; /* If these have offsets, `length` is their mean, and only the short ones are reduced. */
    long_segments longs;
    uint32_t *fault;
} dense_job;

/* Where a thread works. */
struct seat {
    size_t part, column; /* Parts are numbered through all segments. */
    unsigned sharer, columns;
};

/* More divisions would cost a thread more than a short segment does. A branch around this one costs registers. */
template <unsigned N> HK_DEVICE seat find_seat(const dense_job &job) {
    unsigned line = threadIdx.x * job.per_width >> 16, layer = blockIdx.x / job.strips, strip = blockIdx.x % job.strips;
    size_t place = (size_t)strip * job.width + threadIdx.x - line * job.width;
    seat own = {(size_t)layer * job.block_parts + (line >> __popc(job.sharers - 1)), job.bundled ? N * place : place,
                line & (job.sharers - 1)};
#pragma unroll
    for (unsigned k = 0; k < N; k++) own.columns += job.bundled || place + k * job.across < job.dim;
    if (place >= job.across || own.part >= job.segments * job.parts) own.columns = 0;
    return own;
}

template <unsigned N, typename T> HK_DEVICE bundle<T, N> load_row(const dense_job &job, const T *at, unsigned columns) {
    if (job.bundled) return *(const bundle<T, N> *)at;
    bundle<T, N> row = {};
#pragma unroll
    for (unsigned k = 0; k < N; k++)
        if (k < columns) row.items[k] = at[k * job.across];
    return row;
}

template <typename T, typename A, unsigned N>
HK_DEVICE void store_row(const dense_job &job, T *at, unsigned columns, const A (&values)[N]) {
    bundle<T, N> row;
#pragma unroll
    for (unsigned k = 0; k < N; k++) row.items[k] = convert<T>(values[k]);
    if (job.bundled) return void(*(bundle<T, N> *)at = row);
#pragma unroll
    for (unsigned k = 0; k < N; k++)
        if (k < columns) at[k * job.across] = row.items[k];
}

/* Calls visit(values) for each of `rows` rows. A batch of loads is issued before any is used. */
template <typename A, hk_combiner C, unsigned N, typename T, typename Visit>
HK_DEVICE void walk_down(const dense_job &job, const T *at, ptrdiff_t step, size_t rows, unsigned columns,
                         Visit visit) {
    enum { BATCH = sizeof(bundle<T, N>) > 8 ? 4 : 8 };
#pragma unroll 1
    for (ptrdiff_t left = rows; left > 0; left -= BATCH) {
        bundle<T, N> batch[BATCH] = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++, at += step)
            if (i < left) batch[i] = load_row<N>(job, at, columns);
#pragma unroll
        for (int i = 0; i < BATCH && i < left; i++) {
            A values[N];
#pragma unroll
            for (unsigned k = 0; k < N; k++) values[k] = flipped<C>(convert<A>(batch[i].items[k]), job.in_flip);
            visit(values);
        }
    }
}

template <typename T> HK_DEVICE void copy_in_block(T *to, const T *from, unsigned count) {
    enum { BATCH = 8 };
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < count; first += BATCH * blockDim.x) {
        T items[BATCH];
#pragma unroll
        for (unsigned i = 0; i < BATCH; i++) items[i] = from[min(first + i * blockDim.x, count - 1)];
#pragma unroll
        for (unsigned i = 0; i < BATCH; i++)
            if (first + i * blockDim.x < count) to[first + i * blockDim.x] = items[i];
    }
    __syncthreads();
}

/* Scans a thread's columns of the segment that starts at element `first`. */
template <typename A, hk_combiner C, unsigned N, typename T>
HK_DEVICE void scan_segment(const dense_job &job, const T *in, T *out, size_t first, seat own) {
    if (!own.columns) return;
    const ptrdiff_t step = job.reverse ? -job.dim : job.dim;
    first += (job.reverse ? job.length - 1 : 0) * job.dim + own.column;
    out += first;
    A running[N];
#pragma unroll
    for (unsigned k = 0; k < N; k++) running[k] = identity<A, C>();
    walk_down<A, C, N>(job, in + first, step, job.length, own.columns, [&](A(&values)[N]) {
#pragma unroll
        for (unsigned k = 0; k < N; k++) {
            A before = running[k];
            running[k] = combine<C>(before, values[k]);
            values[k] = flipped<C>(job.exclusive ? before : running[k], job.out_flip);
        }
        store_row(job, out, own.columns, values);
        out += step;
    });
}

template <typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS) scan_kernel(const __grid_constant__ dense_job job) {
    extern __shared__ uint4 stage[];
    const size_t size = job.length * job.dim;
    const seat own = find_seat<COLUMNS<T>>(job);
    if (!job.staged) return scan_segment<A, C, COLUMNS<T>>(job, (const T *)job.in, (T *)job.out, own.part * size, own);
    const size_t first = (size_t)blockIdx.x * job.block_parts;
    const unsigned count = (unsigned)(hk_min(job.block_parts, job.segments - first) * size);
    copy_in_block((T *)stage, (const T *)job.in + first * size, count);
    scan_segment<A, C, 1>(job, (const T *)stage, (T *)stage, (own.part - first) * size, own);
    __syncthreads();
    copy_in_block((T *)job.out + first * size, (const T *)stage, count);
}

/* Gives results of type T; but if segments have several parts, their totals as they are. With fewer blocks on a
 * multiprocessor, BUSY_THREADS would not run at once. */
template <typename In, typename T, typename A, hk_combiner C>
static __global__ void __launch_bounds__(THREADS, 4) reduce_kernel(const __grid_constant__ dense_job job) {
    constexpr unsigned N = COLUMNS<T>;
    __shared__ A shared[N][THREADS];
    seat own = find_seat<N>(job);
    A totals[N];
#pragma unroll
    for (unsigned k = 0; k < N; k++) totals[k] = identity<A, C>();
    const size_t segment = job.parts == 1 ? own.part : own.part / job.parts;
    size_t first = segment * job.length, length = job.length;
    if (job.ragged.offsets && own.columns) {
        first = hk_stored_offset(&job.ragged, segment);
        size_t end = hk_stored_offset(&job.ragged, segment + 1);
        bool wrong = first > end || end > job.ragged.rows;
        if (wrong || (segment == 0 && !hk_offsets_span_input(&job.ragged))) *job.fault = HK_FAULT_OFFSETS;
        length = end - first;
        bool is_long = !wrong && length > job.longs.longest_short;
        if (is_long && own.column + own.sharer == 0) report_long(job.longs);
        if (wrong || is_long) own.columns = 0;
    }
    /* Parts take turns, so that the GPU reads one stretch of memory at a time. */
    const size_t stride = (size_t)job.parts * job.sharers,
                 row = (own.part - segment * job.parts) * job.sharers + own.sharer;
    if (own.columns && row < length)
        walk_down<A, C, N>(job, (const In *)job.in + (first + row) * job.dim + own.column, stride * job.dim,
                           stride == 1 ? length : hk_ceil_div(length - row, stride), own.columns, [&](A(&values)[N]) {
#pragma unroll
                               for (unsigned k = 0; k < N; k++) totals[k] = combine<C>(totals[k], values[k]);
                           });
    for (unsigned half = job.sharers / 2; half; half /= 2) {
#pragma unroll
        for (unsigned k = 0; k < N; k++)
            if (own.sharer >= half && own.sharer < 2 * half) shared[k][threadIdx.x] = totals[k];
        __syncthreads();
#pragma unroll
        for (unsigned k = 0; k < N; k++)
            if (own.sharer < half) totals[k] = combine<C>(totals[k], shared[k][threadIdx.x + half * job.width]);
    }
    if (own.sharer || !own.columns) return;
    const size_t at = own.part * job.dim + own.column;
    if (job.parts > 1) return store_row(job, (A *)job.out + at, own.columns, totals);
#pragma unroll
    for (unsigned k = 0; k < N; k++)
        totals[k] = result_of<C>(totals[k], job.out_flip, job.divisor, job.ragged.offsets ? length : job.divisor);
    store_row(job, (T *)job.out + at, own.columns, totals);
}

/* ---- Launching ---- */

static bool is_staged(const hk_scan_job *job) {
    return !job->reduce && job->dim < WIDEST && job->segments.length * job->out_bytes <= STAGE_BYTES / WIDEST;
}

static size_t threads_across(const hk_scan_job *job) {
    return is_staged(job) ? job->dim : hk_ceil_div(job->dim, job->out_bytes == 8 ? 2 : 4);
}

/* One column is for the tiles, unless their fixed steps would take longer than the whole job here. */
static bool is_tiny(const hk_scan_job *job) {
    enum { TINY_ROWS = 1 << 16, LONGEST_REDUCED = 4 * THREADS, LONGEST_SCANNED = 32 };
    size_t length = job->segments.length;
    return length && length <= (job->reduce ? LONGEST_REDUCED : LONGEST_SCANNED) && job->segments.rows <= TINY_ROWS &&
           !job->strides.run;
}

bool hk_scan_suits_dense(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    size_t threads = segments->count * threads_across(job);
    if (!segments->rows || !threads || job->in_dtype != job->out_dtype || threads > INT32_MAX) return false;
    if (job->dim == 1) return is_tiny(job);
    if (job->reduce || !segments->length) return job->reduce;
    return is_staged(job) || segments->length <= SHORT_SEGMENT ||
           (job->dim >= WIDEST && threads >= FEWEST_SCANNING_THREADS);
}

static void set_width(dense_job *job, size_t widest) {
    job->strips = (unsigned)hk_ceil_div(job->across, widest);
    job->width = (unsigned)hk_ceil_div(job->across, job->strips);
}

/* Threads share a segment where that fills their warp's accesses, or the GPU. */
static void share_rows(dense_job *job) {
    enum { FEWEST_ROWS = 4, FEWEST_PART_ROWS = 32, FULL_ACCESS = 8 };
    size_t threads = job->segments * job->across;
    while (2 * job->sharers * job->width <= THREADS && job->length >= 2 * job->sharers * FEWEST_ROWS &&
           (job->sharers * job->width < FULL_ACCESS || 2 * threads * job->sharers <= BUSY_THREADS))
        job->sharers *= 2;
    job->parts = (unsigned)hk_max(
        hk_min(BUSY_THREADS / (threads * job->sharers), job->length / (job->sharers * FEWEST_PART_ROWS)), 1);
}

template <typename T> static void enqueue(void (*kernel)(dense_job), dense_job job, hk_queue queue) {
    size_t part_threads = job.width * job.sharers, staged_bytes = job.staged ? job.length * job.dim * sizeof(T) : 0;
    size_t parts = hk_min(THREADS / part_threads, STAGE_BYTES / hk_max(staged_bytes, 1));
    job.block_parts = (unsigned)parts;
    job.per_width = (unsigned)hk_ceil_div(1 << 16, job.width);
    job.bundled = job.dim == job.across * COLUMNS<T> && ((uintptr_t)job.in | (uintptr_t)job.out) % sizeof(uint4) == 0;
    size_t blocks = hk_ceil_div(job.segments * job.parts, parts) * job.strips;
    kernel<<<(unsigned)blocks, (unsigned)(parts * part_threads), parts * staged_bytes, hk_cuda_stream(queue)>>>(job);
}

static dense_job lay_out(const hk_scan_job *job) {
    const hk_segments *segments = &job->segments;
    const size_t length = segments->offsets ? hk_ceil_div(segments->rows, segments->count) : segments->length;
    const uint64_t flip = hk_flip_for(job->op, job->out_dtype, job->out_bytes);
    dense_job work = {.in = job->in,
                      .out = job->out,
                      .dim = job->dim,
                      .length = length,
                      .segments = segments->count,
                      .across = threads_across(job),
                      .sharers = 1,
                      .parts = 1,
                      .staged = is_staged(job),
                      .exclusive = job->exclusive,
                      .reverse = job->reverse,
                      .in_flip = flip,
                      .out_flip = flip,
                      .divisor = job->op == HK_OP_MEAN ? length : 0,
                      .ragged = *segments};
    /* A small reduction is as slow as one thread, so narrow blocks leave more to share the rows. */
    set_width(&work, job->reduce && segments->rows * job->dim < BUSY_THREADS ? 4 : WIDEST);
    if (job->reduce) share_rows(&work);
    if (segments->offsets) work.parts = 1;
    return work;
}

size_t hk_scan_longest_dense(const hk_scan_job *job) {
    return job->segments.offsets ? SHORT_SEGMENT * lay_out(job).sharers : SIZE_MAX;
}

template <typename T, typename Narrow, hk_combiner C>
static hk_status launch(dense_job work, bool reduce, hk_queue queue) {
    /* A long column is summed in turn, not as a tree; and a part of a product may overflow though the whole does not.
     */
    constexpr bool widens = is_real<Narrow> && (C == HK_COMBINE_MUL || (C == HK_COMBINE_ADD && sizeof(T) == 4));
    typedef std::conditional_t<widens, double, Narrow> A;
    if (work.parts == 1) {
        enqueue<T>(reduce ? reduce_kernel<T, T, A, C> : scan_kernel<T, A, C>, work, queue);
        return hk_cuda_launched();
    }
    dense_job joining = work;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, work.segments * work.parts * work.dim * sizeof(A), &work.out));
    enqueue<T>(reduce_kernel<T, T, A, C>, work, queue);
    joining.in = work.out;
    joining.in_flip = 0;
    joining.length = work.parts;
    joining.sharers = 1;
    set_width(&joining, 2);
    share_rows(&joining);
    joining.parts = 1;
    enqueue<T>(reduce_kernel<A, T, A, C>, joining, queue);
    hk_status status = hk_cuda_launched();
    hk_runtime_cuda.free_scratch(queue, work.out);
    return status;
}

template <typename T, typename A> static hk_status launch_as(const hk_scan_job *job, dense_job work, hk_queue queue) {
    if constexpr (has_wide_mean<T>)
        if (job->op == HK_OP_MEAN) return launch<T, double, HK_COMBINE_ADD>(work, true, queue);
    RETURN_FOR_COMBINER(job, A, launch, (work, job->reduce, queue), T, A);
}

hk_status hk_scan_dense(const hk_scan_job *job, long_segments longs, hk_queue queue) {
    dense_job work = lay_out(job);
    work.longs = longs;
    work.fault = hk_device_fault_word(queue.device);
    RETURN_FOR_DTYPE(job, launch_as, (job, work, queue))
}

/* The GPU back end's table: which kernels take which job. */
#include "scan/strips.cuh"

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

/* Short segments are reduced whole, and any others by strips. */
static hk_status reduce_columns(const hk_scan_job *job, hk_queue queue) {
    const bool dense = hk_scan_suits_dense(job);
    long_segments longs = {dense ? hk_scan_longest_dense(job) : STRIP};
    if (dense && job->segments.rows <= longs.longest_short) return hk_scan_dense(job, longs, queue);
    total_tree tree = {};
    void *scratch;
    hk_status status = hk_scan_plant_tree(0, queue, &tree, &scratch);
    longs.word = tree.mark;
    longs.tag = tree.tag;
    if (status == HK_OK && dense) status = hk_scan_dense(job, longs, queue);
    if (status == HK_OK) status = hk_scan_columns(job, longs, dense, queue);
    hk_runtime_cuda.free_scratch(queue, scratch);
    return status;
}

static hk_status run(const hk_scan_job *job, hk_queue queue) {
    if (job->dim > 1 && job->reduce) return reduce_columns(job, queue);
    if (hk_scan_suits_dense(job)) return hk_scan_dense(job, {}, queue);
    return job->dim == 1 ? hk_scan_tiles(job, queue) : hk_scan_columns(job, {}, false, queue);
}

const hk_scan_backend hk_scan_cuda = {run, offsets_from_heads};

/* Finding ranges on the GPU, and copying them out. */
#include "rows/copy.cuh"
#include "rows/cuda.h"
#include "tree/backends.h"
#include "tree/seek.cuh"

enum { EACH = 8 }; /* entries for a thread to copy */

/* Neighbouring lanes find the two ends of a range, which often share their nodes. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, WORDS == 1 ? 5 : 4)
    find_kernel(const __grid_constant__ hk_ranges ranges) {
    const hk_tree tree = hk_tree_of(ranges.state, WORDS);
    size_t i = ((size_t)blockIdx.x * HK_BLOCK + threadIdx.x) / 2;
    hk_tree_key key =
        hk_tree_key_at(WORDS, ranges.key, threadIdx.x % 2 ? ranges.hi : ranges.lo, hk_min(i, ranges.n - 1));
    if (hk_tree_key_is_nan(ranges.key, key)) ranges.report->read_fault = HK_FAULT_NAN_KEY;
    hk_tree_spot spot = hk_warp_seek(&tree, key, HK_LEAF_KEYS);
    uint64_t end = __shfl_down_sync(HK_ALL_LANES, hk_rank_past(&spot), 1);
    if (threadIdx.x % 2 == 0 && i < ranges.n) hk_range_found(&tree, &ranges, i, &spot, end);
}

hk_status hk_tree_cuda_find_ranges(hk_queue queue, const hk_ranges *ranges) {
    unsigned blocks = (unsigned)hk_ceil_div(ranges->n * 2, HK_BLOCK);
    (ranges->key == HK_KEY_PAIR ? find_kernel<2>
                                : find_kernel<1>)<<<blocks, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*ranges);
    return hk_cuda_launched();
}

struct copy_job {
    hk_ranges ranges;
    hk_batch out;
    size_t tile, tiles;
    size_t *first_ranges;    /* of each tile, and of the last entry */
    const uint8_t **sources; /* of bytes rows, which are gathered afterwards */
};

static __global__ void __launch_bounds__(HK_BLOCK) split_kernel(const __grid_constant__ copy_job job) {
    size_t tile = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x;
    if (tile > job.tiles) return;
    job.first_ranges[tile] =
        hk_segment_of(job.ranges.offsets, 0, job.ranges.n - 1, hk_min(tile * job.tile, job.ranges.total - 1));
}

HK_DEVICE size_t range_of(const copy_job *job, size_t at) {
    return hk_segment_of(job->ranges.offsets, job->first_ranges[blockIdx.x], job->first_ranges[blockIdx.x + 1], at);
}

HK_DEVICE hk_cursor cursor_in(const hk_tree *tree, const copy_job *job, size_t range, size_t at) {
    return hk_cursor_skip(tree, job->ranges.starts[range], at - (size_t)job->ranges.offsets[range]);
}

/* When the tree alone has what is wanted. Each thread finds some entries in a row, which mostly share a leaf; then its
 * warp copies them, with all of a thread's loads in flight at once. */
template <unsigned WORDS>
static __global__ void __launch_bounds__(HK_BLOCK, 5) copy_tree_kernel(const __grid_constant__ copy_job job) {
    __shared__ uint32_t leaves[HK_BLOCK][EACH + 1];
    __shared__ uint8_t positions[HK_BLOCK][EACH + 4];
    const hk_tree tree = hk_tree_of(job.ranges.state, WORDS);
    size_t first = blockIdx.x * job.tile, at = first + threadIdx.x * EACH;
    size_t end = hk_min(at + EACH, job.ranges.total), range = 0, range_end = 0;
    hk_cursor cursor = {};
    unsigned found = 0;
    for (size_t skipped = 0; at < end;) {
        if (at >= range_end) {
            bool adjacent = range_end && (size_t)job.ranges.offsets[range + 2] > at;
            range = adjacent ? range + 1 : range_of(&job, at);
            range_end = (size_t)job.ranges.offsets[range + 1];
            skipped = at - (size_t)job.ranges.offsets[range];
            cursor = job.ranges.starts[range];
        }
        cursor = hk_cursor_skip(&tree, cursor, skipped);
        unsigned run = (unsigned)hk_min(hk_min(end, range_end) - at, cursor.size - cursor.pos);
        for (unsigned k = 0; k < run; k++, found++)
            leaves[threadIdx.x][found] = cursor.leaf, positions[threadIdx.x][found] = (uint8_t)(cursor.pos + k);
        at += skipped = run;
    }
    __syncwarp();

    /* From here on a warp's lanes take neighbouring entries. */
    const unsigned bytes = job.ranges.rows.row_bytes, finder = threadIdx.x - hk_lane() + hk_lane() / EACH;
    const uint32_t *leaf = &leaves[finder][hk_lane() % EACH];
    const uint8_t *pos = &positions[finder][hk_lane() % EACH];
    first += (threadIdx.x - hk_lane()) * EACH + hk_lane();
    const unsigned mine =
        first < job.ranges.total ? (unsigned)hk_min((job.ranges.total - first - 1) / HK_WARP + 1, EACH) : 0;
    const unsigned leaf_step = HK_WARP / EACH * (EACH + 1), pos_step = HK_WARP / EACH * (EACH + 4);
    uint64_t payloads[EACH];
#pragma unroll
    for (unsigned k = 0; k < EACH; k++)
        if (job.out.rows.data && k < mine)
            payloads[k] = __ldcs(hk_node_payload(&tree, leaf[k * leaf_step], pos[k * pos_step]));
#pragma unroll
    for (unsigned k = 0; k < EACH; k++)
        if (job.out.rows.data && k < mine)
            hk_store_word((uint8_t *)job.out.rows.data + (first + k * HK_WARP) * bytes, bytes, payloads[k]);
    enum { KEY_LOADS = EACH / WORDS };
#pragma unroll 1
    for (unsigned done = 0; job.out.keys.data && done < mine; done += KEY_LOADS) {
        hk_tree_key keys[KEY_LOADS];
#pragma unroll
        for (unsigned k = 0, nth = done; k < KEY_LOADS; k++, nth++)
            if (nth < mine) keys[k] = hk_node_key(&tree, leaf[nth * leaf_step], pos[nth * pos_step]);
#pragma unroll
        for (unsigned k = 0, nth = done; k < KEY_LOADS; k++, nth++)
            if (nth < mine) hk_tree_key_store(WORDS, job.ranges.key, job.out.keys.data, first + nth * HK_WARP, keys[k]);
    }
}

/* When the store has the rows. */
static __global__ void __launch_bounds__(HK_BLOCK) copy_store_kernel(const __grid_constant__ copy_job job) {
    __shared__ hk_moves moves;
    const hk_tree tree = job.ranges.state->tree;
    const hk_shape *rows = &job.ranges.rows;
    size_t first = blockIdx.x * job.tile, at = first + threadIdx.x;
    unsigned count = (unsigned)hk_min(job.tile, job.ranges.total - first);
    hk_span row = {};
    if (threadIdx.x < count) {
        hk_cursor cursor = cursor_in(&tree, &job, range_of(&job, at), at);
        if (job.out.keys.data)
            hk_tree_key_store(tree.words, job.ranges.key, job.out.keys.data, at,
                              hk_node_key(&tree, cursor.leaf, cursor.pos));
        row = hk_tree_row(&tree, rows, *hk_cursor_payload(&tree, cursor));
        if (job.sources) job.out.rows.offsets[at + 1] = (int64_t)row.length, job.sources[at] = row.data;
    }
    if (!job.sources)
        hk_move_rows(&moves, count, (uint8_t *)job.out.rows.data + at * rows->row_bytes, row.data, rows->row_bytes,
                     hk_move_unit(rows, job.out.rows.data), 0, true);
}

hk_status hk_tree_cuda_copy_ranges(hk_queue queue, const hk_ranges *ranges, hk_batch *out) {
    if (!ranges->total) return hk_column_empty(queue, &out->rows);
    bool in_store = ranges->rows.storage != HK_INLINE && hk_column_is_used(&out->rows);
    copy_job job = {*ranges, *out};
    job.tile = in_store ? hk_keys_a_block(queue, ranges->total, ranges->rows.row_bytes, HK_BLOCK) : EACH * HK_BLOCK;
    job.tiles = hk_ceil_div(ranges->total, job.tile);
    size_t strings = out->rows.offsets ? ranges->total : 0;
    HK_TRY(hk_runtime_cuda.alloc_scratch(queue, (job.tiles + 1 + strings) * sizeof(size_t), &job.first_ranges));
    job.sources = strings ? (const uint8_t **)(job.first_ranges + job.tiles + 1) : NULL;
    void (*kernel)(copy_job) = in_store                     ? copy_store_kernel
                               : ranges->key == HK_KEY_PAIR ? copy_tree_kernel<2>
                                                            : copy_tree_kernel<1>;
    split_kernel<<<(unsigned)(job.tiles / HK_BLOCK + 1), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(job);
    kernel<<<(unsigned)job.tiles, HK_BLOCK, 0, hk_cuda_stream(queue)>>>(job);
    hk_status status = hk_cuda_launched();
    if (status == HK_OK && strings) status = hk_strings_gather_on_gpu(queue, job.sources, strings, &out->rows);
    hk_runtime_cuda.free_scratch(queue, job.first_ranges);
    return status;
}

hk_status hk_tree_cuda_load_ranges(void) {
    HK_TRY(hk_cuda_load(find_kernel<1>));
    return hk_cuda_load(find_kernel<2>);
}

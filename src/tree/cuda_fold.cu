/* Folding pieces of ranges on the GPU. */
#include "device/block.cuh"
#include "tree/backends.h"
#include "tree/fold.h"

enum { WIDE_ROW = 4, SHORT_RANGE = 8, LONG_RANGE = 24, SHORT_PIECE = 32, LONG_PIECE = 256 };

template <hk_fold_kind KIND, bool RUNNING, unsigned TEAM>
static __global__ void __launch_bounds__(HK_BLOCK, 4)
    fold_kernel(const __grid_constant__ hk_fold_job job, size_t cells) {
    size_t thread = (size_t)blockIdx.x * HK_BLOCK + threadIdx.x, cell = thread / TEAM;
    if ((TEAM > 1 ? thread - hk_lane() : thread) / TEAM >= cells) return;
    const hk_tree tree = job.ranges.state->tree;
    /* The last warp's spare teams repeat the last cell, to the same effect. */
    hk_fold_cell(&tree, &job, KIND, RUNNING, TEAM, hk_fold_place_of(&job, hk_min(cell, cells - 1)));
}

/* The threads of a wide row's columns already read neighbouring words, and short ranges would leave a team idle.
 * Running stores gain from a team sooner. */
static unsigned team_for(const hk_ranges *ranges, bool running) {
    size_t shortest = running ? SHORT_RANGE : LONG_RANGE;
    return ranges->rows.numbers < WIDE_ROW && ranges->total / ranges->n >= shortest ? HK_LINE_KEYS : 1;
}

/* Among short ranges, a long piece would hold up its warp. */
size_t hk_tree_cuda_fold_entries(const hk_ranges *ranges) {
    return ranges->total / ranges->n < LONG_RANGE ? SHORT_PIECE : LONG_PIECE;
}

typedef void fold_call(hk_fold_job job, size_t cells);

template <bool RUNNING, unsigned TEAM> static fold_call *kernel_for(hk_fold_kind kind) {
    return kind == HK_FOLD_INTEGERS ? fold_kernel<HK_FOLD_INTEGERS, RUNNING, TEAM>
           : kind == HK_FOLD_FLOATS ? fold_kernel<HK_FOLD_FLOATS, RUNNING, TEAM>
                                    : fold_kernel<HK_FOLD_EXTREME, RUNNING, TEAM>;
}

hk_status hk_tree_cuda_fold(hk_queue queue, const hk_fold_job *job, bool running) {
    size_t team = team_for(&job->ranges, running), cells = job->pieces * job->ranges.rows.numbers;
    fold_call *kernel = team == 1
                            ? (running ? kernel_for<true, 1> : kernel_for<false, 1>)(job->kind)
                            : (running ? kernel_for<true, HK_LINE_KEYS> : kernel_for<false, HK_LINE_KEYS>)(job->kind);
    kernel<<<(unsigned)hk_ceil_div(cells * team, HK_BLOCK), HK_BLOCK, 0, hk_cuda_stream(queue)>>>(*job, cells);
    return hk_cuda_launched();
}

/* The kernels of top-k, by the rows that they take. Each selects, and pads, the rows of call.shortest to call.longest
 * elements. */
#ifndef HK_TOPK_LAUNCH_CUH
#define HK_TOPK_LAUNCH_CUH

#include "topk/entry.cuh"

/* Beyond this many blocks a multiprocessor, each takes several rows. */
enum { MOST_BLOCKS = 64 };

/* Polls of a barrier before a kernel gives up: minutes. */
enum { LONGEST_WAIT = 1 << 30 };

/* short.cu: rows that fit the registers of a warp or a block. */
size_t hk_topk_longest_short(const Call &call);
hk_status hk_topk_launch_short(hk_queue queue, Call call);

/* best.cu: for k of 1, a warp, a block or several for each row. False if the call is left to the other kernels. */
bool hk_topk_try_best(hk_queue queue, const Call &call, hk_status *status);

/* medium.cu: a block or a cluster for each row. If `first_long` is set, it overrides call.longest, from the device. */
bool hk_topk_medium_can_guess(const Call &call);
hk_status hk_topk_launch_medium(hk_queue queue, Call call, const size_t *first_long);

/* long.cu: a team of blocks for each row. Of ragged rows it takes only those worth a block, and writes from what length
 * on that is to the start of its scratch. */
size_t hk_topk_long_scratch_bytes(int gpu, const Call &call);
hk_status hk_topk_launch_long(hk_queue queue, const Call &call, void *scratch);

/* sort.cu: from call.unsorted, which has this size, to the outputs. */
size_t hk_topk_sort_scratch_bytes(const Call &call);
hk_status hk_topk_launch_sort(hk_queue queue, const Call &call);

#endif

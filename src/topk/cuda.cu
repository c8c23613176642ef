/* Top-k on a GPU: which kernel takes which rows. The host never sees the lengths of ragged rows, so it launches every
 * kernel that could have some, and each passes over the others' rows. */
#include "device/kept.cuh"
#include "topk/launch.cuh"

enum {
    /* From these lengths on, a team of blocks beats what the medium kernel can do for a row. */
    LONG_FOR_CLUSTER = 1 << 19,
    LONG_FOR_BLOCK = 1 << 16,
    MOST_TEAM_LENGTHS = 512, /* A block sums the lengths, one a thread. */
};

struct Plan {
    Call call;
    size_t first_medium, first_long; /* Lengths. The long kernel may leave some ragged rows to the medium one. */
    size_t long_bytes, sort_bytes;
};

static size_t first_long_length(const hk_cuda_limits *gpu, const Call &call) {
    size_t most_rows = call.offsets ? SIZE_MAX : call.lengths ? MOST_TEAM_LENGTHS : gpu->multiprocessors;
    if (call.rows > most_rows) return SIZE_MAX;
    if (call.method.path != HK_TOPK_BY_LENGTH) return call.method.path == HK_TOPK_TEAMS ? 1 : SIZE_MAX;
    if (call.length < LONG_FOR_BLOCK) return SIZE_MAX;
    return gpu->architecture >= 90 && hk_topk_medium_can_guess(call) ? LONG_FOR_CLUSTER : LONG_FOR_BLOCK;
}

static size_t first_medium_length(const hk_cuda_limits *gpu, const Call &call) {
    size_t longest_short = hk_topk_longest_short(call);
    /* So few rows are done sooner than more kernels are launched. */
    bool few = hk_topk_is_ragged(&call) && call.rows <= 2 * (size_t)gpu->multiprocessors && call.length > longest_short;
    return few || call.method.path != HK_TOPK_BY_LENGTH ? 0 : longest_short + 1;
}

static Plan plan_for(int device, const hk_topk_job *job) {
    const hk_cuda_limits *gpu = hk_cuda_limits_of(device);
    Plan plan = {{*job}};
    Call *call = &plan.call;
    int index_bits = with_format(*job, [](auto format) { return decltype(format)::INDEX_BITS; });
    call->index_shift = index_bits - (64 - __builtin_clzll(job->length | 1));
    call->index_unit = (size_t)1 << call->index_shift;
    bool nan_is_worst = job->order.flip & job->order.magnitude;
    call->last_in_order = nan_is_worst ? job->order.magnitude : job->padding;
    call->ranked = job->sorted && job->k <= RANKED_K;
    call->fault = hk_device_fault_word(device);
    plan.first_medium = first_medium_length(gpu, *call);
    plan.first_long = first_long_length(gpu, *call);
    if (job->length >= plan.first_long) plan.long_bytes = hk_topk_long_scratch_bytes(device, *call);
    if (job->sorted && !call->ranked) plan.sort_bytes = hk_topk_sort_scratch_bytes(*call);
    return plan;
}

/* Sets the call to the lengths from `first` up to `end`, and says whether a row may have one. */
static bool aim(Call *call, size_t first, size_t end) {
    call->shortest = hk_topk_is_ragged(call) ? first : hk_max(first, call->length);
    call->longest = hk_min(end - 1, call->length);
    return first < end && call->shortest <= call->longest;
}

static hk_status run(hk_queue queue, const hk_topk_job *job, void *scratch) {
    Plan plan = plan_for(queue.device, job);
    Call *call = &plan.call;
    if (hk_status status; hk_topk_try_best(queue, *call, &status)) return status;
    if (plan.sort_bytes) call->unsorted = (char *)scratch + plan.long_bytes;
    if (aim(call, plan.first_long, SIZE_MAX)) HK_TRY(hk_topk_launch_long(queue, *call, scratch));
    if (aim(call, plan.first_medium, plan.first_long))
        HK_TRY(hk_topk_launch_medium(queue, *call, plan.long_bytes ? (const size_t *)scratch : NULL));
    if (aim(call, 0, plan.first_medium)) HK_TRY(hk_topk_launch_short(queue, *call));
    return plan.sort_bytes ? hk_topk_launch_sort(queue, *call) : HK_OK;
}

static hk_status scratch_bytes(int device, const hk_topk_job *job, size_t *bytes) {
    size_t processors = hk_cuda_limits_of(device)->multiprocessors;
    if (hk_topk_total(job) > processors << 31)
        return hk_fail(HK_ELIMIT, "top-k on this GPU takes at most %zu numbers in a call", processors << 31);
    Plan plan = plan_for(device, job);
    *bytes = plan.long_bytes + plan.sort_bytes;
    return HK_OK;
}

static hk_keeper<4, 16 << 20> keeper;

static void *kept_scratch(hk_queue queue, const hk_topk_job *job, size_t bytes) {
    bool one_launch = !hk_topk_is_ragged(job) && !(job->sorted && job->k > RANKED_K);
    return one_launch ? hk_kept_scratch(&keeper, queue, bytes) : NULL;
}

const hk_topk_backend hk_topk_cuda = {scratch_bytes, kept_scratch, run};

/* Long rows, in one cooperative launch. The blocks are dealt out to the rows by their real lengths, and each row's team
 * goes at its own pace: it collects what passes the guess, runs radix passes over that, or over the row itself if the
 * guess was bad or k is large, and leaves the last few thousand entries to its first block. */
#include "topk/guess.cuh"
#include "topk/launch.cuh"
#include <cooperative_groups.h>

enum {
    THREADS = 1024,
    BINS = THREAD_BINS * THREADS,
    SAMPLES = 8 * THREADS,
    FINALISTS = SAMPLES,
    MOST_EXPECTED = 128, /* Samples among the best k. A thread keeps only its best, so they must be few. */
    SHORTEST_SHARE = 8192,
    LONGEST_WAIT = 1 << 30, /* Polls: minutes. */
};

typedef unsigned long long Counter;

/* What a team shares. Its first block zeroes it before the grid's one barrier; team_sync orders the rest. */
template <typename Entry> struct TeamState {
    Counter bins[3][BINS];      /* While one is counted into, the last may still be read, and the next is zeroed. */
    Entry finalists[FINALISTS]; /* At first, the samples. */
    Counter collected, emitted;
    uint32_t gathered, arrivals;
};

template <typename Entry> struct Layout {
    size_t *first_long;
    Range<Entry> *ranges;     /* One for each block. */
    TeamState<Entry> *states; /* One for each row, or for each block if that is fewer. */
    Entry *lists;             /* A team's list is the list_share entries of each of its blocks. */
    size_t list_share, blocks, bytes;
};

template <typename Entry> struct Team {
    size_t row;
    unsigned first_block, barriers;
    Share share; /* No parts if this block has no row. */
    TeamState<Entry> *state;
};

template <typename F> struct Long {
    static constexpr uint32_t CAPACITY = LIST_BYTES / sizeof(typename F::Entry);
    Workspace<typename F::Entry, THREADS> space;
    typename F::Entry list[CAPACITY];
    uint32_t reserved, staged;
    size_t broadcast;
};

template <typename Entry> HK_DEVICE void team_sync(Team<Entry> *team) {
    team->barriers += team->share.parts;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(&team->state->arrivals, 1);
        for (unsigned polls = 0; *(volatile uint32_t *)&team->state->arrivals < team->barriers;)
            if (++polls == LONGEST_WAIT) __trap();
        __threadfence();
    }
    __syncthreads();
}

/* The range that the blocks' ranges fill together. */
template <typename Entry>
HK_DEVICE Range<Entry> team_range(const Layout<Entry> &layout, Team<Entry> *team, Workspace<Entry, THREADS> *space,
                                  Range<Entry> range) {
    if (threadIdx.x == 0) layout.ranges[blockIdx.x] = range;
    team_sync(team);
    if (threadIdx.x < team->share.parts) range = layout.ranges[team->first_block + threadIdx.x];
    return group_range<THREADS>(range, space->ranges);
}

/* Adds to a counter once for the block, and gives every thread its old value. */
template <typename F> HK_DEVICE size_t block_add(Long<F> *shared, Counter *counter, size_t amount) {
    if (threadIdx.x == 0) shared->broadcast = atomicAdd(counter, (Counter)amount);
    __syncthreads();
    return shared->broadcast;
}

/* With the rows end to end, block b goes to the row that holds element b * step. So a row of at least `step` elements
 * has a team. Even over wrong offsets the search never goes back as b grows, so all blocks agree on the teams. */
template <typename F>
HK_DEVICE void join_ragged_team(const Call &call, const Layout<typename F::Entry> &layout, Long<F> *shared,
                                Team<typename F::Entry> *team) {
    const void *starts = call.offsets;
    size_t total = call.length;
    if (call.lengths) {
        uint64_t length = threadIdx.x < call.rows ? hk_topk_span_of(&call, threadIdx.x).length : 0;
        uint64_t *sums = (uint64_t *)shared->list;
        sums[threadIdx.x] = group_sum_before<THREADS>(length, shared->space.sums);
        if (threadIdx.x == THREADS - 1) sums[THREADS] = sums[threadIdx.x] + length;
        __syncthreads();
        starts = sums;
        total = sums[THREADS];
    }
    size_t step = hk_max(hk_ceil_div(total, gridDim.x), 1), first_long = hk_max(step, call.shortest);
    size_t element = threadIdx.x * step, row = element < total && threadIdx.x < gridDim.x ? 0 : call.rows;
    for (size_t end = call.rows; end - row > 1;) {
        size_t middle = (row + end) / 2;
        bool reached = (size_t)hk_topk_bound(starts, call.offsets && call.int32_bounds, middle) <= element;
        (reached ? row : end) = middle;
    }
    if (threadIdx.x == blockIdx.x) shared->broadcast = row;
    if (threadIdx.x == 0 && blockIdx.x == 0) *layout.first_long = first_long;
    __syncthreads();
    team->row = shared->broadcast;
    team->first_block = __syncthreads_count(row < team->row);
    team->share.parts = __syncthreads_count(row == team->row);
    if (team->row == call.rows || hk_topk_span_of(&call, team->row).length < first_long) team->share.parts = 0;
}

template <typename F>
HK_DEVICE Team<typename F::Entry> join_team(const Call &call, const Layout<typename F::Entry> &layout,
                                            Long<F> *shared) {
    Team<typename F::Entry> team = {};
    if (hk_topk_is_ragged(&call)) {
        join_ragged_team(call, layout, shared, &team);
    } else {
        team.share.parts = gridDim.x / (unsigned)call.rows;
        team.row = blockIdx.x / team.share.parts;
        team.first_block = (unsigned)team.row * team.share.parts;
    }
    team.share.part = blockIdx.x - team.first_block;
    team.state = layout.states + (call.rows <= gridDim.x ? team.row : team.first_block);
    return team;
}

/* Fills the team's list, through shared memory as far as that goes. Returns the range of most of the entries. */
template <typename F>
HK_DEVICE Range<typename F::Entry> team_collect(const Call &call, const Row<F> &row,
                                                const Layout<typename F::Entry> &layout, Team<typename F::Entry> *team,
                                                Long<F> *shared, typename F::Entry threshold, typename F::Entry *list,
                                                size_t capacity) {
    typedef typename F::Entry Entry;
    Counter *collected = &team->state->collected;
    collect<THREADS>(call, row, team->share, threshold, [&](uint32_t wanted) {
        uint32_t end = warp_running_sum(wanted), all = __shfl_sync(HK_ALL_LANES, end, 31);
        uint32_t start = __shfl_sync(HK_ALL_LANES, lane() == 0 ? atomicAdd(&shared->reserved, all) : 0, 0);
        if (start + all <= shared->CAPACITY) return shared->list + start + end - wanted;
        if (start <= shared->CAPACITY && lane() == 0) shared->staged = start;
        Counter far = __shfl_sync(HK_ALL_LANES, lane() == 0 ? atomicAdd(collected, (Counter)all) : 0, 0);
        return far + all <= capacity ? list + far + end - wanted : NULL;
    });
    __syncthreads();
    uint32_t staged = shared->reserved <= shared->CAPACITY ? shared->reserved : shared->staged;
    size_t start = block_add(shared, collected, staged);
    Range<Entry> range = empty_range<Entry>();
    for (uint32_t i = threadIdx.x; i < staged && start + staged <= capacity; i += THREADS)
        widen(&range, list[start + i] = shared->list[i]);
    return team_range(layout, team, &shared->space, group_range<THREADS>(range, shared->space.ranges));
}

/* Runs radix passes until the entries in question fit `finalists`, moves them there, and emits those above. `likely`
 * scales the first pass. Returns how many of the finalists are wanted. */
template <typename F, typename Source>
HK_DEVICE uint32_t team_narrow(const Call &call, const Row<F> &row, const Layout<typename F::Entry> &layout,
                               Team<typename F::Entry> *team, Long<F> *shared, Source source, size_t count,
                               Range<typename F::Entry> likely) {
    typedef typename F::Entry Entry;
    Workspace<Entry, THREADS> *space = &shared->space;
    TeamState<Entry> *state = team->state;
    Search<Entry, uint64_t> search = {{0, F::BEST}, row.take, count};
    uint32_t above = 0; /* This block's entries above the search, in this thread's bins. */
    if (threadIdx.x == 0) shared->reserved = space->emitted = 0;
    for (unsigned pass = 0;; pass++) {
        Scale<Entry> scale = scale_for<THREADS>(call.method.unscaled ? search.range : likely);
        uint32_t mine[THREAD_BINS];
        count_digits(space, source, search.range, scale, mine);
        Counter *bins = state->bins[pass % 3];
        for (unsigned i = threadIdx.x; i < BINS; i += THREADS) {
            if (space->bins[i]) atomicAdd(&bins[i], (Counter)space->bins[i]);
            if (team->share.part == 0) state->bins[(pass + 1) % 3][i] = 0;
        }
        team_sync(team);
        uint64_t counts[THREAD_BINS], live = search.live;
#pragma unroll
        for (int i = 0; i < THREAD_BINS; i++) counts[i] = bins[threadIdx.x * THREAD_BINS + i];
        uint32_t digit = choose_digit(space, counts, scale, &search);
#pragma unroll
        for (int i = 0; i < THREAD_BINS; i++) above += threadIdx.x * THREAD_BINS + i < digit ? mine[i] : 0;
        if (search.live <= FINALISTS - RANKED_K) break;
        if (stalled(live, search.live) && !call.method.unscaled)
            search.range = team_range(layout, team, space, measure(space, source, search.range));
        likely = search.range;
    }
    above = warp_sum(above);
    if (lane() == 0) atomicAdd(&shared->reserved, above);
    __syncthreads();
    size_t first_slot = block_add(shared, &state->emitted, shared->reserved);
    Entry undecided = call.ranked ? F::BEST : search.range.high;
    visit<THREADS>(source, [&](Entry entry) {
        if (entry > undecided)
            emit(call, row, first_slot + atomicAdd(&space->emitted, 1), entry);
        else if (entry >= search.range.low)
            state->finalists[atomicAdd(&state->gathered, 1)] = entry;
    });
    team_sync(team);
    return (uint32_t)(call.ranked ? row.take : search.wanted);
}

template <typename F>
HK_DEVICE void select_long(const Call &call, const Row<F> &row, const Layout<typename F::Entry> &layout,
                           Team<typename F::Entry> *team, Long<F> *shared, uint32_t samples) {
    typedef typename F::Entry Entry;
    TeamState<Entry> *state = team->state;
    Entry best = 0, *list = layout.lists + team->first_block * layout.list_share;
#pragma unroll
    for (unsigned part = 0; part < SAMPLES / THREADS; part++)
        if (part < samplers<THREADS>(samples, team->share))
            best = larger(best, state->finalists[part * THREADS + threadIdx.x]);

    size_t count = 0, capacity = team->share.parts * layout.list_share;
    float spacing = (float)row.length / (float)samples, expected = (float)row.take / spacing;
    bool fits = 1.25f * spacing * (float)hk_topk_guess_rank(HK_GUESS_FAIRLY, expected, 0) <= (float)capacity;
    Range<Entry> likely;
    if (fits && call.method.guess != HK_GUESS_NEVER) {
        uint32_t rank = (uint32_t)hk_topk_guess_rank(call.method.guess, expected, min(samples, THREADS) - 1);
        Entry threshold = guess_threshold<THREADS, F>(call, &shared->space, best, samples, rank);
        likely = team_collect(call, row, layout, team, shared, threshold, list, capacity);
        count = state->collected;
    }
    uint32_t wanted = (uint32_t)row.take;
    FarList<Entry> finalists = {list, count, {0, 1}};
    if (count < row.take || count > capacity) {
        __syncthreads();
        likely = measure(&shared->space, Held<Entry>{best}, {0, F::BEST});
        wanted = team_narrow(call, row, layout, team, shared, WholeRow<F>{call, row, team->share}, row.length, likely);
        finalists = {state->finalists, state->gathered, {0, 1}};
    } else if (count > FINALISTS) {
        wanted = team_narrow(call, row, layout, team, shared, FarList<Entry>{list, count, team->share}, count, likely);
        finalists = {state->finalists, state->gathered, {0, 1}};
    }
    if (team->share.part == 0) select(call, row, &shared->space, finalists, (uint32_t)finalists.count, wanted);
}

template <typename F>
static __global__ void __launch_bounds__(THREADS, 1)
    long_kernel(const __grid_constant__ Call call, const __grid_constant__ Layout<typename F::Entry> layout) {
    extern __shared__ uint4 memory[];
    Long<F> *shared = shared_once((Long<F> *)memory);
    Team<typename F::Entry> team = join_team(call, layout, shared);
    Row<F> row = {};
    uint32_t samples = 0;
    if (team.share.parts) {
        row = row_at<F>(call, team.row);
        samples = (uint32_t)fminf(SAMPLES, MOST_EXPECTED * (float)row.length / (float)row.take);
        if (team.share.part < samplers<THREADS>(samples, team.share))
            team.state->finalists[team.share.part * THREADS + threadIdx.x] =
                draw_samples<THREADS>(call, row, samples, team.share);
        pad(call, row, team.share.part * THREADS + threadIdx.x, team.share.parts * THREADS);
        if (threadIdx.x == 0) shared->reserved = 0;
        if (team.share.part == team.share.parts - 1) {
            for (unsigned i = threadIdx.x; i < BINS; i += THREADS) team.state->bins[0][i] = 0;
            if (threadIdx.x == 0)
                team.state->collected = team.state->emitted = team.state->gathered = team.state->arrivals = 0;
        }
    }
    cooperative_groups::this_grid().sync();
    if (team.share.parts) select_long(call, row, layout, &team, shared, samples);
}

template <typename T> static T *carve(void *scratch, size_t *used, size_t count) {
    T *start = (T *)((uintptr_t)scratch + *used);
    *used += hk_round_up(count * sizeof(T), 256);
    return start;
}

template <typename Entry> static Layout<Entry> lay_out(int gpu, const Call &call, void *scratch) {
    Layout<Entry> layout = {};
    size_t total = hk_topk_total(&call), processors = hk_min(hk_cuda_limits_of(gpu)->multiprocessors, THREADS);
    layout.blocks = hk_min(processors, hk_ceil_div(total, SHORTEST_SHARE));
    if (!hk_topk_is_ragged(&call)) layout.blocks = hk_max(layout.blocks / call.rows, 1) * call.rows;
    size_t teams = hk_min(call.rows, layout.blocks), share = total / layout.blocks;
    /* Room for a guess that is several times too generous. Past a third of the row, collecting saves nothing. */
    layout.list_share = hk_min(share / 3, 3 * call.k * teams / layout.blocks + share / 128);
    layout.first_long = carve<size_t>(scratch, &layout.bytes, 1);
    layout.ranges = carve<Range<Entry>>(scratch, &layout.bytes, layout.blocks);
    layout.states = carve<TeamState<Entry>>(scratch, &layout.bytes, teams);
    layout.lists = carve<Entry>(scratch, &layout.bytes, layout.blocks * layout.list_share);
    return layout;
}

template <typename F> static hk_status launch(hk_queue queue, const Call &call, void *scratch) {
    static bool prepared[HK_MAX_GPUS];
    if (!__atomic_load_n(&prepared[queue.device], __ATOMIC_ACQUIRE)) {
        HK_TRY(hk_cuda_status(
            cudaFuncSetAttribute(long_kernel<F>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Long<F>))));
        __atomic_store_n(&prepared[queue.device], true, __ATOMIC_RELEASE);
    }
    auto layout = lay_out<typename F::Entry>(queue.device, call, scratch);
    cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
    attribute.val.cooperative = 1;
    cudaLaunchConfig_t config = {(unsigned)layout.blocks, THREADS,    sizeof(Long<F>),
                                 hk_cuda_stream(queue),   &attribute, 1};
    return hk_cuda_status(cudaLaunchKernelEx(&config, long_kernel<F>, call, layout));
}

size_t hk_topk_long_scratch_bytes(int gpu, const Call &call) {
    return with_format(call,
                       [&](auto format) { return lay_out<typename decltype(format)::Entry>(gpu, call, NULL).bytes; });
}

hk_status hk_topk_launch_long(hk_queue queue, const Call &call, void *scratch) {
    return with_format(call, [&](auto format) { return launch<decltype(format)>(queue, call, scratch); });
}

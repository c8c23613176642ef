/* Long rows, in one cooperative launch. The blocks are dealt out to the rows by their real lengths, and each row's team
 * goes at its own pace. Each block collects what passes the guess, the team runs radix passes over that, and its first
 * block ends the search. Without a good guess, passes over the row itself find a threshold, or do the whole job. */
#include "topk/guess.cuh"
#include "topk/launch.cuh"
#include <cooperative_groups.h>

enum {
    THREADS = 512, /* More would leave each too few registers, and a spill here costs microseconds. */
    BINS = THREAD_BINS * THREADS,
    SAMPLES = 8 * THREADS,
    FINALISTS = SAMPLES,
    MOST_EXPECTED = 64, /* Samples among the best k. A thread keeps only its best, so they must be few. */
    SHORTEST_SHARE = 8192,
};

template <typename F> using Counter = std::conditional_t<sizeof(typename F::Index) == 4, unsigned, unsigned long long>;

/* What a team shares. One of its blocks zeroes it before the grid's one barrier; the team's barriers order the rest. */
template <typename F> struct alignas(16) TeamState {
    Counter<F> bins[3][BINS]; /* While one is counted into, the last may still be read, and the next is zeroed. */
    typename F::Entry finalists[FINALISTS]; /* At first, the samples. */
    Counter<F> emitted, gathered;
    uint32_t spoiled; /* One more than the last pass that a block came to with entries lost. */
    uint32_t arrivals;
};

template <typename F> struct Layout {
    size_t *first_long;
    Range<typename F::Entry> *ranges; /* One for each block. */
    TeamState<F> *states;             /* One for each row, or for each block if that is fewer. */
    typename F::Entry *spills;        /* For each block, `spill` entries that its shared memory has no room for. */
    uint32_t spill, blocks;
    size_t bytes;
};

template <typename F> struct Team {
    size_t row;
    unsigned first_block, arrivals, passes;
    Share share; /* No parts if this block has no row. */
    TeamState<F> *state;
};

template <typename F> struct Long {
    static constexpr uint32_t CAPACITY = LIST_BYTES / sizeof(typename F::Entry);
    Workspace<typename F::Entry, THREADS> space;
    typename F::Entry list[CAPACITY];
    uint32_t reserved, near, far; /* Of entries collected. `near` counts only once `reserved` is past CAPACITY. */
    uint32_t tickets;
    uint32_t above, live; /* This block's part in the search. */
    size_t broadcast[2];
};

/* Each block's arrival releases its writes to every block that then waits. */
template <typename F> HK_DEVICE void team_arrive(Team<F> *team) {
    team->arrivals += team->share.parts;
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("red.release.gpu.add.u32 [%0], 1;" : : "l"(&team->state->arrivals) : "memory");
}

template <typename F> HK_DEVICE void team_wait(const Team<F> *team) {
    for (uint32_t arrived = 0, polls = 0; threadIdx.x == 0 && arrived < team->arrivals;) {
        asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(arrived) : "l"(&team->state->arrivals) : "memory");
        if (++polls == LONGEST_WAIT) __trap();
    }
    __syncthreads();
}

/* With the rows end to end, block b goes to the row that holds element b * step. So a row of at least `step` elements
 * has a team. Even over wrong offsets the search never goes back as b grows, so all blocks agree on the teams. */
template <typename F>
HK_DEVICE void join_ragged_team(const Call &call, const Layout<F> &layout, Long<F> *shared, Team<F> *team) {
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
        bool reached = (size_t)hk_bound_at(starts, call.offsets && call.int32_bounds, middle) <= element;
        (reached ? row : end) = middle;
    }
    if (threadIdx.x == blockIdx.x) shared->broadcast[0] = row;
    if (threadIdx.x == 0 && blockIdx.x == 0) *layout.first_long = first_long;
    __syncthreads();
    team->row = shared->broadcast[0];
    team->first_block = __syncthreads_count(row < team->row);
    team->share.parts = __syncthreads_count(row == team->row);
    if (team->row == call.rows || hk_topk_span_of(&call, team->row).length < first_long) team->share.parts = 0;
}

template <typename F> HK_DEVICE Team<F> join_team(const Call &call, const Layout<F> &layout, Long<F> *shared) {
    Team<F> team = {};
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

/* A block's candidates. */
template <typename Entry> struct Collected {
    NearList<Entry> near;
    FarList<Entry> far;
};

template <int GROUP, typename Entry, typename Function>
HK_DEVICE void visit(Collected<Entry> collected, Function function) {
    visit<GROUP>(collected.near, function);
    visit<GROUP>(collected.far, function);
}

template <typename F>
HK_DEVICE Collected<typename F::Entry> block_collect(const Call &call, const Row<F> &row, const Layout<F> &layout,
                                                     const Team<F> *team, Long<F> *shared, const Tile<F> &first,
                                                     typename F::Entry threshold) {
    typename F::Entry *spill = layout.spills + (size_t)blockIdx.x * layout.spill;
    collect<THREADS, true>(call, row, team->share, first, &shared->tickets, threshold, [&](uint32_t wanted) {
        uint32_t end = hk_warp_running_sum(wanted), all = __shfl_sync(HK_ALL_LANES, end, 31);
        uint32_t start = __shfl_sync(HK_ALL_LANES, hk_lane() == 0 ? atomicAdd(&shared->reserved, all) : 0, 0);
        if (start + all <= shared->CAPACITY) return shared->list + start + end - wanted;
        if (start <= shared->CAPACITY && hk_lane() == 0) shared->near = start;
        start = __shfl_sync(HK_ALL_LANES, hk_lane() == 0 ? atomicAdd(&shared->far, all) : 0, 0);
        return start + all <= layout.spill ? spill + start + end - wanted : NULL;
    });
    __syncthreads();
    bool lost = shared->far > layout.spill;
    if (lost && threadIdx.x == 0) team->state->spoiled = team->passes + 1;
    return {{shared->list, shared->far ? shared->near : shared->reserved}, {spill, lost ? 0 : shared->far}};
}

template <typename F> using TeamSearch = Search<typename F::Entry, Counter<F>>;

/* One radix pass. If entries were too few or were lost, it leaves none live. */
template <typename F, typename Source, typename Scale>
HK_DEVICE void team_pass(Team<F> *team, Long<F> *shared, Source source, Scale scale, TeamSearch<F> *search) {
    Workspace<typename F::Entry, THREADS> *space = &shared->space;
    Counter<F> *bins = team->state->bins[team->passes++ % 3], *next = team->state->bins[team->passes % 3];
    count_digits(space, source, search->range, scale);
#pragma unroll
    for (unsigned i = threadIdx.x, step = 0; step < THREAD_BINS; i += THREADS, step++) {
        if (space->bins[i]) atomicAdd(&bins[i], (Counter<F>)space->bins[i]);
        if (team->share.part == team->share.parts - 1) next[i] = 0;
    }
    team_arrive(team);
    team_wait(team);
    bool spoiled = team->state->spoiled == team->passes;
    uint32_t digit = choose_digit(space, bins, scale, search), above = 0;
    const ThreadBins<uint32_t> mine = ((const ThreadBins<uint32_t> *)space->bins)[threadIdx.x];
#pragma unroll
    for (int i = 0; i < THREAD_BINS; i++) {
        if (threadIdx.x * THREAD_BINS + i < digit) above += mine.counts[i];
        if (threadIdx.x * THREAD_BINS + i == digit) shared->live = mine.counts[i];
    }
    above = warp_sum(above);
    if (hk_lane() == 0 && above) atomicAdd(&shared->above, above);
    if (spoiled) search->live = 0;
}

/* Scales the next pass to the range that the team's live entries fill. */
template <typename F, typename Source>
HK_DEVICE void team_measure(const Layout<F> &layout, Team<F> *team, Long<F> *shared, Source source,
                            TeamSearch<F> *search) {
    Range<typename F::Entry> range = measure(&shared->space, source, search->range);
    if (threadIdx.x == 0) layout.ranges[blockIdx.x] = range;
    team_arrive(team);
    team_wait(team);
    if (threadIdx.x < team->share.parts) range = layout.ranges[team->first_block + threadIdx.x];
    search->range = group_range<THREADS>(range, shared->space.ranges);
}

/* Emits the entries above the search, and moves those still live to the finalists. */
template <typename F, typename Source>
HK_DEVICE void team_distribute(const Call &call, const Row<F> &row, Team<F> *team, Long<F> *shared, Source source,
                               const TeamSearch<F> &search) {
    typedef typename F::Entry Entry;
    TeamState<F> *state = team->state;
    __syncthreads();
    if (threadIdx.x < 2) {
        Counter<F> above = call.ranked ? 0 : shared->above, live = shared->above + shared->live - above;
        shared->broadcast[threadIdx.x] =
            atomicAdd(threadIdx.x ? &state->gathered : &state->emitted, threadIdx.x ? live : above);
        shared->space.emitted = shared->space.gathered = 0;
    }
    __syncthreads();
    size_t first_slot = shared->broadcast[0];
    Entry *finalists = state->finalists + shared->broadcast[1], undecided = call.ranked ? F::BEST : search.range.high;
    visit<THREADS>(source, [&](Entry entry) {
        if (entry > undecided)
            emit(call, row, first_slot + atomicAdd(&shared->space.emitted, 1), entry);
        else if (entry >= search.range.low)
            finalists[atomicAdd(&shared->space.gathered, 1)] = entry;
    });
    team_arrive(team);
}

template <typename F> HK_DEVICE TeamSearch<F> start_search(const Row<F> &row, Long<F> *shared, typename F::Entry low) {
    __syncthreads();
    if (threadIdx.x == 0) shared->above = shared->tickets = shared->reserved = shared->far = 0;
    return {{low, F::BEST}, (Counter<F>)row.take, (Counter<F>)row.length};
}

/* Searches what reaches the threshold. Returns false if that is too little or too much. */
template <typename F>
HK_DEVICE bool search_collected(const Call &call, const Row<F> &row, const Layout<F> &layout, Team<F> *team,
                                Long<F> *shared, const Tile<F> &first, typename F::Entry threshold,
                                TeamSearch<F> *search) {
    typedef typename F::Entry Entry;
    Collected<Entry> source = block_collect(call, row, layout, team, shared, first, threshold);
    *search = start_search(row, shared, threshold);
    team_pass(team, shared, source, WideningScale<Entry, THREADS>{threshold}, search);
    if (!search->live) return false;
    for (bool loose = search->live > row.take / 4; search->live > FINALISTS - RANKED_K;) {
        if (loose) team_measure(layout, team, shared, source, search);
        Counter<F> live = search->live;
        team_pass(team, shared, source, scale_for<THREADS>(search->range), search);
        loose = stalled(live, search->live);
    }
    team_distribute(call, row, team, shared, source, *search);
    return true;
}

/* Searches the row itself, scaled at first to the sample. Returns false as soon as no more than `room` entries reach
 * the search's low end, since collecting those is quicker. */
template <typename F>
HK_DEVICE bool search_row(const Call &call, const Row<F> &row, const Layout<F> &layout, Team<F> *team, Long<F> *shared,
                          Range<typename F::Entry> likely, size_t room, TeamSearch<F> *search) {
    WholeRow<F> source = {call, row, team->share};
    *search = start_search(row, shared, 0);
    for (;; likely = search->range) {
        Counter<F> live = search->live;
        team_pass(team, shared, source, scale_for<THREADS>(call.method.unscaled ? search->range : likely), search);
        if (row.take - search->wanted + search->live <= room) return false;
        if (search->live <= FINALISTS - RANKED_K) break;
        if (stalled(live, search->live) && !call.method.unscaled) team_measure(layout, team, shared, source, search);
    }
    team_distribute(call, row, team, shared, source, *search);
    return true;
}

struct Sampling {
    uint32_t samples, rank; /* No rank if a guess would let too many pass. */
    size_t room;            /* For so many candidates, even if they are spread unevenly. */
};

template <typename F>
HK_DEVICE Sampling plan_sampling(const Call &call, const Row<F> &row, const Layout<F> &layout, Share share) {
    float length = (float)row.length,
          samples = floorf(fminf(SAMPLES, __fdividef(MOST_EXPECTED * length, (float)row.take)));
    float spacing = __fdividef(length, samples), expected = __fdividef((float)row.take, spacing);
    Sampling sampling = {(uint32_t)samples, 0, (size_t)share.parts * (Long<F>::CAPACITY + layout.spill) * 3 / 4};
    bool fits = spacing * (float)hk_topk_guess_rank(HK_GUESS_FAIRLY, expected, 0) <= (float)sampling.room;
    if (fits && call.method.guess != HK_GUESS_NEVER)
        sampling.rank = (uint32_t)hk_topk_guess_rank(call.method.guess, expected, min(sampling.samples, THREADS) - 1);
    return sampling;
}

/* For pools, a warp keeps only its best, and two warps make a pool. */
HK_DEVICE bool keeps_only_best(Sampling sampling) {
    static_assert(SAMPLES / 32 == 2 * THREADS / POOLED_THREADS, "two warps' samples for each pool");
    return sampling.rank && sampling.samples == SAMPLES && is_pooled(THREADS, SAMPLES, sampling.rank);
}

/* The team's warps take turns. */
template <typename F>
HK_DEVICE void draw_samples(const Call &call, const Row<F> &row, const Team<F> *team, Sampling sampling) {
    for (uint32_t round = threadIdx.x / 32 * team->share.parts + team->share.part; round * 32 < sampling.samples;
         round += THREADS / 32 * team->share.parts) {
        typename F::Entry sample = draw_sample(call, row, round * 32 + hk_lane());
        if (!keeps_only_best(sampling))
            team->state->finalists[round * 32 + hk_lane()] = sample;
        else if (sample == warp_max(sample))
            team->state->finalists[round] = sample;
    }
}

template <typename Entry> HK_DEVICE Entry best_sample(const Entry *samples, Sampling sampling) {
    unsigned pool = threadIdx.x / POOLED_THREADS;
    if (keeps_only_best(sampling)) return larger(samples[2 * pool], samples[2 * pool + 1]);
    Entry best = 0;
#pragma unroll
    for (unsigned first = 0; first < SAMPLES; first += THREADS)
        if (first + threadIdx.x < sampling.samples) best = larger(best, samples[first + threadIdx.x]);
    return best;
}

template <typename F>
HK_DEVICE void select_long(const Call &call, const Row<F> &row, const Layout<F> &layout, Team<F> *team, Long<F> *shared,
                           Sampling sampling, Tile<F> first) {
    typedef typename F::Entry Entry;
    Entry *finalists = team->state->finalists, best = best_sample(finalists, sampling), threshold = 0;
    if (sampling.rank)
        threshold = guess_threshold<THREADS, F>(call, &shared->space, best, sampling.samples, sampling.rank);

    /* The guess, then a threshold that is sure, then none. */
    TeamSearch<F> search;
    for (int attempt = sampling.rank ? 0 : 1;; attempt++) {
        if (attempt > 0) {
            Range<Entry> likely = measure(&shared->space, Held<Entry>{best}, {0, F::BEST});
            if (search_row(call, row, layout, team, shared, likely, attempt == 1 ? sampling.room : 0, &search)) break;
            threshold = search.range.low;
            first = first_tile<true>(row, team->share);
        }
        if (search_collected(call, row, layout, team, shared, first, threshold, &search)) break;
    }
    if (team->share.part > 0) return;
    team_wait(team);
    uint32_t wanted = (uint32_t)search.wanted, live = (uint32_t)search.live,
             above = call.ranked ? (uint32_t)row.take - wanted : 0;
    select(call, row, &shared->space, FarList<Entry>{finalists, above + live}, above + wanted, false,
           {search.range, wanted, live});
}

template <typename F>
static __global__ void __launch_bounds__(THREADS, 1)
    long_kernel(const __grid_constant__ Call call, const __grid_constant__ Layout<F> layout) {
    extern __shared__ uint4 memory[];
    Long<F> *shared = shared_once((Long<F> *)memory);
    Team<F> team = join_team(call, layout, shared);
    TeamState<F> *state = team.state;
    Row<F> row = {};
    Sampling sampling = {};
    Tile<F> first = {};
    if (team.share.parts) {
        row = row_at<F>(call, team.row);
        sampling = plan_sampling(call, row, layout, team.share);
        draw_samples(call, row, &team, sampling);
        first = first_tile<true>(row, team.share);
        pad(call, row, team.share.part * THREADS + threadIdx.x, team.share.parts * THREADS);
        if (threadIdx.x == 0) shared->tickets = shared->reserved = shared->far = 0;
        if (team.share.part == team.share.parts - 1) {
            ((ThreadBins<Counter<F>> *)state->bins[0])[threadIdx.x] = {};
            if (threadIdx.x == 0) state->emitted = state->gathered = state->spoiled = state->arrivals = 0;
        }
    }
    cooperative_groups::this_grid().sync();
    if (team.share.parts) select_long(call, row, layout, &team, shared, sampling, first);
}

template <typename T> static T *carve(void *scratch, size_t *used, size_t count) {
    T *start = (T *)((uintptr_t)scratch + *used);
    *used += hk_round_up(count * sizeof(T), 256);
    return start;
}

template <typename F> static Layout<F> lay_out(int gpu, const Call &call, void *scratch) {
    size_t total = hk_topk_total(&call), processors = hk_min(hk_cuda_limits_of(gpu)->multiprocessors, THREADS);
    size_t blocks = hk_min(processors, hk_ceil_div(total, SHORTEST_SHARE));
    if (!hk_topk_is_ragged(&call)) blocks = hk_max(blocks / call.rows, 1) * call.rows;
    size_t teams = hk_min(call.rows, blocks), share = total / blocks;
    /* Room for a guess that is several times too generous, and for a turn at which every element passes. */
    size_t turn = TURN_TILES * Tile<F>::SIZE, room = hk_min(share / 3, 3 * call.k * teams / blocks + share / 256);
    size_t spill = room + turn;
    Layout<F> layout = {.spill = (uint32_t)spill, .blocks = (uint32_t)blocks};
    layout.first_long = carve<size_t>(scratch, &layout.bytes, 1);
    layout.ranges = carve<Range<typename F::Entry>>(scratch, &layout.bytes, blocks);
    layout.states = carve<TeamState<F>>(scratch, &layout.bytes, teams);
    layout.spills = carve<typename F::Entry>(scratch, &layout.bytes, blocks * spill);
    return layout;
}

template <typename F> static hk_status launch(hk_queue queue, const Call &call, void *scratch) {
    static bool prepared[HK_MAX_GPUS];
    if (!__atomic_load_n(&prepared[queue.device], __ATOMIC_ACQUIRE)) {
        HK_TRY(hk_cuda_status(
            cudaFuncSetAttribute(long_kernel<F>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Long<F>))));
        __atomic_store_n(&prepared[queue.device], true, __ATOMIC_RELEASE);
    }
    auto layout = lay_out<F>(queue.device, call, scratch);
    /* Every block must start at once, so a grid that needed the resident kernel's multiprocessors would wait for it. */
    size_t all = hk_cuda_limits_of(queue.device)->multiprocessors, unit = hk_topk_is_ragged(&call) ? 1 : call.rows;
    size_t available = (all - hk_min(hk_device_occupied(queue.device), all)) / unit * unit;
    if (available) layout.blocks = (uint32_t)hk_min(layout.blocks, available);
    cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
    attribute.val.cooperative = 1;
    cudaLaunchConfig_t config = {layout.blocks, THREADS, sizeof(Long<F>), hk_cuda_stream(queue), &attribute, 1};
    return hk_cuda_status(cudaLaunchKernelEx(&config, long_kernel<F>, call, layout));
}

size_t hk_topk_long_scratch_bytes(int gpu, const Call &call) {
    return with_format(call, [&](auto format) { return lay_out<decltype(format)>(gpu, call, NULL).bytes; });
}

hk_status hk_topk_launch_long(hk_queue queue, const Call &call, void *scratch) {
    return with_format(call, [&](auto format) { return launch<decltype(format)>(queue, call, scratch); });
}

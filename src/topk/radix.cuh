/* Radix select by one group of threads, after RadiK (Li et al. 2024). Each pass counts one digit of the entries that
 * are still in question, and keeps the bin that holds the kth. Digits come from an entry's distance to the best, scaled
 * to the range that the entries fill: the paper's adaptive scaling, done on integers so that it merges no values. */
#ifndef HK_TOPK_RADIX_CUH
#define HK_TOPK_RADIX_CUH

#include "topk/source.cuh"

enum { THREAD_BINS = 4 };

/* A group's shared memory. */
template <typename Entry, int THREADS> struct Workspace {
    static constexpr int WARPS = THREADS / 32, BINS = THREAD_BINS * THREADS;
    static constexpr int FEW = THREADS == 32   ? 32
                               : THREADS < 512 ? 128
                                               : 192; /* Comparing so many in pairs is cheaper than a pass. */
    alignas(16) uint32_t bins[BINS];
    alignas(16) Entry few[RANKED_K + FEW];
    Range<Entry> ranges[WARPS];
    uint64_t sums[WARPS];
    uint64_t wanted, live;
    uint32_t digit, emitted, gathered;
};

/* `live` entries are within `range`. The best `wanted` of them, and all above it, are the answer. */
template <typename Entry, typename Count> struct Search {
    Range<Entry> range;
    Count wanted, live;
};

/* A scale turns entries into digits, of which 0 is the best. In this one, bins are equally wide, and entries above
 * `top`, or too far below, fall into the first or the last. */
template <typename Entry, int THREADS> struct EvenScale {
    Entry top;
    int shift;
};

template <int THREADS, typename Entry> HK_DEVICE EvenScale<Entry, THREADS> scale_for(Range<Entry> range) {
    constexpr int DIGIT_BITS = __builtin_ctz(Workspace<Entry, THREADS>::BINS);
    return {range.high, max(bit_length(range.high - range.low) - DIGIT_BITS, 0)};
}

template <typename Entry, int THREADS> HK_DEVICE uint32_t digit_of(EvenScale<Entry, THREADS> scale, Entry entry) {
    return (uint32_t)smaller<Entry>((scale.top - smaller(entry, scale.top)) >> scale.shift, THREAD_BINS * THREADS - 1);
}

template <typename Entry, int THREADS>
HK_DEVICE Range<Entry> bin_of(EvenScale<Entry, THREADS> scale, uint32_t digit, Range<Entry> range) {
    Entry high = scale.top - ((Entry)digit << scale.shift), span = ((Entry)1 << scale.shift) - 1;
    if (digit < THREAD_BINS * THREADS - 1 && span < high - range.low) range.low = high - span;
    if (digit > 0) range.high = high;
    return range;
}

/* For entries that have passed a threshold. Bins widen with the distance from it, as floats do, so this scale suits
 * any spread without a pass to measure it. */
template <typename Entry, int THREADS> struct WideningScale {
    static constexpr int FRACTION_BITS = __builtin_ctz(THREAD_BINS * THREADS / (8 * sizeof(Entry)));
    Entry bottom;
};

template <typename Entry, int THREADS> HK_DEVICE uint32_t digit_of(WideningScale<Entry, THREADS> scale, Entry entry) {
    Entry distance = entry - scale.bottom;
    int exponent = max(bit_length(distance) - scale.FRACTION_BITS - 1, 0);
    return THREAD_BINS * THREADS - 1 - (exponent << scale.FRACTION_BITS) - (uint32_t)(distance >> exponent);
}

template <typename Entry, int THREADS>
HK_DEVICE Range<Entry> bin_of(WideningScale<Entry, THREADS> scale, uint32_t digit, Range<Entry> range) {
    int rising = THREAD_BINS * THREADS - 1 - digit, exponent = max((rising >> scale.FRACTION_BITS) - 1, 0);
    Entry low = scale.bottom + ((Entry)(rising - (exponent << scale.FRACTION_BITS)) << exponent);
    return {low, low + smaller(((Entry)1 << exponent) - 1, range.high - low)};
}

template <typename Entry> HK_DEVICE bool within(Range<Entry> range, Entry entry) {
    return entry >= range.low && entry <= range.high;
}

/* The range that this group's entries within `range` fill. */
template <int THREADS, typename Entry, typename Source>
HK_DEVICE Range<Entry> measure(Workspace<Entry, THREADS> *space, Source source, Range<Entry> range) {
    Range<Entry> filled = empty_range<Entry>();
    visit<THREADS>(source, [&](Entry entry) {
        if (within(range, entry)) widen(&filled, entry);
    });
    return group_range<THREADS>(filled, space->ranges);
}

/* Counts this group's entries within `range` by digit, in space->bins. */
template <int THREADS, typename Entry, typename Source, typename Scale>
HK_DEVICE void count_digits(Workspace<Entry, THREADS> *space, Source source, Range<Entry> range, Scale scale) {
    ((uint4 *)space->bins)[member<THREADS>()] = make_uint4(0, 0, 0, 0);
    group_sync<THREADS>();
    visit<THREADS>(source, [&](Entry entry) {
        if (within(range, entry)) atomicAdd(&space->bins[digit_of(scale, entry)], 1);
    });
    group_sync<THREADS>();
}

template <typename Count> struct alignas(16) ThreadBins { Count counts[THREAD_BINS]; };

/* Narrows the search to the bin that holds the last wanted entry, and returns its digit. If there are too few entries,
 * none is left live. */
template <int THREADS, typename Entry, typename Count, typename Scale>
HK_DEVICE uint32_t choose_digit(Workspace<Entry, THREADS> *space, const Count *bins, Scale scale,
                                Search<Entry, Count> *search) {
    const ThreadBins<Count> mine = ((const ThreadBins<Count> *)bins)[member<THREADS>()];
    Count sum = mine.counts[0] + mine.counts[1] + mine.counts[2] + mine.counts[3];
    Count before = group_sum_before<THREADS>(sum, (Count *)space->sums);
    if (before < search->wanted && (search->wanted <= before + sum || member<THREADS>() == THREADS - 1)) {
        Count wanted = search->wanted - before, live = 0;
        uint32_t digit = member<THREADS>() * THREAD_BINS;
#pragma unroll
        for (int i = 0; i < THREAD_BINS; i++) {
            if (!live && wanted <= mine.counts[i]) live = mine.counts[i];
            if (!live) wanted -= mine.counts[i], digit++;
        }
        space->digit = min(digit, space->BINS - 1);
        space->wanted = wanted;
        space->live = live;
    }
    group_sync<THREADS>();
    uint32_t digit = space->digit;
    *search = {bin_of(scale, digit, search->range), (Count)space->wanted, (Count)space->live};
    return digit;
}

/* A pass that leaves this much has met entries that are packed into a part of their range. */
template <typename Count> HK_DEVICE bool stalled(Count live_before, Count live) { return live > live_before / 4; }

/* Returns whether the pass stalled. */
template <int THREADS, typename Entry, typename Source, typename Scale>
HK_DEVICE bool run_pass(Workspace<Entry, THREADS> *space, Source source, Scale scale, Search<Entry, uint32_t> *search) {
    uint32_t live = search->live;
    count_digits(space, source, search->range, scale);
    choose_digit(space, space->bins, scale, search);
    return stalled(live, search->live);
}

/* Runs passes until `enough` entries are left, or copies of one. `loose`: they may fill little of their range. */
template <int THREADS, typename Entry, typename Source>
HK_DEVICE void narrow(const Call &call, Workspace<Entry, THREADS> *space, Source source, uint32_t enough, bool loose,
                      Search<Entry, uint32_t> *search) {
    while (search->live > enough && search->range.low < search->range.high) {
        if (loose && !call.method.unscaled) search->range = measure(space, source, search->range);
        loose = run_pass(space, source, scale_for<THREADS>(search->range), search);
    }
}

/* Subtracts 1 from the count if a < b. By the borrow, that takes one instruction fewer than a comparison does. */
HK_DEVICE void count_down_if_less(uint32_t *count, uint64_t a, uint64_t b) {
    asm("{ .reg .u64 difference; sub.cc.u64 difference, %1, %2; subc.u32 %0, %0, 0; }" : "+r"(*count) : "l"(a), "l"(b));
}
HK_DEVICE void count_down_if_less(uint32_t *count, uint128 a, uint128 b) { *count -= a < b; }

/* Emits the best `wanted` of a few entries in order, as the row's last results. In a large group, neighbouring threads
 * share an entry's comparisons. */
template <int THREADS, typename F>
HK_DEVICE void emit_ranked(const Call &call, const Row<F> &row, NearList<typename F::Entry> few, uint32_t wanted) {
    constexpr uint32_t SHARERS = THREADS < 512 ? 1 : THREADS / 128, STEP = 4;
    const uint32_t me = member<THREADS>(), part = me % SHARERS, whole = few.count / STEP * STEP;
#pragma unroll 1
    for (uint32_t i = me / SHARERS; i - hk_lane() / SHARERS < few.count; i += THREADS / SHARERS) {
        typename F::Entry entry = few.entries[min(i, few.count - 1)];
        uint32_t minus_rank = 0;
#pragma unroll 2
        for (uint32_t first = part * STEP; first < whole; first += SHARERS * STEP)
#pragma unroll
            for (uint32_t j = 0; j < STEP; j++) count_down_if_less(&minus_rank, entry, few.entries[first + j]);
#pragma unroll 1
        for (uint32_t j = whole + part; j < few.count; j += SHARERS)
            count_down_if_less(&minus_rank, entry, few.entries[j]);
#pragma unroll
        for (uint32_t distance = 1; distance < SHARERS; distance *= 2)
            minus_rank += __shfl_xor_sync(HK_ALL_LANES, minus_rank, distance);
        uint32_t rank = -minus_rank;
        if (part == 0 && i < few.count && rank < wanted) emit(call, row, row.take - wanted + rank, entry);
    }
}

template <typename F> HK_DEVICE Search<typename F::Entry, uint32_t> whole_search(size_t wanted, size_t count) {
    return {{0, F::BEST}, (uint32_t)wanted, (uint32_t)count};
}

/* Ends a search. The source has `results` of the row's results, which become its last. */
template <int THREADS, typename F, typename Source>
HK_DEVICE void select(const Call &call, const Row<F> &row, Workspace<typename F::Entry, THREADS> *space, Source source,
                      uint32_t results, bool loose, Search<typename F::Entry, uint32_t> search) {
    typedef typename F::Entry Entry;
    if (member<THREADS>() == 0) space->emitted = space->gathered = 0;
    group_sync<THREADS>();
    narrow(call, space, source, space->FEW, loose, &search);
    Entry undecided = call.ranked ? F::BEST : search.range.high;
    visit<THREADS>(source, [&](Entry entry) {
        if (entry > undecided)
            emit(call, row, row.take - results + atomicAdd(&space->emitted, 1), entry);
        else if (entry >= search.range.low)
            space->few[atomicAdd(&space->gathered, 1)] = entry;
    });
    group_sync<THREADS>();
    emit_ranked<THREADS>(call, row, {space->few, space->gathered}, call.ranked ? results : search.wanted);
}

#endif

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
    static constexpr int FEW = THREADS == 32 ? 32 : 128; /* Comparing so many in pairs is cheaper than a pass. */
    alignas(16) uint32_t bins[BINS];
    Entry few[RANKED_K + FEW];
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

/* Digit 0 is the best. Entries above `top`, or too far below, fall into the first or the last bin. */
template <typename Entry> struct Scale {
    Entry top;
    int shift;
};

template <int THREADS, typename Entry> HK_DEVICE Scale<Entry> scale_for(Range<Entry> range) {
    constexpr int DIGIT_BITS = __builtin_ctz(Workspace<Entry, THREADS>::BINS);
    return {range.high, max(bit_length(range.high - range.low) - DIGIT_BITS, 0)};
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

/* Counts this group's entries within `range` by digit, and gives each member its THREAD_BINS counts. */
template <int THREADS, typename Entry, typename Source, typename Count>
HK_DEVICE void count_digits(Workspace<Entry, THREADS> *space, Source source, Range<Entry> range, Scale<Entry> scale,
                            Count (&counts)[THREAD_BINS]) {
    uint4 *mine = (uint4 *)space->bins + member<THREADS>();
    *mine = make_uint4(0, 0, 0, 0);
    group_sync<THREADS>();
    visit<THREADS>(source, [&](Entry entry) {
        if (!within(range, entry)) return;
        Entry digit = (scale.top - smaller(entry, scale.top)) >> scale.shift;
        atomicAdd(&space->bins[(uint32_t)smaller<Entry>(digit, THREAD_BINS * THREADS - 1)], 1);
    });
    group_sync<THREADS>();
    uint4 bins = *mine;
    counts[0] = bins.x, counts[1] = bins.y, counts[2] = bins.z, counts[3] = bins.w;
}

/* Narrows the search to the bin that holds the last wanted entry, and returns its digit. */
template <int THREADS, typename Entry, typename Count>
HK_DEVICE uint32_t choose_digit(Workspace<Entry, THREADS> *space, const Count (&counts)[THREAD_BINS],
                                Scale<Entry> scale, Search<Entry, Count> *search) {
    Count before = group_sum_before<THREADS>(counts[0] + counts[1] + counts[2] + counts[3], (Count *)space->sums);
#pragma unroll
    for (int i = 0; i < THREAD_BINS; before += counts[i++])
        if (before < search->wanted && search->wanted <= before + counts[i]) {
            space->digit = member<THREADS>() * THREAD_BINS + i;
            space->wanted = search->wanted - before;
            space->live = counts[i];
        }
    group_sync<THREADS>();
    uint32_t digit = space->digit;
    search->wanted = (Count)space->wanted;
    search->live = (Count)space->live;
    Entry high = scale.top - ((Entry)digit << scale.shift), span = ((Entry)1 << scale.shift) - 1;
    if (digit < THREAD_BINS * THREADS - 1 && span < high - search->range.low) search->range.low = high - span;
    if (digit > 0) search->range.high = high;
    return digit;
}

/* A pass that leaves this much has met entries that are packed into a part of their range. */
template <typename Count> HK_DEVICE bool stalled(Count live_before, Count live) { return live > live_before / 4; }

/* Runs passes until `enough` entries are left, or copies of one. */
template <int THREADS, typename Entry, typename Source>
HK_DEVICE void narrow(const Call &call, Workspace<Entry, THREADS> *space, Source source, uint32_t enough,
                      Search<Entry, uint32_t> *search) {
    for (bool rescale = true; search->live > enough && search->range.low < search->range.high;) {
        if (rescale && !call.method.unscaled) search->range = measure(space, source, search->range);
        Scale<Entry> scale = scale_for<THREADS>(search->range);
        uint32_t counts[THREAD_BINS], live = search->live;
        count_digits(space, source, search->range, scale, counts);
        choose_digit(space, counts, scale, search);
        rescale = stalled(live, search->live);
    }
}

/* Emits the best `wanted` of a few entries in order, as the row's last results. */
template <int THREADS, typename F>
HK_DEVICE void emit_ranked(const Call &call, const Row<F> &row, NearList<typename F::Entry> few, uint32_t wanted) {
    visit<THREADS>(few, [&](typename F::Entry entry) {
        uint32_t rank = 0;
#pragma unroll 4
        for (uint32_t i = 0; i < few.count; i++) rank += few.entries[i] > entry;
        if (rank < wanted) emit(call, row, row.take - wanted + rank, entry);
    });
}

/* Emits the best `wanted` of the source's `count` entries, as the row's last results. */
template <int THREADS, typename F, typename Source>
HK_DEVICE void select(const Call &call, const Row<F> &row, Workspace<typename F::Entry, THREADS> *space, Source source,
                      uint32_t count, uint32_t wanted) {
    typedef typename F::Entry Entry;
    Search<Entry, uint32_t> search = {{0, F::BEST}, wanted, count};
    if (member<THREADS>() == 0) space->emitted = space->gathered = 0;
    group_sync<THREADS>();
    narrow(call, space, source, space->FEW, &search);
    Entry undecided = call.ranked ? F::BEST : search.range.high;
    visit<THREADS>(source, [&](Entry entry) {
        if (entry > undecided)
            emit(call, row, row.take - wanted + atomicAdd(&space->emitted, 1), entry);
        else if (entry >= search.range.low)
            space->few[atomicAdd(&space->gathered, 1)] = entry;
    });
    group_sync<THREADS>();
    emit_ranked<THREADS>(call, row, {space->few, space->gathered}, call.ranked ? wanted : search.wanted);
}

#endif

/* What every top-k kernel shares: the call, its rows, and the entries that stand for their elements. */
#ifndef HK_TOPK_ENTRY_CUH
#define HK_TOPK_ENTRY_CUH

#include "device/cuda.cuh"
#include "topk/topk.h"
#include <type_traits>

typedef unsigned __int128 uint128;

/* Up to this k, a selecting kernel puts its results in order itself. */
enum { RANKED_K = 128 };

/* A job, with what one launch needs besides. */
struct Call : hk_topk_job {
    int index_shift;          /* See Format. */
    size_t index_unit;        /* 1 << index_shift */
    uint64_t last_in_order;   /* The bits of a number that no other is worse than. */
    bool ranked;              /* The kernel puts the results in order. Only for k up to RANKED_K. */
    void *unsorted;           /* If set, results go here as entries, for the sort. */
    size_t shortest, longest; /* The lengths of the rows that this launch takes. */
    uint32_t *fault;
};

/* | key | ~index, at the top of its field |   No two elements of a row have the same entry, and the larger is the
 * better, so selection never meets a tie. No element's entry is 0, which stands for padding. */
template <typename BitsType, typename EntryType> struct Format {
    typedef BitsType Bits;
    typedef EntryType Entry;
    static constexpr int INDEX_BITS = sizeof(Entry) == 16 ? 64 : sizeof(Bits) == 4 ? 32 : 48;
    typedef std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t> Key;
    typedef std::conditional_t<INDEX_BITS == 32, uint32_t, uint64_t> Index;
    static constexpr Key BEST_KEY = (Bits)-1;
    static constexpr Index INDEX_MASK = UINT64_MAX >> (64 - INDEX_BITS);
    static constexpr Entry BEST = (Entry)BEST_KEY << INDEX_BITS | INDEX_MASK;
};

/* Returns function(format), for the narrowest format that holds the job's keys and indices. */
template <typename Function> static auto with_format(const hk_topk_job &job, Function function) {
    if (job.width == 1) return function(Format<uint8_t, uint64_t>());
    if (job.width == 2) return function(Format<uint16_t, uint64_t>());
    if (job.width == 8) return function(Format<uint64_t, uint128>());
    return job.length <= UINT32_MAX ? function(Format<uint32_t, uint64_t>()) : function(Format<uint32_t, uint128>());
}

/* Keeps the compiler from working out a value anew under each guard of an unrolled loop, which costs it a branch each.
 */
template <typename T> HK_DEVICE T computed_once(T value) {
    if constexpr (sizeof value == 4)
        asm("" : "+r"(value));
    else
        asm("" : "+l"(value));
    return value;
}

template <typename T> HK_DEVICE T *shared_once(T *address) {
    return (T *)__cvta_shared_to_generic(computed_once((uint32_t)__cvta_generic_to_shared(address)));
}

HK_DEVICE uint32_t key_of(const hk_order &order, uint8_t bits) { return hk_order8(order, bits); }
HK_DEVICE uint32_t key_of(const hk_order &order, uint16_t bits) { return hk_order16(order, bits); }
HK_DEVICE uint64_t key_of(const hk_order &order, uint64_t bits) { return hk_order64(order, bits); }

/* hk_order32 in half the instructions, and half of those on the multiplier, which is otherwise idle. Adding 0 turns -0
 * into +0, and on a GPU every NaN into 0x7fffffff. A flip is of the sign or not, and of all else or not, so it adds or
 * subtracts. */
HK_DEVICE uint32_t key_of(const hk_order &order, uint32_t bits) {
    uint32_t magnitude = (uint32_t)order.magnitude, flip = (uint32_t)order.flip;
    if (magnitude) bits = __float_as_uint(__fadd_rn(__uint_as_float(bits), 0));
    return (bits ^ ((uint32_t)((int32_t)bits >> 31) & magnitude)) * (1 - 2 * (flip & 1)) + flip;
}

/* A bit for each key that is at least `bar`. */
template <int N> HK_DEVICE unsigned reaching(const uint64_t (&keys)[N], uint64_t bar) {
    unsigned hits = 0;
#pragma unroll
    for (int i = 0; i < N; i++) hits |= (unsigned)(keys[i] >= bar) << i;
    return hits;
}

/* The carry of a subtraction shifts in for less than a comparison costs. */
template <int N> HK_DEVICE unsigned reaching(const uint32_t (&keys)[N], uint32_t bar) {
    unsigned hits = 0;
#pragma unroll
    for (int i = N - 1; i >= 0; i--)
        asm("{ .reg .u32 sum; add.cc.u32 sum, %1, %2; addc.u32 %0, %0, %0; }" : "+r"(hits) : "r"(keys[i]), "r"(-bar));
    return bar ? hits : (1u << N) - 1;
}

/* The low field of an entry. */
template <typename F> HK_DEVICE typename F::Index place_of(const Call &call, size_t index) {
    return computed_once(F::INDEX_MASK - (typename F::Index)index * (typename F::Index)call.index_unit);
}

/* The entry of the element `distance` past a place. */
template <typename F>
HK_DEVICE typename F::Entry entry_of(const Call &call, typename F::Key key, typename F::Index place, int distance) {
    return (typename F::Entry)key << F::INDEX_BITS | (place - distance * (typename F::Index)call.index_unit);
}

template <typename F> HK_DEVICE typename F::Key key_in(typename F::Entry entry) {
    return (typename F::Key)(entry >> F::INDEX_BITS);
}

template <typename F> HK_DEVICE typename F::Index index_in(const Call &call, typename F::Entry entry) {
    return (~(typename F::Index)entry & F::INDEX_MASK) >> call.index_shift;
}

template <typename F> struct Row {
    const typename F::Bits *values;
    size_t length;
    size_t take;       /* k, or the length if that is less */
    size_t first_slot; /* of its results */
};

template <typename F> HK_DEVICE Row<F> row_at(const Call &call, size_t number) {
    hk_topk_span span = hk_topk_span_of(&call, number);
    if (span.wrong) *call.fault = HK_FAULT_OFFSETS;
    return {(const typename F::Bits *)call.in + span.first, span.length, hk_min(call.k, span.length), number * call.k};
}

/* The first of the rows number, number + step, ... that this launch takes, or something past the last row. Whole warps
 * call it, and look at 32 rows at a time. */
HK_DEVICE size_t next_row(const Call &call, size_t number, size_t step, size_t longest) {
    for (; hk_topk_is_ragged(&call) && number < call.rows; number += 32 * step) {
        size_t mine = number + threadIdx.x % 32 * step;
        size_t length = mine < call.rows ? hk_topk_span_of(&call, mine).length : call.shortest;
        unsigned taken = __ballot_sync(HK_ALL_LANES, length >= call.shortest && length <= longest);
        if (taken) return number + (__ffs(taken) - 1) * step;
    }
    return number;
}

/* A key gives back its value, except that zeros, and NaNs, share one. */
template <typename F>
HK_DEVICE typename F::Bits value_in(const Call &call, const Row<F> &row, typename F::Entry entry) {
    typedef typename F::Key Key;
    Key magnitude = (Key)call.order.magnitude, bits = key_in<F>(entry) ^ (Key)call.order.flip;
    if (bits > magnitude) bits ^= magnitude;
    if (!magnitude || (bits != 0 && bits != magnitude)) return (typename F::Bits)bits;
    /* After wrong offsets the sort may meet a row that no kernel took, and so entries that are stale scratch. */
    size_t index = index_in<F>(call, entry);
    return index < row.length ? row.values[index] : 0;
}

template <typename F>
HK_DEVICE void write_result(const Call &call, const Row<F> &row, size_t slot, typename F::Entry entry) {
    typedef typename F::Bits Bits;
    slot += row.first_slot;
    if (call.indices) call.indices[slot] = entry ? (int64_t)index_in<F>(call, entry) : -1;
    if (call.values) ((Bits *)call.values)[slot] = entry ? value_in(call, row, entry) : (Bits)call.padding;
}

template <typename F> HK_DEVICE void emit(const Call &call, const Row<F> &row, size_t slot, typename F::Entry entry) {
    if (call.unsorted)
        ((typename F::Entry *)call.unsorted)[row.first_slot + slot] = entry;
    else
        write_result(call, row, slot, entry);
}

template <typename F> HK_DEVICE void pad(const Call &call, const Row<F> &row, size_t thread, size_t threads) {
#pragma unroll 1
    for (size_t slot = row.take + thread; slot < call.k; slot += threads) emit(call, row, slot, 0);
}

#endif

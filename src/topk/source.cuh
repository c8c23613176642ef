/* Where entries come from. visit(source, function) calls the function once for each entry of this group's part. */
#ifndef HK_TOPK_SOURCE_CUH
#define HK_TOPK_SOURCE_CUH

#include "topk/group.cuh"

enum { LINE_BYTES = 128, TURN_TILES = 8 };

/* Which of the groups that share a row this one is. */
struct Share {
    unsigned part, parts;
};

/* An entry in each thread, or 0 for none. */
template <typename Entry> struct Held { Entry entry; };

template <int THREADS, typename Entry, typename Function> HK_DEVICE void visit(Held<Entry> held, Function function) {
    if (held.entry) function(held.entry);
}

/* Entries in shared memory. */
template <typename Entry> struct NearList {
    const Entry *entries;
    uint32_t count;
};

template <int THREADS, typename Entry, typename Function>
HK_DEVICE void visit(NearList<Entry> list, Function function) {
#pragma unroll 1
    for (uint32_t i = member<THREADS>(); i < list.count; i += THREADS) function(list.entries[i]);
}

/* Entries in global memory. */
template <typename Entry> struct FarList {
    const Entry *entries;
    uint32_t count;
};

template <int THREADS, typename Entry, typename Function> HK_DEVICE void visit(FarList<Entry> list, Function function) {
    enum { LOADS = 32 / sizeof(Entry) };
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < list.count; first += LOADS * THREADS) {
        Entry entries[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            entries[i] = first + i * THREADS < list.count ? list.entries[first + i * THREADS] : 0;
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (entries[i]) function(entries[i]);
    }
}

/* A lane's part of the stretch of a row that a warp reads at once. Tiles start at cache lines, wherever the row does,
 * so every load is 16 bytes wide except in the first and the last. */
template <typename F> struct Tile {
    static constexpr int VECTOR = 16 / sizeof(typename F::Bits), ITEMS = VECTOR == 2 ? 8 : 16, SIZE = 32 * ITEMS;
    typename F::Key keys[ITEMS]; /* Until it is visited, the bits as loaded. */
    unsigned present;            /* A bit for each item that is within the row. */
    int64_t start;               /* Below 0 in the first tile of a row that is not aligned. */
};

template <typename F> HK_DEVICE int distance_to(unsigned item) {
    return item / Tile<F>::VECTOR * 32 * Tile<F>::VECTOR + item % Tile<F>::VECTOR;
}

template <typename F> HK_DEVICE size_t first_index(const Tile<F> &tile) {
    return (size_t)tile.start + hk_lane() * Tile<F>::VECTOR;
}

/* What is read only once need not take the place of anything in the caches. */
HK_DEVICE uint4 load_vector(const uint4 *address, bool once) {
    if (!once) return __ldg(address);
    uint4 v;
    /* Volatile, or the compiler may load before the caller's bounds test. */
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
    return v;
}

template <typename F> HK_DEVICE void load_tile(const Row<F> &row, bool once, Tile<F> *tile) {
    typedef typename F::Bits Bits;
    constexpr int VECTOR = Tile<F>::VECTOR, ITEMS = Tile<F>::ITEMS, SIZE = Tile<F>::SIZE;
    const Bits *mine = computed_once(row.values + first_index(*tile));
    int64_t left = (int64_t)row.length - tile->start;
    if (tile->start >= 0 && left >= SIZE) {
        uint4 vectors[ITEMS / VECTOR];
        Bits bits[ITEMS];
#pragma unroll
        for (int i = 0; i < ITEMS / VECTOR; i++) vectors[i] = load_vector((const uint4 *)mine + 32 * i, once);
        memcpy(bits, vectors, sizeof bits);
#pragma unroll
        for (int i = 0; i < ITEMS; i++) tile->keys[i] = bits[i];
        tile->present = (1u << ITEMS) - 1;
    } else {
        unsigned skipped = tile->start < 0 ? (unsigned)-tile->start : 0, place = hk_lane() * VECTOR - skipped;
        unsigned count = (unsigned)smaller<int64_t>(left, SIZE) - skipped;
        tile->present = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            bool present = place + distance_to<F>(i) < count;
            tile->keys[i] = present ? __ldg(mine + distance_to<F>(i)) : 0;
            tile->present |= (unsigned)present << i;
        }
    }
}

/* The start of a block's nth tile. Blocks take turns, so that each gets its share of a row whose best elements lie
 * together. */
template <typename F> HK_DEVICE int64_t tile_start(const Row<F> &row, Share share, uint32_t n) {
    int64_t skew = (uintptr_t)row.values % LINE_BYTES / sizeof *row.values;
    return (int64_t)((n / TURN_TILES * share.parts + share.part) * TURN_TILES + n % TURN_TILES) * Tile<F>::SIZE - skew;
}

/* Starts loading the warp's first tile, which can then arrive while a guess is being made. */
template <bool STREAMED, typename F> HK_DEVICE Tile<F> first_tile(const Row<F> &row, Share share) {
    Tile<F> tile = {.start = tile_start(row, share, threadIdx.x / 32)};
    if (tile.start < (int64_t)row.length) load_tile(row, STREAMED, &tile);
    return tile;
}

/* Goes on from the first tile. A row too long for the caches is STREAMED: whichever warp is free takes the block's next
 * tile, by `tickets`, a counter in shared memory that starts at 0. That keeps the warps from drifting apart, which
 * would cost DRAM its locality. */
template <int THREADS, bool STREAMED, typename F, typename Function>
HK_DEVICE void visit_tiles(const Call &call, const Row<F> &row, Share share, Tile<F> tile, uint32_t *tickets,
                           Function function) {
    for (uint32_t n = threadIdx.x / 32; tile.start < (int64_t)row.length;) {
        if (STREAMED && hk_lane() == 0) n = atomicAdd(tickets, 1);
#pragma unroll
        for (int i = 0; i < Tile<F>::ITEMS; i++) tile.keys[i] = key_of(call.order, (typename F::Bits)tile.keys[i]);
        function(tile);
        n = (STREAMED ? __shfl_sync(HK_ALL_LANES, n, 0) : n) + THREADS / 32;
        if ((tile.start = tile_start(row, share, n)) >= (int64_t)row.length) break;
        load_tile(row, STREAMED, &tile);
    }
}

/* The input itself. */
template <typename F> struct WholeRow {
    const Call &call;
    const Row<F> &row;
    Share share;
};

template <int THREADS, typename F, typename Function> HK_DEVICE void visit(WholeRow<F> whole, Function function) {
    visit_tiles<THREADS, false>(whole.call, whole.row, whole.share, first_tile<false>(whole.row, whole.share), NULL,
                                [&](const Tile<F> &tile) {
                                    typename F::Index place = place_of<F>(whole.call, first_index(tile));
#pragma unroll
                                    for (int i = 0; i < Tile<F>::ITEMS; i++)
                                        if (tile.present >> i & 1)
                                            function(entry_of<F>(whole.call, tile.keys[i], place, distance_to<F>(i)));
                                });
}

#endif

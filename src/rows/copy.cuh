/* A block moves scattered rows: each thread names one, and all threads share the work, for coalesced access. */
#ifndef HK_ROWS_COPY_CUH
#define HK_ROWS_COPY_CUH

#include "device/block.cuh"
#include "rows/batch.h"

/* In shared memory. A null `to` is no move; a null `from` writes the fill word. */
typedef struct {
    uint8_t *to[HK_BLOCK];
    const uint8_t *from[HK_BLOCK];
    uint32_t length[HK_BLOCK];
} hk_moves;

/* log2 of the threads that share a row of so many units. */
HK_DEVICE unsigned hk_team_bits(uint32_t units) { return min(32 - __clz(units - 1), 31 - __clz(HK_BLOCK)); }

/* A block goes through rows of equal width as if they lay end to end, so that no thread idles whatever the width. */
struct hk_cell {
    uint32_t row, column;
};

/* For a number up to HK_BLOCK, whose quotient even a rough division of floats gets right. */
HK_DEVICE hk_cell hk_cell_at(uint32_t number, uint32_t width) {
    uint32_t row = (uint32_t)__fdividef((float)number + 0.5f, (float)width);
    return {row, number - row * width};
}

HK_DEVICE hk_cell hk_cell_after(hk_cell cell, hk_cell step, uint32_t width) {
    bool wraps = cell.column + step.column >= width;
    return {cell.row + step.row + wraps, cell.column + step.column - (wraps ? width : 0)};
}

template <typename Unit>
HK_DEVICE void hk_move_units(const hk_moves *moves, unsigned count, uint32_t bytes, Unit fill, bool read_once) {
    enum { IN_FLIGHT = 4 };
    uint32_t units = bytes / sizeof(Unit);
    asm volatile("" : "+r"(units)); /* Or the cells of every unit are worked out early, and held in registers. */
    hk_cell step = hk_cell_at(HK_BLOCK, units);
    for (hk_cell at = hk_cell_at(threadIdx.x, units); at.row < count;) {
        Unit value[IN_FLIGHT];
        hk_cell ahead = at;
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++, ahead = hk_cell_after(ahead, step, units)) {
            const Unit *from = ahead.row < count ? (const Unit *)moves->from[ahead.row] : NULL;
            value[k] = !from ? fill : read_once ? __ldcs(from + ahead.column) : from[ahead.column];
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; k++, at = hk_cell_after(at, step, units)) {
            Unit *to = at.row < count ? (Unit *)moves->to[at.row] : NULL;
            if (to) __stcs(to + at.column, value[k]);
        }
    }
}

/* The widest unit that every move between a table and `array`, the caller's rows, is aligned to. */
HK_HD unsigned hk_move_unit(const hk_shape *shape, const void *array) {
    unsigned sizes = (unsigned)(uintptr_t)array | shape->row_bytes | (shape->storage == HK_RECORDS ? 16 : 8);
    return sizes & (0 - sizes);
}

/* `read_once` keeps the sources from pushing anything out of the cache.
 * Moves one row of `bytes` for each of the first `count` threads. A barrier must come before `moves` is used again. */
HK_DEVICE void hk_move_rows(hk_moves *moves, unsigned count, uint8_t *to, const uint8_t *from, uint32_t bytes,
                            unsigned unit, uint64_t fill, bool read_once) {
    moves->to[threadIdx.x] = to;
    moves->from[threadIdx.x] = to ? from : NULL;
    __syncthreads();
    switch (unit) {
    case 16: hk_move_units(moves, count, bytes, make_ulonglong2(fill, fill), read_once); break;
    case 8: hk_move_units(moves, count, bytes, fill, read_once); break;
    case 4: hk_move_units(moves, count, bytes, (uint32_t)fill, read_once); break;
    case 2: hk_move_units(moves, count, bytes, (uint16_t)fill, read_once); break;
    default: hk_move_units(moves, count, bytes, (uint8_t)fill, read_once);
    }
}

/* Member `member` of a team copies its share of a string, in the widest unit that both ends are aligned to. */
template <typename Unit>
HK_DEVICE void hk_move_share(uint8_t *__restrict__ to, const uint8_t *__restrict__ from, size_t length, unsigned member,
                             unsigned team) {
    size_t units = length / sizeof(Unit);
#pragma unroll 4
    for (size_t i = member; i < units; i += team) ((Unit *)to)[i] = ((const Unit *)from)[i];
    if (member < length % sizeof(Unit)) to[units * sizeof(Unit) + member] = from[units * sizeof(Unit) + member];
}

HK_DEVICE void hk_move_bytes(uint8_t *to, const uint8_t *from, size_t length, unsigned member, unsigned team) {
    if (((uintptr_t)to | (uintptr_t)from) % 8 == 0)
        hk_move_share<uint64_t>(to, from, length, member, team);
    else
        hk_move_share<uint8_t>(to, from, length, member, team);
}

HK_DEVICE void hk_move_string(const hk_moves *moves, unsigned i, unsigned member, unsigned team) {
    hk_move_bytes(moves->to[i], moves->from[i], moves->length[i], member, team);
}

/* The same for strings: a small team takes each short one, and the whole block each long one. */
HK_DEVICE void hk_move_strings(hk_moves *moves, unsigned count, uint8_t *to, const uint8_t *from, uint32_t length) {
    enum { TEAM = 8, SHORT_BYTES = 1024 };
    moves->to[threadIdx.x] = to;
    moves->from[threadIdx.x] = from;
    moves->length[threadIdx.x] = to ? length : 0;
    bool any_long = __syncthreads_or(to && length > SHORT_BYTES);
    for (unsigned i = threadIdx.x / TEAM; i < count; i += HK_BLOCK / TEAM)
        if (moves->length[i] <= SHORT_BYTES) hk_move_string(moves, i, threadIdx.x % TEAM, TEAM);
    for (unsigned i = 0; any_long && i < count; i++)
        if (moves->length[i] > SHORT_BYTES) hk_move_string(moves, i, threadIdx.x, HK_BLOCK);
}

/* The `row_bytes` of strings, for hk_keys_a_block. */
enum { HK_TYPICAL_STRING_BYTES = 256 };

/* Keys for a block to take: enough blocks to fill the GPU, each with enough bytes to be worth its start. */
static inline unsigned hk_keys_a_block(hk_queue queue, size_t n, size_t row_bytes, size_t most) {
    enum { BLOCKS_A_MULTIPROCESSOR = 4, WORTHWHILE_BYTES = 16 << 10, PLENTY_BYTES = 256 << 10 };
    size_t blocks = (size_t)hk_cuda_limits_of(queue.device)->multiprocessors * BLOCKS_A_MULTIPROCESSOR, keys = 1;
    while (keys < most && keys * row_bytes < PLENTY_BYTES &&
           (keys * blocks < n || (keys < HK_BLOCK && keys * row_bytes < WORTHWHILE_BYTES)))
        keys *= 2;
    return (unsigned)keys;
}

#endif
